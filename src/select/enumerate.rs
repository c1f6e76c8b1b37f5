//! Cutting a term into candidate kernels, for the buffers that some candidate loads.

use rustc_hash::FxHashSet;

use super::cut::{Cut, Graph, Layouts};
use super::grow::{Boundaries, Growth};
use super::{Candidate, Candidates, Context, Strategy, Term, heuristic, parallel};
use crate::error::bail;
use crate::ir::Op;
use crate::saturate::StoredId;
use crate::{Error, Result};

/// The kernels of a fixed strategy: one for each buffer that it needs.
pub(super) fn baseline(context: Context<'_>, strategy: Strategy, found: &mut Candidates) -> Result<Vec<usize>> {
    let graph = context.graph(&context.region.written, None);
    let stored = (strategy == Strategy::Heuristic).then(|| heuristic::stored(graph, &context.region.is_output));
    let kernel = |result: StoredId| {
        let fused = stored.as_ref().map(|stored| graph.cut(result, &|class| stored[class.0]));
        for cut in fused.into_iter().chain(std::iter::once_with(|| graph.cut(result, &|_| true))) {
            let Some(outline) = graph.outline(&cut, Layouts::RowMajor) else { continue };
            if let Some(candidate) = context.candidate(outline, None)? {
                return Ok(candidate);
            }
        }
        let op = graph.op(graph.value(result)).map_or("load", Op::name);
        let alone = graph.outline(&graph.cut(result, &|_| true), Layouts::RowMajor);
        let least = alone.and_then(|outline| context.pricer.least_local_bytes(outline.cone));
        let (Some(least), Some(most)) = (least, graph.profile.local_bytes) else {
            return Err(Error::internal(format!("there is no kernel for a `{op}`")));
        };
        bail!(
            Limit,
            "no plan fits the target's `local_bytes` of {most}: the least found for the kernel of `{}`, a `{op}`, is \
             {least} bytes",
            context.region.buffer_name(context.program, result)
        )
    };
    let (mut chosen, mut demand) = (Vec::new(), Demand::default());
    demand.add(context.region.outputs.iter().copied());
    while let Some(result) = demand.todo.pop() {
        let candidate = kernel(result)?;
        demand.add(candidate.loads());
        chosen.push(found.offer(candidate));
    }
    Ok(chosen)
}

/// Offers the kernels of one term.
pub(super) struct Enumerator<'a> {
    pub context: Context<'a>,
    pub term: &'a Term,
    /// The buffers that also get kernels which repeat dear work, and so save memory, in order. In a small region all do.
    pub thorough: &'a [StoredId],
    /// The classes at which the term differs from one that was enumerated before. A buffer that was given
    /// kernels then gets only those that compute such a class.
    pub differs: &'a [bool],
}

