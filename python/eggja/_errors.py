"""The exceptions and the warning."""


class Error(RuntimeError):
    """A failure, whose message names the place and the cause.

    `kind` is one of "invalid", "unsupported", "limit", "io", "rule", "toolchain", "runtime", "cancelled" and
    "internal". More may be added.
    """

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message, kind)
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[0])


class InvalidArgument(Error, ValueError):
    """A model, an option or an input is malformed or does not fit."""

    def __init__(self, message: str, kind: str = "invalid") -> None:
        super().__init__(message, kind)


class BuildWarning(UserWarning):
    """A session has picked ranges of its own for symbolic dimensions, or must build for each shape."""
