//! Symbolic index arithmetic, normalized outside the e-graph.
//!
//! An [`Index`] is a constant plus a sum of scaled atoms. Every variable carries its range, and
//! each constructor uses the ranges to drop the divisions, remainders and clamps that cannot matter.
//! Division and remainder round towards −∞.

use std::fmt;
use std::sync::Arc;

use num_integer::gcd;
use smallvec::SmallVec;

/// A variable of index arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Var {
    /// A coordinate of the work item in its kernel's grid.
    Item(u32),
    /// A loop counter: a stage's axes come first, then its folded axes.
    Loop(u32),
    /// The result of this instruction of the stage: an index read from data and checked.
    Data(u32),
    /// How far the ranged dimension with this number is above its least value.
    Size(u32),
    /// The row-major number of the work item. It and those below are counters of lowered loops, never of a kernel.
    Number,
    /// A position among the columns of a register tile.
    Column,
    /// A position among the rows that register tiles are cut from.
    Row,
    /// A panel of an operand, or a group of columns.
    Panel,
    /// A block of the steps of a long sum.
    Block,
    /// A repeat of a part of a lane loop.
    Repeat,
}

/// A term's variable part.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    /// A variable in `0..extent`.
    Var(Var, i64),
    Div(Arc<Index>, i64),
    Mod(Arc<Index>, i64),
    /// The nearest value in `least..=most`.
    Clamp(Arc<Index>, i64, i64),
}

/// `constant + Σ scale × atom`, with the atoms sorted and distinct and no scale 0.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    pub terms: SmallVec<[(Atom, i64); 2]>,
    pub constant: i64,
}

impl Atom {
    /// The least and greatest value.
    pub fn bounds(&self) -> (i64, i64) {
        match self {
            Self::Var(_, extent) => (0, extent - 1),
            Self::Div(inner, by) => {
                let (least, most) = inner.bounds();
                (least.div_euclid(*by), most.div_euclid(*by))
            }
            Self::Mod(_, by) => (0, by - 1),
            Self::Clamp(inner, low, high) => {
                let (least, most) = inner.bounds();
                (least.max(*low).min(*high), most.max(*low).min(*high))
            }
        }
    }

    /// Whether any variable in the atom passes `test`.
    pub fn any_var(&self, test: &mut impl FnMut(Var) -> bool) -> bool {
        match self {
            Self::Var(var, _) => test(*var),
            Self::Div(inner, _) | Self::Mod(inner, _) | Self::Clamp(inner, ..) => inner.any_var(test),
        }
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: SmallVec::from_iter([(atom, 1)]), constant: 0 }
    }
}

impl Index {
    /// A variable in `0..extent`; the constant 0 where it has no other value.
    pub fn var(var: Var, extent: usize) -> Self {
        if extent <= 1 { Self::default() } else { Atom::Var(var, extent as i64).into() }
    }

    /// One loop counter per axis of `shape`, numbered from `first`.
    pub fn loops(first: usize, shape: &[usize]) -> Vec<Self> {
        shape.iter().zip(first as u32..).map(|(&extent, number)| Self::var(Var::Loop(number), extent)).collect()
    }

    /// `Σ index × stride`, with the digits of one number joined again.
    pub fn flatten(indices: &[Self], strides: &[i64]) -> Self {
        let mut sum = Self::default();
        for (index, &stride) in indices.iter().zip(strides) {
            sum.add_scaled(index, stride);
        }
        sum.rejoined()
    }

