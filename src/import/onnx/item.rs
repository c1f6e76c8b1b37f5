//! What a name in an ONNX graph stands for.
//!
//! Programs have tensors alone. A sequence is a list of them that exists only during import, and an
//! optional is its element, or nothing.

use std::rc::Rc;

use super::failure::Failure;
use crate::Result;
use crate::error::bail;
use crate::ir::Value;

/// The most elements of a sequence. Each is a value of its own.
const MAX_SEQUENCE: usize = 1 << 16;

pub(super) fn check_length(length: usize) -> Result<()> {
    if length > MAX_SEQUENCE {
        bail!(Limit, "a sequence of {length} is over the limit of {MAX_SEQUENCE}");
    }
    Ok(())
}

#[derive(Clone)]
pub(super) enum Item {
    Tensor(Value),
    Sequence(Rc<[Value]>),
    /// An empty optional, an operand that is left out, or an output that nothing uses.
    Absent,
    /// A value that cannot be built. The model is refused only if one of its outputs needs it.
    Failed(Failure),
}

impl Item {
    pub fn tensors(&self) -> &[Value] {
        match self {
            Self::Tensor(value) => std::slice::from_ref(value),
            Self::Sequence(values) => values,
            Self::Absent | Self::Failed(_) => &[],
        }
    }

    pub fn failure(&self) -> Option<Failure> {
        if let Self::Failed(failure) = self { Some(*failure) } else { None }
    }

    /// What kind of item this is, for messages. Control flow can join two items only if this is equal.
    pub fn form(&self) -> String {
        match self {
            Self::Tensor(_) => "a tensor".into(),
            Self::Sequence(values) => format!("a sequence of {}", values.len()),
            Self::Absent | Self::Failed(_) => "nothing".into(),
        }
    }
}

/// The tensors of all the `items`, in order.
pub(super) fn flatten(items: &[Item]) -> Vec<Value> {
    items.iter().flat_map(Item::tensors).copied().collect()
}

/// Items of the same forms as `like`, made of the first of `values`. This undoes [`flatten`].
pub(super) fn refill(like: &[Item], mut values: &[Value]) -> Vec<Item> {
    let mut items = Vec::new();
    for item in like {
        let own;
        (own, values) = values.split_at(item.tensors().len());
        items.push(match item {
            Item::Tensor(_) => Item::Tensor(own[0]),
            Item::Sequence(_) => Item::Sequence(own.into()),
            other => other.clone(),
        });
    }
    items
}
