//! Deciding whether an index stays within a range at every point at which a stage runs.
//!
//! The points are a box of variables, less those that clipping at an array's edge rules out. An index
//! is bounded over the whole box; where that does not settle the question, the box is split and each
//! part is tried. On a single point the bounds are exact, so the answer is a proof or a point that
//! breaks the range. Nothing here uses the simplifier's bounds, or the extents that an index claims.

use std::ops::RangeInclusive;

use num_integer::Integer;
use smallvec::SmallVec;

use crate::Result;
use crate::error::bail;
use crate::ir::index::{Atom, Index, Var};

/// The most boxes tried for one question. The optimizer's kernels need fewer than a few hundred.
const MAX_BOXES: usize = 1 << 22;
/// A term that would need a larger common denominator is bounded apart, so that no numerator overflows.
const MAX_DENOMINATOR: i128 = 1 << 40;

/// The integers `least..=most`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Interval {
    least: i128,
    most: i128,
}

impl Interval {
    fn point(value: i128) -> Self {
        Self { least: value, most: value }
    }

    /// `self + other × scale`.
    fn plus(self, other: Self, scale: i128) -> Self {
        let (a, b) = (other.least * scale, other.most * scale);
        Self { least: self.least + a.min(b), most: self.most + a.max(b) }
    }

    fn meet(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }

    fn is_within(self, other: Self) -> bool {
        other.least <= self.least && self.most <= other.most
    }
}

/// Keeps a counter to the values for which `origin + step × counter` is in `0..size`.
#[derive(Clone)]
pub(super) struct Clip<'k> {
    pub counter: Var,
    pub step: usize,
    /// It uses item variables alone.
    pub origin: &'k Index,
    pub size: usize,
}

/// A set of points: each variable counts from 0 to below its extent, where the clips allow.
#[derive(Clone, Default)]
pub(super) struct Domain<'k> {
    pub extents: Vec<(Var, usize)>,
    pub clips: Vec<Clip<'k>>,
}

/// A range for each variable of a [`Domain`].
#[derive(Clone)]
struct Ranges(SmallVec<[(Var, Interval); 12]>);

impl Ranges {
    fn position(&self, var: Var) -> usize {
        self.0.iter().position(|&(other, _)| other == var).expect("the verifier has checked each variable")
    }

    /// The widest range of several values whose variable passes `test`.
    fn widest(&self, test: impl Fn(Var) -> bool) -> Option<usize> {
        let open = (0..self.0.len()).filter(|&at| self.0[at].1.least < self.0[at].1.most && test(self.0[at].0));
        open.max_by_key(|&at| self.0[at].1.most - self.0[at].1.least)
    }
}

impl<'k> Domain<'k> {
    /// A value outside `allowed` that `index` has at some point, if there is one. Each variable of
    /// `index` must be in the domain, and its magnitude must have been checked.
    pub fn escape(&self, index: &Index, allowed: RangeInclusive<i64>) -> Result<Option<i128>> {
        if self.extents.iter().any(|&(_, extent)| extent == 0) {
            return Ok(None);
        }
        let allowed = Interval { least: (*allowed.start()).into(), most: (*allowed.end()).into() };
        let whole = self.extents.iter().map(|&(var, extent)| (var, Interval { least: 0, most: extent as i128 - 1 }));
        let mut boxes = vec![Ranges(whole.collect())];
        for _ in 0..MAX_BOXES {
            let Some(mut ranges) = boxes.pop() else { return Ok(None) };
            let Some(undecided) = self.clip(&mut ranges) else { continue };
            let value = Linear::of(index, &ranges).range;
            if value.is_within(allowed) {
                continue;
            }
            let Some(at) = choose_split(index, &ranges, &undecided) else { return Ok(Some(value.least)) };
            let Interval { least, most } = ranges.0[at].1;
            // The first and last items are the likeliest to differ from the rest, so they are taken off first.
            let is_whole = most - least + 1 == self.extents[at].1 as i128;
            let cuts = if is_whole { [least + 1, most] } else { [(least + most + 1) / 2; 2] };
            for (least, most) in [(least, cuts[0] - 1), (cuts[0], cuts[1] - 1), (cuts[1], most)] {
                if least <= most {
                    ranges.0[at].1 = Interval { least, most };
                    boxes.push(ranges.clone());
                }
            }
        }
        bail!(Limit, "the bounds of the index {index:?} could not be settled within {MAX_BOXES} steps")
    }

