//! Building ranged programs: dimensions, and the operations whose attributes are sizes.
//!
//! Each checks that it is valid for all values of the dimensions, and gives a plain operation where none takes part.

use std::ops::RangeInclusive;

use super::{Boundary, Dim, Size, SizedOp, Walk, fixed, show};
use crate::error::{bail, ensure};
use crate::ir::{Builder, DType, IndexMap, NodeKind, Op, Scalar, TensorType, Value, row_major};
use crate::{Error, ErrorKind, Result};

/// The most ranged dimensions of a program.
const MAX_DIMS: usize = 64;

/// The lengths of `shape`, if none is ranged.
fn lengths(shape: &[Size]) -> Option<Vec<usize>> {
    shape.iter().map(Size::fixed).collect()
}

/// The error for arithmetic on sizes that has no [`Size`] for its result.
pub(crate) fn too_intricate() -> Error {
    Error::new(ErrorKind::Unsupported, "a size is not a product of sums of the ranged dimensions")
}

impl Builder {
    /// Declares a dimension that takes any value of `range` when the program runs, as the inputs' shapes say.
    ///
    /// Ranged axes pass through all operations. [`Builder::ty`] gives them their greatest lengths, and
    /// [`Builder::sizes`] their sizes. Operations that take a shape have a `sized_` form.
    ///
    /// ```
    /// use eggja::{Builder, DType, Tensor};
    ///
    /// let mut b = Builder::new();
    /// let rows = b.dim("rows", 1..=64)?;
    /// let x = b.sized_input("x", DType::F32, &[rows, 1.into()])?;
    /// let mean = b.mean(x, &[0])?;
    /// b.output("mean", mean)?;
    /// let outputs = b.finish()?.run(&[Tensor::from_f32(&[2, 1], &[1.0, 4.0])?])?;
    /// assert_eq!(outputs[0].to_f64(), [2.5]);
    /// # Ok::<(), eggja::Error>(())
    /// ```
    pub fn dim(&mut self, name: &str, range: RangeInclusive<usize>) -> Result<Size> {
        let dim = Dim::new(name, range)?;
        let example = dim.high;
        self.dim_with_example(dim, example)
    }

    /// The same, where types give the dimension the value `example` until the program is finished.
    pub(crate) fn dim_with_example(&mut self, dim: Dim, example: usize) -> Result<Size> {
        let dims = &mut self.program.ranges.dims;
        ensure!(dims.iter().all(|other| other.name != dim.name), "there are two dimensions called `{}`", dim.name);
        if dim.low == dim.high {
            return Ok(dim.low.into());
        }
        if dims.len() == MAX_DIMS {
            bail!(Limit, "the program is over the limit of {MAX_DIMS} ranged dimensions");
        }
        self.examples.push(example as i64 - dim.low as i64);
        let size = Size::of_dim(dims.len(), &dim);
        dims.push(dim);
        Ok(size)
    }

    /// The length of each axis of `value`.
    pub fn sizes(&self, value: Value) -> Result<Vec<Size>> {
        self.ty(value).map(|_| self.program.sizes(value))
    }

    /// Declares the next input, as [`Builder::input`] does.
    pub fn sized_input(&mut self, name: &str, dtype: DType, shape: &[Size]) -> Result<Value> {
        let value = self.input(name, dtype, &self.example(dtype, shape)?.shape)?;
        self.set_sizes(value, shape.to_vec());
        Ok(value)
    }

    /// The value of `size`, as an `i64` of rank 0.
    pub fn size_value(&mut self, size: &Size) -> Result<Value> {
        match size.constant() {
            Some(number) => self.apply(Op::Literal(Scalar::from_int(DType::I64, number.into()), Vec::new()), &[]),
            None => self.sized(SizedOp::Number(size.clone()), None, Vec::new()),
        }
    }

    /// As [`Builder::iota`].
    pub fn sized_iota(&mut self, count: &Size) -> Result<Value> {
        match count.fixed() {
            Some(count) => self.apply(Op::Iota(count), &[]),
            None => self.sized(SizedOp::Iota, None, vec![count.clone()]),
        }
    }

    /// As [`Builder::reshape`].
    pub fn sized_reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        let own = self.sizes(x)?;
        if let (Some(from), Some(to)) = (lengths(&own), lengths(shape)) {
            return self.view(x, IndexMap::reshape(&from, &to)?);
        }
        let [from, to] = [&own[..], shape].map(|shape| Size::of_all(shape).ok_or_else(too_intricate));
        let (from, to) = (from?, to?);
        if from != to {
            self.note_mismatch(&from, &to);
            bail!(Invalid, "cannot reshape {} to {}: the element counts may differ", self.show(&own), self.show(shape));
        }
        let node = self.program.node(x);
        let source = if node.kind == NodeKind::Sized(SizedOp::Reshape) { node.args[0] } else { x };
        if self.program.sizes(source) == shape {
            return Ok(source);
        }
        self.sized(SizedOp::Reshape, Some(source), shape.to_vec())
    }

    /// As [`Builder::broadcast`].
    pub fn sized_broadcast(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        let own = self.sizes(x)?;
        if let (Some(from), Some(to)) = (lengths(&own), lengths(shape)) {
            return self.view(x, IndexMap::broadcast(&from, &to)?);
        }
        let refusal = format!("cannot broadcast {} to {}", self.show(&own), self.show(shape));
        let Some(added) = shape.len().checked_sub(own.len()) else { return Err(Error::invalid(refusal)) };
        let mut walks = Vec::new();
        for (axis, size) in (added..).zip(&own) {
            if *size != shape[axis] && size.fixed() != Some(1) {
                self.note_mismatch(size, &shape[axis]);
                return Err(Error::invalid(refusal));
            }
            walks.push(Walk::along((*size == shape[axis]).then_some(axis), shape.len()));
        }
        self.walk(x, walks, shape)
    }

    /// As [`Builder::slice`].
    pub fn sized_slice(&mut self, x: Value, axis: usize, start: &Size, count: &Size, step: i64) -> Result<Value> {
        let shape = self.sizes(x)?;
        if lengths(&shape).is_some() && !start.is_ranged() && !count.is_ranged() {
            return self.slice_that_fits(x, axis, start, count.clone(), step);
        }
        ensure!(axis < shape.len(), "axis {axis} is out of range for {}", self.show(&shape));
        ensure!(
            count.fixed() == Some(0) || is_within(start, &[(step, count)], &shape[axis]),
            "{} elements from {} by {step} may not fit axis {axis} of {}",
            count.show(self.program.dims()),
            start.show(self.program.dims()),
            self.show(&shape)
        );
        self.slice_that_fits(x, axis, start, count.clone(), step)
    }

    /// A slice that the caller knows to lie inside its axis.
    pub(crate) fn slice_that_fits(
        &mut self,
        x: Value,
        axis: usize,
        start: &Size,
        count: Size,
        step: i64,
    ) -> Result<Value> {
        let mut shape = self.sizes(x)?;
        if let (Some(from), Some(start), Some(count)) = (lengths(&shape), start.fixed(), count.fixed()) {
            return self.view(x, IndexMap::slice(&from, axis, start, count, step)?);
        }
        ensure!(axis < shape.len() && count.is_natural(), "a slice cannot have a negative start or count");
        if (start.fixed(), &count, step) == (Some(0), &shape[axis], 1) {
            return Ok(x);
        }
        shape[axis] = count;
        self.sized(SizedOp::Slice { axis, start: start.clone(), step }, Some(x), shape)
    }

    /// The view of `shape` that `walks` each axis of `x`.
    pub(crate) fn walk(&mut self, x: Value, walks: Vec<Walk>, shape: &[Size]) -> Result<Value> {
        let own = self.sizes(x)?;
        let fits = walks.len() == own.len() && walks.iter().all(|walk| walk.steps.len() == shape.len());
        ensure!(fits, "a view of {} as {} needs a start and steps for each axis", self.show(&own), self.show(shape));
        for (axis, (walk, size)) in walks.iter().zip(&own).enumerate() {
            let steps = Vec::from_iter(walk.steps.iter().copied().zip(shape));
            let is_whole = shape.contains(&0.into()) || walk.follows().is_some_and(|along| shape[along] == *size);
            ensure!(
                is_whole || is_within(&Size::number(walk.start), &steps, size),
                "the view {} may reach outside axis {axis} of {}",
                self.show(shape),
                self.show(&own)
            );
        }
        self.walk_that_fits(x, walks, shape)
    }

    /// A view that the caller knows to lie inside `x`.
    pub(crate) fn walk_that_fits(&mut self, x: Value, walks: Vec<Walk>, shape: &[Size]) -> Result<Value> {
        let own = self.sizes(x)?;
        if let (Some(from), Some(to)) = (lengths(&own), lengths(shape)) {
            let units = row_major(&from);
            let total = |of: &dyn Fn(&Walk) -> i64| {
                walks
                    .iter()
                    .zip(&units)
                    .fold(0i64, |sum, (walk, unit)| sum.saturating_add(of(walk).saturating_mul(*unit)))
            };
            let strides = Vec::from_iter((0..to.len()).map(|axis| total(&|walk| walk.steps[axis])));
            return self.strided(x, &to, &strides, total(&|walk| walk.start));
        }
        if own == shape && walks.iter().enumerate().all(|(axis, walk)| walk.follows() == Some(axis)) {
            return Ok(x);
        }
        self.sized(SizedOp::Walk(walks), Some(x), shape.to_vec())
    }

    /// Whether `value` has a ranged axis.
    pub(crate) fn is_ranged(&self, value: Value) -> bool {
        self.program.ranges.shapes.contains_key(&value)
    }

    pub(crate) fn show(&self, shape: &[Size]) -> String {
        show(shape, self.program.dims())
    }

    /// The type of `value` as messages give it, such as `f32[batch, 8]`.
    pub(crate) fn show_type(&self, value: Value) -> String {
        format!("{}{}", self.program.node(value).ty.dtype, self.show(&self.program.sizes(value)))
    }

    /// Keeps the first two sizes that had to be equal and were not, which an importer may then make so.
    pub(crate) fn note_mismatch(&mut self, a: &Size, b: &Size) {
        self.mismatch.get_or_insert_with(|| (a.clone(), b.clone()));
    }

    pub(in crate::ir) fn set_sizes(&mut self, value: Value, shape: Vec<Size>) {
        if shape.iter().any(Size::is_ranged) {
            self.guesses.learn(&shape, &self.examples);
            self.program.ranges.shapes.insert(value, shape);
        }
    }

    /// The type that a value of `shape` has while it is built.
    pub(in crate::ir) fn example(&self, dtype: DType, shape: &[Size]) -> Result<TensorType> {
        let dims = self.examples.len();
        let is_foreign = |size: &Size| (dims..MAX_DIMS).any(|dim| size.uses(dim));
        ensure!(!shape.iter().any(is_foreign), "the size belongs to another builder");
        ensure!(shape.iter().all(Size::is_natural), "a length of {} may be negative", self.show(shape));
        TensorType::new(dtype, Vec::from_iter(shape.iter().map(Size::most)))?;
        TensorType::new(dtype, Boundary::shape(shape, &self.examples))
    }

    fn sized(&mut self, op: SizedOp, operand: Option<Value>, shape: Vec<Size>) -> Result<Value> {
        if let SizedOp::Number(size) | SizedOp::Slice { start: size, .. } = &op {
            ensure!((self.examples.len()..MAX_DIMS).all(|dim| !size.uses(dim)), "the size belongs to another builder");
        }
        let dtype = operand.map_or(Ok(DType::I64), |operand| self.ty(operand).map(|ty| ty.dtype))?;
        let scope = operand.map_or(0, |operand| self.home(&Op::Pin, &[operand]));
        let value = self.push(NodeKind::Sized(op), operand.as_slice(), self.example(dtype, &shape)?, scope)?;
        self.set_sizes(value, shape);
        Ok(value)
    }

    /// Gives each ranged value the type that has room for it, and checks that the inputs tell the dimensions.
    pub(in crate::ir) fn settle_sizes(&mut self) -> Result<()> {
        let program = &mut self.program;
        for (value, shape) in &program.ranges.shapes {
            let node = &mut program.nodes[value.index()];
            node.ty.shape = shape.iter().map(Size::most).collect();
            if let NodeKind::Op(Op::Input(number, ty)) = &mut node.kind {
                let input = &mut program.inputs[*number];
                let has_value = input.default.is_some() || input.fixed.is_some();
                ensure!(!has_value, "input `{}` has a ranged axis, so it cannot have a value of its own", input.name);
                (*ty, input.ty) = (node.ty.clone(), node.ty.clone());
                input.ranged = shape.iter().map(Size::is_ranged).collect();
            }
        }
        if program.is_ranged() { program.boundary().map(drop) } else { Ok(()) }
    }

    /// `shape`, which a caller gave as plain numbers, as sizes.
    pub(in crate::ir) fn lifted(&self, shape: &[usize]) -> Vec<Size> {
        if self.guesses.is_off() { fixed(shape) } else { shape.iter().map(|&n| self.guesses.size(n)).collect() }
    }
}

/// Whether `start + Σ step × i`, with each `i` below its count, always lies in `0..size`.
fn is_within(start: &Size, steps: &[(i64, &Size)], size: &Size) -> bool {
    let reach = |is_counted: fn(i64) -> bool| {
        let mut spans = steps.iter().filter(|(step, _)| is_counted(*step));
        spans.try_fold(start.clone(), |reach, (step, count)| {
            reach.plus(&count.minus(&1.into())?.times(&Size::number(*step))?)
        })
    };
    let end = reach(|step| step > 0).and_then(|last| last.plus(&1.into()));
    reach(|step| step < 0).is_some_and(|first| first.is_natural()) && end.is_some_and(|end| end.is_at_most(size))
}
