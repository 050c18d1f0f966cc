"""Whole graphs, with the bodies of their loops and branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlift.fallback.nodes import Graph, Node, map_values, nodes_in
from tensorlift.fallback.sketching.building import builder
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.sizes import Dimension, Size, size_of, symbols_in

Writer = Callable[[Sequence[str]], list[str]]
"""Gives the lines of a `forward`, from the names of the tensors that its bodies share with it."""


@dataclass(eq=False)
class Control:
    """A loop or a branch. It becomes a block, in which each body is a member."""

    kind: str
    bodies: dict[str, Graph]
    write: Writer
    holders: list[Mapping[Dimension, Node]] = field(default_factory=list)
    """For each body, the first tensor that has each free size."""


def add_control(
    control: Control, state: Sequence[Node], results: list[TensorType], given: Sequence[Any]
) -> list[Node]:
    """It is called with its `state`, all that its bodies capture, and what else it is `given`."""
    args = {"control": control, "state": [*state], "captured": captures(control), "given": [*given]}
    made = builder().add("control", args, results[0] if len(results) == 1 else results)
    return made if isinstance(made, list) else [made]


def captures(control: Control, keeps: Callable[[Node], bool] = lambda weight: False) -> list[Node]:
    """What the bodies read from outside. They keep constants, and the weights chosen by `keeps`."""
    found: list[Node] = []
    for body, holders in zip(control.bodies.values(), control.holders):
        own = {*body.inputs, *body.nodes}
        read = [x for x in prune(body, holders) if x not in own and x.op != "constant"]
        found += [x for x in read if not (x.op == "weight" and keeps(x))]
    return [*dict.fromkeys(found)]


def prune(graph: Graph, holders: Mapping[Dimension, Node]) -> list[Node]:
    """Drops what the output needs neither for its values nor for a size. Returns what it needs."""
    needed = dict.fromkeys(nodes_in(graph.output))
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(dict.fromkeys(operands(node)))
            for symbol in (symbol for size in sizes_in(node.args) for symbol in symbols_in(size)):
                needed[holders[size_of(symbol)]] = None
    graph.nodes = [node for node in graph.nodes if node in needed]
    return [*needed]


def operands(node: Node) -> Iterator[Node]:
    """A view is in no graph's list, so what it shows counts as an operand too."""
    for operand in node.operands:
        yield operand
        if operand.op == "view":
            yield from operands(operand)


def sizes_in(value: Any) -> list[Size]:
    found: list[Any] = []
    map_values(found.append, value)
    return [item for item in found if isinstance(item, Size)]


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """`graph` and the bodies in it, each after those inside it."""
    for node in graph.nodes:
        for body in node.args["control"].bodies.values() if node.op == "control" else ():
            yield from graphs_in(body)
    yield graph


def users_in(graph: Graph) -> dict[Node, list[Node | None]]:
    """The nodes that compute with each tensor, in any body. `None` stands for an output."""
    users: dict[Node, list[Node | None]] = defaultdict(list)
    for inner in graphs_in(graph):
        for node in inner.nodes:
            direct = (
                [*nodes_in([node.args["state"], node.args["given"]])]
                if node.op == "control"
                else node.operands
            )
            for operand in direct:
                users[operand].append(node)
                if operand.op == "view":
                    users[operand.args["x"]].append(operand)
        for node in nodes_in(inner.output):
            users[node].append(None)
    return users
