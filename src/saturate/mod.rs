//! Equality saturation of one region under counted budgets.

mod space;

pub(crate) use space::{Class, ClassId, Recipe, Source, Space, Stored, StoredId};
