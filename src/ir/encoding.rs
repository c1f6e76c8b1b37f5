//! Storing values in fewer bits than their type has, and knowing when that loses nothing.

use half::f16;

use super::{BinaryOp, DType, Op, ReduceOp, Scalar, Tensor};

/// A narrower form for elements in memory. They are widened as they are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Storage {
    As(DType),
    /// An `i8` from −[`SEVEN_BITS`] to as much, as quantizers write them for processors without VNNI.
    Sevens,
    /// Integers of four bits, [`NIBBLES`] to an `i32`, the first in its lowest bits.
    Nibbles {
        signed: bool,
    },
}

/// Two products of a `u8` and a number up to this size add up to an `i16`.
pub(crate) const SEVEN_BITS: i64 = 64;

/// The 4-bit elements in a word. A word is as wide as a vector's lane, so widening takes no shuffle.
pub(crate) const NIBBLES: usize = 8;

/// Runs of `size` elements along `axis` that lie side by side in memory, whatever the order of the axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Group {
    pub axis: usize,
    pub size: usize,
}

/// How a weight's elements are held. The default is as their own type, one by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Encoding {
    pub storage: Option<Storage>,
    /// The elements that one lane of a dot product takes, or the nibbles of one word. The last group is
    /// filled up with zeros.
    pub group: Option<Group>,
}

impl Storage {
    /// The forms, narrowest first. Of two as narrow, the first is the cheaper to widen.
    const ALL: [Self; 10] = [
        Self::Nibbles { signed: true },
        Self::Nibbles { signed: false },
        Self::Sevens,
        Self::As(DType::I8),
        Self::As(DType::U8),
        Self::As(DType::BF16),
        Self::As(DType::F16),
        Self::As(DType::I16),
        Self::As(DType::F32),
        Self::As(DType::I32),
    ];

    pub fn bits(self) -> usize {
        match self {
            Self::As(dtype) => 8 * dtype.size(),
            Self::Sevens => 8,
            Self::Nibbles { .. } => 4,
        }
    }

    /// The narrowest element type that has all of its values.
    pub fn element(self) -> DType {
        match self {
            Self::As(dtype) => dtype,
            Self::Sevens | Self::Nibbles { .. } => DType::I8,
        }
    }

    /// What a load of it can give.
    pub fn values(self) -> Values {
        match self {
            Self::As(dtype) => Values::of_type(dtype),
            Self::Sevens => Values::between(-SEVEN_BITS, SEVEN_BITS),
            Self::Nibbles { signed: true } => Values::between(-8, 7),
            Self::Nibbles { signed: false } => Values::between(0, 15),
        }
    }
}

impl std::fmt::Display for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::As(dtype) => dtype.fmt(f),
            Self::Sevens => f.write_str("i7"),
            Self::Nibbles { signed } => f.write_str(if *signed { "i4" } else { "u4" }),
        }
    }
}

/// What is known of all the elements of a tensor. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Values {
    /// The least and the greatest, if all are integers. −0 is not one.
    pub integers: Option<(i64, i64)>,
    /// Whether each of these types has them all.
    bf16: bool,
    f16: bool,
    f32: bool,
}

impl Values {
    fn between(least: i64, most: i64) -> Self {
        let within = |digits: u32| least.unsigned_abs().max(most.unsigned_abs()) <= 1 << digits;
        Self {
            integers: Some((least, most)),
            bf16: within(half::bf16::MANTISSA_DIGITS),
            f16: within(f16::MANTISSA_DIGITS),
            f32: within(f32::MANTISSA_DIGITS),
        }
    }

    /// What the type alone tells.
    pub fn of_type(dtype: DType) -> Self {
        match dtype {
            DType::F64 | DType::U64 => Self::default(),
            _ if dtype.is_float() => {
                Self { integers: None, bf16: dtype == DType::BF16, f16: dtype == DType::F16, f32: true }
            }
            _ => Self::between(dtype.int_range().0 as i64, dtype.int_range().1 as i64),
        }
    }

