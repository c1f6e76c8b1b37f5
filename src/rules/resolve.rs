//! From forms to terms: names, arities, sorts and variables. Every error is recorded, and the rest of
//! the form is still read, so that a file's errors come all at once.

use std::sync::Arc;

use super::attr::{Attr, Sort};
use super::functions::{Body, Function, Functions, Params};
use super::lang::Head;
use super::rewrite::{Action, Clause, Variable, Written};
use super::shorthand::{MACROS, Shorthand, expand};
use super::special::SPECIAL_FORMS;
use super::term::{Special, Term};
use super::value::{Number, Val};
use crate::import::sexp::{Diagnostic, Form, Kind, Source, did_you_mean};
use crate::ir::{BinaryOp, Contraction, DType, UnaryOp};

/// Where in a rule a form is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// The side that is matched, where variables are bound.
    Pattern,
    /// The side that is built.
    Result,
    /// A clause, or the argument of a function.
    Expression,
}

/// The scope of a definition, or of one direction of a rule.
pub(super) struct Resolver<'a> {
    pub source: Source<'a>,
    pub functions: &'a Functions,
    pub errors: &'a mut Vec<Diagnostic>,
    pub variables: Vec<Variable>,
    pub clauses: Vec<Clause>,
    /// Variables in forms that had an error. Their sorts are unknown, and they are not reported again.
    pub doubtful: Vec<String>,
    /// The parameters that have not been used yet. Each takes the sort of its first use.
    pub unsorted: Vec<usize>,
}

/// The head of the operator called `name`, and the attribute that the name itself gives.
pub(super) fn operator(name: &str) -> Option<(Head, Option<Attr>)> {
    let unary = UnaryOp::from_name(name).map(|op| (Head::Unary, Some(Attr::Unary(op))));
    let binary = BinaryOp::from_name(name).map(|op| (Head::Binary, Some(Attr::Binary(op))));
    unary.or(binary).or_else(|| Some((Head::from_name(name)?, None)))
}

pub(super) fn operator_names() -> impl Iterator<Item = &'static str> {
    let pointwise = UnaryOp::ALL.iter().map(|op| op.name()).chain(BinaryOp::ALL.iter().map(|op| op.name()));
    let shorthands = Shorthand::ALL.iter().map(|shorthand| shorthand.name()).chain(MACROS.map(|(name, _)| name));
    pointwise.chain(Head::ALL.iter().map(|head| head.name())).chain(shorthands)
}

pub(super) fn variable(form: &Form) -> Option<&str> {
    form.atom().filter(|atom| atom.starts_with('?'))
}

