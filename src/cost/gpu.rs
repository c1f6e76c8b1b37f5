//! Counting what a GPU's loops do, in the units of [`KernelFeatures`].
//!
//! Each load is counted for a typical warp. It takes a turn of the multiprocessor's cache for each line that it
//! touches, and fetches each sector from the second level. Device memory gives a pass each byte once.

use rustc_hash::FxHashMap;

use super::KernelFeatures;
use crate::ir::index::{Index, Var};
use crate::kernel::body::{binary_weight, weight};
use crate::kernel::gpu::Axis;
use crate::kernel::profile::Gpu;
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Body, Ending, Fold, GpuForm, Loop, Loops, Pass, Place, Stmt, Value, Warp};

/// Instructions to compare a value with the extreme so far, and keep the better with its position.
const EXTREME: f64 = 5.0;

/// Adds to `features` the launches, instructions and traffic of `loops`.
pub(super) fn count(features: &mut KernelFeatures, loops: &Loops, gpu: &Gpu) {
    // The passes' times on a full device, and on the threads that each has.
    let (mut full, mut real) = (0.0, 0.0);
    for pass in &loops.passes {
        let mut tally = Tally {
            loops,
            gpu,
            instructions: 0.0,
            multiply_adds: 0.0,
            traffic: [0.0; 3],
            fetched: vec![0.0; loops.memories.len()],
            written: 0.0,
        };
        let threads = tally.pass(pass).clamp(1.0, gpu.threads as f64);
        let read: f64 = (0..loops.memories.len()).map(|memory| tally.fetched[memory].min(tally.bytes(memory))).sum();
        tally.traffic[1] += tally.fetched.iter().sum::<f64>() + tally.written;
        tally.traffic[2] += read + tally.written;
        let time = (tally.instructions + tally.multiply_adds / gpu.tile_efficiency) / gpu.instructions
            + tally.traffic.iter().zip(gpu.bandwidth).map(|(bytes, bandwidth)| bytes / bandwidth).sum::<f64>();
        (full, real) = (full + time, real + time / threads);
        features.scalar_ops += tally.instructions;
        features.tile_ops += tally.multiply_adds;
        features.bytes_read += read;
        features.bytes_written += tally.written;
        features.traffic.iter_mut().zip(tally.traffic).for_each(|(total, own)| *total += own);
    }
    features.forks = loops.passes.len() as f64;
    features.parallelism = if real > 0.0 { (full / real).clamp(1.0, gpu.threads as f64) } else { 1.0 };
}

/// What one pass does.
struct Tally<'a> {
    loops: &'a Loops,
    gpu: &'a Gpu,
    instructions: f64,
    multiply_adds: f64,
    traffic: [f64; 3],
    /// For each memory, the bytes that come from the second-level cache.
    fetched: Vec<f64>,
    written: f64,
}

/// The threads that run a statement.
#[derive(Clone, Copy)]
struct Threads<'a> {
    /// What neighbouring threads count through.
    axes: &'a [Axis],
    /// How often the statement runs, in all threads together.
    runs: f64,
    /// How many elements they store.
    stores: f64,
}

