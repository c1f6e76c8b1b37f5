//! Plans from the whole optimizer: under a memory limit, saved and opened, and kept by Futhark.

use std::path::{Path, PathBuf};

use eggja::import::{LoadOptions, draw_inputs, text};
use eggja::plan::Plan;
use eggja::rules::FloatTier;
use eggja::run::{PlanEngine, Toolchain};
use eggja::{Backend, Emitter, ErrorKind, Optimized, Options, Program, Tensor, mismatch, optimize};

/// A folder saved in this version of the format.
fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/plan-v{version}"))
}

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

/// A chain of layers, and the gradient of each one's weights.
fn training_step(layers: usize) -> String {
    let forward = (0..layers)
        .map(|n| format!("(input w{n} f32 [16 16] :donate true) (let x{} (tanh (matmul x{n} w{n})))", n + 1));
    let backward = (0..layers).rev().map(|n| {
        format!(
            "(let d (mul d (sub 1 (mul x{0} x{0}))))
            (output next{n} (sub w{n} (mul 0.01 (contract \"ti,to->io\" x{n} d))))
            (let d (contract \"to,io->ti\" d w{n}))",
            n + 1
        )
    });
    format!("(input x0 f32 [512 16]) {} (let d x{layers}) {}", String::from_iter(forward), String::from_iter(backward))
}

#[test]
fn the_native_engine_runs_launches_again_to_fit_a_backward_pass() {
    const LAYERS: usize = 16;
    const ACTIVATION_BYTES: usize = 512 * 16 * 4;
    let (program, mut options) = (parse(&training_step(LAYERS)), Options::default());
    options.emitter = eggja::Emitter::Native;
    let (inputs, free) = (draw_inputs(&program, 1).unwrap(), optimize(&program, &options).unwrap());
    // Each weight is updated as soon as its gradient is known, so little is held but the activations.
    assert!(free.plan().peak_bytes() <= (LAYERS + 5) * ACTIVATION_BYTES, "{}", free.plan().peak_bytes());

    options.memory_limit = Some(LAYERS / 2 * ACTIVATION_BYTES);
    let tight = optimize(&program, &options).unwrap();
    assert!(Some(tight.plan().peak_bytes()) <= options.memory_limit);
    // That takes about one more forward pass, which is a third of the work.
    assert!(tight.plan().cost() < 1.5 * free.plan().cost());
    assert_eq!(&Plan::from_json(&tight.plan().to_json()).unwrap(), tight.plan());
    let session = eggja::Session::from_plan(tight.plan(), tight.weights(), &Default::default()).unwrap();
    let native = session.run(program.inputs().iter().map(|input| input.name.as_str()).zip(&inputs)).unwrap();
    let wanted = program.run(&inputs).unwrap();
    assert_eq!(mismatch(&run(&tight, &inputs), &wanted), None);
    assert_eq!(mismatch(&native.into_tensors(), &wanted), None);
    assert!(eggja::explain(&program, &options).unwrap().to_string().contains("computed again"));
}

#[test]
fn a_plan_saved_in_any_format_opens_and_runs() {
    for version in 1..=Plan::FORMAT_VERSION {
        let program = parse(&std::fs::read_to_string(fixture(version).join("program.eggja")).unwrap());
        let engine = PlanEngine::open(fixture(version)).unwrap();
        assert_eq!(engine.plan().inputs(), program.inputs());
        assert_eq!(&Plan::from_json(&engine.plan().to_json()).unwrap(), engine.plan());
        for seed in 0..4 {
            let inputs = draw_inputs(&program, seed).unwrap();
            assert_eq!(mismatch(&engine.run(&inputs).unwrap(), &program.run(&inputs).unwrap()), None);
        }
    }
    let first = PlanEngine::open(fixture(1)).unwrap().plan().target().clone();
    assert_eq!((first.emitter, first.float_tier), (Emitter::Futhark, FloatTier::Exact));
}

/// Any change to what is written needs a new version.
#[test]
fn the_newest_format_is_written_as_its_fixture_has_it() {
    let text = std::fs::read_to_string(fixture(Plan::FORMAT_VERSION).join("plan.json")).unwrap();
    assert_eq!(Plan::from_json(&text).unwrap().to_json(), text);
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Plan>(&text).unwrap()).unwrap(), text.trim_end());
}

#[test]
fn the_weights_of_another_plan_of_the_same_shapes_are_refused() {
    let folders = [1, 2].map(|seed| {
        let program = parse(&format!("(input x f32 [8]) (weight w f32 [8] (normal {seed})) (output y (mul x w))"));
        let folder = tempfile::tempdir().unwrap();
        optimize(&program, &Options::default()).unwrap().write_to(&folder).unwrap();
        PlanEngine::open(&folder).unwrap();
        folder
    });
    std::fs::copy(folders[1].path().join("weights.data"), folders[0].path().join("weights.data")).unwrap();
    let message = PlanEngine::open(&folders[0]).unwrap_err().to_string();
    assert!(message.contains("weights.data: the weights do not match the plan's checksum"), "{message}");
}

#[test]
fn a_damaged_folder_is_refused_by_name_and_cause() {
    let read = |name: &str| std::fs::read(fixture(2).join(name)).unwrap();
    let (plan, weights) = (String::from_utf8(read("plan.json")).unwrap(), read("weights.data"));
    let newer = plan.replacen("\"version\":2", "\"version\":99", 1);
    let mut flipped = weights.clone();
    flipped[weights.len() - 1] ^= 1;
    let cases = [
        (&plan[..plan.len() / 2], &weights[..], "plan.json: not a plan"),
        (&newer, &weights, "plan.json: the plan has format version 99"),
        (&plan, &flipped, "weights.data: the weights do not match the plan's checksum"),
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

/// One running `f32` total of a million tenths would end about 1% too high.
#[test]
fn the_plan_engines_long_sums_and_scans_do_not_drift() {
    let program = parse(
        "(input x f32 [500001 2] :default 0.1) (let flat (reshape [1000002] x))
        (output all (reduce sum [0] flat)) (output columns (reduce sum [0] x))
        (output last (slice 0 1000001 1 (scan sum 0 flat)))",
    );
    let outputs = run(&optimize(&program, &Options::default()).unwrap(), &draw_inputs(&program, 0).unwrap());
    for (output, terms) in outputs.iter().zip([1_000_002.0, 500_001.0, 1_000_002.0]) {
        let wanted = terms * f64::from(0.1f32);
        assert!(output.to_f64().iter().all(|got| (got / wanted - 1.0).abs() < 1e-6), "{output:?}");
    }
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
