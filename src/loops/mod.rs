//! `Loops`: a kernel as the code that runs.
//!
//! [`lower`] is the one place that decides a code form. The emitters spell its result, and cost features are
//! counted from it, so a cost describes the code that is written.
//!
//! A kernel is one or more [`Pass`]es over its work items. An item runs nested counted loops, whose leaves
//! do the work: a [`Sweep`] computes a [`Body`] of scalar values for each step of a lane loop and stores one
//! of them, and a [`Fold`] gathers such values in accumulators first. A loop's counter is in scope inside
//! it; a value is in scope only in its own body. Addresses count elements from the start of a [`Memory`].

mod body;
mod clipping;
mod gpu;
mod lower;
mod offsets;
mod print;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use body::{Body, TRANSPOSED_ROWS, Term, Value, ValueId};
pub(crate) use clipping::{Clipping, StageClips, sizes_in};
pub(crate) use gpu::{GpuForm, Warp};
pub(crate) use lower::{Destination, lower, lower_clipped};

use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp, Scalar};
use crate::kernel::{ArrayId, Span};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loops {
    /// One for each array of the kernel, and then any that lowering adds.
    pub memories: Vec<Memory>,
    pub passes: Vec<Pass>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Memory {
    pub place: Place,
    pub dtype: DType,
    /// The axes that a load names. There is one, except where a GPU tiles or transposes it.
    pub shape: Vec<usize>,
}

/// Where an array lies. Arrays with the same place share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// In the operand with this number.
    Operand(usize),
    /// In the result with this number: it is that result, or the operand that the result is written over.
    Result(usize),
    /// In the item's own copy of its box of this result; see [`Delivery`].
    Tile(usize),
    /// In the item's memory for this local.
    Local(ArrayId),
    /// In a scalar of a GPU's thread or block.
    Element(ArrayId),
    /// In a GPU's memory, from one pass of the kernel to a later one.
    Scratch(ArrayId),
}

/// A loop over work items. All of one pass finish before the next starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    /// The coordinates of an item and their ranges. Items are numbered row-major.
    pub grid: Vec<(Var, usize)>,
    pub spread: Spread,
    pub body: Vec<Stmt>,
}

/// How the items of a pass are shared among threads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spread {
    /// One thread runs them in order.
    Serial,
    /// Any thread runs any item, which stores straight into the results.
    Shared,
    /// There is one item, whose one [`Sweep`] fills a whole result. The threads share its lane loop.
    Elements,
    /// Each item fills a tile of its own for each result.
    Tiles {
        delivery: Delivery,
        /// Whether threads take items one by one as they come free, and not an equal share each.
        balanced: bool,
        /// The results' shape, and the box of it that an item has.
        shape: Vec<usize>,
        region: Vec<Span>,
    },
    /// They are one launch on a GPU.
    Gpu(GpuForm),
}

/// How the items' tiles become the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Delivery {
    /// End to end, they are the results.
    AsTheyLie,
    /// They are copied into order afterwards, by all threads or by one.
    Reordered { parallel: bool },
    /// So many items run at a time, and one thread copies their tiles into memory that the results already
    /// have: in one piece if they lie end to end.
    Waves { items: usize, contiguous: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stmt {
    /// Brings a local or a tile into use. Without a `fill`, what it holds does not matter.
    Declare {
        memory: ArrayId,
        fill: Option<Scalar>,
    },
    For(Loop, Vec<Stmt>),
    /// A loop taken several rows at a time: each leaf inside does all of a block's rows in its lane loop.
    Jam(Jam, Vec<Stmt>),
    Sweep(Sweep),
    Fold(Box<Fold>),
    Extreme(Box<Extreme>),
}

/// A counter that runs over `0..extent`, or for some items over a part of that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    pub var: Var,
    pub extent: usize,
    pub clip: Option<Clip>,
}

/// The counter takes only values in `first..end`. Either end may lie outside the loop's own range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clip {
    pub first: Index,
    pub end: Index,
}

/// A loop cut into blocks of neighbouring rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Jam {
    pub over: Loop,
    /// Largest first. If the loop is clipped, the last is of single rows and takes all that are left.
    pub blocks: Vec<Blocks>,
}

/// The blocks of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blocks {
    pub rows: usize,
    /// How many an item has, unless it is clipped.
    pub count: usize,
}

/// A lane loop that stores one value at each step. No step depends on another, so they may run as vectors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sweep {
    /// Without one, the body runs once.
    pub lane: Option<Loop>,
    pub body: Body,
    pub store: Store,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub memory: ArrayId,
    pub at: Index,
    pub update: Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Update {
    Set(ValueId),
    /// Folds the term into what the element holds.
    Combine(ReduceOp, Term),
}

/// Accumulators that start at the identity of `op`, take terms, and are then stored. Inside a [`Stmt::Jam`],
/// each row has its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fold {
    pub op: ReduceOp,
    /// The accumulators' type, which is that of the terms.
    pub dtype: DType,
    /// How many accumulators a row has.
    pub width: usize,
    pub form: FoldForm,
    pub parts: Vec<Part>,
    pub ending: Ending,
    /// Stores what becomes of [`Value::Accumulator`].
    pub finish: Sweep,
}

/// How accumulators are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FoldForm {
    /// The register tile of a contraction: each term is a scalar of its row times a vector of its columns.
    /// On a GPU, see [`GpuForm::Tiles`].
    Tile,
    /// In registers, with the body written out for each.
    Registers,
    /// In a small array, which a lane loop updates.
    Array,
    /// In other threads, which share the steps.
    Spread,
}

