//! Holding one trial of a rule to its float tier, as `rules/README.md` defines it.

use super::balls::{self, Balls, Errors};
use super::sides::{Data, Sides};
use super::tier::{Format, ROUNDING_ERRORS};
use crate::ir::{Op, Scalar, Tensor};
use crate::rules::FloatTier;

/// How many times their radii, and how many rounding errors, the sides may differ by over the reals.
/// A rule's constants are rounded, and the radii are themselves computed in floats.
const REAL_SLACK: f64 = 4.0;
/// The elements of a printed tensor that a reader can count to.
const EASILY_FOUND: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    Holds,
    /// The tier promises nothing on these values.
    Silent,
    /// Why the rule is wrong.
    Broken(String),
}

pub(super) fn judge(sides: &Sides, tier: FloatTier, data: &Data) -> Ruling {
    let values = match sides.run(data) {
        Ok(values) => values,
        Err((step, _)) if step < sides.left_end => return Ruling::Silent,
        Err((_, error)) => return Ruling::Broken(format!("only the right side fails: {error}")),
    };
    let (left, right) = (&values[sides.left], &values[sides.right]);
    let mut differing = (0..left.ty().elements()).filter(|&at| !same(left.at(at), right.at(at))).peekable();
    let Some(&first) = differing.peek() else { return Ruling::Holds };
    let broken = |at: usize, reason: &str| match at < EASILY_FOUND {
        true => Ruling::Broken(format!("element {at} {reason}")),
        false => Ruling::Broken(format!("element {at} ({} against {}) {reason}", left.at(at), right.at(at))),
    };
    if !sides.steps.iter().any(|step| step.ty.dtype.is_float()) {
        return broken(first, "differs, and on integers every rule is exact");
    } else if tier == FloatTier::Exact {
        return broken(first, "differs in its bits, which the tier `exact` forbids");
    }
    let Some(trial) = Inexact::new(sides, tier, data, &values) else { return Ruling::Silent };
    let fault = differing.find_map(|at| Some((at, trial.over_the_reals(at).or_else(|| trial.in_floats(at))?)));
    fault.map_or(Ruling::Holds, |(at, reason)| broken(at, reason))
}

fn same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to_f64().is_nan() && b.to_f64().is_nan())
}

fn is_finite(tensor: &Tensor) -> bool {
    tensor.scalars().all(|x| x.to_f64().is_finite())
}

/// One trial at an inexact tier.
struct Inexact<'a> {
    sides: &'a Sides,
    tier: FloatTier,
    /// Each step as the reference engine computes it.
    native: &'a [Tensor],
    /// Each step over the reals.
    real: Vec<Balls>,
    /// The left side with the errors that `rounding` allows, if the inputs are moderate and nothing in it overflows.
    allowed: Option<Balls>,
    /// The largest input, or 1 if that is more.
    largest: f64,
}

impl<'a> Inexact<'a> {
    /// `None` where the tier promises nothing.
    fn new(sides: &'a Sides, tier: FloatTier, data: &Data, native: &'a [Tensor]) -> Option<Self> {
        let real = balls::evaluate(sides, data, sides.steps.len(), Errors::Own)?;
        // A pattern may compare with an infinity that it names, but not compute one.
        let given = || (0..sides.left_end).filter(|&at| !sides.steps[at].written);
        let is_known = |balls: &Balls| is_finite(&balls.centres) && balls.radii.iter().all(|radius| radius.is_finite());
        if tier == FloatTier::Fast && !given().all(|at| is_known(&real[at])) {
            return None;
        }
        let inputs = given().filter(|&at| sides.steps[at].op.is_leaf() && native[at].dtype().is_float());
        let inputs = inputs.flat_map(|at| native[at].scalars());
        let (moderate, largest) = inputs.fold((true, 1.0f64), |(moderate, largest), x| {
            (moderate && Format::of(x.dtype()).is_moderate(x.to_f64()), largest.max(x.to_f64().abs()))
        });
        let mut allowed = None;
        if tier == FloatTier::Rounding && moderate && given().all(|at| is_finite(&native[at])) {
            let left = balls::evaluate(sides, data, sides.left_end, Errors::Allowed);
            allowed = left.map(|mut steps| steps.swap_remove(sides.left));
        }
        Some(Self { sides, tier, native, real, allowed, largest })
    }

    fn epsilon(&self) -> f64 {
        let dtype = self.native[self.sides.left].dtype();
        if dtype.is_float() { Format::of(dtype).epsilon() } else { 0.0 }
    }

    /// How the sides differ at an element when nothing rounds, if they do.
    fn over_the_reals(&self, at: usize) -> Option<&'static str> {
        let (left, right) = (&self.real[self.sides.left], &self.real[self.sides.right]);
        let (a, b, radii) = (left.centres.at(at), right.centres.at(at), left.radii[at] + right.radii[at]);
        let (x, y) = (a.to_f64(), b.to_f64());
        if radii.is_infinite() || same(a, b) {
            return None;
        } else if x.is_finite() && y.is_finite() {
            let near = a.dtype().is_float() && (x - y).abs() <= REAL_SLACK * (radii + self.epsilon() * x.abs());
            return (!near).then_some("differs by more than rounding explains");
        } else if self.tier == FloatTier::Fast {
            return x.is_finite().then_some("is finite on the left alone");
        }
        let contracts = self.sides.steps[..self.sides.left_end].iter().any(|step| matches!(step.op, Op::Contract(_)));
        let excused = contracts && !x.is_finite() && !y.is_finite();
        (!excused).then_some("differs in the effect of a NaN or infinity, which the tier `rounding` forbids")
    }

    /// How the right side, in its own dtypes, misses the left side's bound at an element, if it does.
    fn in_floats(&self, at: usize) -> Option<&'static str> {
        let left = self.allowed.as_ref()?;
        let (wanted, got) = (left.centres.at(at).to_f64(), self.native[self.sides.right].at(at).to_f64());
        let bound = left.radii[at] + ROUNDING_ERRORS * self.epsilon() * self.largest.max(wanted.abs());
        if !bound.is_finite() || !wanted.is_finite() || (got - wanted).abs() <= bound {
            None
        } else if got.is_finite() {
            Some("loses far more precision on the right, but the tier `rounding` keeps stable forms")
        } else {
            Some("is finite on the left alone, and on moderate inputs the tier `rounding` allows no new overflow")
        }
    }
}
