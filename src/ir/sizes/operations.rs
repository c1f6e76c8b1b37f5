//! Each operation on padded tensors.
//!
//! Padding may hold anything, NaN included. So it is masked where an operation folds an axis or reads an index
//! from it, and nowhere else. Where no axis is ranged, each operation comes out as it was written.

use super::layout::{Axis, Padded, Padder};
use super::{Size, Walk};
use crate::Result;
use crate::ir::{BinaryOp, Contraction, DType, Op, ReduceOp, Scalar, Value, row_major};

impl Padder {
    /// `op`, whose result has `shape`.
    pub(super) fn primitive(&mut self, op: &Op, mut args: Vec<Padded>, shape: Vec<Size>) -> Result<Padded> {
        let is_ranged = |x: &Padded| x.axes.iter().flat_map(Axis::factors).any(Size::is_ranged);
        if !args.iter().any(is_ranged) {
            let values = Vec::from_iter(args.iter().map(|arg| arg.value));
            let value = if let Op::View(map) = op {
                self.b.view(values[0], map.clone())
            } else {
                self.b.apply(op.clone(), &values)
            };
            return Ok(Padded::dense(value?, shape));
        }
        let dtype = self.b.ty(args[0].value)?.dtype;
        match *op {
            Op::Pad(ref padding) => {
                let is_padded = |&axis: &usize| padding.edges[axis] != (0, 0);
                let mut x = self.densely(args.remove(0), (0..shape.len()).filter(is_padded))?;
                let inner =
                    self.masked(&x, (0..shape.len()).filter(|&axis| padding.edges[axis].1 > 0), padding.fill)?;
                x.value = self.b.apply(op.clone(), &[inner])?;
                (0..shape.len()).filter(is_padded).for_each(|axis| x.axes[axis] = Axis::dense(shape[axis].clone()));
                Ok(x)
            }
            Op::Concat(axis) => self.concat(args, axis, shape[axis].clone()),
            Op::Gather(axis) => {
                let (data, indices) = (self.densely(args[0].clone(), [axis])?, &args[1]);
                let places = self.places(&data, axis, indices, 0)?;
                let elements = self.zeroed(&data, [axis])?;
                let axes = [&data.axes[..axis], &indices.axes, &data.axes[axis + 1..]].concat();
                Ok(Padded { value: self.b.gather(elements, places, axis)?, axes })
            }
            Op::Update { axis, combine } => self.update(args, axis, combine),
            Op::Reduce(fold, ref axes) => {
                let terms = self.masked(&args[0], axes.iter().copied(), fold.identity(dtype))?;
                axes.iter().rev().for_each(|&axis| drop(args[0].axes.remove(axis)));
                Ok(Padded { value: self.b.apply(op.clone(), &[terms])?, axes: args.remove(0).axes })
            }
            Op::ArgReduce { max, axis, last } => {
                let mut x = self.densely(args.remove(0), [axis])?;
                let terms =
                    self.masked(&x, [axis], if max { Scalar::lowest(dtype) } else { Scalar::highest(dtype) })?;
                let (size, mut place) = (x.axes.remove(axis).size()?, self.b.apply(op.clone(), &[terms])?);
                if last && size.is_ranged() {
                    // The padding wins only a tie with every element.
                    let end = self.number(&size)?;
                    let end = self.with_int(BinaryOp::Add, end, -1)?;
                    place = self.b.binary(BinaryOp::Min, place, end)?;
                }
                Ok(Padded { value: place, ..x })
            }
            Op::Scan(_, axis) => {
                let x = self.densely(args.remove(0), [axis])?;
                Ok(Padded { value: self.b.apply(op.clone(), &[x.value])?, ..x })
            }
            Op::Contract(ref spec) => self.contract(spec, args),
            _ => {
                let count = args.len();
                let align = |axis| self.align(&mut args, &Vec::from_iter((0..count).map(|arg| (arg, axis))));
                let axes = (0..shape.len()).map(align).collect::<Result<_>>()?;
                Ok(Padded { value: self.b.apply(op.clone(), &Vec::from_iter(args.iter().map(|arg| arg.value)))?, axes })
            }
        }
    }

    fn contract(&mut self, spec: &Contraction, mut args: Vec<Padded>) -> Result<Padded> {
        let (labels, mut axes) = ([&spec.left, &spec.right], Vec::new());
        for label in 0..spec.left.iter().chain(&spec.right).max().map_or(0, |last| last + 1) {
            let place = |arg: usize| Some((arg, labels[arg].iter().position(|&own| own == label)?));
            axes.push(self.align(&mut args, &Vec::from_iter((0..2).filter_map(place)))?);
        }
        axes.truncate(spec.rank);
        let mut operands = Vec::new();
        for (arg, labels) in args.iter().zip(labels) {
            operands.push(self.zeroed(arg, (0..labels.len()).filter(|&axis| labels[axis] >= spec.rank))?);
        }
        Ok(Padded { value: self.b.apply(Op::Contract(spec.clone()), &operands)?, axes })
    }

    fn concat(&mut self, mut parts: Vec<Padded>, axis: usize, size: Size) -> Result<Padded> {
        let rank = parts[0].axes.len();
        let mut axes = Vec::new();
        for other in 0..rank {
            axes.push(if other == axis {
                Axis::dense(size.clone())
            } else {
                self.align(&mut parts, &[(0, other), (1, other)])?
            });
        }
        let (first, second) = (self.densely(parts.remove(0), [axis])?, self.densely(parts.remove(0), [axis])?);
        let (length, room) = (first.axes[axis].size()?, second.axes[axis].size()?.most());
        if !length.is_ranged() || room == 0 {
            let joined = self.b.concat(&[first.value, second.value], axis)?;
            return Ok(Padded { value: self.with_room(joined, axis, size.most())?, axes });
        }
        let (positions, length) = (self.b.iota(size.most())?, self.number(&length)?);
        let (is_first, places) = (self.b.binary(BinaryOp::Lt, positions, length)?, self.b.sub(positions, length)?);
        let (is_first, places) = (self.along(is_first, axis, rank)?, self.clamp(places, 0, room as i64 - 1)?);
        let (early, late) =
            (self.with_room(first.value, axis, size.most())?, self.b.gather(second.value, places, axis)?);
        Ok(Padded { value: self.b.select(is_first, early, late)?, axes })
    }

