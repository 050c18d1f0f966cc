"""Reads a PyTorch function by running it, and recording each ATen op that reaches a kernel.

That is below autograd and `torch.func`, so their backward passes and batching are ordinary ops.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tensorlift.frameworks import reading
from tensorlift.frameworks.torch.runner import to_tensor
from tensorlift.frameworks.torch.tracing import control, internals
from tensorlift.frameworks.torch.tracing.recording import Recorder
from tensorlift.frameworks.torch.tracing.sizes import FreeSizes, dtype_name, type_of
from tensorlift.frameworks.torch.tracing.watching import Watcher
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.assembling import Assembler
from tensorlift.graphs.describing import Step
from tensorlift.graphs.programs import Program

__all__ = ["as_tensor", "differentiate", "is_tensor", "read_function", "trace", "type_of"]

_TRANSFORMATIONS = {
    "grad": "grad",
    "grad_and_value": "grad_and_value",
    "jacrev": "jacobian",
    "jacfwd": "jacobian",
    "vmap": "batched",
}


def read_function(function: Any, args: tuple[Any, ...], **options: Any) -> Program:
    tracer: Any = sys.modules[__name__]
    return reading.read_traced(tracer, function, args, **options)


def differentiate(function: Any, argnums: int | Sequence[int], with_value: bool) -> Any:
    """By autograd itself, which takes every `torch.autograd.Function`, as `torch.func` does not."""
    return reading.differentiated(function, _value_and_gradients, argnums, with_value)


def _value_and_gradients(function: Callable[..., Any], given: Sequence[Any]) -> tuple[Any, Any]:
    tensors = [torch.as_tensor(leaf) for leaf in given]
    reading.require_differentiable((), [dtype_name(tensor.dtype) for tensor in tensors])
    again = any(tensor.requires_grad for tensor in tensors)
    leaves = [tensor.view_as(tensor).requires_grad_() for tensor in tensors]
    with torch.enable_grad():
        value = function(leaves)
    reading.require_differentiable(value.shape if is_tensor(value) else None, [])
    if not value.requires_grad:
        return value, [*map(torch.zeros_like, leaves)]
    return value, torch.autograd.grad(value, leaves, create_graph=again, materialize_grads=True)


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def as_tensor(value: Any) -> torch.Tensor:
    tensor = value.detach().cpu() if is_tensor(value) else to_tensor(np.asarray(value))
    return tensor.clone()


def transformation(function: Any) -> Step | None:
    code = getattr(function, "__code__", None)
    if code is None or not code.co_filename.startswith(internals.TORCH_FOLDER):
        return None
    kind = _TRANSFORMATIONS.get(code.co_qualname.partition(".")[0])
    if kind is None:
        return None
    variables = inspect.getclosurevars(function).nonlocals
    kind = "grad_with_aux" if kind == "grad" and variables.get("has_aux") else kind
    return Step(kind, variables.get("argnums", ()))


def trace(
    call: reading.Flat, examples: Sequence[Any], inputs: Sequence[Array], assembler: Assembler
) -> reading.Trace:
    given = [
        as_tensor(x if is_tensor(x) else reading.as_numpy(x, array.dtype))
        for x, array in zip(examples, inputs)
    ]
    sizes = FreeSizes(given, inputs)
    recorder = Recorder(assembler, sizes)
    try:
        with internals.plain_kernels(), sizes.active() as tensors:
            for tensor, example, array in zip(tensors, examples, inputs):
                tensor.requires_grad_(getattr(example, "requires_grad", False))
                recorder.memory.add_argument(tensor, array)
            with control.traced_by(recorder), recorder, Watcher(recorder):
                result = call(tensors)
        results = reading.plain_result(result, recorder.result)
    finally:
        recorder.memory.restore()
    sizes.require_free()
    if recorder.custom_call:
        with assembler.at(recorder.custom_call):
            reading.note_custom_gradient()
    run = functools.partial(_run, call, examples, recorder.memory.restore)
    return reading.Trace(results, run, [*recorder.memory.changes.values()])


def _run(
    call: reading.Flat, examples: Sequence[Any], restore: Callable[[], None], tensors: Sequence[Any]
) -> Any:
    """Calls the function with each leaf as the kind of thing that its example is."""

    def like(example: Any, tensor: torch.Tensor) -> Any:
        if tensor.requires_grad:
            return tensor
        if type(example) in (bool, int, float):
            return tensor.item()
        return tensor.clone().requires_grad_(getattr(example, "requires_grad", False))

    def convert(leaf: Any) -> Any:
        return leaf.clone() if is_tensor(leaf) else as_tensor(reading.as_numpy(leaf))

    try:
        with torch.enable_grad(), control.in_python():
            return reading.plain_result(call([*map(like, examples, tensors)]), convert)
    finally:
        restore()
