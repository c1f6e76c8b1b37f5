//! Reading plain lengths as sizes, so that an importer's operators need no ranged form of their own.
//!
//! An operator reads its operands' shapes as numbers, which are those of an example, and hands them back to the
//! builder. A number that a ranged axis of its operands has in the example is taken to be that axis' size. This
//! is a guess, so whoever turns it on must build twice, with different examples, and get one program.

use super::{Size, Walk};
use crate::Result;
use crate::error::bail;
use crate::ir::index::{Index, Var};
use crate::ir::{Builder, IndexMap, Value};

/// The sizes that numbers stand for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guesses(Option<Vec<(usize, Size)>>);

impl Guesses {
    pub fn is_off(&self) -> bool {
        self.0.is_none()
    }

    /// Adds each axis of `shape`, and each product of neighbouring axes.
    pub(super) fn learn(&mut self, shape: &[Size], examples: &[i64]) {
        let Some(known) = &mut self.0 else { return };
        let runs = (1..=shape.len()).flat_map(|length| shape.windows(length));
        for size in runs.filter_map(Size::of_all) {
            let example = size.at(examples).max(0) as usize;
            if example > 1 && known.iter().all(|(other, _)| *other != example) {
                known.push((example, size));
            }
        }
    }

    pub(super) fn size(&self, number: usize) -> Size {
        let known = self.0.iter().flatten().find(|(example, _)| *example == number);
        known.map_or(number.into(), |(_, size)| size.clone())
    }
}

impl Builder {
    /// From now on, takes numbers for the sizes of these `operands`, and of what is made from them.
    pub(crate) fn guess_from(&mut self, operands: &[Value]) {
        let is_ranged = operands.iter().any(|&operand| self.is_ranged(operand));
        self.guesses = Guesses(is_ranged.then(Vec::new));
        for &operand in operands.iter().filter(|_| is_ranged) {
            self.guesses.learn(&self.program.sizes(operand), &self.examples);
        }
    }

    /// The ranged size that `number` stands for, if it is one.
    pub(in crate::ir) fn guessed(&self, number: f64) -> Option<Size> {
        let is_whole = !self.guesses.is_off() && number.fract() == 0.0 && number > 1.0;
        is_whole.then(|| self.guesses.size(number as usize)).filter(Size::is_ranged)
    }

    /// The view through `map`, which was made for the example, for all sizes.
    pub(in crate::ir) fn lifted_view(&mut self, x: Value, map: &IndexMap) -> Result<Value> {
        let (shape, source) = (self.lifted(map.shape()), self.shape(x)?);
        if map.contiguous() == Some(0) && Size::of_all(&shape) == Size::of_all(&self.sizes(x)?) {
            return self.sized_reshape(x, &shape);
        }
        let coordinates = map.coordinates(&Index::loops(0, map.shape()), &source);
        if self.guesses.is_off() || !coordinates.iter().all(Index::is_affine) {
            bail!(Unsupported, "a view by strides cannot be taken of {}", self.show(&self.sizes(x)?));
        }
        let walk = |at: &Index| {
            let steps = (0..shape.len() as u32).map(|axis| at.stride(Var::Loop(axis)).unwrap_or(0));
            Walk { start: at.constant, steps: steps.collect() }
        };
        self.walk(x, coordinates.iter().map(walk).collect(), &shape)
    }
}
