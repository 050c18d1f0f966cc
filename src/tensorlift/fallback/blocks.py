"""Cuts a graph into one block for each module: its members, and its `forward`."""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlift.fallback import templates
from tensorlift.fallback.bodies import BodyWriter, Step, Syntax
from tensorlift.fallback.nodes import Frame, Graph, Layer, Node, nodes_in
from tensorlift.fallback.spelling import ATOM, LOOSE, Operand, Spelled


@dataclass(eq=False)
class Block:
    """One module that is not one of the framework's own layers."""

    path: str
    kind: str
    members: dict[str, Member] = field(default_factory=dict)
    forward: list[str] = field(default_factory=list)
    construction: str = ""
    """The call that makes it, once its class is written."""
    reserved: frozenset[str] = frozenset()


@dataclass
class Series:
    """Members that were numbered. A chain is only ever called as a whole."""

    items: list[Block | Layer]
    is_chain: bool = False


Member = Block | Layer | Series | Node


class Cutter:
    def __init__(self, graph: Graph, chains: set[str], syntax: Syntax) -> None:
        self._syntax = syntax
        self._graph = graph
        self._chains = chains
        self._users: dict[Node, set[Node | None]] = defaultdict(set)
        for node in graph.nodes:
            for operand in node.operands:
                self._users[operand].add(node)
        for node in nodes_in(graph.output):
            self._users[node].add(None)

    def root(self, kind: str) -> Block:
        graph = self._graph
        return self._block(Frame("", kind, ""), 0, graph.nodes, graph.inputs, graph.output)

    def inner(self, frame: Frame) -> Block:
        """The graph as a block that another calls. Its nodes are in no frames."""
        return self._block(frame, 1, self._graph.nodes, self._graph.inputs, self._graph.output)

    def _block(
        self, frame: Frame, depth: int, nodes: Sequence[Node], inputs: list[Node], output: Any
    ) -> Block:
        steps: list[Step] = []
        calls: dict[Step, Block | Layer] = {}
        for inner, group in itertools.groupby(nodes, key=lambda node: node.scope[depth:][:1]):
            if inner:
                step, block = self._call(inner[0], depth + 1, [*group])
                steps.append(step)
                calls[step] = block
                continue
            for node in group:
                spelling = functools.partial(self._syntax.spell, node)
                steps.append(Step([node], node.operands, spelling, True))
                if node.op == "layer":
                    calls[steps[-1]] = node.args["layer"]
        block = Block(frame.path, frame.kind.rpartition(".")[2], reserved=self._syntax.attributes)
        places = _place_members(block, calls)
        counts = Counter(member.path for member in calls.values())
        for step, member in calls.items():
            step.spell = functools.partial(_application, places[member.path], step.inputs)
            # The calls of one layer update its statistics in turn.
            step.is_op, step.movable = False, counts[member.path] == 1
        for name, series in block.members.items():
            if isinstance(series, Series):
                steps = self._rolled(steps, calls, name, series, output)
        stored = functools.partial(_stored_text, block, places)
        steps = _unpacked(steps)
        block.forward = BodyWriter(
            inputs, steps, output, stored, self._syntax, is_root=not depth
        ).write()
        if frame in self._graph.training_only:
            name = block.forward[0].removeprefix("def forward(self, ").removesuffix("):")
            block.forward[1:1] = ["    if not self.training:", f"        return {name}"]
        return block

    def _call(self, frame: Frame, depth: int, nodes: list[Node]) -> tuple[Step, Block]:
        inside = set(nodes)
        read = (x for node in nodes for x in node.operands if x not in inside and not x.is_stored)
        inputs = sorted(dict.fromkeys(read), key=lambda node: "float" not in node.dtype)
        outputs = [node for node in nodes if self._users[node] - inside]
        result = outputs[0] if len(outputs) == 1 else tuple(outputs)
        step = Step(outputs, inputs, functools.partial(_application, "", inputs))
        return step, self._block(frame, depth, nodes, inputs, result)

    def _rolled(
        self,
        steps: list[Step],
        calls: Mapping[Step, Block | Layer],
        name: str,
        series: Series,
        output: Any,
    ) -> list[Step]:
        """One step for the calls of a series, if each passes its result to the next."""
        paths = [item.path for item in series.items]
        own = [step for step in steps if step in calls and calls[step].path in paths]
        start, first = steps.index(own[0]), own[0]
        uses = Counter([*(x for step in steps for x in step.inputs), *nodes_in(output)])
        if (
            [calls[step].path for step in own] != paths
            or steps[start : start + len(own)] != own
            or any(len(step.outputs) != 1 or not step.inputs for step in own)
            or any(b.inputs != [*a.outputs, *first.inputs[1:]] for a, b in itertools.pairwise(own))
            or any(uses[step.outputs[0]] != 1 for step in own[:-1])
            or any(node.is_stored for node in first.inputs)
        ):
            return steps
        holder = paths[0].rpartition(".")[0]
        series.is_chain = len(first.inputs) == 1 and holder in self._chains
        if series.is_chain:
            spelling = functools.partial(_application, f"self.{name}", first.inputs)
            whole = Step(own[-1].outputs, first.inputs, spelling)
        else:
            spelling = functools.partial(_arguments, first.inputs)
            whole = Step(own[-1].outputs, first.inputs, spelling, loop=f"self.{name}")
        return [*steps[:start], whole, *steps[start + len(own) :]]


