//! The quantized operators, as casts and arithmetic.
//!
//! A dequantized tensor is always `cast f32 (i32 − zero point) × scale`, which is the form that the rules know.
//! The operators that are defined on integers contract `i32`s, so their sums are exact.

mod blocks;
mod microsoft;
mod packed;
mod products;

pub use microsoft::expansion as microsoft;

use super::Expansion;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::small::Small;
use crate::ir::BinaryOp::{Add, Div, Eq, Max, Min, Sub};
use crate::ir::{Builder, DType, NodeKind, Op, ReduceOp, UnaryOp, Value};

/// The standard operators.
pub fn expansion(name: &str) -> Option<Expansion> {
    use Expansion::{Many, One};
    Some(match name {
        "ConvInteger" => One(products::conv_integer),
        "DequantizeLinear" => One(dequantize_linear),
        "DequantizePacked" => One(packed::dequantize),
        "DynamicQuantizeLinear" => Many(|b, n| {
            let (codes, Quantization { scale, zero }) = dynamic(b, n.input(0)?)?;
            Ok([codes, scale].into_iter().chain(zero).collect())
        }),
        "MatMulInteger" => One(products::matmul_integer),
        "QLinearConv" => One(products::linear_conv),
        "QLinearMatMul" => One(products::linear_matmul),
        "QuantizeLinear" => One(quantize_linear),
        _ => return None,
    })
}

/// What the codes of a tensor stand for. Both broadcast to its shape.
#[derive(Clone, Copy)]
struct Quantization {
    scale: Value,
    zero: Option<Value>,
}

impl Quantization {
    /// One scale and one zero point for a whole tensor, from the inputs with these numbers.
    fn by_tensor(b: &mut Builder, n: &Node, scale: usize, zero: usize) -> Result<Self> {
        let zero = n.optional(zero).map(|zero| single(b, zero)).transpose()?;
        Ok(Self { scale: single(b, n.input(scale)?)?, zero })
    }

    /// Inputs 1 and 2, spread over `shape` as the attributes `axis` and `block_size` say.
    fn stated(b: &mut Builder, n: &Node, shape: &[usize]) -> Result<Self> {
        let (axis, block) =
            (n.int("axis")?.unwrap_or(1), node::sizes(&[n.int("block_size")?.unwrap_or(0)], "a block")?[0]);
        let mut spread = |parameter: Value| match b.ty(parameter)?.elements() {
            1 => single(b, parameter),
            _ if block == 0 => along(b, parameter, shape, node::axis(axis, shape.len())?),
            _ => by_blocks(b, parameter, shape, node::axis(axis, shape.len())?, block),
        };
        Ok(Self { scale: spread(n.input(1)?)?, zero: n.optional(2).map(spread).transpose()? })
    }

    /// The values of `codes`, as `f32`.
    fn dequantize(self, b: &mut Builder, codes: Value) -> Result<Value> {
        let (steps, scale) = (centred(b, codes, self.zero)?, converted(b, self.scale, DType::F32)?);
        b.cast(steps, DType::F32).and_then(|steps| b.mul(steps, scale))
    }

    /// The codes of type `to` that are nearest to `x`.
    fn quantize(self, b: &mut Builder, x: Value, to: DType) -> Result<Value> {
        let (x, scale) = (b.cast(x, DType::F32)?, converted(b, self.scale, DType::F32)?);
        b.div(x, scale).and_then(|steps| self.round(b, steps, to))
    }

    /// The codes of type `to` that are the nearest to so many `steps` from the zero point. The cast saturates.
    fn round(self, b: &mut Builder, steps: Value, to: DType) -> Result<Value> {
        ensure!(to.is_int() && to.size() <= 4, "it quantizes to integers of up to 32 bits, not {to}");
        ensure!(self.code_type(b, to)? == to, "the zero point is {}, but the result is {to}", self.code_type(b, to)?);
        let whole = b.unary(UnaryOp::Round, steps).and_then(|whole| b.cast(whole, DType::F32))?;
        let zero =
            self.zero.filter(|&zero| !is_zero(b, zero)).map(|zero| converted(b, zero, DType::F32)).transpose()?;
        b.with_optional(Add, whole, zero).and_then(|codes| b.cast(codes, to))
    }

    /// The type of the zero point, and so of the codes; without one, the `default`.
    fn code_type(self, b: &Builder, default: DType) -> Result<DType> {
        self.zero.map_or(Ok(default), |zero| Ok(b.ty(zero)?.dtype))
    }
}

fn is_zero(b: &Builder, x: Value) -> bool {
    matches!(b.program().node(x).kind, NodeKind::Op(Op::Literal(value, _)) if value.bits() == 0)
}

/// `x` cast beneath any view, so that a scale is converted once and not for each element that shares it.
fn converted(b: &mut Builder, x: Value, to: DType) -> Result<Value> {
    let node = b.program().node(x).clone();
    match node.kind {
        NodeKind::Op(Op::Literal(value, shape)) => b.full(value.cast(to), &shape),
        NodeKind::Op(Op::View(map)) => b.cast(node.args[0], to).and_then(|source| b.view(source, map)),
        _ => b.cast(x, to),
    }
}

/// `codes` less their zero point: as `i32` if they are integers, and otherwise as `f32`.
fn centred(b: &mut Builder, codes: Value, zero: Option<Value>) -> Result<Value> {
    let ty = b.ty(codes)?.clone();
    ensure!(ty.dtype != DType::Bool && ty.dtype.size() <= 4, "it takes quantized codes, not {ty}");
    let wide = if ty.dtype.is_int() { DType::I32 } else { DType::F32 };
    let codes = b.cast(codes, wide)?;
    let Some(zero) = zero else { return Ok(codes) };
    ensure!(b.ty(zero)?.dtype == ty.dtype, "the zero point {} is not of the type of {ty}", b.ty(zero)?);
    let zero = converted(b, zero, wide).and_then(|zero| b.broadcast(zero, &ty.shape))?;
    if is_zero(b, zero) { Ok(codes) } else { b.sub(codes, zero) }
}

