//! The optimizer's result, and its four files.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use crate::Result;
use crate::eval::Deferred;
use crate::futhark::{self, FutharkExtConfig};
use crate::ir::Tensor;
use crate::plan::{Checksum, Plan};
use crate::report::Report;
use crate::run::{OutputFolder, data};
use crate::select::evaluated;

/// An optimized program.
#[derive(Clone, Debug)]
pub struct Optimized {
    pub(super) plan: Plan,
    /// Written when first asked for, unless the plan is for Futhark.
    pub(super) futhark: OnceLock<String>,
    pub(super) config: FutharkExtConfig,
    pub(crate) deferred: Vec<Deferred>,
    /// Their values, once those are asked for.
    pub(super) weights: OnceLock<Vec<Tensor>>,
    pub(super) report: Report,
}

impl Optimized {
    /// The buffers, kernels and schedule.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The Futhark program. Its `main` takes the [weights](Self::weights), then the inputs.
    pub fn futhark(&self) -> &str {
        self.futhark.get_or_init(|| futhark::emit(&self.plan, &self.config))
    }

    /// The weights, folded and packed as the plan reads them. They are made on the first call.
    pub fn weights(&self) -> &[Tensor] {
        // Optimizing has ruled out every failure but a lack of memory, and an engine refuses too few weights.
        self.weights.get_or_init(|| evaluated(&self.deferred).map_while(Result::ok).collect())
    }

    /// What the optimization achieved.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Writes `program.fut`, `weights.data`, `plan.json` and `report.json` in `folder`. If that fails,
    /// earlier files of those names stay whole.
    pub fn write_to(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut folder = OutputFolder::new(folder)?;
        folder.add("program.fut", |out| out.write_all(self.futhark().as_bytes()))?;
        let mut checksum = Checksum::start();
        folder.add("weights.data", |out| {
            for weight in evaluated(&self.deferred) {
                let weight = weight.map_err(io::Error::other)?;
                checksum.update(weight.bytes());
                data::write(&mut *out, [&weight])?;
            }
            Ok(())
        })?;
        folder.add("plan.json", |out| out.write_all(self.plan.to_json_checked(&checksum.into()).as_bytes()))?;
        folder.add("report.json", |out| out.write_all(self.report.to_json().as_bytes()))?;
        folder.commit()
    }
}
