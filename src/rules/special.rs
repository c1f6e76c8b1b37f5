//! Resolving the forms that are not calls: lists in brackets, `if`, `when`, `let` and `for`.

use super::attr::Sort;
use super::resolve::{Place, Resolver, variable};
use super::term::{Special, Term};
use super::value::Val;
use crate::import::sexp::Form;

/// Each special form, and how it is written.
pub(super) const SPECIAL_FORMS: [(&str, &str); 4] = [
    ("if", "(if CONDITION THEN OTHERWISE)"),
    ("when", "(when CONDITION VALUE)"),
    ("let", "(let ?name VALUE … BODY)"),
    ("for", "(for ?name LIST ITEMS)"),
];

impl Resolver<'_> {
    /// `[ITEM…]`, where an item is a number or a list of them.
    pub fn list(&mut self, items: &[Form]) -> Option<Term> {
        let terms: Vec<Option<Term>> = items.iter().map(|item| self.item(item)).collect();
        let terms: Vec<Term> = terms.into_iter().collect::<Option<_>>()?;
        let mut known = Vec::new();
        for term in &terms {
            let Term::Value(value) = term else { return Some(Term::Special(Special::List, terms)) };
            value.clone().append_to(&mut known);
        }
        Some(Term::Value(Val::of_items(known)))
    }

    fn item(&mut self, form: &Form) -> Option<Term> {
        match self.inferred(form)? {
            (term, Sort::Number | Sort::List) => Some(term),
            (_, other) => self.fail(form.error(format!("this is {}, but a list holds numbers", other.described()))),
        }
    }

    /// A special form and its sort, which should be `wanted`.
    pub fn special(
        &mut self,
        form: &Form,
        name: &str,
        args: &[Form],
        wanted: Sort,
        place: Place,
    ) -> Option<(Term, Sort)> {
        // Nothing inside it is matched.
        let place = if place == Place::Pattern { Place::Expression } else { place };
        match (name, args) {
            ("if", [condition, _, _]) | ("when", [condition, _]) => {
                let condition = self.term(condition, Sort::Truth, Place::Expression);
                let first = self.branch(&args[1], wanted, place);
                let sort = first.as_ref().map_or(wanted, |(_, sort)| *sort);
                let second: Option<Vec<Term>> = args[2..].iter().map(|other| self.term(other, sort, place)).collect();
                let special = if name == "if" { Special::If } else { Special::When };
                Some((Term::Special(special, [vec![condition?, first?.0], second?].concat()), sort))
            }
            ("let", [variable, value, rest @ ..]) if rest.len() % 2 == 1 && args.len() < super::define::MAX_DEPTH => {
                let (value, sort) = self.inferred(value)?;
                let var = self.local(variable, sort)?;
                let body = match rest {
                    [body] => self.branch(body, wanted, place),
                    _ => self.special(form, name, rest, wanted, place),
                };
                self.hide(var);
                body.map(|(body, sort)| (Term::Special(Special::Let(var), vec![value, body]), sort))
            }
            ("for", [variable, list, body]) => {
                let list = self.term(list, Sort::List, Place::Expression);
                let var = self.local(variable, Sort::Number)?;
                let body = self.item(body);
                self.hide(var);
                Some((Term::Special(Special::For(var), vec![list?, body?]), Sort::List))
            }
            _ => {
                let usage = SPECIAL_FORMS.iter().find(|(known, _)| *known == name)?.1;
                self.fail(
                    form.error(format!("`{name}` does not take these arguments")).help(format!("write `{usage}`")),
                )
            }
        }
    }

    /// The value of a special form. Only in an expression is its sort still open.
    fn branch(&mut self, form: &Form, wanted: Sort, place: Place) -> Option<(Term, Sort)> {
        if place == Place::Result {
            return Some((self.term(form, wanted, place)?, wanted));
        }
        self.any_term(form, self.sort_of(form).unwrap_or(wanted), place)
    }

    /// Binds a variable of `let` or `for`.
    fn local(&mut self, form: &Form, sort: Sort) -> Option<usize> {
        match variable(form) {
            None => self.fail(form.error("expected a variable").help("a variable starts with a question mark")),
            Some(name) if self.find(name).is_some() => {
                self.fail(form.error(format!("the variable `{name}` is already bound")))
            }
            Some(name) => Some(self.bind(name, sort)),
        }
    }

    /// Ends the scope of a variable.
    fn hide(&mut self, var: usize) {
        self.variables[var].name.clear();
    }
}
