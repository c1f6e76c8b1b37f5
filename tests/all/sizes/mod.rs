//! Ranged dimensions: one build gives, at every size, the answer of a static build for that size.

mod clipping;
mod generate;
mod library;
mod onnx;
mod session;

use eggja::import::{LoadOptions, draw_inputs, text};
use eggja::plan::Plan;
use eggja::run::{PlanEngine, Toolchain};
use eggja::{Emitter, Options, Program, Result, Scalar, Session, Strategy, Tensor, mismatch, optimize};

use crate::native;

/// Values of `a` and `b`: both ends of their ranges, and odd sizes between.
const POINTS: [[usize; 2]; 6] = [[11, 37], [1, 0], [11, 0], [1, 37], [3, 17], [7, 1]];

fn parse(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap_or_else(|error| panic!("{error}\n{source}"))
}

/// A ranged program, and for each point its inputs and the answers of the static program.
struct Case {
    source: String,
    program: Program,
    calls: Vec<(Vec<Tensor>, Vec<Tensor>)>,
}

impl Case {
    fn new(body: &str) -> Self {
        let source = format!("(dim a 1..11) (dim b 0..37) (input shape bool [a b])\n{body}");
        let call = |[a, b]: [usize; 2]| {
            let mut options = LoadOptions::default();
            options.dims.extend([("a".into(), a), ("b".into(), b)]);
            let fixed =
                text::parse(&source, "test.eggja", &options).unwrap_or_else(|error| panic!("{error}\n{source}"));
            assert!(fixed.dims().is_empty());
            let inputs = draw_inputs(&fixed, 1).unwrap();
            let answers = fixed.run(&inputs).unwrap();
            (inputs, answers)
        };
        Self { program: parse(&source), calls: POINTS.map(call).into(), source }
    }

    fn random(seeds: std::ops::Range<u64>) -> Self {
        Self::new(&String::from_iter(seeds.map(generate::program)))
    }

    #[track_caller]
    fn check(&self, engine: &str, run: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>) {
        for ((inputs, answers), point) in self.calls.iter().zip(POINTS) {
            let fault = run(inputs).map_or_else(|error| Some(error.to_string()), |outputs| mismatch(&outputs, answers));
            assert!(fault.is_none(), "{engine} at {point:?}: {}\n{}", fault.unwrap(), self.source);
        }
    }

