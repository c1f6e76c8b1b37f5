//! Both sides of an instance in ball arithmetic: each element is an `f64` and a radius around it.
//!
//! The radius bounds the effect of all the errors so far, so cancellation, ties and poles raise no false
//! alarm, and nothing is left to chance. It is infinite where nothing is known, as after a comparison
//! that could go either way.

use super::sides::{Data, Sides, Step};
use super::tier::{Format, ROUNDING_ERRORS, cast_is_explicit};
use crate::eval::{apply, scalar};
use crate::ir::{BinaryOp, DType, Op, Padding, ReduceOp, Scalar, Tensor, TensorType, UnaryOp};

const UNKNOWN: f64 = f64::INFINITY;
/// How many units in the last place an `f64` function of `libm` may be off by.
const LIBM_ERRORS: f64 = 4.0;
/// A periodic function of a ball wider than this may have an extreme or a pole inside it.
const NARROW: f64 = 0.01;
/// Multiples of the reciprocal of this, and no greater than it, have exact sums and dot products in `f64`.
const SHORT: f64 = 256.0;

/// Whose errors the radii bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errors {
    /// Those of `f64` itself, so each ball holds the value over the reals.
    Own,
    /// Those that the tier `rounding` allows, in each step's dtype.
    Allowed,
}

pub(super) struct Balls {
    /// Floats are `f64`, and other elements keep their dtype.
    pub centres: Tensor,
    pub radii: Vec<f64>,
}

/// The first `count` steps. `None` where one fails, or an index is unknown.
pub(super) fn evaluate(sides: &Sides, data: &Data, count: usize, errors: Errors) -> Option<Vec<Balls>> {
    let mut all: Vec<Balls> = Vec::new();
    for (step, given) in sides.steps.iter().zip(data).take(count) {
        let operands = step.args.iter().map(|&arg| &all[arg]).collect();
        let format = Format::of(if errors == Errors::Own { DType::F64 } else { step.ty.dtype });
        let mut balls = Evaluation { sides, step, operands, errors, format }.run(given.as_ref())?;
        for (radius, centre) in balls.radii.iter_mut().zip(balls.centres.to_f64()) {
            if radius.is_nan() || (centre.is_finite() && centre.abs() + *radius > format.greatest()) {
                *radius = UNKNOWN;
            } else if !centre.is_finite() && radius.is_finite() {
                *radius = 0.0;
            }
        }
        all.push(balls);
    }
    Some(all)
}

struct Evaluation<'a> {
    sides: &'a Sides,
    step: &'a Step,
    operands: Vec<&'a Balls>,
    errors: Errors,
    /// The format whose errors count.
    format: Format,
}

fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

fn double(x: f64) -> Scalar {
    Scalar::from_f64(DType::F64, x)
}

/// The magnitude of a finite number, and otherwise 0.
fn size(x: f64) -> f64 {
    if x.is_finite() { x.abs() } else { 0.0 }
}

