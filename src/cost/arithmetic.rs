//! Counting the instructions of one work item. The weights are in the units of [`KernelFeatures`], and
//! were fitted to timed kernels.

use super::KernelFeatures;
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, UnaryOp};
use crate::kernel::body::{binary_weight, unary_weight, varying, weight};
use crate::kernel::contract::step_time;
use crate::kernel::jam::SHORTEST_CHECKED_LOOP;
use crate::kernel::nest::{Loop, Nest, Run};
use crate::kernel::registers::Tiles;
use crate::kernel::{Instr, Kernel, Machine, Stage, Work};

/// Clang vectorizes a loop only if this many run-time checks show that its store overlaps no load.
/// Loads a constant apart share one.
const MAX_STREAMS: usize = 8;
const CACHE_LINE: i64 = 64;
/// Elements a multiple of this many bytes apart evict each other from the first-level cache.
const CONFLICT_BYTES: i64 = 1024;

/// Vector operations to load and to store a vector, and more if its elements are two to four apart.
const LOAD: f64 = 1.2;
const STORE: f64 = 3.0;
const INTERLEAVED: f64 = 5.0;
/// Vector operations to widen a load of elements narrower than a lane.
const WIDENING: f64 = 4.0;
/// The share of the lesser of a loop's arithmetic and its accesses that the greater does not hide.
const UNHIDDEN: f64 = 0.6;
/// Scalar operations to load and to store an element on its own, and the factor if such elements conflict.
const GATHER: f64 = 3.0;
const SCATTER: f64 = 10.0;
const CONFLICT: f64 = 1.5;
/// Scalar operations for a division or clamp in an index, and for a function that has no vector form.
const DIVISION: f64 = 4.0;
const LIBRARY_CALL: f64 = 60.0;
/// What a vector operation costs on one element, in scalar operations.
const SCALAR_SHARE: f64 = 0.35;
/// How many operations a step of a fold waits for the one before, if there are no lanes to overlap.
const LATENCY: f64 = 20.0;
/// Scalar operations to start a loop, and to check one of its streams.
const LOOP_SETUP: f64 = 10.0;
const STREAM_CHECK: f64 = 2.0;
/// Scalar operations to add up the lanes of a reduction: in registers, and in memory.
const LANE_TOTAL: [f64; 2] = [50.0, 250.0];
/// Scalar operations to start a register tile, and vector operations to store and clear a vector of it.
const TILE_SETUP: f64 = 30.0;
const TILE_FINISH: f64 = 5.0;
/// How much slower a tile runs when its scalars are far apart, when its vectors are, and when those conflict.
const SPARSE_SCALARS: f64 = 0.25;
const SPARSE_VECTORS: [f64; 2] = [0.12, 0.3];

fn trips<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> f64 {
    loops.into_iter().map(|each| each.extent as f64).product()
}

impl KernelFeatures {
    pub(super) fn count_flops(&mut self, kernel: &Kernel, stage: &Stage) {
        let arithmetic = |instr: &&Instr| matches!(instr, Instr::Unary(..) | Instr::Binary(..) | Instr::Select(..));
        let combining = match stage.work {
            Work::Map(_) => 0,
            Work::Contract { .. } => 2,
            _ => 1,
        };
        let points: f64 = kernel.loop_extents(stage).iter().map(|&extent| extent as f64).product();
        self.flops += points * (stage.body.iter().filter(arithmetic).count() + combining) as f64;
    }

    pub(super) fn count_tiles(&mut self, kernel: &Kernel, stage: &Stage, tiles: &Tiles, machine: &Machine) {
        let dtype = kernel.arrays[stage.target].ty.dtype;
        let (width, depth) = (machine.target.lanes(DType::F32) as f64, trips(&tiles.sums));
        let step = |address: &Index| {
            let longest = tiles.sums.iter().max_by_key(|sum| sum.extent);
            longest.and_then(|sum| address.stride(sum.var)).unwrap_or(0).abs() * dtype.size() as i64
        };
        let mut slowdown = 1.0;
        if step(&tiles.scalars.1) >= CACHE_LINE {
            slowdown += SPARSE_SCALARS;
        }
        let apart = step(&tiles.vectors.1);
        if apart > (2 * tiles.columns * dtype.size()) as i64 && depth > 64.0 {
            slowdown += SPARSE_VECTORS[usize::from(apart % CONFLICT_BYTES == 0)];
        }
        let finish = TILE_FINISH + tiles.finish.body.iter().map(weight).sum::<f64>();
        let divisions = tiles.scalars.1.complexity() as f64;
        for (columns, panels) in tiles.panels() {
            let vectors = columns.div_ceil(machine.target.lanes(dtype));
            for &(rows, blocks) in &tiles.rows.blocks {
                let count = trips(tiles.batches.iter().chain(&tiles.across)) * (panels * blocks) as f64;
                self.tile_ops += count * depth * step_time(rows, vectors) * width * slowdown;
                self.vector_ops += count * (rows * vectors) as f64 * width * finish;
                let singly = (columns % (machine.target.lanes(dtype) / 4).max(1) * rows) as f64 * finish;
                self.scalar_ops += count * (TILE_SETUP + DIVISION * rows as f64 * divisions + singly);
            }
        }
    }

