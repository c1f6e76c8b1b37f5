//! The indexed, immutable form of a problem that every stage works on.
//!
//! Classes and nodes are plain indices. A node's children are sorted and distinct, and no cost is negative or NaN.
//! A *choice* is a node, or [`NONE`], for each class.

use std::ops::Index;

/// No node, class or position.
pub const NONE: usize = usize::MAX;

/// A list of lists in two allocations.
#[derive(Clone, Debug)]
pub struct Lists {
    starts: Vec<usize>,
    items: Vec<usize>,
}

impl Default for Lists {
    fn default() -> Self {
        Self { starts: vec![0], items: Vec::new() }
    }
}

impl Lists {
    /// For each key below `keys`, the items paired with it, in the order given.
    pub fn grouped(keys: usize, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Self {
        let mut starts = vec![0; keys + 1];
        pairs.clone().for_each(|(key, _)| starts[key + 1] += 1);
        for key in 0..keys {
            starts[key + 1] += starts[key];
        }
        let (mut items, mut next) = (vec![0; starts[keys]], starts.clone());
        pairs.for_each(|(key, item)| {
            items[next[key]] = item;
            next[key] += 1;
        });
        Self { starts, items }
    }

    pub fn push(&mut self, list: impl IntoIterator<Item = usize>) {
        self.items.extend(list);
        self.starts.push(self.items.len());
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// All the lists, end to end.
    pub fn items(&self) -> &[usize] {
        &self.items
    }

    /// For each item below `keys`, the lists that hold it.
    pub fn transposed(&self, keys: usize) -> Self {
        Self::grouped(keys, (0..self.len()).flat_map(|list| self[list].iter().map(move |&item| (item, list))))
    }
}

impl Index<usize> for Lists {
    type Output = [usize];

    fn index(&self, list: usize) -> &[usize] {
        &self.items[self.starts[list]..self.starts[list + 1]]
    }
}

/// Nodes that build every root with no cycle, children first.
#[derive(Clone, Debug)]
pub struct Selection {
    pub nodes: Vec<usize>,
    pub cost: f64,
}

impl Selection {
    /// Becomes `found` if that is cheaper.
    pub fn improve(&mut self, found: Option<Selection>) {
        if let Some(found) = found.filter(|found| found.cost < self.cost) {
            *self = found;
        }
    }
}

pub struct Graph {
    /// The class of each node.
    pub owner: Vec<usize>,
    pub cost: Vec<f64>,
    /// The classes that each node needs.
    pub children: Lists,
    /// The nodes of each class.
    pub members: Lists,
    /// The nodes that need each class.
    pub users: Lists,
    /// Sorted and distinct.
    pub roots: Vec<usize>,
}

impl Graph {
    pub fn new(classes: usize, owner: Vec<usize>, cost: Vec<f64>, children: Lists, mut roots: Vec<usize>) -> Self {
        roots.sort_unstable();
        roots.dedup();
        let members = Lists::grouped(classes, owner.iter().copied().zip(0..));
        let users = children.transposed(classes);
        Self { owner, cost, children, members, users, roots }
    }

    pub fn classes(&self) -> usize {
        self.members.len()
    }

    pub fn nodes(&self) -> usize {
        self.owner.len()
    }

    /// The steps that one pass over the graph takes.
    pub fn size(&self) -> usize {
        self.classes() + self.nodes() + self.children.items().len()
    }

    /// For each class, whether it is a root.
    pub fn root_flags(&self) -> Vec<bool> {
        let mut flags = vec![false; self.classes()];
        self.roots.iter().for_each(|&root| flags[root] = true);
        flags
    }

    /// `nodes` as a choice, unless one is unknown or two compete for a class.
    pub fn choice_of(&self, nodes: impl IntoIterator<Item = usize>) -> Option<Vec<usize>> {
        let mut choice = vec![NONE; self.classes()];
        for node in nodes {
            let old = std::mem::replace(&mut choice[*self.owner.get(node)?], node);
            if old != NONE && old != node {
                return None;
            }
        }
        Some(choice)
    }

    /// What the roots need under `choice`, unless that has a gap or a cycle.
    pub fn select(&self, choice: &[usize]) -> Option<Selection> {
        #[derive(Clone, Copy)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visit = vec![Visit::New; self.classes()];
        let mut stack: Vec<_> = self.roots.iter().rev().map(|&root| (root, false)).collect();
        let mut selection = Selection { nodes: Vec::new(), cost: 0.0 };
        while let Some((class, leaving)) = stack.pop() {
            let node = choice[class];
            match visit[class] {
                Visit::Open if leaving => {
                    visit[class] = Visit::Done;
                    selection.nodes.push(node);
                    selection.cost += self.cost[node];
                }
                Visit::New if node != NONE => {
                    visit[class] = Visit::Open;
                    stack.push((class, true));
                    stack.extend(self.children[node].iter().rev().map(|&child| (child, false)));
                }
                Visit::New | Visit::Open => return None,
                Visit::Done => {}
            }
        }
        Some(selection)
    }

    /// For each class, the distinct classes that any of its nodes needs.
    pub fn successors(&self) -> Lists {
        let (mut lists, mut seen_by) = (Lists::default(), vec![NONE; self.classes()]);
        for class in 0..self.classes() {
            let children = self.members[class].iter().flat_map(|&node| &self.children[node]).copied();
            lists.push(children.filter(|&child| std::mem::replace(&mut seen_by[child], class) != class));
        }
        lists
    }

    /// The strongly connected component of each class (Tarjan). Children never have a higher number than parents.
    pub fn components(&self) -> Vec<usize> {
        let (successors, classes) = (self.successors(), self.classes());
        let (mut component, mut index, mut low) = (vec![NONE; classes], vec![NONE; classes], vec![0; classes]);
        let (mut path, mut open, mut visited, mut found) = (Vec::new(), Vec::new(), 0, 0);
        for start in 0..classes {
            if index[start] == NONE {
                path.push((start, 0));
            }
            while let Some((class, next)) = path.pop() {
                if index[class] == NONE {
                    (index[class], low[class]) = (visited, visited);
                    visited += 1;
                    open.push(class);
                }
                match successors[class].get(next) {
                    Some(&child) if index[child] == NONE => path.extend([(class, next), (child, 0)]),
                    Some(&child) => {
                        if component[child] == NONE {
                            low[class] = low[class].min(low[child]);
                        }
                        path.push((class, next + 1));
                    }
                    None if low[class] == index[class] => {
                        while let Some(member) = open.pop_if(|member| index[*member] >= index[class]) {
                            component[member] = found;
                        }
                        found += 1;
                    }
                    None => {}
                }
            }
        }
        component
    }
}
