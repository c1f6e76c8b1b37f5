//! Packing a weight: narrowing its elements, and putting them in the order of a layout.

use super::apply;
use super::bulk::strided;
use crate::Result;
use crate::ir::{Layout, Op, Padding, Scalar, Storage, Strided, Tensor, row_major};

/// `tensor` as it lies in memory under `layout`. Any storage type must hold its values.
pub(crate) fn arrange(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    let mut whole = tensor.clone();
    if let Some(narrow) = layout.encoding.storage.map(Storage::element).filter(|&narrow| narrow != tensor.dtype()) {
        whole = apply(&Op::Cast(narrow), &[whole])?;
    }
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
    Tensor::from_bytes(layout.stored_type(tensor.ty()), pairs.collect())
}
