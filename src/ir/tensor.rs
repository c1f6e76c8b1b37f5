//! Tensor types and tensor data: dense, row-major and little-endian.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::limits::{MAX_ELEMENTS, MAX_RANK};
use super::{DType, Scalar};
use crate::Result;
use crate::error::{bail, ensure};

/// An element type and a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type, if it is within the [limits](super::limits).
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        check_shape(&shape)?;
        Ok(Self { dtype, shape })
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the data.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Refuses a shape beyond the limits. Empty axes count as 1, so strides cannot overflow either.
pub(super) fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        bail!(Limit, "rank {} is over the limit of {MAX_RANK}", shape.len());
    }
    let elements = shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent.max(1)));
    if elements.is_none_or(|elements| elements > MAX_ELEMENTS) {
        bail!(Limit, "shape {shape:?} is over the limit of {MAX_ELEMENTS} elements");
    }
    Ok(())
}

/// The strides of a dense row-major tensor, in elements.
pub(crate) fn row_major(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis].max(1) as i64;
    }
    strides
}

/// A tensor's value. Cloning shares the data; equality compares bits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    ty: TensorType,
    data: Bytes,
}

impl Tensor {
    /// A tensor over row-major little-endian bytes.
    pub fn from_bytes(ty: TensorType, data: Vec<u8>) -> Result<Self> {
        Self::shared(ty, data.into())
    }

    /// Like [`Tensor::from_bytes`], without copying.
    pub(crate) fn shared(ty: TensorType, mut data: Bytes) -> Result<Self> {
        check_shape(&ty.shape)?;
        ensure!(data.len() == ty.bytes(), "{ty} takes {} bytes, but there are {}", ty.bytes(), data.len());
        if ty.dtype == DType::Bool && data.iter().any(|&byte| byte > 1) {
            data = data.iter().map(|&byte| u8::from(byte != 0)).collect();
        }
        Ok(Self { ty, data })
    }

    /// A tensor whose element at each row-major position is given by `element`, cast to the type.
    pub fn from_fn(ty: TensorType, mut element: impl FnMut(usize) -> Scalar) -> Result<Self> {
        let mut data = Self::allocate(&ty)?;
        for position in 0..ty.elements() {
            let value = element(position);
            let value = if value.dtype() == ty.dtype { value } else { value.cast(ty.dtype) };
            data.extend_from_slice(&value.bits().to_le_bytes()[..ty.dtype.size()]);
        }
        Self::from_bytes(ty, data)
    }

    /// An `f32` tensor.
    pub fn from_f32(shape: &[usize], values: &[f32]) -> Result<Self> {
        Self::from_bytes(TensorType::new(DType::F32, shape)?, values.iter().flat_map(|v| v.to_le_bytes()).collect())
    }

    /// An `i64` tensor.
    pub fn from_i64(shape: &[usize], values: &[i64]) -> Result<Self> {
        Self::from_bytes(TensorType::new(DType::I64, shape)?, values.iter().flat_map(|v| v.to_le_bytes()).collect())
    }

    /// A tensor of rank 0.
    pub fn scalar(value: Scalar) -> Self {
        let data = Bytes::copy_from_slice(&value.bits().to_le_bytes()[..value.dtype().size()]);
        Self { ty: TensorType { dtype: value.dtype(), shape: Vec::new() }, data }
    }

    /// The type.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The row-major little-endian data.
    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.ty.elements()).map(|position| self.at(position))
    }

    /// The elements in row-major order, as `f64`.
    pub fn to_f64(&self) -> Vec<f64> {
        match self.ty.dtype {
            DType::F32 => self.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect(),
            _ => self.scalars().map(Scalar::to_f64).collect(),
        }
    }

    /// The element at a row-major position, which must be in range.
    pub(crate) fn at(&self, position: usize) -> Scalar {
        let bytes = &self.data[position * self.ty.dtype.size()..];
        let bits = match self.ty.dtype.size() {
            1 => bytes[0].into(),
            2 => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
            4 => u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
            _ => u64::from_le_bytes(std::array::from_fn(|byte| bytes[byte])),
        };
        Scalar::from_bits(self.ty.dtype, bits)
    }

    /// The same data under another shape with as many elements.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::shared(TensorType::new(self.ty.dtype, shape)?, self.data.clone())
    }

    /// The same bits as elements of another type of their size.
    pub(crate) fn retyped(&self, dtype: DType) -> Result<Self> {
        Self::shared(TensorType::new(dtype, self.shape())?, self.data.clone())
    }

    /// Room for the data of a tensor of this type, or an error where the machine has none.
    pub(crate) fn allocate(ty: &TensorType) -> Result<Vec<u8>> {
        check_shape(&ty.shape)?;
        let mut data = Vec::new();
        if data.try_reserve_exact(ty.bytes()).is_err() {
            bail!(Limit, "not enough memory for the {} bytes of a {ty} tensor", ty.bytes());
        }
        Ok(data)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let values: Vec<String> = self.scalars().take(SHOWN).map(|value| value.to_string()).collect();
        write!(f, "{} [{}{}]", self.ty, values.join(", "), if self.ty.elements() > SHOWN { ", …" } else { "" })
    }
}
