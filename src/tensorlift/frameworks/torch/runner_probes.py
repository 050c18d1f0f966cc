"""Looks inside a live PyTorch model for the verifier."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorlift import trees
from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.running import (
    CommonLayer,
    Gradients,
    LayerObserver,
    Role,
    WeightInfo,
    arguments_from,
    replaced,
)
from tensorlift.frameworks.spilling import store_for
from tensorlift.frameworks.torch import runner, runner_common, runner_functions
from tensorlift.frameworks.torch.runner_common import CONVOLUTIONS
from tensorlift.frameworks.torch.runner_random import pinned

__all__ = ["pinned"]

_STATISTICS: dict[str, Role] = {"running_mean": "mean", "running_var": "variance"}


def describe(model: Any) -> dict[str, WeightInfo]:
    modules = runner.layers(model)
    padding = {
        id(module.weight): module.padding_idx
        for module in modules.values()
        if isinstance(module, nn.Embedding)
    }
    described = {}
    for name, weight in runner.weights(model).items():
        path, _, attribute = name.rpartition(".")
        module = modules.get(path, model)
        role, fan_in = _role(module, attribute, weight)
        momentum, epsilon = getattr(module, "momentum", None), getattr(module, "eps", None)
        native = type(module).__module__.startswith("torch.")
        described[name] = WeightInfo(
            role=role,
            trainable=weight.requires_grad,
            layer=module,
            fan_in=fan_in,
            padding_row=padding.get(id(weight)),
            retention=1 - momentum if isinstance(momentum, float) else None,
            unbiased=True,
            epsilon=epsilon if native else None,
        )
    return described


def common_layers(model: Any) -> list[CommonLayer]:
    # In training, merely reading a spectrally normalized weight changes the layer's state.
    with runner.mode(model, training=False):
        return runner_common.common_layers(model)


def gradients(
    model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    weights = {name: value for name, value in runner.weights(model).items() if value.requires_grad}
    with runner.mode(model, training=False), torch.backends.cudnn.flags(enabled=False):
        tensors = runner.to_tensors(model, inputs)
        with _skipping_padding(model):
            found = runner_functions.gradients(
                lambda *flat: model(*arguments_from(flat)), tensors, cotangents, [*weights.values()]
            )
    return Gradients(found[: len(inputs)], dict(zip(weights, found[len(inputs) :])))


@contextmanager
def _skipping_padding(model: Any) -> Iterator[None]:
    """Makes the gradient that of inference, in which an encoder may zero its padded steps.

    PyTorch does so only while no gradient is asked for, so each encoder is first run without.
    """

    def mirrored(encoder: Any, *args: Any, **keywords: Any) -> Any:
        last, seen = encoder.layers[-1], []
        with torch.no_grad(), last.register_forward_hook(lambda *call: seen.append(call[2])):
            type(encoder).forward(encoder, *args, **keywords)
        lengths = [len(row) for row in seen[0].unbind()] if seen[0].is_nested else None

        def cut(_layer: Any, _inputs: Any, steps: Any) -> Any:
            kept = torch.arange(steps.shape[1]) < torch.tensor(lengths)[:, None]
            return steps * kept[..., None].to(steps.device)

        with last.register_forward_hook(cut) if lengths else nullcontext():
            return type(encoder).forward(encoder, *args, **keywords)

    with ExitStack() as stack:
        for module in model.modules():
            if type(module) is nn.TransformerEncoder and module.use_nested_tensor:
                stack.enter_context(
                    replaced(module, "forward", functools.partial(mirrored, module))
                )
        yield


def penalty(model: Any) -> float:
    return 0.0


@contextmanager
def observing(
    model: Any, observer: LayerObserver, lineage: Lineage | None = None
) -> Iterator[None]:
    pending: list[tuple[list[np.ndarray], frozenset[int]]] = []

    def before(module: Any, args: Any) -> None:
        sources = lineage.sources(_tensors_in(args)) if lineage else frozenset()
        pending.append((_copies(args), sources))  # Now, since the layer may work in place.

    def after(module: Any, args: Any, output: Any) -> None:
        (inputs, sources), outputs = pending.pop(), _copies(output)
        if lineage and outputs:
            lineage.layer(sources, _tensors_in(output))
        observer(module, inputs, outputs)

    with ExitStack() as hooks:
        if lineage:
            hooks.enter_context(_Following(lineage))
        for path, module in model.named_modules():
            hidden = "parametrizations" in path.split(".") or isinstance(
                module, torch.jit.ScriptModule
            )
            if _is_innermost(module) and not hidden:
                hooks.enter_context(module.register_forward_pre_hook(before))
                hooks.enter_context(module.register_forward_hook(after))
        yield


@contextmanager
def constructing(observer: Callable[[Any], None]) -> Iterator[None]:
    original = nn.Module.__init__

    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **keywords: Any) -> None:
        original(self, *args, **keywords)
        observer(self)

    with replaced(nn.Module, "__init__", initialize):
        yield


@contextmanager
def undrawn() -> Iterator[None]:
    """While weights are spilled, large new ones are neither drawn nor copied."""

    def unless_large(draw: Any) -> Any:
        def fill(tensor: Any, *args: Any, **keywords: Any) -> Any:
            return tensor if store_for(tensor) else draw(tensor, *args, **keywords)

        return fill

    def shared(weight: Any, memo: Any) -> Any:
        if not store_for(weight):
            return copy(weight, memo)
        return memo.setdefault(id(weight), nn.Parameter(weight.data, weight.requires_grad))

    copy = nn.Parameter.__deepcopy__
    places = [
        (torch.Tensor, "uniform_"),
        (torch.Tensor, "normal_"),
        (nn.init, "_no_grad_trunc_normal_"),
    ]
    with ExitStack() as stack:
        stack.enter_context(replaced(nn.Parameter, "__deepcopy__", shared))
        for owner, name in places:
            stack.enter_context(replaced(owner, name, unless_large(getattr(owner, name))))
        yield


@contextmanager
def calibrating(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for module in model.modules():
            if getattr(module, "running_var", None) is not None:
                stack.enter_context(replaced(module, "momentum", 1.0))
        yield


@contextmanager
def preserved(model: Any) -> Iterator[None]:
    saved = [
        (tensor, tensor.detach().clone()) for tensor in _tensors(model) if not store_for(tensor)
    ]
    # A model may rebind a buffer, as in `self.average = 0.9 * self.average + ...`.
    buffers = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for tensor, value in saved:
            tensor.data.copy_(value)
        for module, name, buffer in buffers:
            setattr(module, name, buffer)


@contextmanager
def double_precision(model: Any) -> Iterator[None]:
    saved = [(tensor, tensor.data) for tensor in _tensors(model) if tensor.is_floating_point()]
    try:
        for tensor, value in saved:
            tensor.data = value.double()
        with runner_functions.double_precision():
            yield
    finally:
        for tensor, value in saved:
            tensor.data = value


def _tensors(model: Any) -> list[Any]:
    return [*model.parameters(), *model.buffers()]


def _is_innermost(module: Any) -> bool:
    children = [name for name, _ in module.named_children() if name != "parametrizations"]
    return isinstance(module, nn.MultiheadAttention) or not children


class _Following(torch.overrides.TorchFunctionMode):
    def __init__(self, lineage: Lineage):
        super().__init__()
        self.lineage = lineage

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        changed = args[0] if function is torch.Tensor.__setitem__ else result
        self.lineage.operation(_tensors_in([args, kwargs]), _tensors_in(changed))
        return result


def _tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if torch.is_tensor(leaf)]


def _copies(tree: Any) -> list[np.ndarray]:
    tensors = _tensors_in(tree)
    return [np.array(runner.to_numpy(x)) for x in tensors if not x.is_nested and not x.is_sparse]


def _role(module: Any, attribute: str, weight: Any) -> tuple[Role, int]:
    if attribute == "num_batches_tracked":
        return "counter", 1
    if attribute in _STATISTICS:
        return _STATISTICS[attribute], 1
    if not isinstance(weight, nn.Parameter) or not weight.is_floating_point():
        return "fixed", 1
    if weight.ndim < 2:
        return "vector", 1
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return "embedding", 1
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return "recurrent" if attribute.startswith("weight_hh") else "kernel", weight.shape[1]
    if isinstance(module, (nn.Linear, nn.MultiheadAttention, *CONVOLUTIONS)):
        outputs = weight.shape[1 if getattr(module, "transposed", False) else 0]
        return "kernel", math.prod(weight.shape) // max(outputs, 1)
    return "vector", 1
