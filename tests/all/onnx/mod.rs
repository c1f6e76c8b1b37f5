//! Reading ONNX models and tensor files.

pub mod cases;
mod interface;
pub mod model;
#[cfg(feature = "cli")]
mod refusals;
mod tensors;
