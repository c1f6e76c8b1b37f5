//! A length that may depend on dimensions which are known only when the program runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use num_integer::gcd;

use super::Dim;
use crate::ir::index::{Atom, Index, Var};

/// Arithmetic on sizes gives up beyond this, so that none of it overflows.
const MAX_MAGNITUDE: i64 = 1 << 48;
/// The most points at which a size is worked out, to learn its sign.
const MAX_TRIED: i64 = 1 << 20;

/// The length of an axis: a number, or an expression over ranged [dimensions](crate::Builder::dim).
///
/// It is a product of sums, such as `batch × (past + new)`. Each operation gives `None` where its result
/// has no such form. Two sizes are equal if they are the same for all values of the dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    scale: i64,
    /// Sorted sums over `Var::Size`. None is a constant or a multiple of another sum, or starts with a minus.
    factors: Vec<Index>,
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        Self::number(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl Size {
    /// Its value, if it depends on no dimension and is not negative.
    pub fn fixed(&self) -> Option<usize> {
        usize::try_from(self.constant()?).ok()
    }

    /// `self + other`.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        if self.factors == other.factors {
            return Self::product(self.scale.checked_add(other.scale)?, self.factors.clone());
        }
        match (self.constant(), other.constant()) {
            (Some(0), _) => Some(other.clone()),
            (_, Some(0)) => Some(self.clone()),
            _ => Some(Self::sum(self.linear()?.plus(&other.linear()?, 1))),
        }
    }

    /// `self − other`.
    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&Self { scale: other.scale.checked_neg()?, factors: other.factors.clone() })
    }

    /// `self × other`.
    pub fn times(&self, other: &Self) -> Option<Self> {
        Self::product(self.scale.checked_mul(other.scale)?, [&self.factors[..], &other.factors].concat())
    }

    /// `self / other`, rounded down. Unless that is exact, `other` must be a positive number.
    pub fn over(&self, other: &Self) -> Option<Self> {
        self.exactly_over(other).or_else(|| {
            let by = other.constant().filter(|by| (1..MAX_MAGNITUDE).contains(by))?;
            Some(Self::sum(self.linear()?.div_mod(by).0))
        })
    }

    pub(crate) fn number(number: i64) -> Self {
        Self { scale: number, factors: Vec::new() }
    }

    /// The dimension with this number. Its variable counts from the least value, so that index arithmetic
    /// knows the whole range.
    pub(crate) fn of_dim(number: usize, dim: &Dim) -> Self {
        Self::sum(Index::var(Var::Size(number as u32), dim.high - dim.low + 1).offset(dim.low as i64))
    }

    pub(crate) fn sum(mut sum: Index) -> Self {
        let Some(&(_, first)) = sum.terms.first() else { return Self::number(sum.constant) };
        let scale = sum.terms.iter().fold(sum.constant, |common, term| gcd(common, term.1)) * first.signum();
        sum.constant /= scale;
        sum.terms.iter_mut().for_each(|term| term.1 /= scale);
        Self { scale, factors: vec![sum] }
    }

    pub(crate) fn product(scale: i64, mut factors: Vec<Index>) -> Option<Self> {
        if scale == 0 {
            factors.clear();
        }
        factors.sort();
        let product = Self { scale, factors };
        (product.factors.is_empty() || product.is_moderate()).then_some(product)
    }

    /// The product of all the `sizes`.
    pub(crate) fn of_all<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        sizes.into_iter().try_fold(Self::number(1), |product, size| product.times(size))
    }

    pub(crate) fn parts(&self) -> (i64, &[Index]) {
        (self.scale, &self.factors)
    }

    pub(crate) fn constant(&self) -> Option<i64> {
        self.factors.is_empty().then_some(self.scale)
    }

    pub(crate) fn is_ranged(&self) -> bool {
        !self.factors.is_empty()
    }

    /// The size as one sum, unless it multiplies dimensions.
    pub(crate) fn linear(&self) -> Option<Index> {
        match &self.factors[..] {
            _ if !self.is_moderate() => None,
            [] => Some(self.scale.into()),
            [only] => Some(only.scaled(self.scale)),
            _ => None,
        }
    }

    fn is_moderate(&self) -> bool {
        let (least, most) = self.bounds();
        -MAX_MAGNITUDE < least && most < MAX_MAGNITUDE
    }

    /// The size that `other` multiplies to give this one.
    pub(crate) fn exactly_over(&self, other: &Self) -> Option<Self> {
        if self.scale.checked_rem(other.scale)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in other.factors.iter().filter(|_| self.scale != 0) {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Self::product(self.scale / other.scale, factors)
    }

    /// Bounds on its value, both inclusive.
    pub(crate) fn bounds(&self) -> (i64, i64) {
        self.factors.iter().map(Index::bounds).fold((self.scale, self.scale), |(a, b), (c, d)| {
            let corners = [a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)];
            corners.into_iter().fold((i64::MAX, i64::MIN), |(least, most), next| (least.min(next), most.max(next)))
        })
    }

    /// The length of an axis that has room for it.
    pub(crate) fn most(&self) -> usize {
        self.bounds().1.max(0) as usize
    }

    /// Whether it is never more than `other`.
    pub(crate) fn is_at_most(&self, other: &Self) -> bool {
        self.bounds().1 <= other.bounds().0 || other.minus(self).is_some_and(|gap| gap.is_natural())
    }

    /// Whether it is never negative.
    pub(crate) fn is_natural(&self) -> bool {
        if self.bounds().0 >= 0 || self.factors.iter().all(Index::is_affine) {
            return self.bounds().0 >= 0;
        }
        // Bounds are loose where a dimension is both divided and not, so each point is tried.
        let mut extents = BTreeMap::new();
        self.factors.iter().for_each(|factor| variables(factor, &mut extents));
        let count = extents.values().try_fold(1i64, |count, &extent| count.checked_mul(extent));
        let mut point = vec![0; extents.keys().last().map_or(0, |last| last + 1)];
        count.is_some_and(|count| {
            count <= MAX_TRIED
                && (0..count).rev().all(|mut number| {
                    for (&dim, &extent) in &extents {
                        (point[dim], number) = (number % extent, number / extent);
                    }
                    self.at(&point) >= 0
                })
        })
    }

    pub(crate) fn min(&self, other: &Self) -> Option<Self> {
        match (self.is_at_most(other), other.is_at_most(self)) {
            (true, _) => Some(self.clone()),
            (_, true) => Some(other.clone()),
            _ => Some(Self::sum(self.linear()?.least_with(&other.linear()?))),
        }
    }

    pub(crate) fn max(&self, other: &Self) -> Option<Self> {
        match (self.is_at_most(other), other.is_at_most(self)) {
            (true, _) => Some(other.clone()),
            (_, true) => Some(self.clone()),
            _ => Some(Self::sum(self.linear()?.greatest_with(&other.linear()?))),
        }
    }

    /// Its value where each dimension is this far above its least.
    pub(crate) fn at(&self, point: &[i64]) -> i64 {
        let value = |var| if let Var::Size(dim) = var { point[dim as usize] } else { 0 };
        self.factors.iter().fold(self.scale, |product, factor| product.saturating_mul(factor.eval(&value)))
    }

    /// The size with an index in place of each dimension's variable.
    pub(crate) fn substitute(&self, dims: &[Index]) -> Option<Self> {
        let with = |var| if let Var::Size(dim) = var { dims.get(dim as usize).cloned() } else { None };
        let mut factors = self.factors.iter().map(|factor| Self::sum(factor.substitute(&with)));
        factors.try_fold(Self::number(self.scale), |product, factor| product.times(&factor))
    }

    pub(crate) fn uses(&self, dim: usize) -> bool {
        self.factors.iter().any(|factor| factor.uses(Var::Size(dim as u32)))
    }

    /// The size written with the `names` of `dims`, where `call` writes an operator of the text format with its
    /// two operands.
    pub(crate) fn spell(&self, dims: &[Dim], names: &[String], call: fn(&str, String, String) -> String) -> String {
        // A variable is a dimension less its least value.
        let whole = |var| {
            let Var::Size(number) = var else { return None };
            let dim = dims.get(number as usize)?;
            Some(Index::var(var, dim.high + 1).offset(-(dim.low as i64)))
        };
        let factors = self.factors.iter().map(|factor| spell(&factor.substitute(&whole), names, call));
        let scale = (self.scale != 1 || self.factors.is_empty()).then(|| self.scale.to_string());
        scale.into_iter().chain(factors).reduce(|a, b| call("mul", a, b)).unwrap_or_default()
    }

    /// As messages give it, such as `past + new`.
    pub(crate) fn show(&self, dims: &[Dim]) -> String {
        let call = |op: &str, a: String, b: String| {
            let grouped = |text: String| if text.contains(['+', '−']) { format!("({text})") } else { text };
            match op {
                "add" => format!("{a} + {b}"),
                "sub" => format!("{a} − {}", grouped(b)),
                "mul" => format!("{} × {}", grouped(a), grouped(b)),
                "floor-div" => format!("⌊{} / {b}⌋", grouped(a)),
                _ => format!("{op}({a}, {b})"),
            }
        };
        self.spell(dims, &Vec::from_iter(dims.iter().map(|dim| dim.name.clone())), call)
    }
}

