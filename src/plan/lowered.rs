//! A plan's launches as [`Loops`]. Launches whose kernels differ only in offsets share theirs.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Launch, Plan};
use crate::ir::AliasForm;
use crate::kernel::Profile;
use crate::loops::{Destination, Loops, lower};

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
}

impl Plan {
    /// Lowers every launch for the emitter of `profile`.
    pub(crate) fn lower(&self, profile: &Profile) -> Lowered {
        let (mut all, mut known) = (IndexSet::default(), FxHashMap::default());
        let mut launches = Vec::new();
        for launch in self.launches() {
            let lowered =
                known.entry((launch.kernel, self.destinations(launch))).or_insert_with_key(|(kernel, destinations)| {
                    let mut loops = lower(&self.kernels[*kernel], destinations, profile);
                    let offsets = loops.take_offsets();
                    LoweredLaunch { loops: all.insert_full(loops).0, destinations: destinations.clone(), offsets }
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
