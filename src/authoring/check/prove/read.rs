//! The element of a tensor at an index, as an SMT term.
//!
//! An index may be out of range, as in the part of a concatenation that is not taken. The element is
//! then some value that nothing depends on, and nothing is assumed of it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::case::{Outcome, Stop};
use super::elements::{Element, Elements, Likeness};
use super::folds::Sighting;
use super::formula::{Expr, Formula, Sort};
use super::tensor::{Kind, Operation, Promise, Tensor, inserted, replaced};
use crate::ir::{BinaryOp, DType, Op, ReduceOp};

/// An element of a variable that some term depends on.
pub(super) struct Read {
    pub var: usize,
    pub index: Vec<Expr>,
    pub element: Element,
}

pub(super) struct Reader<'a> {
    pub f: &'a Formula,
    pub elements: &'a Elements<'a>,
    /// How alike the sides must be.
    pub likeness: Likeness,
    /// Whether the left side's values may be taken to be finite, as the tier `fast` has it.
    finite: bool,
    known: FxHashMap<(*const Tensor, Vec<Expr>), Element>,
    pub reads: Vec<Read>,
    /// The folds of symbolic length that have been read, and are not yet related to others.
    pub sightings: Vec<Sighting>,
}

impl<'a> Reader<'a> {
    pub fn new(elements: &'a Elements<'a>, likeness: Likeness, finite: bool) -> Self {
        Self {
            f: elements.f,
            elements,
            likeness,
            finite,
            known: FxHashMap::default(),
            reads: vec![],
            sightings: vec![],
        }
    }

    pub fn element(&mut self, tensor: &Rc<Tensor>, index: &[Expr]) -> Outcome<Element> {
        let (f, key) = (self.f, (Rc::as_ptr(tensor), index.to_vec()));
        if let Some(&element) = self.known.get(&key) {
            return Ok(element);
        }
        let element = match &tensor.kind {
            Kind::Constant { value, .. } => *value,
            Kind::Iota => self.elements.of_integer(index[0], DType::I64),
            Kind::Data { var, dead } => {
                let mut index = index.to_vec();
                index.iter_mut().zip(dead.iter().flatten()).for_each(|(at, &dead)| *at = f.ite(dead, f.int(0), *at));
                let element = self.elements.unknown(tensor.dtype, &format!("data {var}"), &index);
                self.reads.push(Read { var: *var, index, element });
                element
            }
            Kind::Apply(Operation::View(map), operands) => {
                self.element(&operands[0], &map.source_index(f, index, &operands[0].shape))?
            }
            Kind::Apply(Operation::Pad(padding), operands) => {
                let inner: Vec<Expr> =
                    index.iter().zip(&padding.edges).map(|(&at, edges)| f.sub(at, edges.0)).collect();
                let inside = f.within(&inner, &operands[0].shape);
                self.either(inside, |reader| reader.element(&operands[0], &inner), |_| Ok(padding.fill))?
            }
            Kind::Apply(Operation::Plain(op), operands) => self.plain(tensor, op, operands, index)?,
        };
        if self.finite && tensor.on_left && !matches!(tensor.kind, Kind::Constant { written: true, .. }) {
            f.assume_if(f.within(index, &tensor.shape), self.elements.is_finite(element));
        }
        for promise in tensor.promises.borrow().iter() {
            let ordered =
                |low, high| f.or([self.elements.is_nan(element), self.elements.holds(BinaryOp::Le, low, high)]);
            let holds = match *promise {
                Promise::FiniteIf(told) => f.implies(told, self.elements.is_finite(element)),
                Promise::AtLeast(least) => ordered(least, element),
                Promise::AtMost(greatest) => ordered(element, greatest),
            };
            f.assume_if(f.within(index, &tensor.shape), holds);
        }
        self.known.insert(key, element);
        Ok(element)
    }

    /// A choice that reads only what it may take.
    fn either(
        &mut self,
        condition: Expr,
        yes: impl FnOnce(&mut Self) -> Outcome<Element>,
        no: impl FnOnce(&mut Self) -> Outcome<Element>,
    ) -> Outcome<Element> {
        match self.f.known_truth(condition) {
            Some(true) => yes(self),
            Some(false) => no(self),
            None => Ok(self.elements.select(condition, yes(self)?, no(self)?)),
        }
    }

