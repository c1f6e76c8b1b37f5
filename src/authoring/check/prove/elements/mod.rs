//! Single elements as SMT terms, and what each pointwise operator does to them.
//!
//! There are three encodings. Each allows at least what the reference engine does, so what holds in
//! one holds of the engine. `tests` keeps them to that.

mod abstracted;
mod ieee;
mod integers;
mod reals;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use super::formula::{Expr, Formula, Sort};
use super::solver::Model;
use crate::authoring::check::tier::cast_is_explicit;
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};
use reals::{Real, Reals};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// Operators are unknown functions, but integers are a ring. This is quick, and enough for a rule
    /// that only moves or regroups its operands.
    Abstract,
    /// Bit-vectors and IEEE floats.
    Bits,
    /// Bit-vectors, and the reals with the infinities, NaN and both zeros.
    Reals,
}

/// How alike two floats must be. Two NaNs always are, and other elements only if they are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Likeness {
    Identical,
    /// The two zeros are alike.
    Equal,
    /// So are all values that are not finite.
    EqualIfFinite,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Element {
    pub dtype: DType,
    form: Form,
    /// Its value, if it is a literal.
    known: Option<Scalar>,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    One(Expr),
    Real(Real),
}

impl Element {
    fn of(dtype: DType, expr: Expr) -> Self {
        Self { dtype, form: Form::One(expr), known: None }
    }

    fn of_real(dtype: DType, real: Real) -> Self {
        Self { dtype, form: Form::Real(real), known: None }
    }

    /// Its term, which for a `bool` is whether it holds.
    pub fn expr(self) -> Expr {
        match self.form {
            Form::One(expr) => expr,
            Form::Real(real) => real.value,
        }
    }
}

/// The operators on the elements of one formula.
pub(super) struct Elements<'a> {
    pub f: &'a Formula,
    pub encoding: Encoding,
    /// The dtype of the rule's sides.
    result: DType,
    /// Whether anything so far depended on more of a dtype than its being an integer or a float.
    pub saw_dtype: Cell<bool>,
}

impl<'a> Elements<'a> {
    pub fn new(f: &'a Formula, encoding: Encoding, result: DType) -> Self {
        Self { f, encoding, result, saw_dtype: Cell::new(false) }
    }

    fn is_real(&self, dtype: DType) -> bool {
        self.encoding == Encoding::Reals && dtype.is_float()
    }

    /// Whether sums and products of this dtype may be regrouped.
    pub fn regroups(&self, dtype: DType) -> bool {
        self.encoding == Encoding::Reals || !dtype.is_float()
    }

    fn sort(&self, dtype: DType) -> Sort {
        if dtype == DType::Bool {
            return Sort::Bool;
        } else if self.encoding == Encoding::Abstract {
            return Sort::Int;
        }
        self.saw_dtype.set(true);
        if dtype.is_float() { ieee::sort(dtype) } else { integers::sort(dtype) }
    }

    /// Any element at all, but the same one for the same name and index.
    pub fn unknown(&self, dtype: DType, name: &str, index: &[Expr]) -> Element {
        if self.is_real(dtype) {
            return Element::of_real(dtype, Reals(self.f).unknown(name, index));
        }
        Element::of(dtype, self.f.lookup(name, index, self.sort(dtype)))
    }

    pub fn literal(&self, value: Scalar) -> Element {
        let (dtype, x) = (value.dtype(), value.to_f64());
        if x != 0.0 && x != 1.0 && x.is_finite() {
            self.saw_dtype.set(true);
        }
        let form = match self.is_real(dtype) {
            true => Form::Real(Reals(self.f).literal(x)),
            false => Form::One(match self.sort(dtype) {
                Sort::Bool => self.f.truth(x != 0.0),
                Sort::Int => abstracted::literal(self.f, value),
                Sort::Bits(_) => integers::literal(self.f, value),
                _ => ieee::literal(self.f, value),
            }),
        };
        Element { dtype, form, known: Some(value) }
    }

    pub fn number(&self, dtype: DType, value: f64) -> Element {
        self.literal(Scalar::from_f64(dtype, value))
    }

    /// The operator must take the operand's dtype.
    pub fn unary(&self, op: UnaryOp, x: Element) -> Element {
        let (f, dtype) = (self.f, op.result(x.dtype).unwrap_or(x.dtype));
        let expr = match (x.form, f.sort(x.expr())) {
            (Form::Real(real), _) if op == UnaryOp::IsNan => real.nan,
            (Form::Real(real), _) => return Element::of_real(dtype, Reals(f).unary(op, real)),
            (Form::One(a), Sort::Bool) => f.not(a),
            (Form::One(a), Sort::Int) => abstracted::unary(f, op, x.dtype, a),
            (Form::One(a), Sort::Bits(_)) => integers::unary(f, op, x.dtype, a),
            (Form::One(a), _) => ieee::unary(f, op, x.dtype, a),
        };
        Element::of(dtype, expr)
    }

