//! Reductions, positions of extremes, and running folds.

use super::pointwise::as_float;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{BinaryOp, Builder, ReduceOp, Scalar, UnaryOp, Value};

/// A fold that drops the given axes.
type Fold = fn(&mut Builder, Value, &[usize]) -> Result<Value>;

/// A `Reduce…` operator, whose axes became an input at opset `since`.
pub fn over_axes(b: &mut Builder, n: &mut Node, since: i64, fold: Fold) -> Result<Value> {
    let x = n.input(0)?;
    let rank = b.ty(x)?.rank();
    let given = n.moved_ints(b, "axes", 1, since)?.unwrap_or_default();
    let none_is_none = n.opset >= since && n.flag("noop_with_empty_axes", false)?;
    let mut axes = given.iter().map(|&axis| node::axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    if axes.is_empty() && !none_is_none {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    axes.dedup();
    let folded = fold(b, x, &axes)?;
    if n.flag("keepdims", true)? { b.keep_axes(folded, &axes) } else { Ok(folded) }
}

/// A fold over all the spatial axes.
pub fn global(b: &mut Builder, n: &mut Node, fold: Fold) -> Result<Value> {
    let x = n.input(0)?;
    let axes = Vec::from_iter(2..b.ty(x)?.rank());
    let folded = fold(b, x, &axes)?;
    b.keep_axes(folded, &axes)
}

pub fn l1(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let sizes = b.unary(UnaryOp::Abs, x)?;
    b.reduce(ReduceOp::Sum, sizes, axes)
}

pub fn sum_square(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    b.widened(x, |b, x| {
        let squares = b.mul(x, x)?;
        b.reduce(ReduceOp::Sum, squares, axes)
    })
}

pub fn l2(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |b, x| {
        let total = sum_square(b, x, axes)?;
        b.unary(UnaryOp::Sqrt, total)
    })
}

pub fn log_sum(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |b, x| {
        let total = b.reduce(ReduceOp::Sum, x, axes)?;
        b.unary(UnaryOp::Log, total)
    })
}

pub fn log_sum_exp(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    as_float(b, x, |b, x| {
        // Shifting by an infinite maximum would turn it into NaN.
        let peak = b.reduce(ReduceOp::Max, x, axes)?;
        let (size, zero) = (b.unary(UnaryOp::Abs, peak)?, b.number_like(x, 0.0)?);
        let finite = b.with_number(BinaryOp::Lt, size, f64::INFINITY)?;
        let shift = b.select(finite, peak, zero)?;
        let wide = b.keep_axes(shift, axes)?;
        let shifted = b.sub(x, wide)?;
        let powers = b.unary(UnaryOp::Exp, shifted)?;
        let log = log_sum(b, powers, axes)?;
        b.add(log, shift)
    })
}

pub fn position(
    b: &mut Builder,
    n: &mut Node,
    find: fn(&mut Builder, Value, usize, bool) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis(0, b.ty(x)?.rank())?;
    let found = find(b, x, axis, n.flag("select_last_index", false)?)?;
    if n.flag("keepdims", true)? { b.keep_axes(found, &[axis]) } else { Ok(found) }
}

pub fn cumulative(b: &mut Builder, n: &mut Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    let [axis] = n.decided_ints(b, 1)?[..] else { bail!(Invalid, "it takes exactly one axis") };
    ensure!(ty.rank() > 0, "it cannot run along a tensor of rank 0");
    let axis = node::axis(axis, ty.rank())?;
    let (extent, reverse) = (ty.shape[axis], n.flag("reverse", false)?);
    let turn = |b: &mut Builder, x| if reverse { b.reverse(x, axis) } else { Ok(x) };
    let turned = turn(b, x)?;
    let mut sums = b.scan(op, turned, axis)?;
    if n.flag("exclusive", false)? && extent > 0 {
        let mut edges = vec![(0, 0); ty.rank()];
        edges[axis].0 = 1;
        let earlier = b.slice(sums, axis, 0, extent - 1, 1)?;
        sums = b.pad(earlier, &edges, op.identity(ty.dtype))?;
    }
    turn(b, sums)
}

/// Each round joins every prefix with the one that ends where it starts, so prefixes double in length.
/// No single shift could keep them all from overflowing or vanishing.
pub fn cumulative_log_sum_exp(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ty = b.ty(n.input(0)?)?.clone();
    let axis = n.axis(0, ty.rank())?;
    b.widened(n.input(0)?, |b, mut x| {
        let (extent, mut edges, mut reach) = (ty.shape[axis], vec![(0, 0); ty.rank()], 1);
        while reach < extent {
            edges[axis].0 = reach;
            let earlier = b.slice(x, axis, 0, extent - reach, 1)?;
            let earlier = b.pad(earlier, &edges, Scalar::lowest(b.ty(x)?.dtype))?;
            let (high, low) = (b.binary(BinaryOp::Max, x, earlier)?, b.binary(BinaryOp::Min, x, earlier)?);
            // Equal infinities have no difference.
            let (differ, gap) = (b.gt(high, low)?, b.sub(low, high)?);
            let power = b.select_or(differ, gap, 0.0).and_then(|gap| b.unary(UnaryOp::Exp, gap))?;
            x = b.unary(UnaryOp::Log1p, power).and_then(|rise| b.add(high, rise))?;
            reach *= 2;
        }
        Ok(x)
    })
}
