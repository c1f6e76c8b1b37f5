//! Softmax and its kin, and the normalizations. A variance is always the mean of squared differences.

use super::create::positions;
use super::pointwise::{reciprocal, scaled};
use super::reduce;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::BinaryOp::{Add, Eq, Pow};
use crate::ir::{Builder, DType, ReduceOp, TensorType, UnaryOp, Value, Window};

const EPSILON: f32 = 1e-5;

/// An operator along one axis which, before opset 13, took all the axes from that one on as one.
pub fn along_axis(b: &mut Builder, n: &mut Node, op: fn(&mut Builder, Value, usize) -> Result<Value>) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x)?;
    if n.opset >= 13 {
        return op(b, x, n.axis(-1, shape.len())?);
    }
    let axis = n.axis(1, shape.len())?;
    let rows = b.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = op(b, rows, axis)?;
    b.reshape(result, &shape)
}

pub fn hardmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let ty = b.ty(x)?.clone();
    if ty.elements() == 0 {
        return Ok(x);
    }
    let first = b.argmax(x, axis, false)?;
    let (first, places) = (b.keep_axes(first, &[axis])?, positions(b, &ty.shape, axis)?);
    let hit = b.binary(Eq, places, first)?;
    b.cast(hit, ty.dtype)
}

/// The first input's type, and the input in the type that statistics are taken in.
fn working(b: &mut Builder, n: &Node, least_rank: usize, stash: Option<DType>) -> Result<(TensorType, Value)> {
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    ensure!(ty.dtype.is_float() && ty.rank() >= least_rank, "it takes floats of rank {least_rank} or more, not {ty}");
    let wide = if stash == Some(DType::F64) { b.cast(x, DType::F64)? } else { b.widen(x)? };
    Ok((ty, wide))
}

fn stash_type(n: &Node) -> Result<DType> {
    let stash = n.dtype("stash_type")?.unwrap_or(DType::F32);
    ensure!(stash.is_float(), "the attribute `stash_type` must be a float type, not {stash}");
    Ok(stash)
}

/// `x × scale + bias`, where neither may widen `x`.
pub fn affine(b: &mut Builder, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let ty = b.ty(x)?.clone();
    let fit = |b: &mut Builder, value| b.cast(value, ty.dtype).and_then(|value| b.broadcast(value, &ty.shape));
    let scale = fit(b, scale)?;
    let product = b.mul(x, scale)?;
    bias.map_or(Ok(product), |bias| fit(b, bias).and_then(|bias| b.add(product, bias)))
}

/// An input with a value for each index of axis 1 of `x`, in the type of `x` and lined up with it.
fn per_channel(b: &mut Builder, n: &Node, number: usize, x: Value) -> Result<Value> {
    let (ty, value) = (b.ty(x)?.clone(), n.input(number)?);
    let mut shape = b.shape(value)?;
    ensure!(
        !shape.is_empty() && ty.shape[1..].starts_with(&shape),
        "{} does not fit the channels of {ty}",
        b.ty(value)?
    );
    shape.resize(ty.rank() - 1, 1);
    let value = b.cast(value, ty.dtype)?;
    b.reshape(value, &shape)
}

/// A layer normalization before its scale and bias, with its statistics.
pub struct Normalized {
    pub value: Value,
    pub mean: Value,
    /// The reciprocal of the deviation.
    pub inverse: Value,
}

/// `x` over its root mean square along `axes`, with its mean taken off first if it is to be `centred`.
pub fn normalized(b: &mut Builder, mut x: Value, axes: &[usize], epsilon: f64, centred: bool) -> Result<Normalized> {
    let mean = b.kept_mean(x, axes)?;
    if centred {
        x = b.sub(x, mean)?;
    }
    let deviation = b.root_mean_square(x, axes, epsilon)?;
    Ok(Normalized { value: b.div(x, deviation)?, mean, inverse: reciprocal(b, deviation)? })
}

pub fn layer(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let stash = stash_type(n)?;
    let (ty, x) = working(b, n, 1, Some(stash))?;
    let axes = Vec::from_iter(n.axis(-1, ty.rank())?..ty.rank());
    let normal = normalized(b, x, &axes, n.float("epsilon", EPSILON)?, true)?;
    let result = affine(b, normal.value, n.input(1)?, n.optional(2))?;
    Ok(vec![b.cast(result, ty.dtype)?, b.cast(normal.mean, stash)?, b.cast(normal.inverse, stash)?])
}

/// `RMSNormalization`, and ONNX Runtime's `SimplifiedLayerNormalization`, which has the second output.
pub fn rms(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let stash = stash_type(n)?;
    let ((ty, x), scale) = (working(b, n, 1, Some(stash))?, n.input(1)?);
    let axes = Vec::from_iter(n.axis(-1, ty.rank())?..ty.rank());
    let normal = normalized(b, x, &axes, n.float("epsilon", EPSILON)?, false)?;
    let result = affine(b, normal.value, scale, None)?;
    Ok(vec![b.cast(result, b.ty(scale)?.dtype)?, b.cast(normal.inverse, stash)?])
}

