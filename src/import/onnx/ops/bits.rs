//! Operators on the bits of elements: `BitCast`, `Pack` and `Unpack`.
//!
//! No primitive shows a float's bits, so they are worked out by exact arithmetic. That cannot see
//! into a NaN, which becomes the usual quiet one.

use super::pointwise::is_negative;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::import::onnx::small::Small;
use crate::ir::BinaryOp::{Add, And, Div, Eq, Lt, Max, Mul, Or, Rem, Shl, Shr, Sub};
use crate::ir::{Builder, DType, ReduceOp, Scalar, Tensor, TensorType, UnaryOp, Value};

/// The widths of a float's fields.
struct Format {
    exponent: i32,
    fraction: i32,
}

impl Format {
    fn of(dtype: DType) -> Self {
        let (exponent, fraction) = match dtype {
            DType::F16 => (5, 10),
            DType::BF16 => (8, 7),
            DType::F32 => (8, 23),
            _ => (11, 52),
        };
        Self { exponent, fraction }
    }

    /// The exponent field of infinities and NaN.
    fn special(&self) -> i32 {
        (1 << self.exponent) - 1
    }

    /// For each exponent field, the value of the bit `place` places above the fraction's lowest.
    fn units(&self, b: &mut Builder, place: i32) -> Result<Value> {
        let power = |field: usize| libm::ldexp(1.0, (field as i32).max(1) - self.special() / 2 - self.fraction + place);
        let ty = TensorType::new(DType::F64, [self.special() as usize + 1])?;
        b.weight(Tensor::from_fn(ty, |field| Scalar::from_f64(DType::F64, power(field)))?)
    }

    /// The float, as an `f64`, whose bits are the low ones of an `i64`.
    fn decode(&self, b: &mut Builder, bits: Value) -> Result<Value> {
        let hidden = (1u64 << self.fraction) as f64;
        let field = b.with_numbers(bits, &[(Shr, self.fraction.into()), (And, self.special().into())])?;
        let fraction = b.with_number(And, bits, hidden - 1.0)?;
        let (subnormal, normal) = (b.with_number(Eq, field, 0.0)?, b.with_number(Add, fraction, hidden)?);
        let digits = b.select(subnormal, fraction, normal).and_then(|digits| b.cast(digits, DType::F64))?;
        let unit = self.units(b, 0).and_then(|units| b.gather(units, field, 0))?;
        let (size, finite) = (b.mul(digits, unit)?, b.with_number(Lt, field, self.special().into())?);
        let (bare, infinity) = (b.with_number(Eq, fraction, 0.0)?, b.scalar(DType::F64, f64::INFINITY)?);
        let size = b.select_or(bare, infinity, f64::NAN).and_then(|special| b.select(finite, size, special))?;
        let sign = b.with_numbers(bits, &[(Shr, (self.exponent + self.fraction).into()), (And, 1.0)])?;
        let (negative, negated) = (b.cast(sign, DType::Bool)?, b.unary(UnaryOp::Neg, size)?);
        b.select(negative, negated, size)
    }

    /// The bits, as an `i64`, of a float that is given as an `f64`.
    fn encode(&self, b: &mut Builder, x: Value) -> Result<Value> {
        // The exponent field is found one bit at a time, among the least normal numbers of each field.
        let (size, least, mut field) =
            (b.unary(UnaryOp::Abs, x)?, self.units(b, self.fraction)?, b.scalar(DType::I64, 0.0)?);
        for bit in (0..self.exponent).rev() {
            let higher = b.with_number(Add, field, (1 << bit).into())?;
            let reaches = b.gather(least, higher, 0).and_then(|least| b.ge(size, least))?;
            field = b.select(reaches, higher, field)?;
        }
        let unit = self.units(b, 0).and_then(|units| b.gather(units, field, 0))?;
        let digits = b.div(size, unit).and_then(|digits| b.cast(digits, DType::I64))?;
        let above = b.with_numbers(field, &[(Max, 1.0), (Sub, 1.0), (Shl, self.fraction.into())])?;
        let (bits, finite) = (b.add(above, digits)?, b.with_number(Lt, size, f64::INFINITY)?);
        let infinity = libm::ldexp(self.special().into(), self.fraction);
        let (nan, quiet) =
            (b.unary(UnaryOp::IsNan, x)?, b.scalar(DType::I64, infinity + libm::ldexp(0.5, self.fraction))?);
        let bits = b.select_or(nan, quiet, infinity).and_then(|special| b.select(finite, bits, special))?;
        let sign = is_negative(b, x).and_then(|negative| b.cast(negative, DType::I64))?;
        b.with_number(Shl, sign, (self.exponent + self.fraction).into()).and_then(|sign| b.binary(Or, sign, bits))
    }
}

/// The float of type `dtype`, as an `f64`, whose bits are the low ones of an `i64`.
pub fn float_from_bits(b: &mut Builder, bits: Value, dtype: DType) -> Result<Value> {
    Format::of(dtype).decode(b, bits)
}

