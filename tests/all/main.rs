//! The integration tests, in one binary to save link time.

mod authoring;
mod bounds;
mod cli;
mod cost;
mod explain;
mod floats;
mod forms;
mod futhark;
mod gpu;
mod inspect;
mod narrow;
mod native;
mod onnx;
mod optimizer;
mod plan;
mod property;
mod rules;
mod search;
mod sizes;
mod target;
mod text;
mod tune;
mod tutorial;
