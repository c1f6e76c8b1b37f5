//! Operators that make a tensor from a shape and positions within it.

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::sizes::too_intricate;
use crate::ir::{BinaryOp, Builder, DType, NodeKind, Op, Scalar, Size, Tensor, Value};

/// How many operations back an integer is followed to find what it is an offset from.
const MAX_OFFSET_STEPS: usize = 64;

/// The position along `axis` of `shape`, as a tensor that broadcasts to it.
pub fn positions(b: &mut Builder, shape: &[usize], axis: usize) -> Result<Value> {
    let line = b.iota(shape[axis])?;
    b.keep_axes(line, &Vec::from_iter(1..shape.len() - axis))
}

/// A possibly negative index as one counted from the start of `extent`.
pub fn from_start(b: &mut Builder, index: Value, extent: usize) -> Result<Value> {
    let (negative, zero) = (b.with_number(BinaryOp::Lt, index, 0.0)?, b.scalar(DType::I64, 0.0)?);
    let extent = b.scalar(DType::I64, extent as f64)?;
    let shift = b.select(negative, extent, zero)?;
    b.add(index, shift)
}

/// A single integer as another one plus a constant, followed as far back as that holds.
pub fn offset_from(b: &Builder, n: &mut Node, mut value: Value) -> (Value, i128) {
    let mut offset = 0i128;
    for _ in 0..MAX_OFFSET_STEPS {
        let node = b.program().node(value);
        let single = |arg: &Value| b.program().node(*arg).ty.elements() == 1;
        let mut number = |at: usize| n.context.constant(b, node.args[at]).map(|tensor| tensor.at(0).to_int());
        let step = match &node.kind {
            _ if !node.args.iter().all(single) => None,
            NodeKind::Op(Op::View(_)) => Some((0, 0)),
            NodeKind::Op(Op::Cast(DType::I64)) => b.program().node(node.args[0]).ty.dtype.is_int().then_some((0, 0)),
            NodeKind::Op(Op::Binary(BinaryOp::Add)) => number(1).map(|by| (0, by)).or_else(|| Some((1, number(0)?))),
            NodeKind::Op(Op::Binary(BinaryOp::Sub)) => number(1).map(|by| (0, -by)),
            _ => None,
        };
        let Some((operand, by)) = step else { break };
        (value, offset) = (node.args[operand], offset + by);
    }
    (value, offset)
}

/// `to − from`, if they are single integers that differ by a constant, as `i` and `i + 1` do.
pub fn distance(b: &Builder, n: &mut Node, from: Value, to: Value) -> Result<Option<i64>> {
    for ty in [b.ty(from)?, b.ty(to)?] {
        if !ty.dtype.is_int() || ty.elements() != 1 {
            return Ok(None);
        }
    }
    let ((base, first), (other, last)) = (offset_from(b, n, from), offset_from(b, n, to));
    Ok(i64::try_from(last - first).ok().filter(|_| base == other))
}

pub fn constant(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let tensor = if let Some(value) = n.tensor(b, "value")? {
        return Ok(value);
    } else if let Some(value) = n.sparse_tensor(b, "sparse_value")? {
        return Ok(value);
    } else if let Some(int) = n.int("value_int")? {
        Tensor::from_i64(&[], &[int])
    } else if let Some(ints) = n.ints("value_ints")? {
        Tensor::from_i64(&[ints.len()], ints)
    } else if let Some(float) = n.optional_float("value_float")? {
        Tensor::from_f32(&[], &[float])
    } else if let Some(floats) = n.floats("value_floats")? {
        Tensor::from_f32(&[floats.len()], floats)
    } else {
        bail!(Unsupported, "it has no numeric value, and strings are not supported");
    };
    b.weight(tensor?)
}

pub fn constant_of_shape(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let shape = n.decided_shape(b, 0)?;
    let value = n.tensor(b, "value")?.map_or_else(|| b.scalar(DType::F32, 0.0), Ok)?;
    let value = b.single(value, b.ty(value)?.dtype, "the attribute `value`")?;
    b.sized_broadcast(value, &shape)
}

/// How many of `first`, `first + step` and so on come before `end`.
pub fn steps_between(first: &Size, end: &Size, step: i64) -> Option<Size> {
    let span = if step > 0 { end.minus(first)? } else { first.minus(end)? }.max(&0.into())?;
    // A step beyond the span takes one element, as the longest within it does.
    let step = step.saturating_abs().min(span.bounds().1.max(1));
    span.plus(&Size::number(step - 1))?.over(&Size::number(step))
}

