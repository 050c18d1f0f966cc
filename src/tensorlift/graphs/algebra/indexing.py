"""Slices, lookups, updates and orderings. Every index is taken to be in range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift.graphs.algebra import arrays
from tensorlift.graphs.algebra.arrays import Array, apply, arange, as_array, full, stated, where
from tensorlift.graphs.gathering import EVERYTHING
from tensorlift.graphs.values import is_float
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.ops.inference import broadcast, replaced
from tensorlift.pivot.sizes import Size

_INSIDE = {"mode": "inside", "wrap": True, "unique": False}


def span(size: Any, entry: slice) -> tuple[Any, Any, int]:
    """The first position, the count and the step of what Python's slice takes of `size`."""
    step = entry.step or 1
    if not any(isinstance(part, Size) for part in (size, entry.start, entry.stop)):
        positions = range(size)[entry]
        return positions.start, len(positions), step
    if step < 0:
        if entry.start is entry.stop is None and step == -1:
            return size - 1, size, step
        raise TypeError("a slice runs backwards over a free size")

    def position(bound: Any, default: Any) -> Any:
        if bound is None or isinstance(bound, Size):
            return default if bound is None else bound
        if isinstance(size, Size) and abs(bound) > 1:
            raise TypeError("a slice may be clipped by a free size")
        return bound + size if bound < 0 else bound

    start, stop = position(entry.start, 0), position(entry.stop, size)
    return start, (stop - start + step - 1) // step, step


def on_axis(axis: int, entry: Any) -> tuple[Any, ...]:
    """The entries that apply `entry` to one axis."""
    return (*[EVERYTHING] * axis, entry)


