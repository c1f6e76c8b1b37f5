//! A session that is called on NumPy arrays.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use eggja::session::{Extent, Output, OutputData, Port};
use eggja::{DType, SessionOptions, TensorType};
use numpy::prelude::*;
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{Dense, array_over, corner};
use crate::error::{invalid, raise};
use crate::interrupt::interruptibly;
use crate::request::{Model, Request};

#[pyclass(frozen, module = "eggja._native")]
pub struct Session {
    session: eggja::Session,
    inputs: HashMap<String, Expected>,
    output_numbers: HashMap<String, usize>,
    cancel: Arc<AtomicBool>,
}

/// What a call needs to know of an input. The session checks the rest.
#[derive(Default)]
struct Expected {
    dtype: Option<DType>,
    donated: bool,
}

/// One entry of a feed.
struct Fed<'py> {
    name: PyBackedStr,
    dense: Dense<'py>,
    donated: bool,
}

/// An array's bytes, borrowed for a call.
enum Borrow<'py> {
    Shared(PyReadonlyArray1<'py, u8>),
    Donated(PyReadwriteArray1<'py, u8>),
}

/// An input or an output, as the package's `NodeArg` is made from it.
#[derive(IntoPyObject)]
struct Described {
    name: String,
    dtype: Option<&'static str>,
    shape: Option<Vec<Option<Axis>>>,
    optional: bool,
}

#[derive(IntoPyObject)]
enum Axis {
    Fixed(usize),
    Named(String),
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, request: Request<'_>, cc: Option<String>) -> PyResult<Self> {
        let (flags, mut options) = (request.flags()?, SessionOptions::default());
        if let Some(keyword) = &flags.for_futhark {
            return Err(PyTypeError::new_err(format!(
                "`{keyword}` is for Futhark, and a session does not use Futhark"
            )));
        }
        (options.load, options.c_compiler) = (request.load_options()?, cc);
        let (cancel, model) = (Arc::new(AtomicBool::new(false)), &request.model);
        let session = interruptibly(py, &cancel, || {
            options.optimizer = flags.options_with(|optimizer| {
                let mut planned = SessionOptions::default();
                planned.optimizer = optimizer;
                planned.optimizer.cancel = cancel.clone();
                planned.planning()
            })?;
            match model {
                Model::Onnx(bytes) => eggja::Session::from_onnx(bytes.to_vec(), &options),
                Model::File(path) => eggja::Session::open(path, &options),
            }
        })?;
        let inputs = session
            .inputs()
            .iter()
            .map(|port| (port.name.clone(), Expected { dtype: port.dtype, donated: port.donated }))
            .collect();
        let output_numbers = session.outputs().iter().map(|port| port.name.clone()).zip(0..).collect();
        Ok(Self { session, inputs, output_numbers, cancel })
    }

    fn inputs(&self) -> Vec<Described> {
        self.session.inputs().iter().map(Described::new).collect()
    }

    fn outputs(&self) -> Vec<Described> {
        self.session.outputs().iter().map(Described::new).collect()
    }

    /// What the session has to tell its user since this was last called.
    fn take_notices(&self) -> Vec<String> {
        self.session.take_notices()
    }

    /// The outputs of these names, or with none all of them.
    fn run<'py>(&self, names: Option<Vec<PyBackedStr>>, feed: &Bound<'py, PyDict>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = feed.py();
        let wanted = names.iter().flatten().map(|name| self.output_number(name)).collect::<PyResult<Vec<_>>>()?;
        // Converting a value may run Python code, which must not find the dictionary being walked.
        let entries = Vec::from_iter(feed);
        let mut fed = entries.into_iter().map(|(name, value)| self.take(name, value)).collect::<PyResult<Vec<_>>>()?;
        keep_shared_memory(&mut fed)?;

        let mut arrays = Vec::with_capacity(self.session.outputs().len());
        for Output { ty, room, data, .. } in self.call(py, &fed)? {
            let whole = TensorType::new(ty.dtype, room).map_err(raise)?;
            let array = match data {
                OutputData::Owned(memory) => array_over(py, memory, whole.clone(), whole != ty)?,
                OutputData::Input(name) => {
                    let donor = fed.iter().find(|fed| *fed.name == *name).expect("only a given input is donated");
                    donor.dense.reinterpreted(&whole)?
                }
                _ => unreachable!("no output is given memory"),
            };
            arrays.push(if whole == ty { array } else { corner(&array, &ty.shape)? });
        }
        Ok(if wanted.is_empty() { arrays } else { wanted.into_iter().map(|number| arrays[number].clone()).collect() })
    }
}

