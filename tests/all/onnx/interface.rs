//! How a model meets its user: dimensions, defaults, external data, and what is fixed at import.

use eggja::import::{LoadOptions, draw_inputs, load, load_onnx};
use eggja::{DType, ErrorKind, Program, Scalar, Session, SessionOptions, Tensor};

use super::model::*;

fn shapes(program: &Program) -> Vec<Vec<usize>> {
    program.inputs().iter().map(|input| input.ty.shape.clone()).collect()
}

fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_i64(shape, values).unwrap()
}

#[test]
fn dimensions_come_from_options_tensors_and_sums() {
    let inputs = [value("a", FLOAT, "past"), value("b", FLOAT, "new -1"), value("c", FLOAT, "past+new")];
    let model = graph(inputs, [], &["a"]).at_opset(18);
    let mut options = given([("a", floats(&[1.0, 2.0, 3.0]))]);
    options.dims = [("new".into(), 2), ("b.1".into(), 7)].into();
    assert_eq!(shapes(&model.load(&options)), [vec![3], vec![2, 7], vec![5]]);
}

#[test]
fn an_input_without_a_type_takes_that_of_its_tensor() {
    let model = graph([untyped("x")], [node("y = Neg(x)")], &["y"]).at_opset(18);
    let x = ints(&[1, 2], &[4, -5]);
    assert_eq!(model.load(&given([("x", x.clone())])).run(&[x]).unwrap(), [ints(&[1, 2], &[-4, 5])]);
}

#[test]
fn only_an_input_that_decides_a_shape_is_fixed() {
    let inputs = [value("x", FLOAT, "4"), value("to", INT64, "2"), value("at", INT64, "1")];
    let model = graph(inputs, [node("m = Reshape(x, to)"), node("y = Gather(m, at)")], &["y"]).at_opset(18);
    let (x, to) = (floats(&[1.0, 2.0, 3.0, 4.0]), ints(&[2], &[2, 2]));
    let program = model.load(&given([("x", x.clone()), ("to", to.clone()), ("at", ints(&[1], &[0]))]));
    assert_eq!(
        Vec::from_iter(program.inputs().iter().map(|input| input.fixed.clone())),
        [None, Some(to.clone()), None]
    );
    assert_eq!(program.run(&[x.clone(), to, ints(&[1], &[1])]).unwrap()[0].to_f64(), [3.0, 4.0]);
    let error = program.run(&[x, ints(&[2], &[4, 1]), ints(&[1], &[1])]).unwrap_err();
    assert!(error.to_string().contains("`to` decided a shape"), "{error}");
}

#[test]
fn a_slice_of_constant_length_can_start_anywhere_inside() {
    let nodes = [node("end = Add(start, two)"), node("y = Slice(x, start, end)")];
    let model = graph([value("x", FLOAT, "4"), value("start", INT64, "1")], nodes, &["y"]);
    let program = model.storing(stored_ints("two", &[2])).at_opset(18).load(&LoadOptions::default());
    let from = |start| program.run(&[floats(&[1.0, 2.0, 3.0, 4.0]), ints(&[1], &[start])]);
    assert_eq!(from(2).unwrap(), [floats(&[3.0, 4.0])]);
    assert_eq!(from(-3).unwrap(), [floats(&[2.0, 3.0])]);
    for shorter in [3, -1, -2, -5] {
        assert_eq!(from(shorter).unwrap_err().kind(), ErrorKind::Runtime);
    }
}

#[test]
fn a_loop_keeps_its_trip_count_open() {
    let body = [value("i", INT64, ""), value("on", BOOL, ""), untyped("v")];
    let body = graph(body, [node("w = Add(v, v)")], &["on", "w"]);
    let nodes = [node("y = Loop(n, , x)").with_graph("body", body)];
    let model = graph([value("n", INT64, ""), value("x", FLOAT, "1")], nodes, &["y"]).at_opset(18);
    let program = model.load(&given([("n", ints(&[], &[2]))]));
    assert_eq!(program.run(&[ints(&[], &[5]), floats(&[1.0])]).unwrap(), [floats(&[32.0])]);
    assert_eq!(draw_inputs(&program, 0).unwrap()[0], ints(&[], &[3]));
}

