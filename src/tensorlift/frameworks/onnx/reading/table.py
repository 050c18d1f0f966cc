"""The rules by op, and what they ask of their arguments.

A rule has the op's own signature: its inputs by position and its attributes by name. An attribute
that later opsets turned into an input is one parameter. One that the rule does not name is refused.
A rule may also name `opset`, `outputs` (whether each is used) and `reader`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from tensorlift.fallback.sketching.building import Refused, is_static, known, plain

RuleT = TypeVar("RuleT", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32")
"""The types that every target computes in."""


def reads(*op_types: str) -> Callable[[RuleT], RuleT]:
    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def sizes(name: str, value: Any) -> tuple[Any, ...]:
    """Numbers that follow from constants and from the sizes of the inputs."""
    values = known(value)
    if values is None:
        raise Refused(f"its `{name}` depends on the values of an input")
    return tuple(plain(values.ravel()))


def numbers(name: str, value: Any) -> tuple[Any, ...]:
    found = sizes(name, value)
    if not is_static(found):
        raise Refused(f"its `{name}` depends on a free size")
    return found


def number(name: str, value: Any) -> Any:
    return numbers(name, value)[0]


def axes_of(value: Any, rank: int) -> tuple[int, ...]:
    return tuple(axis % rank for axis in numbers("axes", value))


def short(values: Any) -> Any:
    """One number for a sequence that repeats it."""
    return values[0] if len({*values}) == 1 else tuple(values)


def require(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise Refused(f"`{name}={value!r}` has no translation")


def choice(name: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    require(name, value, *choices)
    return choices[value]


def dtype_named(code: Any) -> str:
    """NumPy's name for an element type of ONNX's."""
    name = np.dtype(ir.DataType(code).numpy()).name
    if name not in DTYPES:
        raise Refused(f"the type `{ir.DataType(code).name.lower()}` has no translation")
    return name
