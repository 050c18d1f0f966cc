"""Indexing that never raises and never changes its argument."""

from typing import Any

import numpy as np

from tensorlift.printing.eager.helpers.geometry import fitted_block


def with_spare_slot(x: Any, index: Any, wrap: bool, fill_value: Any = 0) -> Any:
    """`x` with a spare slot if one is needed, and `index` with its strays led to that slot."""
    entries = list(index) if isinstance(index, tuple) else [index]
    for axis, entry in enumerate(entries):
        if not isinstance(entry, slice):
            size, positions = x.shape[axis], np.asarray(entry, np.int64)
            positions = np.where(wrap & (positions < 0), positions + size, positions)
            outside = (positions < 0) | (positions >= size)
            entries[axis] = np.where(outside, size, positions)
            if outside.any():
                x = np.insert(x, size, fill_value, axis)
    return x, tuple(entries)


def get_at(x: Any, index: Any, fill_value: Any, wrap: bool = True) -> Any:
    """`x[index]`, with `fill_value` where the index is out of range."""
    x, index = with_spare_slot(x, index, wrap, fill_value)
    return x[index]


def set_at(x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` at `index`. What is out of range is dropped."""
    result, index = with_spare_slot(np.array(x), index, wrap)
    result[index] = values
    return result[tuple(map(slice, x.shape))]


def combine_at(ufunc: Any, x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` combined in at `index`. What is out of range is dropped."""
    result, index = with_spare_slot(np.array(x), index, wrap)
    ufunc.at(result, index, np.broadcast_to(np.asarray(values, x.dtype), result[index].shape))
    return result[tuple(map(slice, x.shape))]


def apply_at(function: Any, x: Any, index: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `function` applied as often as `index` names a position."""
    counts = combine_at(np.add, np.zeros(x.shape, int), index, 1, wrap)
    for done in range(counts.max(initial=0)):
        x = np.where(counts > done, function(x), x)
    return x


def dynamic_slice(x: Any, starts: Any, sizes: Any, wrap: bool = True) -> Any:
    """The block of `sizes` at `starts`."""
    return x[fitted_block(x.shape, starts, sizes, wrap)]


def dynamic_update_slice(x: Any, block: Any, starts: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `block` at `starts`."""
    result = np.array(x)
    result[fitted_block(x.shape, starts, np.shape(block), wrap)] = block
    return result


def sort_together(*operands: Any, axis: int = -1, key_count: int = 1) -> Any:
    """All operands, in the lexicographic order of the first `key_count`."""
    keys = []
    for key in operands[:key_count]:
        keys += [key.real, key.imag] if np.iscomplexobj(key) else [key]
    order = np.lexsort(keys[::-1], axis)
    return tuple(np.take_along_axis(operand, order, axis) for operand in operands)


def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> Any:
    """The `k` largest or smallest values and their positions. Of equal ones, the first wins."""
    keys = x
    if x.dtype.kind not in "biu":
        # As integers that order all floats, with -0 below 0 and a NaN beyond its sign's infinity.
        keys = x.view(f"i{x.itemsize}")
        keys = np.where(keys < 0, keys ^ np.iinfo(keys.dtype).max, keys)
    order = np.argsort(~keys if largest else keys, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order.astype(np.int32)
