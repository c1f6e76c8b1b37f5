//! Dynamic programming over a frontier: exact in linear time where few classes are open at once.
//!
//! Classes are decided parents first. All that the decisions so far mean for the rest is which undecided classes they
//! need, so that set is the state. Where the states outnumber the width, or the graph is too tangled, an upper pass
//! gives up selections and yields a valid one, and a lower pass gives up needs and yields a lower bound.
//!
//! A small cycle is unrolled: its classes are visited in several laps, and a needed one may wait for a later lap. A
//! class built in two laps keeps the later node, which costs no more and leaves no cycle.

use super::budget::Meter;
use super::graph::{Graph, Lists, NONE};
use super::greedy::Greedy;
use super::layer::{Layer, Side, State};
use super::order::narrow_order;

/// A strongly connected component is unrolled if it has at most this many classes and takes at most this many laps.
const MAX_UNROLLED_CLASSES: usize = 64;
const MAX_LAPS: usize = 8;
/// The range of a pass's width, which follows the steps that it has left for each visit.
const MIN_WIDTH: u64 = 12;
const MAX_WIDTH: u64 = 1 << 17;
/// The steps allowed for each state in choosing a width. Fewer than one takes, as most layers are not full.
const STEPS_PER_STATE: u64 = 8;
/// A pass that has recorded this many decisions narrows to [`MIN_WIDTH`], to bound its memory.
const MAX_TRAIL: usize = 1 << 23;

pub struct Outcome {
    /// A lower bound if the pass was [`Side::Lower`] or `exact`.
    pub cost: f64,
    /// A valid choice if the pass was [`Side::Upper`] or `exact`.
    pub choice: Vec<usize>,
    pub exact: bool,
    /// Whether more steps could change the outcome.
    pub crowded: bool,
}

/// The order of visits and the bit of each class, shared by all passes.
pub struct Sweep {
    visits: Vec<usize>,
    component: Vec<usize>,
    /// For each class, whether its component is unrolled.
    unrolled: Vec<bool>,
    /// The places of each class's first and last visits.
    span: Vec<(usize, usize)>,
    /// Zero for a class that opened when every bit was in use, and for a root that is visited once.
    bit: Vec<u128>,
    is_root: Vec<bool>,
}

impl Sweep {
    /// `greedy` must build every class.
    pub fn new(graph: &Graph, component: &[usize], greedy: &Greedy, meter: &mut Meter) -> Self {
        meter.charge(8 * graph.size());
        let (successors, is_root, classes) = (graph.successors(), graph.root_flags(), graph.classes());
        let count = component.iter().max().map_or(0, |last| last + 1);
        // In this order no greedy node needs an earlier class, so an upper pass always finds a selection.
        let groups = Lists::grouped(count, greedy.order.iter().rev().map(|&class| (component[class], class)));
        let (mut below, mut seen_by) = (Lists::default(), vec![NONE; count]);
        for group in 0..count {
            seen_by[group] = group;
            let children = groups[group].iter().flat_map(|&class| &successors[class]).map(|&child| component[child]);
            below.push(children.filter(|&child| std::mem::replace(&mut seen_by[child], group) != group));
        }
        let label: Vec<_> = (0..count).map(|group| groups[group][0]).collect();
        let tracked: Vec<_> = (0..count).map(|group| groups[group].iter().any(|&class| !is_root[class])).collect();

        let (mut visits, mut span, mut unrolled) = (Vec::new(), vec![(NONE, NONE); classes], vec![false; classes]);
        let (mut bit, mut opened, mut free) = (vec![0; classes], is_root.clone(), u128::MAX);
        for group in narrow_order(&below, &label, &tracked) {
            let (members, start) = (&groups[group], visits.len());
            let laps = laps(members, &successors);
            for (index, &class) in members.iter().enumerate() {
                span[class] = (start + index, start + index + (laps - 1) * members.len());
                unrolled[class] = laps > 1;
                // The first lap may visit a class before its first parent, and its bit must be its own by then.
                if laps > 1 && (is_root[class] || !std::mem::replace(&mut opened[class], true)) {
                    bit[class] = take_lowest(&mut free);
                }
            }
            for &class in members.iter().cycle().take(laps * members.len()) {
                for &child in &successors[class] {
                    if !std::mem::replace(&mut opened[child], true) {
                        bit[child] = take_lowest(&mut free);
                    }
                }
                if span[class].1 == visits.len() {
                    opened[class] = true;
                    free |= bit[class];
                }
                visits.push(class);
            }
        }
        Self { visits, component: component.to_vec(), unrolled, span, bit, is_root }
    }

