"""Arithmetic that TensorFlow lacks, or that it leaves undefined where JAX does not."""

import functools
import math
from typing import Any

import tensorflow as tf


def to_integer(x: Any, dtype: Any) -> Any:
    """Floats rounded toward zero and held within the range of `dtype`. NaN becomes zero."""
    x, lowest, highest = tf.cast(x, tf.float64), float(dtype.min), float(dtype.max)
    inside = tf.cast(tf.where((x > lowest) & (x < highest), x, tf.zeros_like(x)), dtype)
    inside = tf.where(x <= lowest, tf.constant(dtype.min, dtype), inside)
    return tf.where(x >= highest, tf.constant(dtype.max, dtype), inside)


def cbrt(x: Any) -> Any:
    """The real cube root."""
    return tf.sign(x) * tf.abs(x) ** (1 / 3)


def whole_power(x: Any, exponent: int) -> Any:
    """`x ** exponent`, by repeated squaring."""
    result = tf.ones_like(x)
    for digit in f"{abs(exponent):b}":
        result = result * result * x if digit == "1" else result * result
    return 1 / result if exponent < 0 else result


def logaddexp(x: Any, y: Any) -> Any:
    """`log(exp(x) + exp(y))`, without its overflow."""
    larger, smaller = tf.where(x >= y, x, y), tf.where(x >= y, y, x)
    finite = tf.where(tf.math.is_inf(larger), tf.zeros_like(larger), larger)
    return larger + tf.math.softplus(smaller - finite)


def round_half_away(x: Any) -> Any:
    """The nearest whole number. A half goes away from zero."""
    whole = tf.floor(tf.abs(x))
    return tf.sign(x) * tf.where(tf.abs(x) - whole >= 0.5, whole + 1, whole)


def narrow_nextafter(x: Any, toward: Any) -> Any:
    """`tf.math.nextafter` for floats of 16 bits."""
    step = tf.cast(tf.where((toward > x) == (x > 0), 1, -1), tf.int16)
    smallest = tf.cast(tf.where(toward > 0, 1, -0x7FFF), tf.int16)
    moved = tf.bitcast(tf.where(x == 0, smallest, tf.bitcast(x, tf.int16) + step), x.dtype)
    return tf.where(x == toward, toward, tf.where((x < toward) | (x > toward), moved, x + toward))


def fmod(x: Any, y: Any) -> Any:
    """The remainder with the sign of `x`. Unlike `tf.truncatemod`, it has a gradient."""
    return tf.where(x < 0, -(-x % tf.abs(y)), x % tf.abs(y))


def truncated_divide(x: Any, y: Any) -> Any:
    """The quotient of integers, rounded toward zero. Where `y` is zero, every bit is set."""
    ones = ~tf.zeros_like(y)
    negates = (y == ones) & (not y.dtype.is_unsigned)  # The smallest integer would trap.
    quotient = tf.truncatediv(x, tf.where((y == 0) | negates, tf.ones_like(y), y))
    return tf.where(y == 0, ones, tf.where(negates, 0 - x, quotient))


def truncated_remainder(x: Any, y: Any) -> Any:
    """The remainder of integers, with the sign of `x`. Where `y` is zero, it is `x`."""
    return x - y * truncated_divide(x, y)


def shift(function: Any, x: Any, count: Any, keep_sign: bool = False) -> Any:
    """`function(x, count)`, where a count that is negative or too large shifts every bit out."""
    last = 8 * x.dtype.size - 1
    emptied = function(x, last) if keep_sign else tf.zeros_like(x)
    return tf.where((count >= 0) & (count <= last), function(x, count), emptied)


def count_leading_zeros(x: Any) -> Any:
    """The number of bits above the highest that is set."""
    empty = [tf.bitwise.right_shift(x, at) == 0 for at in range(8 * x.dtype.size)]
    return tf.cast(tf.math.count_nonzero(tf.stack(empty), axis=0), x.dtype)


def reduce_bits(combine: Any, x: Any, axes: Any, all_set: bool = False) -> Any:
    """`x` reduced along `axes` by a bitwise function, from no bits or from all."""
    for axis in sorted(axes, reverse=True):
        start = tf.zeros(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
        x = functools.reduce(combine, tf.unstack(x, axis=axis), ~start if all_set else start)
    return x


def reduce_precision(x: Any, exponent_bits: int, mantissa_bits: int) -> Any:
    """`x` rounded to a narrower format that has no subnormal numbers, in its own dtype."""

    def rounded(x: Any) -> Any:
        wide, top = tf.cast(x, tf.float64), 2 ** (exponent_bits - 1)
        power = tf.bitcast(tf.bitcast(wide, tf.int64) & (0x7FF << 52), tf.float64)
        step = power * 2.0**-mantissa_bits
        near = tf.where(step == 0, wide, tf.round(wide / step) * step)
        if top <= 512:
            near = tf.where(tf.abs(near) < 2.0 ** (2 - top), 0 * wide, near)
            near = tf.where(tf.abs(near) >= 2.0**top, math.inf * wide, near)
        return tf.where(tf.math.is_finite(x), tf.cast(near, x.dtype), x)

    return tf.custom_gradient(lambda x: (rounded(x), rounded))(x)


def digamma(x: Any) -> Any:
    """The derivative of the logarithm of the gamma function. It is NaN at every pole."""
    is_pole = (x <= 0) & (x == tf.floor(x))
    return tf.where(is_pole, tf.constant(math.nan, x.dtype), tf.math.digamma(x))


def gammainc_gradient(a: Any, x: Any) -> Any:
    """The derivative of `tf.math.igamma` with respect to `a`."""
    return tf.raw_ops.IgammaGradA(a=a, x=x)


def betainc(a: Any, b: Any, x: Any) -> Any:
    """`tf.math.betainc`, for operands that broadcast."""
    zeros = tf.zeros_like(a + b + x)
    return tf.math.betainc(a + zeros, b + zeros, x + zeros)
