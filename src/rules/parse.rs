//! Reading a file of rules.
//!
//! ```text
//! (rule NAME TIER "description" LEFT… => RIGHT… CLAUSE…)      `<=>` for both directions
//! CLAUSE = :when GUARD… | :worth GUARD… | :let ?variable EXPRESSION | :fires PROGRAM… | :never PROGRAM…
//! ```
//!
//! A file may also have [definitions](super::define).

use std::sync::Arc;

use super::attr::Sort;
use super::functions::{Body, Functions};
use super::join::Beside;
use super::resolve::{Place, Resolver, operator, operator_names, variable};
use super::rewrite::{Action, Direction, Production, Variable, too_many_orders};
use super::rule::{Example, FloatTier, Rule};
use super::term::Term;
use super::value::Number;
use crate::Result;
use crate::import::sexp::{Diagnostic, Form, Source, Span};

const SYNTAX: &str = "write `(rule NAME :exact|:rounding|:fast \"description\" LEFT => RIGHT)`";
const DEFINITION: &str = "write `(define (NAME ?parameter…) BODY)`";
const KEYWORDS: [&str; 5] = [":when", ":worth", ":let", ":fires", ":never"];
/// The most left sides of one rule.
const MAX_SIDES: usize = 4;

/// A keyword, and the forms after it.
type Clauses<'f> = [(&'f str, &'f [Form])];

/// The rules of a file and `functions` with its definitions, or all its errors. No name may be one of `existing`.
pub(super) fn parse(source: Source<'_>, functions: &Functions, existing: &[&Rule]) -> Result<(Vec<Rule>, Functions)> {
    let mut file = File { source, text: source.text.into(), functions: functions.clone(), errors: Vec::new() };
    let mut places: rustc_hash::FxHashMap<String, String> =
        existing.iter().map(|rule| (rule.name().into(), rule.place().into())).collect();
    let mut rules = Vec::new();
    for form in source.read()? {
        let (name, rest) = match form.call() {
            Some(("rule", [name, rest @ ..])) if name.atom().is_some_and(|name| !name.starts_with([':', '?'])) => {
                (name, rest)
            }
            Some(("rule", _)) => {
                file.errors.push(form.error("the rule has no name").help(SYNTAX));
                continue;
            }
            Some(("define", rest)) => {
                file.definition(&form, rest);
                continue;
            }
            other => {
                let error = form.error("expected a rule or a definition").help(SYNTAX);
                file.errors.push(error.suggest(other.map_or("", |(word, _)| word), ["rule", "define"]));
                continue;
            }
        };
        let (word, place) = (name.atom().unwrap_or_default(), source.place(form.span));
        if let Some(first) = places.get(word) {
            let error = name.error(format!("there is already a rule called `{word}`, at {first}"));
            file.errors.push(error.help("give one of them another name"));
        }
        places.entry(word.into()).or_insert_with(|| place.clone());
        rules.extend(file.rule(&form, word, place, rest));
    }
    if file.errors.is_empty() { Ok((rules, file.functions)) } else { Err(source.error(file.errors)) }
}

struct File<'a> {
    source: Source<'a>,
    text: Arc<str>,
    functions: Functions,
    errors: Vec<Diagnostic>,
}

fn keyword(form: &Form) -> Option<&str> {
    form.atom().filter(|atom| atom.starts_with(':'))
}

