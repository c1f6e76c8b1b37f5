//! Terms: one defining recipe for each class, with no cycle.
//!
//! Which recipe defines a value is chosen apart from whether the value is stored. Kernels are cut
//! out of two terms: the program as written, and the one that does the least arithmetic.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Statics;
use crate::extract::{self, Budget, Problem};
use crate::ir::Op;
use crate::kernel::body::{binary_weight, unary_weight};
use crate::kernel::profile::SearchLimits;
use crate::saturate::{ClassId, Recipe, Space};

#[derive(Debug)]
pub(crate) struct Term {
    /// `None` for a class that can only be loaded.
    recipes: Vec<Option<usize>>,
    /// A position after everything that the class is made from.
    pub ranks: Vec<usize>,
    /// The distinct classes that use each class, among those that the outputs need.
    pub consumers: Vec<Vec<ClassId>>,
    /// The classes that the outputs need, operands first.
    pub needed: Vec<ClassId>,
    /// Whether each class tops a tree of pointwise operations that fills most of a kernel. Counted from
    /// the operands up, so that a huge tree is not left with a fringe of tiny kernels.
    pub fills_a_kernel: Vec<bool>,
}

impl Term {
    /// The program as it was written.
    pub fn written(space: &Space, statics: &Statics, roots: &[ClassId], limits: &SearchLimits) -> Self {
        let mut preferred = vec![None; space.classes.len()];
        for source in &space.sources {
            preferred[source.computed.0.0].get_or_insert(source.computed.1);
        }
        Self::new(space, statics, roots, limits, &preferred)
    }

    /// The term with the least arithmetic, each value counted once.
    pub fn leanest(space: &Space, statics: &Statics, roots: &[ClassId], limits: &SearchLimits) -> Option<Self> {
        let mut problem = Problem::new();
        let mut recipes = Vec::new();
        space.classes.iter().for_each(|_| _ = problem.add_class());
        for (id, class) in space.classes.iter().enumerate() {
            let mut add = |recipe: Option<usize>, cost: f64, args: &[ClassId]| {
                problem.add_node(extract::ClassId(id), cost, args.iter().map(|arg| extract::ClassId(arg.0)));
                recipes.push(recipe);
            };
            if class.constant.is_some() || statics.folds(space, ClassId(id)) {
                add(None, 0.0, &[]);
                continue;
            }
            for (number, recipe) in class.recipes.iter().enumerate() {
                add(Some(number), work(recipe, space, class.ty.elements()), &recipe.args);
            }
            for value in class.loads.iter().map(|stored| space.buffers[stored.0].value).filter(|value| value.0 != id) {
                add(None, 2.0 * class.ty.elements() as f64, &[value]);
            }
        }
        roots.iter().for_each(|root| problem.add_root(extract::ClassId(root.0)));
        let solution = problem.solve(&Budget::default().work(limits.term_work)).ok()?;
        let chosen = |id: usize| recipes[solution.choice(extract::ClassId(id))?.index()];
        Some(Self::new(space, statics, roots, limits, &(0..space.classes.len()).map(chosen).collect::<Vec<_>>()))
    }

