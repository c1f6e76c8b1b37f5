//! How a ranged axis lies in a padded tensor, and the masks and moves that follow from that.
//!
//! An axis that a reshape has merged keeps its factors, each padded by itself, so the reshape moves no data.
//! Its elements are moved together only for an operation that needs their positions.

use num_integer::gcd;

use super::Size;
use super::build::too_intricate;
use crate::Result;
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, Builder, DType, Scalar, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    /// It is these factors in row-major order. All but the first are ranged.
    Factors(Vec<Size>),
    /// Its elements are all equal, so it lies in any way.
    Repeated(Size),
}

impl Axis {
    /// The elements come first, and the padding after them.
    pub fn dense(size: Size) -> Self {
        Self::Factors(vec![size])
    }

    fn of(factors: impl IntoIterator<Item = Size>) -> Result<Self> {
        let mut merged: Vec<Size> = Vec::new();
        for factor in factors {
            match merged.last_mut().filter(|last| !factor.is_ranged() || last.fixed() == Some(1)) {
                Some(last) => *last = last.times(&factor).ok_or_else(too_intricate)?,
                None => merged.push(factor),
            }
        }
        Ok(if merged.is_empty() { Self::dense(1.into()) } else { Self::Factors(merged) })
    }

    pub fn factors(&self) -> &[Size] {
        match self {
            Self::Factors(factors) => factors,
            Self::Repeated(size) => std::slice::from_ref(size),
        }
    }

    pub fn size(&self) -> Result<Size> {
        Size::of_all(self.factors()).ok_or_else(too_intricate)
    }

    fn is_ranged(&self) -> bool {
        self.factors().iter().any(Size::is_ranged)
    }

    fn room(&self) -> usize {
        self.factors().iter().map(Size::most).product()
    }
}

/// A value of the padded program, and how each axis of the ranged one lies in it.
#[derive(Clone, Debug)]
pub(super) struct Padded {
    pub value: Value,
    pub axes: Vec<Axis>,
}

impl Padded {
    pub fn dense(value: Value, shape: Vec<Size>) -> Self {
        Self { value, axes: shape.into_iter().map(Axis::dense).collect() }
    }
}

/// Builds the padded program.
pub(super) struct Padder {
    pub b: Builder,
    /// The input that says how far each dimension is above its least value.
    pub point: Option<Value>,
}

impl Padder {
    /// The value of `size`, as an `i64` of rank 0.
    pub fn number(&mut self, size: &Size) -> Result<Value> {
        let (scale, factors) = size.parts();
        if let Some(sum) = size.linear() {
            return self.sum(&sum);
        }
        let mut product = self.int(scale)?;
        for factor in factors {
            let factor = self.sum(factor)?;
            product = self.b.mul(product, factor)?;
        }
        Ok(product)
    }

    pub fn int(&mut self, number: i64) -> Result<Value> {
        self.b.full(Scalar::from_int(DType::I64, number.into()), &[])
    }

    pub fn with_int(&mut self, op: BinaryOp, x: Value, number: i64) -> Result<Value> {
        if matches!((op, number), (BinaryOp::Add, 0) | (BinaryOp::Mul, 1)) {
            return Ok(x);
        }
        let number = self.int(number)?;
        self.b.binary(op, x, number)
    }

    fn sum(&mut self, sum: &Index) -> Result<Value> {
        let mut total = None;
        for (atom, scale) in &sum.terms {
            let atom = self.atom(atom)?;
            let term = self.with_int(BinaryOp::Mul, atom, *scale)?;
            total = Some(total.map_or(Ok(term), |total| self.b.add(total, term))?);
        }
        match total {
            Some(total) => self.with_int(BinaryOp::Add, total, sum.constant),
            None => self.int(sum.constant),
        }
    }

