//! What every rule did to one program.

use std::fmt;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::study::Study;
use crate::saturate::{RuleStats, StopReason};
use crate::{Options, Program, Result};

/// What [`trace`] found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trace {
    /// The version of the JSON form, [`FORMAT_VERSION`](super::FORMAT_VERSION).
    pub version: u32,
    /// Why saturation ended.
    pub stop_reason: StopReason,
    /// One for each rule that the tier allows, in the set's order.
    pub rules: Vec<RuleUse>,
    /// One for each value of the program that rules changed.
    pub chains: Vec<Chain>,
}

/// What one rule did, and whether that mattered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleUse {
    /// Its work. Recording explanations makes the times longer than an ordinary run's.
    #[serde(flatten)]
    pub stats: RuleStats,
    /// Whether the plan rests on something that it did.
    pub used: bool,
}

/// How a value of the program came by its optimized form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Chain {
    /// The value's name or number, its operator and its type.
    pub value: String,
    /// The rules, each after those that it needed.
    pub rules: Vec<String>,
    /// The operation that now computes it; `None` if nothing needs it any more.
    pub result: Option<String>,
}

/// Optimizes `program` with explanations on, and tells what each rule did and what became of each value.
///
/// ```
/// use eggja::import::{LoadOptions, text};
///
/// let program = text::parse("(input x f32 [64]) (output y (div x 4))", "quarter", &LoadOptions::default())?;
/// let trace = eggja::authoring::trace(&program, &eggja::Options::default())?;
/// assert_eq!(trace.chains[0].rules, ["div-by-power-of-two"]);
/// assert_eq!(trace.chains[0].result.as_deref(), Some("(mul `x` 0.25)"));
/// # Ok::<(), eggja::Error>(())
/// ```
pub fn trace(program: &Program, options: &Options) -> Result<Trace> {
    let study = Study::new(program, options)?;
    let (mut used, mut chains) = (FxHashSet::default(), Vec::new());
    for part in study.parts(options)? {
        let steps = part.proofs.steps.iter().zip(&part.derivation.used);
        used.extend(steps.filter(|(_, used)| **used).map(|(step, _)| step.rule));
        let (space, region) =
            (&study.saturated.regions[part.number].space, &study.saturated.function.regions[part.number]);
        for (node, source) in space.sources.iter().enumerate().filter(|&(node, _)| !region.nodes[node].op.is_leaf()) {
            let (class, written) = source.computed;
            let chosen = part.proofs.chosen_recipe(&part.derivation, class);
            let rules = part.proofs.chain(&part.derivation, node).unwrap_or_default();
            if chosen != Some(written) || !rules.is_empty() {
                let result = chosen.map(|recipe| part.recipe(class, recipe));
                chains.push(Chain {
                    value: part.node(node),
                    rules: rules.into_iter().map(String::from).collect(),
                    result,
                });
            }
        }
    }
    let rules =
        study.saturated.rule_stats().into_iter().map(|stats| RuleUse { used: used.contains(&*stats.name), stats });
    let stop_reason = study.saturated.stop_reason();
    Ok(Trace { version: super::FORMAT_VERSION, stop_reason, rules: rules.collect(), chains })
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let active: Vec<&RuleUse> = self.rules.iter().filter(|rule| rule.stats.matches > 0).collect();
        let width = active.iter().map(|rule| rule.stats.name.chars().count()).max().unwrap_or(0).max(4);
        writeln!(f, "{:width$}  {:>8}  {:>9}  {:>8}  used", "rule", "matches", "new nodes", "ms")?;
        for RuleUse { stats: RuleStats { name, matches, new_nodes, seconds, .. }, used } in &active {
            let used = if *used { "yes" } else { "no" };
            writeln!(f, "{name:width$}  {matches:>8}  {new_nodes:>9}  {:>8.2}  {used}", seconds * 1e3)?;
        }
        let idle = super::counted(self.rules.len() - active.len(), "other rule");
        write!(f, "{idle} matched nothing. Stop reason: {}.", self.stop_reason)?;
        for (number, Chain { value, rules, result }) in self.chains.iter().enumerate() {
            f.write_str(if number == 0 { "\n\n" } else { "\n" })?;
            match result {
                Some(result) if rules.is_empty() => write!(f, "{value} => {result}")?,
                Some(result) => write!(f, "{value} => {result}, by {}", rules.join(", then "))?,
                None => write!(f, "{value} is no longer needed")?,
            }
        }
        Ok(())
    }
}
