"""Branches and loops. Each becomes a block that holds its bodies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching import control
from tensorlift.fallback.sketching.building import Refused, constant, emit, known, uniform
from tensorlift.frameworks.onnx.reading.graphs import GraphReader
from tensorlift.frameworks.onnx.reading.table import reads, sizes

# What exporters give as the count of a `while` loop.
_ENDLESS = 2**31 - 1


@reads("If")
def _if(condition: Node, *, then_branch: Any, else_branch: Any, reader: GraphReader) -> Any:
    if (answer := uniform(condition)) is not None:
        return reader.read(then_branch if answer else else_branch, [])
    return control.branch(
        condition, lambda: reader.read(then_branch, []), lambda: reader.read(else_branch, [])
    )


@reads("Loop")
def _loop(
    count: Node | None = None, condition: Node | None = None, *state: Node, body: Any,
    reader: GraphReader,
) -> Any:  # fmt: skip
    def step(carried: Sequence[Node], items: Sequence[Node]) -> control.Round:
        going, *results = reader.read(body, [*items, constant(True), *carried])
        if condition is None and uniform(going) is not True:
            raise Refused("it starts without a condition, and its body computes one")
        return control.Round(results[: len(state)], results[len(state) :], going)

    if (uniform(count) or 0) >= _ENDLESS:
        count = None
    rounds = None if count is None or known(count) is None else sizes("M", count)[0]
    return control.loop(step, state, count if rounds is None else rounds, condition)


@reads("Scan")
def _scan(
    *inputs: Node, body: Any, num_scan_inputs: int, scan_input_axes: Any = None,
    scan_input_directions: Any = None, scan_output_axes: Any = None,
    scan_output_directions: Any = None, opset: int, reader: GraphReader,
) -> Any:  # fmt: skip
    if opset < 9:
        raise Refused("before opset 9, it has a batch axis of its own")
    state, sequences = inputs[:-num_scan_inputs], [*inputs[-num_scan_inputs:]]

    def step(carried: Sequence[Node], items: Sequence[Node]) -> control.Round:
        results = reader.read(body, [*carried, *items])
        return control.Round(results[: len(state)], results[len(state) :])

    for at, x in enumerate(sequences):
        x = emit.transpose(x, perm=_to_front(x, scan_input_axes[at] if scan_input_axes else 0))
        sequences[at] = emit.flip(x, axis=0) if (scan_input_directions or [0] * (at + 1))[at] else x
    results = control.scan(step, state, sequences)
    for at, x in enumerate(results[len(state) :]):
        x = emit.flip(x, axis=0) if scan_output_directions and scan_output_directions[at] else x
        order = _to_front(x, scan_output_axes[at] if scan_output_axes else 0)
        results[len(state) + at] = emit.transpose(x, perm=tuple(map(order.index, sorted(order))))
    return results


def _to_front(x: Node, axis: int) -> tuple[int, ...]:
    return tuple(sorted(range(len(x.shape)), key=lambda own: own != axis % len(x.shape)))
