//! Counting the bytes that a kernel moves from each level of memory.

use super::KernelFeatures;
use crate::ir::index::{Index, Var};
use crate::kernel::{
    Array, ArrayId, Kernel, Machine, Role, SEQUENTIAL_COPY_BYTES, Stage, WHOLE_COPY_BYTES, Work, footprint,
};

const CACHE_LINE: f64 = 64.0;
/// How many lines of a new row are waited for before the prefetcher follows it.
const LINES_BEFORE_PREFETCH: f64 = 6.0;
/// The share of the last-level cache that a kernel can count on, and the share of its bytes that the rest
/// of a program has evicted anyway.
const SAFE_SHARE: f64 = 0.1;
const LEAST_MISSED: f64 = 0.25;
/// Operations lost for each byte that no arithmetic can hide: of an operand that a register tile reads
/// in bursts, and of a pass over locals that have left the core's caches.
const TILE_STALL: f64 = 1.5;
const SPILL_STALL: f64 = 0.5;
/// The share of an operand that a register tile waits for when it reads it again.
const NOT_PREFETCHED: f64 = 0.18;
/// The bytes moved for each that is written: over what was just read, back over a donor, and into order.
const OVERWRITE: f64 = 0.2;
const COPY_BACK: f64 = 1.5;
const UNTILE: f64 = 3.0;
/// Vector operations to clear a vector of an item's memory.
const CLEAR: f64 = 2.0;
/// Scalar operations to get a byte for a lone item's small result, which is about what a byte of a local
/// costs. Without it, a small value would seem cheaper stored between two kernels than kept in one.
const FRESH: f64 = 0.35;

fn waves(kernel: &Kernel, machine: &Machine) -> f64 {
    kernel.item_count().div_ceil(kernel.wave(machine.target.threads)) as f64
}

fn capacity_bytes(array: &Array) -> f64 {
    (array.capacity * array.ty.dtype.size()) as f64
}

impl KernelFeatures {
    /// Adds `bytes` that no core has to hand, of a kernel that touches `touched` in all. The last-level
    /// cache is shared with other kernels and programs, so it starts to miss well before it is full.
    fn fetch(&mut self, bytes: f64, touched: f64, machine: &Machine) {
        let filled = touched / machine.target.cache_bytes[2] as f64;
        let missed = (filled - SAFE_SHARE).clamp(LEAST_MISSED, 1.0);
        self.traffic[1] += bytes * (1.0 - missed);
        self.traffic[2] += bytes * missed;
    }

    /// Counts an elementwise kernel whose stages each pass over their own operands.
    pub(super) fn count_streams(&mut self, kernel: &Kernel, machine: &Machine, in_place: bool) {
        let mut read = vec![0.0; kernel.arrays.len()];
        for stage in &kernel.stages {
            let mut moved = 0.0;
            let result = &kernel.arrays[stage.target].ty;
            let mut arrays: Vec<ArrayId> = stage.loads().map(|load| load.0).collect();
            arrays.sort_unstable();
            arrays.dedup();
            for array in arrays {
                let Array { role, ty, .. } = &kernel.arrays[array];
                let bytes = (ty.elements().min(result.elements()) * ty.dtype.size()) as f64;
                read[array] = if matches!(role, Role::Read(_)) { bytes } else { 0.0 };
                moved += bytes;
            }
            let written = result.bytes() as f64;
            let (fresh, writing) = if in_place { (0.0, OVERWRITE) } else { (written, 1.0) };
            self.fetch(moved + written * writing, moved + fresh, machine);
            self.bytes_written += written;
        }
        self.bytes_read = read.iter().sum();
    }

    /// Counts copying tiles that were computed aside over their donor, which one thread does.
    pub(super) fn count_copy_back(&mut self, kernel: &Kernel, machine: &Machine) {
        if !machine.target.backend.is_gpu() && self.forks > 0.0 {
            self.fetch(self.bytes_written * self.parallelism * COPY_BACK, self.bytes_read, machine);
            self.forks = waves(kernel, machine);
        }
    }

