"""Follows the leading axes through one op, and into and out of a map."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from tensorlift.passes.batching import rules
from tensorlift.passes.batching.folding import fold, surplus_axes
from tensorlift.passes.batching.ranks import rank_after
from tensorlift.passes.batching.sites import Site
from tensorlift.passes.batching.values import (
    Group,
    Many,
    Tensor,
    Value,
    changed,
    lead_of,
    refuse,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import Op

if TYPE_CHECKING:
    from tensorlift.passes.batching.flow import Flow

RANDOM = (ops.dropout, ops.gaussian_noise, ops.noise_like, ops.noise)
"""What draws anew for each example, even where its operand is the same for all."""
_LISTS = (ops.split_equally, ops.split_sizes, ops.split_every, ops.axis_slices, ops.top_k)
_PLAIN = (ops.shape_of, ops.count_elements, ops.is_array, ops.layer_setting, ops.copy_layer)
_JOINS = (ops.concatenate, ops.stack)


class Operations:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    def value(self, node: Op) -> Value:
        flow, definition = self.flow, node.definition
        if definition is ops.for_examples:
            return self.gathered(node)
        if definition is ops.example_of:
            return self.sliced(node)
        take = flow.iterable if definition in _JOINS else flow.value
        values = [take(operand) for operand in node.operands]
        if lead_of(flow.value(entry.value) for entry in node.attributes):
            raise refuse("a size or a setting that differs by example")
        lead = tuple(range(len(flow.levels))) if definition in RANDOM else lead_of(values)
        if node.operands and definition in (*RANDOM, *_JOINS):
            flow.widen(node.operands[0], values[0], lead)
        absent = any(getattr(value, "absent", False) for value in values)
        result = Tensor(lead, rank_after(node, values), absent=absent)
        if definition.axes is Axes.SPATIAL:
            count = surplus_axes(node, values[0], len(lead), per_example=False)
            fold(flow, node, lead, count)
        else:
            seen = info(node).type
            flow.wish(node, lead, [*values, *_result(node, seen, result)], _rewritten)
        if definition in _PLAIN:
            return None
        return Many(result) if definition in (*_LISTS, ops.coordinate_grids) else result

    def sliced(self, node: Op) -> Value:
        flow, (operand,), attributes = self.flow, node.operands, attributes_of(node)
        open_levels = flow.levels
        level = len(open_levels) - 1 - open_levels[::-1].index(attributes["level"])
        flow.levels = open_levels[:level]
        try:
            whole = flow.value(operand)
        finally:
            flow.levels = open_levels
        if attributes["axis"] != 0 and isinstance(whole, Group | Many):
            raise refuse("a map over another axis than the first of several tensors")
        one = changed(whole, lambda x: Tensor((*x.lead, level), x.rank and x.rank - 1))
        if isinstance(operand, ast.Name) and isinstance(one, Tensor) and attributes["axis"] == 0:
            flow.entered.append((flow.frame, operand.id, one))
        self.move(node, whole, source=attributes["axis"], destination=0)
        return one

    def gathered(self, node: Op) -> Value:
        flow, (operand,), attributes = self.flow, node.operands, attributes_of(node)
        level, outer = len(flow.levels), (flow.levels, flow.entered)
        flow.levels, flow.entered = [*flow.levels, attributes["level"]], [*flow.entered]
        try:
            one = flow.value(operand)
            if attributes["axis"] is not None:
                flow.widen(operand, one, (level,))
        finally:
            flow.levels, flow.entered = outer
        if attributes["axis"] not in (0, None) and isinstance(one, Group | Many):
            raise refuse("a map that stacks several results along another axis than the first")

        def stacked(x: Tensor) -> Tensor:
            if level not in x.lead:
                return Tensor(x.lead, x.rank)
            return Tensor(x.lead[:-1], None if x.rank is None else x.rank + 1)

        whole = changed(one, stacked)
        self.move(node, whole, source=0, destination=attributes["axis"] or 0)
        return whole

    def move(self, node: Op, whole: Value, **ends: int) -> None:
        """Replaces the entry or the exit of a map by the move of an axis that it amounts to."""

        def change(site: Site, current: Op) -> Any:
            x = Code(current.operands[0])
            if len({*ends.values()}) == 1:
                return x
            real = site.with_lead(getattr(whole, "lead", ()))
            return ops.move_axis(x, **{name: real.axis(axis) for name, axis in ends.items()})

        self.flow.wish(node, (0,), [whole], change)


def _result(node: Op, seen: Any, result: Tensor) -> list[Tensor]:
    """A broadcast is told the rank of its result, which its shape may hide."""
    return [Tensor((), seen.rank if seen else result.rank)] * (node.definition is ops.broadcast_to)


def _rewritten(site: Site, node: Op) -> Any:
    operands = [Code(operand) for operand in node.operands]
    if node.definition.axes is Axes.ELEMENTWISE:
        operands = [from_node(operand) for operand in node.operands]
    return rules.rule_for(node.definition)(site, *operands, **attributes_of(node))
