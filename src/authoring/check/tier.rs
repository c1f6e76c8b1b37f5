//! The terms in which `rules/README.md` defines the tier `rounding`, for tests and proofs alike.

use crate::ir::DType;
use crate::rules::functions::lossless;

/// How many rounding errors each input and each operation of the left side may be off by, in the bound
/// that the right side must keep to.
pub(super) const ROUNDING_ERRORS: f64 = 64.0;

/// The bits of an IEEE float. The significand's include the hidden one.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub exponent: u32,
    pub significand: u32,
}

impl Format {
    /// The format of a float type.
    pub fn of(dtype: DType) -> Self {
        let significand = dtype.digits();
        Self { exponent: if dtype.is_float() { 8 * dtype.size() as u32 - significand } else { 11 }, significand }
    }

    /// Two to this power overflows.
    fn range(self) -> i32 {
        1 << (self.exponent - 1)
    }

    /// The distance from 1 to the next float.
    pub fn epsilon(self) -> f64 {
        libm::ldexp(1.0, 1 - self.significand as i32)
    }

    pub fn greatest(self) -> f64 {
        libm::ldexp(2.0 - self.epsilon(), self.range() - 1)
    }

    pub fn least_normal(self) -> f64 {
        libm::ldexp(1.0, 2 - self.range())
    }

    /// The least positive float.
    pub fn least(self) -> f64 {
        self.least_normal() * self.epsilon()
    }

    /// Moderate numbers lie between two to this power and its reciprocal, so no product of three overflows.
    pub fn moderate_exponent(self) -> i32 {
        self.range() / 4
    }

    pub fn is_moderate(self, x: f64) -> bool {
        x == 0.0 || x.abs().log2().abs() <= self.moderate_exponent().into()
    }
}

/// Whether a cast to the float type `to` still rounds when a rule whose sides are of type `result` is
/// read over the reals. One that keeps the result's precision is only another rounding error.
pub(super) fn cast_is_explicit(from: DType, to: DType, result: DType) -> bool {
    !(lossless(from, to) || (result.is_float() && lossless(result, to)))
}
