//! Holding one trial of a rule to its float tier.
//!
//! "Equal over the reals" is judged with every float widened to `f64`. The tolerance is not a
//! constant: it is how far each side moves when its inexact values are nudged by the rounding error
//! of their own dtype. So cancellation, ties and poles raise no false alarm, and a tiny difference
//! between well-conditioned sides is still caught.

use fastrand::Rng;

use super::sides::{Data, Sides, Step};
use crate::Result;
use crate::eval::apply;
use crate::ir::{BinaryOp, DType, Op, Padding, ReduceOp, Scalar, Tensor, TensorType, UnaryOp};
use crate::rules::FloatTier;

/// How many nudged evaluations measure a side's sensitivity. More only ever allow more, so few are tried first.
const NUDGES: [usize; 3] = [0, 3, 32];
/// How many times the measured sensitivity the sides may differ by over the reals.
const REAL_SLACK: f64 = 8.0;
/// How many times the left side's sensitivity the right side's own rounding error may be.
const STABILITY_SLACK: f64 = 64.0;
/// The elements of a printed tensor that a reader can count to.
const EASILY_FOUND: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Holds,
    /// The tier promises nothing on these values.
    Silent,
    /// Why the rule is wrong.
    Broken(String),
}

pub(super) fn judge(sides: &Sides, tier: FloatTier, data: &Data) -> Verdict {
    let values = match sides.run(data) {
        Ok(values) => values,
        Err((step, _)) if step < sides.left_end => return Verdict::Silent,
        Err((_, error)) => return Verdict::Broken(format!("only the right side fails: {error}")),
    };
    let (left, right) = (&values[sides.left], &values[sides.right]);
    let same = |(a, b): (Scalar, Scalar)| a == b || (a.to_f64().is_nan() && b.to_f64().is_nan());
    let floats = sides.steps.iter().any(|step| step.ty.dtype.is_float());
    match left.scalars().zip(right.scalars()).position(|pair| !same(pair)) {
        None => Verdict::Holds,
        Some(at) if !floats => {
            Verdict::Broken(format!("{} differs, and on integers every rule is exact", element(left, right, at)))
        }
        Some(at) if tier == FloatTier::Exact => {
            Verdict::Broken(format!("{} differs in its bits, which the tier `exact` forbids", element(left, right, at)))
        }
        Some(_) => NUDGES.into_iter().fold(Verdict::Broken(String::new()), |verdict, nudges| match verdict {
            Verdict::Broken(_) => inexact(sides, tier, data, &values, nudges).unwrap_or(Verdict::Silent),
            settled => settled,
        }),
    }
}

/// Names an element, with its values where the sides are too long to find it in.
fn element(left: &Tensor, right: &Tensor, at: usize) -> String {
    match at < EASILY_FOUND {
        true => format!("element {at}"),
        false => format!("element {at} ({} against {})", left.at(at), right.at(at)),
    }
}

/// How the elements of one side move under nudges. One that changes between finite, infinite and NaN
/// moves infinitely far.
fn spread(plain: &Tensor, nudged: impl Iterator<Item = Tensor>) -> Vec<f64> {
    let mut spread = vec![0.0f64; plain.ty().elements()];
    for other in nudged {
        for (most, (a, b)) in spread.iter_mut().zip(plain.to_f64().into_iter().zip(other.to_f64())) {
            let unmoved = a == b || (a.is_nan() && b.is_nan());
            *most = most.max(if unmoved { 0.0 } else { (a - b).abs().min(f64::INFINITY) });
        }
    }
    spread
}