    /// The operator must take the operands' dtype.
    pub fn binary(&self, op: BinaryOp, x: Element, y: Element) -> Element {
        let (f, dtype) = (self.f, op.result(x.dtype).unwrap_or(x.dtype));
        if let (Form::Real(a), Form::Real(b)) = (x.form, y.form) {
            return match dtype {
                DType::Bool => Element::of(dtype, Reals(f).compare(op, a, b)),
                _ => Element::of_real(dtype, Reals(f).binary(op, a, b, y.known.map(Scalar::to_f64))),
            };
        }
        let (a, b) = (x.expr(), y.expr());
        let expr = match f.sort(a) {
            Sort::Bool => logic(f, op, a, b),
            Sort::Int => abstracted::binary(f, op, x.dtype, a, b),
            Sort::Bits(_) if op == BinaryOp::Pow => integers::power(f, x.dtype, a, b, y.known.map(Scalar::to_int)),
            Sort::Bits(_) => integers::binary(f, op, x.dtype, a, b),
            _ => ieee::binary(f, op, x.dtype, a, b),
        };
        Element::of(dtype, expr)
    }

    /// Whether the comparison `op` holds.
    pub fn holds(&self, op: BinaryOp, x: Element, y: Element) -> Expr {
        self.binary(op, x, y).expr()
    }

    pub fn select(&self, condition: Expr, yes: Element, no: Element) -> Element {
        match (self.f.known_truth(condition), yes.form, no.form) {
            (Some(true), ..) => yes,
            (Some(false), ..) => no,
            (_, Form::Real(a), Form::Real(b)) => Element::of_real(yes.dtype, Reals(self.f).select(condition, a, b)),
            _ => Element::of(yes.dtype, self.f.ite(condition, yes.expr(), no.expr())),
        }
    }

    pub fn cast(&self, x: Element, to: DType) -> Element {
        let (f, from) = (self.f, x.dtype);
        if from == to {
            return x;
        } else if from == DType::Bool {
            return self.select(x.expr(), self.number(to, 1.0), self.number(to, 0.0));
        } else if to == DType::Bool {
            return Element::of(to, f.not(self.holds(BinaryOp::Eq, x, self.number(from, 0.0))));
        } else if self.is_real(to) {
            let exact = if let Form::Real(real) = x.form { real } else { Reals(f).whole(self.integer(x)) };
            let explicit = cast_is_explicit(from, to, self.result);
            return Element::of_real(to, if explicit { Reals(f).rounded(exact, to) } else { exact });
        }
        let expr = match (x.form, self.encoding) {
            (Form::Real(real), _) => return self.of_integer(Reals(f).truncated(real, to), to),
            (Form::One(a), Encoding::Abstract) => abstracted::cast(f, from, to, a),
            (Form::One(a), _) if from.is_float() || to.is_float() => ieee::cast(f, from, to, a),
            (Form::One(a), _) => integers::cast(f, from, to, a),
        };
        Element::of(to, expr)
    }

    /// A float that a rule's clauses computed, as a constant of the float type `to`. Over the reals it
    /// is not rounded, but it does overflow and underflow.
    pub fn constant(&self, x: Element, to: DType) -> Element {
        let Form::Real(real) = x.form else { return self.cast(x, to) };
        Element::of_real(to, Reals(self.f).limited(real, to))
    }

    /// An integer or a `bool` as an unbounded integer.
    pub fn integer(&self, x: Element) -> Expr {
        let (f, a) = (self.f, x.expr());
        match (x.known, f.sort(a)) {
            (Some(value), _) => f.int(value.to_int()),
            (_, Sort::Bool) => f.ite(a, f.int(1), f.int(0)),
            (_, Sort::Int) => abstracted::wrapped(f, x.dtype, a),
            _ => integers::value(f, x.dtype, a),
        }
    }

    /// An unbounded integer, wrapped to an integer type or rounded to a float type.
    pub fn of_integer(&self, value: Expr, to: DType) -> Element {
        let f = self.f;
        if let Some(known) = f.known_int(value) {
            return self.literal(Scalar::from_int(to, known));
        } else if self.is_real(to) {
            return Element::of_real(to, Reals(f).whole(value));
        }
        let expr = match self.sort(to) {
            Sort::Bool => f.not(f.equal(value, f.int(0))),
            Sort::Int if to.is_int() => value,
            Sort::Int => f.call(&format!("integer to {to}"), &[value], Sort::Int),
            Sort::Bits(_) => integers::wrapped(f, to, value),
            _ => ieee::of_integer(f, to, value),
        };
        Element::of(to, expr)
    }

