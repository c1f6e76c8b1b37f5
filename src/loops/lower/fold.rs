//! Reductions and scans that keep accumulators.
//!
//! An `f32` sum that would give one accumulator too many terms accumulates in `f64`, so its error does not
//! grow with its length.

use super::nest::{Nest, periods};
use super::{Lowering, nested, trips};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp};
use crate::kernel::Instr;
use crate::kernel::body::{binary_weight, weight};
use crate::kernel::profile::Vectors;
use crate::loops::{Body, Clip, Ending, Fold, FoldForm, Jam, Loop, Part, Stmt, Sweep, Term, Value};

impl Lowering<'_> {
    /// Whether `terms` terms in one accumulator of the target's type would drift.
    pub(super) fn is_long_sum(&self, nest: &Nest, op: ReduceOp, terms: usize) -> bool {
        let dtype = self.memories[nest.sweep.store.memory].dtype;
        op == ReduceOp::Sum && dtype == DType::F32 && terms > self.profile.forms.longest_sum
    }

    /// The type of accumulators that each take `terms` terms.
    fn accumulator(&self, nest: &Nest, op: ReduceOp, terms: usize) -> DType {
        if self.is_long_sum(nest, op, terms) { DType::F64 } else { self.memories[nest.sweep.store.memory].dtype }
    }

    /// A reduction along its lane loop, or with none: partial results in lanes, and then their total.
    pub(super) fn total(&self, nest: Nest, op: ReduceOp, term: Term) -> Vec<Stmt> {
        let (sweep, folded) = (&nest.sweep, trips(&nest.folds));
        let (form, width) =
            sweep.lane.as_ref().map_or((FoldForm::Registers, 1), |lane| self.partial_results(sweep, lane));
        let jam = self.rows_of_total(&nest);
        // Rows hide each other's latency, and their partial results must all stay in registers.
        let vector = self.profile.lanes(self.memories[sweep.store.memory].dtype);
        let width = if jam.is_some() { width.min(2 * vector) } else { width };
        let terms = folded.saturating_mul(sweep.lane.as_ref().map_or(1, |lane| lane.extent.div_ceil(width)));
        let dtype = self.accumulator(&nest, op, terms);
        let runs = match &sweep.lane {
            Some(lane) if lane.clip.is_some() => clipped_periods(sweep, lane, width),
            Some(lane) => {
                periods(sweep, lane.var, lane.extent, width).into_iter().map(|run| (run.loops(), run.sweep)).collect()
            }
            None => vec![(Vec::new(), sweep.clone())],
        };
        let parts = runs.into_iter().map(|(loops, run)| part([&nest.folds[..], &loops].concat(), run, term, dtype));
        let finish = Sweep::of_accumulators(None, dtype, &self.memories, sweep.store.memory, sweep.store.at.clone());
        let fold = Fold { op, dtype, width, form, parts: parts.collect(), ending: Ending::Total, finish };
        let fold = vec![Stmt::Fold(Box::new(fold))];
        match jam {
            Some((place, jam)) => {
                nested(&[&nest.axes[..place], &nest.axes[place + 1..]].concat(), vec![Stmt::Jam(jam, fold)])
            }
            None => nested(&nest.axes, fold),
        }
    }

    /// The place of the axis whose rows are totalled together, and how, if they then share some of their work.
    fn rows_of_total(&self, nest: &Nest) -> Option<(usize, Jam)> {
        let (forms, body, lane) = (&self.profile.forms, &nest.sweep.body, nest.sweep.lane.as_ref()?);
        if forms.vectors != Vectors::Explicit
            || body.size() > forms.longest_jammed_body
            || body.checks().next().is_some()
        {
            return None;
        }
        // The loads that a second row does without.
        let saved = |axis: &Loop| {
            let [alone, shared] =
                [1, 2].map(|rows| body.loads_for_each_row(lane.var, axis.var, rows, self.profile.lanes(DType::F32)));
            alone - shared
        };
        let long = nest.axes.iter().enumerate().filter(|(_, axis)| axis.extent > 1);
        let (place, axis) = long.max_by(|a, b| saved(a.1).total_cmp(&saved(b.1)))?;
        (saved(axis) > 0.0).then(|| (place, Jam::even(axis.clone(), forms.fold_vectors)))
    }

    /// How the partial results of a reduction along `lane` are held, and how many there are: a power of two.
    fn partial_results(&self, sweep: &Sweep, lane: &Loop) -> (FoldForm, usize) {
        let dtype = self.memories[sweep.store.memory].dtype;
        let (vector, forms) = (self.profile.lanes(dtype), &self.profile.forms);
        let most = 1 << lane.extent.max(1).ilog2();
        let Vectors::Automatic { longest_packed_body, .. } = forms.vectors else {
            // A heavy body hides the latency itself, and a short loop is over before it matters.
            let vectors = if sweep.body.size() > forms.light_body { 2 } else { forms.fold_vectors };
            return (FoldForm::Registers, (vectors * vector).min(most / 2).max(vector));
        };
        if sweep.body.size() > longest_packed_body || !packs(&sweep.body, lane.var, dtype) {
            return (FoldForm::Array, (forms.fold_vectors * vector).min(most));
        }
        // A second vector must pay for the longer total, and leave no remainder.
        let double = 2 * vector;
        let doubles = lane.extent >= 2 * forms.fold_vectors * double && lane.extent.is_multiple_of(double);
        (FoldForm::Registers, if doubles { double } else { vector.min(most) })
    }

    /// A reduction across its lane loop, a few columns at a time.
    pub(super) fn columns(&self, nest: &Nest, op: ReduceOp, term: Term) -> Vec<Stmt> {
        nested(&nest.axes, self.by_columns(nest, op, term, Ending::Each))
    }

    /// A scan along `axis`, a few columns at a time.
    pub(super) fn scan(&self, mut nest: Nest, op: ReduceOp, term: Term, axis: usize) -> Vec<Stmt> {
        (nest.folds, nest.axes) = nest.axes.into_iter().partition(|each| each.var == Var::Loop(axis as u32));
        nested(&nest.axes, self.by_columns(&nest, op, term, Ending::Running))
    }

    fn by_columns(&self, nest: &Nest, op: ReduceOp, term: Term, ending: Ending) -> Vec<Stmt> {
        let dtype = self.accumulator(nest, op, trips(&nest.folds));
        let (form, most) = match self.profile.forms.vectors {
            Vectors::Explicit => (FoldForm::Registers, 2 * self.profile.forms.fold_vectors * self.profile.lanes(dtype)),
            Vectors::Automatic { .. } => (FoldForm::Array, self.profile.forms.revisited_bytes / dtype.size()),
        };
        let fold = |sweep: Sweep| {
            let (memory, at) = (sweep.store.memory, sweep.store.at.clone());
            let finish = Sweep::of_accumulators(sweep.lane.clone(), dtype, &self.memories, memory, at);
            let (width, form) = sweep.lane.as_ref().map_or((1, FoldForm::Registers), |lane| (lane.extent, form));
            let parts = vec![part(nest.folds.clone(), sweep, term, dtype)];
            vec![Stmt::Fold(Box::new(Fold { op, dtype, width, form, parts, ending, finish }))]
        };
        let most = if nest.sweep.body.size() > self.profile.forms.light_body { most.div_ceil(2) } else { most };
        let mut out = Vec::new();
        for run in self.split(nest.sweep.clone()) {
            let groups = match &run.sweep.lane {
                Some(lane) => groups(&run.sweep, lane, most),
                None => vec![(None, run.sweep.clone())],
            };
            for (over, sweep) in groups {
                out.extend(nested(&Vec::from_iter(run.loops().into_iter().chain(over)), fold(sweep)));
            }
        }
        out
    }
}

