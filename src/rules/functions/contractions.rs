//! Moving factors, transposes and concatenations across one contraction.

use egg::{Id, Language};

use super::Functions;
use crate::ir::{Contraction, IndexMap, Strided, row_major};
use crate::rules::analysis::attr;
use crate::rules::attr::Attr;
use crate::rules::attr::Sort::{self, Map, Number, Tensor};
use crate::rules::geometry::{has, permutation};
use crate::rules::lang::Head;
use crate::rules::value::{Args, Val};

/// A tensor with more consumers than this is not searched for contractions to merge.
const MAX_CONSUMERS: usize = 64;

/// One of the three tensors of a contraction.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Left,
    Right,
    Result,
}

impl Side {
    pub fn labels(self, spec: &Contraction) -> Vec<usize> {
        match self {
            Self::Left => spec.left.clone(),
            Self::Right => spec.right.clone(),
            Self::Result => (0..spec.rank).collect(),
        }
    }
}

/// A function that gives a factor of one side the shape of another.
pub(crate) struct Carry {
    pub name: &'static str,
    pub from: Side,
    pub to: Side,
}

pub(crate) const CARRIES: [Carry; 5] = [
    Carry { name: "left-to-result", from: Side::Left, to: Side::Result },
    Carry { name: "right-to-result", from: Side::Right, to: Side::Result },
    Carry { name: "result-to-left", from: Side::Result, to: Side::Left },
    Carry { name: "result-to-right", from: Side::Result, to: Side::Right },
    Carry { name: "left-to-right", from: Side::Left, to: Side::Right },
];

pub(super) fn define(all: &mut Functions) {
    for Carry { name, from, to } in CARRIES {
        all.function(name, &[Sort::Contraction, Tensor, Tensor, Tensor], Map, move |a| carry(a, from, to));
    }
    let through = [Sort::Contraction, Map, Tensor];
    all.function("untranspose-left", &through, Sort::Contraction, |a| {
        let spec = a.contraction(0)?;
        Contraction::new(&untransposed(a, &spec.left)?, &spec.right, &Side::Result.labels(spec)).ok()
    });
    all.function("untranspose-right", &through, Sort::Contraction, |a| {
        let spec = a.contraction(0)?;
        Contraction::new(&spec.left, &untransposed(a, &spec.right)?, &Side::Result.labels(spec)).ok()
    });
    all.function("right-axis", &[Sort::Contraction, Number], Number, |a| {
        let (spec, label) = (a.contraction(0)?, a.index(1)?);
        spec.right.iter().position(|&other| other == label && !spec.left.contains(&label))
    });
    all.function("siblings", &[Sort::Contraction, Tensor], Number, |a| Some(siblings(a)?.len()));
    all.function("sibling", &[Sort::Contraction, Tensor, Number], Tensor, |a| {
        Some(Val::Class(*siblings(a)?.get(a.index(2)?)?))
    });
    all.function("share", &[Sort::Contraction, Tensor, Tensor], Map, share);
}

/// The map that shows a factor, shaped like one side of the contraction of the last two arguments,
/// in the shape of another. The factor must not vary along a label that the other lacks.
fn carry(args: &Args<'_>, from: Side, to: Side) -> Option<IndexMap> {
    let (spec, factor) = (args.contraction(0)?, args.facts(1)?);
    let extents = spec.extents(args.shape(2)?, args.shape(3)?).ok().filter(|extents| !extents.contains(&0))?;
    let (from, to) = (from.labels(spec), to.labels(spec));
    let shape_of = |labels: &[usize]| labels.iter().map(|&label| extents[label]).collect::<Vec<_>>();
    let fits = |(axis, label): (usize, &usize)| to.contains(label) || extents[*label] == 1 || has(factor.dead, axis);
    if factor.shape() != shape_of(&from) || !from.iter().enumerate().all(fits) {
        return None;
    }
    let dense = row_major(factor.shape());
    let stride = |label| from.iter().position(|other| other == label).map_or(0, |axis| dense[axis]);
    let map = Strided { shape: shape_of(&to), strides: to.iter().map(stride).collect(), offset: 0 };
    IndexMap::strided(factor.shape(), map).ok()
}

/// The labels of a tensor whose transpose has these.
fn untransposed(args: &Args<'_>, labels: &[usize]) -> Option<Vec<usize>> {
    let order = permutation(args.map(1)?, args.shape(2)?).filter(|order| order.len() == labels.len())?;
    (0..order.len()).map(|axis| Some(labels[order.iter().position(|&other| other == axis)?])).collect()
}

/// The static values of the source program that a tensor is contracted with under these labels.
fn siblings(args: &Args<'_>) -> Option<Vec<Id>> {
    let (graph, spec, shared) = (args.graph, args.contraction(0)?, args.class(1)?);
    let consumers = Some(graph[shared].parents()).filter(|consumers| consumers.len() <= MAX_CONSUMERS)?;
    let contractions = consumers.map(|id| graph.id_to_node(id)).filter(|node| node.head() == Some(Head::Contract));
    let mut found: Vec<Id> = contractions
        .map(Language::children)
        .filter(|children| matches!(attr(graph, children[0]), Some(Attr::Contraction(other)) if **other == *spec))
        .filter(|children| graph.find(children[1]) == shared)
        .map(|children| graph.find(children[2]))
        .filter(|&other| graph[other].data.is_static && graph[other].data.novelty == 0)
        .collect();
    found.sort_unstable();
    found.dedup();
    Some(found)
}

/// The map that takes one sibling's part from the contraction with all of them, joined along the
/// result's last axis.
fn share(args: &Args<'_>) -> Option<IndexMap> {
    let (spec, all, own) = (args.contraction(0)?, siblings(args)?, args.class(2)?);
    let last = spec.rank.checked_sub(1)?;
    let axis = spec.right.iter().position(|&label| label == last)?;
    let width = |siblings: &[Id]| siblings.iter().map(|&id| args.graph[id].data.shape()[axis]).sum();
    let mut shape = spec.extents(args.shape(1)?, args.shape(2)?).ok()?[..spec.rank].to_vec();
    let count = std::mem::replace(&mut shape[last], width(&all));
    crate::TensorType::new(args.ty(1)?.dtype, &shape[..]).ok()?;
    IndexMap::slice(&shape, last, width(&all[..all.iter().position(|&id| id == own)?]), count, 1).ok()
}
