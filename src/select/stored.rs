//! How the weights that a cone loads are held: in the narrow storage that the rules offer for each, and in the
//! panels that they offer for the operand that a weight is widened into. Quantized activations stay narrow too.

use super::Operand;
use super::cut::Graph;
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, Encoding, Group, Layout, NIBBLES, Op, Storage};
use crate::kernel::dot::Dot;
use crate::kernel::{Cone, ConeOp, Profile};
use crate::saturate::{ClassId, Recipe, Space};

/// An operand that takes more operations than this to make from its weights is not made in a register tile.
const LONGEST_WIDENING: usize = 16;

/// Dequantizing takes a cast, a zero point, another cast and a scale.
const DEQUANTIZING_STEPS: usize = 4;

impl Graph<'_> {
    /// Whether the class is a cast of small integers to a larger type. A buffer had better hold the small ones:
    /// they are fewer bytes, and a kernel that loads them knows their range.
    pub fn widens(self, class: ClassId) -> bool {
        let Some(Recipe { op: Op::Cast(to), args }) = self.recipe(class) else { return false };
        let from = self.space.classes[args[0].0].ty.dtype;
        from.is_int() && from.size() <= 2 && to.size() > from.size()
    }

    /// Whether the class [widens](Self::widens), or is made of one that does by casts and constants.
    pub fn dequantizes(self, class: ClassId) -> bool {
        let is_constant = |class: ClassId| self.space.classes[class.0].constant.is_some();
        let source = |&class: &ClassId| match self.recipe(class).map(|recipe| (&recipe.op, &recipe.args[..]))? {
            (Op::Cast(to), &[x]) if to.size() >= self.space.classes[x.0].ty.dtype.size() => Some(x),
            (Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), &[x, y]) if is_constant(y) => Some(x),
            _ => None,
        };
        std::iter::successors(Some(class), source).take(DEQUANTIZING_STEPS).any(|class| self.widens(class))
    }
}

/// The least that a product of a contraction takes in a tile, where a product of floats takes 1. Integers that are
/// only widened bytes may go through a dot product of bytes.
pub(super) fn tile_share(space: &Space, contraction: &Recipe) -> f64 {
    let left = &space.classes[contraction.args[0].0];
    let of_bytes = |cast: &Recipe| matches!(cast.op, Op::Cast(_)) && space.classes[cast.args[0].0].ty.dtype.size() == 1;
    if left.ty.dtype.is_int() && left.recipes.iter().any(of_bytes) { 0.5 } else { 1.0 }
}

/// Settles the layout of each static operand of `cone`, whose nodes have these `classes`.
pub(super) fn arrange(
    space: &Space,
    profile: &Profile,
    cone: &mut Cone,
    operands: &mut [Operand],
    classes: &[ClassId],
) {
    let loads = Vec::from_iter((0..cone.nodes.len()).filter(|&node| matches!(cone.nodes[node].op, ConeOp::Load(_))));
    let mut weights = Weights { offered: vec![None; cone.nodes.len()], is_static: vec![false; cone.nodes.len()], cone };
    for (&node, operand) in loads.iter().zip(&*operands) {
        if let Operand::Static(class, _) = operand {
            (weights.is_static[node], weights.offered[node]) = (true, space.classes[class.0].storage);
            weights.narrow(node);
        }
    }
    for node in 0..classes.len() {
        let args = weights.cone.nodes[node].args.clone();
        match weights.cone.nodes[node].op.clone() {
            ConeOp::Compute(Op::Contract(spec)) => {
                for (&arg, (own, other)) in args.iter().zip([(&spec.left, &spec.right), (&spec.right, &spec.left)]) {
                    let layouts =
                        space.classes[classes[arg].0].loads.iter().map(|stored| &space.buffers[stored.0].layout);
                    let is_free = |layout: &&Layout| layout.panels.is_some_and(|(axis, _)| !other.contains(&own[axis]));
                    if let Some(layout) = layouts.flatten().find(is_free) {
                        weights.put_in_panels(arg, layout);
                    }
                }
                let labels = [&spec.left, &spec.right];
                if weights.group_for_dot(node, labels, spec.rank, profile).is_none() {
                    weights.group_nibbles(node, labels, spec.rank);
                }
            }
            // A row of a table is read along its last axis.
            ConeOp::Compute(Op::Gather(axis)) => weights.pack_nibbles(args[0], |own| own > axis),
            _ => {}
        }
    }
    for (&node, operand) in loads.iter().zip(operands) {
        if let (Operand::Static(_, layout), ConeOp::Load(own)) = (operand, &weights.cone.nodes[node].op) {
            layout.clone_from(own);
        }
    }
}

struct Weights<'a> {
    cone: &'a mut Cone,
    /// For each node, whether it loads a static operand, and the storage on offer for that.
    is_static: Vec<bool>,
    offered: Vec<Option<Storage>>,
}

