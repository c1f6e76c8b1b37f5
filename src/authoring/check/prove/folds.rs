//! Reductions, scans and contractions as SMT terms.
//!
//! A fold of known length is written out. One of symbolic length is an unknown, tied to others by a
//! lemma: two folds are alike if they run over the same extents, and their terms are alike at every
//! index. Where the encoding allows regrouping, the extents may come in any order, nested folds count
//! as one, and factors move inside sums. So `(A B) C` and `A (B C)` are both one sum over two indices.

use std::rc::Rc;

use super::case::{Outcome, Stop};
use super::elements::{Element, Encoding, Likeness};
use super::formula::{Expr, Sort};
use super::read::{Reader, indices};
use super::tensor::{Kind, Operation, Tensor, inserted, label_extents, replaced};
use crate::ir::{BinaryOp, DType, Op, ReduceOp, UnaryOp};

/// The longest fold that is written out.
const MAX_WRITTEN_OUT: usize = 256;
/// How many orders of its extents one fold is compared in.
const MAX_ORDERS: usize = 6;
/// How deep in the terms of folds other folds are still compared.
const MAX_DEPTH: usize = 3;

/// An element that is a fold of symbolic length.
#[derive(Clone)]
pub(super) struct Sighting {
    tensor: Rc<Tensor>,
    index: Vec<Expr>,
    op: ReduceOp,
    element: Element,
}

/// One term of a fold, and the factors that were moved into sums to make it.
struct Term {
    value: Element,
    factors: Vec<Element>,
}

