"""Looks inside a live Flax NNX model for the verifier."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.nnx.nn import attention

from tensorlift.frameworks.flax import runner
from tensorlift.frameworks.flax.runner_common import CELLS, NORMS, common_layers, innermost_layers
from tensorlift.frameworks.jax.runner_compiling import (
    compiled_where_possible,
    deciding,
    to_tensor,
    weighted_sum,
)
from tensorlift.frameworks.jax.runner_observing import observing_calls, observing_construction
from tensorlift.frameworks.jax.runner_random import (
    SAMPLERS,
    drawing_cheaply,
    pinned_samplers,
    unmarked,
)
from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.running import (
    Draw,
    Gradients,
    LayerObserver,
    Role,
    WeightInfo,
    arguments_from,
    replaced,
)
from tensorlift.frameworks.spilling import store_for

__all__ = ["common_layers"]

_STATISTICS: dict[str, Role] = {"mean": "mean", "var": "variance"}


def describe(model: Any) -> dict[str, WeightInfo]:
    outer = {
        id(x): layer for layer in innermost_layers(model) for x in runner.layers(layer).values()
    }
    recurrent = {
        id(part)
        for cell in runner.layers(model).values()
        if isinstance(cell, CELLS)
        for name, part in vars(cell).items()
        if name in ("dense_h", "hi", "hf", "hg", "ho")
    }
    described = {}
    for name, (layer, attribute, weight) in runner.owned_weights(model).items():
        role, fan_in = _role(layer, attribute, weight)
        described[name] = WeightInfo(
            role="recurrent" if role == "kernel" and id(layer) in recurrent else role,
            trainable=isinstance(weight, nnx.Param),
            layer=outer.get(id(layer), layer),
            fan_in=fan_in,
            padding_row=getattr(layer, "padding_index", None) if role == "embedding" else None,
            retention=layer.momentum if isinstance(layer, nnx.BatchNorm) else None,
            epsilon=layer.epsilon if isinstance(layer, NORMS) else None,
        )
    return described


def gradients(
    model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    tensors = [*map(to_tensor, inputs)]
    real = {at: x for at, x in enumerate(tensors) if jnp.issubdtype(x.dtype, jnp.floating)}
    with runner.mode(model, training=False):
        structure, parameters, others = nnx.split(model, nnx.Param, ...)
    weights, found = _gradients(structure, parameters, others, real, tensors, [*cotangents])
    names = [".".join(map(str, path)) for path, _ in nnx.to_flat_state(parameters)]
    return Gradients(
        [np.asarray(found[at]) if at in found else None for at in range(len(inputs))],
        dict(zip(names, map(np.asarray, weights), strict=True)),
    )


@compiled_where_possible
def _gradients(
    structure: Any, parameters: Any, others: Any, real: Any, tensors: Any, cotangents: Any
) -> Any:
    def total(parameters: Any, real: dict[int, Any]) -> Any:
        model = nnx.merge(structure, parameters, others, copy=True)
        given = [real.get(at, tensor) for at, tensor in enumerate(tensors)]
        return weighted_sum(runner.run(model, arguments_from(given), training=False), cotangents)

    weights, found = jax.grad(total, argnums=(0, 1))(parameters, real)
    return [variable.get_value() for _, variable in nnx.to_flat_state(weights)], found


def penalty(model: Any) -> float:
    return 0.0


@contextmanager
def observing(
    model: Any, observer: LayerObserver, lineage: Lineage | None = None
) -> Iterator[None]:
    with observing_calls(innermost_layers(model), observer, lineage), deciding(nnx):
        yield


def constructing(observer: Callable[[Any], None]) -> Any:
    return observing_construction(nnx.Module, observer)


@contextmanager
def pinned(draws: list[Draw], *, mark: bool) -> Iterator[None]:
    def sample(name: str) -> Callable[..., Any]:
        return lambda rngs, *args, **keywords: getattr(jax.random, name)(None, *args, **keywords)

    dropouts = ((nnx.Dropout, "__call__"), (attention, "dot_product_attention_weights"))
    with ExitStack() as stack:
        stack.enter_context(pinned_samplers(draws))
        stack.enter_context(deciding(nnx))
        for name in SAMPLERS:
            for kind in (nnx.Rngs, nnx.RngStream):
                stack.enter_context(replaced(kind, name, sample(name)))
        for owner, name in () if mark else dropouts:
            stack.enter_context(replaced(owner, name, unmarked(getattr(owner, name), draws)))
        yield


@contextmanager
def undrawn() -> Iterator[None]:
    """While weights are spilled, a large new one is also forgotten at once."""
    original = nnx.Variable.__init__

    def initialize(self: Any, value: Any, *args: Any, **keywords: Any) -> None:
        if isinstance(value, jax.Array) and (store := store_for(value)):
            value = runner.mapped(store.blank(value.block_until_ready().shape, value.dtype))
        original(self, value, *args, **keywords)

    with replaced(nnx.Variable, "__init__", initialize), drawing_cheaply():
        yield


@contextmanager
def calibrating(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in runner.layers(model).values():
            if isinstance(layer, nnx.BatchNorm):
                stack.enter_context(replaced(layer, "momentum", 0.0))
        yield


@contextmanager
def preserved(model: Any) -> Iterator[None]:
    nodes = (node for _, node in nnx.iter_graph(model))
    saved = [(node, node.get_value()) for node in nodes if isinstance(node, nnx.Variable)]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.set_value(value)


@contextmanager
def double_precision(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(preserved(model))
        stack.enter_context(jax.enable_x64(True))
        for weight in runner.weights(model).values():
            if jnp.issubdtype(weight.dtype, jnp.floating):
                weight.set_value(to_tensor(runner.read(weight), np.float64))
        for layer in runner.layers(model).values():
            for name in ("dtype", "param_dtype"):
                if (dtype := vars(layer).get(name)) is not None and dtype == jnp.float32:
                    stack.enter_context(replaced(layer, name, jnp.float64))
        yield


def _role(layer: Any, attribute: str, weight: Any) -> tuple[Role, int]:
    if isinstance(layer, nnx.BatchNorm) and attribute in _STATISTICS:
        return _STATISTICS[attribute], 1
    if isinstance(layer, nnx.Embed):
        return "embedding", 1
    if attribute == "kernel" and weight.ndim > 1:
        outputs = weight.shape[-2 if getattr(layer, "transpose_kernel", False) else -1]
        if isinstance(layer, nnx.LinearGeneral):
            outputs = math.prod(layer.out_features)
        return "kernel", weight.size // max(outputs, 1)
    # A frozen weight is a variable of some other kind.
    learnt = isinstance(weight, nnx.Param) or attribute in ("scale", "bias")
    return "vector" if learnt and jnp.issubdtype(weight.dtype, jnp.floating) else "fixed", 1
