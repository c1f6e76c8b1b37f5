//! Float elements as real numbers, with the infinities, NaN and a sign on zero.
//!
//! Nothing rounds, overflows or underflows; the special values behave as in IEEE arithmetic. `exp` is
//! known by its laws, and the logarithms, powers and hyperbolic functions through it. Of the other
//! functions only the domain and the parity are known.

use super::super::formula::{Expr, Formula, Sort};
use super::super::solver::Model;
use super::{Likeness, Parity, parity};
use crate::authoring::check::tier::Format;
use crate::ir::{BinaryOp, DType, UnaryOp};

/// The largest whole or half exponent that is multiplied out.
const MAX_EXPONENT: f64 = 16.0;
/// The laws of `exp` relate three uses, so they are stated only among this many.
const RELATED_EXPONENTIALS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Real {
    /// Whether it is infinite or NaN. Then `value` means nothing.
    pub special: Expr,
    pub nan: Expr,
    /// Its sign, which zeros and infinities have too.
    pub negative: Expr,
    pub value: Expr,
}

impl Real {
    pub fn in_model(self, model: &Model) -> Option<f64> {
        let magnitude = match (model.truth(self.nan)?, model.truth(self.special)?) {
            (true, _) => return Some(f64::NAN),
            (_, true) => f64::INFINITY,
            _ => model.real(self.value)?.abs(),
        };
        Some(if model.truth(self.negative)? { -magnitude } else { magnitude })
    }
}

pub(super) struct Reals<'a>(pub &'a Formula);

