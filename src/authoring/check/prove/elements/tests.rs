//! The encoding of each pointwise operator agrees with the reference engine.
//!
//! Where an encoding is meant to be exact, the engine's answer must be the only possible one. Where it
//! knows a function only in part, the engine's answer must be possible.

use super::super::solver::{Answer, Solver};
use super::*;
use crate::authoring::check::values::hard;
use crate::eval::scalar;

const REALS: [f64; 13] =
    [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0, -1.0, 0.5, -0.5, 2.5, -3.0, 4.0, -1.5];

fn samples(encoding: Encoding, dtype: DType) -> Vec<Scalar> {
    let ordinary = REALS.into_iter().map(|x| Scalar::from_f64(dtype, x));
    let mut all: Vec<Scalar> = ordinary.chain(hard(dtype).into_iter().filter(|_| encoding == Encoding::Bits)).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Over the reals an answer may be off by the engine's rounding.
fn agrees(elements: &Elements<'_>, got: Element, wanted: Scalar) -> Expr {
    let x = wanted.to_f64();
    if !elements.is_real(wanted.dtype()) || !x.is_normal() {
        return elements.alike(got, elements.literal(wanted), Likeness::Identical);
    }
    let [low, high] = [-1e-12, 1e-12].map(|error| elements.number(DType::F64, x + error * x.abs()));
    elements.f.and([elements.holds(BinaryOp::Lt, low, got), elements.holds(BinaryOp::Lt, got, high)])
}

/// Holds an encoding to the engine's `answers`. `encode` gives the one with a number.
fn hold(
    solver: &mut Solver,
    encoding: Encoding,
    name: &str,
    is_exact: bool,
    answers: &[Scalar],
    encode: impl Fn(&Elements<'_>, usize) -> Element,
) {
    // The laws of `exp` make many uses in one query slow.
    let batch = if encoding == Encoding::Reals && !is_exact { 1 } else { answers.len() };
    for first in (0..answers.len()).step_by(batch) {
        let f = Formula::default();
        let elements = Elements::new(&f, encoding, DType::F64);
        let all = f.and((first..first + batch).map(|at| agrees(&elements, encode(&elements, at), answers[at])));
        let (goal, wanted) = if is_exact { (f.not(all), Answer::Impossible) } else { (all, Answer::Possible) };
        assert_eq!(solver.decide(&f, goal).unwrap(), wanted, "{name} in {encoding:?}, from sample {first}");
    }
}

fn encodings() -> impl Iterator<Item = (Encoding, DType)> {
    DType::ALL.iter().map(|&dtype| (Encoding::Bits, dtype)).chain([(Encoding::Reals, DType::F64)])
}

#[test]
fn unary_operators_agree_with_the_engine() {
    use UnaryOp::*;
    let mut solver = Solver::start().unwrap();
    for (encoding, dtype) in encodings() {
        let xs = samples(encoding, dtype);
        for &op in UnaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()) {
            let is_exact = matches!(op, Neg | Abs | Sign | Not | Floor | Ceil | Round | Sqrt | IsNan);
            let answers: Vec<Scalar> = xs.iter().map(|&x| scalar::unary(op, x)).collect();
            let encode = |elements: &Elements<'_>, at: usize| elements.unary(op, elements.literal(xs[at]));
            hold(&mut solver, encoding, &format!("{dtype} {op}"), is_exact, &answers, encode);
        }
    }
}

#[test]
fn binary_operators_agree_with_the_engine() {
    let mut solver = Solver::start().unwrap();
    for (encoding, dtype) in encodings() {
        let xs = samples(encoding, dtype);
        let all: Vec<[Scalar; 2]> = xs.iter().flat_map(|&x| xs.iter().map(move |&y| [x, y])).collect();
        for &op in BinaryOp::ALL.iter().filter(|op| op.result(dtype).is_some()) {
            let is_exact = !dtype.is_float() || !matches!(op, BinaryOp::Pow | BinaryOp::Rem);
            // Unknown functions and unknown exponents take far more terms, so they get fewer samples.
            let step = match op {
                _ if encoding == Encoding::Reals => 1,
                _ if !is_exact => 29,
                BinaryOp::Pow => 7,
                _ => 1,
            };
            let pairs: Vec<[Scalar; 2]> = all.iter().copied().step_by(step).collect();
            let answers: Vec<Scalar> = pairs.iter().map(|&[x, y]| scalar::binary(op, x, y)).collect();
            for &is_literal in if op == BinaryOp::Pow { &[true, false][..] } else { &[true] } {
                let encode = |elements: &Elements<'_>, at: usize| {
                    let [x, y] = pairs[at].map(|value| elements.literal(value));
                    elements.binary(op, x, Element { known: y.known.filter(|_| is_literal), ..y })
                };
                hold(&mut solver, encoding, &format!("{dtype} {op}"), is_exact, &answers, encode);
            }
        }
    }
}

#[test]
fn casts_agree_with_the_engine() {
    let mut solver = Solver::start().unwrap();
    let reals = [(Encoding::Reals, DType::I8), (Encoding::Reals, DType::U16)];
    for (encoding, from) in encodings().chain(reals) {
        let mut xs = samples(encoding, from);
        // The last is rounded differently to `f16` at once, and by way of `f32`.
        xs.extend(
            [127.5, 128.0, -129.0, 255.5, 2049.0, 65520.0, 1.0004882821813226].map(|x| Scalar::from_f64(from, x)),
        );
        for &to in DType::ALL {
            let is_exact = encoding == Encoding::Bits || !to.is_float() || !cast_is_explicit(from, to, DType::F64);
            let answers: Vec<Scalar> = xs.iter().map(|x| x.cast(to)).collect();
            let encode =
                |elements: &Elements<'_>, at| elements.cast(Element { known: None, ..elements.literal(xs[at]) }, to);
            hold(&mut solver, encoding, &format!("{from} to {to}"), is_exact, &answers, encode);
        }
    }
}

#[test]
fn abstract_integers_wrap_to_the_engines() {
    let f = Formula::default();
    let elements = Elements::new(&f, Encoding::Abstract, DType::I8);
    for dtype in [DType::I8, DType::U16, DType::I64] {
        let wrapped = |element: Element| Scalar::from_int(dtype, f.known_int(element.expr()).unwrap());
        for x in hard(dtype) {
            assert_eq!(wrapped(elements.unary(UnaryOp::Neg, elements.literal(x))), scalar::unary(UnaryOp::Neg, x));
            for (y, op) in hard(dtype).into_iter().zip([BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul].repeat(4)) {
                let got = elements.binary(op, elements.literal(x), elements.literal(y));
                assert_eq!(wrapped(got), scalar::binary(op, x, y));
            }
        }
    }
}
