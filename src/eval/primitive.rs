//! What each primitive means on whole tensors. Float folds accumulate in `f64` and round once.

use super::bulk::{self, each_position, strided};
use super::scalar::{self, checked_index};
use crate::ir::{Contraction, DType, IndexMap, Op, Padding, ReduceOp, Scalar, Strided, Tensor, TensorType, row_major};
use crate::{Error, Result};

/// The value of `op` on `args`. Inputs and weights have none without their program.
pub(crate) fn apply(op: &Op, args: &[Tensor]) -> Result<Tensor> {
    let ty = op.infer(&args.iter().map(Tensor::ty).collect::<Vec<_>>())?;
    if let Some(result) = bulk::pointwise(op, args, &ty) {
        return result;
    }
    let dtype = ty.dtype;
    match op {
        Op::Input(..) | Op::Weight(..) => Err(Error::internal("a leaf was evaluated without its program")),
        Op::Pin => Ok(args[0].clone()),
        Op::Literal(value, shape) => strided(
            &Tensor::scalar(*value),
            &Strided { shape: shape.clone(), strides: vec![0; shape.len()], offset: 0 },
        ),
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

fn pad(tensor: &Tensor, padding: &Padding, ty: TensorType) -> Result<Tensor> {
    let (mut data, size, strides) = (Tensor::allocate(&ty)?, ty.dtype.size(), row_major(&ty.shape));
    (0..ty.elements()).for_each(|_| data.extend_from_slice(&padding.fill.bits().to_le_bytes()[..size]));
    let offset = padding.edges.iter().zip(&strides).map(|(&(before, _), stride)| before as i64 * stride).sum();
    let mut next = 0;
    each_position(&Strided { shape: tensor.shape().to_vec(), strides, offset }, |at| {
        data[size * at as usize..][..size].copy_from_slice(&tensor.bytes()[next..next + size]);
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

/// The columns of a matrix product that are summed at once, so that they stay in the cache.
const COLUMNS: usize = 256;

/// A contraction as a batch of matrix products, which are then put in the order of the result.
fn contract(spec: &Contraction, a: &Tensor, b: &Tensor, ty: TensorType) -> Result<Tensor> {
    let extents = spec.extents(a.shape(), b.shape())?;
    let size = |labels: &[usize]| labels.iter().map(|&label| extents[label]).product::<usize>();
    let only = |own: &[usize], other: &[usize]| {
        Vec::from_iter((0..spec.rank).filter(|l| own.contains(l) && !other.contains(l)))
    };
    // The operand with more elements of its own gives the columns, which are the inner loop.
    let (mut left, mut right) = ((a, &spec.left[..]), (b, &spec.right[..]));
    if size(&only(left.1, right.1)) > size(&only(right.1, left.1)) {
        (left, right) = (right, left);
    }
    let (rows, columns, summed) =
        (only(left.1, right.1), only(right.1, left.1), Vec::from_iter(spec.rank..extents.len()));
    let batch = Vec::from_iter((0..spec.rank).filter(|label| left.1.contains(label) && right.1.contains(label)));
    let ordered = |(tensor, own): (&Tensor, &[usize]), wanted: &[usize]| {
        let order = Vec::from_iter(wanted.iter().filter_map(|label| own.iter().position(|other| other == label)));
        apply(&Op::View(IndexMap::permute(tensor.shape(), &order)?), std::slice::from_ref(tensor))
    };
    let a = ordered(left, &[&batch[..], &rows, &summed].concat())?;
    let b = ordered(right, &[&batch[..], &summed, &columns].concat())?;

    let (sizes, mut data) = ([&batch, &rows, &summed, &columns].map(|labels| size(labels)), Tensor::allocate(&ty)?);
    data.resize(ty.bytes(), 0);
    let (dtype, width) = (ty.dtype, ty.dtype.size());
    let mut put =
        |at: usize, sum: Scalar| data[at * width..][..width].copy_from_slice(&sum.bits().to_le_bytes()[..width]);
    let float = |sum: f64, x: f64, y: f64| sum + x * y;
    match dtype {
        DType::F32 => {
            let ([a, b], words) = ([&a, &b].map(|tensor| tensor.bytes().as_chunks().0), data.as_chunks_mut().0);
            let step = |sum, x, y| float(sum, f32::from_le_bytes(x).into(), f32::from_le_bytes(y).into());
            products([a, b], sizes, step, |at, sums| fill(&mut words[at..], sums, |sum| (sum as f32).to_le_bytes()));
        }
        DType::I32 => {
            let ([a, b], words) = ([&a, &b].map(|tensor| tensor.bytes().as_chunks().0), data.as_chunks_mut().0);
            let step = |sum: i32, x, y| sum.wrapping_add(i32::from_le_bytes(x).wrapping_mul(i32::from_le_bytes(y)));
            products([a, b], sizes, step, |at, sums| fill(&mut words[at..], sums, i32::to_le_bytes));
        }
        _ if dtype.is_float() => products([&a.to_f64(), &b.to_f64()], sizes, float, |first, sums| {
            (first..).zip(sums).for_each(|(at, &sum)| put(at, Scalar::from_f64(dtype, sum)))
        }),
        _ => {
            let [a, b] = [a, b].map(|tensor| Vec::from_iter(tensor.scalars().map(Scalar::bits)));
            let step = |sum: u64, x: u64, y: u64| sum.wrapping_add(x.wrapping_mul(y));
            products([&a, &b], sizes, step, |first, sums| {
                (first..).zip(sums).for_each(|(at, &sum)| put(at, Scalar::from_bits(dtype, sum)))
            });
        }
    }
    let labels = [batch, rows, columns].concat();
    let sums =
        Tensor::from_bytes(TensorType::new(dtype, Vec::from_iter(labels.iter().map(|&label| extents[label])))?, data)?;
    ordered((&sums, &labels), &Vec::from_iter(0..spec.rank))
}

fn fill<T: Copy>(words: &mut [[u8; 4]], sums: &[T], bytes: impl Fn(T) -> [u8; 4]) {
    words.iter_mut().zip(sums).for_each(|(word, &sum)| *word = bytes(sum));
}

/// Gives `put` each run of elements of a batch of matrix products, and its position. Each is summed in order.
fn products<E: Copy, T: Copy + Default>(
    [a, b]: [&[E]; 2],
    [batch, rows, depth, columns]: [usize; 4],
    step: impl Fn(T, E, E) -> T,
    mut put: impl FnMut(usize, &[T]),
) {
    let mut sums = Vec::new();
    for matrix in 0..batch {
        for first in (0..columns).step_by(COLUMNS) {
            for row in matrix * rows..(matrix + 1) * rows {
                sums.clear();
                sums.resize(COLUMNS.min(columns - first), T::default());
                for (k, &x) in a[row * depth..][..depth].iter().enumerate() {
                    for (sum, &y) in sums.iter_mut().zip(&b[(matrix * depth + k) * columns + first..]) {
                        *sum = step(*sum, x, y);
                    }
                }
                put(row * columns + first, &sums);
            }
        }
    }
}
