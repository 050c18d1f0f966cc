"""Moves masks and positions out of the first of the blocks that share them.

An exporter computes them once, where they are first needed. That block would differ from the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorlift.fallback.nodes import Frame, Graph, Node
from tensorlift.fallback.sketching.graphs import sizes_in, users_in
from tensorlift.pivot.sizes import symbols_in

Scope = tuple[Frame, ...]


def common_scope(scopes: Sequence[Scope]) -> Scope:
    shared = itertools.takewhile(lambda frames: len({*frames}) == 1, zip(*scopes))
    return tuple(frames[0] for frames in shared)


def hoist_shared(graph: Graph) -> None:
    users, (light, constant) = users_in(graph), _light_nodes(graph)
    places = {node: at for at, node in enumerate(graph.nodes)}
    starts: dict[Frame, int] = {}
    for node in (node for node in graph.nodes if node not in light):
        for frame in node.scope:
            starts.setdefault(frame, places[node])
    for node in (node for node in reversed(graph.nodes) if node in light):
        near = [user for user in users[node] if user in places]
        if not near or len(near) < len(users[node]):
            continue
        scopes = [user.scope for user in near if user]
        if node not in constant and len({*scopes}) < 2 and all(user not in light for user in near):
            continue
        scope = common_scope(scopes if node in constant else [node.scope, *scopes])
        if scope != node.scope:
            first = min((user for user in near if user), key=places.__getitem__)
            entered = first.scope[len(scope) :][:1]
            node.scope = scope
            places[node] = min([places[first], *(starts.get(x, places[first]) for x in entered)])
    graph.nodes[:] = _after_operands(sorted(graph.nodes, key=lambda x: (places[x], len(x.scope))))


def _light_nodes(graph: Graph) -> tuple[set[Node], set[Node]]:
    """Those that need no weight and no real-valued input, and those that need no input at all."""
    symbols = {x for node in graph.inputs for size in node.shape for x in symbols_in(size)}
    light = {node for node in graph.inputs if node.dtype != "float32" or node.label}
    constant: set[Node] = set()
    for node in graph.nodes:
        tensors = [x for x in node.operands if x.op != "constant"]
        measured = all(symbols.issuperset(symbols_in(size)) for size in sizes_in(node.args))
        is_plain = node.dtype and node.op not in ("layer", "control", "getitem", "noise")
        if is_plain and measured and light.issuperset(tensors):
            light.add(node)
            constant.update([node] * constant.issuperset(tensors))
    return light, constant


def _after_operands(nodes: list[Node]) -> list[Node]:
    pending, ordered = set(nodes), []

    def place(node: Node) -> None:
        if node in pending:
            pending.remove(node)
            for operand in node.operands:
                place(operand)
            ordered.append(node)

    for node in nodes:
        place(node)
    return ordered
