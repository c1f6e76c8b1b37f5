//! How the Futhark is written.

use std::fmt;
use std::str::FromStr;

use crate::kernel::{Backend, Profile};
use crate::{Error, Result};

/// A release of the Futhark compiler, by its major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FutharkVersion {
    major: u32,
    minor: u32,
}

impl FutharkVersion {
    /// The oldest generation that Eggja writes for, and the default.
    pub const V0_25: Self = Self { major: 0, minor: 25 };
    /// The first generation whose C and Python interfaces do not unpack a returned tuple.
    pub const V0_26: Self = Self { major: 0, minor: 26 };
}

impl Default for FutharkVersion {
    fn default() -> Self {
        Self::V0_25
    }
}

impl fmt::Display for FutharkVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Reads `0.25` or `0.25.27`.
impl FromStr for FutharkVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor] | &[major, minor, _]) if (Self { major, minor }) >= Self::V0_25 => {
                Ok(Self { major, minor })
            }
            _ => Err(Error::invalid(format!("`{text}` is not a Futhark version from {} on", Self::V0_25))),
        }
    }
}

/// How the Futhark is written. The defaults are the fast path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FutharkExtConfig {
    /// The compiler generation to write for.
    pub target_version: FutharkVersion,
    /// Keeps Futhark's checks where bounds are proven. An index read from data is checked either way.
    pub emit_safety_checks: bool,
    /// Kernels of at most this many scalar operations in all are inlined; the rest are `#[noinline]`,
    /// except in a loop those that read a carried buffer or write in another buffer's memory.
    pub inline_threshold: usize,
    /// The shortest axis that gets the lane-split or register-tiled form.
    pub vectorize_threshold: usize,
    /// Writes each kernel's source operations, cost and patterns above its launch.
    pub emit_comments: bool,
    /// Uses short generated names instead of readable ones.
    pub mangle_names: bool,
    /// `c`, `multicore`, `ispc`, `opencl`, `cuda` or `hip`: picks the code forms and the cost model.
    pub backend_target: String,
}

impl Default for FutharkExtConfig {
    fn default() -> Self {
        Self {
            target_version: FutharkVersion::default(),
            emit_safety_checks: false,
            inline_threshold: 16,
            vectorize_threshold: Profile::VECTORIZE_THRESHOLD,
            emit_comments: false,
            mangle_names: false,
            backend_target: Backend::Multicore.name().into(),
        }
    }
}

impl FutharkExtConfig {
    /// The back end that `backend_target` names.
    pub fn backend(&self) -> Result<Backend> {
        Backend::from_name(&self.backend_target).ok_or_else(|| {
            let names: Vec<&str> = Backend::ALL.iter().map(|backend| backend.name()).collect();
            Error::invalid(format!("`{}` is not a back end; choose from {}", self.backend_target, names.join(", ")))
        })
    }
}
