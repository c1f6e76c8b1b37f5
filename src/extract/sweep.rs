//! Dynamic programming over a frontier: exact in linear time where few classes are open at once.
//!
//! Classes are decided parents first. All that the decisions so far mean for the rest is which undecided classes they
//! need, so that set is the state. Where the states outnumber a given width, or the graph is too tangled, one pass
//! gives up selections and yields a valid one, and another gives up needs and yields a lower bound.
//!
//! A small cycle is exact too. Its `k` classes are visited `k` times, each may wait for a later visit, and a node may
//! not use a class already decided. That covers every order in which the classes could be built.

use super::budget::Meter;
use super::graph::{Graph, Lists, NONE};
use super::greedy::Greedy;
use super::layer::{Layer, MAX_CYCLE, NEEDS, SLOTS, Side, State};
use super::order::narrow_order;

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

struct Visit {
    class: usize,
    may_wait: bool,
    ends_component: bool,
}

/// The order of visits and the bits of each class, shared by all passes.
pub struct Sweep {
    visits: Vec<Visit>,
    component: Vec<usize>,
    /// The place of each class's last visit.
    place: Vec<usize>,
    /// Zero for a root, and for a class that opened when every slot was in use.
    need_bit: Vec<u128>,
    /// Zero outside small cycles.
    done_bit: Vec<u128>,
    is_root: Vec<bool>,
}

impl Sweep {
    /// `greedy` must build every class.
    pub fn new(graph: &Graph, greedy: &Greedy, meter: &mut Meter) -> Self {
        meter.charge(8 * graph.size());
        let (component, successors, is_root) = (graph.components(), graph.successors(), graph.root_flags());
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

        let classes = graph.classes();
        let (mut visits, mut place) = (Vec::new(), vec![NONE; classes]);
        let (mut need_bit, mut done_bit) = (vec![0u128; classes], vec![0; classes]);
        let (mut opened, mut free) = (is_root.clone(), NEEDS);
        for group in narrow_order(&below, &label, &tracked) {
            let size = groups[group].len();
            let laps = if size <= MAX_CYCLE { size } else { 1 };
            for (lap, index) in (0..laps).flat_map(|lap| (0..size).map(move |index| (lap, index))) {
                let (class, may_wait) = (groups[group][index], lap + 1 < laps);
                if laps > 1 {
                    done_bit[class] = 1 << (SLOTS + index);
                }
                for &child in &successors[class] {
                    if !std::mem::replace(&mut opened[child], true) {
                        need_bit[child] = free & free.wrapping_neg();
                        free &= !need_bit[child];
                    }
                }
                if !may_wait {
                    (place[class], opened[class]) = (visits.len(), true);
                    free |= need_bit[class];
                }
                visits.push(Visit { class, may_wait, ends_component: !may_wait && index + 1 == size });
            }
        }
        Self { visits, component, place, need_bit, done_bit, is_root }
    }

    /// One pass that takes about `steps`, or `None` if the meter ran out or every state kept met a cycle. `height` is, for each class, a
    /// bound on the cost of building it, which ranks the states.
    pub fn run(&self, graph: &Graph, height: &[f64], side: Side, steps: u64, meter: &mut Meter) -> Option<Outcome> {
        let mut states = vec![State { set: 0, cost: 0.0, trail: NONE, node: NONE }];
        let (mut next, stop) = (Layer::new(side), meter.after(steps));
        let (mut trail, mut options, mut exact) = (Vec::new(), Vec::new(), true);
        for (place, visit) in self.visits.iter().enumerate() {
            let (class, need, done) = (visit.class, self.need_bit[visit.class], self.done_bit[visit.class]);
            let affordable = meter.until(stop) / (self.visits.len() - place) as u64 / STEPS_PER_STATE;
            next.width =
                if trail.len() > MAX_TRAIL { MIN_WIDTH } else { affordable.clamp(MIN_WIDTH, MAX_WIDTH) } as usize;
            // A class with no slot is built just in case by an upper pass, and forgotten by a lower one.
            let always = need == 0 && (self.is_root[class] || side == Side::Upper);
            exact &= need != 0 || self.is_root[class];
            options.clear();
            for &node in &graph.members[class] {
                let (mut needs, mut clashes, mut backward) = (0, 0, false);
                for &child in &graph.children[node] {
                    if self.component[child] == self.component[class] {
                        clashes |= self.done_bit[child];
                    }
                    if self.place[child] > place {
                        needs |= self.need_bit[child];
                        next.note(self.need_bit[child], height[child]);
                    } else {
                        backward |= done == 0;
                    }
                }
                exact &= !backward;
                if !backward || side == Side::Lower {
                    options.push((node, needs, clashes));
                }
                meter.charge(1 + graph.children[node].len());
            }
            let close = if visit.may_wait { 0 } else { done };
            let retain = if visit.ends_component { NEEDS } else { !0 };
            for state in &states {
                let pending = state.set & need != 0 || (always && state.set & done == 0);
                if !pending || visit.may_wait {
                    next.offer(State { set: (state.set | close) & retain, ..*state }, meter);
                }
                for &(node, needs, clashes) in if pending { &options[..] } else { &[] } {
                    if state.set & clashes == 0 {
                        let set = (state.set & !need | needs | done) & retain;
                        next.offer(State { set, cost: state.cost + graph.cost[node], trail: state.trail, node }, meter);
                    }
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
        let mut at = best.trail;
        while let Some(&(node, earlier)) = trail.get(at) {
            (choice[graph.owner[node]], at) = (node, earlier);
        }
        Some(Outcome { cost: best.cost, choice, exact, crowded: next.crowded })
    }
}
