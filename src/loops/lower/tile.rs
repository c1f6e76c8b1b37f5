//! A contraction as register tiles: a few rows by a few vectors of sums, and what becomes of each.
//!
//! The outermost loops are the batches, along which the vector operand changes, and the innermost are the
//! steps of the sum. Between them come the panels of columns and the blocks of rows, in the order that keeps
//! the smaller operand in the cache.

use super::dot::take_dot;
use super::epilogue::Border;
use super::nest::Nest;
use super::{Lowering, epilogue, nested, trips};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp};
use crate::kernel::body::needed;
use crate::kernel::contract::by_panels;
use crate::kernel::profile::Vectors;
use crate::kernel::{ArrayId, Instr, Role, Stage, Work};
use crate::loops::{
    Blocks, Body, Clip, Ending, Fold, FoldForm, Jam, Loop, Part, Place, Stmt, Store, Sweep, Term, Update, Value,
    ValueId,
};

/// The loops of a contraction, before they are put in order.
#[derive(Clone)]
struct Tiles {
    /// The other axes that a tile does not span.
    across: Vec<Loop>,
    /// The axes that it does, as one.
    rows: Jam,
    /// The factors of a term.
    step: Body,
    finish: Sweep,
    border: Option<Border>,
}

/// What all tiles of a contraction share.
#[derive(Clone, Copy)]
struct Sum<'a> {
    lane: &'a Loop,
    /// Whether the target ends within a panel, for some item.
    is_ragged: bool,
    /// The width of a whole panel.
    columns: usize,
    steps: &'a [Loop],
    /// The largest load of the vector operand, in a step.
    load: ValueId,
    term: Term,
    dtype: DType,
}

