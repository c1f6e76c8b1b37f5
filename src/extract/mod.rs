//! Min-cost acyclic DAG extraction, with a lower bound that says how good the answer is.
//!
//! A [`Problem`] is a set of classes, each with alternative nodes. A node has a cost and needs some classes. A
//! [`Solution`] picks one node for each root and for each class that a picked node needs, with no cycle, and pays
//! for each picked node once. Cycles and zero costs in the problem are normal. This module knows nothing of tensors.
//!
//! ```
//! use eggja::extract::{Budget, Problem};
//!
//! let mut problem = Problem::new();
//! let (shared, left, right) = (problem.add_class(), problem.add_class(), problem.add_class());
//! let store = problem.add_node(shared, 5.0, []);
//! for root in [left, right] {
//!     problem.add_node(root, 4.0, []); // Cheaper for one root alone.
//!     problem.add_node(root, 1.0, [shared]); // Cheaper for both together.
//!     problem.add_root(root);
//! }
//! let solution = problem.solve(&Budget::default())?;
//! assert_eq!((solution.cost, solution.choice(shared)), (7.0, Some(store)));
//! assert!(solution.is_optimal());
//! # Ok::<(), eggja::extract::ExtractError>(())
//! ```
//!
//! [`from_egraph`] extracts from an [`egg::EGraph`], and [`Serialized`] from egraph-serialize JSON.

mod branch;
mod budget;
mod egraph;
mod graph;
mod greedy;
mod inline;
mod landmarks;
mod layer;
mod local;
mod order;
mod part;
mod problem;
mod prune;
mod reduce;
mod serialized;
mod solve;
mod sweep;

pub use budget::Budget;
pub use egraph::{Extraction, from_egraph};
pub use problem::{ClassId, ExtractError, NodeId, Problem, Solution};
pub use serialized::{Answer, Serialized};
