//! Index expressions in C.

use std::fmt::Write;

use crate::ir::index::{Atom, Index, Var};

/// `index` as an `i64` expression, with each counter under its own name.
pub(super) fn plain(index: &Index) -> String {
    spell(index, &|var| var.to_string())
}

/// The same with each variable as `name` has it, which must need no parentheses.
pub(super) fn spell(index: &Index, name: &impl Fn(Var) -> String) -> String {
    let mut text = String::new();
    for (atom, scale) in &index.terms {
        text += match (text.is_empty(), *scale < 0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        // Unsigned division is the cheapest, and the same where nothing is negative.
        let _ = match atom {
            Atom::Var(var, _) => write!(text, "{}", name(*var)),
            Atom::Div(inner, by) if inner.bounds().0 >= 0 => {
                write!(text, "(i64)((u64)({}) / {by})", spell(inner, name))
            }
            Atom::Mod(inner, by) if inner.bounds().0 >= 0 => {
                write!(text, "(i64)((u64)({}) % {by})", spell(inner, name))
            }
            Atom::Div(inner, by) => write!(text, "floor_div({}, {by})", spell(inner, name)),
            Atom::Mod(inner, by) => write!(text, "floor_mod({}, {by})", spell(inner, name)),
            Atom::Clamp(inner, least, most) => write!(text, "clamp({}, {least}, {most})", spell(inner, name)),
        };
        if scale.abs() != 1 {
            // A counter that is written out is a plain `int`.
            let _ = write!(text, " * {}ll", scale.abs());
        }
    }
    match index.constant {
        constant if text.is_empty() => constant.to_string(),
        0 => text,
        constant => format!("{text} {} {}", if constant < 0 { "-" } else { "+" }, constant.abs()),
    }
}
