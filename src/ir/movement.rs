//! Building the operations that move elements: views, pads, concatenations, gathers and updates.

use super::sizes::Walk;
use super::{Builder, DType, IndexMap, NodeKind, Op, Padding, ReduceOp, Scalar, Size, Strided, Value};
use crate::error::ensure;
use crate::{Error, Result};

/// A view deeper than this stays a node of its own, which bounds the size of index expressions.
const MAX_VIEW_LAYERS: usize = 3;

impl Builder {
    /// `x` seen through `map`, merged with any view that `x` itself is.
    pub(crate) fn view(&mut self, x: Value, map: IndexMap) -> Result<Value> {
        map.check(&self.ty(x)?.shape)?;
        if self.is_ranged(x) || (!self.guesses.is_off() && self.lifted(map.shape()).iter().any(Size::is_ranged)) {
            return self.lifted_view(x, &map);
        }
        let node = self.program.node(x);
        let (source, map) = match &node.kind {
            NodeKind::Op(Op::Literal(value, _)) => return self.full(*value, map.shape()),
            NodeKind::Op(Op::View(inner)) => match inner.then(&map) {
                merged if merged.layers().len() <= MAX_VIEW_LAYERS => (node.args[0], merged),
                _ => (x, map),
            },
            _ => (x, map),
        };
        if map.is_identity(&self.ty(source)?.shape) { Ok(source) } else { self.apply(Op::View(map), &[source]) }
    }

    /// The view whose element `i` is the row-major element `offset + Σ i × stride` of `x`.
    pub fn strided(&mut self, x: Value, shape: &[usize], strides: &[i64], offset: i64) -> Result<Value> {
        let map = Strided { shape: shape.to_vec(), strides: strides.to_vec(), offset };
        self.view(x, IndexMap::strided(&self.ty(x)?.shape, map)?)
    }

    /// The same elements in the same order, under another shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.sized_reshape(x, &self.lifted(shape))
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let map = IndexMap::permute(&self.ty(x)?.shape, order)?;
        if !self.is_ranged(x) {
            return self.view(x, map);
        }
        let (own, rank) = (self.sizes(x)?, order.len());
        let walks = (0..rank).map(|axis| Walk::along(order.iter().position(|&other| other == axis), rank));
        self.walk(x, walks.collect(), &Vec::from_iter(order.iter().map(|&axis| own[axis].clone())))
    }

    /// `x` repeated to fill `shape`, with its axes lined up with the last ones.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.sized_broadcast(x, &self.lifted(shape))
    }

    /// Along `axis`, `count` elements from `start` on, `step` apart.
    pub fn slice(&mut self, x: Value, axis: usize, start: usize, count: usize, step: i64) -> Result<Value> {
        let sizes = self.lifted(&[start, count]);
        self.sized_slice(x, axis, &sizes[0], &sizes[1], step)
    }

    /// The values broadcast to their common shape.
    pub(crate) fn broadcast_together(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let shapes = values.iter().map(|&value| self.sizes(value)).collect::<Result<Vec<_>>>()?;
        let common = self.common_sizes(&shapes)?;
        let widen = |(&value, shape): (&Value, &Vec<Size>)| {
            if *shape == common { Ok(value) } else { self.sized_broadcast(value, &common) }
        };
        values.iter().zip(&shapes).map(widen).collect()
    }

    /// `x` with this many elements of value `fill` before and after each axis.
    pub fn pad(&mut self, x: Value, edges: &[(usize, usize)], fill: Scalar) -> Result<Value> {
        let ty = self.ty(x)?;
        if edges.len() == ty.rank() && edges.iter().all(|&edge| edge == (0, 0)) {
            return Ok(x);
        }
        self.apply(Op::Pad(Padding { edges: edges.to_vec(), fill: fill.cast(ty.dtype) }), &[x])
    }

    /// The parts joined along `axis`.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let (&first, &last) =
            parts.first().zip(parts.last()).ok_or_else(|| Error::invalid("`concat` needs at least one part"))?;
        // A dense block joins all that came before and one part more, so the earlier join is built on.
        let earlier = |part: Value| self.joins.get(&(axis, part)).filter(|(_, joined)| self.ty(*joined).is_ok());
        let shorter = match (earlier(first), earlier(last)) {
            (Some((head, joined)), _) if parts.starts_with(head) => Some([&[*joined], &parts[head.len()..]].concat()),
            (_, Some((tail, joined))) if parts.ends_with(tail) => {
                Some([&parts[..parts.len() - tail.len()], &[*joined]].concat())
            }
            _ => None,
        };
        let joined = self.join(shorter.as_deref().unwrap_or(parts), axis)?;
        if parts.len() > 1 {
            self.joins.extend([first, last].map(|part| ((axis, part), (parts.to_vec(), joined))));
        }
        Ok(joined)
    }

    /// One or more parts as a balanced tree of concatenations.
    fn join(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        if let [only] = *parts {
            let ty = self.ty(only)?;
            ensure!(axis < ty.rank(), "`concat`: {ty} has no axis {axis}");
            return Ok(only);
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        let halves = [self.join(left, axis)?, self.join(right, axis)?];
        self.apply(Op::Concat(axis), &halves)
    }

    /// `data` with `axis` replaced by the axes of the integer `indices`. A negative index counts from
    /// the end; one out of bounds is an error when the program runs.
    pub fn gather(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let indices = self.indices(indices)?;
        self.apply(Op::Gather(axis), &[data, indices])
    }

    /// `base` with `values` written along `axis` at `indices`, in order, or combined with what is
    /// there. `values` has the shape of `gather(base, indices, axis)`.
    pub fn update(
        &mut self,
        base: Value,
        indices: Value,
        values: Value,
        axis: usize,
        combine: Option<ReduceOp>,
    ) -> Result<Value> {
        let indices = self.indices(indices)?;
        let (wanted, given) = (Op::Gather(axis).infer(&[self.ty(base)?, self.ty(indices)?])?, self.ty(values)?);
        ensure!(wanted == *given, "`update` needs values of {wanted}, not {given}");
        let mut shape = self.sizes(base)?;
        shape[axis] = Size::of_all(&self.sizes(indices)?).ok_or_else(super::sizes::too_intricate)?;
        let args = [base, self.sized_reshape(indices, &shape[axis..=axis])?, self.sized_reshape(values, &shape)?];
        self.apply(Op::Update { axis, combine }, &args)
    }

    fn indices(&mut self, indices: Value) -> Result<Value> {
        let ty = self.ty(indices)?;
        ensure!(ty.dtype.is_int(), "indices must be integers, not {ty}");
        self.cast(indices, DType::I64)
    }
}
