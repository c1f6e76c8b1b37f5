//! Rewrites: the small changes to a term that search tries.
//!
//! A rewrite gives one needed class, its *origin*, another way. That way may use classes which the term does not
//! need, so the rewrite gives those ways too: the cheapest by estimate, and then each near miss. Last, other needed
//! classes that could use the new ones become origins as well, as when three projections are cut from one product.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::estimate::{Estimate, Estimates};
use super::ways::{Changes, Way};
use super::{Prepared, Term};
use crate::saturate::ClassId;

/// How often the costs of the new classes are gone over. One pass settles all but those on a cycle or a long detour.
const MAX_PASSES: usize = 8;

/// The operations that a rewrite adds to a term, or those that it removes.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub classes: Vec<ClassId>,
    pub total: Estimate,
    /// The size of each fold among them, in rising order.
    pub folds: SmallVec<[f64; 2]>,
}

#[derive(Clone, Debug)]
pub(super) struct Rewrite {
    /// By rising class.
    pub changes: Vec<(ClassId, Way)>,
    pub added: Tally,
    pub removed: Tally,
}

impl Rewrite {
    /// What it saves by estimate.
    pub fn saving(&self) -> f64 {
        self.removed.total.cost - self.added.total.cost
    }
}

/// Finds the rewrites of one term.
pub(super) struct Rewriter<'a> {
    region: &'a Prepared,
    term: &'a Term,
    estimates: &'a Estimates,
    /// How often the term and the outputs use each class.
    uses: Vec<i32>,
    /// For each class that the term does not need, the ways of needed classes that use it.
    users: FxHashMap<ClassId, Vec<(ClassId, Way)>>,
}

/// The classes that one way of an origin can reach, each with its least cost and the way that has it.
type Window = IndexMap<ClassId, (f64, Option<Way>), FxBuildHasher>;

impl<'a> Rewriter<'a> {
    pub fn new(region: &'a Prepared, term: &'a Term, estimates: &'a Estimates) -> Self {
        let mut uses: Vec<i32> = region.is_output.iter().map(|&is_output| is_output.into()).collect();
        let mut users: FxHashMap<ClassId, Vec<(ClassId, Way)>> = FxHashMap::default();
        for &class in &term.needed {
            term.ways[class.0].args(&region.space, class).iter().for_each(|arg| uses[arg.0] += 1);
            for way in &region.ways[class.0] {
                for &arg in way.args(&region.space, class).iter().filter(|arg| !term.is_needed[arg.0]) {
                    users.entry(arg).or_default().push((class, *way));
                }
            }
        }
        Self { region, term, estimates, uses, users }
    }

    /// The rewrites that start at `origin`.
    pub fn rewrites(&self, origin: ClassId) -> Vec<Rewrite> {
        let (freed, mut rewrites) = (self.freed(origin), Vec::new());
        let others = self.region.ways[origin.0].iter().filter(|&&way| way != self.term.ways[origin.0]);
        for &way in others.take(self.region.limits.rewritten_ways) {
            let window = self.window(origin, way, &freed, &Changes::default());
            let Some(changes) = self.complete(&window, &[(origin, way)], Changes::default()) else { continue };
            let Some(best) = self.rewrite(&changes) else { continue };
            for miss in self.near_misses(&window, &best) {
                let changes = self.complete(&window, &[(origin, way), miss], Changes::default());
                rewrites.extend(changes.and_then(|changes| self.rewrite(&changes)));
            }
            rewrites.extend(self.with_followers(&best));
            rewrites.push(best);
        }
        rewrites
    }

    fn estimate(&self, class: ClassId, way: Way) -> Estimate {
        self.estimates.of(self.region, class, way)
    }

    /// The nearest classes that only `origin` needs, each with what it would cost to keep it.
    fn freed(&self, origin: ClassId) -> FxHashMap<ClassId, f64> {
        let args = |class: ClassId| self.term.ways[class.0].args(&self.region.space, class);
        let (mut order, mut lost, mut next) = (vec![origin], FxHashMap::<ClassId, i32>::default(), 0);
        while next < order.len().min(self.region.limits.rewrite_reach / 4) {
            for &arg in args(order[next]) {
                let count = lost.entry(arg).or_default();
                *count += 1;
                if *count == self.uses[arg.0] {
                    order.push(arg);
                }
            }
            next += 1;
        }
        let mut costs = FxHashMap::default();
        for &class in order[1..].iter().rev() {
            let share = |arg: &ClassId| costs.get(arg).map_or(0.0, |cost| cost / f64::from(self.uses[arg.0]));
            let cost = self.estimate(class, self.term.ways[class.0]).cost + args(class).iter().map(share).sum::<f64>();
            costs.insert(class, cost);
        }
        costs
    }

