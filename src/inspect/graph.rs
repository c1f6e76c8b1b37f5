//! A program's operations, and the classes of its e-graphs.

use super::Index;
use crate::ir::{Control, NodeKind, Op, SizedOp, index};
use crate::saturate::{self, Space};
use crate::select::Prepared;
use crate::{BinaryOp, DType, Program, ReduceOp, Saturated, Scalar, Tensor, TensorType, UnaryOp, Value};

/// A primitive, without its operands. `docs/program-format.md` says what each means.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum Operation {
    /// The input with this number: of the program or, in an e-graph, of its region.
    Input(usize),
    /// The entry with this number in [`Program::weights`].
    Weight(usize),
    /// One value throughout.
    Literal(Scalar),
    /// `0..n` as `i64`.
    Iota,
    /// Pointwise, of one operand.
    Unary(UnaryOp),
    /// Pointwise, of two.
    Binary(BinaryOp),
    /// Of a condition, the value where it holds, and the value where it does not.
    Select,
    /// To this type.
    Cast(DType),
    /// The operand `at` these coordinates, in which `Var::Loop(axis)` is a coordinate of the result.
    #[non_exhaustive]
    View { at: Vec<Index> },
    /// A view whose shape follows ranged dimensions. [`Program::with_dims`] makes it a plain one.
    RangedView,
    /// The length of an axis that follows ranged dimensions, as an `i64`.
    RangedSize,
    /// With `fill` before and after each axis, as much as its `edges` say.
    #[non_exhaustive]
    Pad { edges: Vec<(usize, usize)>, fill: Scalar },
    /// Two operands, joined along an `axis`.
    #[non_exhaustive]
    Concat { axis: usize },
    /// Of data and indices along an `axis` of it.
    #[non_exhaustive]
    Gather { axis: usize },
    /// Of a base, indices along an `axis`, and values, which replace the base's or `combine` with them.
    #[non_exhaustive]
    Update { axis: usize, combine: Option<ReduceOp> },
    /// Folds the `axes` by `op`, and drops them.
    #[non_exhaustive]
    Reduce { op: ReduceOp, axes: Vec<usize> },
    /// The first or `last` position along an `axis` of the greatest (`max`) or least value.
    #[non_exhaustive]
    ArgReduce { max: bool, axis: usize, last: bool },
    /// The running fold by `op` along an `axis`.
    #[non_exhaustive]
    Scan { op: ReduceOp, axis: usize },
    /// A sum of products, as a label for each axis of the `left` and the `right` operand. The result's axes have
    /// the lowest labels, in order, and the others are summed over.
    #[non_exhaustive]
    Contract { left: Vec<usize>, right: Vec<usize> },
    /// The operand, which must be stored.
    Pin,
    /// Gives the values of `yes` if the `condition` holds, and else those of `no`.
    #[non_exhaustive]
    If { condition: Value, yes: Vec<Value>, no: Vec<Value> },
    /// The carried values start as `initial`. The body sees them as `current`, and the trips so far as `counter`, and
    /// gives the `next`. It runs for at most `count` trips, while the carried value numbered `condition` holds.
    #[non_exhaustive]
    Loop {
        count: Option<Value>,
        condition: Option<usize>,
        counter: Value,
        initial: Vec<Value>,
        current: Vec<Value>,
        next: Vec<Value>,
    },
    /// A loop's counter or carried value, as its body sees it.
    Carried,
    /// The result with this number of the `if` or the `loop` that is its operand.
    Result(usize),
}

/// One operation of a [`Program`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub value: Value,
    /// What the source calls that.
    pub name: Option<String>,
    /// Its type. A ranged axis has its greatest length.
    pub ty: TensorType,
    /// What it does.
    pub operation: Operation,
    /// The values of earlier nodes.
    pub operands: Vec<Value>,
    /// A number that the nodes of one branch or loop body share; 0 outside them all.
    pub scope: usize,
}

/// All that the rules found for one straight-line region of a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EGraph {
    /// Their positions are their numbers.
    pub classes: Vec<Class>,
    /// The class of each value that leaves the region.
    pub outputs: Vec<usize>,
}

/// Equal tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Class {
    /// Their type.
    pub ty: TensorType,
    /// The ways to compute them. These may form cycles.
    pub nodes: Vec<ENode>,
    /// For each global buffer that they can be loaded from, the class that fills it: this one, unless a pin keeps
    /// the two apart.
    pub loads: Vec<usize>,
    /// Whether a kernel may keep them in a local.
    pub may_be_local: bool,
    /// The values of the program that they are.
    pub values: Vec<Value>,
}

/// One way to compute a [`Class`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ENode {
    /// What it does.
    pub operation: Operation,
    /// Classes, by number.
    pub operands: Vec<usize>,
}

