"""Runs TensorFlow functions for the verifier."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift import trees
from tensorlift.frameworks.buffers import LEAST_VALUES
from tensorlift.frameworks.running import prepare_eager, unknown_traits


def is_tensor(value: Any) -> bool:
    return bool(tf.is_tensor(value))


def plain(tree: Any) -> Any:
    return trees.map_leaves(_to_numpy, tree)


def with_values(tree: Any, values: Sequence[np.ndarray]) -> Any:
    return trees.with_leaves(tree, map(tf.constant, values))


prepare = functools.partial(prepare_eager, plain)
traits = unknown_traits


def gradients(
    function: Callable[..., Any],
    args: Sequence[Any],
    cotangents: Sequence[np.ndarray | None],
    variables: Sequence[Any] = (),
) -> list[np.ndarray | None]:
    """The gradients for the leaves of `args`, then for `variables`."""
    every = [*trees.leaves(args), *variables]
    wanted = [tensor for tensor in every if tensor.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(wanted)
        outputs = trees.leaves(function(*args))
    pairs = [
        (output, tf.cast(cotangent, output.dtype))
        for output, cotangent in zip(outputs, cotangents)
        if cotangent is not None and tf.is_tensor(output)
    ]
    if not pairs:
        return [None] * len(every)
    results, seeds = map(list, zip(*pairs))
    try:
        found = dict(zip(map(id, wanted), tape.gradient(results, wanted, output_gradients=seeds)))
    except LookupError as error:  # TensorFlow's way to say that an op has no gradient.
        raise NotImplementedError(str(error)) from error
    chosen = [found.get(id(tensor)) for tensor in every]
    return [None if gradient is None else _to_numpy(gradient) for gradient in chosen]


def double_precision() -> AbstractContextManager[Any]:
    return nullcontext()


def _to_numpy(value: Any) -> np.ndarray:
    if not tf.is_tensor(value):
        return np.asarray(value)
    # The gradient of a gather is sparse, and NumPy by itself cannot read a `bfloat16` scalar.
    tensor = tf.convert_to_tensor(value)
    is_large = tensor.dtype == tf.float32 and tensor.shape.num_elements() >= LEAST_VALUES
    return (
        np.from_dlpack(tensor)
        if is_large and "CPU" in tensor.device
        else np.asarray(tensor.numpy())
    )
