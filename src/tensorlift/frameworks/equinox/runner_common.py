"""The weights of Equinox's layers in the form that is the same in every framework."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from equinox import nn

from tensorlift.frameworks.equinox import leaves
from tensorlift.frameworks.running import CommonLayer

Arrays = Sequence[np.ndarray]
NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.BatchNorm)
CELLS = (nn.GRUCell, nn.LSTMCell)


def innermost_layers(model: Any) -> list[Any]:
    """The layers that hold no others, or none but the parts that Equinox builds them from."""
    found, inside = [], set[int]()
    for layer in leaves.layers(model).values():
        parts = [*leaves.layers(layer).values()]
        whole = len(parts) == 1 or isinstance(layer, nn.MultiheadAttention | nn.BatchNorm)
        if whole and id(layer) not in inside:
            found.append(layer)
            inside.update(map(id, parts))
    return found


def common_layers(model: Any) -> list[CommonLayer]:
    paths = {id(layer): path for path, layer in leaves.layers(model).items()}
    found = []
    for layer in innermost_layers(model):
        path, own = paths[id(layer)], leaves.weights(layer)
        names = tuple(f"{path}.{name}".lstrip(".") for name in own)
        for kind, *conversions in _forms(layer) if names else ():
            found.append(CommonLayer((path,), kind, layer, names, *conversions))
    return found


def _forms(layer: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(layer, nn.Linear):
        yield "dense", _transposed, _transposed
    elif isinstance(layer, nn.MultiheadAttention):
        yield "attention", _transposed, _transposed
    elif isinstance(layer, nn.Conv):
        yield "convolution", _from_kernel, _to_kernel
    elif isinstance(layer, nn.ConvTranspose):
        conversions = (_from_transposed, _to_transposed)
        yield "convolution", *(functools.partial(one, layer.groups) for one in conversions)
    elif isinstance(layer, nn.Embedding):
        yield ("embedding",)
    elif isinstance(layer, NORMS):
        yield ("norm",)
    elif isinstance(layer, nn.LSTMCell):
        yield "recurrent", _transposed, _transposed
    elif isinstance(layer, nn.GRUCell):
        yield "recurrent", _from_gru, _to_gru


def _transposed(values: Arrays) -> Arrays:
    return [x.T for x in values]


def _from_kernel(values: Arrays) -> Arrays:
    kernel, *bias = values
    return [np.moveaxis(kernel, (0, 1), (-1, -2)), *(x.ravel() for x in bias)]


def _to_kernel(values: Arrays) -> Arrays:
    kernel, *bias = values
    ones = [1] * (kernel.ndim - 2)
    return [np.moveaxis(kernel, (-1, -2), (0, 1)), *(x.reshape(-1, *ones) for x in bias)]


def _other_way(groups: int, kernel: np.ndarray) -> np.ndarray:
    """Mirrors an (out, in / groups, *space) kernel, and swaps each group's inputs and outputs."""
    grouped = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    return np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, kernel.ndim)))


def _from_transposed(groups: int, values: Arrays) -> Arrays:
    return _from_kernel([_other_way(groups, values[0]), *values[1:]])


def _to_transposed(groups: int, values: Arrays) -> Arrays:
    kernel, *bias = _to_kernel(values)
    return [_other_way(groups, kernel), *bias]


def _from_gru(values: Arrays) -> Arrays:
    """Of the biases of the state, Equinox has only the candidate's."""
    kernels, biases = _transposed(values[:2]), values[2:]
    if not biases:
        return kernels
    return [*kernels, np.stack([biases[0], np.pad(biases[1], (2 * len(biases[1]), 0))])]


def _to_gru(values: Arrays) -> Arrays:
    if len(values) == 2:
        return _transposed(values)
    (first, second), gates = values[2], 2 * len(values[1])
    joined = np.concatenate([first[:gates] + second[:gates], first[gates:]])
    return [*_transposed(values[:2]), joined, second[gates:]]
