//! The ways to get the value of a class. Choosing the algebra is choosing one for each class.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Statics;
use crate::ir::Op;
use crate::saturate::{ClassId, Recipe, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Way {
    /// The class's recipe with this number.
    Recipe(usize),
    /// It is known when optimizing: a constant, or a value shipped with the weights.
    Folded,
    /// It is read from a buffer of this class, as a pinned value is.
    Load(ClassId),
}

/// Ways for a few classes, to be used in place of a term's.
pub(super) type Changes = FxHashMap<ClassId, Way>;

pub(super) type Ways = SmallVec<[Way; 2]>;

impl Way {
    pub fn recipe(self, space: &Space, class: ClassId) -> Option<&Recipe> {
        if let Self::Recipe(number) = self { Some(&space.classes[class.0].recipes[number]) } else { None }
    }

    /// The classes that it needs.
    pub fn args<'a>(&'a self, space: &'a Space, class: ClassId) -> &'a [ClassId] {
        match self {
            Self::Recipe(number) => &space.classes[class.0].recipes[*number].args,
            Self::Folded => &[],
            Self::Load(value) => std::slice::from_ref(value),
        }
    }
}

/// The ways of `id` that search chooses among, the likeliest first.
pub(super) fn ways(space: &Space, statics: &Statics, id: ClassId) -> Ways {
    let class = &space.classes[id.0];
    if class.constant.is_some() {
        return smallvec![Way::Folded];
    }
    if let Some(leaf) = class.recipes.iter().position(|recipe| recipe.op.is_leaf()) {
        return smallvec![Way::Recipe(leaf)];
    }
    // A view of a weight is read through, so that the weight is shipped once.
    if let Some(way) = statics.step(id)
        && let Some(Recipe { op: Op::View(_), args }) = way.recipe(space, id)
        && statics.folds_as_written(space, args[0])
    {
        return smallvec![way];
    }
    if statics.always_folds(space, id) {
        return smallvec![Way::Folded];
    }
    let mut ways: Ways = (0..class.recipes.len()).map(Way::Recipe).collect();
    for value in class.loads.iter().map(|stored| space.buffers[stored.0].value) {
        if value != id && !ways.contains(&Way::Load(value)) {
            ways.push(Way::Load(value));
        }
    }
    if statics.folds_as_written(space, id) {
        ways.insert(0, Way::Folded);
    } else if statics.can_fold(id) {
        ways.push(Way::Folded);
    }
    ways
}

/// The multiply-adds of a contraction; 0 for any other operation.
pub(super) fn products(space: &Space, recipe: &Recipe) -> f64 {
    let (Op::Contract(spec), [a, b]) = (&recipe.op, &recipe.args[..]) else { return 0.0 };
    let extents = spec.extents(&space.classes[a.0].ty.shape, &space.classes[b.0].ty.shape);
    extents.map_or(0.0, |extents| extents.into_iter().map(|extent| extent as f64).product())
}
