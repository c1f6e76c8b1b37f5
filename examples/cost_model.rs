//! A cost model of your own, and what it chooses beside the stock one from the same saturation.
//!
//! `cargo run --example cost_model [PROGRAM]`. To judge it against real times, pass it to
//! `eggja::experiment::Bench::compare`.

use std::sync::Arc;

use eggja::cost::{CostModel, KernelInfo};
use eggja::import::{self, LoadOptions};
use eggja::{Options, Saturated};

/// Picojoules, for a device where moving a byte costs far more than an operation does.
struct Energy;

impl CostModel for Energy {
    fn name(&self) -> &str {
        "energy"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        let features = kernel.features();
        let [second_level, last_level, memory] = features.traffic;
        features.flops + 5.0 * features.scalar_ops + 4.0 * second_level + 20.0 * last_level + 150.0 * memory
    }
}

fn main() -> eggja::Result<()> {
    let path = std::env::args().nth(1).unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/blur.eggja").into());
    let mut options = Options::default();
    let saturated = Saturated::new(&import::load(path, &LoadOptions::default())?, &options)?;
    for model in [None, Some(Arc::new(Energy) as Arc<dyn CostModel>)] {
        options.cost = model;
        for optimized in saturated.k_best(&options, 3)? {
            let (name, plan) = (&optimized.report().cost_model, optimized.plan());
            println!("{name}: cost {:.0}, {} kernels, peak {} bytes", plan.cost(), plan.kernels(), plan.peak_bytes());
        }
    }
    Ok(())
}