pub fn batch(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.since(7)?;
    // Before opset 14, naming the statistics as outputs was what asked for training.
    let training = if n.opset < 14 { n.has_further_outputs() } else { n.flag("training_mode", false)? };
    // Momentum acts in training alone, and `spatial` shows in the shape of the statistics.
    n.allow(if n.opset < 9 { &["momentum", "spatial"] } else { &["momentum"] });
    let (ty, mut x) = working(b, n, 1, None)?;
    if ty.rank() == 1 {
        x = b.keep_axes(x, &[1])?;
    }
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|number| per_channel(b, n, number, x));
    let (mut statistics, mut running) = ([mean?, variance?], Vec::new());
    if training {
        let axes = Vec::from_iter((0..1).chain(1 + b.ty(n.input(3)?)?.rank()..b.ty(x)?.rank()));
        let mean = b.kept_mean(x, &axes)?;
        let centred = b.sub(x, mean)?;
        let squares = b.mul(centred, centred)?;
        let (own, momentum) = ([mean, b.kept_mean(squares, &axes)?], n.float("momentum", 0.9)?);
        for (number, (before, now)) in statistics.into_iter().zip(own).enumerate() {
            let (before, now) = (scaled(b, before, momentum)?, scaled(b, now, 1.0 - momentum)?);
            let (sum, like) = (b.add(before, now)?, b.ty(n.input(3 + number)?)?.clone());
            running.push(b.reshape(sum, &like.shape).and_then(|sum| b.cast(sum, like.dtype))?);
        }
        statistics = own;
    }
    let safe = b.with_number(Add, statistics[1], n.float("epsilon", EPSILON)?)?;
    let deviation = b.unary(UnaryOp::Sqrt, safe)?;
    let gain = b.div(scale?, deviation)?;
    let gain = n.context.constant(b, gain).map_or(Ok(gain), |gain| b.weight(gain))?;
    let centred = b.sub(x, statistics[0])?;
    let result = affine(b, centred, gain, Some(bias?))?;
    let result = b.cast(result, ty.dtype)?;
    Ok([vec![b.reshape(result, &ty.shape)?], running].concat())
}

/// `x` scaled and shifted by the second and third inputs, channel by channel.
fn channel_affine(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let (scale, bias) = (per_channel(b, n, 1, x)?, per_channel(b, n, 2, x)?);
    affine(b, x, scale, Some(bias))
}

pub fn instance(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (ty, x) = working(b, n, 2, None)?;
    let normal = b.layer_norm(x, &Vec::from_iter(2..ty.rank()), n.float("epsilon", EPSILON)?)?;
    let result = channel_affine(b, n, normal)?;
    b.cast(result, ty.dtype)
}

pub fn group(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((ty, x), groups) = (working(b, n, 2, Some(stash_type(n)?))?, n.count("num_groups", None)?);
    ensure!(ty.shape[1].is_multiple_of(groups), "the channels of {ty} do not form {groups} groups");
    let grouped = b.reshape(x, &[ty.shape[0], groups, ty.shape[1..].iter().product::<usize>() / groups])?;
    let mut normal = b.layer_norm(grouped, &[2], n.float("epsilon", EPSILON)?)?;
    // The scale and bias had a value for each group, until opset 21 gave them one for each channel.
    if n.opset >= 21 {
        normal = b.reshape(normal, &ty.shape)?;
    }
    let result = channel_affine(b, n, normal)?;
    let result = b.cast(result, ty.dtype)?;
    b.reshape(result, &ty.shape)
}

pub fn mean_variance(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (ty, x) = working(b, n, 0, None)?;
    let given = n.ints("axes")?.unwrap_or(&[0, 2, 3]);
    let axes = if given.is_empty() { Vec::from_iter(0..ty.rank()) } else { node::axes(given, ty.rank())? };
    let mean = b.kept_mean(x, &axes)?;
    let centred = b.sub(x, mean)?;
    let deviation = b.root_mean_square(centred, &axes, 0.0)?;
    let safe = b.with_number(Add, deviation, n.float("epsilon", 1e-9)?)?;
    let result = b.div(centred, safe)?;
    b.cast(result, ty.dtype)
}

pub fn lp(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (ty, x) = working(b, n, 1, None)?;
    let axes = [n.axis(-1, ty.rank())?];
    let norm = match n.int("p")?.unwrap_or(2) {
        1 => reduce::l1(b, x, &axes)?,
        2 => reduce::l2(b, x, &axes)?,
        p => bail!(Invalid, "the attribute `p` must be 1 or 2, not {p}"),
    };
    let (vanishes, one) = (b.with_number(Eq, norm, 0.0)?, b.number_like(x, 1.0)?);
    let safe = b.select(vanishes, one, norm)?;
    let safe = b.keep_axes(safe, &axes)?;
    let result = b.div(x, safe)?;
    b.cast(result, ty.dtype)
}

pub fn local_response(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((ty, x), size) = (working(b, n, 2, None)?, n.count("size", None)?);
    let squares = b.mul(x, x)?;
    let plane = [ty.shape[0], 1, ty.shape[1], ty.shape[2..].iter().product()];
    let squares = b.reshape(squares, &plane)?;
    let window = Window { pads: vec![((size - 1) / 2, size / 2), (0, 0)], ..Window::default() };
    let sums = b.pool(ReduceOp::Sum, squares, &window.sweeps(&plane, &[size, 1])?)?;
    let sums = b.reshape(sums, &ty.shape)?;
    let energy = scaled(b, sums, n.float("alpha", 1e-4)? / size as f64)?;
    let base = b.with_number(Add, energy, n.float("bias", 1.0)?)?;
    let divisor = b.with_number(Pow, base, n.float("beta", 0.75)?)?;
    let result = b.div(x, divisor)?;
    b.cast(result, ty.dtype)
}
