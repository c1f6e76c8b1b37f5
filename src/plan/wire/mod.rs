//! The format of `plan.json`, as types that are apart from the ones in memory.
//!
//! These types are frozen: a file that a release wrote must always open. So nothing here is renamed or
//! removed, and a new field has a default and a new version. Buffers, placements and the schedule are
//! public types whose serde form is frozen with them, and element types and operators go by their names.
//!
//! | version | change |
//! |---|---|
//! | 1 | the first |
//! | 2 | adds `weights_checksum`, `bands`, and the target's `emitter`, `float_tier` and `dot_product` |
//! | 3 | adds `sizes`. Only a plan that has them is written with it |

mod index;
mod kernel;
mod sizes;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::fabric::Cost;
use super::{Band, Buffer, BufferId, Checksum, Placement, Plan, ProgramCfgFabric};
use crate::error::bail;
use crate::ir::sizes::Boundary;
use crate::ir::{self, DType, Tensor};
use crate::rules::FloatTier;
use crate::{Backend, Emitter, Error, Result};

/// The version of a plan without ranged dimensions.
const STATIC_VERSION: u32 = 2;

/// The whole of `plan.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct File {
    version: u32,
    target: Target,
    totals: Totals,
    arena_bytes: usize,
    inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sizes: Option<Boundary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bands: Vec<Band>,
    weights: Vec<TensorType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weights_checksum: Option<String>,
    outputs: Vec<(String, BufferId)>,
    buffers: Vec<Buffer>,
    placements: Vec<Placement>,
    kernels: Vec<kernel::Kernel>,
    fabric: ProgramCfgFabric,
}

#[derive(Serialize, Deserialize)]
struct Target {
    backend: Backend,
    vector_bytes: usize,
    cache_bytes: [usize; 3],
    threads: usize,
    /// Version 1 has none, and means Futhark.
    emitter: Option<Emitter>,
    /// Version 1 has none, and means `exact`, which allows an emitter the least.
    float_tier: Option<FloatTier>,
    #[serde(default)]
    dot_product: crate::kernel::DotProduct,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    cost: Cost,
    kernels: usize,
    bytes_moved: u64,
    peak_bytes: usize,
}

/// An input. Its values are base64 of their little-endian bytes.
#[derive(Serialize, Deserialize)]
struct Input {
    name: String,
    ty: TensorType,
    donated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fixed: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct TensorType {
    dtype: DType,
    shape: Vec<usize>,
}

/// Refuses a version that this release does not know.
pub(super) fn check_version(version: u32) -> Result<()> {
    if !(1..=Plan::FORMAT_VERSION).contains(&version) {
        let newest = Plan::FORMAT_VERSION;
        bail!(Unsupported, "the plan has format version {version}, but this release reads versions 1 to {newest}");
    }
    Ok(())
}

/// Converts each element, in either direction.
fn each<A, B: From<A>>(all: impl IntoIterator<Item = A>) -> Vec<B> {
    all.into_iter().map(B::from).collect()
}

impl File {
    pub fn new(plan: &Plan, checksum: &Checksum) -> Self {
        let super::Totals { cost, kernels, bytes_moved, peak_bytes } = plan.totals;
        Self {
            version: if plan.boundary.is_some() { Plan::FORMAT_VERSION } else { STATIC_VERSION },
            sizes: plan.boundary.clone(),
            bands: plan.bands.clone(),
            target: Target::from(&plan.target),
            totals: Totals { cost, kernels, bytes_moved, peak_bytes },
            arena_bytes: plan.arena_bytes,
            inputs: each(&plan.inputs),
            weights: each(&plan.weights),
            weights_checksum: checksum.0.clone(),
            outputs: plan.outputs.clone(),
            buffers: plan.buffers.clone(),
            placements: plan.placements.clone(),
            kernels: each(plan.kernels.iter().map(Arc::as_ref)),
            fabric: plan.fabric.clone(),
        }
    }

    /// The plan, which is yet to be verified.
    pub fn into_plan(self) -> Result<Plan> {
        check_version(self.version)?;
        let Totals { cost, kernels, bytes_moved, peak_bytes } = self.totals;
        let mut inputs = self.inputs.into_iter().map(Input::open).collect::<Result<Vec<_>>>()?;
        for (input, shape) in inputs.iter_mut().zip(self.sizes.iter().flat_map(|sizes| &sizes.inputs)) {
            if shape.iter().any(ir::Size::is_ranged) {
                input.ranged = shape.iter().map(ir::Size::is_ranged).collect();
            }
        }
        Ok(Plan {
            boundary: self.sizes,
            bands: self.bands,
            target: self.target.into(),
            totals: super::Totals { cost, kernels, bytes_moved, peak_bytes },
            arena_bytes: self.arena_bytes,
            inputs,
            weights: each(self.weights),
            checksum: Checksum(self.weights_checksum),
            outputs: self.outputs,
            buffers: self.buffers,
            placements: self.placements,
            kernels: self.kernels.into_iter().map(|kernel| Arc::new(kernel.into())).collect(),
            fabric: self.fabric,
        })
    }
}

impl From<&crate::Target> for Target {
    fn from(target: &crate::Target) -> Self {
        Self {
            backend: target.backend,
            vector_bytes: target.vector_bytes,
            cache_bytes: target.cache_bytes,
            threads: target.threads,
            emitter: Some(target.emitter),
            float_tier: Some(target.float_tier),
            dot_product: target.dot_product,
        }
    }
}

impl From<Target> for crate::Target {
    fn from(target: Target) -> Self {
        Self {
            backend: target.backend,
            vector_bytes: target.vector_bytes,
            cache_bytes: target.cache_bytes,
            threads: target.threads,
            emitter: target.emitter.unwrap_or(Emitter::Futhark),
            float_tier: target.float_tier.unwrap_or(FloatTier::Exact),
            dot_product: target.dot_product,
        }
    }
}

impl From<&ir::Input> for Input {
    fn from(input: &ir::Input) -> Self {
        let text = |value: &Option<Tensor>| value.as_ref().map(|tensor| STANDARD.encode(tensor.bytes()));
        let (default, fixed) = (text(&input.default), text(&input.fixed));
        Self { name: input.name.clone(), ty: (&input.ty).into(), donated: input.donated, default, fixed }
    }
}

impl Input {
    fn open(self) -> Result<ir::Input> {
        let ty = ir::TensorType::from(self.ty);
        let tensor = |text: String| {
            let bytes = STANDARD.decode(text).map_err(|cause| Error::invalid(cause.to_string()));
            let tensor = bytes.and_then(|bytes| Tensor::from_bytes(ty.clone(), bytes));
            tensor.map_err(|error| error.at(format_args!("the value of input `{}`", self.name)))
        };
        let (default, fixed) = (self.default.map(tensor).transpose()?, self.fixed.map(tensor).transpose()?);
        Ok(ir::Input { donated: self.donated, default, fixed, ..ir::Input::new(self.name, ty) })
    }
}

impl From<&ir::TensorType> for TensorType {
    fn from(ty: &ir::TensorType) -> Self {
        Self { dtype: ty.dtype, shape: ty.shape.clone() }
    }
}

impl From<TensorType> for ir::TensorType {
    fn from(ty: TensorType) -> Self {
        Self { dtype: ty.dtype, shape: ty.shape }
    }
}
