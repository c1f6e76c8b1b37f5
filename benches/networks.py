"""Three networks with random weights, laid out as an exporter would write them."""

import math
from collections.abc import Callable

import numpy as np
import onnx
from cases import Array
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """An ONNX graph under construction. Values are their names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: float | list[int]) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        node = helper.make_node(kind, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return name

    def constant(self, value: Array) -> str:
        self.weights.append(numpy_helper.from_array(value, f"constant_{len(self.weights)}"))
        return str(self.weights[-1].name)

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, shape: list[int], std: float, mean: float = 0) -> str:
        """A weight that holds the recipe of its values."""
        name, recipe = f"weight_{len(self.weights)}", f"normal {mean} {std}"
        self.weights.append(TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, doc_string=recipe))
        return name

    def linear(self, x: str, inner: int, outer: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight([inner, outer], inner**-0.5)), self.weight([outer], 0.1))

    def conv(self, x: str, inner: int, outer: int, size: int, stride: int = 1, groups: int = 1) -> str:
        shape = [outer, inner // groups, size, size]
        weight, bias = self.weight(shape, math.prod(shape[1:]) ** -0.5), self.weight([outer], 0.1)
        pads = [size // 2 if size > stride else 0] * 4
        return self.op("Conv", x, weight, bias, strides=[stride] * 2, pads=pads, group=groups)

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, self.number(0), self.number(6))

    def norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.weight([width], 0.1, 1), self.weight([width], 0.1))

    def gelu(self, x: str, approximate: bool) -> str:
        if approximate:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, self.number(3)), self.number(0.044715)))
            curve = self.op("Tanh", self.op("Mul", cubic, self.number(math.sqrt(2 / math.pi))))
        else:
            curve = self.op("Erf", self.op("Div", x, self.number(math.sqrt(2))))
        return self.op("Mul", self.op("Mul", x, self.number(0.5)), self.op("Add", curve, self.number(1)))

    def transformer_block(self, x: str, tokens: int, width: int, heads: int, causal: bool) -> str:
        """Attention and a feed-forward layer, each after a normalization and around a residual."""
        fused = self.linear(self.norm(x, width), width, 3 * width)

        def part(number: int, order: list[int]) -> str:
            cut = self.op("Slice", fused, self.ints(number * width), self.ints((number + 1) * width), self.ints(2))
            return self.op("Transpose", self.op("Reshape", cut, self.ints(1, tokens, heads, -1)), perm=order)

        scores = self.op("MatMul", part(0, [0, 2, 1, 3]), part(1, [0, 2, 3, 1]))
        scores = self.op("Div", scores, self.number(math.sqrt(width // heads)))
        if causal:
            scores = self.op("Where", self.constant(np.tri(tokens, dtype=bool)), scores, self.number(-math.inf))
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), part(2, [0, 2, 1, 3]))
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), self.ints(1, tokens, width))
        x = self.op("Add", x, self.linear(mixed, width, width))
        hidden = self.gelu(self.linear(self.norm(x, width), width, 4 * width), approximate=causal)
        return self.op("Add", x, self.linear(hidden, 4 * width, width))

    def model(self, source: onnx.ValueInfoProto, output: str, shape: list[int]) -> onnx.ModelProto:
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "network", [source], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


IMAGE = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])


def mobilenet() -> onnx.ModelProto:
    """The shape of MobileNetV2: inverted residuals around depthwise convolutions."""
    g = Graph()
    x, channels = g.relu6(g.conv("image", 3, 32, 3, 2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, outer, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = channels * expansion
            y = g.relu6(g.conv(x, channels, wide, 1)) if expansion > 1 else x
            y = g.conv(g.relu6(g.conv(y, wide, wide, 3, stride, groups=wide)), wide, outer, 1)
            x, channels = (g.op("Add", x, y) if (stride, channels) == (1, outer) else y), outer
    pooled = g.op("Flatten", g.op("GlobalAveragePool", g.relu6(g.conv(x, channels, 1280, 1))))
    return g.model(IMAGE, g.linear(pooled, 1280, 1000), [1, 1000])


def vit() -> onnx.ModelProto:
    """The shape of ViT-Tiny with six blocks: 196 patches and a class token."""
    g, width, tokens = Graph(), 192, 197
    patches = g.op("Reshape", g.conv("image", 3, width, 16, 16), g.ints(1, width, -1))
    x = g.op("Concat", g.weight([1, 1, width], 1), g.op("Transpose", patches, perm=[0, 2, 1]), axis=1)
    x = g.op("Add", x, g.weight([1, tokens, width], 0.1))
    for _ in range(6):
        x = g.transformer_block(x, tokens, width, heads=3, causal=False)
    first = g.op("Gather", g.norm(x, width), g.constant(np.array(0, np.int64)), axis=1)
    return g.model(IMAGE, g.linear(first, width, 1000), [1, 1000])


def gpt() -> onnx.ModelProto:
    """The shape of GPT-2 with four narrower blocks, reading a prompt of 200 tokens."""
    g, width, tokens, words = Graph(), 512, 200, 5003
    x = g.op("Add", g.op("Gather", g.weight([words, width], 1), "ids"), g.weight([tokens, width], 0.1))
    for _ in range(4):
        x = g.transformer_block(x, tokens, width, heads=8, causal=True)
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, tokens])
    model = g.model(ids, g.linear(g.norm(x, width), width, words), [1, tokens, words])
    helper.set_model_props(model, {"ids": f"int 0 {words}"})
    return model


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {"mobilenet": mobilenet, "vit": vit, "gpt": gpt}
