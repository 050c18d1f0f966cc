"""Activations, pooling and the other parts of networks that hold no weights.

A spatial attribute is one integer for all axes, or a tuple. `padding` is that many cells on both
sides, `"valid"`, or `"same"`: just enough for `ceil(size / stride)` outputs, the odd cell last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import Axes, op
from tensorlift.pivot.ops.elementwise import (
    absolute,
    add,
    clip,
    divide,
    elementwise,
    expm1,
    greater,
    multiply,
    negative,
    power,
    subtract,
    tanh,
    unary,
    where,
)
from tensorlift.pivot.ops.inference import like_operand, replaced
from tensorlift.pivot.sizes import Dimension, Shape

silu = unary("silu")
selu = unary("selu")
softplus = unary("softplus")


@elementwise
def identity(x: Code) -> Code:
    """`x` itself."""
    return x


@elementwise
def gelu(x: Code, *, approximate: Any) -> None:
    """`x` times the normal distribution function, or times its tanh approximation."""


@elementwise
def elu(x: Code, *, alpha: Any) -> Code:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return where(greater(x, 0), x, multiply(alpha, expm1(x)))


@elementwise
def leaky_relu(x: Code, *, slope: Any) -> Code:
    """`x` where it is positive, else `slope * x`."""
    return where(greater(x, 0), x, multiply(slope, x))


@elementwise
def relu6(x: Code) -> Code:
    """`x` held between 0 and 6."""
    return clip(x, 0, 6)


@elementwise
def hard_sigmoid(x: Code) -> Code:
    """`x / 6 + 0.5`, held between 0 and 1."""
    return divide(relu6(add(x, 3)), 6)


@elementwise
def hard_silu(x: Code) -> Code:
    """`x * hard_sigmoid(x)`."""
    return multiply(x, hard_sigmoid(x))


@elementwise
def hard_tanh(x: Code) -> Code:
    """`x` held between -1 and 1."""
    return clip(x, -1, 1)


@elementwise
def mish(x: Code) -> Code:
    """`x * tanh(softplus(x))`."""
    return multiply(x, tanh(softplus(x)))


@elementwise
def softsign(x: Code) -> Code:
    """`x / (1 + abs(x))`."""
    return divide(x, add(1, absolute(x)))


@elementwise
def log_sigmoid(x: Code) -> Code:
    """The logarithm of the logistic function."""
    return negative(softplus(negative(x)))


@elementwise
def bounded(x: Code, *, low: Any, high: Any) -> Code:
    """`x` held between two numbers."""
    return clip(x, low, high)


@elementwise
def threshold(x: Code, *, level: Any, value: Any) -> Code:
    """`x` where it is above `level`, else `value`."""
    return where(greater(x, level), x, value)


@elementwise
def celu(x: Code, *, alpha: Any) -> Code:
    """`alpha * elu(x / alpha)`, whose slope is continuous."""
    return multiply(alpha, elu(divide(x, alpha), alpha=1))


@elementwise
def hard_shrink(x: Code, *, level: Any) -> Code:
    """`x` where it is further than `level` from 0, else 0."""
    return where(greater(absolute(x), level), x, 0.0)


@elementwise
def soft_shrink(x: Code, *, level: Any) -> Code:
    """`x` moved towards 0 by at most `level`."""
    return subtract(x, clip(x, -level, level))


@elementwise
def tanh_shrink(x: Code) -> Code:
    """`x - tanh(x)`."""
    return subtract(x, tanh(x))


@elementwise
def steep_softplus(x: Code, *, beta: Any) -> Code:
    """`softplus(beta * x) / beta`."""
    return divide(softplus(multiply(beta, x)), beta)


@op(axes=Axes.NAMED, infer=lambda x, *, axis: replaced(x, axis, x[axis] // 2))
def glu(x: Code, *, axis: Any) -> None:
    """The first half of an axis times the sigmoid of the second."""


@elementwise
def alpha_dropout(x: Code, *, rate: Any) -> None:
    """In training: the dropout that keeps the mean and variance of SELU's outputs."""


