"""Collects the values that a reader makes, one step of the source at a time, into graphs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.graphs.algebra.arrays import Array, several, unwrapped
from tensorlift.graphs.graph import (
    NOWHERE,
    REFUSED,
    Graph,
    Provenance,
    Value,
    flatten,
    parameter,
    place,
)
from tensorlift.graphs.sources import users_line
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.notes import translating

_active: ContextVar[Assembler] = ContextVar("assembler")


def is_own_step(node: Value) -> bool:
    """Whether `node` comes from the expression that is being read, on its way forward or back."""
    return not node.placed or node.provenance.stack is _active.get().provenance.stack


def is_spelled(op: Definition) -> bool:
    """Whether the target has a rule of its own for `op`."""
    return op in _active.get().vocabulary


class Assembler:
    """The graph that is being read, and the place in the user's source."""

    def __init__(self, main: Graph, vocabulary: Collection[Definition]) -> None:
        self.main = self.graph = main
        self.vocabulary = vocabulary
        self.provenance = NOWHERE
        self.gradients: dict[Value, Value] = {}
        """For each value that the source computed as a gradient, what it belongs to."""

    @contextmanager
    def at(self, provenance: Provenance) -> Iterator[None]:
        """Charges the nodes, notes and errors of the block to `provenance`."""
        before, self.provenance = self.provenance, provenance
        token = _active.set(self)
        try:
            with translating(users_line(provenance.stack)):
                yield
        finally:
            _active.reset(token)
            self.provenance = before

    def place(self, nest: Any) -> None:
        """Adds the new nodes behind a nest of arrays to the current graph."""
        place(self.graph, unwrapped(nest), self.provenance)

    def outside(self, array: Array) -> Array:
        """Places a constant where every body can read it."""
        place(self.main, array.value, NOWHERE)
        return array

    def body(self, name: str, types: Sequence[TensorType], read: Callable[..., Any]) -> Graph:
        """The graph of `read(*parameters)`, which returns a list of arrays."""
        graph = Graph(name, [*map(parameter, types)])
        outer, self.graph = self.graph, graph
        try:
            results = [*read(*map(Array, graph.parameters))]
            self.place(results)
            graph.results = unwrapped(results)
        finally:
            self.graph = outer
        return graph


def refused(error: UnsupportedError, types: Sequence[TensorType], *operands: Any) -> list[Array]:
    """Results that raise `error` only if something needs them."""
    return several(REFUSED, types, *flatten(unwrapped(operands)), error=error)