pub fn range(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let dtype = b.ty(n.input(0)?)?.dtype;
    let stash = n.dtype("stash_type")?.unwrap_or(DType::F32);
    let [start, limit, delta] = [0, 1, 2].map(|number| b.single(n.input(number)?, dtype, "a bound or step"));
    let (mut start, limit, _) = (start?, limit?, delta?);
    let step = n.decided(b, 2)?.at(0);
    ensure!(step.to_f64() != 0.0, "the step cannot be 0");
    let steps =
        |span: i128| (span * step.to_int().signum()).max(0).unsigned_abs().div_ceil(step.to_int().unsigned_abs());
    // A range of a fixed length may start anywhere, as positions after a cache do.
    let fixed = |count: u128| Size::from(usize::try_from(count).unwrap_or(usize::MAX));
    let count = match distance(b, n, start, limit)? {
        Some(span) => fixed(steps(span.into())),
        None if dtype.is_int() && [start, limit].iter().any(|&bound| n.context.sizes(b, bound).is_some()) => {
            let (first, end) = (n.decided_sizes(b, 0)?.remove(0), n.decided_sizes(b, 1)?.remove(0));
            steps_between(&first, &end, step.to_int() as i64).ok_or_else(too_intricate)?
        }
        None => {
            let (first, end) = (n.decided(b, 0)?.at(0), n.decided(b, 1)?.at(0));
            start = b.full(first, &[])?;
            fixed(match dtype.is_float() {
                true => ((end.to_f64() - first.to_f64()) / step.to_f64()).ceil() as u128,
                false => steps(end.to_int() - first.to_int()),
            })
        }
    };
    let working = if dtype.is_half() { stash.at_least_f32() } else { dtype };
    let (counts, start) = (b.sized_iota(&count)?, n.convert(b, start, working)?);
    let (mut values, step) = (b.cast(counts, working)?, step.cast(working));
    if step.to_f64() != 1.0 {
        let step = b.full(step, &[])?;
        values = b.mul(values, step)?;
    }
    if n.context.constant(b, start).is_none_or(|start| start.at(0).bits() != 0) {
        values = b.add(values, start)?;
    }
    b.cast(values, dtype)
}

/// For each place in the last two axes of `shape`, its column less its row.
fn diagonals(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    ensure!(shape.len() >= 2, "it takes matrices, not the shape {shape:?}");
    let (rows, columns) = (positions(b, shape, shape.len() - 2)?, positions(b, shape, shape.len() - 1)?);
    b.sub(columns, rows)
}

pub fn eye_like(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ty = b.ty(n.input(0)?)?.clone();
    ensure!(ty.rank() == 2, "it takes a matrix, not {ty}");
    let wanted = b.full(Scalar::from_int(DType::I64, n.int("k")?.unwrap_or(0).into()), &[])?;
    let diagonals = diagonals(b, &ty.shape)?;
    let hit = b.binary(BinaryOp::Eq, diagonals, wanted)?;
    b.cast(hit, n.dtype("dtype")?.unwrap_or(ty.dtype))
}

pub fn triangle(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let edge = n.optional(1).map_or_else(|| b.scalar(DType::I64, 0.0), Ok)?;
    let (edge, diagonals) = (b.single(edge, DType::I64, "the diagonal")?, diagonals(b, &b.shape(x)?)?);
    let kept = if n.flag("upper", true)? { b.ge(diagonals, edge)? } else { b.ge(edge, diagonals)? };
    let zero = b.number_like(x, 0.0)?;
    b.select(kept, x, zero)
}

pub fn one_hot(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (indices, depth, values) = (b.cast(n.input(0)?, DType::I64)?, n.decided(b, 1)?, n.input(2)?);
    let [depth] = Vec::from_iter(depth.scalars().map(|depth| depth.cast(DType::I64).to_int()))[..] else {
        bail!(Invalid, "the depth must be one number, not {}", depth.ty());
    };
    ensure!(depth >= 0, "the depth cannot be {depth}");
    ensure!(b.shape(values)? == [2], "it takes two values, not {}", b.ty(values)?);
    let mut shape = b.shape(indices)?;
    let axis = n.axis(-1, shape.len() + 1)?;
    shape.insert(axis, depth as usize);
    let indices = if n.opset < 11 { indices } else { from_start(b, indices, depth as usize)? };
    let (indices, classes) = (b.keep_axes(indices, &[axis])?, positions(b, &shape, axis)?);
    let hit = b.binary(BinaryOp::Eq, indices, classes)?;
    let [off, on] = [0, 1].map(|at| b.strided(values, &[], &[], at).and_then(|value| n.context.folded(b, value)));
    b.select(hit, on?, off?)
}
