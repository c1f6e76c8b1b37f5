#!/usr/bin/env python3
"""Times models of `timm` and `transformers` through `torch.compile`: Eggja beside TorchInductor and eager PyTorch.

Needs `pip install ".[torch]" timm transformers -r benches/requirements.txt`, and a C++ compiler for TorchInductor. The models have random
weights, and run in full f32 without gradients. Every answer is checked against eager PyTorch's before it is timed.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import timm
import torch
import transformers
from measures import times
from tables import print_table, processor

TOKENS = 128
BACKENDS = ("eggja", "inductor")


def vision(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    model = timm.create_model(name)
    # Fresh statistics would let the activations die out, and leave little to check.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
    model(torch.randn(4, 3, 224, 224))
    return model, torch.randn(1, 3, 224, 224)


def language(kind: str, **settings: Any) -> tuple[torch.nn.Module, torch.Tensor]:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    return transformers.AutoModel.from_config(config), torch.randint(config.vocab_size, (1, TOKENS))


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
MODELS: dict[str, Callable[[], tuple[torch.nn.Module, torch.Tensor]]] = {
    "resnet18": partial(vision, "resnet18"),
    "mobilenetv3": partial(vision, "mobilenetv3_large_100"),
    "vit_tiny": partial(vision, "vit_tiny_patch16_224"),
    "minilm": partial(language, "bert", **MINILM),
    "distilgpt2": partial(language, "gpt2", n_layer=6),
}


def answer(model: Callable[..., Any], x: torch.Tensor) -> Any:
    result = model(x)
    return getattr(result, "last_hidden_state", result)


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, x = MODELS[name]() if name in MODELS else vision(name)
    runs, row = {"eager": partial(answer, model.eval(), x)}, {}
    wanted = runs["eager"]()
    for backend in args.backends:
        runs[backend], start = partial(answer, torch.compile(model, backend=backend), x), time.perf_counter()
        torch.testing.assert_close(runs[backend](), wanted, rtol=1e-3, atol=1e-4 * wanted.abs().max().item())
        row[f"{backend}, s to compile"] = time.perf_counter() - start
    turns = [{who: times(run, args.runs) for who, run in runs.items()} for _ in range(args.rounds)]
    spent = {who: 1e3 * median(seconds for turn in turns for seconds in turn[who]) for who in runs}
    return spent | {f"over {who}": spent[who] / spent["eggja"] for who in spent if who != "eggja"} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}, or any of timm's")
    parser.add_argument("--no-inductor", dest="backends", action="store_const", const=BACKENDS[:1], default=BACKENDS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument("--runs", type=int, default=4, help="timed runs in a turn")
    parser.add_argument("--keep-caches", action="store_true", help="reuse both compilers' builds")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        if not args.keep_caches:
            os.environ.update(EGGJA_CACHE_DIR=f"{scratch}/eggja", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor")
        rows = {name: measure(name, args) for name in args.models}
    ratios = [column for column in rows[args.models[0]] if column.startswith("over ")]
    rows["geometric mean"] = {ratio: geometric_mean(row[ratio] for row in rows.values()) for ratio in ratios}
    print_table(f"Median milliseconds on {args.threads} threads of {processor()}, and ratios", rows)


if __name__ == "__main__":
    main()