impl Reader<'_> {
    /// The operator of a fold and the extents that it runs over itself.
    fn own_extents(&self, tensor: &Tensor, index: &[Expr]) -> Option<(ReduceOp, Vec<Expr>)> {
        let f = self.f;
        match tensor.plain()? {
            (Op::Reduce(op, axes), [x]) => Some((*op, axes.iter().map(|&axis| x.shape[axis]).collect())),
            (&Op::Scan(op, axis), _) => Some((op, vec![f.add(*index.get(axis)?, f.int(1))])),
            (Op::Contract(spec), [a, b]) => {
                let (extents, _) = label_extents(f, [&spec.left, &spec.right], [&a.shape, &b.shape])?;
                Some((ReduceOp::Sum, extents[spec.rank..].into()))
            }
            _ => None,
        }
    }

    /// The index in each operand of a fold for its term at `at`.
    fn operand_indices(op: &Op, index: &[Expr], at: &[Expr]) -> Vec<Vec<Expr>> {
        match op {
            Op::Reduce(_, axes) => vec![inserted(index, axes, at)],
            Op::Scan(_, axis) => vec![replaced(index, *axis, at[0])],
            Op::Contract(spec) => {
                let all = [index, at].concat();
                [&spec.left, &spec.right].map(|labels| labels.iter().map(|&label| all[label]).collect()).into()
            }
            _ => vec![index.into(); 2],
        }
    }

    /// The reference engine adds and multiplies floats in `f64`.
    fn accumulator(&self, op: ReduceOp, dtype: DType) -> DType {
        let rounds = dtype.is_float() && self.elements.encoding != Encoding::Reals;
        if rounds && matches!(op, ReduceOp::Sum | ReduceOp::Prod) { DType::F64 } else { dtype }
    }

    /// A fold's own term at `at`.
    fn own_term(&mut self, tensor: &Tensor, fold: ReduceOp, index: &[Expr], at: &[Expr]) -> Outcome<Element> {
        let ((op, operands), wide) = (tensor.plain().ok_or(Stop::NoMatch)?, self.accumulator(fold, tensor.dtype));
        let mut factors = Vec::new();
        for (operand, index) in operands.iter().zip(Self::operand_indices(op, index, at)) {
            factors.push(self.element(operand, &index).map(|factor| self.elements.cast(factor, wide))?);
        }
        factors.into_iter().reduce(|a, b| self.elements.binary(BinaryOp::Mul, a, b)).ok_or(Stop::NoMatch)
    }

    pub fn fold(&mut self, tensor: &Rc<Tensor>, index: &[Expr]) -> Outcome<Element> {
        let (f, elements, dtype) = (self.f, self.elements, tensor.dtype);
        let (op, extents) = self.own_extents(tensor, index).ok_or(Stop::NoMatch)?;
        let is_short =
            |known: &Vec<usize>| known.iter().map(|&n| n.max(1) as f64).product::<f64>() <= MAX_WRITTEN_OUT as f64;
        if let Some(known) = f.known_counts(&extents).filter(is_short) {
            let mut total = elements.literal(op.identity(self.accumulator(op, dtype)));
            for at in indices(f, &known) {
                total = elements.binary(op.binary(), total, self.own_term(tensor, op, index, &at)?);
            }
            let element = elements.cast(total, dtype);
            self.note_sum(tensor, index, element);
            return Ok(element);
        }
        let element = elements.unknown(dtype, &format!("fold {:p}", *tensor), index);
        let identity = elements.literal(op.identity(dtype));
        f.assume(f.or([f.nonempty(&extents), elements.alike(element, identity, Likeness::Identical)]));
        if matches!(op, ReduceOp::Max | ReduceOp::Min) {
            // An extreme is one of the terms.
            let at: Vec<Expr> = extents.iter().map(|_| f.free(Sort::Int)).collect();
            let is_term = elements.alike(element, self.own_term(tensor, op, index, &at)?, Likeness::Identical);
            f.assume_if(f.nonempty(&extents), f.and([f.within(&at, &extents), is_term]));
        }
        self.sightings.push(Sighting { tensor: tensor.clone(), index: index.into(), op, element });
        Ok(element)
    }

    /// Notes an element that regrouping makes a sum of symbolic length, such as a sum times a factor.
    pub fn note_sum(&mut self, tensor: &Rc<Tensor>, index: &[Expr], element: Element) {
        if self.f.known_counts(&self.merged_extents(tensor, ReduceOp::Sum)).is_none() {
            self.sightings.push(Sighting { tensor: tensor.clone(), index: index.into(), op: ReduceOp::Sum, element });
        }
    }

    /// The extents of the one fold by `op` that regrouping makes of a tensor's elements. With none, an
    /// element is its own only term.
    fn merged_extents(&self, tensor: &Tensor, op: ReduceOp) -> Vec<Expr> {
        let Kind::Apply(operation, operands) = &tensor.kind else { return Vec::new() };
        let inner = || operands.iter().flat_map(|operand| self.merged_extents(operand, op)).collect::<Vec<_>>();
        match operation {
            _ if !self.elements.regroups(tensor.dtype) => Vec::new(),
            Operation::View(_) => inner(),
            Operation::Plain(Op::Unary(UnaryOp::Neg) | Op::Binary(BinaryOp::Mul)) if op == ReduceOp::Sum => inner(),
            Operation::Plain(Op::Binary(BinaryOp::Add | BinaryOp::Sub)) if op == ReduceOp::Sum => {
                let [a, b] = [0, 1].map(|at| self.merged_extents(&operands[at], op));
                if a == b { a } else { Vec::new() }
            }
            Operation::Plain(Op::Reduce(..) | Op::Contract(_)) => match self.own_extents(tensor, &[]) {
                Some((own, extents)) if own == op => [extents, inner()].concat(),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// The term of that fold at `at`, which has an index for each of its extents.
    fn merged_term(&mut self, tensor: &Rc<Tensor>, fold: ReduceOp, index: &[Expr], at: &[Expr]) -> Outcome<Term> {
        let (op, operands) = match &tensor.kind {
            Kind::Apply(Operation::View(map), operands) if !at.is_empty() => {
                let index = map.source_index(self.f, index, &operands[0].shape);
                return self.merged_term(&operands[0], fold, &index, at);
            }
            Kind::Apply(Operation::Plain(op), operands) if !at.is_empty() => (op, operands),
            _ => return Ok(Term { value: self.element(tensor, index)?, factors: Vec::new() }),
        };
        let (own, mut rest) = at.split_at(self.own_extents(tensor, index).map_or(0, |(_, extents)| extents.len()));
        let combine = if let Op::Binary(op) = op { *op } else { BinaryOp::Mul };
        let (mut values, mut factors, mut are_sums) = (Vec::new(), Vec::new(), Vec::new());
        for (operand, index) in operands.iter().zip(Self::operand_indices(op, index, own)) {
            let (part, later) = rest.split_at(self.merged_extents(operand, fold).len());
            rest = if combine == BinaryOp::Mul { later } else { rest };
            let term = self.merged_term(operand, fold, &index, part)?;
            values.push(term.value);
            factors.extend(term.factors);
            are_sums.push(!part.is_empty());
        }
        let value = match values[..] {
            [a, b] => {
                let moved = [(are_sums[1], a), (are_sums[0], b)].into_iter();
                factors.extend(moved.filter(|&(is, _)| is && combine == BinaryOp::Mul).map(|(_, factor)| factor));
                self.elements.binary(combine, a, b)
            }
            _ if matches!(op, Op::Unary(_)) => self.elements.unary(UnaryOp::Neg, values[0]),
            _ => values[0],
        };
        Ok(Term { value, factors })
    }

    /// Whether a sighting is compared by its merged terms, and its extents.
    fn extents_of(&self, Sighting { tensor, index, op, .. }: &Sighting) -> (bool, Vec<Expr>) {
        let merged = self.merged_extents(tensor, *op);
        match self.own_extents(tensor, index) {
            Some((_, own)) if merged.is_empty() => (false, own),
            _ => (true, merged),
        }
    }

    /// Reads one element of each side, and states the lemma for the folds that the two have.
    pub fn both<T>(&mut self, mut read: impl FnMut(&mut Self, usize) -> Outcome<T>, depth: usize) -> Outcome<[T; 2]> {
        let earlier = std::mem::take(&mut self.sightings);
        let (left, left_folds) = (read(self, 0)?, std::mem::take(&mut self.sightings));
        let (right, right_folds) = (read(self, 1)?, std::mem::replace(&mut self.sightings, earlier));
        for a in left_folds.iter().filter(|_| depth < MAX_DEPTH) {
            for b in right_folds.iter().filter(|b| b.op == a.op && b.element.dtype == a.element.dtype) {
                self.relate([a, b], depth)?;
            }
        }
        Ok([left, right])
    }

    fn relate(&mut self, pair: [&Sighting; 2], depth: usize) -> Outcome<()> {
        let (f, elements) = (self.f, self.elements);
        let shapes = pair.map(|sighting| self.extents_of(sighting));
        let [(_, extents), (_, other)] = &shapes;
        if extents.len() != other.len() {
            return Ok(());
        }
        let dtype = pair[0].element.dtype;
        let likeness = if elements.regroups(dtype) { self.likeness } else { Likeness::Identical };
        for order in orders(extents, other, elements.regroups(dtype)) {
            // If any index tells the terms apart, this one does.
            let at: Vec<Expr> = extents.iter().map(|_| f.free(Sort::Int)).collect();
            let ats = [at.clone(), order.iter().map(|&axis| at[axis]).collect()];
            let term = |reader: &mut Self, side: usize| {
                let Sighting { tensor, index, op, .. } = pair[side];
                match shapes[side].0 {
                    true => reader.merged_term(tensor, *op, index, &ats[side]),
                    false => Ok(Term { value: reader.own_term(tensor, *op, index, &ats[side])?, factors: Vec::new() }),
                }
            };
            let [a, b] = self.both(term, depth + 1)?;
            // Only sums keep to the loosest likeness: an infinity and a NaN give different extremes.
            let likeness = match (likeness, pair[0].op) {
                (Likeness::EqualIfFinite, ReduceOp::Max | ReduceOp::Min) => Likeness::Equal,
                _ => likeness,
            };
            let mut terms = vec![elements.alike(a.value, b.value, likeness)];
            let reordered: Vec<Expr> = order.iter().map(|&axis| extents[axis]).collect();
            let mut premises = vec![f.all_equal(&reordered, other)];
            // A float factor goes into a sum unchanged if it is finite. If not, and the sum has terms,
            // neither way is finite.
            let factors = [a.factors, b.factors].concat();
            if dtype.is_float() && !factors.is_empty() {
                premises.push(f.nonempty(extents));
                if likeness != Likeness::EqualIfFinite {
                    terms.extend(factors.into_iter().map(|factor| elements.is_finite(factor)));
                }
            }
            premises.push(f.implies(f.within(&at, extents), f.and(terms)));
            f.assume_if(f.and(premises), elements.alike(pair[0].element, pair[1].element, likeness));
        }
        Ok(())
    }
}

/// Ways to pair the extents of two folds: for each of `other`, an axis of `extents`. An extent that both
/// write the same way is paired with itself.
fn orders(extents: &[Expr], other: &[Expr], in_any_order: bool) -> Vec<Vec<usize>> {
    if !in_any_order {
        return vec![(0..extents.len()).collect()];
    }
    let mut orders: Vec<Vec<usize>> = vec![Vec::new()];
    for extent in other {
        let fits = |axis: usize| {
            if extents.contains(extent) { extents[axis] == *extent } else { !other.contains(&extents[axis]) }
        };
        let longer = orders.iter().flat_map(|order| {
            let unused = (0..extents.len()).filter(|axis| fits(*axis) && !order.contains(axis));
            unused.map(|axis| [&order[..], &[axis]].concat())
        });
        orders = longer.take(MAX_ORDERS).collect();
    }
    orders
}
