//! A stage as the loops that actually run, over flat memory. Costing and emission both read this,
//! so a cost describes the code that is written.
//!
//! Axes that continue each other in memory become one loop, and the lane loop is cut into runs in
//! which no index is clamped or divided.

use super::body::{binary_weight, weight};
use super::jam::Jam;
use super::{Array, ArrayId, Instr, InstrId, Kernel, Role, Stage, Work};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType};

/// The counter of the repeats of a [`Run`]; no stage has this many loops.
pub(crate) const REPEAT: Var = Var::Loop(u32::MAX - 1);
/// A lane loop with more borders than this keeps its clamps, since each run repeats the body.
const MAX_RUNS: usize = 5;
/// The largest target that is passed over again for each step of a fold.
const MAX_REVISITED_BYTES: usize = 16 << 10;
/// The most instructions of a body that is written once for each lane.
const MAX_LIGHT_BODY: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub var: Var,
    pub extent: usize,
    /// Where some items' loops are shorter: the counter runs over those of `0..extent` for which
    /// `origin + counter` is in `0..size`.
    pub clip: Option<(Index, usize)>,
}

impl Loop {
    /// The loop over the item's region of `array` on this axis.
    pub fn along(array: &Array, axis: usize) -> Self {
        let (span, size) = (&array.region[axis], array.ty.shape[axis]);
        let clip = (span.clipped(size) != (false, false)).then(|| (span.origin.clone(), size));
        Self { var: Var::Loop(axis as u32), extent: span.extent, clip }
    }
}

/// A part of the lane loop, run `repeats` times. Loads have one coordinate, their address.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub repeats: usize,
    pub lane: Option<Loop>,
    pub body: Vec<Instr>,
    /// Each address written, and the instruction whose value goes there. Only a [`Jam`] makes several.
    pub stores: Vec<(Index, InstrId)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Nest {
    /// The target's axes but the lane, outermost first.
    pub axes: Vec<Loop>,
    /// The folded loops but the lane.
    pub folds: Vec<Loop>,
    /// The innermost of all those, taken out of them, if the lane loop runs several of its rows at once.
    pub jam: Option<Jam>,
    /// Axes that run inside all of that, because the operand that is folded lies that way in memory.
    pub inner: Vec<Loop>,
    /// Whether the lane loop is folded.
    pub lane_is_folded: bool,
    /// The whole lane loop.
    pub whole: Run,
}

impl Nest {
    /// The loops of `stage`, with `address` placing each element of an array.
    pub fn new(kernel: &Kernel, stage: &Stage, address: impl Fn(&Array, &[Index]) -> Index) -> Self {
        let target = &kernel.arrays[stage.target];
        let flat = |instr: &Instr| match instr {
            Instr::Load { array, at } => Instr::Load { array: *array, at: vec![address(&kernel.arrays[*array], at)] },
            other => other.clone(),
        };
        let (rank, store) = match &stage.work {
            Work::Scatter { at, .. } => (0, address(target, at)),
            _ => (target.region.len(), address(target, &target.coordinates())),
        };
        let mut whole = Run {
            repeats: 1,
            lane: None,
            body: stage.body.iter().map(flat).collect(),
            stores: vec![(store, stage.work.value())],
        };
        let (mut axes, mut folds) = (Vec::new(), Vec::new());
        for (number, extent) in kernel.loop_extents(stage).into_iter().enumerate() {
            let own = if number < rank {
                Loop::along(target, number)
            } else {
                Loop { var: Var::Loop(number as u32), extent, clip: None }
            };
            match number {
                _ if Some(number) == stage.lane => whole.lane = Some(own),
                _ if extent == 1 && own.clip.is_none() => {}
                _ if number < rank => axes.push(own),
                _ => folds.push(own),
            }
        }
        let mut nest = Self {
            axes,
            folds,
            jam: None,
            inner: Vec::new(),
            lane_is_folded: stage.lane.is_some_and(|lane| lane >= rank),
            whole,
        };
        if matches!(stage.work, Work::Map(_) | Work::Reduce(..)) {
            while nest.merge_lane() {}
        }
        if matches!(stage.work, Work::Reduce(..)) {
            nest.follow_memory(kernel, target);
        }
        if matches!(stage.work, Work::Map(_) | Work::Reduce(..)) && !nest.lane_is_folded {
            let innermost = if nest.folds.is_empty() { &mut nest.axes } else { &mut nest.folds };
            nest.jam = innermost.last().and_then(|over| Jam::worthwhile(over, &nest.whole));
            innermost.truncate(innermost.len() - usize::from(nest.jam.is_some()));
        }
        nest
    }

