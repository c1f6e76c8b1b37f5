//! How near a rule that never fired came to it.

use egg::{Id, Searcher, Subst, Var};
use serde::{Deserialize, Serialize};

use super::study::Part;
use crate::rules::analysis::Graph;
use crate::rules::attr::Sort;
use crate::rules::join::complete;
use crate::rules::lang::Head;
use crate::rules::rewrite::{Production, Refusal, patterns};
use crate::rules::term::Term;
use crate::saturate::candidates;

/// The most matches of one pattern that are compared.
const MAX_MATCHES: usize = 100_000;

/// The place where a rule came nearest to firing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Miss {
    /// The value at which it was tried; `None` if no value has even the pattern's outermost operator.
    pub value: Option<String>,
    /// What stopped it.
    pub reason: String,
    /// Each variable that had matched, and what it stood for.
    pub bindings: Vec<(String, String)>,
}

/// How far a match got: the parts of the pattern that matched, then the clauses that held.
pub(super) type Nearness = (usize, usize);

/// The nearest miss of `production` in one region. `unhindered` is the reason where nothing in the rule stops it.
pub(super) fn nearest(part: &Part<'_>, production: &Production, unhindered: &str) -> (Nearness, Miss) {
    let (graph, _) = part.proofs.graph();
    let nearness = |refusal: &Option<Refusal<'_>>| match refusal {
        Some(Refusal::Constant) => 0,
        Some(Refusal::Clause(number)) => 1 + number,
        Some(_) => usize::MAX - 1,
        None => usize::MAX,
    };
    let whole = whole_matches(graph, production).into_iter().rev();
    let tried = whole.map(|(class, subst)| (production.build(graph, class, &subst).err(), class, subst));
    if let Some((refusal, class, subst)) = tried.max_by_key(|(refusal, ..)| nearness(refusal)) {
        let reason = refusal.as_ref().map_or(unhindered.into(), |refusal| production.explain(refusal));
        return ((usize::MAX, nearness(&refusal)), miss(part, production, class, &subst, reason));
    }
    if let Some((class, subst)) = matches(graph, &production.left, production.sort()).first() {
        let reason = "one left side matches here, but nothing beside it matches the others".into();
        return ((usize::MAX, 0), miss(part, production, *class, subst, reason));
    }
    // The pattern is cut off before each of its demands in turn, until what is left has no match.
    let mut last = None;
    for kept in 0.. {
        let mut cutter = Cutter { left: kept, seen: Vec::new(), fresh: production.variables.len(), first_cut: None };
        let pattern = cutter.cut(&production.left);
        match (matches(graph, &pattern, production.sort()).into_iter().next(), cutter.first_cut) {
            (Some((class, subst)), Some(cut)) => last = Some((kept, class, subst, cut)),
            _ => break,
        }
    }
    let Some((kept, class, subst, (wanted, var))) = last.filter(|(kept, ..)| *kept > 0) else {
        let reason = format!("the program has no {}", demand(production, &production.left));
        return ((0, 0), Miss { value: None, reason, bindings: Vec::new() });
    };
    let found = describe(part, subst[Var::from_u32(var as u32)]);
    let reason = format!("where the pattern has {}, the program has {found}", demand(production, wanted));
    ((kept, 0), miss(part, production, class, &subst, reason))
}

/// The matches of all the left sides of `production`.
pub(super) fn whole_matches(graph: &Graph, production: &Production) -> Vec<(Id, Subst)> {
    let mut found = Vec::new();
    for (class, own) in matches(graph, &production.left, production.sort()) {
        found.extend(complete(graph, &production.others, class, own).into_iter().map(|subst| (class, subst)));
    }
    found
}

/// The matches of `pattern`, in every order of its commutative operands.
fn matches(graph: &Graph, pattern: &Term, sort: Sort) -> Vec<(Id, Subst)> {
    let orders = patterns(pattern).unwrap_or_default();
    let places = candidates(graph, pattern, sort).into_iter().flat_map(|class| orders.iter().map(move |o| (class, o)));
    let found = places.filter_map(|(class, order)| order.search_eclass_with_limit(graph, class, MAX_MATCHES));
    found.flat_map(|at| at.substs.into_iter().map(move |subst| (at.eclass, subst))).take(MAX_MATCHES).collect()
}

fn miss(part: &Part<'_>, production: &Production, class: Id, subst: &Subst, reason: String) -> Miss {
    let named = production.variables.iter().enumerate().filter(|(_, variable)| !variable.name.is_empty());
    let bound = named.filter_map(|(var, variable)| Some((variable, *subst.get(Var::from_u32(var as u32))?)));
    let bindings = bound.map(|(variable, class)| (variable.name.clone(), describe(part, class))).collect();
    Miss { value: Some(describe(part, class)), reason, bindings }
}

fn describe(part: &Part<'_>, class: Id) -> String {
    let (graph, tensor) = part.proofs.graph();
    let facts = &graph[class].data;
    match (facts.constant, tensor(class)) {
        (Some(value), _) => format!("the constant {value} ({})", facts.ty),
        (_, Some(tensor)) if facts.ty.sort() == Sort::Buffer => format!("the buffer of {}", part.class(tensor)),
        (_, Some(tensor)) if facts.pinned => format!("a pin of {}", part.class(tensor)),
        (_, Some(tensor)) => part.class(tensor),
        (_, None) => facts.ty.to_string(),
    }
}

/// What a part of a pattern asks of the program, in words.
fn demand(production: &Production, part: &Term) -> String {
    match part {
        Term::Node(head, children) => {
            let given =
                children.iter().filter_map(|child| if let Term::Value(value) = child { value.to_attr() } else { None });
            let mut words: Vec<String> = given.map(|attr| attr.to_string()).collect();
            if words.is_empty() || !matches!(head, Head::Unary | Head::Binary) {
                words.insert(0, head.to_string());
            }
            format!("`{}`", words.join(" "))
        }
        &Term::Var(var) if !production.variables[var].name.is_empty() => {
            format!("`{}` again", production.variables[var].name)
        }
        _ => production.sort().to_string(),
    }
}

/// Keeps the first demands of a pattern, which are its operators and its repeated variables, and
/// puts new variables in the place of the others.
struct Cutter<'a> {
    left: usize,
    seen: Vec<usize>,
    fresh: usize,
    /// The first demand that was cut off, and the variable in its place.
    first_cut: Option<(&'a Term, usize)>,
}

impl<'a> Cutter<'a> {
    fn cut(&mut self, term: &'a Term) -> Term {
        let demands = match term {
            Term::Var(var) => self.seen.contains(var),
            other => matches!(other, Term::Node(..)),
        };
        if demands && self.left == 0 {
            self.first_cut.get_or_insert((term, self.fresh));
            self.fresh += 1;
            return Term::Var(self.fresh - 1);
        }
        self.left -= usize::from(demands);
        match term {
            Term::Node(head, children) => Term::Node(*head, children.iter().map(|child| self.cut(child)).collect()),
            &Term::Var(var) => {
                self.seen.push(var);
                term.clone()
            }
            _ => term.clone(),
        }
    }
}
