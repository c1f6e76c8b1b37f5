//! Read-only walks of a program, its e-graph, its kernels and their loops.
//!
//! Everything here is a copy, in types that stay as they are when the optimizer's own change. Each enum may gain
//! variants. `examples/scratchpad` is a whole back end that is written with them.
//!
//! ```
//! use eggja::inspect::Work;
//! use eggja::{Options, ReduceOp, import};
//!
//! let source = "(input x f32 [512 64]) (output y (reduce sum [1] (exp x)))";
//! let program = import::text::parse(source, "sums.eggja", &Default::default())?;
//! assert_eq!(Vec::from_iter(program.nodes().map(|node| node.operation.name())), ["input", "exp", "reduce"]);
//!
//! let optimized = eggja::optimize(&program, &Options::default())?;
//! let plan = optimized.plan();
//! let mut stages = plan.launches().filter_map(|launch| plan.kernel(launch.kernel)).flat_map(|kernel| kernel.stages());
//! let sum = stages.find(|stage| matches!(stage.work, Work::Reduce { op: ReduceOp::Sum, .. }));
//! assert_eq!(sum.unwrap().folded, [64]);
//! # Ok::<(), eggja::Error>(())
//! ```

mod graph;
mod index;
mod kernel;
mod loops;

pub use graph::{Class, EGraph, ENode, Node, Operation};
pub use index::Index;
pub use kernel::{Array, Instr, Kernel, Patterns, Role, Span, Stage, Work};
pub use loops::{Leaf, Loop, Loops, Pass, Statement, Touch};

pub use crate::ir::index::Var;