    /// The `indices` as places along the dense `axis` of `data`. Those out of bounds stay so, and their padding is `spare`.
    fn places(&mut self, data: &Padded, axis: usize, indices: &Padded, spare: usize) -> Result<Value> {
        let (size, mut places) = (data.axes[axis].size()?, indices.value);
        if size.is_ranged() || spare > 0 {
            let (length, negative) = (self.number(&size)?, self.with_int(BinaryOp::Lt, places, 0)?);
            let from_end = self.b.add(places, length)?;
            let place = self.b.select(negative, from_end, places)?;
            let (above, below) = (self.with_int(BinaryOp::Lt, place, 0)?, self.b.binary(BinaryOp::Le, length, place)?);
            let (is_outside, outside) = (self.b.binary(BinaryOp::Or, above, below)?, self.int(size.most() as i64 + 1)?);
            places = self.b.select(is_outside, outside, place)?;
        }
        let places = Padded { value: places, axes: indices.axes.clone() };
        self.masked(&places, 0..indices.axes.len(), Scalar::from_int(DType::I64, spare as i128))
    }

    fn update(&mut self, mut args: Vec<Padded>, axis: usize, combine: Option<ReduceOp>) -> Result<Padded> {
        for other in 0..args[0].axes.len() {
            self.align(&mut args, &[if other == axis { (1, 0) } else { (0, other) }, (2, other)])?;
        }
        let mut base = self.densely(args[0].clone(), [axis])?;
        // Where the indices have padding, it writes to one more place after the last.
        let (room, has_padding) = (base.axes[axis].size()?.most(), args[1].axes[0].size()?.is_ranged());
        let places = self.places(&base, axis, &args[1], if has_padding { room } else { 0 })?;
        let values = self.zeroed(&args[2], [axis])?;
        let roomy = self.with_room(base.value, axis, room + usize::from(has_padding))?;
        let updated = self.b.update(roomy, places, values, axis, combine)?;
        base.value = self.with_room(updated, axis, room)?;
        for axis in &mut base.axes {
            *axis = Axis::Factors(axis.factors().to_vec());
        }
        Ok(base)
    }

    pub(super) fn slice(&mut self, x: Padded, axis: usize, start: &Size, count: Size, step: i64) -> Result<Padded> {
        let mut x = self.densely(x, [axis])?;
        let room = self.b.shape(x.value)?[axis] as i64;
        let last = |start: i64| start.saturating_add((count.most() as i64 - 1).saturating_mul(step));
        x.value = match start.constant().filter(|&start| (0..room).contains(&start) && (0..room).contains(&last(start)))
        {
            Some(start) => self.b.slice(x.value, axis, start as usize, count.most(), step)?,
            None => {
                let (steps, start) = (self.b.iota(count.most())?, self.number(start)?);
                let steps = self.with_int(BinaryOp::Mul, steps, step)?;
                let places = self.b.add(steps, start)?;
                let places = self.clamp(places, 0, room - 1)?;
                self.b.gather(x.value, places, axis)?
            }
        };
        x.axes[axis] = Axis::dense(count);
        Ok(x)
    }

    pub(super) fn walk(&mut self, mut x: Padded, walks: &[Walk], shape: Vec<Size>) -> Result<Padded> {
        let walkers = |along: usize| walks.iter().filter(|walk| walk.steps[along] != 0).count();
        let mut axes: Vec<Axis> = shape.iter().cloned().map(Axis::dense).collect();
        for (along, size) in shape.iter().enumerate().filter(|&(along, _)| walkers(along) == 0) {
            axes[along] = Axis::Repeated(size.clone());
        }
        let room = Vec::from_iter(shape.iter().map(Size::most));
        let (mut starts, mut edges) = (Vec::new(), Vec::new());
        for (axis, walk) in walks.iter().enumerate() {
            let size = x.axes[axis].size()?;
            match walk.follows().filter(|&along| walkers(along) == 1 && shape[along] == size) {
                Some(along) => axes[along] = x.axes[axis].clone(),
                None => x = self.densely(x, [axis])?,
            }
            // The view's padding may reach further than any of its elements do.
            let spans = || walk.steps.iter().zip(&room).map(|(step, &count)| step * (count as i64 - 1));
            let before = -(walk.start + spans().map(|span| span.min(0)).sum::<i64>()).min(0);
            let end = walk.start + spans().map(|span| span.max(0)).sum::<i64>() + 1;
            edges.push((before as usize, (end - size.most() as i64).max(0) as usize));
            starts.push(walk.start + before);
        }
        let source = self.b.pad(x.value, &edges, Scalar::from_int(DType::I64, 0))?;
        let units = row_major(&self.b.shape(source)?);
        let stride = |along: usize| walks.iter().zip(&units).map(|(walk, unit)| walk.steps[along] * unit).sum();
        let offset = starts.iter().zip(&units).map(|(start, unit)| start * unit).sum();
        Ok(Padded { value: self.b.strided(source, &room, &Vec::from_iter((0..room.len()).map(stride)), offset)?, axes })
    }
}
