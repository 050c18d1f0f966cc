"""Dense layers, embeddings and norms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_tensor,
    build,
    cast,
    constant,
    node,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import is_float
from tensorlift.frameworks.onnx.models.modules import (
    Layer,
    Settings,
    named_parts,
    writes_layer,
)
from tensorlift.frameworks.onnx.models.rules.spatial import channels_first, kernel_form
from tensorlift.frameworks.onnx.models.scalars import fixed_size
from tensorlift.frameworks.onnx.models.weights import Weights
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import positive_axes


def affine(x: Tensor, kernel: Tensor, bias: Tensor | None, *, transposed: bool = False) -> Tensor:
    """`x @ kernel + bias`."""
    x = cast(x, kernel.dtype)
    if x.ndim == 2:
        shape = x.shape[0], kernel.shape[0 if transposed else 1]
        return node("Gemm", x, kernel, bias, shape=shape, transB=1 if transposed else None)
    product: Tensor = x @ (build.transpose(kernel, perm=(1, 0)) if transposed else kernel)
    return product if bias is None else product + bias


def projected(weights: Weights, x: Tensor) -> Tensor:
    """What a dense layer with these weights computes."""
    return affine(x, weights.tensor("kernel", 0), weights.optional("bias", 1))


@writes_layer(ops.dense, count=lambda layer: 1 + bool(layer.bias))
def _dense(layer: Settings, x: Tensor) -> Tensor:
    return projected(layer.weights, x)


@writes_layer(ops.tied_dense, count=lambda layer: int(bool(layer.bias)))
def _tied_dense(layer: Settings, x: Tensor) -> Tensor:
    table = _weight(layer.table, kind="embedding", name="table")
    return affine(x, table, layer.weights.optional("bias", 0), transposed=True)


@writes_layer(ops.bilinear, count=lambda layer: 1 + bool(layer.bias))
def _bilinear(layer: Settings, x: Tensor, y: Tensor) -> Any:
    mixed = build.einsum(x, layer.weights.tensor("kernel", 0), equation="...i,oij->...oj")
    result = build.reduce_sum(mixed * y[..., None, :], axis=-1)
    return build.add_optional(result, layer.weights.optional("bias", 1))


@writes_layer(ops.embedding, count=lambda layer: 1)
def _embedding(layer: Settings, x: Tensor) -> Any:
    return build.pick(layer.weights.tensor("table", 0), x, axis=0)


@writes(ops.layer_weight)
def _weight(layer: Any, *, kind: str, name: str) -> Any:
    own = next(
        part.settings
        for _, part in named_parts(layer)
        if isinstance(part, Layer) and part.definition.weights
    )
    if name == "bias":
        return own.weights.tensor(name, len(own.weights) - 1) if own.bias else None
    if (kind, name) == ("conv", "weight"):
        return own.weights.tensor("kernel", 0, form=kernel_form)
    if hasattr(own, "table"):
        return build.transpose(_weight(own.table, kind="embedding", name="table"), perm=(1, 0))
    return own.weights.tensor(name, 0) if getattr(own, "scale", True) else None


@writes(ops.add_optional)
def _add_optional(x: Tensor, y: Any) -> Any:
    return x if y is None else x + y


# Norms


def _affine_count(affine: Any) -> int:
    return 1 if isinstance(affine, str) else 2 * bool(affine)


def _scale_and_bias(layer: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    """Ones and zeros stand in for what the layer does not learn."""
    names = (
        [layer.affine] if isinstance(layer.affine, str) else ["scale", "bias"] * bool(layer.affine)
    )
    learnt = {name: layer.weights.tensor(name, at) for at, name in enumerate(names)}
    scale, bias = (
        learnt[name] if name in learnt else build.full(value, shape=x.shape[1:2], dtype=x.dtype)
        for name, value in (("scale", 1), ("bias", 0))
    )
    return scale, bias


def _per_channel(vector: Tensor, x: Tensor) -> Any:
    return build.expand_dims(vector, axis=[*range(1, x.ndim - 1)])


@writes_layer(ops.batch_norm, count=lambda layer: 2 + _affine_count(layer.affine))
@channels_first
def _batch_norm(layer: Settings, x: Tensor) -> Tensor:
    mean, variance = layer.weights.tensor("mean", -2), layer.weights.tensor("variance", -1)
    x = cast(x, mean.dtype)
    operands = x, *_scale_and_bias(layer, x), mean, variance
    return node("BatchNormalization", *operands, shape=x.shape, epsilon=float(layer.epsilon))


@writes_layer(ops.group_norm, count=lambda layer: _affine_count(layer.affine))
@channels_first
def _group_norm(layer: Settings, x: Tensor) -> Tensor:
    return _grouped(x, *_scale_and_bias(layer, x), layer.groups, layer.epsilon)


@writes(ops.normalize_groups)
@channels_first
def _normalize_groups(x: Tensor, *, groups: Any, epsilon: float) -> Tensor:
    scale, bias = (build.full(value, shape=x.shape[1:2], dtype=x.dtype) for value in (1, 0))
    return _grouped(x, scale, bias, groups, epsilon)


def _grouped(x: Tensor, scale: Tensor, bias: Tensor, groups: Any, epsilon: float) -> Any:
    settings: dict[str, Any] = {"epsilon": float(epsilon)}
    if x.ndim > 2 and groups in (None, x.shape[1]):
        return node("InstanceNormalization", x, scale, bias, shape=x.shape, **settings)
    # onnxruntime runs `GroupNormalization` as plain ops that lose precision away from zero.
    count = x.shape[1] if groups is None else groups
    rows = build.reshape(x, shape=(x.shape[0], count, -1))
    ones, zeros = (build.full(value, shape=(count,), dtype=x.dtype) for value in (1, 0))
    rows = node("InstanceNormalization", rows, ones, zeros, shape=rows.shape, **settings)
    return build.reshape(rows, shape=x.shape) * _per_channel(scale, x) + _per_channel(bias, x)


@writes_layer(ops.layer_norm, count=lambda layer: bool(layer.scale) + bool(layer.bias))
def normalized(layer: Settings, x: Tensor) -> Any:
    names = ["scale"] * bool(layer.scale) + ["bias"] * bool(layer.bias)
    learnt = {name: layer.weights.tensor(name, at) for at, name in enumerate(names)}
    if layer.axes > 1:  # The common form of some frameworks is flat.
        learnt = {k: build.reshape(v, shape=x.shape[-layer.axes :]) for k, v in learnt.items()}
    axes = tuple(range(-layer.axes, 0))
    return _normalize_features(
        x, learnt.get("scale"), learnt.get("bias"), axis=axes, epsilon=layer.epsilon
    )


@writes(ops.normalize_features)
def _normalize_features(x: Tensor, scale: Any, bias: Any, *, axis: Any, epsilon: float) -> Any:
    axes = sorted(positive_axes(axis, x.ndim))
    x = x if is_float(x.dtype) else cast(x, "float32")
    scale, bias = (None if part is None else as_tensor(part, x.dtype) for part in (scale, bias))
    if axes != [*range(axes[0], x.ndim)] or x.dtype == "float64":
        centred = x - build.reduce_mean(x, axis=axes, keepdims=True)
        spread = build.reduce_mean(centred * centred, axis=axes, keepdims=True)
        result = centred / build.sqrt(spread + epsilon)
        return _add_optional(result if scale is None else result * scale, bias)
    if scale is None:
        scale = build.full(1, shape=x.shape[axes[0] :], dtype=x.dtype)
    axis = None if len(axes) == 1 else -len(axes)
    return node(
        "LayerNormalization", x, scale, bias, shape=x.shape, axis=axis, epsilon=float(epsilon)
    )


@writes_layer(ops.rms_norm, count=lambda layer: 1)
def _rms_norm(layer: Settings, x: Tensor) -> Tensor:
    scale = layer.weights.tensor("scale", 0)
    return node("RMSNormalization", x, scale, shape=x.shape, epsilon=float(layer.epsilon))


@writes(ops.normalize)
def _normalize(x: Tensor, *, axis: Any, epsilon: float) -> Any:
    return x / build.maximum(build.vector_norm(x, order=2, axis=axis, keepdims=True), epsilon)


@writes(ops.response_norm)
@channels_first
def _response_norm(x: Tensor, *, count: int, alpha: float, beta: float, offset: float) -> Any:
    if count % 2 and x.ndim == 4 and x.dtype == "float32":
        return node("LRN", x, size=count, alpha=float(alpha), beta=float(beta), bias=float(offset))
    amounts = [(count // 2, (count - 1) // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = build.pad_axes(x * x, amounts=amounts, mode="constant", value=0)
    channels = fixed_size(x.shape[1])
    total = functools.reduce(build.add, (squares[:, at : at + channels] for at in range(count)))
    return x / (offset + total * (alpha / count)) ** beta


@writes_layer(ops.standardize, count=lambda layer: 2 * (layer.mean is None))
@channels_first
def _standardize(layer: Settings, x: Tensor) -> Any:
    if layer.mean is None:
        mean, variance = layer.weights.tensor("mean", 0), layer.weights.tensor("variance", 1)
    else:
        mean, variance = (constant(np.ravel(v), "float32") for v in (layer.mean, layer.variance))
    deviation = build.maximum(build.sqrt(variance), 1e-7)
    return (x - _per_channel(mean, x)) / _per_channel(deviation, x)


@writes_layer(ops.channel_prelu, count=lambda layer: 1)
@channels_first
def _channel_prelu(layer: Settings, x: Tensor) -> Tensor:
    slope = build.reshape(layer.weights.tensor("slope", 0), shape=(-1,) if x.ndim else ())
    return node("PRelu", x, _per_channel(slope, x), shape=x.shape)


@writes_layer(ops.position_prelu, count=lambda layer: 1)
def _position_prelu(layer: Settings, x: Tensor) -> Tensor:
    form = _last_axis_first if layer.moved else np.asarray
    return node("PRelu", x, layer.weights.tensor("slope", 0, form=form), shape=x.shape)


def _last_axis_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 0)
