//! How sure it is that a rule which passed is right.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::rules::{Rule, RuleSet};

/// What is known of a rule that has no counterexample. `docs/rules.md` says what each ranges over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The sides agree on every match: every dtype, shape, attribute and value.
    Proved,
    /// They agree for every dtype, attribute and value, on every match within a bound.
    #[non_exhaustive]
    Bounded {
        /// The most axes of a tensor of the left side.
        rank: usize,
        /// The longest of them, if there is a bound on that. Its views then have one strided layer.
        extent: Option<usize>,
    },
    /// They agreed on the instances that were drawn.
    #[non_exhaustive]
    Tested {
        /// Why there is no proof.
        reason: String,
    },
}

impl Verdict {
    pub(super) const NO_SOLVER: &str = "`z3` is not on PATH";
    pub(super) const STORAGE: &str = "it is about storage";

    pub(super) fn tested(reason: impl Into<String>) -> Self {
        Self::Tested { reason: reason.into() }
    }

    /// The verdict that is on record for a stock rule. Eggja's tests hold the stock rules to theirs.
    pub fn recorded(rule: &Rule) -> Option<Self> {
        static RECORD: LazyLock<BTreeMap<String, Verdict>> =
            LazyLock::new(|| serde_json::from_str(include_str!("../../../rules/verdicts.json")).unwrap_or_default());
        let is_stock = RuleSet::stock().get(rule.name()).is_ok_and(|stock| stock.to_string() == rule.to_string());
        RECORD.get(rule.name()).filter(|_| is_stock).cloned()
    }

    /// What holds of a rule whose directions have these two verdicts.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bounded { rank, extent }, Self::Bounded { rank: other_rank, extent: other_extent }) => {
                Self::Bounded { rank: rank.min(other_rank), extent: extent.into_iter().chain(other_extent).min() }
            }
            (weaker @ Self::Tested { .. }, _) | (weaker, Self::Proved) | (_, weaker) => weaker,
        }
    }
}

/// `proved`, `tested`, or `bounded` and the bound.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proved => f.pad("proved"),
            Self::Bounded { rank, extent: None } => f.pad(&format!("bounded (rank ≤ {rank})")),
            Self::Bounded { rank, extent: Some(extent) } => {
                f.pad(&format!("bounded (rank ≤ {rank}, extent ≤ {extent})"))
            }
            Self::Tested { .. } => f.pad("tested"),
        }
    }
}
