//! Quick loops for the operations that folding and packing weights mostly do. Each gives the bits of [`scalar`].

use half::{bf16, f16};

use super::scalar;
use crate::Result;
use crate::ir::{BinaryOp, DType, Op, Scalar, Strided, Tensor, TensorType};

/// A table of all the results is made if a tensor has this many times its entries.
const TABLE_USES: usize = 4;

/// The pointwise `op` on `args`, if there is a quick loop for it. The result has type `ty`.
pub(super) fn pointwise(op: &Op, args: &[Tensor], ty: &TensorType) -> Option<Result<Tensor>> {
    use DType::{BF16, F16, F32, I8, I16, I32, U8};
    let (from, to, float, int) = (args.first()?.dtype(), ty.dtype, f32::from_le_bytes, i32::from_le_bytes);
    let pays = |entries: usize| ty.elements() >= TABLE_USES * entries;
    let code = |bits: usize| Scalar::from_bits(from, bits as u64);
    Some(match (op, from, to) {
        (Op::Binary(BinaryOp::Add), F32, _) => zip(args, ty, |a, b| (float(a) + float(b)).to_le_bytes()),
        (Op::Binary(BinaryOp::Sub), F32, _) => zip(args, ty, |a, b| (float(a) - float(b)).to_le_bytes()),
        (Op::Binary(BinaryOp::Mul), F32, _) => zip(args, ty, |a, b| (float(a) * float(b)).to_le_bytes()),
        (Op::Binary(BinaryOp::Div), F32, _) => zip(args, ty, |a, b| (float(a) / float(b)).to_le_bytes()),
        (Op::Binary(BinaryOp::Sub), I32, _) => zip(args, ty, |a, b| int(a).wrapping_sub(int(b)).to_le_bytes()),
        (&Op::Binary(op), I8 | U8, _) if pays(1 << 16) => {
            let table =
                Vec::from_iter((0..1 << 16).map(|pair| scalar::binary(op, code(pair >> 8), code(pair)).bits() as u8));
            zip(args, ty, |[a], [b]| [table[usize::from(a) << 8 | usize::from(b)]])
        }
        (Op::Cast(_), F32, BF16) => map(args, ty, |x| bf16::from_f32(float(x)).to_le_bytes()),
        (Op::Cast(_), F32, F16) => map(args, ty, |x| f16::from_f32(float(x)).to_le_bytes()),
        (Op::Cast(_), F32, I8) => map(args, ty, |x| (float(x) as i8).to_le_bytes()),
        (Op::Cast(_), F16, F32) => map(args, ty, |x| f16::from_le_bytes(x).to_f32().to_le_bytes()),
        (Op::Cast(_), BF16, F32) => map(args, ty, |x| bf16::from_le_bytes(x).to_f32().to_le_bytes()),
        (Op::Cast(_), I32, F32) => map(args, ty, |x| (int(x) as f32).to_le_bytes()),
        (Op::Cast(_), I32, I16) => map(args, ty, |[low, high, _, _]| [low, high]),
        (Op::Cast(_), I32, I8 | U8) => map(args, ty, |[low, _, _, _]| [low]),
        (Op::Cast(_), I8 | U8, I8 | U8) => args[0].retyped(to),
        (Op::Cast(_), I8 | U8, I32 | F32) if pays(1 << 8) => {
            let table = Vec::from_iter((0..1 << 8).map(|bits| (code(bits).cast(to).bits() as u32).to_le_bytes()));
            map(args, ty, |[x]| table[usize::from(x)])
        }
        _ => return None,
    })
}

/// Room for a tensor of type `ty`, as elements of `N` bytes.
fn room<const N: usize>(ty: &TensorType) -> Result<Vec<[u8; N]>> {
    Tensor::allocate(ty)?;
    Ok(Vec::with_capacity(ty.elements()))
}

fn map<const A: usize, const N: usize>(
    args: &[Tensor],
    ty: &TensorType,
    one: impl Fn([u8; A]) -> [u8; N],
) -> Result<Tensor> {
    let mut data = room(ty)?;
    data.extend(args[0].bytes().as_chunks().0.iter().map(|&x| one(x)));
    Tensor::from_bytes(ty.clone(), data.into_flattened())
}

