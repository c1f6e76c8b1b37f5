"""The `eggja` command."""

import os
import signal
import sys

from . import _native
from ._compiler import bundled_zig


def main() -> int:
    # Python's own handler would not run until the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if zig := bundled_zig():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(zig.parent)])
    return 0 if _native.command(["eggja", *sys.argv[1:]]) else 1


if __name__ == "__main__":
    sys.exit(main())
