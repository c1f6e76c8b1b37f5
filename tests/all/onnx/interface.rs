//! How a model meets its user: dimensions, defaults, external data, and what is fixed at import.

use eggja::import::{LoadOptions, draw_inputs, load, load_onnx};
use eggja::{DType, ErrorKind, Program, Scalar, Tensor};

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