    /// Keeps the `preferred` recipes, which have no cycle, and gives every other class its first
    /// recipe that closes none. A class is left to its load only when no recipe will do.
    fn new(
        space: &Space,
        statics: &Statics,
        roots: &[ClassId],
        limits: &SearchLimits,
        preferred: &[Option<usize>],
    ) -> Self {
        let count = space.classes.len();
        // An option is a class and one of its recipes or, after those, one of its loads.
        let mut options: Vec<(usize, Option<usize>, usize)> = Vec::new();
        let mut waiting: Vec<Vec<usize>> = vec![Vec::new(); count];
        let mut ready = BinaryHeap::new();
        for (id, class) in space.classes.iter().enumerate() {
            let recipes =
                class.recipes.iter().enumerate().filter(|(number, _)| preferred[id].is_none_or(|only| only == *number));
            let loads = class.loads.iter().map(|stored| (None, std::slice::from_ref(&space.buffers[stored.0].value)));
            for (recipe, args) in recipes.map(|(number, recipe)| (Some(number), &recipe.args[..])).chain(loads) {
                args.iter().for_each(|arg| waiting[arg.0].push(options.len()));
                ready.extend(args.is_empty().then_some(Reverse((false, options.len()))));
                options.push((id, recipe, args.len()));
            }
        }
        let mut term = Self {
            recipes: vec![None; count],
            ranks: vec![usize::MAX; count],
            consumers: vec![Vec::new(); count],
            needed: Vec::new(),
            fills_a_kernel: vec![false; count],
        };
        let mut order = Vec::with_capacity(count);
        while let Some(Reverse((_, option))) = ready.pop() {
            let (id, recipe, _) = options[option];
            if term.ranks[id] != usize::MAX {
                continue;
            }
            (term.recipes[id], term.ranks[id]) = (recipe, order.len());
            order.push(ClassId(id));
            for user in std::mem::take(&mut waiting[id]) {
                options[user].2 -= 1;
                ready.extend((options[user].2 == 0).then_some(Reverse((options[user].1.is_none(), user))));
            }
        }
        let mut needed = vec![false; count];
        roots.iter().for_each(|root| needed[root.0] = true);
        for &id in order.iter().rev() {
            let class = &space.classes[id.0];
            if !needed[id.0] {
                continue;
            }
            term.needed.push(id);
            match term.recipe(space, id) {
                _ if class.constant.is_some() || statics.folds(space, id) => {}
                Some(recipe) => {
                    for arg in &recipe.args {
                        needed[arg.0] = true;
                        if term.consumers[arg.0].last() != Some(&id) {
                            term.consumers[arg.0].push(id);
                        }
                    }
                }
                None => class.loads.iter().for_each(|stored| needed[space.buffers[stored.0].value.0] = true),
            }
        }
        term.needed.reverse();
        let mut sizes = vec![0; count];
        for id in &term.needed {
            term.fills_a_kernel[id.0] = sizes[id.0] + 1 >= limits.fused_operations / 2;
            if let ([only], false) = (&term.consumers[id.0][..], term.fills_a_kernel[id.0])
                && term.recipe(space, *only).is_some_and(|recipe| recipe.op.is_pointwise())
                && term.recipe(space, *id).is_some_and(|recipe| !recipe.op.is_leaf())
            {
                sizes[only.0] += sizes[id.0] + 1;
            }
        }
        term
    }

    pub fn recipe<'a>(&self, space: &'a Space, class: ClassId) -> Option<&'a Recipe> {
        self.recipes[class.0].map(|number| &space.classes[class.0].recipes[number])
    }

    /// The place of that recipe among the class's.
    pub fn number(&self, class: ClassId) -> Option<usize> {
        self.recipes[class.0]
    }

    /// Whether both terms compute the outputs in the same way.
    pub fn same_as(&self, other: &Self) -> bool {
        self.needed.len() == other.needed.len()
            && self.needed.iter().all(|class| self.recipes[class.0] == other.recipes[class.0])
    }
}

/// The multiply-adds of a contraction; 0 for any other operation.
pub(super) fn products(op: &Op, space: &Space, args: &[ClassId]) -> f64 {
    let (Op::Contract(spec), [a, b]) = (op, args) else { return 0.0 };
    let extents = spec.extents(&space.classes[a.0].ty.shape, &space.classes[b.0].ty.shape);
    extents.map_or(0.0, |extents| extents.into_iter().map(|extent| extent as f64).product())
}

/// A rough count of the operations in `recipe`, whose result has `elements`.
fn work(recipe: &Recipe, space: &Space, elements: usize) -> f64 {
    let operands = || recipe.args.iter().map(|arg| space.classes[arg.0].ty.elements() as f64).sum::<f64>();
    let each = match &recipe.op {
        op if op.is_leaf() => return 0.0,
        Op::View(map) => return map.layers().len() as f64,
        Op::Contract(_) => {
            return 64.0 + products(&recipe.op, space, &recipe.args) + 4.0 * elements as f64 + operands();
        }
        op if op.is_fold() => return 64.0 + 2.0 * operands() + 8.0 * elements as f64,
        Op::Unary(op) => unary_weight(*op),
        Op::Binary(op) => binary_weight(*op),
        Op::Select | Op::Cast(_) => 1.0,
        _ => 4.0,
    };
    16.0 + each * elements as f64
}
