"""Fits trees that correct the roofline model on this machine, and tries them on programs that they have not seen.

    pip install . scikit-learn
    python examples/learn_cost_model.py learned.json
    eggja run model.onnx --cost learned.json

It takes about ten minutes, during which the machine should do nothing else.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import GradientBoostingRegressor

Row = dict[str, str]

# Ratios carry over to kernels of other sizes better than totals do.
FEATURES = """items stages local_bytes tile_rows tile_columns depth lane_steps bytes_read bytes_written flops/items
    flops/tile_ops flops/vector_ops flops/bytes_read scalar_ops/flops vector_ops/tile_ops scalar_ops/vector_ops
    vector_ops/bytes_read bytes_read/items bytes_written/items bytes_written/bytes_read traffic.0/bytes_read
    traffic.1/bytes_read traffic.2/bytes_read""".split()  # noqa: SIM905

# Each letter is a size.
FAMILIES = [
    "(input x f32 [{m} {k}]) (weight w f32 [{k} {n}] (normal 1 :std 0.1)) (output y (gelu (matmul x w)))",
    "(input x f32 [{r} {k}]) (input z f32 [{r} {k}]) (output y (layer-norm (add x z)))",
    "(input x f32 [1 {c} {s} {s}]) (weight w f32 [{c} {c} 3 3] (normal 1 :std 0.1)) (output y (relu (conv x w)))",
    "(input x f32 [{r} {n}]) (output y (softmax x))",
    (
        "(input q f32 [4 {m} {c}]) (input k f32 [4 {n} {c}]) (input v f32 [4 {n} {c}])"
        '(output y (matmul (softmax (contract "bik,bjk->bij" q k)) v))'
    ),
    "(input x f32 [1 {m} {s} {s}]) (weight w f32 [{m} 1 3 3] (normal 1)) (output y (silu (conv x w :groups {m})))",
    "(input x f32 [{r} {n}]) (output y (sub (transpose [1 0] x) (reduce max [1] (abs x))))",
    "(input x f32 [{c} {r}]) (weight w f32 [{r} {n}] (normal 1 :std 0.1)) (output y (tanh (matmul x w)))",
]


def write_programs(folder: Path, count: int, seed: int) -> list[Path]:
    """Programs of each family in turn, at sizes drawn from `seed`."""
    draw, paths = random.Random(seed), []
    for number in range(count):
        sizes = {name: 8 * draw.randint(8, 96) for name in "mkn"}
        sizes |= {"r": 8 * draw.randint(32, 320), "c": 16 * draw.randint(1, 6), "s": draw.randint(14, 58)}
        paths.append(folder / f"{seed}-{number}.eggja")
        paths[-1].write_text(FAMILIES[number % len(FAMILIES)].format(**sizes))
    return paths


def eggja_cost(*words: str | Path) -> str:
    command = [sys.executable, "-m", "eggja", "cost", *words, "--engine", "native"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def examples(programs: list[Path]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The features of each kernel of the programs, and the logarithm of its time over the roofline model's cost."""
    rows = list(csv.DictReader(eggja_cost("kernels", *programs, "--plans", "8", "--within", "3").splitlines()))

    def value(row: Row, feature: str) -> float:
        numerator, _, denominator = feature.partition("/")
        return float(row[numerator]) / (max(float(row[denominator]), 1) if denominator else 1)

    features = np.array([[value(row, feature) for feature in FEATURES] for row in rows])
    return features, np.log([float(row["measured_ns"]) / float(row["predicted"]) for row in rows])


def nodes(tree: Any, scale: float) -> list[dict[str, Any]]:
    """One of scikit-learn's trees, as a model file holds it."""
    return [
        {"leaf": scale * tree.value[at].item()}
        if left < 0
        else {"split": {"feature": FEATURES[feature], "threshold": threshold, "left": int(left), "right": int(right)}}
        for at, (feature, threshold, left, right) in enumerate(
            zip(tree.feature, tree.threshold, tree.children_left, tree.children_right, strict=True)
        )
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="the model file to write")
    parser.add_argument("--programs", type=int, default=32, help="how many to learn from")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        features, errors = examples(write_programs(Path(folder), args.programs, seed=0))
        # Few, shallow trees: search will find any kernel that the model wrongly thinks cheap.
        fitted = GradientBoostingRegressor(
            loss="huber", n_estimators=120, learning_rate=0.05, max_depth=3, min_samples_leaf=8, random_state=0
        ).fit(features, errors)
        trees = [[{"leaf": fitted.init_.constant_.item()}]]
        trees += [nodes(tree.tree_, fitted.learning_rate) for tree in fitted.estimators_[:, 0]]
        stock = json.loads(eggja_cost("show"))
        args.output.write_text(json.dumps({**stock, "model": "trees", "trees": trees}))

        unseen = write_programs(Path(folder), len(FAMILIES), seed=1)
        features, wanted = examples(unseen)
        # One factor on every cost changes no choice, so the roofline model is given its best.
        for name, predicted in [("roofline", np.median(errors)), ("learned", fitted.predict(features))]:
            error = np.expm1(np.median(np.abs(wanted - predicted)))
            print(f"{name}: median error {error:.0%} on {len(wanted)} kernels of unseen programs")
        tables = eggja_cost("compare", *unseen, "--cost", "roofline", "--cost", args.output, "--within", "3")
        print(tables[tables.rindex("\nmodel ") :])


if __name__ == "__main__":
    main()
