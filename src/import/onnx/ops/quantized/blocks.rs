//! ONNX Runtime's operators on weights of a few bits, which are packed in bytes and have a scale for each block.
//!
//! The codes are unpacked by arithmetic, like any other. Of weights that is done when optimizing, one at a time,
//! and the result is stored as narrow as it came.

use super::{by_blocks, centred};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::ops::index::{gathered, indices};
use crate::ir::BinaryOp::{Add, And, Shr};
use crate::ir::{Builder, DType, Tensor, TensorType, Value};

/// What each code of bitsandbytes' 4-bit float stands for. The top bit is the sign.
const FP4: [f32; 8] = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];
/// The same for its NF4: quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The fields of `bits` at these `shifts` in each of `bytes`, along a new last axis.
pub fn fields(b: &mut Builder, bytes: Value, bits: usize, shifts: Vec<u8>) -> Result<Value> {
    ensure!(b.ty(bytes)?.dtype == DType::U8, "codes are packed in u8, not {}", b.ty(bytes)?);
    let column = b.keep_axes(bytes, &[b.ty(bytes)?.rank()])?;
    if bits == 8 {
        return Ok(column);
    }
    let shifts = b.weight(Tensor::from_bytes(TensorType::new(DType::U8, [shifts.len()])?, shifts)?)?;
    b.binary(Shr, column, shifts).and_then(|moved| b.with_number(And, moved, f64::from((1 << bits) - 1)))
}

/// The codes of `bits` that `bytes` hold, lowest first, as a tensor of `shape`. Each row starts on a new byte, and
/// may have codes to spare.
fn unpacked(b: &mut Builder, bytes: Value, bits: usize, shape: &[usize]) -> Result<Value> {
    let (last, ty) = (shape.len() - 1, b.ty(bytes)?.clone());
    let (codes, rows) = (ty.elements() * (8 / bits), shape[..last].iter().product::<usize>().max(1));
    ensure!(
        codes.is_multiple_of(rows) && codes / rows >= shape[last],
        "{ty} does not hold {shape:?} codes of {bits} bits"
    );
    let all = fields(b, bytes, bits, (0..8).step_by(bits).collect())?;
    let all = b.reshape(all, &[&shape[..last], &[codes / rows]].concat())?;
    b.slice(all, last, 0, shape[last], 1)
}

fn bits(n: &Node) -> Result<usize> {
    match n.count("bits", Some(4))? {
        bits @ (2 | 4 | 8) => Ok(bits),
        bits => bail!(Unsupported, "codes of {bits} bits are not supported, only those of 2, 4 and 8"),
    }
}

/// Unsigned `codes` less the middle one, which is their zero point unless they have another.
fn from_middle(b: &mut Builder, codes: Value, bits: usize) -> Result<Value> {
    // Subtracting from the unsigned codes would wrap, and so hide that the differences need no more bits.
    b.cast(codes, DType::I8).and_then(|signed| b.with_number(Add, signed, -f64::from(1 << (bits - 1))))
}

/// The first input times the transpose of `weights`, which are `f32`, plus a `bias`.
fn product(b: &mut Builder, n: &Node, weights: Value, bias: Option<Value>) -> Result<Value> {
    let ty = b.ty(n.input(0)?)?.clone();
    let fits = ty.dtype.is_float() && ty.shape.last() == b.shape(weights)?.last();
    ensure!(fits, "cannot multiply {ty} by the transpose of {}", b.ty(weights)?);
    let x = b.cast(n.input(0)?, DType::F32)?;
    let sums = b.einsum("...k,nk->...n", &[x, weights])?;
    b.with_optional(Add, sums, bias).and_then(|sums| b.cast(sums, ty.dtype))
}

