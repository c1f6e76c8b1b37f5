//! One direction of a rule as egg rewrites: a pattern for each order of its commutative operands,
//! and an applier that runs the clauses and builds the right side.

use std::fmt;
use std::sync::Arc;

use egg::{Applier, ENodeOrVar, Id, Pattern, PatternAst, Subst, Symbol, Var};

use super::analysis::{Analyzer, BROKEN_PIN, Graph, attr};
use super::attr::{Attr, Sort};
use super::build::{Built, type_of};
use super::evaluate::{Bindings, Evaluator, MAX_STEPS};
use super::join::Beside;
use super::lang::{Head, Node, Type};
use super::shorthand::Shorthand;
use super::term::{SELF, Term};
use super::value::Val;

/// The most operand orders that one pattern is matched in.
pub(super) const MAX_ORDERS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    /// As written; empty for one that stands for a number or a call in the pattern.
    pub name: String,
    pub sort: Sort,
}

/// A step between matching and building.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// The variable stands for this number or call in the pattern.
    Equal(usize, Term),
    /// Gives the variable this value. One that has a value already must have this one.
    Let(usize, Term),
    Require(Term),
    Shorthand(Written),
}

impl Action {
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let (first, rest) = match self {
            Self::Equal(_, term) | Self::Let(_, term) | Self::Require(term) => (term, &[][..]),
            Self::Shorthand(written) => (&written.list, &written.operands[..]),
        };
        [first].into_iter().chain(rest)
    }
}

/// A shorthand in a pattern. The variable stands for its attribute.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub var: usize,
    pub shorthand: Shorthand,
    pub list: Term,
    pub operands: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(crate) struct Clause {
    pub action: Action,
    /// As written.
    pub text: String,
    /// Whether it is a guard of `:worth`, without which the rule must still be right.
    pub is_heuristic: bool,
}

/// What one direction of a rule says.
#[derive(Clone, Debug)]
pub(crate) struct Production {
    /// `?self` is the first.
    pub variables: Vec<Variable>,
    /// Nodes, variables and attributes only.
    pub left: Term,
    /// The rule's other left sides.
    pub others: Vec<Beside>,
    pub clauses: Vec<Clause>,
    pub right: Term,
}

/// Why a rule does not fire where its pattern matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal<'a> {
    /// Nothing improves on a constant, and a rule that rounds differently would give it two values.
    Constant,
    /// The clause with this number does not hold.
    Clause(usize),
    Declined(&'a str),
    IllTyped(String),
    /// Its clauses and its right side took too many steps.
    Exhausted,
}

impl Refusal<'_> {
    /// Whether it comes from something that the rule's author wrote.
    pub fn is_the_rules_own(&self) -> bool {
        *self != Self::Constant
    }
}

impl Production {
    /// A refusal in the words of the rule.
    pub fn explain(&self, refusal: &Refusal<'_>) -> String {
        match refusal {
            Refusal::Constant => "the value is already known to be a constant".into(),
            Refusal::Clause(number) => match &self.clauses[*number] {
                Clause { action: Action::Require(_), text, .. } => format!("the guard `{text}` refused"),
                Clause { action: Action::Let(..), text, .. } => format!("`{text}` has no value"),
                Clause { text, .. } => format!("something else stands in the place of `{text}`"),
            },
            Refusal::Declined(function) => format!("the function `{function}` declined"),
            Refusal::IllTyped(error) => format!("the right side is ill-typed: {error}"),
            Refusal::Exhausted => format!("at one match it takes more than the limit of {MAX_STEPS} steps"),
        }
    }

    /// The sort of both sides.
    pub fn sort(&self) -> Sort {
        self.variables[SELF].sort
    }

    /// The terms of the clauses, and the right side.
    pub fn expressions(&self) -> impl Iterator<Item = &Term> {
        self.clauses.iter().filter_map(|clause| clause.action.terms().next()).chain([&self.right])
    }

    /// Whether the right side may have a node whose head passes `test`.
    pub fn builds(&self, test: impl Fn(Head) -> bool) -> bool {
        let named = self.clauses.iter().filter(|clause| matches!(clause.action, Action::Let(..)));
        named.flat_map(|clause| clause.action.terms()).chain([&self.right]).any(|term| term.any_head(&test))
    }

    /// Whether it may call one of these built-in functions.
    pub fn calls(&self, names: &[&str]) -> bool {
        self.expressions()
            .flat_map(Term::parts)
            .any(|part| matches!(part, Term::Call(called, _) if called.calls(names)))
    }