#[test]
fn an_index_out_of_bounds_on_one_axis_is_an_error() {
    let model = graph([value("x", FLOAT, "3 2"), value("at", INT64, "2")], [node("y = GatherND(x, at)")], &["y"]);
    let program = model.at_opset(18).load(&LoadOptions::default());
    let x = Tensor::from_f32(&[3, 2], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
    let at = |indices: [i64; 2]| program.run(&[x.clone(), ints(&[2], &indices)]);
    assert_eq!(at([-1, -2]).unwrap(), [Tensor::scalar(Scalar::from_f64(DType::F32, 4.0))]);
    for outside in [[0, 2], [1, -3], [3, 0], [i64::MIN, 0]] {
        assert_eq!(at(outside).unwrap_err().kind(), ErrorKind::Runtime);
    }
}

#[test]
fn an_old_model_keeps_its_listed_weights_constant_unless_they_are_given() {
    let model = graph([value("w", FLOAT, "2"), value("x", FLOAT, "2")], [node("y = Sub(x, w)")], &["y"]);
    let model = model.storing(stored_floats("w", &[1.0, 2.0])).at_opset(7);
    assert_eq!(model.load(&LoadOptions::default()).inputs()[0].default, Some(floats(&[1.0, 2.0])));
    let old = model.int(1, 3);
    assert_eq!(old.load(&LoadOptions::default()).run(&[floats(&[5.0, 5.0])]).unwrap(), [floats(&[4.0, 3.0])]);
    assert_eq!(old.load(&given([("w", floats(&[0.0, 0.0]))])).inputs().len(), 2);
}

#[test]
fn nodes_may_come_in_any_order() {
    let nodes = [node("y = Sub(b, a)"), node("b = Mul(a, a)"), node("a = Neg(x)")];
    let program = graph([value("x", FLOAT, "1")], nodes, &["y"]).at_opset(18).load(&LoadOptions::default());
    assert_eq!(program.run(&[floats(&[3.0])]).unwrap(), [floats(&[12.0])]);
}

#[test]
fn a_long_chain_in_reverse_order_does_not_overflow_the_stack() {
    let nodes = (0..30_000).rev().map(|at| node(&format!("v{} = Neg(v{at})", at + 1)));
    let model = graph([value("v0", INT64, "1")], nodes.chain([node("y = ConstantOfShape(v30000)")]), &["y"]);
    let program = model.at_opset(18).load(&given([("v0", ints(&[1], &[6]))]));
    assert_eq!(program.outputs().next().unwrap().1.shape, [6]);
}

#[test]
fn a_function_has_its_own_names() {
    let model = graph([value("x", FLOAT, "1")], [node("t = Neg(x)"), node("y = local.F(t)")], &["y", "t"]).at_opset(18);
    let model = model.with_function("t = local.F(y)", [node("x = Mul(y, y)"), node("t = Add(x, y)")]);
    assert_eq!(model.load(&LoadOptions::default()).run(&[floats(&[3.0])]).unwrap(), [floats(&[6.0]), floats(&[-3.0])]);
}

#[test]
fn external_data_is_read_from_its_offset() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("data")).unwrap();
    std::fs::write(folder.path().join("data/all.bin"), floats(&[9.0, 1.0, 2.0, 9.0]).bytes()).unwrap();
    let model = external_model(&[("location", "data/all.bin"), ("offset", "4"), ("length", "8")]);
    let program = load(model.save(folder.path()), &LoadOptions::default()).unwrap();
    assert_eq!(program.run(&[floats(&[10.0, 20.0])]).unwrap(), [floats(&[11.0, 22.0])]);
    assert!(load_onnx(model.0, &LoadOptions::default()).unwrap_err().to_string().contains("from memory"));
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_be_links_into_one_store() {
    let (store, view) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(store.path().join("blob"), floats(&[1.0, 2.0]).bytes()).unwrap();
    let model = external_model(&[("location", "w.bin")]).save(store.path());
    std::os::unix::fs::symlink(model, view.path().join("m.onnx")).unwrap();
    std::os::unix::fs::symlink(store.path().join("blob"), view.path().join("w.bin")).unwrap();
    let program = load(view.path().join("m.onnx"), &LoadOptions::default()).unwrap();
    assert_eq!(program.run(&[floats(&[0.0, 0.0])]).unwrap(), [floats(&[1.0, 2.0])]);
}

