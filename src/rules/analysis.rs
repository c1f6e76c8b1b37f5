//! What is known of each class, and the laws that a merge must keep.
//!
//! No fact that would let a rule rewrite a value passes through a `load`. A stored value's constant
//! and dead axes reach its consumers only once `buffer-removal` has merged the two classes, so never
//! through a pin. Its bounds do pass, since they only allow a rule. A broken law is recorded in [`Analyzer::fault`] for the driver, which knows the rule.

use std::sync::Arc;

use egg::{Analysis, DidMerge, Id};

use super::attr::Attr;
use super::formula::Formula;
use super::geometry::{self, AxisSet};
use super::interval::Interval;
use super::lang::{Head, Node, Type};
use crate::eval::scalar;
use crate::ir::{DType, DeviceSpec, Op, ReduceOp, Scalar};

pub(crate) type Graph = egg::EGraph<Node, Analyzer>;

/// How far two constants that rules found equal may differ, relatively: rules may round differently.
const CONSTANT_SLACK: f64 = 1e-2;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Facts {
    pub ty: Type,
    /// Its one value, if it has the same throughout.
    pub constant: Option<Scalar>,
    /// The axes longer than 1 along which the value does not change.
    pub dead: AxisSet,
    /// Whether it can be computed from weights and literals, through no pin.
    pub is_static: bool,
    /// Whether it can be computed without any pinned buffer.
    pub unpinned: bool,
    /// Whether it is a load of a pinned buffer.
    pub pinned: bool,
    /// If it derives from a convolution, how many of its last axes are positions; otherwise 0.
    pub spatial: usize,
    /// The fewest operations, views aside, that build it from values of the source program.
    pub novelty: u32,
    /// Bounds on its elements.
    pub range: Interval,
    /// Its elements in terms of their indices, if it is made of `iota`.
    pub formula: Option<Arc<Formula>>,
    pub context: Context,
}

/// Where a value comes from, and what becomes of it. No operand tells this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Context {
    /// How many rules in a row made it; 0 for a value of the source program.
    pub generation: u32,
    /// Whether it reaches a comparison or a rounding to whole numbers, through any number of operations.
    pub feeds_a_step: bool,
    /// About what share of it the outputs need.
    pub demand: f32,
    /// How many operations and outputs of the source program read it.
    pub uses: u32,
}

impl Default for Context {
    fn default() -> Self {
        Self { generation: 0, feeds_a_step: false, demand: 1.0, uses: 0 }
    }
}

impl Context {
    /// That of the values which a rule makes for this one.
    pub fn next(self) -> Self {
        Self { generation: self.generation.saturating_add(1), feeds_a_step: self.feeds_a_step, ..Self::default() }
    }

    fn merged(self, other: Self) -> Self {
        let (older, newer) = if self.generation <= other.generation { (self, other) } else { (other, self) };
        Self {
            generation: older.generation,
            feeds_a_step: self.feeds_a_step || other.feeds_a_step,
            demand: if newer.generation == 0 { self.demand.max(other.demand) } else { older.demand },
            uses: self.uses.max(other.uses),
        }
    }
}

/// The e-class analysis, and what rules may know of the target.
#[derive(Clone, Debug, Default)]
pub(crate) struct Analyzer {
    pub device: DeviceSpec,
    /// The width of a packed panel; `None` where the target takes no layouts.
    pub panel_bytes: Option<usize>,
    /// The type of the left bytes of the target's dot product, if it has one of bytes.
    pub dot_bytes: Option<crate::ir::DType>,
    /// What is known of the values of each weight.
    pub weights: std::sync::Arc<[crate::ir::Values]>,
    /// Whether the nodes being added are those of the source program.
    pub importing: bool,
    /// The context of the nodes being added.
    pub context: Context,
    /// How many nodes were ever added, attributes aside.
    pub added: usize,
    /// How often a rule has built its right side.
    pub applied: usize,
    /// With explanations on: the ids that each application of a rule added, in order, and its name.
    pub made: Vec<(std::ops::Range<usize>, egg::Symbol)>,
    /// Whether there is any pinned buffer.
    pub has_pins: bool,
    /// Whether a rule has taken too many steps at a match.
    pub is_exhausted: bool,
    /// The first law that was broken.
    pub fault: Option<String>,
}

