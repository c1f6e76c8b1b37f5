//! The machine that a plan is made for.

use serde::{Deserialize, Serialize};

use crate::ir::named_enum;
use crate::rules::FloatTier;

named_enum! {
    /// What a plan's loops are written as. Either can run any plan.
    #[derive(Default)]
    Emitter {
        /// Futhark, for one of its back ends.
        #[default]
        Futhark = "futhark",
        /// C with vector types, for the native engine.
        Native = "native",
    }
}

named_enum! {
    /// A back end of the Futhark compiler.
    Backend {
        C = "c",
        Multicore = "multicore",
        Ispc = "ispc",
        OpenCl = "opencl",
        Cuda = "cuda",
        Hip = "hip",
    }
}

impl Backend {
    /// Whether kernels run on a GPU.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::OpenCl | Self::Cuda | Self::Hip)
    }
}

/// What tiles, code forms and costs are chosen for. A plan is right on any machine, and fastest on this one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// The Futhark back end.
    pub backend: Backend,
    /// The width of a vector register.
    pub vector_bytes: usize,
    /// The sizes of one core's first- and second-level data caches, and of the shared last level.
    pub cache_bytes: [usize; 3],
    /// How many work items run at once.
    pub threads: usize,
    /// The emitter whose code forms were costed.
    #[serde(default)]
    pub emitter: Emitter,
    /// How results may differ from the source's. Unless it is `exact`, a product may be fused into a sum.
    #[serde(default = "strictest_tier")]
    pub float_tier: FloatTier,
}

fn strictest_tier() -> FloatTier {
    FloatTier::Exact
}

impl Target {
    /// The threads planned for unless told otherwise. It is not read from the machine, so that the
    /// output does not depend on where, or under what CPU quota, the optimizer ran.
    pub const DEFAULT_THREADS: usize = 2;

    /// A typical machine for `backend`, with this machine's vector width.
    pub fn new(backend: Backend) -> Self {
        let threads = if backend == Backend::C { 1 } else { Self::DEFAULT_THREADS };
        Self {
            backend,
            vector_bytes: host_vector_bytes(),
            cache_bytes: [32 << 10, 1 << 20, 32 << 20],
            threads,
            emitter: Emitter::Futhark,
            float_tier: FloatTier::default(),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::new(Backend::Multicore)
    }
}

fn host_vector_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx512f") {
        return 64;
    }
    // Two 16-byte registers of Arm's 32 serve as one of AVX2's 16.
    32
}
