//! What the search finds: algebra by the cost model, folding by cost, and the program and rules behind a plan.

use std::fmt::Write;
use std::process::Command;
use std::sync::Arc;

use eggja::cost::{CostModel, KernelInfo};
use eggja::import::{self, LoadOptions};
use eggja::report::BoundScope;
use eggja::run::PlanEngine;
use eggja::{ErrorKind, Optimized, Options, Program, Saturated, Strategy};

fn parse(source: &str) -> Program {
    import::text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

fn options(set: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    (options.threads, options.vector_bytes) = (Some(2), Some(32));
    set(&mut options);
    options
}

fn optimize(source: &str, set: impl FnOnce(&mut Options)) -> Optimized {
    eggja::optimize(&parse(source), &options(set)).unwrap()
}

/// Optimizes, and checks the plan's answer against the reference engine's.
fn checked(source: &str, set: impl FnOnce(&mut Options)) -> Optimized {
    let (program, optimized) = (parse(source), optimize(source, set));
    let inputs = import::draw_inputs(&program, 1).unwrap();
    let got = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap().run(&inputs).unwrap();
    assert_eq!(eggja::mismatch(&got, &program.run(&inputs).unwrap()), None);
    optimized
}

fn chosen(source: &str, set: impl FnOnce(&mut Options)) -> String {
    let options = options(set);
    Saturated::new(&parse(source), &options).unwrap().chosen_program(&options).unwrap().to_string()
}

fn weight_bytes(optimized: &Optimized) -> usize {
    optimized.weights().iter().map(|weight| weight.ty().bytes()).sum()
}

/// Charges for the bytes that a kernel reads, and this much for each operation.
struct Reads(f64);

impl CostModel for Reads {
    fn name(&self) -> &str {
        "reads"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        kernel.features().bytes_read + self.0 * kernel.features().flops
    }
}

/// A table of 256 KiB, made from 2 KiB of weights.
const TABLE: &str = "(input x f32 [256 256]) (weight a f32 [256 1] (normal 1)) (weight b f32 [256] (normal 2))
    (output y (add x (sin (mul a b))))";

#[test]
fn the_cost_model_decides_what_is_folded_and_the_limit_caps_it() {
    let dear = |options: &mut Options| options.cost = Some(Arc::new(Reads(100.0)));
    assert_eq!(weight_bytes(&checked(TABLE, dear)), 256 << 10);
    assert_eq!(weight_bytes(&checked(TABLE, |options| options.cost = Some(Arc::new(Reads(0.0))))), 2 << 10);
    let capped = checked(TABLE, |options| {
        dear(options);
        options.fold_limit = (256 << 10) - 1;
    });
    assert_eq!(weight_bytes(&capped), 2 << 10);
}

#[test]
fn weights_are_packed_even_where_nothing_may_be_folded() {
    let source = "(input x f32 [32 64]) (weight w f32 [48 64] (normal 1)) (output y (matmul x (transpose [1 0] w)))";
    let (free, capped) = (checked(source, |_| {}), checked(source, |options| options.fold_limit = 0));
    assert_eq!(capped.plan().cost(), free.plan().cost());
}

#[test]
fn the_cost_model_decides_the_algebra() {
    // Multiplying the weights first saves a third of the operations.
    let source = "(input x f32 [64 64]) (weight a f32 [64 48] (normal 1)) (weight b f32 [48 64] (normal 2))
        (output y (matmul (matmul x a) b))";
    let under = |model: Arc<dyn CostModel>| checked(source, |options| options.cost = Some(model)).weights().len();
    assert_eq!(under(Arc::new(Reads(1.0))), 1);
    assert_eq!(under(Arc::new(Busy)), 2);
}

/// Charges less for a kernel with more operations, up to a point, which no estimate of single operations can tell.
struct Busy;

impl CostModel for Busy {
    fn name(&self) -> &str {
        "busy"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        1e12 / (1.0 + kernel.features().flops.min(7e5))
    }
}

#[test]
fn narrow_projections_are_merged_though_no_one_of_them_gains_alone() {
    let source = "(input x f32 [64 64]) (weight a f32 [64 4] (normal 1)) (weight b f32 [64 4] (normal 2))
        (weight c f32 [64 4] (normal 3)) (output y (mul (tanh (matmul x a)) (max (matmul x b) (matmul x c))))";
    assert_eq!(chosen(source, |_| {}).matches("(contract").count(), 1);
    let with = checked(source, |_| {}).plan().cost();
    assert!(with < optimize(source, |options| options.strategy = Strategy::Heuristic).plan().cost());
}

#[test]
fn a_tied_embedding_is_shipped_once() {
    let source = "(input ids i64 [1]) (weight table f32 [1024 64] (normal 1))
        (output logits (matmul (gather 0 table ids) (transpose [1 0] table)))";
    for &strategy in Strategy::ALL {
        assert_eq!(weight_bytes(&checked(source, |options| options.strategy = strategy)), 256 << 10, "{strategy}");
    }
}

/// A dense block, whose layers each read `joined` of the earlier results.
fn dense_block(joined: impl Fn(usize) -> String) -> String {
    let mut source = String::from("(input f0 f32 [4 64]) (let x f0)");
    for layer in 1..=9 {
        let _ = write!(source, "(weight w{layer} f32 [4 {}] (normal {layer}))", 4 * layer);
        let _ = write!(source, "(let f{layer} (matmul w{layer} (tanh x))) (let x (concat 0 {}))", joined(layer));
    }
    source + "(output x)"
}

#[test]
fn joining_all_earlier_results_is_joining_the_last_join_with_one() {
    let all = |layer: usize| (0..=layer).map(|earlier| format!("f{earlier} "));
    let text = |joined: &dyn Fn(usize) -> String| parse(&dense_block(joined)).to_string();
    assert_eq!(text(&|layer| all(layer).collect()), text(&|layer| format!("x f{layer}")));
    assert_eq!(text(&|layer| all(layer).rev().collect()), text(&|layer| format!("f{layer} x")));
}

#[test]
fn an_update_of_an_input_that_was_not_donated_is_priced_as_a_copy() {
    let source =
        "(input cache f32 [512 64]) (input at i64 [1]) (input row f32 [1 64]) (output y (update 0 cache at row))";
    let report = optimize(source, |_| {}).report().clone();
    assert_eq!(report.selection_cost, report.after.cost);
}

#[test]
fn the_bound_says_what_it_ranges_over() {
    let over =
        |source: &str, strategy| optimize(source, |options| options.strategy = strategy).report().lower_bound_over;
    let (tiny, large) = ("(input x f32 [8]) (output y (exp (neg x)))", dense_block(|layer| format!("x f{layer}")));
    assert_eq!(over(tiny, Strategy::Saturate), BoundScope::EveryKernel);
    assert_eq!(over(&large, Strategy::Saturate), BoundScope::Candidates);
    assert_eq!(over(tiny, Strategy::Eager), BoundScope::Strategy);
}

#[test]
fn a_memory_limit_changes_the_plan_or_is_refused_with_the_least_peak() {
    let source = "(input q f32 [512 16]) (input k f32 [16 512]) (input v f32 [512 16])
        (output y (matmul (softmax (matmul q k)) v))";
    let limited =
        |limit: usize| eggja::optimize(&parse(source), &options(|options| options.memory_limit = Some(limit)));
    let refusal = limited(1).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Limit);
    let least: usize = refusal.to_string().rsplit(' ').nth(1).unwrap().parse().unwrap();
    assert!(least < optimize(source, |_| {}).plan().peak_bytes());
    assert!(limited(least).unwrap().plan().peak_bytes() <= least);
}

