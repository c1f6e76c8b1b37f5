//! Looking for a counterexample to one direction of a rule by testing, and shrinking it.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::instance::{Instance, Instances};
use super::judge::{Ruling, judge};
use super::propose::Size;
use super::sides::{Data, Sides};
use super::tape::{self, Tape};
use super::values::Mix;
use super::witness::{Witness, broken_law};
use crate::authoring::miss::whole_matches;
use crate::ir::DType;
use crate::rules::FloatTier;
use crate::rules::lang::Head;
use crate::rules::rewrite::{Direction, Refusal};
use crate::rules::term::Term;
use crate::saturate::Saturation;

/// How many draws are allowed for each instance wanted.
const DRAWS_PER_INSTANCE: usize = 50;
/// For how many instances those draws are allowed, at most, where the rule has examples.
const PATIENCE_WITH_EXAMPLES: usize = 300;
/// How many instances are tried where only large ones pass the guards, and of one example.
const LARGE_INSTANCES: usize = 12;
/// How many times over a simpler instance gets the usual trials, if it is small.
const SHRINK_ROUNDS: usize = 8;
/// How many simpler instances shrinking tries, and how many elements it may compute.
const SHRINK_STEPS: usize = 2000;
const SHRINK_WORK: usize = 10_000_000;

/// An extent that instances are stretched to, and how many of them.
struct Stretch {
    extent: usize,
    instances: usize,
    /// How many if the rule casts, and so may lose what a narrow type cannot count.
    casting: usize,
}

/// Just past what 8 bits, an `f16` and 16 bits can count.
const STRETCHES: [Stretch; 3] = [
    Stretch { extent: 257, instances: 8, casting: 48 },
    Stretch { extent: 2049, instances: 2, casting: 24 },
    Stretch { extent: 65_537, instances: 1, casting: 16 },
];
/// Past what an `f32` can count, and enough bytes to overflow a sum of 32 bits. It takes seconds, so it is
/// only for a fold of 32 bits that stands in for one of another type.
const HUGE: Stretch = Stretch { extent: (1 << 24) + 1, instances: 0, casting: 1 };
/// How many instances get each extent next to one that the rule names, and the greatest such extent.
const MENTIONED_INSTANCES: usize = 3;
const MAX_MENTIONED_EXTENT: usize = 1 << 21;

/// Functions that common pointwise rules call, and through which no extent can matter.
const SHAPE_BLIND: [&str; 16] = [
    "and",
    "or",
    "not",
    "=",
    "!=",
    "one-of",
    "/",
    "dtype",
    "float",
    "wide-float",
    "integer",
    "lossless",
    "value",
    "normal",
    "finite",
    "power-of-two",
];

pub(super) struct Search<'a> {
    direction: &'a Direction,
    instances: Instances<'a>,
    tier: FloatTier,
    rng: Rng,
    /// On how many instances the rule has held.
    pub held: usize,
    /// The tapes of those that were drawn, by the dtypes in them.
    tapes: BTreeMap<Vec<DType>, Vec<Vec<usize>>>,
    refusals: BTreeMap<String, usize>,
    /// How many elements the trials have computed.
    work: usize,
}

type Found<T> = Result<T, Box<Witness>>;

impl<'a> Search<'a> {
    pub fn new(direction: &'a Direction, tier: FloatTier, seed: u64) -> Self {
        let (instances, rng) = (Instances::new(&direction.production), Rng::with_seed(seed));
        Self { direction, instances, tier, rng, held: 0, tapes: BTreeMap::new(), refusals: BTreeMap::new(), work: 0 }
    }

