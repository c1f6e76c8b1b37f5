//! `GroupQueryAttention`.
//!
//! Its cache either grows to the total length, or is a longer buffer that is written in place. Each
//! sample's own length is known only when running, so it decides places and masks, never a shape.

use super::attention::scale;
use super::plus;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::import::onnx::ops::attention::{Rotation, attended, capped, rotate, scores, split_heads};
use crate::import::onnx::ops::create::positions;
use crate::import::onnx::ops::index::write_cache;
use crate::import::onnx::ops::normalize::affine;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, UnaryOp, Value};

/// Where a step lies in each sample's cache. The values are `i64`.
struct Span {
    /// The length of the cache that comes out.
    capacity: usize,
    /// The tokens before the step, `[batch, 1]`.
    before: Value,
    /// The tokens after it, `[batch, 1]`.
    after: Value,
    /// The place of each of its tokens, `[batch, position]`.
    places: Value,
    /// The row of the rotary tables for each of them.
    angles: Value,
}

pub fn attention(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.without(&[12, 13], "a quantized cache")?;
    for name in ["k_quant_type", "v_quant_type"] {
        n.choice(name, &[("NONE", ())])?;
    }
    if n.flag("sliding_window_cache", false)? || n.int("kv_cache_bit_width")?.unwrap_or(0) != 0 {
        bail!(Unsupported, "a cache that slides or is quantized is not supported; build the model with a plain one");
    }
    let dtype = b.ty(n.input(0)?)?.dtype;
    let [queries, keys, values] = operands(b, n)?;
    let span = span(b, n, b.shape(keys)?[0], b.shape(keys)?[2])?;
    let (queries, keys) = (positioned(b, n, queries, &span, "q")?, positioned(b, n, keys, &span, "k")?);
    let keys = b.cast(keys, dtype).and_then(|keys| cached(b, n.optional(3), keys, &span))?;
    let values = cached(b, n.optional(4), values, &span)?;

    let scores = scores(b, queries, keys, values, scale(n)?)?;
    let (mut scores, shape) = (capped(b, n, scores)?, b.shape(scores)?);
    if n.optional(10).is_some() {
        let (bias, [.., columns]) = n.ranked::<4>(b, 10)?;
        let edges = [(0, 0), (0, 0), (0, 0), (0, span.capacity.saturating_sub(columns))];
        let bias = b.slice(bias, 3, 0, columns.min(span.capacity), 1)?;
        let bias = b.pad(bias, &edges, Scalar::from_int(dtype, 0))?;
        scores = plus(b, scores, Some(bias))?;
    }
    let seen = seen_keys(b, n, &span)?;
    let masked = b.select_or(seen, scores, f64::NEG_INFINITY)?;
    let weights = match n.shaped(b, 11, b.ty(scores)?.dtype, &shape[1..2])? {
        Some(sinks) => b.keep_axes(sinks, &[1, 2]).and_then(|sinks| softmax_with_sink(b, masked, sinks))?,
        None if n.int("smooth_softmax")? == Some(1) => {
            b.number_like(masked, 0.0).and_then(|zero| softmax_with_sink(b, masked, zero))?
        }
        None => b.softmax(masked, 3)?,
    };
    n.allow(&["smooth_softmax", "qk_output"]);
    // The unused end of a buffer may hold anything, and a NaN would survive its weight of 0.
    let (rows, after) = (positions(b, &[span.capacity, 1], 0)?, b.keep_axes(span.after, &[2, 3])?);
    let written = b.gt(after, rows)?;
    let is_buffer = n.optional(4).is_some_and(|past| b.ty(past).ok() == b.ty(values).ok());
    let sound = if is_buffer { b.select_or(written, values, 0.0)? } else { values };
    Ok(vec![attended(b, n, weights, sound)?, keys, values])
}

/// The queries, keys and values, split by heads. They may all be packed in the first input.
fn operands(b: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    let (first, heads, groups) = (n.input(0)?, n.count("num_heads", None)?, n.count("kv_num_heads", None)?);
    if n.optional(1).is_some() || n.optional(2).is_some() {
        return Ok([
            split_heads(b, first, heads)?,
            split_heads(b, n.input(1)?, groups)?,
            split_heads(b, n.input(2)?, groups)?,
        ]);
    }
    let all = split_heads(b, first, heads.saturating_add(groups.saturating_mul(2)))?;
    Ok([b.slice(all, 1, 0, heads, 1)?, b.slice(all, 1, heads, groups, 1)?, b.slice(all, 1, heads + groups, groups, 1)?])
}

