//! Any bytes are an ONNX model or an error.
#![no_main]

use eggja::import::{LoadOptions, load_onnx};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = load_onnx(bytes.to_vec(), &LoadOptions::default());
});
