//! A stage as sequential loops that update its target in place, for CPU targets.
//!
//! The innermost loop is left for the C compiler to vectorize. A sum along it is split into lanes by
//! hand, since the compiler may not reorder one.

use super::code::{self, Code};
use super::scalar::{self, Body};
use super::{Library, tile};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp};
use crate::kernel::body::varying;
use crate::kernel::nest::{Loop, Nest, REPEAT, Run};
use crate::kernel::{Array, ArrayId, InstrId, Kernel, Stage, Work};

/// A lane-split reduction keeps at most this many vectors of partial results.
const PARTIAL_VECTORS: usize = 4;

/// Writes the stages of one kernel.
pub(super) struct Stages<'a> {
    pub out: &'a mut Code,
    pub library: &'a mut Library,
    pub kernel: &'a Kernel,
    /// The variable that holds each array.
    pub names: Vec<String>,
    /// Where an element is in that variable.
    pub address: &'a dyn Fn(&Array, &[Index]) -> Index,
    /// What goes before each access to an array.
    pub attribute: &'static str,
}

impl Loop {
    /// The counter's first value and the number of values, as expressions.
    pub(super) fn range(&self) -> (Option<String>, String) {
        let Some((origin, size)) = &self.clip else { return (None, code::int(self.extent as i64)) };
        let end =
            format!("(i64.max 0 (i64.min {} {}))", self.extent, code::index(&origin.scaled(-1).offset(*size as i64)));
        if origin.bounds().0 >= 0 {
            return (None, end);
        }
        let first = format!("(i64.max 0 {})", code::index(&origin.scaled(-1)));
        let count = format!("(i64.max 0 ({end} - {first}))");
        (Some(first), count)
    }

    /// Whether every item runs it at least once.
    fn always_runs(&self) -> bool {
        self.clip
            .as_ref()
            .is_none_or(|(origin, size)| origin.bounds().0 + self.extent as i64 > 0 && origin.bounds().1 < *size as i64)
    }
}

