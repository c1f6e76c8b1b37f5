//! What each operator means on single elements. Every engine must agree with this.
//!
//! Floats are computed in `f64` and rounded once, integers in `i128` and wrapped.

use crate::Result;
use crate::error::bail;
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

impl UnaryOp {
    /// Its value on one element, as the reference engine computes it; none for a type that it does not take.
    pub fn apply(self, operand: Scalar) -> Option<Scalar> {
        self.result(operand.dtype()).map(|_| unary(self, operand))
    }
}

impl BinaryOp {
    /// Its value on two elements, as the reference engine computes it; none unless they have one type, which it takes.
    pub fn apply(self, left: Scalar, right: Scalar) -> Option<Scalar> {
        self.result(left.dtype()).filter(|_| left.dtype() == right.dtype()).map(|_| binary(self, left, right))
    }
}

fn truth(holds: bool) -> Scalar {
    Scalar::from_bits(DType::Bool, holds.into())
}

/// The operand's type must be one that the operator takes.
pub(crate) fn unary(op: UnaryOp, operand: Scalar) -> Scalar {
    let dtype = operand.dtype();
    if !dtype.is_float() {
        let x = operand.to_int();
        let result = match op {
            UnaryOp::Neg => -x,
            UnaryOp::Abs => x.abs(),
            UnaryOp::Sign => x.signum(),
            _ if dtype == DType::Bool => 1 - x,
            _ => !x,
        };
        return Scalar::from_int(dtype, result);
    }
    let x = operand.to_f64();
    let result = match op {
        UnaryOp::IsNan | UnaryOp::Not => return truth(x.is_nan()),
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Atan => libm::atan(x),
        UnaryOp::Sinh => libm::sinh(x),
        UnaryOp::Cosh => libm::cosh(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Asinh => libm::asinh(x),
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Atanh => libm::atanh(x),
        UnaryOp::Erf => libm::erf(x),
    };
    Scalar::from_f64(dtype, result)
}

/// The operands must be of one type that the operator takes.
pub(crate) fn binary(op: BinaryOp, a: Scalar, b: Scalar) -> Scalar {
    let dtype = a.dtype();
    if dtype.is_float() {
        let (x, y) = (a.to_f64(), b.to_f64());
        return match op {
            BinaryOp::Eq => truth(x == y),
            BinaryOp::Lt => truth(x < y),
            BinaryOp::Le => truth(x <= y),
            _ => Scalar::from_f64(dtype, float_arithmetic(op, x, y)),
        };
    }
    let (x, y) = (a.to_int(), b.to_int());
    let count = if (0..8 * dtype.size() as i128).contains(&y) { y as u32 } else { 64 };
    let result = match op {
        BinaryOp::Eq => return truth(x == y),
        BinaryOp::Lt => return truth(x < y),
        BinaryOp::Le => return truth(x <= y),
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Div => x.checked_div(y).unwrap_or(0),
        BinaryOp::Rem => x.checked_rem(y).unwrap_or(0),
        BinaryOp::Pow => int_power(x, y),
        BinaryOp::Max => x.max(y),
        BinaryOp::Min => x.min(y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << count,
        BinaryOp::Shr => x >> count,
    };
    Scalar::from_int(dtype, result)
}

/// An operator from floats to a float, before rounding.
pub(crate) fn float_arithmetic(op: BinaryOp, x: f64, y: f64) -> f64 {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Rem => x % y,
        BinaryOp::Pow => libm::pow(x, y),
        BinaryOp::Max if x > y || x.is_nan() => x,
        BinaryOp::Min if x < y || x.is_nan() => x,
        _ => y,
    }
}

fn int_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut rest) = (1i128, base, exponent.unsigned_abs());
    while rest > 0 {
        result = if rest & 1 == 1 { result.wrapping_mul(square) } else { result };
        square = square.wrapping_mul(square);
        rest >>= 1;
    }
    result
}

/// Whether a later element takes over from the best so far in an `argreduce`.
pub(crate) fn takes_over(max: bool, last: bool, later: Scalar, best: Scalar) -> bool {
    let is_nan = |x: Scalar| x.to_f64().is_nan();
    if is_nan(later) || is_nan(best) {
        return is_nan(later) && (last || !is_nan(best));
    }
    let (low, high) = if max { (best, later) } else { (later, best) };
    binary(if last { BinaryOp::Le } else { BinaryOp::Lt }, low, high).bits() != 0
}

/// An index read from data as a position in `0..extent`; a negative one counts from the end.
pub(crate) fn checked_index(index: i64, extent: usize) -> Result<usize> {
    let position = if index < 0 { index + extent as i64 } else { index };
    if !(0..extent as i64).contains(&position) {
        bail!(Runtime, "index {index} is out of bounds for an axis of {extent}");
    }
    Ok(position as usize)
}
