//! Linear algebra: `Gemm`, `Einsum`, `GroupedMatMul` and `Det`.

use super::create::positions;
use super::index::pick;
use super::pointwise::scaled;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, Scalar, UnaryOp, Value};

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

pub fn grouped_matmul(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((x, _), (weights, _), (groups, _)) = (n.ranked::<2>(b, 0)?, n.ranked::<3>(b, 1)?, n.ranked::<2>(b, 2)?);
    let equation = if n.flag("transB", false)? { "mk,msnk->msn" } else { "mk,mskn->msn" };
    b.widened(x, |b, x| {
        let mut chosen = |table| b.gather(table, groups, 0).and_then(|rows| b.widen(rows));
        let (weights, bias) = (chosen(weights)?, n.optional(3).map(chosen).transpose()?);
        b.einsum(equation, &[x, weights]).and_then(|product| b.with_optional(BinaryOp::Add, product, bias))
    })
}

/// Gaussian elimination with partial pivoting, one column on each trip, for all the matrices at once.
pub fn determinant(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ty = b.ty(n.input(0)?)?.clone();
    let (batch, size) = match &ty.shape[..] {
        [batch @ .., rows, columns] if rows == columns && ty.dtype.is_float() => (batch, *rows),
        _ => bail!(Invalid, "it takes square matrices of floats, not {ty}"),
    };
    let shape = [batch.iter().product(), size, size];
    let matrices = b.widen(n.input(0)?).and_then(|x| b.reshape(x, &shape))?;
    let ones = b.full(Scalar::from_int(b.ty(matrices)?.dtype, 1), &[shape[0], 1, 1])?;
    let count = b.scalar(DType::I64, size as f64)?;
    let mut product = ones;
    if size > 0 {
        product = b.repeat(Some(count), None, &[matrices, ones], |b, trip| {
            let (matrices, at, rows) = (trip.carried[0], b.reshape(trip.counter, &[1])?, positions(b, &shape, 1)?);
            let sizes = b.gather(matrices, at, 2).and_then(|column| b.unary(UnaryOp::Abs, column))?;
            let sizes = b.ge(rows, at).and_then(|open| b.select_or(open, sizes, -1.0))?;
            let best = b.argmax(sizes, 1, false).and_then(|best| b.keep_axes(best, &[1]))?;
            // The pivot's row is done with, so only the row that it changes places with needs to move.
            let (pivot_row, own_row) = (
                b.reshape(best, &[shape[0], 1]).and_then(|best| pick(b, matrices, best, 1))?,
                b.gather(matrices, at, 1)?,
            );
            let swapped = b.binary(BinaryOp::Eq, rows, best).and_then(|moves| b.select(moves, own_row, matrices))?;
            let (pivot, column, zero) =
                (b.gather(pivot_row, at, 2)?, b.gather(swapped, at, 2)?, b.number_like(ones, 0.0)?);
            let divisor = b.ne(pivot, zero).and_then(|usable| b.select_or(usable, pivot, 1.0))?;
            let cleared = b.div(column, divisor).and_then(|factors| b.mul(factors, pivot_row))?;
            let (stays, negated) = (b.binary(BinaryOp::Eq, best, at)?, b.unary(UnaryOp::Neg, pivot)?);
            let factor = b.select(stays, pivot, negated)?;
            Ok(vec![b.sub(swapped, cleared)?, b.mul(trip.carried[1], factor)?])
        })?[1];
    }
    b.reshape(product, batch).and_then(|product| b.cast(product, ty.dtype))
}
