//! Calibration: timing the probes' kernels, and fitting the roofline model to them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bench::builders;
use super::fit::fit;
use super::isolate::{BATCH, Isolated};
use super::probes::probes;
use super::statistics::{mean, median};
use super::{Bench, KernelTime, KernelTimes};
use crate::cost::{CostModel, Fit, KernelFeatures, KernelInfo, ModelFile, Roofline};
use crate::error::bail;
use crate::kernel::Kernel;
use crate::pipeline::Menu;
use crate::{Options, Result, Saturated};

/// Each probe is tiled in the ways that the starting model puts nearest these factors of its best.
const SLOWDOWNS: [f64; 3] = [1.0, 2.0, 1.25];

/// A fitted model, and what it was fitted to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The model, with the fit's errors.
    pub model: ModelFile,
    /// The probes, with their costs under that model.
    pub probes: KernelTimes,
    /// How many more there would have been time for without the limit.
    pub skipped: usize,
}

struct Probe {
    name: &'static str,
    kernel: Arc<Kernel>,
    features: KernelFeatures,
}

impl Bench {
    /// Fits the roofline model to this machine, for the bench's engine and the back end, threads and vector width of `options`.
    ///
    /// Probes are built and timed in groups. A group that would end after `limit` is left out, but never the first.
    pub fn calibrate(&self, options: &Options, limit: Duration) -> Result<Calibration> {
        let options = &self.planning(options);
        let (began, start, target) = (Instant::now(), options.roofline()?, options.target()?);
        self.step(options, "choosing probes")?;
        let probes = choose(options, &start)?;
        let (mut timed, mut longest, mut skipped) = (Vec::new(), Duration::ZERO, probes.len());
        for group in probes.chunks(BATCH * builders()) {
            if !timed.is_empty() && began.elapsed() + longest > limit {
                break;
            }
            let group_began = Instant::now();
            let isolated = group.iter().map(|probe| Isolated::new(probe.kernel.clone(), options));
            let times = self.time_isolated(&Vec::from_iter(&isolated.collect::<Result<Vec<_>>>()?), options)?;
            for (probe, time) in group.iter().zip(times) {
                let Some(time) = time else { bail!(Runtime, "the probe `{}` failed to run", probe.name) };
                timed.push((probe, time));
            }
            (longest, skipped) = (longest.max(group_began.elapsed()), skipped - group.len());
        }
        let cost = |model: &Roofline, probe: &Probe| {
            model.cost(&KernelInfo { kernel: &probe.kernel, features: &probe.features, target: &target })
        };
        let ratios = |model: &Roofline| Vec::from_iter(timed.iter().map(|(probe, time)| cost(model, probe) / time));
        let errors =
            |model: &Roofline| Vec::from_iter(ratios(model).into_iter().map(|ratio| ratio.max(1.0 / ratio) - 1.0));
        let mut model = ModelFile::new("calibrated", fit(&start, ratios)?);
        let after = errors(&model.parameters);
        model.fit = Some(Fit {
            probes: timed.len(),
            median_error: median(&after).unwrap_or_default(),
            worst_error: after.iter().copied().fold(0.0, f64::max),
            mean_error: mean(after).unwrap_or_default(),
            mean_error_before: mean(errors(&start)).unwrap_or_default(),
        });
        let row = |&(probe, measured_ns): &(&Probe, f64)| KernelTime {
            program: probe.name.into(),
            sources: String::new(),
            features: probe.features.clone(),
            predicted: cost(&model.parameters, probe),
            measured_ns,
        };
        let probes = KernelTimes { kernels: timed.iter().map(row).collect() };
        Ok(Calibration { model, probes, skipped })
    }
}

/// The kernels to time: every probe in its best tiling first, then in the others.
fn choose(options: &Options, model: &Roofline) -> Result<Vec<Probe>> {
    let Options { emitter, futhark, threads, vector_bytes, cancel, .. } = options.clone();
    let options = Options { emitter, futhark, threads, vector_bytes, cancel, ..Options::default() };
    let (profile, mut chosen) = (options.profile()?, Vec::new());
    for probe in probes() {
        let (name, program) = probe?;
        let saturated = Saturated::new(&program, &options)?;
        for mut tilings in Menu::new(&saturated, &options, &profile, model)?.tilings()? {
            let least = tilings.first().map_or(1.0, |tiling| tiling.1);
            for (turn, slowdown) in SLOWDOWNS.into_iter().enumerate() {
                let distance = |number: &usize| (tilings[*number].1 / least / slowdown).ln().abs();
                let Some(nearest) = (0..tilings.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))) else {
                    break;
                };
                let kernel = tilings.remove(nearest).0;
                chosen.push((turn, Probe { name, features: KernelFeatures::of(&kernel, &profile), kernel }));
            }
        }
    }
    chosen.sort_by_key(|(turn, _)| *turn);
    Ok(chosen.into_iter().map(|(_, probe)| probe).collect())
}
