"""Drops ops that change nothing, and merges those that only rearrange. Values stay the same."""

from __future__ import annotations

from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import (
    emit,
    is_measured,
    known,
    operands_of,
    rewrites,
    uniform,
)
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.sizes import element_count

WHOLE = slice(None)
_RESHAPES = ("reshape", "flatten", "squeeze", "expand_dims")


@rewrites("broadcast_to", "tile")
def _unchanged(x: Node, *, kind: TensorType, **_attributes: Any) -> Node | None:
    return x if x.shape == kind.shape else None


@rewrites("broadcast_to")
def _broadcast_once(x: Node, *, shape: Any) -> Any:
    return emit.broadcast_to(x.args["x"], shape=shape) if x.op == "broadcast_to" else None


@rewrites("concatenate")
def _joined(parts: list[Node], *, axis: int) -> Any:
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(filled) < len(parts):
        return emit.concatenate(filled, axis=axis)
    if len(parts) > 1 and all(_is_new_axis(part, axis) for part in parts):
        return emit.stack([part.args["x"] for part in parts], axis=axis)
    return parts[0] if len(parts) == 1 else None


def _is_new_axis(x: Node, axis: int) -> bool:
    return x.op == "expand_dims" and x.args["axis"] == axis % len(x.shape)


@rewrites(*_RESHAPES)
def _reshaped_once(x: Node, *, op: str, kind: TensorType, **attributes: Any) -> Any:
    inner = x
    while inner.shape != kind.shape and _keeps_order(inner):
        inner = inner.args["x"]
    if inner.shape == kind.shape:
        return inner
    if op == "reshape" and x.op in _RESHAPES:
        return emit.reshape(x.args["x"], **attributes)
    if op == "expand_dims" and x.op == op:
        new = _axes(attributes["axis"])
        old = [axis for axis in range(len(kind.shape)) if axis not in new]
        axes = sorted([*new, *(old[axis] for axis in _axes(x.args["axis"]))])
        return emit.expand_dims(x.args["x"], axis=tuple(axes))
    return None


def _keeps_order(x: Node) -> bool:
    """Whether `x` has its elements in the order of its operand's."""
    if x.op != "transpose":
        return x.op in _RESHAPES
    moved = [axis for axis, size in zip(x.args["perm"], x.shape) if size != 1]
    return moved == sorted(moved)


@rewrites("reshape")
def _reshaped_before_turning(x: Node, *, shape: Any, kind: TensorType) -> Any:
    """Two reshapes of the last axes are one, if only the first axes are moved between them."""
    if x.op != "transpose" or x.args["x"].op != "reshape":
        return None
    inner, perm = x.args["x"], x.args["perm"]
    count = 1 + max(axis for axis, source in enumerate(perm) if axis != source)
    if kind.shape[:count] != x.shape[:count]:
        return None
    inner = emit.reshape(inner, shape=(*inner.shape[:count], *kind.shape[count:]))
    return emit.transpose(inner, perm=(*perm[:count], *range(count, len(kind.shape))))


def _axes(axis: Any) -> tuple[int, ...]:
    return axis if isinstance(axis, tuple) else (axis,)


@rewrites("reshape")
def _flattened(x: Node, *, shape: Any, kind: TensorType) -> Any:
    if len(x.shape) > 2 and kind.shape == (x.shape[0], element_count(x.shape[1:])):
        return emit.flatten(x, start=1, end=-1)
    return None


@rewrites("transpose")
def _transposed_once(x: Node, *, perm: tuple[int, ...]) -> Any:
    if perm == tuple(range(len(perm))):
        return x
    if x.op == "transpose":
        return emit.transpose(x.args["x"], perm=tuple(x.args["perm"][axis] for axis in perm))
    return None


@rewrites("squeeze")
def _squeezed_again(x: Node, *, axis: Any) -> Any:
    """An axis that is added only to be moved and taken away."""
    if x.op == "transpose" and isinstance(axis, int):
        perm = x.args["perm"]
        if _is_new_axis(x.args["x"], perm[axis]):
            rest = tuple(own - (own > perm[axis]) for own in perm if own != perm[axis])
            return emit.transpose(x.args["x"].args["x"], perm=rest)
    return None


@rewrites("index")
def _indexed(x: Node, entries: tuple[Any, ...], *, kind: TensorType) -> Any:
    if kind.shape == x.shape and all(isinstance(entry, slice) for entry in entries):
        return x
    if entries[-1] == WHOLE and ... not in entries:
        return emit.index(x, entries[:-1])
    spelled = (*[WHOLE] * (len(x.shape) - 1), entries[1]) if entries[0] is ... else entries
    if x.op in ("expand_dims", "stack") and spelled[:-1] == (WHOLE,) * (len(spelled) - 1):
        parts = x.args["parts"] if x.op == "stack" else [x.args["x"]]
        if isinstance(spelled[-1], int) and x.args["axis"] == len(spelled) - 1:
            return parts[spelled[-1]]
    if len(entries) == len(x.shape) > 2 and all(entry == WHOLE for entry in entries[:-1]):
        return emit.index(x, (..., entries[-1]))
    plain = all(isinstance(entry, slice | int) for entry in entries)
    if plain and x.op == "index" and all(isinstance(e, slice) for e in x.args["entries"]):
        pairs = [
            *zip(*([*e, *[WHOLE] * (len(x.shape) - len(e))] for e in (entries, x.args["entries"])))
        ]
        if all(WHOLE in pair for pair in pairs):
            return emit.index(x.args["x"], tuple(b if a == WHOLE else a for a, b in pairs))
    # A step of a sequence, which an exporter has turned to have its steps first.
    if plain and x.op == "transpose" and x.args["perm"] == (1, 0, 2) and len(entries) == 1:
        return emit.index(x.args["x"], (WHOLE, *entries)) if isinstance(entries[0], int) else None
    return None


@rewrites("pick")
def _picked_one(x: Node, indices: Node, *, axis: int) -> Any:
    position = known(indices)
    if position is not None and position.ndim == 0:
        return emit.index(x, (*[WHOLE] * axis, position.item()))
    return None


@rewrites("add", "subtract", "multiply", "divide", "power")
def _neutral(x: Any, y: Any, *, op: str) -> Any:
    neutral = 0 if op in ("add", "subtract") else 1
    if isinstance(x, Node) and not isinstance(y, Node) and y == neutral:
        return x
    return y if op in ("add", "multiply") and not isinstance(x, Node) and x == neutral else None


@rewrites("bitwise_and", "bitwise_or")
def _neutral_flag(x: Node, y: Node, *, op: str, kind: TensorType) -> Any:
    for one, other in ((x, y), (y, x)):
        if uniform(one) is (op == "bitwise_and") and is_measured(kind.shape):  # type: ignore[arg-type]
            return emit.broadcast_to(other, shape=kind.shape)
    return None


@rewrites("invert")
def _inverted(x: Node) -> Any:
    if sides := operands_of(x, "equal"):
        return emit.not_equal(*sides)
    return x.args["x"] if x.op == "invert" else None


@rewrites("cast")
def _cast_once(x: Node, *, dtype: str) -> Any:
    """Every type holds a flag."""
    if x.op == "cast" and x.args["x"].dtype == "bool":
        return emit.cast(x.args["x"], dtype=dtype)
    return None
