"""Arithmetic, comparisons, special functions and reductions. Operands share a dtype already."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.tensorflow.tracing.contents import static
from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, neural, products
from tensorlift.graphs.algebra.arrays import (
    Array,
    apply,
    as_array,
    equal,
    log,
    maximum,
    minimum,
    not_equal,
    where,
)
from tensorlift.graphs.values import is_float, number_of
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import DEFINITIONS, Definition

_SAME_NAME = (
    *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Sigmoid", "Erf", "Erfc", "Erfinv", "Sign"),
    *("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Floor", "Ceil", "Maximum", "Minimum", "Equal"),
    *("Less", "Greater", "Digamma", "Polygamma", "Zeta", "Betainc", "Invert", "IsNan", "IsFinite"),
    "NextAfter",
)
_ONE_OP: dict[str, Definition] = {
    **{name: DEFINITIONS[name.lower()] for name in _SAME_NAME},
    **{f"A{name}": DEFINITIONS[f"arc{name}"] for name in ("sin", "cos", "tan", "tan2")},
    **{f"A{name}": DEFINITIONS[f"arc{name}"] for name in ("sinh", "cosh", "tanh")},
    **dict.fromkeys(("Add", "AddV2"), ops.add),
    **dict.fromkeys(("LogicalAnd", "BitwiseAnd"), ops.bitwise_and),
    **dict.fromkeys(("LogicalOr", "BitwiseOr"), ops.bitwise_or),
    **dict.fromkeys(("Mod", "TruncateMod"), ops.truncated_remainder),
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Abs": ops.absolute,
    "NotEqual": ops.not_equal,
    "LessEqual": ops.less_equal,
    "GreaterEqual": ops.greater_equal,
    "LogicalNot": ops.invert,
    "BitwiseXor": ops.bitwise_xor,
    "Lgamma": ops.gammaln,
    "Igamma": ops.gammainc,
    "Igammac": ops.gammaincc,
    "BesselI0e": ops.i0e,
    "BesselI1e": ops.i1e,
    "SelectV2": ops.where,
    "StopGradient": ops.stop_gradient,
}


def _divide(x: Array, y: Array) -> Array:
    return x / y if is_float(x.dtype) else apply(ops.truncated_divide, x, y)


def _unless_zero(tested: Array, other: Array, combine: Callable[[Array], Array]) -> Array:
    """Zero where `tested` is. The other arm gets a harmless operand there, for its gradient."""
    if number_of(tested.value):
        return combine(other)
    zero = equal(tested, 0)
    return where(zero, 0, combine(where(zero, 1, other)))


def _round(x: Array) -> Array:
    return apply(ops.round_nearest, x, to_even=True) if is_float(x.dtype) else x


_FORMULAS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("RealDiv", "Div"), _divide),
    **dict.fromkeys(("Reciprocal", "Inv"), lambda x: _divide(as_array(1, x.dtype), x)),
    **dict.fromkeys(("Round", "Rint"), _round),
    **dict.fromkeys(("ReciprocalGrad", "InvGrad"), lambda y, grad: -grad * y**2),
    "TruncateDiv": lambda x, y: neural.truncate(_divide(x, y)),
    # TensorFlow rounds the quotient of floats itself, so that `1.0 // 0.1` is 10, not Python's 9.
    "FloorDiv": lambda x, y: (
        apply(ops.floor, x / y) if is_float(x.dtype) else neural.floor_divide(x, y)
    ),
    "FloorMod": neural.remainder,
    "Square": lambda x: x**2,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Pow": operator.pow,
    "IsInf": neural.is_infinite,
    "DivNoNan": lambda x, y: _unless_zero(y, y, lambda safe: x / safe),
    "MulNoNan": lambda x, y: where(equal(y, 0), 0, x * y),
    "Xlogy": lambda x, y: _unless_zero(x, y, lambda safe: x * log(safe)),
    "Xlog1py": lambda x, y: _unless_zero(x, y, lambda safe: x * apply(ops.log1p, safe)),
    "Xdivy": lambda x, y: _unless_zero(x, y, lambda safe: x / safe),
    "ClipByValue": lambda x, low, high: maximum(minimum(x, high), low),
    "Select": lambda test, x, y: where(test.along(0, x.rank) if test.rank == 1 else test, x, y),
    "TanhGrad": lambda y, grad: grad * (1 - y**2),
    "SigmoidGrad": lambda y, grad: grad * y * (1 - y),
    "SqrtGrad": lambda y, grad: 0.5 * grad / y,
    "RsqrtGrad": lambda y, grad: -0.5 * grad * y**3,
    "L2Loss": lambda x: (x**2).sum() / 2,
}


@reads(*_ONE_OP)
def read_one_op(call: Call, *operands: Array) -> Array:
    return apply(_ONE_OP[call.name], *operands)


@reads(*_FORMULAS)
def read_formula(call: Call, *operands: Array) -> Array:
    return _FORMULAS[call.name](*operands)


@reads("AddN")
def read_total(call: Call, *terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


@reads("LeftShift", "RightShift")
def read_shift(call: Call, x: Array, count: Array) -> Array:
    """The count is held within the width."""
    right = ops.shift_right_logical if x.dtype.startswith("u") else ops.shift_right_arithmetic
    count = apply(ops.clip, count, 0, 8 * call.op.outputs[0].dtype.size - 1)
    return apply(ops.shift_left if call.name == "LeftShift" else right, x, count)


@reads("Cast")
def read_cast(call: Call, x: Array) -> Array:
    return not_equal(x, 0) if call.dtype == "bool" != x.dtype else x.astype(call.dtype)


_REDUCTIONS = {
    "Prod": ops.reduce_prod,
    "Max": ops.reduce_max,
    "Min": ops.reduce_min,
    "Any": ops.reduce_any,
    "All": ops.reduce_all,
}


@reads("Sum", "Mean", "EuclideanNorm", *_REDUCTIONS)
def read_reduction(call: Call, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    chosen = x.axes(static(axes))
    if call.name == "Sum":
        return products.total(x, chosen, keep_dims)
    if call.name == "EuclideanNorm":
        return apply(ops.sqrt, (x**2).sum(chosen, keep_dims))
    if call.name == "Mean" and not is_float(x.dtype):
        return _divide(x.sum(chosen, keep_dims), as_array(x.count(chosen), x.dtype))
    return x.reduce(_REDUCTIONS.get(call.name, ops.reduce_mean), chosen, keep_dims)


@reads("ArgMax", "ArgMin")
def read_position(call: Call, x: Array, axis: Array) -> Array:
    return indexing.position_of(DEFINITIONS[call.name.lower()], x, static(axis), call.dtype)


_RUNNING = {
    "Cumsum": (ops.cumsum, 0),
    "Cumprod": (ops.cumprod, 1),
    "CumulativeLogsumexp": (ops.cumlogsumexp, float("-inf")),
}


@reads(*_RUNNING)
def read_running(call: Call, x: Array, along: Array, *, exclusive: bool, reverse: bool) -> Array:
    (op, neutral), axis = _RUNNING[call.name], x.axis(static(along))
    if exclusive:
        shift = (-1, 1) if reverse else (1, -1)
        x = indexing.pad(x, [shift if at == axis else (0, 0) for at in range(x.rank)], neutral)
    return apply(op, x, axis=axis, reverse=reverse)