    /// Narrows each clipped counter to the values that some item in `ranges` gives it. Returns the clips
    /// that still rule out a part of the box, or `None` if one rules out all of it.
    fn clip(&self, ranges: &mut Ranges) -> Option<SmallVec<[&Clip<'k>; 4]>> {
        let mut undecided = SmallVec::new();
        for clip in &self.clips {
            let (origin, at) = (Linear::of(clip.origin, ranges).range, ranges.position(clip.counter));
            let (step, inside) = (clip.step as i128, Interval { least: 0, most: clip.size as i128 - 1 });
            let possible =
                Interval { least: -origin.most.div_euclid(step), most: (inside.most - origin.least).div_euclid(step) };
            let counter = ranges.0[at].1.meet(possible);
            if counter.least > counter.most {
                return None;
            }
            ranges.0[at].1 = counter;
            if !origin.plus(counter, step).is_within(inside) {
                undecided.push(clip);
            }
        }
        Some(undecided)
    }
}

/// The variable to split next; `None` if `index` has one value in the box, at a point that surely runs.
fn choose_split(index: &Index, ranges: &Ranges, undecided: &[&Clip<'_>]) -> Option<usize> {
    let bears_on_index = |clip: &Clip<'_>| index.any_var(&mut |var| var == clip.counter || clip.origin.uses(var));
    let clipped_item = |var| undecided.iter().any(|clip| clip.origin.uses(var) && bears_on_index(clip));
    (ranges.widest(clipped_item))
        .or_else(|| ranges.widest(|var| matches!(var, Var::Item(_)) && index.uses(var)))
        .or_else(|| ranges.widest(|var| index.uses(var)))
        .or_else(|| ranges.widest(|var| undecided.iter().any(|clip| clip.origin.uses(var))))
}

/// An unknown in a [`Linear`]. Equal unknowns have equal values, so they cancel.
#[derive(Clone, Copy, PartialEq)]
enum Unknown<'i> {
    Var(Var),
    /// The remainder of an index by a divisor.
    Remainder(&'i Index, i64),
    /// An atom that is known only by its range.
    Opaque(&'i Atom),
}

#[derive(Clone, Copy)]
struct Term<'i> {
    unknown: Unknown<'i>,
    range: Interval,
    scale: i128,
}

/// An index within one box, exactly: `(constant + Σ scale × unknown) / denominator`. A quotient is its
/// dividend less the remainder, over the divisor, so that two quotients of nearby values stay related.
struct Linear<'i> {
    constant: i128,
    terms: SmallVec<[Term<'i>; 4]>,
    denominator: i128,
    /// Bounds on the value, which may be tighter than the terms show.
    range: Interval,
}

impl<'i> Linear<'i> {
    fn constant(constant: i128) -> Self {
        Self { constant, terms: SmallVec::new(), denominator: 1, range: Interval::point(constant) }
    }

    fn unknown(unknown: Unknown<'i>, range: Interval) -> Self {
        let mut value = Self::constant(if range.least == range.most { range.least } else { 0 });
        if range.least < range.most {
            value.terms.push(Term { unknown, range, scale: 1 });
        }
        Self { range, ..value }
    }

    fn of(index: &'i Index, ranges: &Ranges) -> Self {
        let mut sum = Self::constant(index.constant.into());
        for (atom, scale) in &index.terms {
            let mut part = Self::of_atom(atom, ranges);
            if part.denominator > MAX_DENOMINATOR || sum.denominator.lcm(&part.denominator) > MAX_DENOMINATOR {
                part = Self::unknown(Unknown::Opaque(atom), part.range);
            }
            sum.add(&part, (*scale).into());
        }
        let numerator =
            sum.terms.iter().fold(Interval::point(sum.constant), |all, term| all.plus(term.range, term.scale));
        // The value is an integer, so its bounds round inwards.
        let (least, most) =
            (-(-numerator.least).div_euclid(sum.denominator), numerator.most.div_euclid(sum.denominator));
        sum.range = sum.range.meet(Interval { least, most });
        sum
    }

    fn of_atom(atom: &'i Atom, ranges: &Ranges) -> Self {
        match atom {
            Atom::Var(var, _) => Self::unknown(Unknown::Var(*var), ranges.0[ranges.position(*var)].1),
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                let (mut value, divisor) = (Self::of(inner, ranges), i128::from(*by));
                let quotient = Interval {
                    least: value.range.least.div_euclid(divisor),
                    most: value.range.most.div_euclid(divisor),
                };
                let remainder = Self::unknown(Unknown::Remainder(inner, *by), Interval { least: 0, most: divisor - 1 });
                match (atom, quotient.least == quotient.most) {
                    (Atom::Div(..), true) => Self::constant(quotient.least),
                    (Atom::Div(..), false) => {
                        value.add(&remainder, -1);
                        Self { denominator: value.denominator * divisor, range: quotient, ..value }
                    }
                    (_, true) => {
                        value.add(&Self::constant(quotient.least), -divisor);
                        value
                    }
                    (_, false) => remainder,
                }
            }
            Atom::Clamp(inner, low, high) => {
                let (value, low, high) = (Self::of(inner, ranges), i128::from(*low), i128::from(*high));
                let range =
                    Interval { least: value.range.least.clamp(low, high), most: value.range.most.clamp(low, high) };
                if range == value.range { value } else { Self::unknown(Unknown::Opaque(atom), range) }
            }
        }
    }

    /// Adds `other × scale`.
    fn add(&mut self, other: &Self, scale: i128) {
        self.range = self.range.plus(other.range, scale);
        let denominator = self.denominator.lcm(&other.denominator);
        let (own, theirs) = (denominator / self.denominator, denominator / other.denominator * scale);
        (self.constant, self.denominator) = (self.constant * own + other.constant * theirs, denominator);
        for term in &mut self.terms {
            term.scale *= own;
        }
        for term in &other.terms {
            match self.terms.iter_mut().find(|known| known.unknown == term.unknown) {
                Some(known) => known.scale += term.scale * theirs,
                None => self.terms.push(Term { scale: term.scale * theirs, ..*term }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const VARS: [Var; 4] = [Var::Item(0), Var::Item(1), Var::Loop(0), Var::Loop(1)];

    /// An index that no simplifier has touched.
    fn draw(rng: &mut fastrand::Rng, vars: &[Var], depth: usize) -> Index {
        let mut index = Index::from(rng.i64(-6..7));
        for _ in 0..rng.usize(1..4) {
            let (kind, n) = (if depth == 0 { 0 } else { rng.u8(0..5) }, rng.i64(1..9));
            let atom = match kind {
                2 => Atom::Div(Arc::new(draw(rng, vars, depth - 1)), n),
                3 => Atom::Mod(Arc::new(draw(rng, vars, depth - 1)), n),
                4 => Atom::Clamp(Arc::new(draw(rng, vars, depth - 1)), -2, n),
                _ => Atom::Var(vars[rng.usize(0..vars.len())], 0),
            };
            index.terms.push((atom, rng.i64(-3..6)));
        }
        index
    }

    #[test]
    fn the_answer_is_that_of_trying_every_point() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let extents = VARS.map(|var| (var, rng.usize(1..6)));
            let (origin, index) = (draw(&mut rng, &VARS[..2], 1), draw(&mut rng, &VARS, 2));
            let (step, size) = (rng.usize(1..4), rng.usize(1..20));
            let clip = Clip { counter: VARS[2], step, origin: &origin, size };
            let domain = Domain { extents: extents.to_vec(), clips: vec![clip] };

            let mut values = Vec::new();
            for mut number in 0..extents.iter().map(|&(_, extent)| extent).product() {
                let point = extents.map(|(_, extent)| {
                    let digit = number % extent;
                    number /= extent;
                    digit as i64
                });
                let at = |var| point[VARS.iter().position(|&other| other == var).unwrap()];
                if (0..size as i64).contains(&(origin.eval(&at) + step as i64 * point[2])) {
                    values.push(index.eval(&at));
                }
            }
            let (Some(&least), Some(&most)) = (values.iter().min(), values.iter().max()) else {
                assert_eq!(domain.escape(&index, 1000..=1000), Ok(None));
                continue;
            };
            assert_eq!(domain.escape(&index, least..=most), Ok(None), "{index:?}");
            assert_eq!(domain.escape(&index, least + 1..=most + 1), Ok(Some(least.into())), "{index:?}");
            assert_eq!(domain.escape(&index, least - 1..=most - 1), Ok(Some(most.into())), "{index:?}");
        }
    }

    /// There are far more items than [`MAX_BOXES`].
    #[test]
    fn related_quotients_and_ragged_edges_are_settled_without_visiting_each_item() {
        let (items, size) = (1 << 30, (8 << 30) - 3);
        let origin = Index::var(Var::Item(0), items).scaled(8);
        let at = origin.clone().plus(&Index::var(Var::Loop(0), 8), 1);
        let clip = Clip { counter: Var::Loop(0), step: 1, origin: &origin, size };
        let domain = Domain { extents: vec![(Var::Item(0), items), (Var::Loop(0), 8)], clips: vec![clip] };
        assert_eq!(domain.escape(&at, 0..=size as i64 - 1), Ok(None));
        assert_eq!(domain.escape(&at.div_mod(3).0.plus(&origin.div_mod(3).0, -1), 0..=3), Ok(None));
        assert_eq!(domain.escape(&at.offset(-1).clamped(0, 1 << 32).plus(&origin, -1), i64::MIN..=6), Ok(None));
    }
}
