//! The axes of reductions, and views moved through them.

use super::Functions;
use crate::ir::index::{Index, Var};
use crate::ir::{IndexMap, Strided, row_major};
use crate::rules::attr::Sort::{List, Map, Number, Tensor};
use crate::rules::geometry::has;
use crate::rules::value::Args;

/// The most rows that one long axis is cut into.
const MAX_ROWS: usize = 64;

pub(super) fn define(all: &mut Functions) {
    all.guard("dead-along", &[List, Tensor], |a| {
        let facts = a.facts(1)?;
        Some(a.list(0)?.iter().all(|&axis| facts.shape().get(axis).is_some_and(|&n| n == 1 || has(facts.dead, axis))))
    });
    all.function("span", &[List, Tensor], Number, |a| {
        let shape = a.shape(1)?;
        a.list(0)?.iter().try_fold(1usize, |product, &axis| product.checked_mul(*shape.get(axis)?))
    });
    all.function("first-along", &[List, Tensor], Map, |a| {
        let (axes, source) = (a.list(0)?, a.shape(1)?);
        let kept = source.iter().copied().zip(row_major(source)).enumerate().filter(|(axis, _)| !axes.contains(axis));
        let (shape, strides) = kept.map(|(_, step)| step).unzip();
        IndexMap::strided(source, Strided { shape, strides, offset: 0 }).ok()
    });
    all.function("join-axes", &[List, List], List, |a| {
        let (first, then) = (a.list(0)?, a.list(1)?);
        let left: Vec<usize> = (0..crate::limits::MAX_RANK).filter(|axis| !first.contains(axis)).collect();
        let mut axes: Vec<usize> = then.iter().map(|&axis| left.get(axis).copied()).collect::<Option<_>>()?;
        axes.extend(first);
        axes.sort_unstable();
        Some(axes)
    });
    all.function("first-axis", &[List, Tensor], List, |a| Some(vec![later_axes(a)?.0]));
    all.function("later-axes", &[List, Tensor], List, |a| Some(later_axes(a)?.1));
    all.function("as-rows", &[List, Tensor], Map, |a| Some(as_rows(a)?.0));
    all.function("row-axes", &[List, Tensor], List, |a| Some(as_rows(a)?.1));
    all.function("axes-beneath", &[List, Map, Tensor], List, |a| Some(beneath(a)?.0));
    all.function("map-above", &[List, Map, Tensor], Map, |a| Some(beneath(a)?.1));
}

/// The folded axes that have more than one element.
fn long_axes(args: &Args<'_>) -> Option<Vec<usize>> {
    let (axes, shape) = (args.list(0)?, args.shape(1)?);
    Some(axes.iter().copied().filter(|&axis| shape.get(axis).is_some_and(|&extent| extent > 1)).collect())
}

/// For a fold of several long axes: where the first is once the others are folded, and those others.
fn later_axes(args: &Args<'_>) -> Option<(usize, Vec<usize>)> {
    let &[first, _, ..] = &long_axes(args)?[..] else { return None };
    let others: Vec<usize> = args.list(0)?.iter().copied().filter(|&axis| axis != first).collect();
    Some((first - others.iter().filter(|&&axis| axis < first).count(), others))
}

/// For a fold of one long axis: the view that cuts it into equal rows, and the axes to fold of that.
fn as_rows(args: &Args<'_>) -> Option<(IndexMap, Vec<usize>)> {
    let (&[long], source) = (&long_axes(args)?[..], args.shape(1)?) else { return None };
    let rows = (2..=MAX_ROWS.min(source[long] / 2)).rev().find(|&rows| source[long].is_multiple_of(rows))?;
    let shape = [&source[..long], &[rows, source[long] / rows], &source[long + 1..]].concat();
    let moved = args.list(0)?.iter().map(|&axis| axis + usize::from(axis >= long));
    let mut axes: Vec<usize> = moved.chain([long]).collect();
    axes.sort_unstable();
    (shape.len() <= crate::limits::MAX_RANK).then_some(())?;
    Some((IndexMap::strided(source, Strided { strides: row_major(&shape), shape, offset: 0 }).ok()?, axes))
}

/// For a fold of some axes of a view, where each is one whole axis of the source: those axes of the
/// source, and the view of their fold that equals it.
fn beneath(args: &Args<'_>) -> Option<(Vec<usize>, IndexMap)> {
    let (axes, map, source) = (args.list(0)?, args.map(1)?, args.shape(2)?);
    if map.shape().contains(&0) || map.check(source).is_err() {
        return None;
    }
    let at = Index::loops(0, map.shape());
    let coordinates = map.coordinates(&at, source);
    let mut folded = Vec::new();
    for &axis in axes.iter().filter(|&&axis| map.shape().get(axis) != Some(&1)) {
        let mut users = (0..source.len()).filter(|&other| coordinates[other].uses(Var::Loop(axis as u32)));
        let only = users.next().filter(|_| users.next().is_none())?;
        folded.push(Some(only).filter(|_| coordinates[only] == at[axis] && source[only] == map.shape()[axis])?);
    }
    folded.sort_unstable();
    let kept = (0..source.len()).filter(|axis| !folded.contains(axis));
    let (small, kept): (Vec<usize>, Vec<Index>) = kept.map(|axis| (source[axis], coordinates[axis].clone())).unzip();
    let position = Index::flatten(&kept, &row_major(&small));
    let shown = (0..at.len()).filter(|axis| !axes.contains(axis));
    let steps = shown.map(|axis| Some((map.shape()[axis], position.stride(Var::Loop(axis as u32))?)));
    let (shape, strides) = steps.collect::<Option<_>>()?;
    let above = IndexMap::strided(&small, Strided { shape, strides, offset: position.constant }).ok()?;
    (!folded.is_empty() && position.is_affine()).then_some((folded, above))
}
