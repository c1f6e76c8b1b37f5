"""A whole training step as one program: the forward pass, the backward pass and the optimizer's update.

The step is traced once on stand-ins for the model's and the optimizer's tensors, and the trace goes to the back end.
"""

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.utils.stateless import _reparametrize_module
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .._errors import InvalidArgument
from ._backend import backend
from ._partition import writes
from ._translate import traced

# The settings that schedulers change at every step. They are inputs of the program, and the others are constants.
SCHEDULED = ("lr", "betas")


def compile_step(
    step: Callable[..., Any], model: torch.nn.Module, optimizer: torch.optim.Optimizer, **options: Any
) -> "Step":
    """Makes one program of `step`, so that search chooses what to keep for the backward pass and what to recompute.

    Args:
        step: A function that clears the gradients, computes a loss, and calls `backward` and `optimizer.step`. Its
            Python runs only while it is traced, so it cannot read a tensor's value or step a scheduler.
        model: The module that has all the parameters and buffers that the step changes.
        optimizer: Their optimizer.
        **options: As for the back end, such as `memory_limit="64MiB"`.
    """
    return Step(step, model, optimizer, options)


@dataclass
class Trace:
    run: Callable[..., Sequence[Any]]
    # What the step returns, and the optimizer's state that it makes, with a stand-in where `run` gives a tensor.
    leaves: list[Any]
    structure: pytree.TreeSpec


