//! Where to try a pattern. Most rules match almost nowhere, so the search starts from the rarest
//! operator in the pattern and climbs to the classes that could be its root.

use egg::Id;

use crate::rules::analysis::Graph;
use crate::rules::attr::Sort;
use crate::rules::lang::{Head, Node};
use crate::rules::term::Term;

/// Climbing costs more for each class than trying it does, so an anchor must be this much rarer than the root.
const CLIMBING_COST: usize = 2;

/// A part of a pattern, and the heads of the nodes above it, from the root down.
struct Anchor<'a> {
    term: &'a Term,
    above: Vec<Head>,
}

impl Anchor<'_> {
    /// The classes that the part could match, unless it is a variable.
    fn classes<'g>(&self, graph: &'g Graph) -> Option<Box<dyn ExactSizeIterator<Item = Id> + 'g>> {
        Some(match self.term {
            Term::Node(head, _) => match graph.classes_for_op(&Some(*head)) {
                Some(classes) => Box::new(classes),
                None => Box::new(std::iter::empty()),
            },
            Term::Value(value) => Box::new(graph.lookup(Node::Attr(value.to_attr()?)).into_iter()),
            _ => return None,
        })
    }

    fn cost(&self, graph: &Graph) -> Option<usize> {
        let classes = self.classes(graph)?;
        let count = match self.term {
            Term::Value(_) => classes.map(|class| graph[class].parents().len()).sum(),
            _ => classes.len(),
        };
        Some(if self.above.is_empty() { count } else { count * CLIMBING_COST })
    }
}

/// The classes of `sort` in which `pattern` could match, in order.
pub(crate) fn candidates(graph: &Graph, pattern: &Term, sort: Sort) -> Vec<Id> {
    let (mut anchors, mut next) = (vec![Anchor { term: pattern, above: Vec::new() }], 0);
    while let Some(Anchor { term, above }) = anchors.get(next) {
        if let (Term::Node(head, children), above) = (*term, above.clone()) {
            anchors.extend(children.iter().map(|term| Anchor { term, above: [&above[..], &[*head]].concat() }));
        }
        next += 1;
    }
    let rarest = anchors.iter().filter_map(|anchor| Some((anchor.cost(graph)?, anchor))).min_by_key(|(cost, _)| *cost);
    let Some((_, anchor)) = rarest else {
        return sorted(graph.classes().filter(|class| class.data.ty.sort() == sort).map(|class| class.id));
    };
    anchor.above.iter().rev().fold(sorted(anchor.classes(graph).into_iter().flatten()), |classes, &head| {
        let parents = classes.into_iter().flat_map(|class| graph[class].parents());
        sorted(parents.filter(|&id| graph.id_to_node(id).head() == Some(head)).map(|id| graph.find(id)))
    })
}

fn sorted(classes: impl Iterator<Item = Id>) -> Vec<Id> {
    let mut classes: Vec<Id> = classes.collect();
    classes.sort_unstable();
    classes.dedup();
    classes
}
