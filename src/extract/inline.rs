//! The reduction that folds a class into the nodes that use it.
//!
//! Folding is exact when nothing is paid twice: either one class holds all the users, and only one of its nodes is
//! ever chosen, or the folded class has a single node that is free. Working from the leaves up, it collapses a
//! sub-graph that is reached only through one class.

use super::budget::Meter;
use super::graph::Graph;
use super::reduce::{Builder, Recipes, Reduced};

/// Folding does not grow a node past this many children, as wide nodes widen the sweep's frontier.
const MAX_CHILDREN: usize = 12;
/// A free class with more children than this is not copied into several parents.
const MAX_COPIED_CHILDREN: usize = 3;

struct Draft {
    cost: f64,
    children: Vec<usize>,
    recipe: usize,
}

/// Folds every class that can be folded without adding nodes, or returns `None` if there is none. Folded classes
/// stay in the result, unreachable.
pub fn inline(reduced: &Reduced, recipes: &mut Recipes, stop: u64, meter: &mut Meter) -> Option<Reduced> {
    let Reduced { graph, recipe } = reduced;
    let (successors, is_root) = (graph.successors(), graph.root_flags());
    let mut parents = vec![0; graph.classes()];
    successors.items().iter().for_each(|&child| parents[child] += 1);
    meter.charge(2 * graph.size());

    let draft =
        |&node: &usize| Draft { cost: graph.cost[node], children: graph.children[node].to_vec(), recipe: recipe[node] };
    let drafts_of = |class: usize| graph.members[class].iter().map(draft).collect::<Vec<_>>();
    let mut drafts: Vec<Option<Vec<Draft>>> = (0..graph.classes()).map(|_| None).collect();
    let (mut finished, mut folded) = (vec![false; graph.classes()], false);
    for class in breadth_first(graph).into_iter().rev() {
        for &child in &successors[class] {
            let copyable = parents[child] == 1 || graph.members[child].len() == 1;
            if !finished[child] || is_root[child] || !copyable || meter.reached(stop) {
                continue;
            }
            let inner = drafts[child].take().unwrap_or_else(|| drafts_of(child));
            let free = matches!(&inner[..], [only] if only.cost == 0.0 && only.children.len() <= MAX_COPIED_CHILDREN);
            if parents[child] == 1 || free {
                let outer = drafts[class].get_or_insert_with(|| drafts_of(class));
                meter.charge(4 * (outer.len() + inner.len()));
                folded |= fold(outer, child, &inner, recipes, meter);
            }
            drafts[child] = Some(inner);
        }
        finished[class] = true;
    }
    if !folded {
        return None;
    }
    let mut builder = Builder::default();
    for (class, nodes) in drafts.into_iter().enumerate() {
        for node in nodes.unwrap_or_else(|| drafts_of(class)) {
            builder.add(class, node.cost, node.children, node.recipe);
        }
    }
    meter.charge(4 * graph.size());
    Some(builder.finish(graph.classes(), graph.roots.clone()))
}

/// Replaces each node of `outer` that needs `child` by one for each of `inner`, if that adds no nodes in all.
fn fold(outer: &mut Vec<Draft>, child: usize, inner: &[Draft], recipes: &mut Recipes, meter: &mut Meter) -> bool {
    let uses = |node: &Draft| node.children.binary_search(&child).is_ok();
    let widest = inner.iter().map(|node| node.children.len()).max().unwrap_or(0);
    let dearest = inner.iter().map(|node| node.cost).fold(0.0, f64::max);
    let fits = |node: &Draft| {
        (node.cost + dearest).is_finite()
            && (node.children.len() - 1 + widest <= MAX_CHILDREN || (widest <= 1 && inner.len() == 1))
    };
    let users = outer.iter().filter(|node| uses(node)).count();
    if users * inner.len() > users + inner.len() || !outer.iter().filter(|node| uses(node)).all(fits) {
        return false;
    }
    for user in outer.extract_if(.., |node| uses(node)).collect::<Vec<_>>() {
        for part in inner {
            let others = user.children.iter().filter(|&&other| other != child);
            let mut children: Vec<_> = others.chain(&part.children).copied().collect();
            children.sort();
            children.dedup();
            meter.charge(children.len());
            outer.push(Draft {
                cost: user.cost + part.cost,
                children,
                recipe: recipes.union(user.recipe, part.recipe),
            });
        }
    }
    true
}

/// The classes that the roots reach. One with a single parent comes after it.
fn breadth_first(graph: &Graph) -> Vec<usize> {
    let (mut order, mut seen, mut next) = (graph.roots.clone(), graph.root_flags(), 0);
    while let Some(&class) = order.get(next) {
        next += 1;
        let children = graph.members[class].iter().flat_map(|&node| &graph.children[node]);
        order.extend(children.filter(|&&child| !std::mem::replace(&mut seen[child], true)));
    }
    order
}
