"""Padding, sliding windows, convolution, and reductions by any function."""

import math
from typing import Any

import numpy as np

from tensorlift.printing.eager.helpers.geometry import padded_layout


def pad(x: Any, value: Any, padding: Any, interior: Any = None) -> Any:
    """`x` with `value` around it and between its elements. Negative `padding` crops."""
    shape, placed, kept = padded_layout(x.shape, padding, interior)
    result = np.full(shape, value, x.dtype)
    result[placed] = x
    return result[kept]


def sliding_windows(
    x: Any,
    window: Any,
    strides: Any = None,
    padding: Any = None,
    input_dilation: Any = None,
    window_dilation: Any = None,
    fill_value: Any = 0,
) -> Any:
    """Every window of `x`. The first half of the axes says which, the second half where in it."""
    ones = [1] * x.ndim
    if padding or input_dilation:
        gaps = [step - 1 for step in input_dilation or ones]
        x = pad(x, fill_value, padding or [(0, 0)] * x.ndim, gaps)
    strides, window_dilation = strides or ones, window_dilation or ones
    counts = [
        max((length - (size - 1) * gap - 1) // stride + 1, 0)
        for length, size, gap, stride in zip(x.shape, window, window_dilation, strides)
    ]
    steps = [byte * step for byte, step in zip(x.strides * 2, (*strides, *window_dilation))]
    # As raw bytes, since `as_strided` knows only NumPy's own dtypes.
    raw = np.asarray(x).view(f"V{x.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, (*counts, *window), steps).view(x.dtype)


def convolve(
    x: Any,
    kernel: Any,
    layouts: Any,
    strides: Any = None,
    padding: Any = None,
    input_dilation: Any = None,
    window_dilation: Any = None,
    groups: int = 1,
    batch_groups: int = 1,
) -> Any:
    """Slides `kernel` over `x`, unflipped. `layouts` names the axes of both and of the result."""
    spatial = layouts[1].replace("O", "").replace("I", "")
    x = x.transpose([layouts[0].index(letter) for letter in "NC" + spatial])
    kernel = kernel.transpose([layouts[1].index(letter) for letter in "OI" + spatial])
    outputs, inputs, *window = kernel.shape
    windows = sliding_windows(
        x,
        (1, 1, *window),
        strides and (1, 1, *strides),
        padding and ((0, 0), (0, 0), *padding),
        input_dilation and (1, 1, *input_dilation),
        window_dilation and (1, 1, *window_dilation),
    )
    batch, positions = len(x) // batch_groups, windows.shape[2 : x.ndim]
    count, area, parts = math.prod(positions), math.prod(window), groups * batch_groups
    windows = windows.reshape(batch_groups, batch, groups, inputs, count, area)
    patches = windows.transpose(1, 0, 2, 3, 5, 4).reshape(batch, parts, inputs * area, count)
    result = kernel.reshape(parts, outputs // parts, inputs * area) @ patches
    result = result.reshape(batch, outputs, *positions)
    return result.transpose([("NC" + spatial).index(letter) for letter in layouts[2]])


def pool_gradient(
    beats: Any, x: Any, d_pooled: Any, window: Any, strides: Any, padding: Any, fill_value: Any
) -> Any:
    """Adds each of `d_pooled` at the element of its window that `beats` the later ones."""
    windows = sliding_windows(x, window, strides, padding, fill_value=fill_value)
    numbered = np.arange(x.size).reshape(x.shape)
    places = sliding_windows(numbered, window, strides, padding, fill_value=x.size)
    first, *others = np.ndindex(*window)
    best, winner = windows[..., *first], places[..., *first]
    for offset in others:
        stays = beats(best, windows[..., *offset])
        best = np.where(stays, best, windows[..., *offset])
        winner = np.where(stays, winner, places[..., *offset])
    d_x = np.zeros(x.size + 1, x.dtype)  # The last slot takes what falls on the padding.
    np.add.at(d_x, winner, d_pooled)
    return d_x[:-1].reshape(x.shape)


def pool_tangent(beats: Any, x: Any, tangent: Any, *geometry: Any, fill_value: Any) -> Any:
    """`tangent` at the element of each window of `x` that `beats` the later ones."""

    def keep_winner(best: Any, picked: Any, value: Any, candidate: Any) -> Any:
        stays = beats(best, value)
        return np.where(stays, best, value), np.where(stays, picked, candidate)

    return fold_windows(keep_winner, (x, tangent), (fill_value, 0), *geometry)[1]


def fold_windows(function: Any, operands: Any, initial: Any, window: Any, *geometry: Any) -> Any:
    """Reduces each window by `totals = function(*totals, *elements)`. Padding does not count."""
    windows = [sliding_windows(operand, window, *geometry) for operand in operands]
    inside = sliding_windows(np.ones(operands[0].shape, bool), window, *geometry)
    shape = inside.shape[: len(window)]
    totals = [np.full(shape, value, x.dtype) for value, x in zip(initial, operands)]
    for offset in np.ndindex(*window):
        results = function(*totals, *(each[..., *offset] for each in windows))
        for total, result in zip(totals, results if isinstance(results, tuple) else [results]):
            np.copyto(total, result, where=inside[..., *offset])
    return tuple(totals)


def fold(function: Any, operands: Any, initial: Any, axis: Any) -> Any:
    """Reduces the operands along `axis` by `totals = function(*totals, *elements)`."""
    operands = [np.moveaxis(operand, axis, range(len(axis))) for operand in operands]
    shape = operands[0].shape
    totals = [np.full(shape[len(axis) :], value, x.dtype) for value, x in zip(initial, operands)]
    for position in np.ndindex(*shape[: len(axis)]):
        results = function(*totals, *(operand[position] for operand in operands))
        results = results if isinstance(results, tuple) else [results]
        totals = [np.full_like(total, result) for total, result in zip(totals, results)]
    return tuple(totals)
