"""Running a model, with the interface of ONNX Runtime's sessions."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._compiler import default_compiler
from ._errors import BuildWarning, InvalidArgument
from ._request import Dims, Inputs, Model, make_request

PROCESSOR = "CPUExecutionProvider"
ONNX_TYPES = {
    "bool": "bool",
    "f16": "float16",
    "f32": "float",
    "f64": "double",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """Each axis's extent, the name of its symbolic dimension, or None if the model does not say."""


def node_arg(port: "_native.Port") -> NodeArg:
    element = ONNX_TYPES.get(port["dtype"] or "", "undefined")
    return NodeArg(port["name"], f"tensor({element})", port["shape"] or [])


class InferenceSession:
    """A model that is optimized, compiled and ready to be called, from any number of threads at once.

    Args:
        path_or_bytes: An ONNX or `.eggja` file, or the bytes of an ONNX model.
        threads: The most threads that a call runs on; by default all that are available.
        dims: The extent of each symbolic dimension, or a pair (low, high), all of which one build then serves.
            For any other the session picks a range at the first call, and grows it when it must.
        donate: The inputs that a call may overwrite, by name or by a pattern such as "past_*".
        inputs: Arrays by name, or a folder of them, to build for at once.
        cc: The C compiler's command; by default clang, gcc or cc, or else that of `eggja[cc]`.
        providers: As ONNX Runtime's. It must include "CPUExecutionProvider", which is the only one.
        **options: The other flags of `eggja optimize`, such as `float_tier="exact"` or `memory_limit="64MiB"`.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        *,
        threads: int | None = None,
        dims: Dims | None = None,
        donate: str | Iterable[str] | None = None,
        inputs: Inputs | None = None,
        cc: str | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        **options: object,
    ) -> None:
        if providers and PROCESSOR not in [each if isinstance(each, str) else each[0] for each in providers]:
            raise InvalidArgument(f"a session runs on the processor, so `providers` must include {PROCESSOR!r}")
        request = make_request(path_or_bytes, dims, donate, inputs, {"threads": threads, **options})
        self._session = _native.Session(request, cc or default_compiler())
        self._tell()

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[NDArray[Any]]:
        """The outputs of these names, or with None all of them, for the arrays in `input_feed`.

        A donated array is overwritten, and an output may then share its memory. A cache that grows out of one
        comes back as a view with room after it; feed that to the next call, and it is never copied.
        """
        outputs = self._session.run(output_names, input_feed if isinstance(input_feed, dict) else dict(input_feed))
        self._tell()
        return outputs

    def _tell(self) -> None:
        for notice in self._session.take_notices():
            warnings.warn(notice, BuildWarning, stacklevel=3)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that every call must give, in order."""
        return [node_arg(port) for port in self._session.inputs() if not port["optional"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value of their own, which a call may replace."""
        return [node_arg(port) for port in self._session.inputs() if port["optional"]]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in order."""
        return [node_arg(port) for port in self._session.outputs()]
