//! What the optimizer chooses: kernel counts, stored values and costs, each with the right answer.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use eggja::import::{self, LoadOptions};
use eggja::plan::{BufferRole, Plan};
use eggja::rules::RuleSet;
use eggja::run::{PlanEngine, Toolchain};
use eggja::saturate::Realize;
use eggja::{Backend, Builder, DType, ErrorKind, Observer, Optimized, Options, Phase, Program, Strategy, UnaryOp};

fn parse(source: &str) -> Program {
    import::text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

fn example(name: &str) -> Program {
    import::load(format!("{}/examples/{name}.eggja", env!("CARGO_MANIFEST_DIR")), &LoadOptions::default()).unwrap()
}

fn optimize(program: &Program, set: impl FnOnce(&mut Options)) -> Optimized {
    let mut options = Options::default();
    set(&mut options);
    eggja::optimize(program, &options).unwrap()
}

/// Optimizes, and checks the plan's answer against the reference engine's.
fn checked(source: &str, set: impl FnOnce(&mut Options)) -> Optimized {
    let program = parse(source);
    let (optimized, inputs) = (optimize(&program, set), import::draw_inputs(&program, 1).unwrap());
    let got = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap().run(&inputs).unwrap();
    assert_eq!(eggja::mismatch(&got, &program.run(&inputs).unwrap()), None);
    optimized
}

/// The shape of each buffer that passes a value from one launch to another.
fn intermediates(plan: &Plan) -> Vec<Vec<usize>> {
    let passed = plan.buffers().iter().filter(|buffer| buffer.kind.role == BufferRole::Intermediate);
    passed.map(|buffer| buffer.kind.shape.clone()).collect()
}

#[test]
fn row_statistics_and_broadcasts_fuse_into_one_kernel_only_by_the_rules() {
    for name in ["softmax", "layernorm", "nbody"] {
        let program = example(name);
        assert_eq!(optimize(&program, |_| {}).plan().kernels(), 1, "{name}");
        let unfused = optimize(&program, |options| options.rules.disable("buffer-removal").unwrap());
        assert!(unfused.plan().kernels() > 3, "{name}");
        assert!(optimize(&program, |options| options.rules = RuleSet::empty()).plan().kernels() > 3, "{name}");
    }
}

#[test]
fn a_softmax_is_one_kernel_at_any_size() {
    for shape in ["4 8", "32 64", "48 128", "64 256", "256 512", "16 4096", "1 50000"] {
        let program = parse(&format!("(input x f32 [{shape}]) (output y (softmax x))"));
        assert_eq!(optimize(&program, |_| {}).plan().kernels(), 1, "{shape}");
    }
}

#[test]
fn folds_fuse_only_with_local_buffers() {
    let optimized = optimize(&example("softmax"), |options| options.rules.disable("bufferize-local").unwrap());
    assert!(optimized.plan().kernels() >= 3);
}

#[test]
fn a_matrix_chain_is_reassociated() {
    let source =
        "(input x f32 [64 256]) (input a f32 [256 4]) (input b f32 [4 256]) (output y (matmul x (matmul a b)))";
    let optimized = checked(source, |_| {});
    assert!(optimized.plan().buffers().iter().all(|buffer| buffer.kind.elements < 256 * 256));
    assert!(
        optimized.plan().cost()
            < optimize(&parse(source), |options| options.strategy = Strategy::Heuristic).plan().cost() / 3.0
    );
}

#[test]
fn search_never_costs_more_than_a_fixed_strategy() {
    for name in ["softmax", "layernorm", "nbody", "low_rank", "attention", "adam", "blur", "power_iteration"] {
        let (program, report) = (example(name), optimize(&example(name), |_| {}).report().clone());
        for strategy in [Strategy::Eager, Strategy::Heuristic] {
            let fixed = optimize(&program, |options| options.strategy = strategy);
            assert!(report.after.cost <= fixed.plan().cost(), "{name} against {strategy}");
        }
        assert!(report.selection_cost <= 1.01 * report.lower_bound, "{name}");
    }
}

/// Two reductions, along different axes, of one shared value.
fn shared(value: &str) -> String {
    format!(
        "(input x f32 [700 600]) (let s {value}) (output rows (reduce sum [1] s)) (output columns (reduce max [0] s))"
    )
}

#[test]
fn a_cheap_shared_value_is_recomputed_and_a_dear_one_is_stored() {
    assert!(intermediates(checked(&shared("(add x 1)"), |_| {}).plan()).is_empty());
    assert_eq!(intermediates(checked(&shared("(atan (sinh x))"), |_| {}).plan()), [[700, 600]]);
}

#[test]
fn realizing_shared_values_stores_even_a_cheap_one() {
    let optimized = checked(&shared("(add x 1)"), |options| options.realize = Realize::MultiConsumer);
    assert_eq!(intermediates(optimized.plan()), [[700, 600]]);
}

#[test]
fn a_pinned_buffer_loses_its_dead_axis_but_is_never_inlined() {
    let source = |value: &str| format!("(input x f32 [90]) (input y f32 [70 90]) (output z (add y {value}))");
    assert_eq!(checked(&source("(neg (broadcast [70 90] x))"), |_| {}).plan().kernels(), 1);
    let pinned = source("(pin (neg (broadcast [70 90] x)))");
    let optimized = checked(&pinned, |_| {});
    let stored = optimized.plan().buffers().iter().zip(optimized.plan().placements()).filter(|(_, place)| place.pinned);
    assert_eq!(stored.map(|(buffer, _)| buffer.kind.elements).collect::<Vec<_>>(), [90]);
    assert_eq!(optimized.plan().kernels(), 2);
    let whole = checked(&pinned, |options| options.rules.disable("dead-axis-removal").unwrap());
    assert_eq!(intermediates(whole.plan()), [[70, 90]]);
}

#[test]
fn results_over_one_index_space_share_a_kernel() {
    let source = "(input x f32 [300 400]) (input y f32 [300 400]) (let s (add x y)) (output a s) (output b (mul s y)) (output c (sub x y))";
    assert_eq!(checked(source, |_| {}).plan().kernels(), 1);
}

#[test]
fn attention_never_stores_its_scores() {
    let program = example("attention");
    let shape = &program.inputs()[0].ty.shape;
    let scores = 4 * shape[0] * shape[1] * shape[1];
    assert!(optimize(&program, |_| {}).plan().peak_bytes() < scores / 4);
}

#[test]
fn small_filters_take_winograds_form_at_odd_sizes_too() {
    let source = "(input x f32 [1 64 15 13]) (weight a f32 [64 64 1 1] (normal 1 :std 0.1)) (weight w f32 [64 64 3 3] (normal 2 :std 0.1))
        (output y (conv (relu (conv (relu (conv x a)) w :pads [[1 1] [1 1]])) a))";
    let (fast, direct) =
        (checked(source, |_| {}), checked(source, |options| options.rules.disable("winograd").unwrap()));
    assert!(fast.weights().iter().any(|weight| weight.ty().elements() == 16 * 64 * 64));
    assert!(fast.plan().cost() < direct.plan().cost());
}

#[test]
fn a_deep_diamond_and_a_long_chain_stay_small() {
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, &[64]).unwrap();
    for _ in 0..100 {
        let (left, right) = (b.unary(UnaryOp::Sin, x).unwrap(), b.unary(UnaryOp::Cos, x).unwrap());
        x = b.add(left, right).unwrap();
    }
    for _ in 0..3000 {
        x = b.unary(UnaryOp::Tanh, x).unwrap();
    }
    b.output("y", x).unwrap();
    let optimized = optimize(&b.finish().unwrap(), |_| {});
    assert!(optimized.plan().kernels() <= 40, "{}", optimized.plan().kernels());
    assert!(optimized.futhark().len() < 100_000);
}

