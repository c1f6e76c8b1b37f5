//! Writing a plan as Futhark.

mod config;
mod math;

pub use config::{FutharkExtConfig, FutharkVersion};
