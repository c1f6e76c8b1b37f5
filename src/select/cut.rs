//! Cuts: which classes of a term a kernel computes, and the cone that this gives.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Statics, Term};
use crate::ir::{Contraction, Layout, Op};
use crate::kernel::profile::SearchLimits;
use crate::kernel::{Cone, ConeNode, ConeOp};
use crate::saturate::{ClassId, Recipe, Space, StoredId};

/// Where a kernel's operand comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    /// The region's input with this number.
    Input(usize),
    /// A value computed when optimizing, in this layout.
    Static(ClassId, Option<Layout>),
    Stored(StoredId),
}

/// Which of its buffers a loaded value is read from. Weights are read packed in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layouts {
    RowMajor,
    /// Another order of the axes, or a buffer without the dead ones, where there is one.
    Reordered,
    /// Panels, for the right operand of a contraction.
    Packed,
}

/// A term of a space.
#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    pub space: &'a Space,
    pub statics: &'a Statics,
    pub term: &'a Term,
    pub limits: &'a SearchLimits,
}

/// The classes that one kernel computes. What else they use is loaded.
#[derive(Clone, Debug, Default)]
pub(super) struct Cut {
    /// The buffers written. Several are all row-major.
    pub results: Vec<StoredId>,
    pub inside: FxHashSet<ClassId>,
    /// The computed classes that it loads, in no order.
    pub frontier: Vec<ClassId>,
    /// A recipe of the first result to use instead of the term's.
    pub recipe: Option<usize>,
}

impl<'a> Graph<'a> {
    pub fn recipe(self, class: ClassId) -> Option<&'a Recipe> {
        self.term.recipe(self.space, class)
    }

    pub fn op(self, class: ClassId) -> Option<&'a Op> {
        self.recipe(class).map(|recipe| &recipe.op)
    }

    pub fn value(self, stored: StoredId) -> ClassId {
        self.space.buffers[stored.0].value
    }

    /// The class's buffer whose layout passes `test`.
    pub fn buffer(self, class: ClassId, test: impl Fn(Option<&Layout>) -> bool) -> Option<StoredId> {
        self.space.classes[class.0]
            .loads
            .iter()
            .copied()
            .find(|stored| test(self.space.buffers[stored.0].layout.as_ref()))
    }

    pub fn row_major(self, class: ClassId) -> Option<StoredId> {
        self.buffer(class, |layout| layout.is_none())
    }

    pub fn is_view(self, class: ClassId) -> bool {
        matches!(self.op(class), Some(Op::View(_)))
    }

    /// Whether reading the class takes no kernel: a literal, an input or a weight. A view of a weight
    /// is not given, so that the weight is shipped once.
    pub fn is_given(self, class: ClassId) -> bool {
        self.space.classes[class.0].constant.is_some()
            || self.op(class).is_some_and(Op::is_leaf)
            || (self.statics.folds(self.space, class) && !self.is_view(class))
    }

    /// Whether a kernel can compute the class on the way to another.
    pub fn can_fuse(self, class: ClassId) -> bool {
        self.op(class).is_some_and(|op| !matches!(op, Op::Update { .. }))
    }

    /// The cut for `result` that computes its value, and stops at each class for which `stop` holds.
    pub fn cut(self, result: StoredId, recipe: Option<usize>, stop: &impl Fn(ClassId) -> bool) -> Cut {
        let mut cut = Cut { results: vec![result], recipe, ..Cut::default() };
        let value = self.value(result);
        if !self.is_given(value) && self.recipe_in(&cut, value).is_some() {
            self.absorb(&mut cut, value, stop);
        }
        cut
    }

    fn recipe_in(self, cut: &Cut, class: ClassId) -> Option<&'a Recipe> {
        match cut.recipe {
            Some(number) if class == self.value(cut.results[0]) => Some(&self.space.classes[class.0].recipes[number]),
            _ => self.recipe(class),
        }
    }

    /// Computes `class` in `cut`, and what it uses down to where `stop` holds or the kernel is full.
    pub fn absorb(self, cut: &mut Cut, class: ClassId, stop: &impl Fn(ClassId) -> bool) {
        let most = self.limits.fused_operations;
        cut.frontier.retain(|&other| other != class);
        cut.inside.insert(class);
        let mut todo = std::collections::VecDeque::from([class]);
        while let Some(next) = todo.pop_front() {
            for &arg in self.recipe_in(cut, next).map_or(&[][..], |recipe| &recipe.args) {
                if self.is_given(arg) || cut.inside.contains(&arg) || cut.frontier.contains(&arg) {
                    continue;
                }
                let full = cut.inside.len() >= most;
                let wanted =
                    !self.can_fuse(arg) || (!self.is_view(arg) && (full || stop(arg))) || cut.inside.len() >= 2 * most;
                if wanted && (self.row_major(arg).is_some() || !self.can_fuse(arg) || cut.inside.len() >= 4 * most) {
                    cut.frontier.push(arg);
                } else {
                    cut.inside.insert(arg);
                    todo.push_back(arg);
                }
            }
        }
    }

    /// The cone of `cut`, its operands and the class of each node, unless it needs a buffer that the
    /// rules did not make.
    pub fn cone(self, cut: &Cut, layouts: Layouts) -> Option<(Cone, Vec<Operand>, Vec<ClassId>)> {
        let mut walk = Walk {
            graph: self,
            cut,
            layouts,
            nodes: Vec::new(),
            classes: Vec::new(),
            operands: Vec::new(),
            seen: FxHashMap::default(),
        };
        let results = cut.results.iter().map(|&stored| walk.visit(self.value(stored))).collect::<Option<_>>()?;
        let layout = self.space.buffers[cut.results[0].0].layout.clone();
        Some((
            Cone { nodes: walk.nodes, results, layout },
            walk.operands.into_iter().map(|(operand, _)| operand).collect(),
            walk.classes,
        ))
    }
}

