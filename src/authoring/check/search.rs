//! Looking for a counterexample to one direction of a rule, and shrinking it.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::instance::{Instance, Instances};
use super::judge::{Verdict, judge};
use super::sides::{Data, Sides};
use super::tape::{self, Tape};
use super::values::{self, Mix};
use super::{Counterexample, Failure, examples};
use crate::authoring::miss::matches;
use crate::ir::{Op, Tensor};
use crate::rules::lang::Type;
use crate::rules::rewrite::Direction;
use crate::rules::value::Val;
use crate::rules::{FloatTier, Rule};

/// How many draws are allowed for each instance wanted.
const DRAWS_PER_INSTANCE: usize = 50;
/// How many instances are tried where only large ones pass the guards.
const LARGE_INSTANCES: usize = 12;
/// How many times over an instance from an example gets the usual trials.
const EXAMPLE_ROUNDS: usize = 2;
/// How many simpler instances shrinking tries, and how many elements it simplifies.
const SHRINK_STEPS: usize = 2000;

pub(super) struct Search<'a> {
    direction: &'a Direction,
    instances: Instances<'a>,
    tier: FloatTier,
    rng: Rng,
}

/// An instance on which the rule is wrong.
struct Witness {
    instance: Instance,
    sides: Sides,
    data: Data,
    reason: String,
}

impl<'a> Search<'a> {
    pub fn new(direction: &'a Direction, tier: FloatTier, seed: u64) -> Self {
        Self { direction, instances: Instances::new(&direction.production), tier, rng: Rng::with_seed(seed) }
    }

    /// Tries `wanted` instances, and counts in `held` those on which the rule holds.
    pub fn run(&mut self, rule: &Rule, wanted: usize, held: &mut usize) -> Result<(), Failure> {
        let mut refusals = BTreeMap::<String, usize>::new();
        for (large, enough) in [(false, wanted), (true, wanted.min(LARGE_INSTANCES))] {
            self.instances.large = large;
            let mut tapes: Vec<Vec<usize>> = Vec::new();
            for _ in 0..wanted.saturating_mul(DRAWS_PER_INSTANCE) {
                // Varying is much the cheaper way past a guard, but fresh draws keep the instances diverse.
                let tape = match self.rng.choice(&tapes).filter(|_| self.rng.u8(..3) == 0) {
                    Some(choices) => Tape::varied(choices, &mut self.rng),
                    None => Tape::random(&mut self.rng),
                };
                match self.instances.draw(tape).map(|instance| self.examine(instance, 1)) {
                    Ok(Err(witness)) => {
                        let shrunk = self.shrink(*witness);
                        return Err(Failure::Counterexample(self.describe(&shrunk)));
                    }
                    Ok(Ok(Some(choices))) => {
                        tapes.push(choices);
                        *held += 1;
                    }
                    Ok(Ok(None)) => *refusals.entry("its left side never had a finite value".into()).or_default() += 1,
                    Err(Some(refusal)) if tapes.is_empty() && refusal.is_the_rules_own() => {
                        *refusals.entry(self.direction.production.explain(&refusal)).or_default() += 1;
                    }
                    Err(_) => {}
                }
                if tapes.len() >= enough {
                    break;
                }
            }
            if !tapes.is_empty() {
                return Ok(());
            }
        }
        if self.try_examples(rule, held)? {
            return Ok(());
        }
        let mut commonest: Vec<(String, usize)> = refusals.into_iter().collect();
        commonest.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let reasons: Vec<String> = commonest.into_iter().take(3).map(|(reason, _)| reason).collect();
        let reasons = Some(reasons.join("; or ")).filter(|reasons| !reasons.is_empty());
        Err(Failure::NoInstance(reasons.unwrap_or("nothing well-typed, and not constant, matched its pattern".into())))
    }

    /// For guards too particular to be met by chance: tries the matches in the rule's own examples, on
    /// new data. Tells whether the rule held on any.
    fn try_examples(&mut self, rule: &Rule, held: &mut usize) -> Result<bool, Failure> {
        let (production, before) = (&self.direction.production, *held);
        for example in examples::saturated_without(rule) {
            let found = matches(example.graph(), &production.left, production.sort());
            let copies = found.iter().filter_map(|(_, subst)| self.instances.like(example.graph(), subst));
            for instance in copies.take(LARGE_INSTANCES).collect::<Vec<_>>() {
                match self.examine(instance, EXAMPLE_ROUNDS) {
                    Ok(outcome) => *held += usize::from(outcome.is_some()),
                    Err(witness) => {
                        let shrunk = self.shrink(*witness);
                        return Err(Failure::Counterexample(self.describe(&shrunk)));
                    }
                }
            }
        }
        Ok(*held > before)
    }

