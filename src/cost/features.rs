//! Counting what a kernel does, from the loops that will be written for it.

use serde::Serialize;

use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, UnaryOp};
use crate::kernel::body::{binary_weight, unary_weight, varying};
use crate::kernel::contract::step_time;
use crate::kernel::nest::{Nest, Run};
use crate::kernel::{Array, Instr, Kernel, Machine, Role, SEQUENTIAL_COPY_BYTES, Stage, Work, footprint};

/// The threads that a GPU is taken to run at once.
const GPU_THREADS: usize = 16_384;
/// Scalar operations to start a loop, to start a work item, and to add up the lanes of a reduction.
const LOOP_SETUP: f64 = 8.0;
const ITEM_SETUP: f64 = 300.0;
const LANE_TOTAL: f64 = 70.0;
/// The share of a register tile's cached operands that it waits for; the rest arrives while it computes.
const NOT_PREFETCHED: f64 = 0.3;
/// How much slower a register tile runs when its scalars are far apart.
const SPARSE_SCALARS: f64 = 1.06;
/// Clang vectorizes a loop only if this many run-time checks show that its store overlaps no load.
/// Loads a constant apart share one.
const MAX_STREAMS: usize = 8;
/// A tile this small is copied out while the next item already runs.
const BUFFERED_BYTES: f64 = 4096.0;
const CACHE_LINE: f64 = 64.0;

/// What a kernel does, summed over its work items. A ragged item counts as a whole one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KernelFeatures {
    /// The number of work items.
    pub items: f64,
    /// How many times faster the target's workers finish the items than one worker would.
    pub parallelism: f64,
    /// How often the workers are started and awaited.
    pub forks: f64,
    /// The number of stages.
    pub stages: f64,
    /// The arithmetic that the kernel needs, in operations on elements; a multiply-add counts as two.
    pub flops: f64,
    /// Multiply-adds in register tiles, in 32-bit lanes, idle lanes and stalls included.
    pub tile_ops: f64,
    /// Other vector instructions, loads and stores included, in 32-bit lanes.
    pub vector_ops: f64,
    /// Instructions that handle one element, and loop overhead.
    pub scalar_ops: f64,
    /// The distinct bytes of operands that are read.
    pub bytes_read: f64,
    /// The bytes of the results.
    pub bytes_written: f64,
    /// The bytes of one work item's locals.
    pub local_bytes: f64,
    /// Bytes expected to move from the second-level cache, the last-level cache, and main memory.
    pub traffic: [f64; 3],
}

impl KernelFeatures {
    pub(crate) fn of(kernel: &Kernel, machine: &Machine) -> Self {
        Self::of_stages(kernel, &kernel.stages, machine)
    }

    /// The features of the same kernel when a result takes an operand's memory.
    pub(crate) fn in_place(mut self, kernel: &Kernel, machine: &Machine) -> Self {
        if kernel.has_scatter() {
            return Self::of_stages(kernel, &Vec::from_iter(kernel.stages_to_run(true).cloned()), machine);
        }
        // Tiles are computed aside and copied back, unless each element is written where it is read.
        if !kernel.is_elementwise() {
            self.traffic[1] += self.bytes_written * self.parallelism;
        }
        self
    }

