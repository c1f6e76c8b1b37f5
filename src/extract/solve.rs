//! The driver: the stages of a solve, in order.

use super::budget::Meter;
use super::graph::{Graph, Selection};
use super::greedy::{self, Greedy};

/// The best selection found and a lower bound. `first` must build every root.
pub fn solve(
    graph: &Graph,
    first: Greedy,
    starts: impl Iterator<Item = Vec<usize>>,
    meter: &mut Meter,
) -> (Selection, f64) {
    meter.start_counting();
    let shared = greedy::by_dag_cost(graph, &graph.cost, meter).choice;
    let mut best = Selection { nodes: Vec::new(), cost: f64::INFINITY };
    for selection in starts.chain([first.choice, shared]).filter_map(|choice| graph.select(&choice)) {
        if selection.cost < best.cost {
            best = selection;
        }
    }
    let least = |&root: &usize| graph.members[root].iter().map(|&node| graph.cost[node]).fold(f64::INFINITY, f64::min);
    let bound = graph.roots.iter().map(least).sum::<f64>().min(best.cost);
    (best, bound)
}
