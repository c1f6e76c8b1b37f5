//! The shapes of the primitives' results, where an operand has a ranged axis.

use super::build::too_intricate;
use super::{Size, show};
use crate::error::bail;
use crate::ir::{Builder, Op, Value};
use crate::{Error, Result};

impl Builder {
    /// The shape of `op`. Its operands' ranks and element types must have been checked.
    pub(in crate::ir) fn infer_sizes(&mut self, op: &Op, args: &[Value]) -> Result<Vec<Size>> {
        let shapes = Vec::from_iter(args.iter().map(|&arg| self.program.sizes(arg)));
        let mut result = shapes[0].clone();
        let gathered = |axis: usize| [&shapes[0][..axis], &shapes[1], &shapes[0][axis + 1..]].concat();
        match op {
            Op::Pad(padding) => {
                for (size, (before, after)) in result.iter_mut().zip(&padding.edges) {
                    *size = size.plus(&(before + after).into()).ok_or_else(too_intricate)?;
                }
            }
            &Op::Concat(axis) => {
                result[axis] = shapes[1][axis].clone();
                self.require_equal(op.name(), &result, &shapes[1])?;
                result[axis] = shapes[0][axis].plus(&shapes[1][axis]).ok_or_else(too_intricate)?;
            }
            &Op::Gather(axis) => result = gathered(axis),
            &Op::Update { axis, .. } => self.require_equal(op.name(), &gathered(axis), &shapes[2])?,
            Op::Reduce(_, axes) => axes.iter().rev().for_each(|&axis| drop(result.remove(axis))),
            &Op::ArgReduce { axis, .. } => {
                if result.remove(axis).bounds().0 == 0 {
                    bail!(Invalid, "axis {axis} of {} may be empty, so it has no extreme", self.show(&shapes[0]));
                }
            }
            Op::Contract(spec) => {
                let labelled = || spec.left.iter().zip(&shapes[0]).chain(spec.right.iter().zip(&shapes[1]));
                let size = |label: usize| labelled().find(|pair| *pair.0 == label).map(|pair| pair.1.clone());
                self.require_equal(op.name(), &Vec::from_iter(spec.right.iter().filter_map(|&l| size(l))), &shapes[1])?;
                result = (0..spec.rank).filter_map(size).collect();
            }
            _ => shapes[1..].iter().try_for_each(|shape| self.require_equal(op.name(), &result, shape))?,
        }
        Ok(result)
    }

    /// Refuses two shapes of one rank that may differ.
    pub(crate) fn require_equal(&mut self, what: &str, a: &[Size], b: &[Size]) -> Result<()> {
        let Some((one, other)) = a.iter().zip(b).find(|(one, other)| one != other) else { return Ok(()) };
        self.note_mismatch(one, other);
        let [a, b] = [a, b].map(|shape| show(shape, self.program.dims()));
        Err(Error::invalid(format!("`{what}` needs the shapes {a} and {b} to be equal, but they may differ")))
    }

    /// The shape that all of `shapes` broadcast to. A ranged axis is never repeated, even where it may be 1.
    pub(crate) fn common_sizes(&mut self, shapes: &[Vec<Size>]) -> Result<Vec<Size>> {
        let mut common = vec![Size::from(1); shapes.iter().map(Vec::len).max().unwrap_or(0)];
        for shape in shapes {
            for (wide, size) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if wide.fixed() == Some(1) {
                    *wide = size.clone();
                } else if size.fixed() != Some(1) && size != wide {
                    self.note_mismatch(wide, size);
                    let shown = Vec::from_iter(shapes.iter().map(|shape| self.show(shape)));
                    bail!(Invalid, "the shapes [{}] do not broadcast", shown.join(", "));
                }
            }
        }
        Ok(common)
    }
}
