"""Recurrent layers as `LSTM`, `GRU` and `RNN` nodes, and sequences with steps left out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_size,
    as_tensor,
    build,
    cast,
    node,
    nodes,
    scan,
    writes,
)
from tensorlift.frameworks.onnx.models.modules import Settings, writes_layer
from tensorlift.frameworks.onnx.models.weights import Weights
from tensorlift.frameworks.onnx.runner_common import GATES
from tensorlift.frameworks.onnx.writing.shapes import positions
from tensorlift.pivot import ops

_OP_TYPES = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN", "relu": "RNN"}
_ACTIVATIONS = ("tanh", "relu", "sigmoid", "softsign")
"""Those that onnxruntime's recurrent kernels have. Any other makes a `Scan`."""


@dataclass(frozen=True)
class Packed:
    """Steps, time first, of which only the first `lengths` of each example count."""

    steps: Tensor
    lengths: Tensor


def _regated(op_type: str, array: np.ndarray) -> np.ndarray:
    gates = np.split(array, len(GATES[op_type]), axis=-1)
    return np.concatenate([gates[at] for at in np.argsort(GATES[op_type])], axis=-1)


def _kernels(op_type: str, *kernels: np.ndarray) -> np.ndarray:
    return np.stack([_regated(op_type, kernel).T for kernel in kernels])


def _biases(op_type: str, *biases: np.ndarray) -> np.ndarray:
    halves = (bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)]) for bias in biases)
    return np.stack([_regated(op_type, pair).ravel() for pair in halves])


_FORMS = {
    op_type: [functools.partial(form, op_type) for form in (_kernels, _kernels, _biases)]
    for op_type in GATES
}


def _size(layer: Settings) -> int:
    """The number of arrays of one cell."""
    return 2 + bool(layer.bias)


def _swapped(x: Tensor) -> Any:
    return build.swap_axes(x, first=0, second=1)


def _run(
    layer: Settings, weights: Weights, x: Tensor, states: Sequence[Tensor], lengths: Any = None
) -> tuple[Any, list[Any]]:
    """One node. Steps are (time, direction, batch, units), and states (direction, batch, units)."""
    op_type, size = _OP_TYPES[layer.cell], _size(layer)
    directions = len(weights) // size
    held = [
        weights.tensor(name, *range(at, len(weights), size), form=_FORMS[op_type][at])
        for at, name in enumerate(("kernel", "recurrent_kernel", "bias")[:size])
    ]
    x, units = cast(x, held[0].dtype), held[1].shape[-1]
    activation = layer.cell if op_type == "RNN" else getattr(layer, "activation", "tanh")
    reset_after = getattr(layer, "reset_after", True)
    if activation not in _ACTIVATIONS or x.dtype == "float64":
        return _scanned(op_type, held, x, states, lengths, activation, reset_after)
    functions = {"LSTM": ["sigmoid", activation, activation], "GRU": ["sigmoid", activation]}
    functions["RNN"] = [activation]
    state = (directions, x.shape[1], units)
    types = [((x.shape[0], *state), x.dtype)] + [(state, x.dtype)] * (1 + (op_type == "LSTM"))
    counts = None if lengths is None else cast(lengths, "int32")
    steps, *finals = nodes(
        op_type, x, *held, *[None] * (3 - size), counts, *states, types=types, hidden_size=units,
        direction="bidirectional" if directions == 2 else None,
        linear_before_reset=1 if op_type == "GRU" and reset_after else None,
        activations=None
        if activation == "tanh"
        else [name.title() for name in functions[op_type]] * directions,
    )  # fmt: skip
    return steps, finals


