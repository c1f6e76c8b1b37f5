//! Gathers and scatters.
//!
//! The primitives index one axis, so an index over several becomes one over their product. One
//! that is out of bounds on any axis lands outside that product, and stays an error.

use super::create::{from_start, positions};
use super::pointwise::{floored_remainder, scaled};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, Tensor, TensorType, Value, row_major};

/// The most indices that an expansion lists by itself, as for a padded border or a resized axis.
pub const MAX_LISTED: usize = 1 << 20;

/// The `count` elements along `axis` at the places given by `index`.
pub fn take(b: &mut Builder, x: Value, axis: usize, count: usize, index: impl Fn(usize) -> i64) -> Result<Value> {
    if count > MAX_LISTED {
        bail!(Limit, "{count} computed places along one axis are over the limit of {MAX_LISTED}");
    }
    let indices = Tensor::from_i64(&[count], &Vec::from_iter((0..count).map(index)))?;
    match as_view(b, x, axis, &indices)? {
        Some(view) => Ok(view),
        None => b.weight(indices).and_then(|indices| b.gather(x, indices, axis)),
    }
}

/// The gather as a view, if the indices are in bounds and evenly spaced along each of their axes.
fn as_view(b: &mut Builder, x: Value, axis: usize, indices: &Tensor) -> Result<Option<Value>> {
    let (shape, count) = (b.shape(x)?, indices.ty().elements());
    let extent = shape[axis] as i128;
    if count == 0 || !indices.scalars().all(|index| (-extent..extent).contains(&index.to_int())) {
        return Ok(None);
    }
    let place = |at: usize| indices.at(at).to_int().rem_euclid(extent) as i64;
    let units = || indices.shape().iter().zip(row_major(indices.shape())).map(|(&n, unit)| (n, unit as usize));
    let steps: Vec<i64> = units().map(|(n, unit)| if n > 1 { place(unit) - place(0) } else { 0 }).collect();
    let spaced = |at: usize| units().zip(&steps).map(|((n, unit), &step)| (at / unit % n) as i128 * step as i128).sum();
    if !(0..count).all(|at| i128::from(place(at) - place(0)) == spaced(at)) {
        return Ok(None);
    }
    let dense = row_major(&shape);
    let steps: Vec<i64> = steps.iter().map(|step| step * dense[axis]).collect();
    let strides = [&dense[..axis], &steps, &dense[axis + 1..]].concat();
    let shape = [&shape[..axis], indices.shape(), &shape[axis + 1..]].concat();
    b.strided(x, &shape, &strides, place(0) * dense[axis]).map(Some)
}

/// The input with this number, as `i64` indices.
pub fn indices(b: &mut Builder, n: &mut Node, number: usize) -> Result<Value> {
    let indices = n.input(number)?;
    ensure!(b.ty(indices)?.dtype.is_int(), "indices must be integers, not {}", b.ty(indices)?);
    n.convert(b, indices, DType::I64)
}

pub fn gathered(b: &mut Builder, n: &mut Node, x: Value, indices: Value, axis: usize) -> Result<Value> {
    if b.sizes(x)?[axis].is_ranged() {
        return b.gather(x, indices, axis);
    }
    let view = n.context.constant(b, indices).map(|known| as_view(b, x, axis, &known)).transpose()?;
    view.flatten().map_or_else(|| b.gather(x, indices, axis), Ok)
}

pub fn gather(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, indices) = (n.input(0)?, indices(b, n, 1)?);
    let axis = n.axis(0, b.ty(x)?.rank())?;
    gathered(b, n, x, indices, axis)
}

/// `x` with its leading axes made one, and the indices into that axis for `shape`. Each leading
/// axis has indices of its own, or else takes the position along the same axis of `shape`.
fn linear(b: &mut Builder, x: Value, coordinates: &[Option<Value>], shape: &[usize]) -> Result<(Value, Value)> {
    if let [Some(only)] = coordinates {
        return Ok((x, b.broadcast(*only, shape)?));
    }
    let whole = b.shape(x)?;
    let (extents, rest) = whole.split_at(coordinates.len());
    let rows: usize = extents.iter().product();
    let (mut terms, mut checks) = (Vec::new(), Vec::new());
    for (axis, (&extent, stride)) in extents.iter().zip(row_major(extents)).enumerate() {
        let place = match coordinates[axis] {
            Some(index) => {
                let (place, zero) = (from_start(b, index, extent)?, b.scalar(DType::I64, 0.0)?);
                checks.extend([b.ge(place, zero)?, b.with_number(BinaryOp::Lt, place, extent as f64)?]);
                place
            }
            None if shape[axis] == 1 => continue,
            None => positions(b, shape, axis)?,
        };
        terms.push(scaled(b, place, stride as f64)?);
    }
    let mut all =
        |op, values: &[Value]| values[1..].iter().try_fold(values[0], |so_far, &next| b.binary(op, so_far, next));
    let (row, inside) = (all(BinaryOp::Add, &terms)?, all(BinaryOp::And, &checks)?);
    let outside = b.scalar(DType::I64, rows as f64)?;
    let row = b.select(inside, row, outside)?;
    Ok((b.reshape(x, &[&[rows], rest].concat())?, b.broadcast(row, shape)?))
}

