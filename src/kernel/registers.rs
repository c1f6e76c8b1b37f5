//! A contraction as the loops that actually run: tiles of sums in registers, and what becomes of each.
//! Costing and emission both read this.

use super::contract::{COLUMN, by_panels, step_time};
use super::jam::Jam;
use super::nest::{Loop, Nest, Run, divisor};
use super::{Array, ArrayId, Instr, Kernel, Stage, Work, epilogue};
use crate::ir::Scalar;
use crate::ir::index::{Index, Var};

/// The counter of the rows that tiles are cut from; no stage has this many loops.
pub(crate) const ROW: Var = Var::Loop(u32::MAX - 2);
/// The counter of the panels of an operand of scalars, and the fewest rows that are worth keeping to one.
pub(crate) const PANEL: Var = Var::Loop(u32::MAX - 3);
const MIN_PANEL: usize = 16;
/// An epilogue is left to run on its own if it would make the tiles this much slower.
const MAX_SLOWDOWN: f64 = 1.08;

#[derive(Clone, Debug)]
pub(crate) struct Tiles {
    /// The axes along which the vectors change, outermost first.
    pub batches: Vec<Loop>,
    /// The lane loop. Its counter counts panels of `columns`, while its extent and clip are in elements.
    pub lane: Loop,
    pub columns: usize,
    /// The other axes that a tile does not span.
    pub across: Vec<Loop>,
    /// The axes that it does, as one.
    pub rows: Jam,
    /// The summed loops, outermost first.
    pub sums: Vec<Loop>,
    /// Each operand and its address.
    pub scalars: (ArrayId, Index),
    pub vectors: (ArrayId, Index),
    /// What is stored for a row. Its load of the contraction's own target is the sum, by row and column.
    pub finish: Run,
    /// The array that it is stored in: the next stage's, if that stage runs here.
    pub target: ArrayId,
    /// What the target must hold beforehand, if the tiles leave a border unwritten.
    pub border: Option<Scalar>,
}

impl Tiles {
    /// The loops of `stage`, if it is a contraction. The first of the `later` stages becomes part of
    /// them if it can, and if `apart` says that its target is no operand's memory.
    pub fn new(
        kernel: &Kernel,
        stage: &Stage,
        later: &[&Stage],
        address: impl Fn(&Array, &[Index]) -> Index + Copy,
        apart: impl Fn(ArrayId, ArrayId) -> bool,
    ) -> Option<Self> {
        let &Work::Contract { scalars, vectors, rows, columns } = &stage.work else { return None };
        let nest = Nest::new(kernel, stage, address);
        let lane @ Loop { var: Var::Loop(axis), extent, .. } = nest.whole.lane.clone()? else { return None };
        let panelled = |address: &Index| by_panels(address, axis as usize, extent, columns);
        let load = |load: usize| match &nest.whole.body[load] {
            Instr::Load { array, at } => Some((*array, panelled(&at[0]))),
            _ => None,
        };
        let (mut scalars, mut vectors) = (load(scalars)?, load(vectors)?);
        let sums = joined(&nest.folds, [&mut scalars.1, &mut vectors.1]);
        // An axis of one element is a batch: where it is clipped, nothing may be read.
        let (batches, across) = nest.axes.into_iter().partition(|axis| vectors.1.uses(axis.var) || axis.extent == 1);
        let finish = Run {
            repeats: 1,
            lane: Some(self::columns(columns)),
            body: vec![Instr::Load { array: stage.target, at: Vec::new() }],
            stores: vec![(panelled(nest.whole.store()), 0)],
        };
        let one = Jam::even(Loop { var: ROW, extent: 1, clip: None }, 1);
        let (target, border) = (stage.target, None);
        let plain = Self { batches, lane, columns, across, rows: one, sums, scalars, vectors, finish, target, border };

        let fused =
            plain.lane.clip.is_none().then(|| epilogue::of(kernel, stage, later)).flatten().and_then(|next| {
                let flat = |instr: &Instr| match instr {
                    Instr::Load { array, .. } if *array == stage.target => {
                        Instr::Load { array: *array, at: Vec::new() }
                    }
                    Instr::Load { array, at } => {
                        Instr::Load { array: *array, at: vec![panelled(&address(&kernel.arrays[*array], at))] }
                    }
                    other => other.map_indices(panelled),
                };
                let stores = vec![(panelled(&address(&kernel.arrays[next.target], &next.at)), next.value)];
                let finish = Run { body: next.body.iter().map(flat).collect(), stores, ..plain.finish.clone() };
                let contiguous = finish.store().stride(COLUMN) == Some(1)
                    && finish.indices().all(|index| matches!(index.stride(COLUMN), Some(0 | 1)));
                (contiguous && apart(next.target, plain.scalars.0) && apart(next.target, plain.vectors.0))
                    .then(|| Self { finish, target: next.target, border: next.border, ..plain.clone() })
            });
        let [plain, fused] = [Some(plain), fused].map(|tiles| Some(tiles?.with_rows(stage.target, rows)));
        let plain = plain?;
        Some(fused.filter(|fused| fused.row_time() <= MAX_SLOWDOWN * plain.row_time()).unwrap_or(plain))
    }

