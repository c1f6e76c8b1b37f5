//! What is known of each value of a plan's kernels: that it is an index, or that a mask makes it a constant.
//!
//! One thing is assumed and not known, unless the tier is `exact`: that what a softmax's mask hides is finite.
//! Then a score that is −∞ stays so, and a weight that is 0 adds nothing.

use super::at_coordinates;
use crate::eval::scalar;
use crate::ir::index::{Index, Var};
use crate::ir::{AliasForm, BinaryOp, DType, Scalar, UnaryOp};
use crate::kernel::{Array, Instr, Kernel, Role, Stage, Work};
use crate::plan::{BufferId, Plan, Step};
use crate::rules::FloatTier;

/// No index that is followed reaches this, so arithmetic on them cannot overflow.
const MAX_MAGNITUDE: i64 = 1 << 40;
/// The most divisions and clamps in such an index, and the most limits of a mask.
const MAX_PARTS: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum Fact {
    Constant(Scalar),
    Integer(Index),
    Masked(Mask),
}

/// A value that is `outside` wherever a limit is below 0.
#[derive(Clone, Debug)]
pub(super) struct Mask {
    pub limits: Vec<Limit>,
    pub outside: Scalar,
    /// What it is everywhere else, if that is a constant too.
    pub inside: Option<Scalar>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Limit {
    pub index: Index,
    /// Whether the value beyond it rests on the assumption.
    pub assumed: bool,
}

/// The facts about each instruction of each stage of one launch.
pub(super) type LaunchFacts = Vec<Vec<Option<Fact>>>;

/// The facts of each of the plan's launches.
pub(super) fn of(plan: &Plan) -> Vec<LaunchFacts> {
    // In the fact about an array, loop counters stand for its coordinates.
    let mut buffers: Vec<Option<Fact>> = vec![None; plan.buffers.len()];
    for band in &plan.bands {
        let id = BufferId(plan.inputs.len() + band.weight);
        buffers[id.0] = Some(Fact::Masked(band.mask(plan.buffer(id))));
    }
    let mut all = Vec::new();
    for step in plan.fabric.blocks.iter().flat_map(|block| &block.steps) {
        let launch = match step {
            Step::Launch(launch) => launch,
            &Step::Window(window) => {
                let alias = plan.alias(window).filter(|alias| alias.form == AliasForm::Window);
                buffers[window.0] =
                    alias.and_then(|alias| of_element(plan, &buffers, alias.donor, &plan.in_donor(window, alias)));
                continue;
            }
            Step::Reserve(_) => continue,
        };
        let kernel = &plan.kernels[launch.kernel];
        let ids = launch.buffers(kernel).unwrap_or_default();
        let mut stages = Vec::new();
        for stage in &kernel.stages {
            let fits = |array: usize| {
                let own = &kernel.arrays[array];
                own.role == Role::Local || own.ty == plan.buffer(ids[array]).ty()
            };
            let load = |array: usize, at: &[Index]| of_element(plan, &buffers, ids[array], at).filter(|_| fits(array));
            let facts = of_body(kernel, stage, load, plan.target.float_tier != FloatTier::Exact);
            buffers[ids[stage.target].0] = match stage.work {
                Work::Map(value) if fits(stage.target) => {
                    facts[value].as_ref().and_then(|fact| stored(fact, &kernel.arrays[stage.target]))
                }
                _ => None,
            };
            stages.push(facts);
        }
        all.push(stages);
    }
    all
}

fn of_element(plan: &Plan, buffers: &[Option<Fact>], buffer: BufferId, at: &[Index]) -> Option<Fact> {
    if let Some(boundary) = plan.boundary.as_ref().filter(|_| buffer.0 + 1 == plan.inputs.len()) {
        let dim = at.first()?.as_constant()?;
        let most = *boundary.bounds.get(dim as usize)?;
        return Fact::integer(Index::var(Var::Size(dim as u32), most as usize + 1), DType::I64);
    }
    buffers[buffer.0].as_ref()?.rewritten(|index| at_coordinates(index, at))
}

/// `fact`, about the value that a stage stores, as one about its `target`.
fn stored(fact: &Fact, target: &Array) -> Option<Fact> {
    let coordinates = Index::loops(0, &target.ty.shape);
    let is_local = target.role == Role::Local;
    let inverse = |var: Var| {
        let axis = match var {
            Var::Loop(axis) => axis as usize,
            Var::Item(_) if !is_local => target.region.iter().position(|span| span.origin.uses(var))?,
            _ => return None,
        };
        let (span, coordinate) = (target.region.get(axis)?, &coordinates[axis]);
        // A result is cut evenly, so a coordinate's digits are its item and its counter.
        Some(match (is_local, var) {
            (true, _) => coordinate.clone().plus(&span.origin, -1),
            (false, Var::Item(_)) => coordinate.div_mod(span.extent as i64).0,
            (false, _) => coordinate.div_mod(span.extent as i64).1,
        })
    };
    fact.rewritten(|index| index.substitute(&inverse).rejoined()).filter(|fact| {
        let is_own = |var| matches!(var, Var::Data(_)) || (matches!(var, Var::Item(_)) && !is_local);
        fact.indices().all(|index| !index.any_var(&mut { is_own }))
    })
}

/// `index` with each index that is read from data replaced by what it is known to be.
pub(super) fn resolved(index: &Index, facts: &[Option<Fact>]) -> Index {
    if !index.any_var(&mut |var| matches!(var, Var::Data(_))) {
        return index.clone();
    }
    index.substitute(&|var| if let Var::Data(check) = var { facts[check as usize].as_ref()?.index() } else { None })
}

fn of_body(
    kernel: &Kernel,
    stage: &Stage,
    load: impl Fn(usize, &[Index]) -> Option<Fact>,
    assumes: bool,
) -> Vec<Option<Fact>> {
    let mut facts: Vec<Option<Fact>> = Vec::with_capacity(stage.body.len());
    for (instr, dtype) in stage.body.iter().zip(kernel.dtypes(&stage.body)) {
        let of = |instr: usize| facts[instr].as_ref();
        let fact = match *instr {
            Instr::Const(value) => Some(Fact::Constant(value)),
            Instr::Index(ref index) => Fact::integer(resolved(index, &facts), dtype),
            Instr::Load { array, ref at } => {
                load(array, &Vec::from_iter(at.iter().map(|index| resolved(index, &facts))))
            }
            Instr::Check { index, extent } => {
                let inside = |index: &Index| index.bounds().0 >= 0 && index.bounds().1 < extent as i64;
                of(index).and_then(Fact::index).filter(inside).map(Fact::Integer)
            }
            Instr::Cast(to, a) => match of(a) {
                Some(Fact::Integer(index)) => Fact::integer(index.clone(), to),
                other => other.and_then(|fact| fact.map(|value| value.cast(to))),
            },
            Instr::Unary(op, a) => of(a).and_then(|fact| unary(op, fact, dtype, assumes)),
            Instr::Binary(op, a, b) => binary(op, of(a), of(b), dtype, assumes),
            Instr::Select(condition, yes, no) => select(of(condition), of(yes), of(no)),
            _ => None,
        };
        facts.push(fact);
    }
    facts
}

impl Fact {
    /// `index`, if a `dtype` holds all its values.
    fn integer(index: Index, dtype: DType) -> Option<Self> {
        let ((least, most), (low, high)) = (index.bounds(), dtype.is_int().then(|| dtype.int_range())?);
        let fits =
            i128::from(least) >= low.max((-MAX_MAGNITUDE).into()) && i128::from(most) <= high.min(MAX_MAGNITUDE.into());
        (fits && index.complexity() <= MAX_PARTS).then_some(Self::Integer(index))
    }

