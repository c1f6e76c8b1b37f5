//! Pricing a kernel whose axes are often shorter than it was planned for.
//!
//! Two items of 32 rows keep two workers busy on 64 rows, and only one on 32. So a kernel of a ranged program is
//! charged for the workers that it leaves idle at the smaller sizes which its schedule also serves.

use std::collections::BTreeSet;

use super::{CostModel, KernelFeatures, KernelInfo};
use crate::Result;
use crate::ir::sizes::Boundary;

/// The shares of a ranged axis that a kernel is priced at.
const SHARES: [f64; 4] = [1.0, 0.6, 0.35, 0.2];
/// How much of an item the other workers wait for the last one, on average.
const STRAGGLING: f64 = 0.25;

pub(crate) struct Partial<'a> {
    whole: &'a dyn CostModel,
    /// An axis of one of these lengths is taken to be ranged. A wrong guess only favours cutting another axis.
    lengths: BTreeSet<usize>,
}

impl<'a> Partial<'a> {
    pub fn new(whole: &'a dyn CostModel, boundary: &Boundary) -> Self {
        let sizes = boundary.inputs.iter().chain(&boundary.outputs).flatten().filter(|size| size.is_ranged());
        let lengths = sizes.map(|size| size.at(&boundary.bounds) as usize).filter(|&length| length > 1);
        Self { whole, lengths: lengths.collect() }
    }

    /// How many times faster the workers are than one, when `share` of each ranged axis is needed.
    fn parallelism(&self, info: &KernelInfo<'_>, share: f64) -> f64 {
        let Some((_, result)) = info.kernel.results().next() else { return 1.0 };
        let (mut items, mut largest) = (1.0, 1.0);
        for (span, &length) in result.region.iter().zip(&result.ty.shape) {
            let needed = if self.lengths.contains(&length) { (share * length as f64).ceil() } else { length as f64 };
            items *= needed / span.extent as f64;
            largest *= (needed / span.extent as f64).min(1.0);
        }
        let time = items / info.target.threads as f64 + STRAGGLING * largest;
        (items / time.max(largest)).max(1.0)
    }

    /// The kernel's features, with its mean parallelism over the sizes.
    fn features(&self, info: &KernelInfo<'_>) -> KernelFeatures {
        let full = self.parallelism(info, 1.0);
        let idle = SHARES.iter().map(|&share| (full / self.parallelism(info, share)).max(1.0)).sum::<f64>();
        let parallelism = (info.features.parallelism * SHARES.len() as f64 / idle).max(1.0);
        KernelFeatures { parallelism, ..info.features.clone() }
    }
}

impl CostModel for Partial<'_> {
    fn name(&self) -> &str {
        self.whole.name()
    }

    fn cost(&self, info: &KernelInfo<'_>) -> f64 {
        self.whole.cost(&KernelInfo { features: &self.features(info), ..*info })
    }

    fn costs(&self, kernels: &[KernelInfo<'_>]) -> Result<Vec<f64>> {
        let features = Vec::from_iter(kernels.iter().map(|info| self.features(info)));
        let partial = kernels.iter().zip(&features).map(|(info, features)| KernelInfo { features, ..*info });
        self.whole.costs(&Vec::from_iter(partial))
    }

    fn takes_batches(&self) -> bool {
        self.whole.takes_batches()
    }
}
