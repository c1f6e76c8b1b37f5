//! What it would cost not to store a buffer that selection chose, asked in two ways.
//!
//! Both look only at the kernels around the buffer, so asking about every buffer takes near-linear time.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::candidate::{Sharing, updates_an_operand};
use super::cut::Operand;
use super::{Candidate, Candidates, Prepared, Pricer};
use crate::Result;
use crate::extract::{Budget, ClassId, Problem};
use crate::ir::Op;
use crate::kernel::{Cone, ConeNode, ConeOp};
use crate::saturate::StoredId;

type Ordered<T> = IndexSet<T, FxBuildHasher>;

/// A selection that does without a buffer.
pub(crate) struct Detour {
    /// What it costs beyond the chosen selection, for one run of the region.
    pub extra_cost: f64,
    /// The buffers that only it stores.
    pub stores: Vec<StoredId>,
}

/// The chosen kernels of a region, and the candidates that could replace them.
pub(crate) struct Without<'a> {
    region: &'a Prepared,
    picked: &'a [Candidate],
    offers: FxHashMap<StoredId, Vec<&'a Candidate>>,
    writer: FxHashMap<StoredId, usize>,
    readers: FxHashMap<StoredId, Vec<usize>>,
    outputs: FxHashSet<StoredId>,
}

impl<'a> Without<'a> {
    /// `picked` is in an order that can run.
    pub fn new(region: &'a Prepared, picked: &'a [Candidate], candidates: &'a Candidates) -> Self {
        let (offers, writer, readers) = Default::default();
        let outputs = region.outputs.iter().copied().collect();
        let mut this = Self { region, picked, offers, writer, readers, outputs };
        for (number, pick) in picked.iter().enumerate() {
            this.writer.extend(pick.results.iter().map(|&stored| (stored, number)));
            pick.loads().for_each(|stored| this.readers.entry(stored).or_default().push(number));
        }
        for candidate in &candidates.all {
            candidate.results.iter().for_each(|&stored| this.offers.entry(stored).or_default().push(candidate));
        }
        this
    }

    /// Whether the region hands `stored` on when it ends.
    pub fn is_output(&self, stored: StoredId) -> bool {
        self.outputs.contains(&stored)
    }

    fn readers(&self, stored: StoredId) -> &[usize] {
        self.readers.get(&stored).map_or(&[], Vec::as_slice)
    }

    /// The writer and readers of `stored`, and the kernels nearest to them.
    fn neighbourhood(&self, stored: StoredId) -> Ordered<usize> {
        let mut open: Ordered<usize> = self.readers(stored).iter().copied().chain([self.writer[&stored]]).collect();
        let (most, mut next) = (open.len() + self.region.limits.detour_neighbours, 0);
        while let Some(pick) = open.get_index(next).map(|&number| &self.picked[number]) {
            let later = pick.results.iter().flat_map(|&result| self.readers(result)).copied();
            for neighbour in later.chain(pick.loads().map(|load| self.writer[&load])) {
                if open.len() == most {
                    return open;
                }
                open.insert(neighbour);
            }
            next += 1;
        }
        open
    }

    /// The results of the `open` kernels that are needed outside them, in the order that they are written.
    fn exports(&self, open: &Ordered<usize>) -> Vec<StoredId> {
        let results = open.iter().flat_map(|&number| &self.picked[number].results).copied();
        let needed =
            |&result: &StoredId| self.is_output(result) || self.readers(result).iter().any(|r| !open.contains(r));
        let mut exports: Vec<StoredId> = results.filter(needed).collect();
        exports.sort_by_key(|export| self.writer[export]);
        exports
    }

    /// The cheapest selection found that keeps the distant kernels and does not store `stored`, in any
    /// layout that is not stored already.
    pub fn detour(&self, stored: StoredId) -> Option<Detour> {
        let value = |stored: StoredId| self.region.space.buffers[stored.0].value;
        let banned = |other| other == stored || (value(other) == value(stored) && !self.writer.contains_key(&other));
        let open = self.neighbourhood(stored);
        let exports = self.exports(&open);
        let mut local = LocalProblem::default();
        // A kept kernel is taken to need every export before it, so that no detour closes a cycle through it.
        let mut gates: Vec<ClassId> = Vec::new();
        for &export in &exports {
            let (root, gate) = (local.class(export), local.problem.add_class());
            local.problem.add_root(root);
            local.add(gate, None, 0.0, gates.last().copied().into_iter().chain([root]).collect());
            gates.push(gate);
        }
        // As many candidates again are taken one to a buffer, so that the detours that were begun can be completed.
        let (plenty, mut offered, mut next) = (self.region.limits.detour_offers * open.len(), 0, 0);
        while let Some((&wanted, &class)) = local.classes.get_index(next) {
            next += 1;
            let writer = self.writer.get(&wanted);
            if let Some(&kept) = writer.filter(|&writer| !open.contains(writer)) {
                let earlier = exports.partition_point(|export| self.writer[export] < kept);
                local.add(class, None, 0.0, gates[..earlier].last().copied().into_iter().collect());
                continue;
            }
            let most = if offered < plenty { plenty } else { usize::from(offered < 2 * plenty) };
            let allowed = |candidate: &&Candidate| !candidate.loads().any(banned);
            let offers = self.offers.get(&wanted).into_iter().flatten().copied().filter(allowed).take(most);
            for candidate in writer.map(|&writer| &self.picked[writer]).filter(allowed).into_iter().chain(offers) {
                let kernel = local.kernel(candidate);
                local.add(class, writer.is_none().then_some(wanted), 0.0, vec![kernel]);
                offered += 1;
            }
        }
        let solution = local.problem.solve(&Budget::default().work(self.region.limits.detour_work)).ok()?;
        Some(Detour {
            extra_cost: solution.cost - open.iter().map(|&number| self.picked[number].modelled).sum::<f64>(),
            stores: solution.nodes().iter().filter_map(|node| local.stores[node.index()]).collect(),
        })
    }

