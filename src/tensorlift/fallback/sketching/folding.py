"""Evaluates ops on known values, among which there may be free sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlift.fallback.nodes import Node, map_values
from tensorlift.fallback.sketching.building import (
    SMALL,
    builder,
    constant,
    emit,
    is_measured,
    is_static,
    known,
    operands_of,
    rewrites,
    uniform,
)
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.sizes import Dimension, Quotient, Size, size_of

_ARRAYS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negative": np.negative,
    "square": lambda x: np.multiply(x, x),
    "floor_divide": np.floor_divide,
    "remainder": lambda x, y: np.subtract(x, np.multiply(np.floor_divide(x, y), y)),
    "index": operator.getitem,
    "pick": np.take,
    "where": np.where,
    "concatenate": np.concatenate,
    "stack": np.stack,
    "flip": np.flip,
    "squeeze": np.squeeze,
    "expand_dims": np.expand_dims,
    "broadcast_to": np.broadcast_to,
    "reduce_sum": np.sum,
    "reduce_prod": np.prod,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
}
_MOVES = ("index", "reshape", "transpose", "squeeze", "expand_dims", "broadcast_to", "tile", "flip")


def is_never_negative(size: Dimension) -> bool:
    return least(size) >= 0


def least(size: Dimension) -> float:
    """A lower bound, given that no tensor has a free size of zero."""
    bases = dict.fromkeys(builder().holders, 1) | dict.fromkeys(builder().remainders, 0)
    return max(low + _least_by_terms(size - base) for base, low in {0: 0, **bases}.items())


def _least_by_terms(size: Dimension) -> float:
    def of_atom(atom: Any) -> float:
        if not isinstance(atom, Quotient) or size_of(atom) in builder().holders:
            return 1
        return 0 if least(atom.numerator) >= 0 < least(atom.denominator) else -math.inf

    if not isinstance(size, Size):
        return size
    if any(product and coefficient < 0 for product, coefficient in size.terms):
        return -math.inf
    bounds = [([*map(of_atom, product)], coefficient) for product, coefficient in size.terms]
    if any(bound < 0 for own, _ in bounds for bound in own):
        return -math.inf
    return sum(coefficient * math.prod(own) for own, coefficient in bounds)


@rewrites(*_ARRAYS)
def _evaluated(*operands: Any, op: str, kind: TensorType, **attributes: Any) -> Node | None:
    leaves: list[Any] = []
    map_values(leaves.append, [*operands, attributes])
    arrays = {x: known(x) for x in leaves if isinstance(x, Node)}
    fractions = any(isinstance(x, float) and not x.is_integer() for x in leaves)
    if not is_static((*leaves, *kind.shape)) or np.prod(kind.shape) > SMALL:  # type: ignore[arg-type]
        return None
    if any(array is None for array in arrays.values()):
        return None
    symbolic = any(x.op == "tensor" for x in arrays)
    deciding = {"where": operands[:1], "pick": operands[1:], "index": operands[1:]}.get(op, ())
    if symbolic and any(getattr(x, "op", "") == "tensor" for x in deciding):
        return None
    if symbolic and (fractions or any(_has_fractions(array) for array in arrays.values())):
        return None

    def value(x: Any) -> Any:
        array = arrays[x] if isinstance(x, Node) else x
        is_float = np.asarray(array).dtype.kind == "f" if array is not None else False
        return np.asarray(array).astype(np.int64) if symbolic and is_float else array

    with np.errstate(all="ignore"):
        result = _ARRAYS[op](*map_values(value, [*operands]), **attributes)
    if op == "remainder" and symbolic and (uniform(operands[1]) or 0) > 0:
        builder().remainders.update(x for x in np.ravel(result) if isinstance(x, Size))
    return constant(result, kind.dtype)


def _has_fractions(array: Any) -> bool:
    return array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all()


@rewrites(*_MOVES)
def _still_uniform(x: Node, *operands: Any, kind: TensorType, **_attributes: Any) -> Any:
    value = uniform(x) if is_measured(kind.shape) else None  # type: ignore[arg-type]
    return None if value is None else emit.full(value, shape=kind.shape, dtype=kind.dtype)


@rewrites("concatenate")
def _joined_uniform(parts: list[Node], *, axis: int, kind: TensorType) -> Any:
    values = {uniform(part) for part in parts}
    if len(values) == 1 and None not in values:
        return emit.full(values.pop(), shape=kind.shape, dtype=kind.dtype)
    return None


@rewrites("cast")
def _cast(x: Node, *, dtype: str) -> Any:
    if x.dtype == dtype:
        return x
    if x.op == "full":
        value = np.array(x.args["value"], x.dtype).astype(dtype)
        return emit.full(uniform(value), shape=x.shape, dtype=dtype)
    values = known(x)
    if values is not None and (values.dtype != object or dtype[-2:] in ("32", "64")):
        return constant(values, dtype)
    whole = _rounded(x, op="floor") if dtype.startswith("int") else None
    if whole and all(map(is_never_negative, np.ravel(_ratio(x)[0]))):  # type: ignore[index]
        return emit.cast(whole, dtype=dtype)
    return None


@rewrites("floor", "ceil")
def _rounded(x: Node, *, op: str) -> Node | None:
    """Exporters scale sizes as floats."""
    if (ratio := _ratio(x)) is None:
        return None
    sizes, divisor = ratio
    return constant((sizes + (divisor - 1) * (op == "ceil")) // divisor, x.dtype)


def _ratio(x: Node) -> tuple[Any, int] | None:
    """`x` as sizes over a whole number, where rounding cannot have moved it past an integer."""
    if x.op == "tensor":
        return known(x), 1
    match operands_of(x, "divide"), operands_of(x, "multiply"):
        case [Node(op="tensor") as sizes, float(divisor)], _ if divisor.is_integer():
            return (known(sizes), int(divisor)) if divisor > 0 else None
        case _, [Node(op="tensor") as sizes, float(factor)] if (factor * 256).is_integer():
            times, divisor = factor.as_integer_ratio()
            return known(sizes) * times, divisor  # type: ignore[operator]
    return None


@rewrites("equal", "less", "greater", "less_equal", "greater_equal")
def _compared(x: Any, y: Any, *, op: str, kind: TensorType) -> Node | None:
    sides = known(x), known(y)
    if sides[0] is None or sides[1] is None or all(side.dtype != object for side in sides):  # type: ignore[union-attr]
        return None
    if any(side.dtype.kind == "f" for side in sides):  # type: ignore[union-attr]
        return None
    gaps = np.ravel(np.asarray(sides[0].astype(object) - sides[1].astype(object), object))
    answers = [_decided(op, gap) for gap in gaps]
    return None if None in answers else constant(np.reshape(answers, kind.shape), "bool")  # type: ignore[arg-type]


def _decided(op: str, gap: Dimension) -> bool | None:
    """How `gap` compares with zero, if it does so for all sizes."""
    compare: Callable[[Any, int], Any] = getattr(np, op)
    if not isinstance(gap, Size):
        return bool(compare(gap, 0))
    for sign in (1, -1):
        if (low := least(gap * sign)) >= 0:
            answers = {bool(compare(sign * value, 0)) for value in (low, low + 1)}
            return answers.pop() if len(answers) == 1 else None
    return None
