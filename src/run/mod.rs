//! Running programs.

pub(crate) mod data;
