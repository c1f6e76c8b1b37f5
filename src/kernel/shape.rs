//! What follows from a kernel's arrays: addresses, clipping, and whether it only copies.

use super::{Array, ArrayId, Instr, Kernel, Role, Span, Stage, Work};
use crate::ir::index::{Index, Var};
use crate::ir::row_major;

/// Each local starts at a multiple of this.
pub(crate) const LOCAL_ALIGNMENT: usize = 64;

impl Span {
    /// Whether some item's span reaches outside an axis of `size`: before it, and after it.
    pub fn clipped(&self, size: usize) -> (bool, bool) {
        let (first, last) = self.origin.bounds();
        (first < 0, last + self.extent as i64 > size as i64)
    }
}

impl Array {
    /// The element that a stage's counters name: `origin + counter` on each axis.
    pub fn coordinates(&self) -> Vec<Index> {
        let counter = |(span, axis): (&Span, u32)| Index::var(Var::Loop(axis), span.extent).plus(&span.origin, 1);
        self.region.iter().zip(0..).map(counter).collect()
    }

    /// The extent of the item's region on each axis.
    pub fn extents(&self) -> Vec<usize> {
        self.region.iter().map(|span| span.extent).collect()
    }

    /// The elements of the item's region.
    pub fn region_elements(&self) -> usize {
        self.region.iter().map(|span| span.extent).product()
    }

    /// The bytes of the item's region.
    pub fn region_bytes(&self) -> usize {
        self.region_elements() * self.ty.dtype.size()
    }

    /// Where the element `at` is in the array's memory.
    pub fn address(&self, at: &[Index]) -> Index {
        match self.role {
            Role::Local => self.address_in_region(at, &self.strides),
            _ => Index::flatten(at, &row_major(&self.ty.shape)),
        }
    }

    /// Where the element `at` is in memory that holds the item's region alone, with these strides.
    pub fn address_in_region(&self, at: &[Index], strides: &[i64]) -> Index {
        let mut sum = Index::default();
        for ((index, span), &stride) in at.iter().zip(&self.region).zip(strides) {
            sum.add_scaled(index, stride);
            sum.add_scaled(&span.origin, -stride);
        }
        sum.rejoined()
    }

    /// Whether the items' regions of a result, laid end to end, are the result in row-major order.
    pub fn tiles_are_contiguous(&self) -> bool {
        let cut = |axis: &usize| self.region[*axis].extent < self.ty.shape[*axis];
        let Some(last) = (0..self.region.len()).rev().find(cut) else { return true };
        let outer =
            |test: fn(&Span, usize) -> bool| (0..last).all(|axis| test(&self.region[axis], self.ty.shape[axis]));
        let ragged = self.region[last].clipped(self.ty.shape[last]).1;
        outer(|span, _| span.extent == 1) && (!ragged || outer(|_, size| size == 1))
    }
}

impl Kernel {
    /// The arrays of the results, in order.
    pub fn results(&self) -> impl Iterator<Item = (ArrayId, &Array)> {
        self.arrays.iter().enumerate().filter(|(_, array)| matches!(array.role, Role::Write(_)))
    }

    /// The shape that every result has in memory.
    pub fn result_shape(&self) -> &[usize] {
        self.results().next().map_or(&[], |(_, array)| &array.ty.shape)
    }

    /// The number of work items.
    pub fn item_count(&self) -> usize {
        self.grid.iter().product()
    }

    /// The bytes of each local that has memory of its own.
    pub fn local_sizes(&self) -> impl Iterator<Item = usize> {
        let own = self.arrays.iter().filter(|array| array.role == Role::Local && array.reuses.is_none());
        own.map(|array| array.capacity * array.ty.dtype.size())
    }

    /// The memory of one worker's locals, with the gaps that align them.
    pub fn local_bytes(&self) -> usize {
        self.local_sizes().map(|bytes| bytes.next_multiple_of(LOCAL_ALIGNMENT)).sum()
    }

    /// The scalar operations of one work item.
    pub fn item_operations(&self) -> usize {
        let of = |stage: &Stage| self.loop_extents(stage).into_iter().fold(stage.body.len(), usize::saturating_mul);
        self.stages.iter().map(of).fold(0, usize::saturating_add)
    }

    /// The array whose memory `array` lives in: itself, unless it takes over a local's.
    pub fn home(&self, mut array: ArrayId) -> ArrayId {
        while let Some(donor) = self.arrays[array].reuses {
            array = donor;
        }
        array
    }

    /// The extent of each loop of `stage`, by its number.
    pub fn loop_extents(&self, stage: &Stage) -> Vec<usize> {
        match stage.work {
            Work::Scatter { .. } => stage.folded.clone(),
            _ => self.arrays[stage.target]
                .region
                .iter()
                .map(|span| span.extent)
                .chain(stage.folded.iter().copied())
                .collect(),
        }
    }

    /// Whether the kernel has no locals, and all its indices follow the flat position being written.
    pub fn is_elementwise(&self) -> bool {
        self.stages.iter().all(|stage| self.by_position(stage, &Index::var(Var::Loop(0), 2)).is_some())
    }

    /// The body of `stage` over flat memory, with `position` as the flat position being written, if
    /// the stage writes a result and each of its indices is a multiple of that plus a constant.
    pub fn by_position(&self, stage: &Stage, position: &Index) -> Option<Vec<Instr>> {
        let target = &self.arrays[stage.target];
        let (Work::Map(_), Role::Write(_)) = (&stage.work, target.role) else { return None };
        let store = target.address(&target.coordinates());
        let along = |index: &Index| {
            let scale = index.terms.first().zip(store.terms.first()).map_or(0, |(own, step)| own.1 / step.1);
            Some(position.scaled(scale).offset(index.clone().plus(&store, -scale).as_constant()?))
        };
        let flat = |instr: &Instr| match instr {
            Instr::Load { array, at } => {
                Some(Instr::Load { array: *array, at: vec![along(&self.arrays[*array].address(at))?] })
            }
            Instr::Index(index) => along(index).map(Instr::Index),
            Instr::Inside { .. } => None,
            other => Some(other.clone()),
        };
        stage.body.iter().map(flat).collect()
    }

    /// Whether the kernel is an `update`.
    pub fn has_scatter(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.work, Work::Scatter { .. }))
    }

    /// The stages, less the one that copies the base of an `update` if that is made `in_place`.
    pub fn stages_to_run(&self, in_place: bool) -> impl Iterator<Item = &Stage> {
        let copies_base = move |stage: &Stage| {
            in_place && matches!(stage.work, Work::Map(_)) && self.arrays[stage.target].role != Role::Local
        };
        self.stages.iter().filter(move |stage| !copies_base(stage))
    }

    /// The axis of the scan, if the kernel is one scan and a copy of it.
    pub fn lone_scan(&self) -> Option<usize> {
        let [Stage { work: Work::Scan { axis, .. }, target, .. }, copy] = &self.stages[..] else { return None };
        let own = Instr::Load { array: *target, at: self.arrays[copy.target].coordinates() };
        (copy.body == [own] && self.arrays[*target].ty == self.arrays[copy.target].ty).then_some(*axis)
    }
}
