//! What the variables and expressions of a rule stand for in one case.

use std::rc::Rc;

use super::case::{Outcome, Stop};
use super::elements::{Element, Elements, Likeness};
use super::formula::{Expr, Formula};
use super::tensor::{Map, Operation, Padding, Tensor};
use crate::authoring::check::Verdict;
use crate::ir::{BinaryOp, DType, UnaryOp};
use crate::rules::attr::Attr;
use crate::rules::functions::lossless;
use crate::rules::lang::{Head, Type};
use crate::rules::value::{self, Val};

#[derive(Clone)]
pub(super) enum Value {
    Tensor(Rc<Tensor>),
    Truth(Expr),
    Number(Number),
    List(Vec<Expr>),
    Map(Rc<Map>),
    Padding(Rc<Padding>),
    /// An operator, a dtype, labels, an index or a list of indices, which a case fixes.
    Word(Val),
}

#[derive(Clone, Copy)]
pub(super) enum Number {
    Known(value::Number),
    Integer(Expr),
    /// Clauses compute in `f64`, but a constant's value keeps its dtype until then.
    Float(Element),
}

impl Value {
    pub fn of(f: &Formula, known: Val) -> Outcome<Self> {
        Ok(match known {
            Val::Truth(holds) => Self::Truth(f.truth(holds)),
            Val::Number(number) => Self::Number(Number::Known(number)),
            Val::Attr(Attr::List(numbers)) => Self::List(numbers.iter().map(|&number| f.count(number)).collect()),
            Val::Attr(Attr::Map(map)) => Self::Map(Map::Known(map).into()),
            Val::Class(_) | Val::Made(_) | Val::Attr(Attr::Padding(_)) => {
                return Err(Stop::Unsupported("a function's result has no encoding".into()));
            }
            Val::Product(_) | Val::Index(_) | Val::List(_) | Val::Attr(_) => Self::Word(known),
        })
    }

    pub fn integer(f: &Formula, value: Expr) -> Self {
        Self::Number(
            f.known_int(value).map_or(Number::Integer(value), |known| Number::Known(value::Number::Int(known))),
        )
    }

    /// The items of a list, or else the value itself.
    pub fn items(&self, f: &Formula) -> Outcome<Vec<Self>> {
        match self {
            Self::List(items) => Ok(items.iter().map(|&item| Self::integer(f, item)).collect()),
            Self::Word(Val::List(items)) => items.iter().map(|item| Self::of(f, item.clone())).collect(),
            other => Ok(vec![other.clone()]),
        }
    }

    /// The list of these items. If any is symbolic, all must be integers, and they may be negative.
    pub fn of_items(f: &Formula, items: &[Self]) -> Outcome<Self> {
        if let Some(known) = items.iter().map(|item| item.known(f)).collect::<Option<Vec<_>>>() {
            return Self::of(f, Val::of_items(known));
        }
        let integer = |item: &Self| if let Self::Number(number) = item { number.integer(f) } else { None };
        let integers = items.iter().map(integer).collect::<Option<_>>();
        integers.map(Self::List).ok_or_else(|| Stop::Unsupported("a list has no encoding".into()))
    }

    /// The value itself, if nothing in it is symbolic. A tensor has none.
    pub fn known(&self, f: &Formula) -> Option<Val> {
        Some(match self {
            Self::Truth(holds) => Val::Truth(f.known_truth(*holds)?),
            Self::Number(Number::Known(number)) => Val::Number(*number),
            Self::List(numbers) => Val::Attr(Attr::List(f.known_counts(numbers)?.into())),
            Self::Map(map) => Val::Attr(Attr::Map(map.known(&|extent| f.known_count(extent))?.into())),
            Self::Word(word) => word.clone(),
            Self::Tensor(_) | Self::Number(_) | Self::Padding(_) => return None,
        })
    }

    /// The value as an attribute without extents in it.
    pub fn attr(&self, f: &Formula) -> Outcome<Attr> {
        let symbolic = || Stop::Unsupported("an axis depends on an extent or a value".into());
        self.known(f).ok_or_else(symbolic)?.to_attr().ok_or(Stop::NoMatch)
    }
}

