//! Finding the rule behind a wrong answer.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{CheckOptions, Counterexample, Failure, check};
use crate::rules::{Rule, RuleSet};
use crate::{ErrorKind, Optimized, Options, Program, Result, Saturated, Tensor, mismatch, optimize};

/// What [`bisect`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blame {
    /// The answer is right with all the rules.
    Nothing,
    /// The answer is wrong with no rules at all.
    NotTheRules,
    /// The answer is right once these rules are taken out.
    Rules(Vec<Suspect>),
}

/// A rule without which a wrong answer goes away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspect {
    /// The rule's name.
    pub name: String,
    /// Where it was written, as `file:line:column`.
    pub place: String,
    /// What [`check`] has against it. Without one, it may only round differently, or expose a fault elsewhere.
    pub counterexample: Option<Counterexample>,
}

/// Finds the rules that make `program` give another answer than `wanted`, by optimizing it with
/// fewer and fewer of them. `run` gives the answer of an optimized program.
pub fn bisect(
    program: &Program,
    options: &Options,
    wanted: &[Tensor],
    mut run: impl FnMut(&Optimized) -> Result<Vec<Tensor>>,
) -> Result<Blame> {
    let stats = Saturated::new(program, options)?.rule_stats();
    let matched = |rule: &&Rule| stats.iter().any(|stats| stats.name == rule.name() && stats.matches > 0);
    let mut suspects: Vec<&Rule> = options.rules.iter().filter(matched).collect();
    // The last rule needed to go wrong gets the blame, so those that merely let others fire go first.
    let stock = RuleSet::stock();
    let is_stock = |rule: &Rule| stock.get(rule.name()).is_ok_and(|other| other.to_string() == rule.to_string());
    suspects.sort_by_key(|rule| (!is_stock(rule), !rule.concerns_storage()));
    let mut is_wrong = |kept: &[&Rule]| -> Result<bool> {
        let mut options = options.clone();
        options.rules.retain(|rule| kept.iter().any(|other| other.name() == rule.name()));
        let optimized = match optimize(program, &options) {
            Err(error) if error.kind() == ErrorKind::Limit => {
                optimize(program, &Options { memory_limit: None, ..options })
            }
            other => other,
        };
        match run(&optimized?) {
            Err(error) if error.kind() == ErrorKind::Runtime => Ok(true),
            answer => Ok(mismatch(&answer?, wanted).is_some()),
        }
    };
    if !is_wrong(&suspects)? {
        return Ok(Blame::Nothing);
    } else if is_wrong(&[])? {
        return Ok(Blame::NotTheRules);
    }
    let (mut guilty, mut right) = (Vec::new(), 0);
    loop {
        // The first `right` suspects give the right answer, and the first `wrong` do not.
        let mut wrong = suspects.len();
        while wrong - right > 1 {
            let middle = right.midpoint(wrong);
            *if is_wrong(&suspects[..middle])? { &mut wrong } else { &mut right } = middle;
        }
        guilty.push(suspect(suspects.remove(right)));
        if right == suspects.len() || !is_wrong(&suspects)? {
            return Ok(Blame::Rules(guilty));
        }
    }
}

fn suspect(rule: &Rule) -> Suspect {
    let mut alone = RuleSet::empty();
    alone.put(rule);
    let counterexample =
        check(&alone, &CheckOptions::default()).rules.into_iter().find_map(|rule| match rule.failure {
            Some(Failure::Counterexample(counterexample)) => Some(counterexample),
            _ => None,
        });
    Suspect { name: rule.name().into(), place: rule.place().into(), counterexample }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suspects = match self {
            Self::Nothing => return f.write_str("the mismatch did not come back, so no rule can be blamed"),
            Self::NotTheRules => return f.write_str("no rule is guilty: the mismatch is there without any"),
            Self::Rules(suspects) => suspects,
        };
        for (number, Suspect { name, place, counterexample }) in suspects.iter().enumerate() {
            write!(f, "{}the guilty rule is `{name}`, at {place}", if number > 0 { "\n" } else { "" })?;
            match counterexample {
                Some(counterexample) => counterexample.to_string().lines().try_for_each(|line| write!(f, "\n  {line}")),
                None => f.write_str(
                    "\n  it passes `eggja rules check`: it may only round differently, or expose a fault elsewhere",
                ),
            }?;
        }
        Ok(())
    }
}
