//! Running the rules to a fixpoint, or to their budgets.
//!
//! Requires a rebuilt e-graph, and leaves one in which every merge kept the laws of types and pins.
//! The e-graph is rebuilt after each rule, so a broken law is always that of the rule just run.
//!
//! Rules about values run to a fixpoint before each pass of those that make buffers. Budgets stop
//! single rules, so whatever an explosive rule has made still gets its buffers.

use std::sync::atomic::Ordering;
use std::time::Instant;

use egg::{Id, Subst};

use super::anchor::candidates;
use super::{Progress, RuleStats, Settings, StopReason};
use crate::Result;
use crate::error::bail;
use crate::rules::Rule;
use crate::rules::analysis::{BROKEN_PIN, Graph, nodes_with};
use crate::rules::evaluate::MAX_STEPS;
use crate::rules::join::complete;
use crate::rules::lang::Head;
use crate::rules::rewrite::Refusal;

/// All the rules about values together may add this many times the nodes of one.
const SHARED_NODES: usize = 4;
/// The nodes that a rule which makes buffers may add for each node that is not from such a rule.
const NODES_PER_VALUE: usize = 8;
/// Rules about storage follow the others' changes, so they get this many times their iterations.
const STORAGE_ITERATIONS: usize = 4;
/// A small e-graph is counted as this large by the limit on matches.
const LEAST_NODES: usize = 1000;

pub(super) struct Outcome {
    pub stop_reason: StopReason,
    pub rules: Vec<RuleStats>,
}

/// One rule's state in a run.
struct Runner<'a> {
    rule: &'a Rule,
    stores: bool,
    stats: RuleStats,
    /// The iterations in which it changed the e-graph.
    iterations: usize,
    /// The version of the e-graph that it last searched.
    searched: Option<usize>,
    stopped: bool,
}

struct Driver<'a> {
    graph: &'a mut Graph,
    settings: &'a Settings,
    runners: Vec<Runner<'a>>,
    started: Instant,
    /// The nodes that one rule about values may add.
    allowance: usize,
    imported_nodes: usize,
    /// The nodes that all the rules about values have added.
    value_nodes: usize,
    /// Counts the changes to the e-graph.
    version: usize,
    iterations: usize,
    stop_reason: StopReason,
}

/// Where a rule's pattern matched and its guards held.
struct Match<'a> {
    rewrite: &'a egg::Rewrite<crate::rules::lang::Node, crate::rules::analysis::Analyzer>,
    class: Id,
    subst: Subst,
}

/// Saturates `graph`, which holds a region of this many `operations`.
pub(super) fn run(graph: &mut Graph, settings: &Settings, operations: usize) -> Result<Outcome> {
    let runners = settings.rules.iter().filter(|rule| rule.tier() <= settings.tier).map(|rule| Runner {
        rule,
        stores: rule.stores(),
        stats: RuleStats { name: rule.name().into(), ..RuleStats::default() },
        iterations: 0,
        searched: None,
        stopped: false,
    });
    let budget = &settings.budget;
    let mut driver = Driver {
        imported_nodes: graph.analysis.added,
        graph,
        settings,
        runners: runners.collect(),
        started: Instant::now(),
        allowance: budget.nodes.saturating_add(budget.nodes_per_operation.saturating_mul(operations)),
        value_nodes: 0,
        version: 0,
        iterations: 0,
        stop_reason: StopReason::Saturated,
    };
    loop {
        while driver.pass(false)? {}
        if !driver.pass(true)? {
            break;
        }
    }
    let rules = driver.runners.into_iter().map(|runner| runner.stats).collect();
    Ok(Outcome { stop_reason: driver.stop_reason, rules })
}