/// The first input made linear, for the `…Elements` operators.
fn by_elements(b: &mut Builder, n: &mut Node) -> Result<(Value, Value)> {
    let (x, indices) = (n.input(0)?, indices(b, n, 1)?);
    let (whole, shape) = (b.shape(x)?, b.shape(indices)?);
    let axis = n.axis(0, whole.len())?;
    let fits =
        whole.len() == shape.len() && (0..whole.len()).all(|other| other == axis || shape[other] <= whole[other]);
    ensure!(fits, "indices of shape {shape:?} do not fit {}", b.ty(x)?);
    linear(b, x, &Vec::from_iter((0..whole.len()).map(|other| (other == axis).then_some(indices))), &shape)
}

/// The first input made linear, for the `…ND` operators.
fn by_tuples(b: &mut Builder, n: &mut Node, batch_axes: usize) -> Result<(Value, Value)> {
    let (x, tuples) = (n.input(0)?, indices(b, n, 1)?);
    let (whole, mut shape) = (b.shape(x)?, b.shape(tuples)?);
    let depth = shape.pop().unwrap_or(0);
    let fits = depth > 0 && batch_axes + depth <= whole.len() && shape.starts_with(&whole[..batch_axes]);
    ensure!(fits, "the indices {} do not fit {}", b.ty(tuples)?, b.ty(x)?);
    let mut coordinates = vec![None; batch_axes];
    for part in 0..depth {
        let column = b.slice(tuples, shape.len(), part, 1, 1)?;
        coordinates.push(Some(b.reshape(column, &shape)?));
    }
    linear(b, x, &coordinates, &shape)
}

pub fn gather_elements(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (rows, indices) = by_elements(b, n)?;
    gathered(b, n, rows, indices, 0)
}

pub fn gather_nd(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let batch_axes = n.int("batch_dims")?.unwrap_or(0);
    ensure!(batch_axes >= 0, "the attribute `batch_dims` cannot be {batch_axes}");
    let (rows, indices) = by_tuples(b, n, batch_axes as usize)?;
    gathered(b, n, rows, indices, 0)
}

pub fn scatter_elements(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (rows, indices) = by_elements(b, n)?;
    scatter(b, n, rows, indices)
}

pub fn scatter_nd(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (rows, indices) = by_tuples(b, n, 0)?;
    scatter(b, n, rows, indices)
}

fn scatter(b: &mut Builder, n: &mut Node, rows: Value, indices: Value) -> Result<Value> {
    let reductions = [
        ("none", Some(None)),
        ("add", Some(Some(ReduceOp::Sum))),
        ("mul", Some(Some(ReduceOp::Prod))),
        ("max", Some(Some(ReduceOp::Max))),
        ("min", Some(Some(ReduceOp::Min))),
        ("mean", None),
    ];
    let (values, indices) = (n.input(2)?, n.context.folded(b, indices)?);
    let truths = b.ty(rows)?.dtype == DType::Bool;
    let updated = match n.choice("reduction", &reductions)? {
        Some(Some(ReduceOp::Sum)) if truths => b.update(rows, indices, values, 0, Some(ReduceOp::Max))?,
        Some(Some(ReduceOp::Prod)) if truths => b.update(rows, indices, values, 0, Some(ReduceOp::Min))?,
        Some(combine) => b.update(rows, indices, values, 0, combine)?,
        None => scatter_mean(b, rows, indices, values)?,
    };
    b.reshape(updated, &b.shape(n.input(0)?)?)
}

