//! `DequantizePacked`, for the GGUF formats whose blocks have 32 elements and one scale.

use super::blocks::fields;
use super::type_attribute;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::ops::bits::float_from_bits;
use crate::ir::BinaryOp::{Add, Or, Shl, Sub};
use crate::ir::{Builder, DType, Tensor, TensorType, Value};

const BLOCK: usize = 32;

/// What each code stands for in `iq4_nl`, and in `mxfp4` with its scale halved.
const NONLINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_FLOATS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[derive(Clone, Copy)]
enum Codes {
    /// Unsigned, of this many bits, and counted from the middle one.
    Centred(usize),
    /// The same, but counted from a least value that follows the scale.
    Offset(usize),
    /// Signed bytes.
    Bytes,
    /// Four bits that index a table.
    Table(&'static [i8; 16]),
}

/// Each format, with the bytes of a block. Its scale comes first, and its codes last.
const FORMATS: [(&str, (usize, Codes)); 8] = [
    ("gguf:q4_0", (18, Codes::Centred(4))),
    ("gguf:q4_1", (20, Codes::Offset(4))),
    ("gguf:q5_0", (22, Codes::Centred(5))),
    ("gguf:q5_1", (24, Codes::Offset(5))),
    ("gguf:q8_0", (34, Codes::Bytes)),
    ("gguf:q8_1", (36, Codes::Bytes)),
    ("gguf:iq4_nl", (18, Codes::Table(&NONLINEAR))),
    ("gguf:mxfp4", (17, Codes::Table(&DOUBLED_FLOATS))),
];

pub fn dequantize(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (Some(format), Some(shape)) = (n.text("format")?, n.ints("shape")?) else {
        bail!(Invalid, "it takes the attributes `format` and `shape`");
    };
    let ((size, codes), (x, [length])) = (n.choice("format", &FORMATS)?, n.ranked::<1>(b, 0)?);
    let ty =
        TensorType::new(type_attribute(n, "output_dtype")?.unwrap_or(DType::F32), node::sizes(shape, "an extent")?)?;
    let count = ty.elements() / BLOCK;
    let fits = ty.shape.last().is_some_and(|last| last.is_multiple_of(BLOCK)) && length == count * size;
    ensure!(fits && ty.dtype.is_float() && b.ty(x)?.dtype == DType::U8, "{} is not {ty} as `{format}`", b.ty(x)?);
    let blocks = b.reshape(x, &[count, size])?;

    let steps = match codes {
        Codes::Bytes => b.slice(blocks, 1, size - BLOCK, BLOCK, 1).and_then(|bytes| b.cast(bytes, DType::I8))?,
        Codes::Offset(bits) => unsigned(b, blocks, bits)?,
        Codes::Centred(bits) => {
            let codes = unsigned(b, blocks, bits).and_then(|codes| b.cast(codes, DType::I8))?;
            b.with_number(Sub, codes, f64::from(1 << (bits - 1)))?
        }
        Codes::Table(table) => {
            let table = b.weight(Tensor::from_f32(&[table.len()], &table.map(f32::from))?)?;
            unsigned(b, blocks, 4).and_then(|codes| b.gather(table, codes, 0))?
        }
    };
    // A block of an odd size starts with a lone exponent.
    let scale = if size % 2 == 1 { halved_power(b, blocks)? } else { half_at(b, blocks, 0)? };
    let values = b.cast(steps, DType::F32).and_then(|steps| b.mul(steps, scale))?;
    let least = matches!(codes, Codes::Offset(_)).then(|| half_at(b, blocks, 2)).transpose()?;
    let values = b.with_optional(Add, values, least).and_then(|values| b.reshape(values, &ty.shape))?;
    b.cast(values, ty.dtype)
}

/// The codes of each block. Its last 16 bytes have the first half in their low bits, and the second in their high
/// ones. Any fifth bits come before those.
fn unsigned(b: &mut Builder, blocks: Value, bits: usize) -> Result<Value> {
    let (count, start) = (b.shape(blocks)?[0], b.shape(blocks)?[1] - BLOCK / 2);
    let pairs = b.slice(blocks, 1, start, BLOCK / 2, 1).and_then(|bytes| fields(b, bytes, 4, vec![0, 4]))?;
    let low = b.transpose(pairs, &[0, 2, 1]).and_then(|halves| b.reshape(halves, &[count, BLOCK]))?;
    if bits == 4 {
        return Ok(low);
    }
    let fifths =
        b.slice(blocks, 1, start - BLOCK / 8, BLOCK / 8, 1).and_then(|bytes| fields(b, bytes, 1, (0..8).collect()))?;
    let high = b.reshape(fifths, &[count, BLOCK]).and_then(|fifths| b.with_number(Shl, fifths, 4.0))?;
    b.binary(Or, low, high)
}

/// The `f16` at byte `start` of each block, as a column of `f32`.
fn half_at(b: &mut Builder, blocks: Value, start: usize) -> Result<Value> {
    let mut byte = |at: usize| b.slice(blocks, 1, at, 1, 1).and_then(|byte| b.cast(byte, DType::I64));
    let (low, high) = (byte(start)?, byte(start + 1)?);
    let bits = b.with_number(Shl, high, 8.0).and_then(|high| b.binary(Or, low, high))?;
    float_from_bits(b, bits, DType::F16).and_then(|value| b.cast(value, DType::F32))
}

/// Half of the power of two that the first byte of each block stands for.
fn halved_power(b: &mut Builder, blocks: Value) -> Result<Value> {
    let powers = Vec::from_iter((0..256).map(|code| libm::ldexpf(1.0, code - 128)));
    let (powers, codes) = (b.weight(Tensor::from_f32(&[powers.len()], &powers)?)?, b.slice(blocks, 1, 0, 1, 1)?);
    b.gather(powers, codes, 0)
}
