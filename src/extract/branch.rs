//! Depth-first branch and bound over landmark bounds. It can be paused and resumed, and has a true bound throughout.
//!
//! A branch is the problem with some nodes banned and some classes required. The search covers only selections
//! cheaper than the best one known, so a bound above that cost means that it is optimal.

use std::rc::Rc;

use super::budget::Meter;
use super::graph::{Graph, Selection};
use super::greedy::{self, HEAP_STEPS, Queue};
use super::landmarks::{Landmarks, Packing};
use super::local;
use super::part::Precision;

/// What is known about a branch: enough to bound it again without starting over.
#[derive(Clone)]
struct Branch {
    banned: Vec<bool>,
    roots: Vec<usize>,
    landmarks: Rc<Landmarks>,
    bound: f64,
}

/// What a search needs besides its own state.
pub struct Context<'a> {
    pub graph: &'a Graph,
    pub component: &'a [usize],
    pub precision: Precision,
    pub best: &'a mut Selection,
    pub random: &'a mut fastrand::Rng,
}

pub struct Search {
    /// The whole problem, less the nodes shown to be too dear.
    root: Branch,
    /// The branches still to explore, once branching has begun.
    open: Option<Vec<Branch>>,
}

impl Search {
    pub fn new(graph: &Graph) -> Self {
        let (banned, roots) = (vec![false; graph.nodes()], graph.roots.clone());
        Self { root: Branch { banned, roots, landmarks: Rc::default(), bound: 0.0 }, open: None }
    }

    /// No selection cheaper than the best known costs less than this.
    pub fn bound(&self) -> f64 {
        let least = |open: &Vec<Branch>| open.iter().map(|branch| branch.bound).fold(f64::INFINITY, f64::min);
        self.open.as_ref().map_or(0.0, least).max(self.root.bound)
    }

    /// Raises the bound of the whole problem: frees a random part of the landmarks' weight and packs again.
    pub fn tighten(&mut self, context: &mut Context, stop: u64, meter: &mut Meter) {
        // The first packing frees nothing, so that one which the meter cut short is finished in the end.
        let (mut dropped, mut scale) = (0.0, 1.0);
        while self.root.bound < context.goal() && !meter.reached(stop) {
            let mut packing = Packing::new(self.root.costs(context.graph));
            packing.inherit(&self.root.landmarks, dropped, scale, context.random, meter);
            self.root.evaluate(packing, context, stop, meter);
            (dropped, scale) = (context.random.f64().powi(2), if context.random.u8(..3) == 0 { 0.5 } else { 1.0 });
        }
    }

    /// Explores branches until none is left or the meter reaches `stop`.
    pub fn explore(&mut self, context: &mut Context, stop: u64, meter: &mut Meter) {
        let open = self.open.get_or_insert_with(|| vec![self.root.clone()]);
        while !meter.reached(stop)
            && let Some(mut branch) = open.pop()
        {
            if branch.bound >= context.goal() {
                continue;
            }
            branch.banned.iter_mut().zip(&self.root.banned).for_each(|(banned, &everywhere)| *banned |= everywhere);
            let mut packing = Packing::new(branch.costs(context.graph));
            // Paying for the required classes first closes a branch as soon as its dear nodes are all decided.
            for &class in &branch.roots {
                packing.add(&context.graph.members[class], f64::INFINITY, meter);
            }
            packing.inherit(&branch.landmarks, 0.3 * context.random.f64(), 1.0, context.random, meter);
            match branch.evaluate(packing, context, stop, meter) {
                _ if branch.bound >= context.goal() => {}
                Some(guide) => open.extend(branch.divide(context, &guide, meter).into_iter().flatten()),
                None => open.push(branch),
            }
        }
    }
}

impl Context<'_> {
    /// A branch whose bound reaches this holds nothing better than the best selection.
    pub fn goal(&self) -> f64 {
        self.precision.proof_of(self.best.cost)
    }
}

impl Branch {
    fn costs(&self, graph: &Graph) -> Vec<f64> {
        graph.cost.iter().zip(&self.banned).map(|(&cost, &banned)| if banned { f64::INFINITY } else { cost }).collect()
    }

