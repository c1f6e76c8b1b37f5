//! Definitions: an author's own functions, guards and patterns.
//!
//! ```text
//! (define (NAME PARAMETER…) "description" BODY)                   the description is optional
//! (define (NAME PARAMETER…) "description" BODY :match PATTERN CLAUSE…)
//! ```
//!
//! A body is resolved once, where it is written, and can call only what is defined before it. Where a
//! definition is used in a pattern, its own pattern and clauses are copied into the rule.

use std::collections::BTreeSet;

use super::attr::Sort;
use super::functions::{Body, Function, Params};
use super::lang::Head;
use super::resolve::{Place, Resolver, variable};
use super::rewrite::{Action, Clause, Variable, Written};
use super::term::Term;
use crate::import::sexp::Form;

/// The deepest nesting of a term, through the definitions that it calls. Evaluation recurses over it.
pub(super) const MAX_DEPTH: usize = 300;
/// The most terms in a pattern and its clauses, once the definitions in it are written out.
const MAX_PATTERN_TERMS: usize = 4096;

/// The names by which a parameter's sort is given.
const SORT_NAMES: [(&str, Sort); 11] = [
    ("tensor", Sort::Tensor),
    ("number", Sort::Number),
    ("list", Sort::List),
    ("condition", Sort::Truth),
    ("dtype", Sort::DType),
    ("map", Sort::Map),
    ("padding", Sort::Padding),
    ("labels", Sort::Contraction),
    ("unary", Sort::Unary),
    ("binary", Sort::Binary),
    ("fold", Sort::Fold),
];

#[derive(Debug)]
pub(crate) struct Definition {
    /// Its parameters are the variables from 1 on.
    pub body: Term,
    pub variables: usize,
    pub depth: usize,
    /// The heads that it may build, and the built-in functions that it may call.
    pub heads: Vec<Head>,
    pub calls: BTreeSet<String>,
    pub matcher: Option<Matcher>,
}

/// What a definition stands for in a pattern.
#[derive(Debug)]
pub(crate) struct Matcher {
    variables: Vec<Variable>,
    pattern: Term,
    clauses: Vec<Clause>,
    /// The variable of each parameter.
    parameters: Vec<usize>,
}

