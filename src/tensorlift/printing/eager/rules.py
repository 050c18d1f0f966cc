"""The rules that read the same in every library whose arrays index as NumPy's do."""

from __future__ import annotations

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, Helpers, from_node, module, to_node, type_of
from tensorlift.pivot.ops.inference import positive_axes
from tensorlift.printing.eager.dtypes import dtype_in
from tensorlift.printing.operands import bare, items_of, subscript

EVERYTHING = slice(None)

containers = Helpers(Path(__file__).with_name("helpers") / "containers.py")
geometry = Helpers(Path(__file__).with_name("helpers") / "geometry.py")


def as_tuple(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if isinstance(axis, tuple | list) else (axis,)


def shape_argument(shape: Any) -> Any:
    """A shape, or axes, where a single number may stand for them."""
    return shape[0] if isinstance(shape, tuple) and len(shape) == 1 else shape


def sizes_of(x: Code) -> tuple[Any, ...]:
    """The shape of `x`, read at run time where the rounds of a loop differ in it."""
    kind = type_of(x)
    assert kind is not None, "the operands of a function's ops have types"
    return tuple(x.shape[axis] if size is None else size for axis, size in enumerate(kind.shape))


def with_new_axes(x: Code, axis: Any, rank: int) -> Code:
    """`ops.expand_dims` as a subscript."""
    new = positive_axes(as_tuple(axis), rank + len(as_tuple(axis)))
    if min(new) == rank > 1:
        return x[(..., *[None] * len(new))]
    return x[subscript([None if at in new else EVERYTHING for at in range(max(new) + 1)])]


def write_index(x: Code, entries: Code) -> Code:
    if not isinstance(to_node(entries), ast.Tuple):
        return x[entries]
    return x[subscript(without_trailing_slices(items_of(entries)))]


def without_trailing_slices(entries: list[ast.expr]) -> list[ast.expr]:
    """The entries without the `:`s at their end, unless an ellipsis needs those."""
    kept = [*entries]
    if not any(from_node(entry) is ... for entry in kept):
        while len(kept) > 1 and ast.dump(kept[-1]) == "Slice()":
            kept.pop()
    return kept


def entries_of(entries: Code) -> list[ast.expr]:
    """The entries of an index, with each known scalar as a Python number."""
    return [to_node(bare(entry)) for entry in items_of(entries)]


def clipped(
    x: Code, entries: list[ast.expr], wrap: bool, clip: Callable[[Code, Any, Any], Code]
) -> list[ast.expr]:
    """The entries, each held within its axis. With `wrap`, a negative one stays negative."""
    kind, held = type_of(x), []
    for axis, entry in enumerate(entries):
        size: Any = kind.shape[axis] if kind and kind.shape[axis] is not None else x.shape[axis]
        value = from_node(entry)
        if isinstance(value, int) and isinstance(size, int):
            value = min(max(value, -size if wrap else 0), size - 1)
        elif not isinstance(value, slice):
            signed = wrap and not dtype_in(entry).startswith("uint")
            value = clip(Code(entry), -size if signed else 0, size - 1)
        held.append(to_node(value))
    return held


def index_argument(entries: list[ast.expr]) -> Any:
    """The entries where a slice has no syntax of its own."""
    sliced = any(isinstance(entry, ast.Slice) for entry in entries)
    return module("numpy", alias="np").s_[subscript(entries)] if sliced else subscript(entries)


SHARED_RULES: dict[Any, Any] = {ops.index: write_index, ops.leaves: containers.leaves}
