//! Bare numbers. One has no element type until it meets a tensor, and arithmetic on numbers alone is
//! done while reading, over the reals: `(div 1 2)` is a half.

use std::fmt;

use crate::error::{bail, ensure};
use crate::eval::scalar;
use crate::{BinaryOp, DType, Result, Scalar, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Whole(i128),
    /// At both precisions, because rounding decimal text to `f32` by way of `f64` can be one bit off.
    Real(f64, f32),
}

impl Number {
    pub fn parse(word: &str) -> Option<Self> {
        let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
        if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') && !matches!(unsigned, "inf" | "nan") {
            return None;
        }
        match word.parse() {
            Ok(whole) if whole != 0 || !word.starts_with('-') => Some(Self::Whole(whole)),
            _ => Some(Self::Real(word.parse().ok()?, word.parse().ok()?)),
        }
    }

    fn real(value: f64) -> Self {
        Self::Real(value, value as f32)
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real, _) => real,
        }
    }

    /// The value, if it has no fraction.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Real(real, _) => (real.fract() == 0.0).then_some(real as i128),
        }
    }

    /// The type where there is no neighbour to take one from.
    pub fn default_dtype(self) -> DType {
        if matches!(self, Self::Whole(_)) { DType::I64 } else { DType::F32 }
    }

    /// The number as a `dtype`. It may be rounded, but never truncated, wrapped or made infinite.
    pub fn typed(self, dtype: DType) -> Result<Scalar> {
        if !dtype.is_float() {
            let (least, most) = dtype.int_range();
            let Some(whole) = self.whole().filter(|whole| (least..=most).contains(whole)) else {
                bail!(Invalid, "{self} is not a value of {dtype}");
            };
            return Ok(Scalar::from_int(dtype, whole));
        }
        let value = match self {
            Self::Whole(whole) => Scalar::from_int(dtype, whole),
            Self::Real(_, single) if dtype != DType::F64 => Scalar::from_f64(dtype, single.into()),
            Self::Real(real, _) => Scalar::from_f64(dtype, real),
        };
        ensure!(value.to_f64().is_finite() || !self.to_f64().is_finite(), "{self} is too large for {dtype}");
        Ok(value)
    }

    /// The result, if the operator makes a number of a number.
    pub fn unary(self, op: UnaryOp) -> Option<Self> {
        let real = (op.result(DType::F64)? == DType::F64).then(|| scalar::unary(op, self.wide()).to_f64())?;
        let whole = match (op, self) {
            (UnaryOp::Neg, Self::Whole(whole)) => whole.checked_neg(),
            (UnaryOp::Abs, Self::Whole(whole)) => whole.checked_abs(),
            (UnaryOp::Sign, Self::Whole(whole)) => Some(whole.signum()),
            _ => None,
        };
        Some(whole.map_or(Self::real(real), Self::Whole))
    }

    /// The result, if the operator makes a number of two numbers.
    pub fn binary(self, op: BinaryOp, other: Self) -> Option<Self> {
        let real =
            (op.result(DType::F64)? == DType::F64).then(|| scalar::binary(op, self.wide(), other.wide()).to_f64())?;
        let (Self::Whole(a), Self::Whole(b)) = (self, other) else { return Some(Self::real(real)) };
        let whole = match op {
            BinaryOp::Add => a.checked_add(b),
            BinaryOp::Sub => a.checked_sub(b),
            BinaryOp::Mul => a.checked_mul(b),
            BinaryOp::Div => a.checked_div(b).filter(|_| a % b == 0),
            BinaryOp::Rem => a.checked_rem(b),
            BinaryOp::Pow => u32::try_from(b).ok().and_then(|exponent| a.checked_pow(exponent)),
            BinaryOp::Max => Some(a.max(b)),
            BinaryOp::Min => Some(a.min(b)),
            _ => None,
        };
        Some(whole.map_or(Self::real(real), Self::Whole))
    }

    fn wide(self) -> Scalar {
        Scalar::from_f64(DType::F64, self.to_f64())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(whole) => whole.fmt(f),
            Self::Real(..) => self.wide().fmt(f),
        }
    }
}
