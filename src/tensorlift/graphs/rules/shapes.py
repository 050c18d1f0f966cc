"""Broadcasts, reshapes, transposes, slices and the shapes of reductions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlift.graphs.gathering import EVERYTHING
from tensorlift.graphs.graph import LITERAL, Value
from tensorlift.graphs.rules.arithmetic import PROMOTING
from tensorlift.graphs.rules.stages import polishes, simplifies
from tensorlift.graphs.values import broadcast, expanded, filled, make, number_of
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import broadcast as joint_shape
from tensorlift.pivot.ops.inference import positive_axes

REDUCTIONS = (
    ops.reduce_sum,
    ops.reduce_mean,
    ops.reduce_prod,
    ops.reduce_max,
    ops.reduce_min,
    ops.reduce_any,
    ops.reduce_all,
)
_REARRANGING = (ops.reshape, ops.expand_dims, ops.squeeze, ops.transpose, ops.flip, ops.index)
_UNARY = (ops.negative, ops.cast, ops.sqrt, ops.exp, ops.log, ops.invert, ops.stop_gradient)


def axes_of(node: Value) -> tuple[int, ...]:
    """The attribute `axis`, as sorted positions from the front."""
    rank = node.rank if node.op is ops.expand_dims else node.operands[0].rank
    return tuple(sorted(positive_axes(node["axis"], rank)))


def long_axes(node: Value) -> set[int]:
    """The axes of a reduction that have something to reduce."""
    return {axis for axis in axes_of(node) if node.operands[0].shape[axis] != 1}


@simplifies(ops.reshape, ops.expand_dims, ops.squeeze, ops.broadcast_to)
def drop_unchanged_shape(node: Value) -> Value | None:
    (x,) = node.operands
    return x if x.shape == node.shape else None


@simplifies(ops.pad)
def drop_empty_padding(node: Value) -> Value | None:
    unchanged = all(pair == (0, 0) for pair in node["padding"]) and not any(node["interior"])
    return node.operands[0] if unchanged else None


@simplifies(*_REARRANGING)
def rearrange_one_number(node: Value) -> Value | None:
    """An array that repeats one scalar looks the same from every side."""
    x = node.operands[0]
    scalar = x.operands[0] if x.op is ops.broadcast_to else x
    if scalar.type and scalar.rank == 0 and (scalar is not x or x.op is LITERAL):
        return broadcast(scalar, node.shape)
    return None


@simplifies(ops.broadcast_to)
def merge_broadcasts(node: Value) -> Value | None:
    (x,) = node.operands
    inner = x.operands[0] if x.op is ops.broadcast_to else _without_leading_axes(x)
    if inner is not x:
        return make(ops.broadcast_to, inner, shape=node.shape)
    if x.rank and node.shape == (1,) * (node.rank - x.rank) + x.shape:
        return expanded(x, range(node.rank - x.rank))
    return None


def _without_leading_axes(x: Value) -> Value:
    if x.op is not ops.expand_dims or x.operands[0].type is None:
        return x
    axes = axes_of(x)
    leading = sum(axis == position for position, axis in enumerate(axes))
    return expanded(x.operands[0], [axis - leading for axis in axes[leading:]]) if leading else x


@simplifies(*PROMOTING, ops.power, *_UNARY)
def broadcast_implicitly(node: Value) -> Value | None:
    """Leaves broadcasting to the op, and does after it whatever is still needed."""

    def narrow(x: Any) -> Any:
        if type(x) is Value and x.op is ops.broadcast_to and x.operands[0].type:
            return x.operands[0]
        return x

    def shape_from(operands: list[Any]) -> Any:
        return joint_shape(*(x.shape for x in operands if type(x) is Value))

    operands = [*map(narrow, node.operands)]
    if len(operands) > 1:
        for position, x in enumerate(operands):
            if type(x) is Value and (short := _without_leading_axes(x)) is not x:
                trial = [*operands[:position], short, *operands[position + 1 :]]
                operands = trial if shape_from(trial) == shape_from(operands) else operands
    if tuple(operands) == node.operands:
        return None
    return broadcast(make(node.op, *operands, **node.attributes), node.shape)


@simplifies(ops.reshape, ops.expand_dims, ops.squeeze)
def merge_reshapes(node: Value) -> Value | None:
    (x,) = node.operands
    if x.op not in (ops.reshape, ops.expand_dims, ops.squeeze) or x.operands[0].type is None:
        return None
    (source,) = x.operands
    if ops.reshape in (node.op, x.op):
        # Of `x.reshape(...)[:, None]`, a shared or named first half is better left alone.
        shared = x.op is ops.reshape and node.op is not ops.reshape and (x.uses > 1 or x.name)
        return None if shared else make(ops.reshape, source, shape=node.shape)
    return _with_unit_axes(source, node.shape)


@simplifies(ops.reshape)
def reshape_by_unit_axes(node: Value) -> Value | None:
    """A reshape that only adds or only removes axes of size one says so."""
    return _with_unit_axes(node.operands[0], node.shape)


def _with_unit_axes(x: Value, shape: tuple[Any, ...]) -> Value | None:
    short, long = sorted((x.shape, shape), key=len)
    extra, position = [], 0
    for axis, size in enumerate(long):
        if position < len(short) and size == short[position]:
            position += 1
        elif size == 1:
            extra.append(axis)
        else:
            return None
    if position < len(short):
        return None
    if not extra:
        return x
    return make(ops.expand_dims if len(shape) > x.rank else ops.squeeze, x, axis=tuple(extra))


@simplifies(ops.transpose)
def merge_transposes(node: Value) -> Value | None:
    (x,) = node.operands
    perm = tuple(node["perm"])
    if perm == tuple(range(len(perm))):
        return x
    if x.op is not ops.transpose:
        return None
    merged = tuple(x["perm"][axis] for axis in perm)
    # The user's name would pass to the array from before the first transpose, and mislead.
    kept = x.name and merged != tuple(range(len(perm)))
    return None if kept else make(ops.transpose, x.operands[0], perm=merged)


@simplifies(ops.squeeze)
def squeeze_before_transposing(node: Value) -> Value | None:
    """That leaves the transpose nothing to do, or brings it beside another."""
    (x,) = node.operands
    if x.op is not ops.transpose or x.operands[0].type is None:
        return None
    dropped = sorted(x["perm"][axis] for axis in axes_of(node))
    kept = [axis for axis in x["perm"] if axis not in dropped]
    if kept != sorted(kept) and (x.uses > 1 or x.name):
        return None
    squeezed = make(ops.squeeze, x.operands[0], axis=tuple(dropped))
    return make(ops.transpose, squeezed, perm=tuple(map(sorted(kept).index, kept)))


@simplifies(ops.concatenate)
def simplify_concatenation(node: Value) -> Value | None:
    (parts,), axis = node.operands, node["axis"] % node.rank
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(kept) == 1:
        return kept[0]
    if len(kept) < len(parts):
        return make(ops.concatenate, kept, axis=axis)
    if all(part.op is ops.expand_dims and axes_of(part) == (axis,) for part in parts):
        return make(ops.stack, [part.operands[0] for part in parts], axis=axis)
    if all(part.shape == (1,) and _repeats_a_scalar(part) for part in parts):
        return make(ops.stack, [part.operands[0] for part in parts], axis=0)
    return None


def _repeats_a_scalar(node: Value) -> bool:
    source = node.operands[0] if node.op is ops.broadcast_to else None
    return source is not None and source.type is not None and not source.rank


def basic_entries(node: Value) -> list[Any] | None:
    """One integer or slice for each axis, if the index holds nothing else."""
    x, entries = node.operands
    if x.type is None or type(entries) is not tuple:
        return None
    if not all(type(entry) in (int, slice) for entry in entries):
        return None
    return [*entries, *[EVERYTHING] * (x.rank - len(entries))]


@simplifies(ops.index)
def drop_whole_slice(node: Value) -> Value | None:
    entries = basic_entries(node)
    return node.operands[0] if entries == [EVERYTHING] * node.rank else None


@simplifies(ops.lookup)
def index_from_the_end(node: Value) -> Value | None:
    """Along an axis of a free size `n`, position `n - 1` is -1."""
    x, entries = node.operands
    last = [
        type(entry) is Value and entry.op is LITERAL and entry["value"] + 1 == size
        for entry, size in zip(entries, x.shape)
    ]
    if not any(last) or not all(flag or type(entry) is slice for flag, entry in zip(last, entries)):
        return None
    new = tuple(-1 if flag else entry for flag, entry in zip(last, entries))
    return Value(ops.index, (x, new), {}, node.type)


@simplifies(ops.squeeze)
def index_by_integer(node: Value) -> Value | None:
    """`x[2:3].squeeze(0)` is `x[2]`."""
    (x,) = node.operands
    entries = basic_entries(x) if x.op is ops.index else None
    if entries is None:
        return None
    slices = [position for position, entry in enumerate(entries) if type(entry) is slice]
    for axis in axes_of(node):
        entry = entries[slices[axis]]
        if entry.step not in (None, 1) or not isinstance(entry.start, int | None):
            return None
        entries[slices[axis]] = entry.start or 0
    return make(ops.index, x.operands[0], tuple(entries))


@simplifies(*REDUCTIONS)
def reduce_nothing(node: Value) -> Value | None:
    """A reduction over axes of size one only drops them."""
    (x,) = node.operands
    if x.dtype != node.dtype:
        return None
    axes = axes_of(node)
    if all(x.shape[axis] == 1 for axis in axes):
        return x if node["keepdims"] or not axes else make(ops.squeeze, x, axis=axes)
    if node.op is ops.reduce_sum and number_of(x) == 0:
        return filled(0, node.type)
    if node.op in (ops.reduce_max, ops.reduce_min) and 0 in x.shape:
        low, high = (False, True) if x.dtype == "bool" else (-math.inf, math.inf)
        if "int" in x.dtype:
            low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        return filled(low if node.op is ops.reduce_max else high, node.type)
    return None


@simplifies(ops.expand_dims)
def keep_dimensions(node: Value) -> Value | None:
    """Putting reduced axes back is `keepdims`."""
    (x,) = node.operands
    if x.op not in REDUCTIONS or x["keepdims"] or x.uses > 1 or x.operands[0].type is None:
        return None
    (source,) = x.operands
    kept = tuple(1 if axis in axes_of(x) else size for axis, size in enumerate(source.shape))
    if kept != node.shape or x.name:
        return None
    return make(x.op, source, axis=x["axis"], keepdims=True)


@simplifies(ops.squeeze)
def drop_kept_dimensions(node: Value) -> Value | None:
    (x,) = node.operands
    if x.op not in REDUCTIONS or not x["keepdims"] or x.uses > 1 or x.operands[0].type is None:
        return None
    axes = axes_of(node)
    if not set(axes_of(x)) <= set(axes):
        return None
    axis = None if len(axes) == x.rank else axes[0] if len(axes) == 1 else axes
    return make(x.op, x.operands[0], axis=axis, keepdims=False)


@simplifies(ops.expand_dims)
def expand_operands_instead(node: Value) -> Value | None:
    """Moves new axes inside of an op with one tensor, where they may cancel or join a reduction."""
    (x,) = node.operands
    if x.op not in (ops.negative, ops.divide, ops.multiply) or x.uses > 1 or x.name:
        return None
    inner, *others = x.operands
    if inner.op not in (*REDUCTIONS, ops.squeeze, ops.expand_dims) or any(
        other.rank for other in others
    ):
        return None
    return make(x.op, make(ops.expand_dims, inner, **node.attributes), *others)


@simplifies(ops.divide)
def recognize_mean(node: Value) -> Value | None:
    total, count = node.operands
    if total.op is not ops.reduce_sum or total.uses > 1 or count.rank:
        return None
    # A mean of narrower floats would be summed in a wider dtype, and so overflow later.
    if node.dtype not in ("float32", "float64"):
        return None
    (x,) = total.operands
    while count.op is ops.cast:
        count = count.operands[0]
    if x.type is None or count.op is not LITERAL:
        return None
    size = math.prod(x.shape[axis] for axis in axes_of(total))
    return make(ops.reduce_mean, x, **total.attributes) if size == count["value"] != 0 else None


@polishes(ops.expand_dims)
def expand_while_indexing(node: Value) -> Value | None:
    """`x[1:][:, None]` is `x[1:, None]`."""
    (x,) = node.operands
    entries = basic_entries(x) if x.op is ops.index and x.uses == 1 and not x.name else None
    if entries is None or not all(type(entry) is slice for entry in entries):
        return None
    for axis in axes_of(node):
        entries.insert(axis, None)
    return Value(ops.index, (x.operands[0], tuple(entries)), {}, node.type)


@polishes(ops.broadcast_to)
def expand_scalar(node: Value) -> Value | None:
    unit = _repeats_a_scalar(node) and {*node.shape} == {1} and node.operands[0].op is not LITERAL
    return expanded(node.operands[0], range(node.rank)) if unit else None


@polishes(ops.squeeze)
def index_first(node: Value) -> Value | None:
    (x,) = node.operands
    return make(ops.index, x, (0,)) if axes_of(node) == (0,) else None
