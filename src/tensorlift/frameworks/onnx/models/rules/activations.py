"""Activations, and the ops that do nothing in inference."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor, build, node, writes
from tensorlift.frameworks.onnx.building.dtypes import is_float
from tensorlift.pivot import ops

_NAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "linear": ("identity", {}),
    "swish": ("silu", {}),
    "hard_swish": ("hard_silu", {}),
    "exponential": ("exp", {}),
    "hard_shrink": ("hard_shrink", {"level": 0.5}),
    "soft_shrink": ("soft_shrink", {"level": 0.5}),
    "celu": ("celu", {"alpha": 1.0}),
    "elu": ("elu", {"alpha": 1.0}),
    "gelu": ("gelu", {"approximate": False}),
    "leaky_relu": ("leaky_relu", {"slope": 0.2}),
}
"""The names of activations that are no op's, or that imply attributes."""
_ALONG_AN_AXIS = ("softmax", "log_softmax", "glu")


@writes(
    ops.identity, ops.dropout, ops.alpha_dropout, ops.gaussian_dropout, ops.gaussian_noise,
    ops.channel_dropout, ops.step_dropout, ops.example_dropout,
)  # fmt: skip
def _unchanged(x: Any, **_attributes: Any) -> Any:
    return x


@writes(ops.set_trainable, ops.set_initializers)
def _only_for_training(_target: Any, **_attributes: Any) -> None:
    return None


def _native(op_type: str, x: Tensor, **attributes: float) -> Any:
    """onnxruntime has these in single precision only."""
    if not is_float(x.dtype) or x.dtype == "float64":
        return NotImplemented
    numbers: dict[str, Any] = {name: float(value) for name, value in attributes.items()}
    return node(op_type, x, **numbers)


writes(ops.hard_sigmoid)(functools.partial(_native, "HardSigmoid", alpha=1 / 6))
writes(ops.hard_silu)(functools.partial(_native, "HardSwish"))
writes(ops.mish)(functools.partial(_native, "Mish"))
writes(ops.softsign)(functools.partial(_native, "Softsign"))
writes(ops.celu)(functools.partial(_native, "Celu"))
writes(ops.hard_shrink)(lambda x, level: _native("Shrink", x, lambd=level))
writes(ops.soft_shrink)(lambda x, level: _native("Shrink", x, lambd=level, bias=level))
writes(ops.call_function)(lambda x, function: function(x))


@writes(ops.rescale)
def _rescale(x: Tensor, *, scale: Any, offset: Any) -> Any:
    scaled = build.multiply(x, scale)
    return scaled if isinstance(offset, int | float) and offset == 0 else scaled + offset


@writes(ops.glu)
def _glu(x: Tensor, *, axis: int) -> Any:
    values, gates = build.split_equally(x, count=2, axis=axis)
    return values * build.sigmoid(gates)


@writes(ops.activation)
def activated(x: Tensor, *, function: Any, axis: int = -1) -> Any:
    if function is None or callable(function):
        return x if function is None else function(x)
    name, attributes = _NAMED.get(function, (function, {}))
    if not hasattr(ops, name):
        raise UnsupportedError(
            f"the activation `{function}` has no translation to ONNX", help="pass it as a function"
        )
    return getattr(build, name)(x, **({"axis": axis} if name in _ALONG_AN_AXIS else attributes))