/// Terms of a fold: at each of the `steps`, accumulator `c` takes the term at step `c` of the `lane` loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    /// Outermost first.
    pub steps: Vec<Loop>,
    pub lane: Option<Loop>,
    pub body: Body,
    pub term: Term,
    /// An element to fetch into the cache at each step, for a later tile. It may lie past its memory's end.
    pub prefetch: Option<(ArrayId, Index)>,
}

/// When a fold's `finish` runs, and what it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ending {
    /// After the last step, with each accumulator at its step of the lane loop.
    Each,
    /// The same after every step: a scan.
    Running,
    /// After the last step, once, with all accumulators folded into one.
    Total,
}

/// Stores the step at which a value is greatest or least, as `Op::ArgReduce` does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extreme {
    pub max: bool,
    /// Whether the last of equal values wins.
    pub last: bool,
    pub steps: Loop,
    pub body: Body,
    pub value: ValueId,
    pub memory: ArrayId,
    pub at: Index,
}

impl Memory {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Pass {
    pub fn items(&self) -> usize {
        self.grid.iter().map(|&(_, extent)| extent).product()
    }

    /// Each coordinate of the item whose number is [`Var::Number`].
    pub fn coordinates(&self) -> impl Iterator<Item = (Var, Index)> {
        let (vars, extents): (Vec<Var>, Vec<usize>) = self.grid.iter().copied().unzip();
        vars.into_iter().zip(Index::var(Var::Number, self.items()).unflatten(&extents))
    }
}

impl Stmt {
    /// Calls `visit` for this statement and each one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Self::For(_, body) | Self::Jam(_, body) = self {
            body.iter().for_each(|inner| inner.walk(visit));
        }
    }

    /// The bodies of a leaf.
    pub fn bodies(&self) -> Vec<&Body> {
        match self {
            Self::Sweep(sweep) => vec![&sweep.body],
            Self::Fold(fold) => fold.parts.iter().map(|part| &part.body).chain([&fold.finish.body]).collect(),
            Self::Extreme(extreme) => vec![&extreme.body],
            Self::Declare { .. } | Self::For(..) | Self::Jam(..) => Vec::new(),
        }
    }

    /// The memory that a leaf stores in.
    pub fn target(&self) -> Option<ArrayId> {
        match self {
            Self::Sweep(sweep) => Some(sweep.store.memory),
            Self::Fold(fold) => Some(fold.finish.store.memory),
            Self::Extreme(extreme) => Some(extreme.memory),
            Self::Declare { .. } | Self::For(..) | Self::Jam(..) => None,
        }
    }
}

impl Loops {
    /// Calls `visit` for every statement.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        self.passes.iter().flat_map(|pass| &pass.body).for_each(|stmt| stmt.walk(visit));
    }
}

impl Loop {
    /// A loop that every item runs whole.
    pub fn whole(var: Var, extent: usize) -> Self {
        Self { var, extent, clip: None }
    }

    /// The loop over the part of `span` that lies on an axis of `size`.
    pub fn along(var: Var, span: &Span, size: usize) -> Self {
        let clip = (span.clipped(size) != (false, false)).then(|| {
            let first = span.origin.scaled(-1);
            Clip { end: first.clone().offset(size as i64), first }
        });
        Self { var, extent: span.extent, clip }
    }

    /// The counter as an index.
    pub fn counter(&self) -> Index {
        Index::var(self.var, self.extent)
    }

    /// The counter's first value, and the value after its last, which is no less.
    pub fn range(&self) -> (Index, Index) {
        let extent = self.extent as i64;
        match &self.clip {
            Some(Clip { first, end }) => (first.clamped(0, extent), end.clamped(0, extent)),
            None => (Index::default(), extent.into()),
        }
    }

    /// Whether every item runs it at least once.
    pub fn always_runs(&self) -> bool {
        self.extent > 0
            && self
                .clip
                .as_ref()
                .is_none_or(|clip| clip.first.bounds().1 < self.extent as i64 && clip.end.bounds().0 > 0)
    }
}

impl Jam {
    /// For each size of block: its rows, the first row of the first such block, and how many there are.
    pub fn ranges(&self) -> Vec<(usize, Index, Index)> {
        let (mut next, end) = self.over.range();
        let mut ranges = Vec::with_capacity(self.blocks.len());
        for &Blocks { rows, count } in &self.blocks {
            let left = end.clone().plus(&next, -1);
            let count = if rows == 1 { left } else { left.div_mod(rows as i64).0.clamped(0, count as i64) };
            let after = next.clone().plus(&count, rows as i64);
            ranges.push((rows, std::mem::replace(&mut next, after), count));
        }
        ranges
    }

    /// The rows of a block of `rows`, as values of the counter, which itself is at the first.
    pub fn rows(&self, rows: usize) -> Vec<Binding> {
        let first = Index::var(self.over.var, self.over.extent + 1 - rows);
        (0..rows as i64).map(|row| Binding(vec![(self.over.var, first.clone().offset(row))])).collect()
    }
}

/// Values for counters, with which a leaf is written out once more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Binding(Vec<(Var, Index)>);

impl Binding {
    pub fn with(&self, var: Var, value: Index) -> Self {
        Self([&self.0[..], &[(var, value)]].concat())
    }

    /// The counter that it gives a value first: that of the rows, in a jam.
    pub fn counter(&self) -> Option<Var> {
        self.0.first().map(|&(var, _)| var)
    }

    pub fn apply(&self, index: &Index) -> Index {
        index.substitute(&|var| self.0.iter().find(|(own, _)| *own == var).map(|(_, value)| value.clone()))
    }
}
