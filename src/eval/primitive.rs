//! What each primitive means on whole tensors. Float folds accumulate in `f64` and round once.

use super::scalar::{self, checked_index};
use crate::ir::{
    BinaryOp, Contraction, DType, IndexMap, Op, Padding, ReduceOp, Scalar, Strided, Tensor, TensorType, row_major,
};
use crate::{Error, Result};

/// The value of `op` on `args`. Inputs and weights have none without their program.
pub(crate) fn apply(op: &Op, args: &[Tensor]) -> Result<Tensor> {
    let ty = op.infer(&args.iter().map(Tensor::ty).collect::<Vec<_>>())?;
    let dtype = ty.dtype;
    match op {
        Op::Input(..) | Op::Weight(..) => Err(Error::internal("a leaf was evaluated without its program")),
        Op::Pin => Ok(args[0].clone()),
        Op::Literal(value, _) => Tensor::from_fn(ty, |_| *value),
        Op::Iota(_) => Tensor::from_fn(ty, |at| Scalar::from_int(dtype, at as i128)),
        Op::Unary(op) => Tensor::from_fn(ty, |at| scalar::unary(*op, args[0].at(at))),
        Op::Binary(op) => Tensor::from_fn(ty, |at| scalar::binary(*op, args[0].at(at), args[1].at(at))),
        Op::Select => Tensor::from_fn(ty, |at| args[if args[0].at(at).bits() != 0 { 1 } else { 2 }].at(at)),
        Op::Cast(_) => Tensor::from_fn(ty, |at| args[0].at(at).cast(dtype)),
        Op::View(map) => map.layers().iter().try_fold(args[0].clone(), |tensor, layer| strided(&tensor, layer)),
        Op::Pad(padding) => pad(&args[0], padding, ty),
        Op::Concat(axis) => {
            let (outer, ..) = around(&ty.shape, *axis);
            let mut data = Tensor::allocate(&ty)?;
            for (row, part) in (0..outer).flat_map(|row| args.iter().map(move |part| (row, part.bytes()))) {
                data.extend_from_slice(&part[row * (part.len() / outer)..][..part.len() / outer]);
            }
            Tensor::from_bytes(ty, data)
        }
        Op::Gather(axis) => {
            let (_, extent, inner) = around(args[0].shape(), *axis);
            let rows = positions(&args[1], extent)?;
            Tensor::from_fn(ty, |at| {
                let (outer, row) = (at / inner / rows.len(), rows[at / inner % rows.len()]);
                args[0].at((outer * extent + row) * inner + at % inner)
            })
        }
        Op::Update { axis, combine } => {
            let (_, extent, inner) = around(&ty.shape, *axis);
            let rows = positions(&args[1], extent)?;
            let mut elements: Vec<Scalar> = args[0].scalars().collect();
            for (at, value) in args[2].scalars().enumerate() {
                let (outer, row) = (at / inner / rows.len(), rows[at / inner % rows.len()]);
                let old = &mut elements[(outer * extent + row) * inner + at % inner];
                *old = combine.map_or(value, |op| scalar::binary(op.binary(), *old, value));
            }
            Tensor::from_fn(ty, |at| elements[at])
        }
        Op::Reduce(op, axes) => {
            let (rows, width) = folded_last(&args[0], axes)?;
            let step = |total, at| accumulate(*op, total, rows.at(at));
            Tensor::from_fn(ty, |row| (row * width..(row + 1) * width).fold(start(*op, dtype), step))
        }
        Op::ArgReduce { max, axis, last } => {
            let (rows, width) = folded_last(&args[0], &[*axis])?;
            Tensor::from_fn(ty, |row| {
                let at = |column| rows.at(row * width + column);
                let better = |best, next| if scalar::takes_over(*max, *last, at(next), at(best)) { next } else { best };
                Scalar::from_int(dtype, (1..width).fold(0, better) as i128)
            })
        }
        Op::Scan(op, axis) => {
            let (_, extent, inner) = around(&ty.shape, *axis);
            let mut totals = vec![start(*op, dtype); inner.min(ty.elements())];
            Tensor::from_fn(ty, |at| {
                let before = if (at / inner).is_multiple_of(extent) { start(*op, dtype) } else { totals[at % inner] };
                totals[at % inner] = accumulate(*op, before, args[0].at(at));
                totals[at % inner]
            })
        }
        Op::Contract(spec) => contract(spec, &args[0], &args[1], ty),
    }
}

/// The number of elements before, along and after `axis`.
fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

fn positions(indices: &Tensor, extent: usize) -> Result<Vec<usize>> {
    indices.scalars().map(|index| checked_index(index.to_int() as i64, extent)).collect()
}

fn start(op: ReduceOp, dtype: DType) -> Scalar {
    op.identity(if dtype.is_float() { DType::F64 } else { dtype })
}

