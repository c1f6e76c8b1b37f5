//! The one S-expression reader, for programs and rules alike.
//!
//! Every form keeps its byte span, so errors can point at it. Nesting is limited, so a consumer may
//! recurse over a form.

mod diagnostic;
mod encoding;
mod reader;

use symbolic_expressions::Sexp;

pub(crate) use diagnostic::{Diagnostic, Source, did_you_mean};
pub(crate) use encoding::decode;
pub(crate) use reader::{is_delimiter, read};

/// A range of bytes in the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A bare word or number.
    Atom(String),
    /// A quoted string, unescaped.
    Text(String),
    /// `(a b c)`.
    List(Vec<Form>),
    /// `[a b c]`, in which commas count as spaces.
    Array(Vec<Form>),
}

/// An S-expression and where it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub kind: Kind,
    pub span: Span,
}

impl Form {
    pub fn atom(&self) -> Option<&str> {
        if let Kind::Atom(atom) = &self.kind { Some(atom) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    pub fn list(&self) -> Option<&[Form]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn array(&self) -> Option<&[Form]> {
        if let Kind::Array(items) = &self.kind { Some(items) } else { None }
    }

    /// The leading word of a list such as `(add a b)`, and what follows it.
    pub fn call(&self) -> Option<(&str, &[Form])> {
        let (head, rest) = self.list()?.split_first()?;
        Some((head.atom()?, rest))
    }

    /// A complaint about this form.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span, message)
    }

    /// The form without its spans. `Sexp` has one kind of atom and one kind of list.
    pub fn to_sexp(&self) -> Sexp {
        match &self.kind {
            Kind::Atom(text) | Kind::Text(text) => Sexp::String(text.clone()),
            Kind::List(items) | Kind::Array(items) => Sexp::List(items.iter().map(Self::to_sexp).collect()),
        }
    }
}

/// `text` as a string that [`read`] gives back unchanged.
pub(crate) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_control() => quoted.extend(c.escape_unicode()),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