impl Resolver<'_> {
    /// A form as it was written, on one line.
    pub fn text(&self, form: &Form) -> String {
        self.source.text[form.span.start..form.span.end].split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn fail<T>(&mut self, error: Diagnostic) -> Option<T> {
        if !self.errors.contains(&error) {
            self.errors.push(error);
        }
        None
    }

    pub fn bind(&mut self, name: &str, sort: Sort) -> usize {
        self.variables.push(Variable { name: name.into(), sort });
        self.variables.len() - 1
    }

    /// Adds a clause, which was written as `form`.
    pub fn push(&mut self, action: Action, form: &Form) {
        self.clauses.push(Clause { action, text: self.text(form), is_heuristic: false });
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.variables.iter().position(|variable| variable.name == name)
    }

    /// The sort of an expression, where the form alone tells it.
    pub fn sort_of(&self, form: &Form) -> Option<Sort> {
        let function = |name: &str| Some(self.functions.by_name.get(name)?.result);
        match &form.kind {
            Kind::Atom(atom) if atom.starts_with('?') => {
                Some(self.variables[self.find(atom).filter(|var| !self.unsorted.contains(var))?].sort)
            }
            Kind::Atom(atom) if DType::from_name(atom).is_some() => function(atom).or(Some(Sort::DType)),
            Kind::Atom(atom) => Number::parse(atom).map(|_| Sort::Number).or_else(|| function(atom)),
            Kind::Text(_) => Some(Sort::Contraction),
            Kind::Array(_) => Some(Sort::List),
            Kind::List(_) => function(form.call()?.0).or_else(|| match form.call()? {
                ("if" | "when", [_, values @ ..]) => values.iter().find_map(|value| self.sort_of(value)),
                ("let", [.., body]) => self.sort_of(body),
                ("for", _) => Some(Sort::List),
                (name, _) => operator_names()
                    .any(|known| known == name)
                    .then(|| operator(name).map_or(Sort::Tensor, |(head, _)| head.sort())),
            }),
        }
    }

    /// `form` as a term of `sort`.
    pub fn term(&mut self, form: &Form, sort: Sort, place: Place) -> Option<Term> {
        let (term, found) = self.any_term(form, sort, place).or_else(|| self.doubt(form))?;
        if found != sort && (found, sort, place == Place::Expression) != (Sort::Number, Sort::Tensor, false) {
            let error = form.error(format!("this is {}, but {} belongs here", found.described(), sort.described()));
            return self.fail(match (found, sort) {
                (Sort::Buffer, Sort::Tensor) => error.help("read it with `(load …)`"),
                (Sort::Tensor, Sort::Buffer) => error.help("store it with `(bufferize OPTIONS …)`"),
                (Sort::Tensor, Sort::Number) => error.help("the value of a constant tensor is `(value ?x)`"),
                _ => error,
            });
        }
        // A pattern binds whatever stands in the place of a number or a call, and compares it afterwards.
        let is_computed = matches!(term, Term::Call(..) | Term::Special(..) | Term::Value(Val::Number(_)));
        if place != Place::Expression && matches!(term, Term::Value(Val::List(_))) {
            return self.fail(form.error("a list here holds whole numbers, none negative"));
        } else if place == Place::Pattern && (is_computed || found != sort) {
            let var = self.bind("", sort);
            self.push(Action::Equal(var, term), form);
            return Some(Term::Var(var));
        }
        Some(if found == sort { term } else { Term::Special(Special::Fill, vec![term]) })
    }

    /// An expression of any sort, and that sort.
    pub fn inferred(&mut self, form: &Form) -> Option<(Term, Sort)> {
        self.any_term(form, self.sort_of(form).unwrap_or(Sort::Number), Place::Expression).or_else(|| self.doubt(form))
    }

    fn doubt<T>(&mut self, form: &Form) -> Option<T> {
        self.doubtful.extend(variable(form).map(String::from));
        for item in form.list().unwrap_or_default() {
            self.doubt::<()>(item);
        }
        None
    }

    /// `form` and its sort, which should be `wanted`.
    pub fn any_term(&mut self, form: &Form, wanted: Sort, place: Place) -> Option<(Term, Sort)> {
        let attr = |attr: Attr| Some((Term::Value(attr.clone().into()), attr.sort()));
        match &form.kind {
            Kind::Atom(name) if name.starts_with('?') => self.variable(form, name, wanted, place),
            Kind::Atom(word) => {
                if let Some(number) = Number::parse(word) {
                    return Some((Term::Value(Val::Number(number)), Sort::Number));
                }
                let mut words = wanted.words().into_iter();
                words.find(|known| known.to_string() == *word).and_then(attr).or_else(|| self.word(form, word, wanted))
            }
            Kind::Text(equation) => match contraction(equation) {
                Ok(spec) => attr(Attr::Contraction(spec.into())),
                Err(message) => self.fail(form.error(message)),
            },
            Kind::Array(items) => Some((self.list(items)?, Sort::List)),
            Kind::List(items) => {
                let Some((name, args)) = form.call() else {
                    return self.fail(form.error("expected an operator or function, and its arguments"));
                };
                let function = self.functions.by_name.get(name).cloned();
                // An operator's operands are built, wherever it stands outside a pattern.
                let inner = if place == Place::Pattern { place } else { Place::Result };
                match (operator(name).filter(|_| wanted.is_class() || function.is_none()), function) {
                    (Some((head, given)), _) => self.node(form, name, head, given, args, inner),
                    (None, Some(function)) => Some((self.call(form, &function, args, place)?, function.result)),
                    _ if SPECIAL_FORMS.iter().any(|(known, _)| *known == name) => {
                        self.special(form, name, args, wanted, place)
                    }
                    (None, None) => match (Shorthand::from_name(name), expand(form, name, args)) {
                        (Some(shorthand), _) => Some((self.shorthand(form, shorthand, args, inner)?, Sort::Tensor)),
                        (_, Some(Ok(expansion))) => self.any_term(&expansion, wanted, place),
                        (_, Some(Err(count))) => self.wrong_arity(form, name, &vec![Sort::Tensor; count], args.len()),
                        (None, None) => self.unknown(&items[0], name, wanted),
                    },
                }
            }
        }
    }

    fn call(&mut self, form: &Form, function: &Arc<Function>, args: &[Form], place: Place) -> Option<Term> {
        if let (Body::Defined(definition), Params::Exactly(sorts)) = (&function.body, &function.params)
            && let (Some(matcher), Place::Pattern) = (&definition.matcher, place)
            && sorts.len() == args.len()
        {
            return self.inline(form, &function.name, matcher, args);
        }
        Some(Term::Call(function.clone(), self.arguments(form, function, args)?))
    }

    fn variable(&mut self, form: &Form, name: &str, wanted: Sort, place: Place) -> Option<(Term, Sort)> {
        match self.find(name) {
            Some(super::term::SELF) if place == Place::Pattern => {
                self.fail(form.error("`?self` is the whole match, and cannot be part of the pattern"))
            }
            Some(var) => {
                if self.unsorted.contains(&var) {
                    self.unsorted.retain(|&other| other != var);
                    self.variables[var].sort = wanted;
                }
                Some((Term::Var(var), self.variables[var].sort))
            }
            None if place == Place::Pattern => Some((Term::Var(self.bind(name, wanted)), wanted)),
            None if self.doubtful.iter().any(|other| other == name) => None,
            None => {
                // Every one-letter name is near every other.
                let names = self.variables.iter().map(|variable| variable.name.as_str()).filter(|_| name.len() > 2);
                let error = form.error(format!("the variable `{name}` is unbound"));
                let error = error.help("bind it in the pattern, or with `:let`").suggest(name, names);
                self.fail(error)
            }
        }
    }

    /// A bare word that is not one of the wanted sort's own.
    fn word(&mut self, form: &Form, word: &str, wanted: Sort) -> Option<(Term, Sort)> {
        let nullary = |function: &Function| matches!(&function.params, Params::Exactly(params) if params.is_empty());
        if let Some(function) = self.functions.by_name.get(word).filter(|function| nullary(function)) {
            return Some((Term::Call(function.clone(), Vec::new()), function.result));
        }
        let functions =
            self.functions.by_name.values().filter(|function| function.result == wanted && nullary(function));
        let known: Vec<String> =
            wanted.words().iter().map(Attr::to_string).chain(functions.map(|f| f.name.clone())).collect();
        let error = form.error(format!("`{word}` is not {}", wanted.described()));
        let error = error.help(match known.is_empty() {
            true => format!("a variable starts with a question mark: `?{word}`"),
            false => format!("expected a variable, or one of: {}", known.join(", ")),
        });
        self.fail(error.suggest(word, known.iter().map(String::as_str)))
    }

    fn unknown<T>(&mut self, form: &Form, name: &str, wanted: Sort) -> Option<T> {
        let functions = self.functions.by_name.values().filter(|function| function.result == wanted);
        let functions = functions.map(|function| function.name.as_str());
        let error = match wanted {
            Sort::Tensor if crate::import::text::is_operator(name) => {
                let error = form.error(format!("`{name}` is not a primitive, so rules cannot name it"));
                error.help("write the primitives that it expands to; `eggja print` shows them for a program")
            }
            Sort::Tensor | Sort::Buffer => {
                let error = form.error(format!("unknown operator `{name}`"));
                match did_you_mean(name, operator_names()) {
                    Some(near) => error.suggest(name, [near]),
                    None => error.suggest(name, functions),
                }
            }
            Sort::Truth => form.error(format!("unknown guard `{name}`")).suggest(name, functions),
            _ => form.error(format!("unknown function `{name}`")).suggest(name, functions),
        };
        self.fail(error)
    }

    fn node(
        &mut self,
        form: &Form,
        name: &str,
        head: Head,
        given: Option<Attr>,
        args: &[Form],
        place: Place,
    ) -> Option<(Term, Sort)> {
        let children = self.exactly(form, name, &head.children()[usize::from(given.is_some())..], args, place)?;
        let children = given.map(|attr| Term::Value(attr.into())).into_iter().chain(children).collect();
        Some((Term::Node(head, children), head.sort()))
    }

    fn shorthand(&mut self, form: &Form, shorthand: Shorthand, args: &[Form], place: Place) -> Option<Term> {
        let (head, listed) = (shorthand.head(), shorthand != Shorthand::Matmul);
        let sorts = [if listed { Sort::List } else { Sort::Tensor }, Sort::Tensor];
        let mut operands = self.exactly(form, shorthand.name(), &sorts, args, place)?;
        let list = if listed { operands.remove(0) } else { Term::Value(Attr::List(Vec::new().into()).into()) };
        let attribute = if place == Place::Pattern {
            let var = self.bind("", head.children()[0]);
            self.push(Action::Shorthand(Written { var, shorthand, list, operands: operands.clone() }), form);
            Term::Var(var)
        } else {
            Term::Derived(shorthand, list.into())
        };
        Some(Term::Node(head, [attribute].into_iter().chain(operands).collect()))
    }

    fn arguments(&mut self, form: &Form, function: &Function, args: &[Form]) -> Option<Vec<Term>> {
        let sorts = match function.params {
            Params::Exactly(ref sorts) => sorts.clone(),
            Params::Several(sort) => vec![sort; args.len().max(2)],
            Params::Alike(several) => {
                let sort = args.iter().find_map(|arg| self.sort_of(arg)).unwrap_or(Sort::Number);
                vec![sort; if several { args.len().max(2) } else { 2 }]
            }
        };
        self.exactly(form, &function.name, &sorts, args, Place::Expression)
    }

    fn exactly(&mut self, form: &Form, name: &str, sorts: &[Sort], args: &[Form], place: Place) -> Option<Vec<Term>> {
        if args.len() != sorts.len() {
            return self.wrong_arity(form, name, sorts, args.len());
        }
        let terms: Vec<Option<Term>> = args.iter().zip(sorts).map(|(arg, &sort)| self.term(arg, sort, place)).collect();
        terms.into_iter().collect()
    }

    fn wrong_arity<T>(&mut self, form: &Form, name: &str, sorts: &[Sort], given: usize) -> Option<T> {
        let plural = if sorts.len() == 1 { "" } else { "s" };
        let error = form.error(format!("`{name}` takes {} argument{plural}, not {given}", sorts.len()));
        let usage: String = sorts.iter().map(|sort| format!(" <{sort}>")).collect();
        self.fail(error.help(format!("write `({name}{usage})`")))
    }
}

fn contraction(equation: &str) -> Result<Contraction, String> {
    let letters = |word: &str| word.trim().chars().collect::<Vec<char>>();
    let parts = equation.split_once("->").and_then(|(operands, result)| Some((operands.split_once(',')?, result)));
    let ((left, right), result) = parts.ok_or("a string here is a contraction such as \"ik,kj->ij\"")?;
    Contraction::new(&letters(left), &letters(right), &letters(result)).map_err(|error| error.to_string())
}
