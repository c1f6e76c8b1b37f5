//! A saturated e-graph, frozen: every way that the rules found to compute or store each value.
//!
//! This is all that selection sees. It holds no egg types, and numbers everything from 0 in an
//! order that depends only on the input.

use crate::ir::{AliasForm, BufferizeOpts, Layout, Op, Scalar, Storage, TensorType};

/// A tensor class of a [`Space`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClassId(pub usize);

/// A global buffer of a [`Space`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StoredId(pub usize);

/// One way to compute a class from others. Never `Op::Pin`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub op: Op,
    pub args: Vec<ClassId>,
}

/// Equal tensors. A class has at least one recipe or one load.
#[derive(Clone, Debug)]
pub(crate) struct Class {
    pub ty: TensorType,
    /// Its nodes other than loads. Recipes may form cycles.
    pub recipes: Vec<Recipe>,
    /// The global buffers that it is a load of, in any layout.
    pub loads: Vec<StoredId>,
    /// Whether some local buffer holds it.
    pub local: bool,
    /// Its one value, if it has the same throughout.
    pub constant: Option<Scalar>,
    /// Whether it can be computed when optimizing: from weights and literals, through no pin.
    pub is_static: bool,
    /// A narrower form that the rules found to hold all its values, should it be shipped as a weight.
    pub storage: Option<Storage>,
}

impl Class {
    /// Its size as a weight.
    pub fn stored_bytes(&self) -> usize {
        self.storage.map_or(self.ty.bytes(), |storage| (self.ty.elements() * storage.bits()).div_ceil(8))
    }
}

/// A global `bufferize` in one layout.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    /// The class that is computed and written. Its load is in that same class once removal has fired.
    pub value: ClassId,
    pub opts: BufferizeOpts,
    pub layout: Option<Layout>,
    /// The ways to share memory that rules proposed for it.
    pub aliases: Vec<AliasForm>,
}

/// Where a node of the source region ended up.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// The class of the operation itself, and which of its recipes that is. For a pin, its operand's.
    pub computed: (ClassId, usize),
    /// The class that its consumers read: the load of `stored`, or for leaves and views `computed`.
    pub seen: ClassId,
    /// Its row-major buffer: every operation but leaves and views has one, and so has every output.
    pub stored: Option<StoredId>,
}

/// The choices for one region.
#[derive(Clone, Debug, Default)]
pub(crate) struct Space {
    pub classes: Vec<Class>,
    pub buffers: Vec<Stored>,
    /// One for each node of the region, in order.
    pub sources: Vec<Source>,
}
