"""Reads and writes at positions that are known only at run time."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.numpy.writing.table import helpers_in, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, unless
from tensorlift.printing.eager.rules import clipped, entries_of, index_argument
from tensorlift.printing.operands import bare, subscript

indexing = helpers_in("indexing")

UFUNCS = {"min": "minimum", "max": "maximum"}


@writes(ops.lookup)
def write_lookup(
    x: Code, entries: Code, *, mode: str, wrap: bool, fill_value: Any, unique: bool
) -> Code:
    if mode == "fill":
        return indexing.get_at(
            x, index_argument(entries_of(entries)), fill_value, wrap=unless(wrap, True)
        )
    return x[subscript(entries_of(entries) if mode == "inside" else _clipped(x, entries, wrap))]


@writes(ops.take_along)
def write_take_along(x: Code, indices: Code, *, axis: int, mode: str, fill_value: Any) -> Any:
    return np.take_along_axis(x, indices, axis) if mode == "inside" else NotImplemented


@writes(ops.apply_at)
def write_apply_at(function: Code, x: Code, entries: Code, *, mode: str, wrap: bool) -> Code:
    index = index_argument(_clipped(x, entries, wrap) if mode == "clip" else entries_of(entries))
    return indexing.apply_at(function, x, index, wrap=unless(wrap or mode == "clip", True))


@writes(ops.update)
def write_update(
    x: Code, entries: Code, values: Code, *, combine: str, mode: str, wrap: bool, unique: bool
) -> Code:
    index = index_argument(_clipped(x, entries, wrap) if mode == "clip" else entries_of(entries))
    wrap = unless(wrap or mode == "clip", True)
    if combine == "set":
        return indexing.set_at(x, index, bare(values), wrap=wrap)
    ufunc = getattr(np, UFUNCS.get(combine, combine))
    return indexing.combine_at(ufunc, x, index, bare(values), wrap=wrap)


@writes(ops.dynamic_slice)
def write_dynamic_slice(x: Code, starts: Code, *, sizes: Any, wrap: bool) -> Code:
    return indexing.dynamic_slice(x, tuple(entries_of(starts)), sizes, wrap=unless(wrap, True))


@writes(ops.dynamic_update_slice)
def write_dynamic_update_slice(x: Code, block: Code, starts: Code, *, wrap: bool) -> Code:
    return indexing.dynamic_update_slice(
        x, block, tuple(entries_of(starts)), wrap=unless(wrap, True)
    )


def _clipped(x: Code, entries: Code, wrap: bool) -> list[ast.expr]:
    return clipped(x, entries_of(entries), wrap, np.clip)
