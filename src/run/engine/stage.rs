//! Running one stage for one item: its loop nest, and what it does with its body's values.
//!
//! Float folds accumulate in `f64` and round once, as the reference engine's do.

use std::ops::Range;

use super::confine::Fence;
use super::contract::{Panels, Product};
use super::memory::View;
use super::ops;
use super::row::{Body, Cursor, ROW, register};
use crate::Result;
use crate::eval::scalar::takes_over;
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar};
use crate::kernel::{Kernel, Stage, Work};
use crate::plan::nest;

/// A row this long hides the cost of interpreting, so the stage's own lane is kept if it has that many.
const LONG_ENOUGH: usize = 64;

/// A worker's temporaries, kept from item to item.
#[derive(Default)]
pub(super) struct Scratch {
    registers: Vec<u64>,
    totals: Totals,
    ranges: Vec<Range<i64>>,
    loops: Vec<i64>,
    suspect: Vec<bool>,
    panels: Panels,
}

/// Rows for folding: the totals so far, the best positions so far, and room to work.
#[derive(Default)]
struct Totals {
    totals: Vec<u64>,
    positions: Vec<u64>,
    terms: Vec<u64>,
    spare: Vec<u64>,
}

/// A stage, with its loops sorted into those that pick an element of the target and those that fold.
pub(super) struct Nest<'k> {
    kernel: &'k Kernel,
    stage: &'k Stage,
    body: Body<'k>,
    /// Neither list has the row's loop.
    outer: Vec<usize>,
    inner: Vec<usize>,
    row_folds: bool,
    product: Option<Product>,
}

impl<'k> Nest<'k> {
    pub fn new(kernel: &'k Kernel, stage: &'k Stage) -> Self {
        let extents = kernel.loop_extents(stage);
        let long = (0..extents.len()).filter(|&number| extents[number] > 1);
        // A scatter's writes must keep their order.
        let row = match stage.work {
            Work::Scatter { .. } => long.max(),
            _ => long.max_by_key(|&number| (extents[number].min(LONG_ENOUGH), stage.lane == Some(number))),
        };
        let folds = |number: usize| match stage.work {
            Work::Scatter { .. } => false,
            Work::Scan { axis, .. } => number == axis,
            _ => number >= extents.len() - stage.folded.len(),
        };
        let (inner, outer) =
            (0..extents.len()).filter(|&number| Some(number) != row).partition(|&number| folds(number));
        let body = Body::new(kernel, stage, row);
        let product = Product::new(stage, &body, &extents);
        Self { kernel, stage, body, outer, inner, row_folds: row.is_some_and(folds), product }
    }

    /// `needed` gives the steps of a loop that are needed, unless all are.
    pub fn run(
        &self,
        item: &[i64],
        needed: &dyn Fn(usize) -> Option<Range<i64>>,
        views: &[View<'_>],
        fence: &Fence<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { registers, totals, ranges, loops, suspect, panels } = scratch;
        ranges.clear();
        if !nest::is_scatter(self.stage) {
            let target = &self.kernel.arrays[self.stage.target];
            let origins = target.region.iter().map(|span| nest::origin(span, item));
            ranges.extend(
                nest::region(target, item).into_iter().zip(origins).map(|(own, at)| own.start - at..own.end - at),
            );
        }
        let axes = ranges.len();
        ranges.extend(self.stage.folded.iter().map(|&extent| 0..extent as i64));
        for (number, range) in ranges.iter_mut().enumerate() {
            if let Some(needed) = needed(number) {
                range.start = range.start.max(needed.start).min(range.end);
                range.end = range.end.min(needed.end).max(range.start);
            }
        }
        if ranges[..axes].iter().any(Range::is_empty) {
            return Ok(());
        }
        suspect.clear();
        suspect.extend(self.body.touches.iter().enumerate().map(|(number, touch)| {
            let Some(touch) = touch else { return false };
            let gate = fence.gate(self.body.load(number), item);
            !gate.is_some_and(|gate| gate.clears(touch.array, &touch.at, item, ranges))
        }));
        // The fast path sums every term.
        let is_whole = ranges[axes..].iter().zip(&self.stage.folded).all(|(range, &terms)| *range == (0..terms as i64));
        if let Some(product) = self.product.as_ref().filter(|_| is_whole && !suspect.contains(&true)) {
            product.run(item, ranges, views, panels);
            return Ok(());
        }
        loops.clear();
        loops.extend(ranges.iter().map(|range| range.start));
        registers.resize(registers.len().max(self.stage.body.len() * ROW), 0);
        for row in [&mut totals.totals, &mut totals.positions, &mut totals.terms, &mut totals.spare] {
            row.resize(ROW, 0);
        }
        let cursor = Cursor { body: &self.body, item, views, fence, suspect, loops };
        Sweep { nest: self, cursor, ranges, registers, rows: totals }.all()
    }
}

struct Sweep<'a> {
    nest: &'a Nest<'a>,
    cursor: Cursor<'a>,
    ranges: &'a [Range<i64>],
    registers: &'a mut [u64],
    rows: &'a mut Totals,
}

