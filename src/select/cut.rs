//! Cuts: which classes of a term a kernel computes, and the cone that this gives.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ways::{Changes, Way};
use super::{Statics, Term};
use crate::ir::{Contraction, Layout, Op};
use crate::kernel::profile::SearchLimits;
use crate::kernel::{Cone, ConeNode, ConeOp, Profile};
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

impl Operand {
    pub fn stored(&self) -> Option<StoredId> {
        if let Self::Stored(stored) = self { Some(*stored) } else { None }
    }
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

/// A term of a space, with any changes to it.
#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    pub space: &'a Space,
    pub statics: &'a Statics,
    pub limits: &'a SearchLimits,
    pub profile: &'a Profile,
    pub term: &'a Term,
    pub changes: Option<&'a Changes>,
}

/// The classes that one kernel computes. What else they use is loaded.
#[derive(Clone, Debug, Default)]
pub(super) struct Cut {
    /// The buffers written. Several are all row-major.
    pub results: Vec<StoredId>,
    pub inside: FxHashSet<ClassId>,
    /// The computed classes that it loads, in no order.
    pub frontier: Vec<ClassId>,
}

/// A candidate before it is priced. The fields are those of [`Candidate`](super::Candidate).
#[derive(Clone)]
pub(super) struct Outline {
    pub results: Vec<StoredId>,
    pub cone: Cone,
    pub operands: Vec<Operand>,
    pub classes: Vec<ClassId>,
    pub ways: Vec<(ClassId, Way)>,
    pub layouts: Layouts,
}

impl<'a> Graph<'a> {
    pub fn way(self, class: ClassId) -> Way {
        self.changes.and_then(|changes| changes.get(&class).copied()).unwrap_or(self.term.ways[class.0])
    }

    pub fn recipe(self, class: ClassId) -> Option<&'a Recipe> {
        self.way(class).recipe(self.space, class)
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

    /// Whether reading the class takes no kernel: a literal, an input or a weight.
    pub fn is_given(self, class: ClassId) -> bool {
        self.way(class) == Way::Folded || self.op(class).is_some_and(Op::is_leaf)
    }

    /// What `class` is a view of, or else itself. Changes can close a cycle of views, so the search is bounded.
    pub fn base(self, mut class: ClassId) -> ClassId {
        for _ in 0..self.limits.fused_operations {
            let Some(Recipe { op: Op::View(_), args }) = self.recipe(class) else { break };
            class = args[0];
        }
        class
    }

    /// Whether the class can be shipped in any layout: it is a weight, or a view of one that repeats little.
    fn is_weight(self, class: ClassId) -> bool {
        let base = self.base(class);
        self.is_given(base)
            && self.statics.can_fold(class)
            && self.statics.is_near(self.space, class, self.statics.shipped_bytes(self.space, base))
    }

    pub fn contractions(self, cut: &Cut) -> usize {
        cut.inside.iter().filter(|&&class| matches!(self.op(class), Some(Op::Contract(_)))).count()
    }

    /// Whether a kernel can compute the class on the way to another.
    pub fn can_fuse(self, class: ClassId) -> bool {
        self.op(class).is_some_and(|op| !matches!(op, Op::Update { .. }))
    }

    /// The cut for `result` that computes its value, and stops at each class for which `stop` holds.
    pub fn cut(self, result: StoredId, stop: &impl Fn(ClassId) -> bool) -> Cut {
        let mut cut = Cut { results: vec![result], ..Cut::default() };
        let value = self.value(result);
        if !self.is_given(value) && self.recipe(value).is_some() {
            self.absorb(&mut cut, value, stop);
        }
        cut
    }

