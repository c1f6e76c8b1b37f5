//! `Gemm` and `Einsum`.

use super::pointwise::scaled;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{Builder, DType, Value};

pub fn einsum(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let Some(equation) = n.text("equation")? else { bail!(Invalid, "the attribute `equation` is missing") };
    b.einsum(&equation, &n.inputs_from(0)?)
}

pub fn gemm(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, w, bias) = (n.input(0)?, n.input(1)?, n.optional(2));
    let (left, right) = (b.ty(x)?.clone(), b.ty(w)?.clone());
    let (turn_left, turn_right) = (n.flag("transA", false)? && left.rank() > 1, n.flag("transB", false)?);
    let fits = left.rank() > 0
        && (right.rank(), right.dtype) == (2, left.dtype)
        && left.shape[left.rank() - 1 - usize::from(turn_left)] == right.shape[usize::from(turn_right)];
    ensure!(fits, "cannot multiply the matrices {left} and {right}");
    let (rows, result) = if turn_left { ("...ki", "...ij") } else { ("...k", "...j") };
    let equation = format!("{rows},{}->{result}", if turn_right { "jk" } else { "kj" });
    let (alpha, beta) = (n.float("alpha", 1.0)?, n.float("beta", 1.0)?);
    let fractional = left.dtype.is_int() && (alpha.fract() != 0.0 || beta.fract() != 0.0 || alpha.min(beta) < 0.0);
    let term = |b: &mut Builder, x: Value, factor: f64| {
        let x = if fractional { b.cast(x, DType::F64)? } else { b.widen(x)? };
        scaled(b, x, factor)
    };
    let operands = [b.widen(x)?, b.widen(w)?];
    let product = b.einsum(&equation, &operands)?;
    let mut total = term(b, product, alpha)?;
    if let Some(bias) = bias.filter(|_| beta != 0.0) {
        let bias = term(b, bias, beta)?;
        let bias = b.broadcast(bias, &b.shape(total)?)?;
        total = b.add(total, bias)?;
    }
    b.cast(total, left.dtype)
}
