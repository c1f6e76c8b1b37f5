//! NumPy arrays as the bytes of tensors, and back, without copying.

use std::ops::Range;

use eggja::session::Memory;
use eggja::{DType, Tensor, TensorType};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PySlice, PyTuple};

use crate::error::{invalid, raise};

/// Each element type, with NumPy's letter for its kind and its code in the array interface.
const ELEMENT_TYPES: [(DType, u8, &str); 13] = [
    (DType::F32, b'f', "<f4"),
    (DType::I64, b'i', "<i8"),
    (DType::Bool, b'b', "|b1"),
    (DType::F16, b'f', "<f2"),
    (DType::F64, b'f', "<f8"),
    (DType::I8, b'i', "|i1"),
    (DType::I16, b'i', "<i2"),
    (DType::I32, b'i', "<i4"),
    (DType::U8, b'u', "|u1"),
    (DType::U16, b'u', "<u2"),
    (DType::U32, b'u', "<u4"),
    (DType::U64, b'u', "<u8"),
    // NumPy sees the `bfloat16` of `ml_dtypes` as two plain bytes.
    (DType::BF16, b'V', "|V2"),
];

fn type_code(dtype: DType) -> PyResult<&'static str> {
    let found = ELEMENT_TYPES.iter().find(|(known, ..)| *known == dtype);
    found.map(|&(.., code)| code).ok_or_else(|| invalid(format!("NumPy has no type for {dtype}")))
}

/// An input's elements, row-major and little-endian. They are the caller's own memory if that lies so.
pub struct Dense<'py> {
    pub ty: TensorType,
    /// The shape of `bytes`, in whose first corner the elements lie.
    pub room: Vec<usize>,
    pub bytes: Bound<'py, PyArray1<u8>>,
}

