"""Activations, losses and normalization, each with the way back that TensorFlow takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, neural, products
from tensorlift.graphs.algebra.arrays import Array, absolute, apply, as_array, sigmoid, where
from tensorlift.pivot import ops

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Relu": neural.relu,
    "ReluGrad": lambda grad, x: where(x > 0, grad, 0),
    "Relu6": lambda x: apply(ops.clamp, x, 0, 6),
    "Relu6Grad": lambda grad, x: where((x > 0) & (x < 6), grad, 0),
    "Elu": lambda x: neural.elu(x, 1),
    "EluGrad": lambda grad, y: where(y < 0, grad * (y + 1), grad),
    "Selu": lambda x: _SELU_SCALE * neural.elu(x, _SELU_ALPHA),
    "SeluGrad": lambda grad, y: grad * where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "Softplus": neural.softplus,
    "SoftplusGrad": lambda grad, x: grad * sigmoid(x),
    "Softsign": lambda x: x / (1 + absolute(x)),
    "SoftsignGrad": lambda grad, x: grad / (1 + absolute(x)) ** 2,
    "Softmax": lambda x: apply(ops.softmax, x, axis=x.rank - 1),
    "LogSoftmax": lambda x: apply(ops.log_softmax, x, axis=x.rank - 1),
}


@reads(*_ACTIVATIONS)
def read_activation(call: Call, *operands: Array) -> Array:
    return _ACTIVATIONS[call.name](*operands)


@reads("LeakyRelu", "LeakyReluGrad")
def read_leaky_relu(call: Call, *operands: Array, alpha: float) -> Array:
    return where(operands[-1] > 0, operands[0], alpha * operands[0])


def _channel_axis(x: Array, data_format: str) -> int:
    return 1 if data_format.startswith("NC") and x.rank > 2 else x.rank - 1


def _beside(x: Array, axis: int) -> list[int]:
    return [other for other in range(x.rank) if other != axis]


@reads("BiasAdd")
def read_bias(call: Call, x: Array, bias: Array, *, data_format: str) -> Array:
    return x + bias.along(_channel_axis(x, data_format), x.rank)


@reads("BiasAddGrad")
def read_bias_gradient(call: Call, grad: Array, *, data_format: str) -> Array:
    return products.total(grad, _beside(grad, _channel_axis(grad, data_format)), False)


@reads("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def read_cross_entropy(call: Call, logits: Array, labels: Array) -> tuple[Array, Array]:
    """The losses, and their gradient if the labels of a row add up to one."""
    logs = apply(ops.log_softmax, logits, axis=1).called("log_probabilities")
    if call.name.startswith("Sparse"):
        losses = -indexing.take_along(logs, labels.expand(1), 1).squeeze(1)
        labels = indexing.one_hot(labels, logits.shape[1]).astype(logits.dtype).called("one_hot")
    else:
        losses = -(labels * logs).sum(1)
    return losses, (neural.probabilities(logs) - labels).called("error")


_BATCH_NORMS = ("", "V2", "V3")


@reads(*(f"FusedBatchNorm{version}" for version in _BATCH_NORMS))
def read_batch_norm(
    call: Call, x: Array, *vectors: Array,
    epsilon: float, exponential_avg_factor: float, data_format: str, is_training: bool,
) -> list[Array]:  # fmt: skip
    """The result, the new running statistics, and the statistics that it used, then scratch."""
    axis, x = _channel_axis(x, data_format), x.astype("float32")
    scale, offset, *running = (vector.along(axis, x.rank) for vector in vectors)
    mean, variance = neural.moments(x, _beside(x, axis)) if is_training else running
    result = neural.normalized(x, mean, neural.inverse_deviation(variance, epsilon))
    used = [entry.reshape([-1]) for entry in (mean, variance)]
    updated = [*vectors[2:]]
    if is_training:
        count = as_array(x.count(_beside(x, axis)), x.dtype)
        batch = used[0], used[1] * (count / apply(ops.maximum, count - 1, 1))
        share = exponential_avg_factor
        updated = [
            x if share == 1 else (1 - share) * old + share * x for old, x in zip(updated, batch)
        ]
    return [neural.affine(result, scale, offset), *updated, *used, used[0]]


@reads(*(f"FusedBatchNormGrad{version}" for version in _BATCH_NORMS))
def read_batch_norm_gradient(
    call: Call,
    grad: Array,
    x: Array,
    *vectors: Any,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Array]:
    axis, grad, x = _channel_axis(x, data_format), grad.astype("float32"), x.astype("float32")
    scale, mean, variance = (vector.along(axis, x.rank) for vector in vectors[:3])
    inverse_std, axes = neural.inverse_deviation(variance, epsilon), _beside(x, axis)
    result = neural.normalized(x, mean, inverse_std)
    whole = neural.normalization_gradient(grad * scale, result, inverse_std, axes)
    d_x = whole if is_training else grad * scale * inverse_std
    return [d_x, (grad * result).sum(axes), grad.sum(axes)]