    /// Before each call, runs on NaN at every point, so that all memory beyond the call's sizes holds it.
    fn check_session(&self, session: &Session) {
        let nan = |input: &Tensor| {
            Tensor::from_fn(input.ty().clone(), |_| Scalar::from_f64(eggja::DType::F64, f64::NAN)).unwrap()
        };
        let poisons = Vec::from_iter(self.calls.iter().map(|(inputs, _)| Vec::from_iter(inputs.iter().map(nan))));
        self.check("native", |inputs| {
            poisons.iter().try_for_each(|poison| native::run(session, poison).map(drop))?;
            native::run(session, inputs)
        });
    }
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("EGGJA_SIZES_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn the_reference_engine_agrees_and_the_program_prints() {
    for seed in seeds(150) {
        let case = Case::random(seed..seed + 1);
        case.check("reference", |inputs| case.program.run(inputs));
        let again = parse(&case.program.to_string());
        case.check("printed", |inputs| again.run(inputs));
    }
}

/// The plan engine fills the inputs' padding with NaN.
#[test]
fn the_plan_engine_agrees() {
    for seed in seeds(60) {
        let (case, mut options) = (Case::random(seed..seed + 1), Options::default());
        options.emitter = Emitter::ALL[seed as usize % 2];
        options.strategy = if seed % 5 == 0 { Strategy::Eager } else { Strategy::Saturate };
        let optimized = optimize(&case.program, &options).unwrap_or_else(|error| panic!("{error}\n{}", case.source));
        let plan = Plan::from_json(&optimized.plan().to_json()).unwrap();
        assert_eq!(&plan, optimized.plan());
        let engine = PlanEngine::new(plan, optimized.weights().to_vec()).unwrap();
        case.check("plan", |inputs| engine.run(inputs));
    }
}

#[test]
fn the_native_engine_agrees() {
    for first in seeds(16).step_by(8) {
        let case = Case::random(first..first + 8);
        let optimized = optimize(&case.program, &native::options().planning().unwrap()).unwrap();
        case.check_session(&Session::from_plan(optimized.plan(), optimized.weights(), &native::options()).unwrap());
    }
}

/// Projections, a cache that grows, and attention under a causal mask.
const DECODER: &str = r#"(input x f32 [a 32]) (input keys f32 [2 b 16] :donate true) (weight w f32 [32 32] (normal 1))
    (let new (transpose [1 0 2] (reshape [a 2 16] (tanh (matmul x w)))))
    (let all (concat 1 keys new))
    (let seen (le (iota (add b a)) (reshape [a 1] (add (iota a) b))))
    (output y (matmul (softmax (select seen (contract "hid,hjd->hij" new all) -inf)) all))
    (output all)"#;

#[test]
fn every_schedule_of_a_session_agrees() {
    let case = Case::new(DECODER);
    case.check_session(&Session::from_program(&case.program, &native::options()).unwrap());
}

#[test]
fn futhark_agrees_and_refuses_other_sizes() {
    let case = Case::new(&(DECODER.to_owned() + &String::from_iter((0..4).map(generate::program))));
    let optimized = optimize(&case.program, &Options::default()).unwrap();
    let built = Toolchain::find().unwrap().build(optimized.futhark(), optimized.plan().target().backend).unwrap();
    case.check("futhark", |inputs| built.run(optimized.weights(), inputs));
    let mut inputs = case.calls[4].0.clone();
    inputs[1] = case.calls[0].0[1].clone();
    let error = built.run(optimized.weights(), &inputs).unwrap_err().to_string();
    assert!(error.contains("axis_0_of_input1_x_agrees_with_the_others"), "{error}");
}

#[test]
fn a_size_outside_its_range_or_in_dispute_is_named() {
    let program = parse(
        "(dim past 0..4) (dim new 1..3) (input p f32 [past]) (input n f32 [new 1]) (input m f32 [(add past new)])
        (output y (add m (concat 0 p (reshape [new] n))))",
    );
    let optimized = optimize(&program, &Options::default()).unwrap();
    let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
    let session = Session::from_program(&program, &native::options()).unwrap();
    let zeros = |shape: &[usize]| Tensor::from_f32(shape, &vec![0.0; shape.iter().product()]).unwrap();
    for ([past, new, total], message) in [
        ([5, 1, 6], "axis 0 of input `p` has length 5, but `past` has the range 0..4"),
        ([1, 0, 1], "axis 0 of input `n` has length 0, but `new` has the range 1..3"),
        (
            [1, 2, 4],
            "axis 0 of input `m` has length 4, but must be `past + new`, 3; `past`, in 0..4, is 1 by axis 0 of input `p`",
        ),
    ] {
        let inputs = [zeros(&[past]), zeros(&[new, 1]), zeros(&[total])];
        for outcome in [program.run(&inputs), engine.run(&inputs), native::run(&session, &inputs)] {
            native::refused(outcome, message);
        }
    }
}

#[test]
fn what_may_be_wrong_at_some_size_is_refused() {
    for (body, cause) in [
        ("(output y (add x (literal f32 [8] 1)))", "the shapes [[n], [8]] do not broadcast"),
        ("(output y (reshape [2 4] x))", "cannot reshape [n] to [2, 4]"),
        ("(output y (slice 0 1 1 x))", "1 elements from 1 by 1 may not fit axis 0 of [n]"),
        ("(output y (view [2] [1] 0 x))", "a view by strides cannot be taken of [n]"),
        ("(output y (iota (sub n 2)))", "may be negative"),
        ("(dim m 1..4) (output y (iota m))", "`m` has a range, but no input's shape tells its value"),
        ("(dim m 4..1) (output y x)", "the range 4..1 of `m` is empty"),
    ] {
        let source = format!("(dim n 1..8) (input x f32 [n]) {body}");
        native::refused(text::parse(&source, "test.eggja", &LoadOptions::default()), cause);
    }
}

#[test]
fn an_index_beyond_a_ranged_axis_is_an_error() {
    let program = parse("(dim n 1..8) (input x f32 [n]) (input i i64 []) (output y (gather 0 x i))");
    let session = Session::from_program(&program, &native::options()).unwrap();
    let call = |index| native::run(&session, &[Tensor::from_f32(&[2], &[1.0, 2.0])?, Tensor::from_i64(&[], &[index])?]);
    assert_eq!(call(-1).unwrap()[0].to_f64(), [2.0]);
    native::refused(call(2), "out of bounds");
    native::refused(call(-3), "out of bounds");
}
