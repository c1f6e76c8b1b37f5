"""Writing `.eggja` text: values that know their types, and the lines that define them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

# A number, or a SymPy expression. It is never a `SymInt`, whose comparisons would add guards to the caller's graph.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]
Number: TypeAlias = bool | int | float

DTYPES = {
    torch.bool: "bool",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
}
SIZE_OPERATORS = {sympy.Add: "add", sympy.Mul: "mul", Max: "max", Min: "min", sympy.Max: "max", sympy.Min: "min"}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "is-nan")


class Unsupported(Exception):
    """Eggja cannot take an operation. The message says for what, as in "with a boolean index"."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch computes on elements of `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def size_of(size: int | torch.SymInt) -> Size:
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in axis if size != 1), 1) for axis in axes)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the program. Its arithmetic broadcasts, and takes numbers or values of its own element type."""

    text: Text
    name: str
    dtype: torch.dtype
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, number: int) -> int:
        """`number`, which may count from the last axis, counted from the first."""
        return number % max(self.rank, 1)

    def then(self, operator: str, *others: Operand) -> Value:
        """The pointwise `operator` of this and `others`."""
        operands = [self, *(self.text.operand(other, self.dtype) for other in others)]
        dtype = torch.bool if operator in COMPARISONS else self.dtype
        return self.text.let([operator, *operands], dtype, broadcast_shape(each.shape for each in operands))

    def select(self, yes: Operand, no: Operand) -> Value:
        """`yes` where this holds, and `no` elsewhere. At least one of them is a value."""
        dtype = next(each.dtype for each in (yes, no) if isinstance(each, Value))
        operands = [self, self.text.operand(yes, dtype), self.text.operand(no, dtype)]
        return self.text.let(["select", *operands], dtype, broadcast_shape(each.shape for each in operands))

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.text.let(["cast", DTYPES[dtype], self], dtype, self.shape)

    def wide(self) -> Value:
        return self.cast(widened(self.dtype))

    def reshape(self, shape: Sequence[Size]) -> Value:
        return self if tuple(shape) == self.shape else self.text.let(["reshape", shape, self], self.dtype, shape)

    def broadcast(self, shape: Sequence[Size]) -> Value:
        return self if tuple(shape) == self.shape else self.text.let(["broadcast", shape, self], self.dtype, shape)

    def transpose(self, order: Iterable[int]) -> Value:
        order = [self.axis(axis) for axis in order]
        shape = [self.shape[axis] for axis in order]
        return self if order == sorted(order) else self.text.let(["transpose", order, self], self.dtype, shape)

    def along(self, axis: int, rank: int) -> Value:
        """This vector, shaped to broadcast along `axis` of a tensor of `rank`."""
        return self.reshape((*self.shape, *(1,) * (rank - axis - 1)))

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Value:
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self.text.let(["slice", axis, start, count, self, ":step", step], self.dtype, shape)

    def flip(self, axes: Iterable[int]) -> Value:
        return functools.reduce(lambda x, axis: x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1), axes, self)

    def pad(self, edges: Sequence[tuple[int, int]], fill: Number = 0) -> Value:
        """With so many elements before and after each axis. A negative number cuts elements off."""
        require(all(isinstance(edge, int) for pair in edges for edge in pair), "with padding of a dynamic size")
        grown = [(max(before, 0), max(after, 0)) for before, after in edges]
        shape = [size + before + after for size, (before, after) in zip(self.shape, grown, strict=True)]
        words = ["pad", grown, self, ":fill", spell_number(fill, self.dtype)]
        result = self.text.let(words, self.dtype, shape) if any(map(any, grown)) else self
        for axis, (before, after) in enumerate(edges):
            if min(before, after) < 0:
                result = result.slice(axis, max(-before, 0), self.shape[axis] + before + after)
        return result

    def gather(self, axis: int, indices: Value) -> Value:
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        return self.text.let(["gather", axis, self, indices], self.dtype, shape)

    def update(self, axis: int, indices: Value, values: Value, adds: bool = False) -> Value:
        """With `values` written, or added, where `gather` would read."""
        values = values.broadcast((*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]))
        combine = [":combine", "max" if self.dtype == torch.bool else "sum"] if adds else []
        return self.text.let(["update", axis, self, indices, values, *combine], self.dtype, self.shape)

    def fold(self, operator: str, axes: Iterable[int]) -> Value:
        """The `sum`, `prod`, `max`, `min` or `mean` over `axes`, which are kept with one element."""
        axes = sorted(self.axis(axis) for axis in axes) if self.rank else []
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        words = [operator if operator == "mean" else f"reduce {operator}", axes, self, ":keep true"]
        return self.text.let(words, self.dtype, shape) if axes else self

    def contract(self, equation: str, other: Value) -> Value:
        left, right, result = equation.replace("->", ",").split(",")
        sizes = dict(zip(left + right, self.shape + other.shape, strict=True))
        return self.text.let(["contract", f'"{equation}"', self, other], self.dtype, [sizes[each] for each in result])

    def __add__(self, other: Operand) -> Value:
        return self.then("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.then("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.then("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.then("div", other)

    def __rsub__(self, other: Number) -> Value:
        return self.text.operand(other, self.dtype) - self

    def __rtruediv__(self, other: Number) -> Value:
        return self.text.operand(other, self.dtype) / self


# A value, a number, or a size.
Operand: TypeAlias = Value | Number | Size


class Text:
    """The body of a program, as it is written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: set[sympy.Symbol] = set()
        # Booleans of rank 0. Where one is false PyTorch would raise an error, and the results mean nothing.
        self.checks: list[Value] = []

    def let(self, words: Sequence[Any], dtype: torch.dtype, shape: Sequence[Size]) -> Value:
        name = f"%{len(self.lines)}"
        self.lines.append(f"(let {name} ({' '.join(map(self.spell, words))}))")
        return Value(self, name, dtype, tuple(shape))

    def named(self, name: str, value: Value) -> Value:
        """`value` under a name that reports and explanations show."""
        self.lines.append(f'(let "{name}" {value.name})')
        return replace(value, name=f'"{name}"')

    def operand(self, operand: Operand, dtype: torch.dtype) -> Value:
        """`operand` as a value of `dtype`."""
        if isinstance(operand, Value):
            return operand.cast(dtype)
        if isinstance(operand, sympy.Expr):
            return self.let(["cast i64", operand], torch.int64, ()).cast(dtype)
        return self.let(["literal", DTYPES[dtype], [], spell_number(operand, dtype)], dtype, ())

    def iota(self, count: Size) -> Value:
        return self.let(["iota", count], torch.int64, [count])

    def check(self, condition: Value) -> None:
        """Notes that PyTorch raises an error unless `condition` holds throughout."""
        self.checks.append(condition.fold("min", range(condition.rank)).reshape(()))

    def spell(self, word: Any) -> str:
        if isinstance(word, Value):
            return word.name
        if isinstance(word, list | tuple):
            return f"[{' '.join(map(self.spell, word))}]"
        return str(word) if isinstance(word, str | int | sympy.Integer) else self.spell_size(word)

    def spell_size(self, size: sympy.Expr) -> str:
        if isinstance(size, sympy.Symbol):
            self.symbols.add(size)
            return str(size)
        if isinstance(size, FloorDiv):
            return f"(floor (div {self.spell(size.args[0])} {self.spell(size.args[1])}))"
        if isinstance(size, Mod | PythonMod):
            return self.spell(size.args[0] - size.args[1] * FloorDiv(*size.args))
        if isinstance(size, sympy.Pow) and size.exp.is_Integer and size.exp > 0:
            operator, parts = "mul", [size.base] * int(size.exp)
        else:
            require(type(size) in SIZE_OPERATORS, "with a size that is not a sum or a product of dimensions")
            operator, parts = SIZE_OPERATORS[type(size)], list(size.args)
        return functools.reduce(lambda left, right: f"({operator} {left} {right})", map(self.spell, parts))


def spell_number(number: Number, dtype: torch.dtype) -> str:
    require(isinstance(number, bool | int | float), "with a number that is not known, or not real")
    if dtype == torch.bool:
        return "true" if number else "false"
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        require(limits.min <= number <= limits.max, "with a number that its element type cannot hold")
        return str(int(number))
    with np.errstate(over="ignore"):
        rounded = float(np.array(number, {torch.float16: "f2", torch.float64: "f8"}.get(dtype, "f4")))
    require(not math.isfinite(rounded) or abs(rounded) <= torch.finfo(dtype).max, "with a number that overflows")
    return repr(rounded)
