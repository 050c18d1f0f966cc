"""Normalisations. Most are a norm without weights, a product and a sum, which fuse to a layer."""

from __future__ import annotations

from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import Refused, emit, layer
from tensorlift.fallback.sketching.fusing import normalized_features
from tensorlift.fallback.sketching.layering import chain
from tensorlift.frameworks.onnx.reading.reductions import last_as_negative
from tensorlift.frameworks.onnx.reading.spatial import per_channel
from tensorlift.frameworks.onnx.reading.table import choice, reads, require


def _affine(x: Node, scale: Node, bias: Node | None) -> Any:
    scaled = emit.multiply(x, scale)
    return scaled if bias is None else emit.add(scaled, bias)


@reads("BatchNormalization")
def _batch_norm(
    x: Node, scale: Node, bias: Node, mean: Node, variance: Node, *, epsilon: float = 1e-5,
    momentum: float = 0.9, outputs: list[bool],
) -> Any:  # fmt: skip
    require("outputs", len(outputs), 1)
    weights = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    if all(weight.op == "weight" for weight in weights.values()) and 1 < len(x.shape) < 6:
        return layer(
            "batch_norm", x, weights, rank=len(x.shape) - 2, in_channels=scale.shape[0],
            epsilon=epsilon, momentum=round(1 - momentum, 7), affine=True, channels_last=False,
        )  # fmt: skip
    if chain(mean) or chain(variance):
        raise Refused("only some of its weights are initializers")
    scale, bias, mean, variance = (per_channel(weight, x) for weight in weights.values())
    spread = emit.sqrt(emit.add(variance, epsilon))
    return _affine(emit.divide(emit.subtract(x, mean), spread), scale, bias)


@reads("LayerNormalization")
def _layer_norm(
    x: Node, scale: Node, bias: Node | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Any:
    axes = tuple(range(axis % len(x.shape), len(x.shape)))
    y = _affine(normalized_features(x, len(axes), epsilon), scale, bias)
    variance = emit.variance(x, axis=axes, correction=0, keepdims=True)
    return y, emit.reduce_mean(x, axis=axes, keepdims=True), emit.rsqrt(emit.add(variance, epsilon))


@reads("RMSNormalization")
def _rms_norm(x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5) -> Any:
    rank = len(x.shape)
    axes = -1 if axis % rank == rank - 1 else tuple(range(axis % rank, rank))
    mean = emit.reduce_mean(emit.square(x), axis=axes, keepdims=True)
    return _affine(emit.multiply(x, emit.rsqrt(emit.add(mean, epsilon))), scale, None)


@reads("InstanceNormalization")
def _instance_norm(x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Any:
    return _group_norm(x, scale, bias, num_groups=scale.shape[0], epsilon=epsilon, opset=21)


@reads("GroupNormalization")
def _group_norm(
    x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float = 1e-5, opset: int
) -> Any:
    if opset < 21:
        raise Refused("before opset 21, its weights are ambiguous")
    settings = {"groups": num_groups, "epsilon": epsilon, "channels_last": False}
    normalized = emit.normalize_groups(x, rank=len(x.shape) - 2, **settings)
    return _affine(normalized, per_channel(scale, x), per_channel(bias, x))


@reads("LpNormalization")
def _unit_length(x: Node, *, axis: int = -1, p: int = 2) -> Any:
    order, axis = choice("p", p, {1: 1, 2: 2}), last_as_negative(axis, x)
    length = emit.vector_norm(x, order=order, axis=axis, keepdims=True)
    return emit.divide(x, emit.where(emit.equal(length, 0.0), 1.0, length))


@reads("LRN")
def _response_norm(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    if size % 2 == 0:
        raise Refused(f"an even `size={size}` has no translation")
    settings = {"count": size, "alpha": alpha, "beta": beta, "offset": bias}
    return emit.response_norm(x, rank=len(x.shape) - 2, **settings, channels_last=False)