    /// Assumes what every constant of its dtype satisfies, where the encoding has other values too.
    pub fn assume_representable(&self, x: Element) {
        let f = self.f;
        match x.form {
            Form::Real(real) => f.assume(Reals(f).in_range(real, x.dtype)),
            Form::One(a) if x.dtype.is_int() && f.sort(a) == Sort::Int => f.assume(f.equal(self.integer(x), a)),
            Form::One(_) => {}
        }
    }

    pub fn is_nan(&self, x: Element) -> Expr {
        if x.dtype.is_float() { self.unary(UnaryOp::IsNan, x).expr() } else { self.f.truth(false) }
    }

    pub fn is_finite(&self, x: Element) -> Expr {
        match x.form {
            _ if !x.dtype.is_float() => self.f.truth(true),
            Form::Real(real) => self.f.not(real.special),
            Form::One(a) => self.test("is finite", x, "(not (or (fp.isNaN $0) (fp.isInfinite $0)))", a),
        }
    }

    /// Whether a float is neither zero, subnormal, infinite nor NaN.
    pub fn is_normal(&self, x: Element) -> Expr {
        match x.form {
            Form::Real(real) => Reals(self.f).is_normal(real, x.dtype),
            Form::One(a) => self.test("is normal", x, "(fp.isNormal $0)", a),
        }
    }

    /// Whether the magnitude of a float is a power of two.
    pub fn is_power_of_two(&self, x: Element) -> Expr {
        match x.form {
            Form::Real(real) => Reals(self.f).is_power_of_two(real),
            Form::One(a) => self.test("is a power of two", x, &ieee::power_of_two(x.dtype), a),
        }
    }

    /// A float that may be any normal power of two, given one that may be anything.
    pub fn normal_power_of_two(&self, any: Element) -> Element {
        if self.encoding == Encoding::Bits {
            Element::of(any.dtype, ieee::normal_power_of_two(self.f, any.dtype))
        } else {
            any
        }
    }

    /// A test of a float, which the abstract encoding knows only by name.
    fn test(&self, name: &str, x: Element, template: &str, a: Expr) -> Expr {
        match self.encoding {
            Encoding::Abstract => self.f.call(&format!("{} {name}", x.dtype), &[a], Sort::Bool),
            _ => self.f.term(Sort::Bool, template.to_owned(), &[a]),
        }
    }

    /// Only the reals are ever held to less than [`Likeness::Identical`].
    pub fn alike(&self, x: Element, y: Element, likeness: Likeness) -> Expr {
        match (x.form, y.form) {
            (Form::Real(a), Form::Real(b)) => Reals(self.f).alike(a, b, likeness),
            _ => self.f.equal(x.expr(), y.expr()),
        }
    }

    /// The terms from which [`Elements::value`] reads an element.
    pub fn parts(&self, x: Element) -> Vec<Expr> {
        match (x.form, self.f.sort(x.expr())) {
            (Form::Real(real), _) => vec![real.value, real.special, real.nan, real.negative],
            (Form::One(a), Sort::Float { .. }) => vec![ieee::bits(self.f, x.dtype, a)],
            (Form::One(a), _) => vec![a],
        }
    }

    /// The element in a model, or the nearest that its dtype has.
    pub fn value(&self, x: Element, model: &Model) -> Option<Scalar> {
        let first = self.parts(x)[0];
        match x.form {
            _ if x.known.is_some() => x.known,
            Form::Real(real) => Some(Scalar::from_f64(x.dtype, real.in_model(model)?)),
            _ if x.dtype == DType::Bool => Some(Scalar::from_bits(x.dtype, model.truth(first)?.into())),
            _ => Some(Scalar::from_bits(x.dtype, model.integer(first)? as u64)),
        }
    }
}

/// A binary operator on `bool`.
fn logic(f: &Formula, op: BinaryOp, a: Expr, b: Expr) -> Expr {
    match op {
        BinaryOp::Max | BinaryOp::Or => f.or([a, b]),
        BinaryOp::Min | BinaryOp::And => f.and([a, b]),
        BinaryOp::Xor => f.xor(a, b),
        BinaryOp::Lt => f.and([f.not(a), b]),
        BinaryOp::Le => f.implies(a, b),
        _ => f.equal(a, b),
    }
}

/// How a function's value changes with the sign of its operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parity {
    Even,
    Odd,
    Neither,
}

fn parity(op: UnaryOp) -> Parity {
    use UnaryOp::*;
    match op {
        Cos | Cosh => Parity::Even,
        Sin | Tan | Asin | Atan | Sinh | Tanh | Asinh | Atanh | Erf => Parity::Odd,
        _ => Parity::Neither,
    }
}
