#!/usr/bin/env python3
"""Fuzz the readers, starting from the project's own files: run.py [TARGET...] [--seconds N].

Needs cargo-fuzz (`cargo install cargo-fuzz`) and a C++ compiler. The library has no unsafe code, so
there is no sanitizer and stable Rust will do. A finding is saved under fuzz/artifacts.
"""

import argparse
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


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


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "cost": lambda: files("tests/fixtures/**/cost*.json"),
    "onnx": models,
    "plan": lambda: files("tests/fixtures/**/plan*.json"),
    "program": lambda: files("examples/*.eggja", "tests/**/*.eggja"),
    "rules": lambda: (rule for text in files("rules/*.rules") for rule in text.split(b"\n\n")),
    "target": lambda: files("tests/fixtures/target*.json"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(SEEDS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    for target in args.targets or SEEDS:
        corpus = ROOT / "fuzz/corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(SEEDS[target]()):
            (corpus / f"seed-{number}").write_bytes(seed)
        limits = [f"-max_total_time={args.seconds}", "-timeout=60", "-rss_limit_mb=4096"]
        command = ["cargo", "fuzz", "run", "--dev", "--sanitizer", "none", target, "--", *limits]
        if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
            raise SystemExit(status)


if __name__ == "__main__":
    main()
