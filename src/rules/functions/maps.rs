//! The index maps of views. Index arithmetic is normalized here, because as rewrites it explodes.

use super::Functions;
use crate::ir::{DType, IndexMap, Strided, TensorType, row_major};
use crate::rules::analysis::Facts;
use crate::rules::attr::Sort::{List, Map, Tensor};
use crate::rules::geometry::has;

/// The most layers of a composed map, which bounds the size of index expressions.
const MAX_LAYERS: usize = 3;

pub(super) fn define(all: &mut Functions) {
    all.function("compose", &[Map, Map], Map, |a| {
        let (inner, outer) = (a.map(0)?, a.map(1)?);
        outer.check(inner.shape()).ok()?;
        Some(inner.then(outer)).filter(|map| map.layers().len() <= MAX_LAYERS)
    });
    all.function("map-shape", &[Map], List, |a| Some(a.map(0)?.shape().to_vec()));
    all.function("along", &[List; 3], Map, |a| along(a.list(0)?, a.list(1)?, a.list(2)?));
    all.guard("identity", &[Map, Tensor], |a| Some(a.map(0)?.is_identity(a.shape(1)?)));
    all.guard("contiguous", &[Map], |a| Some(a.map(0)?.contiguous().is_some()));
    all.guard("enlarges", &[Map, Tensor], |a| Some(a.map(0)?.shape().iter().product::<usize>() > a.ty(1)?.elements()));
    all.function("drop-dead-axes", &[Tensor], Map, |a| {
        let (facts, dense) = (a.facts(0)?, row_major(a.shape(0)?));
        let (shape, strides) = live_axes(facts).map(|axis| (facts.shape()[axis], dense[axis])).unzip();
        IndexMap::strided(facts.shape(), Strided { shape, strides, offset: 0 }).ok()
    });
    all.function("restore-dead-axes", &[Tensor], Map, |a| {
        let facts = a.facts(0)?;
        let small: Vec<usize> = live_axes(facts).map(|axis| facts.shape()[axis]).collect();
        let mut strides = vec![0; facts.shape().len()];
        live_axes(facts).zip(row_major(&small)).for_each(|(axis, stride)| strides[axis] = stride);
        IndexMap::strided(&small, Strided { shape: facts.shape().to_vec(), strides, offset: 0 }).ok()
    });
}

/// The map to `shape` whose axes run along these `axes` of the source. One that the source lacks repeats it.
fn along(axes: &[usize], shape: &[usize], source: &[usize]) -> Option<IndexMap> {
    let dense = row_major(&TensorType::new(DType::Bool, source).ok()?.shape);
    let fits = |(at, &axis): (usize, &usize)| {
        source.get(axis).is_none_or(|&extent| shape[at] <= extent && !axes[..at].contains(&axis))
    };
    if axes.len() != shape.len() || !axes.iter().enumerate().all(fits) {
        return None;
    }
    let strides = axes.iter().map(|&axis| dense.get(axis).copied().unwrap_or(0)).collect();
    IndexMap::strided(source, Strided { shape: shape.to_vec(), strides, offset: 0 }).ok()
}

fn live_axes(facts: &Facts) -> impl Iterator<Item = usize> {
    (0..facts.shape().len()).filter(|&axis| !has(facts.dead, axis))
}
