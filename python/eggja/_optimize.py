"""Optimizing a model, and explaining the result, as the commands of those names do."""

import json
import os
from collections.abc import Iterable
from typing import Any

from . import _native
from ._request import Dims, Inputs, Model, StrPath, make_request


class Optimized:
    """What `optimize` gives."""

    def __init__(self, optimized: _native.Optimized) -> None:
        self._optimized = optimized

    @property
    def report(self) -> dict[str, Any]:
        """The contents of `report.json`: kernels, bytes moved, peak memory and cost, before and after."""
        return dict(json.loads(self._optimized.report_json()))

    @property
    def plan(self) -> dict[str, Any]:
        """The contents of `plan.json`: the buffers, the kernels and the schedule."""
        return dict(json.loads(self._optimized.plan_json()))

    @property
    def futhark(self) -> str:
        """The Futhark program."""
        return self._optimized.futhark()

    def write_to(self, folder: StrPath) -> None:
        """Writes `program.fut`, `weights.data`, `plan.json` and `report.json` in `folder`."""
        self._optimized.write_to(os.fspath(folder))


class Explanation:
    """What `explain` gives. `str` of it is the text that `eggja explain` prints."""

    def __init__(self, explanation: _native.Explanation, title: str) -> None:
        self._explanation, self._title = explanation, title

    def __str__(self) -> str:
        return self._explanation.text()

    def to_dict(self) -> dict[str, Any]:
        """What `eggja explain --json` prints."""
        return dict(json.loads(self._explanation.json()))

    def to_html(self) -> str:
        """A self-contained page, with the memory timeline, the kernels and their tiles."""
        return self._explanation.html(self._title)


def optimize(
    path_or_bytes: Model,
    output: StrPath | None = None,
    *,
    dims: Dims | None = None,
    donate: str | Iterable[str] | None = None,
    inputs: Inputs | None = None,
    engine: str = "futhark",
    **options: object,
) -> Optimized:
    """Optimizes a model, and writes its four files in the folder `output` if one is given.

    Args:
        path_or_bytes: An ONNX or `.eggja` file, or the bytes of an ONNX model.
        output: The folder to write into.
        dims: The extent of each symbolic dimension.
        donate: The inputs that the program may overwrite, by name or by a pattern such as "past_*".
        inputs: Arrays by name, or a folder of them. They bind dimensions, and inputs that decide a shape.
        engine: What the plan is tuned for: "futhark", or "native" as in a session.
        **options: The other flags of `eggja optimize`, such as `backend="cuda"` or `rules=["mine.rules"]`.
            `cost` may also be a function from `Kernels` to their costs.
    """
    request = make_request(path_or_bytes, dims, donate, inputs, options)
    optimized = Optimized(_native.Optimized(request, engine))
    if output is not None:
        optimized.write_to(output)
    return optimized


def explain(
    path_or_bytes: Model,
    *,
    dims: Dims | None = None,
    donate: str | Iterable[str] | None = None,
    inputs: Inputs | None = None,
    engine: str = "futhark",
    **options: object,
) -> Explanation:
    """Says what each buffer holds, why it is stored, and whose memory it shares. The arguments are `optimize`'s."""
    request = make_request(path_or_bytes, dims, donate, inputs, options)
    title = request.model if isinstance(request.model, str) else "model"
    return Explanation(_native.Explanation(request, engine), title)
