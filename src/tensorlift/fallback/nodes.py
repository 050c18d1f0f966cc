"""An exported graph in plain terms: ops with named arguments, each inside calls of modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.transcripts import Counterpart
from tensorlift.pivot.info import Origin

WAY_ON = (
    "migrate the model's class from a source file of your own, with `init=` and `weights=model`"
)


@dataclass(frozen=True)
class Symbol:
    """A size that depends on the input, such as `s0*s1`. Equal text means equal sizes."""

    text: str


@dataclass(frozen=True)
class ByMode:
    """An argument with one value in training and another in inference."""

    training: Any
    inference: Any


@dataclass(frozen=True)
class Frame:
    """One call of a module."""

    path: str
    kind: str
    """The qualified name of its class."""
    call: str


@dataclass(frozen=True)
class Layer:
    """One of the framework's own layers."""

    path: str
    construction: str
    weights: Mapping[str, Counterpart]


@dataclass(eq=False)
class Node:
    """An op by its name, or an `input`, `weight`, `constant`, `layer` or op of our own."""

    op: str
    args: dict[str, Any]
    shape: tuple[Any, ...] = ()
    """Integers, and `Symbol`s for the free sizes."""
    dtype: str = ""
    """Empty for anything but a tensor."""
    scope: tuple[Frame, ...] = ()
    origin: Origin | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    """The name for a variable that holds it, where its purpose is known."""

    @property
    def operands(self) -> list[Node]:
        return [*nodes_in(self.args)]

    @property
    def is_stored(self) -> bool:
        return self.op in ("weight", "constant")

    def become(self, op: str, /, **args: Any) -> None:
        self.op, self.args, self.defaults = op, args, {}

    def refusal(self, cause: str) -> UnsupportedError:
        place = f" in `{self.scope[-1].path}`" if self.scope else ""
        return UnsupportedError(f"{cause}{place}", origin=self.origin, help=WAY_ON)


@dataclass
class Graph:
    inputs: list[Node]
    nodes: list[Node]
    """In the order of running, without inputs, weights and constants."""
    output: Any
    limits: list[str] = field(default_factory=list)
    """What the graph assumes about the sizes of its inputs."""
    bounds: dict[Symbol, tuple[int, int | None]] = field(default_factory=dict)
    training_only: set[Frame] = field(default_factory=set)
    """The calls that return their input in inference."""

    def prune(self) -> None:
        """Drops what the output does not need."""
        needed = set(nodes_in(self.output))
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.operands)
        self.nodes = [node for node in self.nodes if node in needed]

    def rewrite(self, rule: Callable[[Node], Node | None]) -> None:
        """Visits each node after its operands. One for which `rule` returns another gives way."""
        replaced: dict[Node, Node] = {}

        def current(value: Any) -> Any:
            return replaced.get(value, value) if isinstance(value, Node) else value

        for node in self.nodes:
            node.args = map_values(current, node.args)
            replaced[node] = rule(node) or node
        self.output = map_values(current, self.output)
        self.prune()


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: map_values(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_values(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, slice):
        return slice(*map_values(function, (value.start, value.stop, value.step)))
    return function(value)


def nodes_in(value: Any) -> Iterator[Node]:
    found: list[Any] = []
    map_values(found.append, value)
    return (item for item in found if isinstance(item, Node))
