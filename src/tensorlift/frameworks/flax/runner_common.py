"""The weights of Flax NNX's layers in the form that pairs them with those of other frameworks."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from flax import nnx

from tensorlift.frameworks.flax import runner
from tensorlift.frameworks.flax.layouts import Contraction
from tensorlift.frameworks.running import CommonLayer

Arrays = Sequence[np.ndarray]

NORMS = (nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm, nnx.GroupNorm, nnx.InstanceNorm)
CELLS = (nnx.OptimizedLSTMCell, nnx.LSTMCell, nnx.GRUCell, nnx.SimpleCell)
_PROJECTIONS = ("query", "key", "value", "out")
_GATES = (("ii", "if_", "ig", "io"), ("hi", "hf", "hg", "ho"))


def common_layers(model: Any) -> list[CommonLayer]:
    names = {id(weight): name for name, weight in runner.weights(model).items()}
    found, inside = [], set[int]()
    for path, layer in runner.layers(model).items():
        for kind, variables, *conversions in () if id(layer) in inside else _parts(layer):
            inside.update(map(id, runner.layers(layer).values()))
            if held := tuple(names[id(one)] for one in variables if id(one) in names):
                found.append(CommonLayer((path,), kind, layer, held, *conversions))
    return found


def innermost_layers(model: Any) -> list[Any]:
    """The layers that hold no others, or none but the parts that Flax itself builds them from."""
    whole = (nnx.MultiHeadAttention, nnx.RNN, nnx.Bidirectional, *CELLS)
    found, inside = [], set[int]()
    for layer in runner.layers(model).values():
        parts = runner.layers(layer).values()
        if id(layer) not in inside and (len(parts) == 1 or isinstance(layer, whole)):
            found += [layer] * callable(layer)
            inside.update(map(id, parts))
    return found


def _parts(layer: Any) -> Iterator[tuple[Any, ...]]:
    def own(holder: Any, *attributes: str) -> list[Any]:
        found = (getattr(holder, attribute, None) for attribute in attributes)
        return [variable for variable in found if variable is not None]

    affine = own(layer, "kernel", "bias")
    if isinstance(layer, nnx.Linear):
        yield "dense", affine
    elif isinstance(layer, nnx.LinearGeneral) and not layer.batch_axis:
        yield "dense", affine, functools.partial(_merged, [layer]), _reshaping(affine)
    elif isinstance(layer, nnx.Einsum) and (plan := Contraction.of(layer.einsum_str or "")):
        yield "dense", affine, plan.to_dense, functools.partial(plan.from_dense, layer.kernel_shape)
    elif isinstance(layer, nnx.PReLU):
        slope = own(layer, "negative_slope")
        yield "slope", slope, functools.partial(reshaped, [(1,)]), _reshaping(slope)
    elif isinstance(layer, nnx.ConvTranspose) and not layer.transpose_kernel:
        yield "convolution", affine, mirrored, mirrored
    elif isinstance(layer, nnx.Conv | nnx.ConvTranspose):
        yield "convolution", affine
    elif isinstance(layer, nnx.Embed):
        yield "embedding", own(layer, "embedding")
    elif isinstance(layer, NORMS):
        # The scale of several axes is stored flat.
        variables = own(layer, "scale", "bias", "mean", "var")
        yield "norm", variables, list, _reshaping(variables)
    elif isinstance(layer, nnx.MultiHeadAttention) and not layer.normalize_qk:
        dense = own(layer, *_PROJECTIONS)
        variables = [one for part in dense for one in own(part, "kernel", "bias")]
        yield "attention", variables, functools.partial(_merged, dense), _reshaping(variables)
    elif isinstance(layer, nnx.LSTMCell):
        inputs, states = (own(layer, *names) for names in _GATES)
        variables = [*(part.kernel for part in (*inputs, *states)), *(h.bias for h in states)]
        yield "recurrent", variables, joined_gates, split_gates
    elif isinstance(layer, CELLS):
        dense = own(layer, "dense_i", "dense_h")
        biases = [bias for part in dense for bias in own(part, "bias")]
        variables = [*(part.kernel for part in dense), *biases]
        # A GRU applies its reset gate between its two biases, so they cannot be added up.
        if isinstance(layer, nnx.GRUCell) and biases and getattr(layer, "reset_after", True):
            yield "recurrent", variables, _stacked, functools.partial(_unstacked, len(biases))
        else:
            yield "recurrent", variables


def _reshaping(variables: Sequence[Any]) -> Any:
    return functools.partial(reshaped, [tuple(variable.shape) for variable in variables])


def reshaped(shapes: Sequence[tuple[int, ...]], values: Arrays) -> Arrays:
    """A value of another size is left for the caller to refuse."""
    return [x.reshape(to) if x.size == np.prod(to) else x for x, to in zip(values, shapes)]


def _merged(dense: Sequence[Any], values: Arrays) -> Arrays:
    """Each kernel as a matrix and each bias as a vector."""
    rest = iter(values)
    merged: list[np.ndarray] = []
    for layer in dense:
        merged.append(next(rest).reshape(np.prod(layer.in_features), -1))
        merged += [] if layer.bias is None else [next(rest).reshape(-1)]
    return merged


def mirrored(values: Arrays) -> Arrays:
    """Flax's own kernel of a transposed convolution is that of a plain one over spread cells."""
    kernel, *bias = values
    return [np.flip(kernel, tuple(range(kernel.ndim - 2))).swapaxes(-1, -2), *bias]


def joined_gates(values: Arrays) -> Arrays:
    return [np.concatenate(values[start : start + 4], axis=-1) for start in (0, 4, 8)]


def split_gates(values: Arrays) -> Arrays:
    return [gate for value in values for gate in np.split(value, 4, axis=-1)]


def _stacked(values: Arrays) -> Arrays:
    kernel, recurrent, bias, *second = values
    return [kernel, recurrent, np.stack([bias, *(second or [np.zeros_like(bias)])])]


def _unstacked(count: int, values: Arrays) -> Arrays:
    kernel, recurrent, biases = values
    first, second = biases if biases.ndim == 2 else (biases, np.zeros_like(biases))
    if count == 2:
        return [kernel, recurrent, first, second]
    # Flax's own cell has no place for the candidate's second bias, and comparing shows the loss.
    gates = np.arange(len(second)) < 2 * len(second) // 3
    return [kernel, recurrent, first + second * gates]
