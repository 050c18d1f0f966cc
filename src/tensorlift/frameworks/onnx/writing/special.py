"""Trigonometric and special functions. Those that ONNX lacks are computed in double precision."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from tensorlift.frameworks.onnx.building import Tensor, build, cast, helper, node, writes
from tensorlift.frameworks.onnx.writing.elementwise import at_least, floating
from tensorlift.pivot import ops

_HIGHEST_DEGREE = 96
_MIDDLE = 4.0
"""`(x - _MIDDLE) / (x + _MIDDLE)` maps the positive numbers to the range of a Chebyshev series."""


def _series(function: Callable[[float], float], t: Tensor, dtype: str) -> Any:
    """A smooth `function` of `t` in [-1, 1], to the precision of `dtype`, by Clenshaw's rule."""
    terms = chebyshev.chebinterpolate(np.vectorize(function), _HIGHEST_DEGREE)
    terms = chebyshev.chebtrim(terms, 1e-14 if dtype == "float64" else 1e-9)
    twice, current, previous = t + t, float(terms[-1]), 0.0
    for term in terms[-2:0:-1]:
        current, previous = twice * current + (float(term) - previous), current
    return t * current + (float(terms[0]) - previous)


def _on_positive_numbers(function: Callable[[float], float], x: Tensor, dtype: str) -> Any:
    """`_series` for a function of `x >= 0` that has a limit at infinity."""
    t = 1 - 2 * _MIDDLE / (x + _MIDDLE)
    return _series(lambda t: function(_MIDDLE * (1 + t) / (1 - t)), t, dtype)


def _scaled_erfc(x: float) -> float:
    """`erfc(x) * exp(x * x) * (1 + x)`."""
    if x < _MIDDLE:
        return math.erfc(x) * math.exp(x * x) * (1 + x)
    fraction = functools.reduce(lambda tail, depth: x + depth / 2 / tail, range(80, 0, -1), x)
    return (1 + x) / (fraction * math.sqrt(math.pi))


@helper
def erfc(x: Tensor) -> Tensor:
    size = abs(cast(x, "float64"))
    tail = build.exp(-size * size) * _on_positive_numbers(_scaled_erfc, size, x.dtype) / (1 + size)
    return cast(build.where(x < 0, 2 - tail, tail), x.dtype)


def _erf(x: Tensor) -> Any:
    def over_x(t: float) -> float:
        return math.erf(math.sqrt((t + 1) / 2)) / math.sqrt((t + 1) / 2)

    near_zero = x * _series(over_x, 2 * x * x - 1, x.dtype)
    return build.where(abs(x) >= 1, 1 - erfc(x), near_zero)


@helper
def erfinv(x: Tensor) -> Tensor:
    """`erfinv(x) / x` is smooth in `sqrt(-log(1 - x * x))`, which a dtype bounds."""
    top, wide = 6.1 if x.dtype == "float64" else 4.0, cast(x, "float64")

    def over_x(t: float) -> float:
        exponent = (top * (t + 1) / 2) ** 2
        point = math.sqrt(-math.expm1(-exponent))
        root = -statistics.NormalDist().inv_cdf(math.exp(-exponent) / (2 + 2 * point)) / 2**0.5
        if point < 0.5:  # A step of Newton's restores the digits that the quantile lost.
            root -= (math.erf(root) - point) * math.exp(root * root) * math.sqrt(math.pi) / 2
        return root / point

    spread = build.sqrt(abs(build.log((1 - wide) * (1 + wide))))
    ratio = _series(over_x, spread * (2 / top) - 1, x.dtype)
    return cast(wide * build.where(abs(wide) == 1, math.inf, ratio), x.dtype)


def _scaled_bessel(order: int, x: float) -> float:
    """`i0e(x) * sqrt(1 + x)`, or `i1e(x) * sqrt(1 + x) * (1 + x) / x`."""
    # The midpoint rule is exact to rounding here. Beyond `reach` the integrand has vanished.
    reach = min(math.pi, 16 / math.sqrt(x))
    angles = (np.arange(128) + 0.5) * reach / 128
    weights = np.exp(-2 * x * np.sin(angles / 2) ** 2) * (np.sin(angles) ** 2 * (1 + x)) ** order
    return float(weights.mean() * reach / math.pi * math.sqrt(1 + x))