/// The operation of a node with these attributes.
pub(super) fn operation(f: &Formula, head: Head, attrs: &[Value]) -> Outcome<Operation> {
    match attrs {
        [Value::Map(map)] => Ok(Operation::View(map.clone())),
        [Value::Padding(padding)] => Ok(Operation::Pad(padding.clone())),
        _ => {
            let types = attrs.iter().map(|attr| attr.attr(f).map(Type::Attr)).collect::<Outcome<Vec<_>>>()?;
            let storage = || Stop::Unsupported(Verdict::STORAGE.into());
            head.op(&types.iter().collect::<Vec<_>>()).map(Operation::Plain).ok_or_else(storage)
        }
    }
}

impl Number {
    /// The value of a constant.
    pub fn of(elements: &Elements<'_>, x: Element) -> Self {
        elements.saw_dtype.set(true);
        if x.dtype.is_float() { Self::Float(x) } else { Self::Integer(elements.integer(x)) }
    }

    /// Its term, if it is an integer and not a float.
    pub fn integer(self, f: &Formula) -> Option<Expr> {
        match self {
            Self::Known(value::Number::Int(value)) => Some(f.int(value)),
            Self::Integer(value) => Some(value),
            _ => None,
        }
    }

    /// As a float of any dtype that holds it.
    pub fn float(self, elements: &Elements<'_>) -> Element {
        match self {
            Self::Known(number) => elements.number(DType::F64, number.to_f64()),
            Self::Integer(value) => elements.of_integer(value, DType::F64),
            Self::Float(x) => x,
        }
    }

    pub fn double(self, elements: &Elements<'_>) -> Element {
        elements.cast(self.float(elements), DType::F64)
    }

    /// Whether `op`, which is a comparison, holds.
    pub fn compare(self, elements: &Elements<'_>, op: BinaryOp, other: Self) -> Expr {
        let f = elements.f;
        match (self.integer(f), other.integer(f), op) {
            (Some(a), Some(b), BinaryOp::Lt) => f.less(a, b),
            (Some(a), Some(b), BinaryOp::Le) => f.at_most(a, b),
            (Some(a), Some(b), _) => f.equal(a, b),
            _ => elements.holds(op, self.double(elements), other.double(elements)),
        }
    }

    /// The number as an element of `dtype`, and whether that has it. `None` if it is known not to.
    pub fn element(self, elements: &Elements<'_>, dtype: DType) -> Option<(Element, Expr)> {
        let f = elements.f;
        if !matches!(self, Self::Known(number) if number.to_f64() == 0.0 || number.to_f64() == 1.0) {
            elements.saw_dtype.set(true);
        }
        if let Self::Known(number) = self {
            return Some((elements.literal(number.to_scalar(dtype)?), f.truth(true)));
        } else if dtype.is_float() {
            let x = self.float(elements);
            let x = if lossless(x.dtype, dtype) { elements.cast(x, dtype) } else { elements.constant(x, dtype) };
            return Some((x, f.truth(true)));
        }
        let (least, most) = dtype.int_range();
        if let Some(value) = self.integer(f) {
            return Some((
                elements.of_integer(value, dtype),
                f.within(&[f.sub(value, f.int(least))], &[f.int(most - least + 1)]),
            ));
        }
        let (x, limit) = (self.double(elements), |limit: i128| elements.number(DType::F64, limit as f64));
        let fits = [
            elements.holds(BinaryOp::Eq, elements.unary(UnaryOp::Floor, x), x),
            elements.holds(BinaryOp::Le, limit(least), x),
            elements.holds(BinaryOp::Lt, x, limit(most + 1)),
        ];
        Some((elements.cast(x, dtype), f.and(fits)))
    }

    /// Whether `x` is this number, as a pattern asks.
    pub fn is(self, elements: &Elements<'_>, x: Element) -> Option<Expr> {
        let (own, fits) = self.element(elements, x.dtype)?;
        Some(elements.f.and([fits, elements.alike(own, x, Likeness::Identical)]))
    }
}
