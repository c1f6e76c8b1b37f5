//! Random operators, and `Dropout`.
//!
//! A program has no state, so each random number is a hash of the node's seed, the counters of the
//! loops around it, and the element's position. Every run draws the same numbers. A node without a
//! seed asks for fresh ones on each run, and is refused.

use super::pointwise::complement;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::BinaryOp::{self, Add, Lt, Min, Mul, Shr, Xor};
use crate::ir::{Builder, DType, ReduceOp, Scalar, TensorType, UnaryOp, Value};

/// SplitMix64's step, and its two rounds of a shift and a multiplier.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const ROUNDS: [(f64, u64); 2] = [(30.0, 0xbf58_476d_1ce4_e5b9), (27.0, 0x94d0_49bb_1331_11eb)];

fn with_bits(b: &mut Builder, op: BinaryOp, x: Value, bits: u64) -> Result<Value> {
    let bits = b.full(Scalar::from_bits(DType::U64, bits), &[])?;
    b.binary(op, x, bits)
}

/// The number at the place `index` of the SplitMix64 stream that starts from `state`.
fn hashed(b: &mut Builder, state: Value, index: Value) -> Result<Value> {
    let steps = b.cast(index, DType::U64).and_then(|index| b.with_number(Add, index, 1.0))?;
    let mut x = with_bits(b, Mul, steps, STEP).and_then(|distance| b.add(state, distance))?;
    let fold = |b: &mut Builder, x, shift| b.with_number(Shr, x, shift).and_then(|high| b.binary(Xor, x, high));
    for (shift, multiplier) in ROUNDS {
        x = fold(b, x, shift).and_then(|x| with_bits(b, Mul, x, multiplier))?;
    }
    fold(b, x, 31.0)
}

/// Floats from 0 up to 1, without 1. Each `stream` of a node is independent of the others.
fn unit(b: &mut Builder, n: &mut Node, dtype: DType, shape: &[usize], stream: usize) -> Result<Value> {
    let seed = if n.operator() == "Dropout" {
        n.int("seed")?.map(|seed| seed as f64)
    } else {
        n.optional_float("seed")?.map(f64::from)
    };
    let Some(seed) = seed else {
        bail!(
            Unsupported,
            "it has no `seed`, and a program cannot draw afresh on each run; set one, or make the noise an input"
        );
    };
    let mut state = b.full(Scalar::from_bits(DType::U64, seed.to_bits()), &[])?;
    let stream = b.scalar(DType::I64, stream as f64)?;
    for index in [stream].into_iter().chain(n.context.counters.clone()) {
        state = hashed(b, state, index).and_then(|state| n.context.folded(b, state))?;
    }
    let places = b.iota(TensorType::new(dtype, shape)?.elements())?;
    let bits = hashed(b, state, places)?;
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let digits = dtype.digits();
    let whole = b.with_number(Shr, bits, (64 - digits).into()).and_then(|whole| b.cast(whole, dtype))?;
    let fraction = b.with_number(Mul, whole, 0.5f64.powi(digits as i32))?;
    b.reshape(fraction, shape)
}

/// The type to draw: that of the attributes, or else that of the input.
fn drawn_type(b: &Builder, n: &Node) -> Result<TensorType> {
    if n.operator().ends_with("Like") {
        let like = b.ty(n.input(0)?)?;
        return TensorType::new(n.dtype("dtype")?.unwrap_or(like.dtype), &like.shape[..]);
    }
    let Some(shape) = n.ints("shape")? else { bail!(Invalid, "the attribute `shape` is missing") };
    TensorType::new(n.dtype("dtype")?.unwrap_or(DType::F32), node::sizes(shape, "an extent")?)
}

pub fn uniform(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (ty, low, high) = (drawn_type(b, n)?, n.float("low", 0.0)?, n.float("high", 1.0)?);
    let fraction = unit(b, n, ty.dtype, &ty.shape, 0)?;
    b.widened(fraction, |b, x| b.with_numbers(x, &[(Mul, high - low), (Add, low)]))
}

