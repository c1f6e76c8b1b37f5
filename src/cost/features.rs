//! What a kernel does, counted from the loops that will be written for it.

use serde::Serialize;

use crate::kernel::nest::Nest;
use crate::kernel::registers::Tiles;
use crate::kernel::{Array, Backend, GPU_THREADS, Kernel, Machine, Role, Stage};

/// Scalar operations to start a work item.
const ITEM_SETUP: f64 = 300.0;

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
        Self::count(kernel, machine, false)
    }

    /// The features of the same kernel when a result takes an operand's memory.
    pub(crate) fn in_place(mut self, kernel: &Kernel, machine: &Machine) -> Self {
        if kernel.has_scatter() || kernel.is_elementwise() {
            return Self::count(kernel, machine, true);
        }
        self.count_copy_back(kernel, machine);
        self
    }

    fn count(kernel: &Kernel, machine: &Machine, in_place: bool) -> Self {
        let (items, gpu) = (kernel.item_count(), machine.target.backend.is_gpu());
        let stages: Vec<&Stage> = kernel.stages_to_run(in_place && kernel.has_scatter()).collect();
        let workers = if gpu { GPU_THREADS } else { machine.target.threads.max(1) };
        let locals = kernel.arrays.iter().filter(|array| array.role == Role::Local && array.reuses.is_none());
        // Each stage is then one pass over flat memory, whatever the tiles.
        let is_map = stages.len() == 1 && (items > 1 || machine.target.backend == Backend::C);
        let flat = !gpu && (is_map || in_place) && kernel.is_elementwise();
        let mut features = Self {
            items: items as f64,
            parallelism: if flat && items > 1 { workers as f64 } else { items as f64 / items.div_ceil(workers) as f64 },
            forks: f64::from(items > 1 && workers > 1) * if flat { stages.len() as f64 } else { 1.0 },
            stages: stages.len() as f64,
            scalar_ops: if gpu || flat { 0.0 } else { ITEM_SETUP },
            local_bytes: locals.map(|array| (array.capacity * array.ty.dtype.size()) as f64).sum(),
            ..Self::default()
        };
        let (mut rest, mut unstored) = (&stages[..], Vec::new());
        while let Some((&stage, later)) = rest.split_first() {
            rest = later;
            match Tiles::new(kernel, stage, later, Array::address, |a, b| kernel.home(a) != kernel.home(b)) {
                Some(tiles) => {
                    features.count_tiles(kernel, stage, &tiles, machine);
                    if tiles.target != stage.target {
                        unstored.push(stage.target);
                        features.count_flops(kernel, later[0]);
                        rest = &later[1..];
                    }
                }
                None => features.count_nest(kernel, stage, &Nest::new(kernel, stage, Array::address), machine),
            }
            features.count_flops(kernel, stage);
        }
        for count in [&mut features.flops, &mut features.tile_ops, &mut features.vector_ops, &mut features.scalar_ops] {
            *count *= items as f64;
        }
        if gpu {
            // Futhark spreads a thread's longer folds over threads too.
            let spread = stages.iter().filter(|stage| !kernel.folds_in_one_thread(stage));
            let widest = spread.map(|stage| kernel.loop_extents(stage).iter().product::<usize>()).max().unwrap_or(1);
            features.parallelism = (items as f64 * widest as f64).clamp(1.0, workers as f64);
        }
        match flat {
            true => features.count_streams(kernel, machine, in_place),
            false => features.count_traffic(kernel, &stages, &unstored, machine, items.min(workers) as f64),
        }
        features
    }
}
