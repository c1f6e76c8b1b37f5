//! `TopK`.
//!
//! Elements are ordered by a key, and equal ones by their place. A short row counts, for each element,
//! those that precede it. A longer one goes through a sorting network, as one loop. A row that is much
//! longer than `k` is first cut into groups, of which only the `k` with the highest peaks can matter.

use super::create::positions;
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, Tensor, UnaryOp, Value};

/// Up to this length, comparing all pairs of a row in vectors is cheaper than the network's gathers.
const MAX_COUNTED: usize = 128;
/// Groups smaller than this save less than ordering twice costs.
const MIN_GROUP: usize = 4;

/// Keys, and the place of each in its original row. Both are `[rows, length]`, or rows share their places.
#[derive(Clone, Copy)]
struct Entries {
    keys: Value,
    places: Value,
}

pub fn top_k(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    let (axis, last) = (n.axis(-1, ty.rank())?, ty.rank().saturating_sub(1));
    let k = if n.opset < 10 { n.count("k", None)? } else { n.decided_size(b, 1)? };
    ensure!(k <= ty.shape[axis], "cannot take {k} elements along axis {axis} of {ty}");
    // Sorted results do for a model that does not need them sorted.
    n.allow(&["sorted"]);
    let moved = b.move_axis(x, axis, last)?;
    let mut shape = b.shape(moved)?;
    let rows = b.reshape(moved, &[shape[..last].iter().product(), shape[last]])?;

    let mut keys = rows;
    if ty.dtype.is_float() {
        let (nan, highest) = (b.unary(UnaryOp::IsNan, keys)?, b.scalar(ty.dtype, f64::INFINITY)?);
        keys = b.select(nan, highest, keys)?;
    }
    if !n.flag("largest", true)? {
        keys = b.unary(if ty.dtype.is_float() { UnaryOp::Neg } else { UnaryOp::Not }, keys)?;
    }
    let places = highest(b, keys, k)?;
    let values = along_rows(b, rows, places)?;
    shape[last] = k;
    [values, places]
        .into_iter()
        .map(|all| b.reshape(all, &shape).and_then(|all| b.move_axis(all, last, axis)))
        .collect()
}

/// For each row of `x`, its parts at that row's `places`.
fn along_rows(b: &mut Builder, x: Value, places: Value) -> Result<Value> {
    let shape = b.shape(x)?;
    let rows = positions(b, &shape[..2], 0)?;
    let starts = b.with_number(BinaryOp::Mul, rows, shape[1] as f64)?;
    let (flat, indices) = (b.reshape(x, &[&[shape[0] * shape[1]], &shape[2..]].concat())?, b.add(starts, places)?);
    b.gather(flat, indices, 0)
}

/// The rows of `keys`, lengthened with entries that come after all others.
fn numbered(b: &mut Builder, keys: Value, length: usize) -> Result<Entries> {
    let ty = b.ty(keys)?.clone();
    let keys = b.pad(keys, &[(0, 0), (0, length - ty.shape[1])], Scalar::lowest(ty.dtype))?;
    let places = b.iota(length).and_then(|places| b.keep_axes(places, &[0]))?;
    Ok(Entries { keys, places })
}

/// The places of the `k` highest keys of each row, in order.
fn highest(b: &mut Builder, keys: Value, k: usize) -> Result<Value> {
    let [rows, length] = b.shape(keys)?[..] else { return Ok(keys) };
    if k == 0 || rows == 0 {
        return b.full(Scalar::from_int(DType::I64, 0), &[rows, k]);
    }
    if k == 1 {
        return b.argmax(keys, 1, false).and_then(|first| b.keep_axes(first, &[1]));
    }
    // With groups of this size there are as many of them as there are elements in the best `k`.
    let size = (length / k).isqrt();
    if size < MIN_GROUP {
        return numbered(b, keys, length).and_then(|entries| first(b, entries, k));
    }
    let groups = length.div_ceil(size);
    let padded = numbered(b, keys, groups * size)?.keys;
    let grouped = b.reshape(padded, &[rows, groups, size])?;
    let peaks = b.reduce(ReduceOp::Max, grouped, &[2])?;
    let best = numbered(b, peaks, groups).and_then(|peaks| first(b, peaks, k))?;
    let starts = b.with_number(BinaryOp::Mul, best, size as f64).and_then(|starts| b.keep_axes(starts, &[2]))?;
    let (keys, within) = (along_rows(b, grouped, best)?, b.iota(size)?);
    let places = b.add(starts, within)?;
    let candidates =
        Entries { keys: b.reshape(keys, &[rows, k * size])?, places: b.reshape(places, &[rows, k * size])? };
    first(b, candidates, k)
}

