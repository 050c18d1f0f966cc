"""Brings a program down to 32 bits, for a target that has no wider dtypes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.graphs.graph import (
    DATA,
    LITERAL,
    REFUSED,
    Graph,
    Value,
    flatten,
    functions_of,
    nested_graphs,
)
from tensorlift.graphs.sources import users_line
from tensorlift.graphs.values import is_integer
from tensorlift.pivot.notes import note

NARROWED = "narrow-integers"


def narrow(main: Graph, stand_ins: Mapping[str, str], way_on: str) -> None:
    """Replaces each wide integer dtype, and says so.

    A wide float, or a constant that does not fit, is refused if something needs it.
    """
    found = False
    graphs = [graph for function in functions_of(main) for graph in nested_graphs(function)]
    wide: dict[Value, str] = {}
    for value in {*(value for graph in graphs for value in _values(graph))}:
        dtype = stand_ins.get(value.dtype) if value.type else None
        if dtype is None:
            continue
        if not is_integer(dtype) or not _fits(value, dtype):
            wide[value] = value.dtype
            continue
        found, value.type = True, dataclasses.replace(value.type, dtype=dtype)
        if "dtype" in value.attributes:
            value.attributes["dtype"] = dtype
        if value.op is DATA:
            value.attributes["array"] = value["array"].astype(dtype)

    def refusal(value: Value, reader: Value) -> UnsupportedError:
        cause = f"this needs `{wide[value]}`, which the target does not compute in"
        return UnsupportedError(cause, help=way_on, origin=users_line(reader.provenance.stack))

    for graph in graphs:
        for node in graph.nodes:
            read = [x for x in (*node.results, *flatten(node.operands)) if x in wide]
            if read and node.op is not REFUSED:
                node.op, node.attributes = REFUSED, {"error": refusal(read[0], node)}
        for value in flatten(graph.results):
            if value in wide and not value.operands:
                raise refusal(value, value)
    if found:
        note(
            "declared",
            NARROWED,
            "the output holds 64-bit integers in 32 bits, as its framework does",
        )


def _values(graph: Graph) -> Iterator[Value]:
    yield from graph.parameters
    yield from flatten(graph.results)
    for node in graph.nodes:
        yield from node.results
        yield from (operand for operand in flatten(node.operands) if type(operand) is Value)


def _fits(value: Value, dtype: str) -> bool:
    known = value["array"] if value.op is DATA else value["value"] if value.op is LITERAL else 0
    limits = np.iinfo(dtype)
    if not isinstance(known, int | np.ndarray):
        return True
    return bool(np.all((limits.min <= known) & (known <= limits.max)))