impl Lowering<'_> {
    /// Lowers `stage` if it has a register tile, and tells whether the first of the `later` stages runs in it.
    pub(super) fn contraction(&self, stage: &Stage, later: &[&Stage], out: &mut Vec<Stmt>) -> Option<bool> {
        let (&Work::Contract { scalars, vectors, rows, columns }, Role::Local) =
            (&stage.work, self.kernel.arrays[stage.target].role)
        else {
            return None;
        };
        let Nest { axes, folds, sweep, lane_is_folded: false } = self.nest(stage) else { return None };
        let (Some(lane), Update::Combine(_, term)) = (sweep.lane.clone(), sweep.store.update) else { return None };
        let dtype = self.memories[stage.target].dtype;
        if !dtype.is_float() && self.profile.forms.vectors != Vectors::Explicit {
            return None;
        }
        let panelled = |index: &Index| by_panels(index, lane.var, lane.extent, columns);
        let mut step = sweep.body.map_indices(panelled);
        let load = self.largest_load(stage, vectors)?;
        let mut steps = joined(&folds, &mut step, load);
        let term = take_dot(&mut step, &mut steps, [scalars, vectors]).unwrap_or(term);
        let blocks = self.blocked(&mut steps, &mut step, dtype, columns);
        // An axis of one element is a batch: where it is clipped, nothing may be read.
        let moves_vectors = |axis: &Loop| step.values[load].indices().iter().any(|index| index.uses(axis.var));
        let (batches, across): (Vec<Loop>, Vec<Loop>) =
            axes.into_iter().partition(|axis| moves_vectors(axis) || axis.extent == 1);

        let column = Loop::whole(Var::Column, columns);
        let finish =
            Sweep::of_accumulators(Some(column), dtype, &self.memories, stage.target, panelled(&sweep.store.at));
        let mut plain = Tiles { across, rows: Jam::even(Loop::whole(Var::Row, 1), 1), step, finish, border: None };
        let fused = if blocks.is_empty() { self.with_epilogue(&plain, stage, later, &lane, columns) } else { None };
        if !blocks.is_empty() {
            plain.add_to_target();
        }
        let plain = self.with_best_rows(plain, rows, trips(&steps));
        let fused = fused.map(|fused| self.with_best_rows(fused, rows, trips(&steps)));
        let time = |tiles: &Tiles| self.row_time(tiles, trips(&steps));
        let fused = fused.filter(|fused| time(fused) <= self.profile.forms.epilogue_slowdown * time(&plain));
        let (took_next, tiles) = (fused.is_some(), fused.unwrap_or(plain));

        let target = tiles.finish.store.memory;
        match &tiles.border {
            Some(border) => self.declare_with_border(target, border, out),
            None => self.declare(target, (!blocks.is_empty()).then(|| ReduceOp::Sum.identity(dtype)), out),
        }
        let own = &self.kernel.arrays[stage.target];
        let is_cut = |axis: usize| own.region[axis].clipped(own.ty.shape[axis]).1;
        let is_ragged = stage.lane.is_some_and(is_cut) || !lane.extent.is_multiple_of(columns);
        let sum = Sum { lane: &lane, is_ragged, columns, steps: &steps, load, term, dtype };
        let panels =
            Panels::of(&lane, columns).into_iter().flat_map(|panels| self.panels(&sum, &tiles, panels, took_next));
        out.extend(nested(&batches, nested(&blocks, panels.collect())));
        Some(took_next)
    }

    /// The load of the largest array among those that make the instruction `factor`.
    fn largest_load(&self, stage: &Stage, factor: ValueId) -> Option<ValueId> {
        let needed = needed(&stage.body, &[factor]);
        let size =
            |&instr: &ValueId| stage.body[instr].as_load().map(|(array, _)| self.kernel.arrays[array].ty.bytes());
        (0..needed.len()).filter(|&instr| needed[instr] && size(&instr).is_some()).max_by_key(size)
    }

    /// The tiles of `panels`. Unless they are `exact`, they store whole panels, which a local's padding allows.
    fn panels(&self, sum: &Sum<'_>, tiles: &Tiles, panels: Panels, exact: bool) -> Vec<Stmt> {
        let (Sum { lane, columns, steps, dtype, .. }, forms) = (*sum, &self.profile.forms);
        let at = |var| panels.only.as_ref().filter(|_| var == lane.var).cloned();
        let clip = panels
            .over
            .as_ref()
            .filter(|_| exact && lane.clip.is_some() && sum.is_ragged)
            .map(|over| Clip { first: Index::default(), end: lane.range().1.plus(&over.counter(), -(columns as i64)) });
        let finish = tiles.finish.with(Loop { var: Var::Column, extent: panels.width, clip }, &at);
        // The last panel is summed in whole vectors, which the operand's padding allows.
        let (vector, body) = (self.profile.lanes(dtype), tiles.step.map_indices(|index| index.substitute(&at)));
        let width = panels.width.next_multiple_of(vector).min(columns);
        let rows = match width <= vector && forms.vectors == Vectors::Explicit {
            true => Jam::even(tiles.rows.over.clone(), forms.narrow_tile_rows),
            false => tiles.rows.clone(),
        };
        let height = trips(&tiles.across) * rows.over.extent;
        let rows_outside = self.streams_rows(sum, height);
        let prefetch = panels
            .over
            .as_ref()
            .filter(|_| !rows_outside)
            .and_then(|over| self.prefetch(&body.values[sum.load], over, steps, tiles));
        let parts = vec![Part {
            steps: steps.to_vec(),
            lane: Some(Loop::whole(Var::Column, width)),
            body,
            term: sum.term,
            prefetch,
        }];
        let fold = Fold { op: ReduceOp::Sum, dtype, width, form: FoldForm::Tile, parts, ending: Ending::Each, finish };
        let (fold, over) = (vec![Stmt::Fold(Box::new(fold))], Vec::from_iter(panels.over));
        match &over[..] {
            // One row has too few sums to hide their latency, so it takes several panels at once.
            [over] if rows.over.extent == 1 && forms.lone_row_panels > 1 => {
                nested(&tiles.across, vec![Stmt::Jam(Jam::even(over.clone(), forms.lone_row_panels), fold)])
            }
            _ if rows_outside => nested(&tiles.across, vec![Stmt::Jam(rows, nested(&over, fold))]),
            _ => nested(&over, nested(&tiles.across, vec![Stmt::Jam(rows, fold)])),
        }
    }

    /// Whether each block of rows meets every panel before the next block starts. The rows and the target are
    /// then passed over once, from end to end, which pays if the vector operand is small and they are not.
    fn streams_rows(&self, sum: &Sum<'_>, height: usize) -> bool {
        let (depth, width) = (trips(sum.steps), sum.lane.extent);
        let (panels, rows) = (depth * width, height * (depth + width));
        let room = self.profile.forms.resident_share * self.profile.target.cache_bytes[1] as f64;
        (panels * sum.dtype.size()) as f64 <= room && rows >= 2 * panels
    }

    /// `plain` with the next stage as its finish, if that stage can run there.
    fn with_epilogue(
        &self,
        plain: &Tiles,
        stage: &Stage,
        later: &[&Stage],
        lane: &Loop,
        columns: usize,
    ) -> Option<Tiles> {
        if lane.clip.is_some() && self.profile.forms.vectors != Vectors::Explicit {
            return None;
        }
        if !self.covers_reader(stage, later.first()?) {
            return None;
        }
        let next = epilogue::of(self.kernel, stage, later, self.profile)?;
        let panelled = |index: &Index| by_panels(index, lane.var, lane.extent, columns);
        let mut body = self.flat(&next.body).map_indices(panelled);
        for value in &mut body.values {
            if matches!(value, Value::Instr(Instr::Load { array, .. }) if *array == stage.target) {
                *value = Value::Accumulator;
            }
        }
        body.keep(&[next.value]);
        let at = panelled(&self.address(next.target, &next.at));
        let store = Store { memory: next.target, at, update: Update::Set(next.value) };
        let finish = Sweep { lane: plain.finish.lane.clone(), body, store };
        let contiguous = finish.store.at.stride(Var::Column) == Some(1)
            && finish.indices().all(|index| matches!(index.stride(Var::Column), Some(0 | 1)));
        let place = |memory: ArrayId| self.memories[memory].place;
        let apart = plain.step.loads().all(|(operand, _)| place(operand) != place(next.target));
        // A border is filled beforehand, which must not destroy what the tiles read or another stage wrote.
        let may_fill = next.border.is_none() || place(next.target) == Place::Local(next.target);
        (contiguous && apart && may_fill).then(|| Tiles { finish, border: next.border, ..plain.clone() })
    }

    /// Whether the steps that are needed of `stage` reach every element that is needed of `reader`. They need not, where
    /// a mask gives some of those a value.
    fn covers_reader(&self, stage: &Stage, reader: &Stage) -> bool {
        let Some((_, at)) = reader.loads().find(|load| load.0 == stage.target) else { return false };
        let (region, extents) = (&self.kernel.arrays[stage.target].region, self.kernel.loop_extents(reader));
        (0..region.len()).all(|axis| {
            let is_alike = |(number, counter): (usize, &Index)| {
                counter.clone().plus(&region[axis].origin, 1) == at[axis]
                    && self.clip(reader, number) == self.clip(stage, axis)
            };
            self.clip(stage, axis).is_none() || Index::loops(0, &extents).iter().enumerate().any(is_alike)
        })
    }

    /// Cuts `tiles`, which take `depth` steps, into blocks of at most `most` rows.
    fn with_best_rows(&self, tiles: Tiles, most: usize, depth: usize) -> Tiles {
        let may_jump = self.profile.forms.vectors == Vectors::Explicit && tiles.across.len() > 1;
        let jumping = may_jump.then(|| self.with_rows(tiles.clone(), most, true));
        let even = self.with_rows(tiles, most, false);
        jumping.filter(|jumping| self.row_time(jumping, depth) < self.row_time(&even, depth)).unwrap_or(even)
    }

    /// Takes the rows from the innermost axes that continue each other in the target, so that a C compiler
    /// sees that their stores are apart. With `jumps`, it takes any axes, and a row's address may need a division.
    fn with_rows(&self, mut tiles: Tiles, most: usize, jumps: bool) -> Tiles {
        tiles.across.sort_by_key(|axis| std::cmp::Reverse(tiles.finish.store.at.stride(axis.var)));
        tiles.split_at_panels(self.profile.forms.least_panel_rows);
        let (mut spanned, mut over) = (Vec::<Loop>::new(), Loop::whole(Var::Row, 1));
        let continues = |index: &Index, outer: &Loop, innermost: Option<&Loop>, height: usize| {
            let (far, near) = (index.stride(outer.var), innermost.map(|inner| index.stride(inner.var)));
            far.is_some() && near.is_none_or(|near| far == near.map(|near| near * height as i64))
        };
        while let Some(outer) = tiles.across.pop_if(|outer| {
            over.clip.is_none()
                && outer.var != Var::Panel
                && (jumps || continues(&tiles.finish.store.at, outer, spanned.last(), over.extent))
        }) {
            over = outer.around(&over);
            spanned.insert(0, outer);
        }
        let row = over.counter();
        let digits = row.unflatten(&Vec::from_iter(spanned.iter().map(|axis| axis.extent)));
        let by_row = |index: &Index| {
            let follows = |pair: &[Loop]| continues(index, &pair[0], Some(&pair[1]), pair[1].extent);
            let linear = spanned.windows(2).all(follows);
            index.substitute(&|var| {
                let place = spanned.iter().position(|axis| axis.var == var)?;
                Some(match linear {
                    true if place + 1 == spanned.len() => row.clone(),
                    true => Index::default(),
                    false => digits[place].clone(),
                })
            })
        };
        tiles.step = tiles.step.map_indices(by_row);
        tiles.finish.body = tiles.finish.body.map_indices(by_row);
        tiles.finish.store.at = by_row(&tiles.finish.store.at);
        tiles.rows = Jam::even(over, most);
        tiles
    }

    /// The time that each row of a panel takes, in vector multiply-adds.
    fn row_time(&self, tiles: &Tiles, depth: usize) -> f64 {
        let (vectors, costs) = (self.profile.forms.tile_vectors, &self.profile.costs);
        let time = |blocks: &Blocks| {
            blocks.count as f64 * (depth as f64 * self.profile.step_time(blocks.rows, vectors) + costs.tile_setup)
        };
        let divisions = tiles.step.indices().chain(tiles.finish.indices()).map(Index::complexity).max().unwrap_or(0);
        tiles.rows.blocks.iter().map(time).sum::<f64>() / tiles.rows.over.extent as f64
            + costs.division * divisions as f64
    }

    /// The element of the next panel that a step fetches ahead, if the `vectors` are an operand that lies in
    /// panels. The tiles of this panel share that work, so that memory is read at an even pace.
    fn prefetch(&self, vectors: &Value, panel: &Loop, steps: &[Loop], tiles: &Tiles) -> Option<(ArrayId, Index)> {
        let (Value::Instr(Instr::Load { array, at }), Vectors::Explicit) = (vectors, self.profile.forms.vectors) else {
            return None;
        };
        // A step that only moves within a word reads nothing new.
        let steps = Vec::from_iter(steps.iter().filter(|step| at[0].uses(step.var)).cloned());
        let size = at[0].stride(panel.var)?;
        let columns = tiles.finish.lane.as_ref()?.extent as i64 * at[0].stride(Var::Column)?;
        let groups = trips(&tiles.across) as i64;
        let height = tiles.rows.over.extent as i64 * groups;
        let rows = tiles.rows.blocks.first()?.rows as i64;
        let is_packed =
            matches!(self.kernel.arrays[*array].role, Role::Read(_)) && size == columns * trips(&steps) as i64;
        if !is_packed || height <= rows {
            return None;
        }
        let flat = |loops: &[Loop]| {
            let extents = Vec::from_iter(loops.iter().map(|each| each.extent));
            Index::flatten(&Vec::from_iter(loops.iter().map(Loop::counter)), &crate::ir::row_major(&extents))
        };
        let is_inner = |var| var == Var::Column || steps.iter().any(|step| step.var == var);
        let start = at[0].substitute(&|var| is_inner(var).then(Index::default));
        let row = tiles.rows.over.counter().plus(&flat(&tiles.across), tiles.rows.over.extent as i64);
        let pace = (columns * rows + height - 1) / height;
        Some((*array, start.offset(size).plus(&row, size / height).plus(&flat(&steps), pace)))
    }
}

