//! Candidates: the priced kernels that selection chooses among.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cut::{Graph, Layouts, Operand, Outline};
use super::ways::{Changes, Way};
use super::{Prepared, Priced, Pricer, Shortcut, Term, Watch, parallel};
use crate::Result;
use crate::ir::{AliasForm, Op, Program};
use crate::kernel::{Cone, ConeNode, ConeOp, Schedule};
use crate::saturate::{ClassId, StoredId};

/// What a kernel can expect planning to do about its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// Give it memory of its own.
    Fresh,
    /// Make its `update` in the base.
    InPlace,
    /// Leave it where its operands are, so that the kernel does not run.
    Free,
}

/// One kernel that could fill one or more buffers.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub results: Vec<StoredId>,
    pub operands: Vec<Operand>,
    pub priced: Arc<Priced>,
    pub sharing: Sharing,
    /// The kernel's cost, or less if it shares memory.
    pub modelled: f64,
    /// What selection charges: that, and any rent for memory that it does not share.
    pub cost: f64,
    /// The way of each class that it computes or reads folded, operands first.
    pub ways: Vec<(ClassId, Way)>,
    /// The class of each node of its cone.
    pub classes: Vec<ClassId>,
    pub(super) layouts: Layouts,
}

impl Candidate {
    /// The buffers that other kernels must fill first.
    pub fn loads(&self) -> impl Iterator<Item = StoredId> {
        self.operands.iter().filter_map(Operand::stored)
    }

    /// The classes that it computes, operands first, each with the number of its recipe.
    pub fn recipes(&self) -> impl Iterator<Item = (ClassId, usize)> {
        self.ways.iter().filter_map(|&(class, way)| if let Way::Recipe(own) = way { Some((class, own)) } else { None })
    }

    /// Makes it `priced`, at the pricer's rent.
    pub fn reprice(&mut self, priced: Arc<Priced>, pricer: &Pricer<'_>) -> Result<()> {
        (self.modelled, self.cost) = match self.sharing {
            Sharing::Fresh => (priced.cost, priced.cost + pricer.rent * priced.bytes),
            Sharing::InPlace => pricer.cost_in_place(&priced).map(|cost| (cost, cost))?,
            Sharing::Free => (0.0, 0.0),
        };
        self.priced = priced;
        Ok(())
    }
}

/// The candidates of a region.
#[derive(Clone, Debug, Default)]
pub(crate) struct Candidates {
    pub all: Vec<Candidate>,
    /// Their numbers, by results, operands and the address of the cone, which the pricer keeps once.
    known: FxHashMap<(Vec<StoredId>, Vec<Operand>, usize), usize>,
}

impl Candidates {
    /// The number of `candidate`, which is added unless it is there.
    pub(super) fn offer(&mut self, candidate: Candidate) -> usize {
        let key = (candidate.results.clone(), candidate.operands.clone(), Arc::as_ptr(&candidate.priced.cone) as usize);
        *self.known.entry(key).or_insert_with(|| {
            self.all.push(candidate);
            self.all.len() - 1
        })
    }

    /// Gives each candidate its best schedule at the pricer's rent.
    pub(super) fn charge_rent(&mut self, pricer: &Pricer<'_>) -> Result<()> {
        let all = parallel::map(&self.all, |candidate| pricer.price(candidate.priced.cone.clone()));
        for (candidate, priced) in self.all.iter_mut().zip(all) {
            candidate.reprice(priced?.unwrap_or_else(|| candidate.priced.clone()), pricer)?;
        }
        Ok(())
    }
}

/// All that it takes to make the candidates of one region.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub program: &'a Program,
    pub region: &'a Prepared,
    pub pricer: &'a Pricer<'a>,
    /// Whether each input of the region is one of the program's that was not donated.
    pub read_only: &'a [bool],
    pub watch: &'a Watch<'a>,
}

impl<'a> Context<'a> {
    pub(super) fn graph(self, term: &'a Term, changes: Option<&'a Changes>) -> Graph<'a> {
        let Prepared { space, statics, limits, .. } = self.region;
        Graph { space, statics, limits, profile: self.pricer.profile, term, changes }
    }

    /// The candidate for `outline`, if it has a kernel: in `schedule` if that gives one, or else in its best.
    pub(super) fn candidate(self, outline: Outline, schedule: Option<&Schedule>) -> Result<Option<Candidate>> {
        self.watch.check()?;
        let sharing = self.sharing(&outline);
        let Outline { results, cone, operands, classes, ways, layouts } = outline;
        let single = schedule.map(|schedule| self.pricer.price_as(cone.clone(), schedule)).transpose()?.flatten();
        let Some(priced) = (if single.is_some() { single } else { self.pricer.price(cone)? }) else { return Ok(None) };
        let (modelled, cost) = (0.0, 0.0);
        let mut candidate =
            Candidate { results, operands, priced: priced.clone(), sharing, modelled, cost, ways, classes, layouts };
        candidate.reprice(priced, self.pricer)?;
        Ok(Some(candidate))
    }

    fn sharing(self, Outline { results, cone, operands, .. }: &Outline) -> Sharing {
        let proposed = |form: AliasForm| self.region.space.buffers[results[0].0].aliases.contains(&form);
        let computed = operands.iter().all(|operand| operand.stored().is_some());
        let writable = |load: usize| {
            let place = cone.nodes[..load].iter().filter(|node| matches!(node.op, ConeOp::Load(_))).count();
            match operands[place] {
                Operand::Input(number) => !self.read_only[number],
                Operand::Static(..) => false,
                Operand::Stored(_) => true,
            }
        };
        match shortcut(cone) {
            Some(Shortcut::Window(_)) if computed && proposed(AliasForm::Window) => Sharing::Free,
            Some(Shortcut::Assemble(_)) if computed && proposed(AliasForm::Assemble) => Sharing::Free,
            _ if proposed(AliasForm::InPlace) && updated_load(cone).is_some_and(writable) => Sharing::InPlace,
            _ => Sharing::Fresh,
        }
    }
}

/// Whether the cone is an `update` whose base is an operand as it lies in memory.
pub(super) fn updates_an_operand(cone: &Cone) -> bool {
    updated_load(cone).is_some()
}

/// That operand's load.
fn updated_load(cone: &Cone) -> Option<usize> {
    let result = &cone.nodes[cone.results[0]];
    let ConeOp::Compute(Op::Update { .. }) = result.op else { return None };
    run_of_operand(&cone.nodes, result.args[0]).map(|(load, _)| load)
}

/// The load and offset of which `node` is a run in row-major order, if it is one.
fn run_of_operand(nodes: &[ConeNode], node: usize) -> Option<(usize, usize)> {
    match &nodes[node].op {
        ConeOp::Load(None) => Some((node, 0)),
        ConeOp::Compute(Op::View(map)) if nodes[nodes[node].args[0]].op == ConeOp::Load(None) => {
            Some((nodes[node].args[0], map.contiguous()?))
        }
        _ => None,
    }
}

/// How the cone only copies, if it does.
pub(super) fn shortcut(cone: &Cone) -> Option<Shortcut> {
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