impl Evaluation<'_> {
    /// The error of rounding a result of this size.
    fn rounding(&self, size: f64) -> f64 {
        let count = if self.errors == Errors::Own { LIBM_ERRORS } else { ROUNDING_ERRORS };
        if self.step.ty.dtype.is_float() { count * (self.format.epsilon() * size + self.format.least()) } else { 0.0 }
    }

    fn run(&self, given: Option<&Tensor>) -> Option<Balls> {
        let (step, dtype) = (self.step, self.step.ty.dtype);
        let ty = TensorType::new(wide(dtype), &step.ty.shape[..]).ok()?;
        if step.op.is_leaf() {
            let value = step.value(Vec::from_iter(given.cloned()).as_slice()).ok()?;
            let radii = value.scalars().map(|x| self.leaf_radius(x)).collect();
            return Some(Balls { centres: Tensor::from_fn(ty, |at| value.at(at)).ok()?, radii });
        } else if step.op.is_pointwise() {
            let (centres, radii): (Vec<Scalar>, _) = (0..ty.elements()).map(|at| self.pointwise(at)).unzip();
            return Some(Balls { centres: Tensor::from_fn(ty, |at| centres[at]).ok()?, radii });
        } else if self.has_indices() && self.operands[1].radii.contains(&UNKNOWN) {
            return None;
        }
        let op = match &step.op {
            Op::Pad(Padding { edges, fill }) => Op::Pad(Padding { edges: edges.clone(), fill: fill.cast(ty.dtype) }),
            op => op.clone(),
        };
        let centres = apply(&op, &self.operands.iter().map(|balls| balls.centres.clone()).collect::<Vec<_>>()).ok()?;
        let radii = match op {
            Op::Pad(Padding { edges, .. }) => self.over(&Op::Pad(Padding { edges, fill: double(0.0) }), |_, _, r| r)?,
            Op::Contract(_) => self.contraction()?,
            Op::ArgReduce { max, axis, .. } => self.arg_extreme(&centres, max, axis)?,
            Op::Reduce(fold, _) | Op::Scan(fold, _) | Op::Update { combine: Some(fold), .. } => self.fold(fold)?,
            _ => self.over(&op, |_, _, radius| radius)?,
        };
        Some(Balls { centres, radii })
    }

    /// A constant that needs the low half of its significand stands for any number that rounds to it.
    fn leaf_radius(&self, x: Scalar) -> f64 {
        let own = Format::of(x.dtype());
        match self.errors {
            _ if !x.dtype().is_float() || size(x.to_f64()) == 0.0 => 0.0,
            Errors::Allowed if !self.step.written => self.rounding(size(x.to_f64())),
            _ if self.step.is_data() || x.bits().trailing_zeros() >= own.significand / 2 => 0.0,
            _ => (own.epsilon() * size(x.to_f64())).max(own.least()),
        }
    }

    fn has_indices(&self) -> bool {
        matches!(self.step.op, Op::Gather(_) | Op::Update { .. })
    }

    /// `op` of the operands, with each element replaced by a `part` of its operand's number, its centre and its radius.
    fn over(&self, op: &Op, part: impl Fn(usize, f64, f64) -> f64) -> Option<Vec<f64>> {
        let operand = |(number, balls): (usize, &&Balls)| {
            let ty = TensorType::new(DType::F64, balls.centres.shape())?;
            match number {
                1 if self.has_indices() => Ok(balls.centres.clone()),
                _ => Tensor::from_fn(ty, |at| double(part(number, balls.centres.at(at).to_f64(), balls.radii[at]))),
            }
        };
        let operands = self.operands.iter().enumerate().map(operand).collect::<Result<Vec<_>, _>>().ok()?;
        Some(apply(op, &operands).ok()?.to_f64())
    }

    /// Whether `f64` sums the operands and their products without error.
    fn sums_exactly(&self) -> bool {
        let short = |x: f64| size(x) <= SHORT && (size(x) * SHORT).fract() == 0.0;
        self.errors == Errors::Own && self.operands.iter().all(|balls| balls.centres.to_f64().into_iter().all(short))
    }

    /// The error of a sum of terms whose sizes add up to `total`. The order of a fold is open, so one
    /// that overflows in any order is unknown.
    fn summing(&self, total: f64, terms: f64) -> f64 {
        match self.errors {
            _ if total > self.format.greatest() => UNKNOWN,
            Errors::Own => terms * self.rounding(total),
            // The centre is itself summed in `f64`, which for an `f64` of many terms is the larger error.
            Errors::Allowed => self.rounding(total) + terms * f64::EPSILON * total,
        }
    }

    fn fold(&self, fold: ReduceOp) -> Option<Vec<f64>> {
        let by = |fold| match self.step.op.clone() {
            Op::Reduce(_, axes) => Op::Reduce(fold, axes),
            Op::Scan(_, axis) => Op::Scan(fold, axis),
            Op::Update { axis, .. } => Op::Update { axis, combine: Some(fold) },
            other => other,
        };
        if matches!(fold, ReduceOp::Max | ReduceOp::Min) || !self.step.ty.dtype.is_float() {
            return Some(self.over(&by(ReduceOp::Max), |_, _, r| r)?.into_iter().map(|r| r.max(0.0)).collect());
        }
        let (sum, terms) = (by(ReduceOp::Sum), self.operands.iter().map(|balls| balls.radii.len() as f64).sum());
        if fold == ReduceOp::Sum {
            let (radii, totals) = (self.over(&sum, |_, _, r| r)?, self.over(&sum, |_, x, _| size(x))?);
            let exact = self.sums_exactly();
            let radius = |(r, total): (f64, f64)| if exact { r } else { r + self.summing(total, terms) };
            return Some(radii.into_iter().zip(totals).map(radius).collect());
        }
        let factor = |x: f64| if x.is_finite() { x.abs() } else { 1.0 };
        let (least, most) =
            (self.over(&by(fold), |_, x, _| factor(x))?, self.over(&by(fold), |_, x, r| factor(x) + r)?);
        let reach = self.over(&sum, |_, x, r| size((factor(x) + r).ln()))?;
        let radius = |at: usize| match reach[at] < -self.format.least_normal().ln() {
            true if most[at] == 0.0 => 0.0,
            true => most[at] - least[at] + self.summing(most[at], terms),
            false => UNKNOWN,
        };
        Some((0..reach.len()).map(radius).collect())
    }

    fn contraction(&self) -> Option<Vec<f64>> {
        let op = &self.step.op;
        let from_left = self.over(op, |number, x, r| if number == 0 { r } else { size(x) + r })?;
        let from_right = self.over(op, |number, x, r| if number == 0 { size(x) } else { r })?;
        let Op::Contract(spec) = op else { return None };
        let extents = spec.extents(self.operands[0].centres.shape(), self.operands[1].centres.shape()).ok()?;
        let terms = extents[spec.rank..].iter().product::<usize>() as f64;
        // The tier measures a contraction's error against its operands' largest elements.
        let largest =
            self.operands.iter().map(|balls| balls.centres.to_f64().into_iter().map(size).fold(0.0, f64::max));
        let totals = match self.errors {
            Errors::Own => self.over(op, |_, x, _| size(x))?,
            Errors::Allowed => vec![terms * largest.product::<f64>(); from_left.len()],
        };
        let exact = self.sums_exactly();
        let own = |at: usize| if exact { 0.0 } else { self.summing(totals[at], terms) };
        Some((0..totals.len()).map(|at| from_left[at] + from_right[at] + own(at)).collect())
    }

    /// A position is known if it still wins with every element moved against it.
    fn arg_extreme(&self, found: &Tensor, max: bool, axis: usize) -> Option<Vec<f64>> {
        let Balls { centres, radii } = self.operands[0];
        let (extent, inner) = (centres.shape()[axis], centres.shape()[axis + 1..].iter().product::<usize>());
        let moved = |at: usize| {
            let wins = found.at(at / inner / extent * inner + at % inner).to_int() == (at / inner % extent) as i128;
            let step = if wins == max { -radii[at] } else { radii[at] };
            if radii[at] == 0.0 { centres.at(at) } else { double(centres.at(at).to_f64() + step) }
        };
        let against = apply(&self.step.op, &[Tensor::from_fn(centres.ty().clone(), moved).ok()?]).ok()?;
        let widest = self.over(&Op::Reduce(ReduceOp::Max, vec![axis]), |_, _, radius| radius)?;
        let is_known = |at: usize| against.at(at) == found.at(at) && widest[at].is_finite();
        Some((0..widest.len()).map(|at| if is_known(at) { 0.0 } else { UNKNOWN }).collect())
    }

    /// The pointwise step of `x`, and for a binary operator `y`.
    fn operate(&self, x: Scalar, y: Scalar) -> Scalar {
        let dtype_of = |step: usize| self.sides.steps[step].ty.dtype;
        match self.step.op {
            Op::Unary(op) => scalar::unary(op, x),
            Op::Binary(op) => scalar::binary(op, x, y),
            Op::Cast(to) if cast_is_explicit(dtype_of(self.step.args[0]), to, dtype_of(self.sides.left)) => {
                x.cast(to).cast(wide(to))
            }
            _ => x.cast(wide(self.step.ty.dtype)),
        }
    }

    fn pointwise(&self, at: usize) -> (Scalar, f64) {
        let is_float = self.step.ty.dtype.is_float();
        let ball = |number: usize| {
            // A comparison takes a constant as it is.
            let as_it_is = !is_float && matches!(self.sides.steps[self.step.args[number]].op, Op::Literal(..));
            (self.operands[number].centres.at(at), if as_it_is { 0.0 } else { self.operands[number].radii[at] })
        };
        let ((x, dx), (y, dy)) = (ball(0), ball(self.operands.len().min(2) - 1));
        if self.step.op == Op::Select {
            let (chosen, radius) = ball(if x.bits() != 0 { 1 } else { 2 });
            return (chosen, radius + dx);
        }
        let centre = self.operate(x, y);
        let (a, b, value) = (x.to_f64(), y.to_f64(), centre.to_f64());
        if dx == UNKNOWN || dy == UNKNOWN || self.hides_a_jump([a, b], [dx, dy], value) {
            return (centre, UNKNOWN);
        }
        let mut radius = if self.is_exact(a, b, value) { 0.0 } else { self.rounding(size(value)) };
        if dx > 0.0 || dy > 0.0 {
            let end = |x: Scalar, step: f64| if step == 0.0 { x } else { double(x.to_f64() + step) };
            let corners = [(-dx, -dy), (-dx, dy), (dx, -dy), (dx, dy)];
            let distances = corners.map(|(dx, dy)| match self.operate(end(x, dx), end(y, dy)).to_f64() {
                corner if corner == value || (corner.is_nan() && value.is_nan()) => 0.0,
                corner if is_float && corner.is_finite() && value.is_finite() => (corner - value).abs(),
                _ => UNKNOWN,
            });
            radius += distances.into_iter().fold(0.0, f64::max);
        }
        (centre, radius)
    }

    /// Whether the step overflowed `f64`, or may do something inside the balls that their ends do not show.
    fn hides_a_jump(&self, [a, b]: [f64; 2], [da, db]: [f64; 2], value: f64) -> bool {
        use {BinaryOp::*, UnaryOp::*};
        let near_zero = |x: f64, radius: f64| radius > 0.0 && x.abs() <= 2.0 * radius;
        let overflowed = value.is_infinite() && a.is_finite() && b.is_finite();
        match self.step.op {
            Op::Binary(Add | Sub | Mul) | Op::Unary(Exp | Sinh | Cosh) => overflowed,
            Op::Binary(Div) => near_zero(b, db) || (overflowed && b != 0.0),
            Op::Binary(Pow) => near_zero(a, da) || (a < 0.0 && db > 0.0) || (overflowed && a != 0.0),
            Op::Binary(Rem) => da + db > 0.0,
            Op::Binary(Eq) => near_zero(a - b, da + db),
            Op::Cast(DType::Bool) => near_zero(a, da),
            Op::Unary(Sin | Cos | Tan) => da > NARROW,
            _ => value.is_nan() && near_zero(a, 2.0 * da),
        }
    }

    /// Whether the step has no error of its own, on operands `a` and `b`.
    fn is_exact(&self, a: f64, b: f64, value: f64) -> bool {
        use {BinaryOp::*, UnaryOp::*};
        let on_special = size(a) == 0.0 || size(b) == 0.0;
        match self.step.op {
            Op::Unary(Neg | Abs | Sign | Floor | Ceil | Round) | Op::Binary(Max | Min | Rem) => true,
            _ if self.errors == Errors::Allowed => false,
            Op::Cast(_) => self.operands[0].centres.dtype().is_float() || value.abs() < 1.0 / f64::EPSILON,
            Op::Binary(Add) => value - a == b && value - b == a,
            Op::Binary(Sub) => a - value == b && value + b == a,
            Op::Binary(Mul) => on_special || (value.is_normal() && a.mul_add(b, -value) == 0.0),
            Op::Binary(Div) => on_special || (value.is_normal() && value.mul_add(b, -a) == 0.0),
            Op::Unary(Sqrt) => value.mul_add(value, -a) == 0.0,
            _ => (on_special || a == 1.0) && (value == 0.0 || value == 1.0),
        }
    }
}
