//! The elements that instances are tried on.

use fastrand::Rng;

use crate::Result;
use crate::ir::{DType, Scalar, Tensor, TensorType};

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
}

impl Mix {
    /// The mixes of one instance's trials.
    pub const TRIALS: [Self; 12] = {
        use Mix::*;
        [Round, Ordinary, Special, Hard, AllHard, Fractions, Cluster, Round, Ordinary, Special, Hard, AllHard]
    };

    pub fn tensor(self, ty: &TensorType, rng: &mut Rng) -> Result<Tensor> {
        let (dtype, hard) = (ty.dtype, hard(ty.dtype));
        // Few enough that a fold often meets only one of them.
        let rarely = if rng.bool() { 3 } else { ty.elements().max(3) };
        Tensor::from_fn(ty.clone(), |_| match self {
            Self::AllHard => hard[rng.usize(..hard.len())],
            Self::Hard if rng.usize(..rarely) == 0 => hard[rng.usize(..hard.len())],
            Self::Special if dtype.is_float() && rng.usize(..rarely) == 0 => hard[rng.usize(..SPECIAL_FLOATS.len())],
            _ if dtype == DType::Bool => Scalar::from_bits(dtype, rng.u64(..2)),
            // These two are valid as indices.
            Self::Fractions | Self::Cluster if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-1..1)),
            Self::Round | Self::Special if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-2..3)),
            _ if dtype.is_int() => Scalar::from_int(dtype, rng.i128(-9..70)),
            Self::Round => Scalar::from_f64(dtype, f64::from(rng.i8(-4..=6)) / 2.0),
            Self::Fractions => Scalar::from_f64(dtype, 0.05 + 0.9 * rng.f64()),
            Self::Cluster => Scalar::from_f64(dtype, CLUSTER_CENTRE + 2.0 * rng.f64()),
            _ => Scalar::from_f64(dtype, (2.0 * rng.f64() - 1.0) * [1.0, 4.0, 4.0, 20.0][rng.usize(..4)]),
        })
    }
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
