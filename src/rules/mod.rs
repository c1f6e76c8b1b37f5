//! Rewrite rules: the language that they are written in, and the e-graph that they work on.
//!
//! Rules are text. `rules/README.md` and `docs/rules.md` are the manual. Rust supplies named guards and
//! functions, never rewrites. A [`RuleSet`] can be given more of both, in Rust or as definitions.

pub(crate) mod analysis;
pub(crate) mod attr;
pub(crate) mod build;
pub(crate) mod define;
pub(crate) mod evaluate;
pub(crate) mod formula;
pub(crate) mod functions;
mod geometry;
pub(crate) mod interval;
pub(crate) mod join;
pub(crate) mod lang;
mod parse;
mod resolve;
pub(crate) mod rewrite;
mod rule;
mod set;
pub(crate) mod shorthand;
mod special;
pub(crate) mod term;
pub(crate) mod value;

pub use attr::Sort;
pub use rule::{FloatTier, Rule};
pub use set::RuleSet;
pub use value::{Args, Computed};