def _scanned(
    op_type: str, held: Sequence[Tensor], x: Tensor, states: Sequence[Tensor], lengths: Any,
    activation: str, reset_after: bool,
) -> tuple[Any, list[Any]]:  # fmt: skip
    """What `_run` gives, step by step."""
    units, count = held[1].shape[-1], len(GATES[op_type])
    act = functools.partial(build.activation, function=activation)
    zeros = build.full(0, shape=(x.shape[1], units), dtype=x.dtype)
    counted = positions(x.shape[0])[:, None, None] < (
        x.shape[0] if lengths is None else lengths[:, None]
    )

    def step(recurrent: Tensor, bias: Any, *values: Tensor) -> list[Any]:
        *old, mixed, kept = values
        own = build.split_equally(mixed, count=count, axis=1)
        fed = build.split_equally(build.add_optional(old[0] @ recurrent, bias), count=count, axis=1)
        sums = [a + b for a, b in zip(own, fed)]
        if op_type == "LSTM":
            cell = build.sigmoid(sums[2]) * old[1] + build.sigmoid(sums[0]) * act(sums[3])
            new = [build.sigmoid(sums[1]) * act(cell), cell]
        elif op_type == "GRU":
            update, reset = map(build.sigmoid, sums[:2])
            early = build.add_optional((reset * old[0]) @ recurrent, bias)[:, 2 * units :]
            new = [
                update * old[0]
                + (1 - update) * act(own[2] + (reset * fed[2] if reset_after else early))
            ]
        else:
            new = [act(sums[0])]
        return [*(build.where(kept, a, b) for a, b in zip(new, old)), build.where(kept, new[0], 0)]

    results = []
    for way, (kernel, recurrent, *bias) in enumerate(zip(*held)):
        first, second = build.split_equally(bias[0], count=2, axis=0) if bias else (None, None)
        mixed = build.add_optional(x @ _swapped(kernel), first)
        start = [part[way] for part in states] or [zeros] * (1 + (op_type == "LSTM"))
        body = functools.partial(step, _swapped(recurrent), second)
        results.append(scan(body, start, [mixed, counted], length=x.shape[0], reverse=bool(way)))
    *finals, steps = zip(*results)
    return build.stack(steps, axis=1), [build.stack(parts, axis=0) for parts in finals]


def _side_by_side(x: Tensor) -> Any:
    """(..., direction, batch, units) as (..., batch, direction * units)."""
    if x.shape[-3] == 1:
        return build.squeeze(x, axis=-3)
    return build.flatten(build.swap_axes(x, first=-3, second=-2), start=-2, end=-1)


# Stacks, as in PyTorch


def _directions(layer: Settings) -> int:
    return 1 + bool(layer.bidirectional)


@writes_layer(ops.recurrent, count=lambda layer: layer.layers * _directions(layer) * _size(layer))
def _recurrent(layer: Settings, x: Any, *, state: Any = None) -> tuple[Any, Any]:
    lengths = x.lengths if isinstance(x, Packed) else None
    steps = x.steps if isinstance(x, Packed) else _swapped(x) if layer.batch_first else x
    count, ways, finals = _directions(layer) * _size(layer), _directions(layer), []
    for depth in range(layer.layers):
        weights = layer.weights.part(str(depth) if layer.layers > 1 else "", depth * count, count)
        rows = slice(depth * ways, (depth + 1) * ways) if layer.layers > 1 else slice(None)
        steps, last = _run(layer, weights, steps, [x[rows] for x in trees.leaves(state)], lengths)
        steps = _side_by_side(steps)
        finals.append(last)
    stacked = tuple(build.concatenate(parts, axis=0) for parts in zip(*finals))
    if lengths is not None:
        steps = Packed(steps, lengths)
    elif layer.batch_first:
        steps = _swapped(steps)
    return steps, stacked if layer.cell == "lstm" else stacked[0]


writes(ops.recurrent_steps)(lambda result: result[0])


@writes(ops.recurrent_summary)
def _recurrent_summary(result: Any, *, cell: str, bidirectional: Any) -> Any:
    hidden, ways = result[1][0] if cell == "lstm" else result[1], 1 + bool(bidirectional)
    return _side_by_side(hidden if hidden.shape[0] == ways else hidden[-ways:])


@writes(ops.pack_steps)
def _pack_steps(x: Tensor, lengths: Any, *, batch_first: bool) -> Packed:
    return Packed(_swapped(x) if batch_first else x, as_tensor(lengths, "int64"))


@writes(ops.unpack_steps)
def _unpack_steps(packed: Packed, *, batch_first: bool, value: Any, length: Any) -> tuple[Any, Any]:
    steps, lengths = packed.steps, packed.lengths
    count = as_size(build.reduce_max(lengths, axis=None) if length is None else length)
    amounts = [(0, count - steps.shape[0]), *[(0, 0)] * (steps.ndim - 1)]
    steps = build.pad_axes(steps, amounts=amounts, mode="constant", value=0)
    kept = build.expand_dims(positions(count)[:, None] < lengths, axis=[*range(2, steps.ndim)])
    steps = build.where(kept, steps, value)
    return _swapped(steps) if batch_first else steps, lengths