    /// Cuts tiles of at most `most` rows from the innermost axes that continue each other in the
    /// target. Clang then sees that the rows' stores are apart.
    fn with_rows(mut self, sum: ArrayId, most: usize) -> Self {
        self.across.sort_by_key(|axis| std::cmp::Reverse(self.finish.store().stride(axis.var)));
        self.split_at_panels();
        let (mut spanned, mut over) = (Vec::<Loop>::new(), Loop { var: ROW, extent: 1, clip: None });
        let continues = |index: &Index, outer: &Loop, innermost: Option<&Loop>, height: usize| {
            let (far, near) = (index.stride(outer.var), innermost.map(|inner| index.stride(inner.var)));
            far.is_some() && near.is_none_or(|near| far == near.map(|near| near * height as i64))
        };
        while let Some(outer) = self.across.pop_if(|outer| {
            over.clip.is_none()
                && outer.var != PANEL
                && continues(self.finish.store(), outer, spanned.last(), over.extent)
        }) {
            over.clip =
                outer.clip.as_ref().map(|(origin, size)| (origin.scaled(over.extent as i64), size * over.extent));
            over.extent *= outer.extent;
            spanned.insert(0, outer);
        }
        let row = Index::var(ROW, over.extent);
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
        self.scalars.1 = by_row(&self.scalars.1);
        let place = vec![row.clone(), Index::var(COLUMN, self.columns)];
        for instr in &mut self.finish.body {
            *instr = match instr {
                Instr::Load { array, .. } if *array == sum => Instr::Load { array: sum, at: place.clone() },
                _ => instr.map_indices(by_row),
            };
        }
        self.finish.stores[0].0 = by_row(self.finish.store());
        self.rows = Jam::even(over, most);
        self
    }

    /// Keeps the rows of a tile within one panel, if the scalars are stored in panels along them.
    fn split_at_panels(&mut self) {
        let Some(&Loop { var, extent, clip: None }) = self.across.last() else { return };
        let Some(by) = divisor(&self.scalars.1, var).filter(|&by| by >= MIN_PANEL && extent.is_multiple_of(by)) else {
            return;
        };
        let whole = Index::var(var, by).plus(&Index::var(PANEL, extent / by), by as i64);
        let split = |other| (other == var).then(|| whole.clone());
        self.scalars.1 = self.scalars.1.substitute(&split);
        self.finish = self.finish.with(1, columns(self.columns), &split);
        self.across.pop();
        self.across.extend([(PANEL, extent / by), (var, by)].map(|(var, extent)| Loop { var, extent, clip: None }));
    }

    /// The width of each kind of panel, and how many an item has unless it is clipped. The last may be
    /// narrower. It is summed in whole vectors, which the operand's padding allows.
    pub fn panels(&self) -> impl Iterator<Item = (usize, usize)> {
        let (extent, columns) = (self.lane.extent, self.columns);
        let rest = if self.lane.clip.is_some() { 0 } else { extent % columns };
        [(columns, (extent - rest).div_ceil(columns)), (rest, 1)]
            .into_iter()
            .filter(|&(width, count)| width * count > 0)
    }

    /// The time of one step of the sum for each row, in multiply-adds of two vectors.
    fn row_time(&self) -> f64 {
        let time = |&(rows, count): &(usize, usize)| count as f64 * step_time(rows, 2);
        self.rows.blocks.iter().map(time).sum::<f64>() / self.rows.over.extent as f64
    }
}

/// A loop over this many columns.
pub(crate) fn columns(extent: usize) -> Loop {
    Loop { var: COLUMN, extent, clip: None }
}

/// The summed loops in the order that walks the vectors' memory. Loops that continue each other are
/// joined, and `addresses` rewritten to match.
fn joined(folds: &[Loop], mut addresses: [&mut Index; 2]) -> Vec<Loop> {
    let steps = |fold: &Loop| [0, 1].map(|side| addresses[side].stride(fold.var).unwrap_or(0));
    let mut all: Vec<(Loop, [i64; 2])> = folds.iter().map(|fold| (fold.clone(), steps(fold))).collect();
    all.sort_by_key(|(_, steps)| steps[1].abs());
    let mut joined: Vec<(Loop, [i64; 2])> = Vec::new();
    for (fold, steps) in all {
        match joined.last_mut() {
            Some((inner, near)) if steps == near.map(|step| step * inner.extent as i64) => {
                inner.extent *= fold.extent;
                for address in &mut addresses {
                    **address = address.substitute(&|var| match var {
                        _ if var == fold.var => Some(Index::default()),
                        _ => (var == inner.var).then(|| Index::var(var, inner.extent)),
                    });
                }
            }
            _ => joined.push((fold, steps)),
        }
    }
    joined.into_iter().rev().map(|(fold, _)| fold).collect()
}
