"""Pointwise operators. Each computes in the type of its result, or for a half float in `f32`, as PyTorch does."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .._text import Operand, Value, require, widened
from .table import Call, aten, lowers, overloads

SAME_NAME = (
    "neg abs sqrt exp log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh relu sigmoid silu"
)
PLAIN = ("default", "Tensor", "Scalar", "Scalar_Tensor")


def computed(call: Call, operand: Operand) -> Value:
    """`operand` in the type that the call computes in. Booleans are counted with."""
    return call.text.operand(operand, torch.int32 if call.dtype == torch.bool else widened(call.dtype))


def arithmetic(name: str, formula: Callable[..., Value]) -> None:
    lowers(*overloads(name, *PLAIN))(lambda call, *operands: formula(*(computed(call, each) for each in operands)))


def bitwise(name: str, operator: str, dtype: torch.dtype | None = None) -> None:
    def lower(call: Call, first: Operand, *others: Operand) -> Value:
        return call.text.operand(first, dtype or call.dtype).then(operator, *others)

    lowers(*overloads(name, *PLAIN))(lower)


def compare(operator: str, call: Call, x: Value, y: Operand) -> Value:
    def stand_in(operand: Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty((1,) * min(operand.rank, 1), dtype=operand.dtype, device="meta")
        return operand if isinstance(operand, bool | int | float) else 0

    dtype = torch.result_type(stand_in(x), stand_in(y))
    rounded = [call.text.operand(each, dtype) for each in (x, y)]
    return rounded[0].cast(torch.uint8 if dtype == torch.bool else widened(dtype)).then(operator, rounded[1])


def rounding(operator: str, x: Value) -> Value:
    return x.then(operator) if x.dtype.is_floating_point else x


def truncated(x: Value) -> Value:
    return x.then("lt", 0).select(rounding("ceil", x), rounding("floor", x))


def divisor(y: Value) -> Value:
    if not y.dtype.is_floating_point:
        y.text.check(y.then("ne", 0))
    return y


def remainder(x: Value, y: Value) -> Value:
    """With the sign of `y`."""
    rest = x.then("rem", divisor(y))
    return rest.then("ne", 0).then("and", rest.then("lt", 0).then("xor", y.then("lt", 0))).select(rest + y, rest)


def expm1(x: Value) -> Value:
    """Near 0, `exp(x) - 1` would lose its digits."""
    half = (x * 0.5).then("tanh")
    return x.then("abs").then("lt", 0.5).select(half * 2 / (1 - half), x.then("exp") - 1)


for _name in SAME_NAME.split():
    arithmetic(_name, functools.partial(lambda name, x: x.then(name), _name))
for _name in ("floor", "ceil", "round"):
    arithmetic(_name, functools.partial(rounding, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(*overloads(_name, *PLAIN))(functools.partial(compare, _name))
for _name in ("and", "or", "xor", "not"):
    bitwise(f"bitwise_{_name}", _name)
    bitwise(f"logical_{_name}", _name, torch.bool)

arithmetic("mul", lambda x, y: x * y)
arithmetic("div", lambda x, y: x / y)
arithmetic("true_divide", lambda x, y: x / y)
arithmetic("maximum", lambda x, y: x.then("max", y))
arithmetic("minimum", lambda x, y: x.then("min", y))
arithmetic("reciprocal", lambda x: 1 / x)
arithmetic("rsqrt", lambda x: 1 / x.then("sqrt"))
arithmetic("sign", lambda x: x.then("gt", 0).cast(x.dtype) - x.then("lt", 0).cast(x.dtype))
arithmetic("trunc", truncated)
arithmetic("expm1", expm1)
arithmetic("exp2", lambda x: x.text.operand(2, x.dtype).then("pow", x))
arithmetic("log2", lambda x: x.then("log") / math.log(2))
arithmetic("log10", lambda x: x.then("log") / math.log(10))
arithmetic("fmod", lambda x, y: x.then("rem", divisor(y)))
arithmetic("remainder", remainder)


def scaled(call: Call, x: Operand, alpha: Operand) -> Value:
    return computed(call, x) if alpha == 1 else computed(call, x) * alpha


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(call: Call, x: Operand, y: Operand, alpha: Operand) -> Value:
    return computed(call, x) + scaled(call, y, alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(call: Call, x: Operand, y: Operand, alpha: Operand) -> Value:
    return computed(call, x) - scaled(call, y, alpha)


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default)
def divide(call: Call, x: Operand, y: Operand, mode: str | None = "floor") -> Value:
    x, y = computed(call, x), computed(call, y)
    if mode != "floor":
        return truncated(x / divisor(y)) if mode and x.dtype.is_floating_point else x / divisor(y)
    require(not x.dtype.is_floating_point, "of floats")
    return x / y - x.then("rem", y).then("ne", remainder(x, y)).cast(x.dtype)


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(call: Call, base: Operand, exponent: Operand) -> Value:
    x = computed(call, base)
    if exponent in (1, 2, 3):
        return functools.reduce(Value.__mul__, [x] * int(exponent))
    require(x.dtype.is_floating_point, "of integers")
    if exponent in (-0.5, -1, -2):
        return 1 / power(call, x, -exponent)
    return x.then("sqrt") if exponent == 0.5 else x.then("pow", exponent)


@lowers(aten.clamp.default, aten.clamp.Tensor)
def clamp(call: Call, x: Value, least: Operand | None, most: Operand | None) -> Value:
    x = computed(call, x)
    x = x if least is None else x.then("max", least)
    return x if most is None else x.then("min", most)


@lowers(aten.where.self)
def where(call: Call, condition: Value, yes: Value, no: Value) -> Value:
    return condition.cast(torch.bool).select(yes.cast(call.dtype), no.cast(call.dtype))


@lowers(aten.isnan.default)
def is_nan(_: Call, x: Value) -> Value:
    return x.wide().then("is-nan") if x.dtype.is_floating_point else x.then("ne", x)


@lowers(aten.isinf.default)
def is_infinite(_: Call, x: Value) -> Value:
    return x.wide().then("abs").then("eq", math.inf) if x.dtype.is_floating_point else x.then("ne", x)


@lowers(aten.gelu.default)
def gelu(_: Call, x: Value, approximate: str) -> Value:
    return x.wide().then("gelu-tanh" if approximate == "tanh" else "gelu")
