//! `DFT`, `STFT`, their windows, and `MelWeightMatrix`.

use std::f64::consts::TAU;

use super::fourier::{Complex, transform};
use super::index::MAX_LISTED;
use super::pointwise::scaled;
use super::slice::reframe;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{BinaryOp, Builder, DType, Scalar, Tensor, TensorType, Value};

/// The most elements of a matrix of mel filters.
const MAX_MEL_ELEMENTS: usize = 1 << 24;

/// The first input, whose last axis holds a real part and perhaps an imaginary one.
fn signal(b: &mut Builder, x: Value) -> Result<Complex> {
    let ty = b.ty(x)?.clone();
    let fits = ty.dtype.is_float() && ty.rank() >= 2 && matches!(ty.shape[ty.rank() - 1], 1 | 2);
    ensure!(fits, "it takes floats with a last axis of 1 or 2, not {ty}");
    let parts = b.widen(x).and_then(|x| b.unstack(x, ty.rank() - 1))?;
    Ok(Complex { real: parts[0], imaginary: parts.get(1).copied() })
}

/// The parts side by side on a new last axis, in the type of the node's first input.
fn joined(b: &mut Builder, n: &Node, x: Complex) -> Result<Value> {
    let parts = Vec::from_iter([x.real].into_iter().chain(x.imaginary));
    let whole = b.stack(&parts, b.ty(x.real)?.rank())?;
    b.cast(whole, b.ty(n.input(0)?)?.dtype)
}

/// `x` cut, or padded with zeros, to `length` along its last axis.
fn fitted(b: &mut Builder, x: Value, length: usize) -> Result<Value> {
    let ty = b.ty(x)?.clone();
    let mut edges = vec![(0, 0); ty.rank()];
    edges[ty.rank() - 1].1 = length as i64 - ty.shape[ty.rank() - 1] as i64;
    reframe(b, x, &edges, Scalar::from_int(ty.dtype, 0))
}

pub fn dft(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = signal(b, n.input(0)?)?;
    let (shape, inverse, onesided) = (b.shape(x.real)?, n.flag("inverse", false)?, n.flag("onesided", false)?);
    let given =
        if n.opset < 20 { vec![n.int("axis")?.unwrap_or(1)] } else { n.optional_ints(b, 2)?.unwrap_or(vec![-2]) };
    let [axis] = node::axes(&given, shape.len() + 1)?[..] else { bail!(Invalid, "it takes exactly one axis") };
    let last = shape.len() - 1;
    ensure!(axis <= last, "it cannot transform along the axis of the real and imaginary parts");
    let length = match n.optional(1) {
        Some(_) => n.decided_size(b, 1)?,
        None if inverse && onesided => 2 * shape[axis].saturating_sub(1),
        None => shape[axis],
    };
    ensure!(length > 0, "the transform's length must be positive");
    let (mut x, half) = (x.map(b, |b, part| b.move_axis(part, axis, last))?, length / 2 + 1);
    let result = if inverse {
        if onesided {
            // Each bin but the first and the middle one also stands for its mirror image, whose real part is equal.
            let dtype = b.ty(x.real)?.dtype;
            x = x.map(b, |b, part| fitted(b, part, half))?;
            let share = |bin: usize| Scalar::from_int(dtype, if bin == 0 || 2 * bin == length { 1 } else { 2 });
            let shares = table(b, dtype, half, share)?;
            x = x.map(b, |b, part| b.mul(part, shares))?;
        }
        let x = x.map(b, |b, part| fitted(b, part, length))?.conjugate(b)?;
        let whole = transform(b, x, length)?.conjugate(b)?.map(b, |b, part| scaled(b, part, 1.0 / length as f64))?;
        Complex { imaginary: whole.imaginary.filter(|_| !onesided), ..whole }
    } else {
        let x = x.map(b, |b, part| fitted(b, part, length))?;
        transform(b, x, if onesided { half } else { length })?
    };
    let result = result.map(b, |b, part| b.move_axis(part, last, axis))?;
    joined(b, n, result)
}

