"""Finds blocks in a graph whose names tell none: runs of nodes that repeat, one after another."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tensorlift.fallback.nodes import Frame, Graph, Node, nodes_in
from tensorlift.fallback.sketching.graphs import users_in
from tensorlift.fallback.sketching.layering import Held

_LEAST_NODES = 3
_LONGEST_BLOCK = 200


def frame_repeats(graph: Graph, paths: dict[Held, str]) -> dict[Held, str]:
    """Gives each repeat a frame. Returns the `paths` of the layers that are left outside."""
    nodes, users = graph.nodes, users_in(graph)
    places = {node: at for at, node in enumerate(nodes)}
    last_use = [max(places.get(user, len(nodes)) for user in users[x] or [x]) for x in nodes]  # type: ignore[arg-type]
    stores = [node.args["held"] for node in nodes if node.op == "layer"]
    stores += [x for node in nodes for x in node.operands if x.op == "weight"]
    if len({*stores}) < len(stores):
        return paths

    def form(start: int, length: int) -> Hashable:
        """What the run does, if all that comes out of it is its last result."""
        run = nodes[start : start + length]
        if len(run) < length or max(last_use[start : start + length - 1]) >= start + length:
            return None
        return tuple(_outline(node, places, start) for node in run)

    start, lists = 0, 0
    while start < len(nodes):
        count, length = max(
            (
                (_repeats(form, nodes, start, length), length)
                for length in range(
                    _LEAST_NODES, min((len(nodes) - start) // 2, _LONGEST_BLOCK) + 1
                )
            ),
            key=lambda found: (found[0] * found[1] * (found[0] > 1), found[0]),
            default=(1, 1),
        )
        if count < 2:
            start += 1
            continue
        lists += 1
        name = "blocks" if lists == 1 else f"blocks_{lists}"
        for at, node in enumerate(nodes[start : start + count * length]):
            node.scope = (Frame(f"{name}.{at // length}", "Block", ""),)
            paths.pop(node.args.get("held"), None)  # type: ignore[arg-type]
        start += count * length
    return paths


def _repeats(form: object, nodes: Sequence[Node], start: int, length: int) -> int:
    assert callable(form)
    if nodes[start].op != nodes[start + length].op or (first := form(start, length)) is None:
        return 1
    if not any(node.op == "layer" for node in nodes[start : start + length]):
        return 1
    count = 1
    while form(start + count * length, length) == first:
        count += 1
    return count


def _outline(node: Node, places: dict[Node, int], start: int) -> Hashable:
    """The op, and where each operand comes from. The block's input is any tensor from before."""
    op = node.args["held"].op if node.op == "layer" else node.op
    wiring = (max(places.get(x, -1) - start, -1) for x in nodes_in(node.args))
    return op, len(node.shape), *wiring
