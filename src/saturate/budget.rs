//! What saturation may spend, what it spent, and why it stopped.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Limits on the work of each rule in one straight-line region. They hold inside an iteration too.
///
/// A rule that reaches one is stopped, and the others carry on. The result is valid all the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SaturationBudget {
    /// The nodes that one rule may add, whatever the region's size. All rules together may add four
    /// times as many as one. Rules that make buffers may also add some for each node of the others.
    pub nodes: usize,
    /// The nodes that one rule may add for each operation of the region, beyond `nodes`.
    pub nodes_per_operation: usize,
    /// How often one rule may match in one iteration, for each node in the e-graph.
    pub matches_per_node: usize,
    /// In how many iterations one rule may change the e-graph.
    pub iterations: usize,
    /// A safety net: after this long only the rules about storage run. Unlike the counted limits, it
    /// makes the result depend on the machine.
    pub time: Duration,
}

impl Default for SaturationBudget {
    fn default() -> Self {
        Self {
            nodes: 2000,
            nodes_per_operation: 8,
            matches_per_node: 64,
            iterations: 16,
            time: Duration::from_secs(300),
        }
    }
}

/// Why saturation ended: nothing was left to add, or this is the first limit that a rule reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// No rule had anything more to add.
    #[default]
    Saturated,
    /// The rule with this name added too many nodes.
    NodeLimit(String),
    /// The rule with this name matched too often.
    MatchLimit(String),
    /// The rule with this name was still changing the e-graph after its last iteration.
    IterationLimit(String),
    /// Time ran out, most of it spent on the rule with this name.
    TimeLimit(String),
}

impl StopReason {
    /// The rule that reached a limit.
    pub fn rule(&self) -> Option<&str> {
        match self {
            Self::Saturated => None,
            Self::NodeLimit(rule) | Self::MatchLimit(rule) | Self::IterationLimit(rule) | Self::TimeLimit(rule) => {
                Some(rule)
            }
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saturated => f.write_str("saturated"),
            Self::NodeLimit(rule) => write!(f, "node limit, reached by rule `{rule}`"),
            Self::MatchLimit(rule) => write!(f, "match limit, reached by rule `{rule}`"),
            Self::IterationLimit(rule) => write!(f, "iteration limit, reached by rule `{rule}`"),
            Self::TimeLimit(rule) => write!(f, "time limit, mostly spent on rule `{rule}`"),
        }
    }
}

/// What one rule did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleStats {
    /// The rule's name.
    pub name: String,
    /// How often its pattern matched, its guards held and its right side was built, over all iterations.
    pub matches: usize,
    /// How many of those changed the e-graph.
    pub fired: usize,
    /// The nodes that it added.
    pub new_nodes: usize,
    /// The time spent matching and applying it.
    pub seconds: f64,
}

impl RuleStats {
    /// Adds what the same rule did in another region.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.matches += other.matches;
        self.fired += other.fired;
        self.new_nodes += other.new_nodes;
        self.seconds += other.seconds;
    }
}