    /// The coordinates in `shape` of this row-major position, which must lie inside it.
    pub fn unflatten(&self, shape: &[usize]) -> Vec<Self> {
        let mut rest = self.clone();
        let mut digits = vec![Self::default(); shape.len()];
        let Some(first) = shape.iter().position(|&extent| extent > 1) else { return digits };
        for axis in (first + 1..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
            (rest, digits[axis]) = rest.div_mod(shape[axis] as i64);
        }
        digits[first] = rest;
        digits
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Whether every atom is a plain variable.
    pub fn is_affine(&self) -> bool {
        self.terms.iter().all(|(atom, _)| matches!(atom, Atom::Var(..)))
    }

    /// Whether any variable passes `test`.
    pub fn any_var(&self, test: &mut impl FnMut(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_var(test))
    }

    pub fn uses(&self, var: Var) -> bool {
        self.any_var(&mut |other| other == var)
    }

    /// How much one step of `var` adds, or `None` where that is not a constant.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let mut stride = 0;
        for (atom, scale) in &self.terms {
            match atom {
                Atom::Var(other, _) if *other == var => stride += scale,
                _ if atom.any_var(&mut |other| other == var) => return None,
                _ => {}
            }
        }
        Some(stride)
    }

    /// The least number that it divides `var` by.
    pub fn divisor(&self, var: Var) -> Option<usize> {
        let of = |(atom, _): &(Atom, i64)| match atom {
            Atom::Div(inner, by) | Atom::Mod(inner, by) if inner.stride(var) == Some(1) => Some(*by as usize),
            Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => inner.divisor(var),
            Atom::Var(..) => None,
        };
        self.terms.iter().filter_map(of).min()
    }

