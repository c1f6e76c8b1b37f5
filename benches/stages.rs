//! The time of each stage of the optimizer, on three shapes of program at three sizes.
//!
//! `cargo bench -- chain/1000/` picks by `SHAPE/OPERATIONS/STAGE`.

use std::cell::LazyCell;
use std::fmt::Write;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use eggja::import::{LoadOptions, text};
use eggja::{Options, Phase, Saturated};

const SIZES: [usize; 3] = [1_000, 10_000, 100_000];
const SHAPES: [(&str, Shape); 3] = [("chain", chain), ("residual", residual), ("fan-out", fan_out)];

/// The text of a program of about this many operations.
type Shape = fn(usize) -> String;

fn chain(operations: usize) -> String {
    let link = |number| format!("(let x (tanh (add x {number})))\n");
    format!("(input x f32 [64 64])\n{}(output x)", String::from_iter((1..=operations / 2).map(link)))
}

/// Each block is twenty primitives: a normalization, two contractions, and an addition around them.
fn residual(operations: usize) -> String {
    let mut source = String::from("(input x f32 [32 16])\n");
    for block in 0..operations / 20 {
        let _ = writeln!(source, "(weight up f32 [16 32] (normal {block})) (weight down f32 [32 16] (normal {block}))");
        source += "(let x (add x (matmul (silu (matmul (layer-norm x) up)) down)))\n";
    }
    source + "(output x)"
}

/// One value with many readers, which a balanced tree of additions joins again.
fn fan_out(operations: usize) -> String {
    let (mut source, readers) = (String::from("(input x f32 [64 64])\n(let shared (exp x))\n"), operations / 3);
    for node in (1..2 * readers).rev() {
        let _ = match node < readers {
            true => writeln!(source, "(let n{node} (add n{} n{}))", 2 * node, 2 * node + 1),
            false => writeln!(source, "(let n{node} (sin (mul shared {node})))"),
        };
    }
    source + "(output n1)"
}

fn stages(criterion: &mut Criterion, name: &str, shape: Shape, operations: usize) {
    let mut group = criterion.benchmark_group(format!("{name}/{operations}"));
    group.throughput(Throughput::Elements(operations as u64)).sampling_mode(SamplingMode::Flat);
    // Lazy, so that a filter skips the set-up too.
    let (source, options) = (LazyCell::new(|| shape(operations)), Options::default());
    let import = || text::parse(&source, name, &LoadOptions::default()).expect("the program is valid");
    let program = LazyCell::new(import);
    let saturate = || Saturated::new(&program, &options).expect("it saturates");
    let saturated = LazyCell::new(saturate);

    group.bench_function("import", |bencher| {
        LazyCell::force(&source);
        bencher.iter_with_large_drop(import);
    });
    group.bench_function("saturate", |bencher| {
        LazyCell::force(&program);
        bencher.iter_with_large_drop(saturate);
    });
    // The later stages take turns inside one call, so the optimizer's own clock tells them apart.
    for phase in [Phase::Candidates, Phase::Select, Phase::Plan, Phase::Emit] {
        let seconds = |_| saturated.select(&options).expect("it has a plan").report().phase_seconds[phase.name()];
        group.bench_function(phase.name(), |bencher| {
            bencher.iter_custom(|runs| Duration::from_secs_f64((0..runs).map(seconds).sum()));
        });
    }
}

fn main() {
    let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let mut criterion = brief.measurement_time(Duration::from_secs(2)).configure_from_args();
    // `cargo test --all-targets` also runs this, unoptimized and without the flag.
    let sizes = if std::env::args().any(|word| word == "--bench") { &SIZES[..] } else { &[100] };
    for &operations in sizes {
        SHAPES.into_iter().for_each(|(name, shape)| stages(&mut criterion, name, shape, operations));
    }
    criterion.final_summary();
}