    fn of_stages(kernel: &Kernel, stages: &[Stage], machine: &Machine) -> Self {
        let items = kernel.item_count();
        let gpu = machine.target.backend.is_gpu();
        let workers = if gpu { GPU_THREADS } else { machine.target.threads.max(1) };
        let locals = kernel.arrays.iter().filter(|array| array.role == Role::Local && array.reuses.is_none());
        let mut features = Self {
            items: items as f64,
            parallelism: items as f64 / items.div_ceil(workers) as f64,
            forks: f64::from(items > 1 && workers > 1),
            stages: stages.len() as f64,
            scalar_ops: if gpu { 0.0 } else { ITEM_SETUP },
            local_bytes: locals.map(|array| (array.capacity * array.ty.dtype.size()) as f64).sum(),
            ..Self::default()
        };
        stages.iter().for_each(|stage| features.count_stage(kernel, stage, machine));
        for count in [&mut features.flops, &mut features.tile_ops, &mut features.vector_ops, &mut features.scalar_ops] {
            *count *= items as f64;
        }
        if gpu {
            // Futhark spreads a thread's folds over threads too.
            let widest =
                stages.iter().map(|stage| kernel.loop_extents(stage).iter().product::<usize>()).max().unwrap_or(1);
            features.parallelism = (items as f64 * widest as f64).clamp(1.0, workers as f64);
        }
        features.count_traffic(kernel, stages, machine, items.min(workers) as f64);
        features
    }

    /// Counts one item's arithmetic in `stage`.
    fn count_stage(&mut self, kernel: &Kernel, stage: &Stage, machine: &Machine) {
        let target = &kernel.arrays[stage.target];
        let extents = kernel.loop_extents(stage);
        let points: f64 = extents.iter().map(|&extent| extent as f64).product();
        let width = machine.target.lanes(DType::F32) as f64;
        if let (&Work::Contract { scalars, vectors, rows, columns }, Some(lane)) = (&stage.work, stage.lane) {
            let is_row =
                |&axis: &usize| !stage.body[vectors].indices().iter().any(|index| index.uses(Var::Loop(axis as u32)));
            let height: usize = (0..target.region.len()).filter(is_row).map(|axis| extents[axis]).product();
            let depth = stage.folded.iter().product::<usize>() as f64;
            let batches = points / depth / (height * extents[lane]) as f64;
            let tiles = batches * (height.div_ceil(rows) * extents[lane].div_ceil(columns)) as f64;
            let across = columns / machine.target.lanes(target.ty.dtype);
            self.flops += 2.0 * points;
            // Scalars a cache line apart on every step use little of what they bring in.
            let line = (CACHE_LINE as usize / target.ty.dtype.size()) as i64;
            let address =
                stage.loads().nth(scalars).map(|(array, at)| kernel.arrays[array].address(at)).unwrap_or_default();
            let near = |fold: usize| address.stride(Var::Loop(fold as u32)).is_some_and(|step| step.abs() < line);
            let dense = (target.region.len()..extents.len()).rev().max_by_key(|&fold| extents[fold]).is_none_or(near);
            self.tile_ops += tiles * depth * step_time(rows, across) * width * if dense { 1.0 } else { SPARSE_SCALARS };
            self.vector_ops += tiles * (4 * rows * across) as f64 * width;
            self.scalar_ops += tiles * (LOOP_SETUP * (4 + rows) as f64);
            return;
        }
        let nest = Nest::new(kernel, stage, Array::address);
        let outer: f64 = nest.axes.iter().chain(&nest.folds).map(|each| each.extent as f64).product();
        let arithmetic = |instr: &&Instr| matches!(instr, Instr::Unary(..) | Instr::Binary(..) | Instr::Select(..));
        let (combine, accumulates) = match stage.work {
            Work::Map(_) => (0.0, false),
            Work::Reduce(op, _) | Work::Scan { op, .. } => (binary_weight(op.binary()), true),
            _ => (4.0, true),
        };
        self.flops += points * (stage.body.iter().filter(arithmetic).count() + usize::from(accumulates)) as f64;
        if nest.lane_is_folded {
            self.scalar_ops += LANE_TOTAL * nest.axes.iter().map(|each| each.extent as f64).product::<f64>();
            self.count_run(kernel, &nest.whole, machine, outer, combine);
        } else {
            for run in nest.whole.split() {
                self.count_run(
                    kernel,
                    &run,
                    machine,
                    outer * run.repeats as f64,
                    combine + 2.0 + f64::from(accumulates),
                );
            }
        }
    }

