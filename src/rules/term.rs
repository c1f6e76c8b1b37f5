//! The terms of a rule: its two sides, and the expressions in its clauses.

use std::sync::Arc;

use smallvec::SmallVec;

use super::analysis::Graph;
use super::attr::{Attr, Sort};
use super::functions::Function;
use super::lang::Head;
use super::rewrite::Variable;
use super::shorthand::Shorthand;
use super::value::{Args, Val};
use crate::ir::BinaryOp;

/// The number of `?self`, the class that matched.
pub(crate) const SELF: usize = 0;

/// A term whose sorts have been checked. A number where a tensor belongs is that number throughout.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    Var(usize),
    Value(Val),
    Node(Head, Vec<Term>),
    Call(Arc<Function>, Vec<Term>),
    /// The attribute of a shorthand with this list, which follows from the operands beside it.
    Derived(Shorthand, Box<Term>),
}

/// The value of each variable of a rule, once it has one.
pub(crate) type Bindings = SmallVec<[Option<Val>; 10]>;

impl Term {
    /// The value of an expression, or the function that declined.
    pub fn eval(&self, graph: &Graph, bindings: &Bindings) -> Result<Val, &str> {
        match self {
            Self::Var(var) => bindings[*var].clone().ok_or("a variable"),
            Self::Value(value) => Ok(value.clone()),
            Self::Node(head, _) => Err(head.name()),
            Self::Derived(shorthand, _) => Err(shorthand.name()),
            Self::Call(function, args) => {
                let values: Result<SmallVec<[Val; 3]>, _> = args.iter().map(|arg| arg.eval(graph, bindings)).collect();
                let result = values
                    .and_then(|values| (function.body)(&Args { graph, values: &values }).ok_or(function.name.as_str()));
                match result {
                    Ok(computed) => Ok(computed.0),
                    Err(_) if function.result == Sort::Truth => Ok(Val::Truth(false)),
                    Err(declined) => Err(declined),
                }
            }
        }
    }

    /// The term and all the terms in it, parents first.
    pub fn parts(&self) -> Vec<&Self> {
        let (mut parts, mut todo) = (Vec::new(), vec![self]);
        while let Some(part) = todo.pop() {
            parts.push(part);
            match part {
                Self::Node(_, children) | Self::Call(_, children) => todo.extend(children.iter().rev()),
                Self::Derived(_, list) => todo.push(list),
                Self::Var(_) | Self::Value(_) => {}
            }
        }
        parts
    }

    /// Whether the term is made of numbers alone, so that only its place gives it a type.
    pub fn is_untyped(&self, variables: &[Variable]) -> bool {
        match self {
            Self::Var(var) => variables[*var].sort == Sort::Number,
            Self::Value(value) => matches!(value, Val::Number(_)),
            Self::Call(function, _) => function.result == Sort::Number,
            Self::Node(Head::Unary | Head::Binary | Head::Select, children) => {
                children[1..].iter().all(|child| child.is_untyped(variables))
            }
            Self::Node(..) | Self::Derived(..) => false,
        }
    }

    /// Whether any node of the term has a head that passes `test`.
    pub fn any_head(&self, test: &impl Fn(Head) -> bool) -> bool {
        matches!(self, Self::Node(head, children) if test(*head) || children.iter().any(|child| child.any_head(test)))
    }

    /// Whether this applies an operator that gives the same bits with its operands exchanged. `max` and
    /// `min` do not: they tell the two zeros apart by position.
    pub fn commutes(&self) -> bool {
        use BinaryOp::*;
        let Self::Node(Head::Binary, children) = self else { return false };
        matches!(children[0], Self::Value(Val::Attr(Attr::Binary(Add | Mul | And | Or | Xor | Eq))))
    }
}
