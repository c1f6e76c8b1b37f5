//! Convolution and pooling over `[batch, channel, spatial…]` tensors.
//!
//! Each is a pad, one strided view `[batch, channel, position…, tap…]`, and a fold over the taps.

use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::limits::MAX_ELEMENTS;
use crate::ir::sizes::{Walk, fixed, too_intricate};
use crate::ir::{Builder, Contraction, Op, ReduceOp, Scalar, Size, Tensor, TensorType, Value};

/// Along an axis with more positions, an average counts its taps when it runs, not in a table.
const MAX_LISTED_COUNTS: usize = 1 << 16;

/// How the window of a convolution or a pool moves. Each list has one entry for each spatial axis,
/// or is empty for the default.
///
/// ```
/// use eggja::{Builder, DType, Window};
///
/// let mut b = Builder::new();
/// let image = b.input("image", DType::F32, &[1, 3, 8, 8])?;
/// let mut window = Window::default();
/// window.strides = vec![2, 2];
/// let pooled = b.max_pool(image, &[2, 2], &window)?;
/// assert_eq!(b.ty(pooled)?.shape, [1, 3, 4, 4]);
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The distance between positions; 1 by default.
    pub strides: Vec<usize>,
    /// The padding before and after; none by default.
    pub pads: Vec<(usize, usize)>,
    /// The distance between taps; 1 by default.
    pub dilations: Vec<usize>,
    /// How many independent groups a convolution's channels form; 1 by default.
    pub groups: usize,
    /// Whether a last position that overhangs the padded end counts, if it starts before the padding.
    pub ceil_mode: bool,
    /// Whether an average counts the padding, as zeros.
    pub count_padding: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { strides: vec![], pads: vec![], dilations: vec![], groups: 1, ceil_mode: false, count_padding: false }
    }
}

/// A window's sweep along one spatial axis.
#[derive(Clone, Copy)]
pub(crate) struct Sweep {
    pub extent: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: (usize, usize),
    pub positions: usize,
}

impl Sweep {
    /// How many elements one window spans.
    fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// How many elements, padding included, all the positions span.
    fn reach(&self) -> usize {
        if self.positions == 0 { 0 } else { (self.positions - 1) * self.stride + self.span() }
    }

    /// How many taps at `position` lie in the padded coordinates `from..to`.
    fn taps_within(&self, position: usize, from: usize, to: usize) -> usize {
        let before = |edge: usize| edge.saturating_sub(position * self.stride).div_ceil(self.dilation).min(self.taps);
        before(to) - before(from)
    }
}

impl Window {
    /// The sweeps of a window of extents `kernel` over a tensor of `shape`.
    pub(crate) fn sweeps(&self, shape: &[usize], kernel: &[usize]) -> Result<Vec<Sweep>> {
        let rank = kernel.len();
        ensure!(shape.len() == rank + 2, "a window of {kernel:?} needs a tensor of rank {}, not {shape:?}", rank + 2);
        for (name, given) in
            [("strides", self.strides.len()), ("pads", self.pads.len()), ("dilations", self.dilations.len())]
        {
            ensure!(given == 0 || given == rank, "there are {given} {name} for {rank} spatial axes");
        }
        let sweep = |axis: usize| {
            let (extent, taps, pads) = (shape[axis + 2], kernel[axis], *self.pads.get(axis).unwrap_or(&(0, 0)));
            let (stride, dilation) = (*self.strides.get(axis).unwrap_or(&1), *self.dilations.get(axis).unwrap_or(&1));
            ensure!(
                taps > 0 && stride > 0 && dilation > 0,
                "a window's extents, strides and dilations must be positive"
            );
            if [taps.saturating_mul(dilation), stride, pads.0, pads.1].iter().any(|&size| size > MAX_ELEMENTS) {
                bail!(Limit, "the window is over the limit of {MAX_ELEMENTS} elements");
            }
            let (span, padded) = ((taps - 1) * dilation + 1, pads.0 + extent + pads.1);
            let room = padded + if self.ceil_mode { stride - 1 } else { 0 };
            ensure!(span <= room + stride, "a window that spans {span} does not fit an axis of {padded}");
            let mut positions = (room + stride - span) / stride;
            if self.ceil_mode && positions > 0 && (positions - 1) * stride >= pads.0 + extent {
                positions -= 1;
            }
            Ok(Sweep { extent, taps, stride, dilation, pads, positions })
        };
        (0..rank).map(sweep).collect()
    }
}

