"""Padding, convolution and sliding windows."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.numpy.writing.reductions import highest, kept_dtype, lowest
from tensorlift.frameworks.numpy.writing.table import dtype_name, helpers_in, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, unless
from tensorlift.printing.eager.dtypes import is_narrow_float
from tensorlift.printing.operands import bare, dtype_of, items_of, number_in, pad_widths, unless_all

windows = helpers_in("windows")

BEATS = {"max": np.greater_equal, "min": np.less_equal}


@writes(ops.pad)
def write_pad(x: Code, value: Code, *, padding: Any, interior: Any) -> Code:
    crops = any(not isinstance(size, int) or size < 0 for pair in padding for size in pair)
    if crops or any(interior):
        return windows.pad(x, bare(value), padding, interior=unless_all(interior, 0))
    plain_zero = repr(number_in(value)) in ("0", "0.0", "False")
    return np.pad(x, pad_widths(padding), constant_values=OMIT if plain_zero else bare(value))


def _geometry(strides: Any, padding: Any, input_dilation: Any, window_dilation: Any) -> Any:
    return {
        "strides": unless_all(strides, 1),
        "padding": unless_all(padding, (0, 0)),
        "input_dilation": unless_all(input_dilation, 1),
        "window_dilation": unless_all(window_dilation, 1),
    }


def _in_order(geometry: dict[str, Any]) -> list[Any]:
    values = [*_geometry(**geometry).values()]
    while values and values[-1] is OMIT:
        values.pop()
    return [None if value is OMIT else value for value in values]


@writes(ops.general_convolution)
def write_general_convolution(
    x: Code,
    kernel: Code,
    *,
    layouts: Any,
    groups: Any,
    batch_groups: Any,
    precision: Any,
    dtype: str,
    **geometry: Any,
) -> Code:
    wide = "float32" if is_narrow_float(dtype) else dtype
    x, kernel = ops.cast(x, dtype=wide), ops.cast(kernel, dtype=wide)
    grouping = {"groups": unless(groups, 1), "batch_groups": unless(batch_groups, 1)}
    result = windows.convolve(x, kernel, layouts, **_geometry(**geometry), **grouping)
    return result if wide == dtype else result.astype(dtype_name(dtype))


def _neutral(reducer: str, x: Code) -> Any:
    return 0 if reducer == "sum" else (lowest if reducer == "max" else highest)(dtype_of(x))


@writes(ops.window_reduce)
def write_window_reduce(x: Code, *, reducer: str, window: Any, **geometry: Any) -> Code:
    arguments = _geometry(**geometry)
    if arguments["padding"] is not OMIT or arguments["input_dilation"] is not OMIT:
        arguments["fill_value"] = unless(_neutral(reducer, x), 0)
    axes = tuple(range(len(window), 2 * len(window)))
    return getattr(windows.sliding_windows(x, window, **arguments), reducer)(
        axis=axes[0] if len(axes) == 1 else axes, dtype=kept_dtype(x) if reducer == "sum" else OMIT
    )


@writes(ops.window_route)
def write_window_route(
    x: Code, values: Code, *, reducer: str, window: Any, strides: Any, padding: Any
) -> Code:
    padding = None if unless_all(padding, (0, 0)) is OMIT else padding
    neutral = _neutral(reducer, x)
    return windows.pool_gradient(BEATS[reducer], x, values, window, strides, padding, neutral)


@writes(ops.window_select)
def write_window_select(
    x: Code, values: Code, *, reducer: str, window: Any, **geometry: Any
) -> Code:
    neutral = _neutral(reducer, x)
    return windows.pool_tangent(
        BEATS[reducer], x, values, window, *_in_order(geometry), fill_value=neutral
    )


@writes(ops.window_fold)
def write_window_fold(
    function: Code, operands: Code, initial: Code, *, window: Any, **geometry: Any
) -> Code:
    results = windows.fold_windows(function, operands, initial, window, *_in_order(geometry))
    return _unpacked(results, operands)


@writes(ops.fold)
def write_fold(function: Code, operands: Code, initial: Code, *, axis: Any) -> Code:
    return _unpacked(windows.fold(function, operands, initial, axis), operands)


def _unpacked(results: Code, operands: Code) -> Code:
    return results[0] if len(items_of(operands)) == 1 else results
