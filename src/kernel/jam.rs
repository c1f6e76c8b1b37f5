//! Running several neighbouring rows in one lane loop.
//!
//! Rows share their loads that way. It also keeps a short loop a loop: clang writes one out in full
//! before it tries to vectorize it, and then cannot, since each store might change a later load.

use rustc_hash::FxHashMap;

use super::Instr;
use super::body::{renumbered, varying};
use super::nest::{Loop, Run};
use crate::ir::index::{Index, Var};

/// Clang writes out a loop of fewer instructions than this in all.
const UNROLLED_INSTRUCTIONS: usize = 320;
/// Clang does not vectorize a shorter loop than this unless it can prove that its arrays are apart.
pub(crate) const SHORTEST_CHECKED_LOOP: usize = 16;
const MAX_ROWS: usize = 8;
/// A body of at least this many loads runs this many rows at once, if that leaves at most this share of them.
const SHARING: (usize, usize, f64) = (8, 2, 0.75);
/// A fold of a body of at most this many instructions takes this many steps for each store.
const LIGHT_FOLD: (usize, usize) = (8, 4);
/// No longer body is repeated.
const MAX_BODY: usize = 96;

/// A loop that is taken several rows at a time.
#[derive(Clone, Debug)]
pub(crate) struct Jam {
    pub over: Loop,
    /// Each size of block, largest first, and how many of it an item has unless it is clipped.
    pub blocks: Vec<(usize, usize)>,
}

impl Jam {
    /// Blocks of at most `most` rows, as even as can be.
    pub fn even(over: Loop, most: usize) -> Self {
        let count = over.extent.div_ceil(most);
        let (short, tall) = (over.extent / count, over.extent % count);
        Self::new(over, [(short + 1, tall), (short, count - tall)])
    }

    /// Blocks of `rows` rows, and then single ones.
    fn fixed(over: Loop, rows: usize) -> Self {
        let blocks = [(rows, over.extent / rows), (1, over.extent % rows)];
        Self::new(over, blocks)
    }

    fn new(over: Loop, blocks: [(usize, usize); 2]) -> Self {
        let mut blocks: Vec<_> = blocks.into_iter().filter(|&(_, count)| count > 0).collect();
        // A clipped item may have any number of rows left over.
        if over.clip.is_some() && blocks.last().is_some_and(|&(rows, _)| rows > 1) {
            blocks.push((1, 0));
        }
        Self { over, blocks }
    }

    /// How to take the loop `over` around `run`, if several rows at once are better than one.
    pub(super) fn worthwhile(over: &Loop, run: &Run) -> Option<Self> {
        let lane = run.lane.as_ref().filter(|lane| lane.extent >= SHORTEST_CHECKED_LOOP)?;
        let steps_evenly = run.indices().all(|index| index.stride(over.var).is_some() || !index.uses(lane.var));
        if !steps_evenly
            || run.body.len() > MAX_BODY
            || run.body.iter().any(|instr| matches!(instr, Instr::Check { .. }))
        {
            return None;
        }
        let (along, across) = (varying(&run.body, |var| var == lane.var), varying(&run.body, |var| var == over.var));
        let folds = !run.store().uses(over.var);
        let own = 1 + along.iter().zip(across).filter(|&(&along, across)| along && across).count();
        let mut rows = if lane.clip.is_some() { 1 } else { UNROLLED_INSTRUCTIONS.div_ceil(own * lane.extent) };
        let (fewest, several, share) = SHARING;
        if rows == 1 && run.body.len() > fewest {
            let alone = run.loads(over.var, 1);
            rows = if alone >= fewest as f64 && run.loads(over.var, several) <= share * alone { several } else { 1 };
        }
        if folds && run.body.len() <= LIGHT_FOLD.0 {
            rows = rows.max(LIGHT_FOLD.1);
        }
        let rows = rows.min(over.extent).min(MAX_ROWS);
        let divisor = (rows..=MAX_ROWS.min(2 * rows - 1)).find(|&rows| over.extent.is_multiple_of(rows));
        (rows > 1).then(|| Self::fixed(over.clone(), divisor.unwrap_or(rows)))
    }

    /// The counter of each row of a block of `rows`. The loop's own counter is at the first.
    pub fn counters(&self, rows: usize) -> impl Iterator<Item = Index> {
        let first = Index::var(self.over.var, self.over.extent + 1 - rows);
        (0..rows).map(move |row| first.clone().offset(row as i64))
    }

    /// `run` for a block of `rows`, each distinct instruction once.
    pub fn block(&self, run: &Run, rows: usize) -> Run {
        let mut block = Run { repeats: run.repeats, lane: run.lane.clone(), body: Vec::new(), stores: Vec::new() };
        let mut known = FxHashMap::<Instr, usize>::default();
        for counter in self.counters(rows) {
            let shifted = |index: &Index| index.substitute(&|var| (var == self.over.var).then(|| counter.clone()));
            let mut places = Vec::with_capacity(run.body.len());
            for instr in &run.body {
                let instr = renumbered(instr, |old| places[old]).map_indices(shifted);
                places.push(*known.entry(instr).or_insert_with_key(|instr| {
                    block.body.push(instr.clone());
                    block.body.len() - 1
                }));
            }
            block.stores.extend(run.stores.iter().map(|(address, value)| (shifted(address), places[*value])));
        }
        block
    }
}

impl Run {
    /// The loads along the lane for each row, when `rows` neighbours along `var` run at once.
    pub fn loads(&self, var: Var, rows: usize) -> f64 {
        let mut loads = Vec::new();
        for (array, address) in self.lane_loads() {
            let step = address.stride(var).unwrap_or(0);
            loads.extend((0..rows as i64).map(|row| (array, address.constant + row * step, &address.terms)));
        }
        loads.sort_unstable();
        loads.dedup();
        loads.len() as f64 / rows as f64
    }
}
