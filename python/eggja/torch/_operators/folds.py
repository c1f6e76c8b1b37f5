"""Reductions, scans, products and normalizations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._text import Number, Operand, Value, require, widened
from .table import Call, aten, lowers

Axes = Sequence[int] | int | None


def axes_of(x: Value, axes: Axes) -> list[int]:
    """No axes stand for all."""
    return [x.axis(axis) for axis in ([axes] if isinstance(axes, int) else axes or range(x.rank)) if x.rank]


def reduce(operator: str, call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    # The overloads that reduce everything have an element type in this place.
    axes = axes_of(x, None if isinstance(axes, torch.dtype) else axes)
    require(call.dtype != torch.bool or operator in ("max", "min"), "into booleans")
    return x.cast(call.dtype).wide().fold(operator, axes)


lowers(aten.sum.default, aten.sum.dim_IntList)(functools.partial(reduce, "sum"))
lowers(aten.mean.default, aten.mean.dim)(functools.partial(reduce, "mean"))
lowers(aten.prod.default, aten.prod.dim_int)(functools.partial(reduce, "prod"))
lowers(aten.amax.default, aten.max.default)(functools.partial(reduce, "max"))
lowers(aten.amin.default, aten.min.default)(functools.partial(reduce, "min"))


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_(_: Call, x: Value, axes: Axes = None, *__: Any) -> Value:
    return x.cast(torch.bool).fold("max", [] if axes == [] else axes_of(x, axes))


def position(extreme: str, call: Call, x: Value, axis: int | None, *_: Any) -> Value:
    """The first NaN if there is one, and otherwise the first extreme."""
    x = x.reshape([math.prod(x.shape)]) if axis is None or not x.rank else x
    axis, x = x.axis(axis or 0), x.cast(torch.uint8 if x.dtype == torch.bool else widened(x.dtype))
    return call.text.let(["argreduce", extreme, axis, x], torch.int64, x.shape[:axis] + x.shape[axis + 1 :])


lowers(aten.argmax.default)(functools.partial(position, "max"))
lowers(aten.argmin.default)(functools.partial(position, "min"))
lowers(aten.max.dim)(lambda call, x, axis, _: (x.wide().fold("max", [axis]), position("max", call, x, axis)))
lowers(aten.min.dim)(lambda call, x, axis, _: (x.wide().fold("min", [axis]), position("min", call, x, axis)))


def scan(operator: str, call: Call, x: Value, axis: int, _: Any) -> Value:
    x = x.cast(call.dtype).wide()
    return call.text.let(["scan", operator, x.axis(axis), x], x.dtype, x.shape) if x.rank else x


lowers(aten.cumsum.default)(functools.partial(scan, "sum"))
lowers(aten.cumprod.default)(functools.partial(scan, "prod"))


@lowers(aten.var_mean.correction)
def variance_and_mean(call: Call, x: Value, axes: Axes, correction: Number | None, _: bool) -> tuple[Value, Value]:
    x, axes = x.wide(), axes_of(x, axes)
    mean = x.fold("mean", axes)
    centred, count = x - mean, call.text.operand(math.prod(x.shape[axis] for axis in axes), x.dtype)
    freedom = (count - (1 if correction is None else correction)).then("max", 0)
    return (centred * centred).fold("sum", axes) / freedom, mean


lowers(aten.var.correction)(lambda *arguments: variance_and_mean(*arguments)[0])


def softmax(operator: str, call: Call, x: Value, axis: int, _: Any) -> Value:
    x = x.wide().reshape(x.shape or [1])
    return call.text.let([operator, x, ":axis", axis], x.dtype, x.shape)


lowers(aten._softmax.default)(functools.partial(softmax, "softmax"))
lowers(aten._log_softmax.default)(functools.partial(softmax, "log-softmax"))


@lowers(aten.mm.default, aten.bmm.default)
def product(_: Call, x: Value, y: Value) -> Value:
    return x.wide().contract("bik,bkj->bij" if x.rank == 3 else "ik,kj->ij", y.wide())


@lowers(aten.addmm.default)
def product_plus(call: Call, addend: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> Value:
    result = product(call, x, y) if alpha == 1 else product(call, x, y) * alpha
    return result if beta == 0 else result + (addend if beta == 1 else addend.wide() * beta)


@lowers(aten.native_layer_norm.default)
def layer_norm(
    _: Call, x: Value, normalized: Sequence[Any], weight: Value | None, bias: Value | None, epsilon: Operand
) -> tuple[Value, Value, Value]:
    x, axes = x.wide(), range(x.rank - len(normalized), x.rank)
    mean = x.fold("mean", axes)
    centred = x - mean
    scale = 1 / ((centred * centred).fold("mean", axes) + epsilon).then("sqrt")
    result = centred * scale if weight is None else centred * scale * weight
    return result if bias is None else result + bias, mean, scale


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    _: Call, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, __: Any, epsilon: Operand
) -> tuple[Value, None, None]:
    root = (variance.wide() + epsilon).then("sqrt")
    scale = 1 / root if weight is None else weight.wide() / root
    shift = (0 if bias is None else bias.wide()) - mean.wide() * scale
    return x.wide() * scale.along(1, x.rank) + shift.along(1, x.rank), None, None