/// A walk down a cut. Its depth is bounded by the size of a kernel.
struct Walk<'a> {
    graph: Graph<'a>,
    cut: &'a Cut,
    layouts: Layouts,
    nodes: Vec<ConeNode>,
    classes: Vec<ClassId>,
    operands: Vec<(Operand, usize)>,
    /// The node of each class; `None` while the walk is below it.
    seen: FxHashMap<ClassId, Option<usize>>,
}

impl Walk<'_> {
    fn node(&mut self, class: ClassId, op: ConeOp, args: &[usize]) -> usize {
        self.classes.push(class);
        let class = &self.graph.space.classes[class.0];
        self.nodes.push(ConeNode { op, args: args.into(), ty: class.ty.clone(), may_be_local: class.local });
        self.nodes.len() - 1
    }

    fn operand(&mut self, class: ClassId, operand: Operand) -> Option<usize> {
        if let Some(&(_, node)) = self.operands.iter().find(|(other, _)| *other == operand) {
            return Some(node);
        }
        let layout = match &operand {
            Operand::Input(_) => None,
            Operand::Static(_, layout) => layout.clone(),
            Operand::Stored(stored) if self.cut.results.contains(stored) => return None,
            Operand::Stored(stored) => self.graph.space.buffers[stored.0].layout.clone(),
        };
        let node = self.node(class, ConeOp::Load(layout), &[]);
        self.operands.push((operand, node));
        Some(node)
    }

    fn visit(&mut self, class: ClassId) -> Option<usize> {
        if let Some(&known) = self.seen.get(&class) {
            return known;
        }
        self.seen.insert(class, None);
        let (graph, own) = (self.graph, &self.graph.space.classes[class.0]);
        let node = match (own.constant, graph.recipe_in(self.cut, class)) {
            (Some(value), _) => self.node(class, ConeOp::Compute(Op::Literal(value, own.ty.shape.clone())), &[]),
            (_, Some(Recipe { op: Op::Input(number, _), .. })) => self.operand(class, Operand::Input(*number))?,
            (_, Some(Recipe { op: op @ (Op::Iota(_) | Op::Literal(..)), .. })) => {
                self.node(class, ConeOp::Compute(op.clone()), &[])
            }
            _ if graph.is_given(class) => self.operand(class, Operand::Static(class, None))?,
            (_, Some(Recipe { op, args })) if self.cut.inside.contains(&class) => {
                let mut visit = |(side, &arg): (usize, &ClassId)| match op {
                    Op::Contract(spec) => self.packed(arg, spec, side).or_else(|| self.visit(arg)),
                    _ => self.visit(arg),
                };
                let args = args.iter().enumerate().map(&mut visit).collect::<Option<Vec<usize>>>()?;
                self.node(class, ConeOp::Compute(op.clone()), &args)
            }
            _ => self.load(class)?,
        };
        self.seen.insert(class, Some(node));
        Some(node)
    }

    /// Loads an operand of a contraction in panels along one of its free axes, or a weight in any
    /// other order, if that is on offer.
    fn packed(&mut self, class: ClassId, spec: &Contraction, side: usize) -> Option<usize> {
        let graph = self.graph;
        let (own, other) = if side == 0 { (&spec.left, &spec.right) } else { (&spec.right, &spec.left) };
        let is_weight = graph.statics.folds(graph.space, class);
        let free = |layout: Option<&Layout>| {
            layout.is_some_and(|layout| layout.panels.map_or(is_weight, |(axis, _)| !other.contains(&own[axis])))
        };
        let stored = graph.buffer(class, free).filter(|_| graph.space.classes[class.0].constant.is_none())?;
        if is_weight {
            return self.operand(class, Operand::Static(class, graph.space.buffers[stored.0].layout.clone()));
        }
        let mut base = class;
        while let Some(Recipe { op: Op::View(_), args }) = graph.recipe(base) {
            base = args[0];
        }
        let wanted = self.layouts == Layouts::Packed
            && side == 1
            && graph.space.classes[class.0].ty.elements() >= graph.limits.packed_elements;
        // A few panels side by side are read about as well where they lie.
        let (ty, layout) = (&graph.space.classes[class.0].ty, graph.space.buffers[stored.0].layout.as_ref());
        let narrow = layout?.panels.is_some_and(|(axis, width)| {
            base == class && axis + 1 == ty.rank() && ty.shape[axis] <= graph.limits.unpacked_panels * width
        });
        (wanted && !narrow && !self.cut.inside.contains(&base)).then(|| self.operand(class, Operand::Stored(stored)))?
    }

    fn load(&mut self, class: ClassId) -> Option<usize> {
        let graph = self.graph;
        if self.layouts == Layouts::Reordered {
            let elements = |class: ClassId| graph.space.classes[class.0].ty.elements();
            let without_dead_axes = graph.space.classes[class.0].recipes.iter().find_map(|recipe| {
                let smaller = *recipe
                    .args
                    .first()
                    .filter(|&&arg| matches!(recipe.op, Op::View(_)) && elements(arg) < elements(class))?;
                Some((recipe, smaller, graph.row_major(smaller).filter(|stored| !self.cut.results.contains(stored))?))
            });
            if let Some((recipe, smaller, stored)) = without_dead_axes {
                let load = self.operand(smaller, Operand::Stored(stored))?;
                return Some(self.node(class, ConeOp::Compute(recipe.op.clone()), &[load]));
            }
            let reordered = graph.buffer(class, |layout| layout.is_some_and(|layout| layout.panels.is_none()));
            if let Some(load) = reordered.and_then(|stored| self.operand(class, Operand::Stored(stored))) {
                return Some(load);
            }
        }
        self.operand(class, Operand::Stored(graph.row_major(class)?))
    }
}
