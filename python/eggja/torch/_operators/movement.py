"""Operators that make tensors, or move their elements in ways that do not depend on data."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from .._text import Number, Operand, Size, Value, require
from .table import Call, aten, lowers, prims


@lowers(
    aten.view.default,
    aten._unsafe_view.default,
    aten.reshape.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    aten._to_copy.default,
    prims.convert_element_type.default,
)
def same_elements(_: Call, x: Value, *__: Any) -> Value:
    return x


@lowers(aten.expand.default)
def expand(call: Call, x: Value, *_: Any) -> Value:
    return x.broadcast(call.shape)


@lowers(aten.copy.default)
def copy(call: Call, _: Value, source: Value, *__: Any) -> Value:
    return source.broadcast(call.shape)


@lowers(aten.permute.default)
def permute(_: Call, x: Value, order: Sequence[int]) -> Value:
    return x.transpose(order)


@lowers(aten.flip.default, prims.rev.default)
def flip(_: Call, x: Value, axes: Sequence[int]) -> Value:
    return x.flip(map(x.axis, axes)) if x.rank else x


@lowers(aten.repeat.default)
def repeat(_: Call, x: Value, counts: Sequence[Size]) -> Value:
    require(not any(isinstance(count, Value) for count in counts), "with a dynamic count")
    shape = (1,) * (len(counts) - x.rank) + x.shape
    spread = x.reshape([size for own in shape for size in (1, own)])
    return spread.broadcast([size for pair in zip(counts, shape, strict=True) for size in pair])


def first_position(x: Value, axis: int, start: Operand | None) -> Operand:
    """Where a slice that is not empty starts, counted from the front of the axis."""
    size = x.shape[axis]
    if start is None:
        return 0
    if isinstance(start, int):
        if start >= 0:
            return start
        return max(size + start, 0) if isinstance(size, int) else sympy.Max(size + start, 0)
    position = x.text.operand(start, torch.int64)
    return position.then("lt", 0).select((position + size).then("max", 0), position)


def run_of(x: Value, axis: int, start: Operand | None, count: Size, step: int) -> Value:
    require(isinstance(step, int), "with a dynamic step")
    first = first_position(x, axis, start)
    if isinstance(start, sympy.Expr) and start.is_nonnegative and (x.shape[axis] - start - count * step).is_nonnegative:
        first = start
    if isinstance(first, Value):
        return x.gather(axis, x.text.iota(count) * step + first)
    return x.slice(axis, first, count, step)


@lowers(aten.slice.Tensor)
def slice_(call: Call, x: Value, axis: int, start: Operand | None, _: Any, step: int) -> Value:
    return run_of(x, x.axis(axis), start, call.shape[axis], step)


@lowers(aten.select.int)
def select(_: Call, x: Value, axis: int, index: Operand) -> Value:
    if isinstance(index, int):
        return x.slice(x.axis(axis), index + x.shape[axis] if index < 0 else index, 1)
    return run_of(x, x.axis(axis), index, 1, 1)


@lowers(aten.split_with_sizes.default)
def split(_: Call, x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    require(not any(isinstance(size, Value) for size in sizes), "with dynamic sizes")
    return [x.slice(x.axis(axis), sum(sizes[:number]), size) for number, size in enumerate(sizes)]


@lowers(aten.cat.default)
def concatenate(call: Call, parts: Sequence[Value], axis: int) -> Value:
    parts = [part.cast(call.dtype) for part in parts if 0 not in part.shape]
    return call.text.let(["concat", parts[0].axis(axis), *parts], call.dtype, call.shape)


@lowers(aten.slice_scatter.default)
def replace_slice(call: Call, x: Value, part: Value, axis: int, start: Operand | None, _: Any, step: int) -> Value:
    require(isinstance(step, int), "with a dynamic step")
    axis, part = x.axis(axis), part.cast(x.dtype)
    first, count = first_position(x, axis, start), part.shape[axis]
    if count == x.shape[axis]:
        return part
    if step != 1 or not all(isinstance(size, int) for size in (first, count, x.shape[axis])):
        return x.update(axis, call.text.iota(count) * step + first, part)
    after = x.shape[axis] - first - count
    return concatenate(call, [x.slice(axis, 0, first), part, x.slice(axis, first + count, after)], axis)


@lowers(aten.select_scatter.default)
def replace_row(call: Call, x: Value, row: Value, axis: int, index: Operand) -> Value:
    axis = x.axis(axis)
    return replace_slice(call, x, row.reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), axis, index, None, 1)


@lowers(aten.constant_pad_nd.default)
def pad(_: Call, x: Value, edges: Sequence[int], fill: Number) -> Value:
    pairs = list(zip(edges[::2], edges[1::2], strict=True))
    return x.pad([(0, 0)] * (x.rank - len(pairs)) + pairs[::-1], fill)


@lowers(aten.full.default, aten.full_like.default)
def full(call: Call, _: Any, fill: Operand, *__: Any) -> Value:
    return call.text.operand(fill, call.dtype).broadcast(call.shape)


@lowers(aten.scalar_tensor.default)
def scalar(call: Call, number: Operand, *_: Any) -> Value:
    return call.text.operand(number, call.dtype)


@lowers(
    aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default, aten.new_empty_strided.default
)
def empty(call: Call, *_: Any) -> Value:
    return full(call, None, 0)


@lowers(aten.arange.start_step)
def arange(call: Call, start: Operand, _: Any, step: Operand, *__: Any) -> Value:
    counts = call.text.iota(call.shape[0])
    if not all(isinstance(number, int | sympy.Expr) for number in (start, step)) and call.dtype.is_floating_point:
        counts = counts.cast(torch.float64)
    counts = counts if step == 1 else counts * step
    return counts if start == 0 else counts + start


@lowers(prims.iota.default)
def iota(call: Call, _: Size, start: Operand, step: Operand, *__: Any) -> Value:
    return arange(call, start, None, step)
