//! Reductions to a fixpoint, and the split into independent parts.
//!
//! A reduced problem has the same optimum as the original. Each of its nodes carries a recipe, the original nodes
//! that it stands for, and the recipes of any selection together make an original selection that costs no more.

use super::budget::Meter;
use super::graph::{Graph, Lists, NONE};
use super::greedy::{self, Greedy};
use super::{inline, prune};

/// Reductions stop after this many steps, plus [`STEPS_PER_ITEM`] for each item of the problem, so that a problem
/// which shrinks a little in each round does not take quadratic time.
const BASE_STEPS: u64 = 60_000_000;
const STEPS_PER_ITEM: u64 = 8;
/// A round that removes less than one part in this many counts as the fixpoint.
const NEGLIGIBLE: usize = 64;

/// Sets of original nodes. A recipe below `originals` is that one node; any other is the union of two earlier ones.
pub struct Recipes {
    originals: usize,
    unions: Vec<[usize; 2]>,
}

impl Recipes {
    pub fn new(originals: usize) -> Self {
        Self { originals, unions: Vec::new() }
    }

    pub fn union(&mut self, a: usize, b: usize) -> usize {
        self.unions.push([a, b]);
        self.originals + self.unions.len() - 1
    }

    /// The original nodes in any of `recipes`.
    pub fn expand(&self, mut recipes: Vec<usize>) -> Vec<usize> {
        let (mut nodes, mut seen) = (Vec::new(), vec![false; self.unions.len()]);
        while let Some(recipe) = recipes.pop() {
            match recipe.checked_sub(self.originals) {
                None => nodes.push(recipe),
                Some(union) if !std::mem::replace(&mut seen[union], true) => recipes.extend(self.unions[union]),
                Some(_) => {}
            }
        }
        nodes
    }
}

/// A graph with a recipe for each node.
pub struct Reduced {
    pub graph: Graph,
    pub recipe: Vec<usize>,
}

/// The nodes of a [`Reduced`] under construction.
#[derive(Default)]
pub struct Builder {
    owner: Vec<usize>,
    cost: Vec<f64>,
    children: Lists,
    recipe: Vec<usize>,
}

impl Builder {
    /// `children` must be sorted and distinct.
    pub fn add(&mut self, class: usize, cost: f64, children: impl IntoIterator<Item = usize>, recipe: usize) {
        self.owner.push(class);
        self.cost.push(cost);
        self.children.push(children);
        self.recipe.push(recipe);
    }

    pub fn finish(self, classes: usize, roots: Vec<usize>) -> Reduced {
        Reduced { graph: Graph::new(classes, self.owner, self.cost, self.children, roots), recipe: self.recipe }
    }
}

/// Applies every reduction until none shrinks the problem. `first` is a greedy choice that builds every root.
pub fn reduce(graph: &Graph, recipe: &[usize], first: &Greedy, recipes: &mut Recipes, meter: &mut Meter) -> Reduced {
    let stop = meter.after(BASE_STEPS + STEPS_PER_ITEM * graph.size() as u64);
    let keep = prune::undominated(graph, first, meter);
    let mut current = restrict(graph, recipe, &keep, graph.roots.clone(), |_, _| true, meter);
    // The exact search for required classes is the dearest rule, so it waits until the others slow down.
    let mut thorough = false;
    while !meter.reached(stop) {
        let before = current.graph.size();
        current = detach_roots(&current, meter);
        if let Some(inlined) = inline::inline(&current, recipes, stop, meter) {
            current = inlined;
        }
        let Reduced { graph, recipe } = &current;
        let greedy = greedy::by_tree_cost(graph, meter);
        let (mut keep, mut roots) = (prune::undominated(graph, &greedy, meter), graph.roots.clone());
        if thorough {
            roots.extend(prune::indispensable(graph, &greedy, &mut keep, stop, meter));
        }
        let known_roots = graph.roots.len();
        current = restrict(graph, recipe, &keep, roots, |_, _| true, meter);
        let progress = before.saturating_sub(current.graph.size()) + current.graph.roots.len() - known_roots;
        if thorough && progress <= before / NEGLIGIBLE {
            break;
        }
        thorough = progress <= before / 16;
    }
    current
}

