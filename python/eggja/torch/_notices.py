"""Telling the user, once, what is left to PyTorch."""

import warnings
from collections.abc import Iterable


class FallbackWarning(UserWarning):
    """Part of a graph runs in PyTorch, because Eggja cannot take it."""


_told: set[str] = set()


def tell(left: Iterable[str]) -> None:
    """Warns of those of `left` that this process has not been told of."""
    if new := [what for what in dict.fromkeys(left) if what not in _told]:
        _told.update(new)
        warnings.warn(f"Eggja leaves to PyTorch: {'; '.join(new)}", FallbackWarning, stacklevel=2)