impl Builder {
    /// The convolution (a cross-correlation) of `x`, `[batch, channel, spatial…]`, with `weight`,
    /// `[filter, channel / groups, tap…]`, plus a `bias` of one value for each filter.
    pub fn conv(&mut self, x: Value, weight: Value, bias: Option<Value>, window: &Window) -> Result<Value> {
        let (ty, filters, groups) = (self.ty(x)?.clone(), self.ty(weight)?.clone(), window.groups);
        let fits = ty.rank() >= 2
            && (filters.rank(), filters.dtype) == (ty.rank(), ty.dtype)
            && groups > 0
            && filters.shape[1].checked_mul(groups) == Some(ty.shape[1])
            && filters.shape[0].is_multiple_of(groups);
        ensure!(fits, "cannot convolve {ty} with the filters {filters} in {groups} groups");
        let (count, channels, kernel) = (filters.shape[0], filters.shape[1], &filters.shape[2..]);
        let sweeps = self.sweeps(x, window, kernel)?;
        let (x, mut weight) = (self.widen(x)?, self.widen(weight)?);
        let mut patches = self.windows(x, &sweeps, Scalar::from_int(ty.dtype, 0))?;
        let shape = self.sizes(patches)?;
        let [n, g, c, m] = [0, 1, 2, 3];
        let positions: Vec<usize> = (0..kernel.len()).map(|axis| 4 + 2 * axis).collect();
        let taps: Vec<usize> = positions.iter().map(|label| label + 1).collect();
        let mut group = vec![];
        if groups > 1 {
            group.push(g);
            patches = self.sized_reshape(patches, &[&shape[..1], &fixed(&[groups, channels]), &shape[2..]].concat())?;
            weight = self.reshape(weight, &[&[groups, count / groups, channels], kernel].concat())?;
        }
        let spec = Contraction::new(
            &[&[n], &group[..], &[c], &positions, &taps].concat(),
            &[&group[..], &[m, c], &taps].concat(),
            &[&[n], &group[..], &[m], &positions].concat(),
        )?;
        let sums = self.apply(Op::Contract(spec), &[patches, weight])?;
        let mut result = self.sized_reshape(sums, &[&shape[..1], &[count.into()], &shape[2..ty.rank()]].concat())?;
        if let Some(bias) = bias {
            let given = self.ty(bias)?;
            ensure!(given.shape == [count] && given.dtype == ty.dtype, "the bias {given} does not fit {filters}");
            let bias = self.widen(bias)?;
            let bias = self.keep_axes(bias, &Vec::from_iter(1..=kernel.len()))?;
            result = self.add(result, bias)?;
        }
        self.cast(result, ty.dtype)
    }

    /// The maximum of each window of extents `kernel`. Padding never wins.
    pub fn max_pool(&mut self, x: Value, kernel: &[usize], window: &Window) -> Result<Value> {
        self.pool(ReduceOp::Max, x, &self.sweeps(x, window, kernel)?)
    }

    /// The mean of each window of extents `kernel`.
    pub fn avg_pool(&mut self, x: Value, kernel: &[usize], window: &Window) -> Result<Value> {
        let sweeps = self.sweeps(x, window, kernel)?;
        self.widened(x, |b, x| {
            let (dtype, sums) = (b.ty(x)?.dtype, b.pool(ReduceOp::Sum, x, &sweeps)?);
            // The number of taps that count is a product over the axes, and mostly one number.
            let (mut uniform, mut varying) = (1, Vec::new());
            for (axis, sweep) in sweeps.iter().enumerate() {
                let end = sweep.pads.0 + sweep.extent;
                let (from, to) = if window.count_padding { (0, end + sweep.pads.1) } else { (sweep.pads.0, end) };
                let size = b.sizes(x)?.swap_remove(axis + 2);
                if size.is_ranged() && !window.count_padding && sweep.pads != (0, 0) {
                    let one = b.scalar(dtype, 1.0)?;
                    let ones = b.sized_broadcast(one, &[1.into(), 1.into(), size])?;
                    let counts = b.pool(ReduceOp::Sum, ones, &[*sweep])?;
                    let shape = [&b.sizes(counts)?[2..], &fixed(&vec![1; sweeps.len() - axis - 1])].concat();
                    varying.push(b.sized_reshape(counts, &shape)?);
                    continue;
                }
                if from == 0 && sweep.reach() <= to {
                    uniform *= sweep.taps;
                    continue;
                }
                let mut shape = vec![1; sweeps.len() - axis];
                shape[0] = sweep.positions;
                varying.push(if sweep.positions <= MAX_LISTED_COUNTS {
                    let count = |position| Scalar::from_int(dtype, sweep.taps_within(position, from, to) as i128);
                    b.weight(Tensor::from_fn(TensorType::new(dtype, shape)?, count)?)?
                } else {
                    let ones = b.full(Scalar::from_int(dtype, 1), &[1, 1, to - from])?;
                    let counts =
                        b.pool(ReduceOp::Sum, ones, &[Sweep { extent: to - from, pads: (from, 0), ..*sweep }])?;
                    b.reshape(counts, &shape)?
                });
            }
            let first = if uniform == 1 { varying.pop() } else { None };
            let first = first.map_or_else(|| b.scalar(dtype, uniform as f64), Ok)?;
            let counts = varying.into_iter().try_fold(first, |product, counts| b.mul(product, counts))?;
            b.div(sums, counts)
        })
    }

