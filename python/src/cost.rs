//! Cost models that are Python functions.

use eggja::cost::{CostModel, KernelFeatures, KernelInfo};
use eggja::{Error, ErrorKind, Result, inspect};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use serde_json::json;

use crate::error::invalid;

/// A function from a [`Batch`] to a list of costs.
#[derive(FromPyObject)]
pub struct PythonModel {
    name: String,
    price: Py<PyAny>,
}

/// The kernels of one call, as the package's `Kernels` is made from them.
#[pyclass(frozen, module = "eggja._native")]
pub struct Batch {
    kernels: Vec<inspect::Kernel>,
    /// Those of each kernel in turn.
    features: Vec<f64>,
}

impl CostModel for PythonModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        self.costs(std::slice::from_ref(kernel)).ok().and_then(|mut costs| costs.pop()).unwrap_or(f64::NAN)
    }

    fn costs(&self, kernels: &[KernelInfo<'_>]) -> Result<Vec<f64>> {
        let features = kernels.iter().flat_map(|kernel| kernel.features().values()).collect();
        let batch = Batch { kernels: kernels.iter().map(KernelInfo::kernel).collect(), features };
        Python::attach(|py| {
            self.price.bind(py).call1((batch,)).and_then(|costs| costs.extract()).map_err(|error| {
                let trace = error.traceback(py).and_then(|trace| trace.format().ok()).unwrap_or_default();
                Error::new(ErrorKind::Invalid, format!("{error}\n{trace}").trim_end())
            })
        })
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

#[pymethods]
impl Batch {
    #[staticmethod]
    fn names() -> Vec<&'static str> {
        KernelFeatures::NAMES.to_vec()
    }

    /// A row for each kernel.
    fn features<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let rows =
            PyArray1::from_slice(py, &self.features).reshape([self.kernels.len(), KernelFeatures::NAMES.len()])?;
        Ok(rows.into_any())
    }

    /// One `part` of the kernel with this number, as JSON.
    fn describe(&self, number: usize, part: &str) -> PyResult<String> {
        let kernel = self.kernels.get(number).ok_or_else(|| PyIndexError::new_err("the batch has no such kernel"))?;
        let described = match part {
            "grid" => json!(kernel.grid()),
            "arrays" => json!(kernel.arrays()),
            "stages" => json!(kernel.stages()),
            "patterns" => json!(kernel.patterns()),
            "loops" => json!(kernel.loops()),
            "text" => json!(kernel.to_string()),
            _ => return Err(invalid(format!("a kernel has no `{part}`"))),
        };
        Ok(described.to_string())
    }
}