fn span(b: &mut Builder, n: &mut Node, batch: usize, length: usize) -> Result<Span> {
    let (total, last) = (n.decided_size(b, 6)?, b.cast(n.input(5)?, DType::I64)?);
    ensure!(total >= length, "the total length {total} is less than the {length} new tokens");
    let held = if n.optional(3).is_some() { n.ranked::<4>(b, 3)?.1[2] } else { 0 };
    let after = b.reshape(last, &[batch, 1]).and_then(|last| b.with_number(BinaryOp::Add, last, 1.0))?;
    let before = match n.shaped(b, 16, DType::I64, &[batch])? {
        Some(counts) => b.keep_axes(counts, &[1]).and_then(|counts| b.sub(after, counts))?,
        // A first prompt starts at 0, and may be padded on the right.
        None if total == length => b.full(Scalar::from_int(DType::I64, 0), &[batch, 1])?,
        None => b.with_numbers(after, &[(BinaryOp::Sub, length as f64), (BinaryOp::Max, 0.0)])?,
    };
    let offsets = b.iota(length)?;
    let places = b.add(before, offsets)?;
    let angles = match n.optional(9) {
        // In a first prompt, only the first of the given positions counts.
        Some(given) if total == length && n.optional(16).is_none() => {
            let first = b.strided(given, &[], &[], 0).and_then(|first| b.cast(first, DType::I64))?;
            b.add(first, offsets)?
        }
        given => given.unwrap_or(places),
    };
    Ok(Span { capacity: total.max(held), before, after, places, angles })
}

/// The queries or the keys, as `which` says, normalized and rotated where the node asks for that.
fn positioned(b: &mut Builder, n: &Node, mut x: Value, span: &Span, which: &str) -> Result<Value> {
    let shared = n.optional_float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let epsilon = n.float(&format!("{which}_norm_epsilon"), shared)?;
    if let Some(gain) = n.optional(if which == "q" { 14 } else { 15 }) {
        x = b.widened(x, |b, x| b.rms_norm(x, &[3], epsilon).and_then(|normal| affine(b, normal, gain, None)))?;
    }
    let (tables, interleaved) = ((n.optional(7), n.optional(8)), n.flag("rotary_interleaved", false)?);
    match (n.flag("do_rotary", false)?, tables) {
        (false, _) => Ok(x),
        (true, (Some(cos), Some(sin))) => rotate(b, x, &Rotation { cos, sin, places: Some(span.angles), interleaved }),
        _ => bail!(Invalid, "`do_rotary` needs the caches of cosines and sines"),
    }
}

/// The cache after the step, with its `fresh` rows written. One that grows is zero beyond them.
fn cached(b: &mut Builder, past: Option<Value>, fresh: Value, span: &Span) -> Result<Value> {
    let mut ty = b.ty(fresh)?.clone();
    if ty.shape[2] == span.capacity {
        return Ok(fresh);
    }
    ty.shape[2] = span.capacity;
    let zero = Scalar::from_int(ty.dtype, 0);
    let cache = match past {
        Some(past) if *b.ty(past)? == ty => past,
        Some(past) => {
            let held = b.shape(past)?.get(2).copied().unwrap_or(0);
            let padded = b.pad(past, &[(0, 0), (0, 0), (0, span.capacity.saturating_sub(held)), (0, 0)], zero)?;
            ensure!(*b.ty(padded)? == ty, "the cache {} does not fit {}", b.ty(past)?, b.ty(fresh)?);
            let (rows, before) = (positions(b, &ty.shape, 2)?, b.keep_axes(span.before, &[2, 3])?);
            let kept = b.gt(before, rows)?;
            b.select_or(kept, padded, 0.0)?
        }
        None => b.full(zero, &ty.shape)?,
    };
    write_cache(b, cache, span.places, fresh, 2)
}

/// Which keys each query sees, as `[batch, 1, query, key]`.
fn seen_keys(b: &mut Builder, n: &Node, span: &Span) -> Result<Value> {
    let (columns, window) = (b.iota(span.capacity)?, n.int("local_window_size")?.unwrap_or(-1));
    if !n.flag("causal", true)? {
        ensure!(window == -1, "the attribute `local_window_size` needs `causal`");
        return b.keep_axes(span.after, &[2, 3]).and_then(|after| b.gt(after, columns));
    }
    let own = b.keep_axes(span.places, &[1, 3])?;
    let seen = b.ge(own, columns)?;
    if window < 0 {
        return Ok(seen);
    }
    ensure!(window > 0, "the attribute `local_window_size` cannot be 0");
    let near = b.sub(own, columns).and_then(|gap| b.with_number(BinaryOp::Lt, gap, window as f64))?;
    b.binary(BinaryOp::And, seen, near)
}

/// A softmax along the last axis, with one more score that takes its share and is then dropped.
fn softmax_with_sink(b: &mut Builder, scores: Value, sink: Value) -> Result<Value> {
    let peak = b.reduce(ReduceOp::Max, scores, &[3]).and_then(|peak| b.keep_axes(peak, &[3]))?;
    let peak = b.binary(BinaryOp::Max, peak, sink)?;
    let mut power = |x| b.sub(x, peak).and_then(|shifted| b.unary(UnaryOp::Exp, shifted));
    let (powers, extra) = (power(scores)?, power(sink)?);
    let total = b.reduce(ReduceOp::Sum, powers, &[3]).and_then(|total| b.keep_axes(total, &[3]))?;
    let total = b.add(total, extra)?;
    b.div(powers, total)
}
