//! Operators that read a shape, or rearrange whole tensors. All but `Concat` are views.

use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::sizes::too_intricate;
use crate::ir::{Builder, DType, Size, Tensor, TensorType, Value};
use crate::{Error, Result};

pub fn shape(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let shape = b.sizes(n.input(0)?)?;
    let rank = shape.len() as i64;
    let place = |given: i64| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize;
    let (start, end) = (place(n.int("start")?.unwrap_or(0)), place(n.int("end")?.unwrap_or(rank)));
    let shape = &shape[start.min(end)..end];
    if let Some(extents) = shape.iter().map(Size::constant).collect::<Option<Vec<_>>>() {
        return b.weight(Tensor::from_i64(&[extents.len()], &extents)?);
    }
    let parts = shape.iter().map(|size| b.size_value(size).and_then(|number| b.reshape(number, &[1])));
    parts.collect::<Result<Vec<_>>>().and_then(|parts| b.concat(&parts, 0))
}

pub fn size(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.size_value(&Size::of_all(&b.sizes(n.input(0)?)?).ok_or_else(too_intricate)?)
}

pub fn reshape(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, given, zero_is_zero) = (n.input(0)?, n.decided_sizes(b, 1)?, n.flag("allowzero", false)?);
    let own = b.sizes(x)?;
    let refusal = || Error::invalid(format!("cannot reshape {} to {}", b.show_type(x), b.show(&given)));
    let (mut shape, mut open) = (Vec::new(), None);
    for (axis, size) in given.iter().enumerate() {
        shape.push(match (size.constant(), own.get(axis)) {
            (Some(0), Some(own)) if !zero_is_zero => own.clone(),
            (Some(-1), _) if open.replace(axis).is_none() => 1.into(),
            _ if size.bounds().0 >= i64::from(!zero_is_zero) => size.clone(),
            // Where such a size is 0 it copies the operand's, and the model is either the same or broken.
            (None, _) if size.bounds().0 == 0 => size.clone(),
            _ => return Err(refusal()),
        });
    }
    if let Some(axis) = open {
        TensorType::new(DType::Bool, Vec::from_iter(shape.iter().map(Size::most)))?;
        let [all, rest] = [&own, &shape].map(Size::of_all);
        shape[axis] = all.zip(rest).and_then(|(all, rest)| all.exactly_over(&rest)).ok_or_else(refusal)?;
    }
    b.sized_reshape(x, &shape)
}

pub fn flatten(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (shape, given) = (b.shape(x)?, n.int("axis")?.unwrap_or(1));
    let axis = if given == shape.len() as i64 { shape.len() } else { node::axis(given, shape.len())? };
    b.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

pub fn squeeze(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x)?;
    let axes: Vec<usize> = match n.moved_ints(b, "axes", 1, 13)?.filter(|given| !given.is_empty()) {
        Some(given) => given.iter().map(|&axis| node::axis(axis, shape.len())).collect::<Result<_>>()?,
        None if b.sizes(x)?.iter().any(|size| size.is_ranged() && size.bounds().0 <= 1) => {
            bail!(Unsupported, "it names no axes, so the rank of its result depends on a ranged dimension")
        }
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "the axes {axes:?} of {shape:?} are not all of extent 1");
    b.reshape(x, &Vec::from_iter((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis])))
}

pub fn unsqueeze(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let Some(given) = n.moved_ints(b, "axes", 1, 13)? else { bail!(Invalid, "it has no axes") };
    let ty = b.ty(x)?;
    let rank = TensorType::new(ty.dtype, vec![1; ty.rank() + given.len()])?.rank();
    b.keep_axes(x, &node::axes(&given, rank)?)
}

pub fn transpose(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let rank = b.ty(x)?.rank();
    let order = n.listed("perm")?.map_or(Ok((0..rank).rev().collect()), |given| node::axes(given, rank))?;
    b.transpose(x, &order)
}

pub fn expand(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let shapes = [b.sizes(n.input(0)?)?, n.decided_shape(b, 1)?];
    let common = b.common_sizes(&shapes)?;
    b.sized_broadcast(n.input(0)?, &common)
}

/// `x` with `axis` made `times` as long, by repeating each element in place or else the whole axis.
pub fn repeated(b: &mut Builder, x: Value, axis: usize, times: impl Into<Size>, in_place: bool) -> Result<Value> {
    let (mut shape, copies, times) = (b.sizes(x)?, axis + usize::from(in_place), times.into());
    let spread = b.keep_axes(x, &[copies])?;
    let spread =
        b.sized_broadcast(spread, &[&shape[..copies], std::slice::from_ref(&times), &shape[copies..]].concat())?;
    shape[axis] = shape[axis].times(&times).ok_or_else(too_intricate)?;
    b.sized_reshape(spread, &shape)
}

pub fn tile(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, repeats) = (n.input(0)?, n.decided_sizes(b, 1)?);
    if let Some(times) = repeats.iter().find(|times| times.bounds().0 < 0) {
        bail!(Invalid, "a repeat count cannot be {}", times.show(b.program().dims()));
    }
    ensure!(repeats.len() == b.ty(x)?.rank(), "there are {} repeat counts for {}", repeats.len(), b.ty(x)?);
    let mut wanted = repeats.into_iter().enumerate().filter(|(_, times)| times.fixed() != Some(1));
    wanted.try_fold(x, |x, (axis, times)| repeated(b, x, axis, times, false))
}

pub fn concat(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let axis = node::axis(n.required_int("axis")?, b.ty(n.input(0)?)?.rank())?;
    b.concat(&n.inputs_from(0)?, axis)
}

/// The image, its shape, the side of a block, and whether a channel's block lies together in depth.
fn blocks(b: &Builder, n: &Node) -> Result<(Value, [usize; 4], usize, bool)> {
    let (x, side) = (n.input(0)?, n.count("blocksize", None)?);
    let Ok(shape) = b.shape(x)?.try_into() else { bail!(Invalid, "it takes a tensor of rank 4, not {}", b.ty(x)?) };
    TensorType::new(DType::Bool, [side, side])?;
    Ok((x, shape, side, n.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub fn depth_to_space(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [batch, depth, height, width], side, together) = blocks(b, n)?;
    let channels = depth / (side * side);
    let (split, order) = match together {
        true => ([batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let split = b.reshape(x, &split)?;
    let moved = b.transpose(split, &order)?;
    b.reshape(moved, &[batch, channels, height * side, width * side])
}

pub fn space_to_depth(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [batch, channels, height, width], side, together) = blocks(b, n)?;
    let split = b.reshape(x, &[batch, channels, height / side, side, width / side, side])?;
    let moved = b.transpose(split, if together { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    b.reshape(moved, &[batch, channels * side * side, height / side, width / side])
}
