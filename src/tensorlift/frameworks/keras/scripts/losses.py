"""Keras's losses and metrics. A loss takes the targets first, and averages each row's last axis."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import losses

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.table import bound, methods, reads
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, member, to_node, type_of
from tensorlift.pivot.evidence import examples
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.notes import note
from tensorlift.pivot.ops.training import logarithm, reduced
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.lowering import metrics

Rule = Callable[..., Any]
_REDUCTIONS = {
    "sum_over_batch_size": "mean",
    "mean": "mean",
    "sum": "sum",
    "none": "none",
    None: "none",
}
_EPSILON = 1e-7


def _loss(function: Any, kind: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        def by_class(
            targets: Code, outputs: Code, reduction: Any = "mean", name: Any = None, **options: Any
        ) -> Any:
            return _with_options(
                rule, targets, outputs, mode("reduction", reduction, _REDUCTIONS), options
            )

        def by_function(y_true: Code, y_pred: Code, **options: Any) -> Any:
            return _with_options(rule, y_true, y_pred, "none", options)

        reads(kind)(pure(by_class))
        reads(function)(pure(by_function))
        return rule

    return register


def _with_options(rule: Rule, targets: Code, outputs: Code, reduction: str, options: Any) -> Any:
    if unknown := options.keys() - inspect.signature(rule).parameters.keys():
        raise UnsupportedError(
            f"a loss with `{min(unknown)}` has no translation", help="leave it out"
        )
    return rule(_tensor(targets), _tensor(outputs), reduction, **options)


methods(losses.Loss, "__call__")(
    pure(lambda loss, y_true, y_pred: loss(_tensor(y_true), _tensor(y_pred)))
)


def _kind(x: Code) -> TensorType | None:
    seen = [*examples(x)][-1:]
    if seen and hasattr(seen[0], "__array__") and hasattr(seen[0], "dtype"):
        return TensorType(seen[0].shape, seen[0].dtype.name.replace("float64", "float32"))
    return type_of(x)


def _tensor(x: Code) -> Code:
    if not any(hasattr(seen, "__array__") for seen in examples(x)):
        return x
    made = ops.from_host(x)
    info(to_node(made)).type, info(to_node(made)).is_tensor = _kind(x), True
    return made


def _like(targets: Code, outputs: Code) -> Code:
    """Keras gives the targets the outputs' dtype, and adds or drops a last axis of one."""
    given, wanted = _kind(targets), _kind(outputs)
    if given is None or wanted is None:
        raise UnsupportedError(
            "the shapes that this loss is given are unknown", help="use it in a step"
        )
    targets = targets if given.dtype == wanted.dtype else ops.cast(targets, dtype=wanted.dtype)
    if given.rank == wanted.rank:
        return targets
    return (ops.expand_dims if given.rank < wanted.rank else ops.squeeze)(targets, axis=-1)


def _by_rows(elements: Callable[[str], Code], reduction: str) -> Any:
    if reduction == "mean":
        return elements("mean")
    return reduced(ops.reduce_mean(elements("none"), axis=-1), reduction)


def _of_errors(size: Any, targets: Code, outputs: Code, reduction: str) -> Any:
    errors = size(ops.subtract(outputs, _like(targets, outputs)))
    return _by_rows(lambda how: reduced(errors, how), reduction)


_loss(losses.mean_squared_error, losses.MeanSquaredError)(functools.partial(_of_errors, ops.square))
_loss(losses.mean_absolute_error, losses.MeanAbsoluteError)(
    functools.partial(_of_errors, ops.absolute)
)


@_loss(losses.huber, losses.Huber)
def _huber(targets: Code, outputs: Code, reduction: str, delta: Any = 1.0) -> Any:
    targets = _like(targets, outputs)
    return _by_rows(
        lambda how: ops.huber_loss(outputs, targets, delta=delta, reduction=how), reduction
    )


def _declare_saturation() -> None:
    message = "a probability within 1e-7 of 0 or 1 may get another loss than Keras gives it"
    note("declared", "loss-saturation", message)


@_loss(losses.binary_crossentropy, losses.BinaryCrossentropy)
def _binary(
    targets: Code, outputs: Code, reduction: str, from_logits: Any = False, label_smoothing: Any = 0
) -> Any:
    targets = _like(targets, outputs)
    if isinstance(label_smoothing, Code) or label_smoothing:
        targets = ops.add(ops.multiply(targets, 1 - label_smoothing), label_smoothing / 2)
    if not from_logits:
        _declare_saturation()
    return _by_rows(
        lambda how: ops.binary_loss(
            outputs, targets, logits=from_logits, weight=None, reduction=how
        ),
        reduction,
    )


