"""Looks inside a live Flax Linen module for the verifier."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from flax.linen import attention

from tensorlift.frameworks.flax.runner_probes import penalty
from tensorlift.frameworks.jax.runner_compiling import (
    arrays_in,
    compiled_where_possible,
    concrete,
    eagerly,
    to_tensor,
    weighted_sum,
)
from tensorlift.frameworks.jax.runner_random import pinned_samplers, unmarked
from tensorlift.frameworks.jax.runner_weights import restored, widened
from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.linen import runner
from tensorlift.frameworks.linen.runner_common import CELLS, NORMS, common_layers, innermost_layers
from tensorlift.frameworks.linen.scopes import Weight, new_key, path_of, record_of
from tensorlift.frameworks.running import (
    Draw,
    Gradients,
    LayerObserver,
    Role,
    WeightInfo,
    replaced,
)

__all__ = ["common_layers", "penalty"]

_STATISTICS: dict[str, Role] = {"mean": "mean", "var": "variance"}


def describe(model: Any) -> dict[str, WeightInfo]:
    layers = record_of(model).layers
    outer = {
        id(w): layer for layer in innermost_layers(model) for w in runner.weights(layer).values()
    }
    described = {}
    for name, weight in runner.weights(model).items():
        own = layers.get(weight.path[:-1])
        layer = outer.get(id(weight), own)
        role, fan_in = _role(own, weight)
        if isinstance(layer, CELLS) and weight.path[-1] == "kernel":
            role, fan_in = "recurrent" if weight.path[-2][0] == "h" else "kernel", weight.shape[0]
        described[name] = WeightInfo(
            role=role,
            trainable=weight.collection == "params",
            layer=layer,
            fan_in=fan_in,
            retention=layer.momentum if isinstance(layer, linen.BatchNorm) else None,
            epsilon=layer.epsilon if isinstance(layer, NORMS) else None,
        )
    return described


def gradients(
    model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    record, tensors = record_of(model), [*map(to_tensor, inputs)]
    held = runner.weights(model)
    trained = [name for name, weight in held.items() if weight.collection == "params"]
    real = {at: x for at, x in enumerate(tensors) if jnp.issubdtype(x.dtype, jnp.floating)}

    def differentiate(values: Any, real: Any, tensors: Any, cotangents: Any) -> Any:
        def total(parameters: Any, real: dict[int, Any]) -> Any:
            given = [real.get(at, tensor) for at, tensor in enumerate(tensors)]
            variables = record.variables(values | parameters)
            output, _ = runner.run(model, variables, new_key(0), given, training=False)
            return weighted_sum(output, cotangents)

        return jax.grad(total, argnums=(0, 1))({name: values[name] for name in trained}, real)

    program = record.programs.setdefault("gradients", compiled_where_possible(differentiate))
    values = {name: weight.value for name, weight in held.items()}
    weights, found = program(values, real, tensors, [*cotangents])
    return Gradients(
        [np.asarray(found[at]) if at in found else None for at in range(len(inputs))],
        {name: np.asarray(value) for name, value in weights.items()},
    )


@contextmanager
def observing(
    model: Any, observer: LayerObserver, lineage: Lineage | None = None
) -> Iterator[None]:
    record = record_of(model)
    watched: dict[tuple[str, ...], Any] = {}

    def intercept(call: Any, args: Any, keywords: Any, context: Any) -> Any:
        output, scope = call(*args, **keywords), context.module.scope
        if context.method_name != "__call__" or scope is None or record.weights is None:
            return output
        if not watched:
            watched.update({path_of(layer): layer for layer in innermost_layers(model)})
        if (layer := watched.get(tuple(scope.path))) is not None:
            inputs, outputs = arrays_in(args or keywords), arrays_in(output)
            seen = [[*map(np.asarray, concrete(arrays))] for arrays in (inputs, outputs)]
            if lineage and seen[1]:
                lineage.layer(lineage.sources(inputs), outputs)
            observer(layer, *seen)
        return output

    with eagerly(), linen.intercept_methods(intercept):
        yield


undrawn = nullcontext


@contextmanager
def constructing(observer: Callable[[Any], None]) -> Iterator[None]:
    """Layers are made only in a call, whose lines stand for those that make them."""
    yield


@contextmanager
def pinned(draws: list[Draw], *, mark: bool) -> Iterator[None]:
    dropouts = ((linen.Dropout, "__call__"), (attention, "dot_product_attention_weights"))
    with ExitStack() as stack:
        stack.enter_context(pinned_samplers(draws))
        for owner, name in () if mark else dropouts:
            stack.enter_context(replaced(owner, name, unmarked(getattr(owner, name), draws)))
        yield


@contextmanager
def calibrating(model: Any) -> Iterator[None]:
    with replaced(record_of(model), "momentum", 0.0):
        yield


def preserved(model: Any) -> Any:
    return restored(runner.weights(model).values())


@contextmanager
def double_precision(model: Any) -> Iterator[None]:
    with widened(runner.weights(model).values()), replaced(record_of(model), "dtype", jnp.float64):
        yield


def _role(layer: Any, weight: Weight) -> tuple[Role, int]:
    name, shape = weight.path[-1], weight.shape
    if isinstance(layer, linen.BatchNorm) and name in _STATISTICS:
        return _STATISTICS[name], 1
    if weight.collection != "params" or not jnp.issubdtype(weight.value.dtype, jnp.floating):
        return "fixed", 1
    if isinstance(layer, linen.Embed):
        return "embedding", 1
    if name != "kernel" or len(shape) < 2:
        return "vector", 1
    outputs = shape[-2 if getattr(layer, "transpose_kernel", False) else -1]
    if isinstance(layer, linen.DenseGeneral):
        outputs = int(np.prod(layer.features))
    return "kernel", math.prod(shape) // max(outputs, 1)
