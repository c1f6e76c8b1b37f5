//! `Resize` and its forerunner `Upsample`, one axis at a time.
//!
//! The places and weights are worked out at import, so an axis is a weighted sum of a few gathers.

use super::index::{MAX_LISTED, take};
use super::shape::repeated;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{Builder, DType, Scalar, Tensor, TensorType, UnaryOp, Value};

/// The most neighbours that one element is interpolated from.
const MAX_TAPS: usize = 256;

/// How one axis changes.
#[derive(Clone, Copy)]
struct Axis {
    from: f64,
    to: f64,
    /// The scale as a fraction, so that one that follows from sizes is exact.
    scale: (f64, f64),
    /// The part of the axis that is kept, from 0 to 1.
    region: (f64, f64),
}

impl Axis {
    fn unscaled(self, x: f64) -> f64 {
        x * self.scale.1 / self.scale.0
    }

    fn half_pixel(self, x: f64) -> f64 {
        self.unscaled(x + 0.5) - 0.5
    }

    fn cropped(self, x: f64) -> f64 {
        let (first, span) = (self.region.0 * (self.from - 1.0), (self.region.1 - self.region.0) * (self.from - 1.0));
        first + if self.to > 1.0 { x * span / (self.to - 1.0) } else { span / 2.0 }
    }
}

/// Where in the input a place of the output lies.
type Source = fn(Axis, f64) -> f64;

const SOURCES: [(&str, Source); 7] = [
    ("half_pixel", Axis::half_pixel),
    ("asymmetric", Axis::unscaled),
    ("align_corners", |axis, x| if axis.to > 1.0 { x * (axis.from - 1.0) / (axis.to - 1.0) } else { 0.0 }),
    ("pytorch_half_pixel", |axis, x| if axis.to > 1.0 { axis.half_pixel(x) } else { 0.0 }),
    ("half_pixel_symmetric", |axis, x| (axis.from - axis.unscaled(axis.to)) / 2.0 + axis.half_pixel(x)),
    ("tf_half_pixel_for_nn", |axis, x| axis.unscaled(x + 0.5)),
    ("tf_crop_and_resize", Axis::cropped),
];

/// Which element a place between two takes.
const ROUNDINGS: [(&str, Source); 4] = [
    ("round_prefer_floor", |_, x| (x - 0.5).ceil()),
    ("round_prefer_ceil", |_, x| (x + 0.5).floor()),
    ("floor", |_, x| x.floor()),
    ("ceil", |_, x| x.ceil()),
];

#[derive(Clone, Copy)]
enum Filter {
    Nearest(Source),
    Linear,
    Cubic(f64),
}

struct Sampling {
    source: Source,
    filter: Filter,
    antialias: bool,
    exclude_outside: bool,
    /// The value of places outside the input, where they do not take the border's.
    outside: Option<f64>,
}

pub fn upsample(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x)?;
    let scales = match n.opset < 9 {
        true => n.floats("scales")?.unwrap_or_default().iter().map(|&scale| scale.into()).collect(),
        false => n.decided(b, 1)?.to_f64(),
    };
    let nearest = Filter::Nearest(|axis, x| if axis.scale.0 < axis.scale.1 { x.ceil() } else { x.floor() });
    let filter = n.choice("mode", &[("nearest", nearest), ("linear", Filter::Linear), ("bilinear", Filter::Linear)])?;
    let sampling = Sampling { source: Axis::unscaled, filter, antialias: false, exclude_outside: false, outside: None };
    sampling.apply(b, x, (0..shape.len()).zip(by_scales(&shape, &scales)?).collect())
}

