//! Kernels: what one launch computes, and the machine that it is for.
//!
//! A kernel is a grid of independent work items. Each item runs the stages in order; a stage fills
//! the item's region of one array, which is either local to the item or an output. The items'
//! regions of an output are disjoint and cover it. A kernel names no buffer, only its own arrays,
//! so equal kernels compare equal wherever they are used.

pub(crate) mod body;
mod cone;
pub(crate) mod contract;
pub(crate) mod dot;
mod draft;
mod factor;
pub(crate) mod gpu;
mod lanes;
mod print;
pub(crate) mod profile;
mod schedule;
mod shape;
mod target;
mod tile;
mod widen;

pub(crate) use cone::{Cone, ConeNode, ConeOp};
pub(crate) use profile::Profile;
pub(crate) use schedule::{Drafts, Schedule};
pub(crate) use shape::LOCAL_ALIGNMENT;
pub(crate) use target::DotProduct;
pub use target::{Backend, Emitter, Target};
pub(crate) use tile::footprint;

use crate::ir::index::Index;
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar, TensorType, UnaryOp};

/// An array of a kernel.
pub(crate) type ArrayId = usize;
/// An instruction of a stage, and so its result.
pub(crate) type InstrId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// The range of each `Var::Item`. Items are numbered row-major.
    pub grid: Vec<usize>,
    pub arrays: Vec<Array>,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// The launch's operand with this number.
    Read(usize),
    /// The launch's result with this number. Later stages may read the item's own region of it.
    Write(usize),
    /// Memory of the work item.
    Local,
}

/// The part of an axis that a work item computes: `origin..origin + extent`, less what lies outside
/// the array. The origin uses only item variables, and may be negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub origin: Index,
    pub extent: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Array {
    pub role: Role,
    /// The type of the whole value, as it lies in memory if it is global. Globals are row-major.
    pub ty: TensorType,
    /// The item's region, by axis; empty for operands. For a result, each origin is 0 or one item
    /// variable times the extent, and the item variables follow the order of the axes.
    pub region: Vec<Span>,
    /// For a local, element `at` is at `Σ (at − origin) × stride`; empty for globals.
    pub strides: Vec<i64>,
    /// For a local, the elements to set aside, padding included.
    pub capacity: usize,
    /// An earlier local, with the same strides and region, whose memory this one takes over. The
    /// stage that fills this one is the other's last reader, and reads only the element it writes.
    pub reuses: Option<ArrayId>,
}

/// A scalar operation. Operands are earlier instructions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instr {
    Const(Scalar),
    /// The index as an `i64`.
    Index(Index),
    /// Whether the index is in `least..=most`.
    Inside {
        index: Index,
        least: i64,
        most: i64,
    },
    /// The element at these coordinates of the whole value. They are always in bounds, and for a
    /// local or a result, within the item's region.
    Load {
        array: ArrayId,
        at: Vec<Index>,
    },
    /// An `i64` read from data as a position in `0..extent`, or an error: `Var::Data` names it.
    Check {
        index: InstrId,
        extent: usize,
    },
    Unary(UnaryOp, InstrId),
    Binary(BinaryOp, InstrId, InstrId),
    Select(InstrId, InstrId, InstrId),
    Cast(DType, InstrId),
}

/// What a stage does with the values of its body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    /// Stores the value. There are no folded loops.
    Map(InstrId),
    /// Stores the fold of the value over the folded loops.
    Reduce(ReduceOp, InstrId),
    /// Stores the sum over the folded loops of `scalars × vectors`, in register tiles of at most this
    /// many rows, and this many columns. Each is a load, or widens and scales loads. Only `vectors` uses the lane loop.
    Contract { scalars: InstrId, vectors: InstrId, rows: usize, columns: usize },
    /// Stores the position of the extreme along the one folded loop, as `Op::ArgReduce` does.
    ArgReduce { max: bool, last: bool, value: InstrId },
    /// Stores the running fold along an axis, which the region spans whole.
    Scan { op: ReduceOp, axis: usize, value: InstrId },
    /// Runs the folded loops alone, numbered from 0 and in row-major order, writing or combining
    /// `value` at `at`. The kernel has one item, and the `Map` stage before it filled the target.
    Scatter { at: Vec<Index>, combine: Option<ReduceOp>, value: InstrId },
}

/// A loop nest. `Var::Loop(a)` counts from 0 along axis `a` of the target's region, so the element
/// written is at `origin + counter`; the folded loops are numbered after the axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stage {
    pub target: ArrayId,
    /// The extents of the folded loops.
    pub folded: Vec<usize>,
    pub body: Vec<Instr>,
    pub work: Work,
    /// The loop to run innermost, on vector lanes. It affects speed and rounding only.
    pub lane: Option<usize>,
}
