//! Access patterns: which tiles of a buffer a load or a store moves.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::BufferId;

/// A variable that a [`TileAddr`] can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LoopVar {
    /// The work item's coordinate along the last axis but one of the grid.
    ItemY,
    /// The work item's coordinate along the last axis of the grid.
    ItemX,
    /// The row of the sub-block, within one item.
    SubRow,
    /// The column of the sub-block, within one item.
    SubColumn,
    /// The work item's coordinate along this axis of a grid of more than two.
    Item(usize),
    /// A further counter within one item, whose range is this entry of [`Access::steps`].
    Step(usize),
}

/// A part of a tile's number that is an index read from data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IndirectTile {
    /// The buffer that the index is read from.
    pub buffer: BufferId,
    /// The index must be in `0..bound`, after a negative one has been counted from the end.
    pub bound: usize,
    /// The tiles that one step of the index moves by.
    pub stride: isize,
    /// The instruction of the stage that checks the index.
    pub check: usize,
}

impl IndirectTile {
    /// An index in `0..bound` read from `buffer`, each step of which moves by `stride` tiles.
    pub fn new(buffer: BufferId, bound: usize, stride: isize) -> Self {
        Self { buffer, bound, stride, check: 0 }
    }
}

/// The number of a tile: `base + Σ stride × variable`, plus an index read from data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TileAddr {
    /// The number where every variable is 0.
    pub base: isize,
    /// What one step of each variable adds.
    pub strides: Vec<(LoopVar, isize)>,
    /// The part that depends on data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indirect: Option<IndirectTile>,
}

/// A rectangle of tiles moved per step.
///
/// ```
/// use eggja::plan::{AccessPattern, LoopVar, TileAddr};
///
/// let strides = vec![(LoopVar::ItemY, 16), (LoopVar::ItemX, 4), (LoopVar::SubColumn, 2)];
/// let origin = TileAddr { base: 0, strides, indirect: None };
/// let pattern = AccessPattern { origin, block_h: 2, block_w: 2, stride_w: 1, stride_h: 8 };
/// assert_eq!(pattern.tiles_at((1, 1), (1, 2)), Some(vec![20, 21, 28, 29, 22, 23, 30, 31]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AccessPattern {
    /// The rectangle's first tile.
    pub origin: TileAddr,
    /// Its rows.
    pub block_h: usize,
    /// Its columns.
    pub block_w: usize,
    /// The distance in tiles between its columns.
    pub stride_w: usize,
    /// The distance in tiles between its rows.
    pub stride_h: usize,
}

impl AccessPattern {
    /// The number of tiles in the rectangle.
    pub fn block_tiles(&self) -> usize {
        self.block_h.saturating_mul(self.block_w)
    }

    /// The tiles of the item at `(y, x)`, which has `sub_blocks` rows and columns of rectangles:
    /// sub-blocks row by row, and within each, tiles row by row.
    ///
    /// It is `None` when the address is indirect, or uses any variable but the item's two
    /// coordinates and its two sub-block counters; and when a tile's number would be negative.
    pub fn tiles_at(&self, coord: (usize, usize), sub_blocks: (usize, usize)) -> Option<Vec<usize>> {
        let origin = |row: usize, column: usize| {
            self.origin.strides.iter().try_fold(self.origin.base, |sum, &(var, stride)| {
                let value = match var {
                    LoopVar::ItemY => coord.0,
                    LoopVar::ItemX => coord.1,
                    LoopVar::SubRow => row,
                    LoopVar::SubColumn => column,
                    LoopVar::Item(_) | LoopVar::Step(_) => return None,
                };
                sum.checked_add(isize::try_from(value).ok()?.checked_mul(stride)?)
            })
        };
        if self.origin.indirect.is_some() || origin(0, 0).is_none() {
            return None;
        }
        let cells = |rows: usize, columns: usize| (0..rows).flat_map(move |r| (0..columns).map(move |c| (r, c)));
        let mut tiles = Vec::new();
        for (row, column) in cells(sub_blocks.0, sub_blocks.1) {
            let first = usize::try_from(origin(row, column)?).ok()?;
            for (r, c) in cells(self.block_h, self.block_w) {
                tiles.push(
                    first.checked_add(r.checked_mul(self.stride_h)?)?.checked_add(c.checked_mul(self.stride_w)?)?,
                );
            }
        }
        Some(tiles)
    }
}

/// The tiles that one load or store of a launch touches, for each of a range of work items.
///
/// Where a halo or a ragged edge would take a pattern outside its buffer, the items at that edge
/// have an access of their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Access {
    /// The stage of the kernel.
    pub stage: usize,
    /// The instruction of the stage that loads, or `None` for the stage's store.
    pub load: Option<usize>,
    /// The buffer. For a local, each worker touches its own instance.
    pub buffer: BufferId,
    /// The items that this applies to: a range along each axis of the grid.
    pub items: Vec<Range<usize>>,
    /// The tiles moved per step.
    pub pattern: AccessPattern,
    /// The ranges of [`LoopVar::SubRow`] and [`LoopVar::SubColumn`].
    pub sub_blocks: (usize, usize),
    /// The range of each [`LoopVar::Step`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<usize>,
    /// Whether the read has no affine cover, so that the pattern names the whole buffer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inexact: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> AccessPattern {
        let strides = vec![(LoopVar::ItemY, 16), (LoopVar::ItemX, 4), (LoopVar::SubColumn, 2)];
        let origin = TileAddr { base: 0, strides, indirect: None };
        AccessPattern { origin, block_h: 2, block_w: 2, stride_w: 1, stride_h: 8 }
    }

    #[test]
    fn tiles_come_sub_block_by_sub_block() {
        assert_eq!(example().block_tiles(), 4);
        assert_eq!(example().tiles_at((1, 1), (1, 2)), Some(vec![20, 21, 28, 29, 22, 23, 30, 31]));
    }

    #[test]
    fn an_indirect_address_has_no_list_of_tiles() {
        let mut pattern = example();
        pattern.origin.indirect = Some(IndirectTile::new(BufferId(0), 10, 8));
        assert_eq!(pattern.tiles_at((1, 1), (1, 2)), None);
    }

    #[test]
    fn another_variable_leaves_no_list_of_tiles() {
        for var in [LoopVar::Step(0), LoopVar::Item(0)] {
            let mut pattern = example();
            pattern.origin.strides.push((var, 1));
            assert_eq!(pattern.tiles_at((1, 1), (1, 2)), None);
        }
    }

    #[test]
    fn strides_may_be_negative_but_tiles_may_not() {
        let origin = TileAddr { base: 3, strides: vec![(LoopVar::ItemX, -1)], indirect: None };
        let pattern = AccessPattern { origin, block_h: 1, block_w: 1, stride_w: 1, stride_h: 0 };
        assert_eq!(pattern.tiles_at((0, 2), (1, 1)), Some(vec![1]));
        assert_eq!(pattern.tiles_at((0, 4), (1, 1)), None);
    }
}
