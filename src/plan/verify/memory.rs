//! The verifier's model of memory: which buffer each byte holds at one point of the schedule.

use std::collections::BTreeMap;

use crate::plan::{BufferId, Home, Plan};

/// A run of bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Extent {
    pub home: Home,
    pub start: usize,
    pub end: usize,
}

impl Extent {
    pub fn of(plan: &Plan, id: BufferId) -> Self {
        let placement = &plan.placements[id.0];
        Self { home: placement.home, start: placement.offset, end: placement.offset + plan.buffer(id).bytes() }
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn contains(self, other: Self) -> bool {
        self.home == other.home && self.start <= other.start && other.end <= self.end
    }
}

/// Runs of bytes that do not overlap, each with a buffer.
#[derive(Default)]
pub(super) struct Extents(BTreeMap<(Home, usize), (usize, BufferId)>);

impl Extents {
    pub fn insert(&mut self, extent: Extent, id: BufferId) {
        if !extent.is_empty() {
            self.0.insert((extent.home, extent.start), (extent.end, id));
        }
    }

    /// The buffers that have a byte of `extent`.
    pub fn meeting(&self, extent: Extent) -> impl Iterator<Item = BufferId> {
        let before_end = self.0.range((extent.home, 0)..(extent.home, extent.end)).rev();
        before_end.take_while(move |(_, (end, _))| *end > extent.start && !extent.is_empty()).map(|(_, &(_, id))| id)
    }
}

/// Changes are logged, so that a branch or a loop's body can be tried and taken back.
pub(super) struct Memory<'p> {
    plan: &'p Plan,
    /// Whether each buffer has its value.
    present: Vec<bool>,
    /// For a window, the buffer under it, which is no window; for any other, itself.
    owners: Vec<BufferId>,
    /// The present buffers that are not windows.
    occupied: Extents,
    /// The buffers whose presence changed.
    log: Vec<BufferId>,
}

impl<'p> Memory<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        let (present, owners) =
            (vec![false; plan.buffers.len()], plan.buffers.iter().map(|buffer| buffer.id).collect());
        Self { plan, present, owners, occupied: Extents::default(), log: Vec::new() }
    }

    pub fn owner(&self, id: BufferId) -> BufferId {
        self.owners[id.0]
    }

    pub fn holds(&self, id: BufferId) -> bool {
        self.present[id.0] && self.present[self.owner(id).0]
    }

    fn flip(&mut self, id: BufferId) {
        self.present[id.0] ^= true;
        let extent = Extent::of(self.plan, id);
        if self.owner(id) == id && self.present[id.0] {
            self.occupied.insert(extent, id);
        } else if self.owner(id) == id && !extent.is_empty() {
            self.occupied.0.remove(&(extent.home, extent.start));
        }
    }

    fn set(&mut self, id: BufferId, present: bool) {
        if self.present[id.0] != present {
            self.flip(id);
            self.log.push(id);
        }
    }

    /// Destroys the value of a buffer, and of the windows on it.
    pub fn forget(&mut self, id: BufferId) {
        self.set(id, false);
    }

    /// Destroys whatever lies in the memory of `id`, and says what that was.
    pub fn clear(&mut self, id: BufferId) -> Vec<BufferId> {
        let destroyed: Vec<BufferId> = self.occupied.meeting(Extent::of(self.plan, id)).collect();
        destroyed.iter().for_each(|&other| self.forget(other));
        destroyed
    }

    /// Gives a value to a buffer whose memory is clear.
    pub fn fill(&mut self, id: BufferId) {
        self.set(id, true);
    }

    pub fn open_window(&mut self, id: BufferId, on: BufferId) {
        self.owners[id.0] = self.owner(on);
        self.set(id, true);
    }

    pub fn mark(&self) -> usize {
        self.log.len()
    }

    /// Takes back all since `mark`, and says which of the values that are back had been destroyed.
    pub fn rewind(&mut self, mark: usize) -> Vec<BufferId> {
        let mut changed = self.log.split_off(mark);
        changed.iter().rev().for_each(|&id| self.flip(id));
        changed.retain(|id| self.present[id.0]);
        changed
    }
}
