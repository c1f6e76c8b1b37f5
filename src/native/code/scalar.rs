//! Operations on one element, with the reference engine's meaning and none of C's undefined behaviour.
//!
//! Operands are names or literals. A `bool` is 0 or 1. A 16-bit float is computed as an `f32`, and rounded after
//! each operation. Integers wrap, so their arithmetic is done in `u64`.

use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

/// The C type of an element in memory.
pub(super) fn stored_type(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::U8,
        DType::F16 | DType::BF16 => DType::U16,
        _ => dtype,
    }
}

/// The C type that it is computed in.
pub(super) fn computed_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { stored_type(dtype) }
}

pub(super) fn literal(value: Scalar) -> String {
    let (x, t) = (value.to_f64(), computed_type(value.dtype()));
    match t {
        _ if !t.is_float() => format!("(({t}){:#x}u)", value.bits()),
        _ if x.is_nan() => format!("(({t})NAN)"),
        _ if x.is_infinite() => format!("(({t}){}INFINITY)", if x < 0.0 { "-" } else { "" }),
        DType::F32 => format!("({:e}f)", x as f32),
        _ => format!("({x:e})"),
    }
}

/// A function of `f32` vectors on one element, so that an element's value does not depend on its lane.
fn through_vector(function: &str, arguments: &[&str]) -> String {
    let vectors = Vec::from_iter(arguments.iter().map(|argument| format!("splat_f32_v({argument})")));
    format!("{function}_f32_v({})[0]", vectors.join(", "))
}

fn rounded(expression: String, dtype: DType) -> String {
    if dtype.is_half() { through_vector(&format!("as_{dtype}"), &[&expression]) } else { expression }
}

/// The value of an `element` of memory.
pub(super) fn loaded(element: String, dtype: DType) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("from_{dtype}(splat_u16_v({element}))[0]"),
        DType::Bool => format!("{element} != 0"),
        _ => element,
    }
}

/// `value` as an element of memory.
pub(super) fn stored(value: &str, dtype: DType) -> String {
    if dtype.is_half() { format!("to_{dtype}(splat_f32_v({value}))[0]") } else { value.into() }
}

/// Whether `math.h` has `op` for vectors of `f32`.
pub(super) fn has_vector_function(op: UnaryOp) -> bool {
    use UnaryOp::{Abs, Ceil, Cos, Erf, Exp, Floor, Log, Log1p, Round, Sin, Sqrt, Tanh};
    matches!(op, Abs | Floor | Ceil | Round | Sqrt | Exp | Log | Log1p | Sin | Cos | Tanh | Erf)
}

pub(super) fn unary(op: UnaryOp, dtype: DType, x: &str) -> String {
    let t = computed_type(dtype);
    let suffix = if t == DType::F32 { "f" } else { "" };
    match op {
        UnaryOp::IsNan => format!("{x} != {x}"),
        UnaryOp::Not if dtype == DType::Bool => format!("!{x}"),
        UnaryOp::Not => format!("({t})~{x}"),
        UnaryOp::Neg if t.is_float() => format!("-{x}"),
        UnaryOp::Neg => format!("({t})-(u64){x}"),
        UnaryOp::Abs if t.is_float() => format!("fabs{suffix}({x})"),
        UnaryOp::Abs if t.is_signed_int() => format!("({t})({x} < 0 ? -(u64){x} : (u64){x})"),
        UnaryOp::Abs => x.into(),
        UnaryOp::Sign => format!("({t})({x} > 0 ? 1 : {x} < 0 ? -1 : {x})"),
        UnaryOp::Round => format!("rint{suffix}({x})"),
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Sqrt => rounded(format!("{op}{suffix}({x})"), dtype),
        _ if t == DType::F32 && has_vector_function(op) => rounded(through_vector(op.name(), &[x]), dtype),
        _ => rounded(format!("{op}{suffix}({x})"), dtype),
    }
}

/// The C operator of `op`, if it has one that means the same for every operand.
pub(super) fn operator(op: BinaryOp) -> Option<&'static str> {
    Some(match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::And => "&",
        BinaryOp::Or => "|",
        BinaryOp::Xor => "^",
        BinaryOp::Eq => "==",
        BinaryOp::Lt => "<",
        BinaryOp::Le => "<=",
        _ => return None,
    })
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
    use BinaryOp::{Div, Eq, Le, Lt, Max, Min, Pow, Rem, Shl, Shr};
    let (t, bits) = (computed_type(dtype), 8 * dtype.size());
    let (float, signed, symbol) = (t.is_float(), t.is_signed_int(), operator(op).unwrap_or_default());
    match op {
        Eq | Lt | Le => format!("{a} {symbol} {b}"),
        Max | Min => {
            let or_nan = if float { format!(" || {a} != {a}") } else { String::new() };
            format!("{a} {} {b}{or_nan} ? {a} : {b}", if op == Max { ">" } else { "<" })
        }
        Div if float => rounded(format!("{a} / {b}"), dtype),
        Rem if float => format!("fmod{}({a}, {b})", if t == DType::F32 { "f" } else { "" }),
        Pow if t == DType::F32 => rounded(through_vector("pow", &[a, b]), dtype),
        Pow if float => format!("pow({a}, {b})"),
        _ if float => rounded(format!("{a} {symbol} {b}"), dtype),
        // The least integer over −1 traps, so neither that nor 0 reaches the division.
        Div if signed => format!("({t})({b} == 0 ? 0 : {b} == -1 ? -(u64){a} : (u64)({a} / {b}))"),
        Rem if signed => format!("({t})({b} == 0 || {b} == -1 ? 0 : {a} % {b})"),
        Div | Rem => format!("({t})({b} == 0 ? 0 : {a} {} {b})", if op == Div { "/" } else { "%" }),
        Pow if signed => format!("({t})({b} >= 0 ? power({a}, {b}) : {a} == 1 || {a} == -1 ? power({a}, {b} & 1) : 0)"),
        Pow => format!("({t})power({a}, {b})"),
        Shr if signed => format!("({t})({a} >> ((u64){b} < {bits} ? {b} : {}))", bits - 1),
        Shl | Shr => {
            format!("({t})((u64){b} < {bits} ? (u64){a} {} ({b} & 63) : 0)", if op == Shl { "<<" } else { ">>" })
        }
        _ => format!("({t})((u64){a} {symbol} (u64){b})"),
    }
}

pub(super) fn cast(x: &str, from: DType, to: DType) -> String {
    let t = computed_type(to);
    if to == DType::Bool {
        return format!("{x} != 0");
    }
    if !from.is_float() || to.is_float() {
        return rounded(format!("({t}){x}"), to);
    }
    let (least, most) = to.int_range();
    let [low, high] = [least, most + 1].map(|bound| literal(Scalar::from_f64(computed_type(from), bound as f64)));
    let [least, most] = [least, most].map(|value| literal(Scalar::from_int(to, value)));
    format!("({t})({x} != {x} ? 0 : {x} <= {low} ? {least} : {x} >= {high} ? {most} : ({t}){x})")
}
