"""PyTorch's ATen operators in terms of Eggja's. PyTorch's own decompositions bring most others down to these."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from . import attention, folds, indexing, movement, pointwise, windows  # noqa: F401
from .table import LOWERINGS, Call, aten

__all__ = ["LOWERINGS", "Call", "decompositions", "is_random"]

# Operators of PyTorch's core set, or outside it, that are best left to its decompositions too.
FURTHER = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _fused_rms_norm _fused_rms_norm_backward addmv batch_norm_backward elu
    hardtanh leaky_relu linalg_vector_norm native_batch_norm native_batch_norm_backward native_group_norm
    native_group_norm_backward reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d
"""
# Their decompositions round to integers otherwise than eager PyTorch does.
SPACED = ("aten::linspace", "aten::logspace")


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(aten, name) for name in FURTHER.split() if hasattr(aten, name)])
    table = {**core_aten_decompositions(), **further}
    return {op: rule for op, rule in table.items() if op not in LOWERINGS and not is_random(op)} | {
        aten.native_dropout.default: dropout,
        **{op: only_of_floats(rule) for op, rule in table.items() if op.name().startswith(SPACED)},
        aten._foreach_norm.Scalar: lambda xs, ord=2, dtype=None: [
            torch.linalg.vector_norm(x, ord, dtype=dtype) for x in xs
        ],
        aten._foreach_mul.Tensor: lambda xs, factor: [(x * factor).to(x.dtype) for x in xs],
    }


def is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())


def only_of_floats(rule: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        return rule(*args, **kwargs) if (kwargs.get("dtype") or torch.float32).is_floating_point else NotImplemented

    return decompose


def dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch draws the mask as it would in eager mode, but from no operand, so that it can do so ahead of the rest."""
    if x.device.type != "cpu" or train is False or p == 1:
        return NotImplemented  # type: ignore[no-any-return]
    mask = torch.bernoulli(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask
