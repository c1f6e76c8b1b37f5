//! The terms of a rule: its two sides, and the expressions in its clauses.

use std::sync::Arc;

use super::attr::Attr;
use super::functions::{Body, Function};
use super::lang::Head;
use super::shorthand::Shorthand;
use super::value::Val;
use crate::ir::BinaryOp;

/// The number of `?self`, the class that matched.
pub(crate) const SELF: usize = 0;

/// A term whose sorts have been checked.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    Var(usize),
    Value(Val),
    Node(Head, Vec<Term>),
    Call(Arc<Function>, Vec<Term>),
    Special(Special, Vec<Term>),
    /// The attribute of a shorthand with this list, which follows from the operands beside it.
    Derived(Shorthand, Box<Term>),
}

/// A form that does more than call a function on its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// A number where a tensor belongs: that number throughout, in the type that its place wants.
    Fill,
    /// Numbers and lists, joined into one list.
    List,
    /// A condition, and two values of which one is computed.
    If,
    /// A condition, and a value. It declines unless the condition holds.
    When,
    /// A value for this variable, and a body.
    Let(usize),
    /// A list, and a body for each item as this variable. The results are joined into one list.
    For(usize),
}

impl Term {
    fn children(&self) -> &[Self] {
        match self {
            Self::Node(_, children) | Self::Call(_, children) | Self::Special(_, children) => children,
            Self::Derived(_, list) => std::slice::from_ref(list),
            Self::Var(_) | Self::Value(_) => &[],
        }
    }

    /// The term and all the terms in it, parents first. Those inside the definitions that it calls are left out.
    pub fn parts(&self) -> Vec<&Self> {
        let (mut parts, mut todo) = (Vec::new(), vec![self]);
        while let Some(part) = todo.pop() {
            parts.push(part);
            todo.extend(part.children().iter().rev());
        }
        parts
    }

    /// The variables that it reads and does not itself bind.
    pub fn free_variables(&self) -> Vec<usize> {
        let (mut read, mut bound) = (Vec::new(), Vec::new());
        for part in self.parts() {
            match part {
                Self::Var(var) => read.push(*var),
                Self::Special(Special::Let(var) | Special::For(var), _) => bound.push(*var),
                _ => {}
            }
        }
        read.retain(|var| !bound.contains(var));
        read
    }

    /// How deep evaluating it nests, through the definitions that it calls.
    pub fn depth(&self) -> usize {
        let called = self.definition().map_or(0, |definition| definition.depth);
        1 + self.children().iter().map(Self::depth).fold(called, usize::max)
    }

    fn definition(&self) -> Option<&super::define::Definition> {
        let Self::Call(function, _) = self else { return None };
        if let Body::Defined(definition) = &function.body { Some(definition) } else { None }
    }

    /// The term with each variable replaced. One that the term binds must be replaced by a variable.
    pub fn substituted(&self, with: &[Self]) -> Self {
        let all = |children: &[Self]| children.iter().map(|child| child.substituted(with)).collect();
        match self {
            Self::Var(var) => with[*var].clone(),
            Self::Value(_) => self.clone(),
            Self::Node(head, children) => Self::Node(*head, all(children)),
            Self::Call(function, args) => Self::Call(function.clone(), all(args)),
            Self::Special(Special::Let(var), parts) => Self::Special(Special::Let(with[*var].variable()), all(parts)),
            Self::Special(Special::For(var), parts) => Self::Special(Special::For(with[*var].variable()), all(parts)),
            Self::Special(special, parts) => Self::Special(*special, all(parts)),
            Self::Derived(shorthand, list) => Self::Derived(*shorthand, list.substituted(with).into()),
        }
    }

    /// The number of a term that is a variable.
    pub fn variable(&self) -> usize {
        if let Self::Var(var) = self { *var } else { SELF }
    }

    /// Whether the term is made of numbers alone, so that only its place gives it a type.
    pub fn is_untyped(&self) -> bool {
        match self {
            Self::Special(Special::Fill, _) => true,
            Self::Node(Head::Unary | Head::Binary | Head::Select, children)
            | Self::Special(Special::If | Special::When | Special::Let(_), children) => {
                children[1..].iter().all(Self::is_untyped)
            }
            _ => false,
        }
    }

    /// Whether any node of the term, or of a definition that it calls, has a head that passes `test`.
    pub fn any_head(&self, test: &impl Fn(Head) -> bool) -> bool {
        matches!(self, Self::Node(head, _) if test(*head))
            || self.definition().is_some_and(|definition| definition.heads.iter().any(|head| test(*head)))
            || self.children().iter().any(|child| child.any_head(test))
    }

    /// Whether this applies an operator that gives the same bits with its operands exchanged.
    pub fn commutes(&self) -> bool {
        matches!(self, Self::Node(Head::Binary, children) if matches!(&children[0], Self::Value(op) if commutes(op)))
    }
}

/// `max` and `min` do not commute: they tell the two zeros apart by position.
pub(super) fn commutes(operator: &Val) -> bool {
    use BinaryOp::*;
    matches!(operator, Val::Attr(Attr::Binary(Add | Mul | And | Or | Xor | Eq)))
}
