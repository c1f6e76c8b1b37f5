"""Convolutions and pools over `[batch, channel, spatial…]`, and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._text import Number, Shape, Value, require, spell_number
from .indexing import flat_index
from .table import Call, aten, lowers


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one spatial axis."""

    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def sweeps_of(rank: int, *lists: Sequence[int]) -> list[Sweep]:
    """From the lists of each field, of which one entry stands for every axis."""
    require(all(isinstance(number, int) for each in lists for number in each), "with a window of a dynamic size")
    return [Sweep(*(each[axis % len(each)] for each in lists)) for axis in range(rank)]


def keywords(sweeps: Sequence[Sweep]) -> list[Any]:
    strides, dilations = [each.stride for each in sweeps], [each.dilation for each in sweeps]
    return [":strides", strides, ":dilations", dilations, ":pads", [[each.padding] * 2 for each in sweeps]]


def windows(x: Value, sweeps: Sequence[Sweep], positions: Shape, fill: Number) -> Value:
    """`x` as `[batch, channel, position…, tap…]`."""
    edges = [(0, 0)] * 2 + [(each.padding, each.padding + each.stride - 1) for each in sweeps]
    steps = [[int(own == axis) for own in range(x.rank + len(sweeps))] for axis in range(x.rank)]
    for axis, sweep in enumerate(sweeps, 2):
        steps[axis][axis], steps[axis][axis + len(sweeps)] = sweep.stride, sweep.dilation
    shape = (*x.shape[:2], *positions, *(each.taps for each in sweeps))
    return x.text.let(["walk", shape, steps, [0] * x.rank, x.pad(edges, fill)], x.dtype, shape)


def convolved(x: Value, weight: Value, sweeps: Sequence[Sweep], groups: int, shape: Shape) -> Value:
    require(x.dtype.is_floating_point, "of integers")
    return x.text.let(["conv", x.wide(), weight.wide(), *keywords(sweeps), ":groups", groups], x.wide().dtype, shape)


