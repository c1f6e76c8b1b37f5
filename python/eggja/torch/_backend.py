"""The `torch.compile` back end.

PyTorch's AOTAutograd turns a captured graph into ATen operators without side effects, and derives its backward graph.
`_partition` gives Eggja the parts of each that it can take, `_translate` writes a part as `.eggja` text, and
`_program` builds and calls that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from .._errors import InvalidArgument
from ._operators import decompositions
from ._partition import partition

# The keywords of a session that each graph sets for itself.
OWN_KEYWORDS = ("dims", "donate", "inputs")


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="eggja")` calls for each graph that it captures.

    Args:
        options: Keywords of `eggja.InferenceSession`, such as `threads` and `memory_limit`. By default there are as
            many threads as PyTorch has.
        mode: TorchInductor's presets, which make no difference here.
    """
    keywords = {"threads": torch.get_num_threads(), **(options or {})}
    if own := [keyword for keyword in OWN_KEYWORDS if keyword in keywords]:
        raise InvalidArgument(f"`{own[0]}` is not an option of the back end, which takes that from PyTorch")
    compile_graph = aot_autograd(
        fw_compiler=lambda part, _: make_boxed_func(partition(part, keywords)),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compile_graph(graph, example_inputs)
    return compiled
