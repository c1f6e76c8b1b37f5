//! Between a caller's dense tensors and a padded program's: finding the sizes, and copying in and out.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Dim, Size};
use crate::error::{bail, ensure};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{Input, Tensor, TensorType, row_major};
use crate::{Error, Result};

/// The shapes of a ranged program's inputs and outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Boundary {
    pub dims: Vec<Dim>,
    /// How far above its least value each dimension has room to be.
    pub bounds: Vec<i64>,
    pub inputs: Vec<Vec<Size>>,
    pub outputs: Vec<Vec<Size>>,
    /// Where the dimensions are read from, in an order in which each needs only earlier ones.
    pub readings: Vec<Reading>,
}

/// An axis of an input, whose length is `scale` times a dimension's variable, plus `rest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub dim: usize,
    pub input: usize,
    pub axis: usize,
    pub scale: i64,
    pub rest: Size,
}

impl Boundary {
    /// It fails if the inputs' shapes do not tell a dimension that `is_used`.
    pub fn new(
        dims: Vec<Dim>,
        inputs: Vec<Vec<Size>>,
        outputs: Vec<Vec<Size>>,
        is_used: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let (mut readings, mut known) = (Vec::new(), vec![false; dims.len()]);
        let reading = |known: &[bool]| {
            let axes = inputs.iter().enumerate().flat_map(|(input, shape)| (0..shape.len()).map(move |at| (input, at)));
            axes.into_iter().find_map(|(input, axis)| {
                let mut rest = inputs[input][axis].linear()?;
                let is_open = |atom: &Atom| matches!(atom, Atom::Var(Var::Size(dim), _) if !known[*dim as usize]);
                let place = rest.terms.iter().position(|(atom, _)| is_open(atom))?;
                let (Atom::Var(Var::Size(dim), _), scale) = rest.terms.remove(place) else { return None };
                let rest = Size::sum(rest);
                let is_settled = (0..known.len()).all(|other| known[other] || !rest.uses(other));
                is_settled.then_some(Reading { dim: dim as usize, input, axis, scale, rest })
            })
        };
        while let Some(next) = reading(&known) {
            known[next.dim] = true;
            readings.push(next);
        }
        let shapes = || inputs.iter().chain(&outputs).flatten();
        let is_needed = |dim: usize| is_used(dim) || shapes().any(|size| size.uses(dim));
        if let Some(dim) = (0..dims.len()).find(|&dim| !known[dim] && is_needed(dim)) {
            bail!(Invalid, "`{}` has a range, but no input's shape tells its value", dims[dim].name);
        }
        Ok(Self { bounds: dims.iter().map(Dim::span).collect(), dims, inputs, outputs, readings })
    }

    /// How far each dimension is above its least value, for inputs of these `shapes`, which have the right ranks.
    pub fn point(&self, name: impl Fn(usize) -> String, shapes: &[&[usize]]) -> Result<Vec<i64>> {
        let mut point = vec![0; self.dims.len()];
        for &Reading { dim, input, axis, scale, ref rest } in &self.readings {
            let (length, Dim { name: own, low, high }) = (shapes[input][axis], &self.dims[dim]);
            point[dim] = (length as i64 - rest.at(&point)).div_euclid(scale);
            let size = self.inputs[input][axis].show(&self.dims);
            let through = if size == *own { String::new() } else { format!("it is `{size}`, and ") };
            ensure!(
                (0..=self.dims[dim].span()).contains(&point[dim]),
                "axis {axis} of input `{}` has length {length}, but {through}`{own}` has the range {low}..{high}",
                name(input)
            );
        }
        for (input, (sizes, shape)) in self.inputs.iter().zip(shapes).enumerate() {
            let Some(axis) = (0..sizes.len()).find(|&axis| sizes[axis].at(&point) != shape[axis] as i64) else {
                continue;
            };
            let sources = self.readings.iter().filter(|reading| sizes[axis].uses(reading.dim)).map(|reading| {
                let Dim { name: own, low, high } = &self.dims[reading.dim];
                let (value, source) = (*low as i64 + point[reading.dim], name(reading.input));
                format!("; `{own}`, in {low}..{high}, is {value} by axis {} of input `{source}`", reading.axis)
            });
            let size =
                if sizes[axis].is_ranged() { format!("`{}`, ", sizes[axis].show(&self.dims)) } else { "".into() };
            bail!(
                Invalid,
                "axis {axis} of input `{}` has length {}, but must be {size}{}{}",
                name(input),
                shape[axis],
                sizes[axis].at(&point),
                String::from_iter(sources)
            );
        }
        Ok(point)
    }

    /// Each dimension's variable, with the range that there is room for.
    pub fn variables(&self) -> Vec<Index> {
        (0..).zip(&self.bounds).map(|(dim, &most)| Index::var(Var::Size(dim), most as usize + 1)).collect()
    }

    /// `size` over those.
    pub fn bounded(&self, size: &Size) -> Option<Size> {
        size.substitute(&self.variables())
    }

