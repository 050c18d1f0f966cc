"""Gathers weights into layers. One that layers cannot hold stays a variable of its own."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorlift.fallback.nodes import Graph, Node
from tensorlift.fallback.sketching.building import Refused, operands_of
from tensorlift.fallback.sketching.fusing import over_root_mean_square
from tensorlift.fallback.sketching.graphs import graphs_in, users_in
from tensorlift.fallback.transcripts import Counterpart

_VIEWS = ("view", "transpose", "reshape", "flatten", "squeeze", "expand_dims")
Users = Mapping[Node, list[Node | None]]


@dataclass(eq=False)
class Held:
    """A layer. Its `weights` are what it holds, each a weight of the source or a view of one."""

    op: str
    attributes: dict[str, Any]
    weights: dict[str, Node] = field(default_factory=dict)

    @property
    def sources(self) -> list[Node]:
        return [chain(node)[-1] for node in self.weights.values()]

    def counterparts(self) -> dict[str, Counterpart]:
        return {
            key: Counterpart(
                chain(node)[-1].args["source"],
                convert=functools.partial(_converted, chain(node)[::-1], self._shape(key)),
            )
            for key, node in self.weights.items()
        }

    def _shape(self, key: str) -> tuple[int, ...]:
        """A scale or a bias loses the axes along which it was broadcast."""
        if self.op == "layer_norm":
            return tuple(np.ravel(self.attributes["shape"]))
        is_vector = key in ("scale", "bias") and "cell" not in self.attributes
        return (-1,) if is_vector else self.weights[key].shape


@dataclass
class _Proposal:
    layer: Held
    inputs: list[Node]
    covered: list[Node]
    """The nodes that it replaces. The last is its result."""


def chain(node: Any) -> list[Node]:
    """`node` and what it is a view of, down to a weight. Empty if it is no view of one."""
    found = [node]
    while isinstance(found[-1], Node) and found[-1].op in _VIEWS:
        found.append(found[-1].args["x"])
    return found if isinstance(found[-1], Node) and found[-1].op == "weight" else []


def gather_layers(graph: Graph) -> None:
    """Turns the last node of each layer into a `layer`, whose `held` says what that is."""
    users = users_in(graph)
    groups: dict[Hashable, list[_Proposal]] = defaultdict(list)
    for number, inner in enumerate(graphs_in(graph)):
        own = {*inner.nodes}
        for node in inner.nodes:
            if proposal := _proposed(node, users, own.__contains__):
                # A layer without weights is shared with none but the other calls of its module.
                place = number if proposal.layer.weights else (number, node.scope)
                groups[place, _signature(proposal.layer)].append(proposal)
    for group in groups.values():
        shared = _shared_weight(group, users)
        if shared and "weights" in group[0].covered[0].args:
            raise Refused(
                f"`{shared.args['source']}` belongs to a `{group[0].layer.op}` layer, "
                "and is used in another way too"
            )
        for proposal in () if shared else group:
            last = proposal.covered[-1]
            parts = {"unpacked": True} if "unpacked" in last.args else {}
            last.become("layer", held=group[0].layer, inputs=proposal.inputs, **parts)


def _shared_weight(group: list[_Proposal], users: Users) -> Node | None:
    """A weight of these calls of one layer that anything else uses."""
    chains = [chain(node) for proposal in group for node in proposal.layer.weights.values()]
    own = {node for proposal in group for node in proposal.covered}.union(*chains)
    return next((way[-1] for way in chains if any({*users[x]} - own for x in way)), None)


def _signature(layer: Held) -> Hashable:
    def steps(node: Node) -> Iterator[Hashable]:
        for step in chain(node):
            yield (
                step if step.op == "weight" else (step.shape, *map(step.args.get, ("perm", "key")))
            )

    weights = tuple((key, *steps(node)) for key, node in layer.weights.items())
    return layer.op, repr(layer.attributes), weights


def _proposed(node: Node, users: Users, is_near: Callable[[Any], bool]) -> _Proposal | None:
    def following(last: Node, op: str, shape: tuple[Any, ...]) -> tuple[Node, Node] | None:
        """The only use of `last`, if it is `op` with a weight that broadcasts like `shape`."""
        user = users[last][0] if len(users[last]) == 1 else None
        others = [x for x in operands_of(user, op) or () if x is not last]
        if user and is_near(user) and others and chain(others[0]) and user.shape == last.shape:
            sizes = others[0].shape
            if (1,) * (len(shape) - len(sizes)) + sizes == (1,) * (len(sizes) - len(shape)) + shape:
                return user, others[0]
        return None

    def with_bias(proposal: _Proposal, shape: tuple[Any, ...], flag: Any) -> _Proposal:
        if found := following(proposal.covered[-1], "add", shape):
            layer = proposal.layer
            grown = Held(layer.op, layer.attributes | flag, layer.weights | {"bias": found[1]})
            return replace(proposal, layer=grown, covered=[*proposal.covered, found[0]])
        return proposal

    args, x = node.args, node.args.get("x")
    if "weights" in args:
        layer = Held(node.op, args["attributes"], args["weights"])
        proposal = _Proposal(layer, [args["x"], *args["state"]], [node])
        if node.op == "conv" and not layer.attributes["bias"]:
            return with_bias(proposal, _per_channel(node), {"bias": True})
        return proposal
    if not isinstance(x, Node):
        return None
    if node.op == "matmul" and chain(y := args["y"]) and len(y.shape) == 2 <= len(x.shape):
        sizes = {"in_features": y.shape[0], "out_features": y.shape[1], "bias": False}
        proposal = _Proposal(Held("dense", sizes, {"kernel": y}), [x], [node])
        return None if chain(x) else with_bias(proposal, y.shape[1:], {"bias": True})
    if node.op == "pick" and chain(x) and len(x.shape) == 2 and args["axis"] == 0:
        sizes = {"count": x.shape[0], "width": x.shape[1], "padding_index": None}
        return _Proposal(Held("embedding", sizes, {"table": x}), [args["indices"]], [node])
    if node.op == "normalize_features":
        axes = len(args["axis"]) if isinstance(args["axis"], tuple) else 1
        if found := following(node, "multiply", shape := x.shape[-axes:]):
            settings = {"axes": axes, "shape": shape if axes > 1 else shape[0], "scale": True}
            settings |= {"epsilon": args["epsilon"], "bias": False}
            layer = Held("layer_norm", settings, {"scale": found[1]})
            return with_bias(_Proposal(layer, [x], [node, found[0]]), shape, {"bias": True})
    if node.op == "normalize_groups" and (found := following(node, "multiply", _per_channel(x))):
        settings = {name: value for name, value in args.items() if name != "x"}
        settings |= {"in_channels": x.shape[1], "affine": "scale"}
        layer = Held("group_norm", settings, {"scale": found[1]})
        return with_bias(_Proposal(layer, [x], [node, found[0]]), _per_channel(x), {"affine": True})
    if node.op in ("divide", "multiply"):
        norm = over_root_mean_square(node.op, *args.values())
        if norm and norm[1] == 1 and (found := following(node, "multiply", node.shape[-1:])):
            layer = Held("rms_norm", {"shape": node.shape[-1], "epsilon": norm[2]})
            layer.weights["scale"] = found[1]
            return _Proposal(layer, [norm[0]], [node, found[0]])
    return None


def _per_channel(x: Node) -> tuple[Any, ...]:
    return (x.shape[1], *[1] * (len(x.shape) - 2))


def _converted(steps: list[Node], shape: tuple[int, ...], value: np.ndarray) -> np.ndarray:
    for step in steps:
        if step.op == "view":
            value = step.args["convert"](value)
        elif step.op == "transpose":
            value = value.transpose(step.args["perm"])
        else:
            value = value.reshape(step.shape)
    return value.reshape(shape)
