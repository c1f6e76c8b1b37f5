//! The checker's own test: it must reject the stock rules once they are spoiled.
//!
//! Only counterexamples count here, not failing examples. `tests/fixtures/surviving-mutants.txt` lists the
//! mutants that pass. One that it does not list as sound counts as missed.

use std::collections::BTreeMap;

use super::{CheckOptions, Failure, examine, in_parallel};
use crate::import::sexp::{Form, Span, read};
use crate::rules::{FloatTier, Rule, RuleSet};

const SURVIVORS: &str = include_str!("../../../tests/fixtures/surviving-mutants.txt");

/// Each operator, and the one put in its place.
const REPLACEMENTS: [(&str, &str); 18] = [
    ("add", "sub"),
    ("sub", "add"),
    ("mul", "add"),
    ("div", "mul"),
    ("pow", "mul"),
    ("max", "min"),
    ("and", "xor"),
    ("eq", "lt"),
    ("neg", "abs"),
    ("abs", "neg"),
    ("not", "neg"),
    ("floor", "exp"),
    ("cos", "sin"),
    ("sqrt", "exp"),
    ("exp", "sinh"),
    ("log", "log1p"),
    ("sum", "max"),
    ("concat", "gather"),
];

/// The operators for which the order of the last two operands matters.
const ORDERED: [&str; 7] = ["sub", "div", "pow", "binary", "select", "concat", "contract"];

/// Each mutant of `rule`, by a name that says what was changed.
fn mutants(rule: &Rule) -> Vec<(String, String)> {
    let text = rule.to_string();
    let form = read(&text).unwrap().remove(0);
    let items = form.list().unwrap();
    let of = |span: Span| &text[span.start..span.end];
    let short = |form: &Form| of(form.span).split_whitespace().collect::<Vec<_>>().join(" ");
    let mut edits: Vec<(String, Span, String)> = Vec::new();
    if rule.tier() != FloatTier::Exact {
        let tighter = if rule.tier() == FloatTier::Fast { ":rounding" } else { ":exact" };
        edits.push((format!("tier {tighter}"), items[2].span, tighter.into()));
    }
    let sides = items[4..].iter().position(|item| item.atom().is_some_and(|atom| atom.ends_with("=>"))).unwrap();
    let mut places = vec![("left", &items[4]), ("right", &items[5 + sides])];
    for clause in items[5 + 2 * sides..].chunk_by(|_, next| !next.atom().is_some_and(|atom| atom.starts_with(':'))) {
        for guard in clause[1..].iter().filter(|_| clause[0].atom() == Some(":when")) {
            edits.push((format!("drop {}", short(guard)), guard.span, "(= 0 0)".into()));
            places.extend(guard.call().filter(|(name, _)| *name == "one-of").map(|_| ("guard", guard)));
        }
    }
    for (side, root) in places {
        let mut todo = vec![root];
        while let Some(form) = todo.pop() {
            todo.extend(form.list().unwrap_or_default().iter().rev());
            if let Some((from, to)) = REPLACEMENTS.iter().find(|(from, _)| form.atom() == Some(from)) {
                edits.push((format!("{side} {from} to {to}"), form.span, (*to).into()));
            }
            if let Some((name, [.., a, b])) = form.call().filter(|(name, _)| ORDERED.contains(name))
                && short(a) != short(b)
            {
                let both = Span { start: a.span.start, end: b.span.end };
                edits.push((format!("{side} swap {name}"), both, format!("{} {}", of(b.span), of(a.span))));
            }
        }
    }
    let mut seen = BTreeMap::<String, usize>::new();
    let mutant = |(change, span, new): (String, Span, String)| {
        let count = *seen.entry(change.clone()).and_modify(|count| *count += 1).or_insert(1);
        let number = if count > 1 { format!(" #{count}") } else { String::new() };
        (format!("{}: {change}{number}", rule.name()), [&text[..span.start], &new, &text[span.end..]].concat())
    };
    edits.into_iter().map(mutant).collect()
}

#[test]
fn the_checker_catches_spoiled_stock_rules() {
    let all: Vec<(String, String)> = RuleSet::stock().iter().flat_map(mutants).collect();
    let sound = SURVIVORS.split("\n\n").filter(|group| group.starts_with("# Sound")).flat_map(str::lines);
    let sound: Vec<&str> = sound.collect();
    let defined = RuleSet::stock_definitions();
    let outcomes = in_parallel(&all, |(name, text)| {
        let mut set = defined.clone();
        // A change may also give a form that is refused when it loads.
        if let Err(error) = set.add_text(name, text) {
            return Some(Failure::Example(error.to_string()));
        }
        // Most are caught at a short look. A known survivor gets no more, since nothing would end a long one early.
        let short = CheckOptions { instances: 50, prove: false, ..CheckOptions::default() };
        let look = |options: &CheckOptions| set.iter().find_map(|rule| examine(rule, options).failure);
        look(&short)
            .or_else(|| if SURVIVORS.lines().any(|line| line == name) { None } else { look(&CheckOptions::default()) })
    });
    // A mutant that can no longer fire fails the check too, but shows nothing of the checker's eye.
    let caught = outcomes.iter().filter(|outcome| matches!(outcome, Some(Failure::Counterexample(_)))).count();
    let survivors: Vec<&str> =
        all.iter().zip(&outcomes).filter(|(_, o)| o.is_none()).map(|((n, _), _)| &n[..]).collect();
    let missed: Vec<&str> = survivors.iter().copied().filter(|name| !sound.contains(name)).collect();
    let summary = format!("of {} mutants, {caught} were caught; missed:\n{}", all.len(), missed.join("\n"));
    println!("{summary}");
    assert!(100 * caught >= 99 * (caught + missed.len()), "{summary}");
}
