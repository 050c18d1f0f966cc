"""Slices, gathers, scatters, segments and orderings."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlift.frameworks.tensorflow.tracing.contents import element, static
from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import arrays, indexing
from tensorlift.graphs.algebra.arrays import Array, apply, arange, as_array, full, where
from tensorlift.graphs.gathering import EVERYTHING
from tensorlift.graphs.values import is_float, number_of
from tensorlift.pivot import ops


def _entries(rank: int, bounds: Any, *masks: int) -> tuple[list[Any], list[int]]:
    """The entries of a strided slice, and the new axes of its result."""
    count, entries, new, produced = bounds[0].shape[0], list[Any](), [], 0
    open_start, open_stop, ellipsis, added, dropped = (
        [bool(mask >> at & 1) for at in range(count)] for mask in masks
    )
    for at in range(count):
        if ellipsis[at]:
            skipped = rank - (count - 1 - sum(added))
            entries += [EVERYTHING] * skipped
            produced += skipped
        elif added[at]:
            new.append(produced)
            produced += 1
        elif dropped[at]:
            entries.append(element(bounds[0], at))
        else:
            parts = [element(bound, at) for bound in bounds]
            parts = [
                None if left else part
                for part, left in zip(parts, (open_start[at], open_stop[at], 0))
            ]
            entries.append(slice(*(static(x) if isinstance(x, Array) else x for x in parts)))
            produced += 1
    return entries, new


@reads("StridedSlice", "StridedSliceGrad", "TensorStridedSliceUpdate")
def read_strided_slice(
    call: Call, x: Array, *operands: Array,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int,
) -> Array:  # fmt: skip
    shape = static(x) if call.name.endswith("Grad") else x.shape
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    entries, new = _entries(len(shape), operands[:3], *masks)
    if call.name == "StridedSlice":
        return indexing.index(x, entries).expand(*new)
    if call.name.endswith("Grad"):
        return indexing.embed(operands[3].squeeze(new), shape, entries)
    selected = indexing.index(x, entries).expand(*new)
    return indexing.update(x, entries, operands[3].broadcast_to(selected.shape).squeeze(new))


@reads("Slice")
def read_slice(call: Call, x: Array, begin: Array, size: Array) -> Any:
    starts, sizes = [element(begin, axis) for axis in range(x.rank)], static(size)
    if not any(isinstance(start, Array) for start in starts):
        stops = [
            None if n in (-1, whole) else at + n for at, n, whole in zip(starts, sizes, x.shape)
        ]
        return indexing.index(x, [*map(slice, starts, stops)])
    if any(n == -1 and isinstance(at, Array) for at, n in zip(starts, sizes)):
        return NotImplemented
    sizes = tuple(whole - at if n == -1 else n for at, n, whole in zip(starts, sizes, x.shape))
    typed = tuple(as_array(start, begin.dtype) for start in starts)
    return apply(ops.dynamic_slice, x, typed, sizes=sizes, wrap=False)


def _rows_of(positions: Array, count: int) -> list[Array]:
    """The entries that pair the first `count` axes of an array with those of `positions`."""
    return [
        arange(size).along(at, positions.rank) for at, size in enumerate(positions.shape[:count])
    ]


@reads("GatherV2", "Gather", "ResourceGather")
def read_gather(
    call: Call, x: Array, positions: Array, along: Any = None, *, batch_dims: int = 0
) -> Array:
    batch = batch_dims + positions.rank if batch_dims < 0 else batch_dims
    axis = batch if along is None else x.axis(static(along))
    if not batch:
        return indexing.take(x, positions, axis)
    if positions.rank == x.rank == batch + 1:
        return indexing.take_along(x, positions, axis)
    found = indexing.index(x.move(axis, batch), [*_rows_of(positions, batch), positions])
    between = range(positions.rank, positions.rank + axis - batch)
    rest = [at for at in range(batch, found.rank) if at not in between]
    return found.transpose([*range(batch), *between, *rest])


@reads("GatherNd", "ResourceGatherNd")
def read_gather_nd(call: Call, x: Array, positions: Array) -> Array:
    return indexing.index(x, indexing.rows(positions, -1))


@reads("ScatterNd")
def read_scatter_nd(call: Call, positions: Array, values: Array, shape: Array) -> Array:
    zeros = full(0, static(shape), values.dtype)
    return indexing.update(zeros, indexing.rows(positions, -1), values, "add")


_COMBINERS = {"Update": "set", "Add": "add", "Sum": "add", "Sub": "subtract", "Prod": "multiply"}
_COMBINERS |= {"Max": "max", "Min": "min"}


@reads(*(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Max", "Min")))
def read_tensor_scatter(call: Call, x: Array, positions: Array, values: Array) -> Array:
    combine = _COMBINERS[call.name.removeprefix("TensorScatter")]
    return indexing.update(x, indexing.rows(positions, -1), values, combine)


@reads(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")))
def read_segments(call: Call, x: Array, ids: Array, count: Array) -> Array:
    """An empty segment holds the dtype's most finite neutral value. Negative ids are dropped."""
    kind, dtype = call.name.removeprefix("UnsortedSegment"), call.op.outputs[0].dtype
    neutral = {"Sum": 0, "Prod": 1, "Max": dtype.min, "Min": dtype.max}[kind]
    start = full(neutral, [static(count), *x.shape[ids.rank :]], x.dtype)
    options = {"combine": _COMBINERS[kind], "mode": "fill", "wrap": False, "unique": False}
    return arrays.stated(ops.update, start.shape, x.dtype, start, (ids,), x, **options)


