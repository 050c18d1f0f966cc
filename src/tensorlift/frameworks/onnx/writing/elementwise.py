"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_tensor,
    build,
    cast,
    current_builder,
    helper,
    node,
    writes,
)
from tensorlift.frameworks.onnx.building.dtypes import (
    extremes,
    is_float,
    is_integer,
    is_signed,
    width,
)
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import DEFINITIONS

_KEEPING_DTYPE = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"},
    **{"negative": "Neg", "absolute": "Abs", "sign": "Sign", "relu": "Relu"},
}
_ON_FLOATS = {
    **{"divide": "Div", "sqrt": "Sqrt", "exp": "Exp", "log": "Log"},
    **{"sin": "Sin", "cos": "Cos", "tanh": "Tanh"},
}
_COMPARISONS = {
    **{"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}
_LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_EXPONENT_BITS = 6  # Any base but 0, 1 and -1 overflows beyond that.


def floating(x: Tensor) -> Tensor:
    """`x`, or as `float32` if it is no float."""
    return x if is_float(x.dtype) else cast(x, "float32")


def at_least(dtype: str, formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A rule that computes `formula` in `dtype` or a wider one, and rounds once at the end."""

    def write(*operands: Tensor) -> Tensor:
        own = floating(operands[0]).dtype
        wide = own if own == "float64" else dtype
        return cast(formula(*(cast(operand, wide) for operand in operands)), own)

    return write


def _on_floats(op_type: str, *operands: Tensor) -> Tensor:
    return node(op_type, *map(floating, operands))


def _logical(op_type: str, *operands: Tensor) -> Tensor:
    return node(op_type if operands[0].dtype == "bool" else f"Bitwise{op_type}", *operands)


for _names, _rule in (
    (_KEEPING_DTYPE, node),
    (_ON_FLOATS, _on_floats),
    (_COMPARISONS, functools.partial(node, dtype="bool")),
    (_LOGICAL, _logical),
):
    writes.table.update({DEFINITIONS[k]: functools.partial(_rule, v) for k, v in _names.items()})

writes.table.update(
    {
        ops.not_equal: lambda x, y: ~(x == y),
        ops.square: lambda x: x * x,
        ops.rsqrt: lambda x: node("Reciprocal", build.sqrt(x)),
        ops.floor: lambda x: node("Floor", x) if is_float(x.dtype) else x,
        ops.ceil: lambda x: node("Ceil", x) if is_float(x.dtype) else x,
        ops.isnan: lambda x: node("IsNaN", floating(x), dtype="bool"),
        ops.isfinite: lambda x: abs(floating(x)) < math.inf,
        ops.stop_gradient: lambda x: x,
        ops.real: lambda x: x,
        ops.conjugate: lambda x: x,
        ops.imag: lambda x: build.full(0, shape=x.shape, dtype=x.dtype),
        ops.silu: lambda x: x * build.sigmoid(x),
    }
)


@writes(ops.where)
def write_where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return node("Where", condition, x, y, dtype=x.dtype)


@writes(ops.clip)
def write_clip(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    # `Clip` takes only scalars, and ignores a bound that is NaN.
    numbers = [None if bound is None else bound.number for bound in (low, high)]
    if all(number is not None and not math.isnan(number) for number in numbers):
        return node("Clip", x, low, high)
    x = x if low is None else build.maximum(x, low)
    return x if high is None else build.minimum(x, high)


@writes(ops.cast)
def write_cast(x: Any, *, dtype: str) -> Tensor:
    if not isinstance(x, Tensor):
        return as_tensor(x, dtype)
    if not (is_float(x.dtype) and is_integer(dtype) and current_builder().strict):
        return cast(x, dtype)
    low, high = extremes(dtype)
    x = cast(x, "float64")
    x = build.where(build.isnan(x), 0, x)
    if width(dtype) < 64:
        return cast(build.clip(x, float(low), float(high)), dtype)
    inside = build.clip(x, float(low), float(np.nextafter(float(high), 0)))
    return write_where(x >= float(high), as_tensor(high, dtype), cast(inside, dtype))


@writes(ops.power)
def write_power(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        return node("Pow", x, y)
    # `Pow` goes through floats, where integers must wrap.
    if y.number is not None and y.number > 0:
        squares = [x]
        for _ in range(y.number.bit_length() - 1):
            squares.append(squares[-1] * squares[-1])
        factors = [square for bit, square in enumerate(squares) if y.number >> bit & 1]
        return functools.reduce(build.multiply, factors)
    result: Tensor = as_tensor(1, x.dtype)
    for bit in range(_EXPONENT_BITS):
        result, x = build.where(y & (1 << bit) == 0, result, result * x), x * x
    return result


def _is_safe_divisor(y: Tensor) -> bool:
    return y.known is not None and not np.isin(y.known, (0, -1)).any()


def _safe_divisor(y: Tensor) -> Any:
    """`y` with 1 for what stops onnxruntime: 0, and the -1 that overflows the lowest integer."""
    if _is_safe_divisor(y):
        return y
    return build.where((y == 0) | (y == -1) if is_signed(y.dtype) else y == 0, 1, y)


@writes(ops.truncated_divide)
def write_truncated_divide(x: Tensor, y: Tensor) -> Any:
    quotient = node("Div", x, _safe_divisor(y))
    if _is_safe_divisor(y):
        return quotient
    quotient = build.where(y == -1, -x, quotient) if is_signed(x.dtype) else quotient
    return build.where(y == 0, as_tensor(-1, x.dtype), quotient)


@writes(ops.truncated_remainder)
def write_truncated_remainder(x: Tensor, y: Tensor) -> Any:
    if is_float(x.dtype) or _is_safe_divisor(y):
        return node("Mod", x, y, fmod=1)
    return build.where(y == 0, x, node("Mod", x, _safe_divisor(y), fmod=1))


@writes(ops.remainder)
def write_remainder(x: Tensor, y: Tensor) -> Any:
    if not is_float(x.dtype):
        return node("Mod", x, _safe_divisor(y))
    rest = build.truncated_remainder(x, y)
    return build.where((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@writes(ops.floor_divide)
def write_floor_divide(x: Tensor, y: Tensor) -> Any:
    rest = build.truncated_remainder(x, y)
    borrow = cast((rest != 0) & ((rest < 0) ^ (y < 0)), x.dtype)
    if not is_float(x.dtype):
        return build.truncated_divide(x, y) - borrow
    return build.where(y == 0, x / y, node("Round", (x - rest) / y) - borrow)


@writes(ops.round_nearest)
def write_round(x: Tensor, *, to_even: bool) -> Any:
    if not is_float(x.dtype):
        return x
    if to_even:
        return node("Round", x)
    whole = build.floor(abs(x))
    return build.sign(x) * build.where(abs(x) - whole >= 0.5, whole + 1, whole)


@helper
def expm1(x: Tensor) -> Any:
    return build.where(abs(x) > 0.5, build.exp(x) - 1, build.tanh(x * 0.5) * (build.exp(x) + 1))


@helper
def log1p(x: Tensor) -> Any:
    """Corrects for what rounding `1 + x` loses."""
    rounded = 1 + x
    corrected = build.log(rounded) * (x / (rounded - 1))
    return build.where((rounded == 1) | (x == math.inf), x, corrected)


writes.table.update({ops.expm1: at_least("float32", expm1), ops.log1p: at_least("float32", log1p)})


@writes(ops.sigmoid)
def write_sigmoid(x: Tensor) -> Tensor:
    if not current_builder().strict:
        return node("Sigmoid", floating(x))
    # onnxruntime's is off by 1e-7, which is all of the result below -16 and ruins a logarithm.
    return at_least("float32", lambda x: node("Reciprocal", 1 + build.exp(-x)))(x)


@writes(ops.softplus)
def write_softplus(x: Tensor) -> Any:
    return build.logaddexp(x, 0) if x.dtype == "float64" else node("Softplus", floating(x))


@writes(ops.elu)
def write_elu(x: Tensor, *, alpha: Any) -> Any:
    native = x.dtype != "float64" and isinstance(alpha, int | float)
    return node("Elu", x, alpha=float(alpha)) if native else NotImplemented


@writes(ops.leaky_relu)
def write_leaky_relu(x: Tensor, *, slope: Any) -> Any:
    native = x.dtype != "float64" and isinstance(slope, int | float)
    return node("LeakyRelu", x, alpha=float(slope)) if native else NotImplemented


@writes(ops.selu)
def write_selu(x: Tensor) -> Any:
    return (
        _SELU_SCALE * build.elu(x, alpha=_SELU_ALPHA) if x.dtype == "float64" else node("Selu", x)
    )


@writes(ops.gelu)
def write_gelu(x: Tensor, *, approximate: Any) -> Any:
    if x.dtype != "float64":
        return node("Gelu", x, approximate="tanh" if approximate else None)
    if approximate:
        return 0.5 * x * (1 + build.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * build.erfc(-x * math.sqrt(0.5))