    /// Runs the clauses on a match.
    pub fn admit(&self, graph: &Graph, class: Id, subst: &Subst) -> Result<Bindings, Refusal<'_>> {
        self.run_clauses(&mut Evaluator::new(graph), graph, class, subst)
    }

    fn run_clauses(
        &self,
        evaluator: &mut Evaluator<'_>,
        graph: &Graph,
        class: Id,
        subst: &Subst,
    ) -> Result<Bindings, Refusal<'_>> {
        if graph[class].data.constant.is_some() {
            return Err(Refusal::Constant);
        }
        let bound = |var: usize| if var == SELF { Some(class) } else { subst.get(Var::from_u32(var as u32)).copied() };
        let mut bindings: Bindings =
            (0..self.variables.len()).map(|var| Some(Val::of_class(graph, bound(var)?))).collect();
        for (number, clause) in self.clauses.iter().enumerate() {
            let holds = match &clause.action {
                Action::Require(guard) => evaluator.holds(guard, &mut bindings),
                Action::Equal(var, term) => {
                    evaluator.value(term, &mut bindings).map(|value| equal(graph, bindings[*var].as_ref(), &value))
                }
                Action::Let(var, term) => evaluator.value(term, &mut bindings).map(|value| {
                    bindings[*var].replace(value.clone()).is_none_or(|earlier| earlier.same(&value, graph))
                }),
                Action::Shorthand(written) => Ok(written.holds(evaluator, graph, &mut bindings).unwrap_or(false)),
            };
            match holds {
                Ok(true) => {}
                Err(Refusal::Exhausted) => return Err(Refusal::Exhausted),
                _ => return Err(Refusal::Clause(number)),
            }
        }
        Ok(bindings)
    }

    /// The right side for a match, without changing the e-graph.
    pub fn build(&self, graph: &Graph, class: Id, subst: &Subst) -> Result<Built, Refusal<'_>> {
        let mut evaluator = Evaluator::new(graph);
        let mut bindings = self.run_clauses(&mut evaluator, graph, class, subst)?;
        let right = evaluator.typed(&self.right, &mut bindings, graph[class].data.ty.tensor())?;
        let built = Built::new(graph, &right, subst, self.variables.len());
        let built = built.filter(|built| built.types.last().is_some_and(|ty| ty.sort() == self.sort()));
        built.ok_or_else(|| Refusal::IllTyped(format!("a function did not give a valid {}", self.sort())))
    }

    /// Whether the pattern looked into a pinned buffer, and the right side has none.
    fn drops_a_pin(&self, graph: &Graph, right: &Built) -> bool {
        let class_of = |var: usize| right.subst.get(Var::from_u32(var as u32)).copied();
        let options = (0..self.variables.len()).filter(|&var| self.variables[var].sort == Sort::Options);
        let mut matched = options.filter_map(|var| attr(graph, class_of(var)?));
        matched.any(|opts| matches!(opts, Attr::Options(opts) if !opts.removable))
            && right.types.iter().filter_map(Type::options).all(|opts| opts.removable)
            && !self.right.parts().iter().any(|part| matches!(part, Term::Var(SELF)))
    }
}

impl Written {
    /// Whether the attribute that matched is the shorthand's. Binds its list, if that is a new variable.
    fn holds(&self, evaluator: &mut Evaluator<'_>, graph: &Graph, bindings: &mut Bindings) -> Option<bool> {
        let shape_of =
            |operand| Some(type_of(graph, &evaluator.value(operand, bindings).ok()?)?.tensor()?.shape.clone());
        let shapes: Vec<Vec<usize>> = self.operands.iter().map(shape_of).collect::<Option<_>>()?;
        let matched = bindings[self.var].as_ref()?.to_attr()?;
        if let (&Term::Var(list), Attr::Map(map)) = (&self.list, &matched)
            && bindings[list].is_none()
        {
            bindings[list] = Some(Attr::List(self.shorthand.list(map, &shapes[0])?.into()).into());
        }
        let shapes: Vec<&[usize]> = shapes.iter().map(Vec::as_slice).collect();
        Some(self.shorthand.attr(evaluator.value(&self.list, bindings).ok()?.list()?, &shapes)? == matched)
    }
}

/// Whether what a pattern matched is the number or computed value written in its place.
fn equal(graph: &Graph, matched: Option<&Val>, written: &Val) -> bool {
    match (matched, written) {
        (Some(Val::Class(class)), Val::Number(number)) => graph[*class].data.constant.is_some_and(|c| number.is(c)),
        _ => matched.is_some_and(|matched| matched.same(written, graph)),
    }
}

