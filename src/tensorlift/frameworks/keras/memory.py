"""Moves large weights in and out of TensorFlow without copies, which its allocator would keep."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src import backend

from tensorlift.frameworks.running import replaced
from tensorlift.frameworks.spilling import LEAST_VALUES, copy_into

_ALIGNMENT = 64


def is_shareable(shape: Any, dtype: Any) -> bool:
    is_large = all(shape) and math.prod(shape) >= LEAST_VALUES
    return is_large and dtype == "float32" and keras.backend.backend() == "tensorflow"


def shared_tensor(shape: Any, value: Any = None) -> Any:
    """A `float32` tensor in NumPy's memory. Without a `value` it is zero, and takes none yet."""
    import tensorflow as tf

    room = np.zeros(4 * math.prod(shape) + _ALIGNMENT, "uint8")
    start = -room.ctypes.data % _ALIGNMENT
    array = room[start : start - _ALIGNMENT].view("float32").reshape(shape)
    if value is not None:
        copy_into(array, value)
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
    """Large weights start as zeros, for a model whose weights are about to be replaced."""
    original = keras.Variable._initialize_with_initializer

    def initialize(variable: Any, initializer: Any) -> None:
        if is_shareable(variable.shape, variable.dtype):
            return original(variable, lambda shape, dtype: shared_tensor(shape))
        return original(variable, initializer)

    with replaced(keras.Variable, "_initialize_with_initializer", initialize):
        yield
