//! Integer elements as bit-vectors.

use super::super::formula::{Expr, Formula, Sort};
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

pub(super) fn width(dtype: DType) -> u32 {
    8 * dtype.size() as u32
}

pub(super) fn sort(dtype: DType) -> Sort {
    Sort::Bits(width(dtype))
}

pub(super) fn literal(f: &Formula, value: Scalar) -> Expr {
    f.term(sort(value.dtype()), format!("(_ bv{} {})", value.bits(), width(value.dtype())), &[])
}

fn number(f: &Formula, dtype: DType, value: i128) -> Expr {
    literal(f, Scalar::from_int(dtype, value))
}

pub(super) fn unary(f: &Formula, op: UnaryOp, dtype: DType, a: Expr) -> Expr {
    let (zero, negated) = (number(f, dtype, 0), f.term(sort(dtype), "(bvneg $0)", &[a]));
    let negative = binary(f, BinaryOp::Lt, dtype, a, zero);
    match op {
        UnaryOp::Neg => negated,
        UnaryOp::Abs => f.ite(negative, negated, a),
        UnaryOp::Sign => f.ite(negative, number(f, dtype, -1), f.ite(f.equal(a, zero), zero, number(f, dtype, 1))),
        _ => f.term(sort(dtype), "(bvnot $0)", &[a]),
    }
}

pub(super) fn binary(f: &Formula, op: BinaryOp, dtype: DType, a: Expr, b: Expr) -> Expr {
    let by_sign = |signed, unsigned| if dtype.is_signed_int() { signed } else { unsigned };
    let less = |a, b| f.term(Sort::Bool, by_sign("(bvslt $0 $1)", "(bvult $0 $1)"), &[a, b]);
    let template = match op {
        BinaryOp::Eq => return f.equal(a, b),
        BinaryOp::Lt => return less(a, b),
        BinaryOp::Le => return f.not(less(b, a)),
        BinaryOp::Max => return f.ite(less(a, b), b, a),
        BinaryOp::Min => return f.ite(less(a, b), a, b),
        BinaryOp::Pow => return power(f, dtype, a, b, None),
        BinaryOp::Add => "(bvadd $0 $1)",
        BinaryOp::Sub => "(bvsub $0 $1)",
        BinaryOp::Mul => "(bvmul $0 $1)",
        BinaryOp::Div => by_sign("(ite (= $1 $2) $2 (bvsdiv $0 $1))", "(ite (= $1 $2) $2 (bvudiv $0 $1))"),
        BinaryOp::Rem => by_sign("(ite (= $1 $2) $2 (bvsrem $0 $1))", "(ite (= $1 $2) $2 (bvurem $0 $1))"),
        BinaryOp::And => "(bvand $0 $1)",
        BinaryOp::Or => "(bvor $0 $1)",
        BinaryOp::Xor => "(bvxor $0 $1)",
        // SMT-LIB reads a count as unsigned, so a negative one shifts every bit out, as it should.
        BinaryOp::Shl => "(bvshl $0 $1)",
        BinaryOp::Shr => by_sign("(bvashr $0 $1)", "(bvlshr $0 $1)"),
    };
    f.term(sort(dtype), template, &[a, b, number(f, dtype, 0)])
}

/// By squaring and multiplying. A negative exponent gives 0 unless the base is 1 or −1, whose powers
/// depend on the exponent's last bit alone. `known` is the exponent, if that is a literal.
pub(super) fn power(f: &Formula, dtype: DType, base: Expr, exponent: Expr, known: Option<i128>) -> Expr {
    let (zero, one) = (number(f, dtype, 0), number(f, dtype, 1));
    let has_bit = |bit: u32| match known {
        Some(known) => f.truth(known >> bit & 1 == 1),
        None => f.term(Sort::Bool, format!("(= ((_ extract {bit} {bit}) $0) #b1)"), &[exponent]),
    };
    let (mut result, mut square) = (one, base);
    for bit in 0..width(dtype) {
        result = f.ite(has_bit(bit), binary(f, BinaryOp::Mul, dtype, result, square), result);
        square = binary(f, BinaryOp::Mul, dtype, square, square);
    }
    let is_unit = f.or([f.equal(base, one), f.equal(base, number(f, dtype, -1))]);
    let reciprocal = f.ite(is_unit, f.ite(has_bit(0), base, one), zero);
    f.ite(f.and([f.truth(dtype.is_signed_int()), has_bit(width(dtype) - 1)]), reciprocal, result)
}

pub(super) fn cast(f: &Formula, from: DType, to: DType, a: Expr) -> Expr {
    let template = match width(to).checked_sub(width(from)) {
        None => format!("((_ extract {} 0) $0)", width(to) - 1),
        Some(more) if from.is_signed_int() => format!("((_ sign_extend {more}) $0)"),
        Some(more) => format!("((_ zero_extend {more}) $0)"),
    };
    f.term(sort(to), template, &[a])
}

/// The element as an unbounded integer.
pub(super) fn value(f: &Formula, dtype: DType, a: Expr) -> Expr {
    let unsigned = f.term(Sort::Int, "(bv2nat $0)", &[a]);
    if !dtype.is_signed_int() {
        return unsigned;
    }
    let negative = binary(f, BinaryOp::Lt, dtype, a, number(f, dtype, 0));
    f.ite(negative, f.sub(unsigned, f.int(1 << width(dtype))), unsigned)
}

pub(super) fn wrapped(f: &Formula, dtype: DType, value: Expr) -> Expr {
    f.term(sort(dtype), format!("((_ int2bv {}) $0)", width(dtype)), &[value])
}
