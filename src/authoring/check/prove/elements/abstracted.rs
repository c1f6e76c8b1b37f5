//! Elements as unbounded integers under unknown functions.
//!
//! An integer element is any integer that wraps to it, so sums and products keep their meaning, and
//! equal terms are equal elements. A float is only a name for one.

use super::super::formula::{Expr, Formula, Sort};
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

fn sort(dtype: Option<DType>) -> Sort {
    if dtype == Some(DType::Bool) { Sort::Bool } else { Sort::Int }
}

pub(super) fn literal(f: &Formula, value: Scalar) -> Expr {
    if value.dtype().is_float() { f.call(&format!("{value:?}"), &[], Sort::Int) } else { f.int(value.to_int()) }
}

pub(super) fn unary(f: &Formula, op: UnaryOp, dtype: DType, a: Expr) -> Expr {
    if op == UnaryOp::Neg && dtype.is_int() {
        return f.sub(f.int(0), a);
    }
    f.call(&format!("{dtype} {op}"), &[a], sort(op.result(dtype)))
}

pub(super) fn binary(f: &Formula, op: BinaryOp, dtype: DType, a: Expr, b: Expr) -> Expr {
    use BinaryOp::*;
    match op {
        Add if dtype.is_int() => return f.add(a, b),
        Sub if dtype.is_int() => return f.sub(a, b),
        Mul if dtype.is_int() => return f.mul(a, b),
        _ => {}
    }
    let call = |a, b| f.call(&format!("{dtype} {op}"), &[a, b], sort(op.result(dtype)));
    if matches!(op, Add | Mul | And | Or | Xor | Eq) {
        f.assume(f.equal(call(a, b), call(b, a)));
    }
    call(a, b)
}

pub(super) fn cast(f: &Formula, from: DType, to: DType, a: Expr) -> Expr {
    f.call(&format!("{from} to {to}"), &[a], Sort::Int)
}

/// The value in the range of `dtype` that `a` stands for.
pub(super) fn wrapped(f: &Formula, dtype: DType, a: Expr) -> Expr {
    let (value, (least, most)) = (f.call(&format!("{dtype} value"), &[a], Sort::Int), dtype.int_range());
    f.assume(f.and([f.at_most(f.int(least), value), f.at_most(value, f.int(most))]));
    value
}