    /// One pass that takes about `steps`, or `None` if the meter ran out. `height` is, for each class, a bound on the
    /// cost of building it, which ranks the states.
    pub fn run(&self, graph: &Graph, height: &[f64], side: Side, steps: u64, meter: &mut Meter) -> Option<Outcome> {
        let mut states = vec![State { set: 0, cost: 0.0, trail: NONE, node: NONE }];
        let (mut next, stop) = (Layer::new(side), meter.after(steps));
        let (mut trail, mut options, mut exact) = (Vec::new(), Vec::new(), true);
        for (place, &class) in self.visits.iter().enumerate() {
            let affordable = meter.until(stop) / (self.visits.len() - place) as u64 / STEPS_PER_STATE;
            next.width =
                affordable.clamp(MIN_WIDTH, if trail.len() > MAX_TRAIL { MIN_WIDTH } else { MAX_WIDTH }) as usize;
            let (bit, (first, last)) = (self.bit[class], self.span[class]);
            // A class that found no bit is built just in case by an upper pass, and forgotten by a lower one.
            let plain_root = self.is_root[class] && !self.unrolled[class];
            let forced = plain_root || (bit == 0 && side == Side::Upper && place == last);
            let due = if self.is_root[class] && place == first { bit } else { 0 };
            exact &= plain_root || bit != 0;
            next.note(bit, height[class]);
            options.clear();
            for &node in &graph.members[class] {
                let (mut needs, mut backward) = (0, false);
                for &child in &graph.children[node] {
                    if self.span[child].1 <= place {
                        backward = true;
                    } else if !self.is_root[child] || self.component[child] == self.component[class] {
                        needs |= self.bit[child];
                        next.note(self.bit[child], height[child]);
                    }
                }
                exact &= !backward || self.unrolled[class];
                if !backward || (side == Side::Lower && !self.unrolled[class]) {
                    options.push((node, needs));
                }
                meter.charge(1 + graph.children[node].len());
            }
            for state in &states {
                let (set, trail) = (state.set | due, state.trail);
                let needed = forced || set & bit != 0;
                if !needed || place < last {
                    next.offer(State { set, ..*state }, meter);
                }
                for &(node, needs) in if needed { &options[..] } else { &[] } {
                    next.offer(
                        State { set: set & !bit | needs, cost: state.cost + graph.cost[node], trail, node },
                        meter,
                    );
                }
                if meter.exhausted() {
                    return None;
                }
            }
            next.finish(&mut states, meter);
            exact &= !next.crowded;
            if exact || side == Side::Upper {
                for state in states.iter_mut().filter(|state| state.node != NONE) {
                    trail.push((std::mem::replace(&mut state.node, NONE), state.trail));
                    state.trail = trail.len() - 1;
                }
            } else {
                trail.clear();
            }
        }
        let (best, mut choice) = (states.first()?, vec![NONE; graph.classes()]);
        for &(node, _) in std::iter::successors(trail.get(best.trail), |&&(_, earlier)| trail.get(earlier)) {
            if choice[graph.owner[node]] == NONE {
                choice[graph.owner[node]] = node;
            }
        }
        Some(Outcome { cost: best.cost, choice, exact, crowded: next.crowded })
    }
}

/// The laps that cover every order of building a component, or 1 if there are too many. A path starts a new lap each
/// time that it goes back to an earlier class, and it enters no class twice.
fn laps(members: &[usize], successors: &Lists) -> usize {
    if members.len() > MAX_UNROLLED_CLASSES {
        return 1;
    }
    let needs = |later: usize, earlier: usize| successors[members[later]].contains(&members[earlier]);
    let targets = (0..members.len()).filter(|&index| (index + 1..members.len()).any(|later| needs(later, index)));
    let sources = (0..members.len()).filter(|&index| (0..index).any(|earlier| needs(index, earlier)));
    Some(1 + targets.count().min(sources.count())).filter(|&laps| laps <= MAX_LAPS).unwrap_or(1)
}

/// Removes the lowest bit of `free` and returns it, or zero if there is none.
fn take_lowest(free: &mut u128) -> u128 {
    let bit = *free & free.wrapping_neg();
    *free &= !bit;
    bit
}
