"""Keeps arithmetic on Python's numbers in Python, where JAX would make an array of the result.

So `jnp.sqrt(width)` becomes `math.sqrt(width)`, which the functions of other frameworks need.
"""

from __future__ import annotations

import ast
import math

from tensorlift.frameworks.jax.lifting.table import Static, is_one_of
from tensorlift.pivot import ops
from tensorlift.pivot.code import module, to_node
from tensorlift.pivot.info import info, placed
from tensorlift.pivot.scopes import Scopes

_FUNCTIONS = ("sqrt", "log", "log2", "exp", "sin", "cos", "tanh")


def plain_numbers(tree: ast.stmt, static: Static) -> None:
    _Numbers(tree, static).visit(tree)


class _Numbers(ast.NodeTransformer):
    def __init__(self, tree: ast.stmt, static: Static) -> None:
        self.scopes, self.static = Scopes(ast.Module([tree], [])), static
        self.made: set[ast.AST] = set()
        """The expressions that were arrays in the recorded run, and are numbers now."""

    def is_number(self, node: ast.expr) -> bool:
        seen = [node.value] if isinstance(node, ast.Constant) else info(node).observed
        return bool(seen) and all(type(value) in (int, float) for value in seen)

    def number(self, node: ast.expr) -> ast.expr:
        details = info(node)
        # Two examples tell rules its kind, and keep them from fixing its value.
        details.observed, details.type, details.is_tensor = [math.pi, math.e], None, False
        self.made.add(node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = self.static(node.func)
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(value, "astype")) if value in self.made:
                return value
            case ast.Call(_, [value], []) if self.is_number(value):
                for name in _FUNCTIONS:
                    if is_one_of(callee, f"jnp.{name}"):
                        call = to_node(getattr(module("math"), name)(value))
                        return self.number(placed(call, node))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        sides = (node.left, node.right)
        changed = not self.made.isdisjoint(sides) and all(map(self.is_number, sides))
        return self.number(node) if changed else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self.number(node) if node.operand in self.made else node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.number(node) if self.scopes.only_value(node) in self.made else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if node.value in self.made and any(isinstance(t, ast.Attribute) for t in node.targets):
            # Other methods have seen an array there.
            node.value = placed(to_node(ops.tensor(node.value, dtype="float32")), node.value)
        return node
