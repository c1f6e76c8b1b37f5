//! `TfIdfVectorizer`, on integers: how often each n-gram of a pool occurs in each row.

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, Tensor, Value};

/// The most distances between an n-gram's words that are tried. Each is a pass over the input.
const MAX_DISTANCES: usize = 1 << 10;

/// How often each of the `grams`, `[gram, word]`, occurs in each of the `rows` with its words `distance` apart.
fn occurrences(b: &mut Builder, rows: Value, grams: Value, distance: usize) -> Result<Value> {
    let (shape, words) = (b.shape(rows)?, b.shape(grams)?[1]);
    let starts = shape[1].saturating_sub((words - 1) * distance);
    let windows = b.strided(rows, &[shape[0], starts, 1, words], &[shape[1] as i64, 1, 0, distance as i64], 0)?;
    let found = b.binary(BinaryOp::Eq, windows, grams).and_then(|same| b.reduce(ReduceOp::Min, same, &[3]))?;
    b.cast(found, DType::F32).and_then(|found| b.reduce(ReduceOp::Sum, found, &[1]))
}

pub fn tf_idf(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let Some(pool) = n.listed("pool_int64s")? else { bail!(Unsupported, "a pool of strings is not supported") };
    let list = |name| node::sizes(n.ints(name)?.unwrap_or_default(), &format!("the attribute `{name}`"));
    let (mut starts, columns) = (list("ngram_counts")?, list("ngram_indexes")?);
    starts.push(pool.len());
    ensure!(starts.is_sorted(), "the attribute `ngram_counts` does not fit the pool");
    let (x, mut shape) = (b.cast(n.input(0)?, DType::I64)?, b.shape(n.input(0)?)?);
    ensure!(matches!(shape.len(), 1 | 2), "it takes a tensor of rank 1 or 2, not {}", b.ty(x)?);
    let (length, batch) = (shape.pop().unwrap_or(0), shape.first().copied().unwrap_or(1));
    let (rows, lengths) =
        (b.reshape(x, &[batch, length])?, n.count("min_gram_length", None)?..=n.count("max_gram_length", None)?);
    let distances = node::sizes(&[n.required_int("max_skip_count")?], "a skip count")?[0].min(length) + 1;
    if distances > MAX_DISTANCES {
        bail!(Limit, "{distances} distances between words are over the limit of {MAX_DISTANCES}");
    }
    let (zero, mut counts) = (Scalar::from_int(DType::F32, 0), Vec::new());
    for (words, range) in (1..).zip(starts.windows(2)) {
        let own = &pool[range[0]..range[1]];
        let grams = b.weight(Tensor::from_i64(&[own.len() / words, words], own)?)?;
        let mut total = b.full(zero, &[batch, own.len() / words])?;
        let tried = if words == 1 { 1 } else { distances };
        for distance in (1..=tried).filter(|_| lengths.contains(&words)) {
            total = occurrences(b, rows, grams, distance).and_then(|more| b.add(total, more))?;
        }
        counts.push(total);
    }
    let mut result = b.concat(&counts, 1)?;
    let (counted, weighted) =
        n.choice("mode", &[("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))])?;
    if !counted {
        result = b.with_number(BinaryOp::Min, result, 1.0)?;
    }
    if let Some(weights) = n.floats("weights")?.filter(|weights| weighted && !weights.is_empty()) {
        result = b.weight(Tensor::from_f32(&[weights.len()], weights)?).and_then(|weights| b.mul(result, weights))?;
    }
    let width = columns.iter().max().map_or(0, |last| last + 1);
    let places = Tensor::from_i64(&[columns.len()], &Vec::from_iter(columns.iter().map(|&column| column as i64)))?;
    let (blank, places) = (b.full(zero, &[batch, width])?, b.weight(places)?);
    let result = b.update(blank, places, result, 1, Some(ReduceOp::Sum))?;
    shape.push(width);
    b.reshape(result, &shape)
}
