"""Makes the workloads: the graphs in graphs/, MiniLM, their odd-sized twins, and the networks of networks.py.

A graph's large weights are stored as a recipe in their doc string, and its inputs' recipes as model metadata.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cases import Array, Case
from huggingface_hub import hf_hub_download
from networks import NETWORKS
from onnx import helper, numpy_helper

GRAPHS = Path(__file__).resolve().parent / "graphs"
ODD = "-odd"
MINILM_TOKENS = 128

# For each workload, the extents that its odd twin replaces.
ODD_EXTENTS: dict[str, dict[int, int]] = {
    "softmax": {4096: 3001, 512: 677},
    "layernorm": {2048: 1531, 768: 1001},
    "mlp": {509: 317, 384: 419, 1536: 1259},
    "attention": {8: 7, 1024: 901, 64: 73},
    "adam": {2048: 1999},
    "nbody": {2048: 1777},
    "harris": {1540: 1201, 2052: 1913},
    "low_rank": {256: 301, 1024: 1111, 16: 19},
    "heat": {1026: 907},
    "decode": {4096: 3571, 1408: 1399},
    "resnet18": {224: 199},
    "minilm": {MINILM_TOKENS: 101},
}

SUITES = {"standard": list(ODD_EXTENTS), "odd": [name + ODD for name in ODD_EXTENTS], "networks": list(NETWORKS)}


def draw(recipe: str, shape: list[int], dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """Values from a recipe: `normal MEAN STD`, `uniform LOW HIGH`, `int LOW HIGH` or `const VALUE`."""
    kind, *words = recipe.split()
    first, last = float(words[0]), float(words[-1])
    if kind == "const":
        return np.full(shape, first, dtype)
    if kind == "int":
        return np.asarray(rng.integers(int(first), int(last), shape), dtype)
    return np.asarray((rng.normal if kind == "normal" else rng.uniform)(first, last, shape), dtype)


def resize(model: onnx.ModelProto, extents: dict[int, int]) -> None:
    """Replaces extents in the inputs and weights, and leaves the other shapes to be inferred."""
    bodies = [field.g for node in model.graph.node for field in node.attribute if field.HasField("g")]
    for graph in [model.graph, *bodies]:
        del graph.value_info[:]
        for value in graph.output:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        for value in graph.input:
            for dim in value.type.tensor_type.shape.dim:
                dim.dim_value = extents.get(dim.dim_value, dim.dim_value)
    for tensor in model.graph.initializer:
        shape = [extents.get(extent, extent) for extent in tensor.dims]
        if tensor.doc_string.startswith("normal "):
            tensor.dims[:] = shape
        elif shape != list(tensor.dims):
            old = numpy_helper.to_array(tensor)
            counts = np.array_equal(old.ravel(), np.arange(old.size))
            new = np.arange(np.prod(shape), dtype=old.dtype) if counts else old
            tensor.CopyFrom(numpy_helper.from_array(np.resize(new, shape), tensor.name))


def fill(case: Case, model: onnx.ModelProto) -> None:
    """Draws the weights and inputs of `model` from their recipes, and saves the case."""
    rng = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith("normal "):
            tensor.raw_data = draw(tensor.doc_string, list(tensor.dims), np.dtype("f4"), rng).tobytes()
    recipes = {entry.key: entry.value for entry in model.metadata_props}
    inputs = {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape, dtype = [dim.dim_value for dim in kind.shape.dim], helper.tensor_dtype_to_np_dtype(kind.elem_type)
        inputs[value.name] = draw(recipes.get(value.name, "normal 0 1"), shape, dtype, rng)
    case.write(model, inputs)


def minilm(case: Case, tokens: int) -> None:
    """The published model, with its real weights and its symbolic dimensions."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    mask = (np.arange(tokens)[None] < tokens - 8).astype(np.int64)
    case.write(model, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})


def make(name: str, root: Path) -> Case:
    """The workload called `name`, made under `root` unless it is there already."""
    case, base = Case(root / name), name.removesuffix(ODD)
    extents = ODD_EXTENTS[base] if base != name else {}
    if case.model.exists():
        return case
    if base == "minilm":
        minilm(case, extents.get(MINILM_TOKENS, MINILM_TOKENS))
    else:
        model = NETWORKS[name]() if name in NETWORKS else onnx.load(GRAPHS / f"{base}.onnx")
        if extents:
            resize(model, extents)
        fill(case, model)
    return case
