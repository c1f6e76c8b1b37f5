//! Clipping: skipping the work whose results a mask hides, or that lies beyond a run-time size.
//!
//! It is found from the finished plan, in two passes. [`facts`] runs forwards, and learns which integers are
//! indices and where a value is a constant. [`needs`] runs backwards, and learns which elements something
//! reads; a fold does not read the terms that are its identity. A clip only shortens a loop, so a clipped plan
//! touches no memory that the verifier has not allowed.

mod band;
mod bound;
mod facts;
mod needs;

pub(crate) use band::Band;

use super::{Alias, BufferId, Plan};
use crate::ir::index::Index;
use crate::ir::row_major;
use crate::loops::Clipping;

impl Plan {
    /// The clipping of each of [`Plan::launches`].
    pub(crate) fn clippings(&self) -> Vec<Clipping> {
        let facts = facts::of(self);
        let has_mask = facts.iter().flatten().flatten().any(|fact| matches!(fact, Some(facts::Fact::Masked(_))));
        if has_mask || self.boundary.is_some() {
            needs::clippings(self, &facts)
        } else {
            vec![Clipping::default(); facts.len()]
        }
    }

    /// The coordinates in its donor of each element of `buffer`, which is a window or a part.
    fn in_donor(&self, buffer: BufferId, alias: Alias) -> Vec<Index> {
        let shape = &self.buffer(buffer).kind.shape;
        let position = Index::flatten(&Index::loops(0, shape), &row_major(shape)).offset(alias.offset as i64);
        position.unflatten(&self.buffer(alias.donor).kind.shape)
    }
}

/// `index`, whose loop counters stand for the coordinates of an array, at the coordinates `at`.
fn at_coordinates(index: &Index, at: &[Index]) -> Index {
    use crate::ir::index::Var;
    index.substitute(&|var| if let Var::Loop(axis) = var { at.get(axis as usize).cloned() } else { None }).rejoined()
}
