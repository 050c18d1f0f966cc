"""Padding, convolution and sliding windows."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import REDUCERS, helpers_in, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, type_of, unless
from tensorlift.pivot.evidence import compact
from tensorlift.printing.eager import composites
from tensorlift.printing.eager.composites import is_natural, neutral_of, padded, rearranged
from tensorlift.printing.eager.dtypes import dtype_in, in_dtype, is_complex, is_narrow_float
from tensorlift.printing.operands import bare, number_in, unless_all

windows = helpers_in("windows")


@writes(ops.pad)
def write_pad(x: Code, value: Code, *, padding: Any, interior: Any) -> Code:
    number = number_in(value)
    # `tf.pad` gives its value no gradient, and takes at most six axes.
    grows = all(is_natural(size) for pair in padding for size in pair) and len(padding) <= 6
    if any(interior) or number is None or not grows:
        return windows.pad(x, bare(value), padding, interior=unless_all(interior, 0))
    plain_zero = repr(number) in ("0", "0.0", "False")
    pairs = [list(pair) for pair in padding]
    return tf.pad(x, pairs, constant_values=OMIT if plain_zero else number) if pairs else x


def _is_same_padding(x: Code, kernel: Code, layouts: Any, spatial: str, *geometry: Any) -> bool:
    """Whether the padding is what TensorFlow's `"SAME"` adds."""
    image, weights = type_of(x), type_of(kernel)
    if image is None or weights is None:
        return False
    for letter, stride, pair in zip(spatial, *geometry):
        size, window = (
            image.shape[layouts[0].index(letter)],
            weights.shape[layouts[1].index(letter)],
        )
        if not isinstance(window, int) or (stride != 1 and not isinstance(size, int)):
            return False
        total = max(window - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)
        if pair != (total // 2, total - total // 2):
            return False
    return True


@writes(ops.general_convolution)
def write_general_convolution(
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
    dtype: str,
) -> Any:
    if is_complex(dtype):
        return NotImplemented
    spatial = composites.spatial_letters(layouts, "TensorFlow")
    wide = composites.convolution_dtype(x, dtype, "TensorFlow")
    wide = "float32" if is_narrow_float(wide) else wide  # A CPU would accumulate in it.
    x, kernel = in_dtype(x, wide), in_dtype(kernel, wide)
    dilated = any(step != 1 for step in window_dilation)
    same = not dilated and all(step == 1 for step in input_dilation) and any(map(any, padding))
    same = same and _is_same_padding(x, kernel, layouts, spatial, strides, padding)
    if not same:
        x = composites.padded_spatially(x, layouts[0], spatial, padding, input_dilation)
    x, kernel = (
        rearranged(x, layouts[0], f"N{spatial}C"),
        rearranged(kernel, layouts[1], f"{spatial}IO"),
    )
    if batch_groups != 1:
        x, groups = tf.concat(tf.split(x, batch_groups), axis=-1), batch_groups
    options = {
        "strides": OMIT if dilated else unless(compact(strides), 1),
        "padding": "SAME" if same else OMIT,
        "dilations": compact(window_dilation) if dilated else OMIT,
    }
    if groups == 1:
        result = tf.nn.convolution(x, kernel, **options)
    else:
        result = windows.grouped_convolution(x, kernel, groups, **options)
    if dilated and any(step != 1 for step in strides):  # TensorFlow takes only one of the two.
        result = result[(slice(None), *(slice(None, None, step) for step in strides))]
    result = rearranged(result, f"N{spatial}C", layouts[2])
    return composites.convolution_result(result, wide, dtype)


def _stated_padding(padding: Any) -> Any:
    return [[0, 0], *map(list, padding), [0, 0]] if any(map(any, padding)) else "VALID"


@writes(ops.convolution_input_gradient)
def write_transposed_convolution(
    grad: Code, kernel: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> Code:
    result = tf.nn.conv2d_transpose(
        rearranged(grad, layouts[0], "NHWC"),
        rearranged(kernel, layouts[1], "HWIO"),
        [shape[layouts[0].index(letter)] for letter in "NHWC"],
        strides=compact(strides),
        padding=_stated_padding(padding),
    )
    return rearranged(result, "NHWC", layouts[0])


@writes(ops.convolution_kernel_gradient)
def write_kernel_gradient(
    x: Code, grad: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> Code:
    result = tf.compat.v1.nn.conv2d_backprop_filter(
        rearranged(x, layouts[0], "NHWC"),
        [shape[layouts[1].index(letter)] for letter in "HWIO"],
        rearranged(grad, layouts[0], "NHWC"),
        strides=[1, *strides, 1],
        padding=_stated_padding(padding),
    )
    return rearranged(result, "HWIO", layouts[1])


@writes(ops.window_reduce)
def write_window_reduce(
    x: Code,
    *,
    reducer: str,
    window: Any,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    window_dilation: Any,
) -> Code:
    pooled = composites.pooled_axes(window, strides, window_dilation)
    averages = reducer == "sum" and dtype_in(x) == "float32" and pooled is not None and pooled[1]
    x = padded(x, neutral_of(reducer, x), padding, input_dilation)
    if averages:
        sizes = window[1:-1]
        return tf.nn.avg_pool(x, compact(sizes), compact(strides[1:-1]), "VALID") * math.prod(sizes)
    return windows.pool(REDUCERS[reducer], x, window, strides, unless_all(window_dilation, 1))


writes.table.update(composites.pooling_derivatives(windows))
