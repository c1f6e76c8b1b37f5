//! Selecting again without emitting, for the tools that explain what rules did.

use indexmap::IndexSet;

use super::search::Search;
use super::{Attempt, Clock, Saturated};
use crate::Result;
use crate::options::Options;
use crate::plan::{MemSpace, Plan};
use crate::saturate::{self, Proofs, Settings, Usage};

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

    /// That cost, and what the plan takes from each region.
    pub(crate) fn usage(&self, options: &Options) -> Result<(f64, Vec<Usage>)> {
        let best = self.best(options)?;
        let plan = self.draft(&best, &options.profile()?, options)?.finish()?;
        Ok((best.figures.cost, self.usage_of(&best, &plan)))
    }

    fn usage_of(&self, attempt: &Attempt, plan: &Plan) -> Vec<Usage> {
        let mut forms: Vec<_> = plan.placements().iter().filter_map(|placement| Some(placement.alias?.form)).collect();
        forms.sort_unstable();
        forms.dedup();
        let has_locals = plan.buffers().iter().any(|buffer| buffer.space == MemSpace::Local);
        let usages = self.regions.iter().zip(&attempt.choices).map(|(region, choice)| region.usage(&choice.picked));
        usages.map(|usage| Usage { forms: forms.clone(), has_locals, ..usage }).collect()
    }

    /// For each region, and each kernel that `attempt` picked there, the rules that it rests on.
    pub(super) fn rules_behind(
        &self,
        attempt: &Attempt,
        plan: &Plan,
        options: &Options,
    ) -> Result<Vec<Vec<Vec<String>>>> {
        let settings =
            Settings { explain: true, cancel: options.cancel.clone(), progress: None, ..self.settings.clone() };
        let mut all = Vec::new();
        for (number, usage) in self.usage_of(attempt, plan).iter().enumerate() {
            let (region, mut saturation, again) =
                (&self.regions[number], &self.saturations[number], std::cell::OnceCell::new());
            if !saturation.has_explanations() {
                let explained = saturate::saturate(&self.function.regions[number], &settings)?;
                // Only the time limit makes two saturations differ. No rules are then better than wrong ones.
                let recipes =
                    |space: &saturate::Space| Vec::from_iter(space.classes.iter().map(|class| class.recipes.clone()));
                if recipes(&explained.space) != recipes(&region.space) {
                    all.push(Vec::new());
                    continue;
                }
                saturation = again.get_or_init(|| explained);
            }
            let proofs = Proofs::new(saturation, &settings.rules)?;
            let by_class = proofs.rules_by_class(&proofs.derive(usage));
            let rules = |kernel| {
                let classes = region.classes_behind(kernel);
                let rules: IndexSet<&str> =
                    classes.iter().filter_map(|class| by_class.get(class)).flatten().copied().collect();
                rules.into_iter().map(String::from).collect()
            };
            all.push(attempt.choices[number].picked.iter().map(rules).collect());
        }
        Ok(all)
    }
}