def _bessel(order: int, x: Tensor) -> Tensor:
    size = abs(cast(x, "float64"))
    scaled = _on_positive_numbers(functools.partial(_scaled_bessel, order), size, x.dtype)
    scaled = scaled * cast(build.sign(x), "float64") / (1 + 1 / size) if order else scaled
    return cast(scaled / build.sqrt(1 + size), x.dtype)


@helper
def bessel_i0e(x: Tensor) -> Tensor:
    return _bessel(0, x)


@helper
def bessel_i1e(x: Tensor) -> Tensor:
    return _bessel(1, x)


def _has_sign_bit(x: Tensor) -> Any:
    return (x < 0) | (1 / x < 0)


@helper
def arctan2(y: Tensor, x: Tensor) -> Any:
    # Two zeros or two infinities have no quotient.
    angle = build.arctan(build.where(abs(y) == abs(x), cast(y != 0, x.dtype), abs(y / x)))
    angle = build.where(_has_sign_bit(x), math.pi - angle, angle)
    return angle * (1 - 2 * cast(_has_sign_bit(y), x.dtype))


def _arctan(x: Tensor) -> Any:
    """Single precision, and then the small angle that is left."""
    x = build.clip(x, -1e300, 1e300)
    rough = cast(node("Atan", cast(x, "float32")), "float64")
    sine, cosine = build.sin(rough), build.cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arcsinh(x: Tensor) -> Any:
    size = abs(x)
    plain = build.log1p(size + size * size / (1 + build.sqrt(1 + size * size)))
    return build.sign(x) * build.where(size > 1e100, build.log(size) + math.log(2), plain)


def _arccosh(x: Tensor) -> Any:
    plain = build.log1p(x - 1 + build.sqrt(x - 1) * build.sqrt(x + 1))
    return build.where(x > 1e100, build.log(x) + math.log(2), plain)


def _cosh(x: Tensor) -> Any:
    return build.exp(x - math.log(2)) + build.exp(-x - math.log(2))


# onnxruntime has these ops only in single precision, so each has a formula for double.
_NATIVE: dict[Any, tuple[str, Callable[[Tensor], Any]]] = {
    ops.tan: ("Tan", lambda x: build.sin(x) / build.cos(x)),
    ops.arcsin: ("Asin", lambda x: _arctan(x / build.sqrt((1 - x) * (1 + x)))),
    ops.arccos: ("Acos", lambda x: 2 * _arctan(build.sqrt((1 - x) / (1 + x)))),
    ops.arctan: ("Atan", _arctan),
    ops.sinh: ("Sinh", lambda x: build.tanh(x) * _cosh(x)),
    ops.cosh: ("Cosh", _cosh),
    ops.arcsinh: ("Asinh", _arcsinh),
    ops.arccosh: ("Acosh", _arccosh),
    ops.arctanh: ("Atanh", lambda x: (build.log1p(x) - build.log1p(-x)) / 2),
    ops.erf: ("Erf", _erf),
}


def _native(op_type: str, in_double: Callable[[Tensor], Any], x: Tensor) -> Any:
    return in_double(x) if x.dtype == "float64" else node(op_type, floating(x))


writes.table.update({key: functools.partial(_native, *ways) for key, ways in _NATIVE.items()})
writes.table.update(
    {
        ops.arctan2: at_least("float32", arctan2),
        ops.cbrt: at_least("float64", lambda x: build.sign(x) * abs(x) ** (1 / 3)),
        ops.exp2: lambda x: build.power(2, floating(x)),
        ops.erfc: at_least("float32", erfc),
        ops.erfinv: at_least("float32", erfinv),
        ops.i0e: at_least("float32", bessel_i0e),
        ops.i1e: at_least("float32", bessel_i1e),
    }
)
