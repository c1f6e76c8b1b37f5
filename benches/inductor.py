"""A workload on PyTorch: the ONNX graph is traced into its operators, which TorchInductor may then compile."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
import torch
from cases import Array, Case
from measures import Runner
from onnx import helper, numpy_helper
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional


def cut(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * x.dim()
    for at, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[at], ends[at], steps[at] if steps else 1)
    return x[tuple(index)]


def unsqueeze(x: Any, axes: list[int]) -> Any:
    for axis in sorted(axis % (x.dim() + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def gemm(a: Any, b: Any, c: Any = None, **options: Any) -> Any:
    a, b = (a.T if options.get("transA") else a), (b.T if options.get("transB") else b)
    alpha, beta = options.get("alpha", 1), options.get("beta", 1)
    return a @ b * alpha if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def conv(x: Any, weight: Any, bias: Any = None, **options: Any) -> Any:
    strides, pads = options.get("strides", 1), options.get("pads", [0, 0])[:2]
    return functional.conv2d(x, weight, bias, strides, pads, options.get("dilations", 1), options.get("group", 1))


def scatter(base: Any, indices: Any, updates: Any, **_: Any) -> Any:
    return base.index_put(indices.unbind(-1), updates)


SAME_NAME = ["Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sin", "Cos", "Sigmoid", "Relu"]
SAME_NAME += ["Greater", "Where", "MatMul", "Clip"]

# Each takes a node's inputs, and its attributes by name. Every result is checked against the case's own.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in SAME_NAME},
    "Cast": lambda x, to, **_: x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(to).name)),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": conv,
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.dim()) + (indices,)],
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LayerNormalization": lambda x, w, b=None, epsilon=1e-5, **_: functional.layer_norm(x, w.shape, w, b, epsilon),
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(axes, keepdim=bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims=1, **_: x.sum(axes, keepdim=bool(keepdims)),
    "Reshape": lambda x, shape, **_: x.reshape([extent or x.shape[at] for at, extent in enumerate(shape)]),
    "ScatterND": scatter,
    "Slice": cut,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, sizes, axis=0: x.split(sizes, axis),
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": unsqueeze,
}
# After their first input, these take lists of integers.
TAKE_LISTS = {"ReduceMean", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}


def folded(case: Case) -> onnx.GraphProto:
    """The graph with its dimensions bound and its shape arithmetic folded, still in standard operators."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for name, extent in case.dims.items():
        options.add_free_dimension_override_by_name(name, extent)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        ort.InferenceSession(case.model, options)
        return onnx.load(options.optimized_model_filepath).graph


def load(case: Case, given: dict[str, Array], device: str, compiled: bool) -> Callable[[], list[Any]]:
    """The workload, with its inputs and results on `device`.

    Raises NotImplementedError for one that has other operators, such as a loop.
    """
    graph = folded(case)
    inputs = {name: torch.as_tensor(value, device=device) for name, value in given.items()}
    if missing := {node.op_type for node in graph.node} - OPERATORS.keys():
        raise NotImplementedError(", ".join(sorted(missing)))
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {name: torch.tensor(array, device=device) for name, array in arrays.items()}

    def operand(values: dict[str, Any], kind: str, place: int, name: str) -> Any:
        plain = kind in TAKE_LISTS or (kind in ("Pow", "Clip") and name in arrays and arrays[name].ndim == 0)
        return arrays[name].tolist() if place > 0 and plain else values[name]

    def interpret(*arguments: Any) -> list[Any]:
        values = {**weights, **dict(zip(inputs, arguments, strict=True))}
        for node in graph.node:
            operands = [operand(values, node.op_type, place, name) for place, name in enumerate(node.input)]
            attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
            result = OPERATORS[node.op_type](*operands, **attributes)
            values.update(zip(node.output, result if isinstance(result, tuple) else [result], strict=True))
        results = [values[output.name] for output in graph.output]
        # A donated input takes the first unclaimed result of its shape, which lets Inductor write in place.
        unclaimed = list(range(len(results)))
        for donor in map(values.__getitem__, case.donations if compiled else []):
            at = next(at for at in unclaimed if results[at].shape == donor.shape)
            unclaimed.remove(at)
            results[at] = donor.copy_(results[at])
        return results

    # On a GPU, PyTorch would otherwise round the operands of convolutions to TF32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    function = make_fx(interpret)(*(value.clone() for value in inputs.values()))
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, dynamic=False, options={"freezing": True})

    def run() -> list[Any]:
        results = list(function(*inputs.values()))
        torch.get_device_module(device).synchronize(device)
        return results

    return run


def prepare(case: Case, inputs: dict[str, Array], threads: int) -> Runner:
    """The compiled workload on the CPU."""
    torch.set_num_threads(threads)
    run = load(case, inputs, "cpu", compiled=True)
    return lambda: [result.numpy() for result in run()]


def lacks(device: str) -> str | None:
    """Why PyTorch cannot compute on `device`, if it cannot."""
    try:
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        return str(error).splitlines()[0]
    return None


def device_bytes(run: Callable[[], list[Any]], device: str) -> int | None:
    """How far one run raises the memory that PyTorch has allocated on `device`, if it counts that there."""
    module = torch.get_device_module(device)
    if not hasattr(module, "max_memory_allocated"):
        return None
    module.reset_peak_memory_stats(device)
    before = module.memory_allocated(device)
    run()
    return int(module.max_memory_allocated(device) - before)
