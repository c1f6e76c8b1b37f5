//! Trying a rewrite on the picked kernels: those that compute its origins are built again with it, and priced.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cut::{Cut, Graph, Layouts, Operand, Outline};
use super::estimate::{Estimate, Estimates};
use super::rewrite::Rewrite;
use super::ways::{Changes, Way};
use super::{Candidate, Candidates, Context, Picks, Term};
use crate::Result;
use crate::ir::Op;
use crate::saturate::{ClassId, StoredId};

/// How a trial builds its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Manner {
    /// Each keeps its operands as far as it can, and its schedule. Such a kernel is only compared, never offered.
    Quick,
    /// The same, with its best schedule.
    Fused,
    /// Each fold that is new to a kernel gets a kernel of its own.
    Apart,
}

/// The kernels that a rewrite would put in place of others.
pub(super) struct Trial {
    replaced: Vec<usize>,
    built: Vec<Candidate>,
    /// What it saves, with the kernels that nothing would read any more.
    pub saving: f64,
}

/// A selection that is being improved.
pub(super) struct Current<'a> {
    context: Context<'a>,
    /// The ways that its kernels had at first.
    term: &'a Term,
    /// Each has just the results that are taken from it. One that was replaced is `None`.
    kernels: Vec<Option<Candidate>>,
    /// The estimate of each kernel's operations.
    estimates: Vec<Estimate>,
    writers: FxHashMap<StoredId, usize>,
    /// How many kernels and outputs read each buffer.
    readers: FxHashMap<StoredId, i32>,
    /// The kernels that have a way for each class.
    holders: FxHashMap<ClassId, SmallVec<[usize; 2]>>,
}

impl<'a> Current<'a> {
    pub fn new(context: Context<'a>, term: &'a Term, found: &Candidates, picks: &Picks, estimates: &Estimates) -> Self {
        let (writers, readers, holders) = Default::default();
        let mut this = Self { context, term, kernels: Vec::new(), estimates: Vec::new(), writers, readers, holders };
        context.region.outputs.iter().for_each(|&output| *this.readers.entry(output).or_default() += 1);
        for (number, taken) in &picks.picks {
            let mut kernel = found.all[*number].clone();
            kernel.results.retain(|result| taken.contains(result));
            let mut total = Estimate::default();
            kernel.ways.iter().for_each(|&(class, way)| total += estimates.of(context.region, class, way));
            this.estimates.push(total);
            this.add(kernel);
        }
        this
    }

    fn add(&mut self, kernel: Candidate) {
        let number = self.kernels.len();
        self.writers.extend(kernel.results.iter().map(|&result| (result, number)));
        kernel.loads().for_each(|load| *self.readers.entry(load).or_default() += 1);
        kernel.ways.iter().for_each(|(class, _)| self.holders.entry(*class).or_default().push(number));
        self.kernels.push(Some(kernel));
    }

    /// The kernels that get an origin of `rewrite` in another way.
    pub fn affected(&self, rewrite: &Rewrite) -> SmallVec<[(usize, &Candidate); 2]> {
        let mut affected = SmallVec::<[(usize, &Candidate); 2]>::new();
        for change @ (class, _) in rewrite.changes.iter().filter(|(class, _)| self.term.is_needed[class.0]) {
            for &number in self.holders.get(class).into_iter().flatten().take(self.context.region.limits.trial_kernels)
            {
                if let Some(kernel) = &self.kernels[number]
                    && !kernel.ways.contains(change)
                    && affected.iter().all(|(other, _)| *other != number)
                {
                    affected.push((number, kernel));
                }
            }
        }
        affected
    }

    /// The cost and the estimate of the kernels that have any of `classes`. Requires that no trial was accepted.
    pub fn around(&self, classes: &[ClassId]) -> (f64, Estimate) {
        let most = self.context.region.limits.trial_kernels;
        let holders = classes.iter().filter_map(|class| self.holders.get(class)).flat_map(|own| own.iter().take(most));
        let (mut cost, mut estimate) = (0.0, Estimate::default());
        for &number in BTreeSet::from_iter(holders) {
            cost += self.kernels[number].as_ref().map_or(0.0, |kernel| kernel.cost);
            estimate += self.estimates[number];
        }
        (cost, estimate)
    }

    fn is_stored(&self, class: ClassId) -> bool {
        self.context.region.space.classes[class.0].loads.iter().any(|stored| self.writers.contains_key(stored))
    }

