"""Allocates, fills and frees the memory of large weights, with as few copies as can be."""

from __future__ import annotations

import ctypes
import gc
import math
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

LEAST_VALUES = 2**18
"""From this size on, a tensor counts as large."""
_LEAST_RELEASED = 10_000_000
_ALIGNMENT = 64
_TILE_ROWS, _TILE_COLUMNS = 1024, 64


def aligned(shape: Any, dtype: Any, value: Any = None) -> np.ndarray:
    """An array that JAX and TensorFlow use in place. Without a `value`, it takes no room yet."""
    room = np.zeros(np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT, "uint8")
    start = -room.ctypes.data % _ALIGNMENT
    array = room[start : start - _ALIGNMENT].view(dtype).reshape(shape)
    if value is not None:
        _fill(array, np.asarray(value))
    return array


def contiguous(value: Any) -> np.ndarray:
    """`value` in C order."""
    array = np.asarray(value)
    return array if array.flags.c_contiguous else aligned(array.shape, array.dtype, array)


def _fill(target: np.ndarray, value: np.ndarray) -> None:
    """A transposed matrix goes in tiles that fit the cache, which is several times as fast."""
    if target.ndim != 2 or target.size < LEAST_VALUES or value.flags.c_contiguous:
        target[...] = value
        return

    def band(top: int) -> None:
        for left in range(0, target.shape[1], _TILE_COLUMNS):
            tile = slice(top, top + _TILE_ROWS), slice(left, left + _TILE_COLUMNS)
            target[tile] = value[tile]

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(band, range(0, len(target), _TILE_ROWS))]


def release(weights: Mapping[str, Any]) -> None:
    """Frees dropped models, which are cyclic, where these `weights` make it worth the time."""
    if sum(math.prod(weight.shape) for weight in weights.values()) < _LEAST_RELEASED:
        return
    gc.collect()
    # glibc keeps freed pages for itself, where no other allocator can use them.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
