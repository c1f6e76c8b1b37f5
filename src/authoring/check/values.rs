//! The elements that instances are tried on.

use fastrand::Rng;

use super::tier::Format;
use crate::Result;
use crate::ir::{DType, Scalar, Tensor, TensorType};
use crate::rules::value::Number;

/// Far enough from zero that squares of nearby `f32`s cancel to nothing.
const CLUSTER_CENTRE: f64 = 30_000.0;

/// What all the tensors of one trial are filled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mix {
    /// Small whole numbers and halves, on which arithmetic is exact and ties are common.
    Round,
    /// Numbers of ordinary size that use every bit.
    Ordinary,
    /// Inside the domain of every function.
    Fractions,
    /// Close together and far from zero, where an unstable formula cancels.
    Cluster,
    /// Ordinary numbers with NaNs, infinities and zeros among them.
    Special,
    /// Ordinary numbers with every kind of hard value among them.
    Hard,
    /// Hard values alone.
    AllHard,
    /// The numbers that the rule names, and their neighbours.
    Mentioned,
    /// Moderate numbers of every magnitude.
    Wide,
    /// The greatest integer throughout, so that a sum wraps as soon as it can. For floats, 1.
    Highest,
    /// The least integer throughout; for floats, −1.
    Lowest,
    /// Zeros, but for a 1 or a −1 at the end, where an `argreduce` has the farthest to look.
    LastHigh,
    LastLow,
}

impl Mix {
    /// The mixes of one instance's trials.
    pub const TRIALS: [Self; 12] = {
        use Mix::*;
        [Round, Ordinary, Special, Hard, AllHard, Fractions, Cluster, Mentioned, Wide, Special, Mentioned, AllHard]
    };
    /// Those of an instance with a long axis.
    pub const LONG_TRIALS: [Self; 5] = [Self::Highest, Self::Lowest, Self::LastHigh, Self::LastLow, Self::Ordinary];

    pub fn tensor(self, ty: &TensorType, mentioned: &[Number], rng: &mut Rng) -> Result<Tensor> {
        let (dtype, hard) = (ty.dtype, hard(ty.dtype));
        let mentioned = if self == Self::Mentioned { neighbourhood(dtype, mentioned) } else { Vec::new() };
        // Few enough that a fold often meets only one of them.
        let rarely = if rng.bool() { 3 } else { ty.elements().max(3) };
        Tensor::from_fn(ty.clone(), |at| match self {
            Self::Highest if dtype.is_float() => Scalar::from_int(dtype, 1),
            Self::Lowest if dtype.is_float() => Scalar::from_int(dtype, -1),
            Self::Highest => Scalar::highest(dtype),
            Self::Lowest => Scalar::lowest(dtype),
            Self::LastHigh | Self::LastLow if at + 1 < ty.elements() => Scalar::from_int(dtype, 0),
            Self::LastHigh => Scalar::from_int(dtype, 1),
            Self::LastLow => Scalar::from_int(dtype, -1),
            Self::Mentioned if !mentioned.is_empty() && rng.u8(..8) > 0 => mentioned[rng.usize(..mentioned.len())],
            Self::Wide if dtype.is_int() => Scalar::from_bits(dtype, (rng.i64(..) >> rng.u32(..64)) as u64),
            Self::AllHard => hard[rng.usize(..hard.len())],
            Self::Hard if rng.usize(..rarely) == 0 => hard[rng.usize(..hard.len())],
            Self::Special if dtype.is_float() && rng.usize(..rarely) == 0 => hard[rng.usize(..SPECIAL_FLOATS.len())],
            _ if dtype == DType::Bool => Scalar::from_bits(dtype, rng.u64(..2)),
            // These two are valid as indices.
            Self::Fractions | Self::Cluster if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-1..1)),
            Self::Round | Self::Special if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-2..3)),
            _ if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-9..70)),
            Self::Round => Scalar::from_f64(dtype, f64::from(rng.i8(-4..=6)) / 2.0),
            Self::Wide => {
                let exponent = f64::from(Format::of(dtype).moderate_exponent()) * (2.0 * rng.f64() - 1.0);
                Scalar::from_f64(dtype, exponent.exp2() * if rng.bool() { 1.0 } else { -1.0 })
            }
            Self::Fractions => Scalar::from_f64(dtype, 0.05 + 0.9 * rng.f64()),
            Self::Cluster => Scalar::from_f64(dtype, CLUSTER_CENTRE + 2.0 * rng.f64()),
            _ => Scalar::from_f64(dtype, (2.0 * rng.f64() - 1.0) * [1.0, 4.0, 4.0, 20.0][rng.usize(..4)]),
        })
    }
}

/// Each of `numbers`, its negation, and the values next to it: by one, and by one unit in the last place.
pub(super) fn neighbourhood(dtype: DType, numbers: &[Number]) -> Vec<Scalar> {
    let around = |number: &Number| {
        let own = number.to_scalar(dtype).unwrap_or_else(|| Scalar::from_f64(dtype, number.to_f64()));
        let next = [1, u64::MAX].map(|step| Scalar::from_bits(dtype, own.bits().wrapping_add(step)));
        let others = [own.to_f64() + 1.0, own.to_f64() - 1.0, -own.to_f64()].map(|x| Scalar::from_f64(dtype, x));
        [own, own].into_iter().chain(next).chain(others)
    };
    numbers.iter().flat_map(around).collect()
}

pub(super) const SPECIAL_FLOATS: [f64; 5] = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// The values of a type on which rules most often go wrong. Those of a float start with the special ones,
/// and then the two nearest zero.
pub(super) fn hard(dtype: DType) -> Vec<Scalar> {
    if !dtype.is_float() {
        let ((least, most), bits) = (dtype.int_range(), 8 * dtype.size() as i128);
        let values = [0, 1, -1, least, most, least + 1, most - 1, most / 2 + 1, bits, bits - 1, (1 << 24) + 1];
        return values.map(|value| Scalar::from_int(dtype, value)).into();
    }
    let infinity = Scalar::highest(dtype).bits();
    let (least_normal, one) = (1 << infinity.trailing_zeros(), Scalar::from_f64(dtype, 1.0).bits());
    let by_bits = [1, least_normal - 1, least_normal, infinity - 1, infinity - least_normal, one, one + 1, one - 1];
    let magnitudes = by_bits.map(|bits| Scalar::from_bits(dtype, bits).to_f64()).into_iter().chain([1e4, 1e-4, 2.5]);
    let signed = magnitudes.flat_map(|magnitude| [magnitude, -magnitude]);
    SPECIAL_FLOATS.into_iter().chain(signed).map(|value| Scalar::from_f64(dtype, value)).collect()
}

/// Simpler values to try in the place of `value`, simplest first.
pub(super) fn simpler(value: Scalar) -> Vec<Scalar> {
    let x = value.to_f64();
    let all = [0.0, 1.0, -1.0, 2.0, x.round(), (x * 10.0).round() / 10.0].map(|x| Scalar::from_f64(value.dtype(), x));
    all.into_iter().take_while(|&other| other != value).collect()
}
