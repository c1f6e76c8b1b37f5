"""What a cost model in Python is given."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native


class Kernel:
    """A candidate kernel. Its parts are those of `eggja::inspect::Kernel`, as dictionaries, made when first read."""

    def __init__(self, batch: _native.Batch, number: int) -> None:
        self._batch, self._number = batch, number

    def _part(self, name: str) -> Any:
        return json.loads(self._batch.describe(self._number, name))

    @cached_property
    def grid(self) -> list[int]:
        """The work items along each axis."""
        return list(self._part("grid"))

    @cached_property
    def arrays(self) -> list[dict[str, Any]]:
        """Its operands, results and locals: `role`, `dtype`, `shape`, and the `region` that one item computes."""
        return list(self._part("arrays"))

    @cached_property
    def stages(self) -> list[dict[str, Any]]:
        """What each item does: the `target` array, the `folded` loops, the `body`, the `work` and the `lane`."""
        return list(self._part("stages"))

    @cached_property
    def patterns(self) -> dict[str, Any]:
        """The `tiles` of each array, and the `accesses` of each load and store."""
        return dict(self._part("patterns"))

    @cached_property
    def loops(self) -> dict[str, Any]:
        """The `passes` of the code that is written for it, and their `text`."""
        return dict(self._part("loops"))

    def __str__(self) -> str:
        return str(self._part("text"))


class Kernels:
    """A batch of candidate kernels: the schedules of one fused kernel, or just one.

    Attributes:
        features: For each feature's name, an array with its value for each kernel.
    """

    def __init__(self, batch: _native.Batch) -> None:
        self._batch, rows = batch, batch.features()
        self._numbers = range(len(rows))
        self.features: dict[str, NDArray[np.float64]] = dict(zip(batch.names(), rows.T, strict=True))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> Kernel:
        return Kernel(self._batch, self._numbers[number])

    def __iter__(self) -> Iterator[Kernel]:
        return (Kernel(self._batch, number) for number in self._numbers)


CostFunction: TypeAlias = Callable[[Kernels], ArrayLike]


class CostModel:
    """A function of the user's, as the extension module calls it."""

    def __init__(self, function: CostFunction) -> None:
        self._function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def price(self, batch: _native.Batch) -> list[float]:
        return [float(cost) for cost in np.ravel(self._function(Kernels(batch)))]
