"""Looks inside a live Equinox model for the verifier."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox import nn

from tensorlift.frameworks.equinox import leaves, runner
from tensorlift.frameworks.equinox.runner_common import (
    CELLS,
    NORMS,
    common_layers,
    innermost_layers,
)
from tensorlift.frameworks.jax.runner_compiling import (
    compiled_where_possible,
    is_traced,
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
from tensorlift.frameworks.jax.runner_weights import restored, widened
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

__all__ = ["common_layers"]


def describe(model: Any) -> dict[str, WeightInfo]:
    outer = {
        id(part): layer
        for layer in innermost_layers(model)
        for part in leaves.layers(layer).values()
    }
    described = {}
    for name, weight in leaves.weights(model).items():
        layer, (role, fan_in) = outer.get(id(weight.owner), weight.owner), _role(name, weight)
        described[name] = WeightInfo(
            role=role,
            trainable=role not in ("mean", "variance", "fixed"),
            layer=layer,
            fan_in=fan_in,
            epsilon=layer.eps if isinstance(layer, NORMS) else None,
        )
    return described


def preserved(model: Any) -> Any:
    return restored(leaves.weights(model).values())


def double_precision(model: Any) -> Any:
    return widened(leaves.weights(model).values())


def _role(name: str, weight: leaves.Weight) -> tuple[Role, int]:
    layer = weight.owner
    if not eqx.is_inexact_array(weight.value):
        return "fixed", 1
    if isinstance(layer, nn.StateIndex):
        return "mean" if name.endswith(".0") else "variance", 1
    if isinstance(layer, nn.Embedding):
        return "embedding", 1
    has_kernels = isinstance(layer, (nn.Linear, nn.Conv, nn.ConvTranspose, *CELLS))
    if has_kernels and weight.attribute.startswith("weight"):
        role: Role = "recurrent" if weight.attribute == "weight_hh" else "kernel"
        return role, math.prod(weight.shape[1:])
    return "vector", 1


def gradients(
    model: Any, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    tensors = [*map(to_tensor, inputs)]
    real = {at: x for at, x in enumerate(tensors) if jnp.issubdtype(x.dtype, jnp.floating)}
    with runner.mode(model, training=False):
        whole = runner.Whole(model, runner.is_mapped(model, tensors), training=False)
        weights, found = _gradients(whole, real, tensors, [*cotangents])
    trained = {name for name, about in describe(model).items() if about.trainable}
    return Gradients(
        [np.asarray(found[at]) if at in found else None for at in range(len(inputs))],
        {name: np.asarray(value) for name, value in weights.items() if name in trained},
    )


@compiled_where_possible
def _gradients(whole: runner.Whole, real: Any, tensors: Any, cotangents: Any) -> Any:
    parameters, others = eqx.partition(whole.model, eqx.is_inexact_array)

    def total(parameters: Any, real: dict[int, Any]) -> Any:
        given = [real.get(at, tensor) for at, tensor in enumerate(tensors)]
        call = runner.Whole(eqx.combine(parameters, others), whole.mapped, training=False)
        return weighted_sum(call(arguments_from(given), jax.random.key(0)), cotangents)

    weights, found = jax.grad(total, argnums=(0, 1))(parameters, real)
    return {leaves.path_name(path): x for path, x in jax.tree.leaves_with_path(weights)}, found


def penalty(model: Any) -> float:
    return 0.0


@contextmanager
def observing(
    model: Any, observer: LayerObserver, lineage: Lineage | None = None
) -> Iterator[None]:
    # A function that the user has compiled before would not run its Python code again.
    with jax.disable_jit(), observing_calls(innermost_layers(model), observer, lineage):
        yield


undrawn = drawing_cheaply


def constructing(observer: Callable[[Any], None]) -> Any:
    return observing_construction(eqx.Module, observer)


@contextmanager
def pinned(draws: list[Draw], *, mark: bool) -> Iterator[None]:
    def counted(sampler: Callable[..., Any]) -> Callable[..., Any]:
        def sample(key: Any, *args: Any, **keywords: Any) -> Any:
            count, result = len(draws), sampler(key, *args, **keywords)
            if len(draws) > count:
                draws[-1] = dataclasses.replace(draws[-1], count=_total(draws[-1].count, key))
            return result

        return sample

    with ExitStack() as stack:
        stack.enter_context(jax.disable_jit())  # So that each step of a scan makes its own draws.
        stack.enter_context(pinned_samplers(draws))
        for name in SAMPLERS:
            stack.enter_context(replaced(jax.random, name, counted(getattr(jax.random, name))))
        if not mark:
            undivided = unmarked(nn.Dropout.__call__, draws)
            stack.enter_context(replaced(nn.Dropout, "__call__", undivided))
        yield


def _total(count: int | None, key: Any) -> int | None:
    """How many numbers are drawn in all, by a key that differs along the axes of some maps."""
    while is_traced(key) and hasattr(key, "val"):
        key = key.val
    if count is None or is_traced(key) or not isinstance(key, jax.Array):
        return None
    return count * key.size // (1 if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else 2)


def calibrating(model: Any) -> Any:
    return nullcontext()
