"""Reads a TensorFlow function from the graph that `tf.function` makes of it.

A `tf.GradientTape` adds its backward pass to that graph as ordinary ops.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift import trees
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks import reading
from tensorlift.frameworks.tensorflow.tracing import internals
from tensorlift.frameworks.tensorflow.tracing.contents import Missing, Variable, dtype_name
from tensorlift.frameworks.tensorflow.tracing.reader import Reader
from tensorlift.frameworks.tensorflow.tracing.watching import Watcher
from tensorlift.graphs.algebra.arrays import Array, constant
from tensorlift.graphs.assembling import Assembler
from tensorlift.graphs.hints import given_name
from tensorlift.graphs.programs import Program
from tensorlift.pivot.info import TensorType


def read_function(function: Any, args: tuple[Any, ...], **options: Any) -> Program:
    tracer: Any = sys.modules[__name__]
    return reading.read_traced(tracer, function, args, **options)


def differentiate(function: Any, argnums: int | Sequence[int], with_value: bool) -> Any:
    return reading.differentiated(function, _value_and_gradients, argnums, with_value)


def _value_and_gradients(function: Callable[..., Any], given: Sequence[Any]) -> tuple[Any, Any]:
    leaves = [leaf if _is_variable(leaf) else tf.convert_to_tensor(leaf) for leaf in given]
    reading.require_differentiable((), [leaf.dtype.name for leaf in leaves])
    with tf.GradientTape() as tape:
        tape.watch(leaves)
        value = function(leaves)
    reading.require_differentiable(value.shape if is_tensor(value) else None, [])
    return value, tape.gradient(value, leaves, unconnected_gradients="zero")


def _is_variable(value: Any) -> bool:
    return isinstance(value, tf.Variable) or isinstance(getattr(value, "value", None), tf.Variable)


def is_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor) or _is_variable(value)


def as_tensor(value: Any) -> Any:
    return tf.convert_to_tensor(value) if is_tensor(value) else tf.constant(np.asarray(value))


def type_of(tensor: Any) -> TensorType:
    return TensorType(tuple(tensor.shape), dtype_name(tensor.dtype))


def transformation(function: Any) -> None:
    """TensorFlow transforms no functions."""


def _dense(leaf: Any) -> Any:
    """A leaf of the result as a tensor. The gradient of a gather is sparse."""
    convertible = is_tensor(leaf) or isinstance(leaf, tf.IndexedSlices)
    return tf.convert_to_tensor(leaf if convertible else reading.as_numpy(leaf))


def trace(
    call: reading.Flat, examples: Sequence[Any], inputs: Sequence[Array], assembler: Assembler
) -> reading.Trace:
    shapes = [[size if type(size) is int else None for size in x.shape] for x in inputs]
    held = {
        at: tf.Variable(example, shape=shapes[at], trainable=example.trainable)
        for at, example in enumerate(examples)
        if _is_variable(example)
    }
    passed = [at for at in range(len(inputs)) if at not in held]
    specs = [tf.TensorSpec(shapes[at], inputs[at].dtype) for at in passed]

    def flat(watcher: Watcher, *tensors: Any) -> None:
        leaves = held | dict(zip(passed, tensors))
        result = call([leaves[at] for at in range(len(inputs))])
        watcher.finish(tensors, reading.plain_result(result, watcher.converting(_dense)))

    watcher, graph = _graph_of(flat, specs)
    values: dict[str, Any] = {x.name: inputs[at] for at, x in zip(passed, watcher.arguments)}
    arguments = {id(variable.handle): inputs[at] for at, variable in held.items()}
    outer = {id(variable.handle): variable for variable in graph.variables}
    for external, placeholder in graph.captures:
        name = watcher.names.known.get(id(external))
        if id(external) in arguments:
            label = f"the argument `{given_name(arguments[id(external)].value) or 'variable'}`"
            values[placeholder.name] = Variable(arguments[id(external)], label)
        else:
            values[placeholder.name] = _captured(external, outer.get(id(external)), name, assembler)
    reader = Reader(assembler, watcher)
    reader.read(graph, values)
    results = trees.map_leaves(lambda tensor: _required(values[tensor.name]), watcher.results)
    reader.pair_gradients(graph, values)
    changed = [
        (outer[id(external)], outer[id(external)].read_value())
        for external, placeholder in graph.captures
        if id(external) not in arguments and id(values[placeholder.name]) in reader.changes
    ]
    run = functools.partial(_run, call, examples, changed)
    return reading.Trace(results, run, [*reader.changes.values()], differentiable=not held)


def _graph_of(flat: Callable[..., None], specs: Sequence[Any]) -> tuple[Watcher, Any]:
    """AutoGraph hides the user's own lines, so it runs only if a `tf.function` needs it."""
    converts = False
    while True:
        watcher = Watcher(converts=converts)
        function = tf.function(lambda *tensors: flat(watcher, *tensors), autograph=False)  # noqa: B023
        try:
            with watcher.watching():
                return watcher, function.get_concrete_function(*specs).graph
        except Exception as error:
            if watcher.may_convert and not converts:
                converts = True
            elif internals.asks_for_values(error):
                raise UnsupportedError(
                    "this line needs the values in a tensor, and only the example's would be "
                    "translated",
                    help="use `tf.where`, `tf.cond` or `tf.while_loop`, put `@tf.function` on the "
                    "function, or list the argument that decides it in `static_argnums`",
                    origin=watcher.origin_of(error),
                ) from error
            else:
                raise


def _captured(tensor: Any, variable: Any, name: str | None, assembler: Assembler) -> Any:
    """A tensor or a variable that the function closes over, as it is now."""
    try:
        source = tensor if variable is None else variable
        dtype_name(source.dtype)
    except UnsupportedError as error:
        return Missing(error)
    name = name or (None if variable is None else variable.name.partition(":")[0].lower())
    array = assembler.outside(constant(np.asarray(source.numpy()), name))
    return array if variable is None else Variable(Array(array.value), f"`{name}`", array.value)


def _required(value: Any) -> Array:
    if isinstance(value, Missing):
        raise value.error
    if not isinstance(value, Array):
        raise UnsupportedError("a result is no tensor of numbers", help="return plain tensors")
    return value


def _run(call: reading.Flat, examples: Sequence[Any], changed: Any, tensors: Sequence[Any]) -> Any:
    """Calls the function with each leaf as the kind of thing that its example is."""

    def like(example: Any, tensor: Any) -> Any:
        if _is_variable(example):
            return tf.Variable(tensor, trainable=example.trainable)
        plain = type(example) in (bool, int, float) and not internals.is_watched(tensor)
        return tensor.numpy().item() if plain else tensor

    try:
        return reading.plain_result(call([*map(like, examples, tensors)]), _dense)
    finally:
        for variable, before in changed:
            variable.assign(before)
