//! The model that times kernels, and keeps the times by kernel and machine.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Bench;
use super::bench::{Engine, cores};
use super::isolate::Isolated;
use super::statistics::median;
use crate::cost::{CostModel, KernelInfo, Roofline};
use crate::error::ensure;
use crate::kernel::Kernel;
use crate::run::{processor, write_file};
use crate::{Options, Result};

/// Costs a kernel at the nanoseconds that it takes on this machine.
///
/// Its [screen](CostModel::screen) is the roofline model, so only a shortlist is timed. A kernel is
/// timed writing fresh memory; its cost in place is that time, scaled as the screen's cost is.
/// Asked for a kernel that it was not [shown](CostModel::prepare), it gives the screen's cost.
#[derive(Debug)]
pub struct Measured {
    bench: Bench,
    options: Options,
    screen: Roofline,
    /// Each kernel's time over its cost under the screen.
    ratios: Mutex<FxHashMap<Arc<Kernel>, f64>>,
}

impl Measured {
    /// A model for the target and the Futhark settings of `options`, on the bench's engine.
    pub fn new(bench: Bench, options: &Options) -> Result<Self> {
        let mut options = Options { cost: None, ..bench.planning(options) };
        if let Engine::Futhark(toolchain) = &bench.engine {
            options.futhark.target_version = toolchain.version();
        }
        (options.futhark.emit_comments, options.futhark.mangle_names) = (false, false);
        Ok(Self { bench, screen: options.roofline()?, options, ratios: Mutex::default() })
    }

    fn ratios(&self) -> MutexGuard<'_, FxHashMap<Arc<Kernel>, f64>> {
        self.ratios.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The times of `kernels`, from the cache where it has them.
    fn times(&self, kernels: &[Isolated]) -> Result<Vec<Option<f64>>> {
        let machine = format!("{} {} {:?}", processor().unwrap_or_default(), cores(), self.options.target()?);
        let file = |kernel: &Isolated| {
            self.bench.measurement(&[machine.as_bytes(), self.bench.code_key(kernel, &self.options).as_bytes()])
        };
        let read = |file: PathBuf| {
            fs::read_to_string(file).ok()?.parse().ok().filter(|time: &f64| time.is_normal() && *time > 0.0)
        };
        let mut times: Vec<Option<f64>> = kernels.iter().map(|kernel| file(kernel).and_then(read)).collect();
        let missing: Vec<usize> = (0..kernels.len()).filter(|&number| times[number].is_none()).collect();
        let new =
            self.bench.time_isolated(&Vec::from_iter(missing.iter().map(|&number| &kernels[number])), &self.options)?;
        for (number, time) in missing.into_iter().zip(new) {
            times[number] = time;
            if let (Some(file), Some(time)) = (file(&kernels[number]), time) {
                // A cache that cannot be written only costs time.
                let _ = write_file(file, |out| write!(out, "{time}"));
            }
        }
        Ok(times)
    }

    fn measure(&self, kernels: &[KernelInfo<'_>]) -> Result<()> {
        let target = self.options.target()?;
        ensure!(
            kernels.iter().all(|info| *info.target == target),
            "it was made for another engine, back end, float tier or thread count"
        );
        let (mut ratios, mut seen) = (self.ratios(), FxHashSet::default());
        let mut is_new = |kernel| !ratios.contains_key(kernel) && seen.insert(kernel);
        let new: Vec<_> = kernels.iter().filter(|info| !info.kernel.stages.is_empty() && is_new(info.kernel)).collect();
        let owned: Vec<Arc<Kernel>> = new.iter().map(|info| Arc::new(info.kernel.clone())).collect();
        let isolated = owned.iter().map(|kernel| Isolated::new(kernel.clone(), &self.options));
        let times = self.times(&isolated.collect::<Result<Vec<_>>>()?)?;
        let found: Vec<Option<f64>> =
            new.iter().zip(times).map(|(info, time)| Some(time? / self.screen.cost(info))).collect();
        // A kernel that could not run is taken to be as far from the screen as the others are.
        let known: Vec<f64> = found.iter().flatten().chain(ratios.values()).copied().collect();
        let usual = median(&known).unwrap_or(1.0);
        ratios.extend(owned.into_iter().zip(found.into_iter().map(|ratio| ratio.unwrap_or(usual))));
        Ok(())
    }
}

impl CostModel for Measured {
    fn name(&self) -> &str {
        "measured"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        self.screen.cost(kernel) * self.ratios().get(kernel.kernel).unwrap_or(&1.0)
    }

    fn screen(&self) -> Option<&dyn CostModel> {
        Some(&self.screen)
    }

    fn prepare(&self, kernels: &[KernelInfo<'_>]) -> Result<()> {
        self.measure(kernels).map_err(|error| error.at("cost model `measured`"))
    }
}