    /// Bounds on the value, both inclusive.
    pub fn bounds(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(least, most), (atom, scale)| {
            let (low, high) = atom.bounds();
            let (a, b) = (low.saturating_mul(*scale), high.saturating_mul(*scale));
            (least.saturating_add(a.min(b)), most.saturating_add(a.max(b)))
        })
    }

    /// The value under an assignment of the variables.
    pub fn eval(&self, value: &impl Fn(Var) -> i64) -> i64 {
        self.terms.iter().fold(self.constant, |sum, (atom, scale)| {
            let atom = match atom {
                Atom::Var(var, _) => value(*var),
                Atom::Div(inner, by) => inner.eval(value).div_euclid(*by),
                Atom::Mod(inner, by) => inner.eval(value).rem_euclid(*by),
                Atom::Clamp(inner, low, high) => inner.eval(value).max(*low).min(*high),
            };
            sum.wrapping_add(atom.wrapping_mul(*scale))
        })
    }

    pub fn add_term(&mut self, atom: &Atom, scale: i64) {
        if scale != 0 && self.terms.last().is_none_or(|(last, _)| last < atom) {
            return self.terms.push((atom.clone(), scale));
        }
        match self.terms.binary_search_by(|(other, _)| other.cmp(atom)) {
            Ok(at) if self.terms[at].1 == -scale => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 += scale,
            Err(at) if scale != 0 => self.terms.insert(at, (atom.clone(), scale)),
            Err(_) => {}
        }
    }

    pub fn add_scaled(&mut self, other: &Self, scale: i64) {
        self.constant += other.constant * scale;
        for (atom, own) in &other.terms {
            self.add_term(atom, own * scale);
        }
    }

    /// `self + other × scale`.
    pub fn plus(mut self, other: &Self, scale: i64) -> Self {
        self.add_scaled(other, scale);
        self
    }

    pub fn offset(mut self, by: i64) -> Self {
        self.constant += by;
        self
    }

    pub fn scaled(&self, by: i64) -> Self {
        Self::default().plus(self, by)
    }

    /// The quotient and remainder by a positive constant.
    pub fn div_mod(&self, by: i64) -> (Self, Self) {
        if by == 1 {
            return (self.clone(), Self::default());
        }
        let (least, most) = self.bounds();
        if 0 <= least && most < by {
            return (Self::default(), self.clone());
        }
        // A scale may be a multiple of `by`, or straddle two digits as a diagonal's does.
        let exact = self.div_mod_exactly(by, multiple(by)).or_else(|| self.div_mod_exactly(by, |scale| scale / by));
        if let Some(exact) = exact {
            return exact;
        }
        let (mut quotient, mut rest) = self.split(by, multiple(by));
        quotient.constant += rest.constant.div_euclid(by);
        rest.constant = rest.constant.rem_euclid(by);
        // With rest = g × high + low and 0 ≤ low < g, only `high` needs dividing.
        let mut factors: SmallVec<[i64; 4]> = rest.terms.iter().map(|(_, scale)| gcd(*scale, by)).collect();
        factors.sort_unstable_by(|a, b| b.cmp(a));
        for factor in factors.into_iter().filter(|&factor| factor > 1) {
            if let Some((high, low)) = rest.div_mod_exactly(factor, multiple(factor)) {
                let (over, under) = high.div_mod(by / factor);
                return (quotient.plus(&over, 1), low.plus(&under, factor));
            }
        }
        let shared = Arc::new(rest);
        let over = match &shared.terms[..] {
            [(Atom::Div(inner, first), 1)] if shared.constant == 0 => Atom::Div(inner.clone(), first * by),
            _ => Atom::Div(shared.clone(), by),
        };
        let under = match &shared.terms[..] {
            [(Atom::Mod(inner, first), 1)] if shared.constant == 0 && first % by == 0 => Atom::Mod(inner.clone(), by),
            _ => Atom::Mod(shared, by),
        };
        quotient.add_term(&over, 1);
        (quotient, under.into())
    }

    /// The quotient and remainder, if what [`Index::split`] leaves over stays within one digit.
    fn div_mod_exactly(&self, by: i64, share: impl Fn(i64) -> i64) -> Option<(Self, Self)> {
        let (quotient, rest) = self.split(by, share);
        let (least, most) = rest.bounds();
        let digit = least.div_euclid(by);
        (digit == most.div_euclid(by)).then(|| (quotient.offset(digit), rest.offset(-digit * by)))
    }

    /// `(quotient, rest)` with `self = quotient × by + rest`, given each scale's share of the quotient.
    fn split(&self, by: i64, share: impl Fn(i64) -> i64) -> (Self, Self) {
        let (mut quotient, mut rest) = (Self::default(), Self::from(self.constant));
        for (atom, scale) in &self.terms {
            let high = share(*scale);
            if high != 0 {
                quotient.terms.push((atom.clone(), high));
            }
            if *scale != high * by {
                rest.terms.push((atom.clone(), scale - high * by));
            }
        }
        (quotient, rest)
    }

    /// The nearest value in `low..=high`.
    pub fn clamped(&self, low: i64, high: i64) -> Self {
        let (least, most) = self.bounds();
        if low <= least && most <= high {
            self.clone()
        } else if most <= low || low == high {
            low.into()
        } else if least >= high {
            high.into()
        } else {
            Atom::Clamp(Arc::new(self.clone()), low, high).into()
        }
    }

    /// The lesser of the two.
    pub fn least_with(&self, other: &Self) -> Self {
        self.scaled(-1).greatest_with(&other.scaled(-1)).scaled(-1)
    }

    /// The greater of the two.
    pub fn greatest_with(&self, other: &Self) -> Self {
        // Either order of the operands gives one expression.
        let (base, rival) = if self <= other { (self, other) } else { (other, self) };
        let gap = rival.clone().plus(base, -1);
        base.clone().plus(&gap.clamped(0, gap.bounds().1.max(0)), 1)
    }

    /// Replaces each variable for which `with` has an index, and simplifies again.
    pub fn substitute(&self, with: &impl Fn(Var) -> Option<Self>) -> Self {
        let mut sum = Self::from(self.constant);
        for (atom, scale) in &self.terms {
            let replaced = match atom {
                Atom::Var(var, _) => with(*var),
                Atom::Div(inner, by) => Some(inner.substitute(with).div_mod(*by).0),
                Atom::Mod(inner, by) => Some(inner.substitute(with).div_mod(*by).1),
                Atom::Clamp(inner, low, high) => Some(inner.substitute(with).clamped(*low, *high)),
            };
            match replaced {
                Some(index) => sum.add_scaled(&index, *scale),
                None => sum.add_term(atom, *scale),
            }
        }
        sum
    }

    /// The number of divisions, remainders and clamps.
    pub fn complexity(&self) -> usize {
        let of = |atom: &Atom| match atom {
            Atom::Var(..) => 0,
            Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => 1 + inner.complexity(),
        };
        self.terms.iter().map(|(atom, _)| of(atom)).sum()
    }

    /// Writes each `x % n` as `x − n × (x / n)`, and keeps that if the quotients then cancel.
    pub fn rejoined(self) -> Self {
        if !self.terms.iter().any(|(atom, _)| matches!(atom, Atom::Mod(..))) {
            return self;
        }
        let mut sum = Self::from(self.constant);
        for (atom, scale) in &self.terms {
            match atom {
                Atom::Mod(inner, by) => sum = sum.plus(inner, *scale).plus(&inner.div_mod(*by).0, -by * scale),
                _ => sum.add_term(atom, *scale),
            }
        }
        // Quotients that merge without cancelling would loosen the bounds that later divisions need.
        let (ours, theirs) = (self.bounds(), sum.bounds());
        if sum.complexity() < self.complexity() && ours.0 <= theirs.0 && theirs.1 <= ours.1 { sum } else { self }
    }
}

