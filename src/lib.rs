//! An equality-saturation optimizer for tensor programs.
//!
//! Eggja searches for what to store, what to recompute and what to overwrite, and writes the cheapest
//! program as a tile [plan] and as Futhark.
//!
//! ```
//! use eggja::{Options, import};
//!
//! let source = "(input x f32 [64 512]) (output y (softmax x))";
//! let program = import::text::parse(source, "softmax.eggja", &Default::default())?;
//! let optimized = eggja::optimize(&program, &Options::default())?;
//! assert_eq!((optimized.report().before.kernels, optimized.plan().kernels()), (5, 1));
//! assert!(optimized.futhark().contains("entry main"));
//! # Ok::<(), eggja::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | make a [`Program`] | [`import`] for ONNX and text, or [`Builder`] |
//! | optimize it | [`optimize`] and [`Options`]; [`Saturated`] to select many times |
//! | call it from Rust | [`Session`] |
//! | run a plan or its Futhark | [`run`], or [`Program::run`] for the reference engine |
//! | write rules | [`rules`] and [`authoring`] |
//! | try a cost model | [`cost`] |
//! | walk a program, its e-graph, a kernel or its loops | [`inspect`] |
//! | extract from any e-graph | [`extract`] |

pub mod authoring;
pub mod cost;
mod error;
mod eval;
pub mod experiment;
pub mod extract;
mod futhark;
pub mod import;
pub mod inspect;
mod ir;
mod kernel;
mod loops;
mod machine;
mod native;
mod options;
mod pipeline;
pub mod plan;
pub mod report;
pub mod rules;
pub mod run;
pub mod saturate;
mod select;
pub mod session;

pub use error::{Error, ErrorKind, Result};
pub use eval::mismatch;
pub use futhark::{FutharkExtConfig, FutharkVersion};
pub use ir::{
    AddrSpace, AliasForm, BinaryOp, BufferizeOpts, Builder, DType, DeviceSpec, Dim, Input, Program, ReduceOp, Scalar,
    Size, Tensor, TensorType, Trip, UnaryOp, Value, WeightType, Window, limits,
};
pub use kernel::{Backend, Emitter, Target};
pub use machine::Machine;
pub use options::{Observer, Options, Phase, Progress};
pub use pipeline::{Dump, Optimized, Saturated, explain, optimize};
pub use select::Strategy;
pub use session::{Session, SessionOptions};

/// Runs the examples of the library's manual page.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;

/// Runs the examples of the native engine's manual page.
#[cfg(doctest)]
#[doc = include_str!("../docs/native.md")]
struct NativePage;

/// Runs the examples of the manual page on ranged dimensions.
#[cfg(doctest)]
#[doc = include_str!("../docs/sizes.md")]
struct SizesPage;