    /// Tries `wanted` drawn instances, then the matches in the rule's `examples`, and then long axes.
    pub fn run(&mut self, wanted: usize, examples: &[Saturation]) -> Found<()> {
        // Examples make up for what drawing is slow to find.
        let patience = if examples.is_empty() { wanted } else { wanted.min(PATIENCE_WITH_EXAMPLES) };
        let mut drawn = self.draw(Size::Small, wanted, patience);
        if drawn.is_ok() && self.held == 0 {
            drawn = self.draw(Size::Large, wanted.min(LARGE_INSTANCES), patience);
        }
        drawn.map_err(|witness| self.shrink(*witness))?;
        self.try_examples(examples)?;
        if self.instances.size == Size::Small && self.depends_on_extents() {
            self.stretch_all().map_err(|witness| self.shrink(*witness))?;
        }
        Ok(())
    }

    /// Why the rule fired on nothing.
    pub fn refusals(&self) -> String {
        let mut commonest: Vec<(&String, &usize)> = self.refusals.iter().collect();
        commonest.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let reasons: Vec<&str> = commonest.into_iter().take(3).map(|(reason, _)| &reason[..]).collect();
        match reasons[..] {
            [] => "nothing well-typed, and not constant, matched its pattern".into(),
            _ => reasons.join("; or "),
        }
    }

    /// Draws until the rule has held on `enough` instances, for as long as `patience` of them may take.
    fn draw(&mut self, size: Size, enough: usize, patience: usize) -> Found<()> {
        self.instances.size = size;
        let mut tapes: Vec<Vec<usize>> = Vec::new();
        for _ in 0..patience.saturating_mul(DRAWS_PER_INSTANCE) {
            // Varying is much the cheaper way past a guard, but fresh draws keep the instances diverse.
            let tape = match self.rng.choice(&tapes).filter(|_| self.rng.u8(..3) == 0) {
                Some(choices) => Tape::varied(choices, &mut self.rng),
                None => Tape::random(&mut self.rng),
            };
            match self.instances.draw(tape) {
                Ok(instance) => match self.examine(instance, &Mix::TRIALS)? {
                    Some((instance, sides)) => {
                        self.tapes.entry(sides.dtypes()).or_default().push(instance.choices.clone());
                        tapes.push(instance.choices);
                    }
                    None => *self.refusals.entry("its left side never had a finite value".into()).or_default() += 1,
                },
                Err(Some(Refusal::Exhausted)) => {
                    self.refusals = [(self.direction.production.explain(&Refusal::Exhausted), usize::MAX)].into();
                    break;
                }
                Err(Some(refusal)) if tapes.is_empty() && refusal.is_the_rules_own() => {
                    *self.refusals.entry(self.direction.production.explain(&refusal)).or_default() += 1;
                }
                Err(_) => {}
            }
            if tapes.len() >= enough {
                break;
            }
        }
        Ok(())
    }

    /// Tries the matches in the rule's own examples, on new data.
    fn try_examples(&mut self, examples: &[Saturation]) -> Found<()> {
        let production = &self.direction.production;
        for example in examples {
            let found = whole_matches(example.graph(), production);
            let copies = found.iter().filter_map(|(_, subst)| self.instances.like(example.graph(), subst));
            for instance in copies.take(LARGE_INSTANCES).collect::<Vec<_>>() {
                self.examine(instance, &[&Mix::LONG_TRIALS[..], &Mix::TRIALS].concat())?;
            }
        }
        Ok(())
    }

    fn has_head(&self, test: impl Fn(Head) -> bool) -> bool {
        self.direction.production.left.any_head(&test) || self.direction.production.builds(test)
    }

    /// Whether the rule does more than compute each element from the same one of its operands.
    fn depends_on_extents(&self) -> bool {
        let mut calls = self.direction.production.expressions().flat_map(Term::parts);
        self.has_head(|head| !head.is_pointwise())
            || calls
                .any(|part| matches!(part, Term::Call(function, _) if !SHAPE_BLIND.contains(&function.builtin_name())))
    }

