//! Questions about a tensor: its type, its value, how it is made and how it is used.

use super::Functions;
use crate::ir::{DType, Op, Scalar};
use crate::rules::attr::Sort::{self, List, Number, Tensor};
use crate::rules::build::Made;
use crate::rules::geometry::has;
use crate::rules::lang::{Head, Node};
use crate::rules::value::Args;

pub(super) fn define(all: &mut Functions) {
    all.function("dtype", &[Tensor], Sort::DType, |a| Some(a.ty(0)?.dtype));
    all.function("shape", &[Tensor], List, |a| Some(a.shape(0)?.to_vec()));
    all.function("rank", &[Tensor], Number, |a| Some(a.ty(0)?.rank()));
    all.function("elements", &[Tensor], Number, |a| Some(a.ty(0)?.elements()));
    all.function("extent", &[Tensor, Number], Number, |a| a.shape(0)?.get(a.index(1)?).copied());
    all.guard("float", &[Tensor], |a| Some(a.ty(0)?.dtype.is_float()));
    all.guard("wide-float", &[Tensor], |a| Some(matches!(a.ty(0)?.dtype, DType::F32 | DType::F64)));
    all.guard("integer", &[Tensor], |a| Some(a.ty(0)?.dtype.is_int()));
    all.guard("signed", &[Tensor], |a| Some(a.ty(0)?.dtype.is_signed_int()));
    all.guard("lossless", &[Sort::DType; 2], |a| Some(lossless(a.dtype(0)?, a.dtype(1)?)));

    all.guard("constant", &[Tensor], |a| Some(a.constant(0).is_some()));
    all.guard("static", &[Tensor], |a| Some(a.facts(0)?.is_static));
    all.function("value", &[Tensor], Number, |a| a.constant(0));
    all.function("like", &[Number, Tensor], Tensor, |a| {
        Made::leaf(Op::Literal(a.exact_number(0)?.to_scalar(a.ty(1)?.dtype)?, a.shape(1)?.to_vec()))
    });
    all.guard("normal", &[Number, Sort::DType], |a| Some(is_normal(a.exact_number(0)?.to_scalar(a.dtype(1)?)?)));

    all.guard("computed", &[Tensor], |a| made_by(a, |head| !matches!(head, Head::View | Head::Load)));
    all.guard("pointwise", &[Tensor], |a| made_by(a, Head::is_pointwise));
    all.guard("fold", &[Tensor], |a| made_by(a, Head::is_fold));
    all.guard("padded", &[Tensor], |a| made_by(a, |head| head == Head::Pad));
    all.guard("has-dead-axes", &[Tensor], |a| Some(a.facts(0)?.dead != 0));
    all.guard("dead-along", &[List, Tensor], |a| {
        let facts = a.facts(1)?;
        Some(a.list(0)?.iter().all(|&axis| facts.shape().get(axis).is_some_and(|&n| n == 1 || has(facts.dead, axis))))
    });
    all.function("novelty", &[Tensor], Number, |a| Some(a.facts(0)?.novelty as usize));
    all.function("generation", &[Tensor], Number, |a| Some(a.context(0)?.generation as usize));
    all.function("demand", &[Tensor], Number, |a| Some(f64::from(a.context(0)?.demand)));
    all.function("uses", &[Tensor], Number, |a| Some(a.context(0)?.uses as usize));
    all.guard("feeds-a-step", &[Tensor], |a| Some(a.context(0)?.feeds_a_step));

    all.function("least", &[Tensor], Number, |a| Some(bound(a.ty(0)?.dtype, a.facts(0)?.range.least)));
    all.function("greatest", &[Tensor], Number, |a| Some(bound(a.ty(0)?.dtype, a.facts(0)?.range.greatest)));
    all.guard("all-finite", &[Tensor], |a| Some(a.facts(0)?.range.is_finite()));
}

/// An end of an interval, as a value of the type.
fn bound(dtype: DType, end: f64) -> Scalar {
    Scalar::from_f64(DType::F64, end).cast(dtype)
}

fn made_by(args: &Args<'_>, test: fn(Head) -> bool) -> Option<bool> {
    Some(args.graph[args.class(0)?].nodes.iter().filter_map(Node::head).any(test))
}

/// Whether `to` has every value of `from`.
pub(crate) fn lossless(from: DType, to: DType) -> bool {
    if from.is_float() {
        return to == from || (to.is_float() && to.size() > from.size());
    }
    let (least, most) = if to.is_float() { (-(1i128 << to.digits()), 1i128 << to.digits()) } else { to.int_range() };
    least <= from.int_range().0 && from.int_range().1 <= most
}

/// Whether a float is neither zero, subnormal, infinite nor NaN.
fn is_normal(value: Scalar) -> bool {
    match value.dtype() {
        DType::F16 => half::f16::from_bits(value.bits() as u16).is_normal(),
        DType::BF16 | DType::F32 => (value.to_f64() as f32).is_normal(),
        DType::F64 => value.to_f64().is_normal(),
        _ => false,
    }
}
