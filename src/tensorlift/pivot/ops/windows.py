"""Ops that pad an array or slide a window over it, in their most general form.

`padding` is a pair of sizes per axis, and a negative size crops. `input_dilation` spreads the
elements of the input apart, and `window_dilation` those of the window.
"""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import op
from tensorlift.pivot.ops.inference import like_operand
from tensorlift.pivot.sizes import Shape


def _padded(x: Shape, value: Shape, *, padding: Any, interior: Any) -> Shape:
    return tuple(
        before + size + after + (0 if size == 0 else (size - 1) * gap)
        for size, (before, after), gap in zip(x, padding, interior)
    )


@op(infer=_padded)
def pad(x: Code, value: Code, *, padding: Any, interior: Any) -> None:
    """`x` with `value` around it, and `interior[axis]` times between its elements."""


@op()
def general_convolution(
    x: Code,
    kernel: Code,
    *,
    layouts: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
    groups: Any,
    batch_groups: Any,
    precision: Any,
    dtype: Any,
) -> None:
    """A cross-correlation. `layouts` names the axes, as in `("NHWC", "HWIO", "NHWC")`.

    The other attributes list the spatial axes in the kernel's order. `dtype` is the result's.
    """


@op(infer=lambda grad, kernel, *, shape, **_: tuple(shape))
def convolution_input_gradient(
    grad: Code, kernel: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> None:
    """The way back through a plain 2-D convolution to its input of `shape`: its transpose.

    `layouts` are those of the input and of the kernel. Only a target that asks is given this.
    """


@op(infer=lambda x, grad, *, shape, **_: tuple(shape))
def convolution_kernel_gradient(
    x: Code, grad: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> None:
    """Likewise, the way back to its kernel of `shape`."""


@op()
def window_reduce(
    x: Code,
    *,
    reducer: Any,
    window: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
) -> None:
    """The `"sum"`, `"max"` or `"min"` of each window. Padding never counts."""


@op(infer=like_operand)
def window_route(
    x: Code, values: Code, *, reducer: Any, window: Any, strides: Any, padding: Any
) -> None:
    """Adds each window's value at the window's first `"max"` or `"min"`: pooling's gradient."""


@op()
def window_select(
    x: Code,
    values: Code,
    *,
    reducer: Any,
    window: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
) -> None:
    """`values` at each window's first `"max"` or `"min"` of `x`: pooling's tangent."""


@op()
def window_fold(
    function: Code,
    operands: Code,
    initial: Code,
    *,
    window: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
) -> None:
    """Like `fold`, over each window."""


@op()
def fold(function: Code, operands: Code, initial: Code, *, axis: Any) -> None:
    """Reduces a tuple of arrays at once, from a tuple of neutral values.

    `function(*totals, *elements)` gives the new totals. It is associative and elementwise.
    """
