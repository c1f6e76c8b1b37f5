//! ONNX Runtime's `Attention`, `MultiHeadAttention` and `RotaryEmbedding`.

use super::plus;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::ops::attention::{Rotation, attended, by_heads, like_input, rotate, scores, split_heads};
use crate::import::onnx::ops::create::positions;
use crate::ir::{BinaryOp, Builder, DType, Value};

/// The attribute `scale`, for which 0 means the default.
pub fn scale(n: &Node) -> Result<Option<f64>> {
    Ok(Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0))
}

/// `Attention`, which projects its own queries, keys and values, and keeps its cache in one tensor.
pub fn projected(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    for feature in ["do_rotary", "past_present_share_buffer"] {
        if n.flag(feature, false)? {
            bail!(Unsupported, "the attribute `{feature}` is not supported; export with GroupQueryAttention");
        }
    }
    n.allow(&["rotary_embedding_dim"]);
    let ((x, _), (weights, [_, width])) = (n.ranked::<3>(b, 0)?, n.ranked::<2>(b, 1)?);
    let widths = n.listed("qkv_hidden_sizes")?.map_or(Ok(vec![width / 3; 3]), |given| node::sizes(given, "a size"))?;
    let total = widths.iter().copied().fold(0, usize::saturating_add);
    ensure!(widths.len() == 3 && total == width, "the weights {} do not split into {widths:?}", b.ty(weights)?);
    let (dtype, x) = (b.ty(x)?.dtype, b.widen(x)?);
    let (bias, mut parts, mut start) = (n.shaped(b, 2, dtype, &[width])?, Vec::new(), 0);
    for width in widths {
        let own = b.slice(weights, 1, start, width, 1).and_then(|own| b.widen(own))?;
        let (product, bias) = (b.matmul(x, own)?, bias.map(|bias| b.slice(bias, 0, start, width, 1)).transpose()?);
        let sum = plus(b, product, bias)?;
        parts.push(split_heads(b, sum, n.count("num_heads", None)?)?);
        start += width;
    }
    if n.optional(4).is_some() {
        let (past, _) = n.ranked::<5>(b, 4)?;
        for (number, part) in parts[1..].iter_mut().enumerate() {
            let past = b.part(past, 0, number).and_then(|past| b.widen(past))?;
            *part = b.concat(&[past, *part], 2)?;
        }
    }
    let past = b.shape(parts[1])?[2] - b.shape(parts[0])?[2];
    let (result, _) = attend(b, n, [parts[0], parts[1], parts[2]], past, n.optional(3), n.optional(5))?;
    if !n.wants(1) {
        return Ok(vec![result]);
    }
    Ok(vec![result, b.stack(&parts[1..], 0).and_then(|present| b.cast(present, dtype))?])
}

pub fn multi_head(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.without(&[8, 9], "a cache that beams share")?;
    let (heads, dtype) = (n.count("num_heads", None)?, b.ty(n.input(0)?)?.dtype);
    // A packed operand is `[batch, position, head, part, feature]`.
    let mut parts = Vec::new();
    for operand in (0..3).filter_map(|number| n.optional(number)) {
        match b.shape(operand)?[..] {
            [batch, length, own, count @ (2 | 3), features] => {
                for number in 0..count {
                    let part = b.part(operand, 3, number)?;
                    parts.push(b.reshape(part, &[batch, length, own * features])?);
                }
            }
            _ => parts.push(operand),
        }
    }
    let Ok(mut parts): Result<[Value; 3], _> = parts.try_into() else {
        bail!(Invalid, "it takes queries, keys and values, each once");
    };
    let mut start = 0;
    for part in &mut parts {
        // Keys and values that are already split come from a cache, and have had their bias.
        if let [_, _, width] = b.shape(*part)?[..] {
            let bias = n.optional(3).map(|bias| b.slice(bias, 0, start, width, 1)).transpose()?;
            *part = plus(b, *part, bias).and_then(|sum| split_heads(b, sum, heads))?;
            start += width;
        }
    }
    let mut past = 0;
    if n.optional(6).is_some() || n.optional(7).is_some() {
        past = n.ranked::<4>(b, 6)?.1[2];
        parts[1] = b.concat(&[n.input(6)?, parts[1]], 2)?;
        parts[2] = b.concat(&[n.input(7)?, parts[2]], 2)?;
    }
    let (result, scores) = attend(b, n, parts, past, n.optional(4), n.optional(5))?;
    Ok(vec![result, parts[1], parts[2], b.cast(scores, dtype)?])
}

