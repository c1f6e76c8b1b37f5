//! Index maps: the payload of the one `view` node.
//!
//! A map is a stack of strided maps. The first addresses the source's row-major elements, and each
//! later one those of the layer before. Composition merges layers whenever the result is strided.

use super::index::{Index, Var};
use super::tensor::{check_shape, row_major};
use crate::Result;
use crate::error::ensure;

/// Element `i` of the result is element `offset + Σ i × stride` of what lies beneath.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Strided {
    pub shape: Vec<usize>,
    pub strides: Vec<i64>,
    pub offset: i64,
}

impl Strided {
    /// The identity on `shape`, which is also the reshape to it.
    pub fn dense(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), strides: row_major(shape), offset: 0 }.normalized()
    }

    fn normalized(mut self) -> Self {
        let empty = self.shape.contains(&0);
        for (stride, &extent) in self.strides.iter_mut().zip(&self.shape) {
            if extent == 1 || empty {
                *stride = 0;
            }
        }
        if empty {
            self.offset = 0;
        }
        self
    }

    fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    fn position(&self, at: &[Index]) -> Index {
        Index::flatten(at, &self.strides).offset(self.offset)
    }

    /// Refuses a map that reaches outside `available` elements.
    fn check(&self, available: usize) -> Result<()> {
        check_shape(&self.shape)?;
        ensure!(self.strides.len() == self.shape.len(), "a view needs one stride for each axis");
        let spans = self.shape.iter().zip(&self.strides).map(|(&n, &stride)| (n as i128 - 1) * i128::from(stride));
        let least = i128::from(self.offset) + spans.clone().map(|span| span.min(0)).sum::<i128>();
        let most = i128::from(self.offset) + spans.map(|span| span.max(0)).sum::<i128>();
        ensure!(
            self.elements() == 0 || (0 <= least && most < available as i128),
            "the view reaches elements {least} to {most} of a tensor that has {available}"
        );
        Ok(())
    }

    /// The one strided map that equals `outer` on top of `self`, if there is one.
    fn merged(&self, outer: &Self) -> Option<Self> {
        if outer.elements() == 0 {
            return Some(outer.clone());
        }
        let position = self.position(&outer.position(&Index::loops(0, &outer.shape)).unflatten(&self.shape));
        let strides =
            (0..outer.shape.len()).map(|axis| position.stride(Var::Loop(axis as u32))).collect::<Option<_>>()?;
        Some(Self { shape: outer.shape.clone(), strides, offset: position.constant })
    }
}

/// Where each element of a view comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct IndexMap {
    layers: Vec<Strided>,
}

impl IndexMap {
    /// One strided map over a tensor of shape `source`.
    pub fn strided(source: &[usize], map: Strided) -> Result<Self> {
        map.check(source.iter().product())?;
        Ok(Self { layers: vec![map.normalized()] })
    }

    pub fn reshape(source: &[usize], shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let same = source.iter().product::<usize>() == shape.iter().product::<usize>();
        ensure!(same, "cannot reshape {source:?} to {shape:?}: the element counts differ");
        Self::strided(source, Strided::dense(shape))
    }

    /// Axis `i` of the result is axis `order[i]` of the source.
    pub fn permute(source: &[usize], order: &[usize]) -> Result<Self> {
        let complete = order.len() == source.len() && (0..source.len()).all(|axis| order.contains(&axis));
        ensure!(complete, "{order:?} is not a permutation of the axes of {source:?}");
        let dense = row_major(source);
        let (shape, strides) = order.iter().map(|&axis| (source[axis], dense[axis])).unzip();
        Self::strided(source, Strided { shape, strides, offset: 0 })
    }

    /// NumPy's broadcast: the source's axes line up with the last of `shape`.
    pub fn broadcast(source: &[usize], shape: &[usize]) -> Result<Self> {
        let fits = source.len() <= shape.len()
            && source.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        ensure!(fits, "cannot broadcast {source:?} to {shape:?}");
        let mut strides = vec![0; shape.len() - source.len()];
        strides.extend(Strided::dense(source).strides);
        Self::strided(source, Strided { shape: shape.to_vec(), strides, offset: 0 })
    }

    /// Along `axis`, `count` elements from `start` on, `step` apart.
    pub fn slice(source: &[usize], axis: usize, start: usize, count: usize, step: i64) -> Result<Self> {
        ensure!(axis < source.len(), "axis {axis} is out of range for {source:?}");
        let last = start as i128 + (count as i128 - 1).saturating_mul(step.into());
        let inside = count == 0 || (start < source[axis] && (0..source[axis] as i128).contains(&last));
        ensure!(inside, "{count} elements from {start} by {step} do not fit axis {axis} of {source:?}");
        let mut map = Strided { shape: source.to_vec(), strides: row_major(source), offset: 0 };
        map.shape[axis] = count;
        map.offset = if count > 0 { start as i64 * map.strides[axis] } else { 0 };
        map.strides[axis] *= if count > 1 { step } else { 0 };
        Self::strided(source, map)
    }

    /// The map that views through `self` and then through `outer`.
    pub fn then(&self, outer: &Self) -> Self {
        let mut layers = self.layers.clone();
        for layer in &outer.layers {
            let mut top = layer.clone();
            while let Some(merged) = layers.last().and_then(|below| below.merged(&top)) {
                layers.pop();
                top = merged;
            }
            layers.push(top);
        }
        Self { layers }
    }

    /// The layers, from the source up. There is at least one.
    pub fn layers(&self) -> &[Strided] {
        &self.layers
    }

    fn top(&self) -> &Strided {
        &self.layers[self.layers.len() - 1]
    }

    /// The shape of the view.
    pub fn shape(&self) -> &[usize] {
        &self.top().shape
    }

    /// Refuses a source that the map reaches outside of.
    pub fn check(&self, source: &[usize]) -> Result<()> {
        self.layers[0].check(source.iter().product())
    }

    pub fn is_identity(&self, source: &[usize]) -> bool {
        self.shape() == source && self.contiguous() == Some(0)
    }

    /// The offset of the view, if it is one unbroken run of the source's elements in order.
    pub fn contiguous(&self) -> Option<usize> {
        let [only] = &self.layers[..] else { return None };
        (only.strides == Strided::dense(&only.shape).strides).then_some(only.offset as usize)
    }

    /// The source's row-major position of the view's element `at`.
    pub fn position(&self, at: &[Index]) -> Index {
        let below = self.layers.iter().rev().skip(1);
        below.fold(self.top().position(at), |position, layer| layer.position(&position.unflatten(&layer.shape)))
    }

    /// The coordinates in `source` of the view's element `at`.
    pub fn coordinates(&self, at: &[Index], source: &[usize]) -> Vec<Index> {
        self.position(at).unflatten(source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inverse_permutations_cancel() {
        let there = IndexMap::permute(&[2, 3, 4], &[2, 0, 1]).unwrap();
        assert!(there.then(&IndexMap::permute(&[4, 2, 3], &[1, 2, 0]).unwrap()).is_identity(&[2, 3, 4]));
    }

    #[test]
    fn flattening_a_transpose_takes_two_layers_until_it_is_undone() {
        let flat = IndexMap::permute(&[2, 3], &[1, 0]).unwrap().then(&IndexMap::reshape(&[3, 2], &[6]).unwrap());
        assert_eq!(flat.layers().len(), 2);
        assert_eq!(flat.then(&IndexMap::reshape(&[6], &[3, 2]).unwrap()).layers().len(), 1);
    }
}
