//! Cost-model experiments: calibrating a model, judging it against real times, sweeping it, and tuning a plan.
//!
//! A [`Bench`] builds and times through the real compilers, for Futhark or for the native engine.
//! Times are in nanoseconds, as the stock
//! models' costs are. `docs/cost-models.md` has the method.

mod bench;
mod calibrate;
mod candidates;
mod compare;
mod csv;
mod fit;
mod isolate;
mod measured;
mod native;
mod pages;
mod probes;
mod sample;
mod statistics;
mod sweep;
mod tune;

use std::path::Path;
use std::sync::Arc;

pub use bench::Bench;
pub use calibrate::Calibration;
pub use candidates::{Candidate, Candidates};
pub use compare::{Comparison, Noise, PlanTime, ProgramTimes, Score, Verdict};
pub use isolate::{KernelTime, KernelTimes};
pub use measured::Measured;
pub use native::repeat_calls;
pub use sweep::{Sweep, SweepPoint};
pub use tune::Tuning;

use crate::cost::{CostModel, Kernels, ModelFile, Traffic};
use crate::error::bail;
use crate::run::Toolchain;
use crate::{Emitter, Options, Result, SessionOptions};

/// The names that [`model`] knows.
pub const MODEL_NAMES: &[&str] = &["roofline", "traffic", "kernels", "measured"];

/// The model with one of the [`MODEL_NAMES`], for the emitter and back end of `options`, or else the one in the
/// file at that path.
pub fn model(name: &str, options: &Options) -> Result<Arc<dyn CostModel>> {
    Ok(match name {
        "traffic" => Arc::new(Traffic),
        "kernels" => Arc::new(Kernels),
        "measured" => {
            let bench = match options.emitter {
                Emitter::Native => Bench::native(&SessionOptions::default()),
                Emitter::Futhark => Toolchain::find().map(Bench::new),
            };
            Arc::new(Measured::new(bench.map_err(|error| error.at("cost model `measured`"))?, options)?)
        }
        _ => Arc::new(roofline(name, options)?),
    })
}

/// As [`model`], for a model that must have parameters.
pub fn roofline(name: &str, options: &Options) -> Result<ModelFile> {
    match name {
        "roofline" => Ok(ModelFile::new(name, options.roofline()?)),
        _ if MODEL_NAMES.contains(&name) => bail!(Invalid, "cost model `{name}` has no parameters"),
        _ if Path::new(name).exists() => ModelFile::read(name),
        _ => bail!(Invalid, "cost model `{name}` is no file, and is not one of {}", MODEL_NAMES.join(", ")),
    }
}