    pub(super) fn count_nest(&mut self, kernel: &Kernel, stage: &Stage, nest: &Nest, machine: &Machine) {
        let jammed = nest.jam.as_ref().map(|jam| (jam.over.var, jam.blocks[0].0));
        let entries =
            trips(nest.axes.iter().chain(&nest.folds).chain(&nest.inner).chain(nest.jam.as_ref().map(|jam| &jam.over)));
        let combine = match stage.work {
            Work::Map(_) => None,
            Work::Reduce(op, _) | Work::Scan { op, .. } => Some(binary_weight(op.binary())),
            _ => Some(4.0),
        };
        if nest.lane_is_folded {
            // The partial results of a heavy body are kept in memory, and there are more of them.
            let light = nest.whole.is_light(kernel, kernel.arrays[stage.target].ty.dtype);
            let (total, kept) = if light { (LANE_TOTAL[0], 0.0) } else { (LANE_TOTAL[1], LOAD) };
            self.scalar_ops += total * trips(&nest.axes);
            return self.count_run(kernel, &nest.whole, machine, entries, (combine.unwrap_or(0.0) + kept, 0.0), None);
        }
        // The rows of a block that fold into one element share its load and store.
        let sharing = jammed.filter(|_| combine.is_some()).map_or(1.0, |(_, rows)| rows as f64);
        let accesses = (STORE + combine.map_or(0.0, |_| LOAD)) / sharing;
        let waits = if combine.is_some() && nest.whole.lane.is_none() { LATENCY } else { 0.0 };
        for run in nest.whole.split() {
            let extra = (combine.unwrap_or(0.0) + waits, accesses);
            self.count_run(kernel, &run, machine, entries * run.repeats as f64, extra, jammed);
        }
    }

    /// Counts `entries` runs of a lane loop, whose every element also takes this much `arithmetic`, and
    /// this much in `accesses` to the target. `jammed` is a counter and how many of its rows run at once.
    fn count_run(
        &mut self,
        kernel: &Kernel,
        run: &Run,
        machine: &Machine,
        entries: f64,
        (mut arithmetic, mut accesses): (f64, f64),
        jammed: Option<(Var, usize)>,
    ) {
        let (var, extent) = run.lane.as_ref().map_or((None, 1), |lane| (Some(lane.var), lane.extent));
        let (varies, dtypes) = (varying(&run.body, |other| Some(other) == var), kernel.dtypes(&run.body));
        // Moving an element on its own costs scalar work, but leaves the rest of the loop vectorized.
        let access = |address: &Index, bytes: usize, alone: f64| match var.and_then(|var| address.stride(var)) {
            _ if address.any_var(&mut |other| matches!(other, Var::Data(instr) if varies[instr as usize])) => {
                (0.0, alone)
            }
            Some(-1..=1) => (0.0, 0.0),
            Some(2..=4) => (INTERLEAVED, 0.0),
            Some(step) if (step * bytes as i64) % CONFLICT_BYTES == 0 => (0.0, alone * CONFLICT),
            Some(_) => (0.0, alone),
            None if var.is_none() => (0.0, 0.0),
            None => (0.0, alone + DIVISION * address.complexity() as f64),
        };
        let (more, mut singly) = if accesses > 0.0 { access(run.store(), 4, SCATTER) } else { (0.0, 0.0) };
        accesses += more;
        let (mut vectorizes, mut calls, width) = (true, 0.0, machine.target.lanes(DType::F32));
        // The indices of a body mostly share their divisions.
        let divisions = run.body.iter().flat_map(Instr::indices).map(Index::complexity).max().unwrap_or(0);
        let mut hoisted = DIVISION * divisions as f64;
        let shared = jammed.map_or(1.0, |(var, rows)| run.loads(var, rows) / run.loads(var, 1).max(1.0));
        for (number, instr) in run.body.iter().enumerate() {
            let operand = instr.operands().first().map_or(dtypes[number], |&operand| dtypes[operand]);
            let own = match instr {
                Instr::Check { .. } | Instr::Inside { .. } => 3.0,
                _ => weight(instr),
            };
            if !varies[number] {
                hoisted += own;
                continue;
            }
            let wide = (operand.size().max(4) / 4) as f64;
            let is_vector = has_vector_form(instr, operand);
            vectorizes &= is_vector && dtypes[number] != DType::F16;
            calls += f64::from(!is_vector && matches!(instr, Instr::Unary(..) | Instr::Binary(..)));
            if let Instr::Load { at, .. } = instr {
                let (more, alone) = access(&at[0], operand.size(), GATHER);
                let narrow = if operand.size() < 4 { WIDENING } else { 0.0 };
                (accesses, singly) = (accesses + LOAD * wide * shared + narrow + more, singly + alone);
            } else {
                arithmetic += own * wide;
            }
        }
        if machine.target.backend.is_gpu() {
            self.scalar_ops += entries * (hoisted + arithmetic + accesses);
            return;
        }
        let mut streams: Vec<_> = run.lane_loads().map(|(array, address)| (array, &address.terms)).collect();
        streams.sort_unstable();
        streams.dedup();
        vectorizes &= streams.len() <= MAX_STREAMS;
        vectorizes &=
            extent >= SHORTEST_CHECKED_LOOP || run.lane.as_ref().is_some_and(|lane| !run.store().uses(lane.var));
        let rest = if vectorizes { extent % (width / 2).max(1) } else { extent };
        let each = arithmetic.max(accesses) + UNHIDDEN * arithmetic.min(accesses);
        self.vector_ops += entries * (extent - rest).next_multiple_of(width) as f64 * each;
        let setup = (LOOP_SETUP + STREAM_CHECK * streams.len() as f64) / jammed.map_or(1, |jam| jam.1) as f64;
        self.scalar_ops += entries
            * (hoisted
                + rest as f64 * (each * SCALAR_SHARE + calls * LIBRARY_CALL)
                + (extent - rest) as f64 * singly
                + if extent > 1 { setup } else { 0.0 });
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
