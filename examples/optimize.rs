//! Loads a program, optimizes it, and writes the result.
//!
//! `cargo run --example optimize -- examples/softmax.eggja out`

use eggja::import::{self, LoadOptions};

fn main() -> eggja::Result<()> {
    let mut words = std::env::args().skip(1);
    let path = words.next().unwrap_or_else(|| "examples/attention.eggja".into());

    let program = import::load(path, &LoadOptions::default())?;
    let optimized = eggja::optimize(&program, &eggja::Options::default())?;
    optimized.write_to(words.next().unwrap_or_else(|| "out".into()))?;

    let report = optimized.report();
    println!("kernels: {} before, {} after", report.before.kernels, report.after.kernels);
    println!("peak bytes: {} before, {} after", report.before.peak_bytes, report.after.peak_bytes);
    Ok(())
}
