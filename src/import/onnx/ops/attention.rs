//! `Attention` and `RotaryEmbedding`, and the steps that they share with ONNX Runtime's forms of them.

use super::create::positions;
use super::pointwise::scaled;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, UnaryOp, Value};

/// `x` as `[batch, head, position, feature]`, and that shape. One of rank 3 is split by the attribute `heads`.
pub fn by_heads(b: &mut Builder, n: &Node, mut x: Value, heads: &str) -> Result<(Value, [usize; 4])> {
    if b.ty(x)?.rank() == 3 {
        x = split_heads(b, x, n.count(heads, None)?)?;
    }
    let Ok(shape): Result<[usize; 4], _> = b.shape(x)?.try_into() else {
        bail!(Invalid, "it takes tensors of rank 3 or 4, not {}", b.ty(x)?);
    };
    let stated = n.int(heads)?.filter(|&stated| stated != 0).unwrap_or(shape[1] as i64);
    ensure!(stated == shape[1] as i64, "the attribute `{heads}` is {stated}, but there are {} heads", shape[1]);
    Ok((x, shape))
}

/// `[batch, position, head × feature]` as `[batch, head, position, feature]`.
pub fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    match b.shape(x)?[..] {
        [batch, length, hidden] if heads > 0 && hidden.is_multiple_of(heads) => {
            let split = b.reshape(x, &[batch, length, heads, hidden / heads])?;
            b.transpose(split, &[0, 2, 1, 3])
        }
        _ => bail!(Invalid, "{} does not split into {heads} heads", b.ty(x)?),
    }
}

/// `x`, which is split by heads, in the element type of the node's first input. The heads are joined
/// again unless that input is split too.
pub fn like_input(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let (ty, shape) = (b.ty(n.input(0)?)?.clone(), b.shape(x)?);
    let x = b.cast(x, ty.dtype)?;
    if ty.rank() == 4 {
        return Ok(x);
    }
    let joined = b.transpose(x, &[0, 2, 1, 3])?;
    b.reshape(joined, &[shape[0], shape[2], shape[1] * shape[3]])
}

/// The scaled product of each query with each key, `[batch, head, query, key]`. All three operands are
/// split by heads, and are checked here. A `scale` of `None` is `1 / √features`.
pub fn scores(b: &mut Builder, queries: Value, keys: Value, values: Value, scale: Option<f64>) -> Result<Value> {
    let [query, key, value] = [b.ty(queries)?, b.ty(keys)?, b.ty(values)?];
    let fits = [query, key, value].iter().all(|ty| ty.rank() == 4)
        && (key.shape[0], key.shape[3]) == (query.shape[0], query.shape[3])
        && key.shape[..3] == value.shape[..3]
        && key.shape[1] > 0
        && query.shape[1].is_multiple_of(key.shape[1]);
    ensure!(fits, "the keys {key} and values {value} do not fit the queries {query}");
    ensure!(query.dtype.is_float(), "it takes floats, not {}", query.dtype);
    let scale = scale.unwrap_or(1.0 / (query.shape[3] as f64).sqrt());
    let (queries, keys) = (b.widen(queries)?, b.widen(keys)?);
    let products = grouped_product(b, queries, keys, "jk")?;
    scaled(b, products, scale)
}

/// The `scores`, bent to stay within the attribute `softcap` where that is set.
pub fn capped(b: &mut Builder, n: &Node, scores: Value) -> Result<Value> {
    let cap = n.float("softcap", 0.0)?;
    if cap <= 0.0 {
        return Ok(scores);
    }
    let shrunk = b.with_number(BinaryOp::Div, scores, cap)?;
    let bounded = b.unary(UnaryOp::Tanh, shrunk)?;
    scaled(b, bounded, cap)
}

/// Each query's sum of the `values` under its `weights`, in the form of the node's first input.
pub fn attended(b: &mut Builder, n: &Node, weights: Value, values: Value) -> Result<Value> {
    let values = b.cast(values, b.ty(weights)?.dtype)?;
    let result = grouped_product(b, weights, values, "kj")?;
    like_input(b, n, result)
}

/// The product of `x`, with a matrix for each query head, and `shared`, with one for each group of heads.
fn grouped_product(b: &mut Builder, x: Value, shared: Value, shared_axes: &str) -> Result<Value> {
    let (shape, groups) = (b.shape(x)?, b.shape(shared)?[1]);
    if shape[1] == groups {
        return b.einsum(&format!("bhik,bh{shared_axes}->bhij"), &[x, shared]);
    }
    let grouped = b.reshape(x, &[shape[0], groups, shape[1] / groups, shape[2], shape[3]])?;
    let product = b.einsum(&format!("bhgik,bh{shared_axes}->bhgij"), &[grouped, shared])?;
    b.reshape(product, &[shape[0], shape[1], shape[2], b.shape(product)?[4]])
}

