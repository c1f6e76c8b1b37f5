//! Rules that find nodes an optimal selection can do without, and classes it cannot.
//!
//! No rule drops a node of the greedy choice. That keeps every class buildable, and keeps the greedy values true as
//! the price of adding a class to any selection.

use super::budget::Meter;
use super::graph::{Graph, NONE};
use super::greedy::Greedy;

/// A node is compared with at most this many of its class's cheapest.
const RIVALS: usize = 128;
/// The most steps that one pass per batch may add up to in [`indispensable`], whose time is quadratic.
const MAX_BATCH_STEPS: usize = 8_000_000;

/// For each node, whether to keep it: it can be built, and no sibling can replace it at no extra cost.
pub fn undominated(graph: &Graph, greedy: &Greedy, meter: &mut Meter) -> Vec<bool> {
    let mut keep = vec![false; graph.nodes()];
    let (mut candidates, mut kept) = (Vec::new(), Vec::new());
    meter.charge(graph.size());
    for &class in &greedy.order {
        let usable = |&child: &usize| child != class && greedy.choice[child] != NONE;
        let viable = |&node: &usize| graph.cost[node] < greedy.value[class] && graph.children[node].iter().all(usable);
        candidates.clear();
        candidates.extend(graph.members[class].iter().copied().filter(viable));
        candidates.sort_by_key(|&node| (graph.cost[node].to_bits(), graph.children[node].len()));
        kept.clear();
        kept.push(greedy.choice[class]);
        for &node in &candidates {
            let rivals = if meter.exhausted() { 1 } else { kept.len().min(RIVALS) };
            meter.charge(rivals);
            if !kept[..rivals].iter().any(|&rival| replaces(graph, greedy, rival, node)) {
                kept.push(node);
            }
        }
        for &node in &kept {
            keep[node] = true;
        }
    }
    keep
}

/// Whether `rival`, with the children that `node` lacks built from nothing, costs no more than `node`.
fn replaces(graph: &Graph, greedy: &Greedy, rival: usize, node: usize) -> bool {
    let mut price = graph.cost[rival];
    for child in &graph.children[rival] {
        if price > graph.cost[node] {
            return false;
        }
        if graph.children[node].binary_search(child).is_err() {
            price += greedy.value[*child];
        }
    }
    price <= graph.cost[node]
}

/// The classes without which some root cannot be built. Also clears `keep` for each node with a child that cannot be
/// built without the node's own class. Finds nothing in a large graph.
///
/// Classes are banned 64 at a time: bit `i` of a class's word says that it can be built without the `i`th of them.
pub fn indispensable(graph: &Graph, greedy: &Greedy, keep: &mut [bool], stop: u64, meter: &mut Meter) -> Vec<usize> {
    let mut required = Vec::new();
    if greedy.order.len().div_ceil(64).saturating_mul(graph.size()) > MAX_BATCH_STEPS {
        return required;
    }
    let (mut without, mut stale) = (vec![0u64; graph.classes()], vec![false; graph.classes()]);
    let of_node = |without: &[u64], node: usize| graph.children[node].iter().fold(!0, |all, &c| all & without[c]);
    for (batch, banned) in greedy.order.chunks(64).enumerate() {
        // The greedy choice builds every earlier class without the banned ones.
        let (earlier, later) = greedy.order.split_at(64 * batch);
        earlier.iter().for_each(|&class| without[class] = !0);
        later.iter().for_each(|&class| (without[class], stale[class]) = (0, true));
        let mut changed = true;
        while std::mem::take(&mut changed) {
            if meter.reached(stop) {
                return required;
            }
            meter.charge(later.len());
            for (place, &class) in later.iter().enumerate() {
                if !std::mem::take(&mut stale[class]) {
                    continue;
                }
                let nodes = graph.members[class].iter().filter(|&&node| keep[node]);
                let own_bit = if place < 64 { 1 << place } else { 0 };
                let word = nodes.fold(0, |any, &node| any | of_node(&without, node)) & !own_bit;
                meter.charge(2 * graph.members[class].len() + graph.users[class].len());
                if word != without[class] {
                    (without[class], changed) = (word, true);
                    graph.users[class].iter().for_each(|&user| stale[graph.owner[user]] = true);
                }
            }
        }
        let optional = graph.roots.iter().fold(!0, |all, &root| all & without[root]);
        for (bit, &class) in banned.iter().enumerate() {
            if optional >> bit & 1 == 0 {
                required.push(class);
            }
            for &node in &graph.members[class] {
                keep[node] &= of_node(&without, node) >> bit & 1 == 1;
            }
        }
    }
    required
}
