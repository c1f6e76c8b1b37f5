//! A stage as a nest of loops around one sweep.
//!
//! Axes that continue each other in memory become one loop, and the lane loop is cut into runs in which no
//! index is clamped or divided.

use super::{Lowering, nested};
use crate::ir::index::{Atom, Index, Var};
use crate::kernel::profile::Vectors;
use crate::kernel::{Instr, Role, Stage, Work};
use crate::loops::{Clip, Extreme, Loop, Stmt, Store, Sweep, Update};

pub(super) struct Nest {
    /// The target's axes but the lane, outermost first.
    pub axes: Vec<Loop>,
    /// The folded loops but the lane.
    pub folds: Vec<Loop>,
    pub lane_is_folded: bool,
    /// The whole lane loop.
    pub sweep: Sweep,
}

/// A part of a lane loop, run once for each value of [`Var::Repeat`].
pub(super) struct Run {
    pub repeats: usize,
    pub sweep: Sweep,
}

impl Run {
    /// The `length` steps of the lane loop `lane` from `start` on, and again every `length` steps.
    pub fn of(sweep: &Sweep, lane: Var, start: usize, length: usize, repeats: usize) -> Self {
        let counter =
            Index::var(lane, length).plus(&Index::var(Var::Repeat, repeats), length as i64).offset(start as i64);
        Self { repeats, sweep: sweep.with(Loop::whole(lane, length), &|var| (var == lane).then(|| counter.clone())) }
    }

    /// The loop over the repeats, if there are several.
    pub fn loops(&self) -> Vec<Loop> {
        Vec::from_iter((self.repeats > 1).then(|| Loop::whole(Var::Repeat, self.repeats)))
    }
}

