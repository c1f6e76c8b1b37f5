//! Affine covers: bounds on an index that move with the work item.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::ir::index::{Atom, Index, Var};

/// The variables that a cover may keep: the grid's axes, then at most one index read from data.
#[derive(Clone)]
pub(super) struct Frame {
    /// The range of each, none empty.
    pub ranges: Vec<Range<usize>>,
    /// The instruction that checks the index, if the last variable is one.
    pub data: Option<usize>,
    /// Whether a clamp is taken to do nothing. That shows which items are at an edge, and covers the others.
    pub ignore_clamps: bool,
}

/// The values `Σ scale × variable + low ..= Σ scale × variable + high`.
#[derive(Clone)]
pub(super) struct Cover {
    pub scales: SmallVec<[i64; 4]>,
    pub low: i64,
    pub high: i64,
    /// Whether a variable was given up because the index is not affine in it.
    pub lossy: bool,
}

impl Frame {
    pub fn interval(&self, low: i64, high: i64) -> Cover {
        Cover { scales: smallvec![0; self.ranges.len()], low, high, lossy: false }
    }

    /// A cover of `index` over all values of the variables that are not in the frame.
    pub fn cover(&self, index: &Index) -> Cover {
        let mut sum = self.interval(index.constant, index.constant);
        for (atom, scale) in &index.terms {
            let term = self.atom(atom);
            let (a, b) = (term.low * scale, term.high * scale);
            (sum.low, sum.high, sum.lossy) = (sum.low + a.min(b), sum.high + a.max(b), sum.lossy || term.lossy);
            sum.scales.iter_mut().zip(term.scales).for_each(|(sum, term)| *sum += term * scale);
        }
        sum
    }

    fn atom(&self, atom: &Atom) -> Cover {
        match *atom {
            Atom::Var(var, extent) => {
                let kept = match var {
                    Var::Item(axis) => Some(axis as usize),
                    Var::Data(check) if self.data == Some(check as usize) => Some(self.ranges.len() - 1),
                    _ => None,
                };
                let mut cover = self.interval(0, if kept.is_some() { 0 } else { extent - 1 });
                kept.into_iter().for_each(|kept| cover.scales[kept] = 1);
                Cover { lossy: kept.is_none() && matches!(var, Var::Data(_)), ..cover }
            }
            Atom::Div(ref inner, by) => self.divided(self.cover(inner), by),
            Atom::Mod(ref inner, by) => {
                let mut inner = self.cover(inner);
                inner.lossy |= self.absorb(&mut inner, |_, scale| scale % by != 0);
                let wraps = inner.low.div_euclid(by) != inner.high.div_euclid(by);
                let (low, high) =
                    if wraps { (0, by - 1) } else { (inner.low.rem_euclid(by), inner.high.rem_euclid(by)) };
                Cover { lossy: inner.lossy, ..self.interval(low, high) }
            }
            Atom::Clamp(ref inner, least, most) => {
                let inner = self.cover(inner);
                let (first, last) = self.travel(&inner);
                if inner.is_fixed() {
                    Cover { low: inner.low.max(least).min(most), high: inner.high.max(least).min(most), ..inner }
                } else if self.ignore_clamps {
                    inner
                } else {
                    // An interval that reaches the clamp's range at every item holds the clamped values too.
                    Cover { low: inner.low.min(most - last), high: inner.high.max(least - first), ..inner }
                }
            }
        }
    }

    /// A cover of the quotient.
    pub fn divided(&self, mut cover: Cover, by: i64) -> Cover {
        cover.lossy |= self.absorb(&mut cover, |_, scale| scale % by != 0);
        cover.scales.iter_mut().for_each(|scale| *scale /= by);
        Cover { low: cover.low.div_euclid(by), high: cover.high.div_euclid(by), ..cover }
    }

    /// Widens a cover over the whole range of each variable that `which` picks by number and scale,
    /// and says whether it grew.
    pub fn absorb(&self, cover: &mut Cover, which: impl Fn(usize, i64) -> bool) -> bool {
        let mut grew = false;
        for (var, scale) in cover.scales.iter_mut().enumerate().filter(|(var, scale)| which(*var, **scale)) {
            let (least, most) = ends(&self.ranges[var], std::mem::take(scale));
            (cover.low, cover.high, grew) = (cover.low + least, cover.high + most, grew || least != most);
        }
        grew
    }

    /// The least and greatest value of a cover's moving part.
    pub fn travel(&self, cover: &Cover) -> (i64, i64) {
        let each = self.ranges.iter().zip(&cover.scales).map(|(range, &scale)| ends(range, scale));
        each.fold((0, 0), |(least, most), (low, high)| (least + low, most + high))
    }
}

impl Cover {
    /// Whether it is the same for every item.
    pub fn is_fixed(&self) -> bool {
        self.scales.iter().all(|&scale| scale == 0)
    }
}

fn ends(range: &Range<usize>, scale: i64) -> (i64, i64) {
    let (a, b) = (range.start as i64 * scale, (range.end as i64 - 1) * scale);
    (a.min(b), a.max(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cover_holds_every_value_of_its_index() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let vars = [Var::Item(0), Var::Item(1), Var::Loop(0)].map(|var| (var, rng.usize(1..7)));
            let mut index = Index::default();
            for _ in 0..5 {
                let (n, (var, extent)) = (rng.i64(1..13), vars[rng.usize(0..3)]);
                index = match rng.u8(0..7) {
                    0 => index.div_mod(n).0,
                    1 => index.div_mod(n).1,
                    2 => index.clamped(0, n),
                    3 => index.offset(n - 6),
                    _ => index.plus(&Index::var(var, extent), rng.i64(-8..17)),
                };
            }
            let frame = Frame { ranges: vec![0..vars[0].1, 0..vars[1].1], data: None, ignore_clamps: false };
            let point = vars.map(|(_, extent)| rng.i64(0..extent as i64));
            let value = index.eval(&|var| if let Var::Item(axis) = var { point[axis as usize] } else { point[2] });
            let cover = frame.cover(&index);
            let moved = cover.scales[0] * point[0] + cover.scales[1] * point[1];
            assert!((cover.low..=cover.high).contains(&(value - moved)), "{index:?} at {point:?}");
        }
    }
}
