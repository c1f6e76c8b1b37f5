//! Target files: the machine to plan for, where it differs from this one.

use std::path::Path;

use serde::Deserialize;

use crate::Result;
use crate::error::ensure;
use crate::import::json;
use crate::kernel::DotProduct;
use crate::options::MAX_THREADS;

/// The most vector registers. Each row of a register tile is written out, so code grows with them.
const MAX_REGISTERS: usize = 64;

/// A machine's profile, as `--target` reads it. A field that is `None` has this machine's value, or is no bound.
///
/// ```
/// let mut options = eggja::Options::default();
/// options.machine = eggja::Machine::from_json(r#"{"version": 1, "local_bytes": 32768}"#, "small")?;
/// assert_eq!(options.machine.local_bytes, Some(32768));
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// A file must have it, and it is checked before the rest is read.
    #[serde(rename = "version", deserialize_with = "any_version")]
    _version: (),
    /// The width of a vector register: 16, 32 or 64.
    pub vector_bytes: Option<usize>,
    /// The vector registers, which decide the rows of a register tile.
    pub registers: Option<usize>,
    /// The sizes of one core's first- and second-level data caches, and of the shared last level.
    pub cache_bytes: Option<[usize; 3]>,
    /// How many work items run at once.
    pub threads: Option<usize>,
    /// The nanoseconds to start a kernel, in the stock cost model.
    pub launch_ns: Option<f64>,
    pub(crate) dot_product: Option<DotProduct>,
    /// The most memory that one worker's locals may take: its scratchpad.
    pub local_bytes: Option<usize>,
    /// The largest that the arena may be.
    pub arena_bytes: Option<usize>,
}

fn any_version<'de, D: serde::Deserializer<'de>>(from: D) -> Result<(), D::Error> {
    u32::deserialize(from).map(drop)
}

impl Machine {
    /// The latest version that this release reads.
    pub const FORMAT_VERSION: u32 = 1;

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&json::read(path.as_ref(), "target")?, &path.as_ref().display().to_string())
    }

    /// Reads JSON, which may have a byte-order mark and comments. Errors call it `name`.
    pub fn from_json(text: &str, name: &str) -> Result<Self> {
        let machine = json::parse::<Self>(text, Self::FORMAT_VERSION);
        let checked = machine.and_then(|machine| machine.check().map(|()| machine));
        checked.map_err(|error| error.at(format_args!("target `{name}`")))
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value, most) in
            [("threads", self.threads, MAX_THREADS), ("registers", self.registers, MAX_REGISTERS)]
        {
            let value = value.unwrap_or(1);
            ensure!((1..=most).contains(&value), "`{name}` is {value}; choose 1 to {most}");
        }
        if let Some(bytes) = self.vector_bytes {
            ensure!([16, 32, 64].contains(&bytes), "`vector_bytes` is {bytes}; choose 16, 32 or 64");
        }
        if let Some(sizes) = self.cache_bytes {
            ensure!(!sizes.contains(&0), "`cache_bytes` is {sizes:?}; each level must have a size");
        }
        let launch = self.launch_ns.unwrap_or(0.0);
        ensure!(launch.is_finite() && launch >= 0.0, "`launch_ns` is {launch}; it must be finite and not negative");
        Ok(())
    }
}
