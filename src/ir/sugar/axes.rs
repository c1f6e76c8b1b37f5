//! Rearranging whole axes: moving and reversing one, cutting it into rows, and joining rows again.

use crate::Result;
use crate::error::ensure;
use crate::ir::{Builder, NodeKind, Op, Scalar, Strided, Value};

impl Builder {
    /// `x` with its axis `from` moved to be axis `to`.
    pub(crate) fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let ty = self.ty(x)?;
        ensure!(from.max(to) < ty.rank(), "{ty} has no axis {}", from.max(to));
        let mut order: Vec<usize> = (0..ty.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// `x` read from the end of `axis`.
    pub(crate) fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        if let Some(size) = self.sizes(x)?.get(axis).filter(|size| size.is_ranged()) {
            let last = size.minus(&1.into()).ok_or_else(crate::ir::sizes::too_intricate)?;
            return self.slice_that_fits(x, axis, &last, size.clone(), -1);
        }
        let extent = self.ty(x)?.shape.get(axis).copied().unwrap_or(0);
        self.slice(x, axis, extent.saturating_sub(1), extent, -1)
    }

    /// The part of `x` at `index` along `axis`, without that axis.
    pub(crate) fn part(&mut self, x: Value, axis: usize, index: usize) -> Result<Value> {
        let (thin, mut shape) = (self.slice(x, axis, index, 1, 1)?, self.shape(x)?);
        shape.remove(axis);
        self.reshape(thin, &shape)
    }

    /// The row of `x` that a loop over its first axis reads on the trip `counter`. With no rows there
    /// is no trip, and zeros stand in.
    pub(crate) fn row(&mut self, x: Value, counter: Value) -> Result<Value> {
        let ty = self.ty(x)?.clone();
        match ty.shape.split_first() {
            Some((0, rest)) => self.full(Scalar::from_int(ty.dtype, 0), rest),
            _ => self.gather(x, counter, 0),
        }
    }

    /// Each [part](Self::part) of `x` along `axis`.
    pub(crate) fn unstack(&mut self, x: Value, axis: usize) -> Result<Vec<Value>> {
        let ty = self.ty(x)?;
        ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
        (0..ty.shape[axis]).map(|index| self.part(x, axis, index)).collect()
    }

    /// The `parts` joined along a new `axis` as one view, if they are evenly spaced views of one tensor.
    pub(crate) fn restack(&mut self, parts: &[Value], axis: usize) -> Result<Option<Value>> {
        let Some((source, mut map, step)) = self.evenly_spaced(parts).filter(|(_, map, _)| axis <= map.shape.len())
        else {
            return Ok(None);
        };
        map.shape.insert(axis, parts.len());
        map.strides.insert(axis, step);
        self.strided(source, &map.shape, &map.strides, map.offset).map(Some)
    }

    /// The `parts`, all of one type, joined along a new `axis`. This undoes [`Self::unstack`] without a copy.
    pub(crate) fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        if let Some(view) = self.restack(parts, axis)? {
            return Ok(view);
        }
        let thin = parts.iter().map(|&part| self.keep_axes(part, &[axis])).collect::<Result<Vec<_>>>()?;
        self.concat(&thin, axis)
    }

    /// The source, the first map, and the distance between maps, of views that differ only in their offsets.
    fn evenly_spaced(&self, parts: &[Value]) -> Option<(Value, Strided, i64)> {
        let view = |part: &Value| {
            let node = self.program.node(*part);
            let NodeKind::Op(Op::View(map)) = &node.kind else { return None };
            if let [only] = map.layers() { Some((node.args[0], only)) } else { None }
        };
        let views = parts.iter().map(view).collect::<Option<Vec<_>>>()?;
        let (source, first) = *views.first()?;
        let step = views.get(1)?.1.offset - first.offset;
        let follows = |pair: &[(Value, &Strided)]| {
            pair[1].0 == source && *pair[1].1 == Strided { offset: pair[0].1.offset + step, ..first.clone() }
        };
        views.windows(2).all(follows).then(|| (source, first.clone(), step))
    }
}
