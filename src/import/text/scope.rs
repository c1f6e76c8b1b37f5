//! The names in scope, and the reading of forms that stand for something known while reading:
//! numbers, shapes, axes and keywords.

use rustc_hash::FxHashMap;

use super::Parsed;
use super::number::Number;
use crate::import::sexp::{Diagnostic, Form};
use crate::{BinaryOp, DType, Scalar, Size, UnaryOp, Value};

/// What an expression comes to.
#[derive(Clone, Debug)]
pub(super) enum Term {
    Tensor(Value),
    Number(Number),
    /// A whole number that follows from ranged dimensions. Like any number, it has no element type of its own.
    Size(Size),
}

/// A later binding of a name hides an earlier one, until the body that made it ends.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// `None` for a name whose definition failed, so that its uses are not reported too.
    terms: FxHashMap<&'a str, Option<Term>>,
    hidden: Vec<(&'a str, Option<Option<Term>>)>,
}

/// Whether `word` can be written as a name without quotes, given that it is one atom.
pub(super) fn is_name(word: &str) -> bool {
    !word.is_empty() && !word.starts_with(':') && !matches!(word, "true" | "false") && Number::parse(word).is_none()
}

/// A name, bare or in quotes.
pub(super) fn name(form: &Form) -> Parsed<&str> {
    Ok(form.atom().filter(|word| is_name(word)).or(form.text()).ok_or_else(|| form.error("expected a name"))?)
}

/// One of `choices`, which are called `what`.
pub(super) fn choice<T: Copy>(form: &Form, what: &str, choices: &[T], name: fn(T) -> &'static str) -> Parsed<T> {
    let word = form.atom().unwrap_or_default();
    let names = || choices.iter().map(|&choice| name(choice));
    let unknown = || form.error(format!("expected {what}: {}", Vec::from_iter(names()).join(", ")));
    Ok(choices.iter().copied().find(|&choice| name(choice) == word).ok_or_else(|| unknown().suggest(word, names()))?)
}

pub(super) fn dtype(form: &Form) -> Parsed<DType> {
    choice(form, "an element type", DType::ALL, DType::name)
}

pub(super) fn flag(form: &Form) -> Parsed<bool> {
    choice(form, "a flag", &[true, false], |flag| if flag { "true" } else { "false" })
}

/// Each item of `[a b c]`.
pub(super) fn each<T>(form: &Form, item: impl FnMut(&Form) -> Parsed<T>) -> Parsed<Vec<T>> {
    let found = || form.error(format!("expected a list in square brackets, not `{:.60}`", form.to_sexp().to_string()));
    form.array().ok_or_else(found)?.iter().map(item).collect()
}

