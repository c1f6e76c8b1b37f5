//! Cost models: functions from a whole kernel to a cost.
//!
//! A model sees each candidate kernel, with its tiles and locals already chosen, and may be
//! non-linear or measured. Selection adds the kernels' costs and finds the least sum.
//!
//! ```
//! use eggja::cost::{CostModel, KernelInfo};
//!
//! /// Counts the bytes that kernels load and store, and nothing else.
//! struct Bytes;
//!
//! impl CostModel for Bytes {
//!     fn name(&self) -> &str {
//!         "bytes"
//!     }
//!
//!     fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
//!         kernel.features().bytes_read + kernel.features().bytes_written
//!     }
//! }
//! ```

mod arithmetic;
mod counting;
mod features;
mod file;
mod gpu;
mod partial;
mod roofline;
#[cfg(test)]
mod tests;
mod traffic;
mod trees;

pub use counting::{Kernels, Traffic};
pub use features::KernelFeatures;
pub use file::{Fit, ModelFile};
pub(crate) use partial::Partial;
pub use roofline::Roofline;

use crate::Result;
use crate::error::ensure;
use crate::kernel::{Kernel, Profile, Target};

/// A candidate kernel, as a cost model sees it.
#[derive(Clone, Copy, Debug)]
pub struct KernelInfo<'a> {
    pub(crate) kernel: &'a Kernel,
    pub(crate) features: &'a KernelFeatures,
    pub(crate) target: &'a Target,
}

impl KernelInfo<'_> {
    /// What the kernel does, counted.
    pub fn features(&self) -> &KernelFeatures {
        self.features
    }

    /// The machine that it is for.
    pub fn target(&self) -> &Target {
        self.target
    }
}

/// Gives each kernel a cost. The stock models count nanoseconds.
pub trait CostModel: Send + Sync {
    /// The name in reports and errors.
    fn name(&self) -> &str;

    /// The cost of one launch: finite, not negative, and the same for the same kernel.
    fn cost(&self, kernel: &KernelInfo<'_>) -> f64;

    /// The cost of each of `kernels`. The optimizer asks through this, so a model that can fail, or that is quicker
    /// on many kernels at once, implements it.
    fn costs(&self, kernels: &[KernelInfo<'_>]) -> Result<Vec<f64>> {
        Ok(kernels.iter().map(|kernel| self.cost(kernel)).collect())
    }

    /// Whether search asks for all the schedules of a kernel at once. Otherwise it asks for one after another, and
    /// stops where they get dearer.
    fn takes_batches(&self) -> bool {
        false
    }

    /// For a model too slow to ask about every candidate: a quick one, in the same unit, to search
    /// under. This model then chooses among the kernels of the screen's best few plans.
    fn screen(&self) -> Option<&dyn CostModel> {
        None
    }

    /// Shows a model that has a [screen](Self::screen) the kernels that it is about to be asked for.
    fn prepare(&self, _kernels: &[KernelInfo<'_>]) -> Result<()> {
        Ok(())
    }
}

impl std::fmt::Debug for dyn CostModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CostModel").field(&self.name()).finish()
    }
}

/// The model's cost for a kernel, or an error that names a model which gave no usable one.
pub(crate) fn checked_cost(
    model: &dyn CostModel,
    kernel: &Kernel,
    features: &KernelFeatures,
    target: &Target,
) -> Result<f64> {
    Ok(checked_costs(model, &[KernelInfo { kernel, features, target }])?[0])
}

/// The same for several.
pub(crate) fn checked_costs(model: &dyn CostModel, kernels: &[KernelInfo<'_>]) -> Result<Vec<f64>> {
    let name = model.name();
    let costs = model.costs(kernels).map_err(|error| error.at(format_args!("cost model `{name}`")))?;
    ensure!(
        costs.len() == kernels.len(),
        "cost model `{name}` gave {} costs for {} kernels",
        costs.len(),
        kernels.len()
    );
    for cost in &costs {
        let is_usable = cost.is_finite() && *cost >= 0.0;
        ensure!(is_usable, "cost model `{name}` gave a kernel the cost {cost}; costs must be finite and not negative");
    }
    Ok(costs)
}

/// The model's cost for `kernel`, and its cost with a result in an operand's memory.
pub(crate) fn both_costs(model: &dyn CostModel, kernel: &Kernel, profile: &Profile) -> Result<(f64, f64)> {
    let features = KernelFeatures::of(kernel, profile);
    let cost = checked_cost(model, kernel, &features, &profile.target)?;
    Ok((
        cost,
        checked_cost(model, kernel, &KernelFeatures::in_place(kernel, profile).unwrap_or(features), &profile.target)?,
    ))
}

/// Calls [`CostModel::prepare`].
pub(crate) fn prepare<'a>(
    model: &dyn CostModel,
    kernels: impl IntoIterator<Item = &'a Kernel>,
    profile: &Profile,
) -> Result<()> {
    let counted: Vec<_> = kernels.into_iter().map(|kernel| (kernel, KernelFeatures::of(kernel, profile))).collect();
    let infos = counted.iter().map(|(kernel, features)| KernelInfo { kernel, features, target: &profile.target });
    model.prepare(&infos.collect::<Vec<_>>())
}