impl Session {
    fn output_number(&self, name: &str) -> PyResult<usize> {
        self.output_numbers.get(name).copied().ok_or_else(|| {
            let known = Vec::from_iter(self.session.outputs().iter().map(|port| port.name.as_str())).join("`, `");
            invalid(format!("no output is called `{name}`; the model has `{known}`"))
        })
    }

    fn take<'py>(&self, name: Bound<'py, PyAny>, value: Bound<'py, PyAny>) -> PyResult<Fed<'py>> {
        let (name, unknown) = (name.extract::<PyBackedStr>()?, Expected::default());
        let expected = self.inputs.get(&*name).unwrap_or(&unknown);
        let roomy = if expected.donated { Dense::with_room(&name, &value)? } else { None };
        let dense = roomy.map_or_else(|| Dense::new(&name, value, expected.dtype), Ok)?;
        Ok(Fed { name, dense, donated: expected.donated })
    }

    /// Runs the model without the interpreter's lock.
    fn call(&self, py: Python<'_>, fed: &[Fed<'_>]) -> PyResult<Vec<Output>> {
        let mut borrows = fed.iter().map(Fed::borrow).collect::<PyResult<Vec<_>>>()?;
        let mut call = self.session.call();
        call.keep_room();
        for (Fed { name, dense, .. }, borrow) in fed.iter().zip(&mut borrows) {
            let given = match borrow {
                Borrow::Shared(_) if dense.room != dense.ty.shape => {
                    return Err(invalid(format!("input `{}` is being read by a call on another thread", &**name)));
                }
                Borrow::Shared(bytes) => call.input(name, dense.ty.clone(), bytes.as_slice()?),
                Borrow::Donated(bytes) => {
                    call.donate_with_room(name, dense.ty.clone(), &dense.room, bytes.as_slice_mut()?)
                }
            };
            given.map_err(raise)?;
        }
        if call.needs_build() {
            interruptibly(py, &self.cancel, || call.run())
        } else {
            py.detach(|| call.run()).map_err(raise)
        }
    }
}

impl<'py> Fed<'py> {
    /// A donated array that is read-only, or that another thread's call is reading, is only read.
    fn borrow(&self) -> PyResult<Borrow<'py>> {
        if self.donated
            && let Ok(bytes) = self.dense.bytes.try_readwrite()
        {
            return Ok(Borrow::Donated(bytes));
        }
        let refuse = |_| invalid(format!("input `{}` is being overwritten by a call on another thread", &*self.name));
        self.dense.bytes.try_readonly().map(Borrow::Shared).map_err(refuse)
    }
}

/// Withdraws the donation of each array that shares memory with another of the feed. The session then works on a copy.
fn keep_shared_memory(fed: &mut [Fed<'_>]) -> PyResult<()> {
    if !fed.iter().any(|fed| fed.donated) {
        return Ok(());
    }
    let addresses = Vec::from_iter(fed.iter().map(|fed| fed.dense.addresses()));
    for (fed, own) in fed.iter_mut().zip(&addresses).filter(|(fed, _)| fed.donated) {
        // It overlaps itself.
        fed.donated = addresses.iter().filter(|other| other.start < own.end && own.start < other.end).count() <= 1;
        if !fed.donated && fed.dense.room != fed.dense.ty.shape {
            fed.dense = fed.dense.without_room(&fed.name)?;
        }
    }
    Ok(())
}

impl Described {
    fn new(port: &Port) -> Self {
        let axis = |(axis, extent): (usize, &Extent)| match extent {
            Extent::Fixed(extent) => Some(Axis::Fixed(*extent)),
            // `INPUT.AXIS` is Eggja's name for a dimension that the model leaves unnamed.
            Extent::Named(name) if *name != format!("{}.{axis}", port.name) => Some(Axis::Named(name.clone())),
            _ => None,
        };
        let shape = port.shape.as_ref().map(|shape| shape.iter().enumerate().map(axis).collect());
        Self { name: port.name.clone(), dtype: port.dtype.map(DType::name), shape, optional: port.optional }
    }
}
