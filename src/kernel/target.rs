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

/// The widest exact dot product of integers that a processor has an instruction for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DotProduct {
    /// Two `i16`s by two, as every x86 and Arm processor has it.
    #[default]
    Pairs,
    /// Four `u8`s by four `i8`s: VNNI.
    UnsignedBytes,
    /// Four `i8`s by four: Arm's `sdot`.
    SignedBytes,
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
    #[serde(default)]
    pub(crate) dot_product: DotProduct,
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
            dot_product: DotProduct::default(),
        }
    }

    /// This machine, for the native engine.
    pub(crate) fn native() -> Self {
        static CACHES: LazyLock<Option<[usize; 3]>> = LazyLock::new(host_cache_bytes);
        let typical = Self::default();
        let cache_bytes = CACHES.unwrap_or(typical.cache_bytes);
        let (vector_bytes, dot_product) = (host_vector_bytes(), host_dot_product());
        Self { emitter: Emitter::Native, vector_bytes, cache_bytes, dot_product, ..typical }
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

fn host_dot_product() -> DotProduct {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx512vnni") || std::arch::is_x86_feature_detected!("avxvnni") {
        return DotProduct::UnsignedBytes;
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        return DotProduct::SignedBytes;
    }
    DotProduct::Pairs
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