    /// Completes `packing`, and learns from it a bound, bans and perhaps a better selection. Returns the selection
    /// that the slacks suggest, unless the branch is closed or the meter ran out.
    fn evaluate(
        &mut self,
        mut packing: Packing,
        context: &mut Context,
        stop: u64,
        meter: &mut Meter,
    ) -> Option<Selection> {
        let graph = context.graph;
        meter.charge(2 * graph.nodes());
        let heights = packing.complete(graph, &self.roots, context.goal(), context.random.u64(..), stop, meter);
        let Packing { landmarks, bound, slack } = packing;
        if bound >= self.bound {
            (self.bound, self.landmarks) = (bound, Rc::new(landmarks));
        }
        if bound >= context.goal() || meter.exhausted() {
            return None;
        }
        // Among nodes with little slack, prefer the cheap. Banned nodes come last, but keep the choice full.
        let last = 2.0 * context.best.cost;
        let guided = slack.iter().zip(&graph.cost).map(|(slack, cost)| slack.min(last) + cost / 16.0);
        let choice = greedy::by_dag_cost(graph, &guided.collect::<Vec<_>>(), meter).choice;
        let guide = graph.select(&choice);
        context.best.improve(local::descend(graph, context.component, choice, meter));
        self.ban_too_dear(graph, &slack, &heights, context.goal() - bound, meter);
        guide
    }

    /// Bans each node whose slack, with that of a path down to it and a path below it, is at least `room`.
    fn ban_too_dear(&mut self, graph: &Graph, slack: &[f64], heights: &[f64], room: f64, meter: &mut Meter) {
        let (mut depth, mut queue) = (vec![f64::INFINITY; graph.classes()], Queue::default());
        for &root in &self.roots {
            depth[root] = 0.0;
            queue.push(0.0, root);
        }
        self.banned.fill(true);
        while let Some((above, class)) = queue.pop() {
            meter.charge(HEAP_STEPS);
            if above > depth[class] {
                continue;
            }
            for &node in &graph.members[class] {
                let (through, children) = (above + slack[node], &graph.children[node]);
                meter.charge(1 + 2 * children.len());
                if through + children.iter().map(|&child| heights[child]).fold(0.0, f64::max) < room {
                    self.banned[node] = false;
                    for &child in children {
                        if through < depth[child] {
                            depth[child] = through;
                            queue.push(through, child);
                        }
                    }
                }
            }
        }
    }

    /// Two branches that cover this one, the more promising last, or `None` if it holds one selection at most.
    fn divide(self, context: &mut Context, guide: &Selection, meter: &mut Meter) -> Option<[Self; 2]> {
        let graph = context.graph;
        meter.charge(graph.nodes() + self.landmarks.sets.items().len());
        // The guide costs more than the bound because it pays for some landmarks twice. Branch where it does.
        let mut blame = vec![-1.0; graph.nodes()];
        guide.nodes.iter().for_each(|&node| blame[node] = graph.cost[node] / 16.0);
        for (index, weight) in self.landmarks.weight.iter().enumerate() {
            let hits: Vec<_> = self.landmarks.sets[index].iter().filter(|&&node| blame[node] >= 0.0).collect();
            hits.iter().for_each(|&&node| blame[node] += weight * (hits.len() - 1) as f64);
        }
        let (mut required, mut allowed) = (vec![false; graph.classes()], vec![0; graph.classes()]);
        self.roots.iter().for_each(|&root| required[root] = true);
        let nodes = (0..graph.nodes()).filter(|&node| !self.banned[node]);
        nodes.clone().for_each(|node| allowed[graph.owner[node]] += 1);
        let undecided = nodes.clone().filter(|&node| !required[graph.owner[node]] || allowed[graph.owner[node]] > 1);
        let Some(node) = undecided.max_by(|&a, &b| blame[a].total_cmp(&blame[b])) else {
            context.best.improve(graph.choice_of(nodes).and_then(|choice| graph.select(&choice)));
            return None;
        };
        let (class, mut without, mut with) = (graph.owner[node], self.clone(), self);
        if required[class] {
            without.banned[node] = true;
            graph.members[class].iter().for_each(|&member| with.banned[member] = member != node);
        } else {
            graph.members[class].iter().for_each(|&member| without.banned[member] = true);
            with.roots.push(class);
        }
        Some([with, without])
    }
}
