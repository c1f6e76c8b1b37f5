//! Eggja.
#![allow(dead_code, unused_imports)]

mod error;
pub mod extract;

mod ir;

mod eval;

pub mod import;

pub mod rules;

pub mod saturate;

mod kernel;

pub mod cost;

mod select;

pub mod plan;

mod futhark;

pub mod run;

pub mod report;

mod options;

mod pipeline;

pub mod authoring;

pub mod experiment;

pub use error::{Error, ErrorKind, Result};
pub use eval::mismatch;
pub use futhark::{FutharkExtConfig, FutharkVersion};
pub use ir::{
    AddrSpace, AliasForm, BinaryOp, BufferizeOpts, Builder, DType, DeviceSpec, Input, Program, ReduceOp, Scalar,
    Tensor, TensorType, Trip, UnaryOp, Value, Window, limits,
};
pub use kernel::{Backend, Target};
pub use options::{Observer, Options, Phase, Progress};
pub use pipeline::{Optimized, Saturated, explain, optimize};
pub use select::Strategy;

/// Runs the examples of the library's manual page.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;
