"""Looks inside an ONNX model for the verifier. A weight's purpose shows in the node that takes it.

An initializer can state it instead, under `role` in its tensor's `metadata_props`: `fixed` for a
constant, `frozen` for a weight that is not to be trained, or `learnt` for any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.onnx.runner import NO_TRAINING
from tensorlift.frameworks.onnx.runner_common import GATES, common_layers
from tensorlift.frameworks.onnx.runner_live import Model, Weight, pinned_draws
from tensorlift.frameworks.running import (
    Draw,
    Gradients,
    LayerObserver,
    Role,
    WeightInfo,
    replaced,
)

__all__ = ["common_layers"]

_PASSING = ("Transpose", "Identity", "Cast")
# By op, the first of the inputs that hold settings.
_SETTINGS = {
    **dict.fromkeys(("Resize", "Upsample", "Clip", "Pow", "Pad", "Dropout", "OneHot"), 1),
    **dict.fromkeys(("Range", "NonMaxSuppression"), 0),
}


def describe(model: Model) -> dict[str, WeightInfo]:
    layers = {layer.node: layer for layer in model.layers.values()}
    described = {}
    for name, weight in model.weights.items():
        uses = [*_uses(weight.value)]
        stated = weight.value.const_value.metadata_props.get("role")
        found = [_role(weight, *use) for use in uses]
        # A table that is tied to an output layer still bounds the ids.
        role, fan_in = min(found, key=lambda x: x[0] != "embedding", default=("fixed", 1))
        looks_fixed = role == "vector" and not stated and _is_constant(weight, uses)
        if stated == "fixed" or name in model.constants or looks_fixed:
            role = "fixed"
        node = next((node for node, _, _ in uses if node in layers), None)
        is_norm = node is not None and node.op_type.endswith("Normalization")
        described[name] = WeightInfo(
            role=role,
            trainable=role not in ("fixed", "mean", "variance") and stated != "frozen",
            layer=layers.get(node, model),
            fan_in=fan_in,
            epsilon=node.attributes.get_float("epsilon", 1e-5) if node and is_norm else None,
        )
    return described


def gradients(
    model: Model, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray | None]
) -> Gradients:
    raise NotImplementedError(NO_TRAINING)


def penalty(model: Model) -> float:
    return 0.0


def observing(
    model: Model, observer: LayerObserver, lineage: Lineage | None = None
) -> AbstractContextManager[None]:
    return replaced(model, "observer", observer)


undrawn = nullcontext


def constructing(observer: Callable[[Any], None]) -> AbstractContextManager[None]:
    return nullcontext()


@contextmanager
def pinned(draws: list[Draw], *, mark: bool) -> Iterator[None]:
    token = pinned_draws.set(draws)
    try:
        yield
    finally:
        pinned_draws.reset(token)


def calibrating(model: Model) -> AbstractContextManager[None]:
    return nullcontext()


@contextmanager
def preserved(model: Model) -> Iterator[None]:
    saved = [(weight.value, weight.value.const_value) for weight in model.weights.values()]
    try:
        yield
    finally:
        for value, tensor in saved:
            value.const_value = tensor


def double_precision(model: Model) -> AbstractContextManager[None]:
    raise NotImplementedError("an ONNX graph computes in the types that it states")


def _uses(value: Any, transposed: bool = False) -> Iterator[tuple[Any, int, bool]]:
    """Each node that computes with `value`, at which input, and whether it is transposed there."""
    for node, position in value.uses():
        if node.op_type in _PASSING and node.outputs[0].uses():
            yield from _uses(node.outputs[0], transposed != (node.op_type == "Transpose"))
        elif node.op_type not in ("Shape", "Size"):
            yield node, position, transposed


def _role(weight: Weight, node: Any, position: int, transposed: bool) -> tuple[Role, int]:
    shape = weight.shape[::-1] if transposed else weight.shape
    given = node.attributes.get_int
    match node.op_type, position:
        case "Conv", 1:
            return "kernel", math.prod(shape[1:])
        case "ConvTranspose", 1:
            return "kernel", shape[0] * math.prod(shape[2:])
        case "Gemm", 1:
            return "kernel", shape[given("transB", 0)]
        case "MatMul", 1 if len(shape) == 2:
            return "kernel", shape[0]
        case "LSTM" | "GRU" | "RNN", 1 | 2:
            return "kernel" if position == 1 else "recurrent", shape[-1]
        case "Gather", 0 if len(shape) == 2 and given("axis", 0) == 0:
            return "embedding", 1
        case "BatchNormalization", 3 | 4:
            return "mean" if position == 3 else "variance", 1
    return "fixed" if position >= _SETTINGS.get(node.op_type, math.inf) else "vector", 1


def _is_constant(weight: Weight, uses: list[tuple[Any, int, bool]]) -> bool:
    """Exporters store the numbers of formulas and their masks among the weights."""
    values = weight.read()
    is_matrix = values.size not in values.shape and not any(x.op_type in GATES for x, *_ in uses)
    if is_matrix and values.any() and not values.all() and np.isin(values, (0, 1)).all():
        return True
    return not weight.shape or not (np.abs(values) < 1e30).all()
