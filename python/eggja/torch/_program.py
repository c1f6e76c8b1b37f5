"""Building a translated graph and calling it on PyTorch's tensors where they lie."""

import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch import fx

from .._errors import Error
from .._session import InferenceSession
from . import _notices
from ._sizes import Sizes
from ._translate import inverse, memory_order, traced, translate

# NumPy has no `bfloat16`. A session takes and gives it as two plain bytes.
BFLOAT16 = np.dtype("V2")
# The kinds of error that say that Eggja cannot take a program, and not that the user has something to mend.
CANNOT_TAKE = ("unsupported", "internal")


def store(target: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    """`target.copy_(value)`, unless a program has written `value` there."""
    is_there = value.device.type == "cpu" and value.dtype == target.dtype and value.shape == target.shape
    if is_there and value.data_ptr() == target.data_ptr() and value.stride() == target.stride():
        return target
    return target.copy_(value)


def to_array(value: Any, order: list[int] | None) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach()
    array = value.view(torch.int16).numpy().view(BFLOAT16) if value.dtype == torch.bfloat16 else value.numpy()
    return array.transpose(order) if order else array


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def reordering(node: fx.Node) -> list[int] | None:
    """The order of the axes of `node` in memory, unless it is row-major."""
    order = memory_order(traced(node)) if isinstance(traced(node), torch.Tensor) else []
    return None if order == sorted(order) else order


class Program:
    """A graph whose nodes Eggja takes. It keeps no tensor: each call reads its operands as they then are."""

    def __init__(
        self,
        graph: fx.Graph,
        dims: Collection[sympy.Symbol],
        replaces: Mapping[fx.Node, fx.Node],
        keywords: Mapping[str, Any],
    ) -> None:
        translation = translate(graph, dims, replaces)
        places = {node: place for place, node in enumerate(graph.find_nodes(op="placeholder"))}
        results = graph.output_node().args[0]
        self.source, self.dims, self.has_checks = translation.source, translation.dims, translation.has_checks
        self.keywords, self.in_pytorch = keywords, fx.GraphModule({}, graph)
        self.inputs = [(node.name, places[node], reordering(node)) for node in translation.inputs]
        self.outputs = [order and inverse(order) for order in map(reordering, results)]
        # For each donated operand, the number of the result that replaces it.
        self.donated = {places[old]: results.index(new) for new, old in replaces.items()}
        self.lock, self.is_refused = threading.Lock(), False
        self.session: InferenceSession | None = None
        self.served = Sizes.none_of(self.dims, graph)
        if not self.dims:
            self.build(self.served)

    def run(self, sizes: Sequence[int], operands: Sequence[Any]) -> list[torch.Tensor]:
        """The results for `operands`, where the dimensions have `sizes`."""
        session, served = self.session_for(sizes)
        if session:
            feed = {name: to_array(operands[place], order) for name, place, order in self.inputs}
            arrays = session.run(None, feed | served.inputs(sizes))
            is_valid = not self.has_checks or arrays.pop()
            results = [
                to_tensor(array.transpose(order) if order else array)
                for array, order in zip(arrays, self.outputs, strict=True)
            ]
            results = self.settle(results, operands) if self.donated else results
            if is_valid:
                return results
        # Where a check has failed, this raises PyTorch's own error.
        return list(self.in_pytorch(*operands))

    def settle(self, results: list[torch.Tensor], operands: Sequence[Any]) -> list[torch.Tensor]:
        """Puts each result that replaces an operand there. Any result may have been left in any donated memory."""
        owners = {operands[place].data_ptr(): number for place, number in self.donated.items()}
        results = [
            result if owners.get(result.data_ptr(), number) == number else result.clone()
            for number, result in enumerate(results)
        ]
        for place, number in self.donated.items():
            if results[number].data_ptr() != operands[place].data_ptr():
                operands[place].detach().copy_(results[number])
            results[number] = operands[place]
        return results

    def session_for(self, sizes: Sequence[int]) -> tuple[InferenceSession | None, Sizes]:
        with self.lock:
            if not self.is_refused and sizes not in self.served:
                self.build(self.served.including(sizes))
            return self.session, self.served

    def build(self, served: Sizes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.eggja")
            path.write_text(served.declarations() + self.source)
            try:
                self.session, self.served = InferenceSession(path, **self.keywords), served
            except Error as error:
                if error.kind not in CANNOT_TAKE:
                    raise
                self.session, self.is_refused = None, True
                _notices.tell([f"a whole graph, for {str(error).replace(str(path), path.name)}"])