    /// Orders the axes of a reduction so that it walks its largest operand from end to end.
    fn follow_memory(&mut self, kernel: &Kernel, target: &Array) {
        let operands = self.whole.lane_loads().filter(|&(array, _)| matches!(kernel.arrays[array].role, Role::Read(_)));
        let Some((_, address)) = operands.max_by_key(|&(array, _)| kernel.arrays[array].ty.elements()) else { return };
        // An axis along which the operand repeats stays outside.
        let step = |own: &Loop| address.stride(own.var).filter(|&step| step != 0).map_or(i64::MAX, i64::abs);
        self.axes.sort_by_key(|axis| std::cmp::Reverse(step(axis)));
        let is_small = target.extents().iter().product::<usize>() * target.ty.dtype.size() <= MAX_REVISITED_BYTES;
        if let (Some(fold), true) = (self.folds.last(), is_small && !self.lane_is_folded) {
            let fold = address.stride(fold.var).map_or(0, i64::abs);
            self.inner = self.axes.split_off(self.axes.partition_point(|axis| step(axis) >= fold));
        }
    }

    /// Joins the lane loop with a loop that continues it in every index, if there is one.
    fn merge_lane(&mut self) -> bool {
        let Some(lane) = self.whole.lane.clone().filter(|lane| lane.clip.is_none()) else { return false };
        let others = if self.lane_is_folded { &mut self.folds } else { &mut self.axes };
        let continues = |outer: &Loop| {
            self.whole.indices().all(|index| match (index.stride(outer.var), index.stride(lane.var)) {
                (Some(far), Some(near)) => far == near * lane.extent as i64,
                _ => false,
            })
        };
        let Some(found) = others.iter().rposition(continues) else { return false };
        let outer = others.remove(found);
        let extent = outer.extent * lane.extent;
        let clip = outer.clip.map(|(origin, size)| (origin.scaled(lane.extent as i64), size * lane.extent));
        // The joined counter takes the lane's stride, which by now accounts for the outer loop's too.
        let joined = |var| match var {
            _ if var == outer.var => Some(Index::default()),
            _ => (var == lane.var).then(|| Index::var(var, extent)),
        };
        self.whole = self.whole.with(1, Loop { var: lane.var, extent, clip }, &joined);
        true
    }
}

impl Run {
    /// The first address written.
    pub fn store(&self) -> &Index {
        &self.stores[0].0
    }

    pub(super) fn indices(&self) -> impl Iterator<Item = &Index> {
        self.body.iter().flat_map(Instr::indices).chain(self.stores.iter().map(|store| &store.0))
    }

    /// The array and address of each load that moves with the lane.
    pub fn lane_loads(&self) -> impl Iterator<Item = (ArrayId, &Index)> {
        let lane = self.lane.as_ref().map(|lane| lane.var);
        self.body.iter().filter_map(move |instr| match instr {
            Instr::Load { array, at } if at[0].uses(lane?) => Some((*array, &at[0])),
            _ => None,
        })
    }

