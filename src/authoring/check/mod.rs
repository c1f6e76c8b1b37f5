//! Checking rules: by drawing instances of them, by proving them, and by running their examples.

mod balls;
mod examples;
mod formulas;
mod instance;
mod judge;
#[cfg(test)]
mod mutation;
mod planned;
mod propose;
mod prove;
mod search;
mod sides;
mod tape;
mod tier;
mod values;
mod verdict;
mod witness;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use crate::rules::rewrite::Direction;
use crate::rules::{FloatTier, Rule, RuleSet};
use crate::saturate::Saturation;
pub use verdict::Verdict;
use witness::Witness;

/// The longest program that a counterexample displays. Its JSON form has any.
const MAX_SHOWN_PROGRAM: usize = 4000;

/// How hard [`check`] looks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The same seed gives the same report.
    pub seed: u64,
    /// How many instances to draw of each direction of each rule. Each is tried on a dozen sets of values.
    pub instances: usize,
    /// Whether to look for proofs too, with the `z3` on `PATH`. Without one, rules are still tested.
    pub prove: bool,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self { seed: 0, instances: 1000, prove: true }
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
    /// How sure it is that the rule is right, if it passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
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
    /// A `.eggja` program that needs no inputs, with the two sides as its outputs `left` and `right`. For an
    /// aliasing rule, it is the program whose plan went wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub program: String,
}

impl CheckReport {
    /// Whether every rule passed.
    pub fn passed(&self) -> bool {
        self.rules.iter().all(|rule| rule.failure.is_none())
    }
}

/// Holds each rule to its tier, and to the laws of types and pins, on instances that it draws, and
/// tries to prove it. Then runs the rule's examples, and has an aliasing rule's plans verified and run.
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
    let mut checks = in_parallel(&all, |rule| examine(rule, options));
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
        check.verdict.take_if(|_| check.failure.is_some());
    }
    CheckReport { version: super::FORMAT_VERSION, rules: checks }
}

/// Tests and proves each direction of a rule.
fn examine(rule: &Rule, options: &CheckOptions) -> RuleCheck {
    let (name, tier, place, examples) = (rule.name().into(), rule.tier(), rule.place().into(), rule.0.examples.len());
    let mut check = RuleCheck { name, tier, place, instances: 0, examples, plans: None, failure: None, verdict: None };
    let (examples, mut verdict) = (examples::saturated_without(rule), Verdict::Proved);
    for (number, direction) in rule.directions().iter().enumerate() {
        match examine_direction(rule, &direction.law(rule.name()), &examples, options, &mut check.instances) {
            Ok(own) => verdict = verdict.and(own),
            Err(mut failure) => {
                if let (1.., Failure::Counterexample(Counterexample { reason, .. }) | Failure::NoInstance(reason)) =
                    (number, &mut failure)
                {
                    let which = match direction.production.others.is_empty() {
                        true => "with the sides exchanged, ".into(),
                        false => format!("at left side {}, ", number + 1),
                    };
                    reason.insert_str(0, &which);
                }
                return RuleCheck { failure: Some(failure), ..check };
            }
        }
    }
    RuleCheck { verdict: Some(verdict), ..check }
}

/// Adds to `held` the instances on which the direction holds.
fn examine_direction(
    rule: &Rule,
    direction: &Direction,
    examples: &[Saturation],
    options: &CheckOptions,
    held: &mut usize,
) -> Result<Verdict, Failure> {
    let tier = rule.tier();
    let refuted = |witness: Witness| Failure::Counterexample(witness.into_counterexample(direction, tier));
    let mut search = search::Search::new(direction, tier, options.seed);
    let tested = search.run(options.instances.max(1), examples);
    *held += search.held;
    tested.map_err(|witness| refuted(*witness))?;
    let verdict = if rule.concerns_storage() {
        Verdict::tested(Verdict::STORAGE)
    } else if options.prove {
        let confirm = |candidate| Witness::confirm(direction, tier, candidate).map(refuted);
        prove::prove(&direction.production, tier, search.held > 0, confirm)?
    } else {
        Verdict::tested("no proof was asked for")
    };
    match verdict {
        Verdict::Tested { .. } if search.held == 0 => Err(Failure::NoInstance(search.refusals())),
        _ => Ok(verdict),
    }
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
        let verdicts = || self.rules.iter().filter_map(|rule| rule.verdict.as_ref());
        for RuleCheck { name, tier, instances, examples, plans, verdict, .. } in
            self.rules.iter().filter(|r| r.failure.is_none())
        {
            let verdict = match verdict {
                Some(Verdict::Tested { reason }) => format!("tested, as {reason}; "),
                Some(other) => format!("{other}; "),
                None => String::new(),
            };
            let plans = plans.map(|plans| format!(", {}", super::counted(plans, "aliased plan"))).unwrap_or_default();
            let (instances, examples) = (super::counted(*instances, "instance"), super::counted(*examples, "example"));
            writeln!(f, "ok      {name:width$}  {tier:8}  {verdict}{instances}, {examples}{plans}")?;
        }
        let failed: Vec<_> = self.rules.iter().filter_map(|rule| Some((rule, rule.failure.as_ref()?))).collect();
        for (RuleCheck { name, tier, place, .. }, failure) in &failed {
            writeln!(f, "FAILED  {name:width$}  {tier:8}  {place}")?;
            failure.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        let unproved = verdicts().filter(|&verdict| *verdict == Verdict::tested(Verdict::NO_SOLVER)).count();
        if unproved > 0 {
            writeln!(f, "Z3 was not found, which left {} unproved.", super::counted(unproved, "rule"))?;
        }
        write!(f, "{} passed, {} failed", self.rules.len() - failed.len(), failed.len())?;
        let proved = verdicts().filter(|verdict| matches!(verdict, Verdict::Proved)).count();
        let bounded = verdicts().filter(|verdict| matches!(verdict, Verdict::Bounded { .. })).count();
        match verdicts().count() {
            0 => Ok(()),
            all => write!(f, ": {proved} proved, {bounded} bounded, {} tested", all - proved - bounded),
        }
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
        rows.iter().try_for_each(|(name, value)| write!(f, "\n  {name:width$} = {value}"))?;
        match self.program.len() {
            0 => Ok(()),
            1..=MAX_SHOWN_PROGRAM => {
                f.write_str("\nas a program:")?;
                self.program.lines().try_for_each(|line| write!(f, "\n  {line}"))
            }
            _ => f.write_str("\nits program is too long to show; `eggja rules check --json` has it"),
        }
    }
}
