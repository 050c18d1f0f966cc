"""Keras's `Normalization`, and dropout with a mask that several cells share."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.reading.registering import LAST, layer
from tensorlift.lifting.rules import require
from tensorlift.pivot import ops
from tensorlift.pivot.code import same, to_node, variable
from tensorlift.pivot.evidence import fixed, was
from tensorlift.pivot.info import info
from tensorlift.pivot.statements import parameters


@layer("Normalization")
def _normalization(
    axis: Any = -1, mean: Any = None, variance: Any = None, invert: Any = False
) -> Any:
    require("axis", axis, -1, 3)
    require("invert", invert, False)
    return ops.standardize.layer(rank=None, in_channels=None, mean=mean, variance=variance, **LAST)


@layer("Dropout")
def _dropout(rate: Any, noise_shape: Any = None) -> Any:
    shape = None if noise_shape is None else fixed(noise_shape)
    if shape is None or all(size is None for size in shape):
        return ops.dropout.layer(rate=rate)
    batch, *middle, last = shape if len(shape) > 1 else (1, 1)
    if batch is None and all(size == 1 for size in middle):
        if last == 1:
            return ops.example_dropout.layer(rate=rate, rank=len(middle), **LAST)
        if last is None:
            return ops.channel_dropout.layer(rate=rate, rank=len(middle), **LAST)
    raise UnsupportedError(
        "this `noise_shape` has no translation",
        help="drop whole examples, as in `(None, 1, 1)`, or channels, as in `(None, 1, None)`",
    )


@layer("Rescaling")
def _rescaling(scale: Any, offset: Any = 0) -> Any:
    listed = [was(value, list | tuple | np.ndarray) for value in (scale, offset)]
    if not any(listed):
        return ops.rescale.layer(scale=scale, offset=offset)
    factor, shift = (
        ops.tensor(value, dtype="float32") if is_list else value
        for value, is_list in zip((scale, offset), listed)
    )
    pixels = variable("pixels")
    info(to_node(pixels)).is_tensor = True
    scaled = ops.multiply(pixels, factor)
    body = to_node(scaled if same(offset, 0) else ops.add(scaled, shift))
    return ops.call_function.layer(function=ast.Lambda(parameters(["pixels"]), body))
