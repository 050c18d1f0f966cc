"""Arithmetic, casts, special functions and bits."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.functions.table import (
    MODEL_RULES,
    F,
    dtype_name,
    helpers_in,
    torch,
    writes,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import DEFINITIONS
from tensorlift.printing.eager.composites import with_complex_order
from tensorlift.printing.eager.dtypes import (
    dtype_in,
    in_dtype,
    is_complex,
    is_constant,
    is_float,
    is_integer,
    width_of,
)
from tensorlift.printing.eager.lowering import scalar, typed
from tensorlift.printing.operands import bare, number_in

arithmetic = helpers_in("arithmetic")

_METHODS = {"float64": "double", "int32": "int", "int64": "long", "bool": "bool"}

for _name in ("exp2", "erfc", "erfinv", "nextafter"):
    writes.table[DEFINITIONS[_name]] = getattr(torch, _name)
for _name in ("gammaln", "gammainc", "gammaincc", "zeta", "i0e", "i1e"):
    writes.table[DEFINITIONS[_name]] = getattr(torch.special, _name)
for _name in (
    "cbrt",
    "digamma",
    "population_count",
    "count_leading_zeros",
    "gammainc_gradient",
    "betainc",
):
    writes.table[DEFINITIONS[_name]] = getattr(arithmetic, _name)
writes.table.update(
    {
        ops.maximum: with_complex_order(MODEL_RULES[ops.maximum], ops.greater),
        ops.minimum: with_complex_order(MODEL_RULES[ops.minimum], ops.less),
        ops.real: lambda x: x.real,
        ops.imag: lambda x: x.imag,
        ops.conjugate: torch.conj_physical,
        ops.complex_number: torch.complex,
        ops.shift_left: lambda x, count: scalar(x, dtype_in(x, count)) << count,
        ops.define_gradient: lambda _, backward: helpers_in("gradients").with_gradient(backward),
    }
)


@writes(ops.sign)
def write_sign(x: Code) -> Code:
    dtype = dtype_in(x)
    return (arithmetic.sign if is_float(dtype) else torch.sgn if is_complex(dtype) else torch.sign)(
        x
    )


@writes(ops.clip)
def write_clip(x: Code, low: Code, high: Code) -> Any:
    # `clamp` takes two numbers or two tensors.
    fits = not is_constant(x) and is_constant(low) == is_constant(high)
    return MODEL_RULES[ops.clip](x, low, high) if fits else NotImplemented


@writes(ops.logaddexp)
def write_logaddexp(x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    if dtype == "float32" and 0 in (number_in(x), number_in(y)):
        return F.softplus(x if number_in(y) == 0 else y)
    return torch.logaddexp(scalar(x, dtype), scalar(y, dtype))


@writes(ops.polygamma)
def write_polygamma(order: Code, x: Code) -> Code:
    number, dtype = number_in(order), dtype_in(order, x)
    if number is not None and number >= 0 and float(number).is_integer():
        return torch.polygamma(int(number), scalar(x, dtype))
    return arithmetic.polygamma(scalar(order, dtype), scalar(x, dtype))


@writes(ops.cast)
def write_cast(x: Code, *, dtype: str) -> Any:
    source = dtype_in(x)
    if is_constant(x):
        return ops.full(x, shape=(), dtype=dtype)
    if source == dtype:
        return x
    if is_complex(source) and not is_complex(dtype):
        x, source = x.real, "float32"
    if is_float(source) and is_integer(dtype):
        return arithmetic.to_integer(x, dtype_name(dtype))
    if dtype in _METHODS:
        return getattr(x, _METHODS[dtype])()
    return x.float() if dtype == "float32" else x.to(dtype_name(dtype))


@writes(ops.power)
def write_power(x: Code, y: Code) -> Code:
    dtype, exponent = dtype_in(x), number_in(y)
    if is_integer(dtype) and (exponent or 0) > 127:  # It may not fit the dtype.
        return in_dtype(typed(in_dtype(x, "int64") ** exponent, "int64"), dtype)
    return x**y


def _is_positive(divisor: Code) -> bool:
    return isinstance(number_in(divisor), int) and number_in(divisor) > 0


@writes(ops.truncated_divide)
def write_truncated_divide(x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    if _is_positive(y):
        return torch.div(x, y, rounding_mode="trunc")
    return arithmetic.truncated_divide(scalar(x, dtype), scalar(y, dtype))


@writes(ops.truncated_remainder)
def write_truncated_remainder(x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    if dtype == "uint64":
        return arithmetic.unsigned_remainder(scalar(x, dtype), scalar(y, dtype))
    if is_float(dtype) or _is_positive(y):
        return torch.fmod(scalar(x, dtype), y)
    return arithmetic.truncated_remainder(scalar(x, dtype), scalar(y, dtype))


@writes(ops.shift_right_logical)
def write_shift_right_logical(x: Code, count: Code) -> Code:
    dtype = dtype_in(x, count)
    x = scalar(x, dtype)
    if dtype == "uint8":
        return x >> count
    signed = dtype.removeprefix("u")
    shifted = arithmetic.shift_in_zeros(in_dtype(x, signed), in_dtype(scalar(count, dtype), signed))
    return in_dtype(typed(shifted, signed), dtype)


@writes(ops.shift_right_arithmetic)
def write_shift_right_arithmetic(x: Code, count: Code) -> Code:
    dtype = dtype_in(x, count)
    signed = dtype.removeprefix("u")
    shifted = in_dtype(scalar(x, dtype), signed) >> in_dtype(bare(count), signed)
    return in_dtype(typed(shifted, signed), dtype)


@writes(ops.bitcast)
def write_bitcast(x: Code, *, dtype: str) -> Code:
    if width_of(dtype_in(x)) == width_of(dtype):
        return x.view(dtype_name(dtype))
    return arithmetic.bitcast(x, dtype_name(dtype))


@writes(ops.reduce_precision)
def write_reduce_precision(x: Code, **bits: int) -> Code:
    return arithmetic.reduce_precision(x, **bits)


@writes(ops.round_nearest)
def write_round(x: Code, *, to_even: bool) -> Code:
    return torch.round(x) if to_even else arithmetic.round_half_away(x)
