"""Walks a TensorFlow graph and builds its nodes, by the rules of the package `rules`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks import reading
from tensorlift.frameworks.tensorflow.tracing import control
from tensorlift.frameworks.tensorflow.tracing.contents import (
    KEEP_FIXED,
    Missing,
    Variable,
    dtype_name,
    evaluated,
    from_known,
)
from tensorlift.frameworks.tensorflow.tracing.rules import RULES, Call
from tensorlift.frameworks.tensorflow.tracing.watching import Watcher
from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.assembling import Assembler
from tensorlift.pivot.notes import current_origin, note
from tensorlift.pivot.sizes import Size

Values = dict[str, Any]
"""By a tensor's name, what it stands for."""

_MOST_WRITTEN_OUT = 8
_FORWARDING = ("Identity", "IdentityN", "Snapshot", "OptionalFromValue", "OptionalGetValue")
_WRITES = {
    "AssignVariableOp": lambda old, new: new,
    "AssignAddVariableOp": lambda old, new: old + new,
    "AssignSubVariableOp": lambda old, new: old - new,
    "ResourceScatterUpdate": lambda old, at, new: indexing.update(old, [at], new),
    "ResourceScatterAdd": lambda old, at, new: indexing.update(old, [at], new, "add"),
    "ResourceScatterSub": lambda old, at, new: indexing.update(old, [at], -new, "add"),
}
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


class Reader:
    def __init__(self, assembler: Assembler, watcher: Watcher) -> None:
        self.assembler, self.watcher = assembler, watcher
        self.changes: dict[int, reading.Change] = {}
        if watcher.custom_call:
            with assembler.at(watcher.custom_call):
                reading.note_custom_gradient()

    def read(self, graph: Any, values: Values) -> None:
        """Adds to `values`, which holds the graph's inputs, what each of its ops makes."""
        done: set[Any] = set()

        def visit(op: Any) -> None:
            done.add(op)
            # Differentiating a loop gives it operands that were made after it.
            for tensor in op.inputs:
                if tensor.op not in done:
                    visit(tensor.op)
            if op.type != "Placeholder" or op.outputs[0].name not in values:
                results = self._step(op, [values[tensor.name] for tensor in op.inputs])
                values.update(zip((tensor.name for tensor in op.outputs), results, strict=True))

        for op in graph.get_operations():
            if op not in done:
                visit(op)

    def call(self, graph: Any, inputs: Sequence[Any]) -> list[Any]:
        """Reads a function in place."""
        values = {tensor.name: value for tensor, value in zip(graph.inputs, inputs, strict=True)}
        self.read(graph, values)
        return [values[tensor.name] for tensor in graph.outputs]

    def pair_gradients(self, graph: Any, values: Values) -> None:
        placeholders = {id(external): inner for external, inner in graph.captures}
        for gradient, source in self.watcher.gradients:
            source = placeholders.get(id(getattr(source, "handle", source)), source)
            if all(getattr(x, "graph", None) is graph for x in (gradient, source)):
                found, primal = (values.get(x.name) for x in (gradient, source))
                primal = primal.array if isinstance(primal, Variable) else primal
                if isinstance(gradient, tf.Tensor) and {type(found), type(primal)} == {Array}:
                    self.assembler.gradients[found.value] = primal.value  # type: ignore[union-attr]

    def _step(self, op: Any, inputs: list[Any]) -> list[Any]:
        with self.assembler.at(self.watcher.provenances.get(op, self.assembler.provenance)):
            try:
                results = self._read(op, inputs)
            except UnsupportedError as error:
                if op.type not in _READS and any(isinstance(x, Variable) for x in inputs):
                    raise
                results = [Missing(error)] * len(op.outputs)
            self.assembler.place([result for result in results if isinstance(result, Array)])
            return results

    def _read(self, op: Any, inputs: list[Any]) -> list[Any]:
        if op.type in _FORWARDING:
            return inputs
        if op.type in control.READERS:
            return control.READERS[op.type](self, op, inputs)
        if op.type in _WRITES:
            return self._write(op, inputs[0], inputs[1:])
        if op.type in _READS and isinstance(inputs[0], Variable):
            inputs = [inputs[0].array, *inputs[1:]]
        if not op.outputs and not any(isinstance(x, Variable) for x in inputs):
            holds = op.type == "Assert" and np.all(getattr(inputs[0], "known", None))
            if op.type != "NoOp" and not holds:
                note("declared", "side-effect", f"the output leaves out this `{op.type}`")
            return []
        if absent := [x for x in inputs if isinstance(x, Missing)]:
            return absent[:1] * len(op.outputs)
        known = evaluated(op, inputs)
        plain = known is not None and op.type != "Range" and all(
            array.size <= _MOST_WRITTEN_OUT and not tensor.dtype.is_floating
            for array, tensor in zip(known, op.outputs)
        )  # fmt: skip
        if known is not None and (plain or op.type not in RULES):
            return [from_known(array, dtype_name(x.dtype)) for array, x in zip(known, op.outputs)]
        results = self._by_rule(op, inputs)
        for position, array in enumerate(known or ()):
            if isinstance(results[position], Array):
                results[position] = Array(results[position].value, array)
        return results

    def _by_rule(self, op: Any, inputs: list[Any]) -> list[Any]:
        call = Call(op)
        try:
            found = call.apply(inputs)
        except TypeError as error:
            sizes = [n for x in inputs if isinstance(x, Array) for n in (*x.shape, *_known(x))]
            if not any(isinstance(size, Size) for size in sizes):
                raise
            cause = f"`{op.type}` has no translation with a free size in this place"
            raise UnsupportedError(cause, help=KEEP_FIXED) from error
        results = [*found] if isinstance(found, list | tuple) else [found]
        results += [Missing(call.refusal("this result of"))] * (len(op.outputs) - len(results))
        for position, (result, tensor) in enumerate(zip(results, op.outputs)):
            if isinstance(result, Array) and tensor.dtype != tf.variant:
                shape = [size if isinstance(size, int) else None for size in result.shape]
                if not tensor.shape.is_compatible_with(shape):
                    raise call.refusal()
                results[position] = result.astype(dtype_name(tensor.dtype))
        return results[: len(op.outputs)]

    def _write(self, op: Any, variable: Any, operands: list[Any]) -> list[Any]:
        if not isinstance(variable, Variable) or self.assembler.graph is not self.assembler.main:
            raise UnsupportedError(
                "this line changes a variable inside of a branch or a loop",
                help="return the new value instead",
            )
        change = reading.Change(variable.label, current_origin(), variable.before)
        self.changes.setdefault(id(variable), change)
        absent = [x for x in (variable.array, *operands) if isinstance(x, Missing)]
        variable.array = absent[0] if absent else _WRITES[op.type](variable.array, *operands)  # type: ignore[operator]
        self.assembler.place([] if absent else variable.array)
        return []


def _known(x: Array) -> list[Any]:
    return [*x.known.flat] if x.known is not None and x.known.dtype == object else []
