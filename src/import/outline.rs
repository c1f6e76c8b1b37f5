//! What a model says of its inputs and outputs, read without building its program.
//!
//! A session needs this before it has seen any input, and so before symbolic dimensions have extents.

use std::fmt;
use std::path::{Component, Path};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{LoadOptions, files, onnx, sexp, text};
use crate::ir::{DType, Dim, Input, Program, TensorType};
use crate::{Error, Result};

/// The length of an axis, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Extent {
    /// Always this long.
    Fixed(usize),
    /// As long as the symbolic dimension of this name.
    Named(String),
    /// The model does not say.
    Unknown,
}

/// An input or an output, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its element type, if the model says.
    pub dtype: Option<DType>,
    /// Its axes, if the model says.
    pub shape: Option<Vec<Extent>>,
    /// Whether it is an input that a call may leave out.
    pub optional: bool,
    /// Whether it is an input that a call may overwrite.
    pub donated: bool,
}

impl Port {
    pub(crate) fn new(name: &str, dtype: Option<DType>, shape: Option<Vec<Extent>>) -> Self {
        Self { name: name.into(), dtype, shape, optional: false, donated: false }
    }

    pub(crate) fn of_type(name: &str, ty: &TensorType) -> Self {
        Self::new(name, Some(ty.dtype), Some(ty.shape.iter().copied().map(Extent::Fixed).collect()))
    }

    /// Whether only one type fits it.
    pub(crate) fn is_static(&self) -> bool {
        let is_fixed = |extent: &Extent| matches!(extent, Extent::Fixed(_));
        self.dtype.is_some() && self.shape.as_ref().is_some_and(|shape| shape.iter().all(is_fixed))
    }

    /// Whether `ty` has all that is declared.
    pub(crate) fn admits(&self, ty: &TensorType) -> bool {
        let axis_fits = |(extent, &actual): (&Extent, &usize)| !matches!(*extent, Extent::Fixed(n) if n != actual);
        let shape_fits = |shape: &Vec<Extent>| shape.len() == ty.rank() && shape.iter().zip(&ty.shape).all(axis_fits);
        self.dtype.is_none_or(|dtype| dtype == ty.dtype) && self.shape.as_ref().is_none_or(shape_fits)
    }

    /// Whether loading failed with `error` for want of this input's value, which decides a shape.
    pub(crate) fn is_wanted_by(&self, error: &Error) -> bool {
        error.to_string().contains(&format!("it depends on the value of input `{}`", self.name))
    }

    /// Its type as messages give it, such as `f32[batch, 8]`.
    pub(crate) fn type_text(&self) -> String {
        let axes = self.shape.as_ref().map(|shape| Vec::from_iter(shape.iter().map(Extent::to_string)).join(", "));
        format!("{}[{}]", self.dtype.map_or("any", DType::name), axes.as_deref().unwrap_or("…"))
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => extent.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => "?".fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Whether the options give every input a type.
    pub is_bound: bool,
    /// The ranges that the model itself gives its dimensions.
    pub ranges: Vec<Dim>,
    /// The files that it takes data from, relative to its own folder.
    pub files: Vec<String>,
}

/// The outline of the model in `bytes`, which came from the file at `path` if there is one. The dimensions
/// that `options` name are fixed. It fails as loading would on what it looks at.
pub(crate) fn outline(bytes: Bytes, path: Option<&Path>, options: &LoadOptions) -> Result<Outline> {
    let placed = |error: Error| path.iter().fold(error, |error, path| error.at(path.display()));
    if let Some(cause) = files::placeholder(&bytes) {
        return Err(placed(Error::invalid(cause)));
    }
    let options = &options.settled()?;
    let mut outline = match path {
        Some(path) if text::is_text(path, &bytes) => {
            text::outline(&sexp::decode(&bytes).map_err(placed)?, path, options)?
        }
        _ => onnx::outline(bytes, path, options).map_err(placed)?,
    };
    for extent in outline.inputs.iter_mut().chain(&mut outline.outputs).flat_map(|port| &mut port.shape).flatten() {
        if let Extent::Named(name) = extent
            && let Some(&bound) = options.dims.get(name)
        {
            *extent = Extent::Fixed(bound);
        }
    }
    // Loading refuses any other file.
    let is_inside = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
    outline.files.retain(|file| Path::new(file).components().all(is_inside));
    outline.files.sort_unstable();
    outline.files.dedup();

    // Donations go by name alone, so a program of nothing but these names settles them.
    let named = |port: &Port| Input {
        donated: port.donated,
        ..Input::new(&port.name, TensorType { dtype: DType::F32, shape: Vec::new() })
    };
    let names = Program { inputs: outline.inputs.iter().map(named).collect(), ..Program::default() };
    for (port, input) in outline.inputs.iter_mut().zip(super::donate(names, options).map_err(placed)?.inputs()) {
        port.donated = input.donated;
    }
    Ok(outline)
}
