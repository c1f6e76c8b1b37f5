//! Operators on rows of elements held as bits.
//!
//! The common cases run as native loops, which give the same bits as [`scalar`]; the rest go through it.

use crate::eval::scalar;
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

/// A float type that is computed natively.
trait Float: Copy + PartialOrd {
    fn load(bits: u64) -> Self;
    fn store(self) -> u64;
}

impl Float for f32 {
    #[inline]
    fn load(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }

    #[inline]
    fn store(self) -> u64 {
        self.to_bits().into()
    }
}

impl Float for f64 {
    #[inline]
    fn load(bits: u64) -> Self {
        Self::from_bits(bits)
    }

    #[inline]
    fn store(self) -> u64 {
        self.to_bits()
    }
}

#[inline]
fn map(a: &[u64], out: &mut [u64], op: impl Fn(u64) -> u64) {
    out.iter_mut().zip(a).for_each(|(out, &a)| *out = op(a));
}

#[inline]
fn zip(a: &[u64], b: &[u64], out: &mut [u64], op: impl Fn(u64, u64) -> u64) {
    out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = op(a, b));
}

pub(super) fn unary(op: UnaryOp, dtype: DType, a: &[u64], out: &mut [u64]) {
    match (op, dtype) {
        (UnaryOp::Neg, DType::F32) => map(a, out, |a| (-f32::load(a)).store()),
        (UnaryOp::Abs, DType::F32) => map(a, out, |a| f32::load(a).abs().store()),
        (UnaryOp::Sqrt, DType::F32) => map(a, out, |a| f32::load(a).sqrt().store()),
        (UnaryOp::Exp, DType::F32) => map(a, out, |a| (libm::exp(f32::load(a).into()) as f32).store()),
        (UnaryOp::Not, DType::Bool) => map(a, out, |a| u64::from(a == 0)),
        _ => map(a, out, |a| scalar::unary(op, Scalar::from_bits(dtype, a)).bits()),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &[u64], b: &[u64], out: &mut [u64]) {
    macro_rules! native {
        ($float:ty) => {{
            let load = <$float>::load;
            match op {
                BinaryOp::Add => return zip(a, b, out, |a, b| (load(a) + load(b)).store()),
                BinaryOp::Sub => return zip(a, b, out, |a, b| (load(a) - load(b)).store()),
                BinaryOp::Mul => return zip(a, b, out, |a, b| (load(a) * load(b)).store()),
                BinaryOp::Div => return zip(a, b, out, |a, b| (load(a) / load(b)).store()),
                BinaryOp::Max => {
                    return zip(a, b, out, |a, b| if load(a) > load(b) || load(a).is_nan() { a } else { b });
                }
                BinaryOp::Min => {
                    return zip(a, b, out, |a, b| if load(a) < load(b) || load(a).is_nan() { a } else { b });
                }
                BinaryOp::Eq => return zip(a, b, out, |a, b| u64::from(load(a) == load(b))),
                BinaryOp::Lt => return zip(a, b, out, |a, b| u64::from(load(a) < load(b))),
                BinaryOp::Le => return zip(a, b, out, |a, b| u64::from(load(a) <= load(b))),
                _ => {}
            }
        }};
    }
    match (op, dtype) {
        (_, DType::F32) => native!(f32),
        (_, DType::F64) => native!(f64),
        (BinaryOp::And, _) => return zip(a, b, out, |a, b| a & b),
        (BinaryOp::Or, _) => return zip(a, b, out, |a, b| a | b),
        (BinaryOp::Add, DType::I64) => return zip(a, b, out, u64::wrapping_add),
        (BinaryOp::Lt, DType::I64) => return zip(a, b, out, |a, b| u64::from((a as i64) < b as i64)),
        (BinaryOp::Le, DType::I64) => return zip(a, b, out, |a, b| u64::from(a as i64 <= b as i64)),
        _ => {}
    }
    zip(a, b, out, |a, b| one(op, dtype, a, b));
}

/// A binary operator on single elements.
pub(super) fn one(op: BinaryOp, dtype: DType, a: u64, b: u64) -> u64 {
    scalar::binary(op, Scalar::from_bits(dtype, a), Scalar::from_bits(dtype, b)).bits()
}

/// `total` combined with each of `values` in turn.
pub(super) fn fold(op: BinaryOp, dtype: DType, total: u64, values: &[u64]) -> u64 {
    let floats = values.iter().map(|&value| f64::load(value));
    match (op, dtype) {
        (BinaryOp::Add, DType::F64) => floats.fold(f64::load(total), |sum, value| sum + value).store(),
        (_, DType::F64) => {
            floats.fold(f64::load(total), |total, value| scalar::float_arithmetic(op, total, value)).store()
        }
        _ => values.iter().fold(total, |total, &value| one(op, dtype, total, value)),
    }
}

pub(super) fn cast(from: DType, to: DType, a: &[u64], out: &mut [u64]) {
    match (from, to) {
        _ if from == to => map(a, out, |a| a),
        (DType::F32, DType::F64) => map(a, out, |a| f64::from(f32::load(a)).store()),
        (DType::F64, DType::F32) => map(a, out, |a| (f64::load(a) as f32).store()),
        _ => map(a, out, |a| Scalar::from_bits(from, a).cast(to).bits()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hard_values(dtype: DType) -> Vec<u64> {
        let floats = [0.0, -0.0, 1.0, -1.5, 3.0, 0.1, 1e-40, 88.0, -200.0, 3e38, 1e300, f64::INFINITY, f64::NAN];
        floats.iter().flat_map(|&x| [x, -x]).map(|x| Scalar::from_f64(dtype, x).bits()).collect()
    }

    fn assert_same(got: &[u64], wanted: impl Iterator<Item = Scalar>) {
        for (&got, wanted) in got.iter().zip(wanted) {
            let both_nan = Scalar::from_bits(wanted.dtype(), got).to_f64().is_nan() && wanted.to_f64().is_nan();
            assert!(got == wanted.bits() || both_nan, "{got:#x} is not {wanted:?}");
        }
    }

    #[test]
    fn native_loops_agree_with_the_scalar_meaning() {
        for &dtype in DType::ALL {
            let values = hard_values(dtype);
            let (a, b): (Vec<u64>, Vec<u64>) = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
            let (typed, mut out) = (|&bits: &u64| Scalar::from_bits(dtype, bits), vec![0; a.len()]);
            for &op in UnaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()) {
                unary(op, dtype, &a, &mut out);
                assert_same(&out, a.iter().map(|a| scalar::unary(op, typed(a))));
            }
            for &op in BinaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()) {
                binary(op, dtype, &a, &b, &mut out);
                assert_same(&out, a.iter().zip(&b).map(|(a, b)| scalar::binary(op, typed(a), typed(b))));
            }
            for &to in DType::ALL {
                cast(dtype, to, &a, &mut out);
                assert_same(&out, a.iter().map(|a| typed(a).cast(to)));
            }
        }
    }
}
