"""Reducing, accumulating and sorting along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_size,
    as_tensor,
    build,
    cast,
    current_builder,
    node,
    nodes,
    scan,
    shape_tensor,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import extremes, is_float, width
from tensorlift.frameworks.onnx.building.operands import may_be_zero
from tensorlift.frameworks.onnx.writing.elementwise import floating
from tensorlift.frameworks.onnx.writing.shapes import move_axes, restore_axes
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import positive_axes, reduced, replaced
from tensorlift.pivot.sizes import Dimension, element_count

_LONGEST_PLAIN_SUM = 4096
_TOP_BIT = 2**63
_HUGE = 1e300
"""Beyond every finite number of a narrower float."""


def _axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return positive_axes(axis, x.ndim) if x.ndim else ()


def _count(x: Tensor, axis: Any) -> Dimension:
    return element_count(tuple(x.shape[at] for at in _axes(x, axis)))


def _reduce(op_type: str, x: Tensor, axis: Any, keepdims: bool, neutral: Any) -> Tensor:
    axes = _axes(x, axis)
    if not axes:
        return x
    shape = reduced(x.shape, axis=axes, keepdims=keepdims)
    if 0 in x.shape:
        return build.full(neutral, shape=shape, dtype=x.dtype)
    if x.dtype == "bool" and may_be_zero(element_count(x.shape)):  # That kernel needs elements.
        return cast(_reduce(op_type, cast(x, "uint8"), axis, keepdims, neutral), "bool")
    stated = None if len(axes) == x.ndim else shape_tensor(axes)
    return node(op_type, x, stated, keepdims=int(keepdims), shape=shape)


def _accumulated(x: Tensor, axis: Any) -> Tensor:
    """`x` in a dtype that can sum it. onnxruntime adds in turn, so errors pile up."""
    count = _count(x, axis)
    is_long = isinstance(count, int) and count > _LONGEST_PLAIN_SUM
    return cast(x, "float64") if is_long and current_builder().strict else x


def _ordered(x: Tensor) -> Tensor:
    """`x` in a dtype with kernels that compare, and in the same order."""
    return cast(x ^ as_tensor(_TOP_BIT, "uint64"), "int64") if x.dtype == "uint64" else x


def _guards_nan(x: Tensor) -> bool:
    return is_float(x.dtype) and current_builder().strict


@writes(ops.reduce_sum)
def write_sum(x: Tensor, *, axis: Any, keepdims: bool) -> Any:
    if is_float(x.dtype):
        return cast(_reduce("ReduceSum", _accumulated(x, axis), axis, keepdims, 0), x.dtype)
    # `ReduceSum` adds integers as doubles and saturates, so they only wrap on the way back.
    if x.dtype == "bool" or width(x.dtype) < 64 or 0 in x.shape or not current_builder().strict:
        total = _reduce("ReduceSum", cast(x, "int64"), axis, keepdims, 0)
        return total if x.dtype == "bool" else cast(total, x.dtype)
    axes = _axes(x, axis)
    for at in axes:
        x = build.cumsum(x, axis=at)[(*[slice(None)] * at, slice(-1, None))]
    return x if keepdims else build.squeeze(x, axis=axes)


@writes(ops.reduce_mean)
def write_mean(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    x, count = floating(x), _count(x, axis)
    if may_be_zero(count) and current_builder().strict:  # The kernel's mean of nothing is zero.
        return write_sum(x, axis=axis, keepdims=keepdims) / count
    return cast(_reduce("ReduceMean", _accumulated(x, axis), axis, keepdims, math.nan), x.dtype)


@writes(ops.variance)
def write_variance(x: Tensor, *, axis: Any, correction: Any, keepdims: bool) -> Any:
    deviations = x - write_mean(x, axis=axis, keepdims=True)
    if correction == 0:
        return write_mean(deviations * deviations, axis=axis, keepdims=keepdims)
    count = _count(x, axis)
    degrees = (
        max(count - correction, 0) if isinstance(count, int) else as_tensor(count) - correction
    )
    return write_sum(deviations * deviations, axis=axis, keepdims=keepdims) / degrees


@writes(ops.reduce_prod)
def write_prod(x: Tensor, *, axis: Any, keepdims: bool) -> Any:
    if is_float(x.dtype) or not current_builder().strict:
        return _reduce("ReduceProd", x, axis, keepdims, 1)
    product = write_fold(build.multiply, (x,), (1,), axis=axis)
    return build.expand_dims(product, axis=_axes(x, axis)) if keepdims else product


def _extreme(op_type: str, side: int, x: Tensor, *, axis: Any, keepdims: bool) -> Any:
    keys = _ordered(x)
    found = _reduce(op_type, keys, axis, keepdims, extremes(keys.dtype)[side])
    if x.dtype == "uint64":
        return cast(found, "uint64") ^ as_tensor(_TOP_BIT, "uint64")
    if not _guards_nan(x):
        return found
    return build.where(write_any(build.isnan(x), axis=axis, keepdims=keepdims), math.nan, found)


def _position(op_type: str, x: Tensor, *, axis: Any, keepdims: bool) -> Any:
    if axis is None:
        found = _position(op_type, build.reshape(x, shape=(-1,)), axis=0, keepdims=False)
        return build.reshape(found, shape=(1,) * x.ndim) if keepdims else found
    (axis,), shape = _axes(x, axis), reduced(x.shape, axis=axis, keepdims=keepdims)
    find = functools.partial(node, axis=axis, keepdims=int(keepdims), shape=shape, dtype="int64")
    if not _guards_nan(x):
        return find(op_type, _ordered(x))
    flags = build.isnan(x)
    has_nan = write_any(flags, axis=axis, keepdims=keepdims)
    return build.where(has_nan, find("ArgMax", flags), find(op_type, x))


@writes(ops.reduce_any)
def write_any(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    return _reduce("ReduceMax", cast(x, "bool"), axis, keepdims, False)


@writes(ops.reduce_all)
def write_all(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    return _reduce("ReduceMin", cast(x, "bool"), axis, keepdims, True)


@writes(ops.logsumexp)
def write_logsumexp(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    return _reduce("ReduceLogSumExp", floating(x), axis, keepdims, -math.inf)


def _normalized(op_type: str, x: Tensor, *, axis: Any) -> Any:
    axes = _axes(x, axis)
    return node(op_type, floating(x), axis=axes[0]) if len(axes) == 1 else NotImplemented


@writes(ops.fold)
def write_fold(function: Any, operands: Sequence[Tensor], initial: Any, *, axis: Any) -> Any:
    axes, length = _axes(operands[0], axis), _count(operands[0], axis)
    kept = reduced(operands[0].shape, axis=axes, keepdims=False) if axes else operands[0].shape
    rows = [build.reshape(move_axes(x, axes), shape=(length, *kept)) for x in operands]
    totals = [build.full(start, shape=kept, dtype=x.dtype) for start, x in zip(initial, operands)]

    def combine(*values: Tensor) -> list[Tensor]:
        results = function(*values)
        results = results if isinstance(results, tuple) else (results,)
        return [build.broadcast_to(result, shape=kept) for result in results]

    totals = scan(combine, totals, rows, length=length, reverse=False)
    return totals[0] if len(totals) == 1 else tuple(totals)


@writes(ops.reduce_bits)
def write_reduce_bits(x: Tensor, *, operator: str, axis: Any) -> Any:
    if x.dtype == "bool" and operator == "xor":
        return cast(write_sum(x, axis=axis, keepdims=False) & 1, "bool")
    combine = getattr(build, f"bitwise_{operator}")
    return write_fold(combine, (x,), (-1 if operator == "and" else 0,), axis=axis)


@writes(ops.cumsum)
def write_cumsum(x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    x = cast(x, "int64") if x.dtype == "bool" else x
    wide = _accumulated(x, axis) if is_float(x.dtype) else x
    total = node("CumSum", wide, as_tensor(axis), reverse=1 if reverse else None, shape=x.shape)
    return cast(total, x.dtype)


def _running(
    combine: Any, neutral: Callable[[str], Any], x: Tensor, *, axis: int, reverse: bool
) -> Tensor:
    (axis,) = _axes(x, axis)
    rows = move_axes(x, [axis])

    def accumulate(total: Tensor, row: Tensor) -> list[Tensor]:
        return [combine(total, row)] * 2

    start = build.full(neutral(x.dtype), shape=rows.shape[1:], dtype=x.dtype)
    _, totals = scan(accumulate, [start], [rows], length=x.shape[axis], reverse=reverse)
    return restore_axes(totals, [axis, *(at for at in range(x.ndim) if at != axis)])


def _gathered(x: Tensor, order: Tensor, axis: int) -> Tensor:
    return node("GatherElements", x, order, axis=axis, shape=order.shape)


def _comparable(key: Tensor) -> list[Tensor]:
    """Keys without NaN, whose place `TopK` leaves open."""
    if not _guards_nan(key):
        return [_ordered(key)]
    if key.dtype == "float64":
        return [build.isnan(key), build.where(build.isnan(key), 0, key)]
    return [build.where(build.isnan(key), math.inf, build.minimum(cast(key, "float64"), _HUGE))]


def sorting_order(keys: Sequence[Tensor], axis: int, *, largest: bool = False) -> Tensor:
    """The positions in the lexicographic order of `keys`. It is stable, and NaN is largest."""
    comparable = [part for key in keys for part in _comparable(key)]
    return _first_positions(comparable, axis, largest, keys[0].shape[axis])


def _first_positions(comparable: Sequence[Tensor], axis: int, largest: bool, count: Any) -> Tensor:
    shape, order = comparable[0].shape, None
    count = as_size(count)
    if 0 in shape or count == 0:
        return build.full(0, shape=replaced(shape, axis, count), dtype="int64")
    for rank, key in reversed([*enumerate(comparable)]):
        size = shape[axis] if rank else count
        types = [(replaced(shape, axis, size), dtype) for dtype in (key.dtype, "int64")]
        key = key if order is None else _gathered(key, order, axis)
        _, found = nodes(
            "TopK", key, shape_tensor([size]), types=types, axis=axis, largest=int(largest)
        )
        order = found if order is None else _gathered(order, found, axis)
    assert order is not None
    return order


@writes(ops.sort_together)
def write_sort_together(*operands: Tensor, axis: int, key_count: int, stable: bool) -> Any:
    order = sorting_order(operands[:key_count], axis)
    return tuple(_gathered(x, order, axis) for x in operands)


@writes(ops.top_k)
def write_top_k(x: Tensor, *, k: Any, axis: int, largest: bool = True) -> Any:
    keys = _comparable(x)
    if _guards_nan(x) and x.dtype != "float64":  # Unlike a sort, this takes -0 for less than 0.
        keys = [keys[0] - cast((x == 0) & (1 / x < 0), "float64") / _HUGE]
    order = _first_positions(keys, axis, largest, k)
    return _gathered(x, order, axis), cast(order, "int32")


@writes(ops.approximate_top_k)
def write_approximate_top_k(
    x: Tensor, *, k: Any, axis: int, largest: bool, aggregate: bool, **_hints: Any
) -> Any:
    return write_top_k(x, k=k, axis=axis, largest=largest) if aggregate else NotImplemented


writes.table.update(
    {
        ops.reduce_max: functools.partial(_extreme, "ReduceMax", 0),
        ops.reduce_min: functools.partial(_extreme, "ReduceMin", 1),
        ops.argmax: functools.partial(_position, "ArgMax"),
        ops.argmin: functools.partial(_position, "ArgMin"),
        ops.softmax: functools.partial(_normalized, "Softmax"),
        ops.log_softmax: functools.partial(_normalized, "LogSoftmax"),
        ops.cumprod: functools.partial(_running, build.multiply, lambda dtype: 1),
        ops.cummax: functools.partial(_running, build.maximum, lambda dtype: extremes(dtype)[0]),
        ops.cummin: functools.partial(_running, build.minimum, lambda dtype: extremes(dtype)[1]),
        ops.cumlogsumexp: functools.partial(_running, build.logaddexp, lambda dtype: -math.inf),
        ops.sort: lambda x, *, axis, stable: _gathered(x, sorting_order([x], axis), axis),
        ops.argsort: lambda x, *, axis, stable, dtype: cast(sorting_order([x], axis), dtype),
    }
)
