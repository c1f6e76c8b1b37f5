//! One selection for every region, planned; and making it fit a memory limit by running launches again.

use super::Saturated;
use crate::Result;
use crate::kernel::Profile;
use crate::options::Options;
use crate::plan::{self, Draft, Eviction, Recomputer};
use crate::report::Figures;
use crate::select::{Assembler, Candidates, Choice, Picks, Pricer, Strategy, Watch, Weights};

/// How often the range of budgets for recomputation is halved.
const BISECTIONS: usize = 7;

pub(crate) struct Attempt {
    pub choices: Vec<Choice>,
    pub weights: Weights,
    pub selection_cost: f64,
    pub figures: Figures,
    /// The size of its arena, if the target bounds that. Only a finished plan has one.
    pub arena_bytes: Option<usize>,
}

impl Attempt {
    pub fn fits(&self, options: &Options) -> bool {
        options.memory_limit.is_none_or(|limit| self.figures.peak_bytes <= limit)
            && self.arena_bytes.zip(options.machine.arena_bytes).is_none_or(|(own, most)| own <= most)
    }

    /// Whether it fits and is the cheaper of the two that do, or else is nearer to fitting.
    fn is_better(&self, other: &Self, options: &Options) -> bool {
        match (self.fits(options), other.fits(options)) {
            (true, true) => self.figures.cost < other.figures.cost,
            (false, false) => self.figures.peak_bytes < other.figures.peak_bytes,
            (fits, _) => fits,
        }
    }
}

impl Saturated {
    pub(crate) fn draft<'a>(&'a self, attempt: &'a Attempt, profile: &Profile, options: &Options) -> Result<Draft<'a>> {
        let (choices, weights) = (&attempt.choices, &attempt.weights.types);
        plan::build(&self.program, &self.function, choices, weights, &profile.target, options.peak_limit())
    }

    /// Plans `picks`, one for each region.
    pub(crate) fn attempt(
        &self,
        candidates: &[&Candidates],
        picks: &[Picks],
        pricer: &Pricer<'_>,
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
        self.measured(choices, weights, selection_cost, pricer.profile, options)
    }

    fn measured(
        &self,
        choices: Vec<Choice>,
        weights: Weights,
        selection_cost: f64,
        profile: &Profile,
        options: &Options,
    ) -> Result<Attempt> {
        let draft = plan::build(
            &self.program,
            &self.function,
            &choices,
            &weights.types,
            &profile.target,
            options.peak_limit(),
        )?;
        let figures = Figures::of(&draft);
        let arena_bytes =
            options.machine.arena_bytes.map(|_| draft.finish().map(|plan| plan.arena_bytes())).transpose()?;
        drop(draft);
        Ok(Attempt { choices, weights, selection_cost, figures, arena_bytes })
    }

    /// `plain` with the cheapest repeats that are found to make it fit, or else with those that bring it nearest.
    pub(crate) fn fitted(&self, plain: Attempt, profile: &Profile, options: &Options) -> Result<Attempt> {
        if plain.fits(options) || !profile.forms.repeats_launches || options.strategy != Strategy::Saturate {
            return Ok(plain);
        }
        let recomputer = |choice| Recomputer::new(choice, self.program.inputs(), &profile.target);
        let (regions, mut best) = (Vec::from_iter(plain.choices.iter().map(recomputer)), None::<Attempt>);
        for eviction in [Eviction::ByBytes, Eviction::ByBytesAndTime] {
            // A replay counts results that lie in an operand's memory, so its budget may be well above the limit.
            let (mut low, mut high) = (0usize, 2 * plain.figures.peak_bytes);
            for _ in 0..BISECTIONS {
                Watch(&options.cancel).check()?;
                let budget = low.midpoint(high);
                let Some(choices) = regions.iter().map(|region| region.within(budget, eviction)).collect() else {
                    low = budget;
                    continue;
                };
                let tried = self.measured(choices, plain.weights.clone(), plain.selection_cost, profile, options)?;
                *(if tried.fits(options) { &mut low } else { &mut high }) = budget;
                if tried.is_better(best.as_ref().unwrap_or(&plain), options) {
                    best = Some(tried);
                }
            }
        }
        Ok(best.unwrap_or(plain))
    }
}
