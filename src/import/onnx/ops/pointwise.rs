//! Pointwise operators that take more than one primitive: casts, powers, remainders and the like.

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::import::onnx::small::Small;
use crate::ir::BinaryOp::{self, Add, And, Div, Eq, Lt, Max, Min, Mul, Or, Pow, Rem, Sub, Xor};
use crate::ir::{Builder, DType, Scalar, UnaryOp, Value};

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

pub fn cast(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let Some(to) = n.dtype("to")? else { bail!(Invalid, "the attribute `to` is missing") };
    converted(b, n, to, n.int("to")?.and_then(Small::of))
}

pub fn cast_like(b: &mut Builder, n: &mut Node) -> Result<Value> {
    converted(b, n, b.ty(n.input(1)?)?.dtype, n.small(1))
}

/// The first input as `to`, which may stand for a `small` type.
fn converted(b: &mut Builder, n: &Node, to: DType, small: Option<Small>) -> Result<Value> {
    // It bears only on a type that nothing is converted to here.
    n.allow(&["round_mode"]);
    let (x, saturates) = (n.input(0)?, n.int("saturate")? != Some(0));
    match small {
        Some(small) => small.convert(b, x, saturates),
        None => b.cast(x, to),
    }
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
        (true, true) => own.at_least_f32().max(other.at_least_f32()),
        (true, false) => own.at_least_f32(),
        (false, true) => DType::F64,
        (false, false) => DType::I64,
    };
    let (wide_base, wide_exponent) = (n.convert(b, base, common)?, n.convert(b, exponent, common)?);
    let mut power = b.binary(Pow, wide_base, wide_exponent)?;
    let survives = |exponent: Scalar| exponent.cast(common).to_int() == exponent.to_int();
    let may_round = common.is_float() && other.is_int() && other.size() >= common.size();
    if may_round && !n.context.constant(b, exponent).is_some_and(|known| known.scalars().all(survives)) {
        // A large odd exponent rounds to an even float, which loses the sign.
        let parity = b.with_number(And, exponent, 1.0)?;
        let (odd, negative) = (b.cast(parity, DType::Bool)?, is_negative(b, wide_base)?);
        let (flips, size) = (b.binary(And, odd, negative)?, b.unary(UnaryOp::Abs, power)?);
        let flipped = b.unary(UnaryOp::Neg, size)?;
        power = b.select(flips, flipped, power)?;
    }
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

/// `exp(x) − 1`. Near 0, where that would cancel, it is `2t / (1 − t)` with `t = tanh(x / 2)`.
pub fn exp_minus_one(b: &mut Builder, x: Value) -> Result<Value> {
    let (power, half) = (b.unary(UnaryOp::Exp, x)?, b.with_number(Mul, x, 0.5)?);
    let (far, tangent) = (b.with_number(Sub, power, 1.0)?, b.unary(UnaryOp::Tanh, half)?);
    let (twice, rest) = (b.with_number(Mul, tangent, 2.0)?, complement(b, tangent)?);
    let (near, size) = (b.div(twice, rest)?, b.unary(UnaryOp::Abs, x)?);
    // Halving the smallest floats would round them, and there the function is `x` itself.
    let (tiny, small) = (b.with_number(Lt, size, f64::EPSILON)?, b.with_number(Lt, size, 1.0)?);
    let near = b.select(tiny, x, near)?;
    b.select(small, near, far)
}

/// `1 − x`.
pub fn complement(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.number_like(x, 1.0)?;
    b.sub(one, x)
}

/// Whether the float `x` is below 0, or is −0.
pub fn is_negative(b: &mut Builder, x: Value) -> Result<Value> {
    let inverse = reciprocal(b, x)?;
    let (own, other) = (b.with_number(Lt, x, 0.0)?, b.with_number(Lt, inverse, 0.0)?);
    b.binary(Or, own, other)
}
