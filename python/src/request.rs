//! What to read and how to optimize it, from the package's `Request`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, FromArgMatches};
use eggja::cost::CostModel;
use eggja::import::{self, LoadOptions};
use eggja::{Options, Program, Result};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::arrays::Dense;
use crate::cli::args::{self, OptimizerArgs};
use crate::cost::PythonModel;
use crate::error::{invalid, raise};

/// A model's bytes, or its file.
#[derive(FromPyObject)]
pub enum Model {
    Onnx(PyBackedBytes),
    File(PathBuf),
}

impl Model {
    pub fn load(&self, options: &LoadOptions) -> Result<Program> {
        match self {
            Self::Onnx(bytes) => import::load_onnx(bytes.to_vec(), options),
            Self::File(path) => import::load(path, options),
        }
    }
}

/// The fields of `eggja._request.Request`.
#[derive(FromPyObject)]
pub struct Request<'py> {
    pub model: Model,
    dims: BTreeMap<String, usize>,
    ranges: BTreeMap<String, (usize, usize)>,
    donate: Vec<String>,
    input_folder: Option<PathBuf>,
    inputs: BTreeMap<String, Bound<'py, PyAny>>,
    /// The other keywords, spelled as the command line's flags.
    flags: Vec<String>,
    /// A [`PythonModel`], if `cost` is a function.
    cost: Option<Bound<'py, PyAny>>,
}

/// The optimizer's flags, and the first of them that only Futhark has.
pub struct Flags {
    optimizer: OptimizerArgs,
    cost: Option<Arc<dyn CostModel>>,
    pub for_futhark: Option<String>,
}

impl Flags {
    /// As [`OptimizerArgs::options_with`].
    pub fn options_with(&self, settle: impl FnOnce(Options) -> Result<Options>) -> Result<Options> {
        let mut options = self.optimizer.options_with(settle)?;
        options.cost = self.cost.clone().or(options.cost);
        Ok(options)
    }
}

impl Request<'_> {
    pub fn load_options(&self) -> PyResult<LoadOptions> {
        let mut options = LoadOptions::default();
        options.dims.clone_from(&self.dims);
        options.ranges.extend(self.ranges.iter().map(|(name, &(low, high))| (name.clone(), low..=high)));
        options.donations.clone_from(&self.donate);
        if let Some(folder) = &self.input_folder {
            options.inputs = import::read_inputs(folder).map_err(raise)?;
        }
        for (name, value) in &self.inputs {
            options.inputs.insert(name, Dense::new(name, value.clone(), None)?.to_tensor()?);
        }
        Ok(options)
    }

    pub fn flags(&self) -> PyResult<Flags> {
        let parser = clap::Command::new("eggja").no_binary_name(true).disable_help_flag(true);
        let matches = OptimizerArgs::augment_args(parser).try_get_matches_from(&self.flags).map_err(refusal)?;
        let optimizer = OptimizerArgs::from_arg_matches(&matches).map_err(refusal)?;
        let model = self.cost.as_ref().map(|cost| cost.extract::<PythonModel>()).transpose()?;
        let cost = model.map(|model| Arc::new(model) as _);
        Ok(Flags { optimizer, cost, for_futhark: args::futhark_flag(&matches).as_deref().map(keyword) })
    }
}

/// The keyword for a flag as clap shows it, such as `--float-tier <TIER>`.
fn keyword(flag: &str) -> String {
    flag.trim_start_matches('-').split([' ', '=']).next().unwrap_or_default().replace('-', "_")
}

/// Says in Python's words why the parser refused a flag.
fn refusal(error: clap::Error) -> PyErr {
    let said = |kind| error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty());
    let name = keyword(&said(ContextKind::InvalidArg).unwrap_or_default());
    if error.kind() == ErrorKind::UnknownArgument {
        let hint = said(ContextKind::SuggestedArg).map(|flag| format!("; did you mean `{}`?", keyword(&flag)));
        return PyTypeError::new_err(format!("unexpected keyword `{name}`{}", hint.unwrap_or_default()));
    }
    let value = said(ContextKind::InvalidValue).map_or("that".into(), |value| format!("`{value}`"));
    let cause = match (said(ContextKind::ValidValue), std::error::Error::source(&error)) {
        (Some(choices), _) => format!(": choose one of {choices}"),
        (None, Some(cause)) => format!(": {cause}"),
        (None, None) => String::new(),
    };
    invalid(format!("`{name}` cannot be {value}{cause}"))
}