impl<'a> Scope<'a> {
    pub fn bind(&mut self, name: &'a str, term: Option<Term>) {
        self.hidden.push((name, self.terms.insert(name, term)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.terms.contains_key(name)
    }

    /// A point that [`Scope::restore`] can return to.
    pub fn mark(&self) -> usize {
        self.hidden.len()
    }

    pub fn restore(&mut self, mark: usize) {
        for (name, hidden) in self.hidden.drain(mark..).rev() {
            match hidden {
                Some(term) => self.terms.insert(name, term),
                None => self.terms.remove(name),
            };
        }
    }

    /// What a number or a name stands for.
    pub fn word(&self, form: &Form) -> Parsed<Term> {
        if let Some(number) = form.atom().and_then(Number::parse) {
            return Ok(Term::Number(number));
        }
        let name = name(form).map_err(|_| form.error("expected a name, a number or an operation"))?;
        let unknown = || form.error(format!("`{name}` is not defined")).suggest(name, self.terms.keys().copied());
        self.terms.get(name).ok_or_else(unknown)?.clone().ok_or(None)
    }

    /// A number, a name for one, or arithmetic on those.
    pub fn number(&self, form: &Form) -> Parsed<Number> {
        let number = match form.call() {
            Some((op, [x])) => self.number(x).map(|x| x.unary(UnaryOp::from_name(op)?))?,
            Some((op, [a, b])) => {
                let (a, b) = (self.number(a)?, self.number(b)?);
                BinaryOp::from_name(op).and_then(|op| a.binary(op, b))
            }
            _ if form.list().or(form.array()).is_some() => None,
            _ => match self.word(form)? {
                Term::Number(number) => Some(number),
                Term::Tensor(_) | Term::Size(_) => None,
            },
        };
        Ok(number.ok_or_else(|| form.error("expected a number that is known before the program runs"))?)
    }

    pub fn scalar(&self, form: &Form, dtype: DType) -> Parsed<Scalar> {
        if dtype == DType::Bool
            && let Ok(flag) = flag(form)
        {
            return Ok(Scalar::from_int(dtype, flag.into()));
        }
        Ok(self.number(form)?.typed(dtype).map_err(|error| Diagnostic::from_error(form.span, &error))?)
    }

    pub fn integer(&self, form: &Form) -> Parsed<i64> {
        Ok(self.scalar(form, DType::I64)?.to_int() as i64)
    }

    pub fn size(&self, form: &Form) -> Parsed<usize> {
        let number = self.number(form)?;
        let size = number.whole().and_then(|whole| usize::try_from(whole).ok());
        Ok(size.ok_or_else(|| form.error(format!("expected a whole number from 0 up, not {number}")))?)
    }

    pub fn sizes(&self, form: &Form) -> Parsed<Vec<usize>> {
        each(form, |item| self.size(item))
    }

    /// A length, which may follow from ranged dimensions. `(floor (div a b))` rounds one down.
    pub fn extent(&self, form: &Form) -> Parsed<Size> {
        match self.ranged(form) {
            Some(size) if size.is_ranged() || self.number(form).is_err() => Ok(size),
            _ => self.size(form).map(Size::from),
        }
    }

    pub fn extents(&self, form: &Form) -> Parsed<Vec<Size>> {
        each(form, |item| self.extent(item))
    }

    /// The size that `form` comes to, if it is arithmetic on sizes and whole numbers.
    pub fn ranged(&self, form: &Form) -> Option<Size> {
        match form.call() {
            Some(("floor", [quotient])) => match quotient.call()? {
                ("div", [a, b]) => self.ranged(a)?.over(&self.ranged(b)?),
                _ => None,
            },
            Some((op, [a, b])) => {
                let (a, b) = (self.ranged(a)?, self.ranged(b)?);
                match BinaryOp::from_name(op)? {
                    BinaryOp::Add => a.plus(&b),
                    BinaryOp::Sub => a.minus(&b),
                    BinaryOp::Mul => a.times(&b),
                    BinaryOp::Div if b.bounds().0 > 0 => a.exactly_over(&b),
                    BinaryOp::Min => a.min(&b),
                    BinaryOp::Max => a.max(&b),
                    _ => None,
                }
            }
            Some(_) => None,
            None => match form
                .atom()
                .and_then(Number::parse)
                .map(Term::Number)
                .or_else(|| self.terms.get(name(form).ok()?)?.clone())?
            {
                Term::Number(Number::Whole(whole)) => whole.try_into().ok().map(Size::number),
                Term::Size(size) => Some(size),
                _ => None,
            },
        }
    }

    /// `[[before after] …]`.
    pub fn edges(&self, form: &Form) -> Parsed<Vec<(usize, usize)>> {
        each(form, |pair| match pair.array() {
            Some([before, after]) => Ok((self.size(before)?, self.size(after)?)),
            _ => Err(pair.error("expected a pair `[before after]`").into()),
        })
    }

    /// An axis of a tensor of `rank`; a negative one counts from the last.
    pub fn axis(&self, form: &Form, rank: usize) -> Parsed<usize> {
        let axis = self.integer(form)?;
        let counted = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&at| at < rank);
        Ok(counted.ok_or_else(|| form.error(format!("a tensor of rank {rank} has no axis {axis}")))?)
    }

    /// A list of axes, or one axis.
    pub fn axes(&self, form: &Form, rank: usize) -> Parsed<Vec<usize>> {
        form.array().unwrap_or(std::slice::from_ref(form)).iter().map(|item| self.axis(item, rank)).collect()
    }
}