fn single(b: &mut Builder, parameter: Value) -> Result<Value> {
    ensure!(b.ty(parameter)?.elements() == 1, "it takes one scale and zero point here, not {}", b.ty(parameter)?);
    b.reshape(parameter, &[])
}

/// A scale or a zero point for all of a tensor of `shape`, or for each place along its `axis`.
fn along(b: &mut Builder, parameter: Value, shape: &[usize], axis: usize) -> Result<Value> {
    let ty = b.ty(parameter)?.clone();
    if ty.elements() == 1 {
        return single(b, parameter);
    }
    ensure!(
        shape.get(axis).is_some_and(|&n| ty.shape == [n]),
        "the scales or zero points {ty} do not fit axis {axis} of {shape:?}"
    );
    b.keep_axes(parameter, &Vec::from_iter(1..shape.len() - axis))
}

/// The same for each `block` of places along the axis. The last block may be short.
fn by_blocks(b: &mut Builder, parameter: Value, shape: &[usize], axis: usize, block: usize) -> Result<Value> {
    let (ty, mut wanted) = (b.ty(parameter)?, shape.to_vec());
    wanted[axis] = shape[axis].div_ceil(block);
    ensure!(ty.shape == wanted, "blocks of {block} in {shape:?} take scales and zero points of {wanted:?}, not {ty}");
    b.repeat_each(parameter, axis, block.min(shape[axis]), shape[axis])
}

/// The attribute `name` as an element type, for which 0 means none.
fn type_attribute(n: &Node, name: &str) -> Result<Option<DType>> {
    if n.int(name)? == Some(0) { Ok(None) } else { n.dtype(name) }
}

fn dequantize_linear(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let codes = n.input(0)?;
    let quantization = Quantization::stated(b, n, &b.shape(codes)?)?;
    let to = type_attribute(n, "output_dtype")?.unwrap_or(b.ty(quantization.scale)?.dtype);
    ensure!(to.is_float(), "it gives floats, not {to}");
    quantization.dequantize(b, codes).and_then(|values| b.cast(values, to))
}

/// The opset from which a quotient is rounded to the type of the scale. Before it, runtimes divide in `f32`.
const STATED_PRECISION: i64 = 23;

fn quantize_linear(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, saturates) = (n.input(0)?, n.flag("saturate", true)?);
    let quantization = Quantization::stated(b, n, &b.shape(x)?)?;
    let own = Some(b.ty(quantization.scale)?.dtype).filter(|own| own.is_float() && n.opset >= STATED_PRECISION);
    let precision = type_attribute(n, "precision")?.or(own).unwrap_or(DType::F32);
    ensure!(precision.is_float(), "it divides floats, not {precision}");
    let (x, scale) = (b.cast(x, precision)?, converted(b, quantization.scale, precision)?);
    let steps = b.div(x, scale)?;

    let stated = n.int("output_dtype")?.filter(|&code| code != 0);
    let small = stated.map_or(n.small(2), Small::of);
    ensure!(quantization.zero.is_none() || small == n.small(2), "`output_dtype` is not the type of the zero point");
    match small {
        Some(small @ Small::Int { bits, signed }) => {
            let (codes, count) = (quantization.round(b, steps, small.held_as())?, f64::from(1 << bits));
            let least = if signed { -count / 2.0 } else { 0.0 };
            b.clamp(codes, least, least + count - 1.0)
        }
        Some(small) => {
            let zero = quantization.zero.map(|zero| converted(b, zero, DType::F32)).transpose()?;
            let shifted = b.cast(steps, DType::F32).and_then(|steps| b.with_optional(Add, steps, zero))?;
            small.convert(b, shifted, saturates)
        }
        None => {
            let to = type_attribute(n, "output_dtype")?.unwrap_or(quantization.code_type(b, DType::U8)?);
            quantization.round(b, steps, to)
        }
    }
}

/// `x` as `u8` codes, which span its values and 0.
fn dynamic(b: &mut Builder, x: Value) -> Result<(Value, Quantization)> {
    if !b.ty(x)?.dtype.is_float() {
        bail!(Invalid, "it takes floats, not {}", b.ty(x)?);
    }
    let (x, axes) = (b.cast(x, DType::F32)?, Vec::from_iter(0..b.ty(x)?.rank()));
    let least = b.reduce(ReduceOp::Min, x, &axes).and_then(|least| b.with_number(Min, least, 0.0))?;
    let most = b.reduce(ReduceOp::Max, x, &axes).and_then(|most| b.with_number(Max, most, 0.0))?;
    let span = b.binary(Sub, most, least)?;
    let (is_flat, step, one) =
        (b.with_number(Eq, span, 0.0)?, b.with_number(Div, span, 255.0)?, b.number_like(x, 1.0)?);
    let scale = b.select(is_flat, one, step)?;
    let below = b.unary(UnaryOp::Neg, least)?;
    let zero = Quantization { scale, zero: None }.quantize(b, below, DType::U8)?;
    let quantization = Quantization { scale, zero: Some(zero) };
    Ok((quantization.quantize(b, x, DType::U8)?, quantization))
}

/// What is left of `x` after dynamic quantization.
pub fn through_bytes(b: &mut Builder, x: Value) -> Result<Value> {
    let (codes, quantization) = dynamic(b, x)?;
    quantization.dequantize(b, codes)
}
