"""Timing a contender that runs in a Python process, and measuring its memory."""

import ctypes
import importlib
import multiprocessing
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Array, Case

WARM_UP = 2
# Longer than any contender's threads spin after a run.
REST_SECONDS = 0.05

Runner = Callable[[], list[Array]]


@dataclass(frozen=True)
class Contender:
    """How to open a case, and the module to import beforehand, which is not counted."""

    module: str
    open: Callable[[Case, dict[str, Array], int], Runner]

    def first_answer(self, case: Case, threads: int) -> tuple[Runner, float, int]:
        """Opens the case and checks one run. Gives the seconds that this took, and the rise in peak memory."""
        importlib.import_module(self.module)
        inputs = {name: value.copy() for name, value in case.tensors("input").items()}
        _ = case.dims, case.donations
        before, start = reset_peak(), time.perf_counter()
        run = self.open(case, inputs, threads)
        outputs = run()
        seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
        case.check(outputs, self.module)
        return run, seconds, peak

    def _reopen(self, case: Case, threads: int) -> tuple[float, int]:
        return self.first_answer(case, threads)[1:]

    def reopened(self, case: Case, threads: int) -> tuple[float, int]:
        """The seconds and the memory of a first answer in a fresh process, whose caches are by now warm."""
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(self._reopen, (case, threads))


def times(run: Callable[[], Any], runs: int) -> list[float]:
    """The seconds of each run, after a few to warm up."""
    time.sleep(REST_SECONDS)
    seconds = []
    for _ in range(WARM_UP + runs):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds[WARM_UP:]


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak() -> int:
    """Makes the process's recorded peak what it has now, and gives that."""
    # Memory that has been freed would otherwise be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")
