//! Work that a size or a mask rules out is left out of the loops.

use eggja::import::draw_inputs;
use eggja::rules::FloatTier;
use eggja::run::PlanEngine;
use eggja::{Dump, Options, Saturated, Session, mismatch, optimize};

use super::parse;
use crate::native;

/// The native loops of `source`, as text.
fn loops(source: &str, tier: FloatTier) -> String {
    let mut options = native::options().planning().unwrap();
    (options.float_tier, options.threads, options.vector_bytes) = (tier, Some(2), Some(32));
    Saturated::new(&parse(source), &options).unwrap().dump(Dump::Loops, &options).unwrap()
}

fn attention(length: usize, masked: &str) -> String {
    format!(
        "(dim t {length}) (input q f32 [t 32]) (input k f32 [t 32]) (input v f32 [t 32])
        (let rows (reshape [t 1] (iota t))) (let scores (matmul q (transpose [1 0] k)))
        (output y (matmul (softmax {masked}) v))"
    )
}

const MASKS: [&str; 4] = [
    "(select (le (iota t) rows) scores -inf)",
    "(select (gt (iota t) rows) -inf scores)",
    "(add scores (select (le (iota t) rows) 0.0 -inf))",
    // The first rows see nothing, and are NaN.
    "(select (and (lt (iota t) (sub rows 70)) (ge (iota t) (sub rows 100))) scores -inf)",
];

#[test]
fn masked_attention_is_clipped_and_keeps_its_answer() {
    for masked in MASKS {
        let source = attention(300, masked);
        let program = parse(&source);
        let (inputs, mut options) = (draw_inputs(&program, 0).unwrap(), native::options());
        let answers = program.run(&inputs).unwrap();
        // Without folding the mask is computed in the kernel, and with it may be a weight.
        for fold_limit in [0, Options::default().fold_limit] {
            options.optimizer.fold_limit = fold_limit;
            let optimized = optimize(&program, &options.planning().unwrap()).unwrap();
            let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
            assert_eq!(mismatch(&engine.run(&inputs).unwrap(), &answers), None, "{masked}");
            let session = Session::from_plan(optimized.plan(), optimized.weights(), &options).unwrap();
            assert_eq!(mismatch(&native::run(&session, &inputs).unwrap(), &answers), None, "{masked}");
        }
        let text = loops(&attention(1024, masked), FloatTier::Rounding);
        assert!(!text.contains("in 0..1024"), "{masked}: some loop runs over all keys\n{text}");
    }
}

#[test]
fn the_exact_tier_sums_the_hidden_values_too() {
    assert!(loops(&attention(1024, MASKS[0]), FloatTier::Exact).contains("in 0..1024"));
}

#[test]
fn no_loop_runs_to_the_greatest_size() {
    let text = loops(
        "(dim n 1..777) (input x f32 [n 64]) (weight w f32 [64 64] (normal 1))
        (let h (layer-norm (gelu (matmul x w))))
        (output y (matmul (softmax (matmul h (transpose [1 0] h))) h))",
        FloatTier::Rounding,
    );
    let long = Vec::from_iter(text.lines().filter(|line| line.contains("in 0..777")));
    assert!(long.is_empty() && text.contains("size0"), "{long:?}\n{text}");
}

#[test]
fn no_item_runs_beyond_the_batch() {
    let program = parse(
        "(dim n 1..64) (input x f32 [n 64 64]) (weight w f32 [64 64] (normal 1))
        (output y (softmax (matmul (layer-norm (gelu (matmul (layer-norm x) w))) (transpose [0 2 1] x))))",
    );
    let mut options = native::options().planning().unwrap();
    options.report_at.insert("n".into(), 1);
    let report = optimize(&program, &options).unwrap().report().clone();
    assert!(report.at.as_ref().unwrap().cost < report.after.cost / 20.0, "{report:?}");
}

#[test]
fn the_report_and_the_explanation_give_the_figures_at_a_size() {
    let program = parse("(dim n 1..4096) (input x f32 [n 256]) (output y (softmax (exp x)))");
    let at = |n: usize| {
        let mut options = native::options().planning().unwrap();
        options.report_at.insert("n".into(), n);
        let report = optimize(&program, &options)?.report().clone();
        assert_eq!(eggja::explain(&program, &options)?.at, report.at);
        Ok((report.at.unwrap(), report.after))
    };
    let ((small, _), (large, whole)) = (at(64).unwrap(), at(4096).unwrap());
    assert!(
        (large.cost / whole.cost - 1.0).abs() < 0.05 && small.cost < whole.cost / 10.0,
        "{small} {large} {whole:?}"
    );
    assert!(
        (64 << 10..whole.peak_bytes / 10).contains(&small.peak_bytes) && large.peak_bytes >= 4 << 20,
        "{small} {large}"
    );
    native::refused(at(4097), "`n` cannot be 4097: it has the range 1..4096");
}