pub fn attention(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (queries, [batch, heads, length, _]) = by_heads(b, n, n.input(0)?, "q_num_heads")?;
    let (mut keys, key_shape) = by_heads(b, n, n.input(1)?, "kv_num_heads")?;
    let (mut values, _) = by_heads(b, n, n.input(2)?, "kv_num_heads")?;
    if n.optional(4).is_some() || n.optional(5).is_some() {
        (keys, values) = (b.concat(&[n.input(4)?, keys], 2)?, b.concat(&[n.input(5)?, values], 2)?);
    }
    let (dtype, total) = (b.ty(queries)?.dtype, b.shape(keys)?[2]);
    let scores = scores(b, queries, keys, values, n.optional_float("scale")?.map(f64::from))?;
    let capped = capped(b, n, scores)?;
    let shape = [batch, heads, length, total];
    let (bias, may_hide_all) = bias(b, n, shape, total - key_shape[2], b.ty(scores)?.dtype)?;
    let wide_bias = bias.map(|bias| b.broadcast(bias, &shape)).transpose()?;
    let biased = wide_bias.map_or(Ok(capped), |bias| b.add(capped, bias))?;
    let working = b.ty(scores)?.dtype;
    let precise = b.cast(biased, n.dtype("softmax_precision")?.map_or(working, |precision| precision.max(working)))?;
    let weights = b.softmax(precise, 3)?;
    let mut weights = b.cast(weights, working)?;
    if let Some(bias) = bias.filter(|_| may_hide_all) {
        let last = [b.ty(bias)?.rank() - 1];
        let best = b.reduce(ReduceOp::Max, bias, &last)?;
        let hidden = b.with_number(BinaryOp::Eq, best, f64::NEG_INFINITY)?;
        let (hidden, zero) = (b.keep_axes(hidden, &last)?, b.scalar(working, 0.0)?);
        weights = b.select(hidden, zero, weights)?;
    }
    let (stages, mode) = ([scores, capped, biased, weights], n.int("qk_matmul_output_mode")?.unwrap_or(0));
    ensure!((0..4).contains(&mode), "the attribute `qk_matmul_output_mode` must be 0 to 3, not {mode}");
    Ok(vec![attended(b, n, weights, values)?, keys, values, b.cast(stages[mode as usize], dtype)?])
}

/// What is added to scores of `shape`, with −∞ for the keys that a query cannot see, and whether
/// it may hide all of them.
fn bias(b: &mut Builder, n: &Node, shape: [usize; 4], past: usize, dtype: DType) -> Result<(Option<Value>, bool)> {
    let (mut added, mut seen) = (None, Vec::new());
    if let Some(mut mask) = n.optional(3) {
        let ty = b.ty(mask)?.clone();
        ensure!(ty.rank() > 0, "the mask must have an axis");
        let mut edges = vec![(0, 0); ty.rank()];
        // Before opset 24 a last axis of 1 broadcasts; since then a short one is padded.
        if n.opset >= 24 || ty.shape[ty.rank() - 1] != 1 {
            edges[ty.rank() - 1].1 = shape[3].saturating_sub(ty.shape[ty.rank() - 1]);
        }
        mask = if ty.dtype == DType::Bool { mask } else { b.cast(mask, dtype)? };
        mask = b.pad(mask, &edges, Scalar::lowest(b.ty(mask)?.dtype))?;
        if ty.dtype == DType::Bool { seen.push(mask) } else { added = Some(mask) }
    }
    let (rows, columns) = (positions(b, &shape, 2)?, positions(b, &shape, 3)?);
    let mut first = b.scalar(DType::I64, past as f64)?;
    if let Some(lengths) = n.optional(6) {
        ensure!(n.optional(4).is_none(), "it cannot have both past keys and `nonpad_kv_seqlen`");
        let lengths = b.reshape(lengths, &[shape[0], 1, 1, 1])?;
        seen.push(b.binary(BinaryOp::Lt, columns, lengths)?);
        first = b.with_number(BinaryOp::Sub, lengths, shape[2] as f64)?;
    }
    let own = if past == 0 && n.optional(6).is_none() { rows } else { b.add(rows, first)? };
    let [left, right] = ["left_window_size", "right_window_size"].map(|name| {
        let size = n.int(name)?.unwrap_or(-1);
        ensure!(size >= -1, "the attribute `{name}` cannot be {size}");
        Ok((size >= 0).then_some(size as f64))
    });
    let (left, right) = (left?, right?);
    let may_hide_all = added.is_some() || !seen.is_empty() || left.is_some();
    if n.flag("is_causal", false)? {
        seen.push(b.ge(own, columns)?);
    }
    for (size, from, to) in [(left, columns, own), (right, own, columns)] {
        if let Some(size) = size {
            let gap = b.sub(to, from)?;
            seen.push(b.with_number(BinaryOp::Le, gap, size)?);
        }
    }
    let Some(last) = seen.pop() else { return Ok((added, may_hide_all)) };
    let seen = seen.into_iter().try_fold(last, |all, next| b.binary(BinaryOp::And, all, next))?;
    let (open, closed) = (added.map_or_else(|| b.scalar(dtype, 0.0), Ok)?, b.scalar(dtype, f64::NEG_INFINITY)?);
    Ok((Some(b.select(seen, open, closed)?), may_hide_all))
}

