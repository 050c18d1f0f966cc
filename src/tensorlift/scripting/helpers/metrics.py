"""Metrics that add up over batches. Each function gives a batch's numerator and denominator."""

from typing import Any

import numpy as np


def mean(values: Any) -> Any:
    return np.sum(values), np.size(values)


def label_accuracy(targets: Any, outputs: Any) -> Any:
    return mean(outputs.argmax(-1) == targets.reshape(outputs.shape[:-1]))


def one_hot_accuracy(targets: Any, outputs: Any) -> Any:
    return mean(outputs.argmax(-1) == targets.argmax(-1))


def binary_accuracy(targets: Any, outputs: Any, threshold: float = 0.5) -> Any:
    return mean((outputs > threshold) == targets.reshape(outputs.shape))


def precision_counts(targets: Any, outputs: Any, threshold: float = 0.5) -> Any:
    return mean(targets.reshape(outputs.shape)[outputs > threshold] != 0)


def recall_counts(targets: Any, outputs: Any, threshold: float = 0.5) -> Any:
    return mean(outputs[targets.reshape(outputs.shape) != 0] > threshold)


def f1_score(targets: Any, outputs: Any, threshold: Any = None, pooled: bool = False) -> Any:
    """Per class, or `pooled` over all. Without a `threshold`, the largest output is the guess."""
    guesses = (
        outputs >= outputs.max(-1, keepdims=True) if threshold is None else outputs > threshold
    )
    axis = None if pooled else 0
    return 2 * np.sum(guesses * targets, axis), np.sum(guesses, axis) + np.sum(targets, axis)


def absolute_error(targets: Any, outputs: Any) -> Any:
    return mean(np.abs(outputs - targets.reshape(outputs.shape)))


def squared_error(targets: Any, outputs: Any) -> Any:
    return mean(np.square(outputs - targets.reshape(outputs.shape)))


class Metric:
    """Adds up the numerators and the denominators that `function` gives for each batch."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.reset()

    def reset(self) -> None:
        self.total, self.count = 0.0, 0.0

    def update(self, *arrays: Any) -> None:
        total, count = self.function(*map(np.asarray, arrays))
        self.total, self.count = self.total + total, self.count + count

    def result(self) -> Any:
        return np.mean(self.total / np.maximum(self.count, 1e-7))


class Scores:
    """The mean loss and some metrics over the batches of an epoch."""

    def __init__(self, **functions: Any) -> None:
        self.loss = Metric(lambda loss, count: (loss * count, count))
        self.metrics = {name: Metric(function) for name, function in functions.items()}

    def add(self, loss: Any, targets: Any, outputs: Any) -> None:
        self.loss.update(loss, len(targets))
        for metric in self.metrics.values():
            metric.update(targets, outputs)

    def result(self, prefix: str = "") -> dict[str, float]:
        every = {"loss": self.loss, **self.metrics}
        return {prefix + name: float(metric.result()) for name, metric in every.items()}


def describe(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())


def weight_table(by_class: dict[int, float], count: int) -> np.ndarray:
    """The weight of each class, which is 1 where none is given."""
    return np.array([by_class.get(label, 1) for label in range(count)], "float32")


class History:
    """Each score over the epochs."""

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def record(self, epoch: int, scores: dict[str, float]) -> None:
        self.epoch.append(epoch)
        for name, value in scores.items():
            self.history.setdefault(name, []).append(value)


class NamedMetrics:
    """Metrics by name, each a function and the names of the arrays that it takes."""

    def __init__(self, **metrics: Any) -> None:
        self.metrics = {
            name: (Metric(function), keys) for name, (function, *keys) in metrics.items()
        }

    def reset(self) -> None:
        for metric, _ in self.metrics.values():
            metric.reset()

    def update(self, **arrays: Any) -> None:
        for metric, keys in self.metrics.values():
            metric.update(*(arrays[key] for key in keys))

    def compute(self) -> dict[str, Any]:
        return {name: metric.result() for name, (metric, _) in self.metrics.items()}


class Monitor:
    """Counts in `waited` the epochs since a value last got better."""

    def __init__(self, maximize: bool = False, margin: Any = None) -> None:
        self.maximize, self.margin = maximize, margin
        self.best, self.waited = float("inf"), 0

    def improves(self, value: float) -> bool:
        self.waited += 1
        if self.maximize:
            value = -value
        if value < (self.best if self.margin is None else self.best - self.margin):
            self.best, self.waited = value, 0
        return self.waited == 0
