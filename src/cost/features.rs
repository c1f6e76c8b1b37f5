//! What a kernel does, counted from the loops that will be written for it.

use serde::Serialize;

use super::arithmetic::Arithmetic;
use super::gpu;
use super::traffic::Movement;
use crate::kernel::{Array, Instr, Kernel, Profile, Role, Stage, Work};
use crate::loops::{Delivery, Destination, Loops, Pass, Spread, lower};

/// What a kernel does, summed over its work items. A ragged item counts as a whole one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KernelFeatures {
    /// The number of work items.
    pub items: f64,
    /// How many times faster the target's workers finish the items than one worker would.
    pub parallelism: f64,
    /// How often the workers are started and awaited. On a GPU, the launches.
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
    /// The bytes of the results. On a GPU, this and `bytes_read` include the arrays between its launches.
    pub bytes_written: f64,
    /// The bytes of one work item's locals.
    pub local_bytes: f64,
    /// Bytes expected to move from the second-level cache, the last-level cache, and main memory. On a GPU, from
    /// the multiprocessors' own caches and shared memory, the second-level cache, and device memory.
    pub traffic: [f64; 3],
    /// The rows and the columns of a register tile in the stage with the most `flops`; 0 if it has none.
    pub tile_rows: f64,
    /// See `tile_rows`.
    pub tile_columns: f64,
    /// The terms that this stage folds into each element.
    pub depth: f64,
    /// The steps of its lane loop; 0 if it has none.
    pub lane_steps: f64,
}

impl KernelFeatures {
    /// The name of each of [`values`](Self::values), as CSV files, trees and Python have them.
    pub const NAMES: &'static [&'static str] = &[
        "bytes_read",
        "bytes_written",
        "flops",
        "forks",
        "items",
        "local_bytes",
        "parallelism",
        "scalar_ops",
        "stages",
        "tile_ops",
        "traffic.0",
        "traffic.1",
        "traffic.2",
        "vector_ops",
        "tile_rows",
        "tile_columns",
        "depth",
        "lane_steps",
    ];

    /// Every feature, in the order of [`NAMES`](Self::NAMES).
    pub fn values(&self) -> Vec<f64> {
        vec![
            self.bytes_read,
            self.bytes_written,
            self.flops,
            self.forks,
            self.items,
            self.local_bytes,
            self.parallelism,
            self.scalar_ops,
            self.stages,
            self.tile_ops,
            self.traffic[0],
            self.traffic[1],
            self.traffic[2],
            self.vector_ops,
            self.tile_rows,
            self.tile_columns,
            self.depth,
            self.lane_steps,
        ]
    }

    /// The features of `kernel` when its results have memory of their own.
    pub(crate) fn of(kernel: &Kernel, profile: &Profile) -> Self {
        Self::written_to(kernel, &vec![Destination::Fresh; kernel.results().count()], profile)
    }

    /// Its features when each result that can takes an operand's memory, if any can.
    pub(crate) fn in_place(kernel: &Kernel, profile: &Profile) -> Option<Self> {
        let mut destinations: Vec<Destination> = Vec::new();
        for (_, result) in kernel.results() {
            let is_free = |operand: &usize| destinations.iter().all(|taken| taken.donor() != Some(*operand));
            let donor = donors(kernel, result).find(is_free);
            destinations.push(match donor {
                Some(operand) if kernel.has_scatter() => Destination::InPlace(operand),
                Some(operand) => Destination::Over(operand),
                None => Destination::Fresh,
            });
        }
        let any = destinations.iter().any(|destination| destination.donor().is_some());
        any.then(|| Self::written_to(kernel, &destinations, profile))
    }

    fn written_to(kernel: &Kernel, destinations: &[Destination], profile: &Profile) -> Self {
        let in_place = destinations.iter().any(|destination| matches!(destination, Destination::InPlace(_)));
        let stages: Vec<&Stage> = kernel.stages_to_run(in_place).collect();
        Self::count(kernel, &stages, &lower(kernel, destinations, profile), profile)
    }

    /// Counts `loops`, which run these `stages` of `kernel`. The kernel gives only what no code form changes:
    /// the arithmetic that is needed, and the elements that an item touches.
    pub(super) fn count(kernel: &Kernel, stages: &[&Stage], loops: &Loops, profile: &Profile) -> Self {
        let locals = kernel.arrays.iter().filter(|array| array.role == Role::Local && array.reuses.is_none());
        let items = kernel.item_count() as f64;
        let work = Vec::from_iter(stages.iter().map(|&stage| (flops(kernel, stage), stage)));
        let mut features = Self {
            items,
            parallelism: loops.passes.iter().map(|pass| parallelism(pass, profile)).fold(1.0, f64::max),
            forks: if profile.workers > 1 { loops.passes.iter().map(forks).sum() } else { 0.0 },
            stages: stages.len() as f64,
            flops: items * work.iter().map(|(flops, _)| flops).sum::<f64>(),
            local_bytes: locals.map(|array| (array.capacity * array.ty.dtype.size()) as f64).sum(),
            ..Self::default()
        };
        if let Some((_, stage)) = work.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
            features.depth = stage.folded.iter().map(|&extent| extent as f64).product();
            features.lane_steps = stage.lane.map_or(0.0, |lane| kernel.loop_extents(stage)[lane] as f64);
            if let Work::Contract { rows, columns, .. } = stage.work {
                (features.tile_rows, features.tile_columns) = (rows as f64, columns as f64);
            }
        }
        if loops.is_on_gpu() {
            gpu::count(&mut features, loops, &profile.gpu);
            return features;
        }
        for pass in &loops.passes {
            Arithmetic { features: &mut features, loops, profile }.pass(pass);
        }
        Movement { features: &mut features, kernel, stages, loops, profile }.count();
        features
    }
}

