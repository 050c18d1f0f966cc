"""Activations, normalization and attention, each with the way back that PyTorch takes."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import arrays, indexing, neural
from tensorlift.graphs.algebra.arrays import Array, apply, equal, sigmoid, tanh, where
from tensorlift.graphs.algebra.products import matmul
from tensorlift.pivot import ops


@reads("relu")
def read_relu(call: Call, x: Array) -> Array:
    return neural.relu(x)


@reads("threshold")
def read_threshold(call: Call, x: Array, level: Any, value: Any) -> Array:
    return where(x <= level, value, x)


@reads("threshold_backward")
def read_threshold_gradient(call: Call, grad: Array, x: Array, level: Any) -> Array:
    return where(x <= level, 0, grad)


@reads("leaky_relu")
def read_leaky_relu(call: Call, x: Array, slope: Any = 0.01) -> Array:
    return where(x > 0, x, slope * x)


@reads("leaky_relu_backward")
def read_leaky_relu_gradient(call: Call, grad: Array, x: Array, slope: Any, _: bool) -> Array:
    return where(x > 0, grad, slope * grad)


@reads("hardtanh")
def read_hardtanh(call: Call, x: Array, low: Any = -1, high: Any = 1) -> Array:
    return apply(ops.clip, x, low, high)


@reads("hardtanh_backward")
def read_hardtanh_gradient(call: Call, grad: Array, x: Array, low: Any, high: Any) -> Array:
    return where((x <= low) | (x >= high), 0, grad)


@reads("hardshrink_backward", "softshrink_backward")
def read_shrink_gradient(call: Call, grad: Array, x: Array, level: Any) -> Array:
    return where(arrays.absolute(x) <= level, 0, grad)


@reads("elu")
def read_elu(call: Call, x: Array, alpha: Any = 1, scale: Any = 1, rate: Any = 1) -> Array:
    return scale * neural.elu(x, alpha, rate)


@reads("gelu")
def read_gelu(call: Call, x: Array, approximate: str = "none") -> Array:
    return neural.gelu(x, approximate=approximate == "tanh")


@reads("gelu_backward")
def read_gelu_gradient(call: Call, grad: Array, x: Array, approximate: str = "none") -> Array:
    return neural.gelu_gradient(grad, x, approximate=approximate == "tanh")


@reads("silu")
def read_silu(call: Call, x: Array) -> Array:
    return neural.silu(x)


@reads("silu_backward")
def read_silu_gradient(call: Call, grad: Array, x: Array) -> Array:
    gate = sigmoid(x).called("gate")
    return grad * gate * (1 + x * (1 - gate))


@reads("softplus")
def read_softplus(call: Call, x: Array, beta: Any = 1, limit: Any = 20) -> Array:
    smooth = neural.softplus(beta * x) / beta
    # Beyond the usual limit, the two arms are the same number in single precision.
    exact = limit >= 20 and x.dtype != "float64"
    return smooth if exact else where(beta * x > limit, x, smooth)


@reads("softplus_backward")
def read_softplus_gradient(call: Call, grad: Array, x: Array, beta: Any, limit: Any) -> Array:
    smooth = grad * sigmoid(beta * x)
    return smooth if limit >= 20 and x.dtype != "float64" else where(beta * x > limit, grad, smooth)


@reads("mish")
def read_mish(call: Call, x: Array) -> Array:
    return x * tanh(neural.softplus(x))


@reads("log_sigmoid_forward")
def read_log_sigmoid(call: Call, x: Array) -> Any:
    return -neural.softplus(-x), None


@reads("log_sigmoid_backward")
def read_log_sigmoid_gradient(call: Call, grad: Array, x: Array, _: Array) -> Array:
    return grad * sigmoid(-x)


@reads("_softmax", "_log_softmax", "_safe_softmax")
def read_softmax(call: Call, x: Array, dim: int, _: Any = None, dtype: Any = None) -> Any:
    x = x.astype(call.dtype)
    if not x.rank:
        return NotImplemented
    if call.name == "_safe_softmax":
        return _safe_softmax(x, x.axis(dim))
    return apply(ops.softmax if call.name == "_softmax" else ops.log_softmax, x, axis=x.axis(dim))


def _safe_softmax(x: Array, axis: int) -> Array:
    """A row in which everything is masked has no weights."""
    empty = equal(x, -math.inf).reduce(ops.reduce_all, axis, keepdims=True).called("empty")
    return where(empty, 0, apply(ops.softmax, where(empty, 0, x), axis=axis))


@reads("_softmax_backward_data")
def read_softmax_gradient(call: Call, grad: Array, y: Array, dim: int, dtype: str) -> Array:
    return neural.softmax_gradient(grad, y, dim)


@reads("_log_softmax_backward_data")
def read_log_softmax_gradient(call: Call, grad: Array, y: Array, dim: int, dtype: str) -> Array:
    return grad - neural.probabilities(y) * grad.sum(dim, keepdims=True).called("row_total")


def _wide(*operands: Array | None) -> list[Any]:
    """Fused kernels compute in at least single precision."""
    return [x.astype("float32") if x is not None and "16" in x.dtype else x for x in operands]


def _normalize(x: Array, axes: Any, epsilon: float) -> tuple[Array, Array, Array]:
    mean, variance = neural.moments(x, axes)
    inverse_std = neural.inverse_deviation(variance, epsilon)
    return neural.normalized(x, mean, inverse_std), mean, inverse_std


@reads("native_layer_norm")
def read_layer_norm(
    call: Call, x: Array, shape: Any, weight: Any, bias: Any, epsilon: float
) -> Any:
    result, *saved = _normalize(_wide(x)[0], range(x.rank - len(shape), x.rank), epsilon)
    return neural.affine(result, weight, bias), *saved


@reads("native_layer_norm_backward")
def read_layer_norm_gradient(call: Call, grad: Array, x: Array, shape: Any, *others: Any) -> Any:
    grad, x, mean, inverse_std, weight = _wide(grad, x, *others[:3])
    outer = x.rank - len(shape)
    result, scaled = neural.normalized(x, mean, inverse_std), neural.affine(grad, weight, None)
    d_x = neural.normalization_gradient(scaled, result, inverse_std, range(outer, x.rank))
    return d_x, (grad * result).sum(range(outer)), grad.sum(range(outer))


def _by_channel(x: Array, *vectors: Array | None) -> list[Any]:
    return [None if vector is None else vector.along(1, x.rank) for vector in _wide(*vectors)]


def _beside_channels(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.rank))


@reads("native_batch_norm")
def read_batch_norm(call: Call, x: Array, weight: Any, bias: Any, *others: Any) -> Any:
    """In training, the new running statistics follow the op's own results."""
    *running, training, momentum, epsilon = others
    (x,), axes = _wide(x), _beside_channels(x)
    mean, variance = neural.moments(x, axes) if training else _by_channel(x, *running)
    inverse_std = neural.inverse_deviation(variance, epsilon)
    result = neural.affine(neural.normalized(x, mean, inverse_std), *_by_channel(x, weight, bias))
    if not training:
        return result, None, None
    count = arrays.as_array(x.count(axes), x.dtype)
    batch = mean, variance * (count / (count - 1))
    updated = [
        (1 - momentum) * old + momentum * new.squeeze(axes).astype(old.dtype)
        for old, new in zip(running, batch)
        if old is not None
    ]
    return result, mean.squeeze(axes), inverse_std.squeeze(axes), *updated


