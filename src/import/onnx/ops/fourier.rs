//! The discrete Fourier transform along the last axis, as matrix products.
//!
//! A short transform is a product with a table. A longer one is split into two factors' transforms
//! (Cooley and Tukey), and one of a large prime length becomes a convolution (Bluestein). So the work
//! per element stays within a few tables' widths at any length.

use std::f64::consts::TAU;

use crate::Result;
use crate::error::bail;
use crate::ir::{Builder, DType, Scalar, Tensor, TensorType, UnaryOp, Value};

/// Up to this length one product is as fast as two smaller ones with the passes between them.
const MAX_DIRECT: usize = 512;
/// The longest transform. Its tables have an entry for each element.
const MAX_LENGTH: usize = 1 << 22;

/// A complex tensor as two real ones. A real signal has no imaginary part.
#[derive(Clone, Copy)]
pub struct Complex {
    pub real: Value,
    pub imaginary: Option<Value>,
}

impl Complex {
    /// The same linear operation on both parts.
    pub fn map(self, b: &mut Builder, operation: impl Fn(&mut Builder, Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { real: operation(b, self.real)?, imaginary: self.imaginary.map(|x| operation(b, x)).transpose()? })
    }

    pub fn conjugate(self, b: &mut Builder) -> Result<Self> {
        Ok(Self { imaginary: self.imaginary.map(|x| b.unary(UnaryOp::Neg, x)).transpose()?, ..self })
    }

    /// The complex product, where `times` is that of real tensors.
    fn product(
        self,
        b: &mut Builder,
        other: Self,
        times: fn(&mut Builder, Value, Value) -> Result<Value>,
    ) -> Result<Self> {
        let mut result = other.map(b, |b, part| times(b, self.real, part))?;
        if let Some(own) = self.imaginary {
            let turned = other.map(b, |b, part| times(b, own, part))?;
            result.real = turned.imaginary.map_or(Ok(result.real), |both| b.sub(result.real, both))?;
            result.imaginary = Some(result.imaginary.map_or(Ok(turned.real), |part| b.add(part, turned.real))?);
        }
        Ok(result)
    }
}

/// `exp(−2πi × turns(position) / period)` throughout `shape`.
fn roots(
    b: &mut Builder,
    dtype: DType,
    shape: &[usize],
    period: usize,
    turns: impl Fn(usize) -> usize,
) -> Result<Complex> {
    let mut table = |function: fn(f64) -> f64| {
        let entry = |at| {
            let turns = turns(at) % period;
            let value = function(-TAU * turns as f64 / period as f64);
            // At the quarter turns the value is exactly −1, 0 or 1.
            Scalar::from_f64(dtype, if (4 * turns).is_multiple_of(period) { value.round() } else { value })
        };
        b.weight(Tensor::from_fn(TensorType::new(dtype, shape)?, entry)?)
    };
    Ok(Complex { real: table(libm::cos)?, imaginary: Some(table(libm::sin)?) })
}

/// The first `bins` of the transform of `x`. The inverse is the conjugate of that of the conjugate, over the length.
pub fn transform(b: &mut Builder, x: Complex, bins: usize) -> Result<Complex> {
    let mut shape = b.shape(x.real)?;
    let length = shape.pop().unwrap_or(1);
    if length > MAX_LENGTH {
        bail!(Limit, "a transform of {length} elements is over the limit of {MAX_LENGTH}");
    }
    let rows = x.map(b, |b, part| b.reshape(part, &[shape.iter().product(), length]))?;
    shape.push(bins);
    of_rows(b, rows, bins)?.map(b, |b, part| b.reshape(part, &shape))
}

/// Each level of the recursion takes about the square root of the length, so there are at most four.
fn of_rows(b: &mut Builder, x: Complex, bins: usize) -> Result<Complex> {
    let TensorType { dtype, shape, .. } = b.ty(x.real)?.clone();
    let (rows, length) = (shape[0], shape[1]);
    if length <= MAX_DIRECT {
        let table = roots(b, dtype, &[length, bins], length, |at| (at / bins) * (at % bins))?;
        return x.product(b, table, Builder::matmul);
    }
    let whole = match (2..=length.isqrt()).rfind(|&factor| length.is_multiple_of(factor)) {
        Some(factor) => {
            // Element `i × other + j` goes to bin `k + factor × l`, by a transform over `i` and then one over `j`.
            let other = length / factor;
            let turn = |b: &mut Builder, x: Complex, [first, second]: [usize; 2], shape: [usize; 2]| {
                x.map(b, |b, part| {
                    let split = b.reshape(part, &[rows, first, second])?;
                    b.move_axis(split, 1, 2).and_then(|moved| b.reshape(moved, &shape))
                })
            };
            let columns = turn(b, x, [factor, other], [rows * other, factor])?;
            let inner = of_rows(b, columns, factor)?.map(b, |b, part| b.reshape(part, &[rows, other, factor]))?;
            let twiddles = roots(b, dtype, &[other, factor], length, |at| (at / factor) * (at % factor))?;
            let inner = inner.product(b, twiddles, Builder::mul)?;
            let lines = turn(b, inner, [other, factor], [rows * factor, other])?;
            let outer = of_rows(b, lines, other)?;
            turn(b, outer, [factor, other], [rows, length])?
        }
        None => by_convolution(b, x)?,
    };
    whole.map(b, |b, part| b.slice(part, 1, 0, bins, 1))
}

/// As `2jk = j² + k² − (k − j)²`, the transform is a convolution with a chirp, which may be done at any longer length.
fn by_convolution(b: &mut Builder, x: Complex) -> Result<Complex> {
    let TensorType { dtype, shape, .. } = b.ty(x.real)?.clone();
    let (length, padded) = (shape[1], (2 * shape[1]).next_power_of_two());
    let chirp = roots(b, dtype, &[length], 2 * length, |at| at * at)?;
    let kernel = roots(b, dtype, &[1, padded], 2 * length, |at| at.min(padded - at).pow(2))?.conjugate(b)?;
    let edges = [(0, 0), (0, padded - length)];
    let signal =
        x.product(b, chirp, Builder::mul)?.map(b, |b, part| b.pad(part, &edges, Scalar::from_int(dtype, 0)))?;
    let (signal, kernel) = (of_rows(b, signal, padded)?, of_rows(b, kernel, padded)?);
    let spectrum = signal.product(b, kernel, Builder::mul)?.conjugate(b)?;
    let convolved = of_rows(b, spectrum, length)?.conjugate(b)?;
    convolved.product(b, chirp, Builder::mul)?.map(b, |b, part| super::pointwise::scaled(b, part, 1.0 / padded as f64))
}