/// The operands whose memory `result` might take, likeliest first: those that the stage which writes it reads.
fn donors<'a>(kernel: &'a Kernel, result: &'a Array) -> impl Iterator<Item = usize> + 'a {
    let is_writer = move |stage: &&Stage| kernel.arrays[stage.target].role == result.role;
    let loads = kernel.stages.iter().filter(is_writer).chain(&kernel.stages).flat_map(Stage::loads);
    loads.filter_map(move |(array, _)| match &kernel.arrays[array] {
        Array { role: Role::Read(operand), ty, .. } => {
            ((ty.dtype, ty.elements()) == (result.ty.dtype, result.ty.elements())).then_some(*operand)
        }
        _ => None,
    })
}

/// The operations on elements that one item needs for `stage`.
fn flops(kernel: &Kernel, stage: &Stage) -> f64 {
    let is_arithmetic = |instr: &&Instr| matches!(instr, Instr::Unary(..) | Instr::Binary(..) | Instr::Select(..));
    let combining = match stage.work {
        Work::Map(_) => 0,
        Work::Contract { .. } => 2,
        _ => 1,
    };
    let points: f64 = kernel.loop_extents(stage).iter().map(|&extent| extent as f64).product();
    points * (stage.body.iter().filter(is_arithmetic).count() + combining) as f64
}

/// How many times faster the workers finish `pass` than one would.
fn parallelism(pass: &Pass, profile: &Profile) -> f64 {
    let (items, workers) = (pass.items(), profile.workers);
    match pass.spread {
        Spread::Serial => 1.0,
        Spread::Elements | Spread::Gpu(_) => workers as f64,
        Spread::Shared | Spread::Tiles { .. } => {
            let rounds = items.div_ceil(workers) as f64;
            items as f64 / (rounds + (profile.costs.straggling * rounds).min(0.25))
        }
    }
}

/// How often `pass` starts the workers and waits for them.
fn forks(pass: &Pass) -> f64 {
    match pass.spread {
        Spread::Serial => 0.0,
        Spread::Tiles { delivery: Delivery::Reordered { parallel: true }, .. } => 2.0,
        Spread::Tiles { delivery: Delivery::Waves { items, .. }, .. } => pass.items().div_ceil(items) as f64,
        _ => 1.0,
    }
}