def _classes(
    targets: Code, outputs: Code, reduction: str, from_logits: Any, **attributes: Any
) -> Any:
    if not from_logits:
        _declare_saturation()
    scores = outputs if from_logits else logarithm(outputs)
    info(to_node(scores)).type = type_of(outputs)
    return ops.cross_entropy(
        scores, targets, None, normalized=False, axis=-1, reduction=reduction, **attributes
    )


@_loss(losses.categorical_crossentropy, losses.CategoricalCrossentropy)
def _one_hot(
    targets: Code, outputs: Code, reduction: str, from_logits: Any = False, label_smoothing: Any = 0
) -> Any:
    return _classes(
        targets, outputs, reduction, from_logits, soft=True, smoothing=label_smoothing, ignored=None
    )


@_loss(losses.sparse_categorical_crossentropy, losses.SparseCategoricalCrossentropy)
def _sparse(
    targets: Code, outputs: Code, reduction: str, from_logits: Any = False, ignore_class: Any = None
) -> Any:
    given, wanted = _kind(targets), _kind(outputs)
    if given and "float" in given.dtype:
        targets = ops.cast(targets, dtype="int32")
    if given and wanted and given.rank == wanted.rank:
        targets = ops.squeeze(targets, axis=-1)
    return _classes(
        targets, outputs, reduction, from_logits, soft=False, smoothing=0, ignored=ignore_class
    )


@_loss(losses.kl_divergence, losses.KLDivergence)
def _divergence(targets: Code, outputs: Code, reduction: str) -> Any:
    p, q = (ops.clamp(x, _EPSILON, 1.0) for x in (_like(targets, outputs), outputs))
    return reduced(ops.reduce_sum(ops.multiply(p, ops.log(ops.divide(p, q))), axis=-1), reduction)


reads(tf.nn.softmax_cross_entropy_with_logits)(
    pure(lambda labels, logits: _one_hot(labels, logits, "none", True))
)
reads(tf.nn.sparse_softmax_cross_entropy_with_logits)(
    pure(lambda labels, logits: _sparse(labels, logits, "none", True))
)


@reads(tf.nn.sigmoid_cross_entropy_with_logits)
@pure
def _of_logits(labels: Code, logits: Code) -> Any:
    return ops.binary_loss(logits, labels, logits=True, weight=None, reduction="none")


# Metrics

_METRICS = {
    keras.metrics.Mean: "mean",
    keras.metrics.SparseCategoricalAccuracy: "label_accuracy",
    keras.metrics.CategoricalAccuracy: "one_hot_accuracy",
    keras.metrics.BinaryAccuracy: "binary_accuracy",
    keras.metrics.Precision: "precision_counts",
    keras.metrics.Recall: "recall_counts",
    keras.metrics.F1Score: "f1_score",
    keras.metrics.MeanAbsoluteError: "absolute_error",
    keras.metrics.MeanSquaredError: "squared_error",
}


def metric_function(
    kind: type, name: Any = None, threshold: Any = None, thresholds: Any = None, average: Any = None
) -> Code:
    """The helper that gives a batch's numerator and denominator."""
    if kind not in _METRICS:
        raise UnsupportedError(
            f"the metric `{kind.__name__}` has no translation", help="compute it afterwards"
        )
    threshold = thresholds if threshold is None else threshold
    options = {} if threshold is None else {"threshold": threshold}
    require("several thresholds", isinstance(threshold, list), False)
    if kind is keras.metrics.F1Score and mode("average", average, {"macro": False, "micro": True}):
        options["pooled"] = True
    function = getattr(metrics, _METRICS[kind])
    return member("functools", "partial")(function, **options) if options else function


def _metric(
    kind: type,
    name: Any = None,
    *,
    threshold: Any = None,
    thresholds: Any = None,
    average: Any = None,
) -> Any:
    return metrics.Metric(metric_function(kind, name, threshold, thresholds, average))


for _kind_of_metric in _METRICS:
    reads(_kind_of_metric)(bound(_metric, _kind_of_metric))


def on_host(x: Any) -> Any:
    return ops.for_metric(x) if isinstance(x, Code) and info(to_node(x)).is_tensor else x


methods(keras.metrics.Metric, "update_state", "__call__")(
    lambda metric, *arrays: metric.update(*map(on_host, arrays))
)
methods(keras.metrics.Metric, "result")(pure(lambda metric: ops.from_host(metric.result())))
methods(keras.metrics.Metric, "reset_state", "reset_states")(lambda metric: metric.reset())