fn inexact(sides: &Sides, tier: FloatTier, data: &Data, native: &[Tensor], nudges: usize) -> Option<Verdict> {
    let real = sides.run_with(data, |_, step, args| widened(step, args)).ok()?;
    let finite = |tensor: &Tensor| tensor.scalars().all(|x| x.to_f64().is_finite());
    // A pattern may compare with an infinity that it names, but not compute one.
    let mut given = sides.steps.iter().zip(&real).take(sides.left_end).filter(|(step, _)| !step.written);
    if !in_range(sides, &real, 1e150) || (tier == FloatTier::Fast && !given.all(|(_, value)| finite(value))) {
        return None;
    }
    let (rounded, mut rng) = (rounded_steps(sides, &real), Rng::with_seed(0));
    let mut nudge = |at: usize, step: &Step, args: &[Tensor]| {
        let (value, epsilon) = (widened(step, args)?, 2.0 * epsilon(step.ty.dtype));
        let moved =
            |at| Scalar::from_f64(DType::F64, value.at(at).to_f64() * (1.0 + epsilon * (2.0 * rng.f64() - 1.0)));
        if rounded[at] { Tensor::from_fn(value.ty().clone(), moved) } else { Ok(value) }
    };
    let count = if rounded.contains(&true) { nudges } else { 0 };
    let runs: Vec<Vec<Tensor>> = (0..count).map(|_| sides.run_with(data, &mut nudge).ok()).collect::<Option<_>>()?;
    let [left_spread, right_spread] =
        [sides.left, sides.right].map(|side| spread(&real[side], runs.iter().map(|run| run[side].clone())));

    let epsilon = epsilon(sides.steps[sides.left].ty.dtype);
    let contracts = sides.steps[..sides.left_end].iter().any(|step| matches!(step.op, Op::Contract(_)));
    let stable_here = tier == FloatTier::Rounding
        && sides.steps.iter().all(|step| step.ty.dtype != DType::F16)
        && native.iter().all(finite)
        && in_range(sides, &real, 1e30);
    let leaves = sides.steps.iter().zip(&real).filter(|(step, _)| step.op.is_leaf());
    let largest = leaves.flat_map(|(_, value)| value.to_f64()).fold(1.0, |most, x| x.abs().max(most));
    for at in 0..left_spread.len() {
        let (l, r) = (real[sides.left].at(at).to_f64(), real[sides.right].at(at).to_f64());
        let slack = REAL_SLACK * (left_spread[at] + right_spread[at]);
        let reason = if slack.is_infinite() || (tier == FloatTier::Fast && !l.is_finite()) {
            continue;
        } else if !l.is_finite() || !r.is_finite() {
            if l == r || (l.is_nan() && r.is_nan()) || (contracts && !l.is_finite() && !r.is_finite()) {
                continue;
            }
            match tier {
                FloatTier::Fast => "is finite on the left alone",
                _ => "differs in the effect of a NaN or infinity, which the tier `rounding` forbids",
            }
        } else if (l - r).abs() > slack + 4.0 * epsilon * l.abs() {
            "differs by more than rounding explains"
        } else {
            let allowed = STABILITY_SLACK * (left_spread[at] + epsilon * largest.max(l.abs()));
            if !stable_here || (native[sides.right].at(at).to_f64() - l).abs() <= allowed {
                continue;
            }
            "loses far more precision on the right, but the tier `rounding` keeps stable forms"
        };
        return Some(Verdict::Broken(format!("{} {reason}", element(&native[sides.left], &native[sides.right], at))));
    }
    Some(Verdict::Holds)
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::EPSILON.to_f64(),
        DType::F32 => f32::EPSILON.into(),
        DType::F64 => f64::EPSILON,
        _ => 0.0,
    }
}

/// The value of a step with its floats as `f64`. A cast still rounds: the program asked for that.
fn widened(step: &Step, args: &[Tensor]) -> Result<Tensor> {
    let value = match &step.op {
        Op::Pad(Padding { edges, fill }) => {
            apply(&Op::Pad(Padding { edges: edges.clone(), fill: fill.cast(args[0].dtype()) }), args)?
        }
        _ => step.value(args)?,
    };
    if matches!(value.dtype(), DType::F16 | DType::F32) {
        return Tensor::from_fn(TensorType::new(DType::F64, value.shape())?, |at| value.at(at));
    }
    Ok(value)
}

/// Which steps may carry a rounding error of their own. Arithmetic on short numbers that gives short
/// numbers has none, so ties and whole exponents stay exact.
fn rounded_steps(sides: &Sides, real: &[Tensor]) -> Vec<bool> {
    use {BinaryOp::*, UnaryOp::*};
    let short = |x: f64| !x.is_finite() || (x.abs() <= 4096.0 && (x * 64.0).fract() == 0.0);
    let (mut inexact, mut rounded): (Vec<bool>, Vec<bool>) = Default::default();
    for (step, value) in sides.steps.iter().zip(real) {
        let (long, inherits) = (!value.to_f64().into_iter().all(short), step.args.iter().any(|&arg| inexact[arg]));
        let (rounds, is_inexact) = match step.op {
            _ if !step.ty.dtype.is_float() => (false, false),
            _ if step.op.is_leaf() => (long, long),
            Op::Unary(Floor | Ceil | Round | Sign) => (false, long),
            Op::Unary(Neg | Abs) | Op::Binary(Max | Min) => (false, inherits),
            Op::Unary(_) | Op::Binary(Pow) => (true, true),
            Op::Binary(_)
            | Op::Contract(_)
            | Op::Reduce(ReduceOp::Sum | ReduceOp::Prod, _)
            | Op::Scan(ReduceOp::Sum | ReduceOp::Prod, _)
            | Op::Update { combine: Some(_), .. } => (long || inherits, long || inherits),
            _ => (false, long || inherits),
        };
        rounded.push(rounds);
        inexact.push(is_inexact);
    }
    rounded
}

/// Whether every finite value is zero or between `1 / limit` and `limit`, and none got to be zero or
/// infinite by leaving that range.
fn in_range(sides: &Sides, real: &[Tensor], limit: f64) -> bool {
    let within = |log: f64| !log.is_finite() || log.abs() <= limit.ln();
    sides.steps.iter().zip(real).filter(|(step, _)| step.ty.dtype.is_float()).all(|(step, value)| {
        let operand = |at: usize| real[step.args[at]].to_f64().into_iter();
        let fits = match step.op {
            Op::Unary(UnaryOp::Exp | UnaryOp::Sinh | UnaryOp::Cosh) => operand(0).all(within),
            Op::Binary(BinaryOp::Pow) => operand(0).zip(operand(1)).all(|(x, y)| within(y * x.abs().ln())),
            Op::Reduce(ReduceOp::Prod, _) | Op::Scan(ReduceOp::Prod, _) => {
                within(operand(0).map(|x| x.abs().ln().abs()).filter(|log| log.is_finite()).sum())
            }
            _ => true,
        };
        fits && value.scalars().all(|x| within(x.to_f64().abs().ln()))
    })
}
