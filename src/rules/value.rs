//! The values that guards and functions take and give.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use egg::Id;

use super::analysis::{Context, Facts, Graph};
use super::attr::Attr;
use super::build::Made;
use super::functions::Product;
use crate::ir::index::Index;
use crate::ir::{
    BinaryOp, BufferizeOpts, Contraction, DType, IndexMap, Layout, Padding, ReduceOp, Scalar, TensorType, UnaryOp,
};

/// A number of no particular dtype.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "true" => Some(Self::Int(1)),
            "false" => Some(Self::Int(0)),
            "-0" => Some(Self::Float(-0.0)),
            _ => text.parse().map(Self::Int).ok().or_else(|| text.parse().map(Self::Float).ok()),
        }
    }

    pub fn of(value: Scalar) -> Self {
        if value.dtype().is_float() { Self::Float(value.to_f64()) } else { Self::Int(value.to_int()) }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn to_int(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The number rounded to a float type, or as an integer of a type that has it.
    pub fn to_scalar(self, dtype: DType) -> Option<Scalar> {
        if dtype.is_float() {
            return Some(Scalar::from_f64(dtype, self.to_f64()));
        }
        let (least, most) = dtype.int_range();
        self.to_int().filter(|value| (least..=most).contains(value)).map(|value| Scalar::from_int(dtype, value))
    }

    /// Whether `value` is this number. The zeros of a float type differ, and its NaNs do not.
    pub fn is(self, value: Scalar) -> bool {
        self.to_scalar(value.dtype()) == Some(value) || (self.to_f64().is_nan() && value.to_f64().is_nan())
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.compare(*other) == Some(Ordering::Equal)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{}", Scalar::from_f64(DType::F64, *value)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Val {
    /// A tensor or a buffer.
    Class(Id),
    /// A tensor or a buffer that need not be in the e-graph yet.
    Made(Arc<Made>),
    Truth(bool),
    Number(Number),
    /// A number that depends on positions along axes.
    Index(Arc<Index>),
    /// A list that no attribute can be, since some item is negative, a fraction or an index.
    List(Arc<[Val]>),
    Product(Arc<Product>),
    /// Never an axis, which is a number.
    Attr(Attr),
}

impl Val {
    /// What a variable bound to `class` stands for.
    pub fn of_class(graph: &Graph, class: Id) -> Self {
        graph[class].data.ty.attr().map_or_else(|| Self::Class(graph.find(class)), |attr| attr.clone().into())
    }

    /// The list of these numbers.
    pub fn of_items(items: Vec<Self>) -> Self {
        let count = |item: &Self| match item {
            Self::Number(number) if number.to_f64().is_sign_positive() => usize::try_from(number.to_int()?).ok(),
            _ => None,
        };
        match items.iter().map(count).collect::<Option<Vec<usize>>>() {
            Some(counts) => Self::Attr(Attr::List(counts.into())),
            None => Self::List(items.into()),
        }
    }

    /// How many items it has, if it is a list.
    pub fn length(&self) -> Option<usize> {
        if let Self::List(items) = self { Some(items.len()) } else { self.list().map(<[usize]>::len) }
    }

    pub fn item(&self, at: usize) -> Option<Self> {
        if let Self::List(items) = self {
            items.get(at).cloned()
        } else {
            Some(Attr::Axis(*self.list()?.get(at)?).into())
        }
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        (0..self.length()?).map(|at| self.item(at)).collect()
    }

    /// Adds the items of a list, or else the value itself.
    pub fn append_to(self, items: &mut Vec<Self>) {
        match self.length() {
            Some(length) => items.extend((0..length).filter_map(|at| self.item(at))),
            None => items.push(self),
        }
    }

    /// The class of a tensor or a buffer, if the e-graph has it.
    pub fn class(&self, graph: &Graph) -> Option<Id> {
        match self {
            Self::Class(class) => Some(*class),
            Self::Made(made) => made.class(graph),
            _ => None,
        }
    }

    pub fn facts<'a>(&'a self, graph: &'a Graph) -> Option<&'a Facts> {
        match self {
            Self::Class(class) => Some(&graph[*class].data),
            Self::Made(made) => Some(made.facts(graph)),
            _ => None,
        }
    }

    /// Whether two values of one sort are known to be equal.
    pub fn same(&self, other: &Self, graph: &Graph) -> bool {
        self == other || self.class(graph).is_some_and(|class| Some(class) == other.class(graph))
    }

    /// A list of whole numbers, none negative.
    pub fn list(&self) -> Option<&[usize]> {
        if let Self::Attr(Attr::List(numbers)) = self { Some(numbers) } else { None }
    }

    /// The value as the child of a node, if it can be one.
    pub fn to_attr(&self) -> Option<Attr> {
        match self {
            Self::Attr(attr) => Some(attr.clone()),
            Self::Number(number) => Some(Attr::Axis(number.to_int()?.try_into().ok()?)),
            _ => None,
        }
    }
}

impl From<Attr> for Val {
    fn from(attr: Attr) -> Self {
        if let Attr::Axis(axis) = attr { Self::Number(Number::Int(axis as i128)) } else { Self::Attr(attr) }
    }
}

/// What a function gives a rule. Make one with `into` from a number, a `bool`, a `Vec<usize>`, a
/// [`DType`], an operator or [`BufferizeOpts`].
#[derive(Clone, Debug)]
pub struct Computed(pub(crate) Val);

macro_rules! computed_from {
    ($($value:ident: $ty:ty => $val:expr,)*) => {
        $(impl From<$ty> for Computed {
            fn from($value: $ty) -> Self {
                Self($val.into())
            }
        })*
    };
}

computed_from! {
    holds: bool => Val::Truth(holds),
    number: Number => Val::Number(number),
    number: f64 => Val::Number(Number::Float(number)),
    number: i64 => Val::Number(Number::Int(number.into())),
    number: usize => Val::Number(Number::Int(number as i128)),
    number: Scalar => Val::Number(Number::of(number)),
    numbers: Vec<usize> => Attr::List(numbers.into()),
    dtype: DType => Attr::DType(dtype),
    op: UnaryOp => Attr::Unary(op),
    op: BinaryOp => Attr::Binary(op),
    op: ReduceOp => Attr::Fold(op),
    opts: BufferizeOpts => Attr::Options(opts),
    map: IndexMap => Attr::Map(map.into()),
    padding: Padding => Attr::Padding(padding.into()),
    spec: Contraction => Attr::Contraction(spec.into()),
    layout: Layout => Attr::Layout(layout.into()),
    product: Product => Val::Product(product.into()),
    val: Val => val,
}

/// The arguments of a guard or function. Each accessor takes an argument's position, and gives
/// `None` where the argument is of another sort.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) values: &'a [Val],
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values).finish()
    }
}

