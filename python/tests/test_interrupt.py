"""Ctrl-C during a build. The compiler here never ends, so only the interrupt can end the test."""

import os
import signal
import threading
import time
from pathlib import Path

import eggja
import numpy as np
import pytest

# It answers the probe as clang does, and hangs on any build while the file `hang` is there.
COMPILER = """
case "$*" in *-dM*) ;; *) if [ -e {0}/hang ]; then echo $$ > {0}/pid.$$; mv {0}/pid.$$ {0}/pid; exec sleep 1000; fi ;; esac
exec clang "$@"
"""
MODEL = "(dim n) (input x f32 [n]) (output y (neg x))"


@pytest.fixture
def hanging(tmp_path):
    """A compiler's command. Another Python thread sends Ctrl-C once it hangs, which needs the interpreter's lock."""
    (tmp_path / "cc.sh").write_text(COMPILER.format(tmp_path))
    (tmp_path / "hang").touch()

    def interrupt():
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    yield f"sh {tmp_path}/cc.sh"
    signal.signal(signal.SIGINT, before)
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_ctrl_c_stops_opening(program, hanging):
    with pytest.raises(KeyboardInterrupt):
        eggja.InferenceSession(program(MODEL), dims={"n": 2}, cc=hanging)


def test_ctrl_c_stops_the_build_of_a_first_call_and_the_session_goes_on(program, hanging, tmp_path):
    session, feed = eggja.InferenceSession(program(MODEL), cc=hanging), {"x": np.float32([1, 2])}
    with pytest.raises(KeyboardInterrupt):
        session.run(None, feed)
    (tmp_path / "hang").unlink()
    assert session.run(None, feed)[0].tolist() == [-1, -2]