impl Tiles {
    /// Makes the finish add each sum to what the target holds, which starts at 0.
    fn add_to_target(&mut self) {
        let Sweep { body, store, .. } = &mut self.finish;
        let (Update::Set(sum), dtype) = (store.update, body.dtypes[0]) else { return };
        let so_far = body.push(Value::Instr(Instr::Load { array: store.memory, at: vec![store.at.clone()] }), dtype);
        store.update = Update::Set(body.push(Value::Instr(Instr::Binary(BinaryOp::Add, so_far, sum)), dtype));
    }

    /// Keeps the rows of a tile within one panel, if the scalars are stored in panels of at least `least` rows.
    fn split_at_panels(&mut self, least: usize) {
        let Some(&Loop { var, extent, clip: None }) = self.across.last() else { return };
        let divisor = self.step.indices().find_map(|index| index.divisor(var));
        let (Some(by), Some(lane)) =
            (divisor.filter(|&by| by >= least && extent.is_multiple_of(by)), &self.finish.lane)
        else {
            return;
        };
        let (outer, inner) = (Loop::whole(Var::Panel, extent / by), Loop::whole(var, by));
        let whole = inner.counter().plus(&outer.counter(), by as i64);
        let split = |other| (other == var).then(|| whole.clone());
        self.step = self.step.map_indices(|index| index.substitute(&split));
        self.finish = self.finish.with(lane.clone(), &split);
        self.across.pop();
        self.across.extend([outer, inner]);
    }
}

