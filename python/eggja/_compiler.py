"""The C compiler that `eggja[cc]` installs, for machines that have none."""

import importlib.util
import shlex
import shutil
from pathlib import Path

SYSTEM_COMPILERS = ("clang", "gcc", "cc")


def bundled_zig() -> Path | None:
    """The program in the `ziglang` package, if that is installed."""
    spec = importlib.util.find_spec("ziglang")
    return Path(spec.origin).with_name("zig") if spec and spec.origin else None


def default_compiler() -> str | None:
    """The command of the bundled compiler where the system has none, and otherwise None."""
    if any(map(shutil.which, SYSTEM_COMPILERS)) or not (zig := bundled_zig()):
        return None
    return shlex.join([str(zig), "cc"])
