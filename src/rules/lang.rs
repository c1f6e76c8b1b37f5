//! The IR as an egg language.
//!
//! Pattern variables bind only children, so an operation's attributes (its operator, axes, map or
//! options) are children too: leaves that the e-graph interns, and whose classes never merge.

use std::fmt;
use std::sync::Arc;

use egg::{Id, Language};

use super::attr::{Attr, Sort};
use crate::error::{bail, ensure};
use crate::ir::{AddrSpace, BufferizeOpts, Layout, Op, TensorType, named_enum};
use crate::{Error, Result};

named_enum! {
    /// What a node with children does.
    Head {
        Unary = "unary",
        Binary = "binary",
        Select = "select",
        Cast = "cast",
        View = "view",
        Pad = "pad",
        Concat = "concat",
        Gather = "gather",
        Update = "update",
        Reduce = "reduce",
        ArgReduce = "argreduce",
        Scan = "scan",
        Contract = "contract",
        Load = "load",
        Bufferize = "bufferize",
        Alias = "alias",
        Arrange = "arrange",
    }
}

impl Head {
    /// The sort of each child. Attributes come first.
    pub(crate) fn children(self) -> &'static [Sort] {
        use Sort::*;
        match self {
            Self::Unary => &[Unary, Tensor],
            Self::Binary => &[Binary, Tensor, Tensor],
            Self::Select => &[Tensor, Tensor, Tensor],
            Self::Cast => &[DType, Tensor],
            Self::View => &[Map, Tensor],
            Self::Pad => &[Padding, Tensor],
            Self::Concat | Self::Gather => &[Number, Tensor, Tensor],
            Self::Update => &[Number, Combine, Tensor, Tensor, Tensor],
            Self::Reduce => &[Fold, List, Tensor],
            Self::ArgReduce => &[Extreme, Number, Tensor],
            Self::Scan => &[Fold, Number, Tensor],
            Self::Contract => &[Contraction, Tensor, Tensor],
            Self::Load => &[Buffer],
            Self::Bufferize => &[Options, Tensor],
            Self::Alias => &[Form, Options, Tensor],
            Self::Arrange => &[Layout, Buffer],
        }
    }

    /// How many of the children are attributes.
    pub(crate) fn attributes(self) -> usize {
        self.children().iter().take_while(|sort| !sort.is_class()).count()
    }

    pub(crate) fn sort(self) -> Sort {
        if matches!(self, Self::Bufferize | Self::Alias | Self::Arrange) { Sort::Buffer } else { Sort::Tensor }
    }

    pub(crate) fn is_pointwise(self) -> bool {
        matches!(self, Self::Unary | Self::Binary | Self::Select | Self::Cast)
    }

    pub(crate) fn is_fold(self) -> bool {
        matches!(self, Self::Reduce | Self::ArgReduce | Self::Scan | Self::Contract)
    }

    /// The head and attributes of a primitive that is neither a leaf nor a pin.
    pub(crate) fn of(op: &Op) -> Option<(Self, Vec<Attr>)> {
        Some(match op {
            Op::Input(..) | Op::Weight(..) | Op::Literal(..) | Op::Iota(_) | Op::Pin => return None,
            Op::Unary(op) => (Self::Unary, vec![Attr::Unary(*op)]),
            Op::Binary(op) => (Self::Binary, vec![Attr::Binary(*op)]),
            Op::Select => (Self::Select, vec![]),
            Op::Cast(to) => (Self::Cast, vec![Attr::DType(*to)]),
            Op::View(map) => (Self::View, vec![Attr::Map(map.clone().into())]),
            Op::Pad(padding) => (Self::Pad, vec![Attr::Padding(padding.clone().into())]),
            Op::Concat(axis) => (Self::Concat, vec![Attr::Axis(*axis)]),
            Op::Gather(axis) => (Self::Gather, vec![Attr::Axis(*axis)]),
            Op::Update { axis, combine } => (Self::Update, vec![Attr::Axis(*axis), Attr::Combine(*combine)]),
            Op::Reduce(op, axes) => (Self::Reduce, vec![Attr::Fold(*op), Attr::List(axes.clone().into())]),
            &Op::ArgReduce { max, axis, last } => {
                (Self::ArgReduce, vec![Attr::Extreme { max, last }, Attr::Axis(axis)])
            }
            Op::Scan(op, axis) => (Self::Scan, vec![Attr::Fold(*op), Attr::Axis(*axis)]),
            Op::Contract(spec) => (Self::Contract, vec![Attr::Contraction(spec.clone().into())]),
        })
    }

    /// The primitive of a node with these children; `None` for storage.
    pub(crate) fn op(self, children: &[&Type]) -> Option<Op> {
        let attr = |at: usize| children.get(at).and_then(|child| child.attr());
        Some(match (self, attr(0), attr(1)) {
            (Self::Unary, Some(Attr::Unary(op)), _) => Op::Unary(*op),
            (Self::Binary, Some(Attr::Binary(op)), _) => Op::Binary(*op),
            (Self::Select, ..) => Op::Select,
            (Self::Cast, Some(Attr::DType(to)), _) => Op::Cast(*to),
            (Self::View, Some(Attr::Map(map)), _) => Op::View((**map).clone()),
            (Self::Pad, Some(Attr::Padding(padding)), _) => Op::Pad((**padding).clone()),
            (Self::Concat, Some(Attr::Axis(axis)), _) => Op::Concat(*axis),
            (Self::Gather, Some(Attr::Axis(axis)), _) => Op::Gather(*axis),
            (Self::Update, Some(&Attr::Axis(axis)), Some(&Attr::Combine(combine))) => Op::Update { axis, combine },
            (Self::Reduce, Some(Attr::Fold(op)), Some(Attr::List(axes))) => Op::Reduce(*op, axes.to_vec()),
            (Self::ArgReduce, Some(&Attr::Extreme { max, last }), Some(&Attr::Axis(axis))) => {
                Op::ArgReduce { max, axis, last }
            }
            (Self::Scan, Some(Attr::Fold(op)), Some(Attr::Axis(axis))) => Op::Scan(*op, *axis),
            (Self::Contract, Some(Attr::Contraction(spec)), _) => Op::Contract((**spec).clone()),
            _ => return None,
        })
    }

    /// The type of a node with these children, or why they do not fit.
    pub(crate) fn infer(self, children: &[&Type]) -> Result<Type> {
        match (self, children) {
            (Self::Load, [Type::Buffer(ty, ..)]) => Ok(Type::Tensor(ty.clone())),
            (Self::Bufferize | Self::Alias, [.., Type::Attr(Attr::Options(opts)), Type::Tensor(ty)]) => {
                Ok(Type::Buffer(ty.clone(), opts.clone(), None))
            }
            (Self::Arrange, [Type::Attr(Attr::Layout(layout)), Type::Buffer(ty, opts, arranged)]) => {
                ensure!(arranged.is_none(), "a layout does not apply to a buffer that has one");
                ensure!(opts.addrspace == AddrSpace::Global, "a layout does not apply to a local buffer");
                ensure!(layout.order.len() == ty.rank(), "a layout of rank {} does not fit {ty}", layout.order.len());
                Ok(Type::Buffer(ty.clone(), opts.clone(), Some(layout.clone())))
            }
            _ => {
                let Some(op) = self.op(children) else { bail!(Invalid, "`{self}` does not take these operands") };
                let operands = children.iter().filter_map(|child| child.tensor());
                let ty = op.infer(&operands.clone().map(|ty| &**ty).collect::<smallvec::SmallVec<[_; 3]>>())?;
                // The builder widens these, so no later stage has to accumulate in `f16`.
                ensure!(!(self.is_fold() && ty.dtype.is_half()), "`{self}` does not take {}", ty.dtype);
                Ok(Type::Tensor(
                    operands.into_iter().find(|other| ***other == ty).map_or_else(|| ty.into(), Arc::clone),
                ))
            }
        }
    }
}

