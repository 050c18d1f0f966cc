"""Sorting, and reads and writes at positions that are known only at run time."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.torch.functions.table import helpers_in, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, builtin, unless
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
from tensorlift.printing.eager.rules import clipped, index_argument, without_trailing_slices
from tensorlift.printing.operands import bare, subscript, unless_last

indexing = helpers_in("indexing")

_REDUCERS = {"multiply": "prod", "min": "amin", "max": "amax"}


def _clip(entry: Code, low: Any, high: Any) -> Code:
    if is_constant(entry):
        return builtin("min")(builtin("max")(entry, low), high)
    return entry.clamp(low, high)


def _held(x: Code, entries: Code, clip: bool, wrap: bool) -> list[ast.expr]:
    plain = index_entries(entries)
    return without_trailing_slices(clipped(x, plain, wrap, _clip) if clip else plain)


def _indexes_as_numpy(entries: list[ast.expr]) -> bool:
    """PyTorch applies scalars first, which moves the arrays' axes if a slice lies between."""
    advanced = [axis for axis, entry in enumerate(entries) if not isinstance(entry, ast.Slice)]
    arrays = array_axes(entries)
    return not arrays or arrays == advanced or advanced[-1] - advanced[0] < len(advanced)


@writes(ops.lookup)
def write_lookup(
    x: Code, entries: Code, *, mode: str, wrap: bool, fill_value: Any, unique: bool
) -> Code:
    if mode == "loose" and (is_integer(dtype_in(x)) or dtype_in(x) == "bool"):
        mode = "clip"  # They differ only in their gradients.
    plain, index = index_entries(entries), _held(x, entries, mode == "clip", wrap)
    if mode in ("clip", "inside") and _indexes_as_numpy(plain):
        return x[subscript(index)]
    options = {
        "fill_value": fill_value if mode == "fill" else OMIT,
        "wrap": unless(wrap or mode == "clip", True),
    }
    if (axis := only_array_axis(plain)) is not None:
        return indexing.take(x, index[axis], dim=unless(axis, 0), **options)
    return indexing.get_at(x, index_argument(index), **options)


@writes(ops.take_along)
def write_take_along(x: Code, indices: Code, *, axis: int, mode: str, fill_value: Any) -> Any:
    if mode != "fill":
        return NotImplemented
    return indexing.take_along(x, in_dtype(indices, "int64"), axis, fill_value)


@writes(ops.update)
def write_update(
    x: Code, entries: Code, values: Code, *, combine: str, mode: str, wrap: bool, unique: bool
) -> Code:
    note_stray_indices(mode)
    held = _held(x, entries, mode == "clip", wrap)
    index, axis = index_argument(held), only_array_axis(index_entries(entries))
    if combine == "subtract":
        combine, values = "add", ops.negative(scalar(values, dtype_in(x)))
    one_part = mode in ("clip", "inside") and not array_axes(index_entries(entries))
    if one_part and combine in ("set", "add"):
        return getattr(indexing, f"{combine}_part")(x, index, bare(values))
    wraps = unless(wrap or mode == "clip", True)
    if combine == "add" and axis is not None:
        return indexing.add_slices(x, held[axis], bare(values), dim=unless(axis, 0), wrap=wraps)
    if combine in ("set", "add"):
        return getattr(indexing, f"{combine}_at")(x, index, bare(values), wrap=wraps)
    return indexing.reduce_at(x, index, bare(values), _REDUCERS[combine], wrap=wraps)


@writes(ops.apply_at)
def write_apply_at(function: Code, x: Code, entries: Code, *, mode: str, wrap: bool) -> Code:
    index = index_argument(_held(x, entries, mode == "clip", wrap))
    return indexing.apply_at(function, x, index, wrap=unless(wrap or mode == "clip", True))


@writes(ops.dynamic_slice)
def write_dynamic_slice(x: Code, starts: Code, *, sizes: Any, wrap: bool) -> Code:
    return indexing.dynamic_slice(x, tuple(index_entries(starts)), sizes, wrap=unless(wrap, True))


@writes(ops.dynamic_update_slice)
def write_dynamic_update_slice(x: Code, block: Code, starts: Code, *, wrap: bool) -> Code:
    return indexing.dynamic_update_slice(
        x, block, tuple(index_entries(starts)), wrap=unless(wrap, True)
    )


@writes(ops.sort)
def write_sort(x: Code, *, axis: int, stable: bool) -> Code:
    return x.sort(dim=unless_last(axis, x), stable=True).values


@writes(ops.argsort)
def write_argsort(x: Code, *, axis: int, stable: bool, dtype: str) -> Code:
    note_tie_order(stable)
    return in_dtype(typed(x.argsort(dim=unless_last(axis, x), stable=True), "int64"), dtype)


@writes(ops.sort_together)
def write_sort_together(*operands: Code, axis: int, key_count: int, stable: bool) -> Code:
    note_tie_order(stable or key_count == len(operands))
    dim = unless_last(axis, operands[0])
    return indexing.sort_together(*operands, dim=dim, key_count=unless(key_count, 1))


@writes(ops.top_k)
def write_top_k(x: Code, *, k: Any, axis: int, largest: bool = True) -> Code:
    return indexing.top_k(x, k, dim=unless_last(axis, x), largest=unless(largest, True))


writes.table[ops.approximate_top_k] = exact_top_k(write_top_k)