    fn index(&self) -> Option<Index> {
        match self {
            Self::Integer(index) => Some(index.clone()),
            Self::Constant(value) if value.dtype().is_int() && value.to_int().abs() < MAX_MAGNITUDE.into() => {
                Some((value.to_int() as i64).into())
            }
            _ => None,
        }
    }

    fn indices(&self) -> impl Iterator<Item = &Index> {
        let limits = if let Self::Masked(mask) = self { &mask.limits[..] } else { &[] };
        limits.iter().map(|limit| &limit.index).chain(if let Self::Integer(index) = self { Some(index) } else { None })
    }

    fn rewritten(&self, rewrite: impl Fn(&Index) -> Index) -> Option<Self> {
        let mut fact = self.clone();
        match &mut fact {
            Self::Constant(_) => {}
            Self::Integer(index) => *index = rewrite(index),
            Self::Masked(mask) => mask.limits.iter_mut().for_each(|limit| limit.index = rewrite(&limit.index)),
        }
        let is_simple = fact.indices().all(|index| index.complexity() <= MAX_PARTS);
        is_simple.then_some(fact)
    }

    /// The fact about a function of the value.
    fn map(&self, function: impl Fn(Scalar) -> Scalar) -> Option<Self> {
        match self {
            Self::Constant(value) => Some(Self::Constant(function(*value))),
            Self::Integer(_) => None,
            Self::Masked(mask) => Some(Self::Masked(Mask {
                limits: mask.limits.clone(),
                outside: function(mask.outside),
                inside: mask.inside.map(function),
            })),
        }
    }

