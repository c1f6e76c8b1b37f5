//! Finding the cheapest plan that fits.
//!
//! Aliasing and peak memory do not add over kernels, so selection cannot see them. Several selections
//! are therefore planned whole: both baselines, the search's, and under a memory limit the search's
//! again at rising prices for memory, each with any launches run twice that it needs to fit.

use super::{Attempt, Clock, Saturated};
use crate::cost::CostModel;
use crate::extract::Problem;
use crate::kernel::Profile;
use crate::options::{Options, Phase};
use crate::report::{BoundScope, Figures};
use crate::select::{Candidates, Context, Explorer, Picks, Pricer, Selection, Strategy, Watch};
use crate::{Error, ErrorKind, Result};

/// The prices tried for memory: what storing as many bytes as the unlimited plan's peak costs, as a
/// share of that plan's cost.
const MEMORY_PRICES: [f64; 9] = [0.01, 0.04, 0.15, 0.5, 2.0, 8.0, 64.0, 1e3, 1e6];

pub(super) struct Found {
    pub best: Attempt,
    /// The eager plan's figures.
    pub before: Figures,
    pub lower_bound: f64,
    pub bound_scope: BoundScope,
    /// Whether `best` is a plan that tuning kept.
    pub is_tuned: bool,
    /// The candidates of each region, under the model alone.
    pub candidates: Vec<Candidates>,
}

pub(super) struct Search<'a> {
    pub saturated: &'a Saturated,
    pub options: &'a Options,
    pub profile: &'a Profile,
    pub model: &'a dyn CostModel,
    pub clock: &'a mut Clock,
}

