"""The table of lowerings.

A lowering gets a `Call` and then the operator's arguments, in the order of its schema and with defaults filled in.
It gives a value, or one for each result. Its caller casts and reshapes them to the types that PyTorch traced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .._text import Shape, Text

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    """One use of an operator: where to write, and the type of its first result."""

    text: Text
    dtype: torch.dtype
    shape: Shape


def lowers(*operators: Any) -> Callable[[Lowering], Lowering]:
    """Enters a function as the lowering of these overloads."""

    def enter(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return enter


def overloads(name: str, *wanted: str) -> list[Any]:
    """Those of the `wanted` overloads that the ATen operator `name` has."""
    packet = getattr(aten, name)
    return [getattr(packet, overload) for overload in wanted if overload in packet.overloads()]