    pub fn mask(&self) -> Option<&Mask> {
        if let Self::Masked(mask) = self { Some(mask) } else { None }
    }
}

impl Mask {
    /// True where all of `limits` are at least 0, and false elsewhere.
    pub fn truth(limits: impl IntoIterator<Item = Index>) -> Self {
        let limits = limits.into_iter().map(|index| Limit { index, assumed: false }).collect();
        Self { limits, outside: Scalar::from_int(DType::Bool, 0), inside: Some(Scalar::from_int(DType::Bool, 1)) }
    }

    fn fact(limits: Vec<Limit>, outside: Scalar, inside: Option<Scalar>) -> Option<Fact> {
        let mut distinct: Vec<Limit> = Vec::new();
        for limit in limits {
            if !distinct.contains(&limit) {
                distinct.push(limit);
            }
        }
        (1..=MAX_PARTS).contains(&distinct.len()).then_some(Fact::Masked(Self { limits: distinct, outside, inside }))
    }

    /// The same value with its inside as the outside, if one limit parts two constants.
    pub fn flipped(&self) -> Option<Self> {
        let ([Limit { index, assumed: false }], Some(outside)) = (&self.limits[..], self.inside) else { return None };
        let limits = vec![Limit { index: index.scaled(-1).offset(-1), assumed: false }];
        Some(Self { limits, outside, inside: Some(self.outside) })
    }

    /// It or its flipped form, whichever has an outside that passes `test`.
    pub fn facing(&self, test: impl Fn(Scalar) -> bool) -> Option<Self> {
        if test(self.outside) { Some(self.clone()) } else { self.flipped().filter(|flipped| test(flipped.outside)) }
    }

