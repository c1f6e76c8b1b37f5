//! Compound operators, as [`Builder`] methods that expand to the primitives. The text format and
//! ONNX share them, so the optimizer meets each in one form.
//!
//! An expansion of several steps works on `f16` in `f32`, and rounds once.

mod axes;
mod einsum;
mod iterate;
mod window;

pub(crate) use iterate::Step;
pub(crate) use window::Sweep;
pub use window::Window;

use super::sizes::too_intricate;
use super::{BinaryOp, Builder, DType, ReduceOp, Size, UnaryOp, Value};
use crate::Result;
use crate::error::ensure;

impl Builder {
    /// `a > b`.
    pub fn gt(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Lt, b, a)
    }

    /// `a ≥ b`.
    pub fn ge(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Le, b, a)
    }

    /// `a ≠ b`, which holds where either is NaN.
    pub fn ne(&mut self, a: Value, b: Value) -> Result<Value> {
        let equal = self.binary(BinaryOp::Eq, a, b)?;
        self.unary(UnaryOp::Not, equal)
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.with_number(BinaryOp::Max, x, 0.0)
    }

    /// `1 / (1 + exp(−x))`.
    pub fn sigmoid(&mut self, x: Value) -> Result<Value> {
        self.widened(x, |b, x| {
            let negated = b.unary(UnaryOp::Neg, x)?;
            let decay = b.unary(UnaryOp::Exp, negated)?;
            let (total, one) = (b.with_number(BinaryOp::Add, decay, 1.0)?, b.number_like(x, 1.0)?);
            b.div(one, total)
        })
    }

    /// `x × sigmoid(x)`.
    pub fn silu(&mut self, x: Value) -> Result<Value> {
        self.widened(x, |b, x| {
            let gate = b.sigmoid(x)?;
            b.mul(x, gate)
        })
    }

    /// `x × (1 + erf(x / √2)) / 2`.
    pub fn gelu(&mut self, x: Value) -> Result<Value> {
        self.widened(x, |b, x| {
            let scaled = b.with_number(BinaryOp::Mul, x, std::f64::consts::FRAC_1_SQRT_2)?;
            let curve = b.unary(UnaryOp::Erf, scaled)?;
            b.gated(x, curve)
        })
    }

    /// The approximation of [`Builder::gelu`] through `tanh`.
    pub fn gelu_tanh(&mut self, x: Value) -> Result<Value> {
        self.widened(x, |b, x| {
            let square = b.mul(x, x)?;
            let cube = b.mul(square, x)?;
            let bend = b.with_number(BinaryOp::Mul, cube, 0.044715)?;
            let bent = b.add(x, bend)?;
            let scaled = b.with_number(BinaryOp::Mul, bent, std::f64::consts::FRAC_2_PI.sqrt())?;
            let curve = b.unary(UnaryOp::Tanh, scaled)?;
            b.gated(x, curve)
        })
    }

    /// `x × (1 + curve) / 2`.
    fn gated(&mut self, x: Value, curve: Value) -> Result<Value> {
        let gate = self.with_number(BinaryOp::Add, curve, 1.0)?;
        let product = self.mul(x, gate)?;
        self.with_number(BinaryOp::Mul, product, 0.5)
    }

    /// The mean over `axes`, which are dropped. That of integers rounds towards zero.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let dtype = self.ty(x)?.dtype;
        let wide = match dtype {
            DType::F16 | DType::BF16 => DType::F32,
            DType::I8 | DType::I16 | DType::I32 | DType::U8 | DType::U16 | DType::U32 => DType::I64,
            _ => dtype,
        };
        let x = self.cast(x, wide)?;
        let total = self.reduce(ReduceOp::Sum, x, axes)?;
        let shape = self.sizes(x)?;
        let count = Size::of_all(axes.iter().map(|&axis| &shape[axis])).ok_or_else(too_intricate)?;
        let count = match count.fixed() {
            Some(count) => self.scalar(wide, count as f64)?,
            None => self.size_value(&count).and_then(|count| self.cast(count, wide))?,
        };
        let mean = self.div(total, count)?;
        self.cast(mean, dtype)
    }

    /// `exp(x − max) / Σ exp(x − max)` along `axis`.
    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.widened(x, |b, x| {
            let (_, powers, total) = b.exponentials(x, &[axis])?;
            b.div(powers, total)
        })
    }

    /// `x − max − log Σ exp(x − max)` along `axis`.
    pub fn log_softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.widened(x, |b, x| {
            let (shifted, _, total) = b.exponentials(x, &[axis])?;
            let log = b.unary(UnaryOp::Log, total)?;
            b.sub(shifted, log)
        })
    }

    /// `x − max`, its exponential, and the sum of that with `axes` kept.
    fn exponentials(&mut self, x: Value, axes: &[usize]) -> Result<(Value, Value, Value)> {
        let peak = self.reduce(ReduceOp::Max, x, axes)?;
        let peak = self.keep_axes(peak, axes)?;
        let shifted = self.sub(x, peak)?;
        let powers = self.unary(UnaryOp::Exp, shifted)?;
        let total = self.reduce(ReduceOp::Sum, powers, axes)?;
        Ok((shifted, powers, self.keep_axes(total, axes)?))
    }

    /// `(x − mean) / √(variance + epsilon)` over `axes`, without a scale or a bias.
    pub fn layer_norm(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        self.widened(x, |b, x| {
            let mean = b.kept_mean(x, axes)?;
            let centred = b.sub(x, mean)?;
            b.rms_norm(centred, axes, epsilon)
        })
    }

    /// `x / √(mean(x²) + epsilon)` over `axes`, without a scale.
    pub fn rms_norm(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        self.widened(x, |b, x| {
            let root = b.root_mean_square(x, axes, epsilon)?;
            b.div(x, root)
        })
    }

    /// `√(mean(x²) + epsilon)` with `axes` kept.
    pub(crate) fn root_mean_square(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        let squares = self.mul(x, x)?;
        let mean = self.kept_mean(squares, axes)?;
        let safe = self.with_number(BinaryOp::Add, mean, epsilon)?;
        self.unary(UnaryOp::Sqrt, safe)
    }

    /// The mean with `axes` kept.
    pub(crate) fn kept_mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let mean = self.mean(x, axes)?;
        self.keep_axes(mean, axes)
    }

    /// `x` with axes of extent 1 inserted, to lie at `axes` of the result.
    pub(crate) fn keep_axes(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let (mut shape, mut sorted) = (self.sizes(x)?, axes.to_vec());
        sorted.sort_unstable();
        ensure!(sorted.is_sorted_by(|a, b| a < b), "the axes {axes:?} are not distinct");
        for axis in sorted {
            ensure!(axis <= shape.len(), "axis {axis} is out of range");
            shape.insert(axis, 1.into());
        }
        self.sized_reshape(x, &shape)
    }

    /// A number of rank 0 with the element type of `x`.
    pub(crate) fn number_like(&mut self, x: Value, number: f64) -> Result<Value> {
        self.scalar(self.ty(x)?.dtype, number)
    }

    /// `x op number`.
    pub(crate) fn with_number(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
        let number = self.number_like(x, number)?;
        self.binary(op, x, number)
    }

    /// `yes` where `condition` holds, and `number` elsewhere.
    pub(crate) fn select_or(&mut self, condition: Value, yes: Value, number: f64) -> Result<Value> {
        let number = self.number_like(yes, number)?;
        self.select(condition, yes, number)
    }

    /// `x` put through each operation in turn, with a number as its right operand.
    pub(crate) fn with_numbers(&mut self, x: Value, steps: &[(BinaryOp, f64)]) -> Result<Value> {
        steps.iter().try_fold(x, |x, &(op, number)| self.with_number(op, x, number))
    }

    /// `x` held to the range from `low` to `high`.
    pub(crate) fn clamp(&mut self, x: Value, low: f64, high: f64) -> Result<Value> {
        self.with_numbers(x, &[(BinaryOp::Max, low), (BinaryOp::Min, high)])
    }

    /// `x op other`, or `x` itself where there is no other.
    pub(crate) fn with_optional(&mut self, op: BinaryOp, x: Value, other: Option<Value>) -> Result<Value> {
        other.map_or(Ok(x), |other| self.binary(op, x, other))
    }

    /// `x`, as `f32` if it is a float of 16 bits.
    pub(crate) fn widen(&mut self, x: Value) -> Result<Value> {
        if self.ty(x)?.dtype.is_half() { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// `compute` of the [widened](Self::widen) `x`, in the element type of `x`.
    pub(crate) fn widened(
        &mut self,
        x: Value,
        compute: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (dtype, wide) = (self.ty(x)?.dtype, self.widen(x)?);
        let result = compute(self, wide)?;
        self.cast(result, dtype)
    }
}
