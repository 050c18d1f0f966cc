"""Moves large weights in and out of TensorFlow without copies, which its allocator would keep."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src import backend

from tensorlift.frameworks.buffers import LEAST_VALUES, aligned
from tensorlift.frameworks.running import replaced
from tensorlift.frameworks.spilling import placed


def is_shareable(shape: Any, dtype: Any) -> bool:
    is_large = all(shape) and math.prod(shape) >= LEAST_VALUES
    return is_large and dtype == "float32" and keras.backend.backend() == "tensorflow"


def shared_tensor(shape: Any, value: Any = None) -> Any:
    """A `float32` tensor in NumPy's memory. Without a `value` it is zero, and takes none yet."""
    import tensorflow as tf

    array = aligned(shape, "float32") if value is None else placed(value, "float32")
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def view_of(weight: Any) -> np.ndarray:
    tensor = weight.value.read_value()
    return np.from_dlpack(tensor) if "CPU" in tensor.device else np.asarray(tensor)


@contextmanager
def uncopied() -> Iterator[None]:
    """Lets Keras save a large weight from where it lies."""
    original = backend.ops.convert_to_numpy

    def convert(value: Any) -> Any:
        shares = isinstance(value, keras.Variable) and is_shareable(value.shape, value.dtype)
        return view_of(value) if shares else original(value)

    with replaced(backend.ops, "convert_to_numpy", convert):
        yield


@contextmanager
def undrawn() -> Iterator[None]:
    """Large weights start as zeros, and take what is loaded into them from NumPy's memory."""
    original, assign = keras.Variable._initialize_with_initializer, keras.Variable.assign

    def load(variable: Any, value: Any) -> Any:
        shape = tuple(variable.shape)
        is_stored = isinstance(value, np.ndarray) and value.shape == shape
        if is_stored and is_shareable(shape, variable.dtype):
            value = shared_tensor(shape, value)
        return assign(variable, value)

    def initialize(variable: Any, initializer: Any) -> None:
        if is_shareable(variable.shape, variable.dtype):
            return original(variable, lambda shape, dtype: shared_tensor(shape))
        return original(variable, initializer)

    with (
        replaced(keras.Variable, "_initialize_with_initializer", initialize),
        replaced(keras.Variable, "assign", load),
    ):
        yield
