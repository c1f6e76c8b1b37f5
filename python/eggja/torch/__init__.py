"""Eggja as a back end of `torch.compile`, and a training step as one program. Only this module needs PyTorch.

compiled = torch.compile(model, backend="eggja", options={"threads": 2})
step = eggja.torch.compile_step(train, model, optimizer, memory_limit="64MiB")
"""

from ._backend import backend
from ._notices import FallbackWarning
from ._step import Step, compile_step

__all__ = ["FallbackWarning", "Step", "backend", "compile_step"]
