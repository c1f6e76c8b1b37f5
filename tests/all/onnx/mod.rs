//! Reading ONNX models and tensor files.

mod cases;
mod interface;
mod model;
#[cfg(feature = "cli")]
mod refusals;
mod tensors;
