//! Reading an [`Access`] back as the elements that it names, for the verifier and the engine.
//!
//! Nothing here trusts the pattern: one that is not a box of tiles inside its buffer names nothing.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Access, LoopVar};

/// A range of elements along each axis.
pub(crate) type Region = SmallVec<[Range<i64>; 4]>;

/// A buffer cut into tiles.
pub(crate) struct Tiling<'a> {
    shape: &'a [usize],
    tile: &'a [usize],
    /// The tiles along each axis.
    pub counts: SmallVec<[usize; 4]>,
    /// What one tile along each axis adds to a tile's number.
    pub strides: SmallVec<[usize; 4]>,
}

impl<'a> Tiling<'a> {
    /// The tile has the shape's rank, and no side of 0.
    pub fn new(shape: &'a [usize], tile: &'a [usize]) -> Self {
        let counts: SmallVec<[usize; 4]> =
            shape.iter().zip(tile).map(|(extent, &tile)| extent.div_ceil(tile)).collect();
        let strides = (0..counts.len()).map(|axis| counts[axis + 1..].iter().product()).collect();
        Self { shape, tile, counts, strides }
    }

    /// How many tiles along each axis one item's steps of `access` move together.
    pub fn sides(&self, access: &Access) -> Option<SmallVec<[usize; 4]>> {
        let pattern = &access.pattern;
        let counters = [(LoopVar::SubRow, access.sub_blocks.0), (LoopVar::SubColumn, access.sub_blocks.1)];
        let counters = counters.into_iter().chain((0..).map(LoopVar::Step).zip(access.steps.iter().copied()));
        let counted = counters.map(|(counter, count)| (count, stride(access, counter)));
        let block = [(pattern.block_h, pattern.stride_h as i128), (pattern.block_w, pattern.stride_w as i128)];
        let mut sides = smallvec![1; self.counts.len()];
        for (count, stride) in block.into_iter().chain(counted).filter(|&(count, _)| count != 1) {
            let fits = |&axis: &usize| {
                self.strides[axis] as i128 == stride && sides[axis] == 1 && (1..=self.counts[axis]).contains(&count)
            };
            let axis = (0..self.counts.len()).find(fits)?;
            sides[axis] = count;
        }
        Some(sides)
    }

    /// The elements that `access`, which has these `sides`, names for an item and an index read from data.
    pub fn region(&self, access: &Access, sides: &[usize], item: &[i64], data: i64) -> Option<Region> {
        let origin = &access.pattern.origin;
        let mut first = origin.base as i128 + origin.indirect.as_ref().map_or(0, |at| at.stride as i128 * data as i128);
        for &(var, stride) in &origin.strides {
            let axis = match var {
                LoopVar::ItemX => item.len().checked_sub(1)?,
                LoopVar::ItemY => item.len().checked_sub(2)?,
                LoopVar::Item(axis) => axis,
                LoopVar::SubRow | LoopVar::SubColumn | LoopVar::Step(_) => continue,
            };
            first = first.checked_add(i128::from(*item.get(axis)?) * stride as i128)?;
        }
        let (mut rest, mut region) = (usize::try_from(first).ok()?, Region::new());
        for (axis, side) in sides.iter().enumerate() {
            let start = rest.checked_div(self.strides[axis])?;
            let end = start.checked_add(*side).filter(|&end| end <= self.counts[axis])?;
            rest %= self.strides[axis];
            region.push((start * self.tile[axis]) as i64..(end * self.tile[axis]).min(self.shape[axis]) as i64);
        }
        (rest == 0).then_some(region)
    }
}

fn stride(access: &Access, var: LoopVar) -> i128 {
    access.pattern.origin.strides.iter().filter(|(other, _)| *other == var).map(|&(_, stride)| stride as i128).sum()
}

impl Access {
    /// Whether it applies to the item at these coordinates.
    pub(crate) fn applies_to(&self, item: &[i64]) -> bool {
        self.items.iter().zip(item).all(|(range, &at)| range.contains(&(at as usize)))
    }
}
