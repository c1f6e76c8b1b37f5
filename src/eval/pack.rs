//! Packing a weight: narrowing its elements, and putting them in the order of a layout.

use half::{bf16, f16};

use super::apply;
use super::primitive::strided;
use crate::Result;
use crate::ir::{DType, Layout, NIBBLES, Op, Padding, Scalar, Strided, Tensor, TensorType, row_major};

/// `tensor` as it lies in memory under `layout`. Any storage type must hold its values.
pub(crate) fn arrange(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    let storage = layout.encoding.storage;
    let mut whole = match storage {
        Some(storage) => narrowed(tensor, storage.element())?,
        None => tensor.clone(),
    };
    let mut edges = vec![(0, 0); tensor.shape().len()];
    for (axis, size) in layout.cuts() {
        edges[axis].1 = tensor.shape()[axis].next_multiple_of(size) - tensor.shape()[axis];
    }
    if edges.iter().any(|&edge| edge != (0, 0)) {
        whole = apply(&Op::Pad(Padding { edges, fill: Scalar::from_int(whole.dtype(), 0) }), &[whole])?;
    }
    let dense = row_major(whole.shape());
    let outer = layout.order.iter().map(|&axis| {
        let step = layout.cuts().find(|&(cut, _)| cut == axis).map_or(1, |(_, size)| size);
        (whole.shape()[axis] / step, dense[axis] * step as i64)
    });
    let (shape, strides) = outer.chain(layout.cuts().map(|(axis, size)| (size, dense[axis]))).unzip();
    let ordered = strided(&whole, &Strided { shape, strides, offset: 0 })?;
    if !layout.has_nibbles() {
        return Ok(ordered);
    }
    let pairs = ordered.bytes().as_chunks::<2>().0.iter().map(|[low, high]| (low & 15) | (high << 4));
    debug_assert_eq!(ordered.shape().last(), Some(&NIBBLES));
    Tensor::from_bytes(layout.stored_type(tensor.ty()), pairs.collect())
}

/// `tensor` cast to `to`, which holds its values.
fn narrowed(tensor: &Tensor, to: DType) -> Result<Tensor> {
    let ty = TensorType::new(to, tensor.shape())?;
    let floats = tensor.bytes().as_chunks::<4>().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let halves: Vec<[u8; 2]> = match (tensor.dtype(), to) {
        (from, _) if from == to => return Ok(tensor.clone()),
        (DType::F32, DType::BF16) => floats.map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
        (DType::F32, DType::F16) => floats.map(|x| f16::from_f32(x).to_le_bytes()).collect(),
        _ => return apply(&Op::Cast(to), std::slice::from_ref(tensor)),
    };
    Tensor::from_bytes(ty, halves.into_flattened())
}