# Single cells


@writes_layer(ops.recurrent_cell, count=_size)
def _cell(layer: Settings, x: Tensor, *, state: Any = None) -> Any:
    _, finals = _run(layer, layer.weights, x[None], [part[None] for part in trees.leaves(state)])
    new = tuple(map(_side_by_side, finals))
    return new if layer.cell == "lstm" else new[0]


@writes_layer(ops.cell_step, count=_size)
def _cell_step(layer: Settings, x: Tensor, states: Any) -> Any:
    new = trees.leaves(_cell(layer, x, state=states))
    return new[0], new


# Layers with masks, as in Keras


@writes_layer(ops.cell_scan, count=lambda layer: _size(layer) * (1 + (layer.merge is not None)))
def _cell_scan(layer: Settings, x: Tensor, *, initial_state: Any = None, mask: Any = None) -> Any:
    ways, given = 1 + (layer.merge is not None), trees.leaves(initial_state)
    parts = len(given) // ways
    states = [build.stack(given[at::parts], axis=0) for at in range(parts)]
    mask = None if mask is None else cast(mask, "bool")
    if layer.backwards:
        x, mask = build.flip(x, axis=1), None if mask is None else build.flip(mask, axis=1)
    if mask is None:
        steps, finals = _run(layer, layer.weights, _swapped(x), states)
        steps, last = build.transpose(steps, perm=(2, 0, 1, 3)), _swapped(finals[0])
    else:
        steps, last, finals = _masked(layer, x, states, mask)
    both = steps if layer.sequences else last
    if layer.merge in (None, "concat"):
        outputs = [build.flatten(both, start=-2, end=-1)]
    else:
        outputs = build.axis_slices(both, axis=-2)
        how = {"sum": "add", "mul": "multiply", "ave": "mean"}.get(layer.merge)
        outputs = outputs if how is None else [build.merge(outputs, how=how)]
    if layer.state:
        outputs += [part[way] for way in range(ways) for part in finals]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _masked(
    layer: Settings, x: Tensor, states: Sequence[Tensor], mask: Tensor
) -> tuple[Any, Any, list[Any]]:
    """The steps and the last output, batch first, and the states.

    A mask may have holes, and the node takes only lengths. So the kept steps move to the front.
    """
    seen = build.cumsum(cast(mask, "int64"), axis=1)
    lengths, times = seen[:, -1], build.broadcast_to(positions(x.shape[1]), shape=seen.shape)
    places = build.where(mask, seen - 1, lengths[:, None] + times - seen)
    order = build.put_along(times, places, times, axis=1, add=False)
    steps, finals = _run(layer, layer.weights, _swapped(_rows(x, order)), states, lengths)
    steps = _rows(build.transpose(steps, perm=(2, 0, 1, 3)), build.maximum(seen - 1, 0))
    # A masked step repeats the one before, unless the layer runs both ways.
    steps = build.where((seen > 0 if layer.merge is None else mask)[:, :, None, None], steps, 0)
    begun = (lengths > 0)[:, None]
    before: list[Any] = [*states] if states else [0, 0]
    finals = [build.where(begun, new, old) for new, old in zip(finals, before)]
    return steps, _swapped(build.where(begun, finals[0], 0) if states else finals[0]), finals


def _rows(x: Tensor, order: Tensor) -> Tensor:
    """For each example, its steps at these positions."""
    return node("GatherND", x, order[..., None], batch_dims=1, shape=x.shape)


@writes(ops.mask_steps)
def _mask_steps(x: Tensor, *, value: Any, masks: Any) -> Any:
    return x * cast(build.reduce_any(x != value, axis=-1, keepdims=True), x.dtype)


@writes(ops.masked_mean)
def _masked_mean(x: Tensor, mask: Any = None, *, keepdims: bool) -> Any:
    if mask is None:
        return build.reduce_mean(x, axis=1, keepdims=keepdims)
    shares = cast(mask, x.dtype)[..., None]
    total, count = (build.reduce_sum(y, axis=1, keepdims=keepdims) for y in (x * shares, shares))
    return total / count


@writes_layer(ops.masked_mean, count=lambda layer: 0)
def _masked_mean_layer(layer: Settings, x: Tensor, mask: Any = None) -> Any:
    return _masked_mean(x, mask, keepdims=layer.keepdims)
