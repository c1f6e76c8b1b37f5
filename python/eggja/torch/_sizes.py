"""The sizes that one build of a graph with dynamic shapes serves."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch import fx

from ._translate import traced


@dataclass(frozen=True)
class Dim:
    name: str
    # What PyTorch's guards allow, both ends included.
    least: int
    most: int
    # The range that is served goes from `least` to this, once there has been a call.
    high: int | None = None
    # The number of the first dimension that has equalled this one in every call.
    leader: int = 0

    def with_room_for(self, size: int) -> "Dim":
        """It has room up to a power of two, and twice that once it has outgrown a build."""
        room = 1 << max(size - 1, 0).bit_length()
        high = room if self.high is None else self.high if size <= self.high else 2 * room
        return replace(self, least=min(self.least, size), high=max(min(high, self.most), size))


@dataclass(frozen=True)
class Sizes:
    """A range for each dimension. Those that have always been equal are built as one.

    PyTorch often has two symbols for lengths that an operator needs equal, such as those of cached keys and values.
    """

    dims: Sequence[Dim]

    @staticmethod
    def none_of(symbols: Sequence[sympy.Symbol], graph: fx.Graph) -> "Sizes":
        values = (traced(node) for node in graph.nodes)
        sizes = (size for value in values for size in (value.shape if isinstance(value, torch.Tensor) else [value]))
        known: Any = next((size.node.shape_env.var_to_range for size in sizes if isinstance(size, torch.SymInt)), {})
        return Sizes(
            [Dim(str(own), int(max(known[own].lower, 0)), int(min(known[own].upper, sys.maxsize))) for own in symbols]
        )

    def __contains__(self, sizes: Sequence[int]) -> bool:
        return all(
            dim.high is not None and dim.least <= size <= dim.high and size == sizes[dim.leader]
            for dim, size in zip(self.dims, sizes, strict=True)
        )

    def including(self, sizes: Sequence[int]) -> "Sizes":
        kinds = [(dim.leader, size) for dim, size in zip(self.dims, sizes, strict=True)]
        pairs = zip(self.dims, kinds, strict=True)
        return Sizes([replace(dim.with_room_for(kind[1]), leader=kinds.index(kind)) for dim, kind in pairs])

    def declarations(self) -> str:
        """As `.eggja` text. An input of each leader's length shows it to the session."""
        lines = []
        for number, dim in self._leaders():
            equals = [other for other in self.dims if other.leader == number]
            low, high = max(other.least for other in equals), min(other.high or 0 for other in equals)
            lines.append(f'(dim {dim.name} {low}..{high}) (input "#{dim.name}" bool [{dim.name}])\n')
            lines += [f"(let {other.name} {dim.name})\n" for other in equals[1:]]
        return "".join(lines)

    def inputs(self, sizes: Sequence[int]) -> dict[str, NDArray[np.bool_]]:
        return {f"#{dim.name}": np.zeros(sizes[number], bool) for number, dim in self._leaders()}

    def _leaders(self) -> Iterator[tuple[int, Dim]]:
        return ((number, dim) for number, dim in enumerate(self.dims) if dim.leader == number)
