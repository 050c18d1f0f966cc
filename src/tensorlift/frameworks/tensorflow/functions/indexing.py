"""Sorting, and reads and writes at positions that are known only at run time."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import helpers_in, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, builtin, unless
from tensorlift.pivot.definitions import is_op
from tensorlift.printing.eager.composites import (
    array_axes,
    exact_top_k,
    index_entries,
    note_stray_indices,
    note_tie_order,
    only_array_axis,
)
from tensorlift.printing.eager.dtypes import dtype_in, in_dtype, is_constant, is_integer
from tensorlift.printing.eager.lowering import scalar, typed
from tensorlift.printing.eager.rules import (
    clipped,
    index_argument,
    sizes_of,
    without_trailing_slices,
)
from tensorlift.printing.operands import bare, subscript, unless_last

indexing, ordering = helpers_in("indexing"), helpers_in("ordering")

_SCATTERS = {
    "multiply": indexing.scatter_multiply,
    "min": tf.tensor_scatter_nd_min,
    "max": tf.tensor_scatter_nd_max,
}


def _clip(entry: Code, low: Any, high: Any) -> Code:
    if is_constant(entry):
        return builtin("min")(builtin("max")(entry, low), high)
    return typed(tf.clip_by_value(entry, low, high), dtype_in(entry))


def _held(x: Code, entries: Code, clip: bool, wrap: bool) -> list[ast.expr]:
    plain = index_entries(entries)
    return without_trailing_slices(clipped(x, plain, wrap, _clip) if clip else plain)


@writes(ops.lookup)
def write_lookup(
    x: Code, entries: Code, *, mode: str, wrap: bool, fill_value: Any, unique: bool
) -> Code:
    if mode == "loose" and (is_integer(dtype_in(x)) or dtype_in(x) == "bool"):
        mode = "clip"  # They differ only in their gradients.
    plain, index = index_entries(entries), _held(x, entries, mode == "clip", wrap)
    in_range, axis = mode in ("clip", "inside"), only_array_axis(plain)
    if in_range and not array_axes(plain):
        # The entries of one subscript must share a dtype.
        return x[subscript([in_dtype(at, "int32") if dtype_in(at) else at for at in index])]
    if in_range and axis is not None:
        natural = not wrap or is_op(index[axis], ops.argsort, ops.argmax, ops.argmin, ops.arange)
        positions = Code(index[axis]) if natural else Code(index[axis]) % sizes_of(x)[axis]
        return tf.gather(x, positions, axis=unless(axis, 0))
    options = {
        "fill_value": fill_value if mode == "fill" else OMIT,
        "wrap": unless(wrap or mode == "clip", True),
    }
    if axis is not None:
        return indexing.take(x, index[axis], axis=unless(axis, 0), **options)
    return indexing.get_at(x, index_argument(index), **options)


@writes(ops.update)
def write_update(
    x: Code, entries: Code, values: Code, *, combine: str, mode: str, wrap: bool, unique: bool
) -> Code:
    note_stray_indices(mode)
    held = _held(x, entries, mode == "clip", wrap)
    index, wraps = index_argument(held), unless(wrap or mode == "clip", True)
    if combine == "subtract":
        combine, values = "add", ops.negative(scalar(values, dtype_in(x)))
    if combine == "add" and only_array_axis(index_entries(entries)) == 0:
        return indexing.add_rows(x, held[0], bare(values), wrap=wraps)
    if combine in ("set", "add"):
        return getattr(indexing, f"{combine}_at")(x, index, bare(values), wrap=wraps)
    return indexing.scatter_at(_SCATTERS[combine], x, index, bare(values), wrap=wraps)


@writes(ops.apply_at)
def write_apply_at(function: Code, x: Code, entries: Code, *, mode: str, wrap: bool) -> Code:
    index = index_argument(_held(x, entries, mode == "clip", wrap))
    return indexing.apply_at(function, x, index, wrap=unless(wrap or mode == "clip", True))


@writes(ops.dynamic_slice)
def write_dynamic_slice(x: Code, starts: Code, *, sizes: Any, wrap: bool) -> Code:
    at = tuple(index_entries(starts))
    return indexing.dynamic_slice(x, at, sizes, wrap=unless(wrap, True)) if at else x


@writes(ops.dynamic_update_slice)
def write_dynamic_update_slice(x: Code, block: Code, starts: Code, *, wrap: bool) -> Code:
    at = tuple(index_entries(starts))
    return indexing.dynamic_update_slice(x, block, at, wrap=unless(wrap, True)) if at else block


@writes(ops.sort)
def write_sort(x: Code, *, axis: int, stable: bool) -> Code:
    return ordering.sort(x, axis=unless_last(axis, x))


@writes(ops.argsort)
def write_argsort(x: Code, *, axis: int, stable: bool, dtype: str) -> Code:
    note_tie_order(stable)
    return in_dtype(typed(ordering.argsort(x, axis=unless_last(axis, x)), "int32"), dtype)


@writes(ops.sort_together)
def write_sort_together(*operands: Code, axis: int, key_count: int, stable: bool) -> Code:
    note_tie_order(stable or key_count == len(operands))
    axis = unless_last(axis, operands[0])
    return ordering.sort_together(*operands, axis=axis, key_count=unless(key_count, 1))


@writes(ops.top_k)
def write_top_k(x: Code, *, k: Any, axis: int, largest: bool = True) -> Code:
    return ordering.top_k(x, k, axis=unless_last(axis, x), largest=unless(largest, True))


writes.table[ops.approximate_top_k] = exact_top_k(write_top_k)
