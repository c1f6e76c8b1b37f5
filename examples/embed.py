"""Embeds sentences with all-MiniLM-L6-v2, in batches of any size and length, and ranks them by likeness to the first.

pip install tokenizers huggingface_hub
python examples/embed.py "A cat sleeps." "The kitten is napping." "Interest rates rose."
"""

import sys
from collections.abc import Sequence

import eggja
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_SENTENCES, MOST_TOKENS = 16, 256


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_truncation(MOST_TOKENS)
        # Each batch is padded to its own longest sentence.
        self.tokenizer.enable_padding()
        self.session = eggja.InferenceSession(
            hf_hub_download(MODEL, "onnx/model.onnx"),
            dims={"batch_size": (1, MOST_SENTENCES), "sequence_length": (1, MOST_TOKENS)},
        )

    def __call__(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each sentence."""
        starts = range(0, len(sentences), MOST_SENTENCES)
        return np.concatenate([self.batch(sentences[start : start + MOST_SENTENCES]) for start in starts])

    def batch(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        encoded = self.tokenizer.encode_batch(list(sentences))
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feed)
        sums = np.einsum("stf,st->sf", tokens, mask.astype(np.float32))
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main(sentences: Sequence[str]) -> None:
    if not sentences:
        sys.exit(__doc__)
    vectors = Embedder()(sentences)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True), reverse=True):
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:])
