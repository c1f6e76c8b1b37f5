//! Why each buffer of a plan is there, as a value, as text, as JSON and as a page.
//!
//! Buffers have the numbers of the plan. Kernels are numbered in the order of the schedule, a loop body once. Every
//! cost is for one whole run, in the cost model's unit, so the trips of loops are counted.
//!
//! ```
//! use eggja::report::explain::Reason;
//!
//! let source = "(input x f32 [64]) (let e (exp x)) (output y (neg (pin e)))";
//! let program = eggja::import::text::parse(source, "pin.eggja", &Default::default())?;
//! let explanation = eggja::explain(&program, &eggja::Options::default())?;
//! let pinned = explanation.buffers.iter().find(|buffer| buffer.reason == Reason::Pinned).unwrap();
//! assert!(pinned.holds.contains(&"e".to_owned()));
//! println!("{explanation}");
//! # Ok::<(), eggja::Error>(())
//! ```

mod evidence;
mod page;
mod schedule;
mod tiles;
mod timeline;
mod words;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use evidence::Evidence;

use super::Figures;
use crate::error::ensure;
use crate::ir::{AliasForm, DType, named_enum};
use crate::plan::{BufferId, Refusal};
use crate::select::Strategy;
use crate::{Error, Result};

/// The buffers and kernels of a plan, with the reasons for them. It displays as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    version: u32,
    /// The strategy that was asked for.
    pub strategy: Strategy,
    /// The name of the cost model.
    pub cost_model: String,
    /// The name of its screen, if it has one. The alternatives and the eager kernels then have the screen's costs.
    pub screen: Option<String>,
    /// The limit that the plan had to fit. The alternatives to its buffers need not fit it.
    pub memory_limit: Option<usize>,
    /// The figures of the plan that stores every operation.
    pub before: Figures,
    /// The figures of the plan.
    pub after: Figures,
    /// Its figures at the sizes of [`Options::report_at`](crate::Options::report_at). The others are for the greatest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<super::AtSize>,
    /// The buffers, by rising id. A local stands for all its instances.
    pub buffers: Vec<BufferNote>,
    /// The kernels, by number.
    pub kernels: Vec<KernelNote>,
    /// The kernels of the plan that stores every operation, in its order.
    pub eager_kernels: Vec<EagerKernel>,
}

named_enum! {
    /// Why a buffer exists.
    Reason {
        /// The caller provides it.
        Input = "input",
        /// It is known when optimizing.
        Weight = "weight",
        /// The program returns it.
        Output = "output",
        /// A pin or the realize policy demands it.
        Pinned = "pinned",
        /// It enters, leaves, steers or outlives a loop or a branch.
        ControlFlow = "control-flow",
        /// A fixed strategy stores it, without looking at costs.
        Strategy = "strategy",
        /// Search preferred it to [`BufferNote::alternative`].
        Chosen = "chosen",
        /// No candidate kernel near it does without it.
        Unavoidable = "unavoidable",
        /// A local for the result of a fold, which has a loop of its own.
        Fold = "fold",
        /// A local for an operand of a contraction, which is read from memory.
        Operand = "operand",
        /// A local copy of an operand, in the order that a register tile reads it.
        Packed = "packed",
        /// A local for a value that would otherwise be computed several times.
        Reused = "reused",
        /// It holds a value again that was dropped to keep within the memory limit.
        Recomputed = "recomputed",
    }
}

