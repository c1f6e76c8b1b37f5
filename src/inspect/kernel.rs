//! A kernel: a grid of work items, each of which runs the stages in order.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::{Index, Loops};
use crate::cost::KernelInfo;
use crate::kernel::{self, Profile};
use crate::loops::{Destination, lower};
use crate::plan::{self, Access, Plan};
use crate::{BinaryOp, DType, ReduceOp, Scalar, Target, UnaryOp};

/// A candidate's kernel, or one of a plan. It displays as `eggja optimize --dump kernels` prints it.
#[derive(Clone, Debug)]
pub struct Kernel {
    kernel: Arc<kernel::Kernel>,
    target: Target,
}

/// What an [`Array`] is to a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "role", content = "number", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The entry with this number in [`Launch::reads`](plan::Launch::reads).
    Operand(usize),
    /// The same in its `writes`.
    Result(usize),
    /// The same in its `locals`.
    Local(usize),
}

/// A tensor that a kernel loads or stores. Operands and results are dense and row-major.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Array {
    /// What it is to a launch.
    #[serde(flatten)]
    pub role: Role,
    /// Its element type.
    pub dtype: DType,
    /// The shape of the whole value.
    pub shape: Vec<usize>,
    /// The part that one item computes, by axis; empty for an operand.
    pub region: Vec<Span>,
    /// A local holds the element `at` at `Σ (at − origin) × stride`. The others have none.
    pub strides: Vec<i64>,
}

/// The elements `origin..origin + extent` of an axis, less those outside the array.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Span {
    /// A function of the item's coordinates. It may be negative.
    pub origin: Index,
    /// The length.
    pub extent: usize,
}

/// A loop nest that fills the item's region of one array. `Var::Loop(axis)` counts from the region's origin along
/// each axis, and the folded loops are numbered after those.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// The array that it fills, by number.
    pub target: usize,
    /// The extents of the folded loops.
    pub folded: Vec<usize>,
    /// What each step computes. An instruction's value has its position as its number.
    pub body: Vec<Instr>,
    /// What becomes of those values.
    pub work: Work,
    /// The loop that runs on vector lanes. It affects speed and rounding only.
    pub lane: Option<usize>,
}

/// An operation on single elements. Its operands are the numbers of earlier instructions.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum Instr {
    /// The `value`.
    #[non_exhaustive]
    Const {
        #[serde(serialize_with = "as_text")]
        value: Scalar,
    },
    /// The `index` as an `i64`.
    #[non_exhaustive]
    Index { index: Index },
    /// Whether the `index` is in `least..=most`.
    #[non_exhaustive]
    Inside { index: Index, least: i64, most: i64 },
    /// The element `at` these coordinates of the whole value of an `array`. They are always in bounds.
    #[non_exhaustive]
    Load { array: usize, at: Vec<Index> },
    /// The `operand` as a position in `0..extent`, where a negative one counts from the end. One outside is an
    /// error. Indices name the position as `Var::Data` of this instruction's number.
    #[non_exhaustive]
    Check { operand: usize, extent: usize },
    /// `op` of the `operand`.
    #[non_exhaustive]
    Unary { op: UnaryOp, operand: usize },
    /// `op` of `left` and `right`.
    #[non_exhaustive]
    Binary { op: BinaryOp, left: usize, right: usize },
    /// `yes` where the `condition` holds, and `no` elsewhere.
    #[non_exhaustive]
    Select { condition: usize, yes: usize, no: usize },
    /// The `operand`, converted `to` a type.
    #[non_exhaustive]
    Cast { to: DType, operand: usize },
}

/// What a stage does with the values of its body.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum Work {
    /// Stores the `value`.
    #[non_exhaustive]
    Map { value: usize },
    /// Stores the fold by `op` of the `value` over the folded loops.
    #[non_exhaustive]
    Reduce { op: ReduceOp, value: usize },
    /// Stores the sum of `scalars × vectors` over the folded loops, in register tiles of `rows` by `columns`.
    #[non_exhaustive]
    Contract { scalars: usize, vectors: usize, rows: usize, columns: usize },
    /// Stores the first or `last` step of the one folded loop at which the `value` is greatest (`max`) or least.
    /// A NaN counts as the extreme.
    #[non_exhaustive]
    ArgReduce { max: bool, last: bool, value: usize },
    /// Stores the running fold by `op` of the `value` along an `axis`, which the region spans whole.
    #[non_exhaustive]
    Scan { op: ReduceOp, axis: usize, value: usize },
    /// Runs the folded loops alone, numbered from 0, in row-major order. It stores the `value` `at` these
    /// coordinates, or does `combine` it with what is there.
    #[non_exhaustive]
    Scatter { at: Vec<Index>, combine: Option<ReduceOp>, value: usize },
}

