"""Padding, convolutions and sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_tensor,
    build,
    cast,
    node,
    shape_tensor,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import extremes, is_float
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.frameworks.onnx.writing.shapes import move_axes, positions, restore_axes
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import replaced
from tensorlift.pivot.sizes import Dimension, Size, element_count

Pairs = Sequence[Sequence[Any]]
_MOST_POOLED_AXES = 3


def _flat(padding: Pairs) -> list[Any]:
    return [pair[side] for side in (0, 1) for pair in padding]


def _is_plain(padding: Pairs) -> bool:
    """Whether the padding fits an attribute."""
    return all(isinstance(amount, int) and amount >= 0 for amount in _flat(padding))


def _unless_ones(values: Sequence[int]) -> list[int] | None:
    return [*values] if any(value != 1 for value in values) else None


def _window_count(size: Any, window: Any, stride: int, pair: Any, dilation: int) -> Dimension:
    count: Dimension = (size + pair[0] + pair[1] - dilation * (window - 1) - 1) // stride + 1
    return count if isinstance(count, Size) else max(count, 0)


@writes(ops.pad)
def write_pad(x: Tensor, value: Any, *, padding: Pairs, interior: Sequence[int]) -> Any:
    value = as_tensor(value, x.dtype)
    if 0 in x.shape:
        steps = zip(x.shape, padding, interior)
        shape = [sum(pair) + (size and size + (size - 1) * gap) for size, pair, gap in steps]
        return build.full(value, shape=shape, dtype=x.dtype)
    pairs = [[*pair] for pair in padding]
    for axis, gap in enumerate(interior):
        if gap:
            spaced = build.expand_dims(x, axis=axis + 1)
            spaced = _padded(
                spaced, value, [(0, gap * (at == axis + 1)) for at in range(x.ndim + 1)]
            )
            x = build.reshape(spaced, shape=replaced(x.shape, axis, x.shape[axis] * (gap + 1)))
            pairs[axis][1] -= gap
    # Grown first, since one side may crop what the other adds.
    crops = [
        [min(amount, 0) if isinstance(amount, int) else 0 for amount in pair] for pair in pairs
    ]
    x = _padded(x, value, [[a - b for a, b in zip(*both)] for both in zip(pairs, crops)])
    return _padded(x, None, crops)


def _padded(x: Tensor, value: Tensor | None, padding: Pairs) -> Tensor:
    if all(amount == 0 for amount in _flat(padding)):
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, padding)]
    if 0 in shape:
        return build.full(0, shape=shape, dtype=x.dtype)
    return node("Pad", x, shape_tensor(_flat(padding)), value, shape=shape)


def _windows(
    x: Tensor, fill: Any, *, window: Any, strides: Any, padding: Pairs,
    input_dilation: Any = None, window_dilation: Any = None,
) -> Any:  # fmt: skip
    """An array with the elements of each window along a new last axis."""
    ones = [1] * x.ndim
    x = write_pad(x, fill, padding=padding, interior=[gap - 1 for gap in input_dilation or ones])
    steps = [*zip(x.shape, window, strides, window_dilation or ones)]
    counts = [_window_count(size, cells, stride, (0, 0), gap) for size, cells, stride, gap in steps]
    shape = (*counts, element_count(tuple(window)))
    if 0 in shape:
        return build.full(fill, shape=shape, dtype=x.dtype)
    inner: list[int] = []
    for axis, (_, cells, stride, gap) in enumerate(steps):
        if (cells, stride) != (1, 1):
            starts = build.expand_dims(positions(counts[axis], stride), axis=1)
            x = along(x, axis + len(inner), starts + positions(cells, gap))
            inner.append(axis + len(inner) + 1)
    return build.reshape(move_axes(x, inner, len(counts)), shape=shape)


@writes(ops.general_convolution)
def write_general_convolution(
    x: Tensor, kernel: Tensor, *, layouts: Any, strides: Any, padding: Pairs, input_dilation: Any,
    window_dilation: Any, groups: int, batch_groups: int, precision: Any, dtype: str,
) -> Any:  # fmt: skip
    space = [letter for letter in layouts[1] if letter not in "OI"]
    leading = ("NC", "OI", "NC")
    orders = [
        [layout.index(c) for c in (*first, *space)] for layout, first in zip(layouts, leading)
    ]
    x = build.transpose(cast(x, dtype), perm=orders[0])
    kernel = build.transpose(cast(kernel, dtype), perm=orders[1])
    if batch_groups > 1:
        (batch, channels, *sizes), groups = x.shape, batch_groups
        x = move_axes(build.reshape(x, shape=(groups, batch // groups, channels, *sizes)), [1])
        x = build.reshape(x, shape=(batch // groups, groups * channels, *sizes))
    is_native = (
        is_float(dtype) and dtype != "float64" and space and 0 not in (*x.shape, *kernel.shape)
    )
    if is_native and groups == 1 and _unless_ones(input_dilation) and not _unless_ones(strides):
        spans = [(cells - 1) * gap for cells, gap in zip(kernel.shape[2:], window_dilation)]
        crops = [(span - before, span - after) for span, (before, after) in zip(spans, padding)]
        if _is_plain(crops):
            return restore_axes(
                _transposed(x, kernel, input_dilation, crops, window_dilation), orders[2]
            )
    none = [(0, 0)] * len(space)
    inside, outside = (padding, none) if is_native and _is_plain(padding) else (none, padding)
    gaps = [0, 0, *(gap - 1 for gap in input_dilation)]
    x = write_pad(x, 0, padding=[(0, 0), (0, 0), *outside], interior=gaps)
    counts = [*map(_window_count, x.shape[2:], kernel.shape[2:], strides, inside, window_dilation)]
    shape = (x.shape[0], kernel.shape[0], *counts)
    if 0 in (*shape, *kernel.shape):
        result = build.full(0, shape=shape, dtype=dtype)
    elif is_native:
        result = node(
            "Conv", x, kernel, shape=shape, strides=_unless_ones(strides),
            pads=_flat(inside) if any(_flat(inside)) else None,
            dilations=_unless_ones(window_dilation), group=groups if groups > 1 else None,
        )  # fmt: skip
    else:
        patches = _windows(
            x, 0, window=(1, 1, *kernel.shape[2:]), strides=(1, 1, *strides),
            padding=[(0, 0)] * x.ndim, window_dilation=(1, 1, *window_dilation),
        )  # fmt: skip
        channels, cells = kernel.shape[1], patches.shape[-1]
        patches = build.reshape(patches, shape=(shape[0], groups, channels, -1, cells))
        kernel = build.reshape(kernel, shape=(groups, -1, channels, cells))
        result = build.reshape(
            build.einsum(patches, kernel, equation="ngcpk,gock->ngop"), shape=shape
        )
    return restore_axes(result, orders[2])


def _transposed(x: Tensor, kernel: Tensor, strides: Any, crops: Pairs, dilations: Any) -> Tensor:
    """A convolution of an input whose elements are spread apart by `strides`."""
    sizes = [
        (size - 1) * stride + (cells - 1) * gap + 1 - sum(pair)
        for size, cells, stride, gap, pair in zip(
            x.shape[2:], kernel.shape[2:], strides, dilations, crops
        )
    ]
    weight = build.flip(move_axes(kernel, [1]), axis=tuple(range(2, kernel.ndim)))
    return node(
        "ConvTranspose", x, weight, shape=(x.shape[0], kernel.shape[0], *sizes),
        strides=[*strides], pads=_flat(crops), dilations=_unless_ones(dilations),
    )  # fmt: skip


def _neutral(reducer: str, dtype: str) -> Any:
    return 0 if reducer == "sum" else extremes(dtype)[reducer == "min"]


@writes(ops.window_reduce)
def write_window_reduce(x: Tensor, *, reducer: str, **geometry: Any) -> Any:
    if x.dtype == "float32" and (pooled := _pooled(x, reducer, **geometry)) is not None:
        return pooled
    windows = _windows(x, _neutral(reducer, x.dtype), **geometry)
    return cast(getattr(build, f"reduce_{reducer}")(windows, axis=-1), x.dtype)


def _pooled(
    x: Tensor, reducer: str, *, window: Any, strides: Any, padding: Pairs, input_dilation: Any,
    window_dilation: Any,
) -> Tensor | None:  # fmt: skip
    """The reduction by one of ONNX's pooling ops, where it is one."""
    counts = [*map(_window_count, x.shape, window, strides, padding, window_dilation)]
    axes = [at for at in range(x.ndim) if (window[at], strides[at], *padding[at]) != (1, 1, 0, 0)]
    if (
        reducer == "min"
        or not 0 < len(axes) <= _MOST_POOLED_AXES
        or _unless_ones([*input_dilation, *window_dilation])
        or not _is_plain(padding)
        or not all(
            isinstance(cells, int) and max(pair) < cells for cells, pair in zip(window, padding)
        )
        or 0 in (*x.shape, *counts)
    ):
        return None
    others = [at for at in range(x.ndim) if at not in axes]
    moved = build.transpose(x, perm=[*others, *axes])
    kept, sizes = moved.shape[: len(others)], [counts[at] for at in axes]
    leading = kept if len(kept) == 2 else (element_count(kept), 1)
    moved = build.reshape(moved, shape=(*leading, *moved.shape[len(others) :]))
    pads = _flat([padding[at] for at in axes])
    geometry: dict[str, Any] = {
        "kernel_shape": [window[at] for at in axes],
        "strides": [strides[at] for at in axes],
        "pads": pads if any(pads) else None,
        "shape": (*leading, *sizes),
    }
    if reducer == "sum":
        pooled = node("AveragePool", moved, count_include_pad=1, **geometry) * math.prod(window)
    else:
        # The kernel skips NaN, and never goes below the lowest finite number.
        kinds = build.where(build.isnan(moved), 2, cast(moved > -math.inf, "uint8"))
        kinds, pooled = node("MaxPool", kinds, **geometry), node("MaxPool", moved, **geometry)
        pooled = build.where(kinds == 1, pooled, build.where(kinds == 0, -math.inf, math.nan))
    return restore_axes(build.reshape(pooled, shape=(*kept, *sizes)), [*others, *axes])


