#!/usr/bin/env python3
"""Times Eggja's programs beside ONNX Runtime and TorchInductor, and measures their peak memory.

Needs Linux, futhark and clang on PATH, a release build, and `pip install -r benches/requirements.txt`.
The native engine takes part after `pip install .`, and TorchInductor where `torch` is installed.
The other contenders of Eggja's go through Futhark. Every program's answer is checked before it is timed.

With `--backend cuda`, `hip` or `opencl`, Eggja's Futhark runs on a GPU beside PyTorch and TorchInductor, all in full
f32. Arguments and results stay on the device, and each run is awaited.
"""

import argparse
import importlib.util
import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import rivals
from cases import Case
from compiled import GPU_BACKENDS, Compiled
from workloads import SUITES, make

TARGET = Path(__file__).resolve().parent.parent / "target"
MIB = 1 << 20
NATIVE, ORT, PYTORCH, INDUCTOR = "native", "onnxruntime", "pytorch", "inductor"

# `plain` is the heuristic's plan with no axis long enough for a register tile or a lane split.
VARIANTS = {
    "saturate": ["--strategy=saturate"],
    "heuristic": ["--strategy=heuristic"],
    "eager": ["--strategy=eager"],
    "plain": ["--strategy=heuristic", f"--vectorize-threshold={1 << 40}"],
}
CPU_CONTENDERS = [NATIVE, *VARIANTS, ORT, INDUCTOR]
GPU_CONTENDERS = ["saturate", "heuristic", "eager", PYTORCH, INDUCTOR]
# Each ratio is the first one's time over the second's.
RATIOS = {
    "native speedup": (ORT, NATIVE),
    "speedup": (ORT, "saturate"),
    "over pytorch": (PYTORCH, "saturate"),
    "over inductor": (INDUCTOR, "saturate"),
    "search earns": ("heuristic", "saturate"),
    "forms earn": ("plain", "heuristic"),
}


@dataclass
class Row:
    """What was measured on one workload, by contender."""

    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    planned_bytes: dict[str, int] = field(default_factory=dict)
    optimize_seconds: dict[str, float] = field(default_factory=dict)
    build_seconds: dict[str, float] = field(default_factory=dict)


def measure(case: Case, args: argparse.Namespace, scratch: Path) -> Row:
    row = Row()
    timers: dict[str, Callable[[int], list[float]]] = {}
    for name in (name for name in VARIANTS if name in args.contenders):
        program = Compiled(args.eggja, case, VARIANTS[name] + args.flags, args.backend, args.threads, scratch / name)
        timers[name] = program.times
        row.optimize_seconds[name], row.build_seconds[name] = program.optimize_seconds, program.build_seconds
        row.planned_bytes[name], row.peak_bytes[name] = program.planned_bytes, program.peak_bytes()
    if NATIVE in args.contenders and importlib.util.find_spec("eggja"):
        import native

        prepare, start = partial(native.prepare, args.flags), time.perf_counter()
        run = prepare(case, args.threads)
        row.build_seconds[NATIVE] = time.perf_counter() - start
        case.check(run(), NATIVE)
        timers[NATIVE] = partial(rivals.times, run)
        row.peak_bytes[NATIVE] = rivals.peak_bytes(prepare, case, args.threads)
    elif NATIVE in args.contenders:
        print(f"{case.folder.name}: not run on the native engine, which needs `pip install .`", file=sys.stderr)
    if ORT in args.contenders:
        # A session's threads spin while it lives, so each turn gets a new one.
        timers[ORT] = lambda runs: rivals.times(rivals.onnxruntime(case, args.threads), runs)
        row.peak_bytes[ORT] = rivals.peak_bytes(rivals.onnxruntime, case, args.threads)
    for name in (name for name in (PYTORCH, INDUCTOR) if name in args.contenders and importlib.util.find_spec("torch")):
        import inductor

        try:
            if args.backend in GPU_BACKENDS:
                run = inductor.load(case, args.device, compiled=name == INDUCTOR)
                peak = inductor.device_bytes(run, args.device)
            else:
                run = inductor.prepare(case, args.threads)
                peak = rivals.peak_bytes(inductor.prepare, case, args.threads)
        except NotImplementedError as missing:
            print(f"{case.folder.name}: not run on {name}, for its {missing}", file=sys.stderr)
            continue
        timers[name] = partial(rivals.times, run)
        row.peak_bytes |= {} if peak is None else {name: peak}
    # The contenders take turns, so that a slow spell of the machine falls on all of them.
    turns = [{name: timer(args.runs) for name, timer in timers.items()} for _ in range(args.rounds)]
    row.seconds = {name: median(seconds for turn in turns for seconds in turn[name]) for name in timers}
    return row