    pub fn of_scalar(value: Scalar) -> Self {
        let survives = |dtype: DType| value.cast(dtype).cast(value.dtype()) == value;
        // Beyond this size, a conversion that saturates could bring a number back to itself.
        let is_small = value.to_f64().abs() < 2f64.powi(62);
        match is_small && survives(DType::I64) {
            true if !value.dtype().is_float() => Self::between(value.to_int() as i64, value.to_int() as i64),
            _ if !value.dtype().is_float() => Self::default(),
            is_integer => Self {
                integers: is_integer.then(|| (value.to_int() as i64, value.to_int() as i64)),
                bf16: survives(DType::BF16),
                f16: survives(DType::F16),
                f32: survives(DType::F32),
            },
        }
    }

    /// Looks at the elements. That ends within the first few of a tensor that no narrower type holds.
    pub fn of_tensor(tensor: &Tensor) -> Self {
        let (own, bytes) = (Self::of_type(tensor.dtype()), tensor.bytes());
        if let DType::I8 | DType::U8 = tensor.dtype() {
            let flip = if tensor.dtype() == DType::I8 { 0x80 } else { 0 };
            let (least, most) =
                bytes.iter().fold((255, 0), |(least, most), x| ((x ^ flip).min(least), (x ^ flip).max(most)));
            return Self::between(i64::from(least) - i64::from(flip), i64::from(most) - i64::from(flip));
        }
        // The common case of a large weight, which is worth a quick loop.
        let is_bf16 = tensor.dtype() == DType::F32 && bytes.as_chunks::<4>().0.iter().all(|x| x[0] | x[1] == 0);
        let own = Self { bf16: own.bf16 || is_bf16, ..own };
        let is_settled = |seen: Self| {
            let halves = own.bf16 || own.f16 || !(seen.bf16 || seen.f16);
            seen.integers.is_none() && halves && seen.f32 == own.f32
        };
        let mut each = tensor.scalars().map(Self::of_scalar);
        let Some(mut seen) = each.next() else { return own };
        for next in each {
            seen = seen.or(next);
            if is_settled(seen) {
                return own;
            }
        }
        seen.and(own)
    }

    /// What holds of a tensor with the elements of both.
    pub fn or(self, other: Self) -> Self {
        Self {
            integers: self.integers.zip(other.integers).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
            bf16: self.bf16 && other.bf16,
            f16: self.f16 && other.f16,
            f32: self.f32 && other.f32,
        }
    }

    /// What holds of a tensor of which both hold.
    pub fn and(self, other: Self) -> Self {
        let both = self.integers.zip(other.integers).map(|(a, b)| (a.0.max(b.0), a.1.min(b.1)));
        Self {
            integers: both.or(self.integers).or(other.integers),
            bf16: self.bf16 || other.bf16,
            f16: self.f16 || other.f16,
            f32: self.f32 || other.f32,
        }
    }

    /// What holds of the result of `op`, which has type `dtype`, given what holds of its operands.
    pub fn after(op: &Op, dtype: DType, args: &[Self]) -> Self {
        let found = match op {
            Op::Literal(value, _) => Some(Self::of_scalar(*value)),
            Op::View(_) | Op::Gather(_) | Op::Pin | Op::Cast(_) => Some(args[0]),
            Op::Reduce(ReduceOp::Max | ReduceOp::Min, _) => Some(args[0]),
            Op::Pad(padding) => Some(args[0].or(Self::of_scalar(padding.fill))),
            Op::Concat(_) => Some(args[0].or(args[1])),
            Op::Select => Some(args[1].or(args[2])),
            Op::Binary(op) => Self::arithmetic(*op, dtype, args[0], args[1]),
            _ => None,
        };
        // What the type cannot hold has been rounded or wrapped.
        found.filter(|values| values.fit(dtype)).unwrap_or(Self::of_type(dtype))
    }

    fn arithmetic(op: BinaryOp, dtype: DType, a: Self, b: Self) -> Option<Self> {
        let (a, b) = (a.integers?, b.integers?);
        let (least, most) = match op {
            BinaryOp::Add => (a.0.checked_add(b.0)?, a.1.checked_add(b.1)?),
            BinaryOp::Sub => (a.0.checked_sub(b.1)?, a.1.checked_sub(b.0)?),
            BinaryOp::Max => (a.0.max(b.0), a.1.max(b.1)),
            BinaryOp::Min => (a.0.min(b.0), a.1.min(b.1)),
            BinaryOp::And if b.0 >= 0 => (0, b.1),
            BinaryOp::And | BinaryOp::Shr if a.0 >= 0 => (0, a.1),
            // A product of floats may be −0.
            BinaryOp::Mul if dtype.is_int() => {
                let ends = [a.0.checked_mul(b.0)?, a.0.checked_mul(b.1)?, a.1.checked_mul(b.0)?, a.1.checked_mul(b.1)?];
                (ends.into_iter().min()?, ends.into_iter().max()?)
            }
            _ => return None,
        };
        Some(Self::between(least, most))
    }