fn zip<const N: usize>(args: &[Tensor], ty: &TensorType, one: impl Fn([u8; N], [u8; N]) -> [u8; N]) -> Result<Tensor> {
    let (mut data, [a, b]) = (room(ty)?, [0, 1].map(|arg| args[arg].bytes().as_chunks().0));
    data.extend(a.iter().zip(b).map(|(&a, &b)| one(a, b)));
    Tensor::from_bytes(ty.clone(), data.into_flattened())
}

/// The elements of `tensor` that `map` shows.
pub(super) fn strided(tensor: &Tensor, map: &Strided) -> Result<Tensor> {
    let ty = TensorType::new(tensor.dtype(), map.shape.clone())?;
    let dense = Strided::dense(&map.shape).strides;
    let is_in_order = (0..dense.len()).all(|axis| map.shape[axis] == 1 || map.strides[axis] == dense[axis]);
    if ty.elements() == tensor.ty().elements() && is_in_order {
        return tensor.reshaped(&map.shape);
    }
    let data = match ty.dtype.size() {
        1 => copied::<1>(tensor.bytes(), map, &ty),
        2 => copied::<2>(tensor.bytes(), map, &ty),
        4 => copied::<4>(tensor.bytes(), map, &ty),
        _ => copied::<8>(tensor.bytes(), map, &ty),
    };
    Tensor::from_bytes(ty, data?)
}

/// The inner axes whose positions are listed once have at most this many elements, unless there is only one.
const LISTED: usize = 1 << 12;

fn copied<const N: usize>(source: &[u8], map: &Strided, ty: &TensorType) -> Result<Vec<u8>> {
    let (mut data, source) = (room::<N>(ty)?, source.as_chunks::<N>().0);
    let (rank, size) = (map.shape.len(), |axis: usize| map.shape[axis..].iter().product::<usize>());
    let split = (0..=rank).find(|&axis| size(axis) <= LISTED).unwrap_or(rank);
    let part = |axes: std::ops::Range<usize>, offset| Strided {
        shape: map.shape[axes.clone()].to_vec(),
        strides: map.strides[axes].to_vec(),
        offset,
    };
    let mut inner = Vec::new();
    each_position(&part(split..rank, 0), |at| inner.push(at));
    each_position(&part(0..split, map.offset), |first| {
        data.extend(inner.iter().map(|&at| source[(first + at) as usize]))
    });
    Ok(data.into_flattened())
}

/// Calls `visit` with the position of each element of `map`, in row-major order.
pub(super) fn each_position(map: &Strided, mut visit: impl FnMut(i64)) {
    let (&width, &step) = (map.shape.last().unwrap_or(&1), map.strides.last().unwrap_or(&0));
    let outer = map.shape.len().saturating_sub(1);
    let rows = if width == 0 { 0 } else { map.shape[..outer].iter().product() };
    for row in 0..rows {
        let (mut rest, mut first) = (row, map.offset);
        for axis in (0..outer).rev() {
            first += (rest % map.shape[axis]) as i64 * map.strides[axis];
            rest /= map.shape[axis];
        }
        (0..width as i64).for_each(|column| visit(first + column * step));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_loops_agree_with_the_scalar_meaning() {
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        for &dtype in DType::ALL {
            let ty = TensorType::new(dtype, [if dtype.size() == 1 { TABLE_USES << 16 } else { 1 << 12 }]).unwrap();
            let args =
                [0; 2].map(|_| Tensor::from_fn(ty.clone(), |_| Scalar::from_bits(dtype, random.u64(..))).unwrap());
            let binary = [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div, BinaryOp::Shr].map(Op::Binary);
            for op in binary.into_iter().chain(DType::ALL.iter().map(|&to| Op::Cast(to))) {
                let result = TensorType { dtype: if let Op::Cast(to) = op { to } else { dtype }, ..ty.clone() };
                let Some(quick) = pointwise(&op, &args, &result) else { continue };
                for (at, got) in quick.unwrap().scalars().enumerate().take(1 << 12) {
                    let wanted = match op {
                        Op::Binary(op) => scalar::binary(op, args[0].at(at), args[1].at(at)),
                        _ => args[0].at(at).cast(result.dtype),
                    };
                    assert!(got == wanted || (got.to_f64().is_nan() && wanted.to_f64().is_nan()), "{op:?} of {dtype}");
                }
                compared += 1;
            }
        }
        assert!(compared > 25);
    }
}
