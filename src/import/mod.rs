//! The ways in: `.eggja` text, ONNX, and tensors from files.

pub(crate) mod sexp;
