//! A stage as sequential loops that update its target in place, for CPU targets.
//!
//! The innermost loop is left for the C compiler to vectorize. A sum along it is split into lanes by
//! hand, since the compiler may not reorder one.

use super::Library;
use super::code::{self, Code};
use super::scalar::{self, Body};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp};
use crate::kernel::body::varying;
use crate::kernel::jam::Jam;
use crate::kernel::nest::{Loop, Nest, REPEAT, Run};
use crate::kernel::{Array, ArrayId, InstrId, Kernel, Stage, Work};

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

    /// Writes a loop for each size of block of `jam`, whose body `each` writes for that many rows.
    pub fn blocks(&mut self, state: &str, jam: &Jam, mut each: impl FnMut(&mut Self, usize)) {
        let (counter, (first, count)) = (code::var(jam.over.var), jam.over.range());
        self.out.line(format!("let (next, left) = ({}, {count})", first.unwrap_or_else(|| code::int(0))));
        for &(rows, most) in &jam.blocks {
            let count = if rows == 1 { "left".into() } else { format!("i64.min {most} (left // {rows})") };
            self.out.line(format!("let blocks = {count}"));
            self.out.open(format!("let {state} = loop {state} for block < blocks do"));
            self.out.line(format!("let {counter} = next + block * {rows}"));
            each(self, rows);
            self.leave(state, 1);
            self.out.line(format!("let (next, left) = (next + blocks * {rows}, left - blocks * {rows})"));
        }
    }

    pub fn element(&self, array: &str, address: &Index) -> String {
        format!("({}{array}[{}])", self.attribute, code::index(address))
    }

    pub fn store(&mut self, array: &str, address: &Index, value: &str) {
        // Under `#[unsafe]`, the value's assertions would be dropped along with the bounds check.
        self.out.line(format!("let value = {value}"));
        self.out.line(format!("let {array} = {}({array} with [{}] = value)", self.attribute, code::index(address)));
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

    /// Writes `stage`, which is no contraction. The target of a reduction must hold the identity throughout.
    pub fn stage(&mut self, stage: &Stage) {
        let nest = Nest::new(self.kernel, stage, self.address);
        let (array, dtype) = (self.names[stage.target].clone(), self.kernel.arrays[stage.target].ty.dtype);
        match stage.work {
            Work::Reduce(op, value) if nest.lane_is_folded => self.lane_split(&array, &nest, op, value, dtype),
            Work::ArgReduce { max, last, value } => self.arg_reduce(&array, &nest, max, last, value),
            _ => {
                let (depth, runs) = (self.enter(&array, nest.axes.iter().chain(&nest.folds)), nest.whole.split());
                let innermost = |own: &mut Self, block: &dyn Fn(&Run) -> Run| {
                    let depth = own.enter(&array, &nest.inner);
                    runs.iter().for_each(|run| own.updates(stage, &block(run)));
                    own.leave(&array, depth);
                };
                match &nest.jam {
                    Some(jam) => self.blocks(&array, jam, |own, rows| innermost(own, &|run| jam.block(run, rows))),
                    None => innermost(self, &Run::clone),
                }
                self.leave(&array, depth);
            }
        }
    }

    /// Writes `run`, which stores or combines each of its values in the target of `stage`.
    fn updates(&mut self, stage: &Stage, run: &Run) {
        let (array, target) = (self.names[stage.target].clone(), &self.kernel.arrays[stage.target]);
        let dtype = target.ty.dtype;
        self.run(&array, run, |own, body| {
            for (address, value) in &run.stores {
                let value = body.checked(*value);
                let value = match stage.work {
                    Work::Reduce(op, _) | Work::Scatter { combine: Some(op), .. } => {
                        own.combined(op, &array, dtype, address, &value)
                    }
                    Work::Scan { op, axis, .. } if target.region[axis].extent > 1 => {
                        // The first element finds the identity in its own place.
                        let counter = Index::var(Var::Loop(axis as u32), target.region[axis].extent);
                        let before = address.clone().plus(&counter.clamped(0, 1), -target.strides[axis]);
                        own.combined(op, &array, dtype, &before, &value)
                    }
                    _ => value,
                };
                own.store(&array, address, &scalar::stored(&value, dtype));
            }
        });
    }

    /// A reduction along contiguous memory: partial results in lanes, then a tree over the lanes.
    fn lane_split(&mut self, array: &str, nest: &Nest, op: ReduceOp, value: InstrId, dtype: DType) {
        let Some(Loop { var, extent, .. }) = nest.whole.lane else { return };
        let light = nest.whole.is_light(self.kernel, dtype);
        let vector = self.library.target.lanes(dtype);
        let mut lanes = (if light { 2 } else { 4 } * vector).min(1 << extent.ilog2());
        while lanes > vector && light && (extent < 8 * lanes || !extent.is_multiple_of(lanes)) {
            lanes /= 2;
        }
        let part = |repeats: usize, start: usize, length: usize| {
            let counter = Index::var(var, length).plus(&Index::var(REPEAT, repeats), lanes as i64).offset(start as i64);
            let lane = Loop { var, extent: length, clip: None };
            nest.whole.with(repeats, lane, &|other| (other == var).then(|| counter.clone()))
        };
        let outer = self.enter(array, &nest.axes);
        let identity = scalar::literal(op.identity(dtype));
        let mut in_memory = vec![part(1, extent / lanes * lanes, extent % lanes)];
        if light {
            // Scalars that clang packs into registers; the array is what makes it try.
            let names = (0..lanes).map(|lane| format!("p{lane}"));
            let (state, repeat) =
                (code::tuple(names.clone()), Loop { var: REPEAT, extent: extent / lanes, clip: None });
            self.out.line(format!("let {state} = {}", code::tuple(vec![identity; lanes])));
            let depth = self.enter(&state, nest.folds.iter().chain([&repeat]));
            let across = Jam::even(Loop { var, extent: lanes, clip: None }, lanes);
            let run = across.block(&part(extent / lanes, 0, lanes), lanes);
            let body = Body::new(self.kernel, &run.body);
            self.bind(&body, |_| true);
            for (name, (_, value)) in names.clone().zip(&run.stores) {
                self.out.line(format!(
                    "let {name} = {}",
                    self.library.binary(op.binary(), dtype, &name, &body.value(*value))
                ));
            }
            self.leave(&state, depth);
            let elements: Vec<String> = names.map(|name| scalar::stored(&name, dtype)).collect();
            self.out.line(format!("let lanes = opaque [{}]", elements.join(", ")));
        } else {
            self.out.line(format!("let lanes = replicate {lanes} {}", scalar::stored(&identity, dtype)));
            in_memory.insert(0, part(extent / lanes, 0, lanes));
        }
        in_memory.retain(|run| run.lane.as_ref().is_some_and(|lane| lane.extent > 0));
        let folds = self.enter("lanes", nest.folds.iter().filter(|_| !in_memory.is_empty()));
        for run in &in_memory {
            let lane = Index::var(var, run.lane.as_ref().map_or(1, |lane| lane.extent));
            self.run("lanes", run, |own, body| {
                let total = own.combined(op, "lanes", dtype, &lane, &body.checked(value));
                own.store("lanes", &lane, &scalar::stored(&total, dtype));
            });
        }
        self.leave("lanes", folds);
        self.library.totals.insert((op, dtype, lanes));
        self.store(array, nest.whole.store(), &format!("{} lanes", total_name(op, dtype, lanes)));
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
        self.store(array, nest.whole.store(), "at");
        self.leave(array, outer);
    }
}

fn total_name(op: ReduceOp, dtype: DType, lanes: usize) -> String {
    format!("eggja_{op}_{dtype}_{lanes}")
}

/// Defines the function that folds an array of `lanes` partial results, as a tree.
pub(super) fn define_total(out: &mut Code, library: &mut Library, (op, dtype, lanes): (ReduceOp, DType, usize)) {
    out.line("#[inline]");
    out.open(format!("def {} (lanes: [{lanes}]{dtype}) : {dtype} =", total_name(op, dtype, lanes)));
    let load = |lane| format!("let p{lane} = {}", scalar::loaded(&format!("lanes[{lane}]"), dtype));
    out.line((0..lanes).map(load).collect::<Vec<_>>().join(" "));
    for half in std::iter::successors(Some(lanes / 2), |half| Some(half / 2)).take_while(|&half| half > 0) {
        let mut pair = |lane| library.binary(op.binary(), dtype, &format!("p{lane}"), &format!("p{}", lane + half));
        out.line((0..half).map(|lane| format!("let p{lane} = {}", pair(lane))).collect::<Vec<_>>().join(" "));
    }
    out.line(format!("in {}", scalar::stored("p0", dtype)));
    out.close(1, "\n");
}