impl Weights<'_> {
    /// The layout of a static load, to be changed.
    fn layout(&mut self, node: usize) -> Option<&mut Layout> {
        let own = &mut self.cone.nodes[node];
        let (ConeOp::Load(layout), true) = (&mut own.op, self.is_static[node]) else { return None };
        Some(layout.get_or_insert_with(|| Layout::new((0..own.ty.rank()).collect(), None)))
    }

    /// Stores a weight narrow, in whole elements. Nibbles suit only a reader that takes all of a word.
    fn narrow(&mut self, node: usize) {
        let size = self.cone.nodes[node].ty.dtype.size();
        if let Some(element) = self.offered[node].map(Storage::element).filter(|element| element.size() < size)
            && let Some(layout) = self.layout(node)
        {
            layout.encoding.storage = Some(Storage::As(element));
        }
    }

    /// Stores a weight as nibbles, if that is on offer, along the innermost of the axes that are read `in_order`.
    fn pack_nibbles(&mut self, node: usize, in_order: impl Fn(usize) -> bool) {
        let storage @ Some(Storage::Nibbles { .. }) = self.offered[node] else { return };
        let own = &self.cone.nodes[node];
        let fits = |&axis: &usize| in_order(axis) && own.ty.shape[axis].is_multiple_of(NIBBLES);
        let axis = match &own.op {
            ConeOp::Load(Some(layout)) => {
                layout.order.iter().copied().rfind(|&axis| fits(&axis) && layout.panels.is_none_or(|cut| cut.0 != axis))
            }
            _ => (0..own.ty.rank()).rfind(fits),
        };
        if let Some(axis) = axis
            && let Some(layout) = self.layout(node)
        {
            layout.encoding = Encoding { storage, group: Some(Group { axis, size: NIBBLES }) };
        }
    }

    /// The weights that `operand` is widened from, each with the element that is read, if it is made of no more.
    fn leaves(&self, operand: usize) -> Option<Vec<(usize, Vec<Index>)>> {
        let nodes = &self.cone.nodes;
        let (mut todo, mut leaves) = (vec![(operand, Index::loops(0, &nodes[operand].ty.shape))], Vec::new());
        for _ in 0..LONGEST_WIDENING {
            let Some((node, at)) = todo.pop() else { return Some(leaves) };
            let args = &nodes[node].args;
            match &nodes[node].op {
                ConeOp::Load(_) if self.is_static[node] => leaves.push((node, at)),
                ConeOp::Compute(Op::View(map)) => todo.push((args[0], map.coordinates(&at, &nodes[args[0]].ty.shape))),
                ConeOp::Compute(op) if op.widens() => todo.extend(args.iter().map(|&arg| (arg, at.clone()))),
                _ => return None,
            }
        }
        None
    }

    /// Gives the weights beneath `operand` the layouts that make it lie as if it had the `wanted` one.
    fn put_in_panels(&mut self, operand: usize, wanted: &Layout) -> Option<()> {
        let ((lane, width), leaves) = (wanted.panels?, self.leaves(operand)?);
        let is_narrow = |&(leaf, _): &(usize, _)| {
            self.offered[leaf].is_some()
                || self.cone.nodes[leaf].ty.dtype.size() < self.cone.nodes[operand].ty.dtype.size()
        };
        if self.is_static[operand] || !leaves.iter().any(is_narrow) {
            return None;
        }
        let uses = |index: &Index, axis: usize| index.uses(Var::Loop(axis as u32));
        let counter = Index::var(Var::Loop(lane as u32), self.cone.nodes[operand].ty.shape[lane]);
        let mut layouts = Vec::new();
        for (leaf, at) in leaves {
            let cut = match Vec::from_iter((0..at.len()).filter(|&axis| uses(&at[axis], lane)))[..] {
                [] => continue,
                [cut] if at[cut] == counter => cut,
                _ => return None,
            };
            let mut order = Vec::from_iter(0..at.len());
            order.sort_by_key(|&own| wanted.order.iter().position(|&axis| uses(&at[own], axis)));
            layouts.push((leaf, order, cut));
        }
        for (leaf, order, cut) in layouts {
            let layout = self.layout(leaf)?;
            (layout.order, layout.panels) = (order, Some((cut, width)));
        }
        Some(())
    }

    /// Groups the packed weights of the integer contraction `node` along a summed axis, for its dot product.
    fn group_for_dot(&mut self, node: usize, labels: [&Vec<usize>; 2], rank: usize, profile: &Profile) -> Option<()> {
        let (args, mut values) = (self.cone.nodes[node].args.clone(), self.cone.values());
        for &arg in &args {
            values[arg] = self.offered[arg].map_or(values[arg], Storage::values);
        }
        let (dot, side) = Dot::of(self.cone, node, &values, profile)?;
        let [(leaf, at)] = &self.leaves(args[side])?[..] else { return None };
        let (own, is_operand) = (&self.cone.nodes[*leaf], *leaf == args[side]);
        let (shape, is_packed) = (own.ty.shape.clone(), own.is_in_panels());
        let is_summed = |var| matches!(var, Var::Loop(axis) if labels[side][axis as usize] >= rank);
        let fits = |&axis: &usize| at[axis].any_var(&mut { is_summed }) && shape[axis].is_multiple_of(dot.size());
        let layout = is_packed.then(|| self.layout(*leaf))??;
        layout.encoding.group = layout.order.iter().copied().rfind(fits).map(|axis| Group { axis, size: dot.size() });
        if is_operand {
            layout.encoding.storage = Some(dot.vectors);
        }
        Some(())
    }

    /// Stores the packed weights of the contraction `node` as nibbles along a summed axis, where that is on offer.
    fn group_nibbles(&mut self, node: usize, labels: [&Vec<usize>; 2], rank: usize) {
        let args = self.cone.nodes[node].args.clone();
        for (&arg, labels) in args.iter().zip(labels) {
            let is_summed = |var| matches!(var, Var::Loop(axis) if labels[axis as usize] >= rank);
            for (leaf, at) in self.leaves(arg).unwrap_or_default() {
                // Scales and zero points are few, and not worth a loop of their own.
                let own = &self.cone.nodes[leaf];
                if own.is_in_panels() && own.ty.elements() >= self.cone.nodes[arg].ty.elements() {
                    self.pack_nibbles(leaf, |axis| at[axis].any_var(&mut { is_summed }));
                }
            }
        }
    }
}
