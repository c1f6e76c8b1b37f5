//! The ways in: `.eggja` text, ONNX, and tensors from files.

mod constants;
mod draw;
mod files;
mod inputs;
pub(crate) mod json;
pub(crate) mod npy;
mod onnx;
pub(crate) mod outline;
pub(crate) mod sexp;
pub mod text;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

pub use draw::draw_inputs;
pub use inputs::{Inputs, read_inputs};
pub use npy::{read_npy, write_npy};

use crate::Result;
use crate::error::ensure;
use crate::ir::{Dim, Program};

/// What a program needs to be told when it is read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The extent of each symbolic dimension. In ONNX, one without a name is called `INPUT.AXIS`.
    pub dims: BTreeMap<String, usize>,
    /// The dimensions that are known only when the program runs, each with all the values that it may take.
    pub ranges: BTreeMap<String, RangeInclusive<usize>>,
    /// Tensors that bind symbolic dimensions, and the values of just those inputs that decide a shape.
    pub inputs: Inputs,
    /// The inputs that the program may overwrite, by name or by a pattern, as for [`Program::donate`].
    pub donations: Vec<String>,
}

impl LoadOptions {
    /// The same with each range of one value among the `dims`.
    fn settled(&self) -> Result<Self> {
        let mut settled = self.clone();
        for (name, range) in &self.ranges {
            let Dim { low, high, .. } = Dim::new(name, range.clone())?;
            ensure!(!self.dims.contains_key(name), "the dimension `{name}` is given both a value and a range");
            if low == high {
                settled.ranges.remove(name);
                settled.dims.insert(name.clone(), low);
            }
        }
        Ok(settled)
    }
}

/// Reads a program: text if the file's name ends in `.eggja` or it starts as text does, and otherwise an ONNX model.
pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Program> {
    load_bytes(files::read(path.as_ref())?, Some(path.as_ref()), options)
}

/// Reads the program in `bytes`, which came from the file at `path`; without one, they are an ONNX model.
pub(crate) fn load_bytes(bytes: bytes::Bytes, path: Option<&Path>, options: &LoadOptions) -> Result<Program> {
    let Some(path) = path else { return donate(onnx::import(bytes, None, options)?, options) };
    if text::is_text(path, &bytes) {
        return text::parse(&sexp::decode(&bytes).map_err(|error| error.at(path.display()))?, path, options);
    }
    let program = onnx::import(bytes, Some(path), options).map_err(|error| error.at(path.display()))?;
    donate(program, options).map_err(|error| error.at(path.display()))
}

/// Reads an ONNX model from memory. It cannot have external data.
pub fn load_onnx(bytes: Vec<u8>, options: &LoadOptions) -> Result<Program> {
    load_bytes(bytes.into(), None, options)
}

fn donate(mut program: Program, options: &LoadOptions) -> Result<Program> {
    options.donations.iter().try_for_each(|name| program.donate(name))?;
    Ok(program)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
