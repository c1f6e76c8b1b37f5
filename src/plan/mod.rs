//! The plan: every buffer, where it lies, and the schedule of launches that fills it.
//!
//! A [`Plan`] is all that the Futhark emitter and the `plan` engine see. Each buffer gets its value
//! once: from the caller, a [`Step`], or a [`Terminator`]. Inputs are the first buffers, and weights
//! come next.

mod arena;
mod buffer;
mod clip;
mod cover;
mod draft;
mod fabric;
mod finish;
mod gpu;
mod json;
mod lowered;
pub(crate) mod nest;
mod order;
mod pattern;
mod recompute;
mod routes;
mod sharing;
#[cfg(test)]
mod tests;
pub(crate) mod tiles;
mod timeline;
mod traits;
mod verify;
mod weights;
mod wire;

use std::ops::Range;
use std::sync::Arc;

pub use buffer::{
    Alias, Buffer, BufferId, BufferKind, BufferRole, Home, MemSpace, Obstacle, Placement, Precision, Refusal, Site,
};
pub(crate) use clip::Band;
pub(crate) use draft::{Draft, build};
use fabric::Cost;
pub use fabric::{BlockId, Carried, CfgBlock, Guard, Launch, ProgramCfgFabric, Step, StepId, Terminator};
pub(crate) use lowered::{Lowered, LoweredLaunch};
pub use pattern::{Access, AccessPattern, IndirectTile, LoopVar, TileAddr};
pub(crate) use recompute::{Eviction, Recomputer};
pub(crate) use routes::candidate_patterns;
pub(crate) use weights::Checksum;

use crate::ir::sizes::Boundary;
use crate::ir::{Dim, Input, Tensor, TensorType};
use crate::kernel::{Kernel, Target};

/// The readable bytes that an engine must leave after the arena. In a plan of format version 1, the last panel
/// of a register tile may read this far past a local, and discard what it finds. Plans for Futhark are allowed that.
pub(crate) const ARENA_SLACK: usize = 128;

/// What a plan costs in time and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Totals {
    cost: Cost,
    kernels: usize,
    bytes_moved: u64,
    peak_bytes: usize,
}

/// An optimized program: its kernels, its buffers and its schedule. The weights' values are apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) target: Target,
    totals: Totals,
    pub(crate) arena_bytes: usize,
    /// Input `n` is buffer `n`. With a boundary, the last is the sizes.
    pub(crate) inputs: Vec<Input>,
    /// The shapes that a caller sees, if there are ranged dimensions.
    pub(crate) boundary: Option<Boundary>,
    /// The weights that are known to be masks.
    pub(crate) bands: Vec<Band>,
    /// Weight `n` is buffer `inputs.len() + n`.
    pub(crate) weights: Vec<TensorType>,
    checksum: Checksum,
    pub(crate) outputs: Vec<(String, BufferId)>,
    pub(crate) buffers: Vec<Buffer>,
    /// One for each buffer.
    pub(crate) placements: Vec<Placement>,
    /// The distinct kernels, in the order of their first launch.
    pub(crate) kernels: Vec<Arc<Kernel>>,
    pub(crate) fabric: ProgramCfgFabric,
}

impl Plan {
    /// The machine that it was made for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs[..self.inputs.len().saturating_sub(self.boundary.iter().len())]
    }

    /// The dimensions that are known only when it runs. Every buffer has room for their greatest values.
    pub fn dims(&self) -> &[Dim] {
        self.boundary.as_ref().map_or(&[], |boundary| &boundary.dims)
    }

    /// Refuses `values` unless they are one fitting value for each input, in order, with sizes in their ranges.
    pub fn check_inputs(&self, values: &[Tensor]) -> crate::Result<()> {
        match &self.boundary {
            Some(boundary) => boundary.check(self.inputs(), values).map(drop),
            None => Input::check_all(self.inputs(), values),
        }
    }

    /// The type of each tensor in `weights.data`, in order.
    pub fn weights(&self) -> &[TensorType] {
        &self.weights
    }

    /// The name and buffer of each output, in order.
    pub fn outputs(&self) -> &[(String, BufferId)] {
        &self.outputs
    }

    /// Every buffer, by [`BufferId`].
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Where each buffer lies, by [`BufferId`].
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// The schedule.
    pub fn fabric(&self) -> &ProgramCfgFabric {
        &self.fabric
    }

    /// Every launch, in the order of the blocks.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let steps = self.fabric.blocks.iter().flat_map(|block| &block.steps);
        steps.filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
    }

    /// The modelled cost of one run: each launch's cost times its trips.
    pub fn cost(&self) -> f64 {
        self.totals.cost.into()
    }

    /// The number of launches that do any work, a loop body counted once.
    pub fn kernels(&self) -> usize {
        self.totals.kernels
    }

    /// The bytes of global buffers read and written in one run, each counted once per launch.
    pub fn bytes_moved(&self) -> u64 {
        self.totals.bytes_moved
    }

    /// The most memory live at once beyond inputs and weights. Outputs and locals count. On a GPU, locals do not,
    /// and the arrays between a kernel's launches do.
    pub fn peak_bytes(&self) -> usize {
        self.totals.peak_bytes
    }

    /// The size of the arena: the peak, plus alignment and the gaps that fixed offsets leave.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The most memory that one worker's locals take in any launch, with the gaps that align them.
    pub fn local_bytes(&self) -> usize {
        self.kernels.iter().map(|kernel| kernel.local_bytes()).max().unwrap_or(0)
    }

    /// The elements that `access` names for the work item at `item`: a range along each axis of its buffer, which is
    /// a box of whole tiles. `index` is the value of its indirect part, if it has one.
    pub fn elements(&self, access: &Access, item: &[i64], index: i64) -> Option<Vec<Range<i64>>> {
        let (buffer, placement) = (self.buffers.get(access.buffer.0)?, self.placements.get(access.buffer.0)?);
        let tiling = tiles::Tiling::new(&buffer.kind.shape, &placement.tile);
        Some(tiling.region(access, &tiling.sides(access)?, item, index)?.into_vec())
    }

    /// The name of the result of the launch that touches the most of the arena.
    pub(crate) fn fullest(&self) -> Option<&str> {
        let touched = |launch: &&Launch| {
            let own = launch.reads.iter().chain(&launch.writes).filter(|id| self.placements[id.0].home == Home::Arena);
            own.map(|&id| self.buffer(id).bytes()).sum::<usize>()
                + launch.workers * self.kernels[launch.kernel].local_bytes()
        };
        Some(&self.buffer(*self.launches().max_by_key(touched)?.writes.first()?).name)
    }

    pub(crate) fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    /// How a buffer shares memory, if it does.
    pub(crate) fn alias(&self, id: BufferId) -> Option<Alias> {
        self.placements[id.0].alias
    }
}
