//! Expressions: operators, `let`, and the forms with bodies (`do`, `if` and `loop`).
//!
//! This recurses over a form's nesting, which the reader limits, and never over a program's depth.

use super::call::Call;
use super::scope::{Scope, Term, flag, name};
use super::{Parsed, Placed, operators};
use crate::import::sexp::Form;
use crate::{Builder, DType, Error, Result, Scalar, Size, UnaryOp, Value};

/// An element type and a shape.
type Type = (DType, Vec<Size>);

const LOOP_USAGE: &str = "loop CARRIED body… :count count :counter NAME :while NAME";

/// The names that `(let NAME …)` or `(let (NAME…) …)` binds.
pub(super) fn let_names(pattern: &Form) -> Parsed<Vec<&str>> {
    pattern.list().unwrap_or(std::slice::from_ref(pattern)).iter().map(name).collect()
}

impl<'a> Scope<'a> {
    /// Reads `(let NAME value)` or `(let (NAME…) values)`.
    pub fn define(&mut self, b: &mut Builder, form: &'a Form) -> Parsed<()> {
        let call = Call::new(form, "let NAME value")?;
        let (names, terms) = (let_names(call.attributes[0])?, self.terms(b, call.operands[0])?);
        if names.len() != terms.len() {
            let message = format!("the names are {} in number, but the values are {}", names.len(), terms.len());
            return Err(call.attributes[0].error(message).into());
        }
        names.into_iter().zip(terms).for_each(|(name, term)| self.bind_named(b, name, term));
        Ok(())
    }

    /// Binds `name`, and keeps it for reports unless it starts with `%`, as the printer's own names do.
    pub fn bind_named(&mut self, b: &mut Builder, name: &'a str, term: Term) {
        if let (&Term::Tensor(value), false) = (&term, name.starts_with('%')) {
            b.name(value, name);
        }
        self.bind(name, Some(term));
    }

    /// The one tensor that `form` gives. A number becomes a `dtype`, if there is one.
    pub fn tensor(&mut self, b: &mut Builder, form: &'a Form, dtype: Option<DType>) -> Parsed<Value> {
        let term = self.term(b, form)?;
        materialize(b, &term, dtype.map(|dtype| (dtype, Vec::new())).as_ref()).placed(form)
    }

    fn term(&mut self, b: &mut Builder, form: &'a Form) -> Parsed<Term> {
        match &self.terms(b, form)?[..] {
            [term] => Ok(term.clone()),
            terms => Err(form.error(format!("this gives {} values, where one is needed", terms.len())).into()),
        }
    }

    fn terms(&mut self, b: &mut Builder, form: &'a Form) -> Parsed<Vec<Term>> {
        if let Some(size) = b.program().is_ranged().then(|| self.ranged(form)).flatten().filter(Size::is_ranged) {
            return Ok(vec![Term::Size(size)]);
        }
        match form.call() {
            Some(("do", _)) => self.body(b, &Call::new(form, "do body…")?.operands),
            Some(("if", _)) => self.branch(b, form),
            Some(("loop", _)) => self.repeat(b, form),
            Some((operator, _)) => {
                let call = Call::new(form, &operators::usage(operator).ok_or_else(|| unknown(form))?)?;
                let mut terms = Vec::new();
                for operand in &call.operands {
                    terms.push(self.term(b, operand)?);
                }
                Ok(vec![operators::apply(b, self, form, &call, &terms)?])
            }
            None => Ok(vec![self.leaf(b, form)?]),
        }
    }

    fn leaf(&self, b: &mut Builder, form: &Form) -> Parsed<Term> {
        if !matches!(form.atom(), Some("true" | "false")) {
            return self.word(form);
        }
        b.full(Scalar::from_int(DType::Bool, flag(form)?.into()), &[]).map(Term::Tensor).placed(form)
    }

    /// Any number of `let`s, whose names end with the body, and then its results.
    fn body(&mut self, b: &mut Builder, forms: &[&'a Form]) -> Parsed<Vec<Term>> {
        let (mark, mut results) = (self.mark(), Vec::new());
        for form in forms {
            match form.call() {
                Some(("let", _)) if results.is_empty() => self.define(b, form)?,
                _ => results.extend(self.terms(b, form)?),
            }
        }
        self.restore(mark);
        Ok(results)
    }

    fn branch(&mut self, b: &mut Builder, form: &'a Form) -> Parsed<Vec<Term>> {
        let mut parts = Call::new(form, "if condition yes no")?.operands;
        let mut condition = self.tensor(b, parts[0], Some(DType::Bool))?;
        // A number takes its type from the other branch, which therefore has to be built first.
        if b.ty(condition).placed(form)?.dtype == DType::Bool && self.number(parts[1]).is_ok() {
            condition = b.unary(UnaryOp::Not, condition).placed(form)?;
            parts.swap(1, 2);
        }
        let state = std::cell::RefCell::new((self, Vec::new(), None));
        let side = |b: &mut Builder, part: &'a Form| {
            let (scope, types, fault) = &mut *state.borrow_mut();
            let values = set_aside(scope.terms(b, part), fault).and_then(|terms| materialize_all(b, &terms, types))?;
            *types = types_of(b, &values)?;
            Ok(values)
        };
        let results = b.branch(condition, |b| side(b, parts[1]), |b| side(b, parts[2]));
        conclude(results, state.into_inner().2, form)
    }