pub fn rotary_embedding(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [.., features]) = by_heads(b, n, n.input(0)?, "num_heads")?;
    let turned = n.int("rotary_embedding_dim")?.filter(|&count| count != 0).unwrap_or(features as i64);
    let rotation = Rotation {
        cos: n.input(1)?,
        sin: n.input(2)?,
        places: n.optional(3),
        interleaved: n.flag("interleaved", false)?,
    };
    let columns = b.shape(rotation.cos)?.last().map_or(0, |&columns| columns as i64);
    ensure!(2 * columns == turned, "the cache {} does not rotate {turned} features", b.ty(rotation.cos)?);
    let rotated = rotate(b, x, &rotation)?;
    like_input(b, n, rotated)
}

/// The angles of a rotary embedding.
pub struct Rotation {
    /// A table with a column for each pair of features that turns.
    pub cos: Value,
    pub sin: Value,
    /// The row of each `[batch, position]`. Without it, the tables have those two axes.
    pub places: Option<Value>,
    /// Whether a pair's features are neighbours, and not half the turned features apart.
    pub interleaved: bool,
}

/// `x`, which is split by heads, with its leading features turned in pairs. `f16` comes out as `f32`.
pub fn rotate(b: &mut Builder, x: Value, rotation: &Rotation) -> Result<Value> {
    let [batch, heads, length, features] = b.shape(x)?[..] else { bail!(Invalid, "{} has no heads", b.ty(x)?) };
    let pairs = b.shape(rotation.cos)?.last().copied().unwrap_or(0);
    ensure!(2 * pairs <= features, "the cache {} has too many columns for {features} features", b.ty(rotation.cos)?);
    let (x, turned) = (b.widen(x)?, 2 * pairs);
    let [cos, sin] = [rotation.cos, rotation.sin].map(|table| {
        let rows = rotation.places.map_or(Ok(table), |places| b.gather(table, places, 0))?;
        ensure!(b.shape(rows)?.last() == Some(&pairs), "the cache {} must have {pairs} columns", b.ty(table)?);
        let rows = b.cast(rows, b.ty(x)?.dtype)?;
        let rows = b.broadcast(rows, &[batch, length, pairs])?;
        b.keep_axes(rows, &[1])
    });
    let (cos, sin, interleaved) = (cos?, sin?, rotation.interleaved);
    let (second, step) = if interleaved { (1, 2) } else { (pairs, 1) };
    let (real, imaginary) = (b.slice(x, 3, 0, pairs, step)?, b.slice(x, 3, second, pairs, step)?);
    let terms = [b.mul(cos, real)?, b.mul(sin, imaginary)?, b.mul(sin, real)?, b.mul(cos, imaginary)?];
    let (real, imaginary) = (b.sub(terms[0], terms[1])?, b.add(terms[2], terms[3])?);
    let rotated = if interleaved {
        let parts = [b.keep_axes(real, &[4])?, b.keep_axes(imaginary, &[4])?];
        let woven = b.concat(&parts, 4)?;
        b.reshape(woven, &[batch, heads, length, turned])?
    } else {
        b.concat(&[real, imaginary], 3)?
    };
    let rest = b.slice(x, 3, turned, features - turned, 1)?;
    b.concat(&[rotated, rest], 3)
}
