//! Buffers: what each holds, where it lies, and whose memory it shares.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ir::{AliasForm, DType, TensorType};

/// The element type of a [`Buffer`].
pub use crate::ir::DType as Precision;

/// A buffer's position in [`Plan::buffers`](super::Plan::buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BufferId(pub usize);

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BufferRole {
    /// The function's input with this number.
    Input(usize),
    /// The tensor with this number in `weights.data`.
    Weight(usize),
    /// The function's output with this number.
    Output(usize),
    /// A value passed between launches.
    Intermediate,
    /// A loop's carried value, as its body sees it.
    Carried,
    /// A loop's count of finished trips.
    Counter,
    /// Memory of one work item.
    Local,
}

/// A buffer's role and size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BufferKind {
    /// What it is for.
    pub role: BufferRole,
    /// Its shape as it lies in memory; for a local, the shape of one item's region.
    pub shape: Vec<usize>,
    /// The elements set aside. Only a local, which may be padded, has more than its shape holds.
    pub elements: usize,
}

/// Who can see a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MemSpace {
    /// Every launch.
    Global,
    /// One worker, during one launch.
    Local,
}

/// The worker that owns an instance of a local buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site(pub usize);

/// A stored tensor. It gets its value at one place in the schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    /// Its number.
    pub id: BufferId,
    /// A name for people. It may be any text, and need not be unique.
    pub name: String,
    /// Its role and size.
    pub kind: BufferKind,
    /// Its element type.
    pub dtype: Precision,
    /// Who can see it.
    pub space: MemSpace,
    /// The worker that owns it, if it is an instance of a local.
    pub site: Option<Site>,
    /// The local that it is an instance of.
    pub origin: Option<BufferId>,
    /// The buffer whose memory it shares. The schedule then has a [`Guard`](super::Guard) for it.
    pub alias_of: Option<BufferId>,
}

impl Buffer {
    /// The size of its memory.
    pub fn bytes(&self) -> usize {
        self.kind.elements.saturating_mul(self.dtype.size())
    }

    /// Its element type and shape.
    pub fn ty(&self) -> TensorType {
        TensorType { dtype: self.dtype, shape: self.kind.shape.clone() }
    }

    pub(super) fn global(id: BufferId, name: String, role: BufferRole, dtype: DType, shape: Vec<usize>) -> Self {
        let kind = BufferKind { role, elements: shape.iter().product(), shape };
        Self { id, name, kind, dtype, space: MemSpace::Global, site: None, origin: None, alias_of: None }
    }
}

/// The memory that a buffer lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Home {
    /// The plan's arena.
    Arena,
    /// The memory of the input with this number.
    Input(usize),
    /// The memory of the weight with this number.
    Weight(usize),
    /// None: it is a local, and each of its instances has memory.
    Instances,
}

/// How a buffer shares the memory of its [`Buffer::alias_of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alias {
    /// The way it shares.
    pub form: AliasForm,
    /// The buffer that it lies in: an operand, the outermost whole of a part, or a lending output.
    pub donor: BufferId,
    /// Where it starts in the donor, in its own elements.
    pub offset: usize,
}

/// A proposed alias that planning turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The way it would have shared.
    pub form: AliasForm,
    /// The other buffer that the obstacle is about, if there is one.
    pub buffer: Option<BufferId>,
    /// What blocked it.
    pub obstacle: Obstacle,
}

/// What blocked an alias. It displays as a clause that follows the name of [`Refusal::buffer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Obstacle {
    /// The chosen kernel does not have the form that the alias needs. No buffer is named.
    KernelForm,
    /// No operand has the same element type and count. No buffer is named.
    NoDonor,
    /// No output is large enough and written late enough. No buffer is named.
    NoLender,
    /// The donor is a weight, a loop counter, or an input that is not donated.
    ReadOnly,
    /// The donor comes from outside the loop, or from outside an `if` whose branches would disagree.
    Captured,
    /// The donor is only part of a buffer.
    Partial,
    /// The kernel reads the donor away from the position being written.
    ReadElsewhere,
    /// The donor is still needed.
    Live,
    /// The donor's memory already goes to another buffer.
    Taken,
    /// A part has another use, or is not the one result of a plain launch.
    SharedPart,
    /// The donor is too small to be worth the time that an overwrite costs.
    Small,
    /// Sharing would keep a larger buffer alive, against the memory limit.
    MemoryLimit,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KernelForm => "the chosen kernel does not have that form",
            Self::NoDonor => "no operand has the same type and size",
            Self::NoLender => "no output is large enough and written late enough",
            Self::ReadOnly => "is read-only",
            Self::Captured => "comes from outside this loop or branch",
            Self::Partial => "is only part of a buffer",
            Self::ReadElsewhere => "is read away from the position being written",
            Self::Live => "is still needed",
            Self::Taken => "already gives its memory to another buffer",
            Self::SharedPart => "has another use, or is not the one result of a plain launch",
            Self::Small => "is too small to be worth overwriting",
            Self::MemoryLimit => "would stay alive longer, against the memory limit",
        })
    }
}

/// Where a buffer lies, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The memory that it lies in.
    pub home: Home,
    /// Where it starts in its home, in bytes.
    pub offset: usize,
    /// The shape of its tiles, which are numbered row-major and clipped at the edges.
    pub tile: Vec<usize>,
    /// The first and last step at which its memory is set aside, as [`StepId`](super::StepId)s.
    pub live: [super::StepId; 2],
    /// Whether a pin demands that it is stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// How it shares memory, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Alias>,
    /// The aliases proposed for it and turned down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
}