def report(rows: dict[str, Row], where: str) -> None:
    times, memory, builds = {}, {}, {}
    for name, row in rows.items():
        known = {ratio: pair for ratio, pair in RATIOS.items() if set(pair) <= row.seconds.keys()}
        times[name] = {who: 1e3 * seconds for who, seconds in row.seconds.items()}
        times[name] |= {ratio: row.seconds[slow] / row.seconds[fast] for ratio, (slow, fast) in known.items()}
        memory[name] = {who: size / MIB for who, size in row.peak_bytes.items()}
        if (planned := row.planned_bytes.get("saturate")) is not None:
            memory[name] = {"planned": planned / MIB, "allowed": 1.25 * planned / MIB + 4, **memory[name]}
            builds[name] = {"optimize": row.optimize_seconds["saturate"], "build": row.build_seconds["saturate"]}
        if NATIVE in row.build_seconds:
            builds.setdefault(name, {})[NATIVE] = row.build_seconds[NATIVE]
    ratios = {ratio: [row[ratio] for row in times.values() if ratio in row] for ratio in RATIOS}
    times["geometric mean"] = {ratio: geometric_mean(values) for ratio, values in ratios.items() if values}
    print_table(f"Median milliseconds {where}, and ratios", times)
    print_table(
        "Peak MiB beyond the arguments; `planned` is saturate's peak_bytes, `allowed` 1.25 times it + 4", memory
    )
    print_table("Seconds to optimize with saturate, to build its Futhark, and to open a native session", builds)


def unusable(args: argparse.Namespace) -> str | None:
    """Why the contenders cannot run on the back end, if they cannot."""
    on_gpu = args.backend in GPU_BACKENDS
    if others := [name for name in args.contenders if name not in (GPU_CONTENDERS if on_gpu else CPU_CONTENDERS)]:
        return f"{', '.join(others)} cannot be timed {'with' if on_gpu else 'without'} a GPU --backend"
    if on_gpu and {PYTORCH, INDUCTOR} & set(args.contenders):
        if not importlib.util.find_spec("torch"):
            return "PyTorch is not installed: `pip install torch`, or name other --contenders"
        import inductor

        if why := inductor.lacks(args.device):
            return f"PyTorch cannot use --device {args.device}: {why}"
    return None


def main() -> None:
    names = [name for suite in SUITES.values() for name in suite]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["standard"], help=f"of {', '.join([*SUITES, *names])}")
    parser.add_argument("--contenders", nargs="+", choices=[*CPU_CONTENDERS, PYTORCH], help="all by default")
    parser.add_argument("--backend", choices=GPU_BACKENDS, help="Futhark's, to time on a GPU and not on the CPU")
    parser.add_argument("--device", default="cuda", help="PyTorch's name for that GPU; on ROCm it is `cuda` too")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes")
    parser.add_argument("--runs", type=int, default=7, help="timed runs in a turn")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for eggja: --flags='--float-tier fast'")
    parser.add_argument("--eggja", type=Path, default=TARGET / "release" / "eggja", help="the binary")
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
    if not args.make_only and VARIANTS.keys() & args.contenders and not args.eggja.is_file():
        parser.error(f"{args.eggja} is missing: run `cargo build --release`")
    rows = {}
    for name in chosen:
        print(args.cases / name, file=sys.stderr)
        case = make(name, args.cases)
        if not args.make_only:
            with tempfile.TemporaryDirectory() as scratch:
                # Every build starts from an empty cache.
                os.environ["EGGJA_CACHE_DIR"] = str(Path(scratch) / "cache")
                rows[name] = measure(case, args, Path(scratch))
            if args.json:
                args.json.write_text(json.dumps({name: asdict(row) for name, row in rows.items()}, indent=2) + "\n")
    if rows:
        report(rows, f"with `{args.backend}`" if on_gpu else f"on {args.threads} threads")


if __name__ == "__main__":
    main()