impl<'a> Driver<'a> {
    /// Runs once each rule that makes buffers, or each that does not. Tells whether any changed the e-graph.
    fn pass(&mut self, stores: bool) -> Result<bool> {
        self.check_cancel()?;
        let before = self.version;
        // Loads join their values first, so that the other rules see one class for each.
        let (storage, others): (Vec<usize>, Vec<usize>) =
            (0..self.runners.len()).partition(|&at| self.runners[at].rule.concerns_storage());
        for at in storage.into_iter().chain(others) {
            let runner = &self.runners[at];
            if runner.stores == stores && !runner.stopped && runner.searched != Some(self.version) {
                let started = Instant::now();
                self.run_rule(at)?;
                self.runners[at].stats.seconds += started.elapsed().as_secs_f64();
            }
        }
        self.iterations += 1;
        Ok(self.version != before)
    }

    fn run_rule(&mut self, at: usize) -> Result<()> {
        let (rule, budget) = (self.runners[at].rule, &self.settings.budget);
        if let Some(watch) = &self.settings.progress {
            watch(Progress { iteration: self.iterations, rule: rule.name(), nodes: self.graph.analysis.added });
        }
        if !rule.concerns_storage() && self.started.elapsed() > budget.time {
            let slowest = self.most(|stats| stats.seconds);
            self.stop(at, StopReason::TimeLimit(slowest));
            return Ok(());
        }
        self.runners[at].searched = Some(self.version);
        let matches = self.search(at)?;
        let changed = self.apply(at, matches)?;
        if !self.graph.clean {
            self.graph.rebuild();
        }
        if !changed {
            return Ok(());
        }
        self.version += 1;
        if let Some(fault) = broken_law(self.graph) {
            return broken(rule, &fault);
        }
        self.runners[at].iterations += 1;
        let allowed = match rule.concerns_storage() {
            true => budget.iterations.max(1).saturating_mul(STORAGE_ITERATIONS),
            false => budget.iterations,
        };
        if self.runners[at].iterations >= allowed {
            self.stop(at, StopReason::IterationLimit(rule.name().into()));
        }
        Ok(())
    }