struct Apply(Arc<Production>);

impl Applier<Node, Analyzer> for Apply {
    fn apply_one(
        &self,
        graph: &mut Graph,
        class: Id,
        subst: &Subst,
        left: Option<&PatternAst<Node>>,
        rule: Symbol,
    ) -> Vec<Id> {
        let right = match self.0.build(graph, class, subst) {
            Ok(right) => right,
            Err(refusal) => {
                graph.analysis.is_exhausted |= refusal == Refusal::Exhausted;
                return Vec::new();
            }
        };
        graph.analysis.applied += 1;
        graph.analysis.context = graph[class].data.context.next();
        if self.0.drops_a_pin(graph, &right) {
            graph.analysis.fault.get_or_insert(BROKEN_PIN.into());
        }
        let merged = match left.filter(|_| graph.are_explanations_enabled()) {
            Some(left) => {
                let before = graph.nodes().len();
                let (_, merged) = graph.union_instantiations(left, &right.ast, &right.subst, rule);
                let made = Some(before..graph.nodes().len()).filter(|ids| !ids.is_empty());
                graph.analysis.made.extend(made.map(|ids| (ids, rule)));
                merged
            }
            None => {
                let made = graph.add_instantiation(&right.ast, &right.subst);
                // Even a union that changes nothing would make the e-graph need rebuilding.
                made != graph.find(class) && graph.union_trusted(class, made, rule)
            }
        };
        if merged { vec![class] } else { Vec::new() }
    }
}

/// A production and its egg rewrites.
#[derive(Clone)]
pub(crate) struct Direction {
    pub production: Arc<Production>,
    /// One for each order of the commutative operands.
    pub rewrites: Vec<egg::Rewrite<Node, Analyzer>>,
}

impl fmt::Debug for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.production.fmt(f)
    }
}

impl Direction {
    pub fn new(name: &str, production: Production) -> Result<Self, String> {
        let production = Arc::new(production);
        let rewrite = |pattern| egg::Rewrite::new(name, pattern, Apply(production.clone()));
        let patterns = patterns(&production.left).ok_or_else(too_many_orders)?;
        Ok(Self { rewrites: patterns.into_iter().map(rewrite).collect::<Result<_, _>>()?, production })
    }

    /// The law that it states: itself without the guards of `:worth`.
    pub fn law(&self, name: &str) -> Self {
        let mut production = (*self.production).clone();
        production.clauses.retain(|clause| !clause.is_heuristic);
        Self::new(name, production).unwrap_or_else(|_| self.clone())
    }
}

pub(super) fn too_many_orders() -> String {
    format!("the pattern's commutative operators have more than {MAX_ORDERS} orders")
}

/// `term` as egg patterns, one for each distinct order of its commutative operands, if those are few enough.
pub(crate) fn patterns(term: &Term) -> Option<Vec<Pattern<Node>>> {
    let orders = 1usize.checked_shl(commuting(term)).filter(|&orders| orders <= MAX_ORDERS)?;
    let mut distinct: Vec<PatternAst<Node>> = Vec::new();
    for mut swaps in 0..orders {
        let mut ast = PatternAst::default();
        append(term, &mut swaps, &mut ast)?;
        if !distinct.contains(&ast) {
            distinct.push(ast);
        }
    }
    Some(distinct.into_iter().map(Pattern::new).collect())
}

fn commuting(term: &Term) -> u32 {
    let Term::Node(_, children) = term else { return 0 };
    u32::from(term.commutes()) + children.iter().map(commuting).sum::<u32>()
}

/// Appends `term`, taking one bit of `swaps` for each commutative node.
fn append(term: &Term, swaps: &mut usize, ast: &mut PatternAst<Node>) -> Option<Id> {
    let node = match term {
        Term::Var(var) => ENodeOrVar::Var(Var::from_u32(*var as u32)),
        Term::Value(value) => ENodeOrVar::ENode(Node::Attr(value.to_attr()?)),
        Term::Call(..) | Term::Special(..) | Term::Derived(..) => return None,
        Term::Node(head, children) => {
            let mut children: Vec<&Term> = children.iter().collect();
            if term.commutes() {
                children.swap(1, 1 + (*swaps & 1));
                *swaps >>= 1;
            }
            let ids: Option<Vec<Id>> = children.into_iter().map(|child| append(child, swaps, ast)).collect();
            ENodeOrVar::ENode(Node::new(*head, ids?))
        }
    };
    Some(ast.add(node))
}
