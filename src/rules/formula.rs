//! Tensors that follow from their own indices: integers made of `iota`, and masks that compare those.
//!
//! `Var::Loop(n)` stands for the position along axis `n`. Every formula is affine.

use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, Op, Scalar, Tensor, TensorType, UnaryOp, row_major};

/// No formula has larger values, so sums and products of two stay far from overflowing.
const MAX_MAGNITUDE: i64 = 1 << 30;
/// The most conditions of a mask.
const MAX_CONDITIONS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Formula {
    Integer(Index),
    /// The absolute value of an integer.
    Distance(Index),
    /// A `bool` that equals `inside` just where every condition is at least 0.
    Mask {
        conditions: Vec<Index>,
        inside: bool,
    },
}

impl Formula {
    /// The formula of `op`, whose result has type `ty`, if it has one.
    pub fn of(op: &Op, operands: &[(&[usize], Option<&Self>)], ty: &TensorType) -> Option<Self> {
        if ty.dtype.is_float() || ty.elements() == 0 {
            return None;
        }
        let at = |number: usize| operands[number].1;
        let found = match op {
            Op::Literal(value, _) if ty.dtype.is_int() => Self::Integer(i64::try_from(value.to_int()).ok()?.into()),
            Op::Iota(count) => Self::Integer(Index::var(Var::Loop(0), *count)),
            Op::View(map) => at(0)?.at(&map.coordinates(&Index::loops(0, map.shape()), operands[0].0)),
            Op::Cast(to) if to.is_int() && !matches!(at(0)?, Self::Mask { .. }) => at(0)?.clone(),
            Op::Unary(op) => at(0)?.unary(*op)?,
            Op::Binary(op) => at(0)?.binary(*op, at(1)?)?,
            _ => return None,
        };
        found.fits(ty.dtype).then_some(found)
    }

    /// The formula of known integers, as when an exporter has written a range out.
    pub fn of_data(tensor: &Tensor) -> Option<Self> {
        let (shape, dense) = (tensor.shape(), row_major(tensor.shape()));
        let small =
            |value: Scalar| i64::try_from(value.to_int()).ok().filter(|n| n.unsigned_abs() < MAX_MAGNITUDE as u64);
        if !tensor.dtype().is_int() || !(2..MAX_MAGNITUDE as usize).contains(&tensor.ty().elements()) {
            return None;
        }
        let first = small(tensor.at(0))?;
        let step =
            |axis: usize| if shape[axis] > 1 { Some(small(tensor.at(dense[axis] as usize))? - first) } else { Some(0) };
        let steps: Vec<i64> = (0..shape.len()).map(step).collect::<Option<_>>()?;
        for (position, value) in tensor.scalars().enumerate() {
            let along = |axis: usize| position as i64 / dense[axis] % shape[axis] as i64 * steps[axis];
            if small(value)? != first + (0..shape.len()).map(along).sum::<i64>() {
                return None;
            }
        }
        Some(Self::Integer(Index::flatten(&Index::loops(0, shape), &steps).offset(first)))
    }

    /// The formula with each axis at its one of `coordinates`.
    pub fn at(&self, coordinates: &[Index]) -> Self {
        let moved = |index: &Index| {
            index.substitute(&|var| {
                if let Var::Loop(axis) = var { coordinates.get(axis as usize).cloned() } else { None }
            })
        };
        match self {
            Self::Integer(index) => Self::Integer(moved(index)),
            Self::Distance(index) => Self::Distance(moved(index)),
            Self::Mask { conditions, inside } => {
                Self::Mask { conditions: conditions.iter().map(moved).collect(), inside: *inside }
            }
        }
    }

    /// What is at least 0 just where a mask has this value.
    pub fn conditions(&self, value: bool) -> Option<Vec<Index>> {
        match self {
            Self::Mask { conditions, inside } if *inside == value => Some(conditions.clone()),
            Self::Mask { conditions, .. } if conditions.len() == 1 => Some(vec![conditions[0].scaled(-1).offset(-1)]),
            _ => None,
        }
    }

    /// Whether it is affine and small, and no value of it wraps in `dtype`.
    fn fits(&self, dtype: DType) -> bool {
        let within = |index: &Index, (least, most): (i128, i128)| {
            let (low, high) = index.bounds();
            let limits = least.max((-MAX_MAGNITUDE).into())..=most.min(MAX_MAGNITUDE.into());
            index.is_affine() && limits.contains(&low.into()) && limits.contains(&high.into())
        };
        let most = dtype.int_range().1;
        match self {
            Self::Integer(index) => within(index, dtype.int_range()),
            Self::Distance(index) => within(index, (-most, most)),
            Self::Mask { conditions, .. } => {
                conditions.len() <= MAX_CONDITIONS && conditions.iter().all(|each| within(each, DType::I64.int_range()))
            }
        }
    }

    fn unary(&self, op: UnaryOp) -> Option<Self> {
        Some(match (op, self) {
            (UnaryOp::Neg, Self::Integer(index)) => Self::Integer(index.scaled(-1)),
            (UnaryOp::Abs, Self::Integer(index)) => Self::Distance(index.clone()),
            (UnaryOp::Not, Self::Mask { conditions, inside }) => {
                Self::Mask { conditions: conditions.clone(), inside: !inside }
            }
            _ => return None,
        })
    }

    fn binary(&self, op: BinaryOp, other: &Self) -> Option<Self> {
        use BinaryOp::*;
        let minus = |a: &Index, b: &Index| a.clone().plus(b, -1);
        let mask = |conditions: Vec<Index>, inside: bool| Self::Mask { conditions, inside };
        // Where `distance` is at most `limit`.
        let near = |distance: &Index, limit: Index| vec![minus(&limit, distance), limit.plus(distance, 1)];
        let strictly = i64::from(op == Lt);
        Some(match (op, self, other) {
            (Add, Self::Integer(a), Self::Integer(b)) => Self::Integer(a.clone().plus(b, 1)),
            (Sub, Self::Integer(a), Self::Integer(b)) => Self::Integer(minus(a, b)),
            (Mul, Self::Integer(a), Self::Integer(b)) => Self::Integer(match b.as_constant() {
                Some(factor) => a.scaled(factor),
                None => b.scaled(a.as_constant()?),
            }),
            (Eq, Self::Integer(a), Self::Integer(b)) => mask(vec![minus(a, b), minus(b, a)], true),
            (Lt | Le, Self::Integer(a), Self::Integer(b)) => mask(vec![minus(b, a).offset(-strictly)], true),
            (Lt | Le, Self::Distance(a), Self::Integer(b)) => mask(near(a, b.clone().offset(-strictly)), true),
            (Lt | Le, Self::Integer(a), Self::Distance(b)) => mask(near(b, a.clone().offset(strictly - 1)), false),
            (And | Or, ..) => mask([self.conditions(op == And)?, other.conditions(op == And)?].concat(), op == And),
            _ => return None,
        })
    }
}