    fn repeat(&mut self, b: &mut Builder, form: &'a Form) -> Parsed<Vec<Term>> {
        let call = Call::new(form, LOOP_USAGE)?;
        let (mut names, mut initial) = (Vec::new(), Vec::new());
        let misshapen = |at: &Form| at.error("expected the carried values, as `((NAME initial) …)`");
        for pair in call.attributes[0].list().ok_or_else(|| misshapen(call.attributes[0]))? {
            let Some([carried, value]) = pair.list() else { return Err(misshapen(pair).into()) };
            if names.contains(&name(carried)?) {
                return Err(carried.error("the loop already carries a value of this name").into());
            }
            names.push(name(carried)?);
            initial.push(self.tensor(b, value, None)?);
        }
        let count = call.keyword(":count").map(|count| self.tensor(b, count, Some(DType::I64))).transpose()?;
        let counter = call.keyword(":counter").map(name).transpose()?;
        let condition = call.or(":while", None, |carried| {
            let (name, stranger) = (name(carried)?, || carried.error("`:while` must name a carried value"));
            Ok(Some(names.iter().position(|&other| other == name).ok_or_else(stranger)?))
        })?;
        let (mark, mut fault) = (self.mark(), None);
        let results = b.repeat(count, condition, &initial, |b, trip| {
            let carried = names.iter().copied().zip(trip.carried.iter().copied());
            for (name, value) in counter.map(|name| (name, trip.counter)).into_iter().chain(carried) {
                self.bind_named(b, name, Term::Tensor(value));
            }
            let terms = set_aside(self.body(b, &call.operands), &mut fault)?;
            materialize_all(b, &terms, &types_of(b, &initial)?)
        });
        self.restore(mark);
        conclude(results, fault, form)
    }
}

fn unknown(form: &Form) -> crate::import::sexp::Diagnostic {
    let head = form.list().and_then(<[Form]>::first).unwrap_or(form);
    match head.atom().unwrap_or_default() {
        "let" => head.error("a `let` belongs at the top level, or at the start of a `do` or a `loop`"),
        word @ ("dim" | "input" | "weight" | "output") => head.error(format!("`{word}` belongs at the top level")),
        word => head
            .error(format!("`{word}` is not an operator"))
            .suggest(word, operators::names().chain(["do", "if", "loop"].map(|name| name as &str))),
    }
}

/// `term` as a tensor. A number fills the type `like`, or has rank 0 and its default type.
fn materialize(b: &mut Builder, term: &Term, like: Option<&Type>) -> Result<Value> {
    let value = match term {
        Term::Tensor(value) => return Ok(*value),
        Term::Number(number) => b.full(number.typed(like.map_or(number.default_dtype(), |like| like.0))?, &[])?,
        Term::Size(size) => {
            b.size_value(size).and_then(|number| b.cast(number, like.map_or(DType::I64, |like| like.0)))?
        }
    };
    b.sized_broadcast(value, like.map_or(&[], |like| &like.1))
}

fn materialize_all(b: &mut Builder, terms: &[Term], like: &[Type]) -> Result<Vec<Value>> {
    terms.iter().enumerate().map(|(place, term)| materialize(b, term, like.get(place))).collect()
}

fn types_of(b: &Builder, values: &[Value]) -> Result<Vec<Type>> {
    values.iter().map(|&value| Ok((b.ty(value)?.dtype, b.sizes(value)?))).collect()
}

/// Carries a body's placed error past the builder, which knows only errors without a place.
fn set_aside<T>(result: Parsed<T>, fault: &mut Option<Parsed<Vec<Term>>>) -> Result<T> {
    result.map_err(|diagnostic| {
        *fault = Some(Err(diagnostic));
        Error::invalid("the body has an error")
    })
}

fn conclude(results: Result<Vec<Value>>, fault: Option<Parsed<Vec<Term>>>, form: &Form) -> Parsed<Vec<Term>> {
    fault.unwrap_or_else(|| Ok(results.placed(form)?.into_iter().map(Term::Tensor).collect()))
}
