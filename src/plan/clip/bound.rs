//! Bounding an index under inequalities, by eliminating their variables one at a time.

use crate::ir::index::{Atom, Index, Var};

/// How many inequalities one bound may be derived from.
const MAX_CHAIN: usize = 3;
/// A bound with more divisions and clamps than this is given up, so that none grows from kernel to kernel.
pub(super) const MAX_COMPLEXITY: usize = 6;
/// The same for the least of several bounds, which doubles in size with each.
const MAX_JOINED_COMPLEXITY: usize = 4 * MAX_COMPLEXITY;
/// The most bounds that are kept on one index. Each becomes a limit, and limits combine into more bounds.
const MAX_BOUNDS: usize = 4;

/// The points at which each of `limits` is at least 0, and each variable is within its own range.
#[derive(Clone, Copy)]
pub(super) struct Domain<'a> {
    pub limits: &'a [Index],
    /// The variables that a bound must not use.
    pub is_free: fn(Var) -> bool,
}

/// All but sizes are free: a bound holds for a whole launch.
pub(super) fn in_launch(var: Var) -> bool {
    !matches!(var, Var::Size(_))
}

/// A bound holds for one work item.
pub(super) fn in_item(var: Var) -> bool {
    !matches!(var, Var::Size(_) | Var::Item(_))
}

/// Whether `a` is never more than `b`.
pub(super) fn is_at_most(a: &Index, b: &Index) -> bool {
    a.clone().plus(b, -1).bounds().1 <= 0 || a.bounds().1 <= b.bounds().0
}

/// At most `count` of these bounds or limits. With fewer, less work is skipped, and the answer is the same.
pub(super) fn simplest(mut indices: Vec<Index>, count: usize) -> Vec<Index> {
    if indices.len() > count {
        indices.sort_by_cached_key(|index| (index.complexity(), index.terms.len()));
        indices.truncate(count);
    }
    indices
}

/// The least of as many of these upper bounds as one index has room for. Any of them will do without the rest.
pub(super) fn least(bounds: Vec<Index>) -> Option<Index> {
    bounds.into_iter().reduce(|so_far, next| {
        let both = so_far.least_with(&next);
        if both.complexity() <= MAX_JOINED_COMPLEXITY { both } else { so_far }
    })
}

