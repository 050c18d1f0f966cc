"""Decides which nodes get a line of their own. The others are written where they are used."""

from __future__ import annotations

from typing import Any

from tensorlift.graphs.graph import (
    CALL,
    DATA,
    HOST,
    ITEM,
    LITERAL,
    Graph,
    Value,
    bodies_of,
    flatten,
    map_values,
    nested_graphs,
)
from tensorlift.graphs.values import number_of
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Axes

_LONGEST_EXPRESSION = 78
_USUAL_NAME = 9
_NEVER_ALONE = frozenset({ops.wrap_key, ops.native_dtype})
_MANY_ARGUMENTS = frozenset({ops.window_reduce, ops.window_route, ops.window_select})
_CONVOLUTIONS = frozenset(
    {ops.general_convolution, ops.convolution_input_gradient, ops.convolution_kernel_gradient}
)
_OPERATORS = frozenset(
    {
        *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.power, ops.matmul, ops.negative),
        *(ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal),
        *(ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.invert),
    }
)


def bare_numbers(function: Graph) -> None:
    """Turns each literal into a Python number where that cannot change a dtype."""
    for graph in nested_graphs(function):
        for node in graph.nodes:
            if node.op.axes is Axes.ELEMENTWISE:
                node.operands = _beside_arrays(node)
            elif node.op in _FILLS:
                position = _FILLS[node.op]
                node.operands = tuple(
                    _bare(entry) if index == position else _bare_indices(entry)
                    for index, entry in enumerate(node.operands)
                )
            elif node.op is ops.fori_loop:
                node.operands = (*map(_bare, node.operands[:2]), *node.operands[2:])


_FILLS = {
    ops.pad: 1,
    ops.update: 2,
    ops.lookup: None,
    ops.dynamic_slice: None,
    ops.dynamic_update_slice: None,
}


def _bare(value: Any) -> Any:
    if type(value) is not Value or value.op is not LITERAL:
        return value
    number = value["value"]
    # JAX takes a Python integer for an `int32` before it looks at the array beside it.
    return value if type(number) is int and not -(2**31) <= number < 2**31 else number


def _bare_indices(entry: Any) -> Any:
    return map_values(_bare, entry) if type(entry) is tuple else entry


def _beside_arrays(node: Value) -> tuple[Any, ...]:
    first = int(node.op is ops.where)
    peers = node.operands[first:]
    tensors = [peer for peer in peers if type(peer) is Value and peer.type]
    arrays = {peer.dtype for peer in tensors if peer.op is not LITERAL}
    operands = [*node.operands]
    for position, peer in enumerate(peers, first):
        if type(peer) is Value and peer.op is LITERAL:
            if peer.dtype in arrays:
                operands[position] = _bare(peer)
            arrays.add(peer.dtype)
    return tuple(operands)


def choose_lines(graph: Graph, *, everything: bool = False, results: bool = False) -> set[Value]:
    """The nodes of `graph` that are statements. With `results`, its results are among them."""
    lines = {node for node in graph.nodes if everything or _needs_line(node)}
    own = set(graph.nodes)
    for node in graph.nodes:
        for body in bodies_of(node):
            lines.update(value for value in body.captures if value in own)
    lengths: dict[Value, int] = {}

    def length(value: Any) -> int:
        if value in lengths and value not in lines:
            return lengths[value]
        if type(value) is Graph or value.op is LITERAL:
            return 8
        if value.op is ITEM and not value.name:
            return length(value.operands[0]) + len(repr(value["key"])) + 2
        return len(value.name or value.hint or "") or _USUAL_NAME

    def shorten(operands: list[Value], room: int) -> int:
        """Gives the longest operands lines until the rest fits, and returns the length then."""
        total = sum(map(length, operands))
        inlined = [value for value in operands if value in own and value not in lines]
        for value in sorted(inlined, key=length, reverse=True):
            if total <= room or length(value) < 2 * _USUAL_NAME:
                break
            if value.op not in _NEVER_ALONE and number_of(value) is None:
                total -= length(value)
                lines.add(value)
                total += length(value)
        return total

    for node in graph.nodes:
        overhead = _overhead(node)
        lengths[node] = overhead + shorten(flatten(node.operands), _LONGEST_EXPRESSION - overhead)

    returned = result_leaves(graph.results)
    shorten(returned, _LONGEST_EXPRESSION - 2 * len(returned))
    # Each result of a gradient gets a line, so that the comments can say where it comes from.
    if results or any(node.provenance.backward for node in graph.nodes):
        lines.update(
            value for value in returned if value in own and (results or number_of(value) is None)
        )
    return lines


def result_leaves(nest: Any) -> list[Value]:
    """The arrays that a function returns, without the containers that are built around them."""
    found: list[Value] = []
    for value in flatten(nest):
        structure = value.op is HOST and value.type is None and not value.name
        found += result_leaves(value.operands) if structure else [value]
    return found


def _needs_line(node: Value) -> bool:
    if node.uses != 1 or node.effect or node.name or node.op is DATA or bodies_of(node):
        return True
    return node.outputs is not None or node.op in _CONVOLUTIONS


def _overhead(node: Value) -> int:
    """Roughly the characters that a node adds to those of its tensor operands."""
    if node.op in _NEVER_ALONE or node.op is DATA:
        return 0
    if node.op is CALL:
        return len(node["function"].name) + 2 * len(node.operands) + 1
    if node.op is ops.transpose and len(node["perm"]) == 2:
        return 2
    numbers = sum(len(repr(entry)) for entry in node.operands if type(entry) in (int, float))
    if node.op in _OPERATORS:
        return 4 + numbers
    if node.op in _MANY_ARGUMENTS:
        return _LONGEST_EXPRESSION - 2 * _USUAL_NAME
    if node.op in (ops.lookup, ops.update):
        filling = node.op is ops.lookup and node["mode"] == "fill"
        return 9 + 24 * filling + 30 * (not node["wrap"]) + numbers
    if node.op in (HOST, ops.index, ops.expand_dims, ops.key_data):
        return 9
    if node.op is ops.native:
        return len(node["function"]) + 10
    attributes = sum(len(repr(value)) + 5 for value in node.attributes.values() if value)
    return min(len(node.op.name), 7) + 5 + len(node.operands) + numbers + min(attributes, 24)
