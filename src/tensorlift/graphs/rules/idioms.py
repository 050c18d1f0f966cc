"""Composite ops, recognized from the steps that a tracer broke them into."""

from __future__ import annotations

import math
from typing import Any

from tensorlift.graphs.graph import Value
from tensorlift.graphs.rules.shapes import axes_of, long_axes
from tensorlift.graphs.rules.stages import polishes, recognizes, recognizes_layers, simplifies
from tensorlift.graphs.values import is_float, make, number_of
from tensorlift.pivot import ops


def other_operand(node: Any, op: Any, number: float) -> Value | None:
    """`x`, if `node` is `op` of `x` and that number, in either order."""
    if type(node) is Value and node.op is op:
        for known, x in (node.operands, node.operands[::-1]):
            found = number_of(known)
            if isinstance(found, int | float) and math.isclose(found, number, rel_tol=1e-7):
                return x
    return None


def reduction_behind(value: Value, op: Any, x: Value) -> Value | None:
    """The reduction of `x` by `op` that `value` holds, lined up with the axes of `x`."""
    node = value.operands[0] if value.op is ops.expand_dims else value
    if node.op is not op or node.operands[0] is not x or x.type is None:
        return None
    kept = tuple(1 if axis in axes_of(node) else size for axis, size in enumerate(x.shape))
    return node if (1,) * (x.rank - value.rank) + value.shape == kept else None


def _unstopped(value: Value) -> Value:
    return value.operands[0] if value.op is ops.stop_gradient else value


def _softmax_parts(weights: Value, total: Value) -> tuple[Value, Value] | None:
    """The logits and the sum, if these are `exp(x - max(x))` and its sum along the same axes."""
    summed = reduction_behind(total, ops.reduce_sum, weights)
    match weights:
        case Value(ops.exp, (Value(ops.subtract, (x, shift)),)) if summed and is_float(x.dtype):
            largest = reduction_behind(_unstopped(shift), ops.reduce_max, x)
            if largest and summed and axes_of(largest) == axes_of(summed) and weights.type:
                return x, summed
    return None


@recognizes(ops.divide)
def recognize_softmax(node: Value) -> Value | None:
    weights, total = node.operands
    parts = _softmax_parts(weights, total) if weights.uses == 2 and total.uses == 1 else None
    if parts is None or node.dtype not in ("float32", "float64"):
        return None
    axis = parts[1]["axis"]
    return make(ops.softmax, parts[0], axis=0 if axis is None and node.rank == 1 else axis)


@recognizes(ops.multiply)
def recognize_softmax_gradient(node: Value) -> Value | None:
    """`(g / t - sum(g / t**2 * e)) * e` is `y * (g - sum(g * y))` for the softmax `y = e / t`."""
    match node.operands:
        case (Value(ops.subtract, (Value(ops.divide, (g, total)), correction)), weights):
            parts = _softmax_parts(weights, total)
        case _:
            return None
    summed = correction.operands[0] if correction.op is ops.expand_dims else correction
    if parts is None or summed.op is not ops.reduce_sum:
        return None
    match summed.operands[0]:
        case Value(ops.multiply, (Value(ops.divide, (same, Value(ops.power, (base, 2)))), factor)):
            if (same, base, factor) != (g, total, weights) or long_axes(summed) != long_axes(
                parts[1]
            ):
                return None
        case _:
            return None
    if not reduction_behind(correction, ops.reduce_sum, summed.operands[0]):
        return None
    y = make(ops.divide, weights, total)
    axis = parts[1]["axis"]
    inner = make(ops.reduce_sum, make(ops.multiply, g, y), axis=axis, keepdims=axis is not None)
    return make(ops.multiply, y, make(ops.subtract, g, inner))


@recognizes(ops.multiply)
def recognize_log_softmax_gradient(node: Value) -> Value | None:
    """`g / t * e` is `g * y` for the softmax `y = e / t`."""
    match node.operands:
        case (Value(ops.divide, (g, total)) as scaled, weights) if scaled.uses == 1:
            if node.provenance.backward and _softmax_parts(weights, total):
                return make(ops.multiply, g, make(ops.divide, weights, total))
    return None


@polishes(ops.multiply)
def recognize_tanh_gradient(node: Value) -> Value | None:
    """`g * (1 - y) * (1 + y)` is `g * (1 - y**2)`, which loses less than `y = tanh(x)` has lost."""
    match node.operands:
        case (Value(ops.multiply, (g, below)) as first, above) if first.uses == 1:
            y = other_operand(above, ops.add, 1)
        case _:
            return None
    if y is None or y.op is not ops.tanh or node.dtype not in ("float32", "float64"):
        return None
    match below:
        case Value(ops.subtract, (one, same)) if same is y and number_of(one) == 1:
            if node.provenance.backward and below.uses == above.uses == 1:
                return make(ops.multiply, g, make(ops.subtract, 1, make(ops.power, y, 2)))
    return None


