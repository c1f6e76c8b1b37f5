//! Scalar operations, with the reference engine's meaning where Futhark's own differs.
//!
//! An `f16` or a `bf16` is computed as an `f32` and rounded after each operation, because Futhark's CPU back
//! ends would keep the extra precision.

use super::Library;
use super::math::{self, Function};
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

/// Rounds to the nearest `f16`, ties to even, by adding a number whose last place is the result's.
pub(super) const ROUND_TO_HALF: &str = "\
def eggja_half (x: f32) : f32 =
  let size = f32.abs x
  let shift = f32.from_bits (u32.max (f32.to_bits size & 0x7f800000) 0x38800000 + 0x06800000)
  let rounded = if size >= 65520 then f32.inf else (size + shift) - shift
  in if f32.isnan x then x else f32.from_bits (f32.to_bits rounded | (f32.to_bits x & 0x80000000))
";

/// Futhark has no `bf16`, so its arrays hold the bits.
pub(super) const BF16: &str = "\
type bf16 = u16
def from_bf16 (x: bf16) : f32 = f32.from_bits (u32.u16 x << 16)
def to_bf16 (x: f32) : bf16 =
  let bits = f32.to_bits x
  in if f32.isnan x then 0x7fc0 else u16.u32 ((bits + 0x7fff + (bits >> 16 & 1)) >> 16)
";

/// The type that values of `dtype` are computed in.
pub(super) fn computed(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// `value`, in the type that it is computed in.
pub(super) fn literal(value: Scalar) -> String {
    let (value, dtype) = (value.cast(computed(value.dtype())), computed(value.dtype()));
    let x = value.to_f64();
    match dtype {
        DType::Bool => value.to_string(),
        _ if x.is_nan() => format!("{dtype}.nan"),
        _ if x.is_infinite() => format!("{dtype}.{}", if x > 0.0 { "highest" } else { "lowest" }),
        // Futhark takes 0 and −0 for one constant, and so any two expressions that differ only in that.
        _ if x == 0.0 && x.is_sign_negative() => format!("({dtype}.from_bits (opaque {:#x}))", value.bits()),
        _ if x < 0.0 => format!("({value}{dtype})"),
        _ => format!("{value}{dtype}"),
    }
}

/// `value` as an element of an array.
pub(super) fn element(value: Scalar) -> String {
    stored(&literal(value), value.dtype())
}

/// A computed value as an element of an array of `dtype`.
pub(super) fn stored(value: &str, dtype: DType) -> String {
    if dtype.is_half() { format!("({}{value})", narrowing(dtype)) } else { value.into() }
}

/// What goes before a computed value to make it an element of an array of `dtype`.
pub(super) fn narrowing(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "f16.f32 ",
        DType::BF16 => "to_bf16 ",
        _ => "",
    }
}

/// An element of an array of `dtype` as a computed value.
pub(super) fn loaded(element: &str, dtype: DType) -> String {
    match dtype {
        DType::F16 => format!("(f32.f16 {element})"),
        DType::BF16 => format!("(from_bf16 {element})"),
        _ => element.into(),
    }
}

impl Library {
    fn rounded(&mut self, expression: String, dtype: DType) -> String {
        self.half |= dtype == DType::F16;
        self.bf16 |= dtype == DType::BF16;
        match dtype {
            DType::F16 => format!("eggja_half ({expression})"),
            DType::BF16 => format!("from_bf16 (to_bf16 ({expression}))"),
            _ => expression,
        }
    }

