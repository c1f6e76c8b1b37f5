//! Text to forms, with an explicit stack.

use super::{Diagnostic, Form, Kind, Span};
use crate::ErrorKind;
use crate::ir::limits::MAX_TEXT_NESTING;

/// The byte-order mark, skipped wherever it is because joined files have one in the middle.
const BOM: char = '\u{feff}';

/// Whether `c` ends an atom.
pub(crate) fn is_delimiter(c: char) -> bool {
    c.is_whitespace() || c.is_control() || matches!(c, '(' | ')' | '[' | ']' | '"' | ';' | BOM)
}

/// A list that is not closed yet.
struct Open {
    start: usize,
    bracket: char,
    siblings: Vec<Form>,
}

/// Every top-level form of `text`, or its first syntax error.
pub(crate) fn read(text: &str) -> Result<Vec<Form>, Diagnostic> {
    let mut open: Vec<Open> = Vec::new();
    let mut forms = Vec::new();
    let mut at = 0;
    while let Some(c) = text[at..].chars().next() {
        let start = at;
        at += c.len_utf8();
        let here = Span { start, end: at };
        let in_array = open.last().is_some_and(|list| list.bracket == '[');
        let end_of = |stop: &dyn Fn(char) -> bool| text[start..].find(stop).map_or(text.len(), |length| start + length);
        match c {
            ';' => at = end_of(&|c| c == '\n' || c == '\r'),
            '(' | '[' if open.len() == MAX_TEXT_NESTING => {
                let message = format!("lists are nested deeper than the limit of {MAX_TEXT_NESTING}");
                return Err(Diagnostic { kind: ErrorKind::Limit, ..Diagnostic::new(here, message) });
            }
            '(' | '[' => open.push(Open { start, bracket: c, siblings: std::mem::take(&mut forms) }),
            ')' | ']' => {
                let list = open.pop().ok_or_else(|| Diagnostic::new(here, format!("this `{c}` closes nothing")))?;
                if in_array != (c == ']') {
                    return Err(Diagnostic::new(here, format!("this `{c}` cannot close a `{}`", list.bracket)));
                }
                let mut items = std::mem::replace(&mut forms, list.siblings);
                items.shrink_to_fit();
                let kind = if in_array { Kind::Array(items) } else { Kind::List(items) };
                forms.push(Form { kind, span: Span { start: list.start, end: at } });
            }
            '"' => {
                let string;
                (string, at) = read_string(text, start)?;
                forms.push(Form { kind: Kind::Text(string), span: Span { start, end: at } });
            }
            _ if c.is_whitespace() || c == BOM || (c == ',' && in_array) => {}
            _ if c.is_control() => {
                let message = format!("the control character {} is not text", c.escape_unicode());
                return Err(Diagnostic::new(here, message).help("the file must be UTF-8 text"));
            }
            _ => {
                at = end_of(&|c| is_delimiter(c) || (c == ',' && in_array));
                forms.push(Form { kind: Kind::Atom(text[start..at].into()), span: Span { start, end: at } });
            }
        }
    }
    match open.last() {
        Some(&Open { start, bracket, .. }) => {
            Err(Diagnostic::new(Span { start, end: start + 1 }, format!("this `{bracket}` is never closed")))
        }
        None => Ok(forms),
    }
}

/// The string whose opening quote is at `start`, and where it ends.
fn read_string(text: &str, start: usize) -> Result<(String, usize), Diagnostic> {
    let mut string = String::new();
    let mut at = start + 1;
    while let Some(c) = text[at..].chars().next() {
        let here = Span { start: at, end: at + c.len_utf8() };
        at = here.end;
        match c {
            '"' => return Ok((string, at)),
            '\\' => {
                let (escaped, length) = read_escape(&text[at..]).ok_or_else(|| {
                    Diagnostic::new(here, "unknown escape").help(r#"the escapes are \" \\ \n \r \t and \u{HEX}"#)
                })?;
                string.push(escaped);
                at += length;
            }
            '\r' if text[at..].starts_with('\n') => {}
            '\r' => string.push('\n'),
            _ => string.push(c),
        }
    }
    Err(Diagnostic::new(Span { start, end: start + 1 }, "this string is never closed"))
}

/// The character that `rest` stands for after a backslash, and how many bytes spell it.
fn read_escape(rest: &str) -> Option<(char, usize)> {
    match rest.chars().next()? {
        c @ ('"' | '\\') => Some((c, 1)),
        'n' => Some(('\n', 1)),
        'r' => Some(('\r', 1)),
        't' => Some(('\t', 1)),
        _ => {
            let (digits, _) = rest.strip_prefix("u{")?.split_once('}')?;
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, digits.len() + "u{}".len()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::quote;
    use super::*;

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let trees = |text: &str| read(text).unwrap().iter().map(Form::to_sexp).collect::<Vec<_>>();
        let plain = trees("(let größe \"a\nb\" [1 2])\nx\n");
        assert_eq!(plain.len(), 2);
        assert_eq!(trees("\u{feff}\r\n; note (\r\n(let\tgröße \"a\r\nb\" [1, 2]) ; end\r\n\r\nx"), plain);
        assert_eq!(trees("; note\r(let größe \"a\rb\" [1,2])\rx"), plain);
    }

    #[test]
    fn spans_cover_their_forms() {
        let text = " (é [1] \"s\")";
        let forms = read(text).unwrap();
        let spelled = |form: &Form| &text[form.span.start..form.span.end];
        assert_eq!(spelled(&forms[0]), text.trim());
        assert_eq!(forms[0].list().unwrap().iter().map(spelled).collect::<Vec<_>>(), ["é", "[1]", "\"s\""]);
    }

    #[test]
    fn quoted_strings_read_back() {
        let text = "a \"b\" \\ \r\n\t\0 ; 名";
        assert_eq!(read(&quote(text)).unwrap()[0].text(), Some(text));
    }

    #[test]
    fn syntax_errors_point_at_their_cause() {
        for (text, start, cause) in [
            ("(a (b)", 0, "never closed"),
            ("(a))", 3, "closes nothing"),
            ("(a [1)", 5, "cannot close"),
            ("a \"b", 2, "never closed"),
            ("\"\\q\"", 1, "escape"),
            ("a\0", 1, "control character"),
            (&"(".repeat(1_000_000), MAX_TEXT_NESTING, "limit"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.span.start == start && error.message.contains(cause), "{error:?}");
        }
    }
}
