"""Slices, gathers, scatters and orderings."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlift.frameworks.torch.runner import to_numpy
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array, arange, as_array, constant, equal, full, where
from tensorlift.graphs.algebra.indexing import on_axis
from tensorlift.graphs.gathering import EVERYTHING

_END = 2**63 - 1
_COMBINERS = {"add": "add", "sum": "add", "multiply": "multiply", "prod": "multiply"}
_COMBINERS |= {"amax": "max", "amin": "min"}


def _slice(dim: int, rank: int, start: Any, end: Any, step: int) -> tuple[Any, ...]:
    return on_axis(dim % rank, slice(start, None if end == _END else end, step))


@reads("slice")
def read_slice(
    call: Call, x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    return indexing.index(x, _slice(dim, x.rank, start, end, step))


@reads("slice_backward")
def read_slice_gradient(call: Call, grad: Array, shape: Any, dim: int, *bounds: Any) -> Array:
    return indexing.embed(grad, shape, _slice(dim, grad.rank, *bounds))


@reads("slice_scatter")
def read_slice_update(
    call: Call,
    x: Array,
    part: Array,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Array:
    return indexing.update(x, _slice(dim, x.rank, start, end, step), part)


@reads("select")
def read_select(call: Call, x: Array, dim: int, position: Any) -> Array:
    return indexing.take(x, position, dim)


@reads("select_backward")
def read_select_gradient(call: Call, grad: Array, shape: Any, dim: int, position: Any) -> Array:
    return indexing.embed(grad, shape, on_axis(dim % len(shape), position))


@reads("select_scatter")
def read_select_update(call: Call, x: Array, part: Array, dim: int, position: Any) -> Array:
    return indexing.update(x, on_axis(x.axis(dim), position), part)


def _matrices_last(x: Array, first: int, second: int) -> list[int]:
    chosen = [x.axis(first), x.axis(second)]
    return [axis for axis in range(x.rank) if axis not in chosen] + chosen


@reads("diagonal", "diagonal_copy")
def read_diagonal(call: Call, x: Array, offset: int = 0, first: int = 0, second: int = 1) -> Array:
    return indexing.diagonal(x.transpose(_matrices_last(x, first, second)), offset)


@reads("diagonal_scatter")
def read_diagonal_update(
    call: Call, x: Array, part: Array, offset: int = 0, first: int = 0, second: int = 1
) -> Array:
    order = _matrices_last(x, first, second)
    updated = indexing.with_diagonal(x.transpose(order), part, offset)
    return updated.transpose(map(order.index, range(x.rank)))


@reads("diag_embed")
def read_diagonal_matrix(
    call: Call, x: Array, offset: int = 0, first: int = -2, second: int = -1
) -> Array:
    return read_diagonal_update(call, full(0, call.shape, x.dtype), x, offset, first, second)


@reads("diagonal_backward")
def read_diagonal_gradient(call: Call, grad: Array, shape: Any, *place: int) -> Array:
    return read_diagonal_matrix(call, grad, *place)


def _windows(size: Any, width: int, step: int) -> Array:
    return step * arange((size - width) // step + 1).expand(1) + arange(width)


@reads("unfold")
def read_unfold(call: Call, x: Array, dim: int, width: int, step: int) -> Array:
    return indexing.take(x, _windows(x.shape[dim], width, step), dim).move(x.axis(dim) + 1, -1)


@reads("unfold_backward")
def read_unfold_gradient(call: Call, grad: Array, shape: Any, dim: int, *window: int) -> Array:
    axis = dim % len(shape)
    entries = on_axis(axis, _windows(shape[axis], *window))
    return indexing.update(full(0, shape, grad.dtype), entries, grad.move(-1, axis + 1), "add")


def _is_mask(entry: Array | None) -> bool:
    return entry is not None and entry.dtype in ("bool", "uint8")


def _entries(call: Call, indices: list[Array | None]) -> list[Any]:
    """The entries of an index whose masks are all constants."""
    entries: list[Any] = []
    for entry, tensor in zip(indices, call.args[1]):
        if _is_mask(entry):
            with internals.unobserved():
                entries += [constant(at.astype("int32")) for at in np.nonzero(to_numpy(tensor))]
        else:
            entries.append(EVERYTHING if entry is None else entry)
    return entries


@reads("index", "_unsafe_index")
def read_index(call: Call, x: Array, indices: list[Array | None]) -> Array:
    return indexing.index(x, _entries(call, indices))


@reads("index_put", "_index_put_impl", "_unsafe_index_put")
def read_index_update(
    call: Call, x: Array, indices: list[Any], values: Array, accumulate: bool = False, *_: Any
) -> Any:
    masks = [entry for entry in indices if _is_mask(entry)]
    if masks and not call.is_known(call.args[1]):
        if sum(entry is not None for entry in indices) > 1 or values.size != 1:
            return NotImplemented
        start = next(axis for axis, entry in enumerate(indices) if entry is not None)
        mask = masks[0].astype("bool").expand(*range(masks[0].rank, x.rank - start))
        value = values.reshape([]).astype(x.dtype)
        return where(mask, x + value if accumulate else value, x)
    return indexing.update(x, _entries(call, indices), values, "add" if accumulate else "set")


@reads("put")
def read_put(call: Call, x: Array, at: Array, values: Array, accumulate: bool = False) -> Array:
    flat, combine = (
        [entry.reshape([-1]) for entry in (x, at, values)],
        "add" if accumulate else "set",
    )
    return indexing.update(flat[0], flat[1:2], flat[2], combine).reshape(x.shape)


@reads("index_select")
def read_index_select(call: Call, x: Array, dim: int, positions: Array) -> Array:
    return indexing.take(x, positions.reshape([-1]), dim) if x.rank else x


@reads("index_add")
def read_index_add(
    call: Call, x: Array, dim: int, positions: Array, values: Array, alpha: Any = 1
) -> Array:
    return indexing.update(x, on_axis(x.axis(dim), positions.reshape([-1])), alpha * values, "add")


@reads("index_copy", "index_fill")
def read_index_set(call: Call, x: Array, dim: int, positions: Array, values: Any) -> Array:
    return indexing.update(x, on_axis(x.axis(dim), positions.reshape([-1])), values)


@reads("embedding")
def read_embedding(call: Call, table: Array, ids: Array, *_: Any) -> Array:
    return indexing.take(table, ids, 0)


@reads("embedding_dense_backward")
def read_embedding_gradient(
    call: Call, grad: Array, ids: Array, count: int, padding_id: int, by_frequency: bool
) -> Array:
    if by_frequency:
        uses = indexing.update(full(0, [count], grad.dtype), [ids], 1, "add")
        grad = grad / indexing.take(uses, ids, 0).expand(-1)
    if padding_id >= 0:
        grad = where(equal(ids, padding_id).expand(-1), 0, grad)
    return indexing.update(full(0, call.shape, grad.dtype), [ids], grad, "add")


@reads("gather")
def read_gather(call: Call, x: Array, dim: int, positions: Array, sparse_grad: bool = False) -> Any:
    if not (x.rank and positions.rank):
        return indexing.take(x.reshape([-1]), positions, 0)
    return indexing.take_along(x, positions, dim)


def _scatter(x: Array, dim: int, positions: Array, values: Any, combine: str) -> Array:
    values = as_array(values, x.dtype)
    if values.rank and values.shape != positions.shape:
        values = indexing.index(values, [slice(size) for size in positions.shape])
    entries = indexing.along_axis(positions, x.axis(dim)) if positions.rank else [positions]
    return indexing.update(x if x.rank else x.expand(0), entries, values, combine).reshape(x.shape)


@reads("scatter", "scatter_add")
def read_scatter(
    call: Call, x: Array, dim: int, positions: Array, values: Any, reduce: str | None = None
) -> Array:
    combine = "add" if "add" in call.name else _COMBINERS[reduce] if reduce else "set"
    return _scatter(x, dim, positions, values, combine)


@reads("scatter_reduce")
def read_scatter_reduction(
    call: Call, x: Array, dim: int, at: Array, values: Array, reduce: str, include_self: bool = True
) -> Any:
    if not include_self:
        # For the extremes, any one of the values will do as a start.
        x = _scatter(x, dim, at, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, values), "set")
    if reduce != "mean":
        return _scatter(x, dim, at, values, _COMBINERS[reduce])
    counts = _scatter(full(int(include_self), x.shape, x.dtype), dim, at, 1, "add")
    total = _scatter(x, dim, at, values, "add")
    return total / where(equal(counts, 0), 1, counts) if "float" in x.dtype else NotImplemented


@reads("sort")
def read_sort(
    call: Call, x: Array, dim: int = -1, descending: bool = False, stable: Any = None
) -> tuple[Array, Array]:
    order = indexing.argsort(x, dim, descending=descending, dtype="int64")
    return indexing.take_along(x, order, dim), order


@reads("topk")
def read_top_k(
    call: Call, x: Array, k: int, dim: int = -1, largest: bool = True, ordered: bool = True
) -> Any:
    return indexing.top_k(x, k, dim, largest=largest) if ordered else NotImplemented


@reads("kthvalue")
def read_kth(call: Call, x: Array, k: int, dim: int = -1, keepdim: bool = False) -> list[Array]:
    parts = [indexing.take(part, k - 1, dim) for part in read_sort(call, x, dim)]
    return [part.reshape(call.shape) for part in parts]


@reads("median")
def read_median(call: Call, x: Array, dim: int | None = None, keepdim: bool = False) -> list[Array]:
    """The lower of two middle values. NaN, which sorts last, wins."""
    x, axis = (x.reshape([-1]), 0) if dim is None else (x, dim)
    middle, last = (read_kth(call, x, k, axis) for k in ((x.shape[axis] + 1) // 2, x.shape[axis]))
    return [where(equal(last[0], last[0]), *pair) for pair in zip(middle, last)]


@reads("searchsorted")
def read_search(
    call: Call, ordered: Array, x: Any, right: bool = False, side: Any = None, **options: Any
) -> Any:
    if options.get("sorter") is not None or not isinstance(x, Array) or x.dtype != ordered.dtype:
        return NotImplemented
    bounds, x = ordered.expand(-2) if ordered.rank > 1 else ordered, x.expand(-1)
    return (~(bounds > x if right or side == "right" else bounds >= x)).astype(call.dtype).sum(-1)


@reads("bucketize")
def read_bucketize(call: Call, x: Any, bounds: Array, **options: Any) -> Any:
    return read_search(call, bounds, x, **options)
