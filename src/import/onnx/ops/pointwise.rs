//! Pointwise operators that take more than one primitive: activations, casts, powers and remainders.

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::BinaryOp::{self, Add, And, Div, Eq, Lt, Max, Min, Mul, Or, Pow, Rem, Sub, Xor};
use crate::ir::{Builder, DType, UnaryOp, Value};

/// `compute` of `x` as a float wide enough for it, in the element type of `x`.
pub fn as_float(
    b: &mut Builder,
    x: Value,
    compute: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.ty(x)?.dtype;
    let float = if dtype.is_int() { b.cast(x, DType::F64)? } else { x };
    let result = b.widened(float, compute)?;
    b.cast(result, dtype)
}

/// `x × factor`, or `x` itself for a factor of 1.
pub fn scaled(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { b.with_number(Mul, x, factor) }
}

pub fn reciprocal(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.number_like(x, 1.0)?;
    b.div(one, x)
}

pub fn variadic(b: &mut Builder, n: &mut Node, op: BinaryOp) -> Result<Value> {
    n.inputs_from(1)?.into_iter().try_fold(n.input(0)?, |total, next| b.binary(op, total, next))
}

pub fn mean(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let rest = n.inputs_from(1)?;
    b.widened(n.input(0)?, |b, first| {
        let total = rest.iter().try_fold(first, |total, &next| b.widen(next).and_then(|next| b.add(total, next)))?;
        b.with_number(Div, total, (rest.len() + 1) as f64)
    })
}

/// Attributes of casts that bear only on 8-bit floats.
const FLOAT8_ATTRIBUTES: &[&str] = &["saturate", "round_mode"];

pub fn cast(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.allow(FLOAT8_ATTRIBUTES);
    let Some(to) = n.dtype("to")? else { bail!(Invalid, "the attribute `to` is missing") };
    b.cast(n.input(0)?, to)
}

pub fn cast_like(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.allow(FLOAT8_ATTRIBUTES);
    b.cast(n.input(0)?, b.ty(n.input(1)?)?.dtype)
}

pub fn bit_shift(b: &mut Builder, n: &mut Node) -> Result<Value> {
    ensure!(n.text("direction")?.is_some(), "the attribute `direction` is missing");
    let op = n.choice("direction", &[("LEFT", BinaryOp::Shl), ("RIGHT", BinaryOp::Shr)])?;
    b.binary(op, n.input(0)?, n.input(1)?)
}

pub fn pow(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (base, exponent) = (n.input(0)?, n.input(1)?);
    let (own, other) = (b.ty(base)?.dtype, b.ty(exponent)?.dtype);
    let common = match (own.is_float(), other.is_float()) {
        _ if own == other => own,
        (true, true) => own.max(other),
        (true, false) => own.max(DType::F32),
        (false, true) => DType::F64,
        (false, false) => DType::I64,
    };
    let (base, exponent) = (n.convert(b, base, common)?, n.convert(b, exponent, common)?);
    let power = b.binary(Pow, base, exponent)?;
    b.cast(power, own)
}

pub fn modulo(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, divisor) = (n.input(0)?, n.input(1)?);
    if n.flag("fmod", false)? { b.binary(Rem, x, divisor) } else { floored_remainder(b, x, divisor) }
}

/// The remainder that has the sign of the divisor.
pub fn floored_remainder(b: &mut Builder, x: Value, divisor: Value) -> Result<Value> {
    let (rest, dtype) = (b.binary(Rem, x, divisor)?, b.ty(x)?.dtype);
    if !dtype.is_float() && !dtype.is_signed_int() {
        return Ok(rest);
    }
    let (negative, downward) = (b.with_number(Lt, rest, 0.0)?, b.with_number(Lt, divisor, 0.0)?);
    let (opposed, shifted) = (b.binary(Xor, negative, downward)?, b.add(rest, divisor)?);
    let floored = b.select(opposed, shifted, rest)?;
    let (exact, mut zero) = (b.with_number(Eq, rest, 0.0)?, b.scalar(dtype, 0.0)?);
    if dtype.is_float() {
        let minus_zero = b.scalar(dtype, -0.0)?;
        zero = b.select(downward, minus_zero, zero)?;
    }
    b.select(exact, zero, floored)
}

pub fn clip(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let mut x = n.input(0)?;
    for (op, number, name, default) in [(Max, 1, "min", f32::MIN), (Min, 2, "max", f32::MAX)] {
        if n.opset < 11 {
            x = b.with_number(op, x, n.float(name, default)?)?;
        } else if let Some(bound) = n.optional(number) {
            let bound = b.reshape(bound, &[])?;
            x = b.binary(op, x, bound)?;
        }
    }
    Ok(x)
}

pub fn is_inf(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(b.ty(x)?.dtype.is_float(), "it takes floats, not {}", b.ty(x)?);
    let (high, low) = (b.with_number(Eq, x, f64::INFINITY)?, b.with_number(Eq, x, f64::NEG_INFINITY)?);
    match (n.flag("detect_positive", true)?, n.flag("detect_negative", true)?) {
        (true, true) => b.binary(Or, high, low),
        (true, false) => Ok(high),
        (false, true) => Ok(low),
        (false, false) => b.binary(And, high, low),
    }
}