    /// The instance's tape, if some trial showed that the rule holds on it and none that it does not.
    fn examine(&mut self, instance: Instance, rounds: usize) -> Result<Option<Vec<usize>>, Box<Witness>> {
        let Some(sides) = Sides::new(&instance) else { return Ok(None) };
        let (law, mut held) = (self.broken_law(&instance), false);
        for mix in Mix::TRIALS.into_iter().cycle().take(rounds * Mix::TRIALS.len()) {
            let steps = sides.steps.iter();
            let data: Data =
                steps.map(|step| step.is_data().then(|| mix.tensor(&step.ty, &mut self.rng).ok())?).collect();
            match law.clone().map_or_else(|| judge(&sides, self.tier, &data), Verdict::Broken) {
                Verdict::Holds => held = true,
                Verdict::Silent => {}
                Verdict::Broken(reason) => return Err(Witness { instance, sides, data, reason }.into()),
            }
        }
        Ok(held.then_some(instance.choices))
    }

    /// What saturation would say of the rule here, if it changes a type or breaks a pin.
    fn broken_law(&self, Instance { graph, root, subst, right, .. }: &Instance) -> Option<String> {
        let stores = graph.classes().map(|class| &class.data.ty).chain(&right.types).any(|ty| ty.options().is_some());
        if !stores && right.types.last() == Some(&graph[*root].data.ty) {
            return None;
        }
        let (mut graph, rewrite) = (graph.clone(), self.direction.rewrites.first()?);
        rewrite.applier.apply_one(&mut graph, *root, subst, None, rewrite.name);
        graph.rebuild();
        crate::saturate::broken_law(&graph)
    }

    fn shrink(&mut self, mut best: Witness) -> Witness {
        let (mut at, mut steps) = (0, 0);
        while at < best.instance.choices.len() && steps < SHRINK_STEPS {
            let measure = |sides: &Sides, instance: &Instance| (sides.size(), instance.choices.clone());
            let (bound, options) = (measure(&best.sides, &best.instance), tape::simpler(&best.instance.choices, at));
            steps += options.len();
            let found = options.into_iter().find_map(|choices| {
                let instance = self.instances.draw(Tape::replay(choices)).ok()?;
                let is_simpler = measure(&Sides::new(&instance)?, &instance) < bound;
                is_simpler.then(|| self.examine(instance, if self.instances.large { 1 } else { 8 }).err())?
            });
            at = if found.is_some() { 0 } else { at + 1 };
            best = found.map_or(best, |witness| *witness);
        }
        self.shrink_data(&mut best);
        best
    }

    fn shrink_data(&self, witness: &mut Witness) {
        let lawless = self.broken_law(&witness.instance).is_some();
        let counts = witness.data.iter().map(|tensor| tensor.as_ref().map_or(0, |tensor| tensor.ty().elements()));
        let places: Vec<_> =
            counts.enumerate().flat_map(|(step, count)| (0..count).map(move |at| (step, at))).collect();
        for (step, at) in places.into_iter().filter(|_| witness.sides.size() < SHRINK_STEPS) {
            let Some(tensor) = witness.data[step].clone() else { continue };
            for value in values::simpler(tensor.at(at)) {
                let mut data = witness.data.clone();
                data[step] = Tensor::from_fn(tensor.ty().clone(), |i| if i == at { value } else { tensor.at(i) }).ok();
                let verdict = if lawless {
                    Verdict::Broken(witness.reason.clone())
                } else {
                    judge(&witness.sides, self.tier, &data)
                };
                if let Verdict::Broken(reason) = verdict {
                    (witness.data, witness.reason) = (data, reason);
                    break;
                }
            }
        }
    }

    fn describe(&self, Witness { instance, sides, data, reason }: &Witness) -> Counterexample {
        let graph = &instance.graph;
        let mut values: Vec<Tensor> = Vec::new();
        // The values before a step that fails are still worth showing.
        let _ = sides.run_with(data, |_, step, args| {
            values.push(step.value(args)?);
            Ok(values[values.len() - 1].clone())
        });
        let shown = |step: usize| values.get(step).map_or("an error".into(), |value| format!("{value:?}"));
        let production = &self.direction.production;
        let bound = production.admit(graph, instance.root, &instance.subst).unwrap_or_default();
        let named = production.variables.iter().zip(bound).skip(1).filter(|(variable, _)| !variable.name.is_empty());
        let bindings = named.filter_map(|(variable, value)| {
            let class = match value? {
                Val::Class(class) => class,
                Val::Number(number) => return Some((variable.name.clone(), number.to_string())),
                other => return Some((variable.name.clone(), other.to_attr()?.to_string())),
            };
            let step = sides.step_of(graph, class)?;
            let note = match (&graph[class].data.ty, &sides.steps[step].op) {
                (buffer @ Type::Buffer(..), _) => format!(", in {buffer}"),
                _ if graph[class].data.pinned => ", pinned".into(),
                (_, Op::Input(..)) => String::new(),
                (_, op) => format!(", from `{}`", op.name()),
            };
            Some((variable.name.clone(), shown(step) + &note))
        });
        let (left, right) = (shown(sides.left), shown(sides.right));
        Counterexample { reason: reason.clone(), bindings: bindings.collect(), left, right }
    }
}
