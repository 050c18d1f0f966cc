"""Lowers a decompiled function to TensorFlow. Nothing here imports TensorFlow."""

from __future__ import annotations

import ast
import math
from typing import Any

from tensorlift.frameworks.tensorflow.functions import (  # noqa: F401  They register their rules.
    arrays,
    elementwise,
    indexing,
    linalg,
    windows,
)
from tensorlift.frameworks.tensorflow.functions.loops import GraphLoops, UnrolledLoops
from tensorlift.frameworks.tensorflow.functions.table import dtype_name, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, module, to_node
from tensorlift.pivot.definitions import Definition, is_op
from tensorlift.pivot.info import inherit
from tensorlift.printing.eager.devices import COLLECTIVES
from tensorlift.printing.eager.dtypes import (
    ACCUMULATIONS,
    ORDERINGS,
    SPECIAL_FUNCTIONS,
    is_integer,
    is_narrow_float,
    named,
)
from tensorlift.printing.eager.lowering import FrameworkLowering
from tensorlift.printing.operators import OPERATOR_RULES

DIFFERENTIATES = True
COMPOSITES = named("gelu silu softplus floor_divide remainder")
COMPOSITES |= named("convolution_input_gradient convolution_kernel_gradient")

_PRODUCTS = named("matmul einsum outer")
_NEED_WIDE_INTEGERS = _PRODUCTS | named("power tile")
_NOT_FOR_UNSIGNED = named("negative absolute")
_NOT_FOR_FLAGS = _PRODUCTS | ORDERINGS
_NOT_FOR_FLAGS |= named(
    "add multiply maximum minimum clip reduce_max reduce_min reduce_sum cummax cummin argmax "
    "argmin update window_reduce window_route"
)
_NEED_WIDE_FLOATS = ACCUMULATIONS | SPECIAL_FUNCTIONS | named("arctan2 cbrt triangular_solve")
_TAKE_NUMBERS = {*OPERATOR_RULES} | named(
    "shift_left shift_right_logical shift_right_arithmetic truncated_divide truncated_remainder "
    "logaddexp cast clip clamp"
)


def lower(tree: ast.Module) -> ast.Module:
    """`tree` as Python over TensorFlow, which runs eagerly and which AutoGraph can convert."""
    has_generators = any(is_op(node, *COLLECTIVES) for node in ast.walk(tree))
    loops = UnrolledLoops() if has_generators else GraphLoops()
    return _TensorFlowLowering(writes).lower(tree, loops, _as_tensor)


def _as_tensor(value: Code, dtype: str) -> Code:
    return tf.convert_to_tensor(value, dtype_name(dtype))


class _TensorFlowLowering(FrameworkLowering):
    def working_dtype(self, definition: Definition, dtype: str) -> str:
        if dtype == "bool":
            return "int32" if definition in _NOT_FOR_FLAGS else dtype
        if is_integer(dtype) and dtype != "int32" and definition in _NEED_WIDE_INTEGERS:
            return "int64"
        if dtype.startswith("uint") and definition in _NOT_FOR_UNSIGNED:
            return "int64"
        return "float32" if is_narrow_float(dtype) and definition in _NEED_WIDE_FLOATS else dtype

    def takes_numbers(self, definition: Definition, dtype: str) -> bool:
        # In a graph, a function gives a number its default dtype. An operator looks at the tensor.
        plain = dtype in ("float32", "int32") and definition is not ops.complex_number
        return plain or definition in _TAKE_NUMBERS

    def visit_Constant(self, node: ast.Constant) -> Any:
        if type(node.value) is not float or math.isfinite(node.value):
            return node
        name = getattr(module("math"), "nan" if math.isnan(node.value) else "inf")
        return inherit(to_node(-name if node.value < 0 else name), node)