    fn sweeps(&self, x: Value, window: &Window, kernel: &[usize]) -> Result<Vec<Sweep>> {
        if window.ceil_mode && self.sizes(x)?.iter().skip(2).any(Size::is_ranged) {
            bail!(Unsupported, "a window cannot round its positions up along a ranged axis");
        }
        window.sweeps(&self.shape(x)?, kernel)
    }

    /// The fold of each window.
    pub(crate) fn pool(&mut self, op: ReduceOp, x: Value, sweeps: &[Sweep]) -> Result<Value> {
        let windows = self.windows(x, sweeps, op.identity(self.ty(x)?.dtype))?;
        self.reduce(op, windows, &Vec::from_iter(2 + sweeps.len()..2 + 2 * sweeps.len()))
    }

    /// `x`, padded with `fill`, as `[batch, channel, position…, tap…]`.
    pub(crate) fn windows(&mut self, x: Value, sweeps: &[Sweep], fill: Scalar) -> Result<Value> {
        let after = |sweep: &Sweep| sweep.pads.1.max(sweep.reach().saturating_sub(sweep.pads.0 + sweep.extent));
        let edges: Vec<_> = [(0, 0); 2].into_iter().chain(sweeps.iter().map(|s| (s.pads.0, after(s)))).collect();
        let padded = self.pad(x, &edges, fill)?;
        let (whole, rank) = (self.sizes(padded)?, 2 + 2 * sweeps.len());
        let mut shape = [&whole[..], &fixed(&Vec::from_iter(sweeps.iter().map(|sweep| sweep.taps)))].concat();
        let mut walks = Vec::from_iter((0..whole.len()).map(|axis| Walk::along(Some(axis), rank)));
        for (axis, sweep) in (2..).zip(sweeps) {
            walks[axis].steps[axis] = sweep.stride as i64;
            walks[axis].steps[axis + sweeps.len()] = sweep.dilation as i64;
            shape[axis] = sweep.positions.into();
            if whole[axis].is_ranged() {
                let spare = whole[axis].plus(&Size::number(sweep.stride as i64 - sweep.span() as i64));
                shape[axis] = spare.and_then(|spare| spare.over(&sweep.stride.into())).ok_or_else(too_intricate)?;
            }
        }
        // Each window fits by the count of the positions.
        self.walk_that_fits(padded, walks, &shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::DType;

    fn averaged(extent: usize) -> crate::Program {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[1, 1, extent]).unwrap();
        let y = b.avg_pool(x, &[3], &Window { pads: vec![(2, 1)], ..Window::default() }).unwrap();
        b.output("y", y).unwrap();
        b.finish().unwrap()
    }

    #[test]
    fn a_long_average_needs_no_table_and_still_leaves_the_padding_out() {
        assert!(averaged(1 << 30).weights.is_empty());
        let extent = MAX_LISTED_COUNTS + 1;
        let fives = Tensor::from_f32(&[1, 1, extent], &vec![5.0; extent]).unwrap();
        assert_eq!(averaged(extent).run(&[fives]).unwrap()[0].to_f64(), vec![5.0; extent + 1]);
    }
}
