"""Convolution, pooling and resampling, and the ways back through them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift.graphs.algebra import indexing
from tensorlift.graphs.algebra.arrays import Array, apply, constant, full, repeat_each, stated
from tensorlift.graphs.algebra.products import contract
from tensorlift.graphs.assembling import is_spelled
from tensorlift.graphs.rules.products import LETTERS
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.notes import note
from tensorlift.pivot.ops.inference import replaced
from tensorlift.pivot.sizes import element_count

SPATIAL = {1: "W", 2: "HW", 3: "DHW"}


def _count(size: Any, width: Any, stride: int, pair: Sequence[Any], gap: int) -> Any:
    """How many windows fit."""
    return (size + pair[0] + pair[1] - (width - 1) * gap - 1) // stride + 1


def same_padding(size: Any, width: int, stride: int, gap: int = 1) -> tuple[int, int]:
    """Just enough for `ceil(size / stride)` windows, the odd cell last."""
    last = stride if stride == 1 else size % stride or stride
    needed = max((width - 1) * gap + 1 - last, 0)
    return needed // 2, needed - needed // 2


@dataclass(frozen=True)
class Convolution:
    """A cross-correlation. The tuples have an entry for each spatial axis."""

    layout: str
    """Of the input and of the result, such as `"NCHW"`."""
    kernel_layout: str
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int = 1

    def apply(self, x: Array, kernel: Array) -> Array:
        geometry = self.space(x.shape), self.widths(kernel.shape), self.strides, self.padding
        sizes = iter(map(_count, *geometry, self.dilation))
        own = {
            "N": x.shape[self.layout.index("N")],
            "C": kernel.shape[self.kernel_layout.index("O")],
        }
        shape = [own[letter] if letter in own else next(sizes) for letter in self.layout]
        return self._op(x, kernel, shape, (self.layout, self.kernel_layout, self.layout))

    def input_gradient(self, grad: Array, kernel: Array, shape: Sequence[Any]) -> Array:
        """Also a transposed convolution of `grad` to `shape`."""
        if self._is_plain(ops.convolution_input_gradient, grad):
            return self._gradient(ops.convolution_input_gradient, grad, kernel, shape)
        geometry = self.space(shape), self.space(grad.shape), self.widths(kernel.shape)
        padding = tuple(
            ((width - 1) * gap - before, size + before - (count - 1) * stride - 1)
            for size, count, width, stride, (before, _), gap in zip(
                *geometry, self.strides, self.padding, self.dilation
            )
        )
        spatial = [at for at, letter in enumerate(self.kernel_layout) if letter not in "IO"]
        flipped = self._regrouped(kernel).flip([at for at in spatial if kernel.shape[at] != 1])
        layouts = self.layout, _renamed(self.kernel_layout, "IO", "OI"), self.layout
        changes = {"strides": self._ones, "padding": padding, "input_dilation": self.strides}
        return self._op(grad, flipped.called("flipped"), shape, layouts, **changes)

    def kernel_gradient(self, x: Array, grad: Array, shape: Sequence[Any]) -> Array:
        if self._is_plain(ops.convolution_kernel_gradient, grad):
            return self._gradient(ops.convolution_kernel_gradient, x, grad, shape)
        geometry = self.space(x.shape), self.space(grad.shape), self.widths(shape)
        padding = tuple(
            (before, (count - 1) * stride + (width - 1) * gap + 1 - size - before)
            for size, count, width, stride, (before, _), gap in zip(
                *geometry, self.strides, self.padding, self.dilation
            )
        )
        layouts = (
            _renamed(self.layout, "NC", "CN"),
            _renamed(self.layout, "NC", "IO"),
            _renamed(self.kernel_layout, "IO", "NC"),
        )
        changes = {"strides": self.dilation, "padding": padding, "window_dilation": self.strides}
        return self._op(x, grad, shape, layouts, **changes, groups=1, batch_groups=self.groups)

    def space(self, shape: Sequence[Any]) -> list[Any]:
        return [size for size, letter in zip(shape, self.layout) if letter not in "NC"]

    def widths(self, shape: Sequence[Any]) -> list[Any]:
        return [size for size, letter in zip(shape, self.kernel_layout) if letter not in "IO"]

    @property
    def _ones(self) -> tuple[int, ...]:
        return (1,) * len(self.strides)

    def _is_plain(self, op: Definition, grad: Array) -> bool:
        """Whether the target has a function of its own for this gradient."""
        fixed = all(isinstance(size, int) for size in self.space(grad.shape))
        usual = self.dilation == (1, 1) and self.groups == 1 and grad.dtype == "float32"
        return is_spelled(op) and fixed and usual

    def _gradient(self, op: Definition, first: Array, second: Array, shape: Any) -> Array:
        geometry = {"strides": self.strides, "padding": self.padding, "shape": tuple(shape)}
        return apply(op, first, second, layouts=(self.layout, self.kernel_layout), **geometry)

    def _regrouped(self, kernel: Array) -> Array:
        """The kernel with the groups counted along its input channels, not its output channels."""
        if self.groups == 1:
            return kernel
        inputs, outputs = map(self.kernel_layout.index, "IO")
        shape = replaced(kernel.shape, outputs, kernel.shape[outputs] // self.groups)
        grouped = kernel.reshape(replaced(shape, outputs, self.groups, shape[outputs]))
        joined = replaced(shape, inputs, self.groups * shape[inputs])
        return grouped.move(outputs, inputs).reshape(joined)

    def _op(self, x: Array, kernel: Array, shape: Any, layouts: Any, **changes: Any) -> Array:
        attributes = {
            "layouts": layouts,
            "strides": self.strides,
            "padding": self.padding,
            "input_dilation": self._ones,
            "window_dilation": self.dilation,
            "groups": self.groups,
            "batch_groups": 1,
            "precision": None,
            "dtype": x.dtype,
        }
        return stated(ops.general_convolution, shape, x.dtype, x, kernel, **attributes | changes)


def _renamed(layout: str, old: str, new: str) -> str:
    return layout.translate(str.maketrans(old, new))


@dataclass(frozen=True)
class Pool:
    """A sliding window. The tuples have an entry for every axis."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...] = ()

    def reduce(self, x: Array, reducer: str) -> Array:
        ones = (1,) * x.rank
        gaps = self.dilation or ones
        shape = map(_count, x.shape, self.window, self.strides, self.padding, gaps)
        attributes = {**self._geometry, "input_dilation": ones, "window_dilation": gaps}
        return stated(ops.window_reduce, shape, x.dtype, x, reducer=reducer, **attributes)

    def max_gradient(self, x: Array, grad: Array) -> Array:
        """Each of `grad` goes to the first largest element of its window."""
        return stated(ops.window_route, x.shape, x.dtype, x, grad, reducer="max", **self._geometry)

    def sum_gradient(self, grad: Array, shape: Sequence[Any]) -> Array:
        tiled = tuple(count * width for count, width in zip(grad.shape, self.window))
        if (
            self.window == self.strides
            and tiled == tuple(shape)
            and not any(map(any, self.padding))
        ):
            return repeat_each(grad, self.window)
        padding = [
            (width - 1 - before, size + before - (count - 1) * stride - 1)
            for size, count, width, stride, (before, _) in zip(
                shape, grad.shape, self.window, self.strides, self.padding
            )
        ]
        spread = indexing.pad(grad, padding, interior=[stride - 1 for stride in self.strides])
        return Pool(self.window, (1,) * grad.rank, ((0, 0),) * grad.rank).reduce(spread, "sum")

    def cells(self, shape: Sequence[Any], dtype: str, counted: Sequence[int] = ()) -> Any:
        """How many cells each window holds, with this much of the padding on each side."""
        counted = counted or [0] * len(shape)
        rest = tuple((before - n, after - n) for (before, after), n in zip(self.padding, counted))
        if not any(map(any, rest)):
            return element_count(self.window)
        sizes = [
            size + 2 * extra if (width, stride) != (1, 1) else 1
            for size, extra, width, stride in zip(shape, counted, self.window, self.strides)
        ]
        ones = full(1, sizes, dtype)
        return Pool(self.window, self.strides, rest).reduce(ones, "sum").called("cells")

    @property
    def _geometry(self) -> dict[str, Any]:
        return {"window": self.window, "strides": self.strides, "padding": self.padding}


def resample(x: Array, weights: Mapping[int, np.ndarray], *, backward: bool = False) -> Array:
    """Mixes each of some axes by a matrix of (new size, old size), or else by its transpose."""
    for axis, matrix in weights.items():
        new, old = matrix.shape
        sources = matrix.argmax(axis=1).astype("int32")
        picks = np.array_equal(matrix, np.eye(old)[sources])
        if picks and new % old == 0 and np.array_equal(sources, np.arange(new) // (new // old)):
            if backward:
                x = x.reshape(replaced(x.shape, axis, old, new // old)).sum(axis + 1)
            else:
                x = repeat_each(x, replaced((1,) * x.rank, axis, new // old))
        elif picks and not backward:
            x = indexing.take(x, constant(sources).called("sources"), axis)
        else:
            message = "resampling is a product with a matrix, so a NaN spreads along its whole axis"
            note("declared", "resampling", message)
            letters = LETTERS[: x.rank]
            mixing = constant(matrix).called("mixing").astype(x.dtype)
            pair = letters[axis] + "z" if backward else "z" + letters[axis]
            x = contract([x, mixing], [letters, pair], letters.replace(letters[axis], "z"))
    return x
