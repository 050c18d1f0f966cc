"""`jax.vmap`, and the loops and branches of `jax.lax`."""

from __future__ import annotations

import ast
import functools
import itertools
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting.table import Static, is_one_of, reads
from tensorlift.lifting.rules import drop_statements
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, is_static, to_node
from tensorlift.pivot.evidence import fixed
from tensorlift.pivot.info import TensorType, info, inherit, placed
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.signatures import positional
from tensorlift.pivot.statements import parameters

_levels = itertools.count()


@reads("lax.scan")
def _scan(
    f: Code, init: Any, xs: Any = None, length: Any = None, reverse: Any = False, unroll: Any = 1
) -> Any:
    return ops.scan_steps(f, init, xs, length=length, reverse=fixed(reverse))


@reads("lax.fori_loop")
def _fori_loop(lower: Any, upper: Any, body_fun: Code, init_val: Any, *, unroll: Any = 1) -> Any:
    return ops.count_steps(body_fun, init_val, start=lower, stop=upper)


@reads("lax.while_loop")
def _while_loop(cond_fun: Code, body_fun: Code, init_val: Any) -> Any:
    return ops.repeat_while(body_fun, init_val, cond_fun)


def open_maps(tree: ast.stmt, static: Static) -> None:
    """Rewrites `vmap(f)(x)` around a plain call of `f`, and `cond` as a conditional expression."""
    maps = _Maps(tree, static)
    maps.visit(tree)
    drop_statements(tree, maps.inlined.__contains__)


def _is_map(value: Any) -> bool:
    from_equinox = str(getattr(value, "__module__", "")).startswith("equinox")
    return is_one_of(value, "jax.vmap") or (
        from_equinox and getattr(value, "__name__", "") == "filter_vmap"
    )


def _sliced(value: Any, axis: int) -> Any:
    """A recorded value as one of its examples."""
    if isinstance(value, TensorType):
        shape = [*value.shape]
        del shape[axis]
        return TensorType(tuple(shape), value.dtype)
    if type(value) in (tuple, list):
        return type(value)(_sliced(item, axis) for item in value)
    if type(value) is dict:
        return {name: _sliced(item, axis) for name, item in value.items()}
    return value


def _one_example(node: ast.expr, whole: ast.expr, axis: int | None) -> ast.expr:
    """Tells `node` what it was in the recorded run, from what `whole` was."""
    ours, theirs = info(placed(node, whole)), info(whole)
    seen = [theirs.type, *theirs.observed]
    ours.type, *ours.observed = seen if axis is None else [_sliced(x, axis) for x in seen]
    return node


