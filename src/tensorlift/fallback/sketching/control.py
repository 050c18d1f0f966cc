"""Branches and loops, as blocks whose `forward` is plain Python around calls of their bodies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift.fallback.nodes import Graph, Node
from tensorlift.fallback.sketching.building import (
    Refused,
    builder,
    emit,
    is_measured,
    known,
    uniform,
)
from tensorlift.fallback.sketching.graphs import Control, add_control
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.sizes import Size

_PAIRS = {
    "equal": "not_equal",
    "less": "greater_equal",
    "greater": "less_equal",
    "bitwise_and": "bitwise_or",
}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}


@dataclass
class Round:
    """What one round of a loop gives."""

    state: list[Node]
    items: list[Node]
    """They are stacked, each with those of the other rounds."""
    going: Node | None = None


Step = Callable[[Sequence[Node], Sequence[Node]], Round]
"""From the state, and from the round's number or its items of the sequences."""


def branch(condition: Node, *arms: Callable[[], list[Node]]) -> list[Node]:
    condition = _of_sizes(condition) or emit.reshape(condition, shape=())
    results: list[list[Node]] = []
    condition.label = "condition"
    control = Control("Branch", {}, lambda names: _branch_lines(len(results[0]), names))
    for name, arm in zip(("if_true", "if_false"), arms):
        with builder().inner() as nodes:
            results.append(arm())
            _add_body(control, name, [], nodes, results[-1])
    return add_control(control, [], [*map(_either, *results)], [condition])


def _of_sizes(flag: Node, negated: bool = False) -> Node | None:
    """The condition in plain Python, if it only compares sizes."""
    if flag.op in ("invert", "reshape", "squeeze", "expand_dims"):
        return _of_sizes(flag.args["x"], negated != (flag.op == "invert"))
    if flag.op not in _OPPOSITES:
        return None
    sides: list[Any] = [*flag.args.values()]
    if flag.op.startswith("bitwise"):
        sides = [_of_sizes(side, negated) if isinstance(side, Node) else None for side in sides]
    else:
        sides = [None if x is None or x.size != 1 else x.item() for x in map(known, sides)]
    if None in sides:
        return None
    op = _OPPOSITES[flag.op] if negated else flag.op
    made: Node = builder().add(op, dict(zip("xy", sides)), TensorType((), ""))
    return made


def _branch_lines(count: int, shared: Sequence[str]) -> list[str]:
    results, given = ", ".join(_names("result", count)), ", ".join(shared)
    return [
        _header(*shared, "condition"),
        "    if nn.either(condition):",
        f"        {results} = self.if_true({given})",
        "    else:",
        f"        {results} = self.if_false({given})",
        f"    return {results}",
    ]


def scan(step: Step, state: Sequence[Node], sequences: Sequence[Node]) -> list[Node]:
    items = [TensorType(x.shape[1:], x.dtype) for x in sequences]
    control, kinds, last = _repeated("Scan", step, state, items, "x")
    names = _names("sequence", len(sequences))
    control.write = functools.partial(
        _loop_lines, last, given=names, items=[f"{name}[step]" for name in names],
        header=f"for step in range({names[0]}.shape[0]):",
    )  # fmt: skip
    stacked = _stacked(last, sequences[0].shape[0])
    return add_control(control, state, [*kinds, *stacked], sequences)


def loop(step: Step, state: Sequence[Node], count: Any, condition: Node | None) -> list[Node]:
    """Runs at most `count` times, which is a size, a tensor or `None`, and while told to go on."""
    stops = condition is not None and uniform(condition) is not True
    control, kinds, last = _repeated("Loop", step, state, [TensorType((), "int64")], "step", stops)
    if count is None and last.going is None:
        raise Refused("it never ends")
    counts = bool(control.bodies["body"].inputs[len(state) :])
    given: dict[str, Any] = {}
    if isinstance(count, Node | Size):
        given["count"] = emit.reshape(count, shape=()) if isinstance(count, Node) else count
    if last.going is not None:
        assert condition is not None
        given["going"] = emit.reshape(condition, shape=())
    bound = "int(count)" if isinstance(count, Node) else "count" if "count" in given else count
    control.write = functools.partial(
        _loop_lines, last, given=[*given], items=["ops.cast(step, dtype='int64')"] * counts,
        header="while going:" if count is None else f"for step in range({bound}):",
    )  # fmt: skip
    exact = last.going is None and not isinstance(count, Node)
    stacked = _stacked(last, count if exact else builder().unknowns.size())
    return add_control(control, state, [*kinds, *stacked], [*given.values()])