    fn search(&mut self, at: usize) -> Result<Vec<Match<'a>>> {
        let rule = self.runners[at].rule;
        let per_node = self.settings.budget.matches_per_node.max(usize::from(rule.concerns_storage()));
        let mut left = per_node.saturating_mul(self.graph.analysis.added.max(LEAST_NODES));
        let mut matches = Vec::new();
        for direction in rule.directions() {
            for class in candidates(self.graph, &direction.production.left, direction.production.sort()) {
                self.check_cancel()?;
                for rewrite in &direction.rewrites {
                    let found = rewrite.searcher.search_eclass_with_limit(self.graph, class, left.saturating_add(1));
                    let mut substs = found.map_or_else(Vec::new, |found| found.substs);
                    if let others @ [_, ..] = &direction.production.others[..] {
                        substs = substs.into_iter().flat_map(|own| complete(self.graph, others, class, own)).collect();
                    }
                    for subst in substs {
                        let Some(fewer) = left.checked_sub(1) else {
                            self.stop(at, StopReason::MatchLimit(rule.name().into()));
                            return Ok(matches);
                        };
                        left = fewer;
                        match direction.production.admit(self.graph, class, &subst) {
                            Ok(_) => matches.push(Match { rewrite, class, subst }),
                            Err(Refusal::Exhausted) => return exhausted(rule),
                            Err(_) => {}
                        }
                    }
                }
            }
        }
        Ok(matches)
    }

    /// Tells whether the e-graph changed.
    fn apply(&mut self, at: usize, matches: Vec<Match<'_>>) -> Result<bool> {
        let (rule, mut changed) = (self.runners[at].rule, false);
        for Match { rewrite, class, subst } in matches {
            self.check_cancel()?;
            if let Some(culprit) = self.over_node_limit(at) {
                self.stop(at, StopReason::NodeLimit(culprit));
                break;
            }
            let (before, applied) = (self.graph.analysis.added, self.graph.analysis.applied);
            let pattern = rewrite.searcher.get_pattern_ast();
            let merged = !rewrite.applier.apply_one(self.graph, class, &subst, pattern, rewrite.name).is_empty();
            let (runner, added) = (&mut self.runners[at], self.graph.analysis.added - before);
            runner.stats.matches += self.graph.analysis.applied - applied;
            runner.stats.fired += usize::from(merged);
            runner.stats.new_nodes += added;
            self.value_nodes += if runner.stores { 0 } else { added };
            changed |= merged || added > 0;
            if let Some(fault) = &self.graph.analysis.fault {
                return broken(rule, fault);
            } else if self.graph.analysis.is_exhausted {
                return exhausted(rule);
            }
        }
        Ok(changed)
    }

    /// The rule to blame, if the one at `at` may add no more nodes. One that only merges always may.
    fn over_node_limit(&self, at: usize) -> Option<String> {
        let Runner { rule, stores, stats, .. } = &self.runners[at];
        let for_values = if *stores { NODES_PER_VALUE * (self.imported_nodes + self.value_nodes) } else { 0 };
        if stats.new_nodes == 0 {
            None
        } else if stats.new_nodes >= self.allowance.saturating_add(for_values) {
            Some(rule.name().into())
        } else {
            let shared = !stores && self.value_nodes >= self.allowance.saturating_mul(SHARED_NODES);
            shared.then(|| self.most(|stats| stats.new_nodes as f64))
        }
    }

    /// The name of the rule about values that has the most of `measure`.
    fn most(&self, measure: impl Fn(&RuleStats) -> f64) -> String {
        let all = self.runners.iter().filter(|runner| !runner.stores).map(|runner| &runner.stats);
        all.max_by(|a, b| measure(a).total_cmp(&measure(b))).map(|stats| stats.name.clone()).unwrap_or_default()
    }

    /// The first reason is kept, unless a later one names an author's rule: that may have fed the stock one.
    fn stop(&mut self, at: usize, reason: StopReason) {
        self.runners[at].stopped = true;
        let names_an_authors = |reason: &StopReason| {
            self.runners.iter().any(|runner| Some(runner.rule.name()) == reason.rule() && !runner.rule.is_stock())
        };
        if self.stop_reason == StopReason::Saturated
            || (names_an_authors(&reason) && !names_an_authors(&self.stop_reason))
        {
            self.stop_reason = reason;
        }
    }

    fn check_cancel(&self) -> Result<()> {
        if self.settings.cancel.load(Ordering::Relaxed) {
            bail!(Cancelled, "cancelled during saturation");
        }
        Ok(())
    }
}

/// The law of types or of pins that has been broken in a rebuilt e-graph, if any has.
pub(crate) fn broken_law(graph: &Graph) -> Option<String> {
    graph.analysis.fault.clone().or_else(|| sees_through_a_pin(graph).then(|| BROKEN_PIN.into()))
}

fn exhausted<T>(rule: &Rule) -> Result<T> {
    let (place, name) = (rule.place(), rule.name());
    bail!(Limit, "{place}: at one match, the rule `{name}` takes more than the limit of {MAX_STEPS} steps")
}

fn broken<T>(rule: &Rule, fault: &str) -> Result<T> {
    bail!(Rule, "{}: the rule `{}` is unsound: {fault}", rule.place(), rule.name())
}

/// Whether a pinned load is in the class of the value stored. The analysis misses this where that
/// value lies behind another pin.
fn sees_through_a_pin(graph: &Graph) -> bool {
    let mut loads = graph.classes().filter(|class| class.data.pinned);
    graph.analysis.has_pins
        && loads.any(|class| {
            let buffers = nodes_with(graph, class.id, Head::Load).map(|load| load.operands()[0]);
            let pinned = buffers.filter(|&buffer| graph[buffer].data.ty.options().is_some_and(|opts| !opts.removable));
            pinned
                .flat_map(|buffer| nodes_with(graph, buffer, Head::Bufferize))
                .any(|store| store.operands() == [class.id])
        })
}
