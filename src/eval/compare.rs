//! Judging one engine's outputs against another's.

use crate::ir::{DType, Tensor};

/// Why `got` is not the answer `wanted`, if it is not.
///
/// Types, integers, NaNs and infinities must match exactly. Other floats may differ by rounding:
/// 0.1% of the value plus 0.01% of the tensor's largest finite value, and more for floats of 16 bits.
pub fn mismatch(got: &[Tensor], wanted: &[Tensor]) -> Option<String> {
    if got.len() != wanted.len() {
        return Some(format!("there are {} outputs, but {} were expected", got.len(), wanted.len()));
    }
    got.iter().zip(wanted).enumerate().find_map(|(number, (got, wanted))| {
        if got.ty() != wanted.ty() {
            return Some(format!("output {number} is {}, but {} was expected", got.ty(), wanted.ty()));
        }
        let relative = match wanted.dtype() {
            DType::BF16 => 8e-2,
            DType::F16 => 1e-2,
            _ => 1e-3,
        };
        let largest = wanted.scalars().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(0.0, f64::max);
        let slack = relative * (0.1 * largest).max(1e-3);
        let position = got.scalars().zip(wanted.scalars()).position(|(a, b)| {
            let (x, y) = (a.to_f64(), b.to_f64());
            let near = (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= slack + relative * y.abs());
            a != b && !(wanted.dtype().is_float() && near)
        })?;
        Some(format!("output {number}, element {position}: got {}, expected {}", got.at(position), wanted.at(position)))
    })
}
