//! Float elements as IEEE floats. SMT-LIB has one NaN, so equal terms are what the tier `exact` asks for.
//!
//! The reference engine computes in `f64` and rounds again, which for `+ − × ÷ sqrt` gives the same
//! bits as rounding once. Of the other functions little is assumed: a NaN gives a NaN, they are even or
//! odd as they should be, and `pow` is right at the exponents 0 and 1.

use super::super::formula::{Expr, Formula, Sort};
use super::{Parity, integers, parity};
use crate::authoring::check::tier::Format;
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

pub(super) fn sort(dtype: DType) -> Sort {
    let Format { exponent, significand } = Format::of(dtype);
    Sort::Float { exponent, significand }
}

/// The name of an SMT-LIB conversion to `dtype`.
fn conversion(name: &str, dtype: DType) -> String {
    let Format { exponent, significand } = Format::of(dtype);
    format!("(_ {name} {exponent} {significand})")
}

pub(super) fn literal(f: &Formula, value: Scalar) -> Expr {
    let dtype = value.dtype();
    f.term(sort(dtype), format!("({} (_ bv{} {}))", conversion("to_fp", dtype), value.bits(), 8 * dtype.size()), &[])
}

fn number(f: &Formula, dtype: DType, value: f64) -> Expr {
    literal(f, Scalar::from_f64(dtype, value))
}

fn is_nan(f: &Formula, a: Expr) -> Expr {
    f.term(Sort::Bool, "(fp.isNaN $0)", &[a])
}

pub(super) fn bits(f: &Formula, dtype: DType, a: Expr) -> Expr {
    let (nan, width) = (Scalar::from_f64(dtype, f64::NAN).bits(), integers::width(dtype));
    f.term(Sort::Bits(width), format!("(ite (fp.isNaN $0) (_ bv{nan} {width}) (fp.to_ieee_bv $0))"), &[a])
}

pub(super) fn unary(f: &Formula, op: UnaryOp, dtype: DType, a: Expr) -> Expr {
    let template = match op {
        UnaryOp::IsNan => return is_nan(f, a),
        UnaryOp::Neg => "(fp.neg $0)",
        UnaryOp::Abs => "(fp.abs $0)",
        UnaryOp::Sign => "(ite (or (fp.isNaN $0) (fp.isZero $0)) $0 (ite (fp.isNegative $0) (fp.neg $1) $1))",
        UnaryOp::Floor => "(fp.roundToIntegral RTN $0)",
        UnaryOp::Ceil => "(fp.roundToIntegral RTP $0)",
        UnaryOp::Round => "(fp.roundToIntegral RNE $0)",
        UnaryOp::Sqrt => "(fp.sqrt RNE $0)",
        _ => return function(f, op, dtype, a),
    };
    f.term(sort(dtype), template, &[a, number(f, dtype, 1.0)])
}

fn function(f: &Formula, op: UnaryOp, dtype: DType, a: Expr) -> Expr {
    let operand = if parity(op) == Parity::Neither { a } else { unary(f, UnaryOp::Abs, dtype, a) };
    let mut value = f.lookup(&format!("{dtype} {op}"), &[operand], sort(dtype));
    if parity(op) == Parity::Odd {
        value = f.term(sort(dtype), "(ite (fp.isNegative $0) (fp.neg $1) $1)", &[a, value]);
    }
    f.ite(is_nan(f, a), a, value)
}

pub(super) fn binary(f: &Formula, op: BinaryOp, dtype: DType, a: Expr, b: Expr) -> Expr {
    let unknown = || f.lookup(&format!("{dtype} {op}"), &[a, b], sort(dtype));
    let template = match op {
        BinaryOp::Eq => return f.term(Sort::Bool, "(fp.eq $0 $1)", &[a, b]),
        BinaryOp::Lt => return f.term(Sort::Bool, "(fp.lt $0 $1)", &[a, b]),
        BinaryOp::Le => return f.term(Sort::Bool, "(fp.leq $0 $1)", &[a, b]),
        BinaryOp::Add => "(fp.add RNE $0 $1)",
        BinaryOp::Sub => "(fp.sub RNE $0 $1)",
        BinaryOp::Mul => "(fp.mul RNE $0 $1)",
        BinaryOp::Div => "(fp.div RNE $0 $1)",
        BinaryOp::Max => "(ite (or (fp.gt $0 $1) (fp.isNaN $0)) $0 $1)",
        BinaryOp::Min => "(ite (or (fp.lt $0 $1) (fp.isNaN $0)) $0 $1)",
        BinaryOp::Pow => {
            let template = "(ite (fp.isZero $1) $2 (ite (= $1 $2) $0 $3))";
            return f.term(sort(dtype), template, &[a, b, number(f, dtype, 1.0), unknown()]);
        }
        _ => return unknown(),
    };
    f.term(sort(dtype), template, &[a, b])
}

/// A cast from or to a float, and neither from nor to `bool`.
pub(super) fn cast(f: &Formula, from: DType, to: DType, a: Expr) -> Expr {
    if to.is_half() && from != DType::F32 {
        // The engine rounds twice here.
        return cast(f, DType::F32, to, cast(f, from, DType::F32, a));
    } else if to.is_float() {
        let name = if from.is_float() || from.is_signed_int() { "to_fp" } else { "to_fp_unsigned" };
        return f.term(sort(to), format!("({} RNE $0)", conversion(name, to)), &[a]);
    }
    // Both limits are zero or powers of two, so they are exact, or infinite and as good.
    let (least, most) = to.int_range();
    let limits = [least, most + 1].map(|limit| number(f, from, limit as f64));
    let ends = [0, least, most].map(|value| integers::literal(f, Scalar::from_int(to, value)));
    let inside = format!("((_ fp.to_{}bv {}) RTZ $0)", if least < 0 { 's' } else { 'u' }, integers::width(to));
    let template = format!("(ite (fp.isNaN $0) $3 (ite (fp.leq $0 $1) $4 (ite (fp.geq $0 $2) $5 {inside})))");
    f.term(integers::sort(to), template, &[&[a][..], &limits, &ends].concat())
}

/// Integers in clauses have 128 bits.
pub(super) fn of_integer(f: &Formula, to: DType, value: Expr) -> Expr {
    f.term(sort(to), format!("({} RNE ((_ int2bv 128) $0))", conversion("to_fp", to)), &[value])
}

pub(super) fn normal_power_of_two(f: &Formula, dtype: DType) -> Expr {
    let Format { exponent, significand } = Format::of(dtype);
    let fields = [f.free(Sort::Bits(1)), f.free(Sort::Bits(exponent))];
    let power = f.term(sort(dtype), format!("(fp $0 $1 (_ bv0 {}))", significand - 1), &fields);
    f.assume(f.term(Sort::Bool, "(fp.isNormal $0)", &[power]));
    power
}

/// The template of the test whether a float's magnitude is a power of two.
pub(super) fn power_of_two(dtype: DType) -> String {
    let stored = Format::of(dtype).significand - 1;
    format!(
        "(let ((m ((_ extract {} 0) (fp.to_ieee_bv $0))) (zero (_ bv0 {stored})))
           (or (and (fp.isNormal $0) (= m zero))
               (and (fp.isSubnormal $0) (= (bvand m (bvsub m (_ bv1 {stored}))) zero))))",
        stored - 1
    )
}
