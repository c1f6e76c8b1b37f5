//! What a buffer is asked to be: its options, its layout, and the ways it may share memory.

use serde::{Deserialize, Serialize};

use super::index::Index;
use super::{DType, Encoding, Storage, TensorType, named_enum};

/// The device that holds a global buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceSpec {
    /// The host's memory.
    #[default]
    Cpu,
    /// The memory of the GPU with this number.
    Gpu(u32),
}

named_enum! {
    /// Who can see a buffer.
    AddrSpace {
        /// Every kernel.
        Global = "global",
        /// One work item.
        Local = "local",
    }
}

/// The options of a `bufferize` node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BufferizeOpts {
    /// Where a global buffer lives; `None` for a local one.
    pub device: Option<DeviceSpec>,
    /// Who can see the buffer.
    pub addrspace: AddrSpace,
    /// Whether the value may be computed where it is used instead. `false` is a pin.
    pub removable: bool,
}

impl BufferizeOpts {
    /// A removable global buffer on `device`.
    pub fn new(device: DeviceSpec) -> Self {
        Self { device: Some(device), addrspace: AddrSpace::Global, removable: true }
    }

    /// A removable buffer local to a work item.
    pub fn local() -> Self {
        Self { device: None, addrspace: AddrSpace::Local, removable: true }
    }
}

named_enum! {
    /// A way for a buffer to share another's memory. Rules propose one; planning confirms it.
    AliasForm {
        /// Written over a dying operand that is read only at the index being written.
        Overwrite = "overwrite",
        /// A contiguous view, left where it is in its buffer.
        Window = "window",
        /// A concatenation whose parts are written straight into it.
        Assemble = "assemble",
        /// An `update` made in its dying base.
        InPlace = "in-place",
        /// An intermediate that lives in an output's memory until that is written.
        Borrow = "borrow",
    }
}

/// How a buffer's elements are arranged, where that is not row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Layout {
    /// The value's axes, outermost first.
    pub order: Vec<usize>,
    /// An axis cut into panels of this width. Its place in `order` counts panels, the position in
    /// a panel is a new innermost axis, and the last panel is filled up with zeros.
    pub panels: Option<(usize, usize)>,
    /// Only a weight has other than the default. Its group counts as a second cut, inside that of the panels.
    pub encoding: Encoding,
}

impl Layout {
    /// The layout of elements that are held one by one, as their own type.
    pub fn new(order: Vec<usize>, panels: Option<(usize, usize)>) -> Self {
        Self { order, panels, encoding: Encoding::default() }
    }

    /// Each axis that is cut, and the size of its parts, outermost first.
    pub fn cuts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.panels.into_iter().chain(self.encoding.group.map(|group| (group.axis, group.size)))
    }

    /// Whether each group is one word, and so no axis in memory.
    pub fn has_nibbles(&self) -> bool {
        matches!(self.encoding.storage, Some(Storage::Nibbles { .. }))
    }

    /// The type in memory of a value of type `ty`.
    pub fn stored_type(&self, ty: &TensorType) -> TensorType {
        let dtype = match self.encoding.storage {
            Some(Storage::Nibbles { .. }) => DType::I32,
            Some(storage) => storage.element(),
            None => ty.dtype,
        };
        TensorType { dtype, shape: self.stored_shape(&ty.shape) }
    }

    /// The shape in memory of a value of `shape`.
    pub fn stored_shape(&self, shape: &[usize]) -> Vec<usize> {
        let mut stored: Vec<usize> = self.order.iter().map(|&axis| shape[axis]).collect();
        for (axis, size) in self.cuts() {
            stored[self.place(axis)] = shape[axis].div_ceil(size);
            stored.push(size);
        }
        stored.truncate(stored.len() - usize::from(self.has_nibbles()));
        stored
    }

    /// Where the value's element `at` is in memory; for a nibble, where its word is.
    pub fn stored_at(&self, at: &[Index]) -> Vec<Index> {
        let mut stored: Vec<Index> = self.order.iter().map(|&axis| at[axis].clone()).collect();
        for (axis, size) in self.cuts() {
            let (part, within) = at[axis].div_mod(size as i64);
            stored[self.place(axis)] = part;
            stored.push(within);
        }
        stored.truncate(stored.len() - usize::from(self.has_nibbles()));
        stored
    }

    /// Which of the value's elements is at `stored`. The last panel may reach past the value's end.
    pub fn value_at(&self, stored: &[Index]) -> Vec<Index> {
        let mut at: Vec<Index> = (0..self.order.len()).map(|axis| stored[self.place(axis)].clone()).collect();
        if let Some((cut, width)) = self.panels {
            at[cut] = stored[self.order.len()].clone().plus(&at[cut], width as i64);
        }
        at
    }

    fn place(&self, axis: usize) -> usize {
        self.order.iter().position(|&other| other == axis).unwrap_or(axis)
    }
}
