//! The primitives and their typing rules.
//!
//! Pointwise operands have equal shapes; broadcasting is a view. Integers wrap, and integer
//! division by zero gives zero. `max` and `min` keep a NaN.

use super::{DType, IndexMap, Scalar, TensorType, named_enum};
use crate::Result;
use crate::error::{bail, ensure};

named_enum! {
    /// A pointwise operator of one operand.
    UnaryOp {
        Neg = "neg",
        Abs = "abs",
        /// −1, 0 or 1; zeros and NaN stay.
        Sign = "sign",
        /// Logical on `bool`, bitwise on integers.
        Not = "not",
        Floor = "floor",
        Ceil = "ceil",
        /// Ties go to the even neighbour.
        Round = "round",
        Sqrt = "sqrt",
        Exp = "exp",
        Log = "log",
        Log1p = "log1p",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Asinh = "asinh",
        Acosh = "acosh",
        Atanh = "atanh",
        Erf = "erf",
        IsNan = "is-nan",
    }
}

named_enum! {
    /// A pointwise operator of two operands of one type.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers round towards zero.
        Div = "div",
        /// Has the sign of the dividend.
        Rem = "rem",
        /// On integers, a negative exponent gives the truncated real result, and 0 for base 0.
        Pow = "pow",
        Max = "max",
        Min = "min",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// A count that is negative, or at least the width, shifts every bit out.
        Shl = "shl",
        /// Arithmetic on signed integers. Counts as for `shl`.
        Shr = "shr",
        Eq = "eq",
        Lt = "lt",
        Le = "le",
    }
}

named_enum! {
    /// How a fold combines elements. On `bool`, `max` is *any* and `min` is *all*.
    ReduceOp {
        Sum = "sum",
        Prod = "prod",
        Max = "max",
        Min = "min",
    }
}

impl UnaryOp {
    /// The result's element type, if the operator takes `operand`.
    pub(crate) fn result(self, operand: DType) -> Option<DType> {
        match self {
            Self::Neg | Self::Abs | Self::Sign => (operand != DType::Bool).then_some(operand),
            Self::Not => (!operand.is_float()).then_some(operand),
            Self::IsNan => operand.is_float().then_some(DType::Bool),
            _ => operand.is_float().then_some(operand),
        }
    }
}

impl BinaryOp {
    /// The result's element type, if the operator takes two `operand`s.
    pub(crate) fn result(self, operand: DType) -> Option<DType> {
        match self {
            Self::Eq | Self::Lt | Self::Le => Some(DType::Bool),
            Self::Max | Self::Min => Some(operand),
            Self::And | Self::Or | Self::Xor => (!operand.is_float()).then_some(operand),
            Self::Shl | Self::Shr => operand.is_int().then_some(operand),
            _ => (operand != DType::Bool).then_some(operand),
        }
    }
}

impl ReduceOp {
    /// The operator that combines two elements.
    pub fn binary(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The fold of no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::from_int(dtype, 0),
            Self::Prod => Scalar::from_int(dtype, 1),
            Self::Max => Scalar::lowest(dtype),
            Self::Min => Scalar::highest(dtype),
        }
    }
}

/// Elements added before and after each axis, all of one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Padding {
    pub edges: Vec<(usize, usize)>,
    pub fill: Scalar,
}

/// A sum of products, as a label for each axis of the two operands.
///
/// Labels `0..rank` are the result's axes, and each is on at least one operand. Higher labels are
/// summed over, are on both, and are numbered in the left operand's order. No operand repeats a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Contraction {
    pub left: Vec<usize>,
    pub right: Vec<usize>,
    pub rank: usize,
}

impl Contraction {
    /// The contraction of operands labelled in any way, such as by an einsum's letters.
    pub fn new<L: PartialEq + Copy>(left: &[L], right: &[L], result: &[L]) -> Result<Self> {
        let distinct = |labels: &[L]| labels.iter().enumerate().all(|(at, label)| !labels[..at].contains(label));
        ensure!(distinct(left) && distinct(right) && distinct(result), "a contraction repeats a label on one tensor");
        ensure!(
            result.iter().all(|label| left.contains(label) || right.contains(label)),
            "a label of the contraction's result is on neither operand"
        );
        ensure!(
            left.iter().chain(right).all(|l| result.contains(l) || (left.contains(l) && right.contains(l))),
            "a label that a contraction sums over must be on both operands"
        );
        let all: Vec<L> = result.iter().chain(left.iter().filter(|label| !result.contains(label))).copied().collect();
        let number = |labels: &[L]| labels.iter().filter_map(|l| all.iter().position(|other| other == l)).collect();
        Ok(Self { left: number(left), right: number(right), rank: result.len() })
    }