impl Analysis<Node> for Analyzer {
    type Data = Facts;

    fn make(graph: &mut Graph, node: &Node, _: Id) -> Facts {
        graph.analysis.added += usize::from(!matches!(node, Node::Attr(_)));
        let ty = node.infer(|child| &graph[child].data.ty).unwrap_or_else(|error| {
            graph.analysis.fault.get_or_insert(format!("it made an ill-typed node: {error}"));
            Type::Attr(Attr::Axis(0))
        });
        graph.analysis.has_pins |= ty.options().is_some_and(|opts| !opts.removable);
        Facts { context: graph.analysis.context, ..facts_of(graph, node, ty) }
    }

    fn remake(graph: &mut Graph, node: &Node, class: Id) -> Facts {
        // Bounds are not narrowed again, which around a cycle might never end.
        let Facts { ty, range, context, .. } = &graph[class].data;
        Facts { range: *range, context: *context, ..facts_of(graph, node, ty.clone()) }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        if ours.ty != theirs.ty {
            self.fault.get_or_insert(format!("it changes a type, equating {} with {}", ours.ty, theirs.ty));
            return DidMerge(false, false);
        }
        if let (Some(a), Some(b)) = (ours.constant, theirs.constant)
            && !agree(a, b)
        {
            self.fault.get_or_insert(format!("it equates the constants {a} and {b}"));
        }
        let merged = Facts {
            ty: ours.ty.clone(),
            constant: ours.constant.or(theirs.constant),
            dead: ours.dead | theirs.dead,
            is_static: ours.is_static || theirs.is_static,
            unpinned: ours.unpinned || theirs.unpinned,
            pinned: ours.pinned || theirs.pinned,
            spatial: ours.spatial.max(theirs.spatial),
            novelty: ours.novelty.min(theirs.novelty),
            range: ours.range.meet(theirs.range),
            formula: ours.formula.clone().or_else(|| theirs.formula.clone()),
            context: ours.context.merged(theirs.context),
        };
        if merged.pinned && merged.unpinned {
            self.fault.get_or_insert(BROKEN_PIN.into());
        }
        // No parent's facts follow a change in these two.
        let differs = |old: &Facts| Facts { range: old.range, context: old.context, ..merged.clone() } != *old;
        let changed = DidMerge(differs(ours), differs(&theirs));
        *ours = merged;
        changed
    }

    fn modify(graph: &mut Graph, class: Id) {
        let facts = &graph[class].data;
        if let (Some(value), Type::Tensor(ty), None) = (facts.constant, &facts.ty, &graph.analysis.fault) {
            let literal = graph.add(Node::Leaf(Op::Literal(value, ty.shape.clone()).into()));
            if literal != graph.find(class) {
                graph.union_trusted(class, literal, CONSTANT_FOLDING);
            }
        }
    }
}

/// What explanations call a merge with a literal.
pub(crate) const CONSTANT_FOLDING: &str = "constant folding";

pub(crate) const BROKEN_PIN: &str =
    "it breaks a pin, deriving a pinned load without a pinned buffer; keep `?opts`, or require `(removable ?opts)`";

fn agree(a: Scalar, b: Scalar) -> bool {
    let (x, y) = (a.to_f64(), b.to_f64());
    // Rules that round differently may also cancel or overflow differently.
    let near = (x - y).abs() <= CONSTANT_SLACK * x.abs().max(y.abs()).max(1.0) || !x.is_finite() || !y.is_finite();
    a == b || (a.dtype().is_float() && near)
}

/// The facts that one node of type `ty` gives its class.
fn facts_of(graph: &Graph, node: &Node, ty: Type) -> Facts {
    let operands: smallvec::SmallVec<[&Facts; 3]> = node.operands().iter().map(|&id| &graph[id].data).collect();
    let mut facts = derive(node.head(), node.op(|child| &graph[child].data.ty).as_ref(), &operands, ty);
    if graph.analysis.importing {
        facts.novelty = 0;
    }
    facts
}

