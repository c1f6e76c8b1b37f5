"""A workload through `eggja optimize` and the Futhark compiler, built and fed as a Futhark user would."""

import io
import json
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import futhark_data
import numpy as np
from cases import Array, Case

GPU_BACKENDS = ["cuda", "hip", "opencl"]
TOOLCHAIN = {
    "CC": "clang",
    "CFLAGS": "-O3 -march=native -mprefer-vector-width=512 -ffp-contract=off -fbracket-depth=16384 -std=c99",
}


def timed(command: Sequence[str | Path]) -> float:
    """Runs a build step, and gives its seconds."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, **TOOLCHAIN})
    return time.perf_counter() - start


def values(data: bytes) -> list[Array]:
    return [np.asarray(value) for value in futhark_data.load(io.BufferedReader(io.BytesIO(data)))]


def futhark_type(value: Array) -> str:
    element = "bool" if value.dtype.kind == "b" else f"{value.dtype.kind}{8 * value.dtype.itemsize}"
    return "".join(f"[{extent}]" for extent in value.shape) + element


class Compiled:
    """One built program, in a folder of its own."""

    def __init__(self, eggja: Path, case: Case, flags: list[str], backend: str, threads: int, folder: Path) -> None:
        self.case, self.folder, self.backend = case, folder, backend
        self.options = ["--num-threads", str(threads)] if backend == "multicore" else []
        flags = [*flags, "--backend", self.backend, "--threads", str(threads)]
        flags += [f"--donate={name}" for name in case.donations]
        self.optimize_seconds = timed([eggja, "optimize", case.model, "-o", folder, "--inputs", case.data, *flags])
        self.build_seconds = timed(["futhark", self.backend, "-w", folder / "program.fut"])
        self.planned_bytes = int(json.loads((folder / "report.json").read_text())["peak_bytes"])
        self.feed = folder / "arguments"
        with self.feed.open("wb") as feed:
            feed.write((folder / "weights.data").read_bytes())
            for value in case.tensors("input").values():
                futhark_data.dump(value if value.ndim else value[()], feed, binary=True)
        case.check(values(self.call([folder / "program", "-b"])), folder.name)

    def call(self, command: Sequence[str | Path]) -> bytes:
        with self.feed.open("rb") as feed:
            return subprocess.run([*command, *self.options], stdin=feed, stdout=subprocess.PIPE, check=True).stdout

    def times(self, runs: int) -> list[float]:
        """The seconds of each run."""
        self.call([self.folder / "program", "-n", "-r", str(runs), "-t", self.folder / "times"])
        return [float(word) / 1e6 for word in (self.folder / "times").read_text().split()]

    def peak_bytes(self) -> int:
        """The peak memory of one run beyond its arguments."""
        return self.device_bytes() if self.backend in GPU_BACKENDS else self.resident_bytes()

    def device_bytes(self) -> int:
        """As Futhark's own log of its allocations has it."""
        with self.feed.open("rb") as feed:
            done = subprocess.run([self.folder / "program", "-n", "-D"], stdin=feed, capture_output=True, check=True)
        peak = max(map(int, re.findall(rb"now allocated: (\d+) bytes", done.stderr)), default=0)
        return max(peak - sum(value.nbytes for value in values(self.feed.read_bytes()) if value.ndim), 0)

    def resident_bytes(self) -> int:
        """The process's, less that of a program that only reads the same arguments."""
        launcher, idle = self.folder / "peak", self.folder / "idle.fut"
        timed([TOOLCHAIN["CC"], "-o", launcher, Path(__file__).with_name("peak.c")])
        parameters = (f"(_a{at}: {futhark_type(value)})" for at, value in enumerate(values(self.feed.read_bytes())))
        idle.write_text(f"entry main {' '.join(parameters)} = true\n")
        timed(["futhark", self.backend, "-w", idle])
        busy, base = (int(self.call([launcher, self.folder / name, "-n"])) for name in ("program", "idle"))
        return max(busy - base, 0)