def _repeated(
    kind: str, step: Step, state: Sequence[Node], items: list[TensorType], item_name: str,
    stops: bool = False,
) -> tuple[Control, list[TensorType], Round]:  # fmt: skip
    """Reads the body until the types of the state hold for every round."""
    kinds = [TensorType(x.shape, x.dtype) for x in state]
    while True:
        control = Control(kind, {}, lambda shared: [])
        with builder().inner() as nodes:
            carried = [_input(x, "state") for x in kinds]
            given = [_input(x, item_name) for x in items]
            last = step(carried, given)
            if last.going is not None:
                endless = uniform(last.going) is True and not stops
                last.going = None if endless else emit.reshape(last.going, shape=())
            results = [*filter(None, [last.going]), *last.state, *last.items]
            read = {x for node in nodes for x in node.operands}.union(results)
            given = given if kind == "Scan" else [x for x in given if x in read]
            _add_body(control, "body", [*carried, *given], nodes, results)
            varying = [
                [old != new and not _is_fresh(old, state) for old, new in zip(x.shape, y.shape)]
                for x, y in zip(carried, last.state)
            ]
        if any(len(x.shape) != len(y.shape) for x, y in zip(carried, last.state)):
            raise Refused("its state changes its number of axes")
        if not any(map(any, varying)):
            return control, [_either(x, y) for x, y in zip(carried, last.state)], last
        kinds = [
            TensorType(
                tuple(builder().unknowns.size() if v else n for n, v in zip(x.shape, own)), x.dtype
            )
            for x, own in zip(kinds, varying)
        ]


def _is_fresh(size: Any, state: Sequence[Node]) -> bool:
    """Whether the size was made for the state, because it varies."""
    return isinstance(size, Size) and all(size not in x.shape for x in state)


def _loop_lines(
    last: Round, shared: Sequence[str], *, given: list[str], items: list[str], header: str
) -> list[str]:
    state, outputs = _names("state", len(last.state)), _names("output", len(last.items))
    lists = _names("outputs", len(outputs))
    targets = [*["going"] * (last.going is not None), *state, *outputs]
    body = [f"{', '.join(targets)} = self.body({', '.join([*state, *items, *shared])})"]
    body += [f"{whole}.append({item})" for whole, item in zip(lists, outputs)]
    before = [f"{whole} = []" for whole in lists]
    if header.startswith("while") and items:
        before, body = [*before, "step = 0"], [*body, "step += 1"]
    elif header.startswith("for") and last.going is not None:
        body = ["if not going:", "    break", *body]
    results = [*state, *(f"ops.stack({whole}, axis=0)" for whole in lists)]
    lines = [*before, header, *(f"    {line}" for line in body), f"return {', '.join(results)}"]
    return [_header(*state, *shared, *given), *(f"    {line}" for line in lines)]


def _add_body(
    control: Control, name: str, inputs: list[Node], nodes: list[Node], results: list[Node]
) -> None:
    control.bodies[name] = Graph(inputs, nodes, results[0] if len(results) == 1 else tuple(results))
    control.holders.append(builder().holders)


def _input(kind: TensorType, label: str) -> Node:
    node = builder().input(label, kind.shape, kind.dtype)  # type: ignore[arg-type]
    node.label = label
    return node


def _either(x: Node, y: Node) -> TensorType:
    """The type of a tensor that is one or the other."""
    if len(x.shape) != len(y.shape):
        raise Refused("its branches give tensors with different numbers of axes")
    sizes = (
        a if a == b and is_measured([a]) else builder().unknowns.size()
        for a, b in zip(x.shape, y.shape)
    )
    return TensorType(tuple(sizes), x.dtype)


def _stacked(last: Round, length: Any) -> list[TensorType]:
    return [TensorType((length, *_either(x, x).shape), x.dtype) for x in last.items]


def _names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(1, count + 1)]


def _header(*parameters: str) -> str:
    return f"def forward({', '.join(['self', *parameters])}):"