const CHAIN: &str = "(input x f32 [64 256]) (input a f32 [256 4]) (input b f32 [4 256])
    (output y (matmul x (matmul a b))) (output z (pin (div (reduce sum [0] a) 4)))";

#[test]
fn the_chosen_program_reads_back_and_gives_the_same_answer() {
    let control = "(input x f32 [8 8] :donate true) (input rows i64 [2]) (input steps i64 [] :default [3])
        (input flag bool []) (weight w f32 [8 8] (normal 1)) (let e (exp (neg (neg x))))
        (let total (loop ((y (pin e))) :count steps :counter i (tanh (add (mul (matmul y w) 3) (cast f32 i)))))
        (output a (update 0 x rows (gather 0 total rows))) (output b (if flag (div total 8) (add e (mul w w))))
        (output again x) (output w)";
    let examples = ["attention", "layernorm", "power_iteration"].map(|name| {
        let text = std::fs::read_to_string(format!("{}/examples/{name}.eggja", env!("CARGO_MANIFEST_DIR"))).unwrap();
        text.replace("1024", "32")
    });
    for source in [CHAIN, TABLE, control].into_iter().chain(examples.iter().map(String::as_str)) {
        let (program, text) = (parse(source), chosen(source, |_| {}));
        let (again, inputs) = (parse(&text), import::draw_inputs(&program, 1).unwrap());
        assert_eq!(again.inputs(), program.inputs());
        assert!(again.outputs().eq(program.outputs()));
        assert_eq!(eggja::mismatch(&again.run(&inputs).unwrap(), &program.run(&inputs).unwrap()), None, "{text}");
    }
    let text = chosen(control, |_| {});
    assert!(text.contains("(pin") && !text.contains("(neg") && !text.contains("(div"), "{text}");
}

#[test]
fn the_chosen_program_of_a_range_of_sizes_is_refused() {
    let (program, options) = (parse("(dim n 1..8) (input x f32 [n 4]) (output y (exp x))"), options(|_| {}));
    let refusal = Saturated::new(&program, &options).unwrap().chosen_program(&options).unwrap_err();
    assert!(refusal.to_string().contains("not a range"), "{refusal}");
}

#[test]
fn the_printed_program_needs_no_algebra_to_cost_the_same() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("chain.eggja"), CHAIN).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_eggja"));
    let output = command.current_dir(folder.path()).args(["print", "--optimized", "chain.eggja"]).output().unwrap();
    let exact = |options: &mut Options| options.float_tier = eggja::rules::FloatTier::Exact;
    let printed = optimize(&String::from_utf8(output.stdout).unwrap(), exact).plan().cost();
    assert!(printed < optimize(CHAIN, exact).plan().cost() / 3.0);
}

#[test]
fn each_kernel_names_the_rules_behind_it() {
    let (program, options) = (parse(CHAIN), options(|_| {}));
    let explanation = eggja::explain(&program, &options).unwrap();
    let rules = |output: &str| {
        let writer = explanation.buffers.iter().find(|buffer| buffer.name == output).unwrap().writer.unwrap();
        explanation.kernels[writer].rules.join(" ")
    };
    assert!(rules("y").contains("contract-leftwards") && !rules("y").contains("div-by"), "{explanation}");
    assert!(explanation.kernels.iter().any(|kernel| kernel.rules.iter().any(|rule| rule.starts_with("div-by"))));
    assert!(explanation.to_string().contains("contract-leftwards"));
    assert!(explanation.to_html("chain").contains("contract-leftwards"));
    assert_eq!(Saturated::new(&program, &options).unwrap().explain(&options).unwrap(), explanation);
}
