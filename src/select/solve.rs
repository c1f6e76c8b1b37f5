//! Selection proper: buffers are classes, candidates are nodes, and their costs add.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Candidates;
use crate::extract::{Budget, ClassId, NodeId, Problem};
use crate::saturate::StoredId;
use crate::{Error, Result};

/// A candidate that is used, and which of its results are taken from it.
pub(crate) type Pick = (usize, Vec<StoredId>);

/// The picks for one region, in an order that can run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Picks {
    pub picks: Vec<Pick>,
    pub cost: f64,
    /// No choice among these candidates costs less.
    pub lower_bound: f64,
}

impl Picks {
    pub fn numbers(&self) -> Vec<usize> {
        self.picks.iter().map(|(number, _)| *number).collect()
    }
}

/// The selection problem of a region.
pub(crate) struct Selection {
    pub problem: Problem,
    /// For each node, its candidate and the buffer that it gives. A kernel with several results is a
    /// node that gives none, under a free node for each.
    pub nodes: Vec<(usize, Option<StoredId>)>,
    /// The first node of each candidate that is on offer.
    first: FxHashMap<usize, NodeId>,
}

impl Selection {
    /// The problem of filling `outputs` with the candidates that are `allowed`.
    pub fn new(candidates: &Candidates, outputs: &[StoredId], allowed: impl IntoIterator<Item = usize>) -> Self {
        Self::within(Problem::new(), candidates, outputs, allowed, 1.0)
    }

    /// The same, added to `problem`, with every cost multiplied by `scale`.
    pub fn within(
        problem: Problem,
        candidates: &Candidates,
        outputs: &[StoredId],
        allowed: impl IntoIterator<Item = usize>,
        scale: f64,
    ) -> Self {
        let mut selection = Self { problem, nodes: Vec::new(), first: FxHashMap::default() };
        let mut classes: FxHashMap<StoredId, ClassId> = FxHashMap::default();
        let mut class = |problem: &mut Problem, stored| *classes.entry(stored).or_insert_with(|| problem.add_class());
        let Self { problem, nodes, first } = &mut selection;
        for &output in outputs {
            let root = class(problem, output);
            problem.add_root(root);
        }
        for number in allowed {
            let candidate = &candidates.all[number];
            let loads: Vec<ClassId> = candidate.loads().map(|stored| class(problem, stored)).collect();
            let only = candidate.results.first().copied().filter(|_| candidate.results.len() == 1);
            let own = if let Some(stored) = only { class(problem, stored) } else { problem.add_class() };
            first.insert(number, problem.add_node(own, candidate.cost * scale, loads));
            nodes.push((number, only));
            for &stored in candidate.results.iter().filter(|_| only.is_none()) {
                let given = class(problem, stored);
                problem.add_node(given, 0.0, [own]);
                nodes.push((number, Some(stored)));
            }
        }
        selection
    }

    /// The cheapest picks found within `budget`; never dearer than any of `starts`, which are lists of
    /// candidates. Where several of one list give a buffer, the first does.
    pub fn solve(&self, budget: &Budget, starts: &[&[usize]]) -> Result<Picks> {
        let nodes = |start: &&[usize]| {
            let (mut nodes, mut given) = (Vec::new(), FxHashSet::default());
            for (number, first) in start.iter().filter_map(|number| Some((*number, self.first.get(number)?.index()))) {
                let own = (first..self.nodes.len()).take_while(|&node| self.nodes[node].0 == number);
                nodes.extend(
                    own.filter(|&node| self.nodes[node].1.is_none_or(|stored| given.insert(stored))).map(NodeId),
                );
            }
            nodes
        };
        let solution =
            self.problem.solve_from(budget, &starts.iter().map(nodes).collect::<Vec<_>>()).map_err(Error::internal)?;
        let mut picks: Vec<Pick> = Vec::new();
        let mut places = FxHashMap::default();
        for &(number, given) in solution.nodes().iter().map(|node| &self.nodes[node.index()]) {
            let place = *places.entry(number).or_insert_with(|| {
                picks.push((number, Vec::new()));
                picks.len() - 1
            });
            picks[place].1.extend(given);
        }
        Ok(Picks { picks, cost: solution.cost, lower_bound: solution.lower_bound })
    }
}