/// The panels of one width.
struct Panels {
    /// The loop over them, whose counter is that of the lane loop; or else the number of the only one.
    over: Option<Loop>,
    only: Option<Index>,
    width: usize,
}

impl Panels {
    /// Whole panels of `columns`, and a narrower last one. A clipped lane loop may end in any of them.
    fn of(lane: &Loop, columns: usize) -> Vec<Self> {
        let (count, rest) = (lane.extent / columns, lane.extent % columns);
        if lane.clip.is_some() {
            let end = lane.range().1.offset(columns as i64 - 1).div_mod(columns as i64).0;
            let clip = Some(Clip { first: lane.range().0.div_mod(columns as i64).0, end });
            let over = Loop { var: lane.var, extent: lane.extent.div_ceil(columns), clip };
            return vec![Self { over: Some(over), only: None, width: columns }];
        }
        let whole = Self { over: Some(Loop::whole(lane.var, count)), only: None, width: columns };
        let last = Self { over: None, only: Some((count as i64).into()), width: rest };
        [(count > 0).then_some(whole), (rest > 0).then_some(last)].into_iter().flatten().collect()
    }
}

/// The summed loops in the order that walks the memory of the load `vectors`. Loops that continue each other
/// in every address are joined, and `body` is rewritten to match.
fn joined(folds: &[Loop], body: &mut Body, vectors: usize) -> Vec<Loop> {
    let mut inward = folds.to_vec();
    inward.sort_by_key(|fold| body.values[vectors].indices().first().and_then(|at| at.stride(fold.var)).map(i64::abs));
    let mut joined: Vec<Loop> = Vec::new();
    for fold in inward {
        let continues = |inner: &&mut Loop| {
            inner.clip.is_none()
                && body.indices().all(|at| {
                    at.stride(inner.var).is_some_and(|near| at.stride(fold.var) == Some(near * inner.extent as i64))
                })
        };
        let Some(inner) = joined.last_mut().filter(continues) else {
            joined.push(fold);
            continue;
        };
        *inner = fold.around(inner);
        let counters = |var| match var {
            _ if var == fold.var => Some(Index::default()),
            _ => (var == inner.var).then(|| inner.counter()),
        };
        *body = body.map_indices(|index| index.substitute(&counters));
    }
    joined.reverse();
    joined
}
