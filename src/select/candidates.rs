//! Enumerating the candidate kernels of a region, for the buffers that some candidate loads.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cut::{Cut, Graph, Layouts, Operand};
use super::grow::{Boundaries, Growth};
use super::{Prepared, Priced, Pricer, Shortcut, Strategy, Watch, heuristic};
use crate::ir::{AliasForm, Op};
use crate::kernel::ConeOp;
use crate::saturate::{ClassId, StoredId};
use crate::{Error, Result};

/// One kernel that could fill one or more buffers.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub results: Vec<StoredId>,
    pub operands: Vec<Operand>,
    pub priced: Arc<Priced>,
    /// The kernel's cost, or less if it can expect to share memory.
    pub modelled: f64,
    /// What selection charges: that, and any rent for memory that it does not share.
    pub cost: f64,
    /// The classes that it computes, in order.
    pub inside: Vec<ClassId>,
    /// The class of each node of its cone.
    pub classes: Vec<ClassId>,
    /// The term that gives their recipes, and the first result's own recipe if it has one.
    pub recipes: (usize, Option<usize>),
}

/// The candidates of a region.
#[derive(Debug, Default)]
pub(crate) struct Candidates {
    pub all: Vec<Candidate>,
    known: FxHashMap<(Vec<StoredId>, Vec<Operand>, usize), usize>,
}

/// Enumerates into [`Candidates`].
pub(super) struct Enumerator<'a, 'p> {
    pub region: &'a Prepared,
    pub pricer: &'a mut Pricer<'p>,
    pub found: &'a mut Candidates,
    pub watch: &'a Watch<'a>,
}

impl Enumerator<'_, '_> {
    /// The candidate for `cut`, if it has a kernel. It is not yet on offer.
    fn candidate(&mut self, graph: Graph<'_>, cut: &Cut, layouts: Layouts) -> Result<Option<Candidate>> {
        let Some((cone, operands, classes)) = graph.cone(cut, layouts) else { return Ok(None) };
        let Some(priced) = self.pricer.price(cone)? else { return Ok(None) };
        let proposed = |form: AliasForm| graph.space.buffers[cut.results[0].0].aliases.contains(&form);
        let computed = operands.iter().all(|operand| matches!(operand, Operand::Stored(_)));
        let shared = match shortcut(&priced) {
            Some(Shortcut::Window(_)) if computed && proposed(AliasForm::Window) => Some(0.0),
            Some(Shortcut::Assemble(_)) if computed && proposed(AliasForm::Assemble) => Some(0.0),
            _ if proposed(AliasForm::InPlace) && updates_an_operand(&priced) => Some(priced.cost_in_place),
            _ => None,
        };
        let (modelled, cost) = (shared.unwrap_or(priced.cost), shared.unwrap_or(priced.cost + priced.rent));
        let mut inside: Vec<ClassId> = cut.inside.iter().copied().collect();
        inside.sort_unstable_by_key(|class| graph.term.ranks[class.0]);
        let term = self.region.terms.iter().position(|term| std::ptr::eq(term, graph.term));
        let recipes = (term.unwrap_or(0), cut.recipe);
        Ok(Some(Candidate { results: cut.results.clone(), operands, priced, modelled, cost, inside, classes, recipes }))
    }

    fn offer(&mut self, candidate: Candidate) -> usize {
        let key = (candidate.results.clone(), candidate.operands.clone(), Arc::as_ptr(&candidate.priced) as usize);
        let all = &mut self.found.all;
        *self.found.known.entry(key).or_insert_with(|| {
            all.push(candidate);
            all.len() - 1
        })
    }

    /// The kernels of a fixed strategy: one for each buffer that it needs.
    pub fn baseline(&mut self, strategy: Strategy) -> Result<Vec<usize>> {
        let graph = self.region.graph(0);
        let stored = (strategy == Strategy::Heuristic).then(|| heuristic::stored(graph, &self.region.is_output));
        let mut chosen = Vec::new();
        let mut todo = Demand::new(&self.region.outputs);
        while let Some(result) = todo.next() {
            self.watch.check()?;
            let fused = stored.as_ref().map(|stored| graph.cut(result, None, &|class| stored[class.0]));
            let mut candidate = None;
            for cut in fused.into_iter().chain(std::iter::once_with(|| graph.cut(result, None, &|_| true))) {
                candidate = self.candidate(graph, &cut, Layouts::RowMajor)?;
                if candidate.is_some() {
                    break;
                }
            }
            let candidate = candidate.ok_or_else(|| {
                let op = graph.op(graph.value(result)).map_or("load", Op::name);
                Error::internal(format!("there is no kernel for a `{op}`"))
            })?;
            todo.add(&candidate);
            chosen.push(self.offer(candidate));
        }
        Ok(chosen)
    }