def _arguments(inputs: Sequence[Node], operand: Operand) -> Spelled:
    return ", ".join(operand(node, LOOSE) for node in inputs), LOOSE


def _application(callee: str, inputs: Sequence[Node], operand: Operand) -> Spelled:
    return f"{callee}({_arguments(inputs, operand)[0]})", ATOM


def _unpacked(steps: list[Step]) -> list[Step]:
    """Assigns the parts of a split all at once."""
    makers = {
        step.outputs[0]: step for step in steps if step.is_op or "unpacked" in step.outputs[0].args
    }
    parts: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in makers:
        if node.op == "getitem" and node.args["self"] in makers:
            parts[node.args["self"]][node.args["index"]] = node

    def pattern(whole: Node) -> Any:
        count = whole.shape[0] if whole in parts else 0
        if not isinstance(count, int) or count < 2:
            return whole
        inner = [parts[whole].get(at) or Node("unused", {}) for at in range(count)]
        absorbed.update(makers.get(x) for x in inner)
        return [*map(pattern, inner)]

    absorbed: set[Step | None] = set()
    for whole in parts:
        if makers[whole] not in absorbed and isinstance(nested := pattern(whole), list):
            makers[whole].pattern, makers[whole].outputs = nested, [*nodes_in(nested)]
    return [step for step in steps if step not in absorbed]


def _relative(block: Block, path: str) -> str:
    return path.removeprefix(f"{block.path}.") if block.path else path


def _attribute(block: Block, path: str) -> str:
    taken = {*block.members, *block.reserved}
    return templates.unused_name(templates.identifier(path or "layers"), taken)


def _place_members(block: Block, calls: Mapping[Step, Block | Layer]) -> dict[str, str]:
    """Makes each callee a member of `block`. Returns how `forward` refers to it, by its path."""
    members: dict[str, Block | Layer] = {}
    for step, member in calls.items():
        first = members.setdefault(member.path, member)
        if _essence(first) != _essence(member):
            raise step.outputs[0].refusal("a module computes something else in each of its calls")
    numbered: dict[str, list[str]] = defaultdict(list)
    for path in members:
        holder, _, last = _relative(block, path).rpartition(".")
        if last.isdigit():
            numbered[holder].append(path)
    places: dict[str, str] = {}
    for path, member in members.items():
        holder, _, last = _relative(block, path).rpartition(".")
        if not last.isdigit():
            name = _attribute(block, _relative(block, path))
            block.members[name], places[path] = member, f"self.{name}"
        elif path not in places:
            name = _attribute(block, holder)
            ordered = sorted(numbered[holder], key=lambda item: int(item.rpartition(".")[2]))
            block.members[name] = Series([members[item] for item in ordered])
            places |= {item: f"self.{name}[{at}]" for at, item in enumerate(ordered)}
    return places


def _essence(member: Member) -> Any:
    if isinstance(member, Block):
        return member.forward, {name: _essence(inner) for name, inner in member.members.items()}
    if isinstance(member, Series):
        return [_essence(item) for item in member.items]
    return member


def _stored_text(block: Block, places: Mapping[str, str], node: Node) -> str:
    """How `block` refers to a weight or a constant, which becomes a member if need be."""
    owner, _, last = node.args["name"].rpartition(".")
    layers = [member for member in block.members.values() if isinstance(member, Layer)]
    for layer in layers:
        if layer.path == owner and last in layer.weights and not layer.weights[last].transposed:
            return f"{places[owner]}.{last}"
    name = next((name for name, member in block.members.items() if member is node), None)
    if name is None:
        name = _attribute(block, _relative(block, node.args["name"]))
        block.members[name] = node
    return f"self.{name}"