    /// The name of a vectorizable function, if the target takes those for this type.
    fn vectorized(&mut self, function: Option<Function>, dtype: DType) -> Option<&'static str> {
        let function = function
            .filter(|&function| self.vectorize && dtype == DType::F32 && !(self.exact && function == Function::Sqrt))?;
        self.math.insert(function);
        Some(function.name())
    }

    pub(super) fn unary(&mut self, op: UnaryOp, dtype: DType, x: &str) -> String {
        let t = computed(dtype);
        let expression = match op {
            UnaryOp::IsNan => return format!("{t}.isnan {x}"),
            UnaryOp::Not => format!("!{x}"),
            UnaryOp::Neg if t.is_float() => {
                return format!("{t}.from_bits ({t}.to_bits {x} ^ {:#x})", 1u64 << (8 * t.size() - 1));
            }
            UnaryOp::Neg => format!("0 - {x}"),
            UnaryOp::Abs if !t.is_float() && !t.is_signed_int() => x.into(),
            UnaryOp::Sign => format!("if {x} > 0 then 1 else if {x} < 0 then 0 - 1 else {x}"),
            _ => match self.vectorized(math::unary(op), t) {
                Some(function) => format!("{function} {x}"),
                None => format!("{t}.{op} {x}"),
            },
        };
        self.rounded(expression, dtype)
    }

    pub(super) fn binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
        use BinaryOp::{Add, And, Div, Eq, Le, Lt, Max, Min, Mul, Or, Pow, Rem, Shl, Shr, Sub, Xor};
        let (t, bits) = (computed(dtype), 8 * dtype.size());
        let (float, signed, boolean) = (t.is_float(), t.is_signed_int(), t == DType::Bool);
        let expression = match op {
            Eq => return format!("{a} == {b}"),
            Lt if boolean => return format!("!{a} && {b}"),
            Le if boolean => return format!("!{a} || {b}"),
            Lt => return format!("{a} < {b}"),
            Le => return format!("{a} <= {b}"),
            And | Min if boolean => format!("{a} && {b}"),
            Or | Max if boolean => format!("{a} || {b}"),
            Xor if boolean => format!("{a} != {b}"),
            Max | Min if float => {
                let beats = if op == Max { ">" } else { "<" };
                return format!("if {a} {beats} {b} || {t}.isnan {a} then {a} else {b}");
            }
            Max | Min => format!("{t}.{op} {a} {b}"),
            Add => format!("{a} + {b}"),
            Sub => format!("{a} - {b}"),
            Mul => format!("{a} * {b}"),
            And => format!("{a} & {b}"),
            Or => format!("{a} | {b}"),
            Xor => format!("{a} ^ {b}"),
            Div if float => format!("{a} / {b}"),
            Rem if float => format!("{a} % {b}"),
            // The least integer over −1 traps in C, so neither that nor 0 reaches the division.
            Div if signed => format!(
                "if {b} == 0 then 0 else if {b} == -1 then 0 - {a} else {a} // (if {b} == 0 || {b} == -1 then 1 else {b})"
            ),
            Rem if signed => format!("{a} %% (if {b} == 0 || {b} == -1 then 1 else {b})"),
            Div => format!("if {b} == 0 then 0 else {a} / {t}.max {b} 1"),
            Rem => format!("{a} % {t}.max {b} 1"),
            Pow if float => match self.vectorized(Some(Function::Pow), t) {
                Some(function) => format!("{function} {a} {b}"),
                None => format!("{a} ** {b}"),
            },
            Pow => {
                let exponent = if signed { format!("if {b} < 0 then {b} & 1 else {b}") } else { b.into() };
                let power = format!(
                    "(loop (p, x, n) = (1{t}, {a}, {exponent}) while n != 0 do (if (n & 1) == 1 then p * x else p, x * x, n >> 1)).0"
                );
                if signed { format!("if {b} < 0 && {a} != 1 && {a} != -1 then 0 else {power}") } else { power }
            }
            Shr if signed => format!("{a} >> (if {b} < 0 || {b} >= {bits} then {} else {b})", bits - 1),
            Shl | Shr => format!(
                "if {b} < 0 || {b} >= {bits} then 0 else {a} {} ({b} & {})",
                if op == Shl { "<<" } else { ">>" },
                bits - 1
            ),
        };
        self.rounded(expression, dtype)
    }

    pub(super) fn cast(&mut self, x: &str, from: DType, to: DType) -> String {
        let t = computed(to);
        let expression = match (from.is_float(), t.is_float()) {
            _ if from == t => x.into(),
            _ if t == DType::Bool => format!("{x} != 0"),
            (true, false) => {
                let bound = |value: i128| literal(Scalar::from_f64(from, value as f64));
                let (least, above) = (bound(t.int_range().0), bound(t.int_range().1 + 1));
                // Futhark's C goes through the signed type of the same width, which has only half the values.
                let inside = match t {
                    DType::U64 => {
                        format!("if {x} < 0x1.0p63 then u64.{from} {x} else u64.{from} ({x} - 0x1.0p63) + (1 << 63)")
                    }
                    DType::U32 => format!("u32.i64 (i64.{from} {x})"),
                    DType::U8 | DType::U16 => format!("{t}.i32 (i32.{from} {x})"),
                    _ => format!("{t}.{from} {x}"),
                };
                format!(
                    "if {from}.isnan {x} then 0 else if {x} <= {least} then {t}.lowest else if {x} >= {above} then {t}.highest else {inside}"
                )
            }
            // Futhark would extend a signed integer with zeros on the way to an unsigned one.
            (false, false) if from.is_signed_int() && !t.is_signed_int() => format!("{t}.i64 (i64.{from} {x})"),
            _ => format!("{t}.{from} {x}"),
        };
        self.rounded(expression, to)
    }
}

/// Whether the later `(value, position)` takes over from the best so far, as an expression.
pub(super) fn takes_over(max: bool, last: bool, dtype: DType, later: &str, best: &str) -> String {
    let (low, high) = if max { (best, later) } else { (later, best) };
    let better = match (dtype, last) {
        (DType::Bool, false) => format!("(!{low} && {high})"),
        (DType::Bool, true) => format!("(!{low} || {high})"),
        _ => format!("{low} {} {high}", if last { "<=" } else { "<" }),
    };
    let t = computed(dtype);
    match (dtype.is_float(), last) {
        (false, _) => better,
        (true, true) => format!("{t}.isnan {later} || {better}"),
        (true, false) => format!("({t}.isnan {later} && !({t}.isnan {best})) || {better}"),
    }
}