    /// Computes `class` in `cut`, and what it uses down to where `stop` holds or the kernel is full.
    pub fn absorb(self, cut: &mut Cut, class: ClassId, stop: &impl Fn(ClassId) -> bool) {
        let most = self.limits.fused_operations;
        cut.frontier.retain(|&other| other != class);
        cut.inside.insert(class);
        let mut todo = std::collections::VecDeque::from([class]);
        while let Some(next) = todo.pop_front() {
            for &arg in self.recipe(next).map_or(&[][..], |recipe| &recipe.args) {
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

    /// The choices of layouts that may give `cut` different kernels.
    pub fn layouts(self, cut: &Cut) -> impl Iterator<Item = Layouts> {
        let has_buffers = |class: &ClassId| {
            let class = &self.space.classes[class.0];
            class.loads.len() > 1 || class.recipes.iter().any(|recipe| matches!(recipe.op, Op::View(_)))
        };
        let reordered = cut.frontier.iter().any(has_buffers).then_some(Layouts::Reordered);
        let packed = (self.contractions(cut) > 0).then_some(Layouts::Packed);
        [Layouts::RowMajor].into_iter().chain(reordered).chain(packed)
    }

    /// The cone and operands of `cut`, unless it has a cycle or needs a buffer that the rules did not make.
    pub fn outline(self, cut: &Cut, layouts: Layouts) -> Option<Outline> {
        let mut walk = Walk {
            graph: self,
            cut,
            layouts,
            nodes: Vec::new(),
            classes: Vec::new(),
            ways: Vec::new(),
            operands: Vec::new(),
            seen: FxHashMap::default(),
        };
        let results = cut.results.iter().map(|&stored| walk.visit(self.value(stored))).collect::<Option<_>>()?;
        let Walk { nodes, classes, ways, operands, .. } = walk;
        let mut cone = Cone { nodes, results, layout: self.space.buffers[cut.results[0].0].layout.clone() };
        let mut operands: Vec<Operand> = operands.into_iter().map(|(operand, _)| operand).collect();
        super::stored::arrange(self.space, self.profile, &mut cone, &mut operands, &classes);
        Some(Outline { results: cut.results.clone(), cone, operands, classes, ways, layouts })
    }
}

/// A walk down a cut. Its depth is bounded by the size of a kernel.
struct Walk<'a> {
    graph: Graph<'a>,
    cut: &'a Cut,
    layouts: Layouts,
    nodes: Vec<ConeNode>,
    classes: Vec<ClassId>,
    ways: Vec<(ClassId, Way)>,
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
        let node = match (own.constant, graph.recipe(class)) {
            (Some(value), _) => self.node(class, ConeOp::Compute(Op::Literal(value, own.ty.shape.clone())), &[]),
            (_, Some(Recipe { op: Op::Input(number, _), .. })) => self.operand(class, Operand::Input(*number))?,
            (_, Some(Recipe { op: op @ (Op::Iota(_) | Op::Literal(..)), .. })) => {
                self.node(class, ConeOp::Compute(op.clone()), &[])
            }
            _ if graph.is_given(class) => {
                self.note_views(class);
                self.operand(class, Operand::Static(class, None))?
            }
            (_, Some(Recipe { op, args })) if self.cut.inside.contains(&class) => {
                let mut visit = |(side, &arg): (usize, &ClassId)| match op {
                    Op::Contract(spec) => self.packed(arg, spec, side).or_else(|| self.visit(arg)),
                    _ => self.visit(arg),
                };
                let args = args.iter().enumerate().map(&mut visit).collect::<Option<Vec<usize>>>()?;
                self.ways.push((class, graph.way(class)));
                self.node(class, ConeOp::Compute(op.clone()), &args)
            }
            _ => self.load(class)?,
        };
        self.seen.insert(class, Some(node));
        Some(node)
    }

    /// Notes the ways of an operand that the cone does not compute: its views, and the folded value beneath.
    fn note_views(&mut self, mut class: ClassId) {
        let (graph, base, first) = (self.graph, self.graph.base(class), self.ways.len());
        while let Some(Recipe { args, .. }) = graph.recipe(class).filter(|_| class != base) {
            self.ways.insert(first, (class, graph.way(class)));
            class = args[0];
        }
        if graph.way(base) == Way::Folded {
            self.ways.insert(first, (base, Way::Folded));
        }
    }

    /// Loads an operand of a contraction in panels along one of its free axes, or a weight in any
    /// other order, if that is on offer.
    fn packed(&mut self, class: ClassId, spec: &Contraction, side: usize) -> Option<usize> {
        let graph = self.graph;
        let (own, other) = if side == 0 { (&spec.left, &spec.right) } else { (&spec.right, &spec.left) };
        let is_weight = graph.is_weight(class);
        let is_free = |(axis, _): (usize, usize)| !other.contains(&own[axis]);
        let in_panels = graph.buffer(class, |layout| layout.and_then(|layout| layout.panels).is_some_and(is_free));
        let reordered = || graph.buffer(class, |layout| is_weight && layout.is_some_and(|own| own.panels.is_none()));
        let stored = in_panels.or_else(reordered).filter(|_| graph.space.classes[class.0].constant.is_none())?;
        if is_weight {
            self.note_views(class);
            return self.operand(class, Operand::Static(class, graph.space.buffers[stored.0].layout.clone()));
        }
        let base = graph.base(class);
        let wanted = self.layouts == Layouts::Packed
            && side == 1
            && graph.space.classes[class.0].ty.elements() >= graph.limits.packed_elements;
        // A few panels side by side are read about as well where they lie.
        let (ty, layout) = (&graph.space.classes[class.0].ty, graph.space.buffers[stored.0].layout.as_ref());
        let narrow = layout?.panels.is_some_and(|(axis, width)| {
            base == class && axis + 1 == ty.rank() && ty.shape[axis] <= graph.limits.unpacked_panels * width
        });
        if !wanted || narrow || self.cut.inside.contains(&base) {
            return None;
        }
        self.operand(class, Operand::Stored(stored))
    }

    fn load(&mut self, class: ClassId) -> Option<usize> {
        let graph = self.graph;
        if self.layouts == Layouts::Reordered {
            let elements = |class: ClassId| graph.space.classes[class.0].ty.elements();
            let without_dead_axes =
                graph.space.classes[class.0].recipes.iter().zip(0..).find_map(|(recipe, number)| {
                    let smaller = *recipe
                        .args
                        .first()
                        .filter(|&&arg| matches!(recipe.op, Op::View(_)) && elements(arg) < elements(class))?;
                    let stored = graph.row_major(smaller).filter(|stored| !self.cut.results.contains(stored))?;
                    Some((recipe, number, smaller, stored))
                });
            if let Some((recipe, number, smaller, stored)) = without_dead_axes {
                self.ways.push((class, Way::Recipe(number)));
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
