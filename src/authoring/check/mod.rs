//! Checking rules by drawing instances of them, and by running their examples.

mod examples;
mod instance;
mod judge;
#[cfg(test)]
mod mutation;
mod planned;
mod propose;
mod search;
mod sides;
mod tape;
mod values;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use crate::rules::{FloatTier, Rule, RuleSet};

/// How hard [`check`] looks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The same seed gives the same report.
    pub seed: u64,
    /// How many instances to draw of each direction of each rule. Each is tried on a dozen sets of values.
    pub instances: usize,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self { seed: 0, instances: 1000 }
    }
}

/// What [`check`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The version of the JSON form, [`FORMAT_VERSION`](super::FORMAT_VERSION).
    pub version: u32,
    /// One for each rule, in the set's order.
    pub rules: Vec<RuleCheck>,
}

/// What [`check`] found of one rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleCheck {
    /// The rule's name.
    pub name: String,
    /// The tier that it was held to.
    pub tier: FloatTier,
    /// Where it was written, as `file:line:column`.
    pub place: String,
    /// On how many drawn instances it held.
    pub instances: usize,
    /// How many examples it has.
    pub examples: usize,
    /// For a rule that proposes aliases: how many plans shared memory, passed the verifier and ran right.
    pub plans: Option<usize>,
    /// Why it did not pass, if it did not.
    pub failure: Option<Failure>,
}

/// Why a rule did not pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// The rule is wrong.
    Counterexample(Counterexample),
    /// It fired on nothing that was drawn, for these reasons, so nothing is known of it.
    NoInstance(String),
    /// One of its examples is malformed, or does not do what it says.
    Example(String),
}

/// A small instance on which a rule is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counterexample {
    /// What is wrong.
    pub reason: String,
    /// Each variable of the pattern, and its value.
    pub bindings: Vec<(String, String)>,
    /// The value of the side that is matched.
    pub left: String,
    /// The value of the side that is built.
    pub right: String,
}

impl CheckReport {
    /// Whether every rule passed.
    pub fn passed(&self) -> bool {
        self.rules.iter().all(|rule| rule.failure.is_none())
    }
}

/// Holds each rule to its tier, and to the laws of types and pins, on instances that it draws; then
/// runs the rule's examples, and has an aliasing rule's plans verified and run. This is testing, not proof.
///
/// ```
/// use eggja::authoring::{CheckOptions, check};
/// use eggja::rules::RuleSet;
///
/// let mut rules = RuleSet::empty();
/// rules.add_text("mine.rules", r#"(rule annihilate :rounding "Too bold." (mul ?x 0) => 0)"#)?;
/// let report = check(&rules, &CheckOptions::default());
/// assert!(!report.passed());
/// assert!(report.to_string().contains("counterexample"));
/// # Ok::<(), eggja::Error>(())
/// ```
pub fn check(rules: &RuleSet, options: &CheckOptions) -> CheckReport {
    let all: Vec<&Rule> = rules.iter().collect();
    let mut checks = in_parallel(&all, |rule| draw(rule, options));
    // An example may need the help of other rules, but not of wrong ones.
    let mut context = RuleSet::stock();
    all.iter().zip(&checks).filter(|(_, check)| check.failure.is_none()).for_each(|(rule, _)| context.put(rule));
    for (rule, check) in all.iter().zip(&mut checks).filter(|(_, check)| check.failure.is_none()) {
        match examples::run(rule, &context) {
            Err(message) => check.failure = Some(Failure::Example(message)),
            Ok(programs) if planned::proposes_aliases(rule) => match planned::run(rule, programs, options.seed) {
                Ok(plans) => check.plans = Some(plans),
                Err(counterexample) => check.failure = Some(Failure::Counterexample(counterexample)),
            },
            Ok(_) => {}
        }
    }
    CheckReport { version: super::FORMAT_VERSION, rules: checks }
}

fn draw(rule: &Rule, options: &CheckOptions) -> RuleCheck {
    let mut instances = 0;
    let failure = rule.directions().iter().enumerate().find_map(|(number, direction)| {
        let mut search = search::Search::new(direction, rule.tier(), options.seed);
        let mut failure = search.run(rule, options.instances.max(1), &mut instances).err()?;
        if let (1, Failure::Counterexample(Counterexample { reason, .. }) | Failure::NoInstance(reason)) =
            (number, &mut failure)
        {
            reason.insert_str(0, "with the sides exchanged, ");
        }
        Some(failure)
    });
    let (name, place) = (rule.name().into(), rule.place().into());
    RuleCheck { name, tier: rule.tier(), place, instances, examples: rule.0.examples.len(), plans: None, failure }
}

/// `work` of each item, in order.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut results: Vec<(usize, R)> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|w| w.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rules.iter().map(|rule| rule.name.chars().count()).max().unwrap_or(0);
        for RuleCheck { name, tier, instances, examples, plans, .. } in
            self.rules.iter().filter(|r| r.failure.is_none())
        {
            let plans = plans.map(|plans| format!(", {}", super::counted(plans, "aliased plan"))).unwrap_or_default();
            let examples = super::counted(*examples, "example") + &plans;
            writeln!(f, "ok      {name:width$}  {tier:8}  {}, {examples}", super::counted(*instances, "instance"))?;
        }
        let failed: Vec<_> = self.rules.iter().filter_map(|rule| Some((rule, rule.failure.as_ref()?))).collect();
        for (RuleCheck { name, tier, place, .. }, failure) in &failed {
            writeln!(f, "FAILED  {name:width$}  {tier:8}  {place}")?;
            failure.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        write!(f, "{} passed, {} failed", self.rules.len() - failed.len(), failed.len())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counterexample(counterexample) => write!(f, "{counterexample}"),
            Self::NoInstance(reasons) => write!(
                f,
                "the rule could not be instantiated: {reasons}\nhelp: a `:fires` example can supply an instance"
            ),
            Self::Example(message) => f.write_str(message),
        }
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "counterexample: {}", self.reason)?;
        let bindings = self.bindings.iter().map(|(name, value)| (name.as_str(), value));
        let rows: Vec<_> = bindings.chain([("left", &self.left), ("right", &self.right)]).collect();
        let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
        rows.iter().try_for_each(|(name, value)| write!(f, "\n  {name:width$} = {value}"))
    }
}
