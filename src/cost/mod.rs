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

mod features;
mod roofline;

pub use features::KernelFeatures;
pub use roofline::Roofline;

use crate::Result;
use crate::error::bail;
use crate::kernel::Target;

/// A candidate kernel, as a cost model sees it.
#[derive(Clone, Copy, Debug)]
pub struct KernelInfo<'a> {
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
}

impl std::fmt::Debug for dyn CostModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CostModel").field(&self.name()).finish()
    }
}

/// The model's cost for a kernel, or an error that names a model which gave no usable one.
pub(crate) fn checked_cost(model: &dyn CostModel, features: &KernelFeatures, target: &Target) -> Result<f64> {
    let cost = model.cost(&KernelInfo { features, target });
    if !(cost.is_finite() && cost >= 0.0) {
        bail!(
            Invalid,
            "cost model `{}` gave a kernel the cost {cost}; costs must be finite and not negative",
            model.name()
        );
    }
    Ok(cost)
}