    /// Offers the kernels that search chooses from. With `thorough`, more of them repeat work.
    pub fn search(&mut self, thorough: bool) -> Result<()> {
        let region = self.region;
        for term in 0..region.terms.len() {
            let boundaries = Boundaries { graph: region.graph(term), is_output: &region.is_output };
            let mut todo = Demand::new(&region.outputs);
            for cut in boundaries.siblings(&region.outputs) {
                self.offer_cut(boundaries.graph, &cut, &mut todo)?;
            }
            while let Some(result) = todo.next() {
                self.watch.check()?;
                for cut in self.cuts(&boundaries, result, thorough, term + 1 == region.terms.len())? {
                    self.offer_cut(boundaries.graph, &cut, &mut todo)?;
                }
            }
        }
        Ok(())
    }

    /// Offers `cut` with each choice of layouts for its operands.
    fn offer_cut(&mut self, graph: Graph<'_>, cut: &Cut, todo: &mut Demand) -> Result<()> {
        let mut plain = f64::INFINITY;
        let has_buffers = |class: &ClassId| {
            let class = &graph.space.classes[class.0];
            class.loads.len() > 1 || class.recipes.iter().any(|recipe| matches!(recipe.op, Op::View(_)))
        };
        let has_product = cut.inside.iter().any(|&class| matches!(graph.op(class), Some(Op::Contract(_))));
        let menu = [
            (Layouts::RowMajor, true),
            (Layouts::Reordered, cut.frontier.iter().any(has_buffers)),
            (Layouts::Packed, has_product),
        ];
        for (layouts, _) in menu.into_iter().filter(|&(_, applies)| applies) {
            let Some(candidate) = self.candidate(graph, cut, layouts)? else { continue };
            // Packing is never free, so it must at least pay off here.
            if layouts == Layouts::Packed && candidate.cost > graph.limits.packing_gain * plain {
                continue;
            }
            plain = plain.min(candidate.cost);
            todo.add(&candidate);
            self.offer(candidate);
        }
        Ok(())
    }

    /// The cuts to offer for `result`.
    fn cuts(
        &mut self,
        boundaries: &Boundaries<'_>,
        result: StoredId,
        thorough: bool,
        other_recipes: bool,
    ) -> Result<Vec<Cut>> {
        let graph = boundaries.graph;
        let (buffer, value) = (&graph.space.buffers[result.0], graph.value(result));
        let mut cuts = self.undominated(boundaries, boundaries.steps(result), thorough)?;
        let ends = if cuts.len() > 1 { vec![cuts[0].clone(), cuts[cuts.len() - 1].clone()] } else { cuts.clone() };
        for cut in &ends {
            cuts.extend(boundaries.recomputing(cut, thorough));
            cuts.extend(buffer.layout.is_none().then(|| boundaries.with_shared_results(cut)).flatten());
        }
        if buffer.layout.is_some() && !graph.is_view(value) {
            cuts.push(Cut { results: vec![result], ..Cut::default() });
        }
        let recipes = &graph.space.classes[value.0].recipes;
        let differs = |&number: &usize| {
            other_recipes && !matches!(recipes[number].op, Op::View(_)) && Some(&recipes[number]) != graph.recipe(value)
        };
        cuts.extend(
            (0..recipes.len())
                .filter(differs)
                .take(graph.limits.other_recipes)
                .map(|number| boundaries.first(result, Some(number))),
        );
        Ok(cuts)
    }