    fn plain(&mut self, tensor: &Rc<Tensor>, op: &Op, operands: &[Rc<Tensor>], index: &[Expr]) -> Outcome<Element> {
        let (f, elements, first) = (self.f, self.elements, &operands[0]);
        let element = match *op {
            Op::Unary(op) => elements.unary(op, self.element(first, index)?),
            Op::Binary(op) => elements.binary(op, self.element(first, index)?, self.element(&operands[1], index)?),
            Op::Cast(to) => elements.cast(self.element(first, index)?, to),
            Op::Select => {
                let condition = self.element(first, index)?.expr();
                elements.select(condition, self.element(&operands[1], index)?, self.element(&operands[2], index)?)
            }
            Op::Concat(axis) => {
                let later = replaced(index, axis, f.sub(index[axis], first.shape[axis]));
                let is_first = f.less(index[axis], first.shape[axis]);
                self.either(
                    is_first,
                    |reader| reader.element(first, index),
                    |reader| reader.element(&operands[1], &later),
                )?
            }
            Op::Gather(axis) => {
                let end = axis + operands[1].shape.len();
                let (position, _) = self.position(tensor, &index[axis..end])?;
                self.element(first, &[&index[..axis], &[position], &index[end..]].concat())?
            }
            Op::Update { axis, combine } => self.update(tensor, operands, axis, combine, index)?,
            Op::ArgReduce { max, axis, last } => self.arg_extreme(first, axis, max, last, index)?,
            _ => return self.fold(tensor, index),
        };
        self.note_sum(tensor, index, element);
        Ok(element)
    }

    /// For a `gather` or an `update`: the position that one of its indices names, and whether there is one.
    /// Where the left side fails a rule promises nothing, so its indices are taken to be valid.
    pub fn position(&mut self, tensor: &Tensor, at: &[Expr]) -> Outcome<(Expr, Expr)> {
        let Some((&Op::Gather(axis) | &Op::Update { axis, .. }, [data, indices, ..])) = tensor.plain() else {
            return Err(Stop::NoMatch);
        };
        let (f, extent) = (self.f, data.shape[axis]);
        let given = self.element(indices, at).map(|element| self.elements.integer(element))?;
        let position = f.ite(f.less(given, f.int(0)), f.add(given, extent), given);
        let valid = f.within(&[position], &[extent]);
        if tensor.on_left {
            f.assume_if(f.within(at, &indices.shape), valid);
        }
        Ok((position, valid))
    }

    fn update(
        &mut self,
        tensor: &Tensor,
        operands: &[Rc<Tensor>],
        axis: usize,
        combine: Option<ReduceOp>,
        index: &[Expr],
    ) -> Outcome<Element> {
        let (f, elements, count) = (self.f, self.elements, operands[1].shape[0]);
        let mut element = self.element(&operands[0], index)?;
        let Some(count) = f.known_count(count) else {
            if combine.is_some() {
                return Err(Stop::Unsupported("it combines any number of updates".into()));
            }
            // The last of the indices that names this position, or a negative number if none does.
            let name = format!("last writer by {:p}", operands[1]);
            let writer = f.lookup(&name, &[index[axis], tensor.shape[axis]], Sort::Int);
            let (written, (position, _)) = (f.at_most(f.int(0), writer), self.position(tensor, &[writer])?);
            f.assume_if(written, f.and([f.less(writer, count), f.equal(position, index[axis])]));
            return Ok(elements.select(written, self.element(&operands[2], &replaced(index, axis, writer))?, element));
        };
        for at in (0..count).map(|at| f.count(at)) {
            let value = self.element(&operands[2], &replaced(index, axis, at))?;
            let value = combine.map_or(value, |op| elements.binary(op.binary(), element, value));
            element = elements.select(f.equal(self.position(tensor, &[at])?.0, index[axis]), value, element);
        }
        Ok(element)
    }

    fn arg_extreme(
        &mut self,
        source: &Rc<Tensor>,
        axis: usize,
        max: bool,
        last: bool,
        index: &[Expr],
    ) -> Outcome<Element> {
        let (f, elements) = (self.f, self.elements);
        let unbounded = || Stop::Unsupported("it has an `argreduce` of any length".into());
        let mut best = self.element(source, &inserted(index, &[axis], &[f.int(0)]))?;
        let mut place = elements.of_integer(f.int(0), DType::I64);
        for at in (1..f.known_count(source.shape[axis]).ok_or_else(unbounded)?).map(|at| f.count(at)) {
            let next = self.element(source, &inserted(index, &[axis], &[at]))?;
            let (low, high) = if max { (best, next) } else { (next, best) };
            let beyond = elements.holds(if last { BinaryOp::Le } else { BinaryOp::Lt }, low, high);
            let nan_wins = f.and([elements.is_nan(next), f.or([f.truth(last), f.not(elements.is_nan(best))])]);
            let takes_over = f.or([beyond, nan_wins]);
            best = elements.select(takes_over, next, best);
            place = elements.select(takes_over, elements.of_integer(at, DType::I64), place);
        }
        Ok(place)
    }
}

/// Every index of a tensor of this shape, in row-major order.
pub(super) fn indices(f: &Formula, shape: &[usize]) -> Vec<Vec<Expr>> {
    let mut all = vec![Vec::new()];
    for &extent in shape {
        all = all.iter().flat_map(|front| (0..extent).map(move |at| [front, &[f.count(at)][..]].concat())).collect();
    }
    all
}