    /// Counts `entries` runs of a lane loop whose every element also takes `extra` operations.
    fn count_run(&mut self, kernel: &Kernel, run: &Run, machine: &Machine, entries: f64, extra: f64) {
        let (var, extent) = run.lane.as_ref().map_or((None, 1), |lane| (Some(lane.var), lane.extent));
        let (varies, dtypes) = (varying(&run.body, |other| Some(other) == var), kernel.dtypes(&run.body));
        // Moving an element on its own costs scalar work, but leaves the rest of the loop vectorized.
        let access = |address: &Index| match var.and_then(|var| address.stride(var)) {
            _ if address.any_var(&mut |other| matches!(other, Var::Data(instr) if varies[instr as usize])) => {
                (0.0, 3.0)
            }
            Some(-1..=1) => (0.0, 0.0),
            Some(2..=4) => (4.0, 0.0),
            Some(_) => (0.0, 4.0),
            None => (0.0, 4.0 + 3.0 * address.complexity() as f64),
        };
        let (mut lanes, mut singly) = access(run.store());
        let (mut hoisted, mut vectorizes, width) = (0.0, true, machine.target.lanes(DType::F32));
        lanes += extra;
        // The indices of a body mostly share their divisions.
        hoisted += 3.0 * run.body.iter().flat_map(Instr::indices).map(Index::complexity).max().unwrap_or(0) as f64;
        for (number, instr) in run.body.iter().enumerate() {
            let operand = instr.operands().first().map_or(dtypes[number], |&operand| dtypes[operand]);
            let weight = match instr {
                Instr::Const(_) => 0.0,
                Instr::Unary(op, _) => unary_weight(*op),
                Instr::Binary(op, ..) => binary_weight(*op),
                Instr::Check { .. } | Instr::Inside { .. } => 3.0,
                Instr::Load { .. } if operand.size() < 4 => 3.0,
                _ => 1.0,
            };
            if !varies[number] {
                hoisted += weight;
                continue;
            }
            lanes += weight * (operand.size().max(4) / 4) as f64;
            vectorizes &= has_vector_form(instr, operand) && dtypes[number] != DType::F16;
            if let Instr::Load { at, .. } = instr {
                let (more, alone) = access(&at[0]);
                (lanes, singly) = (lanes + more, singly + alone);
            }
        }
        if machine.target.backend.is_gpu() {
            self.scalar_ops += entries * (hoisted + extra);
            return;
        }
        let mut streams: Vec<_> = run
            .body
            .iter()
            .zip(&varies)
            .filter_map(|(instr, &varies)| match instr {
                Instr::Load { array, at } if varies => Some((*array, &at[0].terms)),
                _ => None,
            })
            .collect();
        streams.sort_unstable();
        streams.dedup();
        vectorizes &= streams.len() <= MAX_STREAMS;
        let rest = if vectorizes { extent % (width / 2).max(1) } else { extent };
        let vectorized = (extent - rest).next_multiple_of(width) as f64;
        self.vector_ops += entries * vectorized * lanes;
        self.scalar_ops += entries
            * (hoisted + rest as f64 * lanes + extent as f64 * singly + if extent > 1 { LOOP_SETUP } else { 0.0 });
    }

