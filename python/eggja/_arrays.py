"""Converting an input that is not yet a dense array. The extension module calls this."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument

# The kinds of NumPy type that each kind of Python value may become: a float is never truncated.
BECOMES = {"b": "b", "i": "iuf", "u": "iuf", "f": "f"}


def to_dense(name: str, value: Any, wanted: str | None) -> NDArray[Any]:
    """`value` as a row-major array in the machine's byte order, copied only if it is not one.

    Python's own numbers and lists have no element type, and take the `wanted` one.
    """
    try:
        array = np.asarray(value)
        is_untyped = type(value) in (bool, int, float, list, tuple)
        if wanted and is_untyped and (array.size == 0 or np.dtype(wanted).kind in BECOMES.get(array.dtype.kind, "")):
            array = np.asarray(value, dtype=wanted)
        return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    except (OverflowError, TypeError, ValueError) as cause:
        raise InvalidArgument(f"input `{name}` cannot be read as an array: {cause}") from cause
