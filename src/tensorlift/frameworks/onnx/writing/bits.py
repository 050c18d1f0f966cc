"""Ops that depend on how numbers are stored."""

from __future__ import annotations

import functools
import math
from typing import Any

import ml_dtypes

from tensorlift.frameworks.onnx.building import Tensor, as_tensor, build, cast, helper, node, writes
from tensorlift.frameworks.onnx.building.dtypes import (
    is_float,
    is_signed,
    numpy_dtype,
    onnx_dtype,
    width,
)
from tensorlift.pivot import ops


def _unsigned(dtype: str) -> str:
    return f"uint{width(dtype)}"


def _as_bits(x: Tensor) -> Tensor:
    """The bits of `x` as an unsigned integer."""
    unsigned = _unsigned(x.dtype)
    return (
        node("BitCast", x, to=int(onnx_dtype(unsigned)), dtype=unsigned)
        if is_float(x.dtype)
        else cast(x, unsigned)
    )


def _from_bits(bits: Tensor, dtype: str) -> Tensor:
    return (
        node("BitCast", bits, to=int(onnx_dtype(dtype)), dtype=dtype)
        if is_float(dtype)
        else cast(bits, dtype)
    )


def _shifted(direction: str, x: Tensor, count: Tensor) -> Any:
    bits, steps = _as_bits(x), _as_bits(count)
    shifted = node("BitShift", bits, steps, direction=direction)
    if steps.known is None or (steps.known >= width(x.dtype)).any():
        shifted = build.where(steps < width(x.dtype), shifted, 0)  # ONNX leaves this open.
    return cast(shifted, x.dtype)


writes.table[ops.shift_left] = functools.partial(_shifted, "LEFT")
writes.table[ops.shift_right_logical] = functools.partial(_shifted, "RIGHT")


@writes(ops.shift_right_arithmetic)
def write_shift_right_arithmetic(x: Tensor, count: Tensor) -> Any:
    signs = cast(-cast(cast(x, f"int{width(x.dtype)}") < 0, "int8"), x.dtype)
    return build.shift_right_logical(x ^ signs, count) ^ signs


@helper
def population_count(x: Tensor) -> Tensor:
    """Adds neighbouring fields of one, two, four and more bits."""
    bits, span = _as_bits(x), 1
    while span < width(x.dtype):
        mask = as_tensor((2 ** width(x.dtype) - 1) // (2**span + 1), bits.dtype)
        bits = (bits & mask) + (build.shift_right_logical(bits, span) & mask)
        span *= 2
    return cast(bits, x.dtype)


@helper
def count_leading_zeros(x: Tensor) -> Any:
    for power in range(int(math.log2(width(x.dtype)))):
        x = x | build.shift_right_logical(x, 2**power)
    return population_count(~x)


writes.table[ops.population_count] = population_count
writes.table[ops.count_leading_zeros] = count_leading_zeros


@writes(ops.multiply_high)
def write_multiply_high(x: Tensor, y: Tensor) -> Any:
    if width(x.dtype) < 64:
        product = cast(x, "int64") * cast(y, "int64")
        return cast(build.shift_right_logical(product, width(x.dtype)), x.dtype)
    (a, b), (c, d) = _halves(_as_bits(x)), _halves(_as_bits(y))
    carry, middle = _halves(a * d + _halves(b * d)[0])
    high = cast(a * c + carry + _halves(b * c + middle)[0], x.dtype)
    if not is_signed(x.dtype):
        return high
    return high - build.where(x < 0, y, 0) - build.where(y < 0, x, 0)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return build.shift_right_logical(x, 32), x & 0xFFFFFFFF


@writes(ops.bitcast)
def write_bitcast(x: Tensor, *, dtype: str) -> Any:
    if x.dtype == dtype:
        return x
    old, new, bits = width(x.dtype), width(dtype), _as_bits(x)
    if new < old:
        steps = as_tensor([*range(0, old, new)], bits.dtype)
        bits = build.shift_right_logical(build.expand_dims(bits, axis=-1), steps)
    elif new > old:
        bits = cast(bits, _unsigned(dtype))
        parts = (build.shift_left(bits[..., at], at * old) for at in range(new // old))
        bits = functools.reduce(build.bitwise_or, parts)
    return _from_bits(cast(bits, _unsigned(dtype)), dtype)


@writes(ops.nextafter)
def write_nextafter(x: Tensor, toward: Tensor) -> Any:
    bits, sign = _as_bits(x), as_tensor(2 ** (width(x.dtype) - 1), _unsigned(x.dtype))
    moved = build.where((x < toward) == (x > 0), bits + 1, bits - 1)
    moved = build.where(x == 0, _as_bits(toward) & sign | 1, moved)
    moved = _from_bits(build.where(x == toward, _as_bits(toward), moved), x.dtype)
    return build.where(build.isnan(x) | build.isnan(toward), math.nan, moved)


@writes(ops.reduce_precision)
def write_reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Any:
    own, rounded = ml_dtypes.finfo(numpy_dtype(x.dtype)), x
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = _as_bits(x)
        odd = build.shift_right_logical(bits, dropped) & 1
        bits = (bits + odd + (2 ** (dropped - 1) - 1)) & -(2**dropped)  # Ties go to even.
        rounded = _from_bits(bits, x.dtype)
    if exponent_bits < own.nexp:
        top, size = 2 ** (exponent_bits - 1), abs(rounded)
        rounded = rounded * build.where(
            size >= 2.0**top, math.inf, cast(size >= 2.0 ** (2 - top), x.dtype)
        )
    return build.where(build.isnan(x), x, rounded)
