"""Calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.tensorflow.tracing.contents import Missing, from_known
from tensorlift.frameworks.tensorflow.tracing.internals import function_graph
from tensorlift.frameworks.tensorflow.tracing.rules.lists import TensorList
from tensorlift.graphs.algebra.arrays import Array, full, not_equal, several, where
from tensorlift.graphs.graph import OUTPUT, Graph, Value, place
from tensorlift.pivot import ops
from tensorlift.pivot.info import TensorType

if TYPE_CHECKING:
    from tensorlift.frameworks.tensorflow.tracing.reader import Reader

_MOST_ROUNDS = 2000


def _read_call(reader: Reader, op: Any, inputs: list[Any]) -> list[Any]:
    return reader.call(function_graph(op, "f"), inputs)


def _array(value: Any) -> Array:
    if isinstance(value, Missing):
        raise value.error
    if not isinstance(value, Array):
        raise UnsupportedError(
            "a `tf.TensorArray` leaves a branch here", help="return a plain tensor from the branch"
        )
    return value


def _truth(value: Any) -> Array:
    x = _array(value).reshape([])
    return x if x.dtype == "bool" else not_equal(x, 0)


def _read_if(reader: Reader, op: Any, inputs: list[Any]) -> list[Any]:
    graphs = [function_graph(op, name) for name in ("then_branch", "else_branch")]
    if (known := _array(inputs[0]).known) is not None:
        return reader.call(graphs[not known.all()], inputs[1:])
    arms = dict(zip(("if_true", "if_false"), graphs))
    return _choose(reader, ops.cond, _truth(inputs[0]), arms, inputs[1:])


def _read_case(reader: Reader, op: Any, inputs: list[Any]) -> list[Any]:
    count, position = len(op.get_attr("branches")), _array(inputs[0])
    arms = {f"case_{at}": function_graph(op, "branches", at) for at in range(count)}
    # Any position out of range takes the last branch.
    return _choose(reader, ops.switch, where(position < 0, count - 1, position), arms, inputs[1:])


@dataclass(frozen=True)
class _Saved:
    """What each arm has kept for its way back, in an output that all arms share."""

    by_arm: tuple[Any, ...]


def _choose(
    reader: Reader, op: Any, choice: Array, arms: dict[str, Any], inputs: list[Any]
) -> list[Any]:
    assembler, returned = reader.assembler, list[list[Any]]()
    suffix = "_backward" * assembler.provenance.backward

    def body(name: str, graph: Any) -> Graph:
        def read() -> list[Array]:
            own = [x.by_arm[len(returned)] if isinstance(x, _Saved) else x for x in inputs]
            returned.append(reader.call(graph, own))
            return []

        name = reader.watcher.function_name(graph, assembler.provenance) or name
        return assembler.body(name + suffix, [], read)

    assembler.place(choice)
    bodies = [body(*arm) for arm in arms.items()]
    node = Value(op, (choice.value, *bodies)).with_outputs(())

    def output(column: Sequence[Any]) -> Any:
        """The value after the choice. An arm that has `None` for it gives zeros."""
        given = [value for value in column if value is not None]
        absent = [value for value in given if isinstance(value, Missing)]
        if absent or not given:
            return next(iter(absent), None)
        first = given[0]
        if all(value is first for value in given) and any(first is x for x in inputs):
            return first
        if isinstance(first, _Saved):
            arm = column.index(first)
            return _Saved(tuple(saved(value, arm) for value in first.by_arm))
        if (known := _common([*map(_array, given)])) is not None:
            return from_known(known, first.dtype)
        if len({(value.shape, value.dtype) for value in given}) > 1:
            raise UnsupportedError(
                "the branches here return different shapes", help="return alike tensors from all"
            )
        for graph, value in zip(bodies, column):
            graph.results.append(
                (full(0, first.shape, first.dtype) if value is None else value).value
            )
            place(graph, graph.results[-1], assembler.provenance)
        kind = TensorType(first.shape, first.dtype)
        node.results.append(Value(OUTPUT, (node,), None, kind, placed=True))
        return Array(node.results[-1])

    def saved(value: Any, arm: int) -> Any:
        return output([value if at == arm else None for at in range(len(bodies))])

    results = []
    for tensor, column in zip(next(iter(arms.values())).outputs, zip(*returned)):
        kept = tensor.dtype == tf.variant and not any(isinstance(x, TensorList) for x in column)
        results.append(
            _Saved(tuple(map(saved, column, range(len(column))))) if kept else output(column)
        )
    assembler.place(node)
    return results


def _common(values: list[Array]) -> np.ndarray | None:
    first = values[0].known
    alike = all(x.known is not None and np.array_equal(x.known, first) for x in values)  # type: ignore[arg-type]
    return first if alike else None


def _read_while(reader: Reader, op: Any, inputs: list[Any]) -> list[Any]:
    test, step = function_graph(op, "cond"), function_graph(op, "body")
    if any(tensor.dtype == tf.variant for tensor in op.inputs):
        return _unrolled(reader, test, step, inputs)
    changing = [at for at, pair in enumerate(zip(step.inputs, step.outputs)) if not _kept(*pair)]
    carry = [_array(inputs[at]) for at in changing]
    types = [TensorType(x.shape, x.dtype) for x in carry]

    def with_state(state: Any) -> list[Any]:
        replaced = dict(zip(changing, state))
        return [replaced.get(at, value) for at, value in enumerate(inputs)]

    def advance(*state: Array) -> list[Array]:
        results = reader.call(step, with_state(state))
        following = [_array(results[at]) for at in changing]
        if [x.shape for x in following] != [x.shape for x in carry]:
            raise UnsupportedError(
                "the state of this loop changes its shape",
                help="allocate it whole, and fill it in with `tf.tensor_scatter_nd_update`",
            )
        return following

    def decide(*state: Array) -> list[Array]:
        return [_truth(reader.call(test, with_state(state))[0])]

    suffix = "_backward" * reader.assembler.provenance.backward
    condition = reader.assembler.body(f"keep_going{suffix}", types, decide)
    body = reader.assembler.body(f"step{suffix}", types, advance)
    return with_state(several(ops.while_loop, types, condition, body, tuple(carry)))


def _kept(before: Any, after: Any) -> bool:
    while after.op.type == "Identity":
        after = after.op.inputs[0]
    return after is before


def _unrolled(reader: Reader, test: Any, step: Any, state: list[Any]) -> list[Any]:
    """A loop that fills lists, as every differentiated one does. It is rolled up again later."""
    for _ in range(_MOST_ROUNDS + 1):
        goes_on = _array(reader.call(test, state)[0]).known
        if goes_on is None:
            raise UnsupportedError(
                "this loop is differentiated or fills a `tf.TensorArray`, and the number of its "
                "rounds is not fixed",
                help="loop a fixed number of times, holding finished values with `tf.where`",
            )
        if not goes_on.all():
            return state
        state = reader.call(step, state)
    raise UnsupportedError(
        f"this loop is differentiated or fills a `tf.TensorArray` for over {_MOST_ROUNDS} rounds",
        help="decompile the function of one round, and loop over that",
    )


READERS: dict[str, Callable[[Reader, Any, list[Any]], list[Any]]] = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), _read_call),
    **dict.fromkeys(("If", "StatelessIf"), _read_if),
    **dict.fromkeys(("Case", "StatelessCase"), _read_case),
    **dict.fromkeys(("While", "StatelessWhile"), _read_while),
    **dict.fromkeys(("OptionalNone", "FakeParam"), lambda *_: [None]),
}