/// The result, and the scores that went into the softmax. The first `past` keys come from the cache.
fn attend(
    b: &mut Builder,
    n: &Node,
    parts: [Value; 3],
    past: usize,
    mask: Option<Value>,
    bias: Option<Value>,
) -> Result<(Value, Value)> {
    let [queries, keys, values] = parts;
    let mut scores = scores(b, queries, keys, values, scale(n)?)?;
    let (ty, penalty) = (b.ty(scores)?.clone(), n.float("mask_filter_value", -10000.0)?);
    let mut added = None;
    if let Some(mask) = mask {
        let (seen, zero) = (seen_keys(b, mask, &ty.shape)?, b.scalar(ty.dtype, 0.0)?);
        added = Some(b.select_or(seen, zero, penalty)?);
    }
    if n.flag("unidirectional", false)? && ty.shape[2] > 1 {
        // With a past, ONNX Runtime's answer then fits no causal mask.
        if past > 0 && ty.shape[3] != past + ty.shape[2] {
            bail!(
                Unsupported,
                "the attribute `unidirectional` is not supported with a past and unequal numbers of queries and new keys"
            );
        }
        let (rows, columns) = (positions(b, &ty.shape, 2)?, positions(b, &ty.shape, 3)?);
        let own = b.with_number(BinaryOp::Add, rows, past as f64)?;
        let (seen, open) = (b.ge(own, columns)?, added.map_or_else(|| b.scalar(ty.dtype, 0.0), Ok)?);
        added = Some(b.select_or(seen, open, f64::NEG_INFINITY)?);
    }
    for addend in [bias, added] {
        scores = plus(b, scores, addend)?;
    }
    let weights = b.softmax(scores, 3)?;
    Ok((attended(b, n, weights, values)?, scores))
}

/// Which keys a `mask` lets through, in a shape that broadcasts to that of the `scores`.
fn seen_keys(b: &mut Builder, mask: Value, scores: &[usize]) -> Result<Value> {
    let (batch, ty) = (scores[0], b.ty(mask)?.clone());
    let column = |b: &mut Builder, start| {
        let ends = b.slice(mask, 0, start, batch, 1).and_then(|ends| b.cast(ends, DType::I64))?;
        b.keep_axes(ends, &[1, 2, 3])
    };
    match ty.shape[..] {
        // Each sample's end; then either its start, or offsets that say the same again.
        [count] if [batch, 2 * batch, 3 * batch + 2].contains(&count) => {
            let (columns, ends) = (positions(b, scores, 3)?, column(b, 0)?);
            let before_end = b.gt(ends, columns)?;
            if count != 2 * batch {
                return Ok(before_end);
            }
            let from_start = column(b, batch).and_then(|starts| b.ge(columns, starts))?;
            b.binary(BinaryOp::And, before_end, from_start)
        }
        [_, _] | [_, _, _] => {
            let zero = b.scalar(ty.dtype, 0.0)?;
            let seen = b.gt(mask, zero)?;
            b.keep_axes(seen, &Vec::from_iter(1..5 - ty.rank()))
        }
        _ => bail!(Unsupported, "a mask of {ty} is not supported for {batch} samples"),
    }
}

pub fn rotary_embedding(b: &mut Builder, n: &mut Node) -> Result<Value> {
    if n.flag("is_packed_batching", false)? || n.float("scale", 1.0)? != 1.0 {
        bail!(Unsupported, "the attributes `is_packed_batching` and `scale` are supported only at their defaults");
    }
    let (x, (cos, [_, pairs])) = (n.input(0)?, n.ranked::<2>(b, 2)?);
    let (x, [_, _, length, features]) = match (&b.shape(x)?[..], n.int("num_heads")?.unwrap_or(0)) {
        (&[_, _, width], 0) => {
            split_heads(b, x, width / (2 * pairs).max(1)).and_then(|x| by_heads(b, n, x, "num_heads"))?
        }
        _ => by_heads(b, n, x, "num_heads")?,
    };
    let turned = n.int("rotary_embedding_dim")?.filter(|&count| count != 0).unwrap_or(features as i64);
    ensure!(turned == 2 * pairs as i64, "the cache {} does not rotate {turned} features", b.ty(cos)?);
    let mut places = b.cast(n.input(1)?, DType::I64)?;
    if b.ty(places)?.rank() < 2 {
        let (first, offsets) = (b.single(places, DType::I64, "the first position")?, b.iota(length)?);
        places = b.add(first, offsets)?;
    }
    let sin = n.input(3)?;
    let rotated =
        rotate(b, x, &Rotation { cos, sin, places: Some(places), interleaved: n.flag("interleaved", false)? })?;
    like_input(b, n, rotated)
}
