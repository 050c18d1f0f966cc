"""Puts together again the activations and norms that exporters take apart.

A fused op may round differently, and be finite where its parts overflow.
"""

from __future__ import annotations

import math
from typing import Any

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import emit, operands_of, rewrites

# Exporters store their constants in single precision.
_CLOSE = 2e-7
_DEEPEST_PRODUCT = 3


def _is(value: Any, number: float) -> bool:
    return isinstance(value, int | float) and math.isclose(value, number, rel_tol=_CLOSE)


def factors(
    x: Any, atom: Node | None = None, depth: int = _DEEPEST_PRODUCT
) -> tuple[float, list[Node]]:
    """`x` as a number times tensors. `atom` is not taken apart."""
    if not isinstance(x, Node):
        return x, []
    if x is atom or not depth:
        return 1, [x]
    match x.op, [*x.args.values()]:
        case "multiply", sides:
            return _product(sides, atom, depth)
        case "divide", [top, float(divisor)] if divisor:
            return _product([top, 1 / divisor], atom, depth)
        case "square", [base]:
            return _product([base] * 2, atom, depth)
        case "power", [base, 3]:
            return _product([base] * 3, atom, depth)
    return 1, [x]


def _product(sides: list[Any], atom: Node | None, depth: int) -> tuple[float, list[Node]]:
    parts = [factors(side, atom, depth - 1) for side in sides]
    return math.prod(number for number, _ in parts), [x for _, own in parts for x in own]


def _is_product(x: Any, number: float, *tensors: Node) -> bool:
    found, own = factors(x, tensors[0])
    return _is(found, number) and sorted(own, key=id) == sorted(tensors, key=id)


def plus_number(x: Any) -> tuple[Any, float] | None:
    """The tensor and the number of which `x` is the sum."""
    match sorted(operands_of(x, "add") or [], key=lambda side: not isinstance(side, Node)):
        case [Node() as tensor, float(number)]:
            return tensor, number
    return None


def _gated(gate: Node) -> tuple[Node, float, str, dict[str, Any]] | None:
    """If `number * x * gate` is an activation of `x`: `x`, the number, its name and attributes."""
    if gate.op in ("sigmoid", "hard_sigmoid"):
        return gate.args["x"], 1, gate.op.replace("sigmoid", "silu"), {}
    if gate.op == "tanh" and gate.args["x"].op == "softplus":
        return gate.args["x"].args["x"], 1, "mish", {}
    curve, offset = plus_number(gate) or (gate, 0)
    if offset != 1 or curve.op not in ("erf", "tanh"):
        return None
    number, inside = factors(curve.args["x"], depth=1)
    if curve.op == "erf" and len(inside) == 1 and _is(number, math.sqrt(0.5)):
        return inside[0], 0.5, "gelu", {"approximate": False}
    if curve.op == "tanh" and len(inside) == 1 and _is(number, math.sqrt(2 / math.pi)):
        terms = operands_of(inside[0], "add") or []
        for x, cubic in zip(terms, terms[::-1]):
            if isinstance(x, Node) and _is_product(cubic, 0.044715, x, x, x):
                return x, 0.5, "gelu", {"approximate": True}
    return None


@rewrites("multiply")
def _activation(x: Any, y: Any) -> Any:
    product = Node("multiply", {"x": x, "y": y})
    for gate in factors(product)[1]:
        if (found := _gated(gate)) and _is_product(product, found[1], found[0], gate):
            return getattr(emit, found[2])(found[0], **found[3])
    return None


@rewrites("multiply", "power")
def _squared(x: Any, y: Any, *, op: str) -> Any:
    return emit.square(x) if (x is y if op == "multiply" else _is(y, 2)) else None


@rewrites("divide")
def _inverse_root(x: Any, y: Any) -> Any:
    return emit.rsqrt(y.args["x"]) if _is(x, 1) and operands_of(y, "sqrt") else None


def _last_mean(x: Any) -> tuple[Node, int] | None:
    """The tensor of which `x` is the mean over the last axes, and how many those are."""
    match operands_of(x, "reduce_mean"):
        case [inner, axis, True] if axis is not None:
            rank, listed = len(inner.shape), axis if isinstance(axis, tuple) else (axis,)
            if sorted(one % rank for one in listed) == [*range(rank - len(listed), rank)]:
                return inner, len(listed)
    return None


def over_root_mean_square(op: str, x: Any, y: Any) -> tuple[Node, int, float] | None:
    """For `x / sqrt(mean(x ** 2) + epsilon)`: `x`, the number of axes, and `epsilon`."""
    for value, root in [(x, y)] if op == "divide" else [(x, y), (y, x)]:
        inside = operands_of(root, "sqrt" if op == "divide" else "rsqrt")
        shifted = inside and plus_number(inside[0])
        mean = _last_mean(shifted[0]) if shifted else None
        if shifted and mean and operands_of(mean[0], "square") == [value]:
            return value, mean[1], shifted[1]
    return None


@rewrites("divide", "multiply")
def _layer_norm(x: Any, y: Any, *, op: str) -> Any:
    found = over_root_mean_square(op, x, y)
    sides = operands_of(found[0], "subtract") if found else None
    if found and sides and _last_mean(sides[1]) == (sides[0], found[1]):
        return normalized_features(sides[0], found[1], found[2])
    return None


def normalized_features(x: Node, axes: int, epsilon: float) -> Any:
    axis = -1 if axes == 1 else tuple(range(-axes, 0))
    return emit.normalize_features(x, None, None, axis=axis, epsilon=epsilon)


@rewrites("divide")
def _unit_length(x: Any, y: Any) -> Any:
    match operands_of(y, "maximum"):
        case [Node(op="vector_norm") as norm, float(epsilon)]:
            match [*norm.args.values()]:
                case [inner, 2, int(axis), True] if inner is x:
                    return emit.normalize(x, axis=axis, epsilon=epsilon)
    return None


@rewrites("reshape")
def _group_norm(x: Node, *, shape: Any, kind: Any) -> Any:
    """PyTorch exports one as an instance norm of the groups."""
    if x.op != "normalize_groups" or x.args["x"].op != "reshape" or len(kind.shape) < 3:
        return None
    whole, groups = x.args["x"].args["x"], x.args["groups"]
    channels = kind.shape[1]
    divides = isinstance(channels, int) and channels % groups == 0
    if whole.shape != kind.shape or x.shape[:2] != (kind.shape[0], groups) or not divides:
        return None
    settings = {"groups": groups, "epsilon": x.args["epsilon"], "channels_last": False}
    return emit.normalize_groups(whole, rank=len(kind.shape) - 2, **settings)