impl Operation {
    /// Its name in text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "input",
            Self::Weight(_) => "weight",
            Self::Literal(_) => "literal",
            Self::Iota => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::View { .. } | Self::RangedView => "view",
            Self::RangedSize => "size",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } => "concat",
            Self::Gather { .. } => "gather",
            Self::Update { .. } => "update",
            Self::Reduce { .. } => "reduce",
            Self::ArgReduce { .. } => "argreduce",
            Self::Scan { .. } => "scan",
            Self::Contract { .. } => "contract",
            Self::Pin => "pin",
            Self::If { .. } => "if",
            Self::Loop { .. } => "loop",
            Self::Carried => "carried",
            Self::Result(_) => "result",
        }
    }

    /// `source` is the shape of the first operand, if there is one.
    fn of(op: &Op, source: &[usize]) -> Self {
        match op.clone() {
            Op::Input(number, _) => Self::Input(number),
            Op::Weight(number, _) => Self::Weight(number),
            Op::Literal(value, _) => Self::Literal(value),
            Op::Iota(_) => Self::Iota,
            Op::Unary(op) => Self::Unary(op),
            Op::Binary(op) => Self::Binary(op),
            Op::Select => Self::Select,
            Op::Cast(to) => Self::Cast(to),
            Op::View(map) if map.shape().contains(&0) => Self::View { at: vec![Index(0.into()); source.len()] },
            Op::View(map) => {
                Self::View { at: Index::all(&map.coordinates(&index::Index::loops(0, map.shape()), source)) }
            }
            Op::Pad(padding) => Self::Pad { edges: padding.edges, fill: padding.fill },
            Op::Concat(axis) => Self::Concat { axis },
            Op::Gather(axis) => Self::Gather { axis },
            Op::Update { axis, combine } => Self::Update { axis, combine },
            Op::Reduce(op, axes) => Self::Reduce { op, axes },
            Op::ArgReduce { max, axis, last } => Self::ArgReduce { max, axis, last },
            Op::Scan(op, axis) => Self::Scan { op, axis },
            Op::Contract(labels) => Self::Contract { left: labels.left, right: labels.right },
            Op::Pin => Self::Pin,
        }
    }

    fn of_control(control: &Control) -> Self {
        match control.clone() {
            Control::If { condition, branches: [(_, yes), (_, no)] } => Self::If { condition, yes, no },
            Control::Loop { count, condition, counter, initial, params, next, .. } => {
                Self::Loop { count, condition, counter, initial, current: params, next }
            }
        }
    }
}

impl Program {
    /// Its operations, each after its operands. The nodes of a branch or a body come before their `if` or `loop`.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node> {
        self.nodes.iter().enumerate().map(|(number, node)| {
            let source = node.args.first().map_or(&[][..], |&first| &self.node(first).ty.shape);
            let operation = match &node.kind {
                NodeKind::Op(op) => Operation::of(op, source),
                NodeKind::Sized(SizedOp::Number(_)) => Operation::RangedSize,
                NodeKind::Sized(SizedOp::Iota) => Operation::Iota,
                NodeKind::Sized(_) => Operation::RangedView,
                NodeKind::Param => Operation::Carried,
                NodeKind::Control(control) => Operation::of_control(&self.controls[*control]),
                NodeKind::Result(result) => Operation::Result(*result),
            };
            let (value, operands) = (Value(number as u32), node.args.clone());
            let name = self.names.get(&value).cloned();
            Node { value, name, ty: node.ty.clone(), operation, operands, scope: node.scope }
        })
    }

    /// Its constant tensors.
    pub fn weights(&self) -> &[Tensor] {
        &self.weights
    }

    /// The value of each of its [outputs](Self::outputs).
    pub fn output_values(&self) -> impl ExactSizeIterator<Item = Value> {
        self.outputs.iter().map(|&(_, value)| value)
    }
}

impl Saturated {
    /// The e-graph of each region, in the order of the source.
    pub fn egraphs(&self) -> impl ExactSizeIterator<Item = EGraph> {
        self.regions.iter().map(EGraph::of)
    }
}

impl EGraph {
    fn of(region: &Prepared) -> Self {
        let Space { classes, buffers, .. } = &region.space;
        let node = |recipe: &saturate::Recipe| ENode {
            operation: Operation::of(&recipe.op, recipe.args.first().map_or(&[], |first| &classes[first.0].ty.shape)),
            operands: recipe.args.iter().map(|class| class.0).collect(),
        };
        let class = |(number, class): (usize, &saturate::Class)| Class {
            ty: class.ty.clone(),
            nodes: class.recipes.iter().map(node).collect(),
            loads: class.loads.iter().map(|stored| buffers[stored.0].value.0).collect(),
            may_be_local: class.local,
            values: region.values(saturate::ClassId(number)).to_vec(),
        };
        let outputs = region.outputs.iter().map(|stored| buffers[stored.0].value.0).collect();
        Self { classes: classes.iter().enumerate().map(class).collect(), outputs }
    }
}
