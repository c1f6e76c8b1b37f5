//! `optimize` and `explain`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use eggja::report::explain;
use eggja::{Emitter, Error, Options, Program, Result};
use pyo3::prelude::*;

use crate::error::{invalid, raise};
use crate::interrupt::interruptibly;
use crate::request::{Model, Request};

/// Reads the program of `request`, and does `work` on it with options that plan for `engine`.
fn with_program<T: Send>(
    py: Python<'_>,
    request: Request<'_>,
    engine: &str,
    work: fn(&Program, &Options) -> Result<T>,
) -> PyResult<T> {
    let (load, flags, cancel) = (request.load_options()?, request.flags()?, Arc::new(AtomicBool::new(false)));
    let Some(emitter) = Emitter::from_name(engine) else {
        let choices = Vec::from_iter(Emitter::ALL.iter().map(|emitter| emitter.name())).join(", ");
        return Err(invalid(format!("`engine` cannot be `{engine}`: choose one of {choices}")));
    };
    let model = &request.model;
    interruptibly(py, &cancel, || {
        let options = flags.options_with(|mut options| {
            (options.emitter, options.cancel) = (emitter, cancel.clone());
            Ok(options)
        })?;
        work(&model.load(&load)?, &options).map_err(|error| match model {
            Model::File(path) => Error::new(error.kind(), format!("{}: {error}", path.display())),
            Model::Onnx(_) => error,
        })
    })
}

#[pyclass(frozen, module = "eggja._native")]
pub struct Optimized(eggja::Optimized);

#[pymethods]
impl Optimized {
    #[new]
    fn new(py: Python<'_>, request: Request<'_>, engine: &str) -> PyResult<Self> {
        with_program(py, request, engine, eggja::optimize).map(Self)
    }

    fn futhark(&self) -> &str {
        self.0.futhark()
    }

    fn plan_json(&self) -> String {
        self.0.plan().to_json()
    }

    fn report_json(&self) -> String {
        self.0.report().to_json()
    }

    fn write_to(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.write_to(folder)).map_err(raise)
    }
}

#[pyclass(frozen, module = "eggja._native")]
pub struct Explanation(explain::Explanation);

#[pymethods]
impl Explanation {
    #[new]
    fn new(py: Python<'_>, request: Request<'_>, engine: &str) -> PyResult<Self> {
        with_program(py, request, engine, eggja::explain).map(Self)
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn json(&self) -> String {
        self.0.to_json()
    }

    fn html(&self, title: &str) -> String {
        self.0.to_html(title)
    }
}