fn accumulate(op: ReduceOp, total: Scalar, element: Scalar) -> Scalar {
    scalar::binary(op.binary(), total, element.cast(total.dtype()))
}

/// Calls `visit` with the position of each element of `map`, in row-major order.
fn each_position(map: &Strided, mut visit: impl FnMut(usize)) {
    let (&width, &step) = (map.shape.last().unwrap_or(&1), map.strides.last().unwrap_or(&0));
    let outer = map.shape.len().saturating_sub(1);
    let rows = if width == 0 { 0 } else { map.shape[..outer].iter().product() };
    for row in 0..rows {
        let (mut rest, mut first) = (row, map.offset);
        for axis in (0..outer).rev() {
            first += (rest % map.shape[axis]) as i64 * map.strides[axis];
            rest /= map.shape[axis];
        }
        (0..width as i64).for_each(|column| visit((first + column * step) as usize));
    }
}

pub(super) fn strided(tensor: &Tensor, map: &Strided) -> Result<Tensor> {
    let ty = TensorType::new(tensor.dtype(), map.shape.clone())?;
    if ty.elements() == tensor.ty().elements() && *map == Strided::dense(&map.shape) {
        return tensor.reshaped(&map.shape);
    }
    let (mut data, source) = (Tensor::allocate(&ty)?, tensor.bytes());
    match ty.dtype.size() {
        // Weights are packed through here, and a constant size makes their copy a single move.
        4 => each_position(map, |at| data.extend_from_slice(&source[4 * at..4 * at + 4])),
        size => each_position(map, |at| data.extend_from_slice(&source[size * at..size * (at + 1)])),
    }
    Tensor::from_bytes(ty, data)
}

fn pad(tensor: &Tensor, padding: &Padding, ty: TensorType) -> Result<Tensor> {
    let (mut data, size, strides) = (Tensor::allocate(&ty)?, ty.dtype.size(), row_major(&ty.shape));
    (0..ty.elements()).for_each(|_| data.extend_from_slice(&padding.fill.bits().to_le_bytes()[..size]));
    let offset = padding.edges.iter().zip(&strides).map(|(&(before, _), stride)| before as i64 * stride).sum();
    let mut next = 0;
    each_position(&Strided { shape: tensor.shape().to_vec(), strides, offset }, |at| {
        data[size * at..][..size].copy_from_slice(&tensor.bytes()[next..next + size]);
        next += size;
    });
    Tensor::from_bytes(ty, data)
}

/// `tensor` with `axes` moved to the end in that order, and how many elements they span.
fn folded_last(tensor: &Tensor, axes: &[usize]) -> Result<(Tensor, usize)> {
    let shape = tensor.shape();
    let order: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let moved = apply(&Op::View(IndexMap::permute(shape, &order)?), std::slice::from_ref(tensor))?;
    Ok((moved, axes.iter().map(|&axis| shape[axis]).product()))
}

fn contract(spec: &Contraction, a: &Tensor, b: &Tensor, ty: TensorType) -> Result<Tensor> {
    let labels = spec.extents(a.shape(), b.shape())?.len();
    // Each operand becomes rows of the summed labels; each result element has one row of each.
    let rows = |tensor: &Tensor, own: &[usize]| -> Result<(Tensor, usize, Vec<usize>)> {
        let summed: Vec<usize> = (spec.rank..labels).filter_map(|label| own.iter().position(|&l| l == label)).collect();
        let (moved, width) = folded_last(tensor, &summed)?;
        let mut strides = vec![0; spec.rank];
        for (&label, stride) in own.iter().filter(|&&label| label < spec.rank).zip(row_major(moved.shape())) {
            strides[label] = if width == 0 { 0 } else { stride };
        }
        let mut starts = Vec::new();
        each_position(&Strided { shape: ty.shape.clone(), strides, offset: 0 }, |at| starts.push(at));
        Ok((moved, width, starts))
    };
    Tensor::allocate(&ty)?;
    let ((a, width, left), (b, _, right)) = (rows(a, &spec.left)?, rows(b, &spec.right)?);
    if ty.dtype.is_float() {
        let (a, b) = (a.to_f64(), b.to_f64());
        let dot = |at: usize| a[left[at]..][..width].iter().zip(&b[right[at]..]).fold(0.0, |sum, (x, y)| sum + x * y);
        return Tensor::from_fn(ty, |at| Scalar::from_f64(DType::F64, dot(at)));
    }
    let zero = Scalar::from_int(ty.dtype, 0);
    Tensor::from_fn(ty, |at| {
        let products = (0..width).map(|k| scalar::binary(BinaryOp::Mul, a.at(left[at] + k), b.at(right[at] + k)));
        products.fold(zero, |sum, product| scalar::binary(BinaryOp::Add, sum, product))
    })
}
