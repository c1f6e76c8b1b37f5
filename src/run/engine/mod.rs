//! The `plan` engine: it runs a [`Plan`] as written, with no toolchain.
//!
//! It sees only the plan. Buffers lie at their planned offsets, work items run on threads, and a stage
//! can touch only the tiles that its patterns name, so a wrong plan shows as an error or a wrong answer.

mod confine;
mod contract;
mod controller;
mod launch;
mod memory;
mod ops;
mod row;
mod stage;

use std::path::Path;

use crate::ir::{DType, Input, Tensor};
use crate::plan::Plan;
use crate::{Error, Result};

/// Each byte beyond a ranged input's size. Floats are then NaN, so a plan that lets padding through shows it.
const PADDING: u8 = 0xff;

/// A verified plan and its weights, ready to run.
#[derive(Clone, Debug)]
pub struct PlanEngine {
    plan: Plan,
    weights: Vec<Tensor>,
}

impl PlanEngine {
    /// Verifies `plan`, and checks that `weights` are the tensors that it was made for.
    pub fn new(plan: Plan, weights: Vec<Tensor>) -> Result<Self> {
        plan.verify()?;
        Self::verified(plan, weights)
    }

    /// Reads `plan.json` and `weights.data` from the folder that the optimizer wrote, or else the plan
    /// at `path` and the `weights.data` beside it. Weights that fail the plan's checksum are refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let plan_path = if path.as_ref().is_dir() { path.as_ref().join("plan.json") } else { path.as_ref().into() };
        let weights_path = plan_path.with_file_name("weights.data");
        let text = std::fs::read_to_string(&plan_path).map_err(|cause| Error::io(&plan_path, &cause))?;
        let plan = Plan::from_json(&text).map_err(|error| error.at(plan_path.display()))?;
        let data = std::fs::read(&weights_path).map_err(|cause| Error::io(&weights_path, &cause))?;
        let is_bf16 = |number: usize| plan.weights().get(number).is_some_and(|ty| ty.dtype == DType::BF16);
        let weights = super::data::read(data).and_then(|weights| super::data::with_bf16(weights, is_bf16));
        let engine = weights.and_then(|weights| Self::verified(plan, weights));
        engine.map_err(|error| error.at(weights_path.display()))
    }

    fn verified(plan: Plan, weights: Vec<Tensor>) -> Result<Self> {
        plan.check_weights(&weights)?;
        Ok(Self { plan, weights })
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The weights, as the plan reads them.
    pub fn weights(&self) -> &[Tensor] {
        &self.weights
    }

    /// The outputs for `inputs`, which are in the order of [`Plan::inputs`]. A donated input is
    /// copied first, so the caller's tensor never changes.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Some(boundary) = &self.plan.boundary else {
            Input::check_all(self.plan.inputs(), inputs)?;
            return controller::run(&self.plan, &self.weights, inputs, &[]);
        };
        let point = boundary.check(self.plan.inputs(), inputs)?;
        let padded = boundary.pad(self.plan.inputs(), inputs, &point, PADDING)?;
        boundary.unpad(&controller::run(&self.plan, &self.weights, &padded, &point)?, &point)
    }
}