    /// The steps less those that the next one beats: it absorbs no contraction, and costs no more
    /// than this one and a kernel for what it absorbed. Dropping them spares pricing their operands.
    fn undominated(&mut self, boundaries: &Boundaries<'_>, steps: Vec<Growth>, thorough: bool) -> Result<Vec<Cut>> {
        let graph = boundaries.graph;
        let mut cost = |cut: &Cut| -> Result<f64> {
            let priced = graph.cone(cut, Layouts::RowMajor).map(|(cone, ..)| self.pricer.price(cone)).transpose()?;
            Ok(priced.flatten().map_or(f64::INFINITY, |priced| priced.cost))
        };
        // A run of light steps is judged whole, and step by step only if it loses. Its narrowest cut stays.
        let mut keep = vec![thorough; steps.len()];
        let mut start = 0;
        for end in 0..steps.len() {
            if steps.get(end + 1).is_some_and(|next| !next.heavy) {
                continue;
            }
            keep[end] = true;
            let loaded = |&step: &usize| {
                steps[step].cut.frontier.iter().map(|class| graph.space.classes[class.0].ty.bytes()).sum::<usize>()
            };
            let narrowest = (start..=end).min_by_key(loaded).unwrap_or(end);
            keep[narrowest] = true;
            let mut apart = if start < end { cost(&steps[start].cut)? } else { f64::INFINITY };
            for class in steps[start + 1..=end].iter().filter_map(|step| step.absorbed) {
                apart += graph.row_major(class).map_or(Ok(0.0), |stored| cost(&boundaries.first(stored, None)))?;
            }
            if start < end && cost(&steps[end].cut)? >= graph.limits.clear_fusion_gain * apart {
                (start..end)
                    .step_by((end - start).div_ceil(graph.limits.run_samples))
                    .for_each(|step| keep[step] = true);
            }
            let widest = graph.limits.widening * loaded(&narrowest).max(1);
            (start..=end)
                .filter(|step| *step + 1 < steps.len() && !thorough && loaded(step) > widest)
                .for_each(|step| keep[step] = false);
            start = end + 1;
        }
        Ok(steps.into_iter().zip(keep).filter_map(|(step, keep)| keep.then_some(step.cut)).collect())
    }
}

/// The buffers still to be given candidates.
struct Demand {
    todo: Vec<StoredId>,
    seen: FxHashSet<StoredId>,
}

impl Demand {
    fn new(outputs: &[StoredId]) -> Self {
        let mut seen = FxHashSet::default();
        Self { todo: outputs.iter().copied().filter(|&stored| seen.insert(stored)).collect(), seen }
    }

    fn add(&mut self, candidate: &Candidate) {
        self.todo.extend(candidate.loads().filter(|&stored| self.seen.insert(stored)));
    }

    fn next(&mut self) -> Option<StoredId> {
        self.todo.pop()
    }
}

impl Candidate {
    /// The buffers that other kernels must fill first.
    pub fn loads(&self) -> impl Iterator<Item = StoredId> {
        self.operands
            .iter()
            .filter_map(|operand| if let Operand::Stored(stored) = operand { Some(*stored) } else { None })
    }
}

/// Whether the cone is an `update` whose base is an operand as it lies in memory.
pub(super) fn updates_an_operand(priced: &Priced) -> bool {
    let (nodes, result) = (&priced.cone.nodes, &priced.cone.nodes[priced.cone.results[0]]);
    matches!(result.op, ConeOp::Compute(Op::Update { .. })) && run_of_operand(nodes, result.args[0]).is_some()
}

/// The load and offset of which `node` is a run in row-major order, if it is one.
fn run_of_operand(nodes: &[crate::kernel::ConeNode], node: usize) -> Option<(usize, usize)> {
    match &nodes[node].op {
        ConeOp::Load(None) => Some((node, 0)),
        ConeOp::Compute(Op::View(map)) if nodes[nodes[node].args[0]].op == ConeOp::Load(None) => {
            Some((nodes[node].args[0], map.contiguous()?))
        }
        _ => None,
    }
}

/// How the cone only copies, if it does.
pub(super) fn shortcut(priced: &Priced) -> Option<Shortcut> {
    let cone = &priced.cone;
    let (&[result], None) = (&cone.results[..], &cone.layout) else { return None };
    let loads: Vec<usize> =
        (0..cone.nodes.len()).filter(|&node| matches!(cone.nodes[node].op, ConeOp::Load(_))).collect();
    if let Some((_, offset)) = run_of_operand(&cone.nodes, result) {
        return (loads.len() == 1).then_some(Shortcut::Window(offset));
    }
    let mut offsets = vec![None; loads.len()];
    let mut todo = vec![(result, 0)];
    while let Some((node, offset)) = todo.pop() {
        let own = &cone.nodes[node];
        match own.op {
            ConeOp::Compute(Op::Concat(axis)) if own.ty.shape[..axis].iter().all(|&extent| extent == 1) => {
                todo.extend([(own.args[0], offset), (own.args[1], offset + cone.nodes[own.args[0]].ty.elements())]);
            }
            _ => {
                let (load, _) = run_of_operand(&cone.nodes, node)
                    .filter(|&(load, _)| cone.nodes[load].ty.elements() == own.ty.elements())?;
                offsets[loads.binary_search(&load).ok()?].replace(offset).is_none().then_some(())?;
            }
        }
    }
    offsets.into_iter().collect::<Option<_>>().map(Shortcut::Assemble)
}
