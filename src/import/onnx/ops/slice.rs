//! Operators that cut or extend axes: `Slice`, `Split`, `Pad` and `CenterCropPad`.

use super::create::{distance, steps_between};
use super::index::take;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::sizes::too_intricate;
use crate::ir::{BinaryOp, Builder, DType, Scalar, Size, Value};
use crate::{Error, Result};

pub fn slice(b: &mut Builder, n: &mut Node) -> Result<Value> {
    if let Some(moving) = moving_slice(b, n)? {
        return Ok(moving);
    }
    let mut x = n.input(0)?;
    let shape = b.sizes(x)?;
    let mut places = |name: &str, number: usize| match n.opset < 10 {
        true => Ok(n.ints(name)?.map(|given| given.iter().copied().map(Size::number).collect())),
        false => n.optional(number).map(|_| n.decided_sizes(b, number)).transpose(),
    };
    let (Some(starts), Some(ends)): (Option<Vec<Size>>, _) = (places("starts", 1)?, places("ends", 2)?) else {
        bail!(Invalid, "it needs starts and ends");
    };
    let axes = n.moved_ints(b, "axes", 3, 10)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = if n.opset < 10 { None } else { n.optional_ints(b, 4)? }.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], "its lists differ in length");
    for (at, axis) in node::axes(&axes, shape.len())?.into_iter().enumerate() {
        let (size, step) = (&shape[axis], steps[at]);
        ensure!(step != 0, "a step cannot be 0");
        if size.fixed() == Some(0) {
            continue;
        }
        let (start, count) = start_and_count(&starts[at], &ends[at], step, size).ok_or_else(too_intricate)?;
        x = b.slice_that_fits(x, axis, &start, count, step)?;
    }
    Ok(x)
}

/// The first element and the count of a slice of an axis of `size`.
fn start_and_count(start: &Size, end: &Size, step: i64, size: &Size) -> Option<(Size, Size)> {
    let last = if step > 0 { size.clone() } else { size.minus(&1.into())? };
    let inside = |place: &Size, least: i64| {
        let place = place.max(&Size::number(-size.bounds().1 - 1))?;
        let place = match place.bounds() {
            (0.., _) => place,
            (_, ..0) => place.plus(size)?,
            _ => return None,
        };
        place.max(&Size::number(least))?.min(&last)
    };
    let start = inside(start, 0)?;
    let count = steps_between(&start, &inside(end, if step > 0 { 0 } else { -1 })?, step)?;
    Some((start, count))
}

/// `x[start : start + length]` for a start known only when running, as a gather. A slice that the
/// axis would cut short is then an index out of bounds.
fn moving_slice(b: &mut Builder, n: &mut Node) -> Result<Option<Value>> {
    if n.opset < 10 || n.context.is_decidable(b, n.input(1)?) || n.context.sizes(b, n.input(1)?).is_some() {
        return Ok(None);
    }
    let (x, start) = (n.input(0)?, n.input(1)?);
    let Some(length) = distance(b, n, start, n.input(2)?)? else { return Ok(None) };
    let (axes, steps) = (n.optional_ints(b, 3)?.unwrap_or(vec![0]), n.optional_ints(b, 4)?.unwrap_or(vec![1]));
    let (&[axis], [1]) = (&axes[..], &steps[..]) else { return Ok(None) };
    let axis = node::axis(axis, b.ty(x)?.rank())?;
    let extent = b.ty(x)?.shape[axis];
    if !(1..=extent as i64).contains(&length) {
        return Ok(None);
    }
    let start = b.cast(start, DType::I64)?;
    let (start, offsets) = (b.reshape(start, &[])?, b.iota(length as usize)?);
    let indices = b.add(start, offsets)?;
    // A start that counts from the end, with an end that does not, selects nothing.
    let (negative, least) = (b.with_number(BinaryOp::Lt, start, 0.0)?, b.scalar(DType::I64, -length as f64)?);
    let (reaches, outside) = (b.ge(start, least)?, b.scalar(DType::I64, extent as f64)?);
    let straddles = b.binary(BinaryOp::And, negative, reaches)?;
    let indices = b.select(straddles, outside, indices)?;
    b.gather(x, indices, axis).map(Some)
}

pub fn split(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(0, b.ty(x)?.rank())?;
    let (extent, parts) = (b.ty(x)?.shape[axis], n.output_count().max(1));
    let stated = n.int("num_outputs")?;
    ensure!(stated.is_none_or(|stated| stated == parts as i64), "`num_outputs` is not the number of outputs, {parts}");
    let lengths = match n.moved_ints(b, "split", 1, 13)?.filter(|given| !given.is_empty()) {
        Some(given) => node::sizes(&given, "a length")?,
        None => {
            ensure!(n.opset >= 18 || extent.is_multiple_of(parts), "{extent} does not split into {parts} equal parts");
            let most = extent.div_ceil(parts);
            (0..parts).map(|part| most.min(extent.saturating_sub(part * most))).collect()
        }
    };
    ensure!(lengths.len() == parts, "{lengths:?} is no split of {extent} into {parts} parts");
    cut(b, x, axis, &lengths)
}

