"""Everything private of TensorFlow's that tracing a function touches."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.ops import Graph
from tensorflow.python.ops import control_flow_util_v2

from tensorlift.frameworks.running import replaced

TENSORFLOW_FOLDER = os.path.join(os.path.dirname(tf.__file__), "")
_MARK = "_tensorlift_place"
_GRADIENT_DRIVERS = ("imperative_grad", "_GradientsHelper")
_CACHED_GRAPHS = {
    "then_branch": "_true_graph",
    "else_branch": "_false_graph",
    "cond": "_cond_graph",
    "body": "_body_graph",
}


@contextmanager
def observing(
    made: Callable[[Any], None], mark: Callable[[], Any], inline: Callable[..., Any]
) -> Iterator[None]:
    """Reports each new op of this thread, and hands each call of a `tf.function` to `inline`.

    A tape forgets which op a step was, so each step is recorded with a `mark()`.
    """
    create, record_step, call = (
        Graph._create_op_internal,
        execute.record_gradient,
        Function.__call__,
    )
    thread = threading.get_ident()

    def create_op(*args: Any, **keywords: Any) -> Any:
        op = create(*args, **keywords)
        if threading.get_ident() == thread:
            made(op)
        return op

    def record_gradient(name: str, inputs: Any, attributes: Any, outputs: Any) -> None:
        marks = (_MARK, mark()) if threading.get_ident() == thread else ()
        record_step(name, inputs, (*(attributes or ()), *marks), outputs)

    def call_function(function: Any, *args: Any, **keywords: Any) -> Any:
        if threading.get_ident() != thread or tf.executing_eagerly():
            return call(function, *args, **keywords)
        return inline(function.python_function, function._autograph, args, keywords)

    with ExitStack() as stack:
        stack.enter_context(replaced(Graph, "_create_op_internal", create_op))
        stack.enter_context(replaced(execute, "record_gradient", record_gradient))
        stack.enter_context(replaced(Function, "__call__", call_function))
        yield


def differentiated_step(frame: FrameType) -> Any:
    """The mark or the op whose gradient `frame` computes, `True` between two steps, or `None`."""
    name = frame.f_code.co_name
    if not frame.f_code.co_filename.startswith(TENSORFLOW_FOLDER):
        return None
    if name == "_gradient_function":
        attributes = list(frame.f_locals["attr_tuple"] or ())
        return attributes[-1] if _MARK in attributes[-2:-1] else True
    if name == "_MaybeCompile":
        return frame.f_locals["op"]
    return name in _GRADIENT_DRIVERS or None


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as AutoGraph rewrites it."""
    enabled = ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED)
    wrapper: Callable[..., Any] = autograph.tf_convert(function, enabled, user_requested=True)
    return wrapper


def original_lines(function: Any) -> dict[tuple[str, int], tuple[str, int]]:
    """For each line of a function that AutoGraph has written, the user's file and line."""
    return {
        (line.filename, line.lineno): (origin.loc.filename, origin.loc.lineno)
        for line, origin in getattr(function, "ag_source_map", {}).items()
    }


def converted_function(frame: FrameType) -> Any:
    """The function that `frame` calls, if it is AutoGraph's caller of rewritten code."""
    return frame.f_locals.get("converted_f") if frame.f_code.co_name == "converted_call" else None


def asks_for_values(error: BaseException) -> bool:
    """Whether Python code has tried to look into a symbolic tensor."""
    signs = ("symbolic `tf.Tensor`", "symbolic tf.Tensor", "'SymbolicTensor'", "not 'Tensor'")
    return isinstance(error, tf.errors.OperatorNotAllowedInGraphError) or any(
        sign in str(error) for sign in signs
    )


def is_watched(tensor: Any) -> bool:
    return bool(record.should_record_backprop([tensor]))


def function_graph(op: Any, attribute: str, position: int | None = None) -> Any:
    """The graph of a function that `op` calls. The one that was traced has the original ops."""
    cache = _CACHED_GRAPHS.get(attribute, f"_branch_graph_{position}")
    found = getattr(op, cache, None)
    if found is None:
        function = op.get_attr(attribute)
        name = (function if position is None else function[position]).name
        found = control_flow_util_v2.get_func_graph(op, None, name)
    return found


def definition(op: Any) -> Any:
    return op_def_registry.get(op.type)


def is_stateful(op: Any) -> bool:
    return bool(op._is_stateful)


def run_op(op: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of an op of a graph for these values."""
    attributes: list[Any] = []
    for entry in definition(op).attr:
        value = op.get_attr(entry.name)
        if entry.type == "type":
            value = value.as_datatype_enum
        elif entry.type == "list(type)":
            value = [dtype.as_datatype_enum for dtype in value]
        attributes += [entry.name, value]
    tensors = [tf.constant(array, tensor.dtype) for array, tensor in zip(inputs, op.inputs)]
    name, count = op.type.encode(), len(op.outputs)
    results = execute.execute(name, count, tensors, tuple(attributes), context.context())
    return [np.asarray(result) for result in results]
