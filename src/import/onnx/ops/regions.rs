//! `RoiAlign` and `MaxRoiPool`: each region of an image is cut into bins, and each bin pooled.
//!
//! How many samples a bin has depends on its region's size, which is data. So one loop runs over the
//! samples of the largest bin, for all bins at once, and the smaller bins sit out the trips beyond theirs.
//! Points are `[region, row, column]`.

use super::create::positions;
use super::sample::{Filter, Outside, Sampler};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::BinaryOp::{Add, And, Div, Eq, Max, Mul, Rem, Sub};
use crate::ir::{Builder, DType, ReduceOp, UnaryOp, Value};

/// The first input in its working type, and that of the node's result.
fn images(b: &mut Builder, n: &Node) -> Result<(Value, [usize; 4], DType)> {
    let (x, shape) = n.ranked::<4>(b, 0)?;
    let dtype = b.ty(x)?.dtype;
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    Ok((b.widen(x)?, shape, dtype))
}

/// Each column of the second input, as `[region, 1, 1]`.
fn columns(b: &mut Builder, n: &Node, images: Value, width: usize) -> Result<Vec<Value>> {
    let (regions, [count, own]) = n.ranked::<2>(b, 1)?;
    ensure!(own == width, "a region must have {width} numbers, not {own}");
    let regions = b.cast(regions, b.ty(images)?.dtype)?;
    b.reshape(regions, &[count, 1, 1, width]).and_then(|regions| b.unstack(regions, 3))
}

/// The bins' numbers along the rows (0) or the columns (1), as floats like `like`.
fn bin_numbers(b: &mut Builder, bins: [usize; 2], axis: usize, like: Value) -> Result<Value> {
    positions(b, &bins, axis).and_then(|numbers| b.cast(numbers, b.ty(like)?.dtype))
}

