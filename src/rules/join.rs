//! Matching the other left sides of a rule that has several.
//!
//! They all share a tensor, so each is looked for by climbing from that tensor's class.

use egg::{Id, Pattern, Searcher, Subst, Var};

use super::analysis::Graph;
use super::lang::{Head, Node};
use super::rewrite::patterns;
use super::term::Term;

/// A class with more readers than this is not climbed from, since its readers would be matched in every pair.
const MAX_READERS: usize = 64;
/// The most ways in which one match is completed.
const MAX_COMPLETIONS: usize = 4096;

/// A left side that must match too, somewhere else.
#[derive(Clone, Debug)]
pub(crate) struct Beside {
    pub term: Term,
    patterns: Vec<Pattern<Node>>,
    /// A variable that it shares, and the heads of the nodes above that, from the variable up.
    shared: usize,
    above: Vec<Head>,
}

impl Beside {
    /// `None` if its commutative operators have too many orders.
    pub fn new(term: Term, shared: usize) -> Option<Self> {
        Some(Self { patterns: patterns(&term)?, above: heads_above(&term, shared)?, shared, term })
    }

    /// The classes in which it could match.
    fn places(&self, graph: &Graph, subst: &Subst) -> Vec<Id> {
        let mut classes = Vec::from_iter(subst.get(Var::from_u32(self.shared as u32)).copied());
        for &head in &self.above {
            let readers = classes.iter().map(|&class| graph[class].parents());
            let readers = readers.filter(|readers| readers.len() <= MAX_READERS).flatten();
            classes =
                readers.filter(|&id| graph.id_to_node(id).head() == Some(head)).map(|id| graph.find(id)).collect();
            classes.sort_unstable();
            classes.dedup();
        }
        classes
    }
}

fn heads_above(term: &Term, var: usize) -> Option<Vec<Head>> {
    match term {
        Term::Var(other) if *other == var => Some(Vec::new()),
        Term::Node(head, children) => {
            let below = children.iter().find_map(|child| heads_above(child, var))?;
            Some([&below[..], &[*head]].concat())
        }
        _ => None,
    }
}

/// The ways to extend a match at `class` so that each of `others` matches in a class of its own.
pub(crate) fn complete(graph: &Graph, others: &[Beside], class: Id, subst: Subst) -> Vec<Subst> {
    let mut partial = vec![(vec![class], subst)];
    for other in others {
        let mut next = Vec::new();
        for (taken, subst) in &partial {
            for place in other.places(graph, subst).into_iter().filter(|place| !taken.contains(place)) {
                for pattern in &other.patterns {
                    let found = pattern.search_eclass_with_limit(graph, place, MAX_COMPLETIONS - next.len());
                    let joined = found.iter().flat_map(|at| &at.substs).filter_map(|more| joined(subst, more, pattern));
                    next.extend(joined.map(|subst| ([&taken[..], &[place]].concat(), subst)));
                }
            }
        }
        partial = next;
    }
    partial.into_iter().map(|(_, subst)| subst).collect()
}

/// Both matches as one, if they agree.
fn joined(first: &Subst, second: &Subst, pattern: &Pattern<Node>) -> Option<Subst> {
    let mut both = first.clone();
    for var in pattern.vars() {
        if both.insert(var, second[var]).is_some_and(|earlier| earlier != second[var]) {
            return None;
        }
    }
    Some(both)
}
