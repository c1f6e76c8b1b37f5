"""Reading and writing at indices that are data."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._text import Operand, Shape, Size, Value, require
from .table import Call, aten, lowers


def checked(index: Value, size: Size, may_be_negative: bool = False) -> Value:
    """`index` counted from the front of an axis of `size`. One outside the axis fails a check, and becomes 0."""
    require(index.dtype in (torch.int32, torch.int64), "with a mask for an index")
    index = index.cast(torch.int64)
    if may_be_negative:
        index = index.then("lt", 0).select(index + size, index)
    is_inside = index.then("ge", 0).then("and", index.then("lt", size))
    index.text.check(is_inside)
    return is_inside.select(index, 0)


def flat_index(indices: Sequence[Value], sizes: Shape) -> Value:
    """The row-major position of `indices`, which broadcast together, in axes of `sizes`."""
    pairs = zip(indices[1:], sizes[1:], strict=True)
    return functools.reduce(lambda flat, pair: flat * pair[1] + pair[0], pairs, indices[0])


@lowers(aten.embedding.default)
def embedding(_: Call, table: Value, index: Value, *__: Any) -> Value:
    return table.gather(0, checked(index, table.shape[0]))


@lowers(aten.index_select.default)
def index_select(_: Call, x: Value, axis: int, index: Value) -> Value:
    require(x.rank, "of a scalar")
    return x.gather(x.axis(axis), checked(index, x.shape[axis]))


class Indexed:
    """A tensor with the axes that `x[indices]` indexes as one, at the place where the result has the indices' axes."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.order = others[: self.axis] + axes + others[self.axis :]
        sizes, kept = tuple(x.shape[axis] for axis in axes), [x.shape[axis] for axis in others]
        self.index = flat_index([checked(given[axis], x.shape[axis], may_be_negative=True) for axis in axes], sizes)
        self.moved = x.transpose(self.order)
        self.flat = self.moved.reshape((*kept[: self.axis], math.prod(sizes), *kept[self.axis :]))


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def read(_: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = Indexed(x, indices)
    return indexed.flat.gather(indexed.axis, indexed.index)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def write(_: Call, x: Value, indices: Sequence[Value | None], values: Value, adds: bool) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and values.rank == 0:
        require(not adds, "that adds under a mask")
        return mask.reshape(mask.shape + (1,) * (x.rank - mask.rank)).select(values.cast(x.dtype), x)
    indexed = Indexed(x, indices)
    room = indexed.flat.rank - 1 + indexed.index.rank
    values = values.cast(x.dtype).reshape(values.shape[max(values.rank - room, 0) :])
    written = indexed.flat.update(indexed.axis, indexed.index, values, adds).reshape(indexed.moved.shape)
    return written.transpose(indexed.order.index(axis) for axis in range(x.rank))


def element_index(x: Value, axis: int, index: Value) -> Value:
    """For each element of `index`, the position in all of `x` that has that on `axis`, and its own on the others."""
    require(x.rank and index.rank, "of a scalar")
    own = [x.text.iota(size).along(number, x.rank) for number, size in enumerate(index.shape)]
    own[axis] = checked(index, x.shape[axis])
    return flat_index(own, x.shape)


@lowers(aten.gather.default)
def gather(_: Call, x: Value, axis: int, index: Value, *__: Any) -> Value:
    return x.reshape([math.prod(x.shape)]).gather(0, element_index(x, axis, index))


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(call: Call, x: Value, axis: int, index: Value, source: Operand, adds: bool = False) -> Value:
    axis, values = x.axis(axis), call.text.operand(source, x.dtype)
    for number, size in enumerate(index.shape if values.rank else ()):
        values = values.slice(number, 0, size)
    if x.rank and index.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        # With one element for each row, a comparison does it, and that fuses with its readers.
        is_hit = call.text.iota(x.shape[axis]).along(axis, x.rank).then("eq", checked(index, x.shape[axis]))
        return is_hit.select(x + values if adds else values, x)
    return x.reshape([math.prod(x.shape)]).update(0, element_index(x, axis, index), values, adds)


@lowers(aten.scatter_add.default)
def scatter_add(call: Call, x: Value, axis: int, index: Value, source: Value) -> Value:
    require(x.dtype != torch.bool, "of booleans")
    return scatter(call, x, axis, index, source, adds=True)
