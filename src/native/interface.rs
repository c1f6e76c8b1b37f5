//! What the caller of a built plan must know of it. A cached build keeps this, and not the plan.

use serde::{Deserialize, Serialize};

use super::code::Functions;
use super::tables::Tables;
use super::weights::WeightsFile;
use crate::ir::sizes::Boundary;
use crate::ir::{Dim, TensorType};
use crate::plan::{Home, Plan, Terminator};

/// The size of the widest element.
const WIDEST: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Interface {
    /// The plan's number in its library.
    pub number: usize,
    /// The shapes that a caller sees, if there are ranged dimensions. The last input is then the sizes.
    pub boundary: Option<Boundary>,
    pub cost: f64,
    pub inputs: Vec<InputSlot>,
    pub outputs: Vec<OutputSlot>,
    /// One for each of [`Plan::launches`].
    pub launches: Vec<LaunchLabel>,
    /// The most threads that any launch can use.
    pub workers: usize,
    /// The memory of one run: the arena, and the driver's own arrays.
    pub memory_bytes: usize,
    /// The bytes at the start of that memory which only stand in for outputs.
    pub unused_bytes: usize,
    pub weights_id: String,
    pub weights_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputSlot {
    pub name: String,
    pub ty: TensorType,
    pub donated: bool,
    /// Its address must be a multiple of this.
    pub alignment: usize,
    /// Where its default lies in the weights file.
    pub default: Option<usize>,
    /// Where the only value that it may have lies in the weights file.
    pub fixed: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OutputSlot {
    pub name: String,
    pub ty: TensorType,
    /// The donated input whose whole memory it ends up in.
    pub input: Option<usize>,
}

/// How errors and profiles describe a launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LaunchLabel {
    /// The name of its first result.
    pub name: String,
    /// The C function that it runs.
    pub function: String,
    pub sources: Vec<String>,
    pub cost: f64,
    pub items: usize,
    pub workers: usize,
}

impl Interface {
    /// The inputs that a caller gives.
    pub fn given_inputs(&self) -> &[InputSlot] {
        &self.inputs[..self.inputs.len().saturating_sub(self.boundary.iter().len())]
    }

    pub fn dims(&self) -> &[Dim] {
        self.boundary.as_ref().map_or(&[], |boundary| &boundary.dims)
    }

    pub(super) fn new(
        number: usize,
        plan: &Plan,
        functions: &Functions,
        tables: &Tables,
        weights: &WeightsFile,
    ) -> Self {
        let offsets = &weights.offsets[number];
        // A loop may swap a donated input with memory that values of any type pass through.
        let loops = plan.fabric().blocks.iter().any(|block| matches!(block.terminator, Terminator::Loop { .. }));
        let inputs = plan.inputs.iter().enumerate().map(|(number, input)| InputSlot {
            name: input.name.clone(),
            ty: input.ty.clone(),
            donated: input.donated,
            alignment: if input.donated && loops { WIDEST } else { input.ty.dtype.size() },
            default: offsets.defaults[number],
            fixed: offsets.fixed[number],
        });
        let outputs = plan.outputs().iter().map(|(name, id)| {
            let ty = plan.buffer(*id).ty();
            let input = match plan.placements()[id.0].home {
                Home::Input(input) if ty.bytes() > 0 && plan.inputs[input].ty.bytes() == ty.bytes() => Some(input),
                _ => None,
            };
            OutputSlot { name: name.clone(), ty, input }
        });
        let launches = plan.launches().zip(&functions.calls).map(|(launch, call)| LaunchLabel {
            name: launch.writes.first().map_or(String::new(), |&write| plan.buffer(write).name.clone()),
            function: functions.functions[call.function].name.clone(),
            sources: launch.sources.clone(),
            cost: launch.cost(),
            items: call.items,
            workers: launch.workers.min(call.items),
        });
        Self {
            number,
            boundary: plan.boundary.clone(),
            cost: plan.cost(),
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            launches: launches.collect(),
            workers: tables.workers,
            memory_bytes: tables.memory_bytes,
            unused_bytes: tables.unused_bytes,
            weights_id: weights.id.clone(),
            weights_bytes: weights.bytes,
        }
    }
}
