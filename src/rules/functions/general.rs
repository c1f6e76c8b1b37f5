//! Logic, comparisons and arithmetic.

use std::cmp::Ordering;

use super::{Functions, Params};
use crate::rules::attr::Sort;
use crate::rules::value::{Args, Number, Val};

pub(super) fn define(all: &mut Functions) {
    let holds = |value: &Val| *value == Val::Truth(true);
    all.insert("and", Params::Several(Sort::Truth), Sort::Truth, move |a| Some(a.values.iter().all(holds)));
    all.insert("or", Params::Several(Sort::Truth), Sort::Truth, move |a| Some(a.values.iter().any(holds)));
    all.guard("not", &[Sort::Truth], move |a| Some(!holds(&a.values[0])));
    all.insert("=", Params::Alike(false), Sort::Truth, |a| Some(a.values[0] == a.values[1]));
    all.insert("!=", Params::Alike(false), Sort::Truth, |a| Some(a.values[0] != a.values[1]));
    all.insert("one-of", Params::Alike(true), Sort::Truth, |a| Some(a.values[1..].contains(&a.values[0])));

    let two = [Sort::Number; 2];
    let order = |a: &Args<'_>| a.exact_number(0)?.compare(a.exact_number(1)?);
    all.guard("<", &two, move |a| order(a).map(Ordering::is_lt));
    all.guard("<=", &two, move |a| order(a).map(Ordering::is_le));
    all.guard(">", &two, move |a| order(a).map(Ordering::is_gt));
    all.guard(">=", &two, move |a| order(a).map(Ordering::is_ge));
    all.function("+", &two, Sort::Number, |a| arithmetic(a, i128::checked_add, |x, y| x + y));
    all.function("-", &two, Sort::Number, |a| arithmetic(a, i128::checked_sub, |x, y| x - y));
    all.function("*", &two, Sort::Number, |a| arithmetic(a, i128::checked_mul, |x, y| x * y));
    all.function("%", &two, Sort::Number, |a| arithmetic(a, i128::checked_rem, |x, y| x % y));
    all.function("/", &two, Sort::Number, |a| Some(a.number(0)? / a.number(1)?));
    all.guard("finite", &[Sort::Number], |a| Some(a.number(0)?.is_finite()));
    all.guard("power-of-two", &[Sort::Number], |a| {
        Some(match a.exact_number(0)? {
            Number::Int(value) => value.unsigned_abs().is_power_of_two(),
            Number::Float(value) => libm::frexp(value).0.abs() == 0.5,
        })
    });
    all.function("length", &[Sort::List], Sort::Number, |a| Some(a.list(0)?.len()));
    all.guard("contains", &[Sort::List, Sort::Number], |a| Some(a.list(0)?.contains(&a.index(1)?)));
}

fn arithmetic(args: &Args<'_>, ints: fn(i128, i128) -> Option<i128>, floats: fn(f64, f64) -> f64) -> Option<Number> {
    match (args.exact_number(0)?, args.exact_number(1)?) {
        (Number::Int(a), Number::Int(b)) => ints(a, b).map(Number::Int),
        (a, b) => Some(Number::Float(floats(a.to_f64(), b.to_f64()))),
    }
}