@elementwise
def gaussian_dropout(x: Code, *, rate: Any) -> None:
    """In training: multiplies by normal noise around 1, of variance `rate / (1 - rate)`."""


@elementwise
def raised(x: Code, *, to: Any) -> Code:
    """`x` to a power that is no tensor."""
    return power(x, to)


@elementwise
def rescale(x: Code, *, scale: Any, offset: Any) -> Code:
    """`x * scale + offset`, for numbers that are not tensors."""
    return add(multiply(x, scale), offset)


@op(axes=Axes.NAMED, infer=like_operand)
def activation(x: Code, *, function: Any, axis: Any = -1) -> None:
    """An activation that is chosen when the model is built: a name, a function or `None`."""


@op()
def call_function(x: Code, *, function: Any) -> Code:
    """`function(x)`. As a layer, it lets any function stand in a chain."""
    return Code.__call__(function, x)


@elementwise
def dropout(x: Code, *, rate: Any) -> None:
    """In training: zeroes each element with probability `rate`, and scales the others up."""


@elementwise
def gaussian_noise(x: Code, *, deviation: Any) -> None:
    """In training: adds normal noise."""


@op(axes=Axes.SPATIAL, infer=like_operand)
def channel_dropout(x: Code, *, rate: Any, rank: Any, channels_last: Any) -> None:
    """`dropout` of whole channels."""


@op(axes=Axes.EITHER, infer=like_operand)
def step_dropout(x: Code, *, rate: Any, moved: Any = False) -> None:
    """`dropout` of (batch, steps, features), with one mask for all steps."""


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """A spatial attribute with one entry for each axis."""
    return tuple(value) if isinstance(value, tuple | list) else (value,) * rank


def with_space(
    x: Shape, channels_last: bool, space: Callable[[Shape], Any], channels: Dimension | None = None
) -> Shape:
    """`x` with its spatial sizes passed through `space`, and maybe with other channels."""
    old, sizes = (x[-1], x[1:-1]) if channels_last else (x[1], x[2:])
    new = old if channels is None else channels
    return (x[0], *space(sizes), new) if channels_last else (x[0], new, *space(sizes))


