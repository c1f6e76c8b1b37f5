//! Reading images between their pixels: `GridSample`, `AffineGrid` and `DeformConv`, and what the
//! operators on regions share with them.
//!
//! A coordinate has a few *taps* along its axis. Each combination of one tap from every axis is one
//! gather, whose indices and weights all the channels share.

use super::create::positions;
use super::pointwise::{complement, floored_remainder, scaled};
use super::window::{filter_kernel, stated};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::BinaryOp::{Add, And, Div, Eq, Min, Mul, Sub};
use crate::ir::{Builder, DType, UnaryOp, Value, row_major};

/// The most pixels that one value is interpolated from.
const MAX_TAPS: usize = 256;
/// A coordinate beyond any image, with room to spare in an `i64`.
const FAR: f64 = (1u64 << 62) as f64;
/// The slope of the cubic kernel at 1, as in PyTorch and OpenCV.
const CUBIC: f64 = -0.75;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    Zeros,
    Border,
    /// The image, mirrored about the centres of its outermost pixels or else about their edges.
    Mirror {
        centres: bool,
    },
}

/// One pixel that counts towards each point.
#[derive(Clone, Copy)]
struct Tap {
    /// An `i64` that is always in bounds.
    index: Value,
    weight: Option<Value>,
    /// Whether the pixel is in the image, where one that is not counts as 0.
    inside: Option<Value>,
}

/// A batch of images, `[batch, channel, spatial…]`, and how to read them.
pub struct Sampler {
    pub images: Value,
    pub filter: Filter,
    pub outside: Outside,
}

impl Sampler {
    /// The weighted pixels whose sum is the value at each point, each `[channel, point…]`. A point has
    /// the number of its image, and a float coordinate for each spatial axis. These broadcast together.
    pub fn terms(&self, b: &mut Builder, image: Value, coordinates: &[Value]) -> Result<Vec<Value>> {
        let shape = b.shape(self.images)?;
        let (extents, area) = (&shape[2..], shape[2..].iter().product::<usize>());
        let planes =
            b.move_axis(self.images, 1, 0).and_then(|planes| b.reshape(planes, &[shape[1], shape[0] * area]))?;
        let mut combined = vec![Tap { index: scaled(b, image, area as f64)?, weight: None, inside: None }];
        for ((&coordinate, &extent), stride) in coordinates.iter().zip(extents).zip(row_major(extents)) {
            let (taps, mut wider) = (self.taps(b, coordinate, extent)?, Vec::new());
            if combined.len() * taps.len() > MAX_TAPS {
                bail!(Limit, "interpolating along {} axes is over the limit of {MAX_TAPS} pixels", extents.len());
            }
            for (outer, tap) in combined.iter().flat_map(|outer| taps.iter().map(move |tap| (outer, tap))) {
                let index = scaled(b, tap.index, stride as f64).and_then(|offset| b.add(outer.index, offset))?;
                let weight = tap.weight.map(|own| b.with_optional(Mul, own, outer.weight)).transpose()?;
                let inside = tap.inside.map(|own| b.with_optional(And, own, outer.inside)).transpose()?;
                wider.push(Tap { index, weight, inside });
            }
            combined = wider;
        }
        let term = |tap: Tap| {
            let pixels = b.gather(planes, tap.index, 1).and_then(|pixels| b.with_optional(Mul, pixels, tap.weight))?;
            tap.inside.map_or(Ok(pixels), |inside| b.select_or(inside, pixels, 0.0))
        };
        combined.into_iter().map(term).collect()
    }

    /// The value at each point, as `[channel, point…]`.
    pub fn sample(&self, b: &mut Builder, image: Value, coordinates: &[Value]) -> Result<Value> {
        let terms = self.terms(b, image, coordinates)?;
        terms[1..].iter().try_fold(terms[0], |sum, &term| b.add(sum, term))
    }

