//! The driver: the stages of a solve, in order.
//!
//! Every stage may be cut short, and the answer is checked against the original graph before it is taken.

use super::budget::Meter;
use super::graph::{Graph, Selection};
use super::greedy::Greedy;
use super::part::{Part, TOLERANCE};
use super::reduce::{self, Recipes, Reduced};

/// The best selection found and a lower bound. `first` must build every root.
pub fn solve(
    graph: &Graph,
    first: Greedy,
    starts: impl Iterator<Item = Vec<usize>>,
    meter: &mut Meter,
) -> (Selection, f64) {
    let mut best = Selection { nodes: Vec::new(), cost: f64::INFINITY };
    best.improve(graph.select(&first.choice));
    starts.for_each(|start| best.improve(graph.select(&start)));
    if meter.exhausted() {
        let bound = roots_alone(graph).min(best.cost);
        return (best, bound);
    }
    let mut recipes = Recipes::new(graph.nodes());
    let reduced = reduce::reduce(graph, &(0..graph.nodes()).collect::<Vec<_>>(), &first, &mut recipes, meter);
    let (chosen, bound) = search(&reduced, meter);
    best.improve(graph.choice_of(recipes.expand(chosen)).and_then(|choice| graph.select(&choice)));
    let bound = if bound >= best.cost * (1.0 - TOLERANCE) { best.cost } else { bound };
    (best, bound)
}

/// Solves each part, taking turns so that a hard one starves no other. Returns the chosen recipes and a bound.
fn search(reduced: &Reduced, meter: &mut Meter) -> (Vec<usize>, f64) {
    let (mut chosen, mut bound, mut open) = (Vec::new(), 0.0, Vec::new());
    let mut close = |part: &Part| {
        chosen.extend(part.recipes());
        bound += part.bound();
    };
    for piece in reduce::split(reduced) {
        match Part::new(piece, meter) {
            Some(part) if part.is_proved() => close(&part),
            unproved => open.extend(unproved),
        }
    }
    meter.start_counting();
    while !open.is_empty() && !meter.exhausted() {
        let mut waiting: usize = open.iter().map(Part::size).sum();
        for part in &mut open {
            if !meter.exhausted() {
                part.round(meter.left() / waiting as u64 * part.size() as u64, meter);
            }
            waiting -= part.size();
        }
        open.extract_if(.., |part| part.is_proved()).for_each(|part| close(&part));
    }
    open.iter().for_each(close);
    (chosen, bound)
}

/// The bound that each root needs a node.
fn roots_alone(graph: &Graph) -> f64 {
    let least = |&root: &usize| graph.members[root].iter().map(|&node| graph.cost[node]).fold(f64::INFINITY, f64::min);
    graph.roots.iter().map(least).fold(0.0, |sum, cost| sum + cost)
}