/// The clipped `lane` loop of `sweep` as whole periods and what is left, each with the loops around it.
fn clipped_periods(sweep: &Sweep, lane: &Loop, period: usize) -> Vec<(Vec<Loop>, Sweep)> {
    let (first, end) = lane.range();
    let (whole, rest) = end.plus(&first, -1).clamped(0, lane.extent as i64).div_mod(period as i64);
    let from = |start: Index, own: Loop| {
        let counter = own.counter().plus(&start, 1);
        sweep.with(own, &|var| (var == lane.var).then(|| counter.clone()))
    };
    let up_to = |var, extent, end| Loop { var, extent, clip: Some(Clip { first: Index::default(), end }) };
    let repeats = up_to(Var::Repeat, lane.extent / period, whole.clone());
    let periods = from(first.clone().plus(&repeats.counter(), period as i64), Loop::whole(lane.var, period));
    let last = from(first.plus(&whole, period as i64), up_to(lane.var, period.min(lane.extent), rest));
    vec![(vec![repeats], periods), (Vec::new(), last)]
}

/// The lane loop of `sweep` in groups of at most `most` columns, each kind with the loop over such groups.
fn groups(sweep: &Sweep, lane: &Loop, most: usize) -> Vec<(Option<Loop>, Sweep)> {
    let group = |start: usize, width: usize, count: usize| {
        let first = Index::var(Var::Panel, count).scaled(width as i64).offset(start as i64);
        let within = |bound: &Index| bound.clone().plus(&first, -1);
        let clip = lane.clip.as_ref().map(|clip| Clip { first: within(&clip.first), end: within(&clip.end) });
        let own = Loop { var: lane.var, extent: width, clip };
        let counter = own.counter().plus(&first, 1);
        (
            (count > 1).then(|| Loop::whole(Var::Panel, count)),
            sweep.with(own, &|var| (var == lane.var).then(|| counter.clone())),
        )
    };
    let (count, rest) = (lane.extent / most, lane.extent % most);
    let whole = (count > 0).then(|| group(0, most, count));
    whole.into_iter().chain((rest > 0).then(|| group(lane.extent - rest, rest, 1))).collect()
}

/// The terms of `sweep` at each of `steps`, as values of type `dtype`.
pub(super) fn part(steps: Vec<Loop>, sweep: Sweep, term: Term, dtype: DType) -> Part {
    let mut body = sweep.body;
    let mut widened = |value| match body.dtypes[value] == dtype {
        true => value,
        false => body.push(Value::Instr(Instr::Cast(dtype, value)), dtype),
    };
    let term = match term {
        Term::Value(value) => Term::Value(widened(value)),
        Term::Product(a, b) => Term::Product(widened(a), widened(b)),
        Term::Dot(..) => term,
    };
    Part { steps, lane: sweep.lane, body, term, prefetch: None }
}

/// Whether a C compiler packs copies of `body`, one for each step of `lane`, into cheap vector instructions.
fn packs(body: &Body, lane: Var, dtype: DType) -> bool {
    let is_cheap = |(value, own): (&Value, &DType)| match value {
        Value::Instr(Instr::Check { .. }) => false,
        Value::Instr(Instr::Load { .. }) => own.size() == dtype.size(),
        Value::Instr(instr) => own.size() <= dtype.size() && weight(instr) <= binary_weight(BinaryOp::Div),
        _ => true,
    };
    body.values.iter().zip(&body.dtypes).all(is_cheap)
        && body.loads_along(lane).all(|(_, at)| at.stride(lane) == Some(1))
}