impl Lowering<'_> {
    /// The loops of `stage` as the kernel has them, less those of one step.
    pub(super) fn nest(&self, stage: &Stage) -> Nest {
        let (target, mut body) = (&self.kernel.arrays[stage.target], self.flat(&stage.body));
        let extents = self.kernel.loop_extents(stage);
        let (rank, at, lane) = match &stage.work {
            Work::Scatter { at, .. } => {
                // Neighbours in the target are distinct elements, so their order does not matter.
                let at = self.address(stage.target, at);
                let is_lane = |&last: &usize| {
                    let (var, varies) = (Var::Loop(last as u32), body.varying(Var::Loop(last as u32)));
                    at.stride(var) == Some(1) && body.checks().all(|check| !varies[check])
                };
                let lane = extents.len().checked_sub(1).filter(is_lane);
                (0, at, lane)
            }
            work => {
                let lane = stage.lane.filter(|lane| match work {
                    Work::Scan { axis, .. } => lane != axis,
                    _ => !matches!(work, Work::ArgReduce { .. }),
                });
                (target.region.len(), self.address(stage.target, &target.coordinates()), lane)
            }
        };
        let store = Store { memory: stage.target, at, update: self.update(&stage.work, &mut body) };
        let (mut axes, mut folds, mut sweep) = (Vec::new(), Vec::new(), Sweep { lane: None, body, store });
        for (number, extent) in extents.into_iter().enumerate() {
            let var = Var::Loop(number as u32);
            let own = match number < rank {
                true => Loop::along(var, &target.region[number], target.ty.shape[number]),
                false => Loop::whole(var, extent),
            }
            .within(self.clip(stage, number));
            match number {
                _ if extent == 1
                    && own.clip.is_none()
                    && !matches!(stage.work, Work::Contract { .. } if Some(number) == lane) => {}
                _ if Some(number) == lane => sweep.lane = Some(own),
                _ if number < rank => axes.push(own),
                _ => folds.push(own),
            }
        }
        let lane_is_folded = sweep.lane.is_some() && lane.is_some_and(|lane| lane >= rank);
        Nest { axes, folds, lane_is_folded, sweep }
    }

    /// Lowers a stage without a register tile.
    pub(super) fn stage(&self, stage: &Stage, out: &mut Vec<Stmt>) {
        let mut nest = self.nest(stage);
        let (fill, loops) = match (&stage.work, nest.sweep.store.update) {
            (&Work::ArgReduce { max, last, value }, _) => {
                let steps = nest.folds.pop().unwrap_or_else(|| Loop::whole(Var::Repeat, 1));
                let Sweep { body, store: Store { memory, at, .. }, .. } = nest.sweep;
                let extreme = Extreme { max, last, steps, body, value, memory, at };
                (None, nested(&nest.axes, vec![Stmt::Extreme(Box::new(extreme))]))
            }
            (&Work::Scan { axis, .. }, Update::Combine(op, term)) => (None, self.scan(nest, op, term, axis)),
            (Work::Scatter { .. }, _) => (None, nested(&nest.folds, vec![Stmt::Sweep(nest.sweep)])),
            (_, Update::Set(_)) => (None, self.map(nest)),
            (_, Update::Combine(op, term)) => {
                while nest.merge_lane() {}
                let inner = self.follow_memory(&mut nest);
                if nest.lane_is_folded || nest.sweep.lane.is_none() {
                    (None, self.total(nest, op, term))
                } else if self.is_long_sum(&nest, op, super::trips(&nest.folds))
                    || self.folds_in_registers(&nest, &inner)
                {
                    nest.axes.extend(inner);
                    (None, self.columns(&nest, op, term))
                } else {
                    (Some(op.identity(self.memories[stage.target].dtype)), self.sweeps(nest, &inner))
                }
            }
        };
        self.declare(stage.target, fill, out);
        out.extend(loops);
    }

    /// Lowers a nest that stores each of its values.
    pub(super) fn map(&self, mut nest: Nest) -> Vec<Stmt> {
        while nest.merge_lane() {}
        if let Some(place) = self.row_axis(&nest) {
            nest.axes[place..].rotate_left(1);
        }
        self.sweeps(nest, &[])
    }

    /// The axis that continues a short lane loop in an operand, if a copy would else walk that by columns and out of
    /// the cache, as when it packs panels. Scattered stores wait less than scattered loads do.
    fn row_axis(&self, nest: &Nest) -> Option<usize> {
        let (lane, innermost, body) = (nest.sweep.lane.as_ref()?, nest.axes.last()?, &nest.sweep.body);
        let is_whole = nest.axes.iter().chain([lane]).all(|own| own.clip.is_none());
        if self.profile.forms.vectors != Vectors::Explicit || !is_whole {
            return None;
        }
        let (array, at) = body.loads_along(lane.var).max_by_key(|&(array, _)| self.kernel.arrays[array].ty.bytes())?;
        let dtype = self.memories[array].dtype;
        let walked =
            (at.stride(innermost.var)?.unsigned_abs() as usize).saturating_mul(innermost.extent * dtype.size());
        let is_by_columns = at.stride(lane.var) == Some(1)
            && lane.extent <= self.profile.panel(dtype)
            && walked > self.profile.target.cache_bytes[1] / 2;
        let continues = |axis: &Loop| at.stride(axis.var) == Some(lane.extent as i64);
        if is_by_columns { nest.axes.iter().position(continues) } else { None }
    }

    /// Whether a reduction across lanes keeps a few columns in registers for all its steps. It does not if
    /// that would walk a large operand by columns.
    fn folds_in_registers(&self, nest: &Nest, inner: &[Loop]) -> bool {
        if self.kernel.arrays[nest.sweep.store.memory].role != Role::Local {
            // Other items share the target, so this one cannot fill it with the identity.
            return true;
        }
        let Some(lane) = nest.sweep.lane.as_ref().filter(|lane| lane.clip.is_none()) else { return false };
        let dtype = self.memories[nest.sweep.store.memory].dtype;
        let narrow = lane.extent <= 2 * self.profile.forms.fold_vectors * self.profile.lanes(dtype) && inner.is_empty();
        let walked = super::trips(&nest.folds).saturating_mul(super::trips(inner) * lane.extent * dtype.size());
        self.profile.forms.vectors == Vectors::Explicit
            && (narrow
                || walked <= self.profile.target.cache_bytes[0]
                || nest.sweep.body.size() > self.profile.forms.light_body)
    }

    /// The nest as plain sweeps, with the axes `inner` right around them.
    fn sweeps(&self, nest: Nest, inner: &[Loop]) -> Vec<Stmt> {
        let Nest { mut axes, folds, sweep, .. } = nest;
        let transposing = if folds.is_empty() { self.transposing_jam(&mut axes, &sweep) } else { None };
        axes.extend(folds);
        let jam = transposing.or_else(|| self.jam(axes.last()?, &sweep));
        let runs = self.split(sweep).into_iter().flat_map(|run| nested(&run.loops(), vec![Stmt::Sweep(run.sweep)]));
        let body = nested(inner, runs.collect());
        match jam {
            Some(jam) => nested(&axes[..axes.len() - 1], vec![Stmt::Jam(jam, body)]),
            None => nested(&axes, body),
        }
    }

    /// Orders the axes of a reduction so that it walks its largest operand from end to end. Gives those that
    /// must run inside the folded loops for that.
    fn follow_memory(&self, nest: &mut Nest) -> Vec<Loop> {
        let Some(lane) = &nest.sweep.lane else { return Vec::new() };
        let arrays = &self.kernel.arrays;
        let operands =
            nest.sweep.body.loads_along(lane.var).filter(|&(array, _)| matches!(arrays[array].role, Role::Read(_)));
        let Some((_, address)) = operands.max_by_key(|&(array, _)| arrays[array].ty.elements()) else {
            return Vec::new();
        };
        // An axis along which the operand repeats stays outside.
        let step = |own: &Loop| address.stride(own.var).filter(|&step| step != 0).map_or(i64::MAX, i64::abs);
        nest.axes.sort_by_key(|axis| std::cmp::Reverse(step(axis)));
        let is_small = arrays[nest.sweep.store.memory].region_bytes() <= self.profile.forms.revisited_bytes;
        let Some(fold) = nest.folds.last().filter(|_| is_small && !nest.lane_is_folded) else { return Vec::new() };
        let fold = address.stride(fold.var).map_or(0, i64::abs);
        nest.axes.split_off(nest.axes.partition_point(|axis| step(axis) >= fold))
    }

    /// The lane loop in parts that vectorize: borders peeled off, and whole periods of a division.
    pub(super) fn split(&self, sweep: Sweep) -> Vec<Run> {
        let Some(Loop { var, extent, clip: None }) = sweep.lane else { return vec![Run { repeats: 1, sweep }] };
        let mut cuts = vec![0, extent as i64];
        for instr in sweep.body.instrs() {
            if let Instr::Inside { index, least, most } = instr {
                borders(index, var, *least, *most, &mut cuts);
            }
            instr.indices().iter().for_each(|index| clamp_borders(index, var, &mut cuts));
        }
        cuts.retain(|cut| (0..=extent as i64).contains(cut));
        cuts.sort_unstable();
        cuts.dedup();
        if (2..=self.profile.forms.most_runs).contains(&(cuts.len() - 1)) {
            // A short period would multiply the parts, and fill no vector.
            let vector = self.profile.lanes(self.memories[sweep.store.memory].dtype);
            let between = |pair: &[i64]| {
                let length = (pair[1] - pair[0]) as usize;
                undivided(Run::of(&sweep, var, pair[0] as usize, length, 1).sweep, var, length, vector)
            };
            return cuts.windows(2).flat_map(between).collect();
        }
        undivided(sweep, var, extent, 1)
    }
}