    /// The extent of each label.
    pub fn extents(&self, left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
        let mismatch = || crate::Error::invalid(format!("cannot contract {left:?} with {right:?} as {self}"));
        if (left.len(), right.len()) != (self.left.len(), self.right.len()) {
            return Err(mismatch());
        }
        let mut extents = vec![None; self.left.iter().chain(&self.right).max().map_or(0, |last| last + 1)];
        for (&label, &extent) in self.left.iter().zip(left).chain(self.right.iter().zip(right)) {
            if *extents[label].get_or_insert(extent) != extent {
                return Err(mismatch());
            }
        }
        extents.into_iter().collect::<Option<_>>().ok_or_else(mismatch)
    }
}

/// In einsum notation.
impl std::fmt::Display for Contraction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letter = |&label: &usize| ('a'..='z').chain('A'..='Z').chain('α'..='ω').nth(label).unwrap_or('?');
        let word = |labels: &[usize]| labels.iter().map(letter).collect::<String>();
        write!(f, "{},{}->{}", word(&self.left), word(&self.right), word(&Vec::from_iter(0..self.rank)))
    }
}

/// A primitive, without its tensor operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Op {
    /// The input of the program, or of the region, with this number.
    Input(usize, TensorType),
    /// The weight of the program with this number.
    Weight(usize, TensorType),
    /// One value throughout a shape.
    Literal(Scalar, Vec<usize>),
    /// `0..n` as `i64`.
    Iota(usize),
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// Of a condition, the value where it holds, and the value where it does not.
    Select,
    Cast(DType),
    View(IndexMap),
    Pad(Padding),
    /// Two operands joined along an axis.
    Concat(usize),
    /// Of data and `i64` indices: the data's axis is replaced by the indices' axes. A negative index
    /// counts from the end; one out of bounds is an error.
    Gather(usize),
    /// Of a base, `i64` indices of rank 1, and values shaped like the gather of those indices: the
    /// base with the values written, or combined, in order.
    Update {
        axis: usize,
        combine: Option<ReduceOp>,
    },
    /// Folds the axes, which ascend, and drops them.
    Reduce(ReduceOp, Vec<usize>),
    /// The `i64` position of the first (or last) maximum (or minimum) along an axis, which is
    /// dropped. A NaN counts as the extreme.
    ArgReduce {
        max: bool,
        axis: usize,
        last: bool,
    },
    /// The inclusive running fold along an axis.
    Scan(ReduceOp, usize),
    Contract(Contraction),
    /// The operand, which must be stored for this use. Never in an e-graph, where it is a buffer.
    Pin,
}