impl File<'_> {
    fn rule(&mut self, form: &Form, name: &str, place: String, mut rest: &[Form]) -> Option<Rule> {
        let tier = self.tier(form, &mut rest);
        let description = rest.first().and_then(Form::text);
        match description {
            Some(_) => rest = &rest[1..],
            None => self.errors.push(rest.first().unwrap_or(form).error("expected a description").help(SYNTAX)),
        }
        let arrow = rest.iter().position(|form| matches!(form.atom(), Some("=>" | "<=>")));
        let Some(count) = arrow.filter(|&count| count > 0 && rest.len() > 2 * count) else {
            let error = rest.get(1).unwrap_or(form).error("expected `LEFT => RIGHT` or `LEFT <=> RIGHT`");
            self.errors.push(error.help(if arrow > Some(1) { "give each left side a right side" } else { SYNTAX }));
            return None;
        };
        let (lefts, rights, two_way) =
            (&rest[..count], &rest[count + 1..=2 * count], rest[count].atom() == Some("<=>"));
        if count > MAX_SIDES || (count > 1 && two_way) || rights.iter().any(|right| keyword(right).is_some()) {
            let message =
                format!("expected `LEFT <=> RIGHT`, or `=>` between up to {MAX_SIDES} left sides and as many right");
            self.errors.push(rest[count].error(message).help(SYNTAX));
            return None;
        }
        let clauses = self.clauses(&rest[2 * count + 1..]);
        let mut directions: Vec<_> =
            (0..count).map(|at| self.direction(name, lefts, at, &rights[at], &clauses)).collect();
        if two_way {
            directions.push(self.direction(name, rights, 0, &lefts[0], &clauses));
        }
        let examples = clauses.iter().filter(|(word, _)| matches!(*word, ":fires" | ":never"));
        let examples = examples.map(|(word, forms)| Example {
            fires: *word == ":fires",
            span: Span { start: forms[0].span.start, end: forms[forms.len() - 1].span.end },
        });
        Some(Rule(Arc::new(super::rule::Definition {
            name: name.into(),
            tier: tier?,
            description: description?.split_whitespace().collect::<Vec<_>>().join(" "),
            place,
            file: (self.source.name.into(), self.text.clone()),
            span: form.span,
            examples: examples.collect(),
            directions: directions.into_iter().collect::<Option<_>>()?,
        })))
    }

    fn tier(&mut self, rule: &Form, rest: &mut &[Form]) -> Option<FloatTier> {
        let Some((form, word)) = rest.first().and_then(|form| Some((form, form.atom()?))) else {
            self.errors.push(rest.first().unwrap_or(rule).error("expected a float tier").help(SYNTAX));
            return None;
        };
        *rest = &rest[1..];
        let tier = word.strip_prefix(':').and_then(FloatTier::from_name);
        if tier.is_none() {
            let error = form.error(format!("unknown float tier `{word}`")).help(SYNTAX);
            self.errors.push(error.suggest(word, [":exact", ":rounding", ":fast"]));
        }
        tier
    }

    /// Each keyword, and the forms after it, of which there is at least one.
    fn clauses<'f>(&mut self, forms: &'f [Form]) -> Vec<(&'f str, &'f [Form])> {
        let mut clauses = Vec::new();
        for clause in forms.chunk_by(|_, next| keyword(next).is_none()) {
            let expected = format!("expected one of {}", KEYWORDS.join(", "));
            match (keyword(&clause[0]), &clause[1..]) {
                (None, _) => self.errors.push(clause[0].error(expected)),
                (Some(word), _) if !KEYWORDS.contains(&word) => {
                    let error = clause[0].error(format!("unknown clause `{word}`"));
                    self.errors.push(error.help(expected).suggest(word, KEYWORDS));
                }
                (Some(word), []) => self.errors.push(clause[0].error(format!("nothing follows `{word}`"))),
                (Some(word), forms) => clauses.push((word, forms)),
            }
        }
        clauses
    }

    /// A scope with one variable, for the whole match.
    fn scope(&mut self, name: &str, sort: Sort) -> Resolver<'_> {
        Resolver {
            source: self.source,
            functions: &self.functions,
            errors: &mut self.errors,
            variables: vec![Variable { name: name.into(), sort }],
            clauses: Vec::new(),
            doubtful: Vec::new(),
            unsorted: Vec::new(),
        }
    }

    /// The direction that rewrites the left side `at`.
    fn direction(
        &mut self,
        name: &str,
        lefts: &[Form],
        at: usize,
        right: &Form,
        clauses: &Clauses<'_>,
    ) -> Option<Direction> {
        let sort_of = |side: &Form| Some(operator(side.call()?.0)?.0.sort());
        let sort = sort_of(&lefts[at]).or_else(|| sort_of(right)).unwrap_or(Sort::Tensor);
        let mut scope = self.scope("?self", sort);
        let patterns: Vec<Option<Term>> = lefts.iter().map(|left| scope.term(left, sort, Place::Pattern)).collect();
        let complete = add_clauses(&mut scope, clauses);
        let result = scope.term(right, sort, Place::Result).filter(|_| complete)?;
        scope.check_depth(&result, right)?;
        let mut patterns: Vec<Term> = patterns.into_iter().collect::<Option<_>>()?;
        let is_shared = |var: &usize| patterns.iter().all(|pattern| pattern.free_variables().contains(var));
        let shared = (0..scope.variables.len()).filter(is_shared).find(|&var| scope.variables[var].sort.is_class());
        if shared.is_none() && lefts.len() > 1 {
            return scope
                .fail(lefts[0].error("the left sides share no tensor").help("use one variable in all of them"));
        }
        let left = patterns.remove(at);
        let others: Option<Vec<Beside>> = patterns.into_iter().map(|other| Beside::new(other, shared?)).collect();
        let (variables, clauses) = (scope.variables, scope.clauses);
        let production = others.map(|others| Production { left, others, right: result, variables, clauses });
        let direction = production.ok_or_else(too_many_orders).and_then(|production| Direction::new(name, production));
        direction.map_err(|message| self.errors.push(lefts[at].error(message))).ok()
    }

    /// Adds the function that `(define …)` gives.
    fn definition(&mut self, form: &Form, rest: &[Form]) -> Option<()> {
        let is_name = |name: &str| !name.starts_with([':', '?']) && Number::parse(name).is_none();
        let described = rest.len() > 2 && rest[1].text().is_some() && keyword(&rest[2]).is_none();
        let (Some((name, parameters)), Some([body, clauses @ ..])) = (
            rest.first().and_then(Form::call).filter(|(name, _)| is_name(name)),
            rest.get(1 + usize::from(described)..),
        ) else {
            self.errors.push(form.error("expected a name with its parameters, and a body").help(DEFINITION));
            return None;
        };
        if self.functions.is_taken(name) || operator_names().any(|known| known == name) {
            let error = rest[0].error(format!("there is already an operator, guard or function called `{name}`"));
            self.errors.push(error.help("give this one another name"));
            return None;
        }
        let mut function = self.scope("", Sort::Tensor).function(name, parameters, body)?;
        let (pattern, clauses) = match clauses {
            [] => (body, Vec::new()),
            [word, pattern, rest @ ..] if word.atom() == Some(":match") => (pattern, self.clauses(rest)),
            [other, ..] => {
                self.errors
                    .push(other.error("expected the end of the definition, or `:match PATTERN`").help(DEFINITION));
                return None;
            }
        };
        if let Some((word, forms)) = clauses.iter().find(|(word, _)| !matches!(*word, ":when" | ":let")) {
            self.errors.push(forms[0].error(format!("`{word}` belongs in a rule, not in a definition")));
        }
        let (earlier, is_own_pattern) = (self.errors.len(), std::ptr::eq(pattern, body));
        if !is_own_pattern || function.result.is_class() {
            let mut scope = self.scope("", Sort::Tensor);
            let term =
                scope.term(pattern, function.result, Place::Pattern).filter(|_| add_clauses(&mut scope, &clauses));
            let matcher = term.and_then(|term| scope.matcher(term, pattern, &function, parameters));
            if let Body::Defined(definition) = &mut function.body {
                definition.matcher = matcher;
            }
        }
        // A body that is no pattern is still a function.
        if is_own_pattern {
            self.errors.truncate(earlier);
        }
        self.functions.add(function);
        Some(())
    }
}

