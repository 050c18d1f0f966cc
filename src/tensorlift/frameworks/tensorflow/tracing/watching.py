"""Follows the making of a graph: whose line each op comes from, and what each gradient is of."""

from __future__ import annotations

import ast
import dataclasses
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.checking.failures import is_users, origin_of
from tensorlift.frameworks.running import replaced
from tensorlift.frameworks.tensorflow.tracing import internals
from tensorlift.graphs.graph import NOWHERE, Provenance
from tensorlift.graphs.locating import Names, Places, Stack, is_machinery
from tensorlift.graphs.sources import Sources, users_line
from tensorlift.pivot.info import Origin

_ENTRY = os.path.join(os.path.dirname(__file__), "__init__.py")
_KERAS = os.sep + os.path.join("keras", "src", "")
_KERAS_LAYERS = os.path.join(_KERAS, "layers", "")
_CALLING_LAYER = os.path.join(_KERAS_LAYERS, "layer.py")
_CHAINS = tuple(
    os.path.join(_KERAS, *path) for path in [("ops", "function.py"), ("models", "sequential.py")]
)
_READING_VARIABLES = ("ReadVariableOp", "ResourceGather", "Placeholder")


def is_plumbing(file: str) -> bool:
    """Keras's layers are written as a user would write them, so their lines are worth quoting."""
    if _KERAS in file:
        return _KERAS_LAYERS not in file or file.endswith(_CALLING_LAYER)
    return is_machinery(file) or file.startswith((internals.TENSORFLOW_FOLDER, "<string>"))


def _frames() -> Iterator[FrameType]:
    """The frames inside of the trace, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (frame.f_code.co_name, frame.f_code.co_filename) != ("flat", _ENTRY):
        yield frame
        frame = frame.f_back


def _linked_layer(frame: FrameType) -> Any:
    """The node of a functional model, or the layer of a sequential one, that is being called."""
    return frame.f_locals.get("node", frame.f_locals.get("layer"))


def _handles_in(name: str, value: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(value, tf.Variable):
        yield value.handle, name
    elif isinstance(value, tf.Tensor):
        yield value, name
    elif "keras" in sys.modules and isinstance(value, sys.modules["keras"].Layer):
        for weight in value.weights:
            yield weight.value.handle, "/".join(weight.path.split("/")[-2:])


class _Places(Places):
    """Leads from the code that AutoGraph has written back to the user's statements."""

    def __init__(self) -> None:
        super().__init__(is_plumbing)
        self.lines: dict[tuple[str, int], tuple[str, int]] = {}
        self.sources = Sources()

    def origin(self, found: Origin) -> Origin:
        if (found.file, found.line) not in self.lines:
            return found
        file, line = self.lines[found.file, found.line]
        tree = ast.parse("".join(linecache.getlines(file)))
        statements = [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and x.lineno <= line]
        holding = [x for x in statements if line <= (x.end_lineno or 0)]
        part: Any = max(holding, key=lambda statement: statement.lineno, default=None)
        if isinstance(part, ast.Assign) and self.sources.target(found) is None:
            part = part.targets[0]  # It quotes the statement, and gives no name to an inner step.
        elif not isinstance(part, ast.AugAssign):
            part = getattr(part, "value", None) or getattr(
                part, "test", getattr(part, "iter", None)
            )
        if part is None:
            return Origin(file, line)
        return Origin(file, part.lineno, part.col_offset, part.end_lineno, part.end_col_offset)


@dataclasses.dataclass(frozen=True)
class _Mark:
    stack: Stack


class Watcher:
    def __init__(self, *, converts: bool) -> None:
        self.converts = converts
        """Whether AutoGraph rewrites each `tf.function`, as it does when that is called."""
        self.may_convert = False
        self.places, self.names = _Places(), Names(_handles_in)
        self.provenances: dict[Any, Provenance] = {}
        self.latest = NOWHERE
        self.gradients: list[tuple[Any, Any]] = []
        self.custom_call: Provenance | None = None
        """The first `tf.custom_gradient` since the last backward pass."""
        self.arguments: Sequence[Any] = ()
        self.results: Any = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        differentiate = tf.GradientTape.gradient

        def gradient(tape: Any, target: Any, sources: Any, *args: Any, **keywords: Any) -> Any:
            found = differentiate(tape, target, sources, *args, **keywords)
            self.gradients += zip(tf.nest.flatten(found), tf.nest.flatten(sources))
            self.custom_call = None
            return found

        with (
            internals.observing(self._made, lambda: _Mark(self._locate().stack), self._inline),
            replaced(tf.GradientTape, "gradient", gradient),
        ):
            yield

    def converting(self, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`convert` for the results, under which a sparse gradient stays what it is."""

        def converted(leaf: Any) -> Any:
            before = {*self.provenances} if isinstance(leaf, tf.IndexedSlices) else None
            tensor = convert(leaf)
            if before is not None:
                self.gradients += [(tensor, x) for found, x in self.gradients if found is leaf]
                place = self.provenances.get(leaf.values.op, NOWHERE)
                self.provenances.update(dict.fromkeys({*self.provenances} - before, place))
            return tensor

        return converted

    def finish(self, arguments: Sequence[Any], results: Any) -> None:
        self.arguments, self.results = arguments, results

    def function_name(self, graph: Any, caller: Provenance) -> str | None:
        """The name of the user's function of which `graph` was made, for a call at `caller`."""
        stacks = (self.provenances.get(op, NOWHERE).stack for op in graph.get_operations())
        inner = next((x[len(caller.stack)] for x in stacks if len(x) > len(caller.stack)), None)
        function = inner and not self.converts and self.places.sources.function_around(inner)
        return function.name if function else None

    def origin_of(self, error: BaseException) -> Origin | None:
        """The user's line at which `error` was raised, or else the last one that made an op."""
        found = origin_of(error)
        return users_line(self.latest.stack) if self.converts or not found else found

    def _inline(self, function: Any, autograph: bool, args: Any, keywords: Any) -> Any:
        def as_tensor(leaf: Any) -> Any:
            return tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf

        code = getattr(function, "__code__", None)
        self.may_convert |= autograph and (code is None or is_users(code.co_filename))
        args, keywords = tf.nest.map_structure(as_tensor, (args, keywords))
        rewritten = autograph and self.converts
        return (internals.converted(function) if rewritten else function)(*args, **keywords)

    def _made(self, op: Any) -> None:
        self.latest = self.provenances[op] = self._locate()
        if op.type in _READING_VARIABLES:
            self.names.learn([x for x in _frames() if is_users(x.f_code.co_filename)][::-1])
        if op.type == "IdentityN" and "_gradient_op_type" in op.node_def.attr:
            self.custom_call = self.custom_call or self.latest

    def _locate(self) -> Provenance:
        own: list[Any] = []
        for frame in _frames():
            step = internals.differentiated_step(frame)
            if step is not None:
                return self._backward(step, own)
            own.append((frame.f_code, frame.f_lasti))
            if frame.f_code.co_filename.endswith(_CHAINS):
                own.append(self.places.link(frame, _linked_layer(frame)))
            if self.converts and (function := internals.converted_function(frame)):
                self.places.lines.update(internals.original_lines(function))
        return self.places.provenance(self.places.stack(own))

    def _backward(self, step: Any, own: list[Any]) -> Provenance:
        """Between two steps, contributions are added up or a custom gradient runs."""
        if isinstance(step, _Mark):
            return self.places.provenance(step.stack, True)
        if step is not True:
            return self.places.provenance(self.provenances.get(step, self.latest).stack, True)
        return self.places.provenance(self.places.stack(own) or self.latest.stack, True)
