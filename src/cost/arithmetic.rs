//! Counting the instructions of a kernel's loops, in the units of [`KernelFeatures`].

use super::KernelFeatures;
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, UnaryOp};
use crate::kernel::body::{binary_weight, weight};
use crate::kernel::profile::{StepWork, Vectors};
use crate::kernel::{Instr, Profile};
use crate::loops::{
    Body, Ending, Fold, FoldForm, Loop, Loops, Part, Pass, Spread, Stmt, Sweep, TRANSPOSED_ROWS, Term, Update, Value,
};

pub(super) struct Arithmetic<'a> {
    pub features: &'a mut KernelFeatures,
    pub loops: &'a Loops,
    pub profile: &'a Profile,
}

/// How often a statement runs, and for how many rows at once.
#[derive(Clone, Copy)]
struct Entries {
    count: f64,
    /// The counter of the rows, if there is a jam.
    across: Option<Var>,
    rows: usize,
}

impl Entries {
    fn times<'a>(self, loops: impl IntoIterator<Item = &'a Loop>) -> Self {
        Self { count: loops.into_iter().fold(self.count, |count, each| count * each.extent as f64), ..self }
    }
}

/// What each element of a lane loop takes beside its body.
#[derive(Clone, Copy, Default)]
struct Extra<'a> {
    arithmetic: f64,
    accesses: f64,
    /// The address that it stores at, if it stores in memory.
    store: Option<&'a Index>,
}

