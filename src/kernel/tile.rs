//! Cutting a kernel into work items, and inferring each local's region, halo included, from its readers.

use super::{Kernel, Role, Span, Work};
use crate::ir::index::{Atom, Index, Var};

/// The coordinates `base + least ..= base + most`, where `base` uses item variables alone.
#[derive(Clone)]
struct Hull {
    base: Index,
    least: i64,
    most: i64,
}

impl Hull {
    /// A hull of every value that `index` takes within one work item.
    fn of(index: &Index) -> Self {
        let mut hull = Self { base: Index::default(), least: index.constant, most: index.constant };
        for (atom, scale) in &index.terms {
            if !atom.any_var(&mut |var| !matches!(var, Var::Item(_))) {
                hull.base.add_term(atom, *scale);
                continue;
            }
            let part = Self::of_mixed(atom).unwrap_or_else(|| Self::fixed(atom.bounds()));
            hull.base.add_scaled(&part.base, *scale);
            hull.least += (part.least * scale).min(part.most * scale);
            hull.most += (part.least * scale).max(part.most * scale);
        }
        hull
    }

    /// A hull that follows the item, for an atom that uses both item variables and others.
    fn of_mixed(atom: &Atom) -> Option<Self> {
        let (Atom::Div(inner, _) | Atom::Clamp(inner, ..)) = atom else { return None };
        let hull = Some(Self::of(inner)).filter(|hull| !hull.base.terms.is_empty())?;
        let (first, last) = hull.base.bounds();
        match *atom {
            Atom::Div(_, by) => {
                let mut base = hull.base.offset(hull.least).div_mod(by).0;
                let least = std::mem::take(&mut base.constant);
                Some(Self { base, least, most: least + (hull.most - hull.least + by - 1) / by })
            }
            // A clamped value stays in the hull as long as every item's hull meets the clamp's range.
            Atom::Clamp(_, low, high) if first + hull.most >= low && last + hull.least <= high => Some(hull),
            _ => None,
        }
    }

    fn fixed((least, most): (i64, i64)) -> Self {
        Self { base: Index::default(), least, most }
    }

    fn bounds(&self) -> (i64, i64) {
        let (first, last) = self.base.bounds();
        (first + self.least, last + self.most)
    }

    fn join(&mut self, other: Self) {
        if self.base == other.base {
            (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        } else {
            let (a, b) = (self.bounds(), other.bounds());
            *self = Self::fixed((a.0.min(b.0), a.1.max(b.1)));
        }
    }

    /// The span that covers the hull on an axis of `size`.
    fn span(self, size: usize) -> Span {
        let (first, last) = self.bounds();
        let (first, last) = (first.clamp(0, size as i64 - 1), last.clamp(0, size as i64 - 1));
        if self.most - self.least >= last - first {
            return Span { origin: first.into(), extent: (last - first + 1) as usize };
        }
        Span { origin: self.base.offset(self.least), extent: (self.most - self.least + 1) as usize }
    }

    fn within(&self, span: &Span, size: usize) -> bool {
        span.extent == size || (self.base == span.origin && self.least >= 0 && self.most < span.extent as i64)
    }
}

/// `draft` cut so that each item writes a box of `tile` of every result. There is no such kernel if
/// a stage would read a result outside the item's own box.
pub(super) fn tile(draft: &Kernel, tile: &[usize]) -> Option<Kernel> {
    let mut kernel = draft.clone();
    let mut own = Vec::new();
    for (&size, &extent) in draft.result_shape().iter().zip(tile) {
        let items = size.div_ceil(extent.max(1));
        let origin = Index::var(Var::Item(kernel.grid.len() as u32), items).scaled(extent as i64);
        kernel.grid.extend((items > 1).then_some(items));
        own.push(Span { origin, extent: extent.min(size) });
    }
    let mut needs: Vec<Vec<Hull>> = vec![Vec::new(); kernel.arrays.len()];
    for stage in kernel.stages.iter_mut().rev() {
        let target = &mut kernel.arrays[stage.target];
        let needed = std::mem::take(&mut needs[stage.target]).into_iter().zip(&target.ty.shape);
        if target.role == Role::Local {
            target.region = needed.map(|(hull, &size)| hull.span(size)).collect();
        } else if needed.zip(&own).all(|((hull, &size), span)| hull.within(span, size)) {
            target.region.clone_from(&own);
        } else {
            return None;
        }
        match stage.work {
            Work::Scatter { .. } if !kernel.grid.is_empty() => return None,
            Work::Scan { axis, .. } => target.region[axis] = Span { origin: 0.into(), extent: target.ty.shape[axis] },
            _ => {}
        }
        if target.region.iter().zip(&target.ty.shape).any(|(span, &size)| span.extent < size) {
            let coordinates = target.coordinates();
            stage.substitute(&|var| {
                if let Var::Loop(axis) = var { coordinates.get(axis as usize).cloned() } else { None }
            });
        }
        for (array, at) in stage.loads().filter(|&(array, _)| !matches!(draft.arrays[array].role, Role::Read(_))) {
            if needs[array].is_empty() {
                needs[array] = at.iter().map(Hull::of).collect();
            } else {
                needs[array].iter_mut().zip(at).for_each(|(hull, index)| hull.join(Hull::of(index)));
            }
        }
    }
    Some(kernel)
}

/// How many elements of an array of `shape` one item touches when it reads at each of `readings`.
pub(crate) fn footprint<'a>(shape: &[usize], readings: impl Iterator<Item = &'a [Index]>) -> f64 {
    let hulls = readings.map(|at| at.iter().map(Hull::of).collect::<Vec<_>>()).reduce(|mut joined, next| {
        joined.iter_mut().zip(next).for_each(|(hull, other)| hull.join(other));
        joined
    });
    hulls.map_or(0.0, |hulls| hulls.into_iter().zip(shape).map(|(hull, &size)| hull.span(size).extent as f64).product())
}
