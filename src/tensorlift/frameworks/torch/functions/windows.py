"""Padding, convolution and sliding windows."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.frameworks.torch.functions.table import F, helpers_in, torch, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, type_of, unless
from tensorlift.pivot.evidence import compact
from tensorlift.printing.eager import composites
from tensorlift.printing.eager.composites import is_natural, neutral_of, padded, rearranged
from tensorlift.printing.eager.dtypes import dtype_in, in_dtype
from tensorlift.printing.operands import bare, number_in, unless_all

windows = helpers_in("windows")


@writes(ops.pad)
def write_pad(x: Code, value: Code, *, padding: Any, interior: Any) -> Code:
    number = number_in(value)
    exact = type(number) in (bool, float) or (type(number) is int and abs(number) <= 2**53)
    if any(interior) or not exact or not all(is_natural(size) for pair in padding for size in pair):
        return windows.pad(x, bare(value), padding, interior=unless_all(interior, 0))
    sides = [side for pair in reversed(padding) for side in pair]
    while sides[-2:] == [0, 0]:
        del sides[-2:]
    plain_zero = repr(number) in ("0", "0.0", "False")
    return F.pad(x, tuple(sides), value=OMIT if plain_zero else number) if sides else x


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
) -> Code:
    spatial = composites.spatial_letters(layouts, "PyTorch")
    wide = composites.convolution_dtype(x, dtype, "PyTorch")
    x, kernel = in_dtype(x, wide), in_dtype(kernel, wide)
    shared = [before if before == after and is_natural(before) else 0 for before, after in padding]
    rest = [(before - both, after - both) for (before, after), both in zip(padding, shared)]
    x = composites.padded_spatially(x, layouts[0], spatial, rest, input_dilation)
    x = rearranged(x, layouts[0], "NC" + spatial)
    if batch_groups != 1:
        x, groups = torch.cat(x.chunk(batch_groups), dim=1), batch_groups
    result = getattr(F, f"conv{len(spatial)}d")(
        x,
        rearranged(kernel, layouts[1], "OI" + spatial),
        stride=unless(compact(strides), 1),
        padding=unless(compact(tuple(shared)), 0),
        dilation=unless(compact(window_dilation), 1),
        groups=unless(groups, 1),
    )
    return composites.convolution_result(
        rearranged(result, "NC" + spatial, layouts[2]), wide, dtype
    )


def _in_order(shape: Any, layout: str, wanted: str) -> tuple[Any, ...]:
    return tuple(shape[layout.index(letter)] for letter in wanted)


def _even_part(padding: Any) -> tuple[int, ...]:
    """PyTorch pads both sides alike."""
    return tuple(before if before == after else 0 for before, after in padding)


@writes(ops.convolution_input_gradient)
def write_transposed_convolution(
    grad: Code, kernel: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> Code:
    sizes, kind = _in_order(shape, layouts[0], "HW"), type_of(kernel)
    widths = _in_order(kind and kind.shape, layouts[1], "HW")
    left_over = [
        (size + sum(pair) - width) % step
        for size, pair, width, step in zip(sizes, padding, widths, strides)
    ]
    result = F.conv_transpose2d(
        rearranged(grad, layouts[0], "NCHW"),
        rearranged(kernel, layouts[1], "OIHW"),
        stride=unless(compact(strides), 1),
        padding=unless(compact(_even_part(padding)), 0),
        output_padding=unless(compact(tuple(left_over)), 0),
    )
    if any(before != after for before, after in padding):
        crops = [(0, 0) if pair[0] == pair[1] else pair for pair in padding]
        result = result[(..., *(slice(before or None, -after or None) for before, after in crops))]
    return rearranged(result, "NCHW", layouts[0])


@writes(ops.convolution_kernel_gradient)
def write_kernel_gradient(
    x: Code, grad: Code, *, shape: Any, layouts: Any, strides: Any, padding: Any
) -> Code:
    uneven = [(0, 0) if before == after else (before, after) for before, after in padding]
    x = composites.padded_spatially(x, layouts[0], "HW", uneven, (1, 1))
    result = torch.nn.grad.conv2d_weight(
        rearranged(x, layouts[0], "NCHW"),
        _in_order(shape, layouts[1], "OIHW"),
        rearranged(grad, layouts[0], "NCHW"),
        stride=unless(compact(strides), 1),
        padding=unless(compact(_even_part(padding)), 0),
    )
    return rearranged(result, "OIHW", layouts[1])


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
    native = reducer != "min" and dtype_in(x) in ("float32", "float64")
    x = padded(x, neutral_of(reducer, x), padding, input_dilation)
    if pooled is None or not native:
        parts = torch.stack(composites.window_parts(x, window, strides, window_dilation))
        # Unlike `amax`, `max` gives the gradient to the first of equal values, as JAX does.
        return parts.sum(0) if reducer == "sum" else getattr(parts, reducer)(0).values
    spatial, channels_last = pooled
    sizes, steps = window[spatial], strides[spatial]
    pool = getattr(F, f"{'max' if reducer == 'max' else 'avg'}_pool{len(sizes)}d")
    x = x.movedim(-1, 1) if channels_last else x
    result = pool(x, compact(sizes), stride=unless(compact(steps), compact(sizes)))
    result = result.movedim(1, -1) if channels_last else result
    return result * math.prod(sizes) if reducer == "sum" else result


writes.table.update(composites.pooling_derivatives(windows))