pub fn dropout(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.since(7)?;
    let x = n.input(0)?;
    n.allow(if n.opset < 12 { &["ratio"] } else { &["seed"] });
    if n.opset >= 12 {
        let ratio = n.optional(1);
        let mut nonzero = |n: &mut Node, number| n.decided(b, number).map(|t| t.scalars().any(|x| x.to_f64() != 0.0));
        if n.optional(2).is_some() && nonzero(n, 2)? && (ratio.is_none() || nonzero(n, 1)?) {
            bail!(Unsupported, "`training_mode` is not supported; export the model for inference");
        }
    }
    let ty = b.ty(x)?.clone();
    let kept = b.scalar(if n.opset < 10 { ty.dtype } else { DType::Bool }, 1.0)?;
    Ok(vec![x, b.broadcast(kept, &ty.shape)?])
}

/// `x` where it is not negative, and `otherwise` where it is.
fn rectified(b: &mut Builder, x: Value, otherwise: Value) -> Result<Value> {
    let negative = b.with_number(Lt, x, 0.0)?;
    b.select(negative, otherwise, x)
}

/// `alpha × (exp(x) − 1)`.
fn saturating(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    let power = b.unary(UnaryOp::Exp, x)?;
    let less_one = b.with_number(Sub, power, 1.0)?;
    scaled(b, less_one, alpha)
}

pub fn leaky_relu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let leak = b.with_number(Mul, x, n.float("alpha", 0.01)?)?;
    rectified(b, x, leak)
}

pub fn prelu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.since(7)?;
    let x = n.input(0)?;
    let slope = b.broadcast(n.input(1)?, &b.shape(x)?)?;
    let leak = b.mul(x, slope)?;
    rectified(b, x, leak)
}

pub fn elu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let tail = saturating(b, x, n.float("alpha", 1.0)?)?;
        rectified(b, x, tail)
    })
}

pub fn selu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let tail = saturating(b, x, n.float("alpha", 1.673_263_2)?)?;
        let whole = rectified(b, x, tail)?;
        scaled(b, whole, n.float("gamma", 1.050_701)?)
    })
}

pub fn celu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let alpha = n.float("alpha", 1.0)?;
    b.widened(n.input(0)?, |b, x| {
        let stretched = b.with_number(Div, x, alpha)?;
        let tail = saturating(b, stretched, alpha)?;
        rectified(b, x, tail)
    })
}

pub fn thresholded_relu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let (threshold, zero) = (b.number_like(x, n.float("alpha", 1.0)?)?, b.number_like(x, 0.0)?);
        let above = b.gt(x, threshold)?;
        b.select(above, x, zero)
    })
}

pub fn shrink(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (bias, width) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    as_float(b, n.input(0)?, |b, x| {
        let (edge, zero) = (b.number_like(x, width)?, b.number_like(x, 0.0)?);
        let (below, above) = (b.with_number(Lt, x, -width)?, b.gt(x, edge)?);
        let (raised, lowered) = (b.with_number(Add, x, bias)?, b.with_number(Sub, x, bias)?);
        let upper = b.select(above, lowered, zero)?;
        b.select(below, raised, upper)
    })
}

/// `alpha × x + beta`, held to 0 to 1.
fn ramp(b: &mut Builder, x: Value, alpha: f64, beta: f64) -> Result<Value> {
    [(Mul, alpha), (Add, beta), (Min, 1.0), (Max, 0.0)].into_iter().try_fold(x, |x, (op, by)| b.with_number(op, x, by))
}

pub fn hard_sigmoid(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| ramp(b, x, n.float("alpha", 0.2)?, n.float("beta", 0.5)?))
}

pub fn hard_swish(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let gate = ramp(b, x, 1.0 / 6.0, 0.5)?;
        b.mul(x, gate)
    })
}

pub fn swish(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let steep = scaled(b, x, n.float("alpha", 1.0)?)?;
        let gate = b.sigmoid(steep)?;
        b.mul(x, gate)
    })
}

pub fn gelu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    if n.choice("approximate", &[("none", false), ("tanh", true)])? { b.gelu_tanh(x) } else { b.gelu(x) }
}

/// `max(x, 0) + log(1 + exp(−|x|))`, which cannot overflow.
pub fn softplus(b: &mut Builder, x: Value) -> Result<Value> {
    let steps = [UnaryOp::Abs, UnaryOp::Neg, UnaryOp::Exp, UnaryOp::Log1p];
    let (bend, line) = (steps.into_iter().try_fold(x, |x, op| b.unary(op, x))?, b.relu(x)?);
    b.add(line, bend)
}

pub fn mish(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let soft = softplus(b, x)?;
        let gate = b.unary(UnaryOp::Tanh, soft)?;
        b.mul(x, gate)
    })
}

pub fn softsign(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.widened(n.input(0)?, |b, x| {
        let size = b.unary(UnaryOp::Abs, x)?;
        let divisor = b.with_number(Add, size, 1.0)?;
        b.div(x, divisor)
    })
}
