//! Errors that point into a text: `file:line:column`, the line itself, and a suggestion.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Form, Span};
use crate::{Error, ErrorKind, Result};

/// The most errors shown for one file; the rest are counted.
const MAX_SHOWN: usize = 100;
/// The most characters of a line shown on each side of an error's start.
const CONTEXT: usize = 80;

/// One complaint about a place in a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Diagnostic {
    pub kind: ErrorKind,
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Invalid, span, message: message.into(), help: None }
    }

    /// A library error, placed at `span`.
    pub fn from_error(span: Span, error: &Error) -> Self {
        Self { kind: error.kind(), ..Self::new(span, error.to_string()) }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the candidate nearest to `word`, if any is near.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match did_you_mean(word, candidates) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = word.chars().count().div_ceil(3).min(4);
    let plausible = |candidate: &&str| candidate.len().abs_diff(word.len()) <= 4 * allowed && word.len() <= 256;
    let scored = candidates.into_iter().filter(plausible).map(|c| (strsim::osa_distance(&word, &c.to_lowercase()), c));
    scored.min().filter(|&(distance, _)| distance <= allowed).map(|(_, candidate)| candidate)
}

/// A text, and the name of its file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl Source<'_> {
    /// The top-level forms, or the first syntax error.
    pub fn read(&self) -> Result<Vec<Form>> {
        super::read(self.text).map_err(|diagnostic| self.error([diagnostic]))
    }

    /// `file:line:column`, counting lines and characters from 1.
    pub fn place(&self, span: Span) -> String {
        format!("{}:{}:{}", self.name, self.line_number(span), 1 + self.line_before(span).chars().count())
    }

    /// One error that shows all the diagnostics, in the order of the text.
    pub fn error(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Error {
        let mut diagnostics: Vec<Diagnostic> = diagnostics.into_iter().collect();
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        let mut shown: Vec<String> = diagnostics.iter().take(MAX_SHOWN).map(|each| self.render(each)).collect();
        if diagnostics.len() > MAX_SHOWN {
            shown.push(format!("{}: and {} more errors", self.name, diagnostics.len() - MAX_SHOWN));
        }
        Error::new(diagnostics.first().map_or(ErrorKind::Invalid, |first| first.kind), shown.join("\n"))
    }

    fn line_number(&self, span: Span) -> usize {
        let before = &self.text[..span.start];
        1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count()
    }

    fn line_before(&self, span: Span) -> &str {
        self.text[..span.start].rsplit(['\n', '\r']).next().unwrap_or_default().trim_start_matches('\u{feff}')
    }

    fn render(&self, Diagnostic { span, message, help, .. }: &Diagnostic) -> String {
        // A line of weights may be megabytes long, so the renderer gets only the part around the error.
        let before = self.line_before(*span);
        let before = &before[before.char_indices().nth_back(CONTEXT).map_or(0, |(at, _)| at)..];
        let after = self.text[span.start..].chars().take_while(|c| !matches!(c, '\n' | '\r')).take(CONTEXT);
        let line: String = before.chars().chain(after).collect();
        let marked = before.len()..line.len().min(before.len() + span.end - span.start);
        let snippet =
            Snippet::source(&line).line_start(self.line_number(*span)).annotation(AnnotationKind::Primary.span(marked));
        let help = help.iter().map(|help| Level::HELP.message(help));
        let shown = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet).elements(help)]);
        format!("{}: {message}\n{shown}", self.place(*span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_come_in_order_with_their_lines() {
        let source = Source { name: "a.rules", text: "\u{feff}名 b\r\n\tmull\r\n" };
        let forms = source.read().unwrap();
        let errors = [forms[2].error("unknown").suggest("mull", ["add", "mul"]), forms[1].error("first")];
        let expected = "a.rules:1:3: first\n  |\n1 | 名 b\n  |    ^\n\
                        a.rules:2:2: unknown\n  |\n2 |     mull\n  |     ^^^^\n  |\n  = help: did you mean `mul`?";
        assert_eq!(source.error(errors).to_string(), expected);
    }

    #[test]
    fn only_near_words_are_suggested() {
        assert_eq!(did_you_mean("sotfmax", ["softmax", "max"]), Some("softmax"));
        assert_eq!(did_you_mean("banana", ["softmax", "max"]), None);
    }
}