impl Domain<'_> {
    pub fn varies(self, index: &Index) -> bool {
        index.any_var(&mut |var| (self.is_free)(var))
    }

    /// The upper bound on `index` that the variables' ranges alone give.
    pub fn plain_upper(self, index: &Index) -> Index {
        Domain { limits: &[], ..self }.by_ranges(index, 0)
    }

    /// The upper bounds on `index` that the limits give, and that the variables' ranges alone do not.
    pub fn uppers(self, index: &Index) -> Vec<Index> {
        let plain = self.plain_upper(index);
        let mut all = Vec::new();
        self.collect(index, MAX_CHAIN, &mut all);
        let mut best: Vec<Index> = Vec::new();
        for bound in all {
            if bound.complexity() <= MAX_COMPLEXITY
                && !best.iter().chain([&plain]).any(|known| is_at_most(known, &bound))
            {
                best.retain(|known| !is_at_most(&bound, known));
                best.push(bound);
            }
        }
        simplest(best, MAX_BOUNDS)
    }

    /// The least of [`Self::uppers`].
    pub fn upper(self, index: &Index) -> Option<Index> {
        least(self.uppers(index))
    }

    /// The greatest lower bound, likewise.
    pub fn lower(self, index: &Index) -> Option<Index> {
        Some(self.upper(&index.scaled(-1))?.scaled(-1))
    }

    /// Whether `limit` is at least 0 throughout.
    pub fn implies(self, limit: &Index) -> bool {
        limit.bounds().0 >= 0
            || self.limits.iter().any(|known| is_at_most(known, limit))
            || self.uppers(&limit.scaled(-1)).iter().any(|bound| bound.bounds().1 <= 0)
    }

    fn collect(self, index: &Index, chain: usize, bounds: &mut Vec<Index>) {
        bounds.push(self.by_ranges(index, chain));
        for (number, limit) in self.limits.iter().enumerate().filter(|_| chain > 0) {
            // Adding a multiple of a limit gives no less, and here cancels one atom.
            let opposed = index.terms.iter().find_map(|(atom, own)| {
                let (_, other) = limit.terms.iter().find(|(other, _)| other == atom)?;
                (own.signum() != other.signum() && atom.any_var(&mut |var| (self.is_free)(var)))
                    .then(|| (own.abs(), other.abs()))
            });
            let Some((own, other)) = opposed else { continue };
            let common = num_integer::gcd(own, other);
            let (times, by) = (own / common, other / common);
            let magnitude = |index: &Index| index.bounds().0.saturating_abs().max(index.bounds().1);
            if magnitude(index).saturating_mul(by).saturating_add(magnitude(limit).saturating_mul(times)) > 1 << 56 {
                continue;
            }
            let rest = [&self.limits[..number], &self.limits[number + 1..]].concat();
            let first = bounds.len();
            Domain { limits: &rest, ..self }.collect(&index.scaled(by).plus(limit, times), chain - 1, bounds);
            bounds[first..].iter_mut().for_each(|bound| *bound = bound.div_mod(by).0);
        }
    }

    /// An upper bound from the range of each free variable. What a division or a clamp holds is bounded by itself.
    fn by_ranges(self, index: &Index, chain: usize) -> Index {
        let mut bound = Index::from(index.constant);
        for (atom, scale) in &index.terms {
            if !atom.any_var(&mut |var| (self.is_free)(var)) {
                bound.add_term(atom, *scale);
                continue;
            }
            let extreme = |inner: &Index| {
                let (toward, mut all) = (inner.scaled(scale.signum()), Vec::new());
                self.collect(&toward, chain.saturating_sub(1), &mut all);
                let tighter = |a: Index, b: Index| if is_at_most(&a, &b) { a } else { b };
                all.into_iter().reduce(tighter).unwrap_or_default().scaled(scale.signum())
            };
            let value = match atom {
                Atom::Div(inner, by) => extreme(inner).div_mod(*by).0,
                Atom::Clamp(inner, low, high) => extreme(inner).clamped(*low, *high),
                _ => if *scale > 0 { atom.bounds().1 } else { atom.bounds().0 }.into(),
            };
            bound.add_scaled(&value, *scale);
        }
        bound
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_limits_give_few_and_small_bounds() {
        let (sizes, at) =
            (Vec::from_iter((0..16).map(|dim| Index::var(Var::Size(dim), 9))), Index::var(Var::Loop(0), 9));
        let limits = Vec::from_iter(sizes.iter().map(|size| size.clone().plus(&at, -1)));
        assert_eq!(Domain { limits: &limits, is_free: in_item }.uppers(&at), sizes[..MAX_BOUNDS]);
        let bound = least(sizes).unwrap();
        assert!(bound.complexity() <= MAX_JOINED_COMPLEXITY, "{}", bound.complexity());
        assert_eq!(bound.eval(&|var| if var == Var::Size(1) { 3 } else { 5 }), 3);
    }

    #[test]
    fn bounds_hold_at_every_point_of_the_domain() {
        let mut rng = fastrand::Rng::with_seed(3);
        let vars = [Var::Loop(0), Var::Loop(1), Var::Item(0), Var::Size(0)];
        let mut found = 0;
        for _ in 0..1500 {
            let mut index = || {
                let sum = vars
                    .iter()
                    .fold(Index::from(rng.i64(-4..6)), |sum, &var| sum.plus(&Index::var(var, 4), rng.i64(-2..3)));
                match rng.u8(0..6) {
                    0 => sum.div_mod(3).0,
                    1 => sum.clamped(0, 4),
                    2 => sum.div_mod(3).1.plus(&Index::var(vars[0], 4), -1),
                    _ => sum,
                }
            };
            let (limits, bounded) = ([index(), index()], index());
            let bounds = Domain { limits: &limits, is_free: in_item }.uppers(&bounded);
            found += bounds.len();
            for point in 0..256 {
                let value = |var| point >> (2 * vars.iter().position(|&own| own == var).unwrap()) & 3;
                if limits.iter().all(|limit| limit.eval(&value) >= 0) {
                    assert!(
                        bounds.iter().all(|bound| bounded.eval(&value) <= bound.eval(&value)),
                        "{bounded} {limits:?} {bounds:?}"
                    );
                }
            }
            assert!(bounds.iter().all(|bound| !bound.any_var(&mut in_item)));
        }
        assert!(found > 300, "{found}");
    }
}
