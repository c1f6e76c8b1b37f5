//! Plans from the whole optimizer: under a memory limit, saved and opened, and kept by Futhark.

use std::path::Path;

use eggja::import::{LoadOptions, draw_inputs, text};
use eggja::plan::Plan;
use eggja::run::{PlanEngine, Toolchain};
use eggja::{Backend, ErrorKind, Optimized, Options, Program, Tensor, mismatch, optimize};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/plan-v1");

fn parse(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

fn run(optimized: &Optimized, inputs: &[Tensor]) -> Vec<Tensor> {
    PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap().run(inputs).unwrap()
}

#[test]
fn a_falling_memory_limit_lowers_the_peak_raises_the_cost_and_keeps_the_answer() {
    let program = parse(
        "(input x f32 [96 64])
        (let a (tanh (exp x)))
        (let b (sub a (mean [0] a :keep true)))
        (let c (erf (div b (reduce max [1] (abs b) :keep true))))
        (let d (sub c (mean [0] c :keep true)))
        (output y (reduce sum [1] (mul (mul d a) b)))",
    );
    let inputs = draw_inputs(&program, 1).unwrap();
    let wanted = program.run(&inputs).unwrap();
    let (mut options, mut seen) = (Options::default(), Vec::<(usize, f64)>::new());
    let error = loop {
        let optimized = match optimize(&program, &options) {
            Ok(optimized) => optimized,
            Err(error) => break error,
        };
        let peak = optimized.plan().peak_bytes();
        assert!(options.memory_limit.is_none_or(|limit| peak <= limit));
        assert_eq!(mismatch(&run(&optimized, &inputs), &wanted), None);
        seen.push((peak, optimized.plan().cost()));
        options.memory_limit = Some(peak * 9 / 10);
    };
    let (first, last) = (seen[0], seen[seen.len() - 1]);
    assert!(last.0 * 4 <= first.0 && last.1 > first.1, "{seen:?}");
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
}

#[test]
fn a_plan_saved_in_format_1_opens_and_runs() {
    let program = parse(&std::fs::read_to_string(Path::new(FIXTURE).join("program.eggja")).unwrap());
    let engine = PlanEngine::open(FIXTURE).unwrap();
    assert_eq!(engine.plan().inputs(), program.inputs());
    for seed in 0..4 {
        let inputs = draw_inputs(&program, seed).unwrap();
        assert_eq!(mismatch(&engine.run(&inputs).unwrap(), &program.run(&inputs).unwrap()), None);
    }
}

#[test]
fn a_damaged_folder_is_refused_by_name_and_cause() {
    let read = |name: &str| std::fs::read(Path::new(FIXTURE).join(name)).unwrap();
    let (plan, weights) = (String::from_utf8(read("plan.json")).unwrap(), read("weights.data"));
    let newer = plan.replacen("\"version\":1", "\"version\":2", 1);
    let cases = [
        (&plan[..plan.len() / 2], &weights[..], "plan.json: not a plan"),
        (&newer, &weights, "plan.json: the plan has format version 2"),
        (&plan, &[], "weights.data: the plan takes"),
        (&plan, &weights[..weights.len() - 1], "weights.data: "),
    ];
    for (plan, weights, words) in cases {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("plan.json"), plan).unwrap();
        std::fs::write(folder.path().join("weights.data"), weights).unwrap();
        let message = PlanEngine::open(folder.path()).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert!(Plan::from_json(&format!("\u{feff}{plan}\r\n")).is_ok());
}

#[test]
fn futhark_keeps_carried_buffers_that_trade_places() {
    let program = parse(
        "(input x i32 [8] :donate true) (input y i32 [8]) (input i i64 [1]) (input c bool [])
        (let (a b) (loop ((a x) (b y)) :count 3 b (add a b)))
        (let (p q) (loop ((p a) (q b)) :count 2 (scan sum 0 q) (scan max 0 p)))
        (let (r s) (loop ((r (update 0 p i (slice 0 0 1 y))) (s y)) :count 3 (if c s (neg s)) r))
        (output u (update 0 r i (slice 0 1 1 s))) (output v q) (output w s)",
    );
    let optimized = optimize(&program, &Options::default()).unwrap();
    let executable = Toolchain::find().unwrap().build(optimized.futhark(), Backend::Multicore).unwrap();
    for seed in 0..4 {
        let inputs = draw_inputs(&program, seed).unwrap();
        let wanted = program.run(&inputs).unwrap();
        assert_eq!(run(&optimized, &inputs), wanted);
        assert_eq!(executable.run(optimized.weights(), &inputs).unwrap(), wanted);
    }
}