impl Arithmetic<'_> {
    pub fn pass(&mut self, pass: &Pass) {
        let items = pass.items() as f64;
        if pass.spread != Spread::Elements {
            self.features.scalar_ops += items * self.profile.costs.item_setup;
        }
        self.stmts(&pass.body, Entries { count: items, across: None, rows: 1 });
    }

    fn stmts(&mut self, stmts: &[Stmt], entries: Entries) {
        let costs = &self.profile.costs;
        for stmt in stmts {
            match stmt {
                Stmt::Declare { memory, fill } => {
                    let memory = &self.loops.memories[*memory];
                    let each = if fill.is_some() || self.profile.forms.clears_locals { costs.clear } else { 0.0 };
                    self.features.vector_ops +=
                        entries.count * (memory.elements() * memory.dtype.size()) as f64 / 4.0 * each;
                }
                Stmt::For(each, body) => self.stmts(body, entries.times([each])),
                Stmt::Jam(jam, body) => {
                    for blocks in jam.blocks.iter().filter(|blocks| blocks.count > 0) {
                        let count = entries.count * blocks.count as f64;
                        self.stmts(body, Entries { count, across: Some(jam.over.var), rows: blocks.rows });
                    }
                }
                Stmt::Sweep(sweep) => self.sweep(sweep, entries),
                Stmt::Fold(fold) if fold.form == FoldForm::Tile => self.tile(fold, entries),
                Stmt::Fold(fold) => self.fold(fold, entries),
                Stmt::Extreme(extreme) => {
                    let extra = Extra { arithmetic: costs.extreme + costs.latency, ..Extra::default() };
                    self.lane_loop(None, &extreme.body, entries.times([&extreme.steps]), extra);
                }
            }
        }
    }

    fn sweep(&mut self, sweep: &Sweep, entries: Entries) {
        let (costs, store) = (&self.profile.costs, Some(&sweep.store.at));
        let extra = match sweep.store.update {
            Update::Set(_) => Extra { arithmetic: 0.0, accesses: costs.store, store },
            Update::Combine(op, _) => {
                // The rows of a block that fold into one element share its load and store.
                let shares = entries.across.is_some_and(|across| !sweep.store.at.uses(across));
                let accesses = (costs.store + costs.load) / if shares { entries.rows as f64 } else { 1.0 };
                Extra { arithmetic: self.combining(op, sweep.lane.as_ref()), accesses, store }
            }
        };
        self.lane_loop(sweep.lane.as_ref(), &sweep.body, entries, extra);
    }

    /// The operations to fold in one term. Without lanes, each waits for the one before.
    fn combining(&self, op: ReduceOp, lane: Option<&Loop>) -> f64 {
        binary_weight(op.binary()) + if lane.is_none() { self.profile.costs.latency } else { 0.0 }
    }

    fn fold(&mut self, fold: &Fold, entries: Entries) {
        let costs = &self.profile.costs;
        let in_memory = fold.form == FoldForm::Array;
        for part in &fold.parts {
            let wide = (fold.dtype.size().max(4) / 4) as f64;
            let arithmetic =
                wide * self.combining(fold.op, part.lane.as_ref()) + if in_memory { costs.load } else { 0.0 };
            let steps = entries.times(&part.steps);
            self.unrolled(part.lane.as_ref(), &part.body, steps, Extra { arithmetic, ..Extra::default() });
            if fold.ending == Ending::Running {
                self.sweep(&fold.finish, steps);
            }
        }
        match fold.ending {
            Ending::Total if fold.width > 1 => {
                let total = if in_memory { costs.total_in_memory } else { costs.total_in_registers };
                self.features.scalar_ops += entries.count * entries.rows as f64 * total;
            }
            Ending::Running => {}
            _ => self.sweep(&fold.finish, entries),
        }
    }

    fn tile(&mut self, fold: &Fold, entries: Entries) {
        let (profile, costs) = (self.profile, &self.profile.costs);
        let (lanes, width) = (profile.lanes(fold.dtype), profile.lanes(DType::F32) as f64);
        let (rows, vectors) = (entries.rows, fold.width.div_ceil(lanes));
        let mut divisions = 0;
        for part in &fold.parts {
            let depth = Entries { count: 1.0, ..entries }.times(&part.steps).count;
            let longest = part.steps.iter().max_by_key(|step| step.extent);
            let mut slowdown = 1.0;
            for (memory, address) in part.body.loads().filter_map(|(memory, at)| Some((memory, at.first()?))) {
                let size = self.loops.memories[memory].dtype.size();
                let apart =
                    longest.and_then(|step| address.stride(step.var)).unwrap_or(0).unsigned_abs() as usize * size;
                if !address.uses(Var::Column) {
                    divisions += address.complexity();
                    slowdown += if apart as f64 >= costs.cache_line { costs.sparse_scalars } else { 0.0 };
                } else if apart > 2 * fold.width * fold.dtype.size() && depth > costs.cached_steps {
                    let conflicts = apart.is_multiple_of(profile.forms.conflict_bytes);
                    slowdown += if conflicts { costs.conflicting_vectors } else { costs.sparse_vectors };
                }
            }
            let time = profile.step_time_of(rows, vectors, self.step_work(fold, part, entries));
            self.features.tile_ops += entries.count * depth * time * width * slowdown;
        }
        let finish = costs.tile_finish + fold.finish.body.values.iter().map(|value| self.weight(value)).sum::<f64>();
        self.features.vector_ops += entries.count * (rows * vectors) as f64 * width * finish;
        let singly = match (profile.forms.vectors, &fold.finish.lane) {
            (Vectors::Automatic { .. }, Some(lane)) => (lane.extent % (lanes / 4).max(1) * rows) as f64 * finish,
            _ => 0.0,
        };
        self.features.scalar_ops +=
            entries.count * (costs.tile_setup + costs.division * (rows * divisions) as f64 + singly);
    }

    /// What a step of a register tile does for each of its vectors.
    fn step_work(&self, fold: &Fold, part: &Part, entries: Entries) -> StepWork {
        let body = &part.body;
        let dot = if let Term::Dot(a, b) = part.term { body.dot(a, b) } else { None };
        let mut work = dot.map_or(StepWork::of(fold.dtype), |(dot, _)| self.profile.dot_work(dot));
        let varies = body.varying(Var::Column);
        for (number, value) in body.values.iter().enumerate().filter(|&(number, _)| varies[number]) {
            work.widening += match value {
                _ if dot.is_some() || part.term == Term::Value(number) => 0.0,
                Value::Instr(Instr::Load { .. }) => f64::from(body.dtypes[number].size() < 4),
                _ => self.weight(value),
            };
        }
        // The panels of a lone row share no vector.
        if entries.across.is_some_and(|across| body.loads_along(Var::Column).any(|(_, at)| at.uses(across))) {
            work.widening *= entries.rows as f64;
        }
        work
    }

    fn weight(&self, value: &Value) -> f64 {
        match value {
            Value::Instr(Instr::Check { .. } | Instr::Inside { .. }) => self.profile.costs.index_test,
            Value::Instr(instr) => weight(instr),
            Value::MultiplyAdd(..) | Value::Accumulator => 1.0,
            Value::Unused => 0.0,
        }
    }

    /// Counts a lane loop that is started anew at each entry.
    fn lane_loop(&mut self, lane: Option<&Loop>, body: &Body, entries: Entries, extra: Extra<'_>) {
        if let Some(lane) = lane.filter(|lane| lane.extent > 1) {
            let costs = &self.profile.costs;
            self.features.scalar_ops +=
                entries.count * (costs.loop_setup + costs.stream_check * streams(body, lane.var) as f64);
        }
        self.unrolled(lane, body, entries, extra);
    }

    /// Counts the steps of a lane loop.
    fn unrolled(&mut self, lane: Option<&Loop>, body: &Body, entries: Entries, extra: Extra<'_>) {
        let (costs, width) = (&self.profile.costs, self.profile.lanes(DType::F32));
        let (var, extent) = lane.map_or((None, 1), |lane| (Some(lane.var), lane.extent));
        let varies = var.map_or_else(|| vec![false; body.values.len()], |var| body.varying(var));
        // Moving an element on its own costs scalar work, but leaves the rest of the loop vectorized.
        let access = |address: &Index, bytes: usize, alone: f64| match var.map(|var| address.stride(var)) {
            None => (0.0, 0.0),
            _ if address.any_var(&mut |other| matches!(other, Var::Data(value) if varies[value as usize])) => {
                (0.0, alone)
            }
            Some(Some(-1..=1)) => (0.0, 0.0),
            Some(Some(2..=4)) => (costs.interleaved, 0.0),
            Some(Some(step))
                if (step.unsigned_abs() as usize * bytes).is_multiple_of(self.profile.forms.conflict_bytes) =>
            {
                (0.0, alone * costs.conflict)
            }
            Some(Some(_)) => (0.0, alone),
            Some(None) => (0.0, alone + costs.division * address.complexity() as f64),
        };
        let (more, mut singly) = extra.store.map_or((0.0, 0.0), |store| access(store, 4, costs.scatter));
        let (mut arithmetic, mut accesses) = (extra.arithmetic, extra.accesses + more);
        // The indices of a body mostly share their divisions.
        let mut hoisted = costs.division * body.indices().map(Index::complexity).max().unwrap_or(0) as f64;
        let shared = match (var, entries.across) {
            (Some(var), Some(across)) if entries.rows > 1 => {
                body.loads_for_each_row(var, across, entries.rows, width)
                    / body.loads_for_each_row(var, across, 1, width).max(1.0)
            }
            _ => 1.0,
        };
        let (mut plain, mut calls) = (true, 0.0);
        for (number, value) in body.values.iter().enumerate() {
            if !varies[number] {
                hoisted += self.weight(value);
                continue;
            }
            let operand = body.dtypes[value.operands().first().copied().unwrap_or(number)];
            let wide = (operand.size().max(4) / 4) as f64;
            if let Some(weight) = division_by_constant(body, value) {
                arithmetic += weight * wide * wide;
                continue;
            }
            let is_vector = has_vector_form(value, operand);
            plain &= is_vector && body.dtypes[number] != DType::F16;
            calls += f64::from(!is_vector && matches!(value, Value::Instr(Instr::Unary(..) | Instr::Binary(..))));
            if let Value::Instr(Instr::Load { at, .. }) = value {
                let in_blocks =
                    self.profile.forms.vectors == Vectors::Explicit && entries.rows.is_multiple_of(TRANSPOSED_ROWS);
                let (more, alone) = match var.zip(entries.across) {
                    Some((var, across)) if in_blocks && body.is_transposed(number, var, across) => {
                        (costs.interleaved, 0.0)
                    }
                    _ => access(&at[0], operand.size(), costs.gather),
                };
                let narrow = match self.profile.forms.vectors {
                    _ if operand.size() >= 4 => 0.0,
                    Vectors::Explicit => 1.0,
                    Vectors::Automatic { .. } => costs.widening,
                };
                (accesses, singly) = (accesses + (costs.load * wide + narrow + more) * shared, singly + alone * shared);
            } else {
                arithmetic += self.weight(value) * wide;
            }
        }
        // The elements that no vector instruction handles.
        let rest = match (self.profile.forms.vectors, var) {
            (Vectors::Explicit, Some(_)) if extent > 1 => 0,
            (Vectors::Automatic { shortest_loop, most_streams, .. }, Some(var))
                if plain
                    && streams(body, var) <= most_streams
                    && (extent >= shortest_loop || extra.store.is_none()) =>
            {
                extent % (width / 2).max(1)
            }
            _ => extent,
        };
        let (each, count) =
            (arithmetic.max(accesses) + costs.unhidden * arithmetic.min(accesses), entries.count * entries.rows as f64);
        self.features.vector_ops += count * (extent - rest).next_multiple_of(width) as f64 * each;
        let scalar = rest as f64 * each * costs.scalar_share + (extent - rest) as f64 * singly;
        self.features.scalar_ops += count * (hoisted + scalar + extent as f64 * calls * costs.library_call);
    }
}