    /// Whether `dtype` has them all.
    pub fn fit(self, dtype: DType) -> bool {
        match dtype {
            DType::BF16 => self.bf16,
            DType::F16 => self.f16,
            DType::F32 | DType::F64 => self.f32,
            _ => self.are_within(dtype.int_range()),
        }
    }

    fn are_within(self, (low, high): (i128, i128)) -> bool {
        self.integers.is_some_and(|(least, most)| low <= least.into() && i128::from(most) <= high)
    }

    /// Whether `storage` has them all.
    pub fn fit_in(self, storage: Storage) -> bool {
        match storage.values().integers {
            Some((low, high)) => self.are_within((low.into(), high.into())),
            None => self.fit(storage.element()),
        }
    }

    /// The narrowest form that holds them all, if it is narrower than their type `dtype`.
    pub fn narrowest(self, dtype: DType) -> Option<Storage> {
        let holds = |storage: &Storage| (dtype.is_float() || storage.element().is_int()) && self.fit_in(*storage);
        Storage::ALL.into_iter().find(holds).filter(|storage| dtype != DType::Bool && storage.bits() < 8 * dtype.size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::TensorType;

    fn narrowest(dtype: DType, values: &[f64]) -> Option<String> {
        let ty = TensorType::new(dtype, [values.len()]).unwrap();
        let tensor = Tensor::from_fn(ty, |at| Scalar::from_f64(dtype, values[at])).unwrap();
        Values::of_tensor(&tensor).narrowest(dtype).map(|storage| storage.to_string())
    }

    #[test]
    fn a_type_is_chosen_only_if_it_holds_the_last_element_too() {
        let cases: [(DType, &[f64], Option<&str>); 16] = [
            (DType::F32, &[-8.0, 7.0], Some("i4")),
            (DType::F32, &[0.0, 15.0], Some("u4")),
            (DType::F32, &[-1.0, 15.0], Some("i7")),
            (DType::F32, &[-1.0, 65.0], Some("i8")),
            (DType::F32, &[1.0, 255.0], Some("u8")),
            (DType::F32, &[1.0, 2.0, -0.0], Some("bf16")),
            (DType::F32, &[0.5, 3.0, f64::INFINITY], Some("bf16")),
            (DType::F32, &[0.5, 3.0, 1.0 + 1.0 / 1024.0], Some("f16")),
            (DType::F32, &[1.0 + 1.0 / 1024.0, 3.0, 65536.0], None),
            (DType::F32, &[0.5, 3.0, 0.1], None),
            (DType::F64, &[0.5, 3.0, 1.0 + 1.0 / 65536.0], Some("f32")),
            (DType::F64, &[0.5, 3.0, 0.1], None),
            (DType::I64, &[1.0, -40000.0], Some("i32")),
            (DType::U64, &[1.0, 1e19], None),
            (DType::I8, &[-8.0, 3.0], Some("i4")),
            (DType::U8, &[0.0, 16.0], None),
        ];
        for (dtype, values, wanted) in cases {
            assert_eq!(narrowest(dtype, values).as_deref(), wanted, "{dtype} {values:?}");
        }
    }

    #[test]
    fn a_result_that_wraps_may_be_anything() {
        let bytes = [Values::of_type(DType::U8); 2];
        assert_eq!(Values::after(&Op::Binary(BinaryOp::Sub), DType::I32, &bytes).integers, Some((-255, 255)));
        assert_eq!(Values::after(&Op::Binary(BinaryOp::Sub), DType::U8, &bytes).integers, Some((0, 255)));
        assert_eq!(Values::after(&Op::Cast(DType::I8), DType::I8, &bytes).integers, Some((-128, 127)));
    }
}
