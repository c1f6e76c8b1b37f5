"""Writing the nodes of an ATen graph as an `.eggja` program."""

import functools
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from ._operators import LOWERINGS, Call
from ._text import DTYPES, Shape, Text, Unsupported, Value, require, size_of

# The element types that Python's numbers have as inputs.
NUMBERS = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}
IS_VALID = "%valid"


def traced(node: fx.Node) -> Any:
    """What `node` gave when it was traced: a fake tensor, a symbolic number, or a sequence of those."""
    return node.meta.get("val")


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(size_of, tensor.shape))


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost. One of a single element, or of no stride, stays put."""
    strides = [optimization_hint(stride) for stride in tensor.stride()]
    places = [axis for axis, size in enumerate(shape_of(tensor)) if size != 1 and strides[axis] != 0]
    moved = dict(zip(places, sorted(places, key=lambda axis: -strides[axis]), strict=True))
    return [moved.get(axis, axis) for axis in range(tensor.dim())]


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def is_size(node: fx.Node, dims: Collection[sympy.Symbol]) -> bool:
    """Whether `node` is a number that follows from the dimensions."""
    value = traced(node)
    return isinstance(value, int | torch.SymInt) and sympy.sympify(size_of(value)).free_symbols.issubset(dims)


def check_tensor(tensor: torch.Tensor, dims: Collection[sympy.Symbol]) -> None:
    require(tensor.device.type == "cpu", f"on the device {tensor.device.type}")
    require(tensor.layout == torch.strided and not tensor.is_nested, "of tensors that are not dense")
    require(tensor.dtype in DTYPES, f"of {tensor.dtype}")
    require(not tensor.is_conj() and not tensor.is_neg(), "of lazily negated tensors")
    symbols = {symbol for size in shape_of(tensor) for symbol in sympy.sympify(size).free_symbols}
    require(symbols.issubset(dims), "with a size that depends on data")


class Translator:
    """Lowers nodes in order. A node that it was not given becomes an input when it is first used."""

    def __init__(self, dims: Collection[sympy.Symbol]) -> None:
        self.text, self.dims = Text(), dims
        self.values: dict[fx.Node, Any] = {}
        # Each as it lies in memory.
        self.inputs: dict[fx.Node, Value] = {}

    def value(self, node: fx.Node) -> Any:
        if node not in self.values:
            self.values[node] = size_of(traced(node)) if is_size(node, self.dims) else self.input(node)
        return self.values[node]

    def input(self, node: fx.Node) -> Value:
        example, name = traced(node), f'"{node.name}"'
        if not isinstance(example, torch.Tensor):
            dtype = next((dtype for kinds, dtype in NUMBERS.items() if isinstance(example, kinds)), None)
            if dtype is None:
                raise Unsupported("of something other than tensors and numbers")
            return self.inputs.setdefault(node, Value(self.text, name, dtype, ()))
        check_tensor(example, self.dims)
        order, shape = memory_order(example), shape_of(example)
        self.text.spell(shape)
        if 0 in shape:
            return self.text.operand(0, example.dtype).broadcast(shape)
        self.inputs[node] = Value(self.text, name, example.dtype, tuple(shape[axis] for axis in order))
        return self.inputs[node].transpose(inverse(order))

    def add(self, node: fx.Node) -> None:
        """Raises `Unsupported` if Eggja cannot take `node`."""
        if is_size(node, self.dims):
            return
        if node.target is operator.getitem:
            results, place = node.args
            self.values[node] = self.text.named(node.name, self.values[results][place])
            return
        if (lowering := LOWERINGS.get(node.target)) is None:
            raise Unsupported("")
        is_single = isinstance(traced(node), torch.Tensor)
        examples = [traced(node)] if is_single else traced(node)
        for example in examples:
            if example is not None:
                check_tensor(example, self.dims)
        first = next(example for example in examples if example is not None)
        results = lowering(Call(self.text, first.dtype, shape_of(first)), *fx.map_arg(arguments(node), self.value))
        results = [
            None if result is None or example is None else result.cast(example.dtype).reshape(shape_of(example))
            for result, example in zip([results] if is_single else results, examples, strict=True)
        ]
        require(is_single or all(results[user.args[1]] for user in node.users), "for a further result")
        self.values[node] = self.text.named(node.name, results[0]) if is_single else results


def arguments(node: fx.Node) -> list[Any]:
    """All the arguments of `node`, in the order of its operator's schema."""
    later = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in later)]


def refusal(node: fx.Node, dims: Collection[sympy.Symbol]) -> str | None:
    """What to tell the user if Eggja cannot take `node`."""
    try:
        Translator(dims).add(node)
    except Unsupported as cause:
        return f"{getattr(node.target, '__name__', node.target)} {cause}".strip()
    return None


@dataclass(frozen=True)
class Translation:
    """A program. Its inputs and outputs have their axes in the order of PyTorch's memory."""

    source: str
    inputs: list[fx.Node]
    dims: list[sympy.Symbol]
    """Those that the source uses. It does not declare them."""
    has_checks: bool
    """Whether a last output says if PyTorch would have raised no error. If it would, donated inputs are unchanged."""


def translate(graph: fx.Graph, dims: Collection[sympy.Symbol], replaces: Mapping[fx.Node, fx.Node]) -> Translation:
    """The program of `graph`. Each output that `replaces` an input may be written over that."""
    translator = Translator(dims)
    text = translator.text
    for node in graph.nodes:
        if node.op == "call_function":
            translator.add(node)
    is_valid = functools.reduce(lambda left, right: left.then("and", right), text.checks) if text.checks else None
    outputs = []
    for node in graph.output_node().args[0]:
        value = translator.value(node)
        if node in replaces:
            old = translator.value(replaces[node])
            value = is_valid.select(value, old) if is_valid else value
        outputs.append((node.name, value.transpose(memory_order(traced(node)))))
    outputs += [(IS_VALID, is_valid)] if is_valid else []
    inputs = [
        f"(input {value.name} {DTYPES[value.dtype]} {text.spell(value.shape)}{' :donate true' * (node in replaces.values())})"
        for node, value in translator.inputs.items()
    ]
    used = sorted(text.symbols, key=str)
    lines = [
        *inputs,
        *text.lines,
        *(f'(output "{name}" {value.name})' for name, value in outputs),
    ]
    return Translation("\n".join(lines) + "\n", list(translator.inputs), used, is_valid is not None)