impl Sweep<'_> {
    fn all(&mut self) -> Result<()> {
        let Nest { outer, inner, row_folds, .. } = self.nest;
        self.each(outer, |sweep| {
            if *row_folds {
                sweep.start(1);
                sweep.each(inner, |sweep| sweep.each_row(Self::step))?;
                sweep.finish(1)
            } else {
                sweep.each_row(|sweep, length| {
                    sweep.start(length);
                    sweep.each(inner, |sweep| sweep.step(length))?;
                    sweep.finish(length)
                })
            }
        })
    }

    /// Visits every combination of `loops` in row-major order, and leaves them at their starts.
    fn each(&mut self, loops: &[usize], mut visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut more = loops.iter().all(|&number| !self.ranges[number].is_empty());
        while more {
            visit(self)?;
            more = loops.iter().rev().any(|&number| {
                let (value, range) = (&mut self.cursor.loops[number], &self.ranges[number]);
                *value = if *value + 1 < range.end { *value + 1 } else { range.start };
                *value != range.start
            });
        }
        Ok(())
    }

    /// Visits each row, with its length.
    fn each_row(&mut self, mut visit: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        let Some(row) = self.nest.body.row else { return visit(self, 1) };
        let range = self.ranges[row].clone();
        range.clone().step_by(ROW).try_for_each(|start| {
            self.cursor.loops[row] = start;
            visit(self, ROW.min((range.end - start) as usize))
        })
    }

    /// How a fold combines, and the type that it accumulates in.
    fn folding(&self) -> Option<(ReduceOp, DType)> {
        let (op, value) = match self.nest.stage.work {
            Work::Reduce(op, value) | Work::Scan { op, value, .. } => (op, value),
            Work::Contract { scalars, .. } => (ReduceOp::Sum, scalars),
            _ => return None,
        };
        let dtype = self.nest.body.types[value];
        Some((op, if dtype.is_float() { DType::F64 } else { dtype }))
    }

    fn start(&mut self, length: usize) {
        if let Some((op, wide)) = self.folding() {
            self.rows.totals[..length].fill(op.identity(wide).bits());
        } else if let Work::ArgReduce { .. } = self.nest.stage.work {
            self.rows.positions[..length].fill(0);
        }
    }

    /// Evaluates the body for one row, and stores or folds its values.
    fn step(&mut self, length: usize) -> Result<()> {
        self.cursor.evaluate(self.registers, length)?;
        let (registers, types, folding) = (&*self.registers, &self.nest.body.types, self.folding());
        let of = |instr| register(registers, instr, length);
        let Totals { totals, positions, terms, spare } = &mut *self.rows;
        let (op, wide) = folding.map_or((BinaryOp::Add, DType::F64), |(op, wide)| (op.binary(), wide));
        match self.nest.stage.work {
            Work::Map(value) => return self.cursor.store(registers, of(value), None),
            Work::Scatter { combine, value, .. } => {
                return self.cursor.store(registers, of(value), combine.map(ReduceOp::binary));
            }
            Work::ArgReduce { max, last, value } => {
                let (typed, folded) = (|bits| Scalar::from_bits(types[value], bits), self.ranges.len() - 1);
                for (along, &next) in of(value).iter().enumerate() {
                    let (at, offset) = if self.nest.row_folds { (0, along) } else { (along, 0) };
                    let position = self.cursor.loops[folded] as u64 + offset as u64;
                    if position == 0 || takes_over(max, last, typed(next), typed(totals[at])) {
                        (totals[at], positions[at]) = (next, position);
                    }
                }
                return Ok(());
            }
            Work::Reduce(_, value) | Work::Scan { value, .. } => ops::cast(types[value], wide, of(value), terms),
            Work::Contract { scalars, vectors, .. } => {
                ops::cast(types[scalars], wide, of(scalars), spare);
                ops::cast(types[vectors], wide, of(vectors), positions);
                ops::binary(BinaryOp::Mul, wide, &spare[..length], positions, terms);
            }
        }
        let scans = matches!(self.nest.stage.work, Work::Scan { .. });
        if !self.nest.row_folds {
            ops::binary(op, wide, totals, &terms[..length], spare);
            std::mem::swap(totals, spare);
        } else if scans {
            for term in &mut terms[..length] {
                totals[0] = ops::fold(op, wide, totals[0], &[*term]);
                *term = totals[0];
            }
        } else {
            totals[0] = ops::fold(op, wide, totals[0], &terms[..length]);
        }
        if scans { self.store_totals(wide, length, self.nest.row_folds) } else { Ok(()) }
    }

    fn finish(&mut self, length: usize) -> Result<()> {
        match (&self.nest.stage.work, self.folding()) {
            (Work::ArgReduce { .. }, _) => self.cursor.store(self.registers, &self.rows.positions[..length], None),
            (Work::Scan { .. }, _) | (_, None) => Ok(()),
            (_, Some((_, wide))) => self.store_totals(wide, length, false),
        }
    }

    /// Rounds and stores the totals, or the `running` ones of a scan along the row.
    fn store_totals(&mut self, wide: DType, length: usize, running: bool) -> Result<()> {
        let Totals { totals, terms, spare, .. } = &mut *self.rows;
        let dtype = self.nest.kernel.arrays[self.nest.stage.target].ty.dtype;
        ops::cast(wide, dtype, if running { terms } else { totals }, &mut spare[..length]);
        self.cursor.store(self.registers, &spare[..length], None)
    }
}