/// `MatMulNBits`. It computes in `f32`, which is at least as accurate as any `accuracy_level` asks.
pub fn matmul(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.allow(&["accuracy_level"]);
    if n.int("weight_prepacked")?.is_some_and(|layout| layout != 0) {
        bail!(Unsupported, "weights that are prepacked for a GPU are not supported; use the model from before that");
    }
    let (shape, bits, block) = ([n.count("N", None)?, n.count("K", None)?], bits(n)?, n.count("block_size", None)?);
    let blocks = [shape[0], shape[1].div_ceil(block)];
    let groups = n.optional(4).map(|groups| b.slice(groups, 0, 0, shape[1], 1)).transpose()?;
    let spread = |b: &mut Builder, parameter: Value| {
        let parameter = b.cast(parameter, DType::F32).and_then(|wide| b.reshape(wide, &blocks))?;
        match groups {
            Some(groups) => b.gather(parameter, groups, 1),
            None => by_blocks(b, parameter, &shape, 1, block),
        }
    };
    let codes = unpacked(b, n.input(1)?, bits, &shape)?;
    let steps = match n.optional(3) {
        Some(zeros) => {
            let zeros = if b.ty(zeros)?.dtype.is_float() { zeros } else { unpacked(b, zeros, bits, &blocks)? };
            let (codes, zeros) = (b.cast(codes, DType::F32)?, spread(b, zeros)?);
            b.sub(codes, zeros)?
        }
        None => from_middle(b, codes, bits).and_then(|steps| b.cast(steps, DType::F32))?,
    };
    let weights = spread(b, n.input(2)?).and_then(|scales| b.mul(steps, scales))?;
    let bias = n.shaped(b, 5, DType::F32, &shape[..1])?;
    product(b, n, weights, bias)
}

/// `MatMulBnb4`, whose codes index a table. They come highest first, and its blocks run on from row to row.
pub fn matmul_bnb4(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.allow(&["training_mode"]);
    let shape = TensorType::new(DType::F32, [n.count("N", None)?, n.count("K", None)?])?;
    let table = match n.required_int("quant_type")? {
        0 => [FP4, FP4.map(|size| -size)].concat(),
        1 => NF4.to_vec(),
        other => bail!(Invalid, "the attribute `quant_type` must be 0 or 1, not {other}"),
    };
    let codes = fields(b, n.input(1)?, 4, vec![4, 0])?;
    let codes =
        b.reshape(codes, &[b.ty(codes)?.elements()]).and_then(|flat| b.slice(flat, 0, 0, shape.elements(), 1))?;
    let values = b.weight(Tensor::from_f32(&[table.len()], &table)?).and_then(|table| b.gather(table, codes, 0))?;
    let scales = b.cast(n.input(2)?, DType::F32)?;
    let scales = by_blocks(b, scales, &[shape.elements()], 0, n.count("block_size", None)?)?;
    let mut weights = b.mul(values, scales).and_then(|flat| b.reshape(flat, &shape.shape))?;
    if !n.flag("transB", true)? {
        weights = b.transpose(weights, &[1, 0])?;
    }
    product(b, n, weights, None)
}

/// `GatherBlockQuantized`. Its table is of a 4-bit type, or else packed in bytes along its last axis.
pub fn gather(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (mut codes, mut zeros, scales) = (n.input(0)?, n.optional(3), n.input(2)?);
    let (mut shape, bits) = (b.shape(codes)?, bits(n)?);
    let axis = node::axis(n.int("gather_axis")?.unwrap_or(0), shape.len())?;
    let blocked = node::axis(n.int("quantize_axis")?.unwrap_or(1), shape.len())?;
    let (block, last) = (n.count("block_size", Some(128))?, shape.len() - 1);
    ensure!(b.ty(scales)?.rank() == shape.len(), "the scales {} do not fit {}", b.ty(scales)?, b.ty(codes)?);
    if n.small(0).is_none() {
        shape[last] *= 8 / bits;
        codes = unpacked(b, codes, bits, &shape)?;
        match &mut zeros {
            Some(zeros) => *zeros = unpacked(b, *zeros, bits, &b.shape(scales)?)?,
            None => codes = from_middle(b, codes, bits)?,
        }
    }
    let rows = indices(b, n, 1)?;
    let mut chosen = |b: &mut Builder, table: Value| gathered(b, n, table, rows, axis);
    let mut steps = centred(b, codes, None).and_then(|table| chosen(b, table))?;
    if let Some(zeros) = zeros {
        let zeros = by_blocks(b, zeros, &shape, blocked, block).and_then(|table| chosen(b, table))?;
        steps = b.cast(zeros, DType::I32).and_then(|zeros| b.sub(steps, zeros))?;
    }
    let own = by_blocks(b, scales, &shape, blocked, block).and_then(|table| chosen(b, table))?;
    let (steps, own) = (b.cast(steps, DType::F32)?, b.cast(own, DType::F32)?);
    b.mul(steps, own).and_then(|values| b.cast(values, b.ty(scales)?.dtype))
}