/// Makes a root of each class that all the nodes of a root need, then drops the edges to roots. A root is built
/// anyway, so such an edge matters only where it could close a cycle.
fn detach_roots(Reduced { graph, recipe }: &Reduced, meter: &mut Meter) -> Reduced {
    let (mut roots, mut is_root) = (graph.roots.clone(), graph.root_flags());
    let mut next = 0;
    while let Some(&root) = roots.get(next) {
        next += 1;
        let Some((&first, others)) = graph.members[root].split_first() else { continue };
        for &child in &graph.children[first] {
            if !is_root[child] && others.iter().all(|&node| graph.children[node].binary_search(&child).is_ok()) {
                is_root[child] = true;
                roots.push(child);
            }
        }
    }
    let component = graph.components();
    meter.charge(2 * graph.size());
    let matters = |class: usize, child: usize| !is_root[child] || component[class] == component[child];
    restrict(graph, recipe, &vec![true; graph.nodes()], roots, matters, meter)
}

/// The kept nodes and edges that `roots` reach. Classes are renumbered in the same order.
fn restrict(
    graph: &Graph,
    recipe: &[usize],
    keep: &[bool],
    roots: Vec<usize>,
    keep_edge: impl Fn(usize, usize) -> bool,
    meter: &mut Meter,
) -> Reduced {
    meter.charge(3 * graph.size());
    let kept = |class: usize| graph.members[class].iter().copied().filter(|&node| keep[node]);
    let (mut reached, mut stack) = (vec![false; graph.classes()], roots.clone());
    while let Some(class) = stack.pop() {
        if !std::mem::replace(&mut reached[class], true) {
            stack.extend(kept(class).flat_map(|node| &graph.children[node]).filter(|&&child| !reached[child]));
        }
    }
    let classes: Vec<_> = (0..graph.classes()).filter(|&class| reached[class]).collect();
    let mut number = vec![NONE; graph.classes()];
    for (new, &class) in classes.iter().enumerate() {
        number[class] = new;
    }
    let mut builder = Builder::default();
    for &class in &classes {
        for node in kept(class) {
            let children = graph.children[node].iter().filter(|&&child| keep_edge(class, child));
            builder.add(number[class], graph.cost[node], children.map(|&child| number[child]), recipe[node]);
        }
    }
    builder.finish(classes.len(), roots.iter().map(|&root| number[root]).collect())
}

/// The connected pieces of a reduced problem, whose optima add.
pub fn split(Reduced { graph, recipe }: &Reduced) -> impl Iterator<Item = Reduced> {
    let is_root = graph.root_flags();
    let mut number = vec![NONE; graph.classes()];
    graph.roots.iter().filter_map(move |&root| {
        let (mut classes, mut stack) = (Vec::new(), vec![root]);
        while let Some(class) = stack.pop() {
            if number[class] == NONE {
                number[class] = 0;
                classes.push(class);
                let children = graph.members[class].iter().flat_map(|&node| &graph.children[node]);
                let parents = graph.users[class].iter().map(|&node| &graph.owner[node]);
                stack.extend(children.chain(parents).filter(|&&other| number[other] == NONE));
            }
        }
        classes.sort_unstable();
        for (new, &class) in classes.iter().enumerate() {
            number[class] = new;
        }
        let mut builder = Builder::default();
        for &node in classes.iter().flat_map(|&class| &graph.members[class]) {
            let children = graph.children[node].iter().map(|&child| number[child]);
            builder.add(number[graph.owner[node]], graph.cost[node], children, recipe[node]);
        }
        let roots = classes.iter().filter(|&&class| is_root[class]).map(|&class| number[class]);
        (!classes.is_empty()).then(|| builder.finish(classes.len(), roots.collect()))
    })
}