    /// Counts the traffic of `stages` on this many `workers`. The `unstored` locals stay in registers.
    pub(super) fn count_traffic(
        &mut self,
        kernel: &Kernel,
        stages: &[&Stage],
        unstored: &[ArrayId],
        machine: &Machine,
        workers: f64,
    ) {
        let scattered = stages.last().filter(|_| stages.len() < kernel.stages.len());
        let mut tiles = 0.0;
        for (_, result) in kernel.results() {
            let elements = scattered.map_or(result.ty.elements(), |stage| stage.folded.iter().product());
            self.bytes_written += (elements * result.ty.dtype.size()) as f64;
            tiles += (result.extents().iter().product::<usize>().min(elements) * result.ty.dtype.size()) as f64;
        }
        // The locals that need no memory of their own.
        let is_reused = |local: &ArrayId| kernel.arrays.iter().any(|array| array.reuses == Some(*local));
        let mut homeless: Vec<ArrayId> = unstored.iter().copied().filter(|local| !is_reused(local)).collect();
        homeless.extend(kernel.results().filter_map(|(result, _)| kernel.lodger(result)).filter(|_| self.forks > 0.0));
        homeless.sort_unstable();
        homeless.dedup();
        let own =
            self.local_bytes + tiles - homeless.iter().map(|&local| capacity_bytes(&kernel.arrays[local])).sum::<f64>();
        let cold = self.count_operands(kernel, stages, machine, own, workers) + self.bytes_written;
        self.fetch(cold, self.bytes_read + self.bytes_written, machine);
        if machine.target.backend.is_gpu() {
            return;
        }
        // An item clears its memory, fills it and reads it.
        let visits = |number: usize| {
            (1 + stages.iter().filter(|stage| stage.loads().any(|load| load.0 == number)).count()) as f64
        };
        let locals = (0..kernel.arrays.len())
            .filter(|&number| kernel.arrays[number].role == Role::Local && !unstored.contains(&number));
        let passes: f64 = locals.map(|number| capacity_bytes(&kernel.arrays[number]) * visits(number)).sum();
        let [l1, l2, _] = machine.target.cache_bytes.map(|bytes| bytes as f64);
        let (spilled, beyond) = (((own - l1 / 2.0) / l1).clamp(0.0, 1.0), ((own - 0.75 * l2) / l2).clamp(0.0, 1.0));
        let moved = self.items * spilled * (passes + own + tiles);
        self.vector_ops += self.items * own / 4.0 * CLEAR;
        if kernel.item_count() == 1 && tiles <= l2 {
            self.scalar_ops += tiles * FRESH;
        }
        self.traffic[0] += moved * (1.0 - beyond);
        self.fetch(moved * beyond / 2.0, own * workers, machine);
        self.vector_ops += moved * beyond * SPILL_STALL;
        if self.forks > 0.0 && kernel.results().any(|(_, result)| !result.tiles_are_contiguous()) {
            let in_waves = self.bytes_written > WHOLE_COPY_BYTES as f64;
            let alone = in_waves || self.bytes_written <= SEQUENTIAL_COPY_BYTES as f64;
            self.forks = if in_waves { waves(kernel, machine) } else { self.forks + f64::from(!alone) };
            let copied = UNTILE * self.bytes_written * if alone { self.parallelism } else { 1.0 };
            self.fetch(copied, 2.0 * self.bytes_written, machine);
        }
    }

    /// Counts reading the operands, by items that have `own` bytes besides. Gives the bytes still to be fetched.
    fn count_operands(&mut self, kernel: &Kernel, stages: &[&Stage], machine: &Machine, own: f64, workers: f64) -> f64 {
        let mut readings: Vec<Vec<&[Index]>> = vec![Vec::new(); kernel.arrays.len()];
        let mut points = vec![0.0; kernel.arrays.len()];
        for stage in stages {
            let visited: f64 = kernel.loop_extents(stage).iter().map(|&extent| extent as f64).product();
            for (array, at) in stage.loads() {
                readings[array].push(at);
                points[array] += visited;
            }
        }
        let touched = |number: usize| {
            let array = &kernel.arrays[number];
            footprint(&array.ty.shape, readings[number].iter().copied()).min(points[number])
                * array.ty.dtype.size() as f64
        };
        let operands: Vec<(usize, f64)> = (0..kernel.arrays.len())
            .filter(|&number| matches!(kernel.arrays[number].role, Role::Read(_)))
            .map(|number| (number, touched(number)))
            .collect();
        self.bytes_read = operands
            .iter()
            .map(|&(number, each)| (each * self.items).min(kernel.arrays[number].ty.bytes() as f64))
            .sum();
        let mut cold = 0.0;
        let overflows =
            own + operands.iter().map(|operand| operand.1).sum::<f64>() > machine.target.cache_bytes[1] as f64;
        for &(number, each) in &operands {
            let (array, at) = (&kernel.arrays[number], &readings[number]);
            // Workers take consecutive items, so each reads all of what the first item variable does not move.
            let shared = !at.iter().flat_map(|at| at.iter()).any(|index| index.uses(Var::Item(0)));
            let copies = if shared && !machine.target.backend.is_gpu() { workers } else { 1.0 };
            let first = (each * self.items).min(array.ty.bytes() as f64 * copies);
            let tiled = |stage: &&Stage| {
                matches!(stage.work, Work::Contract { .. }) && stage.loads().any(|load| load.0 == number)
            };
            let reused = points[number] * array.ty.dtype.size() as f64 > 2.0 * each;
            self.tile_ops += if reused && stages.iter().any(tiled) { first * TILE_STALL } else { 0.0 };
            cold += first * self.line_waste(array, at.first().copied(), machine);
            // What consecutive items do not share has left the cache by the time it is read again.
            let last = Var::Item(kernel.grid.len().saturating_sub(1) as u32);
            let gone = shared && at.iter().flat_map(|at| at.iter()).any(|index| index.uses(last));
            let again = each * self.items - first;
            match (gone || overflows, stages.iter().any(tiled)) {
                (true, true) => {
                    cold += again * NOT_PREFETCHED;
                    self.tile_ops += again * NOT_PREFETCHED * TILE_STALL;
                }
                (true, false) => cold += again,
                (false, true) => self.traffic[0] += again * NOT_PREFETCHED,
                (false, false) => self.traffic[0] += again,
            }
        }
        cold
    }

    /// How many bytes come from memory for each that an item uses, when its rows are short.
    fn line_waste(&self, array: &Array, at: Option<&[Index]>, machine: &Machine) -> f64 {
        let (Some(at), false) = (at, machine.target.backend.is_gpu()) else { return 1.0 };
        let mut row = array.ty.dtype.size() as f64;
        for axis in (0..at.len()).rev() {
            let extent = footprint(&array.ty.shape[axis..=axis], [&at[axis..=axis]].into_iter());
            row *= extent;
            if extent < array.ty.shape[axis] as f64 {
                // A new row costs a few lines before the prefetcher follows it.
                return (1.0 + LINES_BEFORE_PREFETCH * CACHE_LINE / row).min(8.0);
            }
        }
        1.0
    }
}