impl<'py> Dense<'py> {
    /// `value` for the input called `name`. Python's own numbers and lists are given the type `wanted`.
    pub fn new(name: &str, value: Bound<'py, PyAny>, wanted: Option<DType>) -> PyResult<Self> {
        static TO_DENSE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static ARRAY_CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        let is_dense = |array: &Bound<'py, PyUntypedArray>| {
            array.is_c_contiguous() && array.dtype().is_native_byteorder() != Some(false)
        };
        // A subclass, such as a matrix, may reshape in a way of its own.
        let is_plain = value.get_type().is(ARRAY_CLASS.import(py, "numpy", "ndarray")?);
        let array = match value.cast::<PyUntypedArray>() {
            Ok(array) if is_plain && is_dense(array) => array.clone(),
            _ => {
                let to_dense = TO_DENSE.import(py, "eggja._arrays", "to_dense")?;
                to_dense.call1((name, value, wanted.map(type_code).transpose()?))?.cast_into()?
            }
        };
        let descr = array.dtype();
        let matches =
            |&&(dtype, kind, _): &&(DType, u8, &str)| kind == descr.kind() && dtype.size() == descr.itemsize();
        let Some(&(dtype, ..)) = ELEMENT_TYPES.iter().find(matches) else {
            return Err(invalid(format!("input `{name}` has elements of type {descr}, which Eggja does not take")));
        };
        let ty = TensorType::new(dtype, array.shape()).map_err(|error| invalid(format!("input `{name}`: {error}")))?;
        let flat = array.call_method0(intern!(py, "ravel"))?;
        let bytes = flat.call_method1(intern!(py, "view"), (PyArrayDescr::of::<u8>(py),))?.cast_into()?;
        Ok(Self { room: ty.shape.clone(), ty, bytes })
    }

    /// `value` with all the memory around it, if it is the first corner of an output's memory, as a cache is.
    pub fn with_room(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let Ok(array) = value.cast::<PyUntypedArray>() else { return Ok(None) };
        // NumPy makes the array over the whole memory the base of every view of it.
        let Ok(whole) = array.getattr(intern!(value.py(), "base"))?.cast_into::<PyUntypedArray>() else {
            return Ok(None);
        };
        if !whole.getattr(intern!(value.py(), "base"))?.is_instance_of::<OutputMemory>() {
            return Ok(None);
        }
        let start = |array: &Bound<'py, PyUntypedArray>| {
            array.getattr(intern!(value.py(), "__array_interface__"))?.get_item("data")?.extract::<(usize, bool)>()
        };
        let is_alike = array.strides() == whole.strides() && array.dtype().is_equiv_to(&whole.dtype());
        let is_inside = array.shape().iter().zip(whole.shape()).all(|(own, room)| own <= room);
        let has_room = whole.getattr(intern!(value.py(), "base"))?.cast_into::<OutputMemory>()?.get().has_room;
        if !(has_room && is_alike && is_inside && start(array)? == start(&whole)?) {
            return Ok(None);
        }
        let whole = Self::new(name, whole.into_any(), None)?;
        Ok(Some(Self { ty: TensorType::new(whole.ty.dtype, array.shape()).map_err(raise)?, ..whole }))
    }

    /// A dense copy.
    pub fn without_room(&self, name: &str) -> PyResult<Self> {
        let whole = self.reinterpreted(&TensorType::new(self.ty.dtype, &self.room[..]).map_err(raise)?)?;
        Self::new(name, corner(&whole, &self.ty.shape)?.call_method0("copy")?, None)
    }

    /// Where its bytes are.
    pub fn addresses(&self) -> Range<usize> {
        self.bytes.data().addr()..self.bytes.data().addr() + self.bytes.len()
    }

    /// A copy as a tensor.
    pub fn to_tensor(&self) -> PyResult<Tensor> {
        Tensor::from_bytes(self.ty.clone(), self.bytes.to_vec()?).map_err(raise)
    }

    /// The same memory as an array of another type.
    pub fn reinterpreted(&self, ty: &TensorType) -> PyResult<Bound<'py, PyAny>> {
        let py = self.bytes.py();
        let typed = self.bytes.call_method1(intern!(py, "view"), (type_code(ty.dtype)?,))?;
        typed.call_method1(intern!(py, "reshape"), (PyTuple::new(py, &ty.shape)?,))
    }
}

/// The memory of an output. It is the base of the array over it, and goes back to its session with that array.
#[pyclass(frozen, module = "eggja._native")]
struct OutputMemory {
    _memory: Memory,
    address: usize,
    ty: TensorType,
    /// Whether the output is only a corner of it.
    has_room: bool,
}

#[pymethods]
impl OutputMemory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        const INTERFACE_VERSION: u8 = 3;
        let (interface, read_only) = (PyDict::new(py), false);
        interface.set_item(intern!(py, "version"), INTERFACE_VERSION)?;
        interface.set_item(intern!(py, "shape"), PyTuple::new(py, &self.ty.shape)?)?;
        interface.set_item(intern!(py, "typestr"), type_code(self.ty.dtype)?)?;
        interface.set_item(intern!(py, "data"), (self.address, read_only))?;
        Ok(interface)
    }
}

/// An array over `memory`, which holds a tensor of type `ty`, or `has_room` around a smaller one.
pub fn array_over(py: Python<'_>, mut memory: Memory, ty: TensorType, has_room: bool) -> PyResult<Bound<'_, PyAny>> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    assert_eq!(memory.len(), ty.bytes(), "an output's memory is as large as its type");
    let address = memory.as_mut_ptr().expose_provenance();
    AS_ARRAY.import(py, "numpy", "asarray")?.call1((OutputMemory { _memory: memory, address, ty, has_room },))
}

/// The view of the first corner of `array` that has `shape`.
pub fn corner<'py>(array: &Bound<'py, PyAny>, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let py = array.py();
    array.get_item(PyTuple::new(py, shape.iter().map(|&length| PySlice::new(py, 0, length as isize, 1)))?)
}