/// The share of a quotient that only whole multiples of `by` have.
fn multiple(by: i64) -> impl Fn(i64) -> i64 {
    move |scale| if scale % by == 0 { scale / by } else { 0 }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Item(number) => write!(f, "w{number}"),
            Self::Loop(number) => write!(f, "i{number}"),
            Self::Data(number) => write!(f, "v{number}"),
            Self::Size(number) => write!(f, "size{number}"),
            Self::Number => f.write_str("w"),
            Self::Column => f.write_str("column"),
            Self::Row => f.write_str("row"),
            Self::Panel => f.write_str("panel"),
            Self::Block => f.write_str("block"),
            Self::Repeat => f.write_str("repeat"),
        }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (atom, scale)) in self.terms.iter().enumerate() {
            f.write_str(if position > 0 { " + " } else { "" })?;
            if *scale != 1 {
                write!(f, "{scale}*")?;
            }
            match atom {
                Atom::Var(var, _) => write!(f, "{var}"),
                Atom::Div(inner, by) => write!(f, "(({inner}) / {by})"),
                Atom::Mod(inner, by) => write!(f, "(({inner}) % {by})"),
                Atom::Clamp(inner, low, high) => write!(f, "clamp({inner}, {low}, {high})"),
            }?;
        }
        match (self.terms.is_empty(), self.constant) {
            (true, constant) => write!(f, "{constant}"),
            (false, 0) => Ok(()),
            (false, constant) => write!(f, " + {constant}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_of_a_position_join_again() {
        let position = Index::var(Var::Loop(0), 120);
        assert_eq!(Index::flatten(&position.unflatten(&[4, 5, 6]), &[30, 6, 1]), position);
    }

    #[test]
    fn simplification_keeps_values_and_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let extents: Vec<usize> = (0..3).map(|_| rng.usize(1..7)).collect();
            let point: Vec<i64> = extents.iter().map(|&extent| rng.i64(0..extent as i64)).collect();
            let vars = Index::loops(0, &extents);
            let (mut index, mut value) = (Index::default(), 0i64);
            for _ in 0..6 {
                let (n, axis, scale) = (rng.i64(1..13), rng.usize(0..3), rng.i64(-12..25));
                (index, value) = match rng.u8(0..7) {
                    0 => (index.div_mod(n).0, value.div_euclid(n)),
                    1 => (index.div_mod(n).1, value.rem_euclid(n)),
                    2 => (index.clamped(0, n), value.clamp(0, n)),
                    3 => (index.offset(scale), value + scale),
                    4 => {
                        let (high, low) = index.div_mod(n);
                        (Index::flatten(&[high, low], &[n, 1]), value)
                    }
                    _ => (index.plus(&vars[axis], scale), value + scale * point[axis]),
                };
                let at = |var| if let Var::Loop(n) = var { point[n as usize] } else { 0 };
                assert_eq!(index.eval(&at), value, "{index:?} at {point:?}");
                assert!((index.bounds().0..=index.bounds().1).contains(&value), "{index:?}");
            }
        }
    }
}
