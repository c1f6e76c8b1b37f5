//! The search of one region: it grows the candidates towards the algebra that the cost model likes.
//!
//! 1. Two terms are cut into kernels: the program as written, and the cheapest by the model's estimates. A tiny
//!    region gets every kernel instead.
//! 2. Selection picks among all candidates.
//! 3. Each rewrite of the picked term that could pay is tried on the picked kernels, and kept if they get cheaper.
//!    Around a large one that wins or comes near, the term is cut again. Then selection runs again.
//!
//! Candidates are only ever added, and each selection starts from the one before, so no step makes the result dearer.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashSet, FxHasher};

use super::enumerate::{Enumerator, baseline};
use super::estimate::Estimates;
use super::rewrite::{Rewrite, Rewriter};
use super::share::share_weights;
use super::trial::{Current, Manner, Trial};
use super::ways::Way;
use super::{Candidates, Context, Picks, Selection, Strategy, Term, exhaustive, parallel};
use crate::Result;
use crate::extract::Budget;
use crate::saturate::{ClassId, StoredId};

/// The candidates of a region, and what was done to find them.
#[derive(Default)]
pub(crate) struct Explorer {
    pub found: Candidates,
    /// The candidates of each fixed strategy that was asked for.
    pub fixed: BTreeMap<Strategy, Vec<usize>>,
    /// Whether the candidates are every kernel with one result.
    pub is_exhaustive: bool,
    /// The last selection.
    picks: Picks,
    /// `None` if no class has a choice of ways.
    estimates: Option<Estimates>,
    /// The buffers that were given kernels which repeat dear work.
    thorough: FxHashSet<StoredId>,
    /// The buffers that were given kernels, and the ways of the terms that those were cut from.
    served: FxHashSet<StoredId>,
    cut_ways: FxHashSet<(ClassId, Way)>,
    /// A hash of each rewrite that lost, with the kernels that it was tried on.
    lost: FxHashSet<u64>,
}

/// A rewrite that is worth a trial.
struct Prospect {
    rewrite: Rewrite,
    key: u64,
    /// The most that it can be expected to save.
    hope: f64,
    /// The part of the picked kernels' cost that is put down to what it removes.
    stake: f64,
    /// Whether it changes a kernel so much that other schedules and cuts may suit it.
    is_large: bool,
}

impl Explorer {
    /// Offers the kernels that `strategy` starts from.
    pub fn offer(&mut self, context: Context<'_>, strategy: Strategy) -> Result<()> {
        let region = context.region;
        if strategy != Strategy::Saturate {
            self.fixed.insert(strategy, baseline(context, strategy, &mut self.found)?);
            return Ok(());
        }
        if let Some(outlines) = exhaustive::every_kernel(context) {
            for candidate in parallel::map(&outlines, |outline| context.candidate(outline.clone(), None)) {
                candidate?.into_iter().for_each(|candidate| _ = self.found.offer(candidate));
            }
            self.is_exhaustive = true;
        }
        self.cut(context, &region.written, &region.written.is_needed)?;
        if region.ways.iter().any(|ways| ways.len() > 1) {
            let estimates = self.estimates.insert(Estimates::new(region, context.pricer));
            if let Some(term) = estimates.cheapest_term(region, &region.written) {
                self.cut(context, &term, &term.differences(&region.written))?;
            }
        }
        Ok(())
    }

    fn cut(&mut self, context: Context<'_>, term: &Term, differs: &[bool]) -> Result<()> {
        if differs.contains(&true) {
            let changed = term.needed.iter().filter(|class| differs[class.0]);
            self.cut_ways.extend(changed.map(|&class| (class, term.ways[class.0])));
            let enumerator = Enumerator { context, term, thorough: &[], differs };
            enumerator.run(&mut self.found, &mut self.served)?;
        }
        Ok(())
    }

    /// Prices the candidates again after a change of rent. The buffers that search last picked are also offered
    /// kernels that repeat dear work, which saves memory.
    pub fn charge_rent(&mut self, context: Context<'_>) -> Result<()> {
        self.lost.clear();
        self.found.charge_rent(context.pricer)?;
        let picked = self.picks.picks.iter().flat_map(|(_, taken)| taken).copied();
        let mut thorough: Vec<StoredId> = picked.filter(|&stored| self.thorough.insert(stored)).collect();
        if thorough.is_empty() {
            return Ok(());
        }
        thorough.sort_unstable();
        let (term, differs) = (&self.picked_term(context), &vec![false; context.region.ways.len()]);
        Enumerator { context, term, thorough: &thorough, differs }.run(&mut self.found, &mut self.served)
    }

    /// The picks of `strategy`, whose kernels were offered.
    pub fn select(&mut self, context: Context<'_>, strategy: Strategy, budget: &Budget) -> Result<Picks> {
        let mut picks = match self.fixed.get(&strategy) {
            Some(own) => {
                Selection::new(&self.found, &context.region.outputs, own.iter().copied()).solve(budget, &[])?
            }
            None => self.search(context, budget)?,
        };
        share_weights(context, &mut self.found, &mut picks)?;
        Ok(picks)
    }

