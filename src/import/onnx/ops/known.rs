//! Operators whose result's shape depends on values: `NonZero`, `Compress` and `Unique`. They are
//! worked out at import, so those values must be known then.

use std::cmp::Ordering;

use super::index::gathered;
use crate::error::ensure;
use crate::import::onnx::node::{self, Node};
use crate::ir::{Builder, DType, Scalar, Tensor, Value, row_major};
use crate::{Error, ErrorKind, Result};

/// The most elements that are looked through at import.
const MAX_SEARCHED: usize = 1 << 24;

/// The tensor of `value`, which the shape of the node's result depends on.
fn known(b: &mut Builder, n: &mut Node, value: Value) -> Result<Tensor> {
    if b.ty(value)?.elements() > MAX_SEARCHED {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("{} is over the limit of {MAX_SEARCHED} elements", b.ty(value)?),
        ));
    }
    let operator = n.operator();
    n.context.decide(b, value).map_err(|cause| match cause.kind() {
        ErrorKind::Invalid => Error::new(
            ErrorKind::Unsupported,
            format!("the shape of {operator}'s result depends on data; export the model without this step"),
        ),
        _ => cause.at(format_args!("the shape of {operator}'s result must be known when optimizing")),
    })
}

fn list(b: &mut Builder, numbers: impl IntoIterator<Item = usize>) -> Result<Value> {
    let numbers: Vec<i64> = numbers.into_iter().map(|number| number as i64).collect();
    b.weight(Tensor::from_i64(&[numbers.len()], &numbers)?)
}

fn nonzero_positions(tensor: &Tensor) -> Vec<usize> {
    (0..tensor.ty().elements()).filter(|&at| tensor.at(at).to_f64() != 0.0).collect()
}

/// The first input and the axis to work along. With no attribute `axis`, the input is flattened.
fn along(b: &mut Builder, n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    let ty = b.ty(x)?.clone();
    match n.int("axis")? {
        Some(axis) => Ok((x, node::axis(axis, ty.rank())?)),
        None => Ok((b.reshape(x, &[ty.elements()])?, 0)),
    }
}

pub fn non_zero(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let tensor = known(b, n, n.input(0)?)?;
    let (found, shape) = (nonzero_positions(&tensor), tensor.shape());
    let mut coordinates = Vec::new();
    for (&extent, stride) in shape.iter().zip(row_major(shape)) {
        coordinates.extend(found.iter().map(|&at| (at / stride as usize % extent) as i64));
    }
    b.weight(Tensor::from_i64(&[shape.len(), found.len()], &coordinates)?)
}

pub fn compress(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((x, axis), (condition, _)) = (along(b, n)?, n.ranked::<1>(b, 1)?);
    ensure!(b.ty(condition)?.dtype == DType::Bool, "the condition must be bool, not {}", b.ty(condition)?);
    let (extent, chosen) = (b.ty(x)?.shape[axis], nonzero_positions(&known(b, n, condition)?));
    let indices = list(b, chosen.into_iter().filter(|&at| at < extent))?;
    gathered(b, n, x, indices, axis)
}

/// The order of numbers, in which the zeros are equal and NaN comes last.
fn compare(one: Scalar, other: Scalar) -> Ordering {
    let (x, y) = (one.to_f64(), other.to_f64());
    if one.dtype().is_float() {
        x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
    } else {
        one.to_int().cmp(&other.to_int())
    }
}

pub fn unique(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, axis) = along(b, n)?;
    let rows = b.move_axis(x, axis, 0).and_then(|rows| known(b, n, rows))?;
    let (count, width) = (rows.shape()[0], rows.shape()[1..].iter().product::<usize>());
    ensure!(width > 0 || count <= MAX_SEARCHED, "it cannot compare {count} empty slices");
    let order = |&one: &usize, &other: &usize| {
        let mut columns = (0..width).map(|at| compare(rows.at(one * width + at), rows.at(other * width + at)));
        columns.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut sorted: Vec<usize> = (0..count).collect();
    sorted.sort_by(order);
    let mut groups: Vec<&[usize]> = sorted.chunk_by(|one, other| order(one, other).is_eq()).collect();
    if !n.flag("sorted", true)? {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&at| inverse[at] = number);
    }
    let firsts = list(b, groups.iter().map(|group| group[0]))?;
    Ok(vec![
        gathered(b, n, x, firsts, axis)?,
        firsts,
        list(b, inverse)?,
        list(b, groups.iter().map(|group| group.len()))?,
    ])
}
