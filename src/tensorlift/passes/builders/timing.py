"""Which parts of a builder have to wait for the input, and which can run at construction."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

from tensorlift.pivot.info import clone, inherit
from tensorlift.pivot.models import NewModel, NewVariable, Staged, Training
from tensorlift.pivot.nodes import Apply, Op

NodeT = TypeVar("NodeT", bound=ast.AST)


class Timing:
    """Code is late if it involves a tensor, or a variable that may ever hold one."""

    def __init__(self, builder: ast.FunctionDef) -> None:
        self.late_names: set[str] = set()
        self.optional: set[ast.AST] = set()
        """The call's copies of early statements, which stay only if it reads their results."""
        known = -1
        while known != len(self.late_names):
            known = len(self.late_names)
            for node in ast.walk(builder):
                self._spread(node)

    def _spread(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                changed = targets
            case ast.AugAssign(target, _, value) | ast.For(target, value):
                changed = [target]
            case ast.Expr(ast.Call(ast.Attribute(target)) as value):
                changed = [target]
            case _:
                return
        if self.is_late(value):
            names = (
                getattr(part, "value", part)
                for target in changed
                for part in getattr(target, "elts", [target])
            )
            self.late_names.update(name.id for name in names if isinstance(name, ast.Name))

    def is_late(self, node: ast.AST) -> bool:
        if isinstance(node, Staged | ast.Lambda | ast.FunctionDef):
            return False
        if isinstance(node, NewVariable):
            return False
        if (
            isinstance(node, Op | Apply | NewModel | Training)
            or getattr(node, "id", None) in self.late_names
        ):
            return True
        return any(map(self.is_late, ast.iter_child_nodes(node)))


def at_stage(node: NodeT, stage: str) -> NodeT:
    """A copy of `node` with each tensor's size in its `"early"` or its `"late"` form."""

    class Choose(ast.NodeTransformer):
        def visit_Staged(self, staged: Staged) -> Any:
            return inherit(getattr(staged, stage), staged)

    chosen: NodeT = Choose().visit(clone(node))
    return chosen