/// By the Box–Muller transform.
pub fn normal(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (ty, mean, scale) = (drawn_type(b, n)?, n.float("mean", 0.0)?, n.float("scale", 1.0)?);
    ensure!(ty.dtype.is_float(), "it draws floats, not {}", ty.dtype);
    let working = ty.dtype.at_least_f32();
    let (first, second) = (unit(b, n, working, &ty.shape, 0)?, unit(b, n, working, &ty.shape, 1)?);
    let log = complement(b, first).and_then(|positive| b.unary(UnaryOp::Log, positive))?;
    let radius = b.with_number(Mul, log, -2.0).and_then(|square| b.unary(UnaryOp::Sqrt, square))?;
    let cosine = b.with_number(Mul, second, std::f64::consts::TAU).and_then(|angle| b.unary(UnaryOp::Cos, angle))?;
    let drawn = b.mul(radius, cosine).and_then(|x| b.with_numbers(x, &[(Mul, scale), (Add, mean)]))?;
    b.cast(drawn, ty.dtype)
}

pub fn bernoulli(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (dtype, chances) = (b.ty(n.input(0)?)?.dtype, b.widen(n.input(0)?)?);
    let ty = b.ty(chances)?.clone();
    let hit = unit(b, n, ty.dtype, &ty.shape, 0).and_then(|drawn| b.binary(Lt, drawn, chances))?;
    b.cast(hit, n.dtype("dtype")?.unwrap_or(dtype))
}

/// Each sample is the first class whose running share of the probability exceeds a uniform number.
pub fn multinomial(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((logits, [batch, classes]), samples) = (n.ranked::<2>(b, 0)?, n.count("sample_size", Some(1))?);
    ensure!(classes > 0, "there are no classes to draw from");
    let shares = b.cast(logits, DType::F64).and_then(|logits| b.softmax(logits, 1))?;
    let running = b.scan(ReduceOp::Sum, shares, 1)?;
    let (total, drawn) = (b.slice(running, 1, classes - 1, 1, 1)?, unit(b, n, DType::F64, &[batch, samples], 0)?);
    let drawn = b.mul(drawn, total).and_then(|drawn| b.keep_axes(drawn, &[2]))?;
    let passed = b.keep_axes(running, &[1]).and_then(|running| b.ge(drawn, running))?;
    let class = b.cast(passed, DType::I64).and_then(|passed| b.reduce(ReduceOp::Sum, passed, &[2]))?;
    let class = b.with_number(Min, class, (classes - 1) as f64)?;
    b.cast(class, n.dtype("dtype")?.unwrap_or(DType::I32))
}

pub fn dropout(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.since(7)?;
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    n.allow(if n.opset < 12 { &["ratio"] } else { &["seed"] });
    let ratio = if n.opset < 12 { None } else { n.optional(1) };
    let mut nonzero = |n: &mut Node, number| n.decided(b, number).map(|t| t.scalars().any(|x| x.to_f64() != 0.0));
    let training = n.opset >= 12 && n.optional(2).is_some() && nonzero(n, 2)?;
    // With a seed, the ratio can wait until the program runs.
    if !training || (ratio.is_some() && n.int("seed")?.is_none() && !nonzero(n, 1)?) {
        let kept = b.scalar(if n.opset < 10 { ty.dtype } else { DType::Bool }, 1.0)?;
        return Ok(vec![x, b.broadcast(kept, &ty.shape)?]);
    }
    let (x, working) = (b.widen(x)?, ty.dtype.at_least_f32());
    let ratio = ratio.map_or_else(|| b.scalar(working, 0.5), Ok)?;
    let ratio = b.cast(ratio, working).and_then(|ratio| b.single(ratio, working, "the ratio"))?;
    let kept = unit(b, n, working, &ty.shape, 0).and_then(|drawn| b.ge(drawn, ratio))?;
    let boosted = complement(b, ratio).and_then(|share| b.div(x, share))?;
    let result = b.select_or(kept, boosted, 0.0)?;
    Ok(vec![b.cast(result, ty.dtype)?, kept])
}
