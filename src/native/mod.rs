//! The native engine.

pub(crate) mod code;