    fn atom(&mut self, atom: &Atom) -> Result<Value> {
        match (atom, self.point) {
            (Atom::Var(Var::Size(dim), _), Some(point)) => self.b.strided(point, &[], &[], (*dim).into()),
            (Atom::Var(..), _) => Err(crate::Error::internal("a size uses a variable that is no dimension")),
            (Atom::Div(inner, by) | Atom::Mod(inner, by), _) => {
                // Integers round towards zero, so the dividend is first raised above it.
                let raised = -inner.bounds().0.div_euclid(*by).min(0);
                let dividend = self.sum(&Index::clone(inner).offset(raised * by))?;
                if matches!(atom, Atom::Mod(..)) {
                    return self.with_int(BinaryOp::Rem, dividend, *by);
                }
                let quotient = self.with_int(BinaryOp::Div, dividend, *by)?;
                self.with_int(BinaryOp::Add, quotient, -raised)
            }
            (Atom::Clamp(inner, low, high), _) => {
                let inner = self.sum(inner)?;
                self.clamp(inner, *low, *high)
            }
        }
    }

    pub fn clamp(&mut self, x: Value, low: i64, high: i64) -> Result<Value> {
        let raised = self.with_int(BinaryOp::Max, x, low)?;
        self.with_int(BinaryOp::Min, raised, high)
    }

    /// `line`, which has one axis, to broadcast along `axis` of a tensor of `rank`.
    pub fn along(&mut self, line: Value, axis: usize, rank: usize) -> Result<Value> {
        self.b.keep_axes(line, &Vec::from_iter(1..rank - axis))
    }

    /// Whether each place of the `axes` of `x` holds an element; nothing if all do.
    pub fn mask(&mut self, x: &Padded, axes: impl IntoIterator<Item = usize>) -> Result<Option<Value>> {
        let mut all = None;
        for axis in axes {
            let factors = x.axes[axis].factors();
            let room = Vec::from_iter(factors.iter().map(Size::most));
            for (place, factor) in factors.iter().enumerate().filter(|(_, factor)| factor.is_ranged()) {
                let (positions, length) = (self.b.iota(room[place])?, self.number(factor)?);
                let mut inside = self.b.binary(BinaryOp::Lt, positions, length)?;
                inside = self.along(inside, place, room.len())?;
                inside = self.b.broadcast(inside, &room)?;
                inside = self.b.reshape(inside, &[x.axes[axis].room()])?;
                inside = self.along(inside, axis, x.axes.len())?;
                all = Some(all.map_or(Ok(inside), |all| self.b.binary(BinaryOp::And, all, inside))?);
            }
        }
        Ok(all)
    }

    /// `x` with `fill` in the padding of these `axes`.
    pub fn masked(&mut self, x: &Padded, axes: impl IntoIterator<Item = usize>, fill: Scalar) -> Result<Value> {
        let Some(mask) = self.mask(x, axes)? else { return Ok(x.value) };
        let fill = self.b.full(fill.cast(self.b.ty(x.value)?.dtype), &[])?;
        self.b.select(mask, x.value, fill)
    }

    /// The same with zeros. Before a gather, it tells the plan that the padding is never needed.
    pub fn zeroed(&mut self, x: &Padded, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        self.masked(x, axes, Scalar::from_int(DType::I64, 0))
    }

    /// `x` with `length` places along `axis`, of which it keeps the first.
    pub fn with_room(&mut self, x: Value, axis: usize, length: usize) -> Result<Value> {
        let ty = self.b.ty(x)?.clone();
        let mut edges = vec![(0, 0); ty.rank()];
        edges[axis].1 = length.saturating_sub(ty.shape[axis]);
        let padded = self.b.pad(x, &edges, Scalar::from_int(ty.dtype, 0))?;
        self.b.slice(padded, axis, 0, length, 1)
    }

