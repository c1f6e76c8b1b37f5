//! The default model: a kernel takes as long as its arithmetic or its memory traffic, whichever is
//! longer, plus the part of the other that does not overlap.

use serde::{Deserialize, Serialize};

use super::{CostModel, KernelInfo};
use crate::kernel::profile::Gpu;
use crate::kernel::{Emitter, Target};

/// The roofline model. Every rate is in nanoseconds per unit of a
/// [`KernelFeatures`](super::KernelFeatures) field, on one worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Roofline {
    /// Starting any kernel.
    pub launch: f64,
    /// Waking the other workers and waiting for them, once per parallel pass.
    pub fork: f64,
    /// One unit of `tile_ops`.
    pub tile_op: f64,
    /// One unit of `vector_ops`.
    pub vector_op: f64,
    /// One unit of `scalar_ops`.
    pub scalar_op: f64,
    /// One byte from the second-level cache, the last-level cache, and main memory.
    pub byte: [f64; 3],
    /// Getting one byte of `local_bytes` from the system, once per launch.
    pub local_byte: f64,
    /// The share of the shorter of arithmetic and traffic that is hidden behind the longer.
    pub overlap: f64,
}

impl Roofline {
    /// The model that is used for `target` unless another is given.
    pub(crate) fn stock(target: &Target) -> Self {
        match target.emitter {
            Emitter::Native => Self::native(),
            Emitter::Futhark if target.backend.is_gpu() => Self::gpu(),
            Emitter::Futhark => Self::default(),
        }
    }

    /// A core under the native engine, whose workers are awake and whose locals lie ready in the arena.
    pub fn native() -> Self {
        Self {
            launch: 40.0,
            fork: 900.0,
            tile_op: 0.02,
            vector_op: 0.018,
            scalar_op: 0.1,
            byte: [0.008, 0.015, 0.06],
            local_byte: 0.0,
            overlap: 0.5,
        }
    }

    /// A typical data-centre GPU, from its data sheet; not calibrated.
    pub fn gpu() -> Self {
        // A worker is one of the threads that fill the device, and has its share of each speed.
        let (gpu, threads) = (Gpu::TYPICAL, Gpu::TYPICAL.threads as f64);
        let instruction = threads / gpu.instructions;
        Self {
            launch: gpu.call,
            fork: gpu.launch,
            tile_op: instruction / gpu.tile_efficiency,
            vector_op: instruction,
            scalar_op: instruction,
            byte: gpu.bandwidth.map(|bandwidth| threads / bandwidth),
            local_byte: 0.0,
            overlap: 0.8,
        }
    }
}

/// A core of an AMD EPYC (Zen 4), as `eggja cost calibrate` fitted it.
impl Default for Roofline {
    fn default() -> Self {
        Self {
            launch: 73.66,
            fork: 9591.0,
            tile_op: 0.01439,
            vector_op: 0.01326,
            scalar_op: 0.09039,
            byte: [0.003986, 0.003988, 0.05711],
            local_byte: 0.02971,
            overlap: 0.3675,
        }
    }
}

impl CostModel for Roofline {
    fn name(&self) -> &str {
        "roofline"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        let f = kernel.features();
        let arithmetic = f.tile_ops * self.tile_op + f.vector_ops * self.vector_op + f.scalar_ops * self.scalar_op;
        let traffic: f64 = f.traffic.iter().zip(self.byte).map(|(bytes, rate)| bytes * rate).sum();
        let busy = arithmetic + traffic - self.overlap * arithmetic.min(traffic);
        self.launch + f.forks * self.fork + f.local_bytes * self.local_byte + busy / f.parallelism
    }
}