def _plain(x: Array, entries: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The entries as a person would write them, and the shape of what they select."""
    plain, kept, advanced = [], [], []
    for axis, size in enumerate(x.shape):
        entry = entries[axis] if axis < len(entries) else EVERYTHING
        if isinstance(entry, slice):
            start, count, step = span(size, entry)
            kept.append(count)
            if step > 0:
                stop = (
                    None if span(size, slice(entry.start, None, step))[1] == count else entry.stop
                )
                entry = slice(
                    entry.start if start != 0 else None, stop, None if step == 1 else step
                )
        else:
            entry = as_array(entry, "int32") if isinstance(entry, Size) else entry
            advanced.append(axis)
        plain.append(entry)
    joint = broadcast((), *(entry.shape for entry in plain if isinstance(entry, Array)))
    # NumPy puts the axes of the arrays where those stand if they stand together, else in front.
    front = advanced[0] if advanced and advanced[-1] - advanced[0] == len(advanced) - 1 else 0
    while len(plain) > 1 and plain[-1] == EVERYTHING:
        plain.pop()
    return tuple(plain), (*kept[:front], *joint, *kept[front:])


def index(x: Array, entries: Sequence[Any]) -> Array:
    """`x[entries]`, by integers, slices and arrays of integers."""
    plain, shape = _plain(x, entries)
    if all(entry == EVERYTHING for entry in plain):
        return x
    if any(isinstance(entry, Array) for entry in plain):
        return stated(ops.lookup, shape, x.dtype, x, plain, fill_value=None, **_INSIDE)
    backwards = [axis for axis, entry in enumerate(plain) if (getattr(entry, "step", 0) or 0) < 0]
    if backwards:
        forwards = [*plain]
        for axis in backwards:
            start, count, step = span(x.shape[axis], plain[axis])
            first = x.shape[axis] - 1 - start
            forwards[axis] = slice(first, first - count * step, -step)
        return index(x.flip(backwards), forwards)
    return stated(ops.index, shape, x.dtype, x, plain)


def cut(x: Array, axis: int, start: Any, stop: Any, step: int = 1) -> Array:
    return index(x, on_axis(x.axis(axis), slice(start, stop, step)))


def take(x: Array, positions: Any, axis: int) -> Array:
    return index(x, on_axis(x.axis(axis), positions))


def rows(x: Array, axis: int) -> list[Array]:
    return [take(x, position, axis) for position in range(x.shape[axis])]


def update(x: Array, entries: Sequence[Any], values: Any, combine: str = "set") -> Array:
    """A copy of `x` in which `values` meet `x[entries]`."""
    plain, shape = _plain(x, entries)
    values = as_array(values, x.dtype)
    values = values.squeeze(range(values.rank - len(shape)))
    if all(entry == EVERYTHING for entry in plain) and combine in ("set", "add"):
        return values.broadcast_to(shape) if combine == "set" else x + values
    return stated(ops.update, x.shape, x.dtype, x, plain, values, combine=combine, **_INSIDE)


def embed(values: Array, shape: Sequence[Any], entries: Sequence[Any]) -> Array:
    """Zeros of `shape`, with `values` at these integers and slices: the way back through them."""
    spans = [span(size, x) for size, x in zip(shape, entries) if isinstance(x, slice)]
    if len(spans) < len(entries) or any(step < 0 or count == 0 for _, count, step in spans):
        return update(full(0, shape, values.dtype), entries, values)
    spans += [(0, size, 1) for size in shape[len(spans) :]]
    padding = [
        (start, size - start - (count - 1) * step - 1)
        for size, (start, count, step) in zip(shape, spans)
    ]
    return pad(values, padding, interior=[step - 1 for *_, step in spans])


def pad(x: Array, padding: Sequence[Any], value: Any = 0, interior: Any = None) -> Array:
    """`x` with `value` around it. A negative amount crops."""
    crops = [[min(side, 0) if isinstance(side, int) else 0 for side in pair] for pair in padding]
    x = index(x, [slice(-before or None, after or None) for before, after in crops])
    pairs = tuple((pair[0] - crop[0], pair[1] - crop[1]) for pair, crop in zip(padding, crops))
    gaps = tuple(interior or [0] * x.rank)
    if all(pair == (0, 0) for pair in pairs) and not any(gaps):
        return x
    return apply(ops.pad, x, as_array(value, x.dtype), padding=pairs, interior=gaps)


def _sources(size: int, pair: Sequence[int], mode: str) -> Array:
    positions = np.pad(np.arange(size, dtype="int32"), [max(side, 0) for side in pair], mode)  # type: ignore[call-overload]
    kept = positions[max(-pair[0], 0) : len(positions) + min(pair[1], 0)]
    return arrays.constant(kept).called("sources")


def extend(x: Array, padding: Sequence[Any], mode: str) -> Array:
    """`x` padded with its own elements, in one of NumPy's modes."""
    for axis, pair in enumerate(padding):
        x = take(x, _sources(x.shape[axis], pair, mode), axis) if any(pair) else x
    return x


def extend_gradient(grad: Array, padding: Sequence[Any], mode: str) -> Array:
    for axis, pair in enumerate(padding):
        if any(pair):
            size = grad.shape[axis] - sum(pair)
            zeros = full(0, replaced(grad.shape, axis, size), grad.dtype)
            grad = update(zeros, on_axis(axis, _sources(size, pair, mode)), grad, "add")
    return grad


def along_axis(positions: Array, axis: int) -> list[Array]:
    """The entries that name `positions` along one axis, and their own places along the others."""
    return [
        positions if other == axis else arange(size).along(other, positions.rank)
        for other, size in enumerate(positions.shape)
    ]


def take_along(x: Array, positions: Array, axis: int) -> Array:
    """For each of `positions`, the element that it names along `axis`."""
    axis = x.axis(axis)
    if x.rank == 1:
        return take(x, positions, 0)
    if replaced(x.shape, axis) != replaced(positions.shape, axis):
        return index(x, along_axis(positions, axis))
    attributes = {"axis": axis, "mode": "inside", "fill_value": None}
    return stated(ops.take_along, positions.shape, x.dtype, x, positions, **attributes)


def one_hot(positions: Array, count: Any, axis: int = -1) -> Array:
    """Truth values with a new axis of `count`. A position out of range sets none."""
    classes = arange(count, positions.dtype).along(axis, positions.rank + 1)
    return arrays.equal(positions.expand(axis) if positions.rank else positions, classes)


def offsets(height: Any, width: Any) -> tuple[Array, Array]:
    """The row and the column of each element of a matrix, ready to broadcast."""
    return arange(height).expand(1), arange(width)


def band(x: Array, lowest: int | None, highest: int | None) -> Array:
    """Zeroes all but the diagonals from `lowest` to `highest`, which count upwards."""
    row, column = offsets(*x.shape[-2:])
    tests = [column >= row + lowest] if lowest is not None else []
    tests += [column <= row + highest] if highest is not None else []
    if not tests:
        return x
    kept = tests[0] & tests[1] if tests[1:] else tests[0]
    return x & kept if x.dtype == "bool" else where(kept, x, 0)


def diagonal(x: Array, offset: int = 0) -> Array:
    """A diagonal of the last two axes."""
    entries = _diagonal_entries(x, offset)
    return index(x, entries)


def with_diagonal(x: Array, values: Array, offset: int = 0) -> Array:
    return update(x, _diagonal_entries(x, offset), values)


def _diagonal_entries(x: Array, offset: int) -> list[Any]:
    height, width = x.shape[-2] - max(-offset, 0), x.shape[-1] - max(offset, 0)
    steps = arange(height if height == width else max(min(height, width), 0))
    return [*[EVERYTHING] * (x.rank - 2), steps + max(-offset, 0), steps + max(offset, 0)]


def roll(x: Array, shift: int, axis: int) -> Array:
    size = x.shape[axis]
    kept = size - shift % size if size else 0
    return arrays.concatenate([cut(x, axis, kept, None), cut(x, axis, None, kept)], axis)


def position_of(op: Definition, x: Array, axis: int, dtype: str) -> Array:
    """`ops.argmax` or `ops.argmin`: the first such position along an axis."""
    x = x.astype("int32") if x.dtype == "bool" else x
    return arrays.retyped(apply(op, x, axis=x.axis(axis), keepdims=False), "int64").astype(dtype)


def argsort(x: Array, axis: int, *, descending: bool, dtype: str) -> Array:
    """Equal elements keep their order, and NaN counts as the largest."""
    axis = x.axis(axis)
    if descending:
        order = argsort(x.flip(axis), axis, descending=False, dtype=dtype).flip(axis)
        return as_array(x.shape[axis] - 1, dtype) - order
    return apply(ops.argsort, x, axis=axis, stable=True, dtype=dtype)


def top_k(x: Array, k: int, axis: int, *, largest: bool = True) -> tuple[Array, Array]:
    """The values and their `int32` positions."""
    axis = x.axis(axis)
    if not (largest and (is_float(x.dtype) or x.dtype == "int32")):
        order = cut(argsort(x, axis, descending=largest, dtype="int32"), axis, None, k)
        return take_along(x, order, axis), order
    types = [TensorType(replaced(x.shape, axis, k), dtype) for dtype in (x.dtype, "int32")]
    values, positions = arrays.several(ops.top_k, types, x, k=k, axis=axis)
    return values, positions
