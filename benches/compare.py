#!/usr/bin/env python3
"""Times the native engine and Futhark beside ONNX Runtime, OpenVINO and TorchInductor, all in full f32.

It also measures the time to a first answer, and memory. Every answer is checked before it is timed.

Needs Linux, futhark and clang on PATH, and `pip install ".[torch]" openvino -r benches/requirements.txt`.

With `--backend cuda`, `hip` or `opencl`, Eggja's Futhark runs on a GPU beside PyTorch and TorchInductor, all in full
f32. Arguments and results stay on the device, and each run is awaited.
"""

import argparse
import importlib.util
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import rivals
from cases import Case
from compiled import GPU_BACKENDS, Compiled
from measures import Contender, times
from tables import print_table, processor
from workloads import SUITES, make

TARGET = Path(__file__).resolve().parent.parent / "target"
MIB = 1 << 20
NATIVE, NATIVE_HEURISTIC = "native", "native-heuristic"
ORT, OPENVINO, PYTORCH, INDUCTOR = "onnxruntime", "openvino", "pytorch", "inductor"
PEERS = [ORT, OPENVINO, INDUCTOR]
BEST_PEER = "best peer"
# What each contender needs installed.
PACKAGES = {NATIVE: "eggja", NATIVE_HEURISTIC: "eggja", OPENVINO: "openvino", PYTORCH: "torch", INDUCTOR: "torch"}

# Futhark's programs. `plain` is the heuristic's plan with no axis long enough for a register tile or a lane split.
VARIANTS = {
    "futhark": ["--strategy=saturate"],
    "heuristic": ["--strategy=heuristic"],
    "eager": ["--strategy=eager"],
    "plain": ["--strategy=heuristic", f"--vectorize-threshold={1 << 40}"],
}
CPU_CONTENDERS = [NATIVE, NATIVE_HEURISTIC, "futhark", "heuristic", "plain", *PEERS]
GPU_CONTENDERS = ["futhark", "heuristic", "eager", PYTORCH, INDUCTOR]
# Each ratio is the first one's time over the second's.
RATIOS = {
    "native over onnxruntime": (ORT, NATIVE),
    "native over best peer": (BEST_PEER, NATIVE),
    "futhark over onnxruntime": (ORT, "futhark"),
    "futhark over pytorch": (PYTORCH, "futhark"),
    "futhark over best peer": (BEST_PEER, "futhark"),
    "search earns, native": (NATIVE_HEURISTIC, NATIVE),
    "search earns, futhark": ("heuristic", "futhark"),
    "forms earn, futhark": ("plain", "heuristic"),
}


@dataclass
class Row:
    """What was measured on one workload, by contender."""

    seconds: dict[str, float] = field(default_factory=dict)
    cold_seconds: dict[str, float] = field(default_factory=dict)
    warm_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)


def in_process(name: str, flags: list[str]) -> Contender:
    if name == INDUCTOR:
        return Contender("torch._inductor.compile_fx", importlib.import_module("inductor").prepare)
    if name in (NATIVE, NATIVE_HEURISTIC):
        return Contender("eggja", partial(rivals.native, flags + (VARIANTS["heuristic"] if name != NATIVE else [])))
    return Contender(name, getattr(rivals, name))


def start(name: str, case: Case, args: argparse.Namespace, scratch: Path, row: Row) -> Callable[[int], list[float]]:
    """Builds a contender, checks it, and adds its other figures to `row`. Gives the function that times it."""
    if name in VARIANTS:
        program = Compiled(args.eggja, case, VARIANTS[name] + args.flags, args.backend, args.threads, scratch / name)
        if name == "futhark":
            row.cold_seconds[name] = program.optimize_seconds + program.build_seconds
            row.peak_bytes |= {name: program.peak_bytes(), "its plan": program.planned_bytes}
        return program.times
    if args.backend in GPU_BACKENDS:
        import inductor

        on_device = inductor.load(case, case.tensors("input"), args.device, compiled=name == INDUCTOR)
        case.check([result.cpu().numpy() for result in on_device()], name)
        if (peak := inductor.device_bytes(on_device, args.device)) is not None:
            row.peak_bytes[name] = peak
        return partial(times, on_device)
    contender = in_process(name, args.flags)
    run, seconds, _ = contender.first_answer(case, args.threads)
    if name != NATIVE_HEURISTIC:
        row.cold_seconds[name] = seconds
        row.warm_seconds[name], row.peak_bytes[name] = contender.reopened(case, args.threads)
    return partial(times, run)


def measure(case: Case, args: argparse.Namespace, scratch: Path) -> Row:
    row, timers = Row(), {}
    for name in args.contenders:
        try:
            timers[name] = start(name, case, args, scratch, row)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            if name not in (OPENVINO, PYTORCH, INDUCTOR):
                raise
            print(f"{case.folder.name}: not run on {name}: {error}", file=sys.stderr)
    # The contenders take turns, so that a slow spell of the machine falls on all of them.
    turns = [{name: timer(args.runs) for name, timer in timers.items()} for _ in range(args.rounds)]
    row.seconds = {name: median(seconds for turn in turns for seconds in turn[name]) for name in timers}
    return row