    fn stretch_all(&mut self) -> Found<()> {
        let (casts, folds) = (self.has_head(|head| head == Head::Cast), self.has_head(Head::is_fold));
        let mentioned = self.instances.mentions.extents().filter(|&extent| extent <= MAX_MENTIONED_EXTENT);
        let mut plan: Vec<(usize, usize)> = mentioned.map(|extent| (extent, MENTIONED_INSTANCES)).collect();
        for Stretch { extent, instances, casting } in STRETCHES.iter().chain([&HUGE]) {
            plan.push((*extent, if casts && folds { *casting } else { *instances }));
        }
        plan.sort_unstable();
        plan.into_iter().try_for_each(|(extent, count)| self.stretch(extent, count))
    }

    /// Tries `count` instances that differ from earlier ones in having axes of this extent. The sets of
    /// dtypes take turns.
    fn stretch(&mut self, extent: usize, count: usize) -> Found<()> {
        let mut kinds: Vec<Vec<DType>> = self.tapes.keys().cloned().collect();
        self.rng.shuffle(&mut kinds);
        let (mut tried, mixes) = (0, if extent == HUGE.extent { &Mix::LONG_TRIALS[..2] } else { &Mix::LONG_TRIALS });
        for kind in kinds.iter().cycle().take(count.max(kinds.len())) {
            if tried == count {
                break;
            }
            for _ in 0..DRAWS_PER_INSTANCE {
                self.instances.size = Size::Stretched { extent, which: self.rng.u8(..) & self.rng.u8(..) };
                let choices = self.rng.choice(&self.tapes[kind]).cloned().unwrap_or_default();
                let Ok(instance) = self.instances.draw(Tape::replay(choices)) else { continue };
                let Some(sides) = Sides::new(&instance).filter(|sides| sides.is_stretched_to(extent)) else { continue };
                if extent < HUGE.extent || sides.has_narrowed_fold() {
                    self.examine(instance, mixes)?;
                    tried += 1;
                }
                break;
            }
        }
        Ok(())
    }

    /// The instance, if some trial showed that the rule holds on it and none that it does not.
    fn examine(&mut self, instance: Instance, mixes: &[Mix]) -> Found<Option<(Instance, Sides)>> {
        let Some(sides) = Sides::new(&instance) else { return Ok(None) };
        let (law, mut held) = (broken_law(self.direction, &instance), false);
        for mix in mixes {
            let mentioned = &self.instances.mentions.numbers;
            let steps = sides.steps.iter();
            let data: Data = steps
                .map(|step| {
                    step.is_data().then(|| step.confined(mix.tensor(&step.ty, mentioned, &mut self.rng).ok()?))?
                })
                .collect();
            self.work += sides.size();
            match law.clone().map_or_else(|| judge(&sides, self.tier, &data), Ruling::Broken) {
                Ruling::Holds => held = true,
                Ruling::Silent => {}
                Ruling::Broken(reason) => return Err(Witness { instance, sides, data, reason }.into()),
            }
        }
        self.held += usize::from(held);
        Ok(held.then_some((instance, sides)))
    }

    fn shrink(&mut self, mut best: Witness) -> Box<Witness> {
        let mixes = match self.instances.size {
            Size::Small => Mix::TRIALS.repeat(SHRINK_ROUNDS),
            Size::Large => Mix::TRIALS.into(),
            Size::Stretched { .. } => Mix::LONG_TRIALS.into(),
        };
        let (mut at, mut steps, held) = (0, 0, self.held);
        self.work = 0;
        while at < best.instance.choices.len() && steps < SHRINK_STEPS {
            let measure = |sides: &Sides, instance: &Instance| (sides.size(), instance.choices.clone());
            let (bound, options) = (measure(&best.sides, &best.instance), tape::simpler(&best.instance.choices, at));
            steps += options.len();
            let found = options.into_iter().find_map(|choices| {
                let instance = self.instances.draw(Tape::replay(choices)).ok()?;
                let simpler = measure(&Sides::new(&instance)?, &instance);
                let affordable = self.work + simpler.0 <= SHRINK_WORK;
                (simpler < bound && affordable).then(|| self.examine(instance, &mixes).err())?
            });
            at = if found.is_some() { 0 } else { at + 1 };
            best = found.map_or(best, |witness| *witness);
        }
        self.held = held;
        best.into()
    }
}