/// The access patterns of a kernel that is launched alone. In a plan, other launches may make its tiles smaller.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Patterns {
    /// The shape of each array's tiles.
    pub tiles: Vec<Vec<usize>>,
    /// The tiles of each load and store. The number of a `buffer` is that of an array.
    pub accesses: Vec<Access>,
}

fn as_text<S: Serializer>(value: &Scalar, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

impl KernelInfo<'_> {
    /// A copy of the kernel itself: its operations, shapes, tiles, access patterns and loops.
    pub fn kernel(&self) -> Kernel {
        Kernel { kernel: Arc::new(self.kernel.clone()), target: self.target.clone() }
    }
}

impl Plan {
    /// The kernel with this number, as [`Launch::kernel`](plan::Launch::kernel) gives it.
    pub fn kernel(&self, number: usize) -> Option<Kernel> {
        Some(Kernel { kernel: self.kernels.get(number)?.clone(), target: self.target.clone() })
    }
}

impl Kernel {
    /// The range of each `Var::Item`. Items are independent of each other.
    pub fn grid(&self) -> &[usize] {
        &self.kernel.grid
    }

    /// The memory of one worker's locals, with the gaps that align them.
    pub fn local_bytes(&self) -> usize {
        self.kernel.local_bytes()
    }

    /// Its operands, results and locals.
    pub fn arrays(&self) -> Vec<Array> {
        let mut locals = 0..;
        let array = |array: &kernel::Array| Array {
            role: match array.role {
                kernel::Role::Read(number) => Role::Operand(number),
                kernel::Role::Write(number) => Role::Result(number),
                kernel::Role::Local => Role::Local(locals.next().unwrap_or_default()),
            },
            dtype: array.ty.dtype,
            shape: array.ty.shape.clone(),
            region: array
                .region
                .iter()
                .map(|span| Span { origin: Index(span.origin.clone()), extent: span.extent })
                .collect(),
            strides: array.strides.clone(),
        };
        self.kernel.arrays.iter().map(array).collect()
    }

    /// What each item does, in order.
    pub fn stages(&self) -> Vec<Stage> {
        let stage = |stage: &kernel::Stage| Stage {
            target: stage.target,
            folded: stage.folded.clone(),
            body: stage.body.iter().map(Instr::of).collect(),
            work: Work::of(&stage.work),
            lane: stage.lane,
        };
        self.kernel.stages.iter().map(stage).collect()
    }

    /// The tiles that its loads and stores move.
    pub fn patterns(&self) -> Patterns {
        let (tiles, accesses) = plan::candidate_patterns(&self.kernel);
        Patterns { tiles, accesses }
    }

    /// The code that is written for it when its results have memory of their own.
    pub fn loops(&self) -> Loops {
        let fresh = vec![Destination::Fresh; self.kernel.results().count()];
        Loops::of(&lower(&self.kernel, &fresh, &Profile::new(&self.target)))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)
    }
}

impl Instr {
    fn of(instr: &kernel::Instr) -> Self {
        match *instr {
            kernel::Instr::Const(value) => Self::Const { value },
            kernel::Instr::Index(ref index) => Self::Index { index: Index(index.clone()) },
            kernel::Instr::Inside { ref index, least, most } => {
                Self::Inside { index: Index(index.clone()), least, most }
            }
            kernel::Instr::Load { array, ref at } => Self::Load { array, at: Index::all(at) },
            kernel::Instr::Check { index, extent } => Self::Check { operand: index, extent },
            kernel::Instr::Unary(op, operand) => Self::Unary { op, operand },
            kernel::Instr::Binary(op, left, right) => Self::Binary { op, left, right },
            kernel::Instr::Select(condition, yes, no) => Self::Select { condition, yes, no },
            kernel::Instr::Cast(to, operand) => Self::Cast { to, operand },
        }
    }
}

impl Work {
    fn of(work: &kernel::Work) -> Self {
        match *work {
            kernel::Work::Map(value) => Self::Map { value },
            kernel::Work::Reduce(op, value) => Self::Reduce { op, value },
            kernel::Work::Contract { scalars, vectors, rows, columns } => {
                Self::Contract { scalars, vectors, rows, columns }
            }
            kernel::Work::ArgReduce { max, last, value } => Self::ArgReduce { max, last, value },
            kernel::Work::Scan { op, axis, value } => Self::Scan { op, axis, value },
            kernel::Work::Scatter { ref at, combine, value } => Self::Scatter { at: Index::all(at), combine, value },
        }
    }
}
