//! Logic, comparisons, arithmetic and lists.

use std::cmp::Ordering;

use super::{Functions, Params, indices};
use crate::rules::attr::Sort;
use crate::rules::value::{Args, Number, Val};

/// The longest list that `range` gives.
const MAX_RANGE: usize = 1 << 16;

pub(super) fn define(all: &mut Functions) {
    let holds = |value: &Val| *value == Val::Truth(true);
    all.insert("and", Params::Several(Sort::Truth), Sort::Truth, move |a| Some(a.values.iter().all(holds)));
    all.insert("or", Params::Several(Sort::Truth), Sort::Truth, move |a| Some(a.values.iter().any(holds)));
    all.guard("not", &[Sort::Truth], move |a| Some(!holds(&a.values[0])));
    all.insert("=", Params::Alike(false), Sort::Truth, |a| Some(a.values[0].same(&a.values[1], a.graph)));
    all.insert("!=", Params::Alike(false), Sort::Truth, |a| Some(!a.values[0].same(&a.values[1], a.graph)));
    all.insert("one-of", Params::Alike(true), Sort::Truth, |a| {
        Some(a.values[1..].iter().any(|other| a.values[0].same(other, a.graph)))
    });

    let two = [Sort::Number; 2];
    let order = |a: &Args<'_>| a.exact_number(0)?.compare(a.exact_number(1)?);
    all.guard("<", &two, move |a| order(a).map(Ordering::is_lt));
    all.guard("<=", &two, move |a| order(a).map(Ordering::is_le));
    all.guard(">", &two, move |a| order(a).map(Ordering::is_gt));
    all.guard(">=", &two, move |a| order(a).map(Ordering::is_ge));
    all.function("+", &two, Sort::Number, |a| arithmetic("+", a, i128::checked_add, |x, y| x + y));
    all.function("-", &two, Sort::Number, |a| arithmetic("-", a, i128::checked_sub, |x, y| x - y));
    all.function("*", &two, Sort::Number, |a| arithmetic("*", a, i128::checked_mul, |x, y| x * y));
    all.function("%", &two, Sort::Number, |a| arithmetic("%", a, i128::checked_rem, |x, y| x % y));
    all.function("quotient", &two, Sort::Number, |a| indices::arithmetic("quotient", &a.values[0], &a.values[1]));
    all.function("/", &two, Sort::Number, |a| Some(a.number(0)? / a.number(1)?));
    all.guard("finite", &[Sort::Number], |a| Some(a.number(0)?.is_finite()));
    all.guard("power-of-two", &[Sort::Number], |a| {
        Some(match a.exact_number(0)? {
            Number::Int(value) => value.unsigned_abs().is_power_of_two(),
            Number::Float(value) => libm::frexp(value).0.abs() == 0.5,
        })
    });

    let search = [Sort::List, Sort::Number];
    let position =
        |a: &Args<'_>| (0..a.values[0].length()?).find(|&at| a.values[0].item(at).as_ref() == a.values.get(1));
    all.function("length", &[Sort::List], Sort::Number, |a| a.values[0].length());
    all.function("item", &search, Sort::Number, |a| a.values[0].item(a.index(1)?));
    all.function("position", &search, Sort::Number, position);
    all.guard("contains", &search, move |a| Some(position(a).is_some()));
    all.function("range", &[Sort::Number], Sort::List, |a| {
        Some(Vec::from_iter(0..a.index(0).filter(|&count| count <= MAX_RANGE)?))
    });
    all.function("product", &[Sort::List], Sort::Number, |a| {
        a.list(0)?.iter().try_fold(1usize, |product, &factor| product.checked_mul(factor))
    });
}

fn arithmetic(
    operator: &str,
    args: &Args<'_>,
    ints: fn(i128, i128) -> Option<i128>,
    floats: fn(f64, f64) -> f64,
) -> Option<Val> {
    match (&args.values[0], &args.values[1]) {
        (&Val::Number(Number::Int(a)), &Val::Number(Number::Int(b))) => Some(Val::Number(Number::Int(ints(a, b)?))),
        (Val::Number(a), Val::Number(b)) => Some(Val::Number(Number::Float(floats(a.to_f64(), b.to_f64())))),
        (a, b) => indices::arithmetic(operator, a, b),
    }
}