    fn taps(&self, b: &mut Builder, coordinate: Value, extent: usize) -> Result<Vec<Tap>> {
        let floor =
            b.unary(if self.filter == Filter::Nearest { UnaryOp::Round } else { UnaryOp::Floor }, coordinate)?;
        let past = b.sub(coordinate, floor)?;
        let short = complement(b, past)?;
        let weights = match self.filter {
            Filter::Nearest => vec![(0.0, None)],
            Filter::Linear => vec![(0.0, Some(short)), (1.0, Some(past))],
            Filter::Cubic => vec![
                (-1.0, Some(cubic_far(b, past, short)?)),
                (0.0, Some(cubic_near(b, past)?)),
                (1.0, Some(cubic_near(b, short)?)),
                (2.0, Some(cubic_far(b, short, past)?)),
            ],
        };
        let (floor, last) = (b.cast(floor, DType::I64)?, extent as f64 - 1.0);
        // A coordinate that is far out saturates, and must not wrap when a tap's offset is added.
        let floor = b.clamp(floor, -FAR, FAR)?;
        let mut taps = Vec::new();
        for (offset, weight) in weights {
            let place = b.with_number(Add, floor, offset)?;
            let index = match self.outside {
                Outside::Mirror { centres } if extent > 1 => {
                    let period = b.scalar(DType::I64, 2.0 * if centres { last } else { extent as f64 })?;
                    let phase = floored_remainder(b, place, period)?;
                    let back = b.sub(period, phase).and_then(|back| b.with_number(Sub, back, f64::from(!centres)))?;
                    b.binary(Min, phase, back)?
                }
                _ => b.clamp(place, 0.0, last)?,
            };
            let inside = (self.outside == Outside::Zeros).then(|| b.binary(Eq, index, place)).transpose()?;
            taps.push(Tap { index, weight, inside });
        }
        Ok(taps)
    }
}

/// The cubic kernel at a `distance` of at most 1.
fn cubic_near(b: &mut Builder, distance: Value) -> Result<Value> {
    let (slope, square) =
        (b.with_numbers(distance, &[(Mul, CUBIC + 2.0), (Sub, CUBIC + 3.0)])?, b.mul(distance, distance)?);
    b.mul(slope, square).and_then(|bend| b.with_number(Add, bend, 1.0))
}

/// The cubic kernel at `1 + beyond`, where `rest` is `1 − beyond`.
fn cubic_far(b: &mut Builder, beyond: Value, rest: Value) -> Result<Value> {
    let (slope, square) = (scaled(b, beyond, CUBIC)?, b.mul(rest, rest)?);
    b.mul(slope, square)
}

pub fn grid_sample(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, grid) = (n.input(0)?, b.widen(n.input(1)?)?);
    let (ty, points) = (b.ty(x)?.clone(), b.ty(grid)?.clone());
    let fits = ty.rank() > 2
        && points.dtype.is_float()
        && points.rank() == ty.rank()
        && (points.shape[0], points.shape[ty.rank() - 1]) == (ty.shape[0], ty.rank() - 2);
    ensure!(fits, "the grid {points} does not fit {ty}");
    // Opset 20 dropped the `bi`.
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let (filter, centres) = (n.choice("mode", &filters)?, n.flag("align_corners", false)?);
    let borders = [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Mirror { centres })];
    let outside = n.choice("padding_mode", &borders)?;
    let working = if filter == Filter::Nearest { points.dtype } else { points.dtype.max(ty.dtype) };
    let mut coordinates = Vec::new();
    // The grid lists the last axis first.
    for (axis, &extent) in ty.shape[2..].iter().enumerate() {
        let (own, extent) = (b.part(grid, ty.rank() - 1, ty.rank() - 3 - axis)?, extent as f64);
        let steps: &[_] = if centres {
            &[(Add, 1.0), (Div, 2.0), (Mul, extent - 1.0)]
        } else {
            &[(Add, 1.0), (Mul, extent), (Sub, 1.0), (Div, 2.0)]
        };
        coordinates.push(b.cast(own, working).and_then(|own| b.with_numbers(own, steps))?);
    }
    let images = if filter == Filter::Nearest { x } else { b.cast(x, working)? };
    let image = positions(b, &points.shape[..ty.rank() - 1], 0)?;
    let values = Sampler { images, filter, outside }.sample(b, image, &coordinates)?;
    b.move_axis(values, 0, 1).and_then(|values| b.cast(values, ty.dtype))
}