    /// Whether clang packs copies of the body, one for each lane of a fold of `dtype`, into cheap vector
    /// instructions. Any other body is better left a loop.
    pub fn is_light(&self, kernel: &Kernel, dtype: DType) -> bool {
        let packs = |(instr, own): (&Instr, DType)| match instr {
            Instr::Check { .. } => false,
            Instr::Load { .. } => own.size() == dtype.size(),
            _ => own.size() <= dtype.size() && weight(instr) <= binary_weight(BinaryOp::Div),
        };
        let lane = self.lane.as_ref().map(|lane| lane.var);
        self.body.len() <= MAX_LIGHT_BODY
            && self.body.iter().zip(kernel.dtypes(&self.body)).all(packs)
            && self.lane_loads().all(|(_, address)| lane.and_then(|lane| address.stride(lane)) == Some(1))
    }

    /// This run over another lane loop, with its counters replaced.
    pub fn with(&self, repeats: usize, lane: Loop, counters: &impl Fn(Var) -> Option<Index>) -> Self {
        let body = self.body.iter().map(|instr| instr.map_indices(|index| index.substitute(counters))).collect();
        let stores = self.stores.iter().map(|(address, value)| (address.substitute(counters), *value)).collect();
        Self { repeats, lane: Some(lane), body, stores }
    }

    /// The lane loop in parts that vectorize: borders peeled off, or whole periods of a division.
    pub fn split(&self) -> Vec<Self> {
        let Some(Loop { var, extent, clip: None }) = self.lane else { return vec![self.clone()] };
        let part = |repeats: usize, start: usize, extent: usize| {
            let counter =
                Index::var(var, extent).plus(&Index::var(REPEAT, repeats), extent as i64).offset(start as i64);
            self.with(repeats, Loop { var, extent, clip: None }, &|other| (other == var).then(|| counter.clone()))
        };
        let mut cuts = vec![0, extent as i64];
        for instr in &self.body {
            if let Instr::Inside { index, least, most } = instr {
                borders(index, var, *least, *most, &mut cuts);
            }
            instr.indices().iter().for_each(|index| clamp_borders(index, var, &mut cuts));
        }
        cuts.retain(|cut| (0..=extent as i64).contains(cut));
        cuts.sort_unstable();
        cuts.dedup();
        if (3..=MAX_RUNS + 1).contains(&cuts.len()) {
            return cuts.windows(2).map(|pair| part(1, pair[0] as usize, (pair[1] - pair[0]) as usize)).collect();
        }
        match self.indices().filter_map(|index| divisor(index, var)).min().filter(|&by| by < extent) {
            Some(by) => {
                let rest = (!extent.is_multiple_of(by)).then(|| part(1, extent / by * by, extent % by));
                [part(extent / by, 0, by)].into_iter().chain(rest).collect()
            }
            None => vec![self.clone()],
        }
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

/// The least number that `index` divides the counter `var` by.
pub(super) fn divisor(index: &Index, var: Var) -> Option<usize> {
    let of = |(atom, _): &(Atom, i64)| match atom {
        Atom::Div(inner, by) | Atom::Mod(inner, by) if inner.stride(var) == Some(1) => Some(*by as usize),
        Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => divisor(inner, var),
        Atom::Var(..) => None,
    };
    index.terms.iter().filter_map(of).min()
}

/// The step of `index` along `var` within the runs that [`Run::split`] makes, if it can tell.
pub(super) fn stride_in_runs(index: &Index, var: Var) -> Option<i64> {
    let mut stride = 0;
    for (atom, scale) in index.terms.iter().filter(|(atom, _)| atom.any_var(&mut |other| other == var)) {
        stride += scale
            * match atom {
                Atom::Var(..) => 1,
                Atom::Clamp(inner, ..) if inner.terms.len() == 1 => inner.stride(var)?,
                Atom::Mod(inner, by) if *by >= 8 => stride_in_runs(inner, var).filter(|&step| step <= 1)?,
                Atom::Div(_, by) if *by >= 8 => 0,
                _ => return None,
            };
    }
    Some(stride)
}