/// One buffer, explained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BufferNote {
    /// Its number in the plan.
    pub id: BufferId,
    /// Its name in the plan.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its shape in memory; for a local, that of one work item's region.
    pub shape: Vec<usize>,
    /// The shape of its tiles.
    pub tile: Vec<usize>,
    /// Its size; for a local, that of one instance.
    pub bytes: usize,
    /// The source operations whose result it is. A value that only rules made has none.
    pub holds: Vec<String>,
    /// The primitive that gives its value, if a kernel computes that.
    pub operation: Option<String>,
    /// The source operations that are computed on the way to it: since its kernel's operands or, for a local, since
    /// the locals before it.
    pub fuses: Vec<String>,
    /// Why it exists.
    pub reason: Reason,
    /// The cheapest selection found without it, if search chose it.
    pub alternative: Option<Alternative>,
    /// What computing it inside each of its readers would add to the cost, where it is a choice and such kernels exist.
    pub inlining_cost: Option<f64>,
    /// The kernel that writes it, if one does.
    pub writer: Option<usize>,
    /// The kernels that read it.
    pub readers: Vec<usize>,
    /// The kernels during which its memory is set aside.
    pub live: Range<usize>,
    /// Where it starts in the arena, in bytes: once for each instance of a local, and never if it lies elsewhere.
    pub offsets: Vec<usize>,
    /// How it shares memory, if it does.
    pub alias: Option<AliasNote>,
    /// The aliases proposed for it and turned down.
    pub refused: Vec<Refusal>,
}

/// A selection that does without a buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alternative {
    /// Its selection cost less the plan's. It can be negative, since selection sees neither overwrites nor the peak.
    pub extra_cost: f64,
    /// The buffers that it stores and the plan does not.
    pub stores: Vec<String>,
}

/// An alias and its guard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AliasNote {
    /// The way it shares.
    pub form: AliasForm,
    /// The buffer that it lies in.
    pub donor: BufferId,
    /// Where it starts in the donor, in its own elements.
    pub offset: usize,
    /// The kernels that must finish before the memory is written again.
    pub after: Vec<usize>,
}

/// One launch of the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelNote {
    /// The number of its code in the plan. Launches of equal kernels share it.
    pub code: usize,
    /// Its modelled cost, over all its trips.
    pub cost: f64,
    /// How often it is taken to run.
    pub trips: u64,
    /// Its results.
    pub writes: Vec<BufferId>,
    /// The rules that led from the source to what it computes and to its weights, and those that made or removed
    /// its buffers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The number of work items along each axis.
    pub grid: Vec<usize>,
    /// What each work item runs, in order.
    pub stages: Vec<StageNote>,
    /// The coordinates of a work item in the middle of the grid and, if there is one, of the next.
    pub samples: Vec<Vec<usize>>,
    /// What those items touch of each global buffer.
    pub tiles: Vec<TileNote>,
}

/// One loop nest of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageNote {
    /// What it does, for people.
    pub work: String,
    /// The buffer that it fills.
    pub target: BufferId,
    /// The buffers that it loads.
    pub reads: Vec<BufferId>,
    /// The box of the target that one work item fills.
    pub region: Vec<usize>,
    /// The extents of its folded loops.
    pub folded: Vec<usize>,
}

/// The tiles of one buffer that a kernel's sample items read, or write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TileNote {
    /// The buffer.
    pub buffer: BufferId,
    /// Whether they are written.
    pub written: bool,
    /// Whether an index read from data moves them. They are shown for the index 0.
    pub indirect: bool,
    /// Whether some pattern names the whole buffer, for want of an affine cover.
    pub inexact: bool,
    /// For each sample item, its boxes, each a range of elements along each axis.
    pub boxes: Vec<Vec<Vec<Range<usize>>>>,
}

/// One kernel of the plan that stores every operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EagerKernel {
    /// The source operation that it computes.
    pub name: String,
    /// Its modelled cost, over all its trips.
    pub cost: f64,
    /// The kernels of the plan that compute that operation. There are none if it was rewritten away.
    pub into: Vec<usize>,
}

impl Explanation {
    /// The version of the JSON that this release writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// The buffer with this id.
    pub fn buffer(&self, id: BufferId) -> Option<&BufferNote> {
        self.buffers.binary_search_by_key(&id, |buffer| buffer.id).ok().map(|at| &self.buffers[at])
    }

    /// The explanation as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let malformed = |cause| Error::invalid(format!("not an explanation: {cause}"));
        let Header { version } = serde_json::from_str(text).map_err(malformed)?;
        ensure!(version <= Self::FORMAT_VERSION, "the explanation has format version {version}, from a later Eggja");
        serde_json::from_str(text).map_err(malformed)
    }
}

impl Reason {
    fn is_local(self) -> bool {
        matches!(self, Self::Fold | Self::Operand | Self::Packed | Self::Reused)
    }
}