/// The mean of each element and the values sent to it. That of integers is rounded down.
fn scatter_mean(b: &mut Builder, rows: Value, indices: Value, values: Value) -> Result<Value> {
    let TensorType { dtype, shape, .. } = b.ty(rows)?.clone();
    ensure!(dtype != DType::Bool && b.ty(values)?.dtype == dtype, "cannot average {dtype} with {}", b.ty(values)?);
    let wide = match dtype {
        DType::U64 => dtype,
        _ if dtype.is_int() => DType::I64,
        _ => dtype.at_least_f32(),
    };
    let one = Scalar::from_int(wide, 1);
    let (own, sent) = (b.full(one, &shape[..1])?, b.full(one, &b.shape(indices)?)?);
    let counts = b.update(own, indices, sent, 0, Some(ReduceOp::Sum))?;
    let counts = b.keep_axes(counts, &Vec::from_iter(1..shape.len()))?;
    let (rows, values) = (b.cast(rows, wide)?, b.cast(values, wide)?);
    let mean = |b: &mut Builder, rows, values| {
        let sums = b.update(rows, indices, values, 0, Some(ReduceOp::Sum))?;
        b.div(sums, counts)
    };
    if dtype.is_float() {
        return mean(b, rows, values).and_then(|mean| b.cast(mean, dtype));
    }
    // Summing quotients and remainders apart keeps the largest integers from overflowing.
    let divide = |b: &mut Builder, x, by| -> Result<(Value, Value)> {
        let (quotient, rest) = (b.div(x, by)?, b.binary(BinaryOp::Rem, x, by)?);
        let (borrow, floored) = (b.with_number(BinaryOp::Lt, rest, 0.0)?, floored_remainder(b, x, by)?);
        let borrow = b.cast(borrow, wide)?;
        Ok((b.sub(quotient, borrow)?, floored))
    };
    let shares = b.gather(counts, indices, 0)?;
    let (own, sent) = (divide(b, rows, counts)?, divide(b, values, shares)?);
    let (whole, carry) = (b.update(own.0, indices, sent.0, 0, Some(ReduceOp::Sum))?, mean(b, own.1, sent.1)?);
    b.add(whole, carry).and_then(|mean| b.cast(mean, dtype))
}

pub fn tensor_scatter(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (cache, values) = (n.input(0)?, n.input(1)?);
    let (whole, shape) = (b.shape(cache)?, b.shape(values)?);
    let axis = n.axis(-2, whole.len())?;
    let fits = |other: usize| if other == axis { shape[other] <= whole[other] } else { shape[other] == whole[other] };
    ensure!(axis > 0, "the axis cannot be the batch axis");
    ensure!(shape.len() == whole.len() && (0..whole.len()).all(fits), "{shape:?} does not fit a cache of {whole:?}");
    let mut places = b.iota(shape[axis])?;
    if n.optional(2).is_some() {
        let starts = indices(b, n, 2)?;
        ensure!(b.shape(starts)? == whole[..1], "it takes one write index for each of {} samples", whole[0]);
        let starts = b.keep_axes(starts, &[1])?;
        places = b.add(starts, places)?;
    }
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        let length = b.scalar(DType::I64, whole[axis] as f64)?;
        places = floored_remainder(b, places, length)?;
    }
    write_cache(b, cache, places, values, axis)
}

/// `cache` with `values` written along `axis` at `places`, which are `[position]` or `[batch, position]`.
pub fn write_cache(b: &mut Builder, cache: Value, places: Value, values: Value, axis: usize) -> Result<Value> {
    let (whole, shape) = (b.shape(cache)?, b.shape(values)?);
    ensure!(shape.len() == whole.len(), "{shape:?} does not fit a cache of {whole:?}");
    if b.ty(places)?.elements() == shape[axis] {
        let places = b.reshape(places, &shape[axis..=axis])?;
        return b.update(cache, places, values, axis, None);
    }
    let places = b.keep_axes(places, &Vec::from_iter(1..axis))?;
    let coordinates = Vec::from_iter((0..=axis).map(|other| (other == axis).then_some(places)));
    let (rows, indices) = linear(b, cache, &coordinates, &shape[..=axis])?;
    let updated = b.update(rows, indices, values, 0, None)?;
    b.reshape(updated, &whole)
}

/// The element of `x` at each of `indices` along `axis`, and at the index's own position on the others.
pub fn pick(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let shape = b.shape(indices)?;
    let coordinates = Vec::from_iter((0..shape.len()).map(|other| (other == axis).then_some(indices)));
    let (rows, indices) = linear(b, x, &coordinates, &shape)?;
    b.gather(rows, indices, 0)
}

pub fn reverse_sequence(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, [n.int("batch_axis")?.unwrap_or(1), n.int("time_axis")?.unwrap_or(0)]);
    let shape = b.shape(x)?;
    ensure!(shape.len() >= 2 && matches!(axes, [0, 1] | [1, 0]), "its batch and time axes must be the first two");
    let (batch, time) = (axes[0] as usize, axes[1] as usize);
    let lengths = n.shaped(b, 1, DType::I64, &shape[batch..=batch])?.map_or_else(|| n.input(1), Ok)?;
    let (lengths, times) = (b.keep_axes(lengths, &[time])?, positions(b, &shape[..2], time)?);
    let (inside, last) = (b.binary(BinaryOp::Lt, times, lengths)?, b.with_number(BinaryOp::Sub, lengths, 1.0)?);
    let mirrored = b.sub(last, times)?;
    let sources = b.select(inside, mirrored, times)?;
    pick(b, x, sources, time)
}
