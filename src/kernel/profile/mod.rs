//! The machine and the emitter, as data.
//!
//! Drafting, scheduling, lowering, costing and selection read a [`Profile`], and never ask which back end
//! it stands for. There are three: Futhark on a CPU, Futhark on a GPU, and the native engine.

mod costs;
mod forms;
mod gpu;
mod search;

pub(crate) use costs::Costs;
pub(crate) use forms::{Forms, Items, Vectors, Writes};
pub(crate) use gpu::Gpu;
pub(crate) use search::SearchLimits;

use super::dot::Dot;
use super::{Emitter, Target};
use crate::ir::{DType, DeviceSpec};
use crate::rules::FloatTier;

/// The share of a core's vector ports that multiply. The others widen a tile's operands meanwhile, all but
/// `UNHIDDEN_WIDENING` of them.
const MULTIPLYING_PORTS: f64 = 0.6;
const UNHIDDEN_WIDENING: f64 = 0.25;

/// What a step of a register tile does for each vector, in float multiply-adds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepWork {
    /// In each row.
    pub multiply_add: f64,
    /// Once, to make the vector from narrower elements.
    pub widening: f64,
}

impl StepWork {
    /// For plain loads of `dtype`. Integers have no fused multiply-add, and their multiplication takes two steps.
    pub fn of(dtype: DType) -> Self {
        Self { multiply_add: if dtype.is_float() { 1.0 } else { 2.0 }, widening: 0.0 }
    }
}

/// What code forms, costs and search are tuned for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Profile {
    pub target: Target,
    pub device: DeviceSpec,
    /// How many work items run at once.
    pub workers: usize,
    /// The shortest axis that gets the lane-split or register-tiled form.
    pub vectorize_threshold: usize,
    /// The most that one worker's locals may take.
    pub local_bytes: Option<usize>,
    pub forms: Forms,
    pub costs: Costs,
    /// With [`Items::Elements`], the device.
    pub gpu: Gpu,
    pub search: SearchLimits,
}

impl Profile {
    /// The default of [`Profile::vectorize_threshold`]: a shorter loop would leave most lanes idle.
    pub const VECTORIZE_THRESHOLD: usize = 8;

    /// The profile of the emitter that `target` was planned for.
    pub fn new(target: &Target) -> Self {
        Self::for_emitter(target, target.emitter)
    }

    /// The profile under which `emitter` writes a plan, whichever emitter that was made for.
    pub fn for_emitter(target: &Target, emitter: Emitter) -> Self {
        let threads = target.threads.max(1);
        let (device, workers, forms, costs) = match emitter {
            Emitter::Native => (DeviceSpec::Cpu, threads, Forms::native(target), Costs::NATIVE),
            Emitter::Futhark if target.backend.is_gpu() => {
                (DeviceSpec::Gpu(0), Gpu::TYPICAL.threads, Forms::futhark_gpu(target), Costs::FUTHARK)
            }
            Emitter::Futhark => (DeviceSpec::Cpu, threads, Forms::futhark(target), Costs::FUTHARK),
        };
        let (target, search) = (target.clone(), SearchLimits::DEFAULT);
        let (vectorize_threshold, gpu) = (Self::VECTORIZE_THRESHOLD, Gpu::TYPICAL);
        Self { target, device, workers, vectorize_threshold, local_bytes: None, forms, costs, gpu, search }
    }

    /// Whether a worker has room for locals of this many bytes.
    pub fn has_room(&self, local_bytes: usize) -> bool {
        self.local_bytes.is_none_or(|most| local_bytes <= most)
    }

    /// The elements in one vector. Narrow types are counted as 32 bits wide.
    pub fn lanes(&self, dtype: DType) -> usize {
        (self.target.vector_bytes / dtype.size().max(4)).max(1)
    }

    /// The columns of a whole register tile, and so of a packed operand's panel.
    pub fn panel(&self, dtype: DType) -> usize {
        self.forms.tile_vectors * self.lanes(dtype)
    }

    /// The bytes in a row of a panel; none where the emitter lays out memory itself.
    pub fn panel_bytes(&self) -> Option<usize> {
        (self.forms.items == Items::Boxes).then_some(self.forms.tile_vectors * self.target.vector_bytes)
    }

    /// The type of the left operand of the processor's dot product, if that takes bytes.
    pub fn dot_bytes(&self) -> Option<DType> {
        self.byte_dot().map(|dot| dot.scalars)
    }

    /// Whether a product may be added to a sum without being rounded first.
    pub fn fuses_products(&self) -> bool {
        self.target.float_tier != FloatTier::Exact
    }

    /// The time of one step of a register tile, in vector multiply-adds: it waits for those, for their
    /// latency, or for its loads, and the loads are never quite free.
    pub fn step_time(&self, rows: usize, vectors: usize) -> f64 {
        self.step_time_of(rows, vectors, StepWork::of(DType::F32))
    }

    /// What a step does that uses `dot`.
    pub fn dot_work(&self, dot: Dot) -> StepWork {
        StepWork {
            multiply_add: self.dot_time(dot),
            widening: f64::from(dot.vectors.element().size() < dot.scalars.size()),
        }
    }

    /// As [`Self::step_time`], for a step that does this `work`.
    pub fn step_time_of(&self, rows: usize, vectors: usize, work: StepWork) -> f64 {
        let (rows, vectors, costs) = (rows as f64, vectors as f64, &self.costs);
        let loads = rows + costs.tile_vector_load * vectors;
        let (products, widening) = (rows * vectors * work.multiply_add, vectors * work.widening);
        let busy = (products + widening * UNHIDDEN_WIDENING).max((products + widening) * MULTIPLYING_PORTS);
        busy.max(costs.tile_latency).max(loads) + costs.tile_overhead * vectors
    }
}