    fn search(&mut self, context: Context<'_>, budget: &Budget) -> Result<Picks> {
        let (limits, estimates) = (&context.region.limits, self.estimates.take());
        let brief = budget.clone().at_most(limits.round_work);
        // Under a rent nothing is proved, and there are many selections to make.
        let budget = if context.pricer.rent > 0.0 { &brief } else { budget };
        let mut is_final = estimates.is_none();
        self.solve(context, if is_final { budget } else { &brief }, &[])?;
        for _ in 0..limits.rounds {
            let Some(estimates) = &estimates else { break };
            let (cost, offered) = (self.picks.cost, self.found.all.len());
            let (start, is_pending) = self.improve(context, estimates)?;
            if self.found.all.len() > offered || start != self.picks.numbers() {
                self.solve(context, &brief, &start)?;
                is_final = false;
            }
            if self.picks.cost < cost * (1.0 - limits.least_gain) || (is_pending && context.region.is_small()) {
                continue;
            }
            if is_final || self.picks.lower_bound >= self.picks.cost {
                break;
            }
            // The whole budget may find other kernels, whose rewrites are then tried too.
            self.solve(context, budget, &[])?;
            is_final = true;
        }
        if !is_final && self.picks.lower_bound < self.picks.cost {
            self.solve(context, budget, &[])?;
        }
        self.estimates = estimates;
        Ok(self.picks.clone())
    }

    fn solve(&mut self, context: Context<'_>, budget: &Budget, start: &[usize]) -> Result<()> {
        let last = self.picks.numbers();
        let starts: Vec<&[usize]> = self.fixed.values().map(Vec::as_slice).chain([&last[..], start]).collect();
        let selection = Selection::new(&self.found, &context.region.outputs, 0..self.found.all.len());
        self.picks = selection.solve(budget, &starts)?;
        context.watch.check()
    }

    /// The term that the picks compute. Where two kernels get a class in different ways, the earlier one's counts.
    fn picked_term(&self, context: Context<'_>) -> Term {
        let mut preferred = vec![None; context.region.ways.len()];
        for (number, _) in &self.picks.picks {
            self.found.all[*number].ways.iter().for_each(|&(class, way)| _ = preferred[class.0].get_or_insert(way));
        }
        Term::new(context.region, &preferred)
    }

