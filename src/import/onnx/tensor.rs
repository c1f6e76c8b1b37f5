//! ONNX's element types and stored tensors, with their data inline or in a file beside the model.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use prost::Message;

use super::proto;
use super::small::Small;
use crate::error::{bail, ensure};
use crate::import::{files, folder_of};
use crate::ir::{DType, Scalar, Tensor, TensorType};
use crate::{Error, Result};

/// A sparse tensor is made dense, and a small file should not be able to ask for any amount of memory.
const MAX_SPARSE_ELEMENTS: usize = 1 << 28;

/// The element type with this number in ONNX, or the one that holds it.
pub(super) fn dtype(code: i64) -> Result<DType> {
    if let Some(small) = Small::of(code) {
        return Ok(small.held_as());
    }
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        8 => "string",
        14 | 15 => "complex",
        27 | 28 => "float6",
        _ => bail!(Invalid, "{code} is not an element type of ONNX"),
    };
    bail!(Unsupported, "the element type {name} is not supported; export with bool, integers or the usual floats")
}

/// The name and value in a `.pb` file of one tensor.
pub(in crate::import) fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    let read = |bytes: Bytes| {
        let stored = proto::Tensor::decode(bytes)
            .map_err(|cause| Error::invalid(format!("the file is truncated or is not an ONNX tensor ({cause})")))?;
        let tensor = decode(&stored, Some(path))?;
        Ok((stored.name, tensor))
    };
    read(files::read(path)?).map_err(|error: Error| error.at(path.display()))
}

/// The value of `stored`, which came from the file `owner`.
pub(super) fn decode(stored: &proto::Tensor, owner: Option<&Path>) -> Result<Tensor> {
    let Ok(shape) = stored.dims.iter().map(|&extent| usize::try_from(extent)).collect::<Result<Vec<_>, _>>() else {
        bail!(Invalid, "the shape {:?} has a negative extent", stored.dims);
    };
    let ty = TensorType::new(dtype(stored.data_type.into())?, shape)?;
    let Some(small) = Small::of(stored.data_type.into()) else { return elements(stored, ty, owner) };
    let packed = TensorType::new(DType::U8, [(ty.elements() * small.bits()).div_ceil(8)])?;
    small.unpack(elements(stored, packed, owner)?.bytes(), ty)
}

/// The data of `stored`, as a tensor of type `ty`.
fn elements(stored: &proto::Tensor, ty: TensorType, owner: Option<&Path>) -> Result<Tensor> {
    if stored.segment.is_some() {
        bail!(Unsupported, "a tensor stored in segments is not supported");
    }
    if stored.is_external {
        let data = external(stored, &ty, owner)?;
        return Tensor::from_bytes(ty, data);
    }
    if !stored.raw.is_empty() {
        return Tensor::shared(ty, stored.raw.clone());
    }
    let (count, bits): (usize, &dyn Fn(usize) -> u64) = match ty.dtype {
        DType::F32 => (stored.floats.len(), &|at| stored.floats[at].to_bits().into()),
        DType::F64 => (stored.doubles.len(), &|at| stored.doubles[at].to_bits()),
        DType::I64 => (stored.int64s.len(), &|at| stored.int64s[at] as u64),
        DType::U32 | DType::U64 => (stored.uint64s.len(), &|at| stored.uint64s[at]),
        _ => (stored.int32s.len(), &|at| stored.int32s[at] as u64),
    };
    ensure!(count == ty.elements(), "{ty} takes {} elements, but there are {count}", ty.elements());
    Tensor::from_fn(ty.clone(), |at| Scalar::from_bits(ty.dtype, bits(at)))
}

/// The dense value of a sparse tensor.
pub(super) fn decode_sparse(stored: &proto::SparseTensor, owner: Option<&Path>) -> Result<Tensor> {
    let (values, indices) = (decode(&stored.values, owner)?, decode(&stored.indices, owner)?);
    let ty = TensorType::new(values.dtype(), super::node::sizes(&stored.dims, "an extent")?)?;
    if ty.elements() > MAX_SPARSE_ELEMENTS {
        bail!(Limit, "the sparse {ty} is over the limit of {MAX_SPARSE_ELEMENTS} elements");
    }
    let extents = if indices.shape().len() == 2 { ty.shape.clone() } else { vec![ty.elements()] };
    let fits = indices.dtype().is_int() && indices.ty().elements() == values.ty().elements() * extents.len();
    ensure!(fits, "the indices {} do not fit the values {} of a sparse {ty}", indices.ty(), values.ty());
    let (mut data, size) = (Tensor::allocate(&ty)?, ty.dtype.size());
    data.resize(ty.bytes(), 0);
    for (number, value) in values.bytes().chunks(size).enumerate() {
        let mut position = 0;
        for (axis, &extent) in extents.iter().enumerate() {
            let index = indices.at(number * extents.len() + axis).to_int();
            ensure!((0..extent as i128).contains(&index), "the index {index} is outside the sparse {ty}");
            position = position * extent + index as usize;
        }
        data[position * size..][..size].copy_from_slice(value);
    }
    Tensor::from_bytes(ty, data)
}

fn external(stored: &proto::Tensor, ty: &TensorType, owner: Option<&Path>) -> Result<Vec<u8>> {
    let entry = |key: &str| stored.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let number = |key: &str| {
        let refusal = |text| Error::invalid(format!("the external data's {key} `{text}` is not a number"));
        entry(key).map(|text| text.parse::<u64>().map_err(|_| refusal(text))).transpose()
    };
    let Some(location) = entry("location") else { bail!(Invalid, "the external data has no location") };
    let Some(owner) = owner else { bail!(Invalid, "a model read from memory cannot use the file `{location}`") };
    let (offset, length) = (number("offset")?.unwrap_or(0), ty.bytes() as u64);
    if let Some(stated) = number("length")? {
        ensure!(stated == length, "{ty} takes {length} bytes, but `{location}` is said to hold {stated}");
    }
    let path = confined(owner, location)?;
    let failed = |cause| Error::io(Path::new(location), &cause).at("external data");
    let mut file = std::fs::File::open(path).map_err(failed)?;
    let mut start = Vec::new();
    (&file).take(64).read_to_end(&mut start).map_err(failed)?;
    if let Some(cause) = files::placeholder(&start).filter(|_| length > 0) {
        bail!(Invalid, "external data: {location}: {cause}");
    }
    let size = file.metadata().map_err(failed)?.len();
    ensure!(
        offset.checked_add(length).is_some_and(|end| end <= size),
        "external data: {location}: the file is truncated: it has {size} bytes, but {length} are needed from {offset} on"
    );
    let mut data = Tensor::allocate(ty)?;
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(length).read_to_end(&mut data)).map_err(failed)?;
    Ok(data)
}

/// The regular file at `location`, if it lies in the folder of `owner` with all links followed.
fn confined(owner: &Path, location: &str) -> Result<PathBuf> {
    let outside = || Error::invalid(format!("the external data `{location}` is outside the model's folder"));
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, &cause).at("external data"));
    let folder = folder_of(owner);
    let path = real(&folder.join(location))?;
    // Download caches link a model and its data into one store, whose folder is then the model's too.
    if !path.starts_with(real(folder)?) && path.parent() != real(owner)?.parent() {
        return Err(outside());
    }
    ensure!(path.is_file(), "the external data `{location}` is not a regular file");
    Ok(path)
}
