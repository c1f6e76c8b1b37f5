//! Operations on whole vectors, where there is a form better than doing each lane on its own.

use super::scalar::{computed_type, has_vector_function, operator};
use crate::ir::{BinaryOp, DType, UnaryOp};

/// The vector types of a lane loop, which all have the same number of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Family {
    pub lanes: usize,
    /// Whether a register is filled by 64-bit elements, and not by 32-bit ones.
    pub wide: bool,
}

/// A vector operand, and its value if it is a constant.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub name: &'a str,
    pub constant: Option<f64>,
}

impl Family {
    pub fn suffix(self) -> char {
        if self.wide { 'w' } else { 'v' }
    }

    /// The vector of the C type `element`.
    pub fn of(self, element: DType) -> String {
        format!("{element}_{}", self.suffix())
    }

    /// The C type of the lanes of a computed vector. Truth values are masks.
    pub fn element(self, dtype: DType) -> DType {
        match dtype {
            DType::Bool if self.wide => DType::I64,
            DType::Bool => DType::I32,
            _ => computed_type(dtype),
        }
    }

    /// The type of a computed vector.
    pub fn ty(self, dtype: DType) -> String {
        self.of(self.element(dtype))
    }

    pub fn convert(self, x: &str, to: DType) -> String {
        format!("__builtin_convertvector({x}, {})", self.of(to))
    }

    /// The result of a comparison, as a mask.
    pub fn mask(self, comparison: &str) -> String {
        self.convert(comparison, self.element(DType::Bool))
    }

    pub fn splat(self, x: &str, dtype: DType) -> String {
        format!("splat_{}({}{x})", self.ty(dtype), if dtype == DType::Bool { "-" } else { "" })
    }

    pub fn select(self, dtype: DType, mask: &str, a: &str, b: &str) -> String {
        format!("select_{}({mask}, {a}, {b})", self.ty(dtype))
    }

    /// The `lanes` of `a` and then `b`, which are vectors of the C type `element`.
    pub fn shuffle(self, element: DType, a: &str, b: &str, lanes: impl Iterator<Item = usize>) -> String {
        let lanes = Vec::from_iter(lanes.map(|lane| lane.to_string())).join(", ");
        format!("SHUFFLE(i{}_{}, {a}, {b}, {lanes})", 8 * element.size(), self.suffix())
    }

    /// The value of a vector of `elements` of memory.
    pub fn loaded(self, elements: String, dtype: DType) -> String {
        match dtype {
            DType::F16 | DType::BF16 => format!("from_{dtype}({elements})"),
            DType::Bool => format!("{} != 0", self.convert(&elements, self.element(dtype))),
            _ => elements,
        }
    }

    /// `value` as a vector of elements of memory.
    pub fn stored(self, value: &str, dtype: DType) -> String {
        match dtype {
            DType::F16 | DType::BF16 => format!("to_{dtype}({value})"),
            DType::Bool => self.convert(&format!("{value} & 1"), DType::U8),
            _ => value.into(),
        }
    }

    /// Integer arithmetic that wraps.
    fn wrapping(self, dtype: DType, a: &str, symbol: &str, b: &str) -> String {
        let unsigned = format!("u{}_{}", 8 * dtype.size(), self.suffix());
        format!("({})(({unsigned}){a} {symbol} ({unsigned}){b})", self.ty(dtype))
    }

    pub fn unary(self, op: UnaryOp, dtype: DType, x: &str) -> Option<String> {
        Some(match op {
            UnaryOp::IsNan => self.mask(&format!("{x} != {x}")),
            UnaryOp::Not => format!("~{x}"),
            UnaryOp::Neg if dtype.is_float() => format!("-{x}"),
            UnaryOp::Neg => self.wrapping(dtype, "{0}", "-", x),
            _ if computed_type(dtype) == DType::F32 && has_vector_function(op) => {
                rounded(format!("{op}_f32_v({x})"), dtype)
            }
            _ => return None,
        })
    }