    fn count_traffic(&mut self, kernel: &Kernel, stages: &[Stage], machine: &Machine, workers: f64) {
        let [l1, l2, l3] = machine.target.cache_bytes.map(|bytes| bytes as f64);
        let level = |bytes: f64| usize::from(bytes > l2) + usize::from(bytes > l3 / 2.0);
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
        let scattered = stages.last().filter(|_| stages.len() < kernel.stages.len());
        let mut staged = 0.0;
        for (_, result) in kernel.results() {
            let elements = scattered.map_or(result.ty.elements(), |stage| stage.folded.iter().product());
            self.bytes_written += (elements * result.ty.dtype.size()) as f64;
            staged += (result.extents().iter().product::<usize>().min(elements) * result.ty.dtype.size()) as f64;
        }
        self.bytes_read = operands
            .iter()
            .map(|&(number, each)| (each * self.items).min(kernel.arrays[number].ty.bytes() as f64))
            .sum();
        let cold = level(self.bytes_read + self.bytes_written).max(1);
        let own = self.local_bytes + staged;
        let warm = level(own + operands.iter().map(|operand| operand.1).sum::<f64>());
        for &(number, each) in &operands {
            let (array, at) = (&kernel.arrays[number], &readings[number]);
            // Workers take consecutive items, so each reads all of what the first item variable does not move.
            let shared = !at.iter().flat_map(|at| at.iter()).any(|index| index.uses(Var::Item(0)));
            let copies = if shared && !machine.target.backend.is_gpu() { workers } else { 1.0 };
            let first = (each * self.items).min(array.ty.bytes() as f64 * copies);
            self.traffic[cold] += first * self.line_waste(array, at.first().copied(), machine);
            let tiled = |stage: &Stage| {
                matches!(stage.work, Work::Contract { .. }) && stage.loads().any(|load| load.0 == number)
            };
            // What consecutive items do not share has left the cache by the time it is read again.
            let last = Var::Item(kernel.grid.len().saturating_sub(1) as u32);
            let warm =
                if at.iter().flat_map(|at| at.iter()).any(|index| index.uses(last)) && shared { cold } else { warm };
            self.traffic[warm] +=
                (each * self.items - first) * if stages.iter().any(tiled) { NOT_PREFETCHED } else { 1.0 };
        }
        self.traffic[cold] += self.bytes_written * if staged <= BUFFERED_BYTES { 1.0 } else { 1.5 };
        if machine.target.backend.is_gpu() {
            return;
        }
        // An item clears its memory, fills it and reads it; a result's tile is then copied out.
        let visits = |number: usize| {
            (1 + stages.iter().filter(|stage| stage.loads().any(|load| load.0 == number)).count()) as f64
        };
        let locals = kernel.arrays.iter().enumerate().filter(|(_, array)| array.role == Role::Local);
        let passes: f64 =
            locals.map(|(number, array)| (array.capacity * array.ty.dtype.size()) as f64 * visits(number)).sum();
        let spilled = ((own - l1 / 2.0) / l1).clamp(0.0, 1.0);
        let beyond = ((own - l2 / 2.0) / l2).clamp(0.0, 1.0);
        let moved = self.items * spilled * (passes + self.local_bytes + 3.0 * staged);
        self.traffic[0] += moved * (1.0 - beyond);
        self.traffic[level(own).max(1)] += moved * beyond;
        if self.forks > 0.0 && kernel.results().any(|(_, result)| !result.tiles_are_contiguous()) {
            let alone = self.bytes_written <= SEQUENTIAL_COPY_BYTES as f64;
            self.forks += f64::from(!alone);
            self.traffic[cold] += 3.0 * self.bytes_written * if alone { self.parallelism } else { 1.0 };
        }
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
                return (1.0 + 4.0 * CACHE_LINE / row).min(8.0);
            }
        }
        1.0
    }
}

/// Whether a C compiler can put `instr`, with operands of `dtype`, in a vector loop.
fn has_vector_form(instr: &Instr, dtype: DType) -> bool {
    use UnaryOp::{Cos, Erf, Exp, Log, Sin, Sqrt, Tanh};
    match *instr {
        Instr::Check { .. } | Instr::Binary(BinaryOp::Rem, ..) => false,
        Instr::Unary(Sqrt | Exp | Log | Tanh | Erf | Sin | Cos, _) | Instr::Binary(BinaryOp::Pow, ..) => {
            dtype == DType::F32
        }
        Instr::Unary(op, _) => unary_weight(op) <= 2.0,
        Instr::Binary(BinaryOp::Div, ..) => dtype.is_float(),
        _ => true,
    }
}
