//! Statements in C: loops as loops, and each leaf as vector code.

use super::values::{Count, Instance, Lanes, Named, Scope, folded};
use super::vector::Family;
use super::{Writer, index, scalar};
use crate::ir::index::Var;
use crate::ir::{DType, NIBBLES, Scalar};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Binding, Body, Ending, Extreme, Fold, Loop, Part, Stmt, Store, Sweep, Term, Update, Value};

/// A long lane loop of at most this many values is unrolled this many times.
const SHORT_BODY: usize = 8;
const UNROLLED: usize = 4;

impl Writer<'_> {
    /// Writes `stmts`, whose leaves each do these `rows` at once.
    pub(super) fn statements(&mut self, stmts: &[Stmt], rows: &[Binding]) {
        for stmt in stmts {
            match stmt {
                Stmt::Declare { memory, fill } => fill.iter().for_each(|&fill| self.fill(*memory, fill)),
                Stmt::For(each, body) => self.loops(std::slice::from_ref(each), &mut |own| own.statements(body, rows)),
                Stmt::Jam(jam, body) => {
                    for (rows, first, count) in jam.ranges() {
                        let (var, end) = (jam.over.var, index::plain(&first.clone().plus(&count, rows as i64)));
                        let head =
                            format!("for (i64 {var} = {}; {var} < {end}; {var} += {rows})", index::plain(&first));
                        self.block(head, |own| own.statements(body, &jam.rows(rows)));
                    }
                }
                Stmt::Sweep(sweep) => self.leaf(sweep.lane.as_ref(), |own| own.sweep(sweep, rows)),
                Stmt::Fold(fold) => {
                    self.leaf(fold.parts.first().and_then(|part| part.lane.as_ref()), |own| own.fold(fold, rows));
                }
                Stmt::Extreme(extreme) => self.leaf(None, |own| own.extreme(extreme)),
            }
        }
    }

    fn loops(&mut self, loops: &[Loop], inside: &mut dyn FnMut(&mut Self)) {
        let Some((outer, inner)) = loops.split_first() else { return inside(self) };
        let (var, (first, end)) = (outer.var, outer.range());
        let head = format!("for (i64 {var} = {}; {var} < {}; {var}++)", index::plain(&first), index::plain(&end));
        self.block(head, |own| own.loops(inner, inside));
    }

    /// Gives a leaf a scope of its own, and skips it where its lane loop is empty, as nothing may be read then.
    fn leaf(&mut self, lane: Option<&Loop>, inside: impl FnOnce(&mut Self)) {
        let range = lane.filter(|lane| !lane.always_runs()).map(Loop::range);
        self.block(
            range.map_or(String::new(), |(first, end)| {
                format!("if ({} < {})", index::plain(&first), index::plain(&end))
            }),
            inside,
        );
    }

    fn fill(&mut self, memory: ArrayId, value: Scalar) {
        let (lane, mut body) = (Loop::whole(Var::Column, self.loops.memories[memory].elements()), Body::default());
        let update = Update::Set(body.push(Value::Instr(Instr::Const(value)), value.dtype()));
        let sweep = Sweep { store: Store { memory, at: lane.counter(), update }, lane: Some(lane), body };
        self.statements(&[Stmt::Sweep(sweep)], &[Binding::default()]);
    }

    /// The vector types for `bodies` that end in values of `dtype`. The functions of `f32` have no wide form.
    fn family<'b>(&self, dtype: DType, mut bodies: impl Iterator<Item = &'b Body>) -> Family {
        let is_narrow = |body: &Body| {
            let computes = |value: &Value| matches!(value, Value::Instr(Instr::Unary(..) | Instr::Binary(..)));
            let is_single = |value: &Value| value.operands().iter().any(|&operand| body.dtypes[operand] == DType::F32);
            body.dtypes.iter().any(|dtype| dtype.is_half())
                || body.values.iter().any(|value| computes(value) && is_single(value))
        };
        let wide = dtype.size() == 8 && !bodies.any(is_narrow);
        Family { lanes: if wide { self.lanes / 2 } else { self.lanes }, wide }
    }

    fn sweep(&mut self, sweep: &Sweep, rows: &[Binding]) {
        let instances = |lanes: Option<Lanes>| {
            Vec::from_iter(rows.iter().map(|row| Instance::new(&sweep.body, row, lanes.clone(), Named::default())))
        };
        let mut scope = Scope::default();
        let lane = match &sweep.lane {
            Some(lane) if lane.extent > 1 => lane,
            other => {
                other.iter().for_each(|lane| self.line(format_args!("const i64 {} = 0;", lane.var)));
                return self.update(&mut scope, &sweep.store, instances(None));
            }
        };
        self.bind(&mut scope, &mut instances(None), Some(lane.var));
        let target = &self.loops.memories[sweep.store.memory];
        let family = self.family(target.dtype, [&sweep.body].into_iter());
        let (var, width, extent) = (lane.var, family.lanes, lane.extent);
        let vector = |own: &mut Self, count: Count| {
            let lanes = Lanes { var, family, start: var.to_string(), count };
            own.update(&mut scope.clone(), &sweep.store, instances(Some(lanes)));
        };
        if lane.clip.is_some() {
            let (first, end) = lane.range();
            self.line(format_args!("const i64 end = {};", index::plain(&end)));
            self.line(format_args!("i64 {var} = {};", index::plain(&first)));
            if extent >= width {
                self.unroll(sweep, rows, extent / width);
                self.block(format_args!("for (; {var} + {width} <= end; {var} += {width})"), |own| {
                    vector(own, Count::Known(width))
                });
            }
            return self
                .block(format_args!("if ({var} < end)"), |own| vector(own, Count::AtRunTime(format!("end - {var}"))));
        }
        let reads_target = sweep.body.loads().any(|(memory, _)| self.loops.memories[memory].place == target.place);
        let (rest, may_repeat) = (extent % width, matches!(sweep.store.update, Update::Set(_)) && !reads_target);
        if rest > 0 && extent > width && may_repeat {
            // The last vector ends where the loop does, and stores some elements again.
            return self.block(format_args!("for (i64 next = 0; next < {extent}; next += {width})"), |own| {
                own.line(format_args!("const i64 {var} = next < {0} ? next : {0};", extent - width));
                vector(own, Count::Known(width));
            });
        }
        if extent >= width {
            self.unroll(sweep, rows, extent / width);
            let head = format!("for (i64 {var} = 0; {var} < {}; {var} += {width})", extent - rest);
            self.block(head, |own| vector(own, Count::Known(width)));
        }
        if rest > 0 {
            self.line(format_args!("const i64 {var} = {};", extent - rest));
            vector(self, Count::Known(rest));
        }
    }

    /// Asks the compiler to unroll the next loop, of this many `trips`, if its counting would rival its work.
    fn unroll(&mut self, sweep: &Sweep, rows: &[Binding], trips: usize) {
        if sweep.body.size() * rows.len() <= SHORT_BODY && trips >= UNROLLED * UNROLLED {
            self.line(format_args!("#pragma GCC unroll {UNROLLED}"));
        }
    }

    /// Computes `instances` and makes their stores. Those that fold into one element share its load and store.
    fn update(&mut self, scope: &mut Scope, store: &Store, mut instances: Vec<Instance<'_>>) {
        self.bind(scope, &mut instances, None);
        let dtype = self.loops.memories[store.memory].dtype;
        for group in instances.chunk_by(|a, b| a.index(&store.at, None) == b.index(&store.at, None)) {
            let last = &group[group.len() - 1];
            let value = match store.update {
                Update::Set(value) => last.value(value).clone(),
                Update::Combine(op, term) => {
                    let ty = last
                        .lanes
                        .as_ref()
                        .map_or(scalar::computed_type(dtype).to_string(), |lanes| lanes.family.ty(dtype));
                    let mut total = self.load(&mut Scope::default(), last, store.memory, &store.at);
                    for instance in group {
                        let next = self.combined(scope, instance, op, &total, term);
                        total.name = self.name(scope, &ty, next);
                    }
                    total
                }
            };
            self.store(scope, last, store.memory, &store.at, &value);
        }
    }

    fn fold(&mut self, fold: &Fold, rows: &[Binding]) {
        let has_lanes = fold.parts.iter().any(|part| part.lane.is_some());
        let bodies = fold.parts.iter().map(|part| &part.body).chain([&fold.finish.body]);
        let family = has_lanes.then(|| self.family(fold.dtype, bodies));
        let (identity, vectors) = (
            scalar::literal(fold.op.identity(fold.dtype)),
            family.map_or(1, |family| fold.width.div_ceil(family.lanes)),
        );
        let (ty, identity) = match family {
            Some(family) => (family.ty(fold.dtype), family.splat(&identity, fold.dtype)),
            None => (scalar::computed_type(fold.dtype).to_string(), identity),
        };
        for row in 0..rows.len() {
            let all = Vec::from_iter((0..vectors).map(|vector| format!("{} = {identity}", accumulator(row, vector))));
            self.line(format_args!("{ty} {};", all.join(", ")));
        }
        for part in &fold.parts {
            // A loop that picks the nibbles of a word is written out, which makes its shifts constants.
            let picks = |step: &Loop| {
                step.extent <= NIBBLES
                    && part.body.instrs().any(|instr| matches!(instr, Instr::Index(at) if at.uses(step.var)))
            };
            let (outer, inner) =
                part.steps.split_at(part.steps.len() - usize::from(part.steps.last().is_some_and(picks)));
            self.loops(outer, &mut |own| {
                if !inner.is_empty() {
                    own.line(format_args!("#pragma GCC unroll {NIBBLES}"));
                }
                own.loops(inner, &mut |own| {
                    own.step(fold, part, family, rows);
                    if fold.ending == Ending::Running {
                        own.finish(fold, family, rows);
                    }
                });
            });
        }
        match (fold.ending, family) {
            (Ending::Running, _) => {}
            (Ending::Total, Some(family)) => {
                let total = |(row, binding)| {
                    let total = Named::variable(self.total(fold, family, row, vectors), false);
                    Instance::new(&fold.finish.body, binding, None, total)
                };
                let instances = rows.iter().enumerate().map(total).collect();
                self.update(&mut Scope::default(), &fold.finish.store, instances);
            }
            _ => self.finish(fold, family, rows),
        }
    }

    /// One step of `part`. Rows come one after another, so that a register tile holds one scalar at a time.
    fn step(&mut self, fold: &Fold, part: &Part, family: Option<Family>, rows: &[Binding]) {
        if let Some((memory, at)) = &part.prefetch {
            // Integers, since the address may lie past its array.
            let (place, at) = (self.loops.memories[*memory].place, index::plain(at));
            self.line(format_args!(
                "__builtin_prefetch((void *)((uintptr_t){place} + ({at}) * sizeof *{place}), 0, 2);"
            ));
        }
        let mut scope = Scope::default();
        for (row, binding) in rows.iter().enumerate() {
            for (vector, lanes) in vectors(part.lane.as_ref(), binding, family).into_iter().enumerate() {
                let mut instance = [Instance::new(&part.body, binding, lanes.clone(), Named::default())];
                let total = Named::variable(accumulator(row, vector), family.is_some());
                if let Term::Dot(scalars, vectors) = part.term {
                    self.dot(&mut scope, &instance[0], &total.name, scalars, vectors);
                    continue;
                }
                self.bind(&mut scope, &mut instance, None);
                let mut next = self.combined(&mut scope, &instance[0], fold.op, &total, part.term);
                // Lanes past the loop's end would count in a total.
                if let Some(Lanes { family, count, .. }) = lanes
                    .filter(|lanes| fold.ending == Ending::Total && lanes.count != Count::Known(lanes.family.lanes))
                {
                    next =
                        family.select(fold.dtype, &format!("first_{}({count})", family.suffix()), &next, &total.name);
                }
                self.line(format_args!("{} = {next};", total.name));
            }
        }
    }

    /// Runs the finish of `fold` on each accumulator.
    fn finish(&mut self, fold: &Fold, family: Option<Family>, rows: &[Binding]) {
        let (finish, mut scope) = (&fold.finish, Scope::default());
        for (row, binding) in rows.iter().enumerate() {
            let instance = |(vector, lanes)| {
                Instance::new(&finish.body, binding, lanes, Named::variable(accumulator(row, vector), family.is_some()))
            };
            let instances =
                vectors(finish.lane.as_ref(), binding, family).into_iter().enumerate().map(instance).collect();
            self.update(&mut scope, &finish.store, instances);
        }
    }

    /// Folds the accumulators of `row` into one, as a tree, and gives its name.
    fn total(&mut self, fold: &Fold, family: Family, row: usize, vectors: usize) -> String {
        let (mut scope, ty) = (Scope::default(), family.ty(fold.dtype));
        let mut join = |own: &mut Self, a: &str, b: &str| {
            own.name(&mut scope, &ty, folded(fold.op, fold.dtype, Some(family), a, b))
        };
        let mut left = std::collections::VecDeque::from_iter((0..vectors).map(|vector| accumulator(row, vector)));
        let mut total = left.pop_front().unwrap_or_default();
        while let Some(next) = left.pop_front() {
            left.push_back(join(self, &total, &next));
            total = left.pop_front().unwrap_or_default();
        }
        for half in (0..family.lanes.ilog2()).rev().map(|bit| 1 << bit) {
            let swapped =
                family.shuffle(family.element(fold.dtype), &total, &total, (0..family.lanes).map(|lane| lane ^ half));
            let swapped = self.name(&mut Scope::default(), &ty, swapped);
            total = join(self, &total, &swapped);
        }
        let first = format!("{total}[0]{}", if fold.dtype == DType::Bool { " & 1" } else { "" });
        self.name(&mut Scope::default(), scalar::computed_type(fold.dtype), first)
    }

    fn extreme(&mut self, extreme: &Extreme) {
        let (dtype, position, row) = (extreme.body.dtypes[extreme.value], extreme.steps.var, Binding::default());
        self.line(format_args!("{} best = 0;", scalar::computed_type(dtype)));
        self.line("i64 at = 0;");
        self.loops(std::slice::from_ref(&extreme.steps), &mut |own| {
            let mut instance = [Instance::new(&extreme.body, &row, None, Named::default())];
            own.bind(&mut Scope::default(), &mut instance, None);
            let new = &instance[0].value(extreme.value).name;
            let beats =
                format!("{new} {}{} best", if extreme.max { ">" } else { "<" }, if extreme.last { "=" } else { "" });
            let or_nan = match (dtype.is_float(), extreme.last) {
                (false, _) => String::new(),
                (true, true) => format!(" || {new} != {new}"),
                (true, false) => format!(" || ({new} != {new} && best == best)"),
            };
            own.line(format_args!("if ({position} == 0 || {beats}{or_nan}) best = {new}, at = {position};"));
        });
        self.line(format_args!("{}[{}] = at;", self.loops.memories[extreme.memory].place, index::plain(&extreme.at)));
    }
}

fn accumulator(row: usize, vector: usize) -> String {
    format!("acc{row}_{vector}")
}

/// The vectors that together do every step of a short lane loop in this `row`; or with no lanes, one scalar.
fn vectors(lane: Option<&Loop>, row: &Binding, family: Option<Family>) -> Vec<Option<Lanes>> {
    let (Some(lane), Some(family)) = (lane, family) else { return vec![None] };
    let [first, end] = <[_; 2]>::from(lane.range()).map(|bound| row.apply(&bound));
    let vector = |skipped: usize| {
        let start = first.clone().offset(skipped as i64);
        let left = end.clone().plus(&start, -1);
        let count = match left.as_constant() {
            Some(left) => Count::Known(left.clamp(0, family.lanes as i64) as usize),
            None => Count::AtRunTime(index::plain(&left)),
        };
        Some(Lanes { var: lane.var, family, start: format!("({})", index::plain(&start)), count })
    };
    (0..lane.extent).step_by(family.lanes).map(vector).collect()
}
