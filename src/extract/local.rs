//! Local search: swaps of one node, and larger moves that rebuild a region greedily.
//!
//! Both work on a full choice, one that is acyclic and also covers classes that the roots do not need, so that any
//! node can be tried without first deciding how to build its children.

use super::budget::Meter;
use super::graph::{Graph, NONE, Selection};
use super::greedy;

/// A descent takes at most this many steps for each item of the graph.
const DESCENT_STEPS_PER_ITEM: u64 = 24;
/// After this many moves with no new best, the walk returns to the best selection.
const PATIENCE: usize = 60;

/// Swaps single nodes of a full `choice` while that lowers the cost.
pub fn descend(graph: &Graph, component: &[usize], choice: Vec<usize>, meter: &mut Meter) -> Option<Selection> {
    let stop = meter.after(DESCENT_STEPS_PER_ITEM * graph.size() as u64);
    let mut selection = graph.select(&choice)?;
    let (uses, seen) = (vec![0; graph.classes()], vec![0; graph.classes()]);
    let mut counted = Counted { graph, choice, uses, seen, walks: 0, stack: Vec::new() };
    counted.count(&graph.roots, true, meter);
    loop {
        for class in selection.nodes.iter().map(|&node| graph.owner[node]) {
            for &node in &graph.members[class] {
                let old = counted.choice[class];
                if node == old || counted.uses[class] == 0 || meter.reached(stop) {
                    continue;
                }
                if counted.swap(node, meter) >= 0.0 || counted.closes_cycle(component, class, meter) {
                    counted.swap(old, meter);
                }
            }
        }
        meter.charge(graph.classes() + 4 * selection.nodes.len());
        match graph.select(&counted.choice) {
            Some(next) if next.cost < selection.cost => selection = next,
            _ => return Some(selection),
        }
    }
}

/// A choice with a count of the chosen users of each class.
struct Counted<'a> {
    graph: &'a Graph,
    choice: Vec<usize>,
    uses: Vec<usize>,
    seen: Vec<usize>,
    walks: usize,
    stack: Vec<usize>,
}

impl Counted<'_> {
    /// Chooses `node` for its class, which must be in use, and returns the change in cost.
    fn swap(&mut self, node: usize, meter: &mut Meter) -> f64 {
        let graph = self.graph;
        let old = std::mem::replace(&mut self.choice[graph.owner[node]], node);
        // Adding first keeps what the two nodes share from being torn down and built again.
        let added = graph.cost[node] + self.count(&graph.children[node], true, meter);
        added - (graph.cost[old] + self.count(&graph.children[old], false, meter))
    }

    /// Adds or removes one use of each of `classes`, and returns the cost of the nodes that enter or leave.
    fn count(&mut self, classes: &[usize], add: bool, meter: &mut Meter) -> f64 {
        let mut cost = 0.0;
        self.stack.extend(classes);
        while let Some(class) = self.stack.pop() {
            meter.charge(2);
            self.uses[class] = if add { self.uses[class] + 1 } else { self.uses[class] - 1 };
            if self.uses[class] == usize::from(add) {
                cost += self.graph.cost[self.choice[class]];
                self.stack.extend(&self.graph.children[self.choice[class]]);
            }
        }
        cost
    }

    fn closes_cycle(&mut self, component: &[usize], start: usize, meter: &mut Meter) -> bool {
        self.walks += 1;
        self.stack.extend(&self.graph.children[self.choice[start]]);
        while let Some(class) = self.stack.pop() {
            meter.charge(1);
            if class == start {
                self.stack.clear();
                return true;
            }
            if component[class] == component[start]
                && std::mem::replace(&mut self.seen[class], self.walks) != self.walks
            {
                self.stack.extend(&self.graph.children[self.choice[class]]);
            }
        }
        false
    }
}

/// Moves from selection to selection until the meter reaches `stop` or the cost reaches `goal`, improving `best`.
///
/// A move makes the current nodes free, except for a few that it makes dearer, and builds greedily under those costs.
pub fn wander(
    graph: &Graph,
    component: &[usize],
    best: &mut Selection,
    goal: f64,
    random: &mut fastrand::Rng,
    stop: u64,
    meter: &mut Meter,
) {
    let (mut current, mut stale) = (best.clone(), 0);
    while best.cost > goal && !current.nodes.is_empty() && !meter.reached(stop) {
        let costs = perturbed_costs(graph, &current, random);
        meter.charge(graph.nodes());
        let choice = greedy::by_dag_cost(graph, &costs, meter).choice;
        let Some(next) = descend(graph, component, choice, meter) else { continue };
        stale += 1;
        // A step uphill of about one node's cost is often the only way to a selection that shares differently.
        let allowance = current.cost / current.nodes.len() as f64 * random.f64().powi(2);
        if next.cost < best.cost {
            (*best, current, stale) = (next.clone(), next, 0);
        } else if stale >= PATIENCE {
            (current, stale) = (best.clone(), 0);
        } else if next.cost <= current.cost + allowance {
            current = next;
        }
    }
}

fn perturbed_costs(graph: &Graph, current: &Selection, random: &mut fastrand::Rng) -> Vec<f64> {
    // `Rng::usize` would draw differently on 32-bit and 64-bit machines.
    let pick = |random: &mut fastrand::Rng, list: &[usize]| list[random.u64(..list.len() as u64) as usize];
    let noise = random.f64().powi(2);
    let mut costs: Vec<_> = graph.cost.iter().map(|cost| cost * (1.0 - noise * random.f64())).collect();
    let mut chosen = vec![NONE; graph.classes()];
    for &node in &current.nodes {
        (costs[node], chosen[graph.owner[node]]) = (0.0, node);
    }
    // Reprice a connected region of the selection, of a size that is uniform on a log scale.
    let mut region = vec![pick(random, &current.nodes)];
    let scale = random.u32(..=current.nodes.len().ilog2() + 1);
    for _ in 0..1u64 << scale {
        let node = pick(random, &region);
        let neighbour = if random.bool() && !graph.children[node].is_empty() {
            chosen[pick(random, &graph.children[node])]
        } else if let users @ [_, ..] = &graph.users[graph.owner[node]] {
            chosen[graph.owner[pick(random, users)]]
        } else {
            NONE
        };
        region.extend(Some(neighbour).filter(|&node| node != NONE));
    }
    for &node in &region {
        costs[node] = graph.cost[node] * (1.0 + random.f64());
    }
    if random.bool() {
        costs[region[0]] = current.cost;
    } else {
        // Offer a path of other nodes for nothing: one that pays only when shared is never the greedy pick.
        let mut class = graph.owner[region[0]];
        for _ in 0..random.u32(1..=4) {
            let node = pick(random, &graph.members[class]);
            costs[node] = 0.0;
            let children @ [_, ..] = &graph.children[node] else { break };
            class = pick(random, children);
            graph.members[class].iter().for_each(|&member| costs[member] *= 0.25);
        }
    }
    costs
}
