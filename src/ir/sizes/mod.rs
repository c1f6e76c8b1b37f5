//! Sizes that are known only when a program runs.
//!
//! A *ranged* program has dimensions with a least and a greatest value, and axes whose lengths are [`Size`]s
//! over them. Nothing after this module sees one. [`Program::at`] makes it a static program for one point of
//! the ranges, and [`Program::padded`] a static program for all of them: there every tensor has room for its
//! greatest size, the dimensions are one more input, and masks keep what lies beyond a size out of the results.
//! So rules and selection need not know of sizes, and a plan skips masked work only as an optimization.

mod boundary;
mod build;
mod guess;
mod infer;
mod layout;
mod operations;
mod padded;
mod size;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub(crate) use boundary::{Boundary, close_up, copy_corner};
pub(crate) use build::too_intricate;
pub(crate) use guess::Guesses;
use serde::{Deserialize, Serialize};
pub use size::Size;

use super::limits::MAX_ELEMENTS;
use super::{Program, Value};
use crate::Result;
use crate::error::{bail, ensure};

/// A dimension that takes any value of a range when the program runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dim {
    /// Its name.
    pub name: String,
    /// Its least value.
    pub low: usize,
    /// Its greatest value.
    pub high: usize,
}

impl Dim {
    pub(crate) fn new(name: &str, range: RangeInclusive<usize>) -> Result<Self> {
        let (low, high) = range.into_inner();
        ensure!(low <= high, "the range {low}..{high} of `{name}` is empty");
        if high > MAX_ELEMENTS {
            bail!(Limit, "the range {low}..{high} of `{name}` is over the limit of {MAX_ELEMENTS} elements");
        }
        Ok(Self { name: name.into(), low, high })
    }

    /// How far its greatest value is above its least.
    pub(crate) fn span(&self) -> i64 {
        (self.high - self.low) as i64
    }
}

/// An operation whose attributes depend on sizes. Its result's shape is in [`Ranges::shapes`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SizedOp {
    /// The size, as an `i64` of rank 0.
    Number(Size),
    /// `0..n` as `i64`.
    Iota,
    Reshape,
    /// Along an axis, elements from `start` on, `step` apart.
    Slice {
        axis: usize,
        start: Size,
        step: i64,
    },
    /// A view that gives each axis of its operand a start, and a step for each axis of the result.
    /// Transposes, broadcasts, diagonals and sliding windows are of this kind.
    Walk(Vec<Walk>),
}

/// How one coordinate of a view's operand follows from those of the view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Walk {
    pub start: i64,
    pub steps: Vec<i64>,
}

impl Walk {
    /// It follows `axis` of a view of `rank`, or with none stays at 0.
    pub fn along(axis: Option<usize>, rank: usize) -> Self {
        Self { start: 0, steps: (0..rank).map(|other| i64::from(Some(other) == axis)).collect() }
    }

    /// The axis of the view that it equals, if there is one.
    pub fn follows(&self) -> Option<usize> {
        let axis = self.steps.iter().position(|&step| step != 0)?;
        (*self == Self::along(Some(axis), self.steps.len())).then_some(axis)
    }
}

/// What a program has of run-time sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges {
    pub dims: Vec<Dim>,
    /// The shape of each value that has a ranged axis.
    pub shapes: BTreeMap<Value, Vec<Size>>,
    /// In a padded program, which has none of the above: how its inputs and outputs stand for the caller's.
    pub boundary: Option<Boundary>,
}

impl Program {
    /// The dimensions that are known only when it runs. Its types give each axis its greatest length.
    pub fn dims(&self) -> &[Dim] {
        &self.ranges.dims
    }

    pub(crate) fn is_ranged(&self) -> bool {
        !self.ranges.dims.is_empty()
    }

    /// The shape of `value`.
    pub(crate) fn sizes(&self, value: Value) -> Vec<Size> {
        match self.ranges.shapes.get(&value) {
            Some(shape) => shape.clone(),
            None => fixed(&self.node(value).ty.shape),
        }
    }
}

/// A static shape as sizes.
pub(crate) fn fixed(shape: &[usize]) -> Vec<Size> {
    shape.iter().copied().map(Size::from).collect()
}

/// A shape as messages give it.
pub(crate) fn show(shape: &[Size], dims: &[Dim]) -> String {
    format!("[{}]", Vec::from_iter(shape.iter().map(|size| size.show(dims))).join(", "))
}
