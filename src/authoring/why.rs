//! Why one rule did or did not change a program.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::miss::{self, Miss};
use super::study::{Part, Study};
use crate::rules::{FloatTier, Rule};
use crate::saturate::{ClassId, Space, StopReason};
use crate::select::Prepared;
use crate::{ErrorKind, Options, Program, Result, Saturated};

/// How many of the places where a rule lost are priced. Each takes a selection of its own.
const MAX_PRICED: usize = 4;
/// How many places are displayed.
const MAX_SHOWN: usize = 20;

/// What [`why`] found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Why {
    /// The version of the JSON form, [`FORMAT_VERSION`](super::FORMAT_VERSION).
    pub version: u32,
    /// The rule's name.
    pub rule: String,
    /// Its tier.
    pub tier: FloatTier,
    /// Why saturation ended.
    pub stop_reason: StopReason,
    /// Where it fired: first where the plan uses it, then where it lost.
    pub sites: Vec<Site>,
    /// If it fired nowhere, where it came nearest.
    pub miss: Option<Miss>,
    /// The cost of the plan.
    pub cost: f64,
    /// If it fired, the cost of the plan without it, unless that is over the memory limit.
    pub cost_without: Option<f64>,
}

/// A value at which a rule fired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Site {
    /// The value's name or number, its operator and its type.
    pub value: String,
    /// What came of it.
    pub outcome: Outcome,
}

/// What came of a rule's firing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The plan rests on it.
    Used,
    /// It offered an alias or a local buffer, and the plan takes up at least some such offers.
    Offered,
    /// The best plan that computes the value in the rule's way costs this much more. A negative
    /// amount means that the search did not try that plan.
    Lost(f64),
    /// The plan has the value in another way. The difference was not priced.
    NotChosen,
    /// The rule only found the form that the plan has without it.
    Redundant,
    /// The plan does not need the value at all.
    Unneeded,
}

/// A recipe that the plan does not use, and the site that it belongs to.
struct Loser {
    site: usize,
    region: usize,
    class: ClassId,
    recipe: usize,
}

/// Optimizes `program`, and tells where the rule called `name` fired and what came of that, or what stopped it.
///
/// ```
/// use eggja::import::{LoadOptions, text};
///
/// let program = text::parse("(input x i32 [64]) (output y (div x 3))", "third", &LoadOptions::default())?;
/// let why = eggja::authoring::why("div-by-constant", &program, &eggja::Options::default())?;
/// assert_eq!(why.miss.unwrap().reason, "the guard `(wide-float ?x)` refused");
/// # Ok::<(), eggja::Error>(())
/// ```
pub fn why(name: &str, program: &Program, options: &Options) -> Result<Why> {
    let rule = options.rules.get(name)?;
    let mut study = Study::new(program, options)?;
    let (parts, stop_reason) = (study.parts(options)?, study.saturated.stop_reason());
    let (mut sites, mut losers) = (Vec::new(), Vec::new());
    parts.iter().for_each(|part| find_sites(part, name, &mut sites, &mut losers));
    let miss = sites.is_empty().then(|| nearest_miss(rule, &parts, options, &stop_reason)).flatten();
    drop(parts);
    let mut priced = 0;
    for loser in &losers {
        if priced < MAX_PRICED
            && let Some(cost) = forced_cost(&mut study.saturated, loser, options)?
        {
            sites[loser.site].outcome = Outcome::Lost(cost - study.cost);
            priced += 1;
        }
    }
    sites.sort_by_key(|site: &Site| match site.outcome {
        Outcome::Used | Outcome::Offered => 0,
        Outcome::Lost(_) => 1,
        _ => 2,
    });
    let mut without = options.clone();
    without.rules.disable(name)?;
    let cost_without =
        if sites.is_empty() { None } else { fitting(Saturated::new(program, &without)?.cost(&without))? };
    let (version, tier) = (super::FORMAT_VERSION, rule.tier());
    Ok(Why { version, rule: name.into(), tier, stop_reason, sites, miss, cost: study.cost, cost_without })
}

/// The cost, unless no plan fits the memory limit.
fn fitting(cost: Result<f64>) -> Result<Option<f64>> {
    cost.map(Some).or_else(|error| if error.kind() == ErrorKind::Limit { Ok(None) } else { Err(error) })
}

fn find_sites(part: &Part<'_>, name: &str, sites: &mut Vec<Site>, losers: &mut Vec<Loser>) {
    let mut by_class = BTreeMap::<ClassId, Vec<usize>>::new();
    for (number, _) in part.proofs.steps.iter().enumerate().filter(|(_, step)| step.rule == name) {
        part.proofs.class_of(number).into_iter().for_each(|class| by_class.entry(class).or_default().push(number));
    }
    for (class, steps) in by_class {
        let chosen = part.proofs.chosen_recipe(&part.derivation, class);
        let recipes: Vec<usize> = steps.iter().filter_map(|&step| part.proofs.recipe_of(step)).collect();
        let other = recipes.iter().copied().find(|&recipe| Some(recipe) != chosen);
        let used = steps.iter().copied().find(|&step| part.derivation.used[step]);
        let outcome = match (chosen, other) {
            _ if used.is_some_and(|step| part.proofs.is_left_to_planning(step)) => Outcome::Offered,
            _ if used.is_some() => Outcome::Used,
            (None, _) => Outcome::Unneeded,
            (_, None) if !recipes.is_empty() => Outcome::Redundant,
            _ => {
                losers.extend(other.map(|recipe| Loser { site: sites.len(), region: part.number, class, recipe }));
                Outcome::NotChosen
            }
        };
        sites.push(Site { value: part.class(class), outcome });
    }
}

