"""Lowers a decompiled function to PyTorch. Nothing here imports PyTorch."""

from __future__ import annotations

import ast
import math
from typing import Any

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.functions import (  # noqa: F401  They register their rules.
    arrays,
    communication,
    elementwise,
    indexing,
    linalg,
    windows,
)
from tensorlift.frameworks.torch.functions.table import dtype_name, torch, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, to_node
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import info, inherit
from tensorlift.printing.eager.dtypes import (
    ORDERINGS,
    POSITIONS,
    SPECIAL_FUNCTIONS,
    is_constant,
    is_integer,
    is_narrow_float,
    named,
)
from tensorlift.printing.eager.loops import Loops
from tensorlift.printing.eager.lowering import FrameworkLowering
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import is_number, number_in

DIFFERENTIATES = True
COMPOSITES = named("gelu silu softplus floor_divide remainder")
COMPOSITES |= named("convolution_input_gradient convolution_kernel_gradient")

_PRODUCTS = named("matmul einsum outer")
# PyTorch only stores and moves unsigned integers of 16 bits or more. These wrap around alike
# whether or not the operands are signed,
_WRAPPING = _PRODUCTS | named(
    "add subtract multiply negative invert square shift_left reduce_sum reduce_prod cumsum cumprod "
    "update apply_at triangle take_along population_count reduce_bits"
)
# and these need a dtype that holds every value.
_ORDERED = ORDERINGS | POSITIONS
_ORDERED |= named(
    "maximum minimum clip sign power floor_divide remainder truncated_remainder truncated_divide "
    "reduce_max reduce_min cummax cummin window_reduce window_route window_select"
)
_NOT_FOR_FLAGS = _PRODUCTS | named(
    "argmax argmin maximum minimum clip update window_reduce window_route"
)
_NEED_WIDE_FLOATS = SPECIAL_FUNCTIONS | {ops.triangular_solve}
_NEED_TENSORS = SPECIAL_FUNCTIONS - {ops.polygamma} | named("arctan2 nextafter complex_number")


def lower(tree: ast.Module) -> ast.Module:
    """`tree` as plain Python over PyTorch."""
    return _TorchLowering(writes).lower(tree, _TorchLoops(), _as_tensor)


def _as_tensor(value: Code, dtype: str) -> Code:
    return torch.as_tensor(value, dtype=dtype_name(dtype))


class _TorchLoops(Loops):
    def counter(self, bounds: tuple[Any, ...], dtype: str | None) -> Code:
        steps = builtin("range")(*bounds)
        if dtype is None:
            return steps
        # `torch.arange` raises where the bounds cross.
        counts = len(bounds) == 1 and is_number(bounds[0]) and bounds[0] >= 0
        if counts:
            return ops.arange(start=0, stop=bounds[0], step=1, dtype=dtype)
        return torch.tensor(steps, dtype=dtype_name(dtype))


class _TorchLowering(FrameworkLowering):
    def working_dtype(self, definition: Definition, dtype: str) -> str:
        if dtype == "uint64" and definition is ops.truncated_remainder:
            return dtype  # `randint` needs it, so it has a helper.
        if dtype == "uint64" and definition in _ORDERED:
            raise UnsupportedError(
                f"PyTorch has no `{definition.name}` for `uint64`", help="use `int64`"
            )
        if dtype in ("uint16", "uint32") and definition is ops.shift_right_logical:
            return "int64"
        if dtype in ("uint16", "uint32", "uint64") and definition in _WRAPPING | _ORDERED:
            return "int64"
        if dtype == "bool" and definition in _NOT_FOR_FLAGS:
            return "int64"
        if is_integer(dtype) and definition in (ops.einsum, ops.window_reduce):
            return "int64"  # They would sum into it.
        return "float32" if is_narrow_float(dtype) and definition in _NEED_WIDE_FLOATS else dtype

    def takes_numbers(self, definition: Definition, dtype: str) -> bool:
        unsigned_choice = definition is ops.where and dtype in ("uint16", "uint32", "uint64")
        return definition not in _NEED_TENSORS and not unsigned_choice

    def number(self, value: ast.expr, dtype: str) -> Any:
        """PyTorch computes with a number in `float32`, without first rounding it to 16 bits."""
        number = number_in(value)
        if not is_narrow_float(dtype) or type(number) is not float:
            return value
        if dtype == "float16":
            return float(np.float16(number)) if abs(number) <= 65504 else value
        fraction, exponent = math.frexp(number)
        return (
            math.ldexp(round(fraction * 256), exponent - 8) if 0 < abs(number) < math.inf else value
        )

    def invoke(self, rule: Rule, operands: list[Code], attributes: dict[str, Any]) -> Any:
        for operand in operands:  # As the rules that models share expect.
            info(to_node(operand)).is_tensor = not is_constant(operand)
        return rule(*operands, **attributes)

    def visit_Constant(self, node: ast.Constant) -> Any:
        if type(node.value) is not float or math.isfinite(node.value):
            return node
        name = torch.nan if math.isnan(node.value) else torch.inf
        return inherit(to_node(-name if node.value < 0 else name), node)
