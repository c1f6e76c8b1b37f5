//! What is particular to a GPU's loops: how a pass is launched, what a warp's load touches, and the memory that
//! a kernel takes beside its results.
//!
//! On a GPU every item fills its own part of each array that its pass stores, and these parts lie end to end in the
//! items' order. Within that pass such an array is addressed from the start of the item's part, and a part of one
//! element is loaded with no coordinates. Only a [`GpuForm::Scatter`] stores anywhere else.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Body, Destination, FoldForm, Loop, Loops, Pass, Place, Spread, Stmt, ValueId};
use crate::ir::index::{Index, Var};
use crate::kernel::ArrayId;
use crate::kernel::gpu::{Axis, points};
use crate::kernel::profile::Gpu;

/// How a pass is run on a GPU. Each is one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GpuForm {
    /// Each item is a thread.
    Threads,
    /// Each item is a block. Its threads take turns at the steps of each [`Stmt::shared_loop`], and all of them run
    /// the other statements. A [`Stmt::For`] fills a row in shared memory.
    Blocks { threads: usize },
    /// Each item is one running fold over one loop, whose steps the whole device shares.
    Scans,
    /// The last two coordinates of an item are [`Var::Row`] and [`Var::Column`], and a block takes a tile of those.
    /// The first statement is a sum of products over one loop, and any others are its epilogue. Each of its two
    /// loads names a memory with several axes, and each coordinate is a constant, or a counter plus a constant.
    Tiles,
    /// The one statement copies a memory of three axes, and swaps the last two, through shared memory.
    Transpose,
    /// Each item is a thread, and stores at a place that data decides, if the value `when` of its body holds.
    Scatter { when: Option<ValueId> },
}

impl Pass {
    pub fn gpu_form(&self) -> Option<GpuForm> {
        if let Spread::Gpu(form) = self.spread { Some(form) } else { None }
    }
}

impl Loops {
    pub fn is_on_gpu(&self) -> bool {
        self.passes.iter().any(|pass| pass.gpu_form().is_some())
    }

    /// How far the scratch arrays take the kernel's memory beyond that of its results. An array is allocated for the
    /// first pass that names it, and a scratch array is freed after the last. A result that is part of a buffer has
    /// its memory from the start, but only threads and blocks store straight into it.
    pub fn scratch_bytes(&self, destinations: &[Destination]) -> usize {
        // The bytes of each place, and its first and last pass.
        let mut lives: FxHashMap<Place, (usize, usize, usize)> = FxHashMap::default();
        for (time, pass) in self.passes.iter().enumerate() {
            let mut note = |memory: ArrayId| {
                let memory = &self.memories[memory];
                lives.entry(memory.place).or_insert((memory.elements() * memory.dtype.size(), time, time)).2 = time;
            };
            for stmt in &pass.body {
                stmt.walk(&mut |leaf| {
                    let loads = leaf.bodies().into_iter().flat_map(Body::loads).map(|load| load.0);
                    loads.chain(leaf.target()).for_each(&mut note);
                });
            }
        }
        let is_direct =
            |time: usize| matches!(self.passes[time].gpu_form(), Some(GpuForm::Threads | GpuForm::Blocks { .. }));
        let held = |time: usize| -> usize {
            let bytes = lives.iter().map(|(&place, &(bytes, first, last))| match place {
                Place::Scratch(_) if (first..=last).contains(&time) => bytes,
                Place::Result(result) if destinations[result] != Destination::Part && first <= time => bytes,
                Place::Result(_) if first == time && !is_direct(time) => bytes,
                _ => 0,
            });
            bytes.sum()
        };
        (0..self.passes.len()).map(held).max().unwrap_or(0).saturating_sub(held(self.passes.len()))
    }
}

impl Stmt {
    /// The loop whose steps several threads share, if this is an outermost statement of a GPU's pass.
    pub fn shared_loop(&self) -> Option<&Loop> {
        match self {
            Self::For(each, _) => Some(each),
            Self::Fold(fold) if fold.form == FoldForm::Spread => fold.parts.first()?.steps.first(),
            Self::Extreme(extreme) if extreme.steps.var == Var::Column => Some(&extreme.steps),
            _ => None,
        }
    }

    /// The bodies of this statement and of each one inside it.
    pub(super) fn bodies_mut(&mut self) -> Vec<&mut Body> {
        match self {
            Self::Sweep(sweep) => vec![&mut sweep.body],
            Self::Fold(fold) => {
                fold.parts.iter_mut().map(|part| &mut part.body).chain([&mut fold.finish.body]).collect()
            }
            Self::Extreme(extreme) => vec![&mut extreme.body],
            Self::For(_, body) | Self::Jam(_, body) => body.iter_mut().flat_map(Self::bodies_mut).collect(),
            Self::Declare { .. } => Vec::new(),
        }
    }
}

/// A typical warp of the threads that count through some axes in row-major order.
pub(crate) struct Warp<'a> {
    axes: &'a [Axis],
    /// The coordinates of each thread.
    threads: Vec<SmallVec<[i64; 6]>>,
}

impl<'a> Warp<'a> {
    pub fn new(axes: &'a [Axis], gpu: &Gpu) -> Self {
        // One from the middle of every axis but the last, since at the borders clamped indices coincide.
        let middle = axes.iter().fold(0usize, |number, &(_, extent)| number.saturating_mul(extent) + extent / 2);
        let first = middle - middle % gpu.warp;
        let first = first.min(points(axes).saturating_sub(gpu.warp));
        let coordinates = |mut number: usize| {
            let mut at: SmallVec<[i64; 6]> = SmallVec::from_elem(0, axes.len());
            for (own, &(_, extent)) in at.iter_mut().zip(axes).rev() {
                (*own, number) = ((number % extent) as i64, number / extent);
            }
            at
        };
        Self { axes, threads: (first..points(axes).min(first + gpu.warp)).map(coordinates).collect() }
    }

    /// For each of `granules`, the bytes that a thread's load takes when memory is served in aligned pieces of
    /// that size. The load is of `size` bytes at `address`, in `body`.
    pub fn bytes<const N: usize>(&self, body: &Body, address: &Index, size: usize, granules: [usize; N]) -> [f64; N] {
        let fastest = self.axes.iter().rev().find(|&&(_, extent)| extent > 1);
        let is_scattered = address.any_var(&mut |var| match (var, fastest) {
            (Var::Data(value), Some(&(fastest, _))) => body.varying(fastest)[value as usize],
            _ => false,
        });
        if is_scattered {
            return granules.map(|granule| granule as f64);
        }
        let start = |at: &SmallVec<[i64; 6]>| {
            let value = |var: Var| self.axes.iter().position(|axis| axis.0 == var).map_or(0, |axis| at[axis]);
            address.eval(&value) * size as i64
        };
        let mut starts: Vec<i64> = self.threads.iter().map(start).collect();
        starts.sort_unstable();
        granules.map(|granule| {
            // Counted from the first, so that the answer does not hang on how this one warp is aligned.
            let pieces = starts.chunk_by(|a, b| (a - starts[0]) / granule as i64 == (b - starts[0]) / granule as i64);
            (pieces.count() * granule) as f64 / starts.len() as f64
        })
    }
}
