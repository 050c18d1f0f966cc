"""Arithmetic that PyTorch lacks, or that it leaves undefined where JAX does not."""

import functools
import math
from typing import Any

import torch

from tensorlift.frameworks.torch.functions.helpers.gradients import with_gradient


def to_integer(x: Any, dtype: Any) -> Any:
    """Floats rounded toward zero and held within the range of `dtype`. NaN becomes zero."""
    x, limits = x.detach().double(), torch.iinfo(dtype)
    inside = torch.where((x > float(limits.min)) & (x < float(limits.max)), x, 0).to(dtype)
    lowest, highest = torch.tensor([limits.min, limits.max], dtype=dtype, device=x.device)
    inside = torch.where(x <= float(limits.min), lowest, inside)
    return torch.where(x >= float(limits.max), highest, inside)


def sign(x: Any) -> Any:
    """`torch.sign`, except that NaN stays NaN."""
    return torch.where(x.isnan() | (x == 0), x.detach(), x.sign())


def cbrt(x: Any) -> Any:
    """The real cube root."""
    return torch.copysign(x.abs() ** (1 / 3), x)


def round_half_away(x: Any) -> Any:
    """The nearest whole number. A half goes away from zero."""
    return torch.where(x.frac().abs() >= 0.5, x.trunc() + x.sign(), x.trunc())


def truncated_divide(x: Any, y: Any) -> Any:
    """The quotient of integers, rounded toward zero. Where `y` is zero, every bit is set."""
    ones = ~torch.zeros_like(y)
    negates = (y == ones) & y.dtype.is_signed  # The smallest integer would trap.
    quotient = torch.div(x, torch.where((y == 0) | negates, 1, y), rounding_mode="trunc")
    return torch.where(y == 0, ones, torch.where(negates, -x, quotient))


def truncated_remainder(x: Any, y: Any) -> Any:
    """The remainder of integers, with the sign of `x`. Where `y` is zero, it is `x`."""
    return x - y * truncated_divide(x, y)


def shift_in_zeros(x: Any, count: Any) -> Any:
    """`x >> count`, as if `x` were unsigned."""
    halved = (x >> 1) & torch.iinfo(x.dtype).max
    return torch.where(count == 0, x, halved >> (count - 1))


def unsigned_remainder(x: Any, y: Any) -> Any:
    """`x % y` for `uint64`, which PyTorch can only divide as signed halves. By 0 it is `x`."""
    x, y, sign = x.long(), y.long(), -(2**63)
    halved = (x >> 1) & ~sign
    rest = x - torch.where(y > 0, halved // y.clamp(min=1), 0) * 2 * y
    return torch.where(rest ^ sign >= y ^ sign, rest - y, rest).to(torch.uint64)


def population_count(x: Any) -> Any:
    """The number of bits that are set."""
    one = torch.ones_like(x)
    return sum(((x & (one << at)) != 0).to(x.dtype) for at in range(8 * x.itemsize))


def count_leading_zeros(x: Any) -> Any:
    """The number of bits above the highest that is set."""
    return torch.stack([x.long() >> at == 0 for at in range(8 * x.itemsize)]).sum(0).to(x.dtype)


def reduce_bits(combine: Any, x: Any, dims: Any, start: int = 0) -> Any:
    """`x` reduced along `dims` by a bitwise function."""
    rows = x.movedim(dims, tuple(range(len(dims)))).flatten(0, len(dims) - 1)
    return functools.reduce(combine, rows, torch.full(rows.shape[1:], start).to(x))


def bitcast(x: Any, dtype: Any) -> Any:
    """The same bits in another dtype. A narrower one adds a last axis; a wider one consumes it."""
    shape = (
        x.shape[:-1] if x.itemsize < dtype.itemsize else (*x.shape, x.itemsize // dtype.itemsize)
    )
    return x.flatten().clone().view(dtype).reshape(shape)


def reduce_precision(x: Any, exponent_bits: int, mantissa_bits: int) -> Any:
    """`x` rounded to a narrower format that has no subnormal numbers, in its own dtype."""

    def rounded(x: Any) -> Any:
        wide, top = x.double(), 2 ** (exponent_bits - 1)
        step = torch.exp2((torch.frexp(wide).exponent - 1 - mantissa_bits).double())
        near = torch.round(wide / step) * step
        if top <= 512:
            near = torch.where(near.abs() < 2.0 ** (2 - top), 0 * wide, near)
            near = torch.where(near.abs() >= 2.0**top, torch.inf * wide, near)
        return torch.where(x.isfinite(), near.to(x.dtype), x)

    return with_gradient(lambda _, cotangent: rounded(cotangent))(rounded)(x)


def digamma(x: Any) -> Any:
    """The derivative of the logarithm of the gamma function. It is NaN at every pole."""
    return torch.where(x == 0, torch.nan, x.digamma())


def polygamma(order: Any, x: Any) -> Any:
    """The derivative of `digamma` of a whole order."""
    order = order.detach()
    scale = (2 * (order % 2) - 1) * torch.lgamma(order + 1).exp()
    return torch.where(order == 0, digamma(x), scale * torch.special.zeta(order.clamp(1) + 1, x))


def gammainc_gradient(a: Any, x: Any) -> Any:
    """The derivative of `gammainc` with respect to `a`, by a difference in double precision."""
    dtype, a, x = a.dtype, a.double(), x.double()

    def tail(shape: Any) -> Any:
        # The smaller tail keeps its digits, where the other one rounds to one.
        return torch.where(x < a, torch.igamma(shape, x), -torch.igammac(shape, x))

    step = 1e-3 * torch.minimum(a, a.abs().sqrt())
    near, far = tail(a + step) - tail(a - step), tail(a + 2 * step) - tail(a - 2 * step)
    return torch.where(x == 0, 0, (8 * near - far) / (12 * step)).to(dtype)


def betainc(a: Any, b: Any, x: Any) -> Any:
    """The regularized incomplete beta function, by its continued fraction."""
    dtype, (a, b, x) = x.dtype, torch.broadcast_tensors(a.double(), b.double(), x.double())
    valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    mirrored = x > (a + 1) / (a + b + 2)  # The fraction converges fast only below this point.
    a, b, x = a.where(~mirrored, b), b.where(~mirrored, a), x.where(~mirrored, 1 - x)
    largest = torch.cat([(a + b).detach().flatten().nan_to_num(0, 0, 0), x.new_ones(1)]).max()
    fraction = torch.ones_like(x)
    for m in reversed(range(30 + int(2 * math.sqrt(largest)))):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        fraction = 1 + odd / (1 + even / fraction)
    log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
    tail = torch.exp(a * x.log() + b * (-x).log1p() - log_beta) / (a * fraction)
    return torch.where(valid, torch.where(mirrored, 1 - tail, tail), torch.nan).to(dtype)