impl Enumerator<'_> {
    /// `served` has the buffers that were given kernels, and gains those that now are.
    pub fn run(&self, found: &mut Candidates, served: &mut FxHashSet<StoredId>) -> Result<()> {
        let (region, graph) = (self.context.region, self.context.graph(self.term, None));
        let boundaries = Boundaries { graph, is_output: &region.is_output };
        let (near, mut demand) = (self.near(graph), Demand::default());
        let mut known: Vec<StoredId> = served.iter().copied().collect();
        known.sort_unstable();
        demand.add(self.thorough.iter().copied());
        demand.seen.extend(known.iter().filter(|&&stored| !near[graph.value(stored).0]));
        demand.add(region.outputs.iter().copied().chain(known));
        let mut cuts = boundaries.siblings(&region.outputs);
        cuts.retain(|cut| self.is_new(graph, cut));
        while !(demand.todo.is_empty() && cuts.is_empty()) {
            let wave = std::mem::take(&mut demand.todo);
            for more in parallel::map(&wave, |&result| self.cuts(&boundaries, result, served.contains(&result))) {
                cuts.extend(more?);
            }
            served.extend(wave);
            for candidates in parallel::map(&std::mem::take(&mut cuts), |cut| self.candidates(graph, cut)) {
                for candidate in candidates? {
                    demand.add(candidate.loads());
                    found.offer(candidate);
                }
            }
        }
        Ok(())
    }

    /// For each class, whether a kernel for it could reach one that differs.
    fn near(&self, graph: Graph<'_>) -> Vec<bool> {
        let reach = graph.limits.fused_operations;
        let mut distances = vec![reach; self.differs.len()];
        for &class in &self.term.needed {
            let args = graph.recipe(class).map_or(&[][..], |recipe| &recipe.args);
            let below = args.iter().map(|arg| distances[arg.0] + 1).fold(reach, usize::min);
            distances[class.0] = if self.differs[class.0] { 0 } else { below };
        }
        distances.into_iter().map(|distance| distance < reach).collect()
    }

    fn is_new(&self, graph: Graph<'_>, cut: &Cut) -> bool {
        self.differs[graph.value(cut.results[0]).0] || cut.inside.iter().any(|class| self.differs[class.0])
    }

    /// `cut` with each choice of layouts for its operands.
    fn candidates(&self, graph: Graph<'_>, cut: &Cut) -> Result<Vec<Candidate>> {
        let (mut candidates, mut plain) = (Vec::new(), f64::INFINITY);
        for outline in graph.layouts(cut).filter_map(|layouts| graph.outline(cut, layouts)) {
            let Some(candidate) = self.context.candidate(outline, None)? else { continue };
            // Packing is never free, so it must at least pay off here.
            if candidate.layouts != Layouts::Packed || candidate.cost <= graph.limits.packing_gain * plain {
                plain = plain.min(candidate.cost);
                candidates.push(candidate);
            }
        }
        Ok(candidates)
    }

    /// The cuts to offer for `result`.
    fn cuts(&self, boundaries: &Boundaries<'_>, result: StoredId, is_served: bool) -> Result<Vec<Cut>> {
        self.context.watch.check()?;
        let graph = boundaries.graph;
        let is_asked = self.thorough.binary_search(&result).is_ok();
        let thorough = is_asked || self.context.region.is_small();
        let wanted = |cut: &Cut| is_asked || !is_served || self.is_new(graph, cut);
        let (buffer, value) = (&graph.space.buffers[result.0], graph.value(result));
        let mut steps = boundaries.steps(result);
        if !thorough && steps.last().is_some_and(|last| wanted(&last.cut)) {
            steps.truncate(self.paying_steps(graph, &steps)?);
        }
        let mut cuts = self.undominated(boundaries, steps, thorough, &wanted)?;
        let ends = if cuts.len() > 1 { vec![cuts[0].clone(), cuts[cuts.len() - 1].clone()] } else { cuts.clone() };
        for cut in &ends {
            cuts.extend(boundaries.recomputing(cut, thorough));
            if buffer.layout.is_none() {
                cuts.extend(boundaries.with_shared_results(cut));
            }
        }
        if buffer.layout.is_some() && !graph.is_view(value) {
            cuts.push(Cut { results: vec![result], ..Cut::default() });
        }
        // An output must be row-major, but may be quicker to compute in another order and then copy.
        if buffer.layout.is_none() && boundaries.is_output[value.0] && !graph.is_given(value) {
            cuts.push(Cut { results: vec![result], frontier: vec![value], ..Cut::default() });
        }
        cuts.retain(wanted);
        Ok(cuts)
    }

    /// How many of `steps` to take. The largest cuts are the slowest to price, so growth ends where absorbing
    /// contractions has stopped paying.
    fn paying_steps(&self, graph: Graph<'_>, steps: &[Growth]) -> Result<usize> {
        let ends: Vec<usize> =
            (0..steps.len()).filter(|end| steps.get(end + 1).is_none_or(|next| next.heavy)).collect();
        let mut failed = false;
        // The last run would be priced to judge it, so nothing is saved there.
        for pair in ends[..ends.len() - 1].windows(2) {
            let (smaller, larger) = (&steps[pair[0]].cut, &steps[pair[1]].cut);
            let mut apart = self.least_cost(graph, smaller)?;
            for class in smaller.frontier.iter().filter(|class| larger.inside.contains(class)) {
                let mut least = f64::INFINITY;
                for &stored in &graph.space.classes[class.0].loads {
                    if graph.space.buffers[stored.0].layout.as_ref().is_none_or(|layout| layout.panels.is_none()) {
                        let stop = |other| !larger.inside.contains(&other) || smaller.frontier.contains(&other);
                        least = least.min(self.least_cost(graph, &graph.cut(stored, &stop))?);
                    }
                }
                apart += least;
            }
            let fused = self.least_cost(graph, larger)?;
            if fused > graph.limits.failed_fusion * apart || (failed && fused > apart) {
                return Ok(pair[1] + 1);
            }
            failed = fused > apart;
        }
        Ok(steps.len())
    }

    /// The cost of `cut` in the layouts that suit it best.
    fn least_cost(&self, graph: Graph<'_>, cut: &Cut) -> Result<f64> {
        Ok(self.candidates(graph, cut)?.iter().map(|candidate| candidate.cost).fold(f64::INFINITY, f64::min))
    }

    /// The steps less those that the next one beats: it absorbs no contraction, and costs no more
    /// than this one and a kernel for what it absorbed. Dropping them spares pricing their operands.
    fn undominated(
        &self,
        boundaries: &Boundaries<'_>,
        steps: Vec<Growth>,
        thorough: bool,
        wanted: &impl Fn(&Cut) -> bool,
    ) -> Result<Vec<Cut>> {
        let graph = boundaries.graph;
        let cost = |cut: &Cut| -> Result<f64> {
            let priced = graph.outline(cut, Layouts::RowMajor).map(|outline| self.context.pricer.price(outline.cone));
            Ok(priced.transpose()?.flatten().map_or(f64::INFINITY, |priced| priced.cost))
        };
        let loaded = |&step: &usize| {
            steps[step].cut.frontier.iter().map(|class| graph.space.classes[class.0].ty.bytes()).sum::<usize>()
        };
        // A run of light steps is judged whole, and step by step only if it loses. Its narrowest cut stays.
        let mut keep = vec![thorough; steps.len()];
        let mut start = 0;
        for end in 0..steps.len() {
            if steps.get(end + 1).is_some_and(|next| !next.heavy) {
                continue;
            }
            keep[end] = true;
            let narrowest = (start..=end).min_by_key(loaded).unwrap_or(end);
            keep[narrowest] = true;
            if start < end && !thorough && wanted(&steps[end].cut) {
                let mut apart = cost(&steps[start].cut)?;
                for stored in steps[start + 1..=end].iter().filter_map(|step| graph.row_major(step.absorbed?)) {
                    apart += cost(&boundaries.first(stored))?;
                }
                if cost(&steps[end].cut)? >= graph.limits.clear_fusion_gain * apart {
                    let stride = (end - start).div_ceil(graph.limits.run_samples);
                    (start..end).step_by(stride).for_each(|step| keep[step] = true);
                }
            }
            let widest = graph.limits.widening * loaded(&narrowest).max(1);
            for (step, kept) in (start..).zip(&mut keep[start..=end]) {
                if step + 1 < steps.len() && !thorough && loaded(&step) > widest {
                    *kept = false;
                }
            }
            start = end + 1;
        }
        Ok(steps.into_iter().zip(keep).filter_map(|(step, keep)| keep.then_some(step.cut)).collect())
    }
}

/// The buffers still to be given candidates.
#[derive(Default)]
pub(super) struct Demand {
    pub todo: Vec<StoredId>,
    seen: FxHashSet<StoredId>,
}

impl Demand {
    pub fn add(&mut self, buffers: impl Iterator<Item = StoredId>) {
        self.todo.extend(buffers.filter(|&stored| self.seen.insert(stored)));
    }
}