def report(rows: dict[str, Row], where: str) -> None:
    ratios = {}
    for name, row in rows.items():
        peers = [row.seconds[peer] for peer in PEERS if peer in row.seconds]
        spent = row.seconds | ({BEST_PEER: min(peers)} if peers else {})
        ratios[name] = {ratio: spent[a] / spent[b] for ratio, (a, b) in RATIOS.items() if {a, b} <= spent.keys()}
    columns = {ratio: [row[ratio] for row in ratios.values() if ratio in row] for ratio in RATIOS}
    ratios["geometric mean"] = {ratio: geometric_mean(values) for ratio, values in columns.items() if values}

    def table(figure: str, unit: float) -> dict[str, dict[str, float]]:
        return {name: {who: x / unit for who, x in getattr(row, figure).items()} for name, row in rows.items()}

    print_table(f"Median milliseconds {where}", table("seconds", 1e-3))
    print_table("Times as fast", ratios)
    print_table("Seconds to the first answer with empty caches; for Futhark, to build", table("cold_seconds", 1))
    print_table("Milliseconds to the first answer in a fresh process, with warm caches", table("warm_seconds", 1e-3))
    print_table("Peak MiB beyond the inputs; for Futhark, beyond the weights too", table("peak_bytes", MIB))


def unusable(args: argparse.Namespace) -> str | None:
    """Why the contenders cannot run on the back end, if they cannot."""
    on_gpu = args.backend in GPU_BACKENDS
    known = GPU_CONTENDERS if on_gpu else [*CPU_CONTENDERS, "eager"]
    if others := [name for name in args.contenders if name not in known]:
        return f"{', '.join(others)} cannot be timed {'with' if on_gpu else 'without'} a GPU --backend"
    for name in args.contenders:
        if name in PACKAGES and not importlib.util.find_spec(PACKAGES[name]):
            return f"{name} needs the package {PACKAGES[name]}: install it, or name other --contenders"
    if VARIANTS.keys() & args.contenders and not shutil.which(args.eggja):
        return f"there is no command {args.eggja}: run `pip install .`, or give --eggja"
    if on_gpu and {PYTORCH, INDUCTOR} & set(args.contenders):
        import inductor

        if why := inductor.lacks(args.device):
            return f"PyTorch cannot use --device {args.device}: {why}"
    return None


def main() -> None:
    names = [name for suite in SUITES.values() for name in suite]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["standard"], help=f"of {', '.join([*SUITES, *names])}")
    parser.add_argument("--contenders", nargs="+", choices=[*CPU_CONTENDERS, "eager", PYTORCH])
    parser.add_argument("--backend", choices=GPU_BACKENDS, help="Futhark's, to time on a GPU and not on the CPU")
    parser.add_argument("--device", default="cuda", help="PyTorch's name for that GPU; on ROCm it is `cuda` too")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument("--runs", type=int, default=4, help="timed runs in a turn")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for eggja: --flags='--float-tier fast'")
    parser.add_argument("--eggja", type=Path, default=Path("eggja"), help="the command")
    parser.add_argument("--cases", type=Path, default=TARGET / "workloads", help="where the workloads are kept")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument("--make-only", action="store_true", help="make the workloads, and measure nothing")
    args = parser.parse_args()
    on_gpu = args.backend is not None
    args.contenders = args.contenders or (GPU_CONTENDERS if on_gpu else CPU_CONTENDERS)
    args.backend = args.backend or ("c" if args.threads == 1 else "multicore")
    if not args.make_only and (why := unusable(args)):
        parser.error(why)
    chosen = [name for word in args.workloads for name in SUITES.get(word, [word])]
    if unknown := [name for name in chosen if name not in names and not Case(args.cases / name).model.exists()]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    # Every build starts from an empty cache.
    caches = tempfile.TemporaryDirectory()
    os.environ.update(EGGJA_CACHE_DIR=f"{caches.name}/eggja", TORCHINDUCTOR_CACHE_DIR=f"{caches.name}/inductor")
    rows = {}
    for name in chosen:
        print(args.cases / name, file=sys.stderr)
        case = make(name, args.cases)
        if not args.make_only:
            with tempfile.TemporaryDirectory() as scratch:
                rows[name] = measure(case, args, Path(scratch))
            if args.json:
                args.json.write_text(json.dumps({name: asdict(row) for name, row in rows.items()}, indent=2) + "\n")
    caches.cleanup()
    if rows:
        report(rows, f"with `{args.backend}`" if on_gpu else f"on {args.threads} threads of {processor()}")


if __name__ == "__main__":
    main()
