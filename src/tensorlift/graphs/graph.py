"""A dataflow graph in single-assignment form, over the pivot's ops."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import Origin, TensorType


def _structural(name: str) -> Definition:
    return Definition(name, lambda: None, inspect.Signature())


PARAMETER = _structural("parameter")
LITERAL = _structural("literal")
"""A scalar that is known now: the attribute `value`, a Python number or a free size."""
OUTPUT = _structural("output")
"""One result of its operand, an op with several."""
ITEM = _structural("item")
"""`operand[key]` of a plain container."""
HOST = _structural("host")
"""Plain Python around its operands: the attribute `build` makes the expression from theirs."""
DATA = _structural("data")
"""An array that is known now: the attribute `array`."""
CALL = _structural("call")
"""A call of the attribute `function`, a graph that captures nothing."""
REPEAT = _structural("repeat")
"""A rolled-up Python loop; see `rolling`."""
REFUSED = _structural("refused")
"""Something without a translation. The attribute `error` is raised unless it proves unused."""


@dataclass(frozen=True, eq=False)
class Provenance:
    """The user's expression behind a value. Readers share one `stack` among equal places."""

    stack: tuple[Origin, ...] = ()
    """The calls that led there, outermost first, and then the expression itself."""
    backward: bool = False
    """Whether the value belongs to the backward pass through that expression."""

    @property
    def origin(self) -> Origin | None:
        return self.stack[-1] if self.stack else None


NOWHERE = Provenance()


class Value:
    """A node and its result. It is equal only to itself.

    `operands` may nest values, graphs and Python constants in tuples, lists and dicts. Parameters,
    literals, outputs and parts of arguments are in no graph's `nodes`; they are `placed` at birth.
    """

    __slots__ = (
        "attributes",
        "effect",
        "hint",
        "name",
        "op",
        "operands",
        "outputs",
        "placed",
        "provenance",
        "type",
        "uses",
    )
    __match_args__ = ("op", "operands")

    def __init__(
        self,
        op: Definition,
        operands: tuple[Any, ...] = (),
        attributes: dict[str, Any] | None = None,
        type: TensorType | None = None,
        *,
        name: str | None = None,
        hint: str | None = None,
        placed: bool = False,
    ) -> None:
        self.op = op
        self.operands = operands
        self.attributes = attributes or {}
        self.type: Any = type
        self.name = name
        """What the user called it. A value that has a name gets a line of its own."""
        self.hint = hint
        """What to call it if it needs a name and has none."""
        self.placed = placed
        self.provenance = NOWHERE
        self.outputs: list[Value] | None = None
        self.effect = False
        self.uses = 0

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name or ''} {self.type}>"

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.type.shape)

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def dtype(self) -> str:
        return str(self.type.dtype)

    @property
    def results(self) -> list[Value]:
        """The values that this node defines."""
        return [self] if self.outputs is None else self.outputs

    def with_outputs(self, types: Iterable[TensorType | None]) -> Value:
        """Makes this a node with a tuple of results."""
        self.outputs = [Value(OUTPUT, (self,), None, entry, placed=True) for entry in types]
        return self


@dataclass(eq=False)
class Graph:
    """A function. As an operand of a node it may read the values that precede that node."""

    name: str
    parameters: list[Value] = field(default_factory=list)
    nodes: list[Value] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    docstring: str | None = None
    decorators: list[Value] = field(default_factory=list)
    derivative: tuple[Definition, list[Graph]] | None = None
    """The op that attaches hand-written derivative rules to this function, and those rules."""
    signature: list[Value] | None = None
    """Where callers pack `parameters`: those that they pass. One may have the attribute `parts`."""
    refusal: str | None = None
    """If set, the function only raises `NotImplementedError` with this message."""
    captures: list[Value] = field(default_factory=list)
    """The outer values that it reads, as of the last `count_uses`."""

    def add(self, node: Value) -> Value:
        node.placed = True
        self.nodes.append(node)
        return node


def parameter(type: TensorType | None, hint: str | None = None) -> Value:
    return Value(PARAMETER, (), None, type, hint=hint, placed=True)


def item(container: Value, key: Any, type: TensorType | None = None) -> Value:
    return Value(ITEM, (container,), {"key": key}, type, placed=True)