impl Resolver<'_> {
    /// The function that `body` defines. The scope is empty.
    pub fn function(&mut self, name: &str, parameters: &[Form], body: &Form) -> Option<Function> {
        let declared: Vec<Option<()>> = parameters.iter().map(|parameter| self.parameter(parameter)).collect();
        declared.into_iter().collect::<Option<()>>()?;
        let (term, result) = self.inferred(body)?;
        self.check_depth(&term, body)?;
        if let Some(&unused) = self.unsorted.first() {
            let error = parameters[unused - 1].error(format!("`{}` is never used", self.variables[unused].name));
            return self.fail(error.help("take it out, or give its sort, as in `(?x tensor)`"));
        }
        let mut calls = BTreeSet::new();
        for part in term.parts() {
            let Term::Call(function, _) = part else { continue };
            match &function.body {
                Body::Defined(other) => calls.extend(other.calls.iter().cloned()),
                Body::Native(_) => _ = calls.insert(function.builtin_name().to_string()),
            }
        }
        let heads = Head::ALL.iter().copied().filter(|&head| term.any_head(&|other| other == head)).collect();
        let params = Params::Exactly(self.variables[1..=parameters.len()].iter().map(|each| each.sort).collect());
        let (variables, depth) = (self.variables.len(), term.depth());
        let body = Body::Defined(Definition { body: term, variables, depth, heads, calls, matcher: None }.into());
        Some(Function { name: name.into(), params, result, body, is_stock: false })
    }

    /// Declares `?name`, whose sort is that of its first use, or `(?name SORT)`.
    fn parameter(&mut self, form: &Form) -> Option<()> {
        let (name, word) = match form.list() {
            Some([name, word]) => (variable(name), Some(word)),
            _ => (variable(form), None),
        };
        let Some(name) = name else { return self.fail(form.error("expected `?name` or `(?name SORT)`")) };
        if self.find(name).is_some() {
            return self.fail(form.error(format!("the variable `{name}` is already bound")));
        }
        let var = self.bind(name, Sort::Number);
        let Some(word) = word else {
            self.unsorted.push(var);
            return Some(());
        };
        let Some(&(_, sort)) = SORT_NAMES.iter().find(|(known, _)| word.atom() == Some(known)) else {
            let names = SORT_NAMES.map(|(known, _)| known);
            let error = word.error("unknown sort").help(format!("expected one of: {}", names.join(", ")));
            return self.fail(error.suggest(word.atom().unwrap_or_default(), names));
        };
        self.variables[var].sort = sort;
        Some(())
    }

    pub fn check_depth(&mut self, term: &Term, form: &Form) -> Option<()> {
        if term.depth() <= MAX_DEPTH {
            return Some(());
        }
        self.fail(
            form.error(format!("with the definitions that it calls, this nests deeper than the limit of {MAX_DEPTH}")),
        )
    }

    /// The matcher of `pattern`, which has been resolved in this scope with its clauses.
    pub fn matcher(mut self, pattern: Term, place: &Form, function: &Function, parameters: &[Form]) -> Option<Matcher> {
        let Params::Exactly(sorts) = &function.params else { return None };
        let mut found = Vec::new();
        for (parameter, &sort) in parameters.iter().zip(sorts) {
            let name = variable(parameter.list().map_or(parameter, |typed| &typed[0]))?;
            let Some(var) = self.find(name).filter(|&var| self.variables[var].sort == sort) else {
                let error =
                    place.error(format!("the pattern and its clauses do not bind `{name}` to {}", sort.described()));
                return self.fail(error.help("bind it in the pattern, or with `:let`"));
            };
            found.push(var);
        }
        Some(Matcher { variables: self.variables, pattern, clauses: self.clauses, parameters: found })
    }

    /// The pattern that a call of a definition stands for. Its clauses join those of the scope.
    pub fn inline(&mut self, form: &Form, name: &str, matcher: &Matcher, args: &[Form]) -> Option<Term> {
        let in_pattern = matcher.pattern.free_variables();
        let mut given: Vec<Option<Term>> = vec![None; matcher.variables.len()];
        // What the definition's clauses compute is compared afterwards with what the caller wrote for it.
        let (mut compared, mut complete) = (Vec::new(), true);
        for (arg, &var) in args.iter().zip(&matcher.parameters) {
            if in_pattern.contains(&var) || variable(arg).is_some() {
                given[var] = self.term(arg, matcher.variables[var].sort, Place::Pattern);
                complete &= given[var].is_some();
            } else {
                compared.push((arg, var));
            }
        }
        let mut with = Vec::new();
        for (given, own) in given.into_iter().zip(&matcher.variables) {
            let renamed = if own.name.is_empty() { String::new() } else { format!("{} of {name}", own.name) };
            with.push(given.unwrap_or_else(|| Term::Var(self.bind(&renamed, own.sort))));
        }
        let text = self.text(form);
        for clause in &matcher.clauses {
            self.clauses.push(Clause {
                action: clause.action.substituted(&with),
                text: text.clone(),
                is_heuristic: false,
            });
        }
        for (arg, var) in compared {
            let term = self.term(arg, matcher.variables[var].sort, Place::Expression)?;
            self.push(Action::Let(with[var].variable(), term), form);
        }
        let pattern = matcher.pattern.substituted(&with);
        let terms = self.clauses.iter().flat_map(|clause| clause.action.terms()).chain([&pattern]);
        if terms.map(|term| term.parts().len()).sum::<usize>() + self.variables.len() > MAX_PATTERN_TERMS {
            self.clauses.clear();
            return self.fail(form.error(format!("written out, the pattern has over {MAX_PATTERN_TERMS} terms")));
        }
        self.check_depth(&pattern, form)?;
        complete.then_some(pattern)
    }
}

impl Action {
    fn substituted(&self, with: &[Term]) -> Self {
        match self {
            Self::Equal(var, term) => Self::Equal(with[*var].variable(), term.substituted(with)),
            Self::Let(var, term) => Self::Let(with[*var].variable(), term.substituted(with)),
            Self::Require(term) => Self::Require(term.substituted(with)),
            Self::Shorthand(written) => Self::Shorthand(Written {
                var: with[written.var].variable(),
                shorthand: written.shorthand,
                list: written.list.substituted(with),
                operands: written.operands.iter().map(|operand| operand.substituted(with)).collect(),
            }),
        }
    }
}
