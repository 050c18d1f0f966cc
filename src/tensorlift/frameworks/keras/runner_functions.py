"""Runs functions written with `keras.ops` or TensorFlow for the verifier."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from tensorlift import trees
from tensorlift.frameworks.keras.runner import to_numpy
from tensorlift.frameworks.running import prepare_eager, unknown_traits


def is_tensor(value: Any) -> bool:
    return bool(keras.ops.is_tensor(value)) or isinstance(value, keras.Variable)


def plain(tree: Any) -> Any:
    return trees.map_leaves(to_numpy, tree)


def with_values(tree: Any, values: Sequence[np.ndarray]) -> Any:
    return trees.with_leaves(tree, map(keras.ops.convert_to_tensor, values))


prepare = functools.partial(prepare_eager, plain)
traits = unknown_traits


def gradients(
    function: Callable[..., Any],
    args: Sequence[Any],
    cotangents: Sequence[np.ndarray | None],
    weights: Sequence[Any] = (),
) -> list[np.ndarray | None]:
    """The gradients for the leaves of `args`, then for the trainable `weights`."""
    if keras.backend.backend() != "tensorflow":
        raise NotImplementedError("gradients in Keras are checked on its TensorFlow backend only")
    from tensorlift.frameworks.tensorflow import runner_functions

    variables = [weight.value for weight in weights]
    return runner_functions.gradients(function, args, cotangents, variables)


@contextmanager
def double_precision() -> Iterator[None]:
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