#[test]
fn drawn_inputs_suit_their_uses() {
    let inputs = [value("ids", INT64, "200"), value("mask", INT64, "200"), value("v", FLOAT, "200")];
    let nodes = [node("e = Gather(table, ids)"), node("m = Cast(mask)").with_int("to", FLOAT), node("r = Sqrt(v)")];
    let table = stored_floats("table", &Vec::from_iter((0..50).map(|at| at as f32)));
    let program = graph(inputs, nodes, &["e", "m", "r"]).storing(table).at_opset(18).load(&LoadOptions::default());
    let drawn: Vec<Vec<f64>> = draw_inputs(&program, 7).unwrap().iter().map(Tensor::to_f64).collect();
    let highest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    assert!((25.0..50.0).contains(&highest(&drawn[0])));
    assert_eq!(highest(&drawn[1]), 1.0);
    assert!(drawn[2].iter().all(|&x| x > 0.0));
    assert_ne!(draw_inputs(&program, 7).unwrap(), draw_inputs(&program, 8).unwrap());
}

#[test]
fn donations_are_names_or_patterns() {
    let names = ["past_k", "past_v", "x", "x*"];
    let model = graph(names.map(|name| value(name, FLOAT, "2")), [], &["x"]).at_opset(18);
    let donated = |pattern: &str| {
        let mut options = LoadOptions::default();
        options.donations.push(pattern.into());
        let program = load_onnx(model.0.clone(), &options)?;
        Ok::<_, eggja::Error>(Vec::from_iter(program.inputs().iter().map(|input| input.donated)))
    };
    assert_eq!(donated("past_*").unwrap(), [true, true, false, false]);
    assert_eq!(donated("*_v").unwrap(), [false, true, false, false]);
    assert_eq!(donated("x*").unwrap(), [false, false, false, true]);
    assert!(donated("present_*").unwrap_err().to_string().contains("cannot donate `present_*`"));
}

#[test]
fn tensors_and_single_axes_win_over_a_reused_name() {
    let model = graph(["a", "b", "c"].map(|name| value(name, FLOAT, "n")), [], &["a"]).at_opset(18);
    let mut options = given([("a", floats(&[0.0; 3])), ("b", floats(&[0.0; 7]))]);
    let refusal = |options: &LoadOptions| load_onnx(model.0.clone(), options).unwrap_err().to_string();
    assert!(refusal(&options).contains("--dim c.0=N"));
    options.dims = [("c.0".into(), 5)].into();
    assert_eq!(shapes(&model.load(&options)), [[3], [7], [5]]);
    options.dims = [("n".into(), 3)].into();
    assert_eq!(shapes(&model.load(&options)), [[3], [7], [3]]);
    options.dims = [("n".into(), 3), ("b.0".into(), 4)].into();
    assert!(refusal(&options).contains("f32[7]"));
    options.inputs = Default::default();
    assert_eq!(shapes(&model.load(&options)), [[3], [4], [3]]);
}