impl Tally<'_> {
    fn bytes(&self, memory: ArrayId) -> f64 {
        let memory = &self.loops.memories[memory];
        (memory.elements() * memory.dtype.size()) as f64
    }

    /// How many times faster `threads` finish than one. Few wait for their own instructions and loads, and many
    /// for each other.
    fn speedup(&self, threads: f64) -> f64 {
        1.0 / (1.0 / threads + 1.0 / self.gpu.threads as f64)
    }

    /// Counts `pass`, and gives how many times faster it runs than one thread would.
    fn pass(&mut self, pass: &Pass) -> f64 {
        let (gpu, items) = (self.gpu, pass.items() as f64);
        let each = Threads { axes: &pass.grid, runs: items, stores: items };
        let coordinates = gpu.division * pass.grid.len().saturating_sub(1) as f64;
        match (pass.gpu_form(), &pass.body[..]) {
            (Some(GpuForm::Tiles), [Stmt::Fold(fold), epilogue @ ..]) => {
                self.store(fold.finish.store.memory, items);
                epilogue.iter().for_each(|stmt| self.alone(stmt, each));
                self.tiles(pass, fold)
            }
            (Some(GpuForm::Transpose), [Stmt::Sweep(sweep)]) => {
                sweep.body.loads().for_each(|(memory, _)| self.fetched[memory] += self.bytes(memory));
                self.store(sweep.store.memory, items);
                self.speedup(items)
            }
            (Some(GpuForm::Blocks { threads }), body) => {
                let threads = items * threads.next_multiple_of(gpu.warp) as f64;
                self.instructions += threads * coordinates;
                body.iter().for_each(|stmt| self.shared(stmt, items, threads));
                self.speedup(threads)
            }
            (Some(GpuForm::Scans), [stmt]) => {
                let terms = items * stmt.shared_loop().map_or(1.0, |steps| steps.extent as f64);
                self.shared(stmt, items, terms);
                self.speedup(terms)
            }
            (_, body) => {
                self.instructions += items * coordinates;
                body.iter().for_each(|stmt| self.alone(stmt, each));
                self.speedup(items)
            }
        }
    }

    /// Counts the sums of a tiled pass. A block keeps a multiprocessor busy, whatever its threads.
    fn tiles(&mut self, pass: &Pass, fold: &Fold) -> f64 {
        let gpu = self.gpu;
        let tiles = |&(var, extent): &Axis| match var {
            Var::Row | Var::Column => extent.div_ceil(gpu.tile) as f64,
            _ => extent as f64,
        };
        let blocks: f64 = pass.grid.iter().map(tiles).product();
        for part in &fold.parts {
            let depth: f64 = part.steps.iter().map(|step| step.extent as f64).product();
            self.multiply_adds += blocks * depth * (gpu.tile * gpu.tile) as f64;
            for (memory, at) in part.body.loads() {
                let reads = |axis: &Axis| {
                    if at.iter().any(|index| index.uses(axis.0)) { axis.1 as f64 } else { tiles(axis) }
                };
                let size = self.loops.memories[memory].dtype.size() as f64;
                self.fetched[memory] += pass.grid.iter().map(reads).product::<f64>() * depth * size;
            }
        }
        let rounds = (blocks / gpu.multiprocessors as f64).ceil();
        gpu.threads as f64 * blocks / (rounds * gpu.multiprocessors as f64)
    }

    /// Counts a statement of which each of `items` has one, and `threads` run all of them together.
    fn shared(&mut self, stmt: &Stmt, items: f64, threads: f64) {
        let Some(steps) = stmt.shared_loop() else {
            // Every thread of the block does the same.
            let axes = [(Var::Column, self.gpu.warp)];
            return self.alone(stmt, Threads { axes: &axes, runs: threads, stores: items });
        };
        let runs = items * steps.extent as f64;
        let each = Threads { axes: &[(steps.var, steps.extent)], runs, stores: runs };
        if let Stmt::For(_, body) = stmt {
            return body.iter().for_each(|inner| self.alone(inner, each));
        }
        self.instructions += threads * self.gpu.block_fold + each.runs * joining(stmt);
        stmt.bodies().into_iter().take(1).for_each(|terms| self.body(terms, each, &[]));
        let is_scan = matches!(stmt, Stmt::Fold(fold) if fold.ending == Ending::Running);
        stmt.target().into_iter().for_each(|target| self.store(target, if is_scan { each.runs } else { items }));
    }

    /// Counts a statement that each thread runs alone.
    fn alone(&mut self, stmt: &Stmt, threads: Threads<'_>) {
        let steps = match stmt {
            Stmt::Fold(fold) => fold.parts.first().map_or(&[][..], |part| &part.steps),
            Stmt::Extreme(extreme) => std::slice::from_ref(&extreme.steps),
            _ => &[],
        };
        self.instructions += steps.iter().fold(threads.runs, |runs, step| runs * step.extent as f64) * joining(stmt);
        stmt.bodies().into_iter().take(1).for_each(|body| self.body(body, threads, steps));
        stmt.target().into_iter().for_each(|target| self.store(target, threads.stores));
    }

    fn store(&mut self, memory: ArrayId, count: f64) {
        let bytes = count * self.loops.memories[memory].dtype.size() as f64;
        match self.loops.memories[memory].place {
            Place::Element(_) => return,
            Place::Local(_) => self.traffic[0] += bytes,
            _ => self.written += bytes,
        }
        self.instructions += count;
    }

    /// Counts `body`, which each thread runs at each of its own `steps`.
    fn body(&mut self, body: &Body, threads: Threads<'_>, steps: &[Loop]) {
        let (gpu, warp) = (self.gpu, Warp::new(threads.axes, self.gpu));
        let repeats: f64 = steps.iter().map(|step| step.extent as f64).product();
        let varying: Vec<Vec<bool>> = steps.iter().map(|step| body.varying(step.var)).collect();
        // The indices of a body mostly share their divisions.
        let divisions = body.indices().map(Index::complexity).max().unwrap_or(0) as f64;
        self.instructions += threads.runs * repeats * divisions * gpu.division;
        // For the terms of each address, the bytes of lines and of sectors; and the runs of memory fetched so far.
        let (mut known, mut streams) = (FxHashMap::default(), Vec::new());
        for (number, value) in body.values.iter().enumerate() {
            let runs = threads.runs * if varying.iter().any(|varies| varies[number]) { repeats } else { 1.0 };
            let Value::Instr(Instr::Load { array, at }) = value else {
                self.instructions += runs * instructions(value);
                continue;
            };
            let (Some(address), memory) = (at.first(), &self.loops.memories[*array]) else { continue };
            let size = memory.dtype.size();
            let [lines, sectors] = *known
                .entry((size, &address.terms))
                .or_insert_with(|| warp.bytes(body, address, size, [gpu.line_bytes, gpu.sector_bytes]));
            self.instructions += runs;
            self.traffic[0] += runs * lines;
            // Loads less than a line apart share their sectors.
            let is_near = |&(other, first): &(ArrayId, &Index)| {
                other == *array
                    && first.terms == address.terms
                    && first.constant.abs_diff(address.constant) < (gpu.line_bytes / size) as u64
            };
            if !matches!(memory.place, Place::Local(_)) && !streams.iter().any(is_near) {
                streams.push((*array, address));
                self.fetch(*array, runs * sectors * self.fresh_share(address, size, steps));
            }
        }
    }

    /// The share of a thread's `steps` at which `address` reaches a sector that the step before did not.
    fn fresh_share(&self, address: &Index, size: usize, steps: &[Loop]) -> f64 {
        let innermost = steps.iter().rev().find(|step| address.uses(step.var));
        let stride = innermost.and_then(|step| address.stride(step.var));
        stride
            .map_or(1.0, |stride| (stride.unsigned_abs() as f64 * size as f64 / self.gpu.sector_bytes as f64).min(1.0))
    }

    fn fetch(&mut self, memory: ArrayId, bytes: f64) {
        self.fetched[memory] += bytes;
        if self.bytes(memory) <= self.gpu.cached_bytes as f64 {
            self.fetched[memory] = self.fetched[memory].min(self.bytes(memory) * self.gpu.multiprocessors as f64);
        }
    }
}

/// The instructions with which `stmt` takes in one term.
fn joining(stmt: &Stmt) -> f64 {
    match stmt {
        Stmt::Fold(fold) => binary_weight(fold.op.binary()),
        Stmt::Extreme(_) => EXTREME,
        _ => 0.0,
    }
}

fn instructions(value: &Value) -> f64 {
    match value {
        Value::Instr(instr) => weight(instr),
        Value::MultiplyAdd(..) => 1.0,
        Value::Accumulator | Value::Unused => 0.0,
    }
}
