//! Running a rule's clauses on a case, and building its right side, as `rules::rewrite` and
//! `rules::build` do on a match.

use std::rc::Rc;

use super::case::{Case, Outcome, Stop};
use super::elements::Likeness;
use super::formula::Expr;
use super::tensor::{Kind, Operation, Tensor};
use super::value::{Value, operation};
use crate::ir::{BinaryOp, Op, UnaryOp};
use crate::rules::attr::Sort;
use crate::rules::lang::Head;
use crate::rules::rewrite::Action;
use crate::rules::shorthand::{Shorthand, matmul};
use crate::rules::term::Term;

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
                (&Action::Let(var, _), value) => self.bindings[var] = Some(value),
                (&Action::Equal(var, _), value) => self.require_written(var, term, &value)?,
                (_, Value::Truth(holds)) => self.require(holds)?,
                _ => return Err(Stop::NoMatch),
            }
        }
        Ok(())
    }

    fn is_ready(&self, term: &Term) -> bool {
        match term {
            Term::Var(var) => self.bindings[*var].is_some(),
            Term::Call(_, args) => args.iter().all(|arg| self.is_ready(arg)),
            _ => true,
        }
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
        let value = self.expression(term)?;
        std::mem::take(&mut self.defined).into_iter().try_for_each(|holds| self.require(holds))?;
        Ok(value)
    }

    /// The value of an expression, where `defined` holds. [`Stop::NoMatch`] means that a function declines.
    fn expression(&mut self, term: &Term) -> Outcome<Value> {
        let (function, args) = match term {
            Term::Var(var) => return self.bindings[*var].clone().ok_or(Stop::NoMatch),
            Term::Value(value) => return Value::of(self.f, value.clone()),
            Term::Call(function, args) => (function, args),
            Term::Node(..) | Term::Derived(..) => return Err(Stop::NoMatch),
        };
        let before = self.defined.len();
        let values = args.iter().map(|arg| self.expression(arg)).collect::<Outcome<Vec<_>>>();
        let result =
            values.and_then(|values| match values.iter().any(|v| matches!(v, Value::Tensor(t) if !t.on_left)) {
                true => Err(Stop::Unsupported("it asks about a tensor that it makes".into())),
                false => self.call(function, &values),
            });
        if function.result != Sort::Truth {
            return result;
        }
        // A guard is false where a function in it declines. One without an encoding may be true or false.
        let (f, defined) = (self.f, self.defined.split_off(before));
        Ok(Value::Truth(match result {
            Ok(Value::Truth(holds)) => f.and(defined.into_iter().chain([holds])),
            Err(Stop::NoMatch) => f.truth(false),
            _ => self.any_truth(),
        }))
    }

    /// The tensor that `term` builds. A number takes the type of `wanted`.
    pub fn result(&mut self, term: &Term, wanted: Option<&Tensor>) -> Outcome<Rc<Tensor>> {
        let Term::Node(head, children) = term else {
            return match (self.evaluate(term)?, wanted) {
                (Value::Tensor(tensor), _) => Ok(tensor),
                (Value::Number(number), Some(wanted)) => {
                    let (value, fits) = number.element(self.elements, wanted.dtype).ok_or(Stop::NoMatch)?;
                    self.require(fits)?;
                    Ok(self.tensor(wanted.dtype, wanted.shape.clone(), Kind::Constant { value, written: false }))
                }
                _ => Err(Stop::NoMatch),
            };
        };
        if !head.is_pointwise() && *head != Head::View {
            self.need_axes()?;
        }
        let (attrs, terms) = children.split_at(head.attributes());
        if let [Term::Derived(shorthand, list)] = attrs {
            let operands = terms.iter().map(|term| self.result(term, None)).collect::<Outcome<Vec<_>>>()?;
            let operation = self.derived(*shorthand, list, &operands)?;
            return self.apply(operation, operands, None);
        }
        let attrs = attrs.iter().map(|attr| self.evaluate(attr)).collect::<Outcome<Vec<_>>>()?;
        let operation = operation(self.f, *head, &attrs)?;
        let changes_dtype = matches!(
            operation,
            Operation::Plain(Op::Unary(UnaryOp::IsNan) | Op::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le))
        );
        let own = wanted.filter(|_| !changes_dtype);
        // What takes its type from the operand beside it goes after that.
        let mut order: Vec<usize> = (0..terms.len()).collect();
        order.sort_by_key(|&at| terms[at].is_untyped(&self.production.variables));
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
        self.apply(operation, operands.into_iter().flatten().collect(), None)
    }

    fn derived(&mut self, shorthand: Shorthand, list: &Term, operands: &[Rc<Tensor>]) -> Outcome<Operation> {
        self.need_axes()?;
        if let [a, b] = operands {
            return Ok(Operation::Plain(Op::Contract(matmul(a.shape.len(), b.shape.len()).ok_or(Stop::NoMatch)?)));
        }
        let Value::List(list) = self.evaluate(list)? else { return Err(Stop::NoMatch) };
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
