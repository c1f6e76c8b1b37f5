//! A loaded rule, and the float tiers.

use std::fmt;
use std::sync::Arc;

use super::attr::Sort;
use super::lang::Head;
use super::rewrite::Direction;
use crate::import::sexp::Span;
use crate::ir::named_enum;

named_enum! {
    /// How much a rule may change floating-point results. Allowing a tier allows those before it.
    /// On integers every rule is exact, under wrapping.
    #[derive(Default)]
    FloatTier {
        /// The same bits, but for which NaN.
        Exact = "exact",
        /// Equal over the reals, NaN and the infinities included, and on inputs of moderate size about
        /// as accurate, with no new overflow. `rules/README.md` has the definition.
        #[default]
        Rounding = "rounding",
        /// Equal over the reals, on finite values.
        Fast = "fast",
    }
}

/// A program on which a rule must fire, or must not.
#[derive(Clone, Debug)]
pub(crate) struct Example {
    pub fires: bool,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) struct Definition {
    pub name: String,
    pub tier: FloatTier,
    pub description: String,
    pub place: String,
    /// The name and text of its file.
    pub file: (String, Arc<str>),
    pub span: Span,
    pub examples: Vec<Example>,
    /// One for each left side; or for a two-way rule, left to right and then right to left.
    pub directions: Vec<Direction>,
}

/// A rewrite rule of a [`RuleSet`](super::RuleSet). It displays as it was written.
#[derive(Clone)]
pub struct Rule(pub(crate) Arc<Definition>);

impl Rule {
    /// The name, which is unique in its set.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How much it may change floating-point results.
    pub fn tier(&self) -> FloatTier {
        self.0.tier
    }

    /// What its author says it does.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Where it was written, as `file:line:column`.
    pub fn place(&self) -> &str {
        &self.0.place
    }

    pub(crate) fn directions(&self) -> &[Direction] {
        &self.0.directions
    }

    /// Whether it makes buffers.
    pub(crate) fn stores(&self) -> bool {
        self.directions().iter().any(|way| way.production.builds(|head| head.sort() == Sort::Buffer))
    }

    /// Whether it makes buffers or matches loads.
    pub(crate) fn concerns_storage(&self) -> bool {
        self.stores() || self.directions().iter().any(|way| way.production.left.any_head(&|head| head == Head::Load))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rule").field(&self.name()).finish()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.file.1[self.0.span.start..self.0.span.end])
    }
}

/// Its `name`, `tier`, `description`, `place` and `text`.
impl serde::Serialize for Rule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (tier, text) = (self.tier().name(), self.to_string());
        let about =
            [("name", self.name()), ("tier", tier), ("description", self.description()), ("place", self.place())];
        serializer.collect_map(about.into_iter().chain([("text", &*text)]))
    }
}