def _is_sum_of_exponentials(value: Value) -> bool:
    return value.op is ops.reduce_sum and value.operands[0].op is ops.exp and is_float(value.dtype)


@simplifies(ops.absolute)
def drop_absolute_value(node: Value) -> Value | None:
    (x,) = node.operands
    return x if _is_sum_of_exponentials(x) else None


@simplifies(ops.subtract)
def drop_absolute_value_gradient(node: Value) -> Value | None:
    """Such a sum fails `>= 0` only if it is NaN, and then a quotient by it is NaN as well."""
    match node.operands:
        case (Value(ops.where, (mask, g, zero)), Value(ops.where, (same, also_zero, also_g))):
            if mask is not same or g is not also_g or g.op is not ops.divide:
                return None
            match mask:
                case Value(ops.greater_equal, (total, bound)) if total is g.operands[1]:
                    zeros = all(number_of(entry) == 0 for entry in (zero, also_zero, bound))
                    alike = zeros and g.shape == node.shape
                    return g if alike and _is_sum_of_exponentials(total) else None
    return None


@recognizes(ops.add)
def recognize_logsumexp(node: Value) -> Value | None:
    match node.operands:
        case (Value(ops.log, (total,)), shift):
            pass
        case _:
            return None
    summed = total.operands[0] if total.op is ops.expand_dims else total
    match summed, shift:
        case (
            Value(
                ops.reduce_sum, (Value(ops.exp, (Value(ops.subtract, (x, lined_up)),)) as terms,)
            ),
            Value(
                ops.stop_gradient,
                (Value(ops.where, (Value(ops.isfinite, (tested,)), largest, zero)),),
            ),
        ) if tested is largest and number_of(zero) == 0 and terms.uses == total.uses == 1:
            pass
        case _:
            return None
    peak = largest.operands[0] if largest.op is ops.expand_dims else largest
    if peak.op is not ops.reduce_max or peak.operands[0] is not x or not is_float(x.dtype):
        return None
    kept = tuple(1 if axis in axes_of(peak) else size for axis, size in enumerate(x.shape))
    source = lined_up.operands[0] if lined_up.op is ops.expand_dims else lined_up
    if source is not shift or (1,) * (x.rank - lined_up.rank) + lined_up.shape != kept:
        return None
    found = make(ops.logsumexp, x, axis=summed["axis"], keepdims=node.rank == x.rank)
    alike = axes_of(peak) == axes_of(summed) and total.shape == shift.shape == found.shape
    return found if alike else None


def _unless_infinite(value: Value) -> Value | None:
    """`x`, if `value` is `where(x == inf, 0, x)`."""
    match value:
        case Value(ops.where, (Value(ops.equal, (x, infinity)), zero, same)) if same is x:
            return x if (number_of(infinity), number_of(zero)) == (math.inf, 0) else None
    return None


@recognizes(ops.exp)
def recognize_softplus_gradient(node: Value) -> Value | None:
    """`exp(x - logaddexp(x, 0))`, with a guard against infinity less infinity, is `sigmoid(x)`."""
    match node.operands[0]:
        case Value(ops.subtract, (first, second)):
            x, total = _unless_infinite(first), _unless_infinite(second)
            if x is not None and other_operand(total, ops.logaddexp, 0) is x:
                return make(ops.sigmoid, x) if x.shape == node.shape else None
    return None


@recognizes(ops.minimum)
def recognize_clip(node: Value) -> Value | None:
    match node.operands:
        case (high, Value(ops.maximum, (low, x)) as raised) if raised.uses == 1 and not raised.name:
            return None if "complex" in node.dtype or low.rank else make(ops.clip, x, low, high)
    return None


@recognizes(ops.cast)
def recognize_identity_matrix(node: Value) -> Value | None:
    match node.operands[0]:
        case Value(ops.equal, (Value(ops.expand_dims, (rows,)) as column, columns)):
            counts = rows.op is ops.arange and rows["start"] == 0 and rows["step"] == 1
            if counts and columns is rows and axes_of(column) == (1,) and "int" in rows.dtype:
                return make(ops.eye, size=rows["stop"], dtype=node.dtype)
    return None


@recognizes_layers(ops.multiply)
def recognize_gelu(node: Value) -> Value | None:
    x, gate = node.operands
    curve = other_operand(other_operand(gate, ops.multiply, 0.5), ops.add, 1)
    if curve is None or curve.op is not ops.tanh or curve.uses > 1 or gate.uses > 1:
        return None
    match other_operand(curve.operands[0], ops.multiply, math.sqrt(2 / math.pi)):
        case Value(ops.add, (same, cubic)) if same is x:
            match other_operand(cubic, ops.multiply, 0.044715):
                case Value(ops.power, (base, 3)) if base is x:
                    return make(ops.gelu, x, approximate=True)
    return None
