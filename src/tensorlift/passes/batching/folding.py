"""Gives a layer the one batch axis that it wants, where its input has none or several."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from tensorlift.passes.batching.sites import Site, expanded
from tensorlift.passes.batching.values import Lead, Value, refuse
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, placed
from tensorlift.pivot.nodes import Apply, Configured, Op

if TYPE_CHECKING:
    from tensorlift.passes.batching.flow import Flow

_LAST_AXES = (ops.layer_norm, ops.rms_norm, ops.embedding, ops.call_function)


def surplus_axes(layer: Configured, x: Value, depth: int, *, per_example: bool) -> int:
    """How many leading axes of `x` have to become the layer's batch. It takes 1 as it is."""
    definition, attributes, rank = layer.definition, attributes_of(layer), getattr(x, "rank", None)
    axis = attributes.get("axis")
    if definition in (ops.dense, ops.tied_dense):
        return 0 if depth == 0 and rank == 1 else 1
    if definition in _LAST_AXES or definition.axes is Axes.ELEMENTWISE:
        return 1
    if isinstance(axis, int) and axis < 0:
        return 1
    if definition.axes is Axes.SPATIAL and isinstance(attributes["rank"], int) and rank is not None:
        return depth + rank - attributes["rank"] - 1
    if definition is ops.batch_norm and depth and not per_example:
        raise refuse("a batch norm with statistics for each example")
    return depth + (not per_example)


def fold(flow: Flow, node: Op | Apply | ast.Call, lead: Lead, count: int) -> None:
    """Merges `count` leading axes of each tensor that `node` takes, and parts its result's."""

    def change(site: Site, current: Any) -> Any:
        if count == 1:
            return current
        if site.from_end:
            raise refuse("a layer that gets its input with varying numbers of leading axes")

        def merged(x: ast.expr) -> ast.expr:
            if not is_tensor(x):
                return x
            made = ops.flatten(x, start=0, end=count - 1) if count else expanded(Code(x), (0,))
            info(to_node(made)).is_tensor = True
            return to_node(made)

        call = clone(current)
        info(call).type, info(call).observed = None, []
        given = call.operands if isinstance(call, Op) else call.args
        first = given[0]
        given[:] = map(merged, given)
        for keyword in getattr(call, "keywords", ()):
            keyword.value = merged(keyword.value)
        if not count:
            return ops.squeeze(placed(call, current), axis=0)
        if count > len(lead) + 1:
            raise refuse("a layer whose input has this many leading axes")
        sizes = site.with_lead(lead).sizes(first, may_infer=count == len(lead))
        sizes += (-1,) * (count - len(lead))
        return ops.unflatten(call, axis=0, sizes=sizes)

    flow.wish(node, (0,), [], change)
