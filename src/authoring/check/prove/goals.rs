//! What would make a case a counterexample.

use super::case::{Outcome, Sides};
use super::elements::{Elements, Likeness};
use super::formula::{Expr, Sort};
use super::read::{Read, Reader, indices};
use super::tensor::Tensor;
use crate::ir::Op;
use crate::rules::FloatTier;

/// The most elements of a tensor of known shape that are taken one by one.
const MAX_LISTED: usize = 256;

/// A way for a rule to be wrong.
pub(super) enum Fault {
    /// The sides have different types.
    Type,
    /// The sides differ at this index.
    Value(Vec<Expr>),
    /// The `gather` or `update` of the right side with this number has an invalid index at this index.
    Index(usize, Vec<Expr>),
}

/// When a fault occurs, and the elements of variables that this depends on.
pub(super) struct Goal {
    pub occurs: Expr,
    pub reads: Vec<Read>,
}

/// The indices of a `gather` or an `update`.
fn index_operand(tensor: &Tensor) -> Option<&Tensor> {
    if let (Op::Gather(_) | Op::Update { .. }, [_, indices, ..]) = tensor.plain()? { Some(indices) } else { None }
}

impl Sides {
    /// All the ways to be wrong. Those after the first need the types to agree.
    pub fn faults(&self, elements: &Elements<'_>) -> Vec<Fault> {
        let f = elements.f;
        let every_index = |shape: &[Expr]| match f.known_counts(shape) {
            Some(known) if known.iter().map(|&n| n as f64).product::<f64>() <= MAX_LISTED as f64 => indices(f, &known),
            _ => vec![shape.iter().map(|_| f.free(Sort::Int)).collect()],
        };
        let mut faults = vec![Fault::Type];
        if self.left.dtype == self.right.dtype && self.left.shape.len() == self.right.shape.len() {
            for (number, part) in self.right.parts().iter().enumerate().filter(|(_, part)| !part.on_left) {
                let places = index_operand(part).map(|indices| every_index(&indices.shape)).unwrap_or_default();
                faults.extend(places.into_iter().map(|at| Fault::Index(number, at)));
            }
            faults.extend(every_index(&self.left.shape).into_iter().map(Fault::Value));
        }
        faults
    }

    /// The goal of `fault`. What it takes for granted becomes facts of the formula.
    pub fn goal(&self, fault: &Fault, tier: FloatTier, elements: &Elements<'_>) -> Outcome<Goal> {
        let (f, left_parts) = (elements.f, self.left.parts());
        let contracts = left_parts.iter().any(|part| matches!(part.plain(), Some((Op::Contract(_), _))));
        let likeness = match tier {
            FloatTier::Exact => Likeness::Identical,
            _ if contracts => Likeness::EqualIfFinite,
            _ => Likeness::Equal,
        };
        let mut reader = Reader::new(elements, likeness, tier == FloatTier::Fast);
        let same_shape = f.all_equal(&self.left.shape, &self.right.shape);
        let occurs = match fault {
            Fault::Type => f.not(f.and([f.truth(self.left.dtype == self.right.dtype), same_shape])),
            Fault::Value(index) => {
                f.assume(same_shape);
                f.assume(f.within(index, &self.left.shape));
                let [left, right] =
                    reader.both(|reader, side| reader.element([&self.left, &self.right][side], index), 0)?;
                let excused = if tier == FloatTier::Fast { f.not(elements.is_finite(left)) } else { f.truth(false) };
                f.not(f.or([excused, elements.alike(left, right, likeness)]))
            }
            Fault::Index(number, at) => {
                for part in &left_parts {
                    let Some(shape) = index_operand(part).map(|indices| &indices.shape) else { continue };
                    let listed = f.known_counts(shape).map(|known| indices(f, &known));
                    for at in listed.unwrap_or_else(|| vec![at.clone()]).iter().filter(|at| at.len() == shape.len()) {
                        reader.position(part, at)?;
                    }
                }
                let part = &self.right.parts()[*number];
                let inside = index_operand(part).map_or(f.truth(false), |indices| f.within(at, &indices.shape));
                f.and([inside, f.not(reader.position(part, at)?.1)])
            }
        };
        Ok(Goal { occurs, reads: reader.reads })
    }
}
