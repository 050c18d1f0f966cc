"""The weights of ONNX's nodes in the form that pairs them with those of a hand port."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.runner_live import Model
from tensorlift.frameworks.running import CommonLayer

Arrays = Sequence[np.ndarray]

GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
"""Where ONNX keeps each gate of the common order."""


def common_layers(model: Model) -> list[CommonLayer]:
    found = []
    for path, layer in model.layers.items():
        for kind, values, *conversions in _parts(layer.node):
            names = tuple(value.name for value in values if value is not None)
            if names and all(name in model.weights for name in names):
                known_as = (names[0].rpartition(".")[0] or path, path)
                found.append(CommonLayer(known_as, kind, layer, names, *conversions))
    return found


def from_kernel(values: Arrays) -> Arrays:
    """A convolution's kernel and bias, or those of a dense layer that is stored as (out, in)."""
    return [np.transpose(x, (*range(2, x.ndim), 1, 0)) if x.ndim > 1 else x for x in values]


def from_cell(op_type: str, direction: int, values: Arrays) -> Arrays:
    """One direction of a recurrent node's `W`, `R` and maybe `B`."""
    # A GRU applies its reset gate between its two biases, so they cannot be added up.
    bias = [cell_bias(op_type, direction, x, summed=op_type != "GRU") for x in values[2:]]
    return [*(cell_kernel(op_type, direction, x) for x in values[:2]), *bias]


def cell_kernel(op_type: str, direction: int, value: np.ndarray) -> np.ndarray:
    return _regated(value[direction], GATES[op_type]).T


def cell_bias(op_type: str, direction: int, value: np.ndarray, *, summed: bool) -> np.ndarray:
    halves = np.stack([_regated(half, GATES[op_type]) for half in np.split(value[direction], 2)])
    return halves[0] + halves[1] if summed else halves


def _parts(node: Any) -> Iterator[tuple[Any, ...]]:
    given, own = node.attributes.get_int, node.inputs[1:]
    match node.op_type:
        case "Conv" | "ConvTranspose":
            yield "convolution", own, from_kernel, _to_kernel
        case "Gemm":
            yield "dense", own, *((from_kernel, _to_kernel) if given("transB", 0) else ())
        case "MatMul":
            sums = [x for x in node.outputs[0].consumers() if x.op_type == "Add"]
            yield (
                "dense",
                [*own, *(x for add in sums[:1] for x in add.inputs if x.is_initializer())],
            )
        case "Gather":
            yield "embedding", node.inputs[:1]
        case "LSTM" | "GRU" | "RNN" if node.attributes.get_string("direction") != "bidirectional":
            conversions = (
                functools.partial(from_cell, node.op_type, 0),
                functools.partial(_to_cell, node.op_type),
            )
            yield "recurrent", own[:3], *conversions
        case name if name.endswith("Normalization"):
            yield "norm", own


def _to_kernel(values: Arrays) -> Arrays:
    return [np.transpose(x, (-1, -2, *range(x.ndim - 2))) if x.ndim > 1 else x for x in values]


def _to_cell(op_type: str, values: Arrays) -> Arrays:
    order = np.argsort(GATES[op_type]).tolist()
    kernels = [_regated(x.T, order)[None] for x in values[:2]]
    if len(values) == 2:
        return kernels
    halves = values[2] if values[2].ndim == 2 else [values[2], np.zeros_like(values[2])]
    return [*kernels, np.concatenate([_regated(half, order) for half in halves])[None]]


def _regated(value: np.ndarray, order: Sequence[int]) -> np.ndarray:
    gates = np.split(value, len(order))
    return np.concatenate([gates[position] for position in order])
