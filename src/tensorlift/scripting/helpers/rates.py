"""Learning rates that change: as functions of the step, and as objects that are stepped."""

import bisect
import math
from typing import Any


def exponential_rate(initial: float, steps: int, factor: float, staircase: bool = False) -> Any:
    """A rate that shrinks by `factor` in each `steps` steps."""
    return lambda step: initial * factor ** (step // steps if staircase else step / steps)


def cosine_rate(
    peak: float, steps: int, floor: float = 0.0, warmup: int = 0, initial: float = 0.0
) -> Any:
    """A rate that follows a cosine from `peak` to `floor * peak`. `warmup` steps come first."""

    def rate(step: int) -> float:
        if step < warmup:
            return initial + (peak - initial) * step / warmup
        share = (1 + math.cos(math.pi * min(step - warmup, steps) / steps)) / 2
        return peak * (floor + (1 - floor) * share)

    return rate


def polynomial_rate(initial: float, end: float, steps: int, power: float = 1.0) -> Any:
    """A rate that goes from `initial` to `end` in `steps` steps."""
    return lambda step: end + (initial - end) * (1 - min(step, steps) / steps) ** power


def stepped_rate(boundaries: Any, values: Any) -> Any:
    """A rate that takes its next value after each of the `boundaries`."""
    return lambda step: values[bisect.bisect_left(boundaries, step)]


class Scheduler:
    """Sets each learning rate to `formula(its first value, the number of steps so far)`."""

    def __init__(self, rates: Any, formula: Any) -> None:
        self.rates = [(rate, float(rate.numpy())) for rate in rates]
        self.formula, self.last_epoch = formula, -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        for rate, first in self.rates:
            rate.assign(self.formula(first, self.last_epoch))

    def get_last_lr(self) -> list[float]:
        return [float(rate.numpy()) for rate, _ in self.rates]


class Plateau:
    """Lowers the learning rates once a value has not improved for more than `patience` steps."""

    def __init__(
        self,
        rates: Any,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        floor: float = 0.0,
    ) -> None:
        self.rates, self.factor, self.floor = rates, factor, floor
        self.sign, self.patience, self.threshold = 1 if mode == "min" else -1, patience, threshold
        self.best, self.waited = self.sign * math.inf, 0

    def step(self, value: Any) -> None:
        self.waited += 1
        if self.sign * float(value) < self.sign * self.best * (1 - self.sign * self.threshold):
            self.best, self.waited = float(value), 0
        if self.waited > self.patience:
            self.waited = 0
            for rate in self.rates:
                rate.assign(max(float(rate.numpy()) * self.factor, self.floor))

    def get_last_lr(self) -> list[float]:
        return [float(rate.numpy()) for rate in self.rates]