def windowed(x: Shape, channels: Dimension | None = None, **attributes: Any) -> Shape:
    """The shape after a sliding window."""

    def count(size: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Dimension:
        if padding == "same":
            return (size + stride - 1) // stride
        room = size + (0 if padding == "valid" else 2 * padding) - dilation * (kernel - 1) - 1
        if not attributes.get("ceil_mode"):
            return room // stride + 1
        if not isinstance(spare := kernel - padding - stride, int) or spare < 0:
            raise ValueError("the last window may or may not count")
        return (room + stride - 1) // stride + 1

    names = ("kernel", "stride", "padding", "dilation")
    values = [per_axis(attributes.get(name, 1), attributes["rank"]) for name in names]
    return with_space(
        x, attributes["channels_last"], lambda sizes: map(count, sizes, *values), channels
    )


@op(axes=Axes.SPATIAL, infer=windowed)
def max_pool(
    x: Code,
    *,
    rank: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    channels_last: Any,
) -> None:
    """The largest value of each window. Padding never wins."""


@op(axes=Axes.SPATIAL, infer=windowed)
def average_pool(
    x: Code,
    *,
    rank: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_padding: Any,
    channels_last: Any,
) -> None:
    """The mean of each window. What `ceil_mode` lets hang over the padding never counts."""


def _resized(x: Shape, *, rank: int, size: Any, channels_last: bool, **attributes: Any) -> Shape:
    if size is not None:
        return with_space(x, channels_last, lambda _: per_axis(size, rank))
    scales = per_axis(attributes["scale"], rank)
    if any(isinstance(scale, float) for scale in scales):
        raise ValueError("the factor is not a whole number")
    return with_space(x, channels_last, lambda sizes: (a * b for a, b in zip(sizes, scales)))


@op(axes=Axes.SPATIAL, infer=_resized)
def adaptive_average_pool(x: Code, *, rank: Any, size: Any, channels_last: Any) -> None:
    """The means of `size` bins, from `floor(i * n / size)` to `ceil((i + 1) * n / size)`."""


@op(axes=Axes.SPATIAL, infer=_resized)
def adaptive_max_pool(x: Code, *, rank: Any, size: Any, channels_last: Any) -> None:
    """The largest values of the bins of `adaptive_average_pool`."""


@op(axes=Axes.SPATIAL, infer=_resized)
def resize(
    x: Code,
    *,
    rank: Any,
    size: Any,
    scale: Any,
    method: Any,
    align_corners: Any,
    channels_last: Any,
) -> None:
    """Resamples to `size`, or else by `scale`, without antialiasing.

    `method` is `"linear"`, `"cubic"` (with a = -0.75), `"nearest"` (the cell under the centre)
    or `"floor"` (the cell under the first corner).
    """


def _padded(x: Shape, *, rank: int, amounts: Any, channels_last: bool, **_others: Any) -> Shape:
    totals = [sum(per_axis(amount, 2)) for amount in per_axis(amounts, rank)]
    return with_space(x, channels_last, lambda sizes: (a + b for a, b in zip(sizes, totals)))


@op(axes=Axes.SPATIAL, infer=_padded)
def pad_spatial(x: Code, *, rank: Any, amounts: Any, channels_last: Any) -> None:
    """Adds zeros. An axis's amount is one number or a pair; a negative one crops."""


@op(axes=Axes.SPATIAL, infer=_padded)
def extend_spatial(
    x: Code, *, rank: Any, amounts: Any, mode: Any, value: Any, channels_last: Any
) -> None:
    """Pads by a pair for each axis, in one of NumPy's modes."""


@op(axes=Axes.SPATIAL)
def pixel_unshuffle(x: Code, *, factor: Any, channels_last: Any, rank: Any = 2) -> None:
    """The inverse of `pixel_shuffle`."""


def _shuffled(x: Shape, *, factor: Any, channels_last: bool, **_others: Any) -> Shape:
    channels = x[-1 if channels_last else 1] // (factor * factor)
    return with_space(x, channels_last, lambda sizes: (size * factor for size in sizes), channels)


@op(axes=Axes.SPATIAL, infer=_shuffled)
def pixel_shuffle(x: Code, *, factor: Any, channels_last: Any, rank: Any = 2) -> None:
    """Spreads channels, ordered as (channel, row, column), over squares of `factor` cells."""


@op(axes=Axes.NAMED, infer=like_operand)
def normalize(x: Code, *, axis: Any, epsilon: Any) -> None:
    """`x` over the larger of its Euclidean norm and `epsilon`."""


@op(infer=like_operand)
def normalize_features(x: Code, scale: Code, bias: Code, *, axis: Any, epsilon: Any) -> None:
    """What `layer_norm` computes. `scale` and `bias` may be `None` when it runs."""


@op(infer=like_operand)
def add_optional(x: Code, y: Code) -> None:
    """`x + y`, or `x` if `y` is `None` when it runs."""


@op(axes=Axes.SPATIAL)
def convolve(
    x: Code, weight: Code, *, rank: Any, stride: Any, padding: Any, dilation: Any,
    channels_last: Any,
) -> None:  # fmt: skip
    """What `conv` computes without a bias, by a `weight` of shape (out, in / groups, *space)."""


@op(axes=Axes.SPATIAL, infer=like_operand)
def response_norm(
    x: Code, *, rank: Any, count: Any, alpha: Any, beta: Any, offset: Any, channels_last: Any
) -> None:
    """`x / (offset + alpha * m) ** beta`, where `m` is the mean square of `count` near channels."""


@op(axes=Axes.SPATIAL, infer=like_operand)
def normalize_groups(x: Code, *, rank: Any, groups: Any, epsilon: Any, channels_last: Any) -> None:
    """What `group_norm` computes without weights."""