/// Tells whether the clauses had no error.
fn add_clauses(scope: &mut Resolver<'_>, clauses: &Clauses<'_>) -> bool {
    let mut complete = true;
    for &(word, forms) in clauses {
        match word {
            ":when" | ":worth" => {
                forms.iter().for_each(|guard| complete &= require(scope, guard, word == ":worth").is_some());
            }
            ":let" => complete &= name_value(scope, forms).is_some(),
            _ => {}
        }
    }
    complete
}

fn require(scope: &mut Resolver<'_>, guard: &Form, is_heuristic: bool) -> Option<()> {
    let term = scope.term(guard, Sort::Truth, Place::Expression)?;
    scope.check_depth(&term, guard)?;
    scope.push(Action::Require(term), guard);
    scope.clauses.last_mut()?.is_heuristic = is_heuristic;
    Some(())
}

fn name_value(scope: &mut Resolver<'_>, forms: &[Form]) -> Option<()> {
    let (Some(name), [_, value]) = (variable(&forms[0]), forms) else {
        scope.doubtful.extend(variable(&forms[0]).map(String::from));
        return scope.fail(forms[0].error("expected `:let ?variable EXPRESSION`"));
    };
    if scope.find(name).is_some() {
        return scope.fail(forms[0].error(format!("the variable `{name}` is already bound")));
    }
    let Some((term, sort)) = scope.inferred(value) else {
        scope.doubtful.push(name.into());
        return None;
    };
    scope.check_depth(&term, value)?;
    let var = scope.bind(name, sort);
    scope.push(Action::Let(var, term), value);
    Some(())
}
