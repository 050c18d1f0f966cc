"""Makes one graph of those that a model gives in training and in inference."""

from __future__ import annotations

import itertools
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.nodes import (
    WAY_ON,
    ByMode,
    Frame,
    Graph,
    Node,
    map_values,
    nodes_in,
)


def merge_modes(training: Graph, inference: Graph) -> Graph:
    """The modes may differ in numbers and flags, and in modules that only act in training."""
    skipped = _skip_training_only(training, inference)
    common = [node for node in training.nodes if not training.training_only & {*node.scope}]
    twins = dict(zip([*inference.inputs, *inference.nodes], [*training.inputs, *common]))

    def identity(value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        while value in skipped:
            value = skipped[value]
        return value.args["name"] if value.is_stored else twins.get(value, value)

    for one, other in itertools.zip_longest(common, inference.nodes):
        if one is None or other is None or (one.op, one.scope) != (other.op, other.scope):
            raise (one or other).refusal("training runs other code than inference")
        ours, theirs = (map_values(identity, node.args) for node in (one, other))
        for name in (name for name in ours if ours[name] != theirs.get(name)):
            if not all(isinstance(side.get(name), int | float) for side in (ours, theirs)):
                raise one.refusal("training runs other code than inference")
            if name != "p" or theirs.get("train", True):  # An idle dropout may have any rate.
                one.args[name] = ByMode(ours[name], theirs[name])
    if map_values(identity, training.output) != map_values(identity, inference.output):
        raise UnsupportedError("training returns other values than inference", help=WAY_ON)
    training.limits = [*dict.fromkeys([*training.limits, *inference.limits])]
    training.rewrite(_without_idle_dropout)
    return training


def _skip_training_only(training: Graph, inference: Graph) -> dict[Node, Node]:
    """Finds the calls that inference passes over. Returns the input of each, by its result."""
    known = {frame for node in inference.nodes for frame in node.scope}
    calls: dict[Frame, list[Node]] = {}
    for node in training.nodes:
        if frame := next((frame for frame in node.scope if frame not in known), None):
            calls.setdefault(frame, []).append(node)
    skipped = {}
    for frame, nodes in calls.items():
        inside = set(nodes)
        read = {x for node in nodes for x in node.operands if x not in inside}
        others = (node.args for node in training.nodes if node not in inside)
        results = inside.intersection(nodes_in([*others, training.output]))
        if len(read) == len(results) == 1:
            skipped[results.pop()] = read.pop()
            training.training_only.add(frame)
    return skipped


def _without_idle_dropout(node: Node) -> Node | None:
    return node.args["input"] if node.op.endswith("dropout") and node.args["p"] == 0 else None