class _Maps(ast.NodeTransformer):
    def __init__(self, tree: ast.stmt, static: Static) -> None:
        self.scopes, self.static = Scopes(ast.Module([tree], [])), static
        self.inlined: set[ast.stmt] = set()
        self.decorated: dict[ast.AST, list[ast.keyword]] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        local = isinstance(self.scopes.function(node), ast.FunctionDef)
        match node.decorator_list if local else None:
            case [ast.Call(callee, [inner], options)] if self.static(callee) is functools.partial:
                mapped = _is_map(self.static(inner))
            case [ast.Call(inner, [], options)]:
                mapped = _is_map(self.static(inner))
            case [inner]:
                mapped, options = _is_map(self.static(inner)), []
            case _:
                mapped = False
        calls = (getattr(self.scopes.parents[use], "func", None) for use in self.scopes.uses(node))
        if mapped and [*calls] == self.scopes.uses(node):
            self.decorated[node], node.decorator_list = options, []
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = self.static(node.func)
        self.generic_visit(node)
        if is_one_of(callee, "lax.map") and len(node.args) == 2:
            node.keywords = []
            return self.mapped(node, node.args.pop(0), {})
        if is_one_of(callee, "lax.cond") and len(node.args) >= 3:
            return self.either(node)
        if is_one_of(callee, "lax.scan"):
            self.name_arguments(node)
        return self.opened(node)

    def name_arguments(self, scan: ast.Call) -> None:
        """So that an argument of nothing but keys can go without shifting the others."""
        scan.keywords[:0] = map(ast.keyword, ("init", "xs", "length", "reverse"), scan.args[1:])
        del scan.args[1:]
        if scan.args and self.is_partial(scan.args[0]):
            names = ["carry", "row"]
            call = ast.Call(scan.args[0], [ast.Name(name, ast.Load()) for name in names], [])
            scan.args = [ast.Lambda(parameters(names), self.opened(placed(call, scan), True))]

    def is_partial(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and self.static(node.func) is functools.partial

    def opened(self, call: ast.Call, inside: bool = False) -> ast.expr:
        """`call`, with a `vmap` around its callee taken apart, and `inside` one a `partial` too."""
        callee = call.func
        binders = self.scopes.binders(callee) if isinstance(callee, ast.Name) else []
        if len(binders) == 1 and binders[0] in self.decorated and not inside:
            return self.mapped(call, callee, {k.arg: k.value for k in self.decorated[binders[0]]})
        if isinstance(made := self.scopes.only_value(callee), ast.Call):
            wanted = _is_map(self.static(made.func)) or (inside and self.is_partial(made))
            if wanted and self.scopes.means_the_same(made, callee):
                callee = self.scopes.copy(made)
                uses = self.scopes.uses(binders[0])
                uses.remove(call.func) if call.func in uses else None
                self.inlined |= set() if uses else {self.scopes.statement(made)}
        if not isinstance(callee, ast.Call) or not callee.args:
            return call
        if inside and self.is_partial(callee):
            call.func, call.args = callee.args[0], [*callee.args[1:], *call.args]
            call.keywords += callee.keywords
            return self.opened(call, True)
        if not _is_map(self.static(callee.func)):
            return call
        options = dict(zip(("in_axes", "out_axes", "axis_name"), callee.args[1:]))
        return self.mapped(
            call, callee.args[0], options | {k.arg: k.value for k in callee.keywords}
        )

    def mapped(self, call: ast.Call, function: ast.expr, options: dict[Any, ast.expr]) -> ast.expr:
        level, origin = next(_levels), info(call).origin
        into, out = (from_node(options.get(name, to_node(0))) for name in ("in_axes", "out_axes"))
        axes = [*into] if isinstance(into, tuple | list) else [into] * len(call.args)
        if isinstance(out, tuple | list) and is_static(out) and len({*out} - {None}) == 1:
            out = next(axis for axis in out if axis is not None) if None not in out else (0, None)
        plain = all(isinstance(axis, int | None) for axis in axes) and len(axes) == len(call.args)
        if not plain or not (isinstance(out, int | None) or out == (0, None)):
            raise UnsupportedError(
                "these axes of `vmap` have no translation",
                origin=origin,
                help="write one integer or `None` for each argument, and one for the result",
            )

        def example(value: ast.expr, axis: int | None) -> ast.expr:
            if axis is None or isinstance(value, ast.Constant):
                return value
            if isinstance(value, ast.Starred):
                return ast.Starred(example(value.value, axis), ast.Load())
            return _one_example(to_node(ops.example_of(value, axis=axis, level=level)), value, axis)

        keywords = [ast.keyword(k.arg, example(k.value, 0)) for k in call.keywords]
        inner = ast.Call(function, [*map(example, call.args, axes)], keywords)
        axis = 0 if isinstance(out, tuple) else out
        if isinstance(out, tuple):  # What is not mapped there is a state or a key.
            placed(inner, call)
        else:
            _one_example(inner, call, axis)
        result = ops.for_examples(self.opened(inner, True), axis=axis, level=level)
        return inherit(to_node(result), call)

    def either(self, call: ast.Call) -> ast.expr:
        test, *arms = call.args[:3]
        operands = [*call.args[3:], *(entry.value for entry in call.keywords)]

        def taken(arm: ast.expr) -> ast.expr:
            if isinstance(arm, ast.Lambda) and not positional(arm) and not arm.args.vararg:
                return arm.body
            made = ast.Call(arm, [self.scopes.copy(operand) for operand in operands], [])
            return self.opened(_one_example(made, call, None), True)  # type: ignore[arg-type]

        return inherit(ast.IfExp(test, *map(taken, arms)), call)
