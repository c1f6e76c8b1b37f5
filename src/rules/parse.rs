//! Reading a file of rules.
//!
//! ```text
//! (rule NAME TIER "description" LEFT => RIGHT CLAUSE…)      `<=>` for both directions
//! CLAUSE = :when GUARD… | :let ?variable EXPRESSION | :fires PROGRAM… | :never PROGRAM…
//! ```

use std::sync::Arc;

use super::attr::Sort;
use super::functions::Functions;
use super::resolve::{Place, Resolver, operator, variable};
use super::rewrite::{Action, Clause, Direction, Production, Variable};
use super::rule::{Example, FloatTier, Rule};
use crate::Result;
use crate::import::sexp::{Diagnostic, Form, Source, Span};

const SYNTAX: &str = "write `(rule NAME :exact|:rounding|:fast \"description\" LEFT => RIGHT)`";
const KEYWORDS: [&str; 4] = [":when", ":let", ":fires", ":never"];

/// The rules of a file, or all its errors. No name may be one of `existing`.
pub(super) fn parse(source: Source<'_>, functions: &Functions, existing: &[Rule]) -> Result<Vec<Rule>> {
    let mut file = File { source, text: source.text.into(), functions, errors: Vec::new() };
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
            other => {
                let error = form.error("expected a rule").help(SYNTAX);
                file.errors.push(error.suggest(other.map_or("", |(word, _)| word), ["rule"]));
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
    if file.errors.is_empty() { Ok(rules) } else { Err(source.error(file.errors)) }
}

struct File<'a> {
    source: Source<'a>,
    text: Arc<str>,
    functions: &'a Functions,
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
        let (left, two_way, right, clauses) = match rest {
            [left, arrow, right, clauses @ ..] if matches!(arrow.atom(), Some("=>" | "<=>")) => {
                (left, arrow.atom() == Some("<=>"), right, clauses)
            }
            _ => {
                let error = rest.get(1).unwrap_or(form).error("expected `LEFT => RIGHT` or `LEFT <=> RIGHT`");
                self.errors.push(error.help(SYNTAX));
                return None;
            }
        };
        let clauses = self.clauses(clauses);
        let sides = [(left, right), (right, left)].into_iter().take(1 + usize::from(two_way));
        let directions: Vec<_> = sides.map(|(from, to)| self.direction(name, from, to, &clauses)).collect();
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

    fn direction(&mut self, name: &str, left: &Form, right: &Form, clauses: &[(&str, &[Form])]) -> Option<Direction> {
        let sort_of = |side: &Form| Some(operator(side.call()?.0)?.0.sort());
        let sort = sort_of(left).or_else(|| sort_of(right)).unwrap_or(Sort::Tensor);
        let mut scope = Resolver {
            source: self.source,
            functions: self.functions,
            errors: &mut self.errors,
            variables: vec![Variable { name: "?self".into(), sort }],
            clauses: Vec::new(),
            doubtful: Vec::new(),
        };
        let pattern = scope.term(left, sort, Place::Pattern);
        let mut complete = true;
        for &(word, forms) in clauses {
            match word {
                ":when" => forms.iter().for_each(|guard| complete &= require(&mut scope, guard).is_some()),
                ":let" => complete &= define(&mut scope, forms).is_some(),
                _ => {}
            }
        }
        let result = scope.term(right, sort, Place::Result).filter(|_| complete);
        let production =
            Production { left: pattern?, right: result?, variables: scope.variables, clauses: scope.clauses };
        Direction::new(name, production).map_err(|message| self.errors.push(left.error(message))).ok()
    }
}

fn require(scope: &mut Resolver<'_>, guard: &Form) -> Option<()> {
    let action = Action::Require(scope.term(guard, Sort::Truth, Place::Expression)?);
    scope.clauses.push(Clause { action, text: scope.text(guard) });
    Some(())
}

fn define(scope: &mut Resolver<'_>, forms: &[Form]) -> Option<()> {
    let (Some(name), [_, value]) = (variable(&forms[0]), forms) else {
        scope.doubtful.extend(variable(&forms[0]).map(String::from));
        return scope.fail(forms[0].error("expected `:let ?variable EXPRESSION`"));
    };
    if scope.find(name).is_some() {
        return scope.fail(forms[0].error(format!("the variable `{name}` is already bound")));
    }
    let sort = scope.sort_of(value).unwrap_or(Sort::Number);
    let Some(term) = scope.term(value, sort, Place::Expression) else {
        scope.doubtful.push(name.into());
        return None;
    };
    let action = Action::Let(scope.bind(name, sort), term);
    scope.clauses.push(Clause { action, text: scope.text(value) });
    Some(())
}