/// What all the nodes of a class have in common. Classes of different types never merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Attr(Attr),
    Tensor(Arc<TensorType>),
    Buffer(Arc<TensorType>, BufferizeOpts, Option<Arc<Layout>>),
}

impl Type {
    pub fn attr(&self) -> Option<&Attr> {
        if let Self::Attr(attr) = self { Some(attr) } else { None }
    }

    /// The type of the tensor, or of the one that the buffer holds.
    pub fn tensor(&self) -> Option<&Arc<TensorType>> {
        if let Self::Tensor(ty) | Self::Buffer(ty, ..) = self { Some(ty) } else { None }
    }

    pub fn options(&self) -> Option<&BufferizeOpts> {
        if let Self::Buffer(_, opts, _) = self { Some(opts) } else { None }
    }

    pub fn sort(&self) -> Sort {
        match self {
            Self::Attr(attr) => attr.sort(),
            Self::Tensor(_) => Sort::Tensor,
            Self::Buffer(..) => Sort::Buffer,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attr(attr) => write!(f, "{attr}"),
            Self::Tensor(ty) => write!(f, "{ty}"),
            Self::Buffer(ty, opts, layout) => {
                write!(f, "a {} buffer of {ty}", Attr::Options(opts.clone()))?;
                layout.iter().try_for_each(|layout| write!(f, " in {}", Attr::Layout(layout.clone())))
            }
        }
    }
}

