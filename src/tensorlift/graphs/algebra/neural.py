"""Activations, normalization and integer division, with the derivatives that frameworks fuse."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.graphs.algebra.arrays import (
    Array,
    apply,
    exp,
    not_equal,
    rsqrt,
    sigmoid,
    tanh,
    where,
)
from tensorlift.graphs.assembling import is_spelled
from tensorlift.graphs.values import is_float, number_of
from tensorlift.pivot import ops

_CUBIC = 0.044715
_ROOT_OF_TWO_OVER_PI = math.sqrt(2 / math.pi)


def relu(x: Array) -> Array:
    return apply(ops.relu, x) if is_float(x.dtype) else apply(ops.maximum, x, 0)


def silu(x: Array) -> Array:
    return apply(ops.silu, x) if is_spelled(ops.silu) else x * sigmoid(x)


def softplus(x: Array) -> Array:
    return apply(ops.softplus, x) if is_spelled(ops.softplus) else apply(ops.logaddexp, x, 0)


def elu(x: Array, alpha: float, rate: float = 1.0) -> Array:
    """The exponential is kept from overflowing where it is not chosen, which spares gradients."""
    return where(x > 0, x, alpha * apply(ops.expm1, rate * where(x > 0, 0, x)))


def gelu(x: Array, *, approximate: bool) -> Array:
    if is_spelled(ops.gelu):
        return apply(ops.gelu, x, approximate=approximate)
    return x * _gelu_gate(x, approximate)


def _gelu_curve(x: Array) -> Array:
    return tanh(_ROOT_OF_TWO_OVER_PI * (x + _CUBIC * x**3)).called("curve")


def _gelu_gate(x: Array, approximate: bool) -> Array:
    curve = _gelu_curve(x) if approximate else apply(ops.erf, x * math.sqrt(0.5))
    return (0.5 * (1 + curve)).called("gate")


def gelu_gradient(grad: Array, x: Array, *, approximate: bool) -> Array:
    if approximate:
        inner = 0.5 * _ROOT_OF_TWO_OVER_PI * (1 + 3 * _CUBIC * x**2)
        density = (1 - _gelu_curve(x) ** 2) * inner
    else:
        density = exp(-0.5 * x**2) / math.sqrt(2 * math.pi)
    return grad * (_gelu_gate(x, approximate) + (density * x).called("bend")).called("slope")


def softmax_gradient(grad: Array, y: Array, axis: int) -> Array:
    return y * (grad - (grad * y).sum(axis, keepdims=True))


def probabilities(logs: Array) -> Array:
    """`exp(logs)`, which of a `log_softmax` is the softmax itself."""
    node = logs.value
    if node.op is not ops.log_softmax:
        return exp(logs)
    return apply(ops.softmax, node.operands[0], **node.attributes).called("probabilities")


def moments(x: Array, axes: Any) -> tuple[Array, Array]:
    """The mean and the variance over n, with the axes kept."""
    mean = x.mean(axes, keepdims=True).called("mean")
    return mean, (_centred(x, mean) ** 2).mean(axes, keepdims=True).called("variance")


def inverse_deviation(variance: Array, epsilon: float) -> Array:
    return rsqrt(variance + epsilon).called("inverse_std")


def _centred(x: Array, mean: Array) -> Array:
    return (x - mean).called("centred")


def normalized(x: Array, mean: Array, inverse_std: Array) -> Array:
    return (_centred(x, mean) * inverse_std).called("normalized")


def affine(x: Array, scale: Array | None, bias: Array | None) -> Array:
    x = x if scale is None else x * scale.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)


def normalization_gradient(grad: Array, result: Array, inverse_std: Array, axes: Any) -> Array:
    """The way back through `normalized`, where the moments are those of its own operand."""
    grad = grad.called("d_normalized")
    along_result = (grad * result).mean(axes, keepdims=True).called("projection")
    return inverse_std * (grad - grad.mean(axes, keepdims=True) - result * along_result)


def _is_positive_integer(y: Array) -> bool:
    return not is_float(y.dtype) and (number_of(y.value) or 0) > 0


def _wraps(remainder: Array, y: Array) -> Array:
    return not_equal(remainder, 0) & not_equal(remainder < 0, y < 0)


def remainder(x: Array, y: Array) -> Array:
    """With the sign of `y`, as in Python."""
    if _is_positive_integer(y) or is_spelled(ops.remainder):
        return apply(ops.remainder, x, y)
    rest = apply(ops.truncated_remainder, x, y)
    return where(_wraps(rest, y), rest + y, rest)


def floor_divide(x: Array, y: Array) -> Array:
    """As in Python, where a quotient of floats agrees with the remainder."""
    if _is_positive_integer(y) or is_spelled(ops.floor_divide):
        return apply(ops.floor_divide, x, y)
    rest = apply(ops.truncated_remainder, x, y)
    if is_float(x.dtype):
        quotient = apply(ops.round_nearest, (x - rest) / y, to_even=True)
    else:
        quotient = apply(ops.truncated_divide, x, y)
    return where(_wraps(rest, y), quotient - 1, quotient)


def truncate(x: Array) -> Array:
    return where(x < 0, apply(ops.ceil, x), apply(ops.floor, x)) if is_float(x.dtype) else x


def is_infinite(x: Array) -> Array:
    return apply(ops.equal, apply(ops.absolute, x), math.inf)
