"""NumPy's indexing, and reads and writes whose positions may be out of range."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_tensor,
    build,
    cast,
    constant,
    current_builder,
    loop,
    node,
    shape_tensor,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import is_float, is_signed, width
from tensorlift.frameworks.onnx.building.tensors import Operand
from tensorlift.frameworks.onnx.writing.shapes import (
    BEFORE_FIRST,
    broadcast_together,
    move_axes,
    positions,
    restore_axes,
    sizes_of,
)
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import replaced
from tensorlift.pivot.sizes import Dimension, element_count, symbols_in

_AFTER_LAST = 2**63 - 1
_REDUCTIONS = {"set": None, "add": "add", "multiply": "mul", "min": "min", "max": "max"}


def along(x: Operand, axis: int, entry: Any) -> Any:
    """`x`, indexed along one axis."""
    return x[(*[slice(None)] * (axis % x.ndim), entry)]


def _is_whole(entry: Any) -> bool:
    if not isinstance(entry, slice) or any(
        isinstance(b, Tensor) for b in (entry.start, entry.step)
    ):
        return False
    return entry.stop is None and entry.start in (None, 0) and entry.step in (None, 1)


def _spelled_out(x: Tensor, entries: Any) -> tuple[Tensor, list[Any]]:
    """`x` with its new axes, and for each axis a slice or a tensor of positions."""
    plain: list[Any] = []
    for entry in entries if isinstance(entries, tuple) else (entries,):
        if entry is None or entry is ... or isinstance(entry, slice):
            plain.append(entry)
        elif (tensor := as_tensor(entry)).dtype == "bool":
            plain.extend(node("NonZero", tensor, dtype="int64", shape=(tensor.ndim, None)))
        else:
            plain.append(cast(tensor, "int64"))
    skipped = [slice(None)] * (x.ndim - sum(e is not None and e is not ... for e in plain))
    at = next((at for at, entry in enumerate(plain) if entry is ...), len(plain))
    plain[at : at + 1] = skipped
    x = build.expand_dims(x, axis=[axis for axis, entry in enumerate(plain) if entry is None])
    return x, [slice(None) if entry is None else entry for entry in plain]


def _length_at_an_end(size: Dimension, start: Any, end: Any) -> Dimension | None:
    """That of a slice which takes or leaves one end of an axis of an input. None is empty."""
    inputs = current_builder().frames[0].inputs
    sources = (current_builder().sources[symbol][0] for symbol in symbols_in(size))
    if not any(x.value in inputs and size in x.shape for x in sources):
        return None
    if not all(isinstance(bound, int | None) for bound in (start, end)):
        return None
    return {(0, 1): 1, (-1, None): 1, (1, None): size - 1, (0, -1): size - 1}.get((start or 0, end))


def _sliced(x: Tensor, entries: Sequence[Any]) -> Tensor:
    parts = {at: e for at, e in enumerate(entries) if isinstance(e, slice) and not _is_whole(e)}
    if not parts:
        return x
    starts, ends, steps, shape = [], [], [], list[Dimension | None](x.shape)
    for axis, part in parts.items():
        start, end, step = part.start, part.stop, 1 if part.step is None else part.step
        size, shape[axis] = x.shape[axis], None
        if isinstance(size, int) and all(isinstance(n, int | None) for n in (start, end, step)):
            shape[axis] = len(range(size)[part])
        elif isinstance(step, int) and step == 1:
            shape[axis] = _length_at_an_end(size, start, end)
        if shape[axis] == 0:
            start, end, step = 0, 0, 1
        backward = isinstance(step, int) and step < 0
        starts.append(-backward if start is None else start)
        ends.append((BEFORE_FIRST if backward else _AFTER_LAST) if end is None else end)
        steps.append(step)
        if end is None and not backward and isinstance(size, int):
            ends[-1] = size
    is_plain = all(isinstance(step, int) and step == 1 for step in steps)
    bounds = map(shape_tensor, (starts, ends, [*parts]))
    return node("Slice", x, *bounds, None if is_plain else shape_tensor(steps), shape=shape)


def _indexed_axes(entries: Sequence[Any]) -> tuple[list[int], int]:
    """The axes that tensors index, and where NumPy puts the axes of those tensors."""
    axes = [axis for axis, entry in enumerate(entries) if isinstance(entry, Tensor)]
    return axes, axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0


def _gather(x: Tensor, entries: Sequence[Any]) -> Tensor:
    x = _sliced(x, entries)
    axes, place = _indexed_axes(entries)
    arrays = [axis for axis in axes if entries[axis].ndim]
    if len(arrays) > 1:
        stacked = build.stack(broadcast_together(*(entries[axis] for axis in axes)), axis=-1)
        x = move_axes(x, axes)
        found = node("GatherND", x, stacked, shape=(*stacked.shape[:-1], *x.shape[len(axes) :]))
        return move_axes(found, range(stacked.ndim - 1), place)
    for axis in reversed(axes):
        shape = replaced(x.shape, axis, *entries[axis].shape)
        x = node("Gather", x, entries[axis], axis=axis or None, shape=shape)
    if not arrays:
        return x
    first = arrays[0] - axes.index(arrays[0])
    return move_axes(x, range(first, first + entries[arrays[0]].ndim), place)


@writes(ops.index)
def write_index(x: Any, entries: Any) -> Tensor:
    return _gather(*_spelled_out(as_tensor(x), entries))


def _from_start(index: Tensor, size: Dimension) -> Any:
    if index.known is not None and isinstance(size, int):
        return constant(np.where(index.known < 0, index.known + size, index.known))
    return build.where(index < 0, index + size, index)


def _clipped(index: Tensor, low: Dimension, high: Dimension) -> Any:
    if index.known is not None and isinstance(low, int) and isinstance(high, int):
        return constant(np.clip(index.known, low, high))
    return node("Clip", index, as_tensor(low), as_tensor(high))


def _in_range(x: Tensor, entries: Any, mode: str, wrap: bool) -> tuple[list[Any], Tensor | None]:
    """The entries held within their axes, and where they had to be moved, if they can have been."""
    signed = [is_signed(getattr(entry, "dtype", "int64")) for entry in entries]
    _, plain = _spelled_out(x, tuple(entries))
    strays = []
    for axis, entry in enumerate(plain):
        if isinstance(entry, Tensor) and mode != "inside":
            size = x.shape[axis]
            # ONNX counts a negative position from the end itself.
            plain[axis] = held = _clipped(entry, -size if wrap and signed[axis] else 0, size - 1)
            if held.known is None or (held.known != entry.known).any():
                strays.append(held != entry)
    return plain, functools.reduce(build.bitwise_or, strays) if strays else None


@writes(ops.lookup)
def write_lookup(
    x: Tensor, entries: Any, *, mode: str, wrap: bool, fill_value: Any, unique: bool
) -> Any:
    plain, strays = _in_range(x, entries, mode, wrap)
    axes, place = _indexed_axes(plain)
    if empty := [axis for axis in axes if x.shape[axis] == 0]:
        shape = [1 if axis in empty else size for axis, size in enumerate(x.shape)]
        filled = build.full(fill_value or 0, shape=shape, dtype=x.dtype)
        return write_lookup(filled, entries, mode="clip", wrap=wrap, fill_value=None, unique=unique)
    found = _gather(x, plain)
    if mode != "fill" or strays is None:
        return found
    after = found.ndim - place - max(plain[axis].ndim for axis in axes)
    strays = build.expand_dims(strays, axis=[*range(-after, 0)])
    return build.where(strays, as_tensor(fill_value, x.dtype), found)


@writes(ops.take_along)
def write_take_along(x: Tensor, indices: Tensor, *, axis: int, mode: str, fill_value: Any) -> Any:
    if replaced(x.shape, axis) != replaced(indices.shape, axis) or x.shape[axis] == 0:
        return NotImplemented
    indices, size = cast(indices, "int64"), x.shape[axis]
    held = indices if mode == "inside" else _clipped(indices, -size, size - 1)
    found = node("GatherElements", x, held, axis=axis, shape=indices.shape)
    if mode != "fill":
        return found
    return build.where(held == indices, found, as_tensor(fill_value, x.dtype))


def scatter(
    x: Tensor, entries: Sequence[Any], values: Any, combine: str, *, unique: bool = False
) -> Tensor:
    """`x` with `values` combined in. Each axis has a slice, or a tensor that is in range."""
    axes, place = _indexed_axes(entries)
    slices = [at for at, e in enumerate(entries) if isinstance(e, slice) and not _is_whole(e)]
    if not axes and not slices:
        axes, x, entries = [0], build.expand_dims(x, axis=0), [as_tensor(0), *entries]
        return build.squeeze(scatter(x, entries, values, combine), axis=0)
    arrays = broadcast_together(*(entries[axis] for axis in axes)) if axes else []
    lead = arrays[0].shape if arrays else ()
    ranges = {axis: positions(x.shape[axis])[entries[axis]] for axis in slices}
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rest = [ranges[axis].shape[0] if axis in ranges else x.shape[axis] for axis in others]
    values = build.full(values, shape=(*rest[:place], *lead, *rest[place:]), dtype=x.dtype)
    if 0 in values.shape:
        return x
    # `ScatterND` indexes the leading axes, so each slice becomes an axis of positions.
    sliced = [at + len(lead) * (at >= place) for at in map(others.index, slices)]
    values = move_axes(values, [*range(place, place + len(lead)), *sliced])
    grids = [build.expand_dims(array, axis=[*range(-len(slices), 0)]) for array in arrays]
    for after, axis in zip(reversed(range(len(slices))), slices):
        grids.append(build.expand_dims(ranges[axis], axis=[*range(-after, 0)]))
    order = [*axes, *slices, *(axis for axis in others if axis not in slices)]
    moved = build.transpose(x, perm=order)
    if combine != "set" and is_float(x.dtype) and width(x.dtype) < 32:
        moved = cast(moved, "float32")  # The kernel takes these dtypes, but cannot compute in them.
    if combine == "subtract":
        values, combine = -values, "add"
    if x.dtype == "bool":
        combine = {"min": "multiply", "max": "add"}.get(combine, combine)
    grids, values = broadcast_together(*grids), cast(values, moved.dtype)
    if unique or not lead:
        stacked, reduction = build.stack(grids, axis=-1), _REDUCTIONS[combine]
        result = node("ScatterND", moved, stacked, values, reduction=reduction, shape=moved.shape)
    else:
        result = _scatter_in_turn(moved, grids, values, _REDUCTIONS[combine])
    return restore_axes(cast(result, x.dtype), order)


def _scatter_in_turn(x: Tensor, grids: Sequence[Tensor], values: Tensor, reduction: Any) -> Any:
    """For positions that may repeat, at which the threads of `ScatterND` overwrite each other."""
    sizes, rest = x.shape[: len(grids)], x.shape[len(grids) :]
    flat = grids[0]
    for grid, size in zip(grids[1:], sizes[1:]):
        flat = flat * size + _from_start(grid, size)
    shape = (element_count(flat.shape), *rest)
    flat = build.broadcast_to(build.reshape(flat, shape=(shape[0], *[1] * len(rest))), shape=shape)
    rows, values = (
        build.reshape(x, shape=(element_count(sizes), *rest)),
        build.reshape(values, shape=shape),
    )
    result = node("ScatterElements", rows, flat, values, reduction=reduction, shape=rows.shape)
    return build.reshape(result, shape=x.shape)


@writes(ops.update)
def write_update(
    x: Tensor, entries: Any, values: Any, *, combine: str, mode: str, wrap: bool, unique: bool
) -> Any:
    if 0 in x.shape:
        return x
    entries = entries if isinstance(entries, tuple) else (entries,)
    if mode == "inside":
        expanded, plain = _spelled_out(x, entries)
        return build.reshape(
            scatter(expanded, plain, values, combine, unique=unique), shape=x.shape
        )
    plain, strays = _in_range(x, entries, mode, wrap)
    if strays is None or mode == "clip":
        return scatter(x, plain, values, combine, unique=unique and strays is None)
    # What is to be dropped goes to a spare slot at the end of one axis.
    axis = _indexed_axes(plain)[0][0]
    size = x.shape[axis]
    plain[axis] = build.where(strays, size, _from_start(plain[axis], size))
    padding = [(0, int(at == axis)) for at in range(x.ndim)]
    spared = build.pad(x, 0, padding=padding, interior=[0] * x.ndim)
    result = scatter(spared, plain, values, combine, unique=unique)
    bounds = map(shape_tensor, ([0], [-1], [axis]))
    return node("Slice", result, *bounds, shape=x.shape)


@writes(ops.apply_at)
def write_apply_at(function: Any, x: Tensor, entries: Any, *, mode: str, wrap: bool) -> Tensor:
    zeros = build.full(0, shape=x.shape, dtype="int64")
    counts = build.update(zeros, entries, 1, combine="add", mode=mode, wrap=wrap)

    def apply_once(done: Tensor, x: Tensor) -> list[Tensor]:
        return [build.where(counts > done, function(x), x)]

    return loop(apply_once, [x], count=build.reduce_max(counts, axis=None))[0]


def _fitted(x: Tensor, starts: Any, sizes: Sequence[Dimension], wrap: bool) -> dict[int, Tensor]:
    """The start along each axis that the block does not fill, moved as far as it takes to fit."""
    fitted = {}
    for axis, (start, size, length) in enumerate(zip(starts, sizes, x.shape)):
        if size != length:
            wraps = wrap and is_signed(getattr(start, "dtype", "int64"))
            start = as_tensor(start, "int64")
            fitted[axis] = _clipped(
                _from_start(start, length) if wraps else start, 0, length - size
            )
    return fitted


@writes(ops.dynamic_slice)
def write_dynamic_slice(x: Tensor, starts: Any, *, sizes: Any, wrap: bool) -> Tensor:
    fitted = _fitted(x, starts, sizes_of(sizes), wrap)
    if not fitted:
        return x
    first = shape_tensor(
        [start if start.number is None else start.number for start in fitted.values()]
    )
    ends = first + shape_tensor([sizes[axis] for axis in fitted])
    return node("Slice", x, first, ends, shape_tensor([*fitted]), shape=sizes_of(sizes))


@writes(ops.dynamic_update_slice)
def write_dynamic_update_slice(x: Tensor, block: Tensor, starts: Any, *, wrap: bool) -> Tensor:
    fitted = _fitted(x, starts, block.shape, wrap)
    if not fitted:
        return block
    entries: list[Any] = [slice(None)] * x.ndim
    for after, (axis, start) in zip(reversed(range(len(fitted))), fitted.items()):
        entries[axis] = build.expand_dims(
            positions(block.shape[axis]) + start, axis=[*range(-after, 0)]
        )
    axes, place = _indexed_axes(entries)
    return scatter(x, entries, move_axes(block, axes, place), "set", unique=True)
