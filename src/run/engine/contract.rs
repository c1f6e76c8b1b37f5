//! The fast path for a contraction of floats or of small integers: a matrix product over packed panels of `f64`.
//!
//! It applies when each address is a sum of a part that depends on the row or column and a part that
//! depends on the folded loops. Sums run in the same order as on the general path, with the same result.

use std::ops::Range;

use super::memory::View;
use super::ops;
use super::row::{Body, Touch};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, Values};
use crate::kernel::dot::sevens;
use crate::kernel::{ArrayId, Instr, Stage, Work};

/// The rows and columns of sums that are kept in registers.
const SIDE: usize = 4;
/// The most elements of the left operand that are packed at once.
const PACKED: usize = 1 << 17;
/// The longest sum for which a table of addresses is made.
const MAX_DEPTH: usize = 1 << 20;

/// An array's address, less the part that the folded loops add, which `depths` has for each term of a sum.
struct Operand {
    array: ArrayId,
    dtype: DType,
    position: Index,
    depths: Vec<i64>,
}

pub(super) struct Product {
    left: Operand,
    right: Operand,
    target: Operand,
    /// The target's axes that both operands use, that the right one does not, and that only it does.
    batch: Vec<usize>,
    rows: Vec<usize>,
    columns: Vec<usize>,
}

/// A worker's packed operands, [`SIDE`] elements for each term of a sum.
#[derive(Default)]
pub(super) struct Panels {
    left: Vec<[u64; SIDE]>,
    right: Vec<[u64; SIDE]>,
    raw: Vec<u64>,
}

/// Visits every combination of `which` loops in row-major order, and leaves them at their starts.
fn each(which: &[usize], ranges: &[Range<i64>], loops: &mut [i64], visit: &mut dyn FnMut(&mut [i64])) {
    let Some((&first, rest)) = which.split_first() else { return visit(loops) };
    for value in ranges[first].clone() {
        loops[first] = value;
        each(rest, ranges, loops, visit);
    }
    loops[first] = ranges[first].start;
}

fn evaluate(index: &Index, item: &[i64], loops: &[i64]) -> i64 {
    index.eval(&|var| match var {
        Var::Item(axis) => item[axis as usize],
        Var::Loop(number) => loops[number as usize],
        _ => 0,
    })
}

impl Operand {
    fn new(touch: &Touch<'_>, extents: &[usize], axes: usize) -> Option<Self> {
        let folds = |var| matches!(var, Var::Loop(number) if number as usize >= axes);
        let (mut position, mut depth) = (Index::from(touch.position.constant), Index::default());
        for (atom, scale) in &touch.position.terms {
            let folded = atom.any_var(&mut |var| folds(var));
            if atom.any_var(&mut |var| matches!(var, Var::Data(_)) || folds(var) != folded) {
                return None;
            }
            if folded { &mut depth } else { &mut position }.add_term(atom, *scale);
        }
        let ranges: Vec<Range<i64>> = extents.iter().map(|&extent| 0..extent as i64).collect();
        let (mut depths, mut loops) = (Vec::new(), vec![0; extents.len()]);
        let folded: Vec<usize> = (axes..extents.len()).collect();
        each(&folded, &ranges, &mut loops, &mut |loops| depths.push(evaluate(&depth, &[], loops)));
        Some(Self { array: touch.id, dtype: touch.array.ty.dtype, position, depths })
    }

    /// Packs the rows or columns that start at the first of each pair, repeating the last to fill the panel.
    fn pack(&self, view: View<'_>, starts: &[(i64, i64)], raw: &mut Vec<u64>, panel: &mut [[u64; SIDE]]) {
        let starts: [i64; SIDE] = std::array::from_fn(|at| starts[at.min(starts.len() - 1)].0);
        raw.resize(self.depths.len() * SIDE, 0);
        for (depth, out) in self.depths.iter().zip(raw.as_chunks_mut::<SIDE>().0) {
            view.gather(starts.iter().map(|start| (start + depth) as usize), out);
        }
        ops::cast(self.dtype, DType::F64, raw, panel.as_flattened_mut());
    }
}

