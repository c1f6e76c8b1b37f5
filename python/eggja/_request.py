"""The arguments that sessions, `optimize` and `explain` share, in the form that the extension module takes."""

import operator
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._cost import CostModel
from ._errors import InvalidArgument

StrPath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = StrPath | bytes | bytearray | memoryview
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]
Inputs: TypeAlias = Mapping[str, Any] | StrPath


@dataclass
class Request:
    """What to read, and how to optimize it."""

    model: str | bytes
    dims: dict[str, int]
    ranges: dict[str, tuple[int, int]]
    donate: list[str]
    input_folder: str | None
    inputs: dict[str, Any]
    flags: list[str]
    cost: CostModel | None


def make_request(
    model: Model,
    dims: Dims | None,
    donate: str | Iterable[str] | None,
    inputs: Inputs | None,
    options: Mapping[str, object],
) -> Request:
    bounds = {name: bounds_of(name, value) for name, value in (dims or {}).items()}
    cost = options.get("cost")
    if callable(cost):
        options = {**options, "cost": None}
    return Request(
        model=bytes(model) if isinstance(model, bytes | bytearray | memoryview) else path_of(model),
        dims={name: low for name, (low, high) in bounds.items() if low == high},
        ranges={name: (low, high) for name, (low, high) in bounds.items() if low != high},
        donate=[donate] if isinstance(donate, str) else list(donate or ()),
        input_folder=None if inputs is None or isinstance(inputs, Mapping) else os.fsdecode(inputs),
        inputs=dict(inputs) if isinstance(inputs, Mapping) else {},
        flags=[flag for keyword, value in options.items() for flag in flags_of(keyword, value)],
        cost=CostModel(cost) if callable(cost) else None,
    )


def path_of(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        hint = "; pass `model.SerializeToString()`" if hasattr(model, "SerializeToString") else ""
        raise TypeError(f"a model is a path or the bytes of an ONNX file, not a {type(model).__name__}{hint}")
    return os.fsdecode(model)


def bounds_of(name: str, value: Any) -> tuple[int, int]:
    """The least and greatest extent that one entry of `dims` allows."""
    refusal = f"`dims` gives `{name}` {value!r}, but takes an extent or a pair (low, high), none negative"
    try:
        low, high = map(operator.index, value if isinstance(value, tuple | list) else (value, value))
    except (TypeError, ValueError):
        raise InvalidArgument(refusal) from None
    if not 0 <= low <= high <= sys.maxsize:
        raise InvalidArgument(refusal)
    return low, high


def flags_of(keyword: str, value: object) -> list[str]:
    """The command line's spelling of one keyword. None and False leave an option at its default."""
    flag = "--" + keyword.replace("_", "-")
    if value is None or value is False:
        return []
    if value is True:
        return [flag]
    if isinstance(value, Mapping):
        value = [f"{name}={each}" for name, each in value.items()]
    values = value if isinstance(value, list | tuple) else [value]
    return [f"{flag}={os.fspath(each) if isinstance(each, os.PathLike) else each}" for each in values]
