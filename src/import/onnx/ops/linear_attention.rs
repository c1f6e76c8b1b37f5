//! `LinearAttention`: a loop over the tokens that carries one matrix, `[key, value]`, for each head.

use super::pointwise::scaled;
use super::shape::repeated;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{Builder, DType, Scalar, Step, UnaryOp, Value};

/// An input as `f32`, `[token, batch, head, feature]`.
fn by_tokens(b: &mut Builder, n: &Node, number: usize, heads: usize) -> Result<Value> {
    let ((x, [batch, length, width]), (_, [own_batch, own_length, _])) =
        (n.ranked::<3>(b, number)?, n.ranked::<3>(b, 0)?);
    let fits = (batch, length) == (own_batch, own_length) && width > 0 && width.is_multiple_of(heads);
    ensure!(fits, "{} does not hold {heads} heads for each of the queries' tokens", b.ty(x)?);
    let split = b.cast(x, DType::F32).and_then(|x| b.reshape(x, &[batch, length, heads, width / heads]))?;
    b.move_axis(split, 1, 0)
}

pub fn attention(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.allow(&["chunk_size"]);
    let rules =
        [("gated_delta", (true, true)), ("linear", (false, false)), ("gated", (true, false)), ("delta", (false, true))];
    let (gated, corrected) = n.choice("update_rule", &rules)?;
    let (query_heads, key_heads) = (n.count("q_num_heads", None)?, n.count("kv_num_heads", None)?);
    let heads = if n.int("v_num_heads")?.unwrap_or(0) != 0 { n.count("v_num_heads", None)? } else { key_heads };
    if !query_heads.is_multiple_of(key_heads) || !heads.is_multiple_of(key_heads) || query_heads.min(heads) > key_heads
    {
        bail!(Invalid, "{query_heads} query heads and {heads} value heads do not fit {key_heads} key heads");
    }
    let (queries, keys, values) =
        (by_tokens(b, n, 0, query_heads)?, by_tokens(b, n, 1, key_heads)?, by_tokens(b, n, 2, heads)?);
    let (queries, keys) =
        (repeated(b, queries, 2, heads / key_heads, true)?, repeated(b, keys, 2, heads / key_heads, true)?);
    let (shape, readers, value_width) = (b.shape(keys)?, query_heads / key_heads, b.shape(values)?[3]);
    let (length, batch, key_width) = (shape[0], shape[1], shape[3]);
    let queries = b.reshape(queries, &[length, batch, heads, readers, key_width])?;
    let decays = gated.then(|| by_tokens(b, n, 4, heads).and_then(|logs| b.unary(UnaryOp::Exp, logs))).transpose()?;
    let rates = corrected.then(|| by_tokens(b, n, 5, 1).and_then(|rates| b.move_axis(rates, 3, 2))).transpose()?;
    let state_shape = [batch, heads, key_width, value_width];
    let initial = n.shaped(b, 3, DType::F32, &state_shape)?;
    let initial = initial.map_or_else(|| b.full(Scalar::from_int(DType::F32, 0), &state_shape), Ok)?;
    let scale = Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0).unwrap_or(1.0 / (key_width as f64).sqrt());

    let count = b.scalar(DType::I64, length as f64)?;
    let results = b.iterate(Some(count), None, length, &[initial], |b, trip| {
        let (mut state, key, mut value) = (trip.carried[0], b.row(keys, trip.counter)?, b.row(values, trip.counter)?);
        if let Some(decays) = decays {
            let decay = b.row(decays, trip.counter).and_then(|decay| b.keep_axes(decay, &[3]))?;
            state = b.mul(state, decay)?;
        }
        if let Some(rates) = rates {
            let error = b.einsum("bhkv,bhk->bhv", &[state, key]).and_then(|recalled| b.sub(value, recalled))?;
            value = b.row(rates, trip.counter).and_then(|rate| b.mul(error, rate))?;
        }
        let (column, line) = (b.keep_axes(key, &[3])?, b.keep_axes(value, &[2])?);
        state = b.mul(column, line).and_then(|written| b.add(state, written))?;
        let read = b.row(queries, trip.counter).and_then(|query| b.einsum("bhrk,bhkv->bhrv", &[query, state]))?;
        let stacked = [read].into_iter().chain(n.wants(2).then_some(state)).collect();
        Ok(Step { go_on: None, next: vec![state], stacked })
    })?;
    let dtype = b.ty(n.input(0)?)?.dtype;
    let state_type = n.optional(3).map_or(Ok(dtype), |past| b.ty(past).map(|ty| ty.dtype))?;
    let output = scaled(b, results[1], scale).and_then(|output| b.move_axis(output, 0, 1))?;
    let output = b.reshape(output, &[batch, length, heads * readers * value_width])?;
    let mut outputs = vec![b.cast(output, dtype)?, b.cast(results[0], state_type)?];
    if let Some(&states) = results.get(2) {
        outputs.push(b.move_axis(states, 0, 1).and_then(|states| b.cast(states, state_type))?);
    }
    Ok(outputs)
}
