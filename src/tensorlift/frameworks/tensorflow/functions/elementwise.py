"""Arithmetic, casts, special functions and bits."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import dtype_name, helpers_in, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, to_node, unless
from tensorlift.pivot.definitions import DEFINITIONS
from tensorlift.printing.eager.composites import with_complex_order
from tensorlift.printing.eager.dtypes import (
    dtype_in,
    in_dtype,
    is_complex,
    is_constant,
    is_float,
    is_integer,
    is_narrow_float,
    width_of,
)
from tensorlift.printing.eager.lowering import scalar, typed
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import number_in

arithmetic = helpers_in("arithmetic")

_IN_TF = "floor square sqrt exp sin cos tan sinh cosh tanh sigmoid stop_gradient"
_IN_MATH = "ceil rsqrt expm1 log log1p erf erfc erfinv real imag softplus softsign"
_INVERTED = "sin cos tan sinh cosh tanh"
_RENAMED = {
    "absolute": tf.abs,
    "isnan": tf.math.is_nan,
    "isfinite": tf.math.is_finite,
    "is_infinite": tf.math.is_inf,
    "gammaln": tf.math.lgamma,
    "i0e": tf.math.bessel_i0e,
    "i1e": tf.math.bessel_i1e,
    "conjugate": tf.math.conj,
    **{f"arc{name}": getattr(tf, f"a{name}") for name in _INVERTED.split()},
    **{name: getattr(tf, name) for name in _IN_TF.split()},
    **{name: getattr(tf.math, name) for name in _IN_MATH.split()},
    **{name: getattr(tf.nn, name) for name in ("relu", "relu6", "silu", "selu")},
    **{name: getattr(arithmetic, name) for name in ("cbrt", "digamma", "count_leading_zeros")},
}


def _with_plain_numbers(function: Code) -> Rule:
    """A function takes a number for a `float32` only if it is written as a float."""

    def write(*operands: Code) -> Code:
        dtype = dtype_in(*operands)
        return function(*(_beside(x, dtype) for x in operands))

    return write


def _beside(x: Code, dtype: str) -> Any:
    number = from_node(to_node(x))
    if dtype == "float32" and isinstance(number, int | float):
        return float(number)
    return x if dtype == "int32" else scalar(x, dtype)


writes.table.update({DEFINITIONS[name]: function for name, function in _RENAMED.items()})
for _name, _function in {
    "arctan2": tf.atan2,
    "polygamma": tf.math.polygamma,
    "zeta": tf.math.zeta,
    "gammainc": tf.math.igamma,
    "gammaincc": tf.math.igammac,
    "gammainc_gradient": arithmetic.gammainc_gradient,
    "betainc": arithmetic.betainc,
    "complex_number": tf.complex,
}.items():
    writes.table[DEFINITIONS[_name]] = _with_plain_numbers(_function)
writes.table.update(
    {
        ops.maximum: with_complex_order(_with_plain_numbers(tf.maximum), ops.greater),
        ops.minimum: with_complex_order(_with_plain_numbers(tf.minimum), ops.less),
        ops.gelu: lambda x, approximate: tf.nn.gelu(x, approximate=unless(approximate, False)),
        ops.leaky_relu: lambda x, slope: tf.nn.leaky_relu(x, slope),
        ops.elu: lambda x, alpha: tf.nn.elu(x) if alpha == 1 else NotImplemented,
        ops.reduce_precision: lambda x, **bits: arithmetic.reduce_precision(x, **bits),
        ops.population_count: lambda x: tf.cast(
            tf.raw_ops.PopulationCount(x=x), dtype_name(dtype_in(x))
        ),
    }
)


@writes(ops.where)
def write_where(condition: Code, x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    return tf.where(condition, _beside(x, dtype), _beside(y, dtype))


@writes(ops.bitcast)
def write_bitcast(x: Code, *, dtype: str) -> Code:
    return x if dtype_in(x) == dtype else tf.bitcast(x, dtype_name(dtype))


@writes(ops.nextafter)
def write_nextafter(x: Code, toward: Code) -> Code:
    dtype = dtype_in(x, toward)
    function = arithmetic.narrow_nextafter if is_narrow_float(dtype) else tf.math.nextafter
    return function(scalar(x, dtype), scalar(toward, dtype))


@writes(ops.sign)
def write_sign(x: Code) -> Code:
    dtype = dtype_in(x)
    return tf.cast(x != 0, dtype_name(dtype)) if dtype.startswith("uint") else tf.sign(x)


@writes(ops.clip)
def write_clip(x: Code, low: Code, high: Code) -> Any:
    # `clip_by_value` lets the lower bound win where they cross, and does not broadcast `x`.
    bounds = number_in(low), number_in(high)
    if dtype_in(x) not in ("float32", "int32") or None in bounds or not bounds[0] <= bounds[1]:
        return NotImplemented
    return tf.clip_by_value(x, low, high)


@writes(ops.logaddexp)
def write_logaddexp(x: Code, y: Code) -> Code:
    if 0 in (number_in(x), number_in(y)):
        return tf.math.softplus(x if number_in(y) == 0 else y)
    return arithmetic.logaddexp(scalar(x, dtype_in(x, y)), scalar(y, dtype_in(x, y)))


@writes(ops.cast)
def write_cast(x: Code, *, dtype: str) -> Code:
    source = dtype_in(x)
    if is_constant(x):
        return ops.full(x, shape=(), dtype=dtype)
    if source == dtype:
        return x
    if is_complex(source) and not is_complex(dtype):
        x, source = tf.math.real(x), "float32"
    if is_float(source) and is_integer(dtype):
        return arithmetic.to_integer(x, dtype_name(dtype))
    return tf.cast(x, dtype_name(dtype))


@writes(ops.power)
def write_power(x: Code, y: Code) -> Code:
    dtype, exponent = dtype_in(x, y), number_in(y)
    if is_complex(dtype) and isinstance(exponent, int):  # `**` goes through a logarithm.
        return tf.square(x) if exponent == 2 else arithmetic.whole_power(x, exponent)
    return x ** in_dtype(y, dtype)


def _is_positive(divisor: Code) -> bool:
    return isinstance(number_in(divisor), int) and number_in(divisor) > 0


@writes(ops.truncated_divide)
def write_truncated_divide(x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    if _is_positive(y):
        return tf.truncatediv(x, y)
    return arithmetic.truncated_divide(scalar(x, dtype), scalar(y, dtype))


@writes(ops.truncated_remainder)
def write_truncated_remainder(x: Code, y: Code) -> Code:
    dtype = dtype_in(x, y)
    if _is_positive(y) and dtype.startswith("uint"):
        return x % y
    if _is_positive(y) and dtype in ("int32", "int64"):
        return tf.truncatemod(x, y)
    function = arithmetic.fmod if is_float(dtype) else arithmetic.truncated_remainder
    return function(scalar(x, dtype), scalar(y, dtype))


def _shift(function: Code, kind: str | None) -> Rule:
    """`kind` is the signedness in which TensorFlow's shift means what is asked for."""

    def write(x: Code, count: Code) -> Code:
        dtype, known = dtype_in(x, count), number_in(count)
        working = f"{kind}{width_of(dtype)}" if kind else dtype
        x = in_dtype(scalar(x, dtype), working)
        if isinstance(known, int) and 0 <= known < width_of(dtype):
            return in_dtype(typed(function(x, known), working), dtype)
        count = in_dtype(scalar(count, dtype), working)
        shifted = arithmetic.shift(function, x, count, keep_sign=True if kind == "int" else OMIT)
        return in_dtype(typed(shifted, working), dtype)

    return write


writes.table[ops.shift_left] = _shift(tf.bitwise.left_shift, None)
writes.table[ops.shift_right_logical] = _shift(tf.bitwise.right_shift, "uint")
writes.table[ops.shift_right_arithmetic] = _shift(tf.bitwise.right_shift, "int")


@writes(ops.round_nearest)
def write_round(x: Code, *, to_even: bool) -> Code:
    return tf.round(x) if to_even else arithmetic.round_half_away(x)
