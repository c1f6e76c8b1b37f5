//! Bounds on a tensor's elements, and what each operation does to them.
//!
//! An interval holds every element that is not NaN, as the reference engine computes it. Those of
//! folds and of the math functions have some slack, since compiled code rounds those differently.

use crate::eval::scalar;
use crate::ir::{BinaryOp, DType, Op, ReduceOp, Scalar, Tensor, TensorType, UnaryOp};

/// The relative slack of a float fold or a math function.
const SLACK: f64 = 1.0 / 1024.0;
/// Below this, `f64` arithmetic on integers is exact. Beyond it only a type's own limits are trusted.
const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
const INFINITY: f64 = f64::INFINITY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub least: f64,
    pub greatest: f64,
    /// Whether an element may be NaN.
    pub nan: bool,
}

impl Interval {
    const ANY_FLOAT: Self = Self { least: -INFINITY, greatest: INFINITY, nan: true };

    pub fn new(least: f64, greatest: f64) -> Self {
        Self { least, greatest, nan: false }
    }

    /// Every value of a type.
    pub fn all(dtype: DType) -> Self {
        if dtype.is_float() {
            return Self::ANY_FLOAT;
        }
        let (least, greatest) = dtype.int_range();
        Self::new(least as f64, greatest as f64)
    }

    pub fn point(value: Scalar) -> Self {
        Self::around([value.to_f64()]).within(value.dtype())
    }

    /// The bounds of known data.
    pub fn of_data(tensor: &Tensor) -> Self {
        if tensor.dtype() != DType::F32 {
            return Self::around(tensor.scalars().map(Scalar::to_f64)).within(tensor.dtype());
        }
        // Weights run to gigabytes. This mapping orders floats as integers, whose extremes vectorize.
        let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
        let (mut least, mut greatest) = (i32::MAX, i32::MIN);
        for bytes in tensor.bytes().as_chunks().0 {
            let key = ordered(i32::from_le_bytes(*bytes));
            (least, greatest) = (least.min(key), greatest.max(key));
        }
        let ends = [least, greatest].map(|key| f64::from(f32::from_bits(ordered(key) as u32)));
        if ends.iter().any(|end| end.is_nan()) { Self::ANY_FLOAT } else { Self::new(ends[0], ends[1]) }
    }