impl Stages<'_> {
    /// Opens `loops` that carry `state`. A `let` may follow.
    pub fn enter<'l>(&mut self, state: &str, loops: impl IntoIterator<Item = &'l Loop>) -> usize {
        let mut depth = 0;
        for each in loops {
            let (counter, (first, count)) = (code::var(each.var), each.range());
            self.out.open(format!("let {state} = loop {state} for {counter} < {count} do"));
            if let Some(first) = first {
                self.out.line(format!("let {counter} = {counter} + {first}"));
            }
            depth += 1;
        }
        depth
    }

    pub fn leave(&mut self, state: &str, depth: usize) {
        for _ in 0..depth {
            self.out.line(format!("in {state}"));
            self.out.close(1, "");
        }
    }

    fn element(&self, array: &str, address: &Index) -> String {
        format!("({}{array}[{}])", self.attribute, code::index(address))
    }

    fn store(&mut self, array: &str, address: &Index, value: &str) {
        self.out.line(format!("let {array} = {}({array} with [{}] = {value})", self.attribute, code::index(address)));
    }

    fn bind(&mut self, body: &Body<'_>, wanted: impl Fn(InstrId) -> bool) {
        let (names, attribute) = (&self.names, self.attribute);
        let element = |array: ArrayId, at: &[Index]| format!("({attribute}{}[{}])", names[array], code::index(&at[0]));
        body.bind(self.out, self.library, wanted, &element);
    }

    /// Writes the loops of `run`, which carry `state`; `finish` gets the instructions and ends the body.
    fn run(&mut self, state: &str, run: &Run, finish: impl FnOnce(&mut Self, &Body<'_>)) {
        let body = Body::new(self.kernel, &run.body);
        let repeat = Loop { var: REPEAT, extent: run.repeats, clip: None };
        let outer = self.enter(state, (run.repeats > 1).then_some(&repeat));
        let lane = run.lane.as_ref().filter(|lane| lane.extent > 1 || lane.clip.is_some());
        let inside = match lane {
            Some(lane) if !lane.always_runs() => vec![true; run.body.len()],
            _ => varying(&run.body, |var| lane.is_some_and(|lane| lane.var == var)),
        };
        self.bind(&body, |instr| !inside[instr]);
        let inner = self.enter(state, lane);
        self.bind(&body, |instr| inside[instr]);
        finish(self, &body);
        self.leave(state, outer + inner);
    }

    /// `op` of the element at `address` and `value`, for storing.
    fn combined(&mut self, op: ReduceOp, array: &str, dtype: DType, address: &Index, value: &str) -> String {
        self.out.line(format!("let old = {}", scalar::loaded(&self.element(array, address), dtype)));
        self.out.line(format!("let new = {value}"));
        format!("({})", self.library.binary(op.binary(), dtype, "old", "new"))
    }

    /// Writes `stage`. The target of a reduction or contraction must hold the identity throughout.
    pub fn stage(&mut self, stage: &Stage) {
        let nest = Nest::new(self.kernel, stage, self.address);
        let (array, target) = (self.names[stage.target].clone(), &self.kernel.arrays[stage.target]);
        let dtype = target.ty.dtype;
        match stage.work {
            Work::Contract { scalars, vectors, rows, columns } => {
                tile::contract(self, &array, &nest, [scalars, vectors], rows, columns, dtype)
            }
            Work::Reduce(op, value) if nest.lane_is_folded => self.lane_split(&array, &nest, op, value, dtype),
            Work::ArgReduce { max, last, value } => self.arg_reduce(&array, &nest, max, last, value),
            Work::Map(value) | Work::Reduce(_, value) | Work::Scan { value, .. } | Work::Scatter { value, .. } => {
                let depth = self.enter(&array, nest.axes.iter().chain(&nest.folds));
                for run in nest.whole.split() {
                    self.run(&array, &run, |own, body| {
                        let value = body.checked(value);
                        let value = match stage.work {
                            Work::Reduce(op, _) | Work::Scatter { combine: Some(op), .. } => {
                                own.combined(op, &array, dtype, &run.store, &value)
                            }
                            Work::Scan { op, axis, .. } if target.region[axis].extent > 1 => {
                                // The first element finds the identity in its own place.
                                let counter = Index::var(Var::Loop(axis as u32), target.region[axis].extent);
                                let before = run.store.clone().plus(&counter.clamped(0, 1), -target.strides[axis]);
                                own.combined(op, &array, dtype, &before, &value)
                            }
                            _ => value,
                        };
                        own.store(&array, &run.store, &scalar::stored(&value, dtype));
                    });
                }
                self.leave(&array, depth);
            }
        }
    }

    /// A reduction along contiguous memory: partial results in lanes, then a tree over the lanes.
    fn lane_split(&mut self, array: &str, nest: &Nest, op: ReduceOp, value: InstrId, dtype: DType) {
        let Some(Loop { var, extent, .. }) = nest.whole.lane else { return };
        let vector = self.library.lanes(dtype);
        let mut lanes = (PARTIAL_VECTORS * vector).min(1 << extent.ilog2());
        while lanes > vector && (extent < 4 * lanes || !extent.is_multiple_of(lanes)) {
            lanes /= 2;
        }
        let outer = self.enter(array, &nest.axes);
        let identity = scalar::stored(&scalar::literal(op.identity(dtype)), dtype);
        self.out.line(format!("let lanes = replicate {lanes} {identity}"));
        let folds = self.enter("lanes", &nest.folds);
        for (repeats, start, length) in [(extent / lanes, 0, lanes), (1, extent / lanes * lanes, extent % lanes)] {
            let lane = Index::var(var, length);
            let counter = lane.clone().plus(&Index::var(REPEAT, repeats), lanes as i64).offset(start as i64);
            let run = nest.whole.with(repeats, Loop { var, extent: length, clip: None }, &|other| {
                (other == var).then(|| counter.clone())
            });
            if length > 0 {
                self.run("lanes", &run, |own, body| {
                    let total = own.combined(op, "lanes", dtype, &lane, &body.checked(value));
                    own.store("lanes", &lane, &scalar::stored(&total, dtype));
                });
            }
        }
        self.leave("lanes", folds);
        for half in std::iter::successors(Some(lanes / 2), |half| Some(half / 2)).take_while(|&half| half > 0) {
            let (each, lane) = (Loop { var, extent: half, clip: None }, Index::var(var, half));
            let depth = self.enter("lanes", (half > 1).then_some(&each));
            let other = scalar::loaded(&self.element("lanes", &lane.clone().offset(half as i64)), dtype);
            let total = self.combined(op, "lanes", dtype, &lane, &other);
            self.store("lanes", &lane, &scalar::stored(&total, dtype));
            self.leave("lanes", depth);
        }
        self.store(array, &nest.whole.store, &self.element("lanes", &Index::default()));
        self.leave(array, outer);
    }

    fn arg_reduce(&mut self, array: &str, nest: &Nest, max: bool, last: bool, value: InstrId) {
        let dtype = self.kernel.dtypes(&nest.whole.body)[value];
        let position = nest.folds.first().map_or("0i64".into(), |fold| code::var(fold.var));
        let outer = self.enter(array, &nest.axes);
        self.out.line(format!("let (best, at) = ({}, 0i64)", scalar::literal(ReduceOp::Sum.identity(dtype))));
        let depth = self.enter("(best, at)", &nest.folds);
        self.run("(best, at)", &nest.whole, |own, body| {
            own.out.line(format!("let new = {}", body.checked(value)));
            let better = scalar::takes_over(max, last, dtype, "new", "best");
            own.out.line(format!(
                "let (best, at) = if {position} == 0 || {better} then (new, {position}) else (best, at)"
            ));
        });
        self.leave("(best, at)", depth);
        self.store(array, &nest.whole.store, "at");
        self.leave(array, outer);
    }
}
