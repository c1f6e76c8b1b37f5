//! Finding the cheapest plan that fits.
//!
//! Aliasing and peak memory do not add over kernels, so selection cannot see them. Several selections
//! are therefore planned whole: both baselines, the search's, and under a memory limit the search's
//! again at rising prices for memory.

use super::{Clock, Saturated};
use crate::cost::{CostModel, KernelInfo};
use crate::error::bail;
use crate::extract::Problem;
use crate::kernel::Profile;
use crate::options::{Options, Phase};
use crate::plan::{self, Draft};
use crate::report::Figures;
use crate::saturate::Usage;
use crate::select::{Assembler, Candidates, Choice, Picks, Pricer, Selection, Strategy, Watch, Weights};
use crate::{Error, Result};

/// A region of at most this many operations is always offered kernels that repeat dear work.
const SMALL_REGION: usize = 24;
/// The prices tried for memory: what storing as many bytes as the unlimited plan's peak costs, as a
/// share of that plan's cost.
const MEMORY_PRICES: [f64; 9] = [0.01, 0.04, 0.15, 0.5, 2.0, 8.0, 64.0, 1e3, 1e6];

/// One selection for every region, planned.
pub(crate) struct Attempt {
    pub choices: Vec<Choice>,
    pub weights: Weights,
    pub selection_cost: f64,
    pub figures: Figures,
    /// What it takes from each region, if they were saturated with explanations.
    pub usage: Vec<Usage>,
}

pub(super) struct Found {
    pub best: Attempt,
    /// The eager plan's figures.
    pub before: Figures,
    pub lower_bound: f64,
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

/// A model that also charges for each byte that a kernel sets aside.
struct WithRent<'a> {
    model: &'a dyn CostModel,
    per_byte: f64,
}

impl CostModel for WithRent<'_> {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        let features = kernel.features();
        let workers = features.items.min(kernel.target().threads as f64);
        self.model.cost(kernel) + self.per_byte * (features.bytes_written + features.local_bytes * workers)
    }
}

impl Saturated {
    pub(crate) fn draft<'a>(&'a self, attempt: &'a Attempt, profile: &Profile, options: &Options) -> Result<Draft<'a>> {
        plan::build(
            &self.program,
            &self.function,
            &attempt.choices,
            &attempt.weights.types,
            &profile.target,
            options.memory_limit,
        )
    }
}

