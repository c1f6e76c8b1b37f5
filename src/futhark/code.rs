//! Indented text, names, and index expressions.

use std::fmt::Write;

use crate::ir::index::{Atom, Index, Var};

/// Lines of Futhark. Indentation is for people; Futhark ignores it.
#[derive(Debug, Default)]
pub(super) struct Code {
    pub text: String,
    depth: usize,
    /// Whether the last line opened an expression, so that no `let` is waiting for its `in`.
    opened: bool,
    /// The counter of each open loop, with the depth and the place at which the loop starts.
    counters: Vec<(Var, usize, usize)>,
}

impl Code {
    /// Writes `line`, less a leading `in` that would follow no `let`.
    pub fn line(&mut self, line: impl AsRef<str>) {
        let (line, opened) = (line.as_ref(), std::mem::take(&mut self.opened));
        self.text.extend(std::iter::repeat_n("  ", self.depth));
        self.text.push_str(line.strip_prefix("in ").filter(|_| opened).unwrap_or(line));
        self.text.push('\n');
    }

    /// Writes `line` and indents what follows.
    pub fn open(&mut self, line: impl AsRef<str>) {
        self.line(line);
        self.depth += 1;
        self.opened = true;
    }

    /// The same for a loop, which binds `counter`.
    pub fn open_loop(&mut self, line: impl AsRef<str>, counter: Var) {
        self.counters.push((counter, self.depth, self.text.len()));
        self.open(line);
    }

    /// Ends `levels` of indentation, and appends `closing` to the last line.
    pub fn close(&mut self, levels: usize, closing: &str) {
        self.depth -= levels;
        self.opened = false;
        self.text.pop();
        self.text.push_str(closing);
        self.text.push('\n');
        while let Some((counter, _, start)) = self.counters.pop_if(|&mut (_, depth, _)| depth >= self.depth) {
            self.mark_unused(start, [counter]);
        }
    }

    /// Puts `_` before each of `names` that is bound after `start` and never used, which Futhark would warn of.
    pub fn mark_unused(&mut self, start: usize, names: impl IntoIterator<Item = impl ToString>) {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for name in names.into_iter().map(|name| name.to_string()) {
            let text = &self.text[start..];
            let stands_alone =
                |&at: &usize| !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word);
            let mut places = text.match_indices(&name).map(|(at, _)| at).filter(stands_alone);
            if let (Some(only), None) = (places.next(), places.next()) {
                self.text.insert(start + only, '_');
            }
        }
    }
}

/// `items` as one value or pattern: itself if there is one, and otherwise a tuple.
pub(super) fn tuple(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    if items.len() == 1 { items.swap_remove(0) } else { format!("({})", items.join(", ")) }
}

/// A name that starts with `unique`, which makes it legal and distinct, and goes on with what is
/// legal of `hint`.
pub(super) fn name(unique: String, hint: &str, mangle: bool) -> String {
    const MOST: usize = 32;
    let words: Vec<&str> = hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let hint = words.join("_");
    if mangle || hint.is_empty() {
        unique
    } else {
        format!("{unique}_{}", hint[hint.len().saturating_sub(MOST)..].trim_start_matches('_'))
    }
}

/// `text` made safe for one line of a comment.
pub(super) fn comment(text: &str) -> String {
    text.chars().map(|c| if c.is_control() || (c.is_whitespace() && c != ' ') { ' ' } else { c }).collect()
}

/// `index` as an `i64` expression that needs no parentheses.
pub(super) fn index(index: &Index) -> String {
    index_with(index, &[])
}

/// The same for an index that may use these `values` of a body.
pub(super) fn index_with(index: &Index, values: &[String]) -> String {
    let mut text = String::new();
    for (atom, scale) in &index.terms {
        let sign = if *scale < 0 { " - " } else { " + " };
        text.push_str(if !text.is_empty() {
            sign
        } else if *scale < 0 {
            "0 - "
        } else {
            ""
        });
        // Truncating division is the cheaper one, and the same where nothing is negative.
        let plain = |inner: &Index| inner.bounds().0 >= 0;
        let _ = match atom {
            Atom::Var(Var::Data(value), _) => write!(text, "{}", values[*value as usize]),
            Atom::Var(var, _) => write!(text, "{var}"),
            Atom::Div(inner, by) => {
                write!(text, "({} {} {by})", index_with(inner, values), if plain(inner) { "//" } else { "/" })
            }
            Atom::Mod(inner, by) => {
                write!(text, "({} {} {by})", index_with(inner, values), if plain(inner) { "%%" } else { "%" })
            }
            Atom::Clamp(inner, low, high) => {
                write!(text, "(i64.max {} (i64.min {} {}))", int(*low), int(*high), index_with(inner, values))
            }
        };
        if scale.abs() != 1 {
            let _ = write!(text, " * {}", scale.abs());
        }
    }
    match (&index.terms[..], index.constant) {
        ([], constant) => int(constant),
        ([(_, 1)], 0) => text,
        (_, 0) => format!("({text})"),
        (_, constant) => format!("({text} {} {})", if constant < 0 { "-" } else { "+" }, constant.abs()),
    }
}

pub(super) fn int(value: i64) -> String {
    if value < 0 { format!("({value}i64)") } else { format!("{value}i64") }
}

/// `flat`, an array of one axis, in `shape`.
pub(super) fn shaped(flat: &str, shape: &[usize], dtype: impl std::fmt::Display) -> String {
    match shape {
        [] => format!("{flat}[0]"),
        [_] => flat.into(),
        _ => {
            let product = shape.iter().map(usize::to_string).collect::<Vec<_>>().join("*");
            (1..shape.len()).fold(format!("({flat} :> [{product}]{dtype})"), |inner, _| format!("(unflatten {inner})"))
        }
    }
}

/// `value`, which has `shape`, as an array of one axis.
pub(super) fn flattened(value: &str, shape: &[usize], dtype: impl std::fmt::Display) -> String {
    match shape {
        [] => format!("[{value}]"),
        [_] => value.into(),
        _ => {
            let flat = (1..shape.len()).fold(value.to_string(), |inner, _| format!("(flatten {inner})"));
            format!("({flat} :> [{}]{dtype})", shape.iter().product::<usize>())
        }
    }
}
