//! The attributes of operations, and the sorts that rules are checked by when they load.

use std::fmt;
use std::sync::Arc;

use crate::ir::{
    AddrSpace, AliasForm, BinaryOp, BufferizeOpts, Contraction, DType, IndexMap, Layout, Padding, ReduceOp, UnaryOp,
    named_enum,
};

named_enum! {
    /// The kind of thing that a term of a rule stands for.
    Sort {
        /// A value, computed where it is used.
        Tensor = "tensor",
        /// A value in memory.
        Buffer = "buffer",
        /// The result of a guard.
        Truth = "condition",
        /// An axis, a count, or an element.
        Number = "number",
        /// A shape, or several axes.
        List = "list of numbers",
        DType = "dtype",
        Unary = "unary operator",
        Binary = "binary operator",
        /// A [`ReduceOp`].
        Fold = "fold operator",
        /// What an `update` does with the old value.
        Combine = "way to combine",
        /// What an `argreduce` looks for.
        Extreme = "kind of extreme",
        /// The attribute of a `view`.
        Map = "map",
        Padding = "padding",
        /// The labels of a `contract`.
        Contraction = "contraction",
        /// The labels of two nested contractions.
        Product = "triple product",
        /// A [`BufferizeOpts`].
        Options = "set of buffer options",
        Layout = "layout",
        /// An [`AliasForm`].
        Form = "alias form",
    }
}

impl Sort {
    /// Whether a term of this sort is a class that rules can add to.
    pub(crate) fn is_class(self) -> bool {
        matches!(self, Self::Tensor | Self::Buffer)
    }

    /// The name, after "a" or "an".
    pub(crate) fn described(self) -> String {
        format!("{} {self}", if self == Self::Form { "an" } else { "a" })
    }

    /// The attributes of this sort that are written as one word.
    pub(crate) fn words(self) -> Vec<Attr> {
        let folds = ReduceOp::ALL.iter().copied();
        match self {
            Self::DType => DType::ALL.iter().copied().map(Attr::DType).collect(),
            Self::Unary => UnaryOp::ALL.iter().copied().map(Attr::Unary).collect(),
            Self::Binary => BinaryOp::ALL.iter().copied().map(Attr::Binary).collect(),
            Self::Fold => folds.map(Attr::Fold).collect(),
            Self::Combine => [None].into_iter().chain(folds.map(Some)).map(Attr::Combine).collect(),
            Self::Extreme => (0..4).map(|bits| Attr::Extreme { max: bits < 2, last: bits % 2 == 1 }).collect(),
            Self::Form => AliasForm::ALL.iter().copied().map(Attr::Form).collect(),
            _ => Vec::new(),
        }
    }
}

/// A child of a node that is neither a tensor nor a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Attr {
    Axis(usize),
    List(Arc<Vec<usize>>),
    DType(DType),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Fold(ReduceOp),
    Combine(Option<ReduceOp>),
    Extreme { max: bool, last: bool },
    Map(Arc<IndexMap>),
    Padding(Arc<Padding>),
    Contraction(Arc<Contraction>),
    Options(BufferizeOpts),
    Layout(Arc<Layout>),
    Form(AliasForm),
}

impl Attr {
    pub fn sort(&self) -> Sort {
        match self {
            Self::Axis(_) => Sort::Number,
            Self::List(_) => Sort::List,
            Self::DType(_) => Sort::DType,
            Self::Unary(_) => Sort::Unary,
            Self::Binary(_) => Sort::Binary,
            Self::Fold(_) => Sort::Fold,
            Self::Combine(_) => Sort::Combine,
            Self::Extreme { .. } => Sort::Extreme,
            Self::Map(_) => Sort::Map,
            Self::Padding(_) => Sort::Padding,
            Self::Contraction(_) => Sort::Contraction,
            Self::Options(_) => Sort::Options,
            Self::Layout(_) => Sort::Layout,
            Self::Form(_) => Sort::Form,
        }
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Axis(axis) => write!(f, "{axis}"),
            Self::List(numbers) => write!(f, "{numbers:?}"),
            Self::DType(dtype) => write!(f, "{dtype}"),
            Self::Unary(op) => write!(f, "{op}"),
            Self::Binary(op) => write!(f, "{op}"),
            Self::Fold(op) | Self::Combine(Some(op)) => write!(f, "{op}"),
            Self::Combine(None) => f.write_str("replace"),
            Self::Extreme { max, last } => {
                write!(f, "{}{}", if *last { "last-" } else { "" }, if *max { "max" } else { "min" })
            }
            Self::Map(map) => map.layers().iter().try_for_each(|layer| {
                write!(f, "{{shape {:?} strides {:?} offset {}}}", layer.shape, layer.strides, layer.offset)
            }),
            Self::Padding(padding) => write!(f, "{{edges {:?} fill {}}}", padding.edges, padding.fill),
            Self::Contraction(spec) => write!(f, "\"{spec}\""),
            Self::Options(opts) => f.write_str(match (opts.addrspace, opts.removable) {
                (AddrSpace::Global, true) => "global",
                (AddrSpace::Global, false) => "pinned",
                (AddrSpace::Local, true) => "local",
                (AddrSpace::Local, false) => "pinned local",
            }),
            Self::Layout(layout) => match (layout.panels, layout.encoding.storage) {
                (_, Some(storage)) => write!(f, "{{stored as {storage}}}"),
                (Some((axis, width)), _) => write!(f, "{{order {:?}, axis {axis} in panels of {width}}}", layout.order),
                (None, _) => write!(f, "{{order {:?}}}", layout.order),
            },
            Self::Form(form) => write!(f, "{form}"),
        }
    }
}
