#!/usr/bin/env python3
"""Fuzz the readers, starting from the project's own files: run.py [TARGET...] [--seconds N].

Needs a C++ compiler, for libFuzzer. The readers have no unsafe code, so there is no sanitizer and stable
Rust will do. A finding is saved under fuzz/artifacts.
"""

import argparse
import os
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COVERAGE = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]


def files(*patterns: str) -> Iterator[bytes]:
    return (path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern)))


def fields(message: bytes, tag: int) -> Iterator[bytes]:
    """The fields with this tag, of a protobuf message whose fields all have a length."""
    while message:
        end = next(at for at in range(1, len(message)) if message[at] < 0x80) + 1
        length = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(message[1:end]))
        if message[0] >> 3 == tag:
            yield message[end : end + length]
        message = message[end + length :]


def models() -> Iterator[bytes]:
    cases = (case for archive in files("tests/fixtures/onnx/*.cases") for case in fields(archive, 1))
    return (model for case in cases for model in fields(case, 2))


def arrays() -> Iterator[bytes]:
    for code, is_fortran in (("<f4", False), (">i8", True), ("|b1", False), ("|V2", False)):
        header = f"{{'descr': '{code}', 'fortran_order': {is_fortran}, 'shape': (2, 3), }}\n".encode()
        yield b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(6 * int(code[2]))


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "cost": lambda: files("tests/fixtures/**/cost*.json"),
    "npy": arrays,
    "onnx": models,
    "plan": lambda: files("tests/fixtures/**/plan*.json"),
    "program": lambda: files("examples/*.eggja", "tests/**/*.eggja"),
    "rules": lambda: (rule for text in files("rules/*.rules") for rule in text.split(b"\n\n")),
    "target": lambda: files("tests/fixtures/target*.json"),
}


def build() -> Path:
    """Builds every target with coverage, and gives their folder."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    flags = ["-Cpasses=sancov-module", *(f"-Cllvm-args=-sanitizer-coverage-{option}" for option in COVERAGE)]
    # With a target named, build scripts do not get the flags.
    command = ["cargo", "build", "--examples", "--target", host, "--target-dir", "target"]
    subprocess.run(command, cwd=ROOT / "fuzz", env=os.environ | {"RUSTFLAGS": " ".join(flags)}, check=True)
    return ROOT / "fuzz/target" / host / "debug/examples"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(SEEDS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    built = build()
    for target in args.targets or SEEDS:
        corpus, artifacts = ROOT / "fuzz/corpus" / target, ROOT / "fuzz/artifacts" / target
        corpus.mkdir(parents=True, exist_ok=True)
        artifacts.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(SEEDS[target]()):
            (corpus / f"seed-{number}").write_bytes(seed)
        limits = [f"-max_total_time={args.seconds}", "-timeout=60", "-rss_limit_mb=4096"]
        command = [str(built / target), *limits, f"-artifact_prefix={artifacts}/", str(corpus)]
        if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
            raise SystemExit(status)


if __name__ == "__main__":
    main()
