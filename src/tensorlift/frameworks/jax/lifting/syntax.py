"""Brings the JAX idioms that span several calls into forms which one rule can read."""

from __future__ import annotations

import ast
import functools
from typing import Any

import jax.numpy as jnp

from tensorlift.frameworks.jax.lifting.table import Static, dtype_name, is_one_of
from tensorlift.lifting.rules import drop_statements
from tensorlift.pivot.info import TensorType, info, inherit, placed

_TRANSPARENT = ("jax.jit", "jax.checkpoint", "jax.remat", "jax.named_call", "jax.named_scope")
_ALSO_TRANSPARENT = ("filter_jit", "filter_checkpoint")


def spell_out(tree: ast.stmt, static: Static) -> None:
    drop_statements(tree, lambda node: _only_prints(node, static))
    _Idioms(static).visit(tree)


def _only_prints(node: ast.stmt, static: Static) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and is_one_of(static(call.func), "jax.debug.print")


def _is_transparent(value: Any) -> bool:
    """Whether a transformation leaves what a function computes as it is."""
    from_equinox = str(getattr(value, "__module__", "")).startswith("equinox")
    named = from_equinox and getattr(value, "__name__", "") in _ALSO_TRANSPARENT
    return named or is_one_of(value, *_TRANSPARENT)


def _is_initializer(value: Any) -> bool:
    home = str(getattr(value, "__module__", ""))
    return home.endswith("nn.initializers") and getattr(value, "__name__", "") in (
        "init", "zeros", "ones",
    )  # fmt: skip


class _Idioms(ast.NodeTransformer):
    def __init__(self, static: Static) -> None:
        self.static = static

    def transformation(self, node: ast.expr) -> Any:
        """The `f` of a decorator that is `f`, `f(...)` or `partial(f, ...)`."""
        if not isinstance(node, ast.Call):
            return self.static(node)
        callee = self.static(node.func)
        return self.static(node.args[0]) if callee is functools.partial else callee

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        kept = (d for d in node.decorator_list if not _is_transparent(self.transformation(d)))
        node.decorator_list = [*kept]
        return self.generic_visit(node)

    def visit_With(self, node: ast.With) -> Any:
        scoped = all(_is_transparent(self.transformation(i.context_expr)) for i in node.items)
        self.generic_visit(node)
        return node.body if scoped else node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        value = self.static(node) if isinstance(node.ctx, ast.Load) else None
        if value is not None and is_one_of(value, "nn.initializers.zeros", "nn.initializers.ones"):
            return placed(ast.Constant(value.__name__), node)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node.value:
            case ast.Call(callee, [dtype], []) if self.static(callee) in (jnp.finfo, jnp.iinfo):
                seen = info(dtype).observed or [self.static(dtype)]
                if len(names := {*map(dtype_name, seen)}) == 1 and None not in names:
                    limits = self.static(callee)(names.pop())
                    kind = float if self.static(callee) is jnp.finfo else int
                    return placed(ast.Constant(kind(getattr(limits, node.attr))), node)
        return self.visit_Name(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self.static(node.func)
        draws = any(map(_is_initializer, [callee, *info(node.func).observed]))
        self.generic_visit(node)
        if _is_transparent(callee) and node.args:
            return node.args[0]
        if draws:
            return _as_method(node, node.func, "initializer.call", _without_key(node))
        if str(getattr(callee, "__module__", "")).startswith("jax._src.random") and (
            not is_one_of(callee, "random.key", "random.PRNGKey", "random.split", "random.fold_in")
        ):
            node.args = _without_key(node)
        match node.func:
            case ast.Attribute(ast.Subscript(ast.Attribute(array, "at"), position), "get"):
                return inherit(ast.Subscript(array, position, ast.Load()), node)
            case ast.Attribute(ast.Subscript(ast.Attribute(array, "at"), position), name):
                return _as_method(node, array, f"at.{name}", [position, *node.args])
        return node


def _without_key(call: ast.Call) -> list[ast.expr]:
    """The positional arguments, with `None` for the key that comes first."""
    named = any(keyword.arg == "key" for keyword in call.keywords)
    call.keywords = [keyword for keyword in call.keywords if keyword.arg != "key"]
    return [ast.Constant(None), *call.args[0 if named else 1 :]]


def _as_method(call: ast.Call, receiver: ast.expr, name: str, args: list[ast.expr]) -> ast.Call:
    """A call of a method by a name that no user's code can have."""
    details = info(receiver)
    details.observed = [seen for seen in details.observed if isinstance(seen, TensorType)]
    call.func, call.args = placed(ast.Attribute(receiver, name, ast.Load()), call), args
    return call