@reads("native_batch_norm_backward")
def read_batch_norm_gradient(call: Call, grad: Array, x: Array, weight: Any, *others: Any) -> Any:
    (grad, x), axes = _wide(grad, x), _beside_channels(x)
    training, epsilon = others[4:6]
    if training:
        mean, inverse_std = (saved.expand(*axes) for saved in _wide(*others[2:4]))
    else:
        mean, variance = _by_channel(x, *others[:2])
        inverse_std = neural.inverse_deviation(variance, epsilon)
    result = neural.normalized(x, mean, inverse_std)
    scaled = neural.affine(grad, *_by_channel(x, weight, None))
    whole = neural.normalization_gradient(scaled, result, inverse_std, axes)
    return whole if training else scaled * inverse_std, (grad * result).sum(axes), grad.sum(axes)


@reads("native_group_norm")
def read_group_norm(call: Call, x: Array, weight: Any, bias: Any, *sizes: Any) -> Any:
    *_, groups, epsilon = sizes
    result, *saved = _normalize(_wide(x)[0].reshape([x.shape[0], groups, -1]), 2, epsilon)
    scaled = neural.affine(result.reshape(x.shape), *_by_channel(x, weight, bias))
    return scaled, *(entry.squeeze(2) for entry in saved)


@reads("native_group_norm_backward")
def read_group_norm_gradient(call: Call, grad: Array, x: Array, *others: Any) -> Any:
    grad, x, mean, inverse_std, weight = _wide(grad, x, *others[:3])
    grouped, axes = [*mean.shape, -1], _beside_channels(x)
    result = neural.normalized(x.reshape(grouped), mean.expand(2), inverse_std.expand(2))
    scaled = neural.affine(grad, *_by_channel(x, weight, None)).reshape(grouped)
    d_x = neural.normalization_gradient(scaled, result, inverse_std.expand(2), 2).reshape(x.shape)
    return d_x, (grad * result.reshape(x.shape)).sum(axes), grad.sum(axes)