pub fn resize(b: &mut Builder, n: &mut Node) -> Result<Value> {
    if n.opset < 11 {
        return upsample(b, n);
    }
    let x = n.input(0)?;
    let whole = b.shape(x)?;
    let axes = n.listed("axes")?.map_or(Ok((0..whole.len()).collect()), |given| node::axes(given, whole.len()))?;
    let extents: Vec<usize> = axes.iter().map(|&axis| whole[axis]).collect();
    let present = |b: &Builder, n: &Node, at| n.optional(at).is_some_and(|x| b.ty(x).is_ok_and(|ty| ty.elements() > 0));
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let covering = n.choice("keep_aspect_ratio_policy", &policies)?;
    let mut changes = match (present(b, n, 2), present(b, n, 3)) {
        (true, false) => by_scales(&extents, &n.decided(b, 2)?.to_f64())?,
        (false, true) => by_sizes(&extents, &node::sizes(&n.decided_ints(b, 3)?, "a size")?, covering)?,
        _ => bail!(Invalid, "it takes either scales or sizes"),
    };
    let crops = n.text("coordinate_transformation_mode")?.is_some_and(|mode| mode == "tf_crop_and_resize");
    if present(b, n, 1) && crops {
        let region = n.decided(b, 1)?.to_f64();
        ensure!(region.len() == 2 * axes.len(), "the region must have a start and an end for each axis");
        changes.iter_mut().enumerate().for_each(|(at, axis)| axis.region = (region[at], region[axes.len() + at]));
    }
    let filters = [
        ("nearest", Filter::Nearest(n.choice("nearest_mode", &ROUNDINGS)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(n.float("cubic_coeff_a", -0.75)?)),
    ];
    let sampling = Sampling {
        source: n.choice("coordinate_transformation_mode", &SOURCES)?,
        filter: n.choice("mode", &filters)?,
        antialias: n.flag("antialias", false)?,
        exclude_outside: n.flag("exclude_outside", false)?,
        outside: Some(n.float("extrapolation_value", 0.0)?).filter(|_| crops),
    };
    sampling.apply(b, x, axes.into_iter().zip(changes).collect())
}

fn by_scales(extents: &[usize], scales: &[f64]) -> Result<Vec<Axis>> {
    let fits = scales.len() == extents.len() && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(fits, "it takes a positive scale for each of {} axes, not {scales:?}", extents.len());
    // Scales are `f32`, and so is their product with an extent: 10 × 0.7 is 7, not 6.99….
    let axis = |(&from, &scale): (&usize, &f64)| {
        let to = if scale == 1.0 { from as f64 } else { (from as f32 * scale as f32).floor().into() };
        Axis { from: from as f64, to, scale: (scale, 1.0), region: (0.0, 1.0) }
    };
    Ok(extents.iter().zip(scales).map(axis).collect())
}

/// With `covering`, all axes share the one scale that just covers the sizes, or just fits in them.
fn by_sizes(extents: &[usize], sizes: &[usize], covering: Option<bool>) -> Result<Vec<Axis>> {
    ensure!(sizes.len() == extents.len(), "it takes a size for each of {} axes, not {sizes:?}", extents.len());
    let scales = || sizes.iter().zip(extents).map(|(&to, &from)| (to as f64, from as f64));
    let order = |a: &(f64, f64), b: &(f64, f64)| (a.0 / a.1).total_cmp(&(b.0 / b.1));
    let common = covering.and_then(|covering| if covering { scales().max_by(order) } else { scales().min_by(order) });
    let axis = |own: (f64, f64)| {
        let to = common.map_or(own.0, |scale| (own.1 * scale.0 / scale.1).round());
        Axis { from: own.1, to, scale: common.unwrap_or(own), region: (0.0, 1.0) }
    };
    Ok(scales().map(axis).collect())
}

impl Sampling {
    fn apply(&self, b: &mut Builder, x: Value, mut changes: Vec<(usize, Axis)>) -> Result<Value> {
        let TensorType { dtype, shape, .. } = b.ty(x)?.clone();
        changes.retain(|(_, axis)| axis.to != axis.from || axis.scale.0 != axis.scale.1 || axis.region != (0.0, 1.0));
        let blends = !matches!(self.filter, Filter::Nearest(_));
        let working = if blends {
            dtype.max(if dtype.is_int() && dtype.size() > 2 { DType::F64 } else { DType::F32 })
        } else {
            dtype
        };
        let (mut x, mut masks) = (b.cast(x, working)?, Vec::new());
        for (number, axis) in changes {
            ensure!(axis.from > 0.0 || axis.to == 0.0, "the empty axis {number} cannot grow");
            if axis.to.max(axis.from) > MAX_LISTED as f64 {
                bail!(Limit, "resizing an axis of {} to {} is over the limit of {MAX_LISTED}", axis.from, axis.to);
            }
            let places: Vec<f64> = (0..axis.to as usize).map(|place| (self.source)(axis, place as f64)).collect();
            let mut line = vec![1; shape.len() - number];
            line[0] = places.len();
            x = match self.filter {
                Filter::Nearest(rounding) => nearest(b, x, number, axis, &places, rounding)?,
                _ => self.blend(b, x, number, axis, &places, &line)?,
            };
            if let Some(outside) = self.outside {
                let inside =
                    |at: usize| Scalar::from_int(DType::Bool, (0.0..=axis.from - 1.0).contains(&places[at]).into());
                masks.push((b.weight(Tensor::from_fn(TensorType::new(DType::Bool, line)?, inside)?)?, outside));
            }
        }
        for (inside, outside) in masks {
            let outside = b.scalar(working, outside)?;
            x = b.select(inside, x, outside)?;
        }
        if blends && !dtype.is_float() {
            x = b.unary(UnaryOp::Round, x)?;
        }
        b.cast(x, dtype)
    }

    /// How much an element counts at this distance from a place.
    fn weight(&self, distance: f64) -> f64 {
        match self.filter {
            Filter::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Filter::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }

    fn blend(
        &self,
        b: &mut Builder,
        x: Value,
        number: usize,
        axis: Axis,
        places: &[f64],
        line: &[usize],
    ) -> Result<Value> {
        let stretch = if self.antialias && !places.is_empty() { axis.unscaled(1.0).max(1.0) } else { 1.0 };
        let radius = (stretch * if matches!(self.filter, Filter::Cubic(_)) { 2.0 } else { 1.0 }).ceil();
        if 2.0 * radius > MAX_TAPS as f64 {
            bail!(Limit, "antialiasing over {} elements is over the limit of {MAX_TAPS}", 2.0 * radius);
        }
        let taps = 2 * radius as usize;
        let neighbour = |at: usize, tap: usize| places[at].floor() - radius + 1.0 + tap as f64;
        let share = |at: usize, tap: usize| match neighbour(at, tap) {
            neighbour if self.exclude_outside && !(0.0..axis.from).contains(&neighbour) => 0.0,
            neighbour => self.weight((neighbour - places[at]).abs() / stretch),
        };
        let totals: Vec<f64> = (0..places.len()).map(|at| (0..taps).map(|tap| share(at, tap)).sum()).collect();
        let ty = TensorType::new(b.ty(x)?.dtype, line)?;
        let term = |b: &mut Builder, tap: usize| {
            let values =
                take(b, x, number, places.len(), |at| neighbour(at, tap).min(axis.from - 1.0).max(0.0) as i64)?;
            let shares = Tensor::from_fn(ty.clone(), |at| Scalar::from_f64(ty.dtype, share(at, tap) / totals[at]))?;
            b.weight(shares).and_then(|shares| b.mul(values, shares))
        };
        let first = term(b, 0)?;
        (1..taps).try_fold(first, |sum, tap| term(b, tap).and_then(|next| b.add(sum, next)))
    }
}

fn nearest(b: &mut Builder, x: Value, number: usize, axis: Axis, places: &[f64], rounding: Source) -> Result<Value> {
    // Rounding to `f32` first puts a place that only the scale's own rounding moved back on its element.
    let index = |at: usize| rounding(axis, (places[at] as f32).into()).min(axis.from - 1.0).max(0.0) as i64;
    let times = (axis.to / axis.from) as usize;
    if times > 1 && axis.to % axis.from == 0.0 && (0..places.len()).all(|at| index(at) == (at / times) as i64) {
        return repeated(b, x, number, times, true);
    }
    take(b, x, number, places.len(), index)
}
