"""Generates text with SmolLM2-135M-Instruct. One build takes the prompt and then each token, and the cache stays in place.

pip install tokenizers huggingface_hub torch transformers onnx onnxruntime
python examples/generate.py "Why is the sky blue?" --compare

The first run exports the model to ONNX, which is all that PyTorch is needed for.
"""

import argparse
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import eggja
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The tokens that the cache can hold, and the most that one call takes.
MOST_PAST, MOST_NEW = 1023, 64
END = "<|im_end|>"


def export(path: Path) -> None:
    """Writes the model as exporters usually do: each layer's keys and values come in, and go out with the new ones."""
    import torch
    import transformers

    net = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="eager")
    config = net.config
    caches = [f"{kind}{layer}" for layer in range(config.num_hidden_layers) for kind in "kv"]

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            logits = self.net(ids, mask, positions, cache, use_cache=True, logits_to_keep=1).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    past = torch.zeros(1, config.num_key_value_heads, 3, config.hidden_size // config.num_attention_heads)
    example = (
        torch.ones(1, 2).long(),
        torch.ones(1, 5).long(),
        torch.tensor([[3, 4]]),
        *(past.clone() for _ in caches),
    )
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "past + new"}, "position_ids": {1: "new"}}
    axes |= {f"past_{name}": {2: "past"} for name in caches}
    outputs = ["logits", *(f"present_{name}" for name in caches)]
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Step().eval(),
            example,
            partial,
            dynamo=False,
            input_names=list(axes),
            output_names=outputs,
            dynamic_axes=axes,
        )
    partial.rename(path)


def greedy(session: Any, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest tokens after `prompt`, until the cache is full. ONNX Runtime's sessions serve too."""
    ports = [port for port in session.get_inputs() if port.name.startswith("past_")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}
    waiting, past = list(prompt), 0
    while past <= MOST_PAST:
        new, waiting = waiting[:MOST_NEW], waiting[MOST_NEW:]
        total = past + len(new)
        feed = {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total, dtype=np.int64)[None],
        }
        logits, *grown = session.run(None, feed | cache)
        # The caches are donated, so each comes back in the memory that it went in with.
        cache, past = dict(zip(cache, grown, strict=True)), total
        if not waiting:
            waiting = [int(logits[0, -1].argmax())]
            yield waiting[0]


def timed(session: Any, prompt: Sequence[int], count: int, end: int) -> tuple[list[int], float]:
    """Up to `count` tokens, and how many a second that was, the prompt's time included."""
    tokens, start = [], time.perf_counter()
    for token in greedy(session, prompt):
        tokens.append(token)
        if len(tokens) >= count or token == end:
            break
    return tokens, len(tokens) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--onnx", type=Path, default=Path("smollm2.onnx"), help="where the exported model is kept")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--compare", action="store_true", help="also run ONNX Runtime, and check that the tokens agree")
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(f"<|im_start|>user\n{args.question}{END}\n<|im_start|>assistant\n").ids
    if len(prompt) > MOST_PAST:
        parser.error(f"the question has {len(prompt)} tokens, but the cache holds {MOST_PAST}")
    if not args.onnx.exists():
        export(args.onnx)

    dims = {"past": (0, MOST_PAST), "new": (1, MOST_NEW)}
    session = eggja.InferenceSession(args.onnx, threads=args.threads, dims=dims, donate="past_*")
    tokens, speed = timed(session, prompt, args.tokens, tokenizer.token_to_id(END))
    print(f"{tokenizer.decode(tokens)}\n\nEggja: {len(tokens)} tokens, {speed:.1f} a second")
    if args.compare:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = args.threads
        theirs, speed = timed(
            onnxruntime.InferenceSession(args.onnx, options), prompt, args.tokens, tokenizer.token_to_id(END)
        )
        print(
            f"ONNX Runtime: {len(theirs)} tokens, {speed:.1f} a second, {'the same' if theirs == tokens else 'NOT the same'}"
        )
        raise SystemExit(theirs != tokens)


if __name__ == "__main__":
    main()
