"""Contenders that run in this process: ONNX Runtime, and timing and measuring any such one."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort
from cases import Array, Case

WARM_UP = 2

Runner = Callable[[], list[Array]]


def onnxruntime(case: Case, threads: int) -> Runner:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session, inputs = ort.InferenceSession(case.model, options), case.tensors("input")
    return lambda: list(session.run(None, inputs))


def times(run: Runner, runs: int) -> list[float]:
    """The seconds of each run, after a few to warm up."""
    seconds = []
    for _ in range(WARM_UP + runs):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds[WARM_UP:]


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def growth(prepare: Callable[[Case, int], Runner], case: Case, threads: int) -> int:
    run = prepare(case, threads)
    # Memory that loading freed would otherwise be reused unseen. Writing 5 resets the recorded peak.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    run()
    return max(resident("VmHWM") - before, 0)


def peak_bytes(prepare: Callable[[Case, int], Runner], case: Case, threads: int) -> int:
    """How far one run raises the resident memory of a fresh process that holds the model and its inputs."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(growth, (prepare, case, threads))