/// A lane loop of `extent` steps, in the periods of its counter's least divisor if that is not below `shortest`.
fn undivided(sweep: Sweep, lane: Var, extent: usize, shortest: usize) -> Vec<Run> {
    let period = sweep.indices().filter_map(|index| index.divisor(lane)).min();
    match period.filter(|period| (shortest..extent).contains(period)) {
        Some(period) => periods(&sweep, lane, extent, period),
        None => vec![Run { repeats: 1, sweep }],
    }
}

/// A lane loop of `extent` steps as whole periods, and what is left.
pub(super) fn periods(sweep: &Sweep, lane: Var, extent: usize, period: usize) -> Vec<Run> {
    let (repeats, rest) = (extent / period, extent % period);
    let whole = (repeats > 0).then(|| Run::of(sweep, lane, 0, period, repeats));
    whole.into_iter().chain((rest > 0).then(|| Run::of(sweep, lane, extent - rest, rest, 1))).collect()
}

impl Nest {
    /// Joins the lane loop with a loop that continues it in every index, if there is one.
    fn merge_lane(&mut self) -> bool {
        let Some(lane) = self.sweep.lane.clone().filter(|lane| lane.clip.is_none()) else { return false };
        let others = if self.lane_is_folded { &mut self.folds } else { &mut self.axes };
        let continues = |outer: &Loop| {
            self.sweep.indices().all(|index| match (index.stride(outer.var), index.stride(lane.var)) {
                (Some(far), Some(near)) => far == near * lane.extent as i64,
                _ => false,
            })
        };
        let Some(found) = others.iter().rposition(continues) else { return false };
        let outer = others.remove(found);
        let joined = outer.around(&lane);
        // The joined counter takes the lane's stride, which by now accounts for the outer loop's too.
        let counters = |var| match var {
            _ if var == outer.var => Some(Index::default()),
            _ => (var == lane.var).then(|| joined.counter()),
        };
        self.sweep = self.sweep.with(joined.clone(), &counters);
        true
    }
}

impl Loop {
    /// One loop, with the counter of `inner`, over the steps of this one and of that, which is not clipped.
    pub(super) fn around(&self, inner: &Self) -> Self {
        let scale = inner.extent as i64;
        let clip = self.clip.as_ref().map(|clip| Clip { first: clip.first.scaled(scale), end: clip.end.scaled(scale) });
        Self { var: inner.var, extent: self.extent * inner.extent, clip }
    }
}

/// Adds the counter values at which `index`, if it depends on `var` alone, enters and leaves a range.
fn borders(index: &Index, var: Var, least: i64, most: i64, cuts: &mut Vec<i64>) {
    if let [(Atom::Var(only, _), scale)] = index.terms[..]
        && only == var
    {
        let (from, to) = (least - index.constant, most - index.constant);
        let (from, to) = if scale > 0 { (from, to) } else { (-to, -from) };
        cuts.extend([-(-from).div_euclid(scale.abs()), to.div_euclid(scale.abs()) + 1]);
    }
}

fn clamp_borders(index: &Index, var: Var, cuts: &mut Vec<i64>) {
    for (atom, _) in &index.terms {
        match atom {
            Atom::Clamp(inner, low, high) => borders(inner, var, *low, *high, cuts),
            Atom::Div(inner, _) | Atom::Mod(inner, _) => clamp_borders(inner, var, cuts),
            Atom::Var(..) => {}
        }
    }
}
