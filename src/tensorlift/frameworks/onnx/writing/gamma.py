"""The gamma function and its kin, by series and continued fractions in double precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, build, helper, loop, node, writes
from tensorlift.frameworks.onnx.writing.elementwise import at_least
from tensorlift.frameworks.onnx.writing.shapes import broadcast_together
from tensorlift.pivot import ops

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""The Bernoulli numbers 2, 4, 6 and so on."""
_SHIFT = 10
"""From here on the asymptotic series hold to rounding. A recurrence leads there."""
_MOST_TERMS = 100_000
_NEGLIGIBLE = 1e-15
_TINY = 1e-300


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def _reduced_angle(x: Tensor) -> Any:
    """`pi * x`, less a whole multiple of pi, without the rounding of that."""
    return math.pi * (x - node("Round", x))


@helper
def log_gamma(x: Tensor) -> Any:
    z = build.where(x < 0, 1 - x, x)
    is_small = z < _SHIFT
    skipped = functools.reduce(build.multiply, (z + step for step in range(1, _SHIFT)), z)
    z = build.where(is_small, z + _SHIFT, z)
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5) * (build.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    result = (
        stirling
        + _polynomial(1 / (z * z), terms) / z
        - build.log(build.where(is_small, skipped, 1))
    )
    reflected = build.log(math.pi / abs(build.sin(_reduced_angle(x)))) - result
    result = build.where((x == 1) | (x == 2), 0, build.where(x < 0, reflected, result))
    return build.where(x == -math.inf, math.inf, result)


@helper
def digamma(x: Tensor) -> Any:
    z = build.where(x < 0, 1 - x, x)
    skipped, z = functools.reduce(build.add, (1 / (z + step) for step in range(_SHIFT))), z + _SHIFT
    terms = [0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    result = build.log(z) - 0.5 / z - _polynomial(1 / (z * z), terms) - skipped
    result = build.where(x < 0, result - math.pi / build.tan(_reduced_angle(x)), result)
    return build.where((x <= 0) & (x == build.floor(x)), math.nan, result)


@helper
def zeta(s: Tensor, q: Tensor) -> Any:
    """Hurwitz's, by the Euler-Maclaurin formula."""
    total, end = functools.reduce(build.add, ((q + k) ** -s for k in range(_SHIFT))), q + _SHIFT
    tail, factor = end / (s - 1) + 0.5, s / end
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + factor * (number / math.factorial(2 * k))
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (end * end)
    total = total + build.where(end**-s == 0, 0, end**-s * tail)
    is_whole, is_pole = s == build.floor(s), (q <= 0) & (q == build.floor(q))
    total = build.where((s < 1) | ((q <= 0) & ~is_whole), math.nan, total)
    total = build.where(is_pole, build.where(s % 2 == 0, math.inf, s * math.nan), total)
    return build.where(s == 1, math.inf, total)


def _polygamma(order: Tensor, x: Tensor) -> Any:
    higher = (2 * (order % 2) - 1) * build.exp(log_gamma(order + 1)) * zeta(order + 1, x)
    result = build.where(order == 0, digamma(x), higher)
    return build.where((order < 0) | (order != build.floor(order)), math.nan, result)


def _fraction(first: Tensor, term: Callable[[Tensor], tuple[Any, Any]], wanted: Tensor) -> Tensor:
    """`first + a(1) / (b(1) + a(2) / ...)` where `wanted`, by Lentz's method."""

    def away_from_zero(x: Tensor) -> Any:
        return build.where(abs(x) < _TINY, _TINY, x)

    def add_term(done: Tensor, value: Tensor, c: Tensor, d: Tensor, going: Tensor) -> list[Tensor]:
        a, b = term(build.cast(done + 1, dtype="float64"))
        c, d = away_from_zero(b + a / c), 1 / away_from_zero(b + a * d)
        return [
            build.where(going, value * c * d, value),
            c,
            d,
            going & (abs(c * d - 1) > _NEGLIGIBLE),
        ]

    first = away_from_zero(first)
    start = [first, first, build.full(0, shape=first.shape, dtype="float64"), wanted]
    value, *_, going = loop(add_term, start, count=_MOST_TERMS, condition=_any_going)
    return build.where(going, math.nan, value)


def _any_going(*carry: Tensor) -> Any:
    return build.reduce_any(carry[-1], axis=None)


def _smaller_tail(a: Tensor, x: Tensor, is_lower: Tensor) -> Any:
    """`gammainc` where `is_lower`, else `gammaincc`. Either converges on its side of `a + 1`."""

    def add_term(done: Tensor, total: Tensor, term: Tensor, _going: Tensor) -> list[Tensor]:
        term = term * x / (a + (done + 1))
        return [total + term, term, is_lower & (term > total * _NEGLIGIBLE)]

    series = loop(add_term, [1 / a, 1 / a, is_lower], count=_MOST_TERMS, condition=_any_going)[0]
    fraction = _fraction(x + 1 - a, lambda n: (n * (a - n), x + 1 - a + 2 * n), ~is_lower)
    tail = build.exp(a * build.log(x) - x - log_gamma(a)) * build.where(
        is_lower, series, 1 / fraction
    )
    return build.where((x == math.inf) & (a < math.inf), 0, tail)


def _incomplete_gamma(upper: bool, a: Tensor, x: Tensor) -> Any:
    a, x = broadcast_together(a, x)
    is_lower = (x < a + 1) & (a != 0)
    tail = _smaller_tail(a, x, is_lower)
    result = build.where(is_lower ^ upper, tail, 1 - tail)
    return build.where((a < 0) | (x < 0), math.nan, result)


def _incomplete_gamma_gradient(a: Tensor, x: Tensor) -> Any:
    """A central difference of the smaller tail, which keeps its digits."""
    a, x = broadcast_together(a, x)
    offsets = build.expand_dims([1.0, -1.0, 2.0, -2.0], axis=[*range(1, a.ndim + 1)])
    step, is_lower = 1e-3 * build.minimum(a, build.sqrt(a)), x < a + 1
    tails = _smaller_tail(*broadcast_together(a + step * offsets, x, is_lower))
    slope = (8 * (tails[0] - tails[1]) - (tails[2] - tails[3])) / (12 * step)
    return build.where(x == 0, 0, build.where(is_lower, slope, -slope))


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Any:
    a, b, x = broadcast_together(a, b, x)
    invalid = (a < 0) | (b < 0) | (x < 0) | (x > 1) | ((a == 0) & (b == 0)) | build.isnan(a + b + x)
    is_zero = (((b == 0) | (a == math.inf)) & (x != 1)) | (((a == 0) | (b == math.inf)) & (x == 0))
    is_one = (((a == 0) | (b == math.inf)) & (x != 0)) | (((b == 0) | (a == math.inf)) & (x == 1))
    swap = x > (a + 1) / (a + b + 2)
    p, q, y = build.where(swap, b, a), build.where(swap, a, b), build.where(swap, 1 - x, x)

    def term(n: Tensor) -> tuple[Any, Any]:
        m = build.floor(n / 2)
        top = build.where(n == 2 * m, m * (q - m), -(p + m) * (p + q + m))
        return top * y / ((p + n - 1) * (p + n)), 1

    log_beta = log_gamma(p) + log_gamma(q) - log_gamma(p + q)
    front = build.exp(p * build.log(y) + q * build.log1p(-y) - log_beta) / p
    tail = front / _fraction(build.full(1, shape=y.shape, dtype="float64"), term, ~invalid)
    result = build.where(is_one, 1, build.where(is_zero, 0, build.where(swap, 1 - tail, tail)))
    return build.where(invalid, math.nan, result)


_FORMULAS: dict[Any, Callable[..., Any]] = {
    ops.gammaln: log_gamma,
    ops.digamma: digamma,
    ops.zeta: zeta,
    ops.polygamma: _polygamma,
    ops.gammainc: functools.partial(_incomplete_gamma, False),
    ops.gammaincc: functools.partial(_incomplete_gamma, True),
    ops.gammainc_gradient: _incomplete_gamma_gradient,
    ops.betainc: _incomplete_beta,
}
writes.table.update({key: at_least("float64", formula) for key, formula in _FORMULAS.items()})
