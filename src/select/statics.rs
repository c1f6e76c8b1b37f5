//! Which values can be computed when optimizing, and by what steps. Whether one is, search decides by cost.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::ways::{Way, products};
use crate::ir::{DType, Op};
use crate::kernel::profile::SearchLimits;
use crate::saturate::{ClassId, Recipe, Space};

/// How to fold a class.
#[derive(Clone, Copy, Debug)]
struct Folding {
    /// The last step of the way that takes the least work. Never [`Way::Folded`].
    way: Way,
    /// The bytes of the weights that it is made from.
    source_bytes: usize,
    /// The elements and products of all the steps.
    work: u64,
    /// Whether it only rearranges a weight of the program.
    is_weight: bool,
    /// Whether it is made from a weight of bytes, and so is quantized or dequantized.
    from_bytes: bool,
}

/// The classes of a space that can be folded within the limits.
#[derive(Debug)]
pub(crate) struct Statics {
    foldings: Vec<Option<Folding>>,
    limits: SearchLimits,
}

impl Statics {
    pub fn new(space: &Space, limits: &SearchLimits) -> Self {
        let mut statics = Self { foldings: vec![None; space.classes.len()], limits: *limits };
        let mut users: FxHashMap<ClassId, Vec<(ClassId, Way)>> = FxHashMap::default();
        let mut ready = BinaryHeap::new();
        for (id, class) in space.classes.iter().enumerate().filter(|(_, class)| class.is_static) {
            let loads = class.loads.iter().map(|stored| Way::Load(space.buffers[stored.0].value));
            for way in (0..class.recipes.len()).map(Way::Recipe).chain(loads) {
                let args = way.args(space, ClassId(id));
                args.iter().for_each(|&arg| users.entry(arg).or_default().push((ClassId(id), way)));
                if args.is_empty() {
                    ready.push(Reverse((0, ClassId(id), way)));
                }
            }
        }
        while let Some(Reverse((_, class, way))) = ready.pop() {
            if statics.can_fold(class) {
                continue;
            }
            let Some(folding) = statics.folding(space, class, way) else { continue };
            statics.foldings[class.0] = Some(folding);
            for (user, way) in users.remove(&class).unwrap_or_default() {
                ready.extend(statics.folding(space, user, way).map(|folding| Reverse((folding.work, user, way))));
            }
        }
        statics
    }

    /// Folding `class` by `way`, if its operands fold and it is within the limits.
    fn folding(&self, space: &Space, class: ClassId, way: Way) -> Option<Folding> {
        let (ty, recipe) = (&space.classes[class.0].ty, way.recipe(space, class));
        let args = way.args(space, class).iter().map(|arg| self.foldings[arg.0]).collect::<Option<Vec<_>>>()?;
        let sources = args.iter().map(|arg| arg.source_bytes);
        let (source_bytes, is_weight, elements) = match recipe.map(|recipe| &recipe.op) {
            Some(Op::Input(..)) => return None,
            Some(Op::Weight(..)) => (self.shipped_bytes(space, class), true, 0),
            Some(Op::Concat(_)) => (sources.fold(0, usize::saturating_add), false, ty.elements()),
            Some(Op::View(_)) | None => {
                let viewed = &space.classes[way.args(space, class)[0].0].ty;
                (args[0].source_bytes, args[0].is_weight && ty.elements() <= viewed.elements(), 0)
            }
            Some(_) => (sources.max().unwrap_or(0), false, ty.elements()),
        };
        let products = recipe.map_or(0.0, |recipe| products(space, recipe));
        let own = (1 + elements as u64).saturating_add(products as u64);
        let work = args.iter().fold(own, |work, arg| work.saturating_add(arg.work));
        let from_bytes =
            matches!(ty.dtype, DType::I8 | DType::U8) && is_weight || args.iter().any(|arg| arg.from_bytes);
        // The model prices one kernel, whose weights seem to fit the cache. So it would give up what quantizing saves.
        if from_bytes && ty.dtype.is_float() && !self.is_near(space, class, source_bytes) {
            return None;
        }
        let affordable = is_weight || (ty.bytes() <= self.limits.fold_limit && products <= self.limits.folded_products);
        affordable.then_some(Folding { way, source_bytes, work, is_weight, from_bytes })
    }

    pub fn can_fold(&self, class: ClassId) -> bool {
        self.foldings[class.0].is_some()
    }

    /// The bytes that `class` takes among the plan's weights.
    pub fn shipped_bytes(&self, space: &Space, class: ClassId) -> usize {
        space.classes[class.0].stored_bytes()
    }

    /// Whether the class is folded in the program as written, and so by the fixed strategies.
    pub fn folds_as_written(&self, space: &Space, class: ClassId) -> bool {
        self.foldings[class.0].is_some_and(|folding| self.is_near(space, class, folding.source_bytes))
    }

    /// Whether `class` is small, or not much larger than `bytes`.
    pub fn is_near(&self, space: &Space, class: ClassId, bytes: usize) -> bool {
        self.shipped_bytes(space, class) <= self.limits.written_fold_bytes.max(bytes.saturating_mul(2))
    }

    /// Whether computing the class in a kernel would read no less than its folded value, and so cannot pay.
    pub fn always_folds(&self, space: &Space, class: ClassId) -> bool {
        self.foldings[class.0].is_some_and(|folding| {
            self.shipped_bytes(space, class) <= folding.source_bytes.max(self.limits.negligible_bytes)
        })
    }

    /// The last step in folding `class`.
    pub fn step(&self, class: ClassId) -> Option<Way> {
        self.foldings[class.0].map(|folding| folding.way)
    }

    /// The number of the program's weight that the class is, unchanged.
    pub fn weight(&self, space: &Space, class: ClassId) -> Option<usize> {
        match self.step(class)?.recipe(space, class)? {
            Recipe { op: Op::Weight(number, _), .. } => Some(*number),
            _ => None,
        }
    }
}
