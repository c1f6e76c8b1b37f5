//! The best few plans: for the caller, and for a model too slow to search under.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::menu::places;
use super::{Attempt, Found, Menu, Optimized, Saturated};
use crate::Result;
use crate::cost::{self, CostModel};
use crate::kernel::Profile;
use crate::options::Options;
use crate::report::{BoundScope, Figures};
use crate::select::Priced;

/// A screened model chooses among the kernels of this many of its screen's plans,
const PLANS: usize = 4;
/// and for each kernel this many further schedules,
const TILINGS: usize = 2;
/// if the screen puts them within this factor.
const NEAR: f64 = 1.5;

impl Saturated {
    /// The `k` cheapest distinct plans found that fit the memory limit, cheapest first; fewer if no
    /// more are found. Plans that differ in a tile shape are distinct. The first costs no more than
    /// what [`select`](Self::select) gives.
    ///
    /// ```
    /// use eggja::{Builder, DType, Options, Saturated};
    ///
    /// let mut b = Builder::new();
    /// let x = b.input("x", DType::F32, &[64, 256])?;
    /// let y = b.softmax(x, 1)?;
    /// b.output("y", y)?;
    /// let options = Options::default();
    /// let plans = Saturated::new(&b.finish()?, &options)?.k_best(&options, 3)?;
    /// assert!(plans[0].plan().cost() <= plans[2].plan().cost());
    /// # Ok::<(), eggja::Error>(())
    /// ```
    pub fn k_best(&self, options: &Options, k: usize) -> Result<Vec<Optimized>> {
        let (profile, model) = (options.profile()?, options.model()?);
        let mut attempts = vec![self.choose(options)?];
        let mut others = Menu::new(self, options, &profile, model.screen().unwrap_or(&*model))?.runners(k)?;
        if model.screen().is_some() {
            self.recost(&mut others, &*model, &profile, options)?;
        }
        attempts.extend(others);
        attempts.sort_by(|a, b| a.figures.cost.total_cmp(&b.figures.cost));
        let mut seen = BTreeSet::new();
        attempts.retain(|attempt| attempt.fits(options) && seen.insert(attempt.identity()));
        attempts.truncate(k);
        self.finish_all(attempts, options)
    }

    /// What [`select`](Self::select) chooses, not yet finished.
    pub(crate) fn choose(&self, options: &Options) -> Result<Attempt> {
        Ok(self.search(options, &mut self.clock.clone())?.best)
    }

    /// Finishes `attempts`. Their reports have the baseline and the bound of a search under `options`.
    pub(crate) fn finish_all(&self, attempts: Vec<Attempt>, options: &Options) -> Result<Vec<Optimized>> {
        let mut clock = self.clock.clone();
        let mut found = self.search(options, &mut clock)?;
        let bound = found.lower_bound;
        let finish = |attempt: Attempt| {
            (found.lower_bound, found.best) = (bound.min(attempt.selection_cost), attempt);
            self.finish(&found, options, clock.clone())
        };
        attempts.into_iter().map(finish).collect()
    }

    /// Replaces what was `found` under the screen of `model` by the cheapest mix, under `model`, of
    /// the shortlisted kernels.
    pub(super) fn choose_from_shortlist(
        &self,
        found: &mut Found,
        model: &dyn CostModel,
        options: &Options,
    ) -> Result<()> {
        let profile = options.profile()?;
        let mut menu = Menu::new(self, options, &profile, model.screen().unwrap_or(model))?;
        let mut listed = BTreeMap::new();
        for place @ (region, number) in
            menu.cheapest(PLANS, 0)?.iter().flat_map(|(picks, _)| places(picks)).collect::<Vec<_>>()
        {
            listed.insert(place, menu.offers.candidates[region].all[number].priced.kernel(&profile)?);
        }
        for (region, number) in listed.keys().copied().collect::<Vec<_>>() {
            for other in menu.runners_up((region, number), TILINGS)? {
                let all = &menu.offers.candidates[region].all;
                if all[other].cost < NEAR * all[number].cost {
                    listed.insert((region, other), all[other].priced.kernel(&profile)?);
                }
            }
        }
        cost::prepare(model, listed.values().chain(found.best.kernels()).map(Arc::as_ref), &profile)?;
        let mut allowed = vec![Vec::new(); self.regions.len()];
        for ((region, number), kernel) in listed {
            let old = &menu.offers.candidates[region].all[number].priced;
            let new = Priced::scheduled(old.cone.clone(), old.schedule.clone(), kernel, model, &profile)?;
            allowed[region].push(menu.offers.candidates[region].reprice(number, Arc::new(new), &menu.offers.pricer)?);
        }
        self.recost(std::slice::from_mut(&mut found.best), model, &profile, options)?;
        (found.lower_bound, found.bound_scope) = (found.best.selection_cost, BoundScope::Shortlist);
        let picks = allowed.into_iter().enumerate().map(|(region, allowed)| menu.offers.solve(region, allowed, &[]));
        if let Some(picks) = picks.collect::<Option<Vec<_>>>() {
            let trips = self.function.regions.iter().map(|region| region.trips as f64);
            let bound: f64 = picks.iter().zip(trips).map(|(picks, trips)| picks.lower_bound * trips).sum();
            let mut mixed = menu.offers.attempt(&picks)?;
            self.recost(std::slice::from_mut(&mut mixed), model, &profile, options)?;
            if mixed.fits(options) && mixed.figures.cost < found.best.figures.cost {
                found.best = mixed;
            }
            found.lower_bound = bound.min(found.best.selection_cost);
        }
        Ok(())
    }

    /// Plans the same kernels again, at their costs under `model`.
    fn recost(
        &self,
        attempts: &mut [Attempt],
        model: &dyn CostModel,
        profile: &Profile,
        options: &Options,
    ) -> Result<()> {
        cost::prepare(model, attempts.iter().flat_map(Attempt::kernels).map(Arc::as_ref), profile)?;
        for attempt in attempts {
            for launch in attempt.choices.iter_mut().flat_map(|choice| &mut choice.launches) {
                (launch.cost, launch.cost_in_place) = cost::both_costs(model, &launch.kernel, profile)?;
            }
            let figures = Figures::of(&self.draft(attempt, profile, options)?);
            (attempt.figures, attempt.selection_cost) = (figures, figures.cost);
        }
        Ok(())
    }
}

impl Menu<'_> {
    /// The `count` cheapest distinct plans that fit.
    pub fn runners(&mut self, count: usize) -> Result<Vec<Attempt>> {
        Ok(self.cheapest(count, count)?.into_iter().map(|(_, attempt)| attempt).collect())
    }
}