class Step:
    """A compiled step. It is called as the function was, and updates the model and the optimizer in place.

    Gradients are not kept. It builds again for other shapes, other arguments that are not tensors, other modes of the
    modules, or other settings of the optimizer than `lr` and `betas`.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        options: dict[str, Any],
    ) -> None:
        self._step, self._model, self._optimizer, self._options = step, model, optimizer, options
        self._traces: dict[Hashable, Trace] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace, given, tensors = self._prepare(args, kwargs)
        with torch.no_grad():
            result, made = pytree.tree_unflatten(filled(trace.leaves, trace.run(*given)), trace.structure)
        for name, own in made.items():
            self._optimizer.state[tensors[name]].update(own)
        # A scheduler warns unless it sees that the optimizer has stepped.
        self._optimizer._opt_called = True
        return result

    def build(self, *args: Any, **kwargs: Any) -> None:
        """Builds for such arguments now, without taking a step."""
        self._prepare(args, kwargs)

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Trace, list[torch.Tensor], dict[str, torch.Tensor]]:
        """The trace that serves a call, its inputs, and the model's tensors by name."""
        if not self._optimizer.state:
            make_state(self._optimizer)
        tensors = dict(self._model.named_parameters()) | dict(self._model.named_buffers())
        names = {id(tensor): name for name, tensor in tensors.items()}
        groups = [describe_group(group, names) for group in self._optimizer.param_groups]
        state = {names[id(parameter)]: dict(own) for parameter, own in self._optimizer.state.items()}
        leaves, structure = pytree.tree_flatten((tensors, groups, state, args, kwargs))
        key = (structure, tuple(map(signature, leaves)), tuple(module.training for module in self._model.modules()))
        given = [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if key not in self._traces:
            self._traces[key] = self._trace(leaves, structure)
        return self._traces[key], given, tensors

    def _trace(self, leaves: list[Any], structure: pytree.TreeSpec) -> Trace:
        returned: list[Any] = []

        def flat_step(*stand_ins: torch.Tensor) -> list[torch.Tensor]:
            returned[:] = pytree.tree_flatten(
                self._step_on(*pytree.tree_unflatten(filled(leaves, stand_ins), structure))
            )
            if any(isinstance(leaf, torch.SymFloat | torch.SymInt | torch.SymBool) for leaf in returned[0]):
                raise InvalidArgument("the step gives a number that it has read from a tensor; give the tensor")
            return [leaf.detach() for leaf in returned[0] if isinstance(leaf, torch.Tensor)]

        given = [leaf.detach().requires_grad_(leaf.requires_grad) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        try:
            with torch.enable_grad():
                graph = make_fx(flat_step, tracing_mode="fake", _allow_non_fake_inputs=True)(*given)
        except (DataDependentOutputException, GuardOnDataDependentSymNode) as cause:
            raise InvalidArgument("the step's Python depends on a tensor's value, so it is not one program") from cause
        check_captures(graph)
        # The trace's own stand-ins know of the sizes in it that depend on data.
        stand_ins = [traced(node) for node in graph.graph.find_nodes(op="placeholder")]
        with torch.no_grad():
            run = backend(graph, stand_ins, options=self._options)
        return Trace(run, *returned)

    def _step_on(
        self,
        tensors: dict[str, torch.Tensor],
        groups: list[dict[str, Any]],
        state: dict[str, dict[str, Any]],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[Any, dict[str, dict[str, Any]]]:
        """Runs the step on stand-ins. Gives its result, and the optimizer's state that it has made or replaced."""
        model, optimizer = self._model, self._optimizer
        one_by_one = {"foreach": False, "fused": False}
        groups = [
            group
            | {key: value for key, value in one_by_one.items() if key in group}
            | {"params": [tensors[name] for name in group["params"]]}
            for group in groups
        ]
        settings = [dict(group) for group in groups]
        own_state = defaultdict(dict, {tensors[name]: dict(own) for name, own in state.items()})
        with (
            _reparametrize_module(model, tensors, tie_weights=True),
            mock.patch.multiple(optimizer, param_groups=groups, state=own_state),
            mock.patch.object(optimizer, "zero_grad", wraps=optimizer.zero_grad) as optimizer_clears,
            mock.patch.object(model, "zero_grad", wraps=model.zero_grad) as model_clears,
            NumbersAsTensors(optimizer).entered(),
        ):
            result = self._step(*args, **kwargs)
            now = dict(model.named_buffers())
        if not (optimizer_clears.called or model_clears.called):
            raise InvalidArgument("the step must call `zero_grad`, because no gradient is kept from call to call")
        if any(
            group[key] is not value for group, old in zip(groups, settings, strict=True) for key, value in old.items()
        ):
            raise InvalidArgument("the step changes the optimizer's settings; step the scheduler outside it")
        for name, buffer in now.items():
            if name in tensors and buffer is not tensors[name]:
                tensors[name].copy_(buffer.detach())
        made = {
            name: {key: value for key, value in own_state[tensor].items() if value is not state.get(name, {}).get(key)}
            for name, tensor in tensors.items()
            if tensor in own_state
        }
        if any(not isinstance(value, torch.Tensor) for own in made.values() for value in own.values()):
            raise InvalidArgument(
                f"{type(optimizer).__name__} keeps state that is not a tensor, which a program cannot"
            )
        return result, {name: own for name, own in made.items() if own}


def filled(leaves: Sequence[Any], tensors: Sequence[torch.Tensor]) -> list[Any]:
    """`leaves`, with `tensors` in the place of its own."""
    rest = iter(tensors)
    return [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def signature(leaf: Any) -> tuple[Any, ...]:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.shape, leaf.stride(), leaf.device, leaf.requires_grad
    return type(leaf), leaf


def describe_group(group: dict[str, Any], names: dict[int, str]) -> dict[str, Any]:
    """An optimizer's group, with names for its parameters and tensors for its scheduled settings."""
    if any(id(parameter) not in names for parameter in group["params"]):
        raise InvalidArgument("the optimizer has a parameter that is not the model's; join them in a `ModuleList`")
    scheduled = {key: group[key] for key in SCHEDULED if key in group}
    scheduled = pytree.tree_map_only((int, float), lambda number: torch.tensor(number, dtype=torch.float64), scheduled)
    return {**group, **scheduled, "params": [names[id(parameter)] for parameter in group["params"]]}


def make_state(optimizer: torch.optim.Optimizer) -> None:
    """Has one of PyTorch's optimizers make its state ahead of its first step, which would else need a build of its own."""
    if not type(optimizer).__module__.startswith("torch.optim.") or not hasattr(optimizer, "_init_group"):
        return
    lists = len(inspect.signature(optimizer._init_group).parameters) - 1
    for group in optimizer.param_groups:
        trained = [parameter for parameter in group["params"] if parameter.requires_grad and parameter.grad is None]
        for parameter in trained:
            parameter.grad = parameter.new_zeros(()).expand_as(parameter)
        optimizer._init_group(group, *([] for _ in range(lists)))
        for parameter in trained:
            parameter.grad = None


def check_captures(graph: fx.GraphModule) -> None:
    """Refuses a step that changes a tensor which it was not given."""
    for node in graph.graph.find_nodes(op="get_attr", sort=False):
        views = [node]
        for view in views:
            views += [user for user in view.users if getattr(user.target, "is_view", False)]
        for user in (user for view in views for user in view.users if user.args and user.args[0] is view):
            if writes(user):
                raise InvalidArgument(
                    "the step changes a tensor that is not the model's; make it a buffer or an argument"
                )


class NumbersAsTensors(TorchFunctionMode):
    """While an optimizer steps, keeps as tensors the numbers that it takes out of its state and its settings."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        super().__init__()
        self.optimizer, self.is_stepping = optimizer, False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with (
            self.optimizer.register_step_pre_hook(lambda *_: setattr(self, "is_stepping", True)),
            self.optimizer.register_step_post_hook(lambda *_: setattr(self, "is_stepping", False)),
            self,
        ):
            yield

    def __torch_function__(self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if self.is_stepping and function is torch.Tensor.item:
            return args[0].double()
        # In `add_(x, alpha=a)` and `addcdiv_(x, y, value=a)`, the factor must be a number, but can go with `x`.
        for keyword in ("alpha", "value"):
            if self.is_stepping and isinstance(kwargs.get(keyword), torch.Tensor):
                args = (args[0], args[1] * kwargs.pop(keyword), *args[2:])
        return function(*args, **kwargs)