pub fn bit_cast(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, Some(to)) = (n.input(0)?, n.dtype("to")?) else { bail!(Invalid, "the attribute `to` is missing") };
    if n.small(0).or(n.int("to")?.and_then(Small::of)).is_some() {
        bail!(Unsupported, "it is not supported for an element type of 8-bit floats, or of fewer bits");
    }
    let ty = b.ty(x)?.clone();
    ensure!(ty.dtype.size() == to.size(), "{} and {to} differ in width", ty.dtype);
    if let Some(known) = n.context.constant(b, x) {
        return b.weight(Tensor::from_bytes(TensorType::new(to, ty.shape)?, known.bytes().to_vec())?);
    }
    let result = match (ty.dtype.is_float(), to.is_float()) {
        (true, false) => b.cast(x, DType::F64).and_then(|wide| Format::of(ty.dtype).encode(b, wide))?,
        (false, true) => b.cast(x, DType::I64).and_then(|bits| float_from_bits(b, bits, to))?,
        _ => x,
    };
    b.cast(result, to)
}

/// How codes are packed: `group` digits of `radix` make a number of `width` bits.
struct Packing {
    radix: u64,
    group: usize,
    width: usize,
}

impl Packing {
    fn read(n: &Node) -> Result<Self> {
        let (radix, group) = match (n.int("bits")?, n.int("radix")?, n.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..=63)) => (radix, group),
            _ => bail!(Invalid, "it takes either `bits` from 1 to 8, or a `radix` from 2 to 256 and a `group_size`"),
        };
        let Some(span) = radix.checked_pow(group as u32) else { bail!(Invalid, "a group does not fit 63 bits") };
        Ok(Self { radix: radix as u64, group: group as usize, width: (span - 1).ilog2() as usize + 1 })
    }
}

/// `1, radix, radix², …`.
fn powers(b: &mut Builder, radix: u64, count: usize) -> Result<Value> {
    let power = |at| Scalar::from_bits(DType::U64, radix.pow(at as u32));
    b.weight(Tensor::from_fn(TensorType::new(DType::U64, [count])?, power)?)
}

/// Along the last axis, each `count` digits of `radix`, lowest first, as one number. Missing ones are 0.
fn from_digits(b: &mut Builder, x: Value, radix: u64, count: usize) -> Result<Value> {
    let mut shape = b.shape(x)?;
    let (last, mut edges) = (shape.len() - 1, vec![(0, 0); shape.len()]);
    edges[last].1 = shape[last].next_multiple_of(count) - shape[last];
    shape[last] = shape[last].div_ceil(count);
    shape.push(count);
    let digits = b.pad(x, &edges, Scalar::from_int(DType::U64, 0)).and_then(|padded| b.reshape(padded, &shape))?;
    let terms = powers(b, radix, count).and_then(|powers| b.binary(Mul, digits, powers))?;
    b.reduce(ReduceOp::Sum, terms, &[last + 1])
}

/// Along the last axis, each number as `count` digits of `radix`, lowest first.
fn to_digits(b: &mut Builder, x: Value, radix: u64, count: usize) -> Result<Value> {
    let mut shape = b.shape(x)?;
    let (last, column) = (shape.len() - 1, b.keep_axes(x, &[shape.len()])?);
    let shifted = powers(b, radix, count).and_then(|powers| b.binary(Div, column, powers))?;
    shape[last] *= count;
    b.with_number(Rem, shifted, radix as f64).and_then(|digits| b.reshape(digits, &shape))
}

/// The first input as `u64` with the attribute `axis` last, that axis, and the last one.
fn rows(b: &mut Builder, n: &Node) -> Result<(Value, usize, usize)> {
    let rank = b.ty(n.input(0)?)?.rank();
    let (axis, wide) = (n.axis(-1, rank)?, b.cast(n.input(0)?, DType::U64)?);
    Ok((b.move_axis(wide, axis, rank - 1)?, axis, rank - 1))
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "codes are packed in u8 or u32, not {dtype}");
    Ok(8 * dtype.size())
}

pub fn pack(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (packing, (codes, axis, last)) = (Packing::read(n)?, rows(b, n)?);
    let word = n.dtype("output_type")?.unwrap_or(DType::U8);
    let groups = from_digits(b, codes, packing.radix, packing.group)?;
    let words = to_digits(b, groups, 2, packing.width).and_then(|bits| from_digits(b, bits, 2, word_bits(word)?))?;
    b.move_axis(words, last, axis).and_then(|words| b.cast(words, word))
}

pub fn unpack(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (packing, (words, axis, last), count) = (Packing::read(n)?, rows(b, n)?, n.decided_size(b, 1)?);
    let (ty, used) = (b.ty(n.input(0)?)?.clone(), count.div_ceil(packing.group).saturating_mul(packing.width));
    ensure!(
        ty.shape[axis] == used.div_ceil(word_bits(ty.dtype)?),
        "{ty} does not hold {count} codes along axis {axis}"
    );
    let bits = to_digits(b, words, 2, word_bits(ty.dtype)?).and_then(|bits| b.slice(bits, last, 0, used, 1))?;
    let groups = from_digits(b, bits, 2, packing.width)?;
    let codes =
        to_digits(b, groups, packing.radix, packing.group).and_then(|codes| b.slice(codes, last, 0, count, 1))?;
    b.move_axis(codes, last, axis).and_then(|codes| b.cast(codes, DType::U8))
}