pub fn affine_grid(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((theta, [batch, rank, columns]), size) =
        (n.ranked::<3>(b, 0)?, node::sizes(&n.decided_ints(b, 1)?, "an extent")?);
    let fits = b.ty(theta)?.dtype.is_float() && columns == rank + 1 && size.len() == rank + 2 && size[0] == batch;
    ensure!(fits, "the matrices {} do not fit the size {size:?}", b.ty(theta)?);
    let (shape, centres) = ([&size[2..], &[rank]].concat(), n.flag("align_corners", false)?);
    b.widened(theta, |b, theta| {
        let column =
            |b: &mut Builder, at| b.part(theta, 2, at).and_then(|own| b.keep_axes(own, &Vec::from_iter(1..=rank)));
        let mut sum = column(b, rank)?;
        for (axis, &extent) in size[2..].iter().enumerate() {
            let step = 2.0 / if centres { extent.max(2) - 1 } else { extent } as f64;
            let line = positions(b, &shape, axis).and_then(|line| b.cast(line, b.ty(theta)?.dtype))?;
            let line = b.with_numbers(line, &[(Mul, step), (Add, if centres { -1.0 } else { step / 2.0 - 1.0 })])?;
            let term = column(b, rank - 1 - axis).and_then(|factor| b.mul(factor, line))?;
            sum = b.add(sum, term)?;
        }
        Ok(sum)
    })
}

/// The samples at each tap's shifted place, contracted with the filters as a convolution's patches are.
pub fn deform_conv(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (kernel, ty, filters) = (filter_kernel(b, n)?, b.ty(n.input(0)?)?.clone(), b.shape(n.input(1)?)?);
    let sweeps = stated(n, kernel.len())?.0.sweeps(&ty.shape, &kernel)?;
    let (groups, shifts) = (n.count("group", Some(1))?, n.count("offset_group", Some(1))?);
    let (batch, channels, rank, taps) = (ty.shape[0], ty.shape[1], kernel.len(), kernel.iter().product::<usize>());
    let fits = ty.dtype.is_float()
        && filters[1].checked_mul(groups) == Some(channels)
        && filters[0].is_multiple_of(groups)
        && channels > 0
        && channels.is_multiple_of(shifts);
    ensure!(fits, "cannot convolve {ty} with filters of {filters:?} in {groups} groups and {shifts} offset groups");
    let (x, working) = (b.widen(n.input(0)?)?, ty.dtype.at_least_f32());
    let places: Vec<usize> = sweeps.iter().map(|sweep| sweep.positions).collect();
    let over = |leading: &[usize]| [leading, &places].concat();
    // Each group of channels that shares its offsets is an image of its own.
    let images = b.reshape(x, &[&[batch * shifts, channels / shifts], &ty.shape[2..]].concat())?;
    let points = over(&[&[batch * shifts], &kernel[..]].concat());
    let depth = (shifts * rank).saturating_mul(taps);
    let offsets = n.shaped(b, 2, working, &over(&[batch, depth]))?.map_or_else(|| n.input(2), Ok)?;
    let offsets = b.reshape(offsets, &over(&[&points[..=rank], &[rank]].concat()))?;
    let mut coordinates = Vec::new();
    for (axis, sweep) in sweeps.iter().enumerate() {
        let tap = positions(b, &points, 1 + axis).and_then(|tap| scaled(b, tap, sweep.dilation as f64))?;
        let start = positions(b, &points, 1 + rank + axis)?;
        let start = b.with_numbers(start, &[(Mul, sweep.stride as f64), (Sub, sweep.pads.0 as f64)])?;
        let plain = b.add(start, tap).and_then(|plain| b.cast(plain, working))?;
        coordinates.push(b.part(offsets, 1 + rank, axis).and_then(|offset| b.add(plain, offset))?);
    }
    let image = positions(b, &points, 0)?;
    let mut patches =
        Sampler { images, filter: Filter::Linear, outside: Outside::Zeros }.sample(b, image, &coordinates)?;
    if let Some(mask) = n.shaped(b, 4, working, &over(&[batch, shifts * taps]))? {
        patches = b.reshape(mask, &points).and_then(|mask| b.mul(patches, mask))?;
    }
    let (area, width) = (places.iter().product(), filters[1] * taps);
    let patches = b.move_axis(patches, 0, 1).and_then(|patches| b.reshape(patches, &[batch, groups, width, area]))?;
    let weights = b.widen(n.input(1)?).and_then(|weights| b.reshape(weights, &[groups, filters[0] / groups, width]))?;
    let sums = b
        .einsum("ngkp,gmk->ngmp", &[patches, weights])
        .and_then(|sums| b.reshape(sums, &over(&[batch, filters[0]])))?;
    let bias =
        n.shaped(b, 3, working, &filters[..1])?.map(|bias| b.keep_axes(bias, &Vec::from_iter(1..=rank))).transpose()?;
    b.with_optional(Add, sums, bias).and_then(|result| b.cast(result, ty.dtype))
}
