"""Gives a dtype to the scalar arguments that a caller may pass as Python numbers."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, to_node, type_of, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.info import info, inherit
from tensorlift.pivot.statements import assign, read_names

Conversion = Callable[[Code, str], Code]


def convert_scalar_arguments(tree: ast.Module, convert: Conversion) -> None:
    """A Python number would compute in double precision, never overflow, and lack methods."""
    entry = [statement for statement in tree.body if isinstance(statement, ast.FunctionDef)][-1]
    converter = _Converter(read_names(entry), convert)
    converter.generic_visit(entry)
    start = int(ast.get_docstring(entry) is not None)
    entry.body[start:start] = converter.conversions(entry.args.args)


def _stored(target: ast.expr) -> list[ast.Name]:
    return [node for node in ast.walk(target) if isinstance(node, ast.Name)]


def _is_container(value: ast.expr) -> bool:
    """Whether `value` is made of arguments by plain Python."""
    if isinstance(value, ast.Name | ast.Subscript | ast.Attribute):
        return type_of(value) is None
    return is_op(value, ops.leaves)


class _Converter(ast.NodeTransformer):
    """Converts the scalars that are taken out of containers."""

    def __init__(self, read: set[str], convert: Conversion) -> None:
        self.read, self.convert = read, convert

    def converted(self, value: ast.expr) -> ast.expr:
        kind = type_of(value)
        if kind is None or kind.rank:
            return value
        return inherit(to_node(self.convert(Code(value), kind.dtype)), value)

    def conversions(self, bound: list[Any]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for node in bound:
            name = node.arg if isinstance(node, ast.arg) else node.id
            value = to_node(variable(name))
            info(value).type = info(node).type
            if name in self.read and (converted := self.converted(value)) is not value:
                statements.append(assign(name, converted))
        return statements

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return self.converted(node) if _is_container(node.value) else node

    visit_Attribute = visit_Subscript

    def visit_Assign(self, node: ast.Assign) -> Any:
        unpacks = isinstance(node.targets[0], ast.Tuple) and _is_container(node.value)
        self.generic_visit(node)
        return [node, *self.conversions(_stored(node.targets[0]))] if unpacks else node

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        node.body[:0] = self.conversions(_stored(node.target))
        return node