    /// Whether there is room for `point`.
    pub fn has_room(&self, point: &[i64]) -> bool {
        point.iter().zip(&self.bounds).all(|(value, most)| (0..=*most).contains(value))
    }

    /// The point at which the dimensions have these `values`. One that is not named is at its greatest.
    pub fn point_of(dims: &[Dim], values: &BTreeMap<String, usize>) -> Result<Vec<i64>> {
        if let Some(stray) = values.keys().find(|&name| dims.iter().all(|dim| dim.name != *name)) {
            bail!(Invalid, "`{stray}` is no dimension with a range");
        }
        let above_least = |Dim { name, low, high }: &Dim| {
            let value = values.get(name).unwrap_or(high);
            ensure!((low..=high).contains(&value), "`{name}` cannot be {value}: it has the range {low}..{high}");
            Ok((value - low) as i64)
        };
        dims.iter().map(above_least).collect()
    }

    /// The point for `values`, once they are checked against `inputs`.
    pub fn check(&self, inputs: &[Input], values: &[Tensor]) -> Result<Vec<i64>> {
        Input::check_all(inputs, values)?;
        let point =
            self.point(|input| inputs[input].name.clone(), &Vec::from_iter(values.iter().map(Tensor::shape)))?;
        ensure!(self.has_room(&point), "the plan has no room for inputs of these shapes");
        Ok(point)
    }

    /// The inputs of the padded program, whose last is the sizes. `filler` gives each byte beyond a size.
    pub fn pad(&self, inputs: &[Input], values: &[Tensor], point: &[i64], filler: u8) -> Result<Vec<Tensor>> {
        let mut padded = Vec::new();
        for (input, value) in inputs.iter().zip(values) {
            let mut bytes = Tensor::allocate(&input.ty)?;
            bytes.resize(input.ty.bytes(), filler);
            copy_corner(value.ty(), value.bytes(), value.shape(), &mut bytes, &input.ty.shape);
            padded.push(Tensor::from_bytes(input.ty.clone(), bytes)?);
        }
        padded.push(Tensor::from_i64(&[point.len()], point)?);
        Ok(padded)
    }

    /// The dense tensors in the outputs of the padded program.
    pub fn unpad(&self, outputs: &[Tensor], point: &[i64]) -> Result<Vec<Tensor>> {
        let dense = |(output, sizes): (&Tensor, &Vec<Size>)| {
            let ty = TensorType::new(output.dtype(), Self::shape(sizes, point))?;
            if ty.shape.iter().zip(output.shape()).any(|(length, room)| length > room) {
                return Err(Error::internal("an output is larger than its memory"));
            }
            let mut bytes = vec![0; ty.bytes()];
            copy_corner(&ty, output.bytes(), output.shape(), &mut bytes, &ty.shape);
            Tensor::from_bytes(ty, bytes)
        };
        outputs.iter().zip(&self.outputs).map(dense).collect()
    }

    /// The lengths of `sizes` at `point`.
    pub fn shape(sizes: &[Size], point: &[i64]) -> Vec<usize> {
        sizes.iter().map(|size| size.at(point).max(0) as usize).collect()
    }
}

/// Copies a tensor of type `ty` from the first corner of one row-major array to that of another, given their shapes.
pub(crate) fn copy_corner(ty: &TensorType, from: &[u8], from_shape: &[usize], to: &mut [u8], to_shape: &[usize]) {
    each_run(ty, from_shape, to_shape, |source, target| to[target..][..source.len()].copy_from_slice(&from[source]));
}

/// Makes dense the tensor of type `ty` in the first corner of `bytes`, which have the shape `room`.
pub(crate) fn close_up(ty: &TensorType, bytes: &mut [u8], room: &[usize]) {
    each_run(ty, room, &ty.shape, |source, target| {
        if source.start != target {
            bytes.copy_within(source, target);
        }
    });
}

/// Calls `visit` in order for each run of the bytes of such a tensor, with its place in two arrays.
fn each_run(ty: &TensorType, from_shape: &[usize], to_shape: &[usize], mut visit: impl FnMut(Range<usize>, usize)) {
    if ty.elements() == 0 {
        return;
    }
    // The last axis that is cut, and those after it, are one run.
    let is_cut = |&axis: &usize| from_shape[axis] != ty.shape[axis] || to_shape[axis] != ty.shape[axis];
    let outer = (0..ty.rank()).rev().find(is_cut).unwrap_or(0);
    let run = ty.shape[outer..].iter().product::<usize>() * ty.dtype.size();
    let [from_strides, to_strides] = [from_shape, to_shape].map(row_major);
    for number in 0..ty.shape[..outer].iter().product() {
        let (mut rest, mut source, mut target): (usize, _, _) = (number, 0, 0);
        for axis in (0..outer).rev() {
            let at = rest % ty.shape[axis] * ty.dtype.size();
            source += at * from_strides[axis] as usize;
            target += at * to_strides[axis] as usize;
            rest /= ty.shape[axis];
        }
        visit(source..source + run, target);
    }
}