def host(build: Callable[..., Any], *operands: Any, type: TensorType | None = None) -> Value:
    """Plain Python that is written out wherever it is used."""
    return Value(HOST, operands, {"build": build}, type, placed=True)


def flatten(nest: Any) -> list[Any]:
    """The values and graphs in a nest, in order."""
    found: list[Any] = []
    for entry in nest.values() if type(nest) is dict else nest:
        kind = type(entry)
        if kind is Value or kind is Graph:
            found.append(entry)
        elif kind is tuple or kind is list or kind is dict:
            found += flatten(entry)
    return found


def place(graph: Graph, nest: Any, provenance: Provenance) -> None:
    """Adds the new nodes of a nest of values to `graph`."""
    for value in flatten([nest]):
        node = value.operands[0] if type(value) is Value and value.op is OUTPUT else value
        if type(node) is Value and not node.placed:
            place(graph, node.operands, provenance)
            node.provenance = provenance
            graph.add(node)


def map_values(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, with `function` applied to each of its values and graphs."""
    kind = type(nest)
    if kind is Value or kind is Graph:
        return function(nest)
    if kind is tuple or kind is list:
        return kind([map_values(function, entry) for entry in nest])
    if kind is dict:
        return {key: map_values(function, entry) for key, entry in nest.items()}
    return nest


def inputs_of(nest: Any) -> list[Value]:
    """The values that a nest reads, with repeats: its own, and the captures of its graphs."""
    found: list[Value] = []
    for entry in flatten(nest):
        if type(entry) is Graph:
            found += entry.captures
        else:
            found.append(entry)
    return found


def readers_of(graph: Graph) -> dict[Value, list[Value]]:
    """For each value, the nodes of `graph` that read it. It is empty for any other."""
    readers = defaultdict(list)
    for node in graph.nodes:
        for value in inputs_of(node.operands):
            readers[value].append(node)
    return readers


def bodies_of(node: Value) -> list[Graph]:
    """The graphs among a node's operands."""
    return [operand for operand in node.operands if type(operand) is Graph]


def nested_graphs(graph: Graph) -> Iterator[Graph]:
    """`graph` and every body under it, outermost first."""
    yield graph
    for node in graph.nodes:
        for body in bodies_of(node):
            yield from nested_graphs(body)


def functions_of(main: Graph) -> list[Graph]:
    """Every function that `main` reaches, each after those that it calls, and then `main`."""
    seen: set[Graph] = set()
    ordered: list[Graph] = []

    def visit(function: Graph) -> None:
        if function in seen:
            return
        seen.add(function)
        for graph in nested_graphs(function):
            for node in graph.nodes:
                if node.op is CALL:
                    visit(node["function"])
        ordered.append(function)
        for rule in function.derivative[1] if function.derivative else ():
            visit(rule)

    visit(main)
    return ordered


def substitute(graph: Graph, replaced: dict[Value, Any]) -> None:
    """Makes everything in `graph`, bodies included, read the replacements instead."""

    def replace(entry: Any) -> Any:
        if type(entry) is Graph:
            substitute(entry, replaced)
            return entry
        return replaced.get(entry, entry)

    for node in graph.nodes:
        node.operands = map_values(replace, node.operands)
    graph.results = map_values(replace, graph.results)
    graph.captures = [*map(replace, graph.captures)]


def count_uses(graph: Graph, *, prune: bool = True) -> None:
    """Sets `uses` and `captures` throughout `graph`, and drops the nodes that nothing needs."""
    counts: dict[Value, int] = {}
    for value in inputs_of(graph.results):
        counts[value] = counts.get(value, 0) + 1
    kept = []
    for node in reversed(graph.nodes):
        node.uses = counts.pop(node, 0)
        for output in node.outputs or ():
            output.uses = counts.pop(output, 0)
            node.uses += output.uses
        if node.uses or node.effect or not prune:
            kept.append(node)
            for body in bodies_of(node):
                count_uses(body, prune=prune)
            for value in inputs_of(node.operands):
                counts[value] = counts.get(value, 0) + 1
    graph.nodes = kept[::-1]
    for value in graph.parameters:
        value.uses = counts.pop(value, 0)
    graph.captures = [value for value in counts if value.op is not LITERAL]