impl Product {
    pub fn new(stage: &Stage, body: &Body<'_>, extents: &[usize]) -> Option<Self> {
        let Work::Contract { scalars, vectors, .. } = stage.work else { return None };
        let depth = stage.folded.iter().try_fold(1usize, |depth, &extent| depth.checked_mul(extent))?;
        // The load that a factor is, or that it only widens.
        let load = |factor: usize| match stage.body[factor] {
            Instr::Cast(to, narrow) if Values::of_type(body.types[narrow]).fit(to) => {
                sevens(narrow, |instr| stage.body.get(instr)).unwrap_or(narrow)
            }
            _ => factor,
        };
        let (is_float, scalars, vectors) = (body.types[scalars].is_float(), load(scalars), load(vectors));
        // No sum of so few products of 16 bits is rounded.
        let is_exact = is_float || [scalars, vectors].iter().all(|&load| body.types[load].size() <= 2);
        if !is_exact || !(1..=MAX_DEPTH).contains(&depth) {
            return None;
        }
        let axes = extents.len() - stage.folded.len();
        let operand = |touch: usize, loops: usize| Operand::new(body.touches[touch].as_ref()?, &extents[..loops], axes);
        let (left, right) = (operand(scalars, extents.len())?, operand(vectors, extents.len())?);
        let (mut batch, mut rows, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for axis in 0..axes {
            match [&left, &right].map(|operand| operand.position.uses(Var::Loop(axis as u32))) {
                [true, true] => batch.push(axis),
                [_, false] => rows.push(axis),
                [false, true] => columns.push(axis),
            }
        }
        // Packing pays only where an element is used several times.
        let size = rows.iter().chain(&columns).map(|&axis| extents[axis]).product::<usize>();
        (size >= SIDE).then_some(Self { left, right, target: operand(stage.body.len(), axes)?, batch, rows, columns })
    }

    pub fn run(&self, item: &[i64], ranges: &[Range<i64>], views: &[View<'_>], panels: &mut Panels) {
        let mut loops: Vec<i64> = ranges.iter().map(|range| range.start).collect();
        each(&self.batch, ranges, &mut loops, &mut |loops| {
            // The target's address is affine in the axes, so a row's and a column's parts of it add.
            let corner = evaluate(&self.target.position, item, loops);
            let mut table = |axes: &[usize], operand: &Operand, less: i64| {
                let mut table = Vec::new();
                each(axes, ranges, loops, &mut |loops| {
                    let [from, to] = [operand, &self.target].map(|side| evaluate(&side.position, item, loops));
                    table.push((from, to - less));
                });
                table
            };
            let (rows, columns) = (table(&self.rows, &self.left, 0), table(&self.columns, &self.right, corner));
            self.multiply(&rows, &columns, views, panels);
        });
    }

    /// Each row and column is where it starts in its operand, and what it adds to the target's address.
    fn multiply(&self, rows: &[(i64, i64)], columns: &[(i64, i64)], views: &[View<'_>], panels: &mut Panels) {
        let (Panels { left, right, raw }, depth) = (panels, self.left.depths.len());
        right.resize(depth, [0; SIDE]);
        for rows in rows.chunks((PACKED / depth).max(1).next_multiple_of(SIDE)) {
            left.resize(rows.len().div_ceil(SIDE) * depth, [0; SIDE]);
            for (rows, panel) in rows.chunks(SIDE).zip(left.chunks_mut(depth)) {
                self.left.pack(views[self.left.array], rows, raw, panel);
            }
            for columns in columns.chunks(SIDE) {
                self.right.pack(views[self.right.array], columns, raw, right);
                for (rows, panel) in rows.chunks(SIDE).zip(left.chunks(depth)) {
                    let (mut sums, mut from, mut rounded) = (sums(panel, right), DType::F64, [[0; SIDE]; SIDE]);
                    if self.target.dtype.is_int() {
                        // An integer sum wraps.
                        (sums, from) = (sums.map(|row| row.map(|sum| f64::from_bits(sum) as i64 as u64)), DType::I64);
                    }
                    ops::cast(from, self.target.dtype, sums.as_flattened(), rounded.as_flattened_mut());
                    for (row, values) in rows.iter().zip(&rounded) {
                        views[self.target.array]
                            .scatter(columns.iter().map(|column| (row.1 + column.1) as usize), values);
                    }
                }
            }
        }
    }
}

fn sums(left: &[[u64; SIDE]], right: &[[u64; SIDE]]) -> [[u64; SIDE]; SIDE] {
    let mut sums = [[0.0; SIDE]; SIDE];
    for (left, right) in left.iter().zip(right) {
        for row in 0..SIDE {
            for column in 0..SIDE {
                sums[row][column] += f64::from_bits(left[row]) * f64::from_bits(right[column]);
            }
        }
    }
    sums.map(|row| row.map(f64::to_bits))
}
