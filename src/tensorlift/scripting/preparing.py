"""Rewrites of a script's source that come before lifting, and what the frameworks' own share."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.recording import common_type
from tensorlift.lifting.resolving import Resolver
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import assign, parameters
from tensorlift.scripting.script import Script, shares_value


def calls_in(script: Script) -> Iterator[ast.Call]:
    """In the order of the text, as it is now."""
    scopes = script.scopes()
    found = (node for node in ast.walk(script.top) if isinstance(node, ast.Call))
    return iter(sorted(found, key=scopes.position))


def method_calls(script: Script, *names: str) -> list[tuple[ast.Call, ast.expr]]:
    """Each call of a method with one of these names, and its receiver."""
    found = ((call, call.func) for call in calls_in(script))
    return [(c, f.value) for c, f in found if isinstance(f, ast.Attribute) and f.attr in names]


def callee(node: ast.AST | None, resolver: Resolver) -> Any:
    """What a call calls, as far as that is known."""
    seen = resolver.values(node.func) if isinstance(node, ast.Call) else []
    return seen[-1] if seen else None


def seen_as(node: Any, *values: Any) -> Any:
    """`node` with these values as its evidence."""
    node = to_node(node)
    info(node).observed, info(node).type = [*values], common_type([*values]) if values else None
    return node


def arguments_of(call: ast.Call, function: Any) -> dict[str, ast.expr]:
    """The arguments that are written in `call`, by the names of `function`'s parameters."""
    if any(isinstance(x, ast.Starred) for x in call.args) or not all(k.arg for k in call.keywords):
        raise UnsupportedError("a star hides the arguments of this call", help="spell them out")
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    return dict(zip(names, call.args)) | {str(entry.arg): entry.value for entry in call.keywords}


def written_value(node: ast.expr, scopes: Scopes) -> ast.expr:
    """The expression behind a variable that is assigned once."""
    while (value := scopes.only_value(node)) is not None:
        node = value
    return node


def drop_assignment(use: ast.expr, scopes: Scopes) -> None:
    """Removes the statements that `written_value` has gone through."""
    while (value := scopes.only_value(use)) is not None:
        statement = scopes.statement(value)
        for block in _blocks_with(statement, scopes):
            block.remove(statement)
        use = value


def _blocks_with(statement: ast.stmt, scopes: Scopes) -> list[list[ast.stmt]]:
    fields = (value for _, value in ast.iter_fields(scopes.parents[statement]))
    return [block for block in fields if isinstance(block, list) and statement in block]


def name_gradients(call: ast.Call, script: Script) -> None:
    """Gives the gradients of `call` a statement of their own, where an update takes them inline."""
    scopes = script.scopes()
    statement = scopes.statement(call)
    if isinstance(statement, ast.Expr) and statement.value is not call:
        name = variable(script.new_local("gradients", call))
        scopes.replace(call, placed(to_node(name), call))
        scopes.insert_before(statement, placed(assign(name, call), statement))


def template(
    text: str, place: ast.AST, evidence: Mapping[str, Any] | None = None, /, **values: Any
) -> list[ast.stmt]:
    """The statements of `text`, with `values` for its names, at the line of `place`.

    `evidence` tells what the other names stand for. A value that is a function is given the
    arguments of each call of its name, and returns what replaces the call.
    """

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            if node.id in values:
                filled = clone(to_node(values[node.id]))
                if hasattr(filled, "ctx"):
                    filled.ctx = node.ctx
                return filled
            return seen_as(node, evidence[node.id]) if evidence and node.id in evidence else node

        def visit_Call(self, node: ast.Call) -> Any:
            rule = values.get(getattr(node.func, "id", ""))
            if not inspect.isfunction(rule):
                return self.generic_visit(node)
            return to_node(rule(*map(self.visit, node.args)))

    tree = ast.parse(textwrap.dedent(text))
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt | ast.expr):
            placed(node, place)
    statements: list[ast.stmt] = Fill().visit(tree).body
    for node in (part for statement in statements for part in ast.walk(statement)):
        if isinstance(node, ast.stmt | ast.expr) and info(node).origin is None:
            placed(node, place)
    return statements


def hold_losses(script: Script) -> None:
    """Makes a function of each loss object, whose rule then knows the tensors that it is given."""
    scopes, resolver, calls = script.scopes(), script.resolver(), [*calls_in(script)]
    for made in calls:
        kind = callee(made, resolver)
        if not script.dialect.is_loss_class(kind):
            continue
        with script.marking(made, scopes):
            uses = [call for call in calls if shares_value(call.func, made) and len(call.args) > 1]
            names = [*inspect.signature(script.dialect.functions.get(kind) or kind).parameters][:2]
            names = [{"input": "outputs", "target": "targets"}.get(name, name) for name in names]
            tensors = [
                seen_as(
                    ast.Name(name, ast.Load()),
                    *(x for use in uses for x in info(use.args[at]).observed),
                )
                for at, name in enumerate(names)
            ]
            options = [ast.keyword(*pair) for pair in arguments_of(made, kind).items()]
            call = placed(ast.Call(made.func, [placed(x, made) for x in tensors], options), made)
            seen_as(call, *(x for use in uses for x in info(use).observed))
            if getattr(scopes.parents[made], "func", None) is made:
                call.args = scopes.parents[made].args  # type: ignore[attr-defined]
                scopes.replace(scopes.parents[made], call)
                continue
            function = inherit(ast.Lambda(parameters(names), call), made)
            is_constant = not any(
                scopes.binders(x) for x in ast.walk(made) if isinstance(x, ast.Name)
            )
            if is_constant and not isinstance(scopes.parents[made], ast.Assign):
                # A new function for each call would have the step compiled again.
                name = variable(script.new_name("compute_loss"))
                script.define(placed(assign(name, function), made), made, scopes)
                function = inherit(to_node(name), made)  # type: ignore[assignment]
            scopes.replace(made, function)


def drop_decorators(script: Script) -> None:
    """The target compiles the same functions, if it can, in its own way."""
    resolver = script.resolver()
    for node in ast.walk(script.top):
        for decorator in [*getattr(node, "decorator_list", ())]:
            named = (resolver.static(part) for part in ast.walk(decorator))
            if any(value is known for value in named for known in script.dialect.decorators):
                node.decorator_list.remove(decorator)  # type: ignore[attr-defined]
                script.compiled.add(node)
