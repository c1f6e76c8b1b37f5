//! Problems read from and written as egraph-serialize JSON, the format of extraction-gym.
//!
//! In that format a node's children are node ids, each standing for its class.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use egraph_serialize::{Cost, EGraph, Node};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::budget::Meter;
use super::graph::NONE;
use super::{Budget, ClassId, ExtractError, NodeId, Problem, greedy};

/// An e-graph read from egraph-serialize JSON.
///
/// ```
/// use eggja::extract::{Budget, Serialized};
///
/// let text = r#"{
///     "nodes": {
///         "x": {"op": "x", "eclass": "a", "cost": 2},
///         "neg": {"op": "neg", "eclass": "a", "cost": 0, "children": ["x"]}
///     },
///     "root_eclasses": ["a"]
/// }"#;
/// let answer = Serialized::parse(text)?.solve(&Budget::default())?;
/// assert_eq!((answer.cost, answer.choices["a"].as_str()), (2.0, "x"));
/// # Ok::<(), eggja::extract::ExtractError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Serialized {
    problem: Problem,
    class_names: Vec<egraph_serialize::ClassId>,
    node_names: Vec<egraph_serialize::NodeId>,
    parse_time: Duration,
}

/// A solution in the names of a [`Serialized`] e-graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The sum of the chosen nodes' costs.
    pub cost: f64,
    /// No extraction costs less. Equal to `cost` when that is proved optimal.
    pub lower_bound: f64,
    /// The node chosen for each class that the roots need.
    pub choices: BTreeMap<String, String>,
}

impl Serialized {
    /// Reads an e-graph. A node with no `cost` costs 1, and one marked `subsumed` is never chosen.
    ///
    /// # Errors
    ///
    /// [`ExtractError::InvalidEGraph`] if the text is malformed, has no root, or names a child that is not there.
    pub fn parse(text: &str) -> Result<Self, ExtractError> {
        let start = Instant::now();
        let invalid = ExtractError::InvalidEGraph;
        let egraph: EGraph = serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?;
        if egraph.root_eclasses.is_empty() {
            return Err(invalid("`root_eclasses` is missing or empty".into()));
        }
        let (mut problem, mut classes) = (Problem::new(), IndexSet::new());
        let owners: Vec<_> = egraph.nodes.values().map(|node| ClassId(classes.insert_full(&node.eclass).0)).collect();
        for root in &egraph.root_eclasses {
            problem.add_root(ClassId(classes.insert_full(root).0));
        }
        for _ in &classes {
            problem.add_class();
        }
        for ((name, node), &owner) in egraph.nodes.iter().zip(&owners) {
            let class_of = |child| match egraph.nodes.get_index_of(child) {
                Some(index) => Ok(owners[index]),
                None => Err(invalid(format!("node `{name}` has the child `{child}`, which is not a node"))),
            };
            let children = node.children.iter().map(class_of).collect::<Result<Vec<_>, _>>()?;
            problem.add_node(owner, if node.subsumed { f64::INFINITY } else { node.cost.into_inner() }, children);
        }
        let class_names = classes.into_iter().cloned().collect();
        let node_names = egraph.nodes.into_keys().collect();
        Ok(Self { problem, class_names, node_names, parse_time: start.elapsed() })
    }

    /// Solves the e-graph. The time that [`parse`](Self::parse) took counts against the budget's time limit.
    ///
    /// # Errors
    ///
    /// [`ExtractError::InvalidEGraph`] if a cost is negative or a root cannot be built, or
    /// [`ExtractError::Overflow`].
    pub fn solve(&self, budget: &Budget) -> Result<Answer, ExtractError> {
        let solution = self.problem.solve(&budget.after(self.parse_time)).map_err(|error| self.with_names(error))?;
        let named = |(class, name): (usize, &egraph_serialize::ClassId)| {
            Some((name.to_string(), self.node_names[solution.choice(ClassId(class))?.0].to_string()))
        };
        let choices = self.class_names.iter().enumerate().filter_map(named).collect();
        Ok(Answer { cost: solution.cost, lower_bound: solution.lower_bound, choices })
    }

    fn with_names(&self, error: ExtractError) -> ExtractError {
        ExtractError::InvalidEGraph(match error {
            ExtractError::InvalidCost { node, cost } => {
                format!("node `{}` costs {cost}, but a cost must be zero or more", self.node_names[node.0])
            }
            ExtractError::Unbuildable(root) => {
                format!("root class `{}` has no finite term", self.class_names[root.0])
            }
            other => return other,
        })
    }
}

impl Problem {
    /// This problem as egraph-serialize JSON. Class 3 is named `c3`, node 7 is `n7`, and `label` gives its `op`.
    ///
    /// Nodes that can never be built are left out, as the format has no empty class and no infinite cost.
    ///
    /// # Errors
    ///
    /// If a cost is negative or NaN, or a class is unknown.
    pub fn to_json(&self, mut label: impl FnMut(NodeId) -> String) -> Result<String, ExtractError> {
        let graph = self.graph()?;
        let witness = greedy::by_tree_cost(&graph, &mut Meter::new(&Budget::unlimited())).choice;
        let class_name = |class: usize| egraph_serialize::ClassId::from(format!("c{class}"));
        let node_name = |node: usize| egraph_serialize::NodeId::from(format!("n{node}"));
        let mut egraph = EGraph::default();
        for node in 0..graph.nodes() {
            if let Ok(cost) = Cost::new(graph.cost[node])
                && cost.is_finite()
                && self.children(node).iter().all(|&child| witness[child] != NONE)
            {
                let children = self.children(node).iter().map(|&child| node_name(witness[child])).collect();
                let (op, eclass) = (label(NodeId(node)), class_name(graph.owner[node]));
                egraph.add_node(node_name(node), Node { op, children, eclass, cost, subsumed: false });
            }
        }
        egraph.root_eclasses = graph.roots.iter().map(|&root| class_name(root)).collect();
        serde_json::to_string(&egraph).map_err(|error| ExtractError::InvalidEGraph(error.to_string()))
    }
}
