//! Running programs: building and driving Futhark, and writing results safely.
//!
//! A [`Toolchain`] turns Futhark source into an [`Executable`], which takes and returns tensors.

pub(crate) mod cache;
pub(crate) mod compiler;
mod cuda;
pub(crate) mod data;
mod engine;
mod executable;
mod output;
pub(crate) mod process;
mod processor;
mod toolchain;

pub use engine::PlanEngine;
pub use executable::{Executable, Timed};
pub use output::{OutputFolder, write_file, write_outputs};
pub(crate) use processor::processor;
pub use toolchain::Toolchain;