    /// What `rewrite` would do, if all the kernels that it takes exist.
    pub fn trial(&self, rewrite: &Rewrite, manner: Manner) -> Result<Option<Trial>> {
        let (affected, mut built) = (self.affected(rewrite), Vec::<Candidate>::new());
        for &(_, old) in &affected {
            let changes: Changes = old.ways.iter().chain(&rewrite.changes).copied().collect();
            let graph = self.context.graph(self.term, Some(&changes));
            let stop = |class: ClassId| {
                let was_inside = old.ways.iter().any(|&(own, way)| own == class && way != Way::Folded);
                let is_apart = manner == Manner::Apart && graph.op(class).is_some_and(Op::is_fold);
                // A packed operand may be a view of a class that is not stored itself.
                let was_loaded = old.loads().any(|load| graph.base(graph.value(load)) == class);
                !was_inside && (is_apart || was_loaded || self.is_stored(class))
            };
            let mut next = built.len();
            let Some(outline) = self.outline(graph, &old.results, old.layouts, &stop) else { return Ok(None) };
            let schedule = (manner == Manner::Quick).then_some(&old.priced.schedule);
            let Some(kernel) = self.context.candidate(outline, schedule)? else { return Ok(None) };
            built.push(kernel);
            while let Some(loads) = built.get(next).map(|kernel| Vec::from_iter(kernel.loads())) {
                for load in loads.into_iter().filter(|load| !self.writers.contains_key(load)) {
                    if built.iter().any(|kernel| kernel.results.contains(&load)) {
                        continue;
                    }
                    let outline = self.outline(graph, &[load], old.layouts, &stop);
                    let kernel = outline.map(|outline| self.context.candidate(outline, None)).transpose()?.flatten();
                    match kernel {
                        Some(kernel) if built.len() < affected.len() + graph.limits.trial_kernels => built.push(kernel),
                        _ => return Ok(None),
                    }
                }
                next += 1;
            }
        }
        let mut trial = Trial { replaced: affected.iter().map(|(number, _)| *number).collect(), built, saving: 0.0 };
        self.drop_unread(&mut trial);
        Ok((!affected.is_empty()).then_some(trial))
    }

    /// The kernel for `results`, in the layouts that leave the fewest operands without a writer.
    fn outline(
        &self,
        graph: Graph<'_>,
        results: &[StoredId],
        preferred: Layouts,
        stop: &impl Fn(ClassId) -> bool,
    ) -> Option<Outline> {
        let mut cut: Cut = graph.cut(results[0], stop);
        for &result in &results[1..] {
            let value = graph.value(result);
            if graph.is_given(value) || !graph.can_fuse(value) {
                return None;
            }
            graph.absorb(&mut cut, value, stop);
            cut.results.push(result);
        }
        if graph.contractions(&cut) > graph.limits.contractions {
            return None;
        }
        let unwritten = |outline: &Outline| {
            outline.operands.iter().filter_map(Operand::stored).filter(|load| !self.writers.contains_key(load)).count()
        };
        match graph.outline(&cut, preferred) {
            Some(outline) if unwritten(&outline) == 0 => Some(outline),
            first => {
                let others = graph.layouts(&cut).filter(|&layouts| layouts != preferred);
                first.into_iter().chain(others.filter_map(|layouts| graph.outline(&cut, layouts))).min_by_key(unwritten)
            }
        }
    }

    /// Adds to the replaced kernels those that lose their last reader, leaves out any such that was built, and
    /// sets the saving.
    fn drop_unread(&self, trial: &mut Trial) {
        let mut changes = FxHashMap::<StoredId, i32>::default();
        trial.built.iter().flat_map(Candidate::loads).for_each(|load| *changes.entry(load).or_default() += 1);
        let old = |number: usize| self.kernels[number].iter();
        let mut lost: Vec<StoredId> =
            trial.replaced.iter().flat_map(|&number| old(number)).flat_map(Candidate::loads).collect();
        while let Some(load) = lost.pop() {
            *changes.entry(load).or_default() -= 1;
            let is_unread = |kernel: &Candidate| {
                let count = |counts: &FxHashMap<StoredId, i32>, result| counts.get(result).copied().unwrap_or(0);
                kernel.results.iter().all(|result| count(&self.readers, result) + count(&changes, result) == 0)
            };
            if let Some(place) = trial.built.iter().position(|kernel| kernel.results.contains(&load)) {
                if is_unread(&trial.built[place]) {
                    lost.extend(trial.built.remove(place).loads());
                }
            } else if let Some(&writer) = self.writers.get(&load)
                && !trial.replaced.contains(&writer)
                && old(writer).any(is_unread)
            {
                trial.replaced.push(writer);
                lost.extend(old(writer).flat_map(Candidate::loads));
            }
        }
        let before: f64 = trial.replaced.iter().flat_map(|&number| old(number)).map(|kernel| kernel.cost).sum();
        let after: f64 = trial.built.iter().map(|kernel| kernel.cost).sum();
        // What is left of a difference between equal sums is no saving.
        trial.saving = if (before - after).abs() > 1e-9 * before { before - after } else { 0.0 };
    }

    pub fn accept(&mut self, trial: Trial) {
        for kernel in trial.replaced.iter().filter_map(|&number| self.kernels[number].take()) {
            kernel.results.iter().for_each(|result| _ = self.writers.remove(result));
            kernel.loads().for_each(|load| *self.readers.entry(load).or_default() -= 1);
        }
        trial.built.into_iter().for_each(|kernel| self.add(kernel));
    }

    /// Offers the kernels that trials built. Returns the numbers of all, given the `picks` that it began with.
    pub fn offer(self, found: &mut Candidates, picks: &Picks) -> Vec<usize> {
        let mut number = |(kernel, place): (Option<Candidate>, usize)| {
            let kernel = kernel?;
            Some(picks.picks.get(place).map_or_else(|| found.offer(kernel), |(number, _)| *number))
        };
        self.kernels.into_iter().zip(0..).filter_map(&mut number).collect()
    }
}
