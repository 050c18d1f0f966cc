"""What can be learnt from a live Equinox model: no graph, but often its constructor's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tensorlift.fallback.transcripts import Transcript
from tensorlift.frameworks.equinox import leaves
from tensorlift.migrating import construction


def private_copy(model: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf, model)


def constructor_arguments(model: Any, inputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
    """The fields that are named like parameters, if they build the same in all but the weights."""
    init = {
        name: value
        for name, parameter in inspect.signature(type(model)).parameters.items()
        if isinstance(value := vars(model).get(name), int | float | str | tuple)
        and not any(map(eqx.is_array, jax.tree.leaves(value)))
        and name != "inference"
        and value != parameter.default
    }
    try:
        fresh = construction.build(type(model), init)
    except Exception:
        return None
    return init if _outline(fresh) == _outline(model) else None


def _outline(model: Any) -> list[Any]:
    """Every setting of every layer. Of a function, its code, as a constructor makes it anew."""

    def outline(value: Any) -> Any:
        if leaves.is_module(value):
            return type(value)
        return value.shape if isinstance(value, jax.Array) else getattr(value, "__code__", value)

    return [
        (path, name, [*map(outline, jax.tree.leaves(value, is_leaf=leaves.is_module))])
        for path, layer in leaves.layers(model).items()
        for name, value in sorted(vars(layer).items())
        if name != "inference"
    ]


def makes_models(value: Any) -> bool:
    return False


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    return []


def transcriptions(model: Any, inputs: Sequence[np.ndarray]) -> list[Callable[[], Transcript]]:
    return []