/// The facts of a value of type `ty` that a node with this head, and this primitive if it is one, makes of `operands`.
pub(super) fn derive(head: Option<Head>, op: Option<&Op>, operands: &[&Facts], ty: Type) -> Facts {
    let held = ty.options().is_some_and(|opts| !opts.removable);
    let mut facts = Facts {
        constant: None,
        dead: 0,
        is_static: !held && operands.iter().all(|operand| operand.is_static),
        unpinned: !held && operands.iter().all(|operand| operand.unpinned),
        pinned: head == Some(Head::Load) && operands[0].ty.options().is_some_and(|opts| !opts.removable),
        spatial: operands.iter().map(|operand| operand.spatial).max().unwrap_or(0),
        novelty: operands.iter().fold(0, |sum, operand| sum.saturating_add(operand.novelty)),
        range: operands.first().map_or(Interval::all(DType::F64), |stored| stored.range),
        formula: None,
        context: Context::default(),
        ty,
    };
    if let (Some(op), Type::Tensor(ty)) = (op, &facts.ty) {
        let shapes: smallvec::SmallVec<[&[usize]; 3]> = operands.iter().map(|operand| operand.shape()).collect();
        let dead: smallvec::SmallVec<[AxisSet; 3]> = operands.iter().map(|operand| operand.dead).collect();
        facts.constant = constant(op, operands);
        facts.dead = match facts.constant {
            Some(_) => geometry::long_axes(&ty.shape),
            None => geometry::dead_axes(op, &shapes, &dead, &ty.shape),
        };
        facts.spatial = geometry::spatial_axes(op, &shapes, facts.spatial, &ty.shape);
        facts.is_static &= !matches!(op, Op::Input(..));
        facts.novelty = facts.novelty.saturating_add(u32::from(!op.is_leaf() && !matches!(op, Op::View(_))));
        let ranges: smallvec::SmallVec<[_; 3]> =
            operands.iter().filter_map(|operand| Some((&**operand.ty.tensor()?, operand.range))).collect();
        let is_square = matches!(operands, [a, b] if std::ptr::eq(*a, *b));
        facts.range = Interval::of(op, &ranges, is_square, ty);
        let formulas: smallvec::SmallVec<[_; 3]> =
            operands.iter().map(|operand| (operand.shape(), operand.formula.as_deref())).collect();
        facts.formula = Formula::of(op, &formulas, ty).map(Arc::new);
    }
    facts
}

/// The one value of `op`, where that follows exactly from its operands'. A gather or update has
/// none, because it must still fail on a bad index.
fn constant(op: &Op, operands: &[&Facts]) -> Option<Scalar> {
    let at = |number: usize| operands[number].constant.filter(|_| !operands[number].shape().contains(&0));
    match op {
        Op::Literal(value, _) => Some(*value),
        Op::Unary(op) => Some(scalar::unary(*op, at(0)?)),
        Op::Binary(op) => Some(scalar::binary(*op, at(0)?, at(1)?)),
        Op::Select => at(if at(0)?.bits() != 0 { 1 } else { 2 }),
        Op::Cast(to) => Some(at(0)?.cast(*to)),
        Op::View(_) | Op::Reduce(ReduceOp::Max | ReduceOp::Min, _) => at(0),
        Op::Pad(padding) => at(0).filter(|&value| value == padding.fill),
        Op::Concat(_) => at(0).filter(|&value| Some(value) == at(1)),
        _ => None,
    }
}

impl Facts {
    /// The shape of a tensor, or of the one that a buffer holds.
    pub fn shape(&self) -> &[usize] {
        self.ty.tensor().map_or(&[], |ty| &ty.shape)
    }
}

/// The attribute that `class` is, if it is one.
pub(crate) fn attr(graph: &Graph, class: Id) -> Option<&Attr> {
    graph[class].data.ty.attr()
}

/// The nodes of `class` with this head.
pub(crate) fn nodes_with(graph: &Graph, class: Id, head: Head) -> impl Iterator<Item = &Node> {
    graph[class].nodes.iter().filter(move |node| node.head() == Some(head))
}
