//! `NegativeLogLikelihoodLoss` and `SoftmaxCrossEntropyLoss`.

use super::index::{indices, pick};
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, UnaryOp, Value};

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Mean,
    Sum,
    None,
}

pub fn cross_entropy(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (dtype, scores) = (b.ty(n.input(0)?)?.dtype, b.widen(n.input(0)?)?);
    let logs = b.log_softmax(scores, 1)?;
    Ok(vec![likelihood(b, n, logs)?, b.cast(logs, dtype)?])
}

/// The loss for `logs`, the log-probabilities of the classes along axis 1.
pub fn likelihood(b: &mut Builder, n: &mut Node, logs: Value) -> Result<Value> {
    let (dtype, logs, mut labels) = (b.ty(n.input(0)?)?.dtype, b.widen(logs)?, indices(b, n, 1)?);
    let (ty, shape) = (b.ty(logs)?.clone(), b.shape(labels)?);
    let fits = ty.dtype.is_float() && ty.rank() >= 2 && shape == [&ty.shape[..1], &ty.shape[2..]].concat();
    ensure!(fits, "labels of shape {shape:?} do not fit the scores {ty}");
    let mut counted = None;
    if let Some(ignored) = n.int("ignore_index")? {
        let ignored = b.full(Scalar::from_int(DType::I64, ignored.into()), &[])?;
        let counts = b.ne(labels, ignored)?;
        (counted, labels) = (Some(counts), b.select_or(counts, labels, 0.0)?);
    }
    let picked = b.keep_axes(labels, &[1]).and_then(|labels| pick(b, logs, labels, 1))?;
    let losses = b.reshape(picked, &shape).and_then(|picked| b.unary(UnaryOp::Neg, picked))?;
    let weights = n.shaped(b, 2, ty.dtype, &ty.shape[1..2])?.map(|table| b.gather(table, labels, 0)).transpose()?;
    let mut losses = b.with_optional(BinaryOp::Mul, losses, weights)?;
    let mut weights = weights.map_or_else(|| b.full(Scalar::from_int(ty.dtype, 1), &shape), Ok)?;
    if let Some(counted) = counted {
        (losses, weights) = (b.select_or(counted, losses, 0.0)?, b.select_or(counted, weights, 0.0)?);
    }
    let reductions = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let (reduction, axes) = (n.choice("reduction", &reductions)?, Vec::from_iter(0..shape.len()));
    if reduction != Reduction::None {
        losses = b.reduce(ReduceOp::Sum, losses, &axes)?;
    }
    if reduction == Reduction::Mean {
        losses = b.reduce(ReduceOp::Sum, weights, &axes).and_then(|total| b.div(losses, total))?;
    }
    b.cast(losses, dtype)
}