impl Reals<'_> {
    /// A finite number, exactly.
    pub fn number(&self, value: f64) -> Expr {
        // The least `f64` has this many decimals.
        let digits = format!("{:.1074}", value.abs());
        let digits = digits.trim_end_matches('0');
        self.0.term(Sort::Real, if value < 0.0 { format!("(- {digits}0)") } else { format!("{digits}0") }, &[])
    }

    fn real(&self, template: &'static str, operands: &[Expr]) -> Expr {
        self.0.term(Sort::Real, template, operands)
    }

    fn test(&self, template: &'static str, operands: &[Expr]) -> Expr {
        self.0.term(Sort::Bool, template, operands)
    }

    /// The sign of `value`, or `if_zero` where it has none.
    fn sign(&self, value: Expr, if_zero: Expr) -> Expr {
        self.test("(ite (= $0 0.0) $1 (< $0 0.0))", &[value, if_zero])
    }

    fn finite(&self, value: Expr) -> Real {
        let never = self.0.truth(false);
        Real { special: never, nan: never, negative: self.sign(value, never), value }
    }

    pub fn literal(&self, x: f64) -> Real {
        let [special, nan, negative] = [!x.is_finite(), x.is_nan(), x.is_sign_negative()].map(|is| self.0.truth(is));
        Real { special, nan, negative, value: self.number(if x.is_finite() { x } else { 0.0 }) }
    }

    pub fn whole(&self, integer: Expr) -> Real {
        self.finite(self.real("(to_real $0)", &[integer]))
    }

    pub fn unknown(&self, name: &str, args: &[Expr]) -> Real {
        let f = self.0;
        let flag = |part: &str| f.lookup(&format!("{name} {part}"), args, Sort::Bool);
        let (value, special, sign) = (f.lookup(name, args, Sort::Real), flag("special"), flag("sign"));
        Real {
            special,
            nan: f.and([special, flag("nan")]),
            negative: f.ite(special, sign, self.sign(value, sign)),
            value,
        }
    }

    /// An unknown function of some operands.
    fn unknown_of(&self, name: &str, operands: &[Real]) -> Real {
        let parts = operands.iter().flat_map(|a| [a.special, a.nan, a.negative, a.value]);
        self.unknown(name, &parts.collect::<Vec<_>>())
    }

    fn is_infinite(&self, a: Real) -> Expr {
        self.0.and([a.special, self.0.not(a.nan)])
    }

    fn is_zero(&self, a: Real) -> Expr {
        self.0.and([self.0.not(a.special), self.test("(= $0 0.0)", &[a.value])])
    }

    fn nan_if(&self, condition: Expr, a: Real) -> Real {
        Real { special: self.0.or([a.special, condition]), nan: self.0.or([a.nan, condition]), ..a }
    }

    pub fn select(&self, condition: Expr, a: Real, b: Real) -> Real {
        let part = |a, b| self.0.ite(condition, a, b);
        let (special, nan) = (part(a.special, b.special), part(a.nan, b.nan));
        Real { special, nan, negative: part(a.negative, b.negative), value: part(a.value, b.value) }
    }

    pub fn alike(&self, a: Real, b: Real, likeness: Likeness) -> Expr {
        let f = self.0;
        let values = f.and([f.equal(a.special, b.special), f.or([a.special, f.equal(a.value, b.value)])]);
        let signed = match likeness {
            Likeness::EqualIfFinite => return values,
            Likeness::Equal => self.is_infinite(a),
            Likeness::Identical => f.not(a.nan),
        };
        f.and([values, f.equal(a.nan, b.nan), f.implies(signed, f.equal(a.negative, b.negative))])
    }

    pub fn compare(&self, op: BinaryOp, a: Real, b: Real) -> Expr {
        let f = self.0;
        let below = |a: Real, b: Real| {
            let from_infinity = f.and([a.negative, f.not(f.and([b.special, b.negative]))]);
            f.ite(a.special, from_infinity, f.ite(b.special, f.not(b.negative), f.less(a.value, b.value)))
        };
        let order = match op {
            BinaryOp::Lt => below(a, b),
            BinaryOp::Le => f.not(below(b, a)),
            _ => self.alike(a, b, Likeness::Equal),
        };
        f.and([f.not(a.nan), f.not(b.nan), order])
    }

    fn is_below(&self, a: Real, limit: f64) -> Expr {
        self.compare(BinaryOp::Lt, a, self.literal(limit))
    }

    fn is_above(&self, a: Real, limit: f64) -> Expr {
        self.compare(BinaryOp::Lt, self.literal(limit), a)
    }

    fn neg(&self, a: Real) -> Real {
        Real { negative: self.0.not(a.negative), value: self.real("(- $0)", &[a.value]), ..a }
    }

    fn abs(&self, a: Real) -> Real {
        Real { negative: self.0.truth(false), value: self.real("(ite (< $0 0.0) (- $0) $0)", &[a.value]), ..a }
    }

    /// A magnitude with the sign of `a`.
    fn signed_as(&self, a: Real, magnitude: Real) -> Real {
        self.select(a.negative, self.neg(magnitude), magnitude)
    }

    fn add(&self, a: Real, b: Real) -> Real {
        let f = self.0;
        let value = f.add(a.value, b.value);
        let finite_sign = self.sign(value, f.and([a.negative, b.negative]));
        Real {
            special: f.or([a.special, b.special]),
            nan: f.or([a.nan, b.nan, f.and([a.special, b.special, f.xor(a.negative, b.negative)])]),
            negative: f.ite(a.special, a.negative, f.ite(b.special, b.negative, finite_sign)),
            value,
        }
    }

    fn mul(&self, a: Real, b: Real) -> Real {
        let f = self.0;
        Real {
            special: f.or([a.special, b.special]),
            nan: f.or([a.nan, b.nan, f.and([a.special, self.is_zero(b)]), f.and([b.special, self.is_zero(a)])]),
            negative: f.xor(a.negative, b.negative),
            value: f.mul(a.value, b.value),
        }
    }

    fn div(&self, a: Real, b: Real) -> Real {
        let f = self.0;
        let inverse = f.lookup("reciprocal", &[b.value], Sort::Real);
        f.assume(self.test("(or (= $0 0.0) (= (* $0 $1) 1.0))", &[b.value, inverse]));
        let value = f.ite(b.special, self.number(0.0), inverse);
        self.mul(a, Real { special: f.or([b.nan, self.is_zero(b)]), value, ..b })
    }

    fn sqrt(&self, a: Real) -> Real {
        let value = self.0.lookup("sqrt", &[a.value], Sort::Real);
        self.0.assume(self.test("(or (< $0 0.0) (and (>= $1 0.0) (= (* $1 $1) $0)))", &[a.value, value]));
        self.nan_if(self.is_below(a, 0.0), Real { value, ..a })
    }

    /// `exp` of a finite number.
    fn exponential(&self, x: Expr) -> Expr {
        let f = self.0;
        let e = f.lookup("exp", &[x], Sort::Real);
        f.assume(self.test("(and (> $1 0.0) (= (< $0 0.0) (< $1 1.0)) (= (= $0 0.0) (= $1 1.0)))", &[x, e]));
        let uses: Vec<_> = f.lookups("exp").into_iter().take(RELATED_EXPONENTIALS).collect();
        let Some(own) = uses.iter().position(|other| other.result == e) else { return e };
        for (at, first) in uses[..=own].iter().enumerate() {
            let pair = [x, e, first.args[0], first.result];
            f.assume(self.test("(and (= (< $0 $2) (< $1 $3)) (= (= $0 $2) (= $1 $3)))", &pair));
            f.assume(self.test("(= (= (+ $0 $2) 0.0) (= (* $1 $3) 1.0))", &pair));
            for second in &uses[at..=own] {
                let laws = "(and (=> (= $0 (+ $2 $4)) (= $1 (* $3 $5))) (=> (= $2 (+ $0 $4)) (= $3 (* $1 $5)))
                                 (=> (= $4 (+ $0 $2)) (= $5 (* $1 $3))) (=> (= (+ $0 $2 $4) 0.0) (= (* $1 $3 $5) 1.0)))";
                f.assume(self.test(laws, &[&pair[..], &[second.args[0], second.result]].concat()));
            }
        }
        e
    }

    fn exp(&self, a: Real) -> Real {
        let at_infinity = self.select(a.negative, self.literal(0.0), self.literal(f64::INFINITY));
        let finite = Real { negative: self.0.truth(false), ..self.finite(self.exponential(a.value)) };
        self.nan_if(a.nan, self.select(a.special, at_infinity, finite))
    }

    fn log(&self, a: Real) -> Real {
        let f = self.0;
        let value = f.lookup("log", &[a.value], Sort::Real);
        f.assume(self.test("(=> (> $0 0.0) (= $1 $0))", &[a.value, self.exponential(value)]));
        let inside = self.select(self.is_zero(a), self.literal(f64::NEG_INFINITY), self.finite(value));
        self.nan_if(self.is_below(a, 0.0), self.select(a.special, a, inside))
    }

    fn hyperbolic(&self, op: UnaryOp, a: Real) -> Real {
        let (one, half, e) = (self.literal(1.0), self.literal(0.5), self.exp(a));
        let inverse = self.div(one, e);
        let value = match op {
            UnaryOp::Cosh => return self.mul(half, self.add(e, inverse)),
            UnaryOp::Sinh => self.mul(half, self.add(e, self.neg(inverse))),
            _ => self.add(one, self.div(self.literal(-2.0), self.add(self.mul(e, e), one))),
        };
        Real { negative: a.negative, ..value }
    }

    /// A function of which only the domain, the poles and the parity are known.
    fn function(&self, op: UnaryOp, a: Real) -> Real {
        use UnaryOp::*;
        let (f, magnitude) = (self.0, self.abs(a));
        let x = if parity(op) == Parity::Neither { a } else { magnitude };
        let (outside, infinite) = match op {
            Sin | Cos | Tan => (a.special, f.truth(false)),
            Asin | Acos => (self.is_above(magnitude, 1.0), f.truth(false)),
            Atanh => (self.is_above(magnitude, 1.0), f.not(self.is_below(magnitude, 1.0))),
            Acosh => (self.is_below(a, 1.0), a.special),
            Asinh => (f.truth(false), a.special),
            _ => (f.truth(false), f.truth(false)),
        };
        let value = f.lookup(op.name(), &[x.special, x.value], Sort::Real);
        let mut result = self.select(infinite, self.literal(f64::INFINITY), self.finite(value));
        if parity(op) == Parity::Odd {
            result = self.select(self.is_zero(a), a, self.signed_as(a, result));
        }
        self.nan_if(f.or([a.nan, outside]), result)
    }

    pub fn unary(&self, op: UnaryOp, a: Real) -> Real {
        let whole = |template| Real { value: self.real(template, &[a.value]), ..a };
        match op {
            UnaryOp::Neg => self.neg(a),
            UnaryOp::Abs => self.abs(a),
            UnaryOp::Sign => self.select(self.0.or([a.nan, self.is_zero(a)]), a, self.signed_as(a, self.literal(1.0))),
            UnaryOp::Floor => whole("(to_real (to_int $0))"),
            UnaryOp::Ceil => whole("(- (to_real (to_int (- $0))))"),
            UnaryOp::Round => whole(
                "(let ((up (to_int (+ $0 0.5))))
                   (to_real (ite (and (= (to_real up) (+ $0 0.5)) (= (mod up 2) 1)) (- up 1) up)))",
            ),
            UnaryOp::Sqrt => self.sqrt(a),
            UnaryOp::Exp => self.exp(a),
            UnaryOp::Log => self.log(a),
            UnaryOp::Log1p => self.select(self.is_zero(a), a, self.log(self.add(self.literal(1.0), a))),
            UnaryOp::Sinh | UnaryOp::Cosh | UnaryOp::Tanh => self.hyperbolic(op, a),
            _ => self.function(op, a),
        }
    }

    /// An operator that gives a float. `known` is `b`, if that is a literal.
    pub fn binary(&self, op: BinaryOp, a: Real, b: Real, known: Option<f64>) -> Real {
        let f = self.0;
        match op {
            BinaryOp::Add => self.add(a, b),
            BinaryOp::Sub => self.add(a, self.neg(b)),
            BinaryOp::Mul => self.mul(a, b),
            BinaryOp::Div => self.div(a, b),
            BinaryOp::Max => self.select(f.or([a.nan, self.compare(BinaryOp::Lt, b, a)]), a, b),
            BinaryOp::Min => self.select(f.or([a.nan, self.compare(BinaryOp::Lt, a, b)]), a, b),
            BinaryOp::Pow => self.pow(a, b, known),
            _ => {
                let times = self.toward_zero(self.div(a, b).value);
                let value = self.real("(- $0 (* $1 (to_real $2)))", &[a.value, b.value, times]);
                self.nan_if(f.or([a.special, b.nan, self.is_zero(b)]), Real { value, ..a })
            }
        }
    }

    fn pow(&self, a: Real, b: Real, known: Option<f64>) -> Real {
        let f = self.0;
        let (base, exponent) = match known.filter(|y| y.abs() <= MAX_EXPONENT) {
            Some(y) if y.fract() == 0.0 => (a, y),
            Some(y) if y.fract().abs() == 0.5 => {
                let outside = f.and([f.not(a.special), self.is_below(a, 0.0)]);
                (self.nan_if(outside, self.sqrt(self.abs(a))), 2.0 * y)
            }
            _ => {
                let ordinary = f.and([f.not(a.special), f.not(b.special), self.is_above(a, 0.0)]);
                return self.select(ordinary, self.exp(self.mul(b, self.log(a))), self.unknown_of("pow", &[a, b]));
            }
        };
        let power = (0..exponent.abs() as u32).fold(self.literal(1.0), |power, _| self.mul(power, base));
        if exponent < 0.0 { self.div(self.literal(1.0), power) } else { power }
    }

    fn toward_zero(&self, value: Expr) -> Expr {
        self.0.term(Sort::Int, "(ite (< $0 0.0) (- (to_int (- $0))) (to_int $0))", &[value])
    }

    /// The cast to an integer type, as an unbounded integer.
    pub fn truncated(&self, a: Real, to: DType) -> Expr {
        let (f, whole) = (self.0, self.toward_zero(a.value));
        let (least, most) = (f.int(to.int_range().0), f.int(to.int_range().1));
        let clamped = f.ite(f.less(whole, least), least, f.ite(f.less(most, whole), most, whole));
        f.ite(a.nan, f.int(0), f.ite(a.special, f.ite(a.negative, least, most), clamped))
    }

    /// A cast that rounds: some function that keeps the sign and the special values.
    pub fn rounded(&self, a: Real, to: DType) -> Real {
        let magnitude = self.abs(self.unknown_of(to.name(), &[self.abs(a)]));
        self.select(a.special, a, self.signed_as(a, Real { nan: self.0.truth(false), ..magnitude }))
    }

    /// `a` if it is in the normal range of `dtype`; an infinity above that, and some tiny number below.
    pub fn limited(&self, a: Real, dtype: DType) -> Real {
        let (f, format, magnitude) = (self.0, Format::of(dtype), self.abs(a));
        let tiny = f.lookup(&format!("underflow in {dtype}"), &[magnitude.value], Sort::Real);
        f.assume(self.test("(and (<= 0.0 $0) (< $0 $1))", &[tiny, self.number(format.least_normal())]));
        let underflows = f.and([self.is_below(magnitude, format.least_normal()), f.not(self.is_zero(a))]);
        let overflows = self.is_above(magnitude, format.greatest());
        let value = f.ite(underflows, self.signed_as(a, self.finite(tiny)).value, a.value);
        Real { special: f.or([a.special, overflows]), value, ..a }
    }

    pub fn in_range(&self, a: Real, dtype: DType) -> Expr {
        let (f, format, magnitude) = (self.0, Format::of(dtype), self.abs(a));
        let outside = f.or([self.is_below(magnitude, format.least()), self.is_above(magnitude, format.greatest())]);
        f.or([a.special, self.is_zero(a), f.not(outside)])
    }

    pub fn is_normal(&self, a: Real, dtype: DType) -> Expr {
        let f = self.0;
        f.and([f.not(a.special), f.not(self.is_below(self.abs(a), Format::of(dtype).least_normal()))])
    }

    pub fn is_power_of_two(&self, a: Real) -> Expr {
        let f = self.0;
        f.and([f.not(a.special), f.not(self.is_zero(a)), f.lookup("power of two", &[a.value], Sort::Bool)])
    }
}
