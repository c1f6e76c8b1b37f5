//! Matrix products and convolutions of quantized integers. Their sums are exact, and are scaled afterwards.

use super::{Quantization, along, centred, converted, dynamic, single};
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::Node;
use crate::import::onnx::ops::pointwise::scaled;
use crate::import::onnx::ops::window;
use crate::ir::{BinaryOp, Builder, DType, Value};

/// Integer `codes` less their zero point, as `i32`.
fn integers(b: &mut Builder, codes: Value, zero: Option<Value>) -> Result<Value> {
    ensure!(b.ty(codes)?.dtype.is_int(), "it takes integers, not {}", b.ty(codes)?);
    centred(b, codes, zero)
}

/// A scale or a zero point of a left matrix, of which a list has one for each row.
fn of_rows(b: &mut Builder, parameter: Value) -> Result<Value> {
    match b.ty(parameter)? {
        ty if ty.elements() == 1 => single(b, parameter),
        ty if ty.rank() == 1 => b.keep_axes(parameter, &[1]),
        _ => Ok(parameter),
    }
}

/// The same for a right matrix, where a list is for the columns.
fn of_columns(b: &mut Builder, parameter: Value) -> Result<Value> {
    if b.ty(parameter)?.elements() == 1 { single(b, parameter) } else { Ok(parameter) }
}

/// The product of two matrices, each with its zero point.
fn matmul(b: &mut Builder, left: (Value, Option<Value>), right: (Value, Option<Value>)) -> Result<Value> {
    let zeros =
        (left.1.map(|zero| of_rows(b, zero)).transpose()?, right.1.map(|zero| of_columns(b, zero)).transpose()?);
    let (left, right) = (integers(b, left.0, zeros.0)?, integers(b, right.0, zeros.1)?);
    b.matmul(left, right)
}

/// What one step of such a product stands for.
fn unit(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let left = of_rows(b, left).and_then(|scale| converted(b, scale, DType::F32))?;
    let right = of_columns(b, right).and_then(|scale| converted(b, scale, DType::F32))?;
    b.mul(left, right)
}

/// Integer `sums` times `unit`, which may not widen them.
fn times(b: &mut Builder, sums: Value, unit: Value) -> Result<Value> {
    let (sums, unit) = (b.cast(sums, DType::F32)?, b.broadcast(unit, &b.shape(sums)?)?);
    b.mul(sums, unit)
}

/// The codes for `sums` of which each step stands for `unit`. The scales are combined first, as runtimes do.
fn requantized(b: &mut Builder, sums: Value, unit: Value, output: Quantization, default: DType) -> Result<Value> {
    let factor = converted(b, output.scale, DType::F32).and_then(|scale| b.div(unit, scale))?;
    let steps = times(b, sums, factor)?;
    output.round(b, steps, output.code_type(b, default)?)
}

pub fn matmul_integer(b: &mut Builder, n: &mut Node) -> Result<Value> {
    matmul(b, (n.input(0)?, n.optional(2)), (n.input(1)?, n.optional(3)))
}

pub fn linear_matmul(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let sums = matmul(b, (n.input(0)?, n.optional(2)), (n.input(3)?, n.optional(5)))?;
    let unit = unit(b, n.input(1)?, n.input(4)?)?;
    let zero = n.optional(7).map(|zero| of_rows(b, zero)).transpose()?;
    let output = Quantization { scale: of_rows(b, n.input(6)?)?, zero };
    requantized(b, sums, unit, output, b.ty(n.input(0)?)?.dtype)
}

/// `sums` times the product of two scales, plus a bias, in the type of the `right` scale.
fn to_float(b: &mut Builder, sums: Value, left: Value, right: Value, bias: Option<Value>) -> Result<Value> {
    let values = unit(b, left, right).and_then(|unit| times(b, sums, unit))?;
    let bias =
        bias.map(|bias| b.cast(bias, DType::F32).and_then(|bias| b.broadcast(bias, &b.shape(values)?))).transpose()?;
    b.with_optional(BinaryOp::Add, values, bias).and_then(|values| b.cast(values, b.ty(right)?.dtype))
}