/// Adds the extent of each dimension's variable in `sum`.
fn variables(sum: &Index, extents: &mut BTreeMap<usize, i64>) {
    for (atom, _) in &sum.terms {
        match atom {
            Atom::Var(Var::Size(dim), extent) => drop(extents.insert(*dim as usize, *extent)),
            Atom::Var(..) => {}
            Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => variables(inner, extents),
        }
    }
}

fn spell(sum: &Index, names: &[String], call: fn(&str, String, String) -> String) -> String {
    let mut text: Option<String> = None;
    let mut add = |term: String, negative: bool| {
        text = Some(match (text.take(), negative) {
            (None, false) => term,
            (so_far, _) => call(if negative { "sub" } else { "add" }, so_far.unwrap_or("0".into()), term),
        });
    };
    for (atom, scale) in &sum.terms {
        let inside = |inner: &Arc<Index>| spell(inner, names, call);
        let quotient = |inner, by: &i64| call("floor-div", inside(inner), by.to_string());
        let atom = match atom {
            Atom::Var(Var::Size(dim), _) => names[*dim as usize].clone(),
            Atom::Var(var, _) => var.to_string(),
            Atom::Div(inner, by) => quotient(inner, by),
            Atom::Mod(inner, by) => call("sub", inside(inner), call("mul", by.to_string(), quotient(inner, by))),
            Atom::Clamp(inner, low, high) => call("min", call("max", inside(inner), low.to_string()), high.to_string()),
        };
        add(if scale.abs() == 1 { atom } else { call("mul", scale.abs().to_string(), atom) }, *scale < 0);
    }
    if sum.constant != 0 || sum.terms.is_empty() {
        add(sum.constant.abs().to_string(), sum.constant < 0);
    }
    text.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_keeps_values_and_bounds() {
        let dims = [Dim::new("a", 0..=9).unwrap(), Dim::new("b", 2..=7).unwrap()];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let point = [rng.i64(0..=9), rng.i64(0..=5)];
            let mut pool = vec![(Size::of_dim(0, &dims[0]), point[0]), (Size::of_dim(1, &dims[1]), point[1] + 2)];
            pool.extend([1, 2, 6].map(|number| (Size::number(number), number)));
            for _ in 0..6 {
                let ((a, x), (b, y)) = (rng.choice(&pool).unwrap().clone(), rng.choice(&pool).unwrap().clone());
                let (size, value) = match rng.u8(0..6) {
                    0 => (a.plus(&b), x + y),
                    1 => (a.minus(&b), x - y),
                    2 => (a.times(&b), x * y),
                    3 if y > 0 => (a.over(&b), x.div_euclid(y)),
                    4 => (a.min(&b), x.min(y)),
                    _ => (a.max(&b), x.max(y)),
                };
                let Some(size) = size else { continue };
                assert_eq!(size.at(&point), value, "{}", size.show(&dims));
                assert!((size.bounds().0..=size.bounds().1).contains(&value));
                pool.push((size, value));
            }
        }
    }

    #[test]
    fn a_size_is_shown_by_its_dimensions() {
        let dims = [Dim::new("past", 0..=9).unwrap(), Dim::new("new", 1..=4).unwrap()];
        let total = Size::of_dim(0, &dims[0]).plus(&Size::of_dim(1, &dims[1])).unwrap();
        assert_eq!(total.times(&3.into()).unwrap().show(&dims), "3 × (past + new)");
    }
}
