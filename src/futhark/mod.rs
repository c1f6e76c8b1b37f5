//! Writing a plan as Futhark.

mod config;

pub use config::{FutharkExtConfig, FutharkVersion};
