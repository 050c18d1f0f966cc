"""The weights of Linen's layers in the form that pairs them with those of other frameworks."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from flax import linen

from tensorlift.frameworks.flax.layouts import Contraction
from tensorlift.frameworks.flax.runner_common import (
    Arrays,
    joined_gates,
    mirrored,
    reshaped,
    split_gates,
)
from tensorlift.frameworks.linen import runner
from tensorlift.frameworks.linen.scopes import Weight
from tensorlift.frameworks.running import CommonLayer

NORMS = (linen.BatchNorm, linen.LayerNorm, linen.RMSNorm, linen.GroupNorm, linen.InstanceNorm)
LSTMS = (linen.LSTMCell, linen.OptimizedLSTMCell)
CELLS = (*LSTMS, linen.GRUCell, linen.SimpleCell)
_WHOLE = (linen.MultiHeadDotProductAttention, *CELLS)


def common_layers(model: Any) -> list[CommonLayer]:
    paths = {id(layer): path for path, layer in runner.layers(model).items()}
    found = []
    for layer in innermost_layers(model):
        path, held = paths[id(layer)], runner.weights(layer)
        for kind, names, *conversions in _parts(layer, held):
            if own := tuple(f"{path}.{name}".lstrip(".") for name in names if name in held):
                found.append(CommonLayer((path,), kind, layer, own, *conversions))
    return found


def innermost_layers(model: Any) -> list[Any]:
    """The layers that hold no others, or none but the parts that Flax itself builds them from."""
    every = runner.layers(model)
    holders = {path.rpartition(".")[0] for path in every if path}
    found: dict[str, Any] = {}
    whole: tuple[str, ...] = ()
    for path, layer in every.items():
        if not path.startswith(whole) and (path not in holders or isinstance(layer, _WHOLE)):
            found[path] = layer
            whole += (f"{path}." if path else "",) * isinstance(layer, _WHOLE)
    return [*found.values()]


def _parts(layer: Any, held: Mapping[str, Weight]) -> Iterator[tuple[Any, ...]]:
    def reshaping(names: Sequence[str]) -> Any:
        return functools.partial(reshaped, [held[name].shape for name in names if name in held])

    affine = ("kernel", "bias")
    if isinstance(layer, linen.Dense):
        yield "dense", affine
    elif isinstance(layer, linen.DenseGeneral) and not layer.batch_dims:
        count = len(layer.axis) if isinstance(layer.axis, Sequence) else 1
        yield "dense", affine, functools.partial(_merged, [count]), reshaping(affine)
    elif isinstance(layer, linen.Einsum) and (plan := Contraction.of(layer.einsum_str or "")):
        yield "dense", affine, plan.to_dense, functools.partial(plan.from_dense, layer.shape)
    elif isinstance(layer, linen.ConvTranspose) and not layer.transpose_kernel:
        yield "convolution", affine, mirrored, mirrored
    elif isinstance(layer, linen.Conv | linen.ConvTranspose):
        yield "convolution", affine
    elif isinstance(layer, linen.Embed):
        yield "embedding", ("embedding",)
    elif isinstance(layer, linen.PReLU):
        slope = ("negative_slope",)
        yield "slope", slope, functools.partial(reshaped, [(1,)]), reshaping(slope)
    elif isinstance(layer, NORMS):
        yield "norm", ("scale", "bias", "mean", "var")
    elif isinstance(layer, linen.MultiHeadDotProductAttention) and not layer.normalize_qk:
        names = [f"{part}.{name}" for part in ("query", "key", "value", "out") for name in affine]
        yield "attention", names, functools.partial(_merged, [1, 1, 1, 2]), reshaping(names)
    elif isinstance(layer, LSTMS):
        groups = (("i", "kernel"), ("h", "kernel"), ("h", "bias"))
        names = [f"{side}{gate}.{name}" for side, name in groups for gate in "ifgo"]
        yield "recurrent", names, joined_gates, split_gates
    elif isinstance(layer, linen.GRUCell):
        groups = (("i", "kernel"), ("h", "kernel"), ("i", "bias"))
        names = [f"{side}{gate}.{name}" for side, name in groups for gate in "rzn"]
        yield "recurrent", [*names, "hn.bias"], _from_gru, _to_gru
    elif isinstance(layer, linen.SimpleCell):
        yield "recurrent", ("i.kernel", "h.kernel", "i.bias")


def _merged(counts: Sequence[int], values: Arrays) -> Arrays:
    """Each kernel as a matrix, given how many of its axes take the input, and each bias flat."""
    each, merged = len(values) // len(counts), []
    for count, start in zip(counts, range(0, len(values), each)):
        kernel, *bias = values[start : start + each]
        merged += [kernel.reshape(math.prod(kernel.shape[:count]), -1), *map(np.ravel, bias)]
    return merged


def _from_gru(values: Arrays) -> Arrays:
    """Of the state's three biases, Linen has only the candidate's."""
    kernel, recurrent, bias = (np.concatenate(values[at : at + 3], axis=-1) for at in (0, 3, 6))
    second = np.concatenate([np.zeros_like(values[9])] * 2 + [values[9]])
    return [kernel, recurrent, np.stack([bias, second])]


def _to_gru(values: Arrays) -> Arrays:
    kernel, recurrent, first, second = (np.split(x, 3, axis=-1) for x in (*values[:2], *values[2]))
    return [*kernel, *recurrent, first[0] + second[0], first[1] + second[1], first[2], second[2]]