impl Search<'_> {
    pub fn run(mut self) -> Result<Found> {
        let (saturated, options) = (self.saturated, self.options);
        let mut pricer = Pricer::new(self.profile, self.model);
        let mut explorers = self.explorers(&pricer)?;
        let (mut attempts, mut lower_bound) = (Vec::new(), 0.0);
        for strategy in self.strategies() {
            let picks = self.select(&mut explorers, &pricer, strategy)?;
            let trips = saturated.function.regions.iter().map(|region| region.trips as f64);
            lower_bound = picks.iter().zip(trips).map(|(picks, trips)| picks.lower_bound * trips).sum();
            attempts.push(self.plan(&explorers, &picks, &pricer)?);
        }
        let before = attempts[0].figures;
        let bound_scope = match options.strategy {
            Strategy::Saturate if explorers.iter().all(|explorer| explorer.is_exhaustive) => BoundScope::EveryKernel,
            Strategy::Saturate => BoundScope::Candidates,
            _ => {
                attempts.drain(..attempts.len() - 1);
                BoundScope::Strategy
            }
        };
        let free = &attempts[cheapest(&attempts, |_| true).unwrap_or(0)];
        let (fits, free) = (free.fits(options), free.figures);
        let candidates = if fits {
            explorers.into_iter().map(|explorer| explorer.found).collect()
        } else {
            let candidates = explorers.iter().map(|explorer| explorer.found.clone()).collect();
            if let Some(searched) = attempts.pop() {
                attempts.push(self.fitted(searched)?);
            }
            for price in MEMORY_PRICES {
                pricer.rent = price * free.cost.max(1.0) / free.peak_bytes.max(1) as f64;
                let plain = self.under_rent(&mut explorers, &pricer)?;
                // A higher price only makes the selection dearer.
                if attempts.iter().any(|other| other.fits(options) && other.figures.cost <= plain.figures.cost) {
                    break;
                }
                let fits = plain.fits(options);
                attempts.push(self.fitted(plain)?);
                if fits {
                    break;
                }
            }
            candidates
        };
        let Some(best) = cheapest(&attempts, |attempt| attempt.fits(options)) else {
            return Err(self.nothing_fits(&attempts)?);
        };
        let best = attempts.swap_remove(best);
        let lower_bound = lower_bound.min(best.selection_cost);
        Ok(Found { lower_bound, bound_scope, is_tuned: false, best, before, candidates })
    }

    /// Says which bound no attempt keeps, and how near one came.
    fn nothing_fits(&self, attempts: &[Attempt]) -> Result<Error> {
        let (options, refusal) = (self.options, |message| Ok(Error::new(ErrorKind::Limit, message)));
        let limit = options.memory_limit.unwrap_or(usize::MAX);
        let within = attempts.iter().filter(|attempt| attempt.figures.peak_bytes <= limit);
        let Some(nearest) = within.min_by_key(|attempt| attempt.arena_bytes) else {
            let least = attempts.iter().map(|attempt| attempt.figures.peak_bytes).min().unwrap_or(0);
            return refusal(format!(
                "no plan fits the memory limit of {limit} bytes; the least peak found is {least} bytes"
            ));
        };
        let plan = self.saturated.draft(nearest, self.profile, options)?.finish()?;
        refusal(format!(
            "no plan fits the target's `arena_bytes` of {}: the least found is {} bytes, of which the kernel of `{}` takes the most",
            options.machine.arena_bytes.unwrap_or(usize::MAX),
            plan.arena_bytes(),
            plan.fullest().unwrap_or_default()
        ))
    }

    /// The strategy that was asked for, after the fixed ones that it is compared with.
    fn strategies(&self) -> Vec<Strategy> {
        match self.options.strategy {
            Strategy::Eager => vec![Strategy::Eager],
            Strategy::Heuristic => vec![Strategy::Eager, Strategy::Heuristic],
            Strategy::Saturate => vec![Strategy::Eager, Strategy::Heuristic, Strategy::Saturate],
        }
    }

    /// Runs `job` on each region's explorer, as part of `phase`.
    fn each<T>(
        &mut self,
        phase: Phase,
        explorers: &mut [Explorer],
        pricer: &Pricer<'_>,
        job: impl Fn(&mut Explorer, Context<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (saturated, watch) = (self.saturated, &Watch(&self.options.cancel));
        let (program, inputs) = (&saturated.program, saturated.program.inputs());
        let regions = explorers.iter_mut().zip(&saturated.regions).zip(&saturated.function.regions);
        let results = regions.map(|((explorer, region), source)| {
            let read_only = source.inputs.iter().map(|slot| inputs.get(slot.0).is_some_and(|input| !input.donated));
            let result =
                job(explorer, Context { program, region, pricer, read_only: &Vec::from_iter(read_only), watch });
            watch.check().and(result)
        });
        self.clock.time(self.options, phase, || results.collect())
    }

    /// An explorer for each region, with the kernels that the strategies start from.
    pub fn explorers(&mut self, pricer: &Pricer<'_>) -> Result<Vec<Explorer>> {
        let mut explorers: Vec<Explorer> = self.saturated.regions.iter().map(|_| Explorer::default()).collect();
        let strategies = self.strategies();
        self.each(Phase::Candidates, &mut explorers, pricer, |explorer, context| {
            strategies.iter().try_for_each(|&strategy| explorer.offer(context, strategy))
        })?;
        Ok(explorers)
    }

    /// The picks of `strategy` in each region.
    pub fn select(
        &mut self,
        explorers: &mut [Explorer],
        pricer: &Pricer<'_>,
        strategy: Strategy,
    ) -> Result<Vec<Picks>> {
        let budget = self.options.selection.clone().cancel(self.options.cancel.clone());
        self.each(Phase::Select, explorers, pricer, |explorer, context| explorer.select(context, strategy, &budget))
    }

    fn plan(&mut self, explorers: &[Explorer], picks: &[Picks], pricer: &Pricer<'_>) -> Result<Attempt> {
        let candidates: Vec<&Candidates> = explorers.iter().map(|explorer| &explorer.found).collect();
        self.clock.time(self.options, Phase::Plan, || self.saturated.attempt(&candidates, picks, pricer, self.options))
    }

    fn fitted(&mut self, plain: Attempt) -> Result<Attempt> {
        self.clock.time(self.options, Phase::Plan, || self.saturated.fitted(plain, self.profile, self.options))
    }

    /// The plan of the strategy that was asked for, at the pricer's rent.
    fn under_rent(&mut self, explorers: &mut [Explorer], pricer: &Pricer<'_>) -> Result<Attempt> {
        self.each(Phase::Candidates, explorers, pricer, Explorer::charge_rent)?;
        let picks = self.select(explorers, pricer, self.options.strategy)?;
        self.plan(explorers, &picks, pricer)
    }

    /// The selection problems of all regions as one, with each cost times its region's trips.
    pub fn export(mut self) -> Result<String> {
        let (saturated, pricer) = (self.saturated, Pricer::new(self.profile, self.model));
        let mut explorers = self.explorers(&pricer)?;
        self.select(&mut explorers, &pricer, self.options.strategy)?;
        let (mut problem, mut labels) = (Problem::new(), Vec::new());
        for ((Explorer { found: candidates, .. }, region), source) in
            explorers.iter().zip(&saturated.regions).zip(&saturated.function.regions)
        {
            let mut selection =
                Selection::within(problem, candidates, &region.outputs, 0..candidates.all.len(), source.trips as f64);
            problem = std::mem::take(&mut selection.problem);
            let label = |&(number, _): &(usize, _)| {
                let ops: Vec<&str> =
                    candidates.all[number].priced.cone.ops().filter(|op| !op.is_leaf()).map(|op| op.name()).collect();
                format!("kernel({})", ops.join(" "))
            };
            labels.extend(selection.nodes.iter().map(label));
        }
        problem.to_json(|node| labels[node.index()].clone()).map_err(Error::internal)
    }
}

/// The cheapest of `attempts` that `fits`; of equals, the last.
fn cheapest(attempts: &[Attempt], fits: impl Fn(&Attempt) -> bool) -> Option<usize> {
    let fitting = (0..attempts.len()).rev().filter(|&number| fits(&attempts[number]));
    fitting.min_by(|&a, &b| attempts[a].figures.cost.total_cmp(&attempts[b].figures.cost))
}
