//! Reading a file, and telling what it is when it is not what was asked for.

use std::path::Path;

use bytes::Bytes;

use crate::{Error, Result};

/// The whole of a file that is not empty and is no stand-in for the real one.
pub(super) fn read(path: &Path) -> Result<Bytes> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io(path, &cause))?;
    match placeholder(&bytes) {
        Some(cause) => Err(Error::invalid(cause).at(path.display())),
        None => Ok(bytes.into()),
    }
}

/// Why a file that starts with `bytes` holds no data at all, if it does not.
pub(super) fn placeholder(bytes: &[u8]) -> Option<&'static str> {
    if bytes.is_empty() {
        Some("the file is empty")
    } else if bytes.starts_with(b"version https://git-lfs") {
        Some("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
    } else {
        None
    }
}

/// What `bytes`, which are no ONNX model, seem to be instead.
pub(super) fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let starts =
        |prefix: &[u8]| bytes.trim_ascii_start().get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix));
    Some(match bytes {
        [b'P', b'K', 3, 4, ..] => {
            "a zip archive, such as a PyTorch checkpoint; export the model with `torch.onnx.export`"
        }
        [0x80, 2..=5, ..] => "a Python pickle, such as a PyTorch checkpoint; export the model with `torch.onnx.export`",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "a safetensors file, which has weights but no graph; export the model to ONNX"
        }
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file; export the original model to ONNX",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file, such as a Keras model; convert it with `tf2onnx`",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite model; convert it with `tf2onnx`",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "in ONNX Runtime's own format; use the `.onnx` file it was made from"
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array; pass its folder with `--inputs`",
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it first",
        _ if starts(b"<!doctype") || starts(b"<html") => "a web page; download the raw file instead",
        _ => return None,
    })
}