#[test]
fn what_cannot_run_needs_no_support() {
    const STRING: i64 = 8;
    let branches = |node: Proto| {
        let needs_support = graph([], [self::node("r = custom.Noise(noisy, half)")], &["r"]);
        node.with_graph("then_branch", needs_support).with_graph("else_branch", graph([], [], &["t"]))
    };
    let nodes = [
        node("unused = StringNormalizer(words)"),
        node("noisy = RandomNormalLike(x)"),
        node("t, ignored = local.F(x)"),
        branches(node("y = If(training)")),
    ];
    let inputs = [value("x", FLOAT, "2"), value("words", STRING, "count"), value("training", BOOL, "")];
    let model = graph(inputs, nodes, &["y"]).storing(hollow("half", 14, &[1]).field(9, [0; 2])).at_opset(18);
    let model = model.with_function("r, s = local.F(a)", [node("r = Neg(a)"), node("s = custom.Extra(a)")]);
    let flag = |holds| Tensor::scalar(Scalar::from_int(DType::Bool, holds));
    let program = model.load(&given([("training", flag(0))]));
    assert_eq!(program.run(&[floats(&[1.0, 2.0]), flag(0)]).unwrap(), [floats(&[-1.0, -2.0])]);
    assert!(program.run(&[floats(&[1.0, 2.0]), flag(1)]).is_err());
    let message = load_onnx(model.0, &given([("training", flag(1))])).unwrap_err().to_string();
    assert!(["custom.Noise", "`seed`", "complex"].iter().all(|word| message.contains(word)), "{message}");
    assert!(!message.contains("Extra") && !message.contains("String"), "{message}");
}

/// A loop over `count` trips that collects `at`, which goes from 1 through `advance`, while it is below `bound`.
fn collecting(advance: &str, count: i64, bound: i64) -> Proto {
    let body = [value("i", INT64, ""), value("on", BOOL, ""), untyped("at")];
    let nodes = [node(advance), node("below = Less(next, bound)"), node("more = And(on, below)")];
    let repeat = node("last, y = Loop(count, go, one)").with_graph("body", graph(body, nodes, &["more", "next", "at"]));
    let stored =
        [("one", 1), ("three", 3), ("count", count), ("bound", bound)].map(|(name, n)| stored_ints(name, &[n]));
    stored.into_iter().fold(graph([], [node("go = Equal(one, one)"), repeat], &["y"]), Proto::storing).at_opset(18)
}

#[test]
fn a_loop_with_a_count_and_a_condition_stays_a_loop_at_any_count() {
    let rows = |model: Proto| {
        let program = model.load(&LoadOptions::default());
        assert_eq!(program.to_string().matches("(loop").count(), 1);
        program.outputs().next().unwrap().1.shape[0]
    };
    assert_eq!(rows(collecting("next = Add(at, three)", i64::MAX, 3_000_000_001)), 1_000_000_000);
    assert_eq!(rows(collecting("next = Add(at, three)", i64::MAX, 3_000_000_002)), 1_000_000_001);
    assert_eq!(rows(collecting("next = Add(at, three)", 5, 100)), 5);
    assert_eq!(rows(collecting("next = Add(at, three)", 5, -7)), 1);
    assert_eq!(rows(collecting("next = Sub(at, three)", 9000, 0)), 9000);
    let powers = collecting("next = Mul(at, three)", i64::MAX, 82).load(&LoadOptions::default());
    assert_eq!(powers.run(&[]).unwrap(), [ints(&[5, 1], &[1, 3, 9, 27, 81])]);
}

