//! The machine that a plan is made for.

use std::sync::LazyLock;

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
            // Under Futhark, two 16-byte registers of Arm's 32 serve as one of AVX2's 16.
            vector_bytes: host_vector_bytes().max(32),
            cache_bytes: [32 << 10, 1 << 20, 32 << 20],
            threads,
            emitter: Emitter::Futhark,
            float_tier: FloatTier::default(),
        }
    }

    /// This machine, for the native engine.
    pub(crate) fn native() -> Self {
        static CACHES: LazyLock<Option<[usize; 3]>> = LazyLock::new(host_cache_bytes);
        let typical = Self::default();
        let cache_bytes = CACHES.unwrap_or(typical.cache_bytes);
        Self { emitter: Emitter::Native, vector_bytes: host_vector_bytes(), cache_bytes, ..typical }
    }
}

/// The sizes of this machine's data caches, as Linux gives them.
fn host_cache_bytes() -> Option<[usize; 3]> {
    let mut sizes = [None; 3];
    for cache in std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten() {
        let read = |name| std::fs::read_to_string(cache.path().join(name)).unwrap_or_default();
        if let (Ok(level @ 1..=3), false) =
            (read("level").trim().parse::<usize>(), read("type").trim() == "Instruction")
        {
            sizes[level - 1] = read("size").trim().trim_end_matches('K').parse::<usize>().ok().map(|kib| kib << 10);
        }
    }
    let [first, second, last] = sizes.map(|size| size.filter(|&size| size > 0));
    Some([first?, second?, last.or(second)?])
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
    } else if std::arch::is_x86_feature_detected!("avx2") {
        return 32;
    }
    16
}
