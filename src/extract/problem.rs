//! The public problem, its solution and its errors.
//!
//! Building a problem never fails; it is validated when it is solved or written.

use super::budget::{Budget, Meter};
use super::graph::{Graph, Lists, NONE};
use super::{greedy, solve};

/// A class of a [`Problem`]. Ids count up from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub usize);

/// A node of a [`Problem`]. Ids count up from 0, across all classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

impl ClassId {
    /// The number of classes added before this one.
    pub fn index(self) -> usize {
        self.0
    }
}

impl NodeId {
    /// The number of nodes added before this one.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Why a problem has no answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ExtractError {
    /// A cost is negative or NaN.
    #[error("node {} costs {cost}, but a cost must be zero or more", node.0)]
    InvalidCost {
        /// The first such node.
        node: NodeId,
        /// Its cost.
        cost: f64,
    },
    /// Every way to build this root has a cycle, an empty class or an infinite cost.
    #[error("root class {} cannot be built: every way has a cycle, an empty class or an infinite cost", .0.0)]
    Unbuildable(ClassId),
    /// A node or a root names a class that is not there.
    #[error("there is no class {}", .0.0)]
    UnknownClass(ClassId),
    /// The cheapest selection found costs more than an `f64` holds.
    #[error("the total cost overflows")]
    Overflow,
    /// A serialized e-graph is malformed or has no answer. The message uses the file's own names.
    #[error("invalid e-graph: {0}")]
    InvalidEGraph(String),
}

/// Classes, their alternative nodes, and the roots that must be built. See the [module](super) for an example.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    classes: usize,
    owners: Vec<usize>,
    costs: Vec<f64>,
    children: Lists,
    roots: Vec<usize>,
}

impl Problem {
    /// A problem with no classes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a class with no nodes yet.
    pub fn add_class(&mut self) -> ClassId {
        self.classes += 1;
        ClassId(self.classes - 1)
    }

    /// Adds a way to build `class` from `children`. A node of infinite cost is never chosen.
    pub fn add_node(&mut self, class: ClassId, cost: f64, children: impl IntoIterator<Item = ClassId>) -> NodeId {
        self.owners.push(class.0);
        self.costs.push(cost);
        self.children.push(children.into_iter().map(ClassId::index));
        NodeId(self.owners.len() - 1)
    }

    /// Requires `class` to be built.
    pub fn add_root(&mut self, class: ClassId) {
        self.roots.push(class.0);
    }

    /// The cheapest selection that `budget` allows finding.
    ///
    /// # Errors
    ///
    /// If a cost is negative or NaN, a class is unknown, a root cannot be built, or the total overflows.
    pub fn solve(&self, budget: &Budget) -> Result<Solution, ExtractError> {
        self.solve_from(budget, &[])
    }

    /// Like [`solve`](Self::solve), and never dearer than any valid start.
    ///
    /// A start lists nodes in any order, at most one per class. It is valid if they build every root with no cycle;
    /// nodes that no root needs are not paid for. Invalid starts are ignored.
    ///
    /// # Errors
    ///
    /// As [`solve`](Self::solve).
    pub fn solve_from(&self, budget: &Budget, starts: &[Vec<NodeId>]) -> Result<Solution, ExtractError> {
        let mut meter = Meter::new(budget);
        let graph = self.graph()?;
        let first = greedy::by_tree_cost(&graph, &mut meter);
        if let Some(&root) = graph.roots.iter().find(|&&root| first.choice[root] == NONE) {
            return Err(ExtractError::Unbuildable(ClassId(root)));
        }
        let starts = starts.iter().filter_map(|start| graph.choice_of(start.iter().map(|node| node.0)));
        let (best, bound) = solve::solve(&graph, first, starts, &mut meter);
        if !best.cost.is_finite() {
            return Err(ExtractError::Overflow);
        }
        let mut choices = vec![None; self.classes];
        for &node in &best.nodes {
            choices[graph.owner[node]] = Some(NodeId(node));
        }
        let nodes = best.nodes.into_iter().map(NodeId).collect();
        Ok(Solution { cost: best.cost, lower_bound: bound, choices, nodes })
    }

    /// The validated problem, with the same ids.
    pub(super) fn graph(&self) -> Result<Graph, ExtractError> {
        if let Some(node) = self.costs.iter().position(|cost| cost.is_nan() || *cost < 0.0) {
            return Err(ExtractError::InvalidCost { node: NodeId(node), cost: self.costs[node] });
        }
        let mut named = self.owners.iter().chain(self.children.items()).chain(&self.roots);
        if let Some(&class) = named.find(|&&class| class >= self.classes) {
            return Err(ExtractError::UnknownClass(ClassId(class)));
        }
        let (mut children, mut set) = (Lists::default(), Vec::new());
        for node in 0..self.owners.len() {
            self.children[node].clone_into(&mut set);
            set.sort_unstable();
            set.dedup();
            children.push(set.iter().copied());
        }
        // `abs` turns -0 into +0, so that costs order as their bits do.
        let costs = self.costs.iter().map(|cost| cost.abs()).collect();
        Ok(Graph::new(self.classes, self.owners.clone(), costs, children, self.roots.clone()))
    }

    /// The children of `node` as they were given, in order and with repeats.
    pub(super) fn children(&self, node: usize) -> &[usize] {
        &self.children[node]
    }
}

/// A valid selection, and how far from optimal it can be.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Solution {
    /// The sum of the costs of [`nodes`](Self::nodes).
    pub cost: f64,
    /// No selection costs less, up to a relative rounding error of 1e-9. At most `cost`.
    pub lower_bound: f64,
    choices: Vec<Option<NodeId>>,
    nodes: Vec<NodeId>,
}

impl Solution {
    /// The node chosen for `class`, or `None` if no root needs the class.
    pub fn choice(&self, class: ClassId) -> Option<NodeId> {
        self.choices.get(class.0).copied().flatten()
    }

    /// The chosen nodes, children before parents.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// Whether the bound proves that nothing is cheaper.
    pub fn is_optimal(&self) -> bool {
        self.lower_bound >= self.cost
    }
}
