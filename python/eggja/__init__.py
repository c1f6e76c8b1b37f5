"""Eggja optimizes ONNX models and tensor programs, and runs them on the processor.

session = eggja.InferenceSession("model.onnx")
outputs = session.run(None, {"x": x})
"""

from . import _native
from ._cost import Kernel, Kernels
from ._errors import BuildWarning, Error, InvalidArgument
from ._optimize import Explanation, Optimized, explain, optimize
from ._session import InferenceSession, NodeArg

__version__: str = _native.VERSION

__all__ = [
    "BuildWarning",
    "Error",
    "Explanation",
    "InferenceSession",
    "InvalidArgument",
    "Kernel",
    "Kernels",
    "NodeArg",
    "Optimized",
    "explain",
    "optimize",
]