    /// The window of `way`. Classes that the term needs anyway, or that `known` has, cost nothing.
    fn window(&self, origin: ClassId, way: Way, freed: &FxHashMap<ClassId, f64>, known: &Changes) -> Window {
        let (space, mut window) = (&self.region.space, Window::default());
        let is_new = |class: ClassId| !self.term.is_needed[class.0] && !known.contains_key(&class);
        let enter = |window: &mut Window, class: ClassId| {
            window.entry(class).or_insert_with(|| {
                let is_usable = !is_new(class) && (known.contains_key(&class) || !self.may_need(class, origin));
                (if is_usable { freed.get(&class).copied().unwrap_or(0.0) } else { f64::INFINITY }, None)
            });
        };
        way.args(space, origin).iter().for_each(|&arg| enter(&mut window, arg));
        let (mut new, mut next) = (Vec::new(), 0);
        while let Some((&class, _)) = window.get_index(next).filter(|_| new.len() < self.region.limits.rewrite_reach) {
            if is_new(class) {
                let args = self.region.ways[class.0].iter().flat_map(|way| way.args(space, class));
                args.for_each(|&arg| enter(&mut window, arg));
                new.push(class);
            }
            next += 1;
        }
        for _ in 0..MAX_PASSES {
            let mut changed = false;
            for &class in new.iter().rev() {
                for &way in &self.region.ways[class.0] {
                    let cost = self.cost_in(&window, class, way);
                    if cost < window[&class].0 {
                        window[&class] = (cost, Some(way));
                        changed = true;
                    }
                }
            }
            if !changed {
                break;
            }
        }
        window
    }

    /// The cost of `way` and its operands. It is above each operand's, so the cheapest ways close no cycle.
    fn cost_in(&self, window: &Window, class: ClassId, way: Way) -> f64 {
        let operands =
            way.args(&self.region.space, class).iter().map(|arg| window.get(arg).map_or(f64::INFINITY, |own| own.0));
        let cost = self.estimate(class, way).cost + operands.sum::<f64>();
        cost + (cost * 1e-9).max(1e-9)
    }

    /// Whether the term computes `class` from `origin`, or it would take too long to tell.
    fn may_need(&self, class: ClassId, origin: ClassId) -> bool {
        let (mut seen, mut next) = (SmallVec::<[ClassId; 16]>::from_slice(&[class]), 0);
        while let Some(&class) = seen.get(next) {
            if class == origin || next > self.region.limits.rewrite_reach / 4 {
                return true;
            }
            for arg in self.term.ways[class.0].args(&self.region.space, class) {
                if self.term.ranks[arg.0] >= self.term.ranks[origin.0] && !seen.contains(arg) {
                    seen.push(*arg);
                }
            }
            next += 1;
        }
        false
    }

    /// `changes` with the `forced` ways, the first of which is an origin's, and the window's for what those use.
    fn complete(&self, window: &Window, forced: &[(ClassId, Way)], mut changes: Changes) -> Option<Changes> {
        let mut todo = vec![forced[0].0];
        while let Some(class) = todo.pop() {
            let way = match forced.iter().find(|(own, _)| *own == class) {
                _ if changes.contains_key(&class) => continue,
                Some(&(_, way)) => way,
                None => match *window.get(&class)? {
                    (_, Some(way)) => way,
                    (cost, None) if cost.is_finite() => continue,
                    _ => return None,
                },
            };
            changes.insert(class, way);
            todo.extend(way.args(&self.region.space, class));
        }
        Some(changes)
    }

    /// Other ways for the new classes of `best`, by how little more they cost.
    fn near_misses(&self, window: &Window, best: &Rewrite) -> Vec<(ClassId, Way)> {
        let mut misses = Vec::new();
        for &(class, taken) in best.changes.iter().filter(|(class, _)| !self.term.is_needed[class.0]) {
            for &way in self.region.ways[class.0].iter().filter(|&&way| way != taken) {
                let extra = self.cost_in(window, class, way) - window[&class].0;
                if extra.is_finite() {
                    misses.push((extra, class, way));
                }
            }
        }
        misses.sort_by(|a, b| a.0.total_cmp(&b.0));
        misses.into_iter().take(self.region.limits.near_misses).map(|(_, class, way)| (class, way)).collect()
    }