pub fn stft(b: &mut Builder, n: &mut Node) -> Result<Value> {
    // PyTorch's exporter leaves out the last axis of a real signal.
    let x = n.input(0)?;
    let x = if b.ty(x)?.rank() == 2 { b.keep_axes(x, &[2])? } else { x };
    let x = signal(b, x)?;
    let [batch, samples] = b.shape(x.real)?[..] else { bail!(Invalid, "it takes a signal of rank 3") };
    let length = match (n.optional(3), n.optional(2)) {
        (Some(_), _) => n.decided_size(b, 3)?,
        (None, Some(window)) => b.ty(window)?.elements(),
        (None, None) => samples,
    };
    let (step, window) = (n.decided_size(b, 1)?, n.shaped(b, 2, b.ty(x.real)?.dtype, &[length])?);
    ensure!(
        step > 0 && (1..=samples).contains(&length),
        "frames of {length}, {step} apart, do not fit {samples} samples"
    );
    let shape = [batch, (samples - length) / step + 1, length];
    let frames = x.map(b, |b, part| {
        let frames = b.strided(part, &shape, &[samples as i64, step as i64, 1], 0)?;
        b.with_optional(BinaryOp::Mul, frames, window)
    })?;
    let spectra = transform(b, frames, if n.flag("onesided", true)? { length / 2 + 1 } else { length })?;
    joined(b, n, spectra)
}

fn table(b: &mut Builder, dtype: DType, length: usize, entry: impl Fn(usize) -> Scalar) -> Result<Value> {
    if length > 4 * MAX_LISTED {
        bail!(Limit, "a table of {length} entries is over the limit of {}", 4 * MAX_LISTED);
    }
    b.weight(Tensor::from_fn(TensorType::new(dtype, [length])?, entry)?)
}

/// The window `Σ terms[k] × cos(k × angle)`, over one turn.
pub fn window(b: &mut Builder, n: &mut Node, terms: &[f64]) -> Result<Value> {
    let (length, dtype) = (n.decided_size(b, 0)?, n.dtype("output_datatype")?.unwrap_or(DType::F32));
    let period = length as f64 - if n.flag("periodic", true)? { 0.0 } else { 1.0 };
    let term = |at: usize, k: usize| terms[k] * libm::cos(TAU * (k * at) as f64 / period);
    table(b, dtype, length, |at| Scalar::from_f64(dtype, (0..terms.len()).map(|k| term(at, k)).sum()))
}

pub fn hamming_window(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (alpha, beta) =
        if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (n.float("alpha", 0.54)?, n.float("beta", 0.46)?) };
    window(b, n, &[alpha, -beta])
}

/// A triangle for each band, from the bin of the band below to that of the band above.
pub fn mel_weight_matrix(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (bands, length, rate) = (n.decided_size(b, 0)?, n.decided_size(b, 1)?, n.decided_size(b, 2)?);
    let ty = TensorType::new(n.dtype("output_datatype")?.unwrap_or(DType::F32), [length / 2 + 1, bands])?;
    if ty.elements() > MAX_MEL_ELEMENTS {
        bail!(Limit, "{ty} is over the limit of {MAX_MEL_ELEMENTS} elements");
    }
    let mut edges = Vec::new();
    for number in [3, 4] {
        let [hertz] = n.decided(b, number)?.to_f64()[..] else { bail!(Invalid, "an edge must be one number") };
        ensure!(
            rate > 0 && (0.0..=rate as f64 / 2.0).contains(&hertz),
            "{hertz} Hz is no edge at a sample rate of {rate}"
        );
        // The mel scale but for its factor, which would cancel.
        edges.push(libm::log1p(hertz / 700.0));
    }
    let step = (edges[1] - edges[0]) / (bands + 2) as f64;
    let bin = |point: usize| {
        ((length + 1) as f64 * 700.0 * libm::expm1(edges[0] + point as f64 * step) / rate as f64).floor()
    };
    let bins: Vec<f64> = (0..bands + 2).map(bin).collect();
    let entry = |at: usize| {
        let (row, band) = ((at / bands) as f64, at % bands);
        let (low, peak, high) = (bins[band], bins[band + 1], bins[band + 2]);
        let side = if row < peak { (row - low) / (peak - low) } else { (high - row) / (high - peak) };
        Scalar::from_f64(ty.dtype, if row == peak { 1.0 } else { side.max(0.0) })
    };
    b.weight(Tensor::from_fn(ty.clone(), entry)?)
}