pub fn matmul_integer_to_float(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let sums = matmul(b, (n.input(0)?, n.optional(4)), (n.input(1)?, n.optional(5)))?;
    to_float(b, sums, n.input(2)?, n.input(3)?, n.optional(6))
}

pub fn dynamic_quantize_matmul(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (codes, Quantization { scale, zero }) = dynamic(b, n.input(0)?)?;
    let sums = matmul(b, (codes, zero), (n.input(1)?, n.optional(3)))?;
    to_float(b, sums, scale, n.input(2)?, n.optional(4))
}

pub fn gemm(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let mut operand = |number: usize, flag: &str| {
        let (matrix, _) = n.ranked::<2>(b, number)?;
        if n.flag(flag, false)? { b.transpose(matrix, &[1, 0]) } else { Ok(matrix) }
    };
    let (left, right) = (operand(0, "transA")?, operand(3, "transB")?);
    let sums = matmul(b, (left, n.optional(2)), (right, n.optional(5)))?;
    let bias = n.optional(6).map(|bias| b.broadcast(bias, &b.shape(sums)?)).transpose()?;
    let sums = b.with_optional(BinaryOp::Add, sums, bias)?;
    let scale = scaled(b, n.input(1)?, n.float("alpha", 1.0)?)?;
    let unit = unit(b, scale, n.input(4)?)?;
    match n.optional(7) {
        Some(_) => {
            let output = Quantization::by_tensor(b, n, 7, 8)?;
            requantized(b, sums, unit, output, b.ty(left)?.dtype)
        }
        None => times(b, sums, unit),
    }
}

/// The convolution of an image with filters, each with its zero point. Padding stands for 0.
fn conv(
    b: &mut Builder,
    n: &mut Node,
    image: (Value, Option<Value>),
    filters: (Value, Option<Value>),
    bias: Option<Value>,
) -> Result<Value> {
    let shape = b.shape(filters.0)?;
    let zeros = (
        image.1.map(|zero| single(b, zero)).transpose()?,
        filters.1.map(|zero| along(b, zero, &shape, 0)).transpose()?,
    );
    let (image, filters) = (integers(b, image.0, zeros.0)?, integers(b, filters.0, zeros.1)?);
    n.with_inputs([Some(image), Some(filters)].into_iter().chain(bias.map(Some)), |n| window::conv(b, n))
}

pub fn conv_integer(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (image, filters) = ((n.input(0)?, n.optional(2)), (n.input(1)?, n.optional(3)));
    conv(b, n, image, filters, None)
}

pub fn linear_conv(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (filters, bias) = ((n.input(3)?, n.optional(5)), n.optional(8));
    with_channels_first(b, n, n.input(0)?, |b, n, x| {
        let sums = conv(b, n, (x, n.optional(2)), filters, bias)?;
        let (image, filters) = (single(b, n.input(1)?)?, along(b, n.input(4)?, &b.shape(sums)?, 1)?);
        let (unit, output) = (unit(b, image, filters)?, Quantization::by_tensor(b, n, 6, 7)?);
        requantized(b, sums, unit, output, b.ty(x)?.dtype)
    })
}

/// `compute` of the image `x`, which has its channels last if ONNX Runtime's attribute says so. Then so has the result.
pub fn with_channels_first(
    b: &mut Builder,
    n: &mut Node,
    x: Value,
    compute: impl FnOnce(&mut Builder, &mut Node, Value) -> Result<Value>,
) -> Result<Value> {
    let rank = b.ty(x)?.rank();
    if !n.flag("channels_last", false)? || rank < 3 {
        return compute(b, n, x);
    }
    let result = b.move_axis(x, rank - 1, 1).and_then(|x| compute(b, n, x))?;
    b.move_axis(result, 1, rank - 1)
}
