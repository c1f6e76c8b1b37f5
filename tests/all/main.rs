//! The integration tests, in one binary to save link time.

mod authoring;
mod cli;
mod cost;
mod explain;
mod onnx;
mod optimizer;
mod plan;
mod property;
mod rules;
mod text;
#[cfg(feature = "cli")]
mod tutorial;