@writes(ops.window_select)
def write_window_select(
    x: Tensor, values: Tensor, *, reducer: str, fill: Any = 0, **geometry: Any
) -> Any:
    windows = _windows(x, _neutral(reducer, x.dtype), **geometry)
    best = getattr(build, f"arg{reducer}")(windows, axis=-1, keepdims=True)
    candidates = _windows(values, fill, **geometry)
    return build.squeeze(
        node("GatherElements", candidates, best, axis=-1, shape=best.shape), axis=-1
    )


@writes(ops.window_route)
def write_window_route(x: Tensor, values: Tensor, *, reducer: str, **geometry: Any) -> Any:
    count = element_count(x.shape)
    places = build.reshape(positions(count), shape=x.shape)
    chosen = write_window_select(x, places, reducer=reducer, fill=count, **geometry)
    totals = build.full(0, shape=(count + 1,), dtype=values.dtype)  # The last is the padding's.
    totals = build.update(totals, (chosen,), values, combine="add", mode="inside", wrap=False)
    return build.reshape(totals[:-1], shape=x.shape)


@writes(ops.window_fold)
def write_window_fold(function: Any, operands: Any, initial: Any, **geometry: Any) -> Any:
    windows = tuple(_windows(x, start, **geometry) for x, start in zip(operands, initial))
    return build.fold(function, windows, initial, axis=-1)