    fn assumed(&self) -> impl Iterator<Item = Limit> {
        self.limits.iter().map(|limit| Limit { index: limit.index.clone(), assumed: true })
    }
}

fn unary(op: UnaryOp, a: &Fact, dtype: DType, assumes: bool) -> Option<Fact> {
    match (op, a) {
        (UnaryOp::Neg, Fact::Integer(index)) => Fact::integer(index.scaled(-1), dtype),
        (UnaryOp::Exp, Fact::Masked(mask)) if mask.outside.to_f64() == f64::NEG_INFINITY && assumes => {
            Mask::fact(mask.assumed().collect(), Scalar::from_int(dtype, 0), None)
        }
        (UnaryOp::Not | UnaryOp::Neg | UnaryOp::Abs, _) => a.map(|value| scalar::unary(op, value)),
        _ => None,
    }
}

fn binary(op: BinaryOp, a: Option<&Fact>, b: Option<&Fact>, dtype: DType, assumes: bool) -> Option<Fact> {
    match (a, b) {
        (Some(a), Some(b)) if a.index().is_some() && b.index().is_some() => {
            of_indices(op, a.index()?, b.index()?, dtype)
        }
        // An engine's power is not the reference's to the bit.
        _ if op == BinaryOp::Pow => None,
        (Some(a), Some(&Fact::Constant(b))) => a.map(|a| scalar::binary(op, a, b)),
        (Some(&Fact::Constant(a)), Some(b)) => b.map(|b| scalar::binary(op, a, b)),
        _ => absorbed(op, [a, b].map(|fact| fact?.mask()), dtype, assumes),
    }
}

/// The fact about `op` of two operands, where a masked one decides the result whatever the other is.
pub(super) fn absorbed(op: BinaryOp, masks: [Option<&Mask>; 2], dtype: DType, assumes: bool) -> Option<Fact> {
    let outside = match op {
        BinaryOp::And | BinaryOp::Mul | BinaryOp::Div => Scalar::from_int(dtype, 0),
        BinaryOp::Or if dtype == DType::Bool => Scalar::from_int(dtype, 1),
        BinaryOp::Add | BinaryOp::Sub if dtype.is_float() && assumes => Scalar::lowest(dtype),
        _ => return None,
    };
    let masks = masks.map(|mask| mask?.facing(|value| value.dtype() == dtype && value.to_f64() == outside.to_f64()));
    let absorbing = |side: usize| masks[side].as_ref();
    let mut limits = Vec::new();
    for side in 0..if matches!(op, BinaryOp::Sub | BinaryOp::Div) { 1 } else { 2 } {
        let Some(mask) = absorbing(side) else { continue };
        match op {
            BinaryOp::Add | BinaryOp::Sub => limits.extend(mask.assumed()),
            _ if dtype.is_float() => {
                // Zero times anything but zero may be NaN.
                let is_shared = |limit: &Limit| {
                    op == BinaryOp::Mul && absorbing(1 - side).is_some_and(|other| other.limits.contains(limit))
                };
                limits.extend(mask.limits.iter().filter(|limit| limit.assumed || is_shared(limit)).cloned());
            }
            _ => limits.extend(mask.limits.iter().cloned()),
        }
    }
    let insides = absorbing(0).and_then(|mask| mask.inside).zip(absorbing(1).and_then(|mask| mask.inside));
    Mask::fact(limits, outside, insides.filter(|_| dtype == DType::Bool).map(|(a, b)| scalar::binary(op, a, b)))
}

fn of_indices(op: BinaryOp, a: Index, b: Index, dtype: DType) -> Option<Fact> {
    let is_small = |index: &Index, by: i64| {
        let (least, most) = index.bounds();
        least.abs().max(most).max(1).checked_mul(by.abs()).is_some_and(|product| product < MAX_MAGNITUDE)
    };
    let is_natural = a.bounds().0 >= 0;
    let index = match (op, a.as_constant(), b.as_constant()) {
        (BinaryOp::Lt | BinaryOp::Le, ..) => {
            return Some(Fact::Masked(Mask::truth([b.plus(&a, -1).offset(-i64::from(op == BinaryOp::Lt))])));
        }
        (BinaryOp::Eq, ..) => return Some(Fact::Masked(Mask::truth([b.clone().plus(&a, -1), a.plus(&b, -1)]))),
        (BinaryOp::Add, ..) => a.plus(&b, 1),
        (BinaryOp::Sub, ..) => a.plus(&b, -1),
        (BinaryOp::Mul, _, Some(by)) if is_small(&a, by) => a.scaled(by),
        (BinaryOp::Mul, Some(by), _) if is_small(&b, by) => b.scaled(by),
        (BinaryOp::Div, _, Some(by @ 1..)) if is_natural => a.div_mod(by).0,
        (BinaryOp::Rem, _, Some(by @ 1..)) if is_natural => a.div_mod(by).1,
        (BinaryOp::Max, _, Some(least)) => a.clamped(least, a.bounds().1.max(least)),
        (BinaryOp::Min, _, Some(most)) => a.clamped(a.bounds().0.min(most), most),
        (BinaryOp::Max, ..) => a.greatest_with(&b),
        (BinaryOp::Min, ..) => a.least_with(&b),
        _ => return None,
    };
    Fact::integer(index, dtype)
}

fn select(condition: Option<&Fact>, yes: Option<&Fact>, no: Option<&Fact>) -> Option<Fact> {
    let constant = |fact: Option<&Fact>| if let Some(&Fact::Constant(value)) = fact { Some(value) } else { None };
    let chosen = |holds: Scalar| if holds.bits() != 0 { (yes, no) } else { (no, yes) };
    // The limits beyond which `other` is `value` too.
    let agreeing = |other: Option<&Fact>, value: Scalar| {
        other.and_then(Fact::mask).filter(|mask| mask.outside == value).map_or(Vec::new(), |mask| mask.limits.clone())
    };
    if let Some(holds) = constant(condition) {
        return chosen(holds).0.cloned();
    }
    if let Some(mask) = condition.and_then(Fact::mask) {
        // Where the limits always hold, the value is the other branch's, with all that is known of that.
        if let Some(inside) = mask.inside.filter(|_| mask.limits.iter().all(|limit| limit.index.bounds().0 >= 0)) {
            return chosen(inside).0.cloned();
        }
        if let Some(mask) = mask.facing(|holds| constant(chosen(holds).0).is_some())
            && let (Some(&Fact::Constant(outside)), other) = chosen(mask.outside)
        {
            let inside = mask.inside.and_then(|inside| constant(chosen(inside).0));
            return Mask::fact([mask.limits.clone(), agreeing(other, outside)].concat(), outside, inside);
        }
    }
    let (outside, other) = constant(no).map(|value| (value, yes)).or(constant(yes).map(|value| (value, no)))?;
    Mask::fact(agreeing(other, outside), outside, None)
}
