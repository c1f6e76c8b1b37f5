//! Running a rule's clauses on a case, and building its right side, as `rules::rewrite` and
//! `rules::evaluate` do on a match.

use std::rc::Rc;

use super::case::{Case, Outcome, Stop};
use super::elements::Likeness;
use super::formula::Expr;
use super::tensor::{Kind, Operation, Tensor};
use super::value::{Value, operation};
use crate::ir::{BinaryOp, Op, UnaryOp};
use crate::rules::attr::Sort;
use crate::rules::define::Definition;
use crate::rules::functions::{Body, Function};
use crate::rules::lang::Head;
use crate::rules::rewrite::Action;
use crate::rules::shorthand::{Shorthand, matmul};
use crate::rules::term::{Special, Term};

/// The most terms that are evaluated in one case.
const MAX_STEPS: usize = 50_000;

impl Case<'_> {
    /// Binds a variable, and runs each clause that now has all its variables, so that a guard cuts
    /// cases off early. Clauses have no effects, so their order does not matter.
    pub fn bind(&mut self, var: usize, value: Value) -> Outcome<()> {
        self.bindings[var] = Some(value);
        let production = self.production;
        for (number, clause) in production.clauses.iter().enumerate() {
            let (Action::Equal(_, term) | Action::Let(_, term) | Action::Require(term)) = &clause.action else {
                continue;
            };
            let waits = matches!(clause.action, Action::Equal(var, _) if self.bindings[var].is_none());
            if self.done[number] || waits || !self.is_ready(term) {
                continue;
            }
            self.done[number] = true;
            match (&clause.action, self.evaluate(term)?) {
                (&Action::Let(var, _), value) => match &self.bindings[var] {
                    Some(earlier) => self.require(self.same(earlier, &value))?,
                    None => self.bindings[var] = Some(value),
                },
                (&Action::Equal(var, _), value) => self.require_written(var, term, &value)?,
                (_, Value::Truth(holds)) => self.require(holds)?,
                _ => return Err(Stop::NoMatch),
            }
        }
        Ok(())
    }

    fn is_ready(&self, term: &Term) -> bool {
        term.free_variables().into_iter().all(|var| self.bindings[var].is_some())
    }

    /// Requires a variable to be `value`, that of the `term` which the pattern has in its place.
    fn require_written(&mut self, var: usize, term: &Term, value: &Value) -> Outcome<()> {
        let (Some(matched), f) = (self.bindings[var].clone(), self.f) else { return Err(Stop::NoMatch) };
        let Value::Tensor(tensor) = &matched else { return self.require(self.same(&matched, value)) };
        let holds = match (&tensor.kind, value) {
            _ if matches!(term, Term::Value(_)) => return Ok(()),
            (Kind::Constant { value: own, .. }, Value::Number(number)) => {
                number.is(self.elements, *own).ok_or(Stop::NoMatch)?
            }
            (Kind::Constant { value: own, .. }, Value::Tensor(other)) if !other.on_left => {
                let (Kind::Constant { value, .. }, true) = (&other.kind, other.dtype == own.dtype) else {
                    return Err(Stop::NoMatch);
                };
                f.and([
                    f.all_equal(&tensor.shape, &other.shape),
                    self.elements.alike(*own, *value, Likeness::Identical),
                ])
            }
            _ => return Err(Stop::Unsupported("its pattern computes a tensor".into())),
        };
        self.require(holds)
    }

    /// The value of an expression, in the part of the case where no function in it declines.
    pub fn evaluate(&mut self, term: &Term) -> Outcome<Value> {
        self.evaluate_as(term, None)
    }

    fn evaluate_as(&mut self, term: &Term, wanted: Option<&Tensor>) -> Outcome<Value> {
        let value = self.expression(term, wanted)?;
        std::mem::take(&mut self.defined).into_iter().try_for_each(|holds| self.require(holds))?;
        Ok(value)
    }

    /// The value of an expression, where `defined` holds. [`Stop::NoMatch`] means that a function declines.
    fn expression(&mut self, term: &Term, wanted: Option<&Tensor>) -> Outcome<Value> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Stop::Unsupported("it computes too much".into()));
        }
        match term {
            Term::Var(var) => self.bindings[*var].clone().ok_or(Stop::NoMatch),
            Term::Value(value) => Value::of(self.f, value.clone()),
            Term::Call(function, _) if function.result == Sort::Truth => Ok(Value::Truth(self.guard(term))),
            Term::Call(function, args) => self.called(function, args, wanted),
            Term::Special(special, parts) => self.special(*special, parts, wanted),
            Term::Node(..) if self.guards > 0 => Err(Stop::Unsupported("a guard of it makes a tensor".into())),
            Term::Node(head, children) => self.built(*head, children, wanted).map(Value::Tensor),
            Term::Derived(..) => Err(Stop::NoMatch),
        }
    }

    /// A guard is false where a function in it declines. One without an encoding may be true or false.
    fn guard(&mut self, term: &Term) -> Expr {
        let before = self.defined.len();
        self.guards += 1;
        let result = match term {
            Term::Call(function, args) => self.called(function, args, None),
            other => self.expression(other, None),
        };
        self.guards -= 1;
        let (f, defined) = (self.f, self.defined.split_off(before));
        match result {
            Ok(Value::Truth(holds)) => f.and(defined.into_iter().chain([holds])),
            Err(Stop::NoMatch) => f.truth(false),
            _ => self.any_truth(),
        }
    }

    fn called(&mut self, function: &Function, args: &[Term], wanted: Option<&Tensor>) -> Outcome<Value> {
        let mut values = Vec::new();
        for arg in args {
            values.push(match function.decisive() {
                Some(_) => Value::Truth(self.guard(arg)),
                None => self.expression(arg, None)?,
            });
        }
        match &function.body {
            Body::Native(_) => self.call(function, &values),
            Body::Defined(definition) => self.defined_by(definition, values, wanted),
        }
    }

    pub fn defined_by(&mut self, definition: &Definition, args: Vec<Value>, wanted: Option<&Tensor>) -> Outcome<Value> {
        let mut own: Vec<Option<Value>> = [None].into_iter().chain(args.into_iter().map(Some)).collect();
        own.resize(definition.variables, None);
        let outer = std::mem::replace(&mut self.bindings, own);
        let result = self.expression(&definition.body, wanted);
        self.bindings = outer;
        result
    }

    fn special(&mut self, special: Special, parts: &[Term], wanted: Option<&Tensor>) -> Outcome<Value> {
        let (f, mut items) = (self.f, Vec::new());
        match special {
            Special::Fill => {
                let (Value::Number(number), Some(wanted)) = (self.expression(&parts[0], None)?, wanted) else {
                    return Err(Stop::NoMatch);
                };
                return self.filled(number, wanted.dtype, wanted.shape.clone());
            }
            Special::If | Special::When => {
                let condition = self.guard(&parts[0]);
                let taken = if self.split(condition)? { parts.get(1) } else { parts.get(2) };
                return self.expression(taken.ok_or(Stop::NoMatch)?, wanted);
            }
            Special::Let(var) => {
                self.bindings[var] = Some(self.expression(&parts[0], None)?);
                return self.expression(&parts[1], wanted);
            }
            Special::List => {
                for part in parts {
                    items.extend(self.expression(part, None)?.items(f)?);
                }
            }
            Special::For(var) => {
                for item in self.expression(&parts[0], None)?.items(f)? {
                    self.bindings[var] = Some(item);
                    items.extend(self.expression(&parts[1], None)?.items(f)?);
                }
            }
        }
        Value::of_items(f, &items)
    }

    /// The tensor that `term` builds. A number takes the type of `wanted`.
    pub fn result(&mut self, term: &Term, wanted: Option<&Tensor>) -> Outcome<Rc<Tensor>> {
        if let Value::Tensor(tensor) = self.evaluate_as(term, wanted)? { Ok(tensor) } else { Err(Stop::NoMatch) }
    }

    fn built(&mut self, head: Head, children: &[Term], wanted: Option<&Tensor>) -> Outcome<Rc<Tensor>> {
        if !head.is_pointwise() && head != Head::View {
            self.need_axes()?;
        }
        let (attrs, terms) = children.split_at(head.attributes());
        if let [Term::Derived(shorthand, list)] = attrs {
            let operands = terms.iter().map(|term| self.result(term, None)).collect::<Outcome<Vec<_>>>()?;
            let operation = self.derived(*shorthand, list, &operands)?;
            return self.made(operation, operands);
        }
        let attrs = attrs.iter().map(|attr| self.evaluate(attr)).collect::<Outcome<Vec<_>>>()?;
        let operation = operation(self.f, head, &attrs)?;
        let changes_dtype = matches!(
            operation,
            Operation::Plain(Op::Unary(UnaryOp::IsNan) | Op::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le))
        );
        let own = wanted.filter(|_| !changes_dtype);
        // What takes its type from the operand beside it goes after that.
        let mut order: Vec<usize> = (0..terms.len()).collect();
        order.sort_by_key(|&at| terms[at].is_untyped());
        let mut operands: Vec<Option<Rc<Tensor>>> = vec![None; terms.len()];
        for at in order {
            let wanted = match (head, at) {
                (Head::Binary, _) => operands[1 - at].as_deref().or(own),
                (Head::Select, 1 | 2) => operands[3 - at].as_deref().or(own),
                (Head::Unary, _) => own,
                _ => None,
            };
            operands[at] = Some(self.result(&terms[at], wanted)?);
        }
        self.made(operation, operands.into_iter().flatten().collect())
    }

    /// A node that is no part of the left side, though a clause may make it before that is complete.
    fn made(&mut self, operation: Operation, operands: Vec<Rc<Tensor>>) -> Outcome<Rc<Tensor>> {
        let matched = std::mem::replace(&mut self.matched, true);
        let made = self.apply(operation, operands, None);
        self.matched = matched;
        made
    }

    fn derived(&mut self, shorthand: Shorthand, list: &Term, operands: &[Rc<Tensor>]) -> Outcome<Operation> {
        self.need_axes()?;
        if let [a, b] = operands {
            return Ok(Operation::Plain(Op::Contract(matmul(a.shape.len(), b.shape.len()).ok_or(Stop::NoMatch)?)));
        }
        let Value::List(list) = self.evaluate(list)? else { return Err(Stop::NoMatch) };
        self.require(self.f.and(list.iter().map(|&item| self.f.at_most(self.f.int(0), item))))?;
        Ok(Operation::View(self.derived_map(shorthand, &list, &operands[0].shape)?.into()))
    }

    /// Whether two values of one sort are equal, as `=` asks.
    pub fn same(&self, a: &Value, b: &Value) -> Expr {
        let f = self.f;
        match (a, b, a.known(f).zip(b.known(f))) {
            (.., Some((a, b))) => f.truth(a == b),
            (Value::Truth(a), Value::Truth(b), _) => f.equal(*a, *b),
            (Value::Number(a), Value::Number(b), _) => a.compare(self.elements, BinaryOp::Eq, *b),
            (Value::List(a), Value::List(b), _) => f.all_equal(a, b),
            (Value::Tensor(a), Value::Tensor(b), _) if Rc::ptr_eq(a, b) => f.truth(true),
            _ => self.any_truth(),
        }
    }
}
