//! The schedule: blocks of steps, and the control flow between them.
//!
//! Control flow is structured, and blocks lie in the order of the source. From block 0:
//!
//! - An `if` is a block that ends in [`Terminator::Branch`], the blocks of each branch, each run of
//!   which ends in a jump to the join, and the join.
//! - A `loop` is a jump to a header with no steps that ends in [`Terminator::Loop`], the blocks of
//!   the body, which end in a jump back to the header, and the exit.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Access, BufferId};

/// A block's position in [`ProgramCfgFabric::blocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockId(pub usize);

/// A block, and the number of a step in it. The number after the last step is the terminator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId(pub BlockId, pub usize);

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {}, step {}", self.0.0, self.1)
    }
}

/// A whole function, as blocks that a controller sequences from block 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgramCfgFabric {
    /// The number of inputs. Weights are not counted.
    pub n_params: usize,
    /// The blocks.
    pub blocks: Vec<CfgBlock>,
}

/// An island of stages and buffers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CfgBlock {
    /// The buffers that get their values in this block or on entry to it.
    pub buffers: Vec<BufferId>,
    /// What it does, in order.
    pub steps: Vec<Step>,
    /// What must have finished before a step, for aliases to be safe.
    pub guards: Vec<Guard>,
    /// Where control goes next.
    pub terminator: Terminator,
}

/// One thing that a block does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// Runs a kernel.
    Launch(Launch),
    /// This buffer comes into being as a window on its donor. Nothing runs.
    Window(BufferId),
    /// Sets aside this buffer, which has no launch of its own: later launches of the block write
    /// its parts, whose aliases have the form `assemble`, and it is read only after the last.
    Reserve(BufferId),
}

/// A run of a kernel over its grid of work items.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's number among the plan's distinct kernels.
    pub kernel: usize,
    /// The kernel's operands, by number.
    pub reads: Vec<BufferId>,
    /// The kernel's results, by number.
    pub writes: Vec<BufferId>,
    /// The kernel's locals, in its order. Each is followed in the plan's buffers by its instances.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locals: Vec<BufferId>,
    /// How many work items run at once, and so how many instances each local has.
    pub workers: usize,
    /// The stage that does not run, because it copies an operand to a result that is `in-place` on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<usize>,
    /// How often it is taken to run, for costing.
    pub trips: u64,
    pub(super) cost: Cost,
    /// The names of the source operations that it computes.
    pub sources: Vec<String>,
    /// The tiles that each of its loads and stores touches.
    pub accesses: Vec<Access>,
}

impl Launch {
    /// The modelled cost of running it once.
    pub fn cost(&self) -> f64 {
        self.cost.into()
    }
}

/// A cost that compares by its bits, so that plans are `Eq`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub(super) struct Cost(u64);

impl From<f64> for Cost {
    fn from(cost: f64) -> Self {
        // JSON has no infinity.
        Self(cost.min(f64::MAX).to_bits())
    }
}

impl From<Cost> for f64 {
    fn from(cost: Cost) -> Self {
        Self::from_bits(cost.0)
    }
}

impl fmt::Debug for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// What makes one alias safe: the readers of the memory's old contents, which finish first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Guard {
    /// The buffer that has the alias.
    pub buffer: BufferId,
    /// The step of this block that waits: the one that makes `buffer`, or for a borrowed buffer the
    /// one at which the output takes its memory back.
    pub step: usize,
    /// The steps that it waits for. An alias that destroys nothing has none.
    pub after: Vec<StepId>,
}

/// One value that a loop carries, as the four buffers that hold it.
///
/// `initial`, `current` and `result` are one memory, which the loop owns. Where `next` has other
/// memory, the two are swapped at the back edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Carried {
    /// Written before the loop.
    pub initial: BufferId,
    /// What the body reads, and may overwrite.
    pub current: BufferId,
    /// What the body yields.
    pub next: BufferId,
    /// What the code after the loop reads.
    pub result: BufferId,
}

/// How a block ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Terminator {
    /// Goes to a join or a loop header.
    Jump(BlockId),
    /// Goes to one of two branches.
    #[non_exhaustive]
    Branch {
        /// A `bool` of rank 0.
        condition: BufferId,
        /// The first block of the branch taken when the condition holds, then of the other.
        targets: [BlockId; 2],
        /// Where both branches end.
        join: BlockId,
        /// What each branch yields. Each buffer is in the memory of the result that it becomes.
        yields: [Vec<BufferId>; 2],
        /// What the code from the join on reads.
        results: Vec<BufferId>,
    },
    /// A loop's branch: to `body` while `counter < count` and the condition holds, then to `exit`.
    #[non_exhaustive]
    Loop {
        /// An `i64` of rank 0 that the controller writes.
        counter: BufferId,
        /// An `i64` of rank 0, read once before the first trip.
        count: Option<BufferId>,
        /// Which of the carried values is the condition, a `bool` of rank 0.
        condition: Option<usize>,
        /// The carried values.
        carried: Vec<Carried>,
        /// The first block of the body.
        body: BlockId,
        /// The block after the loop.
        exit: BlockId,
    },
    /// Ends the function, with the buffer of each output.
    Return(Vec<BufferId>),
}