impl Search<'_> {
    pub fn run(mut self) -> Result<Found> {
        let (strategy, limit) = (self.options.strategy, self.options.memory_limit.unwrap_or(usize::MAX));
        let (mut attempts, candidates, lower_bound) = self.attempts(0.0)?;
        let before = attempts[0].figures;
        if strategy != Strategy::Saturate {
            attempts.drain(..attempts.len() - 1);
        }
        let cheapest = |attempts: &[Attempt], limit: usize| {
            let fitting = (0..attempts.len()).rev().filter(|&number| attempts[number].figures.peak_bytes <= limit);
            fitting.min_by(|&a, &b| attempts[a].figures.cost.total_cmp(&attempts[b].figures.cost))
        };
        let free = cheapest(&attempts, usize::MAX).map_or(before, |number| attempts[number].figures);
        for price in MEMORY_PRICES.into_iter().filter(|_| free.peak_bytes > limit) {
            let last = self.attempts(price * free.cost.max(1.0) / free.peak_bytes as f64)?.0.pop();
            let fits = last.as_ref().is_some_and(|attempt| attempt.figures.peak_bytes <= limit);
            attempts.extend(last);
            if fits {
                break;
            }
        }
        let Some(best) = cheapest(&attempts, limit) else {
            let least = attempts.iter().map(|attempt| attempt.figures.peak_bytes).min().unwrap_or(0);
            bail!(Limit, "no plan fits the memory limit of {limit} bytes; the least peak found is {least} bytes");
        };
        let best = attempts.swap_remove(best);
        Ok(Found { lower_bound: lower_bound.min(best.selection_cost), best, before, candidates })
    }

    /// The strategies up to the one asked for, in the order of their declaration.
    fn strategies(&self) -> Vec<Strategy> {
        Strategy::ALL.iter().copied().filter(|&strategy| strategy <= self.options.strategy).collect()
    }

    /// The candidates of each region, and for each strategy the ones that it uses if it is fixed.
    pub fn enumerate(&mut self, pricer: &mut Pricer<'_>, thorough: bool) -> Result<Vec<(Candidates, Vec<Vec<usize>>)>> {
        let (saturated, strategies, watch) = (self.saturated, self.strategies(), Watch(&self.options.cancel));
        self.clock.time(self.options, Phase::Candidates, || {
            let regions = saturated.regions.iter().zip(&saturated.function.regions).map(|(region, source)| {
                let (mut found, thorough) = (Candidates::default(), thorough || source.nodes.len() <= SMALL_REGION);
                let fixed =
                    strategies.iter().map(|&strategy| region.enumerate(strategy, thorough, pricer, &mut found, &watch));
                let fixed = fixed.collect::<Result<_>>()?;
                Ok((found, fixed))
            });
            regions.collect()
        })
    }

    /// A plan for each strategy, with memory at this price; the candidates; and the last one's bound.
    fn attempts(&mut self, per_byte: f64) -> Result<(Vec<Attempt>, Vec<Candidates>, f64)> {
        let (saturated, options) = (self.saturated, self.options);
        let rented = WithRent { model: self.model, per_byte };
        let mut pricer = Pricer::new(self.profile, self.model, (per_byte > 0.0).then_some(&rented as _));
        let enumerated = self.enumerate(&mut pricer, per_byte > 0.0)?;
        let budget = options.selection.clone().cancel(options.cancel.clone());
        let (mut attempts, mut lower_bound) = (Vec::new(), 0.0);
        for (number, strategy) in self.strategies().into_iter().enumerate() {
            let solve = |((candidates, fixed), region): (&(Candidates, Vec<Vec<usize>>), &crate::select::Prepared)| {
                match strategy {
                    Strategy::Saturate => Selection::new(candidates, &region.outputs, 0..candidates.all.len())
                        .solve(&budget, &[&fixed[0], &fixed[1]]),
                    _ => Selection::new(candidates, &region.outputs, fixed[number].iter().copied()).solve(&budget, &[]),
                }
            };
            let picks: Vec<Picks> = self.clock.time(options, Phase::Select, || {
                enumerated.iter().zip(&saturated.regions).map(solve).collect::<Result<_>>()
            })?;
            Watch(&options.cancel).check()?;
            let trips = saturated.function.regions.iter().map(|region| region.trips as f64);
            lower_bound = picks.iter().zip(trips).map(|(picks, trips)| picks.lower_bound * trips).sum();
            let candidates: Vec<&Candidates> = enumerated.iter().map(|(candidates, _)| candidates).collect();
            attempts.push(
                self.clock
                    .time(options, Phase::Plan, || saturated.attempt(&candidates, &picks, &mut pricer, options))?,
            );
        }
        Ok((attempts, enumerated.into_iter().map(|(candidates, _)| candidates).collect(), lower_bound))
    }

    /// The selection problems of all regions as one, with each cost times its region's trips.
    pub fn export(mut self) -> Result<String> {
        let saturated = self.saturated;
        let enumerated = self.enumerate(&mut Pricer::new(self.profile, self.model, None), false)?;
        let (mut problem, mut labels) = (Problem::new(), Vec::new());
        for (((candidates, _), region), source) in
            enumerated.iter().zip(&saturated.regions).zip(&saturated.function.regions)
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

impl Saturated {
    /// Plans `picks`, one for each region.
    pub(crate) fn attempt(
        &self,
        candidates: &[&Candidates],
        picks: &[Picks],
        pricer: &mut Pricer<'_>,
        options: &Options,
    ) -> Result<Attempt> {
        let (mut weights, mut choices, mut selection_cost) = (Weights::default(), Vec::new(), 0.0);
        for (number, (region, source)) in self.regions.iter().zip(&self.function.regions).enumerate() {
            let mut assembler =
                Assembler { program: &self.program, number, source, region, pricer, weights: &mut weights };
            choices.push(assembler.choice(candidates[number], &picks[number])?);
            let costs = picks[number].picks.iter().map(|(candidate, _)| candidates[number].all[*candidate].modelled);
            selection_cost += costs.sum::<f64>() * source.trips as f64;
        }
        let draft = plan::build(
            &self.program,
            &self.function,
            &choices,
            &weights.types,
            &pricer.profile.target,
            options.memory_limit,
        )?;
        let figures = Figures::of(&draft);
        drop(draft);
        let explained = (0..picks.len()).filter(|&number| self.saturations[number].has_explanations());
        let usage = explained.map(|number| self.regions[number].usage(candidates[number], &picks[number])).collect();
        Ok(Attempt { choices, weights, selection_cost, figures, usage })
    }
}
