#!/usr/bin/env python3
"""Trains a small transformer under memory limits, and plots a step's time against its memory.

Eggja's whole step is compared with eager PyTorch, and with `torch.utils.checkpoint` on every block. Each trains the
same model on the same batches in a process of its own, and they take turns. Memory is how far the steps raise that
process's resident size, once it has the model, the optimizer's state and any compiled code.

Needs Linux, and `pip install ".[torch]" matplotlib`.
"""

import argparse
import ctypes
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import eggja.torch
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

BYTES, WIDTH, HEADS, BLOCKS, TOKENS, BATCH = 256, 128, 4, 4, 128, 16
MIB = 1 << 20
STEPS_IN_A_TURN = 5
# The model learns to write Python's `argparse`, a byte at a time.
TEXT = torch.tensor(list(Path(argparse.__file__).read_bytes()))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.project(x).chunk(3, dim=2))
        x = x + self.merge(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, checkpoints: bool) -> None:
        super().__init__()
        self.checkpoints = checkpoints
        self.embed, self.positions = nn.Embedding(BYTES, WIDTH), nn.Parameter(0.02 * torch.randn(TOKENS, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.predict = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, BYTES))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens) + self.positions
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpoints else block(x)
        return self.predict(x)


def batch(number: int) -> tuple[torch.Tensor, torch.Tensor]:
    starts = torch.randint(len(TEXT) - TOKENS, (BATCH, 1), generator=torch.Generator().manual_seed(number))
    places = starts + torch.arange(TOKENS)
    return TEXT[places], TEXT[places + 1]


def resident(what: str) -> int:
    return 1024 * int(re.findall(rf"{what}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@dataclass
class Record:
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


class Trainer:
    """One contender's training. Each process has one."""

    current: "Trainer"

    def __init__(self, how: str, limit: int | None, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        model = Transformer(checkpoints=how == "checkpoint")
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

        def step(tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())
            loss.backward()
            optimizer.step()
            return loss

        self.step = step
        if how == "eggja":
            compiled = eggja.torch.compile_step(step, model, optimizer, memory_limit=limit)
            compiled.build(*batch(0))
            self.step = compiled
        else:
            # A step on one row, which is then undone, loads PyTorch's code and makes the optimizer's state.
            weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            step(*(part[:1] for part in batch(0)))
            model.load_state_dict(weights)
            optimizer.zero_grad()
            torch._foreach_zero_([tensor for state in optimizer.state.values() for tensor in state.values()])
            del weights
        # Memory that has been freed would otherwise be reused unseen. Writing 5 resets the recorded peak.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        self.record, self.resident = Record(), resident("VmRSS")


def start(how: str, limit: int | None, threads: int) -> None:
    Trainer.current = Trainer(how, limit, threads)


def train_until(steps: int) -> Record:
    trainer = Trainer.current
    for number in range(len(trainer.record.losses), steps):
        data, began = batch(number), time.perf_counter()
        trainer.record.losses.append(trainer.step(*data).item())
        trainer.record.seconds.append(time.perf_counter() - began)
    trainer.record.peak_bytes = resident("VmHWM") - trainer.resident
    return trainer.record


def plot(records: dict[str, Record], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    points = {name: (record.peak_bytes / MIB, 1e3 * median(record.seconds)) for name, record in records.items()}
    ours = sorted(point for name, point in points.items() if name.startswith("Eggja"))
    axes.plot(*zip(*ours, strict=True), "o-", label="Eggja, at each limit")
    for name, marker in (("eager", "s"), ("checkpoint", "^")):
        axes.plot(*points[name], marker, label=f"PyTorch, {name}")
    axes.set(xlabel="measured peak memory (MiB)", ylabel="median time of a step (ms)", xlim=0, ylim=0)
    axes.set_ylim(top=1.1 * max(milliseconds for _, milliseconds in points.values()))
    axes.legend(loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limits", type=int, nargs="*", default=[64, 40, 28], metavar="MIB", help="Eggja's")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--plot", type=Path, default=Path("training.png"))
    args = parser.parse_args()
    contenders = {"eager": ("eager", None), "checkpoint": ("checkpoint", None), "Eggja, no limit": ("eggja", None)}
    processes = {}
    for name, (how, limit) in (contenders | {f"Eggja, {n} MiB": ("eggja", n * MIB) for n in args.limits}).items():
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            process.submit(start, how, limit, args.threads).result()
            processes[name] = process
        except eggja.Error as error:
            print(f"{name}: {error}")
    for steps in [*range(STEPS_IN_A_TURN, args.steps, STEPS_IN_A_TURN), args.steps]:
        records = {name: process.submit(train_until, steps).result() for name, process in processes.items()}
    print(f"{'':16} {'peak MiB':>9} {'ms a step':>10} {'first loss':>11} {'last loss':>10} {'farthest from eager':>20}")
    for name, record in records.items():
        farthest = max(abs(own - eager) for own, eager in zip(record.losses, records["eager"].losses, strict=True))
        figures = f"{record.peak_bytes / MIB:9.1f} {1e3 * median(record.seconds):10.1f}"
        print(f"{name:16} {figures} {record.losses[0]:11.4f} {record.losses[-1]:10.4f} {farthest:20.1e}")
    plot(records, args.plot)
    print(f"Wrote {args.plot}.")


if __name__ == "__main__":
    main()
