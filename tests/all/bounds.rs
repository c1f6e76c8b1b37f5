//! An index read from data is checked in every form of kernel, on every engine and back end.

use eggja::import::{LoadOptions, draw_inputs, text};
use eggja::run::PlanEngine;
use eggja::{Backend, ErrorKind, Options, Tensor};

/// Every input but the first two is an index into an axis of 300.
const PROGRAM: &str = "
    (input table f32 [300 64]) (input cache f32 [300 64] :donate true)
    (input few i64 [2]) (input many i64 [2000]) (input summed i64 [70]) (input multiplied i64 [70])
    (input extreme i64 [9]) (input scanned i64 [9]) (input written i64 [3]) (input added i64 [3])
    (input looped i64 [2]) (input ignored i64 [2])
    (weight w f32 [64 32] (normal 1))
    (output a (gather 0 table few))
    (output b (exp (gather 0 table many)))
    (output c (reduce sum [0 1] (gather 0 table summed)))
    (output d (matmul (gather 0 table multiplied) w))
    (output e (argreduce max 0 (gather 0 table extreme)))
    (output f (scan sum 0 (gather 0 table scanned)))
    (output g (update 0 cache written (slice 0 0 3 table)))
    (output h (update 0 table added (slice 0 3 3 table) :combine sum))
    (output i (loop ((x (slice 0 0 2 table))) :count 2 (add x (gather 0 table looped))))
    (output j (gather 0 (broadcast [300 64] (slice 0 0 1 table)) ignored))";

#[test]
fn an_index_out_of_bounds_is_an_error_wherever_it_is_used() {
    let program = text::parse(PROGRAM, "bounds.eggja", &LoadOptions::default()).unwrap();
    let valid = draw_inputs(&program, 0).unwrap();
    let toolchain = crate::property::unoptimizing();
    let mut unnoticed = Vec::new();
    for backend in [Backend::C, Backend::Multicore, Backend::OpenCl] {
        let mut options = Options::default();
        options.futhark.backend_target = backend.name().into();
        let optimized = eggja::optimize(&program, &options).unwrap();
        let plan = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
        let compiled = toolchain.build(optimized.futhark(), backend).unwrap();
        let right = compiled.run(optimized.weights(), &valid).unwrap();
        assert_eq!(eggja::mismatch(&right, &program.run(&valid).unwrap()), None, "{backend}");
        for (number, input) in program.inputs().iter().enumerate().skip(2) {
            let (mut inputs, mut indices) = (valid.clone(), vec![0; input.ty.elements()]);
            *indices.last_mut().unwrap() = [300, -301, i64::MAX][number % 3];
            inputs[number] = Tensor::from_i64(&input.ty.shape, &indices).unwrap();
            let results = [program.run(&inputs), plan.run(&inputs), compiled.run(optimized.weights(), &inputs)];
            for (engine, result) in ["reference", "plan", "futhark"].into_iter().zip(results) {
                if !result
                    .is_err_and(|error| error.kind() == ErrorKind::Runtime && error.to_string().contains("bounds"))
                {
                    unnoticed.push(format!("`{}` on {engine} for {backend}", input.name));
                }
            }
        }
    }
    assert_eq!(unnoticed, [""; 0]);
}
