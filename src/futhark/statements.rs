//! Statements as sequential loops that update their targets in place, for CPU targets.
//!
//! A Futhark loop must carry each array that it writes, so every loop names its *state*. Lane loops are left
//! for the C compiler to vectorize.

use super::values::{Bound, Load, Reads, Scope};
use super::{Writer, code, scalar, tile};
use crate::ir::{ReduceOp, Scalar};
use crate::kernel::ArrayId;
use crate::loops::{Binding, Body, Extreme, FoldForm, Loop, Place, Stmt, Sweep, Update};

/// A body to be written in a lane loop, once for each row.
pub(super) struct Leaf<'a> {
    pub lane: Option<&'a Loop>,
    pub body: &'a Body,
    pub rows: &'a [Binding],
    /// The accumulator of each row, if the body reads one.
    pub accumulators: &'a [String],
    pub load: Load<'a>,
}

impl<'a> Leaf<'a> {
    pub fn new(lane: Option<&'a Loop>, body: &'a Body, rows: &'a [Binding]) -> Self {
        Self { lane, body, rows, accumulators: &[], load: Reads::default().load }
    }
}

impl Writer<'_> {
    /// Writes the statements of one item.
    pub(super) fn item(&mut self, stmts: &[Stmt]) {
        for stmt in stmts {
            let sums = self.declare_tiles(&tile::within(stmt));
            self.statement(stmt, &[Binding::default()]);
            sums.iter().for_each(|sums| self.out.line(format!("let _ = {sums}")));
        }
    }

    pub(super) fn name(&self, memory: ArrayId) -> String {
        self.loops.memories[memory].place.to_string()
    }

    /// The pattern of the arrays that `stmt` writes. Futhark's compiler fails on a loop that carries any other.
    fn state(&self, stmt: &Stmt) -> String {
        let mut written = Vec::new();
        stmt.walk(&mut |inner| written.extend(inner.target().map(|memory| self.name(memory))));
        written.dedup();
        code::tuple(written.into_iter().chain(tile::within(stmt).iter().map(|(fold, _)| tile::sums(fold))))
    }

    /// Writes `stmt`, whose leaves each do these `rows` at once.
    fn statement(&mut self, stmt: &Stmt, rows: &[Binding]) {
        match stmt {
            Stmt::Declare { memory, fill } => {
                let own = &self.loops.memories[*memory];
                let elements =
                    if matches!(own.place, Place::Tile(_)) { "size".into() } else { own.elements().to_string() };
                self.array(
                    &own.place.to_string(),
                    &elements,
                    fill.unwrap_or(Scalar::from_int(own.dtype, 0)),
                    fill.is_none(),
                );
            }
            Stmt::For(each, body) => {
                let state = self.state(stmt);
                let depth = self.enter(&state, [each]);
                body.iter().for_each(|inner| self.statement(inner, rows));
                self.leave(&state, depth);
            }
            Stmt::Jam(jam, body) => {
                for (rows, first, count) in jam.ranges() {
                    let (state, bindings) = (self.state(stmt), jam.rows(rows));
                    self.out.open(format!("let {state} = loop {state} for rows < {} do", code::index(&count)));
                    let start = self.out.text.len();
                    self.out.line(format!("let {} = {} + rows * {rows}", jam.over.var, code::index(&first)));
                    body.iter().for_each(|inner| self.statement(inner, &bindings));
                    self.out.mark_unused(start, [jam.over.var]);
                    self.leave(&state, 1);
                }
            }
            Stmt::Sweep(sweep) => self.sweep(sweep, rows, ""),
            Stmt::Fold(fold) if fold.form == FoldForm::Tile => self.tile(fold, rows),
            Stmt::Fold(fold) => self.fold(fold),
            Stmt::Extreme(extreme) => self.extreme(extreme),
        }
    }

    /// Binds `name` to an array of `value`, or if it is `scratch`, to memory whose contents do not matter.
    pub(super) fn array(&mut self, name: &str, elements: &str, value: Scalar, scratch: bool) {
        let (attribute, value) = (if scratch { self.library.scratch } else { "" }, scalar::element(value));
        self.out.line(format!("let {name} = {attribute}replicate {elements} {value}"));
    }

    /// Opens `loops` that carry `state`, and gives how many. A `let` may follow.
    pub(super) fn enter<'l>(&mut self, state: &str, loops: impl IntoIterator<Item = &'l Loop>) -> usize {
        let mut depth = 0;
        for each in loops {
            let (counter, (first, end)) = (each.var, each.range());
            let count = code::index(&end.plus(&first, -1));
            self.out.open_loop(format!("let {state} = loop {state} for {counter} < {count} do"), counter);
            if first.as_constant() != Some(0) {
                self.out.line(format!("let {counter} = {counter} + {}", code::index(&first)));
            }
            depth += 1;
        }
        depth
    }

    pub(super) fn leave(&mut self, state: &str, depth: usize) {
        for _ in 0..depth {
            self.out.line(format!("in {state}"));
            self.out.close(1, "");
        }
    }

    /// Stores `value` at the position `at` of the variable `array`.
    pub(super) fn set(&mut self, array: &str, at: &str, value: &str) {
        // Under `#[unsafe]`, the value's assertions would be dropped along with the bounds check.
        self.out.line(format!("let value = {value}"));
        self.out.line(format!("let {array} = {}({array} with [{at}] = value)", self.attribute));
    }

    pub(super) fn store(&mut self, memory: ArrayId, at: &str, value: &str) {
        let (place, dtype) = (self.loops.memories[memory].place, self.loops.memories[memory].dtype);
        self.set(&place.to_string(), &self.position(place, at), &scalar::stored(value, dtype));
    }

    /// Writes the lane loop of `leaf`, which carries `state`, and in it calls `each` with the number and the
    /// values of each row. What does not change with the lane is bound outside.
    pub(super) fn lanes(&mut self, state: &str, leaf: Leaf<'_>, mut each: impl FnMut(&mut Self, usize, &Bound<'_>)) {
        let (Leaf { lane, body, rows, accumulators, load }, mut scope) = (leaf, Scope::default());
        let mut bind = |own: &mut Self, outside| {
            let mut bound = Vec::new();
            for (number, row) in rows.iter().enumerate() {
                let accumulator = accumulators.get(number).map_or("", String::as_str);
                bound.push(own.bind(&mut scope, body, row, Reads { load, accumulator, outside }));
            }
            bound
        };
        if let Some(lane) = lane.filter(|lane| lane.always_runs()) {
            bind(self, Some(lane.var));
        }
        let depth = self.enter(state, lane);
        for (number, bound) in bind(self, None).iter().enumerate() {
            each(self, number, bound);
        }
        self.leave(state, depth);
    }

    /// Writes `sweep`, which may read this `accumulator`.
    pub(super) fn sweep(&mut self, sweep: &Sweep, rows: &[Binding], accumulator: &str) {
        let (store, dtype) = (&sweep.store, self.loops.memories[sweep.store.memory].dtype);
        let leaf = Leaf { accumulators: &[accumulator.into()], ..Leaf::new(sweep.lane.as_ref(), &sweep.body, rows) };
        self.lanes(&self.name(store.memory), leaf, |own, _, bound| {
            let at = bound.index(&store.at);
            let value = match store.update {
                Update::Set(value) => bound.value(value),
                Update::Combine(op, term) => {
                    own.out.line(format!("let old = {}", scalar::loaded(&own.element(store.memory, &at), dtype)));
                    own.combined(op, dtype, "old", bound, term)
                }
            };
            own.store(store.memory, &at, &value);
        });
    }

    fn extreme(&mut self, extreme: &Extreme) {
        let (dtype, position, row) = (extreme.body.dtypes[extreme.value], extreme.steps.var, Binding::default());
        self.out.line(format!(
            "let (_, at) = loop (best, at) = ({}, 0i64)",
            scalar::literal(ReduceOp::Sum.identity(dtype))
        ));
        self.out.open(format!("for {position} < {}i64 do", extreme.steps.extent));
        let bound = self.bind(&mut Scope::default(), &extreme.body, &row, Reads::default());
        self.out.line(format!("let new = {}", bound.value(extreme.value)));
        let better = scalar::takes_over(extreme.max, extreme.last, dtype, "new", "best");
        self.out.line(format!("in if {position} == 0 || {better} then (new, {position}) else (best, at)"));
        self.out.close(1, "");
        self.store(extreme.memory, &code::index(&extreme.at), "at");
    }
}