macro_rules! attribute_accessors {
    ($($(#[$doc:meta])* $vis:vis $name:ident: $variant:ident($value:ident) -> $ty:ty = $get:expr;)*) => {
        $($(#[$doc])* $vis fn $name(&self, at: usize) -> Option<$ty> {
            if let Val::Attr(Attr::$variant($value)) = self.values.get(at)? { Some($get) } else { None }
        })*
    };
}

impl<'a> Args<'a> {
    /// The type of a tensor, or of the one that a buffer holds.
    pub fn ty(&self, at: usize) -> Option<&'a TensorType> {
        let ty = if let Val::Made(made) = self.values.get(at)? { &made.ty } else { &self.facts(at)?.ty };
        ty.tensor().map(|ty| &**ty)
    }

    /// A tensor's one value, if it is known to have the same throughout.
    pub fn constant(&self, at: usize) -> Option<Scalar> {
        self.facts(at)?.constant
    }

    /// A number, such as an axis.
    pub fn number(&self, at: usize) -> Option<f64> {
        self.exact_number(at).map(Number::to_f64)
    }

    attribute_accessors! {
        /// A shape, or several axes.
        pub list: List(numbers) -> &'a [usize] = numbers;
        /// A dtype.
        pub dtype: DType(dtype) -> DType = *dtype;
        /// A unary operator.
        pub unary: Unary(op) -> UnaryOp = *op;
        /// A binary operator.
        pub binary: Binary(op) -> BinaryOp = *op;
        /// A fold operator.
        pub fold: Fold(op) -> ReduceOp = *op;
        /// Buffer options.
        pub options: Options(opts) -> &'a BufferizeOpts = opts;
        pub(crate) map: Map(map) -> &'a IndexMap = map;
        pub(crate) padding: Padding(padding) -> &'a Padding = padding;
        pub(crate) contraction: Contraction(spec) -> &'a Contraction = spec;
    }

    pub(crate) fn class(&self, at: usize) -> Option<Id> {
        self.values.get(at)?.class(self.graph)
    }

    pub(crate) fn facts(&self, at: usize) -> Option<&'a Facts> {
        self.values.get(at)?.facts(self.graph)
    }

    pub(crate) fn context(&self, at: usize) -> Option<Context> {
        Some(self.graph[self.class(at)?].data.context)
    }

    pub(crate) fn shape(&self, at: usize) -> Option<&'a [usize]> {
        Some(&self.ty(at)?.shape)
    }

    pub(crate) fn exact_number(&self, at: usize) -> Option<Number> {
        if let Val::Number(number) = self.values.get(at)? { Some(*number) } else { None }
    }

    pub(crate) fn index(&self, at: usize) -> Option<usize> {
        self.exact_number(at)?.to_int()?.try_into().ok()
    }
}