#[test]
fn a_caller_sees_each_phase_and_can_cancel() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    optimize(&example("softmax"), |options| {
        options.progress = Some(Observer::new(move |at| log.lock().unwrap().push(at.phase)))
    });
    assert!(Phase::ALL.iter().all(|phase| seen.lock().unwrap().contains(phase)));
    for phase in [Phase::Saturate, Phase::Candidates, Phase::Select] {
        let mut options = Options::default();
        let cancel = options.cancel.clone();
        options.progress = Some(Observer::new(move |at| _ = cancel.fetch_or(at.phase == phase, Ordering::Relaxed)));
        assert_eq!(eggja::optimize(&example("softmax"), &options).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn a_report_in_format_1_opens() {
    let report = eggja::report::Report::from_json(include_str!("../fixtures/report-v1.json")).unwrap();
    assert_eq!((report.after.kernels, report.strategy), (1, Strategy::Saturate));
    assert!(report.before.kernels > 3);
}

#[test]
fn an_update_in_place_runs_the_stages_that_make_its_values() {
    let mut program = parse(
        "(input cache f32 [50 16]) (input at i64 [1]) (input x f32 [1 16]) (output next (update 0 cache at (softmax x)))",
    );
    program.donate("cache").unwrap();
    let inputs = import::draw_inputs(&program, 1).unwrap();
    for backend in [Backend::C, Backend::OpenCl] {
        let optimized = optimize(&program, |options| options.futhark.backend_target = backend.name().into());
        let built = Toolchain::find().unwrap().build(optimized.futhark(), backend).unwrap();
        let got = built.run(optimized.weights(), &inputs).unwrap();
        assert_eq!(eggja::mismatch(&got, &program.run(&inputs).unwrap()), None, "{backend}");
    }
}