/// The sum or maximum of `sample` over each bin's `counts` of rows and columns, and 0 for a bin with none.
/// `sample` gets a row and a column as floats, and gives a tensor like `zeros`, `[channel, point…]`.
fn pooled(
    b: &mut Builder,
    op: ReduceOp,
    counts: [Value; 2],
    zeros: Value,
    sample: impl Fn(&mut Builder, [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    let mut most = |counts| {
        let whole = b.cast(counts, DType::I32).and_then(|whole| b.cast(whole, DType::I64))?;
        let axes = Vec::from_iter(0..b.ty(whole)?.rank());
        b.reduce(ReduceOp::Max, whole, &axes).and_then(|most| b.relu(most))
    };
    let (rows, columns) = (most(counts[0])?, most(counts[1])?);
    let (trips, dtype) = (b.mul(rows, columns)?, b.ty(zeros)?.dtype);
    let results = b.repeat(Some(trips), None, &[zeros], |b, trip| {
        let (row, column) = (b.div(trip.counter, columns)?, b.binary(Rem, trip.counter, columns)?);
        let at = [b.cast(row, dtype)?, b.cast(column, dtype)?];
        let (within_rows, within_columns) = (b.gt(counts[0], at[0])?, b.gt(counts[1], at[1])?);
        let (active, value) = (b.binary(And, within_rows, within_columns)?, sample(b, at)?);
        let (first, folded) = (b.with_number(Eq, trip.counter, 0.0)?, b.binary(op.binary(), trip.carried[0], value)?);
        let folded = b.select(first, value, folded)?;
        Ok(vec![b.select(active, folded, trip.carried[0])?])
    })?;
    Ok(results[0])
}

fn zeros(b: &mut Builder, images: Value, region: Value, bins: [usize; 2]) -> Result<Value> {
    let shape = [b.shape(images)?[1], b.shape(region)?[0], bins[0], bins[1]];
    b.number_like(images, 0.0).and_then(|zero| b.broadcast(zero, &shape))
}

pub fn roi_align(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (images, shape, dtype) = images(b, n)?;
    let (corners, scale) = (columns(b, n, images, 4)?, n.float("spatial_scale", 1.0)?);
    let image = n.shaped(b, 2, DType::I64, &b.shape(corners[0])?[..1])?.map_or_else(|| n.input(2), Ok)?;
    let image = b.keep_axes(image, &[1, 2])?;
    let bins = [n.count("output_height", Some(1))?, n.count("output_width", Some(1))?];
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let centred = n.opset >= 16 && n.choice("coordinate_transformation_mode", &modes)?;
    let op = n.choice("mode", &[("avg", ReduceOp::Sum), ("max", ReduceOp::Max)])?;
    let ratio = n.int("sampling_ratio")?.unwrap_or(0);

    // For each axis: where each bin starts, how far apart its samples are, and how many it has.
    let (mut starts, mut gaps, mut counts) = ([image; 2], [image; 2], [image; 2]);
    for axis in 0..2 {
        let steps = [(Mul, scale), (Sub, if centred { 0.5 } else { 0.0 })];
        let (start, end) = (b.with_numbers(corners[1 - axis], &steps)?, b.with_numbers(corners[3 - axis], &steps)?);
        let length = b.sub(end, start)?;
        let length = if centred { length } else { b.with_number(Max, length, 1.0)? };
        let size = b.with_number(Div, length, bins[axis] as f64)?;
        counts[axis] = if ratio > 0 { b.number_like(size, ratio as f64)? } else { b.unary(UnaryOp::Ceil, size)? };
        let offsets = bin_numbers(b, bins, axis, size).and_then(|numbers| b.mul(numbers, size))?;
        starts[axis] = b.add(start, offsets)?;
        gaps[axis] = b.with_number(Max, counts[axis], 1.0).and_then(|count| b.div(size, count))?;
    }
    let (sampler, zeros) =
        (Sampler { images, filter: Filter::Linear, outside: Outside::Border }, zeros(b, images, image, bins)?);
    let mut result = pooled(b, op, counts, zeros, |b, at| {
        let (mut coordinates, mut near) = (Vec::new(), None);
        for axis in 0..2 {
            let offset = b.with_number(Add, at[axis], 0.5).and_then(|middle| b.mul(middle, gaps[axis]))?;
            let (place, extent) = (b.add(starts[axis], offset)?, shape[2 + axis] as f64);
            // A sample up to one pixel outside takes the border's value, and one further out is 0.
            let close = b.clamp(place, -1.0, extent).and_then(|held| b.binary(Eq, held, place))?;
            near = Some(b.with_optional(And, close, near)?);
            coordinates.push(b.clamp(place, 0.0, extent - 1.0)?);
        }
        // ONNX's maximum is of the four weighted pixels, not of their sum.
        let terms = sampler.terms(b, image, &coordinates)?;
        let value = terms[1..].iter().try_fold(terms[0], |all, &term| b.binary(op.binary(), all, term))?;
        near.map_or(Ok(value), |near| b.select_or(near, value, 0.0))
    })?;
    if op == ReduceOp::Sum {
        let count = b.mul(counts[0], counts[1]).and_then(|count| b.with_number(Max, count, 1.0))?;
        result = b.div(result, count)?;
    }
    b.move_axis(result, 0, 1).and_then(|result| b.cast(result, dtype))
}

/// The nearest integer, with ties going away from 0.
fn rounded(b: &mut Builder, x: Value) -> Result<Value> {
    let size = b.unary(UnaryOp::Abs, x).and_then(|size| b.with_number(Add, size, 0.5))?;
    let (size, sign) = (b.unary(UnaryOp::Floor, size)?, b.unary(UnaryOp::Sign, x)?);
    b.mul(size, sign)
}

pub fn max_roi_pool(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (images, shape, dtype) = images(b, n)?;
    let (numbers, scale) = (columns(b, n, images, 5)?, n.float("spatial_scale", 1.0)?);
    let Ok(bins): Result<[usize; 2], _> =
        node::sizes(n.ints("pooled_shape")?.unwrap_or_default(), "an extent")?.try_into()
    else {
        bail!(Invalid, "the attribute `pooled_shape` must have a height and a width");
    };
    let image = b.cast(numbers[0], DType::I64)?;
    let (mut starts, mut counts) = ([image; 2], [image; 2]);
    for axis in 0..2 {
        let mut corner = |at: usize| b.with_number(Mul, numbers[at], scale).and_then(|corner| rounded(b, corner));
        let (first, last) = (corner(2 - axis)?, corner(4 - axis)?);
        let size = b
            .sub(last, first)
            .and_then(|span| b.with_numbers(span, &[(Add, 1.0), (Max, 1.0), (Div, bins[axis] as f64)]))?;
        let mut edge = |shift: f64, rounding| {
            let numbers = bin_numbers(b, bins, axis, size).and_then(|numbers| b.with_number(Add, numbers, shift))?;
            let offset = b.mul(numbers, size).and_then(|offset| b.unary(rounding, offset))?;
            b.add(first, offset).and_then(|edge| b.clamp(edge, 0.0, shape[2 + axis] as f64))
        };
        let (start, end) = (edge(0.0, UnaryOp::Floor)?, edge(1.0, UnaryOp::Ceil)?);
        (starts[axis], counts[axis]) = (start, b.sub(end, start)?);
    }
    let (sampler, zeros) =
        (Sampler { images, filter: Filter::Nearest, outside: Outside::Border }, zeros(b, images, image, bins)?);
    let result = pooled(b, ReduceOp::Max, counts, zeros, |b, at| {
        let coordinates = [b.add(starts[0], at[0])?, b.add(starts[1], at[1])?];
        sampler.sample(b, image, &coordinates)
    })?;
    b.move_axis(result, 0, 1).and_then(|result| b.cast(result, dtype))
}
