//! Selecting as the optimizer does, and keeping the reasons instead of the code.

use std::sync::Arc;

use super::search::Search;
use super::{Clock, Saturated};
use crate::Result;
use crate::ir::Program;
use crate::options::{Options, Phase};
use crate::report::AtSize;
use crate::report::explain::{Evidence, Explanation};
use crate::select::{Priced, Pricer, Strategy};

/// Explains the plan that [`optimize`](crate::optimize) makes of `program`.
pub fn explain(program: &Program, options: &Options) -> Result<Explanation> {
    Saturated::with_explanations(program, options, true)?.explain(options)
}

impl Saturated {
    /// Explains the plan that [`select`](Self::select) makes under the same options.
    pub fn explain(&self, options: &Options) -> Result<Explanation> {
        let (profile, model) = (options.profile()?, options.model()?);
        let quick = model.screen().unwrap_or(&*model);
        let pricer = Pricer::new(&profile, quick);
        let mut found = self.search(options, &mut Clock::default())?;
        if model.screen().is_some() {
            // The candidates have the screen's costs, so what they are compared with must too.
            for pick in found.best.choices.iter_mut().flat_map(|choice| &mut choice.picked) {
                let (cone, schedule) = (pick.priced.cone.clone(), pick.priced.schedule.clone());
                let priced = Priced::scheduled(cone, schedule, pick.priced.kernel(&profile)?, quick, &profile)?;
                pick.reprice(Arc::new(priced), &pricer)?;
            }
        }
        let mut eager_options = Options { strategy: Strategy::Eager, memory_limit: None, ..options.clone() };
        eager_options.machine.arena_bytes = None;
        let clock = &mut Clock::default();
        let eager =
            Search { saturated: self, options: &eager_options, profile: &profile, model: quick, clock }.run()?.best;
        let draft = self.draft(&found.best, &profile, options)?;
        let plan = draft.finish()?;
        options.tell(Phase::Select, "without each buffer");
        let evidence = Evidence {
            program: &self.program,
            function: &self.function,
            regions: &self.regions,
            candidates: &found.candidates,
            choices: &found.best.choices,
            rules: &self.rules_behind(&found.best, &plan, options)?,
            plan: &plan,
            draft: &draft,
            eager: &self.draft(&eager, &profile, &eager_options)?,
            strategy: options.strategy,
            cost_model: model.name(),
            screen: model.screen().map(|screen| screen.name()),
            memory_limit: options.peak_limit(),
            cancel: &options.cancel,
        };
        let mut explanation = evidence.explain(&pricer)?;
        explanation.at = AtSize::of(&plan, &options.report_at, quick, &profile)?;
        Ok(explanation)
    }
}
