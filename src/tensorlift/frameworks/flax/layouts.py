"""How the kernel of an `Einsum` layer is arranged, compared with that of a dense layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Contraction:
    """An equation that sums some axes of the input against a kernel, which adds axes of its own."""

    order: tuple[int, ...]
    """The kernel's axes: the summed ones as the input has them, then the others as the result."""
    count: int
    """How many are summed."""
    transposes: tuple[tuple[int, ...], tuple[int, ...]]
    """What brings the summed axes to the end, and the result into its order. Empty: nothing."""

    @staticmethod
    def of(equation: str) -> Contraction | None:
        operands, _, result = equation.replace(" ", "").replace("...", ".").partition("->")
        given, _, kernel = operands.partition(",")
        summed = "".join(letter for letter in given if letter in kernel)
        kept = "".join(letter for letter in given if letter not in kernel)
        added = "".join(letter for letter in result if letter in kernel)
        distinct = all(len({*side}) == len(side) for side in (given, kernel, result))
        fits = sorted(summed + added) == sorted(kernel) and sorted(kept + added) == sorted(result)
        moves = ((given, kept + summed), (kept + added, result))
        if not (distinct and fits and summed and added) or "." in kernel:
            return None
        if "." in given and any(old != new for old, new in moves):
            return None
        before, after = (() if old == new else tuple(map(old.index, new)) for old, new in moves)
        return Contraction(tuple(map(kernel.index, summed + added)), len(summed), (before, after))

    def to_dense(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        kernel, *bias = values
        kernel = kernel.transpose(self.order)
        return [kernel.reshape(np.prod(kernel.shape[: self.count]), -1), *map(np.ravel, bias)]

    def from_dense(self, shape: Sequence[int], values: Sequence[np.ndarray]) -> list[np.ndarray]:
        kernel, *bias = values
        sizes = [shape[axis] for axis in self.order]
        kernel = kernel.reshape(sizes).transpose(np.argsort(self.order))
        return [kernel, *(vector.reshape(sizes[self.count :]) for vector in bias)]
