//! Two naive models, to compare others with.

use super::{CostModel, KernelInfo};

/// Counts the bytes of global buffers that are read and written. Arithmetic is free.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Traffic;

impl CostModel for Traffic {
    fn name(&self) -> &str {
        "traffic"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        kernel.features().bytes_read + kernel.features().bytes_written
    }
}

/// Counts launches, so it fuses all that can be fused, whatever that recomputes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Kernels;

impl CostModel for Kernels {
    fn name(&self) -> &str {
        "kernels"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        f64::from(kernel.features().stages > 0.0)
    }
}
