"""Lowers a decompiled function to NumPy."""

from __future__ import annotations

import ast
import math
from typing import Any, cast

from tensorlift.frameworks.numpy.writing.table import dtype_name, np, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.info import TensorType, inherit
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.ops.inference import positive_axes
from tensorlift.printing.eager.control import inline_control_flow
from tensorlift.printing.eager.devices import await_collectives
from tensorlift.printing.eager.dtypes import (
    ACCUMULATIONS,
    POSITIONS,
    SPECIAL_FUNCTIONS,
    in_dtype,
    is_narrow_float,
    named,
)
from tensorlift.printing.eager.loops import Loops
from tensorlift.printing.eager.rules import shape_argument
from tensorlift.printing.eager.scalars import convert_scalar_arguments
from tensorlift.printing.lowering import Lowering
from tensorlift.printing.operands import dtype_of, is_number

# In a narrow float these would lose digits as they accumulate, or come back in another dtype.
WIDENED = ACCUMULATIONS | SPECIAL_FUNCTIONS | POSITIONS
WIDENED |= named("matmul einsum triangular_solve sigmoid sort reduce_precision")
_SUMS = (ops.reduce_sum, ops.reduce_mean, ops.variance, ops.standard_deviation, ops.cumsum)
_LONGEST_PLAIN_SUM = 4096


def lower(tree: ast.Module) -> ast.Module:
    """`tree` as plain Python over NumPy."""
    convert_scalar_arguments(tree, lambda value, dtype: ops.full(value, shape=(), dtype=dtype))
    inline_control_flow(tree, _NumpyLoops())
    await_collectives(tree)
    lowered: ast.Module = _NumpyLowering(writes).visit(tree)
    return lowered


class _NumpyLoops(Loops):
    clips_integers = True

    def counter(self, bounds: tuple[Any, ...], dtype: str | None) -> Code:
        return (
            np.arange(*bounds, dtype=dtype_name(dtype)) if dtype else super().counter(bounds, None)
        )

    def storage(self, kind: TensorType | None, length: Any) -> Code | None:
        if kind is None or None in kind.shape:
            return None
        return np.empty(shape_argument(kind.shape), dtype_name(kind.dtype))


class _NumpyLowering(Lowering):
    def spell(self, node: Op) -> Any:
        spelled = self.spell_widely(node)
        if node.definition not in (ops.argmax, ops.argmin):
            return spelled
        dtype = dtype_of(node) or "int32"
        return spelled if dtype == "int64" else spelled.astype(dtype_name(dtype))

    def spell_widely(self, node: Op) -> Any:
        if _adds_many_in_turn(node):
            precise = node.definition(in_dtype(node.operands[0], "float64"), **attributes_of(node))
            return ops.cast(precise, dtype="float32")
        kinds = [type_of(operand) for operand in node.operands if not is_number(operand)]
        narrow = [kind.dtype for kind in kinds if kind and is_narrow_float(kind.dtype)]
        if node.definition not in WIDENED or not narrow:
            return super().spell(node)
        attributes = attributes_of(node)
        wide = node.definition(*(in_dtype(x, "float32") for x in node.operands), **attributes)
        if node.definition in POSITIONS:
            return super().spell(cast(Op, to_node(wide)))
        return ops.cast(wide, dtype=narrow[0])

    def visit_Constant(self, node: ast.Constant) -> Any:
        if type(node.value) is not float or repr(node.value) not in _NAMED_FLOATS:
            return node
        return inherit(to_node(_NAMED_FLOATS[repr(node.value)]()), node)


_NAMED_FLOATS = {"inf": lambda: np.inf, "-inf": lambda: -np.inf, "nan": lambda: np.nan}


def _adds_many_in_turn(node: Op) -> bool:
    """NumPy sums in pairs only along the last axes. Elsewhere its error grows with the length."""
    kind = type_of(node.operands[0]) if node.definition in _SUMS else None
    if kind is None or kind.dtype != "float32":
        return False
    axes, last = {*positive_axes(attributes_of(node)["axis"], kind.rank)}, kind.rank - 1
    while last in axes and node.definition is not ops.cumsum:
        axes, last = axes - {last}, last - 1
    sizes = (kind.shape[axis] for axis in axes)
    return math.prod(size for size in sizes if isinstance(size, int)) > _LONGEST_PLAIN_SUM
