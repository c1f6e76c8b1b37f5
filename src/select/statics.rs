//! Values that are computed when optimizing, and shipped as weights.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::ir::{Op, Tensor};
use crate::kernel::profile::SearchLimits;
use crate::saturate::{ClassId, Space};
use crate::{Error, Result, eval};

/// How to evaluate a class.
#[derive(Clone, Copy, Debug)]
enum Way {
    Recipe(usize),
    SameAs(ClassId),
}

/// Which classes of a space can be evaluated now, and how.
#[derive(Debug)]
pub(crate) struct Statics {
    /// For each such class, the way and the bytes of weights that it is made from.
    ways: Vec<Option<(Way, usize)>>,
    folded_bytes: usize,
}

impl Statics {
    pub fn new(space: &Space, limits: &SearchLimits) -> Self {
        let mut ways: Vec<Option<(Way, usize)>> = vec![None; space.classes.len()];
        let mut users: FxHashMap<ClassId, Vec<(ClassId, Way)>> = FxHashMap::default();
        let mut todo = VecDeque::new();
        for (id, class) in space.classes.iter().enumerate().filter(|(_, class)| class.is_static) {
            let recipes = (0..class.recipes.len()).map(Way::Recipe);
            for way in recipes.chain(class.loads.iter().map(|stored| Way::SameAs(space.buffers[stored.0].value))) {
                let args = way.args(space, ClassId(id));
                args.iter().for_each(|&arg| users.entry(arg).or_default().push((ClassId(id), way)));
                todo.extend(args.is_empty().then_some((ClassId(id), way)));
            }
        }
        while let Some((id, way)) = todo.pop_front() {
            let args = way.args(space, id);
            let Some(sources) = args.iter().map(|arg| Some(ways[arg.0]?.1)).collect::<Option<Vec<usize>>>() else {
                continue;
            };
            let (class, op) = (&space.classes[id.0], way.op(space, id));
            let source = match op {
                Some(Op::Weight(..)) => class.ty.bytes(),
                Some(Op::Concat(_)) => sources.iter().fold(0, |sum: usize, &bytes| sum.saturating_add(bytes)),
                _ => sources.into_iter().max().unwrap_or(0),
            };
            let affordable = class.ty.bytes() <= limits.folding_bytes.max(source.saturating_mul(2))
                && !matches!(op, Some(Op::Input(..)))
                && op.is_none_or(|op| super::term::products(op, space, &args) <= limits.folded_products);
            if ways[id.0].is_none() && affordable {
                ways[id.0] = Some((way, source));
                todo.extend(users.remove(&id).unwrap_or_default());
            }
        }
        Self { ways, folded_bytes: limits.folded_bytes }
    }

    /// Whether the class is a weight, or small enough to become one.
    pub fn folds(&self, space: &Space, class: ClassId) -> bool {
        self.ways[class.0].is_some_and(|(_, source)| {
            space.classes[class.0].ty.bytes() <= self.folded_bytes.max(source.saturating_mul(2))
        })
    }

    /// The number of the program's weight that the class is, unchanged.
    pub fn weight(&self, space: &Space, class: ClassId) -> Option<usize> {
        if let Op::Weight(number, _) = self.ways[class.0]?.0.op(space, class)? { Some(*number) } else { None }
    }

    /// The value of a class that [`Statics::folds`].
    pub fn evaluate(&self, space: &Space, class: ClassId, weights: &[Tensor]) -> Result<Tensor> {
        let way =
            |id: ClassId| self.ways[id.0].map(|(way, _)| way).ok_or_else(|| Error::internal("a weight has no value"));
        let mut known: FxHashMap<ClassId, Tensor> = FxHashMap::default();
        let mut todo = vec![class];
        while let Some(&id) = todo.last() {
            let args = way(id)?.args(space, id);
            if let Some(&missing) = args.iter().find(|arg| !known.contains_key(arg)) {
                todo.push(missing);
                continue;
            }
            let values: Vec<Tensor> = args.iter().map(|arg| known[arg].clone()).collect();
            let value = match way(id)?.op(space, id) {
                Some(Op::Weight(number, _)) => weights[*number].clone(),
                Some(op) => eval::apply(op, &values)?,
                None => values[0].clone(),
            };
            known.insert(id, value);
            todo.pop();
        }
        Ok(known[&class].clone())
    }
}

impl Way {
    fn op(self, space: &Space, class: ClassId) -> Option<&Op> {
        if let Self::Recipe(number) = self { Some(&space.classes[class.0].recipes[number].op) } else { None }
    }

    fn args(self, space: &Space, class: ClassId) -> Vec<ClassId> {
        match self {
            Self::Recipe(number) => space.classes[class.0].recipes[number].args.clone(),
            Self::SameAs(other) => vec![other],
        }
    }
}
