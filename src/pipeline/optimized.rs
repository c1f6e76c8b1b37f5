//! The optimizer's result, and its four files.

use std::path::Path;
use std::sync::OnceLock;

use crate::Result;
use crate::futhark::{self, FutharkExtConfig};
use crate::ir::Tensor;
use crate::plan::Plan;
use crate::report::Report;
use crate::run::{OutputFolder, data};

/// An optimized program.
#[derive(Clone, Debug)]
pub struct Optimized {
    pub(super) plan: Plan,
    /// Written when first asked for, unless the plan is for Futhark.
    pub(super) futhark: OnceLock<String>,
    pub(super) config: FutharkExtConfig,
    pub(super) weights: Vec<Tensor>,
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

    /// The weights, folded and packed as the plan reads them.
    pub fn weights(&self) -> &[Tensor] {
        &self.weights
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
        folder.add("weights.data", |out| data::write(out, &self.weights))?;
        folder.add("plan.json", |out| out.write_all(self.plan.to_json_with(&self.weights).as_bytes()))?;
        folder.add("report.json", |out| out.write_all(self.report.to_json().as_bytes()))?;
        folder.commit()
    }
}