    pub fn binary(self, op: BinaryOp, dtype: DType, left: Operand<'_>, right: Operand<'_>) -> Option<String> {
        use BinaryOp::{And, Div, Eq, Le, Lt, Max, Min, Or, Pow, Rem, Shl, Shr, Xor};
        let (a, b, float, boolean) = (left.name, right.name, dtype.is_float(), dtype == DType::Bool);
        let single = computed_type(dtype) == DType::F32;
        Some(match op {
            Lt if boolean => format!("~{a} & {b}"),
            Le if boolean => format!("~{a} | {b}"),
            Min if boolean => format!("{a} & {b}"),
            Max if boolean => format!("{a} | {b}"),
            Eq | Lt | Le => self.mask(&format!("{a} {} {b}", operator(op)?)),
            And | Or | Xor => format!("{a} {} {b}", operator(op)?),
            Max | Min => {
                let (beats, loses, function) = if op == Max { (">", "<=", "greater") } else { ("<", ">=", "lesser") };
                let plain = match single {
                    true => format!("{function}_f32_v({a}, {b})"),
                    false => self.select(dtype, &self.mask(&format!("{a} {beats} {b}")), a, b),
                };
                // The plain form gives `b` where either is NaN.
                match (left.constant.filter(|a| !a.is_nan()), right.constant.filter(|b| !b.is_nan())) {
                    _ if !float => plain,
                    (Some(_), _) => plain,
                    // The operands may trade places, unless they are zeros of different signs.
                    (_, Some(constant)) if constant != 0.0 && single => format!("{function}_f32_v({b}, {a})"),
                    (_, Some(_)) => self.select(dtype, &self.mask(&format!("{a} {loses} {b}")), b, a),
                    _ => self.select(dtype, &self.mask(&format!("{a} != {a}")), a, &plain),
                }
            }
            Div if float => rounded(format!("{a} / {b}"), dtype),
            Pow if single => rounded(format!("pow_f32_v({a}, {b})"), dtype),
            _ if float => rounded(format!("{a} {} {b}", operator(op)?), dtype),
            _ if boolean => return None,
            // A compiler divides by a constant by multiplying. Only 0 and −1 can trap.
            Div | Rem if right.constant.is_some_and(|divisor| divisor != 0.0 && divisor != -1.0) => {
                format!("{a} {} {b}", if op == Div { "/" } else { "%" })
            }
            Shl | Shr => self.shift(op, dtype, a, b),
            _ => self.wrapping(dtype, a, operator(op)?, b),
        })
    }

    /// `a` shifted by `count`. One that is negative, or at least the width, shifts every bit out.
    fn shift(self, op: BinaryOp, dtype: DType, a: &str, count: &str) -> String {
        let last = 8 * dtype.size() - 1;
        let (fits, number) =
            (self.mask(&format!("({count} & {last}) == {count}")), |x: usize| self.splat(&x.to_string(), dtype));
        if op == BinaryOp::Shr && dtype.is_signed_int() {
            return format!("{a} >> {}", self.select(dtype, &fits, count, &number(last)));
        }
        let shifted =
            self.wrapping(dtype, a, if op == BinaryOp::Shl { "<<" } else { ">>" }, &format!("({count} & {last})"));
        self.select(dtype, &fits, &shifted, &number(0))
    }

    pub fn cast(self, x: &str, from: DType, to: DType) -> Option<String> {
        Some(match (from, to) {
            (_, DType::Bool) => self.mask(&format!("{x} != 0")),
            (DType::Bool, _) => self.convert(&format!("{x} & 1"), self.element(to)),
            // That must saturate.
            _ if from.is_float() && !to.is_float() => {
                if self.wide || computed_type(from) != DType::F32 || !(to.size() <= 2 || to == DType::I32) {
                    return None;
                }
                self.convert(&format!("saturated_{to}({x})"), to)
            }
            _ if from.is_int() && from.size() < 4 && to.size() > from.size() && !self.wide => {
                rounded(self.convert(&format!("from_{from}({x})"), self.element(to)), to)
            }
            _ => rounded(self.convert(x, self.element(to)), to),
        })
    }
}

fn rounded(expression: String, dtype: DType) -> String {
    if dtype.is_half() { format!("as_{dtype}_f32_v({expression})") } else { expression }
}