/// `x` in parts of these `lengths` along `axis`.
pub fn cut(b: &mut Builder, x: Value, axis: usize, lengths: &[usize]) -> Result<Vec<Value>> {
    let (extent, total) = (b.ty(x)?.shape[axis], lengths.iter().copied().fold(0, usize::saturating_add));
    ensure!(total == extent, "{lengths:?} is no split of {extent}");
    let (mut parts, mut start) = (Vec::new(), 0);
    for &length in lengths {
        parts.push(b.slice(x, axis, start, length, 1)?);
        start += length;
    }
    Ok(parts)
}

pub fn center_crop_pad(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, wanted) = (n.input(0)?, n.decided_ints(b, 1)?);
    let ty = b.ty(x)?.clone();
    let axes = n.listed("axes")?.map_or(Ok((0..ty.rank()).collect()), |given| node::axes(given, ty.rank()))?;
    ensure!(wanted.len() == axes.len(), "there are {} extents for {} axes", wanted.len(), axes.len());
    node::sizes(&wanted, "an extent")?;
    let mut edges = vec![(0, 0); ty.rank()];
    for (axis, extent) in axes.into_iter().zip(wanted) {
        let change = extent - ty.shape[axis] as i64;
        edges[axis] = (change / 2, change - change / 2);
    }
    reframe(b, x, &edges, Scalar::from_int(ty.dtype, 0))
}

/// `x` with, on each axis, this many elements of `fill` added before and after, or cut if negative.
pub fn reframe(b: &mut Builder, mut x: Value, edges: &[(i64, i64)], fill: Scalar) -> Result<Value> {
    let (shape, mut added) = (b.shape(x)?, Vec::new());
    for (axis, (&(before, after), &extent)) in edges.iter().zip(&shape).enumerate() {
        let (before, extent) = (i128::from(before), extent as i128);
        let whole = before + extent + i128::from(after);
        ensure!(whole >= 0, "the pads {edges:?} cut more than there is of {shape:?}");
        let (start, end) = ((-before).clamp(0, extent), (whole - before).clamp(0, extent));
        let first = before.clamp(0, whole);
        x = b.slice(x, axis, start as usize, (end - start) as usize, 1)?;
        added.push((first as usize, (whole - first - (end - start)) as usize));
    }
    b.pad(x, &added, fill)
}

/// Where a place outside `0..extent` takes its value from.
type Border = fn(i64, i64) -> i64;

pub fn pad(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    let pads = n.moved_ints(b, "pads", 1, 11)?.ok_or_else(|| Error::invalid("it has no pads"))?;
    let axes = if n.opset < 18 { None } else { n.optional_ints(b, 3)? };
    let axes = axes.map_or(Ok((0..ty.rank()).collect()), |given| node::axes(&given, ty.rank()))?;
    ensure!(pads.len() == 2 * axes.len(), "there are {} pads for {} axes", pads.len(), axes.len());
    let mut edges = vec![(0, 0); ty.rank()];
    for (at, &axis) in axes.iter().enumerate() {
        edges[axis] = (pads[at], pads[axes.len() + at]);
    }
    let zero = Scalar::from_int(ty.dtype, 0);
    let fill = match if n.opset < 11 { None } else { n.optional(2) } {
        Some(fill) if b.ty(fill)?.elements() > 0 => b.single(fill, ty.dtype, "the value to pad with")?,
        _ => b.scalar(ty.dtype, if n.opset < 11 { n.float("value", 0.0)? } else { 0.0 })?,
    };
    let borders: [(&str, Option<Border>); 4] = [
        ("constant", None),
        ("edge", Some(|place, extent| place.clamp(0, extent - 1))),
        ("wrap", Some(i64::rem_euclid)),
        (
            "reflect",
            Some(|place, extent| extent - 1 - (place.rem_euclid((2 * extent - 2).max(1)) - (extent - 1)).abs()),
        ),
    ];
    match (n.choice("mode", &borders)?, n.context.constant(b, fill)) {
        (Some(border), _) => {
            // This checks the size of the result before any margin is listed.
            reframe(b, x, &edges, zero)?;
            let cuts: Vec<_> = edges.iter().map(|&(before, after)| (before.min(0), after.min(0))).collect();
            let kept = reframe(b, x, &cuts, zero)?;
            edges.into_iter().enumerate().try_fold(kept, |x, (axis, edge)| extend(b, x, axis, edge, border))
        }
        (None, Some(fill)) => reframe(b, x, &edges, fill.at(0)),
        (None, None) => {
            let inside = b.full(Scalar::from_int(DType::Bool, 1), &ty.shape)?;
            let inside = reframe(b, inside, &edges, Scalar::from_int(DType::Bool, 0))?;
            let padded = reframe(b, x, &edges, zero)?;
            b.select(inside, padded, fill)
        }
    }
}

fn extend(b: &mut Builder, x: Value, axis: usize, (before, after): (i64, i64), border: Border) -> Result<Value> {
    let extent = b.ty(x)?.shape[axis] as i64;
    if before <= 0 && after <= 0 {
        return Ok(x);
    }
    ensure!(extent > 0, "axis {axis} is empty, so it has no border to pad with");
    let mut margin =
        |first: i64, count: i64| take(b, x, axis, count.max(0) as usize, |at| border(first + at as i64, extent));
    let parts = [margin(-before.max(0), before)?, x, margin(extent, after)?];
    b.concat(&parts, axis)
}
