"""Dividing an ATen graph between Eggja and PyTorch.

They take turns: PyTorch has the even stages and Eggja the odd ones, and each node goes to the earliest stage that it
can. Views and sizes belong to no stage. Whichever side needs one makes it again, so that no view is ever copied.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch
from torch import fx

from . import _notices
from ._operators import is_random
from ._program import Program, store
from ._text import size_of
from ._translate import is_size, memory_order, refusal, shape_of, traced

aten = torch.ops.aten

# These only look at a traced tensor's type, which has been checked by now.
NEEDLESS = (aten._assert_tensor_metadata.default,)


def partition(module: fx.GraphModule, keywords: Mapping[str, Any]) -> fx.GraphModule:
    """`module`, with a `Program` in the place of each run of nodes that Eggja takes."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in list(graph.nodes):
        if node.target in NEEDLESS:
            graph.erase_node(node)
        elif node.target is aten.bernoulli.p:
            forget_operand(graph, node)
    return fx.GraphModule(module, Partition(graph).assemble(keywords))


def forget_operand(graph: fx.Graph, draw: fx.Node) -> None:
    """Lets PyTorch draw a mask ahead of its operand, of which only the type counts."""
    example = traced(draw)
    if example.device.type == "cpu" and all(isinstance(size, int) for size in (*example.shape, *example.stride())):
        with graph.inserting_before(draw):
            blank = graph.call_function(torch.empty_strided, (tuple(example.shape), example.stride()))
        blank.kwargs = {"dtype": example.dtype, "device": "cpu"}
        draw.update_arg(0, blank)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def is_empty(node: fx.Node) -> bool:
    return isinstance(traced(node), torch.Tensor) and 0 in shape_of(traced(node))


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def dim_sources(graph: fx.Graph) -> dict[sympy.Symbol, tuple[fx.Node, int | None]]:
    """For each symbol in a shape, the input that is its value, or the input and the axis that have it as length."""
    sources: dict[Any, tuple[fx.Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        if isinstance(traced(node), torch.SymInt):
            sources[size_of(traced(node))] = (node, None)
        elif isinstance(traced(node), torch.Tensor):
            for axis, size in enumerate(shape_of(traced(node))):
                sources.setdefault(size, (node, axis))
    tensors = (traced(node) for node in graph.nodes if isinstance(traced(node), torch.Tensor))
    symbols = {symbol for tensor in tensors for size in shape_of(tensor) for symbol in sympy.sympify(size).free_symbols}
    return {symbol: sources[symbol] for symbol in sorted(symbols & sources.keys(), key=str)}


class Partition:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.dims = graph, dim_sources(graph)
        # For a node that either side may make, the stage by which its operands are ready.
        self.stages: dict[fx.Node, int] = {}
        self.either: set[fx.Node] = set()
        left: list[str] = []
        # PyTorch draws and writes in the order of the graph.
        last_ordered = 0
        for node in graph.nodes:
            stage = max((self.stages[operand] for operand in node.all_input_nodes), default=0)
            if node.target is operator.getitem and isinstance(traced(node.args[0]), list | tuple):
                self.either |= {node} if node.args[0] in self.either else set()
            elif node.op == "call_function" and is_size(node, self.dims):
                self.either.add(node)
            elif self.is_pytorchs(node, left):
                stage += stage % 2
            elif is_view(node):
                self.either.add(node)
            else:
                stage |= 1
            if writes(node) or node.op == "output":
                # Every reader of the old value comes first.
                stage = max(self.stages.values(), default=0)
                stage += stage % 2
            if is_random(node.target) and stage % 2 == 0 or writes(node):
                stage = last_ordered = max(stage, last_ordered)
            self.stages[node] = stage
        _notices.tell(left)

    def is_pytorchs(self, node: fx.Node, left: list[str]) -> bool:
        """Whether PyTorch runs `node`. If that is news to the user, the reason is added to `left`."""
        results = traced(node) if isinstance(traced(node), list | tuple) else [traced(node)]
        has_tensors = any(isinstance(result, torch.Tensor) for result in results)
        if node.op != "call_function" or not has_tensors or is_empty(node) or node.target is aten.copy_.default:
            return True
        why = refusal(node, self.dims)
        left += [why] if why and not is_view(node) else []
        return why is not None

    def closure(self, nodes: Iterable[fx.Node]) -> set[fx.Node]:
        """`nodes`, and the views and sizes that they are made from."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [operand for operand in node.all_input_nodes if operand in self.either]
        return found

    def assemble(self, keywords: Mapping[str, Any]) -> fx.Graph:
        """PyTorch's graph, which calls the programs."""
        owned: dict[int, list[fx.Node]] = {}
        for node in self.graph.nodes:
            if node not in self.either:
                owned.setdefault(self.stages[node], []).append(node)
        members = {stage: self.closure(nodes) for stage, nodes in owned.items()}
        whole = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for stage in sorted(members):
            nodes = [node for node in self.graph.nodes if node in members[stage]]
            if stage % 2:
                later = set().union(*(members[other] for other in members if other > stage))
                self.call_program(whole, copies, nodes, later, keywords)
                continue
            for node in nodes:
                copies[node] = whole.node_copy(node, copies.__getitem__)
                if node.target is aten.copy_.default:
                    copies[node].target = store
        return whole

    def call_program(
        self,
        whole: fx.Graph,
        copies: dict[fx.Node, fx.Node],
        nodes: list[fx.Node],
        later: set[fx.Node],
        keywords: Mapping[str, Any],
    ) -> None:
        """Adds to `whole` the call of a program of `nodes`, which gives what the `later` ones read."""
        inside = set(nodes)
        operands = list(dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in inside))
        results = [node for node in nodes if node not in self.either and not later.isdisjoint(node.users)]
        if not results:
            return
        part, own = fx.Graph(), {}
        for node in operands:
            own[node] = part.placeholder(node.name)
            own[node].meta["val"] = traced(node)
        for node in nodes:
            own[node] = part.node_copy(node, own.__getitem__)
        part.output([own[node] for node in results])
        replaced = {result: self.replaced_input(result, later) for result in results}
        replaces = {own[result]: own[old] for result, old in replaced.items() if old in own}
        program = Program(part, self.dims, replaces, keywords)
        sizes = [
            copies[node] if axis is None else whole.call_method("size", (copies[node], axis))
            for node, axis in map(self.dims.__getitem__, program.dims)
        ]
        call = whole.call_function(program.run, (sizes, [copies[node] for node in operands]))
        copies.update({node: whole.call_function(operator.getitem, (call, at)) for at, node in enumerate(results)})

    def replaced_input(self, result: fx.Node, later: set[fx.Node]) -> fx.Node | None:
        """The input that `result` is only copied into, if nothing reads that in between and they lie alike."""
        users = [user for user in result.users if user in later]
        if len(users) != 1 or users[0].target is not aten.copy_.default or users[0].args[1] is not result:
            return None
        old: fx.Node = users[0].args[0]
        views = [old]
        for view in views:
            views += filter(is_view, view.users)
        is_read = any(user in later and user is not users[0] for view in views for user in view.users)
        types = [(traced(node).dtype, shape_of(traced(node)), memory_order(traced(node))) for node in (old, result)]
        is_static = all(isinstance(size, int) for size in shape_of(traced(old)))
        return old if old.op == "placeholder" and is_static and types[0] == types[1] and not is_read else None
