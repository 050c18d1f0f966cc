"""The lowering of a function for a framework that differentiates it, but lacks some kernels."""

from __future__ import annotations

import ast
from typing import Any, cast

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, to_node, type_of
from tensorlift.pivot.definitions import Axes, Definition, attributes_of, is_op
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.notes import note
from tensorlift.printing.eager.control import inline_control_flow
from tensorlift.printing.eager.devices import await_collectives
from tensorlift.printing.eager.dtypes import (
    ORDERINGS,
    POSITIONS,
    TESTS,
    dtype_in,
    in_dtype,
    is_complex,
    is_constant,
    named,
    require_common,
)
from tensorlift.printing.eager.loops import Loops
from tensorlift.printing.eager.scalars import Conversion, convert_scalar_arguments
from tensorlift.printing.lowering import Lowering

_NEED_AN_ORDER = ORDERINGS | POSITIONS
_NEED_AN_ORDER |= named("sort sort_together top_k reduce_max reduce_min cummax cummin")
_NEED_ELEMENTS = named("fourier general_convolution window_reduce")
_NOT_UNIQUE = named("svd eig eigh")


class FrameworkLowering(Lowering):
    """Computes an op in a wider dtype where it has to, and gives bare numbers a dtype."""

    def working_dtype(self, definition: Definition, dtype: str) -> str:
        """The dtype in which the op runs on operands of `dtype`."""
        raise NotImplementedError

    def takes_numbers(self, definition: Definition, dtype: str) -> bool:
        """Whether the spelling of an elementwise op accepts Python numbers."""
        raise NotImplementedError

    def number(self, value: ast.expr, dtype: str) -> Any:
        """The Python number that stands for `value` beside an array of `dtype`."""
        return value

    def lower(self, tree: ast.Module, loops: Loops, convert: Conversion) -> ast.Module:
        """`tree` without ops."""
        _allow_numbers_in_containers(tree)
        convert_scalar_arguments(tree, convert)
        inline_control_flow(tree, loops)
        await_collectives(tree)
        functions = {entry.name: entry for entry in tree.body if isinstance(entry, ast.FunctionDef)}
        for statement in [*tree.body]:
            if isinstance(statement, ast.Expr) and is_op(statement.value, ops.define_gradient):
                names = cast(Op, statement.value).operands
                function, backward = (functions[ast.unparse(name)] for name in names)
                self._lower_backward(backward, function.name)
                function.decorator_list = [statement.value]
                tree.body.remove(function)
                tree.body[tree.body.index(statement)] = function
        lowered: ast.Module = self.visit(tree)
        return lowered

    def _lower_backward(self, backward: ast.FunctionDef, owner: str) -> None:
        """A gradient that cannot be written is no reason to refuse the values."""
        try:
            self.visit(backward)
        except UnsupportedError as error:
            note(
                "untranslated",
                "derivative-rule",
                f"differentiating `{owner}` raises: {error.cause}",
            )
            refusal = builtin("NotImplementedError")(f"{owner} has no gradient: {error.cause}")
            backward.body = [ast.Raise(to_node(refusal))]

    def spell(self, node: Op) -> Any:
        definition, target = node.definition, self.rules.target
        dtype = dtype_in(*node.operands[definition is ops.where :])
        if not dtype:
            return super().spell(node)
        require_common(dtype, target)
        if is_complex(dtype) and definition in _NEED_AN_ORDER:
            raise UnsupportedError(
                f"complex numbers have no order in {target}", help="compare their parts"
            )
        kind = type_of(node)
        if definition in _NEED_ELEMENTS and kind and 0 in kind.shape and None not in kind.shape:
            return ops.full(0, shape=kind.shape, dtype=kind.dtype)
        if definition in _NOT_UNIQUE:
            message = "factors may differ from the source's in sign or phase, and `eig`'s in order"
            note("changed", "factor-signs", message)
        wide = self.working_dtype(definition, dtype)
        operands = [self._operand(entry, definition, dtype, wide) for entry in node.operands]
        if definition is ops.shift_right_logical and wide != dtype:
            definition = ops.shift_right_arithmetic  # The wider dtype's top bit is clear.
        spelled = super().spell(cast(Op, to_node(definition(*operands, **attributes_of(node)))))
        if definition in (ops.argmax, ops.argmin):
            return in_dtype(typed(spelled, "int64"), kind.dtype if kind else "int32")
        if wide == dtype or definition in TESTS | POSITIONS:
            return spelled
        return ops.cast(typed(spelled, wide), dtype=dtype)

    def _operand(self, operand: ast.expr, definition: Definition, dtype: str, wide: str) -> Any:
        if not is_constant(operand):
            return in_dtype(operand, wide) if dtype_in(operand) == dtype else operand
        if definition.axes is not Axes.ELEMENTWISE:
            return operand
        number = self.number(operand, dtype)
        return number if self.takes_numbers(definition, wide) else scalar(number, wide)


def typed(value: Any, dtype: str, shape: tuple[Any, ...] | None = None) -> Code:
    """`value`, marked as an array of `dtype`. Without `shape`, only the dtype may be relied on."""
    node = to_node(value)
    if shape is not None or type_of(node) is None:
        info(node).type = TensorType((None,) if shape is None else shape, dtype)
    return Code(node)


def scalar(value: Any, dtype: str) -> Code:
    """A Python number as an array of `dtype`. An array stays as it is."""
    if not is_constant(value):
        return Code(to_node(value))
    return typed(ops.full(value, shape=(), dtype=dtype), dtype, ())


def _allow_numbers_in_containers(tree: ast.Module) -> None:
    """The leaves of nested arguments are checked before the numbers among them are converted."""
    for node in ast.walk(tree):
        match node:
            case ast.ListComp(Op(operands=[leaf]) as shape, [ast.comprehension(iter=source)]):
                if is_op(shape, ops.shape_of) and is_op(source, ops.leaves):
                    node.elt = to_node(builtin("getattr")(leaf, "shape", ()))
