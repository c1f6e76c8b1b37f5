//! One direction of a rule as egg rewrites: a pattern for each order of its commutative operands,
//! and an applier that runs the clauses and builds the right side.
//!
//! The right side is type-checked in full before any of it is added, so a rule that declines
//! leaves nothing behind.

use std::fmt;
use std::sync::Arc;

use egg::{Applier, ENodeOrVar, Id, Pattern, PatternAst, Subst, Symbol, Var};

use super::analysis::{Analyzer, Graph};
use super::attr::Sort;
use super::lang::{Head, Node, Type};
use super::term::{Bindings, SELF, Term};
use super::value::Val;
use crate::ir::{BinaryOp, Op, TensorType};
use crate::rules::attr::Attr;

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
    Let(usize, Term),
    Require(Term),
}

#[derive(Clone, Debug)]
pub(crate) struct Clause {
    pub action: Action,
    /// As written.
    pub text: String,
}

/// What one direction of a rule says.
#[derive(Clone, Debug)]
pub(crate) struct Production {
    /// `?self` is the first.
    pub variables: Vec<Variable>,
    /// Nodes, variables and attributes only.
    pub left: Term,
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
}

/// A right side, ready to add.
pub(crate) struct Built {
    pub ast: PatternAst<Node>,
    /// The type of each entry of `ast`.
    pub types: Vec<Type>,
    pub subst: Subst,
}

impl Production {
    /// The sort of both sides.
    pub fn sort(&self) -> Sort {
        self.variables[SELF].sort
    }

    /// Runs the clauses on a match.
    pub fn admit(&self, graph: &Graph, class: Id, subst: &Subst) -> Result<Bindings, Refusal<'_>> {
        if graph[class].data.constant.is_some() {
            return Err(Refusal::Constant);
        }
        let bound = |var: usize| if var == SELF { Some(class) } else { subst.get(Var::from_u32(var as u32)).copied() };
        let mut bindings: Bindings =
            (0..self.variables.len()).map(|var| Some(Val::of_class(graph, bound(var)?))).collect();
        for (number, clause) in self.clauses.iter().enumerate() {
            let (Action::Equal(_, term) | Action::Let(_, term) | Action::Require(term)) = &clause.action;
            let value = term.eval(graph, &bindings).map_err(Refusal::Declined)?;
            let holds = match clause.action {
                Action::Equal(var, _) => match (&bindings[var], &value) {
                    (Some(Val::Class(class)), Val::Number(number)) => {
                        graph[*class].data.constant.is_some_and(|constant| number.is(constant))
                    }
                    (Some(Val::Class(class)), Val::Literal(value, shape)) => {
                        graph[*class].data.constant == Some(*value) && graph[*class].data.shape() == **shape
                    }
                    (matched, _) => matched.as_ref() == Some(&value),
                },
                Action::Let(var, _) => bindings[var].replace(value).is_none(),
                Action::Require(_) => value == Val::Truth(true),
            };
            if !holds {
                return Err(Refusal::Clause(number));
            }
        }
        Ok(bindings)
    }

    /// The right side for a match, without changing the e-graph.
    pub fn build(&self, graph: &Graph, class: Id, subst: &Subst) -> Result<Built, Refusal<'_>> {
        let bindings = self.admit(graph, class, subst)?;
        let mut built = Built { ast: PatternAst::default(), types: Vec::new(), subst: subst.clone() };
        let mut builder = Instantiation { production: self, graph, bindings: &bindings, built: &mut built };
        builder.term(&self.right, self.sort(), graph[class].data.ty.tensor().map(|ty| (**ty).clone()))?;
        Ok(built)
    }
}

struct Instantiation<'a, 'b> {
    production: &'a Production,
    graph: &'b Graph,
    bindings: &'b Bindings,
    built: &'b mut Built,
}

