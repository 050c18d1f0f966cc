"""Convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.frameworks.tensorflow.tracing.contents import static
from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.algebra.windows import SPATIAL, Convolution, Pool, resample, same_padding

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _padding(
    padding: str, explicit: Sequence[int], shape: Any, window: Any, strides: Any, gaps: Any
) -> list[tuple[int, int]]:
    if padding == "SAME":
        return [*map(same_padding, shape, window, strides, gaps)]
    return [*zip(explicit[::2], explicit[1::2])] if padding == "EXPLICIT" else [(0, 0)] * len(shape)


@reads(*_CONVOLUTIONS)
@reads(*(f"{name}Backprop{part}" for name in _CONVOLUTIONS[::2] for part in ("Input", "Filter")))
@reads("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
def read_convolution(
    call: Call, x: Array, kernel: Array, grad: Any = None, *,
    strides: Any, padding: str, data_format: str, dilations: Any, explicit_paddings: Any = (),
) -> Array:  # fmt: skip
    """A gradient's op has the shape of what it computes in that operand's place."""
    shape = static(x) if "Input" in call.name else x.shape
    whole = static(kernel) if "Filter" in call.name else kernel.shape
    grouped = [*whole[:2], 1, whole[2] * whole[3]] if "Depthwise" in call.name else whole
    space = [axis for axis, letter in enumerate(data_format) if letter not in "NC"]
    window = [grouped[space.index(axis)] if axis in space else 1 for axis in range(len(shape))]
    pairs = _padding(padding, explicit_paddings, shape, window, strides, dilations)
    geometry: tuple[Any, Any, Any] = (
        tuple(strides[axis] for axis in space),
        tuple(pairs[axis] for axis in space),
        tuple(dilations[axis] for axis in space),
    )
    groups = shape[data_format.index("C")] // grouped[-2]
    convolution = Convolution(data_format, f"{SPATIAL[len(space)]}IO", *geometry, groups)
    if "Filter" in call.name:
        return convolution.kernel_gradient(x, grad, grouped).reshape(whole)
    if "Input" in call.name:
        return convolution.input_gradient(grad, kernel.reshape(grouped), shape)
    return convolution.apply(x, kernel.reshape(grouped))


def _pool(shape: Any, window: Any, strides: Any, padding: str, explicit: Any = ()) -> Pool:
    pairs = _padding(padding, explicit, shape, window, strides, [1] * len(shape))
    return Pool(tuple(window), tuple(strides), tuple(pairs))


@reads("MaxPool", "MaxPool3D", "MaxPoolV2", "MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradV2")
def read_max_pool(
    call: Call, x: Array, *others: Array, padding: str, data_format: str,
    ksize: Any = None, strides: Any = None, explicit_paddings: Any = (),
) -> Array:  # fmt: skip
    window, steps = (ksize, strides) if ksize else map(static, others[-2:])
    pool = _pool(x.shape, window, steps, padding, explicit_paddings)
    return pool.max_gradient(x, others[1]) if "Grad" in call.name else pool.reduce(x, "max")


@reads("AvgPool", "AvgPool3D", "AvgPoolGrad", "AvgPool3DGrad")
def read_average_pool(
    call: Call,
    x: Array,
    grad: Any = None,
    *,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str,
) -> Array:
    """Padding does not count."""
    shape = x.shape if grad is None else static(x)
    pool = _pool(shape, ksize, strides, padding)
    cells = pool.cells(shape, call.dtype)
    return pool.reduce(x, "sum") / cells if grad is None else pool.sum_gradient(grad / cells, shape)


_RESIZING = ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")


@reads(*_RESIZING, *(f"{name}Grad" for name in _RESIZING))
def read_resize(
    call: Call, x: Array, other: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    """The op mixes each axis by itself, so its result for each unit vector tells how."""
    backward, name = call.name.endswith("Grad"), call.name.removesuffix("Grad")
    sizes = other.shape[1:3] if other.rank == 4 else static(other)
    weights = {}
    for axis, pair in enumerate(zip(x.shape[1:3], sizes), 1):
        old, new = pair[::-1] if backward else pair
        units = np.eye(old, dtype="float32").reshape(old, old, 1, 1)
        options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        mixed = getattr(tf.raw_ops, name)(images=units, size=[new, 1], **options)
        weights[axis] = np.asarray(mixed).reshape(old, new).T
    return resample(x.astype(call.dtype), weights, backward=backward)