@reads("SegmentSum", "SegmentMean")
def read_sorted_segments(call: Call, x: Array, ids: Array) -> Any:
    counts = np.bincount(static(ids))
    total = indexing.update(full(0, [len(counts), *x.shape[1:]], x.dtype), [ids], x, "add")
    if call.name == "SegmentSum":
        return total
    divisors = arrays.constant(np.maximum(counts, 1).astype(x.dtype)).along(0, x.rank)
    return total / divisors if is_float(x.dtype) else NotImplemented


@reads("OneHot")
def read_one_hot(
    call: Call, ids: Array, depth: Array, on: Array, off: Array, *, axis: int
) -> Array:
    chosen = indexing.one_hot(
        ids if "32" in ids.dtype else ids.astype("int64"), static(depth), axis
    )
    usual = number_of(on.value) == 1 and number_of(off.value) == 0
    return chosen.astype(on.dtype) if usual else where(chosen, on, off)


@reads("TopKV2")
def read_top_k(call: Call, x: Array, k: Array) -> Any:
    return indexing.top_k(x, static(k), -1)


@reads("InvertPermutation")
def read_inverse_permutation(call: Call, x: Array) -> Array:
    return indexing.argsort(x, 0, descending=False, dtype=x.dtype)


@reads("InTopKV2")
def read_in_top_k(call: Call, scores: Array, labels: Array, k: Array) -> Array:
    """A tie counts for the label, and a score that is not finite against it."""
    own = indexing.take_along(scores, labels.expand(1), 1)
    finite = apply(ops.isfinite, scores).reduce(ops.reduce_all, 1)
    return finite & ((scores > own).astype(k.dtype).sum(1) < k)


@reads("LowerBound", "UpperBound")
def read_search(call: Call, ordered: Array, x: Array) -> Array:
    bounds, x = ordered.expand(1), x.expand(2)
    return (bounds < x if call.name == "LowerBound" else bounds <= x).astype(call.dtype).sum(2)


@reads("ReverseSequence")
def read_reverse_sequence(
    call: Call, x: Array, lengths: Array, *, seq_dim: int, batch_dim: int
) -> Array:
    steps = arange(x.shape[seq_dim], lengths.dtype).along(seq_dim, x.rank)
    ends = lengths.along(batch_dim, x.rank)
    sources = where(steps < ends, ends - 1 - steps, steps)
    return indexing.take_along(x, sources.broadcast_to(x.shape), seq_dim)


@reads("MatrixBandPart")
def read_band(call: Call, x: Array, below: Array, above: Array) -> Array:
    lowest, highest = static(below), static(above)
    return indexing.band(x, None if lowest < 0 else -lowest, None if highest < 0 else highest)


def _offset(k: Array) -> int | None:
    """The one diagonal that is meant."""
    first, *others = np.ravel(static(k)).tolist()
    return first if others in ([], [first]) else None


@reads("MatrixDiagPartV3")
def read_diagonal(call: Call, x: Array, k: Array, padding: Array, *, align: str) -> Any:
    return NotImplemented if (offset := _offset(k)) is None else indexing.diagonal(x, offset)


@reads("MatrixSetDiagV3")
def read_diagonal_update(call: Call, x: Array, values: Array, k: Array, *, align: str) -> Any:
    offset = _offset(k)
    return NotImplemented if offset is None else indexing.with_diagonal(x, values, offset)


@reads("MatrixDiagV3")
def read_diagonal_matrix(call: Call, values: Array, k: Array, *others: Array, align: str) -> Any:
    if (offset := _offset(k)) is None:
        return NotImplemented
    given, length = [*map(static, others[:2])], values.shape[-1]
    least = [length + max(-offset, 0), length + max(offset, 0)]
    sizes = [length + abs(offset)] * 2 if given == [-1, -1] else given
    sizes = [fewest if size == -1 else size for size, fewest in zip(sizes, least)]
    return indexing.with_diagonal(
        others[2].broadcast_to([*values.shape[:-1], *sizes]), values, offset
    )