impl Op {
    /// The name in text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(..) => "input",
            Self::Weight(..) => "weight",
            Self::Literal(..) => "literal",
            Self::Iota(_) => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::View(_) => "view",
            Self::Pad(_) => "pad",
            Self::Concat(_) => "concat",
            Self::Gather(_) => "gather",
            Self::Update { .. } => "update",
            Self::Reduce(..) => "reduce",
            Self::ArgReduce { .. } => "argreduce",
            Self::Scan(..) => "scan",
            Self::Contract(_) => "contract",
            Self::Pin => "pin",
        }
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Input(..) | Self::Weight(..) | Self::Literal(..) | Self::Iota(_))
    }

    pub fn is_pointwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast(_))
    }

    pub fn is_fold(&self) -> bool {
        matches!(self, Self::Reduce(..) | Self::ArgReduce { .. } | Self::Scan(..) | Self::Contract(_))
    }

    /// The result's type, or why the operands do not fit.
    pub fn infer(&self, args: &[&TensorType]) -> Result<TensorType> {
        let name = self.name();
        let refuse = |x: &TensorType| crate::Error::invalid(format!("`{name}` does not take {}", x.dtype));
        let has_axis = |x: &TensorType, axis: usize| {
            ensure!(axis < x.rank(), "`{name}`: {x} has no axis {axis}");
            Ok(())
        };
        let (dtype, shape) = match (self, args) {
            (Self::Input(_, ty) | Self::Weight(_, ty), []) => (ty.dtype, ty.shape.clone()),
            (Self::Literal(value, shape), []) => (value.dtype(), shape.clone()),
            (Self::Iota(n), []) => (DType::I64, vec![*n]),
            (Self::Unary(op), [x]) => (op.result(x.dtype).ok_or_else(|| refuse(x))?, x.shape.clone()),
            (Self::Binary(op), [a, b]) => {
                ensure!(a == b, "`{name}` needs operands of one type, not {a} and {b}");
                (op.result(a.dtype).ok_or_else(|| refuse(a))?, a.shape.clone())
            }
            (Self::Select, [condition, a, b]) => {
                let fits = a == b && condition.dtype == DType::Bool && condition.shape == a.shape;
                ensure!(fits, "`select` needs a bool and two values of one type, not {condition}, {a} and {b}");
                (a.dtype, a.shape.clone())
            }
            (Self::Cast(to), [x]) => (*to, x.shape.clone()),
            (Self::Pin, [x]) => (x.dtype, x.shape.clone()),
            (Self::View(map), [x]) => {
                map.check(&x.shape)?;
                (x.dtype, map.shape().to_vec())
            }
            (Self::Pad(Padding { edges, fill }), [x]) => {
                ensure!(edges.len() == x.rank(), "`pad` needs a pair of edges for each axis of {x}");
                ensure!(fill.dtype() == x.dtype, "cannot pad {x} with a {}", fill.dtype());
                let padded =
                    |(&n, &(before, after)): (&usize, &(usize, usize))| n.saturating_add(before).saturating_add(after);
                (x.dtype, x.shape.iter().zip(edges).map(padded).collect())
            }
            (Self::Concat(axis), [a, b]) => {
                has_axis(a, *axis)?;
                let fits = a.dtype == b.dtype
                    && a.rank() == b.rank()
                    && (0..a.rank()).all(|other| other == *axis || a.shape[other] == b.shape[other]);
                ensure!(fits, "cannot concatenate {a} and {b} along axis {axis}");
                let mut shape = a.shape.clone();
                shape[*axis] += b.shape[*axis];
                (a.dtype, shape)
            }
            (Self::Gather(axis), [data, indices]) => {
                has_axis(data, *axis)?;
                ensure!(indices.dtype == DType::I64, "`gather` needs i64 indices, not {indices}");
                ensure!(
                    data.shape[*axis] > 0 || indices.elements() == 0,
                    "cannot index the empty axis {axis} of {data}"
                );
                (data.dtype, [&data.shape[..*axis], &indices.shape, &data.shape[axis + 1..]].concat())
            }
            (Self::Update { axis, combine }, [base, indices, values]) => {
                ensure!(indices.rank() == 1, "`update` needs indices of rank 1, not {indices}");
                let wanted = Self::Gather(*axis).infer(&[base, indices])?;
                ensure!(wanted == **values, "updating {base} at {indices} needs values of {wanted}, not {values}");
                let dtype = combine.map_or(Some(base.dtype), |op| op.binary().result(base.dtype));
                (dtype.ok_or_else(|| refuse(base))?, base.shape.clone())
            }
            (Self::Reduce(op, axes), [x]) => {
                axes.iter().try_for_each(|&axis| has_axis(x, axis))?;
                ensure!(axes.is_sorted_by(|a, b| a < b), "`reduce` needs distinct ascending axes, not {axes:?}");
                let kept = (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape[axis]);
                (op.binary().result(x.dtype).ok_or_else(|| refuse(x))?, kept.collect())
            }
            (Self::ArgReduce { axis, .. }, [x]) => {
                has_axis(x, *axis)?;
                ensure!(x.shape[*axis] > 0, "axis {axis} of {x} is empty, so it has no extreme");
                (DType::I64, [&x.shape[..*axis], &x.shape[axis + 1..]].concat())
            }
            (Self::Scan(op, axis), [x]) => {
                has_axis(x, *axis)?;
                (op.binary().result(x.dtype).ok_or_else(|| refuse(x))?, x.shape.clone())
            }
            (Self::Contract(spec), [a, b]) => {
                ensure!(a.dtype == b.dtype, "cannot contract {a} with {b}");
                let dtype = BinaryOp::Mul.result(a.dtype).ok_or_else(|| refuse(a))?;
                (dtype, spec.extents(&a.shape, &b.shape)?[..spec.rank].to_vec())
            }
            _ => bail!(Invalid, "`{name}` does not take {} operands", args.len()),
        };
        TensorType::new(dtype, shape)
    }
}