/// The instructions that `value` takes if it divides integers of 32 bits by a constant. A compiler multiplies the
/// even and the odd lanes by a reciprocal, joins them, shifts, and corrects for the sign.
fn division_by_constant(body: &Body, value: &Value) -> Option<f64> {
    const QUOTIENT: f64 = 7.0;
    let &Value::Instr(Instr::Binary(op, _, divisor)) = value else { return None };
    match (op, &body.values[divisor]) {
        (_, Value::Instr(Instr::Const(divisor))) if !divisor.dtype().is_int() => None,
        (BinaryOp::Div, Value::Instr(Instr::Const(_))) => Some(QUOTIENT),
        (BinaryOp::Rem, Value::Instr(Instr::Const(_))) => Some(QUOTIENT + 2.0),
        _ => None,
    }
}

/// How many runs of memory `body` reads along `lane`. Loads a constant apart are in one.
fn streams(body: &Body, lane: Var) -> usize {
    let mut streams: Vec<_> = body.loads_along(lane).map(|(memory, address)| (memory, &address.terms)).collect();
    streams.sort_unstable();
    streams.dedup();
    streams.len()
}

/// Whether `value`, with operands of `dtype`, is computed for a whole vector at once.
fn has_vector_form(value: &Value, dtype: DType) -> bool {
    use UnaryOp::{Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Erf, Exp, Log, Log1p, Sin, Sinh, Sqrt, Tan, Tanh};
    let Value::Instr(instr) = value else { return true };
    match *instr {
        Instr::Check { .. } | Instr::Binary(BinaryOp::Rem, ..) => false,
        Instr::Unary(Sqrt | Exp | Log | Log1p | Tanh | Erf | Sin | Cos, _) | Instr::Binary(BinaryOp::Pow, ..) => {
            dtype == DType::F32
        }
        Instr::Unary(Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh, _) => false,
        Instr::Binary(BinaryOp::Div, ..) => dtype.is_float(),
        _ => true,
    }
}
