//! Bottom-up greedy choices, by Knuth's generalization of Dijkstra's algorithm.
//!
//! A class is settled by the cheapest of its nodes whose children are all settled, so the choice is acyclic, and
//! covers exactly the classes that can be built. Nodes of infinite cost are left out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::budget::Meter;
use super::graph::{Graph, NONE};

/// The steps charged for passing one entry through a heap.
pub const HEAP_STEPS: usize = 12;
/// The most classes visited to find what a node's children share. Past it they are taken to share nothing.
const SHARING_HORIZON: usize = 512;
/// The steps that one choice may spend on such visits: a base, and more for each item of the graph.
const SHARING_STEPS: u64 = 4_000_000;
const SHARING_STEPS_PER_ITEM: u64 = 8;

/// A queue that yields the least cost first, and among equals the least item. Costs must not be negative.
#[derive(Default)]
pub struct Queue(BinaryHeap<Reverse<(u64, usize)>>);

impl Queue {
    pub fn push(&mut self, cost: f64, item: usize) {
        self.0.push(Reverse((cost.to_bits(), item)));
    }

    pub fn pop(&mut self) -> Option<(f64, usize)> {
        self.0.pop().map(|Reverse((bits, item))| (f64::from_bits(bits), item))
    }
}

pub struct Greedy {
    pub choice: Vec<usize>,
    /// For each class, no less than the cost of building it alone under `choice`.
    pub value: Vec<f64>,
    /// The classes that can be built, each after the children of its choice.
    pub order: Vec<usize>,
}

/// Minimizes tree cost, which pays for a shared class at each use. Near-linear.
pub fn by_tree_cost(graph: &Graph, meter: &mut Meter) -> Greedy {
    settle(graph, &graph.cost, 0, meter)
}

/// Ranks nodes by what they need in all under `costs`, paying for a shared class once.
pub fn by_dag_cost(graph: &Graph, costs: &[f64], meter: &mut Meter) -> Greedy {
    let stop = meter.after(SHARING_STEPS + SHARING_STEPS_PER_ITEM * graph.size() as u64);
    settle(graph, costs, stop, meter)
}

/// Looks for sharing until the meter reaches `stop`.
fn settle(graph: &Graph, costs: &[f64], stop: u64, meter: &mut Meter) -> Greedy {
    let classes = graph.classes();
    let mut greedy = Greedy { choice: vec![NONE; classes], value: vec![f64::INFINITY; classes], order: Vec::new() };
    let mut waiting: Vec<_> = (0..graph.nodes()).map(|node| graph.children[node].len()).collect();
    let mut ready: Vec<_> = (0..graph.nodes()).filter(|&node| waiting[node] == 0).collect();
    let (mut queue, mut walk) = (Queue::default(), Walk { seen_by: vec![NONE; classes], stack: Vec::new() });
    meter.charge(2 * graph.size());
    loop {
        for node in ready.drain(..) {
            let class = graph.owner[node];
            if greedy.choice[class] != NONE || costs[node].is_infinite() {
                continue;
            }
            let values = graph.children[node].iter().map(|&child| greedy.value[child]);
            let (most, sum) = values.fold((0.0, 0.0), |(most, sum), value| (value.max(most), sum + value));
            let mut value = costs[node] + sum;
            if most < sum && costs[node] + most < greedy.value[class] && !meter.reached(stop) {
                value = walk.cost(graph, costs, &greedy, node, meter).unwrap_or(value);
            }
            // Tree costs can overflow, and a class whose every value is infinite must still be settled.
            if value < greedy.value[class] || greedy.value[class].is_infinite() {
                greedy.value[class] = value;
                queue.push(value, node);
                meter.charge(HEAP_STEPS);
            }
        }
        let Some((_, node)) = queue.pop() else { return greedy };
        let class = graph.owner[node];
        if greedy.choice[class] == NONE {
            greedy.choice[class] = node;
            greedy.order.push(class);
            for &user in &graph.users[class] {
                waiting[user] -= 1;
                if waiting[user] == 0 {
                    ready.push(user);
                }
            }
        }
    }
}

struct Walk {
    seen_by: Vec<usize>,
    stack: Vec<usize>,
}

impl Walk {
    /// The cost of `top` and all that it needs, unless that is more than [`SHARING_HORIZON`] classes.
    fn cost(&mut self, graph: &Graph, costs: &[f64], greedy: &Greedy, top: usize, meter: &mut Meter) -> Option<f64> {
        self.stack.clear();
        self.stack.push(top);
        let mut total = 0.0;
        for _ in 0..SHARING_HORIZON {
            let Some(node) = self.stack.pop() else { return Some(total) };
            total += costs[node];
            meter.charge(1 + graph.children[node].len());
            for &child in &graph.children[node] {
                if greedy.value[child] > 0.0 && std::mem::replace(&mut self.seen_by[child], top) != top {
                    self.stack.push(greedy.choice[child]);
                }
            }
        }
        None
    }
}
