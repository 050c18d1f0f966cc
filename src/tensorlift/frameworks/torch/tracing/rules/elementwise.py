"""Arithmetic, comparisons and special functions, with PyTorch's promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.frameworks.torch.tracing.sizes import dtype_name
from tensorlift.graphs.algebra import neural
from tensorlift.graphs.algebra.arrays import (
    Array,
    absolute,
    apply,
    as_array,
    equal,
    full,
    log,
    maximum,
    minimum,
    not_equal,
    sqrt,
    where,
)
from tensorlift.graphs.values import is_float, number_of
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import DEFINITIONS, Definition

_SAME_NAME = (
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "sigmoid", "erf", "erfc", "erfinv"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "digamma", "logaddexp", "nextafter"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
)
_ONE_OP: dict[str, Definition] = {
    **{name: DEFINITIONS[name] for name in _SAME_NAME},
    **{f"a{name}": DEFINITIONS[f"arc{name}"] for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": DEFINITIONS[f"arc{name}"] for name in ("sinh", "cosh", "tanh")},
    "neg": ops.negative,
    "bitwise_not": ops.invert,
    "fmod": ops.truncated_remainder,
    "lgamma": ops.gammaln,
    "igamma": ops.gammainc,
    "igammac": ops.gammaincc,
    "special_zeta": ops.zeta,
    "special_i0e": ops.i0e,
    "special_i1e": ops.i1e,
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), ops.shift_left),
}
_COMPARISONS = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
_LOGICAL = {"and": ops.bitwise_and, "or": ops.bitwise_or, "xor": ops.not_equal, "not": ops.invert}


def _is_nan(x: Array) -> Array:
    return apply(ops.isnan, x) if is_float(x.dtype) else full(False, x.shape, "bool")


def _multiply(x: Array, y: Array) -> Array:
    return x & y if x.dtype == "bool" else x * y


def _sign(x: Array) -> Array:
    """That of NaN is 0."""
    return x if x.dtype == "bool" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _if_float(op: Definition) -> Callable[[Array], Array]:
    return lambda x: apply(op, x) if is_float(x.dtype) else x


_FORMULAS: dict[str, Callable[..., Array]] = {
    "mul": _multiply,
    "abs": lambda x: x if x.dtype.startswith(("bool", "uint")) else absolute(x),
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "floor": _if_float(ops.floor),
    "ceil": _if_float(ops.ceil),
    "trunc": neural.truncate,
    "frac": lambda x: x - neural.truncate(x),
    "floor_divide": neural.floor_divide,
    "remainder": neural.remainder,
    "maximum": lambda x, y: x | y if x.dtype == "bool" else maximum(x, y),
    "minimum": lambda x, y: x & y if x.dtype == "bool" else minimum(x, y),
    "fmax": lambda x, y: where((x >= y) | _is_nan(y), x, y),
    "fmin": lambda x, y: where((x <= y) | _is_nan(y), x, y),
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hypot": lambda x, y: _hypotenuse(absolute(x), absolute(y)),
    "lerp": lambda x, y, t: where(absolute(t) < 0.5, x + t * (y - x), y - (y - x) * (1 - t)),
    "xlogy": lambda x, y: where(equal(x, 0) & ~_is_nan(y), 0, x * log(y)),
    "copysign": lambda x, y: where(_has_sign(y), -absolute(x), absolute(x)),
    "tanh_backward": lambda grad, y: grad * (1 - y**2),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
}


def _hypotenuse(x: Array, y: Array) -> Array:
    large, small = maximum(x, y), minimum(x, y)
    ratio = where(equal(large, small), 1, small / where(equal(large, 0), 1, large))
    return large * sqrt(1 + ratio**2)


def _has_sign(x: Array) -> Array:
    return (x < 0) | (1 / x < 0) if is_float(x.dtype) else x < 0


def _name(call: Call) -> str:
    return call.name if call.name.endswith("__") else call.name.removesuffix("_")


@reads(*_ONE_OP)
def read_one_op(call: Call, *operands: Any) -> Array:
    return apply(_ONE_OP[_name(call).replace("__i", "__")], *call.promoted(*operands))


@reads(*_FORMULAS)
def read_formula(call: Call, *operands: Any) -> Array:
    return _FORMULAS[_name(call)](*call.promoted(*operands))


@reads("bitwise_right_shift", "__rshift__")
def read_right_shift(call: Call, x: Any, count: Any) -> Array:
    op = ops.shift_right_logical if call.dtype.startswith("u") else ops.shift_right_arithmetic
    return apply(op, *call.promoted(x, count))


def _scaled(call: Call, x: Any, scale: Any) -> Array:
    (x,) = call.promoted(x)
    return x if scale == 1 else as_array(scale, call.dtype) * x


@reads("add")
def read_add(call: Call, x: Any, y: Any, alpha: Any = 1) -> Array:
    left, right = as_array(x, call.dtype), _scaled(call, y, alpha)
    return left | right if call.dtype == "bool" else left + right


@reads("sub")
def read_subtract(call: Call, x: Any, y: Any, alpha: Any = 1) -> Array:
    return as_array(x, call.dtype) - _scaled(call, y, alpha)


@reads("rsub")
def read_reversed_subtract(call: Call, x: Any, y: Any, alpha: Any = 1) -> Array:
    return read_subtract(call, y, x, alpha)


@reads("div")
def read_divide(call: Call, x: Any, y: Any, rounding_mode: str | None = None) -> Array:
    x, y = call.promoted(x, y)
    if rounding_mode == "floor":
        return neural.floor_divide(x, y)
    if rounding_mode == "trunc" and not is_float(call.dtype):
        return apply(ops.truncated_divide, x, y)
    return neural.truncate(x / y) if rounding_mode else x / y


@reads("addcmul", "addcdiv")
def read_scaled_sum(call: Call, x: Array, y: Array, z: Array, value: Any = 1) -> Array:
    term, z = _scaled(call, y, value), z.astype(call.dtype)
    return x.astype(call.dtype) + (term * z if "mul" in call.name else term / z)


@reads("pow")
def read_power(call: Call, x: Any, y: Any) -> Any:
    base, exponent = call.promoted(x, y)
    number = number_of(exponent.value)
    if not is_float(call.dtype) and (number is None or number < 0):
        return NotImplemented
    if isinstance(y, float) and abs(y) == 0.5:  # PyTorch takes the root, which is NaN at -inf.
        return apply(ops.sqrt if y > 0 else ops.rsqrt, base)
    return base**exponent


@reads("round")
def read_round(call: Call, x: Array, decimals: int = 0) -> Array:
    if not is_float(x.dtype):
        return x
    scale = 10.0 ** abs(decimals)
    rounded = apply(ops.round_nearest, x * scale if decimals >= 0 else x / scale, to_even=True)
    return rounded / scale if decimals >= 0 else rounded * scale


@reads("polygamma")
def read_polygamma(call: Call, order: Any, x: Any) -> Array:
    order, x = (x, order) if isinstance(order, Array) else (order, x)
    return apply(ops.polygamma, *call.promoted(order, x))


@reads("clamp")
def read_clamp(call: Call, x: Array, low: Any = None, high: Any = None) -> Array:
    if low is None or high is None:
        return (minimum if low is None else maximum)(
            *call.promoted(x, high if low is None else low)
        )
    return apply(ops.clip, *call.promoted(x, low, high))


@reads(*_COMPARISONS)
def read_comparison(call: Call, x: Any, y: Any) -> Array:
    given = [1 if isinstance(one, torch.SymInt) else one for one in call.args]
    dtype = dtype_name(torch.result_type(*given))
    dtype = "int32" if dtype == "bool" and _name(call) not in ("eq", "ne") else dtype
    return apply(_COMPARISONS[_name(call)], as_array(x, dtype), as_array(y, dtype))


def truth(x: Array) -> Array:
    return x if x.dtype == "bool" else not_equal(x, 0)


@reads(*(f"logical_{name}" for name in _LOGICAL))
def read_logical(call: Call, *operands: Array) -> Array:
    return apply(_LOGICAL[_name(call).removeprefix("logical_")], *map(truth, operands))


@reads("isnan")
def read_nan_test(call: Call, x: Array) -> Array:
    return _is_nan(x)


@reads("isinf")
def read_infinity_test(call: Call, x: Array) -> Array:
    return neural.is_infinite(x) if is_float(x.dtype) else full(False, (), "bool")


@reads("signbit")
def read_sign_test(call: Call, x: Array) -> Array:
    return _has_sign(x)


@reads("where")
def read_where(call: Call, condition: Array, x: Any, y: Any) -> Array:
    return where(truth(condition), *call.promoted(x, y))


@reads("masked_fill")
def read_masked_fill(call: Call, x: Array, mask: Array, value: Any) -> Array:
    return where(mask, *call.promoted(value, x))


@reads("nan_to_num")
def read_nan_to_num(
    call: Call, x: Array, nan: Any = None, high: Any = None, low: Any = None
) -> Any:
    if not is_float(x.dtype):
        return x
    largest = torch.finfo(getattr(torch, x.dtype)).max
    for infinity, given in ((np.inf, high), (-np.inf, low)):
        x = where(
            equal(x, infinity), math.copysign(largest, infinity) if given is None else given, x
        )
    return where(_is_nan(x), nan or 0, x)
