"""Questions about dtypes, by their NumPy names."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of
from tensorlift.pivot.definitions import DEFINITIONS, Definition, attributes_of
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import Op
from tensorlift.printing.operands import is_number

STANDARD_DTYPES = frozenset(
    {
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    }
)


def named(names: str) -> frozenset[Definition]:
    """The ops whose names are the words of `names`."""
    return frozenset(DEFINITIONS[name] for name in names.split())


ORDERINGS = named("less less_equal greater greater_equal")
TESTS = ORDERINGS | named("equal not_equal isnan isfinite is_infinite reduce_any reduce_all")
POSITIONS = named("argmax argmin argsort")
SPECIAL_FUNCTIONS = named(
    "erf erfc erfinv gammaln digamma polygamma zeta i0e i1e gammainc gammaincc gammainc_gradient "
    "betainc"
)
ACCUMULATIONS = named(
    "reduce_sum reduce_mean reduce_prod variance standard_deviation cumsum cumprod cumlogsumexp "
    "window_reduce softmax log_softmax logsumexp"
)


def is_integer(dtype: str) -> bool:
    """Whether the dtype holds whole numbers other than booleans."""
    return dtype.startswith(("int", "uint"))


def is_float(dtype: str) -> bool:
    """Whether the dtype holds real floating-point numbers."""
    return dtype.startswith(("float", "bfloat"))


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def is_narrow_float(dtype: str) -> bool:
    """Whether the dtype is too coarse to accumulate in, and unknown to SciPy."""
    return is_float(dtype) and dtype not in ("float32", "float64")


def width_of(dtype: str) -> int:
    """The number of bits that a value takes."""
    digits = "".join(filter(str.isdigit, dtype.partition("_")[0]))
    return int(digits or 8)


def extreme(dtype: str, *, highest: bool) -> Any:
    """The value that no other of the dtype is above, or else below."""
    if dtype == "bool":
        return highest
    if not is_integer(dtype):
        return math.inf if highest else -math.inf
    span = 2 ** (width_of(dtype) - dtype.startswith("int"))
    return span - 1 if highest else -span * dtype.startswith("int")


def require_common(dtype: str, target: str) -> str:
    """`dtype`, if it is one in which the frameworks compute."""
    if dtype == "float0":
        raise UnsupportedError(
            f"the derivative for an integer has JAX's dtype `float0`, which {target} lacks",
            help="differentiate only with respect to floats",
        )
    if dtype not in STANDARD_DTYPES and dtype != "bfloat16":
        raise UnsupportedError(
            f"{target} cannot compute in `{dtype}`", help="use a wider dtype, or the target `numpy`"
        )
    return dtype


def is_constant(operand: Any) -> bool:
    """Whether `operand` is a Python number when the code runs, as a free size is too."""
    return is_number(operand) or isinstance(to_node(operand), ast.Constant)


def dtype_in(*operands: Any) -> str:
    """The dtype of the first array among `operands`, even of one that a rule has just made."""
    for node in map(to_node, operands):
        kind, found = type_of(node), ""
        if kind is not None:
            found = kind.dtype
        elif isinstance(node, ast.List):
            found = dtype_in(*node.elts)
        elif isinstance(node, Op) and node.definition in TESTS:
            found = "bool"
        elif isinstance(node, Op):
            data = node.operands[node.definition is ops.where :]
            found = attributes_of(node).get("dtype") or dtype_in(*data)
        if found:
            return found
    return ""


def in_dtype(operand: Any, dtype: str) -> Code:
    """`operand` cast to `dtype`, with its shape still known. A Python number stays one."""
    if is_constant(operand) or dtype_in(operand) == dtype:
        return Code(to_node(operand))
    kind, result = type_of(operand), ops.cast(operand, dtype=dtype)
    info(to_node(result)).type = kind and replace(kind, dtype=dtype)
    return result
