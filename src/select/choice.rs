//! What selection hands to planning: for each region, its buffers and the kernels that fill them.

use std::sync::Arc;

use super::Candidate;
use crate::ir::regions::Slot;
use crate::ir::{AliasForm, TensorType, Value};
use crate::kernel::Kernel;

/// A global tensor of a [`Choice`].
pub(crate) type GlobalId = usize;

/// Where a global tensor's contents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// An input of the region.
    Slot(Slot),
    /// The tensor with this number in `weights.data`.
    Weight(usize),
    /// One of the region's launches.
    Computed,
}

#[derive(Clone, Debug)]
pub(crate) struct Global {
    pub name: String,
    /// Its type as it lies in memory.
    pub ty: TensorType,
    pub origin: Origin,
    pub pinned: bool,
    /// The ways to share memory that rules proposed for it.
    pub aliases: Vec<AliasForm>,
}

/// A launch that only copies, and so need not run if its buffers can share memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Shortcut {
    /// The one result is the run of the one operand's elements from this offset on.
    Window(usize),
    /// The one result is the operands, whole, at these element offsets.
    Assemble(Vec<usize>),
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: Arc<Kernel>,
    /// The kernel's operands and results, by number. No tensor appears twice.
    pub reads: Vec<GlobalId>,
    pub writes: Vec<GlobalId>,
    /// The modelled cost of running it once.
    pub cost: f64,
    /// What running it costs with one result in an operand's memory: an `update` made in place, or
    /// an overwrite.
    pub cost_in_place: f64,
    pub shortcut: Option<Shortcut>,
    /// The source operations that it computes.
    pub sources: Vec<Value>,
}

/// The kernels chosen for one region. An empty tensor is written by a kernel with no stages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    pub globals: Vec<Global>,
    /// In an order that can run, unless there is an `order`.
    pub launches: Vec<Launch>,
    /// The launches in the order to run them, or nothing if that is for planning to find.
    pub order: Vec<usize>,
    /// Each launch that runs an earlier one again, with that one. They are the last launches.
    pub repeats: Vec<(usize, usize)>,
    /// For each output of the region, a computed tensor that no other output has.
    pub outputs: Vec<(GlobalId, Slot)>,
    /// The candidate behind each launch, with just the results taken. The launches after these copy outputs.
    pub picked: Vec<Candidate>,
}
