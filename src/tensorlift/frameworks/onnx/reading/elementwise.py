"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import emit, known, layer, uniform
from tensorlift.fallback.sketching.folding import is_never_negative
from tensorlift.fallback.sketching.layering import chain
from tensorlift.frameworks.onnx.reading.table import choice, dtype_named, number, reads, require

_UNARY = {
    "Abs": "absolute", "Neg": "negative", "Ceil": "ceil", "Floor": "floor", "Round": "round_even",
    "Sign": "sign", "Sqrt": "sqrt", "Exp": "exp", "Log": "log", "Erf": "erf", "Sin": "sin",
    "Cos": "cos", "Tan": "tan", "Asin": "arcsin", "Acos": "arccos", "Atan": "arctan",
    "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh", "Asinh": "arcsinh", "Acosh": "arccosh",
    "Atanh": "arctanh", "Sigmoid": "sigmoid", "Relu": "relu", "Softplus": "softplus",
    "Softsign": "softsign", "Mish": "mish", "HardSwish": "hard_silu", "IsNaN": "isnan",
    "Not": "invert", "BitwiseNot": "invert",
}  # fmt: skip
_FOLDED = {
    "Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Max": "maximum",
    "Min": "minimum", "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
    "Greater": "greater", "GreaterOrEqual": "greater_equal", "And": "bitwise_and",
    "Or": "bitwise_or", "Xor": "not_equal", "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}  # fmt: skip
_SELU = 1.6732632, 1.050701
_LARGEST = float(np.finfo(np.float32).max)


def _applied(name: str, x: Node) -> Any:
    return getattr(emit, name)(x)


def _folded(name: str, *operands: Node) -> Any:
    return functools.reduce(getattr(emit, name), operands)


for _table, _rule in ((_UNARY, _applied), (_FOLDED, _folded)):
    for _op_type, _name in _table.items():
        reads(_op_type)(functools.partial(_rule, _name))

reads("Identity")(lambda x: x)
reads("Reciprocal")(lambda x: emit.divide(1.0, x))
reads("Mean")(lambda *operands: emit.divide(_folded("add", *operands), float(len(operands))))
reads("Where")(lambda condition, x, y: emit.where(condition, x, y))
reads("Cast")(lambda x, *, to, saturate=1: emit.cast(x, dtype=dtype_named(to)))
reads("CastLike")(lambda x, like, *, saturate=1: emit.cast(x, dtype=like.dtype))
reads("Elu")(lambda x, *, alpha=1.0: emit.elu(x, alpha=alpha))
reads("Celu")(lambda x, *, alpha=1.0: emit.celu(x, alpha=alpha))
reads("LeakyRelu")(lambda x, *, alpha=0.01: emit.leaky_relu(x, slope=alpha))
reads("ThresholdedRelu")(lambda x, *, alpha=1.0: emit.threshold(x, level=alpha, value=0.0))
reads("Swish")(lambda x, *, alpha=1.0: emit.multiply(x, emit.sigmoid(emit.multiply(x, alpha))))


def _are_never_negative(*operands: Node) -> bool:
    arrays = [known(x) for x in operands if x.dtype != "uint8"]
    return all(x is not None and all(map(is_never_negative, x.ravel().tolist())) for x in arrays)


@reads("Div")
def _divide(x: Node, y: Node) -> Any:
    """Integers are rounded toward zero."""
    if x.dtype == "float32":
        return emit.divide(x, y)
    if _are_never_negative(x, y):
        return emit.floor_divide(x, y)
    return emit.floor_divide(emit.subtract(x, _mod(x, y, fmod=1)), y)


@reads("Mod")
def _mod(x: Node, y: Node, *, fmod: int = 0) -> Any:
    if not fmod or (x.dtype != "float32" and _are_never_negative(x, y)):
        return emit.remainder(x, y)
    divisor = y if y.dtype != "float32" and _are_never_negative(y) else emit.absolute(y)
    return emit.multiply(emit.sign(x), emit.remainder(emit.absolute(x), divisor))


@reads("Pow")
def _power(x: Node, y: Node) -> Any:
    if x.dtype == "float32" or y.dtype != "float32":
        return emit.power(x, emit.cast(y, dtype=x.dtype))
    return emit.cast(emit.power(emit.cast(x, dtype="float32"), y), dtype=x.dtype)


@reads("IsInf")
def _is_infinite(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    if detect_negative and detect_positive:
        return emit.is_infinite(x)
    require("detect_positive", detect_positive, 1 - detect_negative)
    return emit.equal(x, math.inf if detect_positive else -math.inf)


@reads("Gelu")
def _gelu(x: Node, *, approximate: str = "none") -> Any:
    return emit.gelu(
        x, approximate=choice("approximate", approximate, {"none": False, "tanh": True})
    )


@reads("Selu")
def _selu(x: Node, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Any:
    if np.allclose((alpha, gamma), _SELU, rtol=2e-7, atol=0):
        return emit.selu(x)
    return emit.multiply(gamma, emit.elu(x, alpha=alpha))


@reads("HardSigmoid")
def _hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    if math.isclose(alpha, 1 / 6, rel_tol=2e-7) and beta == 0.5:
        return emit.hard_sigmoid(x)
    return emit.clip(emit.add(emit.multiply(alpha, x), beta), 0.0, 1.0)


@reads("Shrink")
def _shrink(x: Node, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    require("dtype", x.dtype, "float32")
    if bias in (0, lambd):
        return (emit.soft_shrink if bias else emit.hard_shrink)(x, level=lambd)
    moved = emit.subtract(x, emit.multiply(bias, emit.sign(x)))
    return emit.where(emit.greater(emit.absolute(x), lambd), moved, 0.0)


@reads("Clip")
def _clip(x: Node, min: Any = None, max: Any = None) -> Any:
    low, high = (uniform(bound) for bound in (min, max))
    if low is not None and high is not None and -_LARGEST < low <= high < _LARGEST:
        return (
            emit.relu6(x) if (low, high, x.dtype) == (0, 6, "float32") else emit.clip(x, low, high)
        )
    x = x if min is None else emit.maximum(x, min)
    return x if max is None else emit.minimum(x, max)


@reads("PRelu")
def _prelu(x: Node, slope: Node) -> Any:
    count, rank = math.prod(slope.shape), len(x.shape)
    aligned = (1,) * (rank - len(slope.shape)) + slope.shape
    if chain(slope) and 2 < rank < 6 and aligned[1] == count:
        weights = {"slope": emit.reshape(slope, shape=(count,))}
        settings = {"rank": rank - 2, "in_channels": count, "start": 0.25, "channels_last": False}
        return layer("channel_prelu", x, weights, **settings)
    return emit.where(emit.less(x, 0.0 if x.dtype == "float32" else 0), emit.multiply(slope, x), x)


@reads("Dropout")
def _dropout(x: Node, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0) -> Any:
    """It follows the model's mode again."""
    require("training_mode", bool(training_mode and number("training_mode", training_mode)), False)
    rate = 0.5 if ratio is None else number("ratio", ratio)
    return emit.dropout(x, rate=rate) if rate else x