def spread(x: Value, weight: Value, sweeps: Sequence[Sweep], groups: int, shape: Shape) -> Value:
    """The transpose of a convolution of a tensor of `shape`: zeros go between the positions, and the filters turn."""
    for axis, sweep in enumerate(sweeps, 2):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        gaps = [(0, 0)] * (axis + 1) + [(0, sweep.stride - 1)] + [(0, 0)] * len(after)
        x = (
            x.reshape((*before, x.shape[axis], 1, *after))
            .pad(gaps)
            .reshape((*before, x.shape[axis] * sweep.stride, *after))
        )
    pairs = zip(sweeps, shape[2:], x.shape[2:], strict=True)
    x = x.pad([(0, 0)] * 2 + [(each.span - 1 - each.padding, size + each.padding - own) for each, size, own in pairs])
    filters, channels, *taps = weight.shape
    turned = weight.reshape([groups, filters // groups, channels, *taps]).transpose(
        [0, 2, 1, *range(3, weight.rank + 1)]
    )
    turned = turned.reshape([groups * channels, filters // groups, *taps]).flip(range(2, weight.rank))
    return convolved(x, turned, [Sweep(each.taps, 1, 0, each.dilation) for each in sweeps], groups, shape)


def filter_gradient(x: Value, gradient: Value, sweeps: Sequence[Sweep], groups: int) -> Value:
    def grouped(each: Value) -> Value:
        return each.reshape([each.shape[0], groups, each.shape[1] // groups, *each.shape[2:]])

    at, taps = "xyz"[: len(sweeps)], "uvw"[: len(sweeps)]
    patches = grouped(windows(x.wide(), sweeps, gradient.shape[2:], 0))
    return grouped(gradient.wide()).contract(f"ngf{at},ngc{at}{taps}->gfc{taps}", patches)


@lowers(aten.convolution.default)
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    _: Any,
    groups: int,
) -> Value:
    sweeps = sweeps_of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    result = (spread if is_transposed else convolved)(x, weight, sweeps, groups, call.shape)
    return result if bias is None else result + bias.along(1, x.rank)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    _: Call,
    gradient: Value,
    x: Value,
    weight: Value,
    __: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Value | None, Value | None, Value | None]:
    sweeps = sweeps_of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    large, small = (gradient, x) if is_transposed else (x, gradient)

    def of_input() -> Value:
        if not is_transposed:
            return spread(gradient, weight, sweeps, groups, x.shape)
        # Each whole stride of `output_padding` gives the window a position that `x` does not have.
        extra = [output_padding[axis % len(output_padding)] // sweep.stride for axis, sweep in enumerate(sweeps)]
        shape = (*x.shape[:2], *(size + more for size, more in zip(x.shape[2:], extra, strict=True)))
        return convolved(gradient, weight, sweeps, groups, shape).pad([(0, 0)] * 2 + [(0, -more) for more in extra])

    return (
        of_input() if wanted[0] else None,
        filter_gradient(large, small, sweeps, groups) if wanted[1] else None,
        gradient.wide().fold("sum", [0, *range(2, x.rank)]) if wanted[2] else None,
    )


def batched(x: Value) -> Value:
    """Images, of which PyTorch's pools also take one alone."""
    return x.wide().reshape((1,) * (4 - x.rank) + x.shape)


@lowers(aten.max_pool2d_with_indices.default)
def max_pool(
    call: Call,
    x: Value,
    taps: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    rounds_up: bool,
) -> tuple[Value, Value]:
    """The maxima, and where in its image each lies."""
    require(x.dtype.is_floating_point, "of integers")
    x, sweeps = batched(x), sweeps_of(2, taps, stride or taps, padding, dilation)
    shape, sizes = (*x.shape[:2], *call.shape[-2:]), [each.taps for each in sweeps]
    ceil = spell_number(rounds_up, torch.bool)
    maxima = call.text.let(["max-pool", sizes, x, *keywords(sweeps), ":ceil", ceil], x.dtype, shape)
    patches = windows(x, sweeps, shape[2:], -math.inf).reshape([*shape, math.prod(sizes)])
    tap = call.text.let(["argreduce max 4", patches], torch.int64, shape)
    coordinates = []
    for axis, (sweep, own) in enumerate(zip(sweeps, (tap / sizes[1], tap.then("rem", sizes[1])), strict=True), 2):
        start = call.text.iota(shape[axis]).along(axis, 4) * sweep.stride - sweep.padding
        # In a window of nothing but -inf the padding may win, and then the first element does.
        first = start.then("max", (start + sweep.padding * sweep.dilation).then("rem", sweep.dilation))
        coordinates.append((start + own * sweep.dilation).then("max", first))
    return maxima, flat_index(coordinates, x.shape[2:])


@lowers(aten.max_pool2d_with_indices_backward.default)
def max_pool_backward(call: Call, gradient: Value, x: Value, *rest: Any) -> Value:
    images, area = math.prod(x.shape[:-2]), math.prod(x.shape[-2:])
    rows = [images, math.prod(gradient.shape[-2:])]
    index = call.text.iota(images).along(0, 2) * area + rest[-1].reshape(rows)
    zeros = call.text.operand(0, gradient.wide().dtype).broadcast([images * area])
    return zeros.update(0, index, gradient.wide().reshape(rows), adds=True)


@lowers(aten.avg_pool2d.default)
def average_pool(
    call: Call,
    x: Value,
    taps: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    require(x.dtype.is_floating_point and divisor is None, "of integers, or with a divisor")
    x, sweeps = batched(x), sweeps_of(2, taps, stride or taps, padding, [1])
    flags = [":ceil", spell_number(rounds_up, torch.bool), ":count-padding", spell_number(counts_padding, torch.bool)]
    words = ["avg-pool", [each.taps for each in sweeps], x, *keywords(sweeps), *flags]
    return call.text.let(words, x.dtype, (*x.shape[:2], *call.shape[-2:]))


@lowers(aten.avg_pool2d_backward.default)
def average_pool_backward(
    call: Call,
    gradient: Value,
    x: Value,
    taps: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    _: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    require(divisor is None, "with a divisor")
    x, shares, sweeps = batched(x), batched(gradient), sweeps_of(2, taps, stride or taps, padding, [1])
    for axis, sweep in enumerate(sweeps, 2):
        start = call.text.iota(shares.shape[axis]).along(axis, 4) * sweep.stride - sweep.padding
        border = sweep.padding if counts_padding else 0
        shares = shares / ((start + sweep.taps).then("min", x.shape[axis] + border) - start.then("max", -border))
    ones = call.text.operand(1, x.dtype).broadcast([x.shape[1], 1, *(each.taps for each in sweeps)])
    require(isinstance(x.shape[1], int), "with a dynamic number of channels")
    return spread(shares, ones, sweeps, x.shape[1], x.shape)


@lowers(aten._adaptive_avg_pool2d_backward.default)
def adaptive_pool_backward(call: Call, gradient: Value, x: Value) -> Value:
    pairs = list(zip(x.shape[-2:], gradient.shape[-2:], strict=True))
    require(all(size % count == 0 for size, count in pairs), "with windows of unequal sizes")
    taps = [size // count for size, count in pairs]
    return average_pool_backward(call, gradient, x, taps, taps, [0], False, False, None)
