//! Enumerating kernel candidates, and choosing among them.

mod choice;

pub(crate) use choice::{Choice, Global, GlobalId, Launch, Origin, Shortcut};
