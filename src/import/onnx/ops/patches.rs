//! The rarer operators on windows: `LpPool`, the two that put windows back into an image, and `CausalConvWithState`.

use super::index::indices;
use super::reduce;
use super::slice::reframe;
use super::window::{pool_kernel, stated, window};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{BinaryOp, Builder, ReduceOp, Scalar, TensorType, UnaryOp, Value, Window};

/// The norm of the attribute `p` over `axes`.
fn norm(b: &mut Builder, n: &Node, x: Value, axes: &[usize]) -> Result<Value> {
    n.since(2)?;
    match n.count("p", Some(2))? {
        1 => reduce::l1(b, x, axes),
        2 => reduce::l2(b, x, axes),
        p => b.widened(x, |b, x| {
            let powers = b.unary(UnaryOp::Abs, x).and_then(|size| b.with_number(BinaryOp::Pow, size, p as f64))?;
            let total = b.reduce(ReduceOp::Sum, powers, axes)?;
            b.with_number(BinaryOp::Pow, total, 1.0 / p as f64)
        }),
    }
}

pub fn global_lp_pool(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = Vec::from_iter(2..b.ty(x)?.rank());
    norm(b, n, x, &axes).and_then(|norms| b.keep_axes(norms, &axes))
}

pub fn lp_pool(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, kernel) = (n.input(0)?, pool_kernel(n)?);
    let ty = b.ty(x)?.clone();
    let sweeps = window(b, n, x, &kernel, n.flag("ceil_mode", false)?)?.sweeps(&ty.shape, &kernel)?;
    let windows = b.windows(x, &sweeps, Scalar::from_int(ty.dtype, 0))?;
    norm(b, n, windows, &Vec::from_iter(ty.rank()..ty.rank() + kernel.len()))
}

pub fn max_unpool(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, places, kernel) = (n.input(0)?, indices(b, n, 1)?, pool_kernel(n)?);
    let (mut ty, (window, _)) = (b.ty(x)?.clone(), stated(n, kernel.len())?);
    ensure!(ty.rank() == kernel.len() + 2, "a window of {kernel:?} does not fit {ty}");
    if let Some(given) = n.optional_ints(b, 2)? {
        ensure!(given.len() == ty.rank(), "the shape {given:?} does not fit {ty}");
        ty.shape = node::sizes(&given, "an extent")?;
    } else {
        for (axis, extent) in ty.shape[2..].iter_mut().enumerate() {
            let reach = extent.saturating_sub(1).saturating_mul(window.strides[axis]).saturating_add(kernel[axis]);
            *extent = reach.saturating_sub(window.pads[axis].0 + window.pads[axis].1);
        }
    }
    let blank = b.full(Scalar::from_int(ty.dtype, 0), &[TensorType::new(ty.dtype, &ty.shape[..])?.elements()])?;
    b.update(blank, places, x, 0, None).and_then(|filled| b.reshape(filled, &ty.shape))
}

/// Each element of each window is added where the window took it from, in an image that has the padding too.
pub fn col2im(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [batch, depth, count]) = n.ranked::<3>(b, 0)?;
    let (image, kernel) =
        (node::sizes(&n.decided_ints(b, 1)?, "an extent")?, node::sizes(&n.decided_ints(b, 2)?, "an extent")?);
    let (dtype, rank) = (b.ty(x)?.dtype, kernel.len());
    let (window, taps) = (stated(n, rank)?.0, TensorType::new(dtype, &kernel[..])?.elements());
    ensure!(image.len() == rank && taps > 0, "blocks of {kernel:?} do not fit an image of {image:?}");
    let padded = image.iter().zip(&window.pads).map(|(extent, pads)| extent.saturating_add(pads.0 + pads.1));
    let padded = TensorType::new(dtype, Vec::from_iter([1, 1].into_iter().chain(padded)))?;
    let sweeps = Window { pads: Vec::new(), ..window.clone() }.sweeps(&padded.shape, &kernel)?;
    let fits = depth.is_multiple_of(taps) && count == sweeps.iter().map(|sweep| sweep.positions).product::<usize>();
    ensure!(fits, "{} does not hold the blocks of {kernel:?} of an image of {image:?}", b.ty(x)?);
    let places = b.iota(padded.elements()).and_then(|places| b.reshape(places, &padded.shape))?;
    let places =
        b.windows(places, &sweeps, Scalar::from_int(dtype, 0)).and_then(|places| b.reshape(places, &[count, taps]))?;
    let (places, blocks) = (b.move_axis(places, 0, 1)?, b.reshape(x, &[batch, depth / taps, taps, count])?);
    let blocks = b.widen(blocks)?;
    let zero = Scalar::from_int(b.ty(blocks)?.dtype, 0);
    let blank = b.full(zero, &[batch, depth / taps, padded.elements()])?;
    let sums = b.update(blank, places, blocks, 2, Some(ReduceOp::Sum))?;
    let sums = b.reshape(sums, &[&[batch, depth / taps], &padded.shape[2..]].concat())?;
    let cuts = Vec::from_iter(
        [(0, 0); 2].into_iter().chain(window.pads.iter().map(|pads| (-(pads.0 as i64), -(pads.1 as i64)))),
    );
    reframe(b, sums, &cuts, zero).and_then(|result| b.cast(result, dtype))
}

pub fn causal_conv(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let ((x, [batch, channels, length]), (filters, [.., taps])) = (n.ranked::<3>(b, 0)?, n.ranked::<3>(b, 1)?);
    let (dtype, dilation) = (b.ty(x)?.dtype, n.count("dilation", Some(1))?);
    let Some(history) = taps.checked_sub(1).map(|gaps| gaps.saturating_mul(dilation)) else {
        bail!(Invalid, "its filters are empty");
    };
    let whole = match n.shaped(b, 3, dtype, &[batch, channels, history])? {
        Some(past) => b.concat(&[past, x], 2)?,
        None => b.pad(x, &[(0, 0), (0, 0), (history, 0)], Scalar::from_int(dtype, 0))?,
    };
    let window = Window { groups: channels.max(1), dilations: vec![dilation], ..Window::default() };
    let activated = n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let result = b.widened(whole, |b, whole| {
        let (filters, bias) = (b.widen(filters)?, n.optional(2).map(|bias| b.widen(bias)).transpose()?);
        let sums = b.conv(whole, filters, bias, &window)?;
        if activated { b.silu(sums) } else { Ok(sums) }
    })?;
    Ok(vec![result, b.slice(whole, 2, length, history, 1)?])
}
