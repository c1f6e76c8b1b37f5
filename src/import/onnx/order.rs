//! What depends on what: the nodes that outputs need, and their order, which ONNX requires but
//! graph-editing tools often break.

use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::Node;

/// Reorders `nodes`, and those of their bodies, so that each follows what it uses. Nodes already in
/// order stay as they are. A cycle is left for the import to meet as an undefined name.
pub(super) fn sort(nodes: &mut Vec<Node>) {
    for attribute in nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        attribute.graph.iter_mut().for_each(|body| sort(&mut body.nodes));
    }
    let mut makers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), index)));
    }
    let (mut order, mut seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut todo: Vec<(usize, bool)> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, ready)) = todo.pop() {
        if ready {
            order.push(index);
        } else if !std::mem::replace(&mut seen[index], true) {
            todo.push((index, true));
            todo.extend(uses(&nodes[index]).iter().filter_map(|name| Some((*makers.get(name)?, false))));
        }
    }
    let mut unsorted: Vec<Option<Node>> = nodes.drain(..).map(Some).collect();
    nodes.extend(order.into_iter().filter_map(|index| unsorted[index].take()));
}

/// The names that `outputs` depend on, themselves included, among sorted `nodes`.
pub(super) fn needed<'m>(nodes: &'m [Node], outputs: &[&'m str]) -> FxHashSet<&'m str> {
    let mut needed: FxHashSet<&str> = outputs.iter().copied().collect();
    for node in nodes.iter().rev() {
        if node.outputs.iter().any(|name| !name.is_empty() && needed.contains(name.as_str())) {
            needed.extend(uses(node));
        }
    }
    needed.remove("");
    needed
}

/// The names that `node` takes from its graph, those that its bodies capture among them.
pub(super) fn uses(node: &Node) -> Vec<&str> {
    let mut names: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
    for body in node.bodies() {
        let own: FxHashSet<&str> = (body.inputs.iter().map(|input| input.name.as_str()))
            .chain(body.initializers.iter().map(|tensor| tensor.name.as_str()))
            .chain(body.sparse_initializers.iter().map(|sparse| sparse.values.name.as_str()))
            .chain(body.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str))
            .collect();
        let used = body.nodes.iter().flat_map(uses).chain(body.outputs.iter().map(|output| output.name.as_str()));
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names
}