def _per_query_head(x: Array, query: Array) -> Array:
    return arrays.repeat_each(x, [1, query.shape[1] // x.shape[1], 1, 1])


def _attention_weights(query: Array, key: Array, causal: bool, mask: Any, scale: float) -> Array:
    scores = (scale * matmul(query, _per_query_head(key, query).swap())).called("scores")
    if causal:
        row, column = indexing.offsets(*scores.shape[-2:])
        scores = where((column <= row).called("causal"), scores, -math.inf).called("scores")
    if mask is not None:
        return _safe_softmax((scores + mask.astype(scores.dtype)).called("scores"), 3).called(
            "weights"
        )
    return apply(ops.softmax, scores, axis=3).called("weights")


@reads("_scaled_dot_product_flash_attention_for_cpu")
def read_attention(
    call: Call, query: Array, key: Array, value: Array, dropout: float = 0, causal: bool = False,
    attn_mask: Any = None, scale: Any = None,
) -> Any:  # fmt: skip
    query, key, value = _wide(query, key, value)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    weights = _attention_weights(query, key, causal, attn_mask, scale)
    return NotImplemented if dropout else (matmul(weights, _per_query_head(value, query)), None)


@reads("_scaled_dot_product_flash_attention_for_cpu_backward")
def read_attention_gradient(
    call: Call, *operands: Any, attn_mask: Any = None, scale: Any = None
) -> Any:
    grad, query, key, value = _wide(*operands[:4])
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    weights = _attention_weights(query, key, operands[-1], attn_mask, scale)
    d_weights = matmul(grad, _per_query_head(value, query).swap()).called("d_weights")
    d_scores = (scale * neural.softmax_gradient(d_weights, weights, 3)).called("d_scores")

    def shared(x: Array) -> Array:
        grouped = [x.shape[0], key.shape[1], -1, *x.shape[2:]]
        return x if key.shape[1] == query.shape[1] else x.reshape(grouped).sum(2)

    d_query = matmul(d_scores, _per_query_head(key, query))
    return d_query, shared(matmul(d_scores.swap(), query)), shared(matmul(weights.swap(), grad))
