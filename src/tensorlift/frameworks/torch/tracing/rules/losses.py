"""The losses that are one op each. `reduction` is 0 for none, 1 for the mean and 2 for the sum."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, neural
from tensorlift.graphs.algebra.arrays import (
    Array,
    absolute,
    apply,
    log,
    maximum,
    not_equal,
    where,
)
from tensorlift.pivot import ops

NONE, MEAN = 0, 1


def _reduced(losses: Array, reduction: int) -> Array:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def _shared(grad: Array, x: Array, reduction: int) -> Array:
    return grad / x.size if reduction == MEAN else grad


def _weighted(x: Array, weight: Array | None) -> Array:
    return x if weight is None else weight.astype(x.dtype) * x


@reads("mse_loss")
def read_squared_error(call: Call, x: Array, y: Array, reduction: int = MEAN) -> Array:
    x, y = call.promoted(x, y)
    return _reduced((x - y).called("error") ** 2, reduction)


@reads("mse_loss_backward")
def read_squared_error_gradient(call: Call, grad: Array, x: Array, y: Array, reduction: int) -> Any:
    grad, x, y = call.promoted(grad, x, y)
    return _shared(2 * grad, x, reduction) * (x - y).called("error")


@reads("huber_loss", "smooth_l1_loss")
def read_huber(call: Call, x: Array, y: Array, reduction: int = MEAN, delta: float = 1) -> Array:
    x, y = call.promoted(x, y)
    size = absolute((x - y).called("error"))
    losses = where(size < delta, 0.5 * size**2, delta * (size - 0.5 * delta))
    return _reduced(losses if call.name == "huber_loss" else losses / delta, reduction)


@reads("huber_loss_backward", "smooth_l1_loss_backward")
def read_huber_gradient(
    call: Call, grad: Array, x: Array, y: Array, reduction: int, delta: float
) -> Array:
    grad, x, y = call.promoted(grad, x, y)
    slope = apply(ops.clip, (x - y).called("error"), -delta, delta)
    return _shared(grad, x, reduction) * (slope if "huber" in call.name else slope / delta)


@reads("binary_cross_entropy")
def read_binary_loss(
    call: Call, p: Array, y: Array, weight: Any = None, reduction: int = MEAN
) -> Any:
    """Each logarithm is held above -100."""
    losses = (y - 1) * maximum(apply(ops.log1p, -p), -100) - y * maximum(log(p), -100)
    return _reduced(_weighted(losses, weight), reduction)


@reads("binary_cross_entropy_backward")
def read_binary_loss_gradient(
    call: Call, grad: Array, p: Array, y: Array, weight: Any = None, reduction: int = MEAN
) -> Array:
    return _shared(grad, p, reduction) * _weighted((p - y) / maximum((1 - p) * p, 1e-12), weight)


@reads("binary_cross_entropy_with_logits")
def read_logistic_loss(
    call: Call, x: Array, y: Array, weight: Any = None, positive: Any = None, reduction: int = MEAN
) -> Array:
    x, y = call.promoted(x, y)
    factor = None if positive is None else 1 + (positive.astype(y.dtype) - 1) * y
    return _reduced(
        _weighted((1 - y) * x + _weighted(neural.softplus(-x), factor), weight), reduction
    )


def _classes(labels: Array, ignored: int) -> tuple[Array, Array]:
    """Which labels count, and a valid class for each."""
    counted = not_equal(labels.astype("int64"), ignored).called("counted")
    return counted, where(counted, labels.astype("int64"), 0).called("classes")


@reads("nll_loss_forward", "nll_loss2d_forward")
def read_class_loss(
    call: Call, scores: Array, labels: Array, weight: Any, reduction: int, ignored: int
) -> tuple[Array, Array]:
    axis = min(scores.rank - 1, 1)
    labels = labels if axis else labels.reshape([])
    counted, classes = _classes(labels, ignored)
    picked = indexing.take_along(scores, classes.expand(axis), axis).squeeze(axis).called("picked")
    weights = None if weight is None else indexing.take(weight, classes, 0)
    losses = where(counted, -_weighted(picked, weights), 0)
    total = (counted.astype(scores.dtype) if weights is None else where(counted, weights, 0)).sum()
    total = total.called("count" if weights is None else "total_weight")
    return losses.sum() / total if reduction == MEAN else _reduced(losses, reduction), total


@reads("nll_loss_backward", "nll_loss2d_backward")
def read_class_loss_gradient(
    call: Call, grad: Array, scores: Array, labels: Array, weight: Any, *others: Any
) -> Array:
    reduction, ignored, total = others
    axis = min(scores.rank - 1, 1)
    labels = labels if axis else labels.reshape([])
    counted, classes = _classes(labels, ignored)
    chosen = indexing.one_hot(labels.astype("int64"), scores.shape[axis], axis)
    chosen = chosen & counted.expand(axis) if ignored >= 0 else chosen
    share = (-grad / total if reduction == MEAN else -grad).called("share")
    share = _weighted(share, None if weight is None else indexing.take(weight, classes, 0))
    share = share.expand(axis) if share.rank else share
    return where(chosen.called("one_hot"), share, 0).called("d_log_probabilities")
