//! Sessions as a program uses them: answers, memory, threads and errors.

use std::sync::atomic::Ordering;

use eggja::import::draw_inputs;
use eggja::session::{Extent, OutputData};
use eggja::{DType, ErrorKind, Observer, Phase, Scalar, Session, Tensor, TensorType, mismatch};

use super::{PARALLEL, options, parse, refused, run};
use crate::onnx::cases::traps;
use crate::onnx::model::{FLOAT, INT64, floats, graph, node, stored_floats, stored_ints, value};

fn open(source: &str) -> Session {
    Session::from_program(&parse(source), &options()).unwrap()
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::from_i64(&[values.len()], values).unwrap()
}

#[test]
fn traps_are_right_in_a_session() {
    for (name, model, program, inputs, answers) in traps() {
        let session = Session::from_onnx(model, &options()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let outputs = session.run(program.inputs().iter().map(|input| input.name.as_str()).zip(&inputs));
        let outputs = outputs.unwrap_or_else(|error| panic!("{name}: {error}")).into_tensors();
        assert_eq!(mismatch(&outputs, &answers), None, "{name}");
    }
}

#[test]
fn a_product_that_is_summed_in_blocks_is_right_at_ragged_sizes() {
    let mut options = options();
    options.optimizer.machine.cache_bytes = Some([1 << 10, 4 << 10, 64 << 10]);
    let source = "(input x f32 [tokens 40]) (input d f32 [tokens 72]) (input w f32 [40 72] :donate true)
                  (output next (sub w (contract \"ti,to->io\" (tanh x) d)))";
    let ranged = Session::from_program(&parse(&format!("(dim tokens 1..333) {source}")), &options).unwrap();
    for tokens in [1, 65, 333] {
        let program = parse(&format!("(dim tokens {tokens}) {source}"));
        let inputs = draw_inputs(&program, 0).unwrap();
        for session in [&ranged, &Session::from_program(&program, &options).unwrap()] {
            assert_eq!(mismatch(&run(session, &inputs).unwrap(), &program.run(&inputs).unwrap()), None, "{tokens}");
        }
    }
}

#[test]
fn loops_that_trade_their_values_end_right_after_any_number_of_trips() {
    let program = parse(
        "(input a f32 [300] :donate true) (input b f32 [300]) (input c f32 [300]) (input trips i64 [])
         (let (p q r)
           (loop ((x a) (y (neg b)) (z (neg c))) :count trips :counter trip
             (let inner (loop ((w z)) :count trip (add (slice 0 299 300 w :step -1) 1)))
             y
             (if (lt trip 2) inner (mul inner 0.5))
             x))
         (output p) (output q) (output r)",
    );
    let (session, mut inputs) =
        (Session::from_program(&program, &options()).unwrap(), draw_inputs(&program, 0).unwrap());
    for trips in -1..8 {
        inputs[3] = Tensor::scalar(Scalar::from_int(DType::I64, trips));
        assert_eq!(mismatch(&run(&session, &inputs).unwrap(), &program.run(&inputs).unwrap()), None, "{trips}");
    }
}

#[test]
fn each_wrong_call_names_its_cause_and_the_session_goes_on() {
    let session = open("(input x f32 [3]) (input at i64 [1] :default [1]) (output y (gather 0 x at))");
    let x = floats(&[1.0, 2.0, 3.0]);
    refused(session.run([]), "no value for input `x` (f32[3])");
    refused(session.run([("x", &x), ("z", &x)]), "no input is called `z`; the model has `x`, `at`");
    refused(session.run([("x", &x), ("x", &x)]), "input `x` is given twice");
    refused(session.run([("x", &floats(&[1.0]))]), "input `x` is f32[1], but f32[3] was expected");
    refused(session.run([("x", &ints(&[1, 2, 3]))]), "input `x` is i64[3], but f32[3] was expected");
    refused(session.call().input("x", x.ty().clone(), &[0; 5]), "takes 12 bytes, but has 5");
    refused(session.call().output("z", &mut []), "no output is called `z`");
    let error = refused(session.run([("x", &x), ("at", &ints(&[3]))]), "index 3 is out of bounds for an axis of 3");
    assert_eq!(error.kind(), ErrorKind::Runtime);
    let (mut short, mut call) = ([0; 3], session.call());
    call.input("x", x.ty().clone(), x.bytes()).and_then(|()| call.output("y", &mut short)).unwrap();
    refused(call.run(), "takes 4 bytes, but is given 3");
    assert_eq!(session.run([("x", &x)]).unwrap().get("y"), Some(&floats(&[2.0])));
}

#[test]
fn calls_from_many_threads_keep_their_own_answers_and_errors() {
    let program = parse(PARALLEL);
    let session = Session::from_program(&program, &options()).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (session, program) = (&session, &program);
            scope.spawn(move || {
                let inputs = draw_inputs(program, seed).unwrap();
                let first = run(session, &inputs).unwrap();
                assert_eq!(mismatch(&first, &program.run(&inputs).unwrap()), None);
                // The earliest bad index is the one reported, whichever thread meets it.
                let bad = ints(&Vec::from_iter((0..512).map(|row| if row < 200 { 0 } else { 1000 + row })));
                for _ in 0..20 {
                    refused(run(session, &[inputs[0].clone(), bad.clone()]), "index 1200 ");
                    assert!(run(session, &inputs).unwrap() == first);
                }
            });
        }
    });
}

#[test]
fn a_session_runs_on_no_more_threads_than_there_are() {
    let mut options = options();
    options.optimizer.threads = Some(1000);
    assert_eq!(options.planning().unwrap().threads, std::thread::available_parallelism().ok().map(usize::from));
    options.optimizer.threads = Some(0);
    refused(Session::from_program(&parse(PARALLEL), &options), "0 threads");
}

/// Memory of `length` bytes inside `room`, `skew` bytes past a multiple of 8.
fn skewed(room: &mut [u8], skew: usize, length: usize) -> &mut [u8] {
    let start = room.as_ptr().align_offset(8) + skew;
    &mut room[start..start + length]
}

#[test]
fn a_call_works_on_the_callers_memory_wherever_that_lies() {
    let session = open("(input x f32 [4] :donate true) (input z f32 [4]) (output y (add x z)) (output w (neg z))");
    let (x, z) = (floats(&[1.0, 2.0, 3.0, 4.0]), floats(&[1.0; 4]));
    let (y, w) = (floats(&[2.0, 3.0, 4.0, 5.0]), floats(&[-1.0; 4]));
    for skew in [0, 1, 4] {
        let [a, b, c] = &mut [[0; 32]; 3];
        let [donated, read, written] = [a, b, c].map(|room| skewed(room, skew, 16));
        donated.copy_from_slice(x.bytes());
        read.copy_from_slice(z.bytes());
        let mut call = session.call();
        call.donate("x", x.ty().clone(), donated).unwrap();
        call.donate("z", z.ty().clone(), read).unwrap();
        call.output("w", written).unwrap();
        let outputs = call.run().unwrap();
        assert!(
            matches!((&outputs[0].data, &outputs[1].data), (OutputData::Input(name), OutputData::Given) if name == "x")
        );
        assert_eq!([&*donated, read, written], [y.bytes(), z.bytes(), w.bytes()]);
    }
    assert_eq!(run(&session, &[x.clone(), z]).unwrap(), [y, w]);
    assert_eq!(x.to_f64(), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn an_outputs_memory_is_used_again_only_once_it_is_dropped() {
    let session = open("(input x f32 []) (output y (add (literal f32 [100000] 1) x))");
    let call = |x| run(&session, &[Tensor::scalar(Scalar::from_f64(DType::F32, x))]).unwrap().remove(0);
    let (first, second) = (call(1.0), call(2.0));
    let address = second.bytes().as_ptr();
    drop(second);
    let third = call(3.0);
    assert_eq!(third.bytes().as_ptr(), address);
    drop(session);
    assert_eq!((first.to_f64(), third.to_f64()), (vec![2.0; 100_000], vec![4.0; 100_000]));
}

#[test]
fn any_byte_but_zero_is_true() {
    let session = open("(input x bool [3]) (output y (cast u8 (xor x true)))");
    let mut call = session.call();
    call.input("x", TensorType::new(DType::Bool, [3]).unwrap(), &[0, 1, 2]).unwrap();
    assert!(matches!(&call.run().unwrap()[0].data, OutputData::Owned(y) if **y == [1, 0, 0]));
}

/// Whether a call on `inputs` needs a build, and its first output.
fn first_output(session: &Session, inputs: &[(&str, &Tensor)]) -> (bool, Tensor) {
    let mut call = session.call();
    inputs.iter().try_for_each(|(name, input)| call.input(name, input.ty().clone(), input.bytes())).unwrap();
    (call.needs_build(), session.run(inputs.iter().copied()).unwrap().into_tensors().remove(0))
}

#[test]
fn an_open_dimension_is_built_for_each_extent_and_a_position_stays_open() {
    let inputs = [value("x", FLOAT, "n"), value("z", FLOAT, "n"), value("start", INT64, "1")];
    let nodes = [node("sum = Add(x, z)"), node("end = Add(start, one)"), node("y = Slice(sum, start, end)")];
    let model = graph(inputs, nodes, &["y"]).storing(stored_ints("one", &[1])).at_opset(18);
    let folder = tempfile::tempdir().unwrap();
    let session = Session::open(model.save(folder.path()), &options()).unwrap();
    drop(folder);
    assert_eq!(session.inputs()[0].shape, Some(vec![Extent::Named("n".into())]));
    let (two, three) = (floats(&[1.0, 2.0]), floats(&[3.0, 4.0, 5.0]));
    let at = |x: &Tensor, start| first_output(&session, &[("x", x), ("z", x), ("start", &ints(&[start]))]);
    assert_eq!(at(&two, 0), (true, floats(&[2.0])));
    assert_eq!(at(&three, 2), (true, floats(&[10.0])));
    refused(run(&session, &[two.clone(), three.clone(), ints(&[0])]), "(Add): the shapes [[2], [3]] do not broadcast");
    refused(run(&session, &[ints(&[1]), three, ints(&[0])]), "input `x` is i64[1], but f32[n] was expected");
    assert_eq!(at(&two, 1), (false, floats(&[4.0])));
}

#[test]
fn an_input_that_decides_a_shape_is_built_for_each_value() {
    let model = graph([value("x", FLOAT, "2"), value("to", INT64, "2")], [node("y = Reshape(x, to)")], &["y"]);
    let x = floats(&[1.0, 2.0]);
    let shaped = |session: &Session, to: Option<[i64; 2]>| {
        let to = to.map(|to| ints(&to));
        let inputs = Vec::from_iter([("x", &x)].into_iter().chain(to.as_ref().map(|to| ("to", to))));
        let (built, y) = first_output(session, &inputs);
        (built, y.shape().to_vec())
    };
    // The second session finds each build in the cache, in another order.
    for order in [[[1, 2], [2, 1]], [[2, 1], [1, 2]]] {
        let session = Session::from_onnx(model.clone().at_opset(18).0, &options()).unwrap();
        for is_new in [true, false] {
            order.iter().for_each(|&to| {
                assert_eq!(shaped(&session, Some(to)), (is_new, to.map(|extent| extent as usize).into()))
            });
        }
        refused(session.run([("x", &x)]), "no value for input `to`");
    }
    let session = Session::from_onnx(model.storing(stored_ints("to", &[2, 1])).at_opset(18).0, &options()).unwrap();
    assert_eq!(shaped(&session, Some([1, 2])), (true, vec![1, 2]));
    assert_eq!(shaped(&session, None), (false, vec![2, 1]));
}

#[test]
fn a_model_that_waits_for_its_shapes_is_still_checked_as_it_opens() {
    let model = |operator: &str| {
        let nodes = [node(&format!("y = {operator}(x, w)"))];
        graph([value("x", FLOAT, "n")], nodes, &["y"]).storing(stored_floats("w", &[1.0])).at_opset(18).0
    };
    refused(Session::from_onnx(model("Conjure"), &options()), "unsupported operator Conjure");
    refused(Session::from_onnx(b"not a model".to_vec(), &options()), "not an ONNX model");
    refused(Session::open("missing.onnx", &options()), "missing.onnx");
    let mut options = options();
    options.load.donations = vec!["x".into()];
    assert!(Session::from_onnx(model("Add"), &options).unwrap().inputs()[0].donated);
    options.load.donations = vec!["z".into()];
    refused(Session::from_onnx(model("Add"), &options), "`z`");
    options.load.donations.clear();
    options.load.dims.insert("m".into(), 1);
    refused(Session::from_onnx(model("Add"), &options), "names no symbolic dimension");
}

#[test]
fn cancelling_stops_a_build_or_a_loop_and_the_session_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spin.eggja");
    let source = "(input x f32 [n]) (input trips i64 []) (output y (loop ((y x)) :count trips (add y 1)))";
    std::fs::write(&path, source).unwrap();
    let mut options = options();
    options.cache = Some(folder.path().into());
    let (cancel, once) = (options.optimizer.cancel.clone(), std::sync::Once::new());
    options.optimizer.progress = Some(Observer::new(move |at| {
        if at.phase == Phase::Emit && at.detail.contains("compile") {
            once.call_once(|| cancel.store(true, Ordering::Relaxed));
        }
    }));
    let session = Session::open(path, &options).unwrap();
    let spin =
        |trips: i64| run(&session, &[floats(&[0.0]), Tensor::scalar(Scalar::from_int(DType::I64, trips.into()))]);
    assert_eq!(refused(spin(3), "the build was cancelled").kind(), ErrorKind::Cancelled);
    options.optimizer.cancel.store(false, Ordering::Relaxed);
    assert_eq!(spin(3).unwrap(), [floats(&[3.0])]);
    options.optimizer.cancel.store(true, Ordering::Relaxed);
    assert_eq!(refused(spin(i64::MAX), "the run was cancelled").kind(), ErrorKind::Cancelled);
}

#[test]
fn a_profile_counts_each_launch_that_ran() {
    let program = parse(PARALLEL);
    let (session, inputs) = (Session::from_program(&program, &options()).unwrap(), draw_inputs(&program, 0).unwrap());
    let mut call = session.call();
    for (port, input) in session.inputs().iter().zip(&inputs) {
        call.input(&port.name, input.ty().clone(), input.bytes()).unwrap();
    }
    let (_, launches) = call.profile().unwrap();
    let body = launches.last().unwrap();
    assert_eq!((launches[0].count, body.count), (1, 5));
    assert!(body.cost > 0.0 && !body.time.is_zero() && body.sources.iter().any(|source| source.starts_with("reduce")));
}