    /// The least interval that holds all of `values`.
    fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let mut found = Self::new(INFINITY, -INFINITY);
        for value in values {
            found = Self {
                least: found.least.min(value),
                greatest: found.greatest.max(value),
                nan: found.nan || value.is_nan(),
            };
        }
        if found.least > found.greatest { Self::ANY_FLOAT } else { found }
    }

    pub fn is_finite(self) -> bool {
        !self.nan && !self.has_infinity()
    }

    pub fn contains(self, value: f64) -> bool {
        if value.is_nan() { self.nan } else { self.least <= value && value <= self.greatest }
    }

    /// What holds of a value that is in both. Recipes that round differently may leave nothing, and then `self` stays.
    pub fn meet(self, other: Self) -> Self {
        let (least, greatest) = (self.least.max(other.least), self.greatest.min(other.greatest));
        if least > greatest { self } else { Self { least, greatest, nan: self.nan && other.nan } }
    }

    fn join(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest), nan: self.nan }
            .or_nan(other.nan)
    }

    fn or_nan(self, nan: bool) -> Self {
        Self { nan: self.nan || nan, ..self }
    }

    fn has_infinity(self) -> bool {
        self.least.is_infinite() || self.greatest.is_infinite()
    }

    fn magnitudes(self) -> Self {
        let nearest = if self.contains(0.0) { 0.0 } else { self.least.abs().min(self.greatest.abs()) };
        Self { least: nearest, greatest: self.least.abs().max(self.greatest.abs()), nan: self.nan }
    }

    fn with_slack(self) -> Self {
        let outward = |end: f64, sign: f64| if end.is_finite() { end + sign * SLACK * end.abs() } else { end };
        Self { least: outward(self.least, -1.0), greatest: outward(self.greatest, 1.0), nan: self.nan }
    }

    /// The bounds of results that are rounded to `dtype`, or that wrap in it.
    fn within(self, dtype: DType) -> Self {
        if dtype.is_float() {
            let rounded = |end: f64| Scalar::from_f64(dtype, end).to_f64();
            return Self { least: rounded(self.least), greatest: rounded(self.greatest), nan: self.nan };
        }
        let all = Self::all(dtype);
        let fits = |end: f64| all.contains(end) && end.abs() < EXACT_INTEGERS;
        if fits(self.least) && fits(self.greatest) { Self::new(self.least, self.greatest) } else { all }
    }

    /// The bounds of `op`, whose result has type `ty`. `is_square` tells that its two operands are one.
    pub fn of(op: &Op, operands: &[(&TensorType, Self)], is_square: bool, ty: &TensorType) -> Self {
        let (dtype, at) = (ty.dtype, |number: usize| operands[number].1);
        if dtype == DType::Bool || operands.iter().any(|(ty, _)| ty.elements() == 0) {
            return Self::all(dtype);
        }
        match op {
            Op::Literal(value, _) => Self::point(*value),
            Op::Iota(count) => Self::new(0.0, count.saturating_sub(1) as f64),
            Op::Unary(op) => at(0).unary(*op, dtype),
            Op::Binary(BinaryOp::Mul) if is_square => at(0).magnitudes().square(dtype),
            Op::Binary(op) => at(0).binary(*op, at(1), dtype),
            Op::Select => at(1).join(at(2)),
            Op::Cast(_) => at(0).cast(operands[0].0.dtype, dtype),
            Op::View(_) | Op::Gather(_) | Op::Pin => at(0),
            Op::Reduce(ReduceOp::Max | ReduceOp::Min, _) | Op::Scan(ReduceOp::Max | ReduceOp::Min, _) => at(0),
            Op::Pad(padding) => at(0).join(Self::point(padding.fill)),
            Op::Concat(_) => at(0).join(at(1)),
            Op::Update { combine: None | Some(ReduceOp::Max | ReduceOp::Min), .. } => at(0).join(at(2)),
            Op::ArgReduce { axis, .. } => Self::new(0.0, operands[0].0.shape[*axis] as f64 - 1.0),
            Op::Reduce(ReduceOp::Sum, _) => at(0).sum(operands[0].0.elements() / ty.elements().max(1), dtype),
            Op::Scan(ReduceOp::Sum, axis) => at(0).join(at(0).sum(ty.shape[*axis], dtype)),
            Op::Contract(spec) => {
                let summed = spec.left.iter().zip(&operands[0].0.shape).filter(|(label, _)| **label >= spec.rank);
                at(0)
                    .binary(BinaryOp::Mul, at(1), if dtype.is_float() { DType::F64 } else { dtype })
                    .sum(summed.map(|(_, extent)| extent).product(), dtype)
            }
            _ => Self::all(dtype),
        }
    }

    fn square(self, dtype: DType) -> Self {
        Self { least: self.least * self.least, greatest: self.greatest * self.greatest, nan: self.nan }.within(dtype)
    }

    /// The bounds of a sum of `count` such elements, in any order.
    fn sum(self, count: usize, dtype: DType) -> Self {
        let all = Self { least: self.least * count as f64, greatest: self.greatest * count as f64, nan: self.nan };
        if !dtype.is_float() {
            return all.within(dtype);
        }
        let all = all.with_slack().within(dtype);
        all.or_nan(all.least == -INFINITY && all.greatest == INFINITY)
    }

    fn cast(self, from: DType, to: DType) -> Self {
        if to.is_float() || !from.is_float() {
            return self.within(to);
        }
        let saturated = |end: f64| Scalar::from_f64(DType::F64, end).cast(to).to_f64();
        let ends = [saturated(self.least), saturated(self.greatest)];
        Self::around(ends.into_iter().chain(self.nan.then_some(0.0))).within(to)
    }

    fn unary(self, op: UnaryOp, dtype: DType) -> Self {
        use UnaryOp::*;
        // The bounds of a function that rises over `domain`, and is NaN outside it.
        let rising = |domain: Self| {
            let at = |end: f64| scalar::unary(op, Scalar::from_f64(DType::F64, end)).to_f64();
            let ends = [self.least, self.greatest].map(|end| at(end.clamp(domain.least, domain.greatest)));
            Self::around(ends).or_nan(self.nan || self.least < domain.least || self.greatest > domain.greatest)
        };
        let from = |least: f64| Self::new(least, INFINITY);
        let found = match op {
            Neg => Self { least: -self.greatest, greatest: -self.least, nan: self.nan },
            Abs => self.magnitudes(),
            Sign | Floor | Ceil | Round => rising(Self::ANY_FLOAT),
            Sqrt => rising(from(0.0)),
            Exp | Sinh | Asinh | Atan => rising(Self::ANY_FLOAT).with_slack(),
            Tanh | Erf => rising(Self::ANY_FLOAT).with_slack(),
            Log => rising(from(0.0)).with_slack(),
            Log1p => rising(from(-1.0)).with_slack(),
            Sin | Cos => Self::new(-1.0, 1.0).with_slack().or_nan(!self.is_finite()),
            Cosh => from(1.0).with_slack().or_nan(self.nan),
            _ => Self::all(dtype),
        };
        found.within(dtype)
    }

    fn binary(self, op: BinaryOp, other: Self, dtype: DType) -> Self {
        let nan = self.nan || other.nan;
        let corners = |apply: fn(f64, f64) -> f64| {
            let firsts = [self.least, self.greatest].into_iter();
            Self::around(firsts.flat_map(|a| [apply(a, other.least), apply(a, other.greatest)])).or_nan(nan)
        };
        let meets_infinity = |a: Self, b: Self| a.contains(0.0) && b.has_infinity();
        let found = match op {
            // These give one of their operands, so nothing wraps.
            BinaryOp::Max => return corners(f64::max),
            BinaryOp::Min => return corners(f64::min),
            BinaryOp::Add | BinaryOp::Sub if !(dtype.is_float() || self.is_exact() && other.is_exact()) => {
                Self::all(dtype)
            }
            BinaryOp::Add => corners(|a, b| a + b),
            BinaryOp::Sub => corners(|a, b| a - b),
            BinaryOp::Mul => corners(|a, b| if a == 0.0 || b == 0.0 { 0.0 } else { a * b })
                .or_nan(meets_infinity(self, other) || meets_infinity(other, self)),
            BinaryOp::Div if other.contains(0.0) => Self::all(dtype),
            BinaryOp::Div if dtype.is_float() => corners(|a, b| if b.is_infinite() { 0.0 } else { a / b })
                .join(corners(|a, b| a / b))
                .or_nan(self.has_infinity() && other.has_infinity()),
            BinaryOp::Div if self.is_exact() && other.is_exact() => corners(|a, b| (a as i64 / b as i64) as f64),
            BinaryOp::Rem if !dtype.is_float() && other.is_exact() => {
                let most = (other.magnitudes().greatest - 1.0).max(0.0);
                Self::new(self.least.clamp(-most, 0.0), self.greatest.clamp(0.0, most))
            }
            BinaryOp::Pow if dtype.is_float() && other == Self::new(2.0, 2.0) => {
                self.magnitudes().square(dtype).with_slack()
            }
            BinaryOp::Pow if other == Self::new(0.5, 0.5) && self.least >= 0.0 => {
                self.unary(UnaryOp::Sqrt, dtype).with_slack()
            }
            BinaryOp::And if self.least >= 0.0 || other.least >= 0.0 => {
                let limit = |operand: Self| if operand.least >= 0.0 { operand.greatest } else { INFINITY };
                Self::new(0.0, limit(self).min(limit(other)))
            }
            BinaryOp::Shr if self.is_exact() && self.least >= 0.0 && other.least >= 0.0 => {
                Self::new(0.0, (self.greatest / other.least.exp2()).floor())
            }
            _ => Self::all(dtype),
        };
        found.within(dtype)
    }

    /// Whether the bounds of an integer are its own, and not rounded.
    fn is_exact(self) -> bool {
        self.magnitudes().greatest < EXACT_INTEGERS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Contraction;

    /// A few elements, among them those at which operators change their behaviour.
    fn data(dtype: DType, rng: &mut fastrand::Rng) -> Tensor {
        let plain = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 3.0, -7.0, 15.0, 100.0, -1e-3];
        let hard = [1e-40, 6e4, -3e38, 1e18, -1e18, 1e300, INFINITY, -INFINITY, f64::NAN];
        let pool: Vec<f64> = (0..rng.usize(1..4))
            .map(|_| if rng.u8(..4) == 0 { hard[rng.usize(..hard.len())] } else { plain[rng.usize(..plain.len())] })
            .collect();
        let ty = TensorType::new(dtype, [6]).unwrap();
        Tensor::from_fn(ty, |_| Scalar::from_f64(dtype, pool[rng.usize(..pool.len())])).unwrap()
    }

    #[test]
    fn every_result_lies_in_its_interval() {
        let mut ops: Vec<Op> = UnaryOp::ALL.iter().map(|&op| Op::Unary(op)).collect();
        ops.extend(BinaryOp::ALL.iter().map(|&op| Op::Binary(op)));
        ops.extend(DType::ALL.iter().map(|&to| Op::Cast(to)));
        ops.extend(ReduceOp::ALL.iter().flat_map(|&op| [Op::Reduce(op, vec![0]), Op::Scan(op, 0)]));
        ops.extend([Op::Concat(0), Op::Contract(Contraction::new(&[0], &[0], &[]).unwrap())]);
        let mut rng = fastrand::Rng::with_seed(1);
        for (op, &dtype) in ops.iter().flat_map(|op| DType::ALL.iter().map(move |dtype| (op, dtype))) {
            for trial in 0..200 {
                let is_square = trial % 8 == 0;
                let first = data(dtype, &mut rng);
                let second = if is_square { first.clone() } else { data(dtype, &mut rng) };
                let binary = matches!(op, Op::Binary(_) | Op::Concat(_) | Op::Contract(_));
                let args = if binary { vec![first, second] } else { vec![first] };
                let Ok(ty) = op.infer(&args.iter().map(Tensor::ty).collect::<Vec<_>>()) else { break };
                let known: Vec<_> = args.iter().map(|arg| (arg.ty(), Interval::of_data(arg))).collect();
                let (bounds, result) =
                    (Interval::of(op, &known, is_square, &ty), crate::eval::apply(op, &args).unwrap());
                assert!(result.to_f64().iter().all(|&x| bounds.contains(x)), "{op:?} {args:?}: {result:?} {bounds:?}");
            }
        }
    }
}