#[test]
fn seeded_noise_has_its_distribution_and_differs_from_trip_to_trip() {
    const COUNT: usize = 4000;
    let drawn = |node: Proto, x: Tensor| {
        let body = graph([value("i", INT64, ""), value("on", BOOL, "")], [node], &["on", "r"]);
        let model = graph([untyped("x")], [self::node("y = Loop(two, )").with_graph("body", body)], &["y"]);
        let program = model.storing(stored_ints("two", &[2])).at_opset(18).load(&given([("x", x.clone())]));
        let values = program.run(&[x]).unwrap()[0].to_f64();
        assert_ne!(values[..COUNT], values[COUNT..]);
        values
    };
    let check = |node: Proto, x: Tensor, mean: f64, variance: f64| {
        let values = drawn(node.clone().with_float("seed", 1.0), x.clone());
        assert_ne!(values, drawn(node.with_float("seed", 2.0), x));
        let average = |term: &dyn Fn(f64) -> f64| values.iter().map(|&x| term(x)).sum::<f64>() / values.len() as f64;
        assert!((average(&|x| x) - mean).abs() < 0.05 * variance.sqrt());
        assert!((average(&|x| (x - mean).powi(2)) / variance - 1.0).abs() < 0.08);
    };
    let chances = || floats(&[0.25; COUNT]);
    check(node("r = RandomUniformLike(x)").with_float("low", -1.0).with_float("high", 5.0), chances(), 2.0, 3.0);
    check(node("r = RandomNormalLike(x)").with_float("mean", 3.0).with_float("scale", 2.0), chances(), 3.0, 4.0);
    check(node("r = Bernoulli(x)"), chances(), 0.25, 0.1875);
    let logits = Tensor::from_f32(&[1, 4], &[0.0, f32::NEG_INFINITY, 2f32.ln(), 0.0]).unwrap();
    check(node("r = Multinomial(x)").with_int("sample_size", COUNT as i64), logits, 1.75, 1.1875);
}

#[test]
fn dropout_in_training_drops_its_ratio_and_scales_the_rest() {
    let nodes = [node("on = Equal(ratio, ratio)"), node("y = Dropout(x, ratio, on)").with_int("seed", 3)];
    let model = graph([value("x", FLOAT, "4000")], nodes, &["y"]).storing(stored_floats("ratio", &[0.75]));
    let values = model.at_opset(18).load(&LoadOptions::default()).run(&[floats(&[1.0; 4000])]).unwrap()[0].to_f64();
    assert!(values.iter().all(|&x| x == 0.0 || x == 4.0));
    assert!((900..1100).contains(&values.iter().filter(|&&x| x == 4.0).count()));
}

#[test]
fn sequences_and_optionals_come_and_go_as_tensors() {
    let inputs = [contained(SEQUENCE, "s", FLOAT, "n"), contained(OPTIONAL, "o", FLOAT, "1")];
    let nodes = [node("has = OptionalHasElement(o)"), node("t = SequenceErase(s)")];
    let model = graph(inputs, nodes, &["has"]).field(12, contained(SEQUENCE, "t", FLOAT, "n")).at_opset(18);
    let message = load_onnx(model.0.clone(), &LoadOptions::default()).unwrap_err().to_string();
    assert!(message.contains("--dim s.length=N"), "{message}");

    let (one, two) = (floats(&[1.0]), floats(&[2.0, 3.0]));
    let program = model.load(&given([("s.0", two.clone()), ("s.1", one.clone())]));
    let outputs = program.run(&[two.clone(), one.clone(), one.clone()]).unwrap();
    assert_eq!((outputs[0].to_f64(), &outputs[1..]), (vec![1.0], &[two.clone()][..]));

    let mut options = SessionOptions::default();
    options.cache = None;
    options.load.dims = [("s.length".into(), 3), ("n".into(), 2), ("o.length".into(), 0)].into();
    let session = Session::from_onnx(model.0, &options).unwrap();
    let outputs = session.run([("s.0", &two), ("s.1", &floats(&[4.0, 5.0])), ("s.2", &two)]).unwrap();
    let found = Vec::from_iter(outputs.iter().map(|(name, tensor)| (name, tensor.to_f64())));
    assert_eq!(found, [("has", vec![0.0]), ("t.0", vec![2.0, 3.0]), ("t.1", vec![4.0, 5.0])]);
}

#[test]
fn a_session_does_not_build_for_each_value_of_its_data() {
    let model = graph([value("x", FLOAT, "n")], [node("y = NonZero(x)")], &["y"]).at_opset(18);
    let mut options = SessionOptions::default();
    options.cache = None;
    let error = Session::from_onnx(model.0, &options).unwrap().run([("x", &floats(&[1.0]))]).unwrap_err();
    assert!(error.to_string().contains("NonZero's result depends on data"), "{error}");
}
