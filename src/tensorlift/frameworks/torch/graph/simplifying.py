"""Removes what tracing adds: ops that change nothing, and long ways to positions and masks.

Libraries build masks from ranges of positions when they are traced. Every rule here holds for all
sizes and values, so a mask that depends on an input is never dropped.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import torch

from tensorlift.fallback.nodes import Graph, Node

_WHOLE = slice(None)
_LAST_INDEX = 2**62
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_FILLS = {"zeros": 0, "ones": 1}
_COPIES = ("contiguous", "clone", "alias", "lift_fresh_copy", "lift_fresh")


@dataclass(frozen=True)
class _Ramp:
    """Integers that are `start` plus their index along `axis`, which counts from the end.

    Without an axis, all of them are `start`.
    """

    start: int
    axis: int | None = None


def simplify(graph: Graph) -> None:
    graph.rewrite(_simplified)


def _simplified(node: Node) -> Node | None:
    _normalise(node)
    if node.dtype in ("bool", "int32", "int64") and (ramp := _inferred(node)) is not None:
        if ramp.axis is None or node.shape[ramp.axis] == 1:
            node.become("full", size=[*node.shape], fill_value=_cast(ramp.start, node.dtype))
        else:
            node.become("ramp", start=ramp.start, axis=ramp.axis)
        return None
    if node.op == "and" and node.dtype == "bool":
        sides = [side for side in node.args.values() if _known(side) != _Ramp(1)]
        if len(sides) == 1 and isinstance(sides[0], Node):
            node.become("expand", self=sides[0], size=[*node.shape])
    if node.op == "scaled_dot_product_attention":
        _simplify_mask(node)
    if node.op == "index":
        _index_by_slices(node)
    if node.op in ("slice", "select", "unsqueeze"):
        _to_subscript(node)
    inner = node.args.get("self")
    if not isinstance(inner, Node):
        return None
    if node.op == "reshape" and inner.op == "reshape" and inner.scope == node.scope:
        inner = node.args["self"] = inner.args["self"]
    return inner if _changes_nothing(node, inner) else None


def _cast(value: int, dtype: str) -> int:
    return bool(value) if dtype == "bool" else int(value)


def _normalise(node: Node) -> None:
    """Gives ops that do the same one name."""
    inner = node.args.get("self")
    kind = node.op.removeprefix("new_").removesuffix("_like")
    if node.op in ("view", "unsafe_view", "view_as", "reshape_as", "unflatten"):
        node.become("reshape", self=inner, shape=node.args.get("size", [*node.shape]))
    elif node.op == "expand_as":
        node.become("expand", self=inner, size=[*node.shape])
    elif node.op in ("to", "to_copy", "type_as"):
        node.become("to", self=inner)
    elif kind in _FILLS or kind == "full":
        node.become(
            "full", size=[*node.shape], fill_value=node.args.get("fill_value", _FILLS.get(kind))
        )
    elif node.op == "scalar_tensor":
        node.become("full", size=[], fill_value=node.args["s"])


def _changes_nothing(node: Node, inner: Node) -> bool:
    if (node.shape, node.dtype) != (inner.shape, inner.dtype):
        return False
    if node.op == "subscript":
        # A slice that stops at the end only for the sizes that the graph allows is whole, too.
        return all(isinstance(entry, slice) for entry in node.args["key"])
    if node.op in ("mul", "div"):
        return bool(node.args["other"] == 1) and node.args.get("rounding_mode") is None
    return node.op in (*_COPIES, "reshape", "expand", "to")


def _known(value: Any) -> _Ramp | None:
    if isinstance(value, int):
        return _Ramp(value)
    if not isinstance(value, Node) or value.dtype not in ("bool", "int32", "int64"):
        return None
    if value.op == "full" and isinstance(value.args["fill_value"], int):
        return _Ramp(value.args["fill_value"])
    if value.op == "ramp":
        return _Ramp(**value.args)
    if value.op == "constant" and (values := value.args["value"].long()).numel():
        start = int(values.flatten()[0])
        if bool((values == start).all()):
            return _Ramp(start)
        for axis in range(-values.ndim, 0):
            steps = torch.arange(values.shape[axis]).reshape(-1, *[1] * (-axis - 1))
            if value.dtype != "bool" and bool((values == start + steps).all()):
                return _Ramp(start, axis)
    return None


def _inferred(node: Node) -> _Ramp | None:
    """The values of `node`, where those of its operands tell them."""
    args, inner = node.args, node.args.get("self")
    if node.op == "arange":
        start = args.get("start", 0)
        return _Ramp(start, -1) if type(start) is int and args.get("step", 1) == 1 else None
    known, other = _known(inner), _known(args.get("other"))
    if known is None or not isinstance(inner, Node):
        return None
    rank, plain = len(node.shape), node.dtype == inner.dtype == "int64"
    if node.op in ("add", "sub") and other and other.axis is None and args["alpha"] == 1:
        moved = _Ramp(getattr(operator, node.op)(known.start, other.start), known.axis)
        return moved if plain and node.shape == inner.shape else None
    if known.axis is None:
        if node.op in _COMPARISONS and other and other.axis is None:
            return _Ramp(getattr(operator, node.op)(known.start, other.start))
        moves = ("unsqueeze", "expand", "slice", "select", "index", "gather", "reshape", "to")
        return known if node.op in moves or (node.op == "cumsum" and not known.start) else None
    if node.op == "ge" and other and other.axis is None and known.start >= other.start:
        return _Ramp(1)
    if node.op == "unsqueeze":
        return _Ramp(known.start, known.axis - (args["dim"] % rank - rank >= known.axis))
    if node.op == "expand" and node.shape[known.axis] == inner.shape[known.axis]:
        return known
    if node.op == "slice" and args["step"] == 1:
        start = args["start"] or 0
        if args["dim"] % rank - rank != known.axis:
            return known
        return _Ramp(known.start + start, known.axis) if type(start) is int and start >= 0 else None
    if node.op == "diff" and args["dim"] % rank - rank == known.axis and args["n"] == 1:
        before = args["prepend"]
        continues = _known(before) == _Ramp(known.start - 1) and before.shape[known.axis] == 1
        return _Ramp(1) if args["append"] is None and (before is None or continues) else None
    if node.op == "index" and len(args["indices"]) == len(inner.shape) and all(args["indices"]):
        index = args["indices"][known.axis]
        picked = _known(index)
        if picked and picked.axis and index.shape[picked.axis] == node.shape[picked.axis]:
            return _Ramp(known.start + picked.start, picked.axis) if picked.start >= 0 else None
    return None


def _index_by_slices(node: Node) -> None:
    """`x[rows, columns]`, where each counts up along an axis of its own, only adds axes."""
    inner, indices = node.args["self"], node.args["indices"]
    ramps = [_known(index) for index in indices]
    axes = [ramp.axis for ramp in ramps if ramp and ramp.axis and ramp.start == 0]
    if len(axes) != len(inner.shape) or axes != sorted(set(axes)):
        return
    key: list[Any] = []
    for axis in range(-len(node.shape), 0):
        size = node.shape[axis]
        if axis in axes and indices[axes.index(axis)].shape[axis] == size:
            key.append(_WHOLE if inner.shape[axes.index(axis)] == size else slice(None, size))
        elif axis not in axes and size == 1:
            key.append(None)
        else:
            return
    node.become("subscript", self=inner, key=tuple(key))


def _to_subscript(node: Node) -> None:
    args, inner = node.args, node.args["self"]
    if node.op == "unsqueeze":
        key: list[Any] = []
        # Without an integer in it, a key has one entry for each leading axis of its result.
        earlier = inner.args["key"] if inner.op == "subscript" and inner.scope == node.scope else ()
        if earlier and all(entry is None or isinstance(entry, slice) for entry in earlier):
            key, inner = [*earlier], inner.args["self"]
        axis = args["dim"] % len(node.shape)
        key += [_WHOLE] * (axis - len(key))
        key.insert(axis, None)
    else:
        entry = args.get("index")
        if node.op == "slice":
            stop = None if type(args["end"]) is int and args["end"] > _LAST_INDEX else args["end"]
            entry = slice(args["start"] or None, stop, None if args["step"] == 1 else args["step"])
        key = [*[_WHOLE] * (args["dim"] % len(inner.shape)), entry]
    node.become("subscript", self=inner, key=tuple(key))


def _simplify_mask(node: Node) -> None:
    mask = node.args["attn_mask"]
    while mask is not None and mask.op == "expand":  # Attention broadcasts by itself.
        mask = mask.args["self"]
    lengths = (node.args["query"].shape[-2], node.args["key"].shape[-2])
    if mask is None or mask.dtype != "bool":
        return
    if _known(mask) == _Ramp(1):
        mask = None
    elif mask.op in ("le", "ge") and mask.shape[-2:] == lengths and not node.args["is_causal"]:
        sides = [_known(mask.args[side]) for side in ("self", "other")]
        if sides[:: 1 if mask.op == "le" else -1] == [_Ramp(0, -1), _Ramp(0, -2)]:
            mask, node.args["is_causal"] = None, True
    if mask is None or len(mask.shape) >= 2:
        node.args["attn_mask"] = mask