    /// `x` with `axis` lying as `wanted`, which has the same size.
    pub fn moved(&mut self, mut x: Padded, axis: usize, wanted: &Axis) -> Result<Padded> {
        let own = &x.axes[axis];
        if matches!(own, Axis::Repeated(_)) || own.factors() == wanted.factors() || !own.is_ranged() {
            x.value = self.with_room(x.value, axis, wanted.room())?;
        } else {
            // Each place's position among the elements, and then where `x` has that position.
            let room = Vec::from_iter(wanted.factors().iter().map(Size::most));
            let mut position = self.int(0)?;
            for (place, factor) in wanted.factors().iter().enumerate() {
                let (digit, length) = (self.b.iota(room[place])?, self.number(factor)?);
                let (digit, higher) = (self.along(digit, place, room.len())?, self.b.mul(position, length)?);
                position = self.b.add(higher, digit)?;
            }
            let (mut source, mut stride) = (self.int(0)?, 1);
            for factor in own.factors().iter().rev() {
                let length = self.number(factor)?;
                let digit = self.b.binary(BinaryOp::Rem, position, length)?;
                let offset = self.with_int(BinaryOp::Mul, digit, stride)?;
                (source, position) = (self.b.add(source, offset)?, self.b.div(position, length)?);
                stride *= factor.most() as i64;
            }
            source = self.clamp(source, 0, (stride - 1).max(0))?;
            let (data, source) = (self.zeroed(&x, [axis])?, self.b.reshape(source, &[wanted.room()])?);
            x.value = self.b.gather(data, source, axis)?;
        }
        x.axes[axis] = wanted.clone();
        Ok(x)
    }

    /// `x` with the elements of each of these `axes` before its padding.
    pub fn densely(&mut self, mut x: Padded, axes: impl IntoIterator<Item = usize>) -> Result<Padded> {
        for axis in axes {
            let dense = Axis::dense(x.axes[axis].size()?);
            x = self.moved(x, axis, &dense)?;
        }
        Ok(x)
    }

    /// Makes these axes, each given by the number of one of `operands`, lie in one way, and gives that.
    pub fn align(&mut self, operands: &mut [Padded], axes: &[(usize, usize)]) -> Result<Axis> {
        let own = |&(operand, axis): &(usize, usize)| operands[operand].axes[axis].clone();
        let common = axes.iter().map(own).find(|axis| matches!(axis, Axis::Factors(_))).unwrap_or(own(&axes[0]));
        for &(operand, axis) in axes {
            operands[operand] = self.moved(operands[operand].clone(), axis, &common)?;
        }
        Ok(common)
    }

    pub fn reshape(&mut self, x: Padded, shape: Vec<Size>) -> Result<Padded> {
        let flat = Axis::of(x.axes.iter().flat_map(Axis::factors).cloned())?;
        let (value, axes) = match regrouped(flat.factors().to_vec(), &shape) {
            Some(axes) => (x.value, axes),
            None => {
                let line = Padded { value: self.b.reshape(x.value, &[flat.room()])?, axes: vec![flat] };
                let moved = self.moved(line, 0, &Axis::of(shape.iter().cloned())?)?;
                (moved.value, shape.into_iter().map(Axis::dense).collect())
            }
        };
        Ok(Padded { value: self.b.reshape(value, &Vec::from_iter(axes.iter().map(Axis::room)))?, axes })
    }
}

/// The `factors` as axes of `shape`, if that moves no element.
fn regrouped(mut factors: Vec<Size>, shape: &[Size]) -> Option<Vec<Axis>> {
    let mut axes = Vec::new();
    for size in shape.iter().rev() {
        let (mut rest, mut taken) = (size.clone(), Vec::new());
        while rest.fixed() != Some(1) {
            let mut next = factors.pop().filter(|factor| factor.most() > 0)?;
            if rest.exactly_over(&next).is_none() || rest.most() == 0 {
                // A number can be split off the end of a factor, since it leaves no padding between its elements.
                let common = Size::number(gcd(rest.parts().0, next.parts().0));
                factors.push(next.exactly_over(&common).filter(|_| common.most() > 1 && rest.most() > 0)?);
                next = common;
            }
            rest = rest.exactly_over(&next)?;
            taken.push(next);
        }
        axes.push(Axis::of(taken.into_iter().rev()).ok()?);
    }
    axes.reverse();
    factors.iter().all(|factor| factor.fixed() == Some(1)).then_some(axes)
}
