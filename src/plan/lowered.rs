//! A plan's launches as [`Loops`]. Launches whose kernels differ only in offsets share theirs.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Launch, Plan};
use crate::ir::AliasForm;
use crate::ir::index::Index;
use crate::kernel::Profile;
use crate::loops::{Destination, Loops, lower_clipped};

pub(crate) struct Lowered {
    /// The distinct loops, in the order of their first launch.
    pub loops: IndexSet<Loops, FxBuildHasher>,
    /// One for each of [`Plan::launches`].
    pub launches: Vec<LoweredLaunch>,
}

#[derive(Clone)]
pub(crate) struct LoweredLaunch {
    /// Its position in [`Lowered::loops`].
    pub loops: usize,
    pub destinations: Vec<Destination>,
    /// For each array of its kernel, the element of its buffer at which the loops' memory starts.
    pub offsets: Vec<usize>,
    /// For each axis of the grid, how many of its first items are needed; empty if all are.
    pub items: Vec<Index>,
}

impl Plan {
    /// Lowers every launch for the emitter of `profile`.
    pub(crate) fn lower(&self, profile: &Profile) -> Lowered {
        let (mut all, mut known) = (IndexSet::default(), FxHashMap::default());
        let mut launches = Vec::new();
        for (launch, clipping) in self.launches().zip(self.clippings()) {
            let key = (launch.kernel, self.destinations(launch), clipping);
            let lowered = known.entry(key).or_insert_with_key(|(kernel, destinations, clipping)| {
                let kernel = &self.kernels[*kernel];
                let mut loops = lower_clipped(kernel, destinations, clipping, profile);
                let (offsets, mut items) = (loops.take_offsets(), clipping.items.clone());
                if items.iter().zip(&kernel.grid).all(|(count, &all)| *count == Index::from(all as i64)) {
                    items.clear();
                }
                LoweredLaunch { loops: all.insert_full(loops).0, destinations: destinations.clone(), offsets, items }
            });
            launches.push(lowered.clone());
        }
        Lowered { loops: all, launches }
    }

    fn destinations(&self, launch: &Launch) -> Vec<Destination> {
        let destination = |&result| {
            let Some(alias) = self.alias(result) else { return Destination::Fresh };
            match (alias.form, launch.reads.iter().position(|&read| read == alias.donor)) {
                (AliasForm::Overwrite, Some(operand)) => Destination::Over(operand),
                (AliasForm::InPlace, Some(operand)) => Destination::InPlace(operand),
                (AliasForm::Assemble, _) => Destination::Part,
                _ => Destination::Fresh,
            }
        };
        launch.writes.iter().map(destination).collect()
    }
}
