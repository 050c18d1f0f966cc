"""The number of axes of a result that the recorded run does not tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlift.passes.batching.rules import indexed_rank
from tensorlift.passes.batching.values import Group, Many, Tensor, Value, item_of
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.evidence import examples, known
from tensorlift.pivot.nodes import Configured, Op

_SAME_RANK = (ops.split_every, ops.split_equally, ops.split_sizes, ops.top_k, ops.attend)


def rank_after(node: Configured, values: Sequence[Value]) -> int | None:
    """That of the result of an op or a layer, or of each of its results."""
    definition, first = node.definition, values[0] if values else None
    rank = getattr(first, "rank", None)
    if definition in _SAME_RANK or definition.axes is Axes.SPATIAL:
        return rank
    if rank is not None and definition is ops.axis_slices:
        return rank - 1
    if definition is ops.move_axis:
        return rank
    if isinstance(node, Op) and definition is ops.index:
        entries = from_node(node.operands[1])
        listed = entries if isinstance(entries, tuple) else (entries,)
        return None if rank is None else indexed_rank(rank, listed)
    try:
        attributes = {name: _example(value) for name, value in attributes_of(node).items()}
        shape = definition.infer(*map(_shape, values), **attributes)  # type: ignore[misc]
    except (ValueError, TypeError, LookupError, ZeroDivisionError, StopIteration):
        return None
    return len(shape) if isinstance(shape, tuple) else None


def _shape(value: Value) -> Any:
    if isinstance(value, Group | Many):
        return [_shape(item_of(value))]
    return (1,) * value.rank if isinstance(value, Tensor) else ()  # type: ignore[operator]


def _example(value: Any) -> Any:
    if isinstance(value := known(value), tuple | list):
        return tuple(map(_example, value))
    return next(iter(examples(value)), 1) if isinstance(value, Code) else value