/// The most children of a node.
const MAX_CHILDREN: usize = 5;

/// An e-node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Node {
    Attr(Attr),
    /// An input, weight, literal or iota.
    Leaf(Arc<Op>),
    /// Places past the head's children hold id 0.
    Apply(Head, [Id; MAX_CHILDREN]),
}

impl Node {
    pub fn new(head: Head, children: impl IntoIterator<Item = Id>) -> Self {
        let mut ids = [Id::from(0); MAX_CHILDREN];
        ids.iter_mut().zip(children).for_each(|(place, child)| *place = child);
        Self::Apply(head, ids)
    }

    pub fn head(&self) -> Option<Head> {
        if let Self::Apply(head, _) = self { Some(*head) } else { None }
    }

    /// The children that are tensors or buffers.
    pub fn operands(&self) -> &[Id] {
        &self.children()[self.head().map_or(0, Head::attributes)..]
    }

    /// The node's type, given that of each child.
    pub fn infer<'a>(&self, type_of: impl Fn(Id) -> &'a Type) -> Result<Type, Error> {
        match self {
            Self::Attr(attr) => Ok(Type::Attr(attr.clone())),
            Self::Leaf(op) => Ok(Type::Tensor(op.infer(&[])?.into())),
            Self::Apply(head, _) => head.infer(&self.child_types(type_of)),
        }
    }

    /// The primitive that the node is, given the type of each child; `None` for attributes and storage.
    pub fn op<'a>(&self, type_of: impl Fn(Id) -> &'a Type) -> Option<Op> {
        match self {
            Self::Attr(_) => None,
            Self::Leaf(op) => Some((**op).clone()),
            Self::Apply(head, _) => head.op(&self.child_types(type_of)),
        }
    }

    fn child_types<'a>(&self, type_of: impl Fn(Id) -> &'a Type) -> smallvec::SmallVec<[&'a Type; MAX_CHILDREN]> {
        self.children().iter().map(|&child| type_of(child)).collect()
    }
}

impl Language for Node {
    type Discriminant = Option<Head>;

    fn discriminant(&self) -> Option<Head> {
        self.head()
    }

    fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Apply(head, _), Self::Apply(other, _)) => head == other,
            _ => self == other,
        }
    }

    fn children(&self) -> &[Id] {
        if let Self::Apply(head, ids) = self { &ids[..head.children().len()] } else { &[] }
    }

    fn children_mut(&mut self) -> &mut [Id] {
        if let Self::Apply(head, ids) = self { &mut ids[..head.children().len()] } else { &mut [] }
    }
}

/// The node without its children.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attr(attr) => write!(f, "{attr}"),
            Self::Apply(head, _) => write!(f, "{head}"),
            Self::Leaf(op) => match &**op {
                Op::Input(number, _) | Op::Weight(number, _) | Op::Iota(number) => write!(f, "{}{number}", op.name()),
                Op::Literal(value, _) => write!(f, "{value}"),
                _ => f.write_str(op.name()),
            },
        }
    }
}