impl<'a> Instantiation<'a, '_> {
    /// Appends `term`, which stands where a `sort` belongs. A number takes the type `wanted`.
    fn term(&mut self, term: &'a Term, sort: Sort, wanted: Option<TensorType>) -> Result<Id, Refusal<'a>> {
        if let Term::Node(head, children) = term {
            return self.node(*head, children, wanted);
        }
        let literal = |value, shape| Node::Leaf(Op::Literal(value, shape).into());
        let node = match term.eval(self.graph, self.bindings).map_err(Refusal::Declined)? {
            Val::Class(class) => {
                let var = Var::from_u32((self.production.variables.len() + self.built.types.len()) as u32);
                self.built.subst.insert(var, class);
                self.built.types.push(self.graph[class].data.ty.clone());
                return Ok(self.built.ast.add(ENodeOrVar::Var(var)));
            }
            Val::Literal(value, shape) => literal(value, shape.to_vec()),
            Val::Number(number) if sort == Sort::Tensor => {
                let untyped =
                    || Refusal::IllTyped(format!("nothing gives {number} a type; write `(like {number} ?x)`"));
                let ty = wanted.ok_or_else(untyped)?;
                let unfit = || Refusal::IllTyped(format!("{} has no {number}", ty.dtype));
                literal(number.to_scalar(ty.dtype).ok_or_else(unfit)?, ty.shape)
            }
            other => {
                let attr = other.to_attr().filter(|attr| attr.sort() == sort);
                Node::Attr(attr.ok_or_else(|| Refusal::IllTyped(format!("a function did not give a valid {sort}")))?)
            }
        };
        self.add(node)
    }

    fn node(&mut self, head: Head, children: &'a [Term], wanted: Option<TensorType>) -> Result<Id, Refusal<'a>> {
        let mut ids = [None; 5];
        // Numbers go last, to take their type from the operand beside them.
        for numbers in [false, true] {
            for (at, (child, &sort)) in children.iter().zip(head.children()).enumerate() {
                if (sort == Sort::Tensor && self.is_untyped(child)) != numbers {
                    continue;
                }
                let ty = |at: usize| ids[at].map(|id: Id| &self.built.types[usize::from(id)]);
                let tensor = |at: usize| ty(at)?.tensor().map(|ty| (**ty).clone());
                let compares = matches!(
                    ty(0),
                    Some(Type::Attr(Attr::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le)))
                        | Some(Type::Attr(Attr::Unary(crate::UnaryOp::IsNan)))
                );
                let inherited = wanted.clone().filter(|_| !compares);
                let wanted = match (head, at) {
                    (Head::Binary | Head::Select, 1 | 2) => tensor(3 - at).or(inherited),
                    (Head::Unary | Head::Load | Head::Bufferize | Head::Alias | Head::Arrange, _) => inherited,
                    _ => None,
                };
                ids[at] = Some(self.term(child, sort, wanted)?);
            }
        }
        self.add(Node::new(head, ids.into_iter().flatten()))
    }

    /// Whether the term is made of numbers alone, so that only its place gives it a type.
    fn is_untyped(&self, term: &Term) -> bool {
        match term {
            Term::Var(var) => self.production.variables[*var].sort == Sort::Number,
            Term::Value(value) => matches!(value, Val::Number(_)),
            Term::Call(function, _) => function.result == Sort::Number,
            Term::Node(Head::Unary | Head::Binary | Head::Select, children) => {
                children[1..].iter().all(|child| self.is_untyped(child))
            }
            Term::Node(..) => false,
        }
    }

    fn add(&mut self, node: Node) -> Result<Id, Refusal<'a>> {
        let ty = node.infer(|child| &self.built.types[usize::from(child)]);
        self.built.types.push(ty.map_err(|error| Refusal::IllTyped(error.to_string()))?);
        Ok(self.built.ast.add(ENodeOrVar::ENode(node)))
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
        let Ok(right) = self.0.build(graph, class, subst) else { return Vec::new() };
        let merged = match left.filter(|_| graph.are_explanations_enabled()) {
            Some(left) => graph.union_instantiations(left, &right.ast, &right.subst, rule).1,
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
        let patterns = patterns(&production.left)
            .ok_or_else(|| format!("the pattern's commutative operators have more than {MAX_ORDERS} orders"))?;
        Ok(Self { rewrites: patterns.into_iter().map(rewrite).collect::<Result<_, _>>()?, production })
    }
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
        Term::Call(..) => return None,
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