    /// `rewrite` with each needed class that gains by using one of its new classes, if any does.
    fn with_followers(&self, rewrite: &Rewrite) -> Option<Rewrite> {
        let followers = rewrite.changes.iter().filter_map(|(class, _)| self.users.get(class)).flatten();
        let mut joint: Option<Rewrite> = None;
        for &(follower, way) in followers.take(self.region.limits.followers) {
            let so_far = joint.as_ref().unwrap_or(rewrite);
            if so_far.changes.iter().any(|&(class, _)| class == follower) {
                continue;
            }
            let known: Changes = so_far.changes.iter().copied().collect();
            let window = self.window(follower, way, &self.freed(follower), &known);
            let larger = self.complete(&window, &[(follower, way)], known).and_then(|changes| self.rewrite(&changes));
            if larger.as_ref().is_some_and(|larger| larger.saving() > so_far.saving()) {
                joint = larger;
            }
        }
        joint
    }

    /// The rewrite that makes `changes`, unless they close a cycle.
    fn rewrite(&self, changes: &Changes) -> Option<Rewrite> {
        let space = &self.region.space;
        let mut sorted: Vec<(ClassId, Way)> = changes.iter().map(|(&class, &way)| (class, way)).collect();
        sorted.sort_unstable();
        let origins: Vec<ClassId> = sorted.iter().map(|own| own.0).filter(|own| self.term.is_needed[own.0]).collect();
        if !self.is_acyclic(changes, &origins) {
            return None;
        }
        let mut uses = FxHashMap::<ClassId, i32>::default();
        // Counts the `ways` as gained or lost, and each class whose first use comes or whose last use goes.
        let mut tally = |mut ways: Vec<(ClassId, Way)>, step: i32| {
            let (mut tally, mut next) = (Tally::default(), 0);
            while let Some(&(class, way)) = ways.get(next).filter(|_| next < 4 * self.region.limits.rewrite_reach) {
                let estimate = self.estimate(class, way);
                tally.classes.push(class);
                tally.total += estimate;
                if way.recipe(space, class).is_some_and(|recipe| recipe.op.is_fold()) {
                    tally.folds.push(estimate.size);
                }
                for &arg in way.args(space, class) {
                    let count = uses.entry(arg).or_insert(self.uses[arg.0]);
                    *count += step;
                    if *count == step.max(0) {
                        ways.push((arg, changes.get(&arg).copied().unwrap_or(self.term.ways[arg.0])));
                    }
                }
                next += 1;
            }
            tally.folds.sort_by(f64::total_cmp);
            tally
        };
        let added = tally(origins.iter().map(|class| (*class, changes[class])).collect(), 1);
        let removed = tally(origins.iter().map(|class| (*class, self.term.ways[class.0])).collect(), -1);
        Some(Rewrite { changes: sorted, added, removed })
    }

    /// Whether the term with `changes` is sure to have no cycle. Any would pass through one of `origins`.
    fn is_acyclic(&self, changes: &Changes, origins: &[ClassId]) -> bool {
        let lowest = origins.iter().map(|origin| self.term.ranks[origin.0]).min().unwrap_or(0);
        // Each class that was entered, and whether it was left again.
        let mut left = FxHashMap::<ClassId, bool>::default();
        let mut todo: Vec<(ClassId, bool)> = origins.iter().map(|&origin| (origin, false)).collect();
        while let Some((class, is_leaving)) = todo.pop() {
            match (left.get(&class), changes.get(&class)) {
                _ if is_leaving => _ = left.insert(class, true),
                (Some(true), _) => {}
                (Some(false), _) => return false,
                (None, None) if self.term.ranks[class.0] < lowest => {}
                _ if left.len() > 4 * self.region.limits.rewrite_reach => return false,
                (None, changed) => {
                    left.insert(class, false);
                    todo.push((class, true));
                    let way = changed.unwrap_or(&self.term.ways[class.0]);
                    todo.extend(way.args(&self.region.space, class).iter().map(|&arg| (arg, false)));
                }
            }
        }
        true
    }
}