fn nearest_miss(rule: &Rule, parts: &[Part<'_>], options: &Options, stop_reason: &StopReason) -> Option<Miss> {
    let tier = rule.tier();
    let unhindered = if tier > options.float_tier {
        format!("it would fire, but its tier `{tier}` is off; `--float-tier {tier}` allows it")
    } else if *stop_reason != StopReason::Saturated {
        format!("it would fire, but saturation had stopped: {stop_reason}")
    } else {
        "it matches, but its two sides are the same there".into()
    };
    let tries = parts.iter().flat_map(|part| rule.directions().iter().map(move |way| (part, &*way.production)));
    let misses: Vec<_> = tries.map(|(part, production)| miss::nearest(part, production, &unhindered)).collect();
    misses.into_iter().rev().max_by_key(|(nearness, _)| *nearness).map(|(_, miss)| miss)
}

/// The cost of the best plan in which the loser is its class's only recipe, if there is such a plan.
fn forced_cost(saturated: &mut Saturated, loser: &Loser, options: &Options) -> Result<Option<f64>> {
    let mut space = saturated.regions[loser.region].space.clone();
    let class = &mut space.classes[loser.class.0];
    class.recipes = vec![class.recipes.swap_remove(loser.recipe)];
    space.sources.iter_mut().filter(|source| source.computed.0 == loser.class).for_each(|source| source.computed.1 = 0);
    if !can_be_written(&space) {
        return Ok(None);
    }
    let forced = Prepared::new(&saturated.function.regions[loser.region], space, options.profile()?.search)?;
    let free = std::mem::replace(&mut saturated.regions[loser.region], forced);
    let cost = saturated.cost(options);
    saturated.regions[loser.region] = free;
    fitting(cost)
}

/// Whether the recipes that the space calls the program's own have no cycle, as selection requires.
fn can_be_written(space: &Space) -> bool {
    let mut written = vec![None; space.classes.len()];
    space.sources.iter().for_each(|source| _ = written[source.computed.0.0].get_or_insert(source.computed.1));
    let mut problem = crate::extract::Problem::new();
    let ids: Vec<_> = space.classes.iter().map(|_| problem.add_class()).collect();
    for (at, class) in space.classes.iter().enumerate() {
        let recipes =
            class.recipes.iter().enumerate().filter(|(number, _)| written[at].is_none_or(|own| own == *number));
        recipes.for_each(|(_, recipe)| _ = problem.add_node(ids[at], 0.0, recipe.args.iter().map(|arg| ids[arg.0])));
        class
            .loads
            .iter()
            .for_each(|stored| _ = problem.add_node(ids[at], 0.0, [ids[space.buffers[stored.0].value.0]]));
    }
    space.sources.iter().for_each(|source| problem.add_root(ids[source.computed.0.0]));
    problem.solve(&crate::extract::Budget::default().work(0)).is_ok()
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({}) ", self.rule, self.tier)?;
        if self.sites.is_empty() {
            f.write_str("did not fire")?;
            return self.miss.iter().try_for_each(|Miss { value, reason, bindings }| {
                value.iter().try_for_each(|value| write!(f, ". The nearest miss is at {value}"))?;
                write!(f, ":\n  {reason}")?;
                bindings.iter().try_for_each(|(name, value)| write!(f, "\n    {name} = {value}"))
            });
        }
        write!(f, "fired at {}:", super::counted(self.sites.len(), "value"))?;
        let share = |difference: f64| 100.0 * difference / self.cost.max(f64::MIN_POSITIVE);
        for Site { value, outcome } in self.sites.iter().take(MAX_SHOWN) {
            write!(f, "\n  {value}: ")?;
            match *outcome {
                Outcome::Used => f.write_str("used in the result"),
                Outcome::Offered => f.write_str("offered to planning, which took up offers of this kind"),
                Outcome::Lost(0.0) => f.write_str("lost on cost by 0, in a tie"),
                Outcome::Lost(by) if by > 0.0 => write!(f, "lost on cost by {by:.1} ({:.2}%)", share(by)),
                Outcome::Lost(by) => {
                    write!(f, "not tried by the search; it would save {:.1} ({:.2}%)", -by, share(-by))
                }
                Outcome::NotChosen => f.write_str("offered, but not chosen"),
                Outcome::Redundant => f.write_str("found the form that the result has anyway"),
                Outcome::Unneeded => f.write_str("the result does not need this value"),
            }?;
        }
        if self.sites.len() > MAX_SHOWN {
            write!(f, "\n  and {} more", self.sites.len() - MAX_SHOWN)?;
        }
        if self.stop_reason.rule() == Some(&self.rule) {
            write!(f, "\nIt was stopped early: {}.", self.stop_reason)?;
        }
        match self.cost_without {
            Some(other) => {
                write!(
                    f,
                    "\nThe plan costs {:.1}; without the rule, {other:.1} ({:+.2}%).",
                    self.cost,
                    share(other - self.cost)
                )
            }
            None => write!(f, "\nThe plan costs {:.1}; without the rule, none fits the memory limit.", self.cost),
        }
    }
}
