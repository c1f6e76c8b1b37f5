//! Counting the bytes that a kernel moves from each level of memory.
//!
//! The loops say which arrays have memory, which are read by register tiles, and what is copied. The kernel's
//! coordinates say how much of an operand one item touches.

use super::KernelFeatures;
use crate::ir::index::{Index, Var};
use crate::kernel::{Array, ArrayId, Kernel, Profile, Role, Stage, footprint};
use crate::loops::{Body, Delivery, FoldForm, Loops, Pass, Place, Spread, Stmt};

pub(super) struct Movement<'a> {
    pub features: &'a mut KernelFeatures,
    pub kernel: &'a Kernel,
    /// The stages that run.
    pub stages: &'a [&'a Stage],
    pub loops: &'a Loops,
    pub profile: &'a Profile,
}

/// An array that a register tile reads, by single elements or by vectors.
struct Factor {
    memory: ArrayId,
    is_scalar: bool,
}

impl Movement<'_> {
    pub fn count(&mut self) {
        match self.loops.passes.last() {
            Some(pass) if pass.spread == Spread::Elements => self.streams(),
            Some(pass) => self.items(pass),
            None => {}
        }
    }

    /// Adds `bytes` that no core has to hand, of a kernel that touches `touched` in all. The last-level
    /// cache is shared with other kernels and programs, so it starts to miss well before it is full.
    fn fetch(&mut self, bytes: f64, touched: f64) {
        let (costs, filled) = (&self.profile.costs, touched / self.profile.target.cache_bytes[2] as f64);
        let missed = (filled - costs.safe_share).clamp(costs.least_missed, 1.0);
        self.features.traffic[1] += bytes * (1.0 - missed);
        self.features.traffic[2] += bytes * missed;
    }

    fn bytes(&self, memory: ArrayId) -> f64 {
        let memory = &self.loops.memories[memory];
        (memory.elements() * memory.dtype.size()) as f64
    }

    /// Whether `result` is stored straight over an operand.
    fn overwrites(&self, result: ArrayId) -> bool {
        let place = self.loops.memories[result].place;
        let mut arrays = self.loops.memories.iter().zip(&self.kernel.arrays);
        arrays.any(|(memory, array)| memory.place == place && matches!(array.role, Role::Read(_)))
    }

    /// Counts passes that each run over their own operands, element by element.
    fn streams(&mut self) {
        let mut read = vec![0.0; self.kernel.arrays.len()];
        for stmt in self.loops.passes.iter().flat_map(|pass| &pass.body) {
            let Stmt::Sweep(sweep) = stmt else { continue };
            let (result, mut moved) = (&self.kernel.arrays[sweep.store.memory].ty, 0.0);
            let mut arrays: Vec<ArrayId> = sweep.body.loads().map(|load| load.0).collect();
            arrays.sort_unstable();
            arrays.dedup();
            for array in arrays {
                let Array { role, ty, .. } = &self.kernel.arrays[array];
                let bytes = (ty.elements().min(result.elements()) * ty.dtype.size()) as f64;
                read[array] = if matches!(role, Role::Read(_)) { bytes } else { 0.0 };
                moved += bytes;
            }
            let written = result.bytes() as f64;
            let (fresh, writing) =
                if self.overwrites(sweep.store.memory) { (0.0, self.profile.costs.overwrite) } else { (written, 1.0) };
            self.fetch(moved + written * writing, moved + fresh);
            self.features.bytes_written += written;
        }
        self.features.bytes_read = read.iter().sum();
    }

    /// Counts a pass over work items.
    fn items(&mut self, pass: &Pass) {
        let (kernel, costs) = (self.kernel, &self.profile.costs);
        let scattered = self.stages.last().filter(|_| self.stages.len() < kernel.stages.len());
        let (mut tiles, mut writing) = (0.0, 0.0);
        for (number, result) in kernel.results() {
            let elements = scattered.map_or(result.ty.elements(), |stage| stage.folded.iter().product());
            let bytes = (elements * result.ty.dtype.size()) as f64;
            self.features.bytes_written += bytes;
            writing += if scattered.is_none() && self.overwrites(number) { bytes * costs.overwrite } else { bytes };
            tiles += (result.region_elements().min(elements) * result.ty.dtype.size()) as f64;
        }
        // The bytes of the item's own memory, and of the passes that write and read its locals.
        let (mut own, mut passes, mut tiled) = (tiles, 0.0, Vec::new());
        let mut stored = vec![false; kernel.arrays.len()];
        self.loops.walk(&mut |stmt| {
            stmt.target().into_iter().for_each(|target| stored[target] = true);
            match stmt {
                Stmt::Declare { memory, .. } if matches!(self.loops.memories[*memory].place, Place::Local(_)) => {
                    own += self.bytes(*memory)
                }
                Stmt::Fold(fold) if fold.form == FoldForm::Tile => {
                    let loads = fold.parts.iter().map(|part| &part.body).flat_map(Body::loads);
                    tiled.extend(loads.map(|(memory, at)| Factor { memory, is_scalar: !at[0].uses(Var::Column) }));
                }
                _ => {}
            }
        });
        for local in (0..stored.len()).filter(|&array| stored[array] && kernel.arrays[array].role == Role::Local) {
            let readers = self.stages.iter().filter(|stage| stage.loads().any(|load| load.0 == local)).count();
            passes += self.bytes(local) * (1 + readers) as f64;
        }
        let workers =
            if pass.spread == Spread::Serial { 1.0 } else { kernel.item_count().min(self.profile.workers) as f64 };
        let cold = self.operands(&tiled, own, workers) + writing;
        self.fetch(cold, self.features.bytes_read + writing);
        let [l1, l2, _] = self.profile.target.cache_bytes.map(|bytes| bytes as f64);
        let spilled = (own / l1 - costs.first_level_share).clamp(0.0, 1.0);
        let beyond = (own / l2 - costs.second_level_share).clamp(0.0, 1.0);
        let cleared = if self.profile.forms.clears_locals { own } else { 0.0 };
        let moved = self.features.items * spilled * (passes + cleared + tiles);
        self.features.traffic[0] += moved * (1.0 - beyond);
        self.fetch(moved * beyond / 2.0, own * workers);
        self.features.vector_ops += moved * beyond * costs.spill_stall;
        self.delivery(pass, tiles);
    }

    /// Counts getting the results, of which an item has `tile` bytes, to where they belong.
    fn delivery(&mut self, pass: &Pass, tile: f64) {
        let (costs, written) = (&self.profile.costs, self.features.bytes_written);
        // What one thread copies takes as long as if every thread copied it.
        let alone = written * self.features.parallelism;
        match pass.spread {
            Spread::Tiles { delivery: Delivery::Reordered { parallel: true }, .. } => {
                self.fetch(costs.reorder * written, 2.0 * written)
            }
            Spread::Tiles { delivery: Delivery::Waves { contiguous: true, .. }, .. } => {
                self.fetch(costs.copy_back * alone, self.features.bytes_read);
            }
            Spread::Tiles { delivery: Delivery::Reordered { .. } | Delivery::Waves { .. }, .. } => {
                self.fetch(costs.reorder * alone, 2.0 * written);
            }
            Spread::Serial if self.profile.forms.clears_locals => {
                self.features.vector_ops += self.features.items * tile / 4.0 * costs.clear;
                if tile <= self.profile.target.cache_bytes[1] as f64 {
                    self.features.scalar_ops += tile * costs.allocation;
                }
            }
            _ => {}
        }
    }

    /// Counts reading the operands, by items that have `own` bytes besides. Register tiles read those that
    /// are `tiled`. Gives the bytes still to be fetched.
    fn operands(&mut self, tiled: &[Factor], own: f64, workers: f64) -> f64 {
        let (kernel, costs, items) = (self.kernel, &self.profile.costs, self.features.items);
        let mut readings: Vec<Vec<&[Index]>> = vec![Vec::new(); kernel.arrays.len()];
        let mut points = vec![0.0; kernel.arrays.len()];
        for stage in self.stages {
            let visited: f64 = kernel.loop_extents(stage).iter().map(|&extent| extent as f64).product();
            for (array, at) in stage.loads() {
                readings[array].push(at);
                points[array] += visited;
            }
        }
        let touched = |number: usize| {
            let ty = &kernel.arrays[number].ty;
            footprint(&ty.shape, readings[number].iter().copied()).min(points[number]) * ty.dtype.size() as f64
        };
        let operands: Vec<(usize, f64)> = (0..kernel.arrays.len())
            .filter(|&number| matches!(kernel.arrays[number].role, Role::Read(_)))
            .map(|number| (number, touched(number)))
            .collect();
        let overflows =
            own + operands.iter().map(|operand| operand.1).sum::<f64>() > self.profile.target.cache_bytes[1] as f64;
        let mut cold = 0.0;
        for &(number, each) in &operands {
            let (array, at, is_tiled) =
                (&kernel.arrays[number], &readings[number], tiled.iter().any(|factor| factor.memory == number));
            let moves_with = |var: Var| at.iter().flat_map(|at| at.iter()).any(|index| index.uses(var));
            self.features.bytes_read += (each * items).min(array.ty.bytes() as f64);
            // Workers take consecutive items, so each reads all of what the first item variable does not move.
            let shared = !moves_with(Var::Item(0));
            let copies = if shared { workers } else { 1.0 };
            let first = (each * items).min(array.ty.bytes() as f64 * copies);
            if is_tiled && points[number] * array.ty.dtype.size() as f64 > 2.0 * each {
                self.features.tile_ops += first * costs.tile_stall;
            }
            cold += first * at.first().map_or(1.0, |at| self.line_waste(array, at));
            if tiled.iter().any(|factor| factor.memory == number && factor.is_scalar) {
                let read = points[number] * (array.ty.dtype.size() as f64) / self.profile.panel(array.ty.dtype) as f64;
                let beyond =
                    (each / self.profile.target.cache_bytes[1] as f64 - costs.second_level_share).clamp(0.0, 1.0);
                cold += items * (read - each).max(0.0) * beyond * costs.restreamed;
            }
            // What consecutive items do not share has left the cache by the time it is read again.
            let moves = |axis: usize| moves_with(Var::Item(axis as u32));
            let gone = kernel.grid.len().checked_sub(1).is_some_and(|last| moves(last) && !(0..last).all(moves));
            // Only arithmetic hides a tile's wait, so one that uses each element once waits for all of it.
            let uses = points[number] * array.ty.dtype.size() as f64 / each.max(1.0);
            let waited = if is_tiled { uses.max(1.0).recip().max(costs.not_prefetched) } else { 1.0 };
            let again = (each * items - first) * waited;
            if gone || overflows {
                cold += again;
                self.features.tile_ops += if is_tiled { again * costs.tile_stall } else { 0.0 };
            } else {
                self.features.traffic[0] += again;
            }
        }
        cold
    }

    /// How many bytes come from memory for each that an item uses, when its rows are short.
    fn line_waste(&self, array: &Array, at: &[Index]) -> f64 {
        let costs = &self.profile.costs;
        let mut row = array.ty.dtype.size() as f64;
        for axis in (0..at.len()).rev() {
            let extent = footprint(&array.ty.shape[axis..=axis], [&at[axis..=axis]].into_iter());
            row *= extent;
            if extent < array.ty.shape[axis] as f64 {
                // A new row costs a few lines before the prefetcher follows it.
                return (1.0 + costs.lines_before_prefetch * costs.cache_line / row).min(costs.worst_line_waste);
            }
        }
        1.0
    }
}
