//! Element types, and scalars stored as bits so that NaN and −0 compare and hash exactly.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

super::named_enum! {
    /// The type of a tensor's elements.
    DType {
        Bool = "bool",
        I8 = "i8",
        I16 = "i16",
        I32 = "i32",
        I64 = "i64",
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        F16 = "f16",
        F32 = "f32",
        F64 = "f64",
        /// The upper half of an `f32`.
        BF16 = "bf16",
    }
}

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a float of 16 bits. Those are computed as `f32`, and rounded after each operation.
    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// `f64` for itself, and `f32` for any other type.
    pub(crate) fn at_least_f32(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    /// The binary digits of a float type's significand.
    pub(crate) fn digits(self) -> u32 {
        match self {
            Self::BF16 => bf16::MANTISSA_DIGITS,
            Self::F16 => f16::MANTISSA_DIGITS,
            Self::F32 => f32::MANTISSA_DIGITS,
            _ => f64::MANTISSA_DIGITS,
        }
    }

    /// Whether this is an integer type of either sign.
    pub fn is_int(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// Whether this is a signed integer type.
    pub fn is_signed_int(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The least and greatest value of an integer type or `bool`.
    pub(crate) fn int_range(self) -> (i128, i128) {
        let bits = 8 * self.size();
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed_int() => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            _ => (0, (1 << bits) - 1),
        }
    }
}

/// One element: a type and its bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The scalar with these low bits.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(bits != 0),
            _ => bits & (u64::MAX >> (64 - 8 * dtype.size())),
        };
        Self { dtype, bits }
    }

    /// `value` rounded to a float type, or truncated and saturated to an integer type (NaN gives 0).
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => {
                let (least, most) = dtype.int_range();
                (value as i128).clamp(least, most) as u64
            }
        };
        Self::from_bits(dtype, bits)
    }

    /// `value` wrapped to an integer type, or rounded to a float type.
    pub fn from_int(dtype: DType, value: i128) -> Self {
        match dtype {
            DType::Bool => Self::from_bits(dtype, u64::from(value != 0)),
            DType::F16 | DType::BF16 | DType::F32 => Self::from_f64(dtype, (value as f32).into()),
            DType::F64 => Self::from_f64(dtype, value as f64),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The bits, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value as an `f64`; exact but for large 64-bit integers.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_int() as f64,
        }
    }

    /// The value as an integer; a float is truncated.
    pub fn to_int(self) -> i128 {
        if self.dtype.is_float() {
            self.to_f64() as i128
        } else if self.dtype.is_signed_int() {
            let unused = 64 - 8 * self.dtype.size();
            (((self.bits << unused) as i64) >> unused).into()
        } else {
            self.bits.into()
        }
    }

    /// The value converted as the `cast` primitive does.
    pub fn cast(self, to: DType) -> Self {
        if self.dtype.is_float() { Self::from_f64(to, self.to_f64()) } else { Self::from_int(to, self.to_int()) }
    }

    /// The least value of a type; −∞ for floats.
    pub(crate) fn lowest(dtype: DType) -> Self {
        Self::from_f64(dtype, if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY })
    }

    /// The greatest value of a type; +∞ for floats.
    pub(crate) fn highest(dtype: DType) -> Self {
        Self::from_f64(dtype, f64::INFINITY)
    }
}

/// The shortest text that reads back as the same value.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            _ if self.to_f64().is_nan() => f.write_str("nan"),
            DType::F16 | DType::BF16 | DType::F32 => write!(f, "{:?}", self.to_f64() as f32),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            _ => write!(f, "{}", self.to_int()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.dtype)
    }
}
