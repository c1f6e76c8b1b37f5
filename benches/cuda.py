#!/usr/bin/env python3
"""Checks Eggja's programs on an NVIDIA GPU, and times them beside PyTorch and TorchInductor.

Needs a release build, a C compiler, the CUDA toolkit, `torch`, and `pip install -r benches/requirements.txt`.
Futhark is needed only for a program whose CUDA C is not yet in --sources, so `--generate-only` can
fill that folder on another machine. Both sides compute in full f32, with their arguments on the GPU.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

import rivals
from cases import Case
from compare import TARGET, print_table
from compiled import arguments, optimize, values
from workloads import SUITES, make

RUNS = 50
RIVALS = {"pytorch": False, "inductor": True}


def generate(case: Case, args: argparse.Namespace, folder: Path) -> Path:
    """Optimizes `case` into `folder`, and gives its CUDA C."""
    optimize(args.eggja, case, ["--backend=cuda", "--vector-bytes=32"], folder)
    program = folder / "program.fut"
    source = Path(args.sources) / f"{hashlib.sha256(program.read_bytes()).hexdigest()[:16]}.c"
    if not source.exists():
        subprocess.run(["futhark", "cuda", "-w", program], check=True, env={**os.environ, "CC": "true"})
        source.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / "program.c", source)
    return source


def execute(folder: Path, *options: str | Path) -> bytes:
    with (folder / "arguments").open("rb") as feed:
        command = [folder / "program", "--cache-file", folder / "kernels", *options]
        return subprocess.run(command, stdin=feed, stdout=subprocess.PIPE, check=True).stdout


def build(case: Case, args: argparse.Namespace, folder: Path) -> None:
    """Leaves a program in `folder` whose answer is right."""
    source, cuda = generate(case, args, folder), args.cuda
    paths = [f"-I{cuda}/include", f"-L{cuda}/lib64", f"-L{cuda}/lib64/stubs", f"-Wl,-rpath,{cuda}/lib64"]
    libraries = ["-lcuda", "-lcudart", "-lnvrtc", "-lm", "-pthread"]
    shim = ["-D_GNU_SOURCE", "-include", str(Path(__file__).with_name("cuda13.h"))]
    subprocess.run(["cc", "-O1", "-w", *shim, *paths, source, "-o", folder / "program", *libraries], check=True)
    arguments(case, folder)
    case.check(values(execute(folder, "-b")), "Eggja")


def measure(case: Case, args: argparse.Namespace, folder: Path) -> dict[str, float]:
    """The median microseconds of each contender."""
    import inductor
    import torch

    torch.backends.cudnn.allow_tf32 = False
    execute(folder, "-n", "-r", str(RUNS), "-t", folder / "times")
    row = {"eggja": median(map(float, (folder / "times").read_text().split()))}
    for rival in args.rivals:
        try:
            run = inductor.in_pytorch(case, "cuda", compiled=RIVALS[rival])
        except NotImplementedError as missing:
            print(f"{case.folder.name}: not run on {rival}, for its {missing}", file=sys.stderr)
            continue
        row[rival] = 1e6 * median(rivals.times(lambda run=run: (run(), torch.cuda.synchronize()), RUNS))
        row[f"{rival} / eggja"] = row[rival] / row["eggja"]
    print(case.folder.name, row, file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["standard"], help="as for compare.py")
    parser.add_argument("--rivals", nargs="*", default=list(RIVALS), choices=list(RIVALS))
    parser.add_argument("--eggja", type=Path, default=TARGET / "release" / "eggja", help="the binary")
    parser.add_argument("--cases", type=Path, default=TARGET / "workloads", help="where the workloads are kept")
    parser.add_argument("--sources", type=Path, default=TARGET / "cuda", help="where the CUDA C is kept")
    parser.add_argument("--cuda", type=Path, default=Path("/usr/local/cuda"), help="the CUDA toolkit")
    parser.add_argument("--generate-only", action="store_true", help="write the CUDA C, and need no GPU")
    args = parser.parse_args()
    cases = {name: make(name, args.cases) for word in args.workloads for name in SUITES.get(word, [word])}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        step = generate if args.generate_only else build
        list(pool.map(lambda name: step(cases[name], args, Path(scratch) / name), cases))
        if args.generate_only:
            return
        rows = {name: measure(case, args, Path(scratch) / name) for name, case in cases.items()}
    ratios = {key: [row[key] for row in rows.values() if key in row] for key in (f"{r} / eggja" for r in args.rivals)}
    rows["geometric mean"] = {key: geometric_mean(each) for key, each in ratios.items() if each}
    print_table("Median microseconds, and ratios", rows)


if __name__ == "__main__":
    main()