    /// One round of trials. Returns a selection that is no dearer than the last, and whether some rewrite
    /// still waits to be cut into kernels.
    fn improve(&mut self, context: Context<'_>, estimates: &Estimates) -> Result<(Vec<usize>, bool)> {
        let (term, limits) = (self.picked_term(context), &context.region.limits);
        let mut current = Current::new(context, &term, &self.found, &self.picks, estimates);
        let prospects = self.prospects(context, &term, estimates, &current);
        let saving = |prospect: &Prospect| {
            let trial = best_trial(&current, prospect, if prospect.is_large { Manner::Fused } else { Manner::Quick })?;
            Ok(trial.map_or(f64::NEG_INFINITY, |trial| trial.saving))
        };
        let savings: Vec<f64> = parallel::map(&prospects, saving).into_iter().collect::<Result<_>>()?;
        let mut ranked: Vec<(f64, Prospect)> = savings.into_iter().zip(prospects).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut promising, mut origins) = (Vec::new(), FxHashSet::default());
        for (saving, prospect) in &ranked {
            // The kernels may have changed since, so a winner is tried again.
            if *saving <= 0.0 {
                self.lost.insert(prospect.key);
            } else if let Some(trial) =
                best_trial(&current, prospect, Manner::Fused)?.filter(|trial| trial.saving > 0.0)
            {
                current.accept(trial);
            }
            let margin = prospect.stake * limits.near_miss;
            // With several more folds there are many places to cut, and the trials say little.
            let is_unknown =
                prospect.rewrite.added.folds.len() > prospect.rewrite.removed.folds.len() + 1 && prospect.hope > 0.0;
            let is_near = is_unknown || *saving > -margin || prospect.rewrite.saving() > margin;
            let is_uncut = |change: &(ClassId, Way)| !self.cut_ways.contains(change);
            let mut changes = prospect.rewrite.changes.iter();
            let is_new = if context.region.is_small() {
                *saving > 0.0 || changes.any(is_uncut)
            } else {
                // Of the rewrites that give a class one way, a large region is cut again for the best alone.
                let origin = changes.clone().find(|(class, _)| term.is_needed[class.0]);
                origins.insert(origin) && (origin.is_some_and(is_uncut) || (*saving > 0.0 && changes.any(is_uncut)))
            };
            if prospect.is_large && is_near && is_new {
                promising.push(prospect);
            }
        }
        let start = current.offer(&mut self.found, &self.picks);
        if context.region.is_small() {
            self.cut(context, &term, &term.is_needed)?;
        }
        let terms = if context.region.is_small() { limits.small_terms } else { 1 };
        for _ in 0..terms {
            promising = self.cut_rewritten(context, &term, promising)?;
        }
        promising.iter().for_each(|prospect| _ = self.lost.remove(&prospect.key));
        Ok((start, !promising.is_empty()))
    }

    /// The rewrites of `term` that could pay and have not lost before.
    fn prospects(
        &self,
        context: Context<'_>,
        term: &Term,
        estimates: &Estimates,
        current: &Current<'_>,
    ) -> Vec<Prospect> {
        let (region, limits) = (context.region, &context.region.limits);
        let rewriter = Rewriter::new(region, term, estimates);
        let origins: Vec<ClassId> =
            term.needed.iter().copied().filter(|class| region.ways[class.0].len() > 1).collect();
        let at = |&origin: &ClassId| -> Vec<Prospect> {
            let rewrites = if context.watch.check().is_ok() { rewriter.rewrites(origin) } else { Vec::new() };
            rewrites.into_iter().filter_map(|rewrite| prospect(context, current, rewrite)).collect()
        };
        let mut seen = FxHashSet::default();
        let mut prospects: Vec<Prospect> = parallel::map(&origins, at).into_iter().flatten().collect();
        prospects.retain(|prospect| seen.insert(prospect.key));
        prospects.sort_by(|a, b| b.hope.total_cmp(&a.hope));
        // The estimates can be wrong about a model, so a small region tries what they reject too.
        let hopeful = prospects.partition_point(|prospect| prospect.hope > 0.0);
        let least = if region.is_small() { limits.trials } else { 0 };
        prospects.truncate(hopeful.clamp(least, limits.trials + limits.trials_for_a_class * term.needed.len()));
        prospects.retain(|prospect| !self.lost.contains(&prospect.key));
        prospects
    }

    /// Cuts `term` with as many of `prospects` as do not overlap, the first for sure. Returns the others.
    fn cut_rewritten<'p>(
        &mut self,
        context: Context<'_>,
        term: &Term,
        mut prospects: Vec<&'p Prospect>,
    ) -> Result<Vec<&'p Prospect>> {
        if prospects.is_empty() {
            return Ok(prospects);
        }
        let (mut preferred, mut taken) = (term.preferences(), FxHashSet::default());
        prospects.retain(|Prospect { rewrite, .. }| {
            let touched = || rewrite.changes.iter().map(|(class, _)| class).chain(&rewrite.removed.classes);
            let overlaps = touched().any(|class| taken.contains(class));
            if !overlaps {
                taken.extend(touched().copied());
                rewrite.changes.iter().for_each(|&(class, way)| preferred[class.0] = Some(way));
            }
            overlaps
        });
        let rewritten = Term::new(context.region, &preferred);
        self.cut(context, &rewritten, &rewritten.differences(term))?;
        Ok(prospects)
    }
}

/// What can be said of `rewrite` without building a kernel, if it changes any.
fn prospect(context: Context<'_>, current: &Current<'_>, rewrite: Rewrite) -> Option<Prospect> {
    let (limits, affected) = (&context.region.limits, current.affected(&rewrite));
    let ((cost, estimate), mut hasher) = (current.around(&rewrite.removed.classes), FxHasher::default());
    rewrite.changes.hash(&mut hasher);
    for (_, kernel) in &affected {
        (&kernel.results, Vec::from_iter(kernel.loads())).hash(&mut hasher);
    }
    let (added, removed) = (&rewrite.added, &rewrite.removed);
    let share = |size: f64| size / estimate.size.max(1.0);
    // What the kernels cost beyond their estimate is put down to their operations by size, generously.
    let overhead = (cost - estimate.cost).max(0.0);
    let stake = removed.total.cost + overhead * share(removed.total.size).min(1.0);
    let blamed = overhead * (limits.blame * share(removed.total.size)).min(1.0);
    let hope = removed.total.cost + blamed - added.total.cost - limits.least_gain * cost;
    let changed = match added.folds == removed.folds {
        true => added.total.size.max(removed.total.size) - added.folds.iter().sum::<f64>(),
        false => added.total.size.max(removed.total.size),
    };
    let is_large = context.region.is_small() || share(changed) >= limits.large_rewrite;
    (!affected.is_empty()).then(|| Prospect { key: hasher.finish(), hope, stake, is_large, rewrite })
}

/// The trial of `prospect` in `manner` or, if it brings new folds and that is better, with those apart.
fn best_trial(current: &Current<'_>, prospect: &Prospect, manner: Manner) -> Result<Option<Trial>> {
    let Prospect { rewrite, .. } = prospect;
    let mut trials = Vec::from_iter(current.trial(rewrite, manner)?);
    if trials.is_empty() || (prospect.is_large && rewrite.added.folds != rewrite.removed.folds) {
        trials.extend(current.trial(rewrite, Manner::Apart)?);
    }
    Ok(trials.into_iter().max_by(|a, b| a.saving.total_cmp(&b.saving)))
}