/// Whether `one` comes before `other`.
fn precedes(b: &mut Builder, one: Entries, other: Entries) -> Result<Value> {
    let earlier = b.binary(BinaryOp::Lt, one.places, other.places)?;
    let (at_least, above) = (b.ge(one.keys, other.keys)?, b.gt(one.keys, other.keys)?);
    b.select(earlier, at_least, above)
}

/// The places of the first `k` entries of each row.
fn first(b: &mut Builder, entries: Entries, k: usize) -> Result<Value> {
    if b.shape(entries.keys)?[1] > MAX_COUNTED {
        return sorted(b, entries).and_then(|places| b.slice(places, 1, 0, k, 1));
    }
    let spread = |b: &mut Builder, axis| -> Result<Entries> {
        Ok(Entries { keys: b.keep_axes(entries.keys, &[axis])?, places: b.keep_axes(entries.places, &[axis])? })
    };
    let (others, own) = (spread(b, 1)?, spread(b, 2)?);
    let before = precedes(b, others, own).and_then(|before| b.cast(before, DType::I32))?;
    let ranks = b.reduce(ReduceOp::Sum, before, &[2]).and_then(|ranks| b.keep_axes(ranks, &[1]))?;
    let wanted = positions(b, &[k, 1], 0).and_then(|wanted| b.cast(wanted, DType::I32))?;
    let hit = b.binary(BinaryOp::Eq, ranks, wanted)?;
    let places = b.select_or(hit, others.places, 0.0)?;
    b.reduce(ReduceOp::Max, places, &[2])
}

/// The places of all the entries in order, by a bitonic network with one trip for each of its stages.
fn sorted(b: &mut Builder, entries: Entries) -> Result<Value> {
    let ty = b.ty(entries.keys)?.clone();
    let length = ty.shape[1].next_power_of_two();
    let edges = [(0, 0), (0, length - ty.shape[1])];
    let keys = b.pad(entries.keys, &edges, Scalar::lowest(ty.dtype))?;
    let places = b.broadcast(entries.places, &ty.shape)?;
    let places = b.pad(places, &edges, Scalar::highest(DType::I64))?;
    // Each stage has the length of the runs that it helps to sort, and the distance between its partners.
    let mut stages = Vec::new();
    for run in 1..=length.ilog2() {
        stages.extend((0..run).rev().flat_map(|distance| [1 << run, 1 << distance]));
    }
    let count = b.scalar(DType::I64, (stages.len() / 2) as f64)?;
    let stages = b.weight(Tensor::from_i64(&[stages.len() / 2, 2], &stages)?)?;
    let results = b.repeat(Some(count), None, &[keys, places], |b, trip| {
        let (stage, at) = (b.row(stages, trip.counter)?, b.iota(length)?);
        let (run, distance) = (b.part(stage, 0, 0)?, b.part(stage, 0, 1)?);
        let (own, partner) =
            (Entries { keys: trip.carried[0], places: trip.carried[1] }, b.binary(BinaryOp::Xor, at, distance)?);
        let other = Entries { keys: b.gather(own.keys, partner, 1)?, places: b.gather(own.places, partner, 1)? };
        let mut has = |bit| b.binary(BinaryOp::And, at, bit).and_then(|masked| b.cast(masked, DType::Bool));
        let (reversed, upper) = (has(run)?, has(distance)?);
        let (takes_later, is_earlier) = (b.binary(BinaryOp::Xor, reversed, upper)?, precedes(b, own, other)?);
        let stays = b.binary(BinaryOp::Xor, takes_later, is_earlier)?;
        Ok(vec![b.select(stays, own.keys, other.keys)?, b.select(stays, own.places, other.places)?])
    })?;
    Ok(results[1])
}