    /// What it would add to compute `stored` inside each kernel that reads it and change nothing else, if the
    /// rules allow that and such kernels exist. They need not be candidates.
    pub fn inlining(&self, stored: StoredId, pricer: &Pricer<'_>) -> Result<Option<f64>> {
        let (space, writer) = (&self.region.space, &self.picked[self.writer[&stored]]);
        let results = writer.results.iter().copied().zip(writer.priced.cone.results.iter().copied());
        let (own, others): (Vec<_>, Vec<_>) = results.partition(|&(result, _)| result == stored);
        let removed = space.classes[space.buffers[stored.0].value.0].loads.contains(&stored);
        if !removed || matches!(writer.priced.cone.nodes[own[0].1].op, ConeOp::Compute(Op::Update { .. })) {
            return Ok(None);
        }
        let mut extra = -writer.modelled;
        if !others.is_empty() {
            let mut splice = Splice::default();
            let results = splice.copy(writer, others.iter().map(|&(_, node)| node).collect(), None);
            let Some(rest) = pricer.price(splice.finish(results, writer))? else { return Ok(None) };
            extra += rest.cost;
        }
        for reader in self.readers(stored).iter().map(|&number| &self.picked[number]) {
            let mut splice = Splice::default();
            let inlined = splice.copy(writer, vec![own[0].1], None)[0];
            let results = splice.copy(reader, reader.priced.cone.results.clone(), Some((stored, inlined)));
            let Some(fused) = pricer.price(splice.finish(results, reader))? else { return Ok(None) };
            let in_place = reader.sharing == Sharing::InPlace && updates_an_operand(&fused.cone);
            extra += if in_place { pricer.cost_in_place(&fused)? } else { fused.cost } - reader.modelled;
        }
        Ok(Some(extra))
    }
}

/// A selection problem that grows from its roots.
#[derive(Default)]
struct LocalProblem {
    problem: Problem,
    classes: indexmap::IndexMap<StoredId, ClassId, FxBuildHasher>,
    kernels: FxHashMap<*const Candidate, ClassId>,
    /// For each node, the buffer that it newly stores.
    stores: Vec<Option<StoredId>>,
}

impl LocalProblem {
    fn class(&mut self, stored: StoredId) -> ClassId {
        *self.classes.entry(stored).or_insert_with(|| self.problem.add_class())
    }

    fn add(&mut self, class: ClassId, stores: Option<StoredId>, cost: f64, children: Vec<ClassId>) {
        self.problem.add_node(class, cost, children);
        self.stores.push(stores);
    }

    /// The class of running `candidate`, which its results share.
    fn kernel(&mut self, candidate: &Candidate) -> ClassId {
        if let Some(&known) = self.kernels.get(&std::ptr::from_ref(candidate)) {
            return known;
        }
        let (class, loads) = (self.problem.add_class(), candidate.loads().map(|load| self.class(load)).collect());
        self.add(class, None, candidate.modelled, loads);
        self.kernels.insert(candidate, class);
        class
    }
}

/// A cone put together from parts of others, with each operand and each equal node once.
#[derive(Default)]
struct Splice(Ordered<(ConeNode, Option<Operand>)>);

impl Splice {
    /// Copies the nodes `roots` of `from`, with a node of the splice in place of a buffer's load.
    fn copy(&mut self, from: &Candidate, roots: Vec<usize>, replace: Option<(StoredId, usize)>) -> Vec<usize> {
        let cone = &from.priced.cone;
        let (needed, mut operands) = (cone.needed(&roots, |_| false), from.operands.iter());
        let mut places = vec![0; cone.nodes.len()];
        for (number, node) in cone.nodes.iter().enumerate() {
            let operand = if let ConeOp::Load(_) = node.op { operands.next() } else { None };
            places[number] = match replace {
                Some((stored, inlined)) if operand == Some(&Operand::Stored(stored)) => inlined,
                _ if !needed[number] => continue,
                _ => {
                    let args = node.args.iter().map(|&arg| places[arg]).collect();
                    self.0.insert_full((ConeNode { args, ..node.clone() }, operand.cloned())).0
                }
            };
        }
        roots.into_iter().map(|root| places[root]).collect()
    }

    /// The cone that stores `results` in the layout of `like`.
    fn finish(self, results: Vec<usize>, like: &Candidate) -> Cone {
        let results: Ordered<usize> = results.into_iter().collect();
        let nodes = self.0.into_iter().map(|(node, _)| node).collect();
        Cone { nodes, results: results.into_iter().collect(), layout: like.priced.cone.layout.clone() }
    }
}
