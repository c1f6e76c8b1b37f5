//! Selecting again without emitting, for the tools that explain what rules did.

use super::search::{Attempt, Search};
use super::{Clock, Saturated};
use crate::Result;
use crate::options::Options;
use crate::plan::MemSpace;
use crate::saturate::Usage;

impl Saturated {
    fn best(&self, options: &Options) -> Result<Attempt> {
        let (profile, model) = (options.profile()?, options.model()?);
        let clock = &mut Clock::default();
        Ok(Search { saturated: self, options, profile: &profile, model: &*model, clock }.run()?.best)
    }

    /// The cost of the plan that [`Saturated::select`] gives.
    pub(crate) fn cost(&self, options: &Options) -> Result<f64> {
        Ok(self.best(options)?.figures.cost)
    }

    /// That cost, and what the plan takes from each region. Requires explanations.
    pub(crate) fn usage(&self, options: &Options) -> Result<(f64, Vec<Usage>)> {
        let mut best = self.best(options)?;
        let plan = self.draft(&best, &options.profile()?, options)?.finish()?;
        let mut forms: Vec<_> = plan.placements().iter().filter_map(|placement| Some(placement.alias?.form)).collect();
        forms.sort_unstable();
        forms.dedup();
        let has_locals = plan.buffers().iter().any(|buffer| buffer.space == MemSpace::Local);
        best.usage.iter_mut().for_each(|usage| (usage.forms, usage.has_locals) = (forms.clone(), has_locals));
        Ok((best.figures.cost, best.usage))
    }
}
