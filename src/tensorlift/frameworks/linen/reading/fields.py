"""Gives each Linen module a constructor, made of its fields and its `setup`."""

from __future__ import annotations

import ast

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.compact import COMPACT, FIELD
from tensorlift.passes.references import References
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import FORWARD, ModelBase, Program
from tensorlift.pivot.signatures import (
    add_parameter,
    base_constructor,
    body_start,
    is_base_call,
    own_method,
)
from tensorlift.pivot.statements import assign, evaluate, function, parameters

Fields = dict[str, ast.AnnAssign]


def add_constructors(program: Program) -> None:
    references = References(program)
    classes = [node for node in references.nodes if references.is_model(node)]
    lineages = {
        node: [*map(clone, references.lineage(node))]
        for node in classes
        if isinstance(node, ast.ClassDef)
    }
    for definition, (own, *older) in lineages.items():
        fields: Fields = {}
        for member in (*reversed(older), own):
            fields |= {ast.unparse(node.target): node for node in member.body if _is_field(node)}  # type: ignore[attr-defined,misc]
        inherited = [name for base in older for name in _own_fields(base)]
        if any(map(_makes_layers, older)):
            _copy_methods(definition, older)
            inherited = []
        _add_constructor(definition, fields, [*dict.fromkeys(inherited)], _setup([own, *older]))


def _is_field(node: ast.stmt) -> bool:
    names = (getattr(n, "id", getattr(n, "member", getattr(n, "attr", ""))) for n in ast.walk(node))
    return isinstance(node, ast.AnnAssign) and "ClassVar" not in names


def _own_fields(definition: ast.ClassDef) -> list[str]:
    return [ast.unparse(node.target) for node in definition.body if _is_field(node)]  # type: ignore[attr-defined]


def _makes_layers(definition: ast.ClassDef) -> bool:
    forward = own_method(definition, FORWARD)
    return bool(own_method(definition, "setup") or (forward and info(forward).label == COMPACT))


def _copy_methods(definition: ast.ClassDef, older: list[ast.ClassDef]) -> None:
    """The base's constructor would make the base's layers, whichever the heir has overridden."""
    for node in ast.walk(definition):
        name = getattr(getattr(node, "func", None), "attr", "setup")
        if name != "setup" and is_base_call(node, name):
            raise UnsupportedError(
                "a module calls a method of a base class that makes layers",
                origin=info(node).origin,
                help="hold the base module in a field instead",
            )
    for base in older:
        for node in base.body:
            plain = isinstance(node, ast.FunctionDef) and node.name != "setup"
            if isinstance(node, ast.Assign):
                definition.body.insert(body_start(definition), node)
            elif plain and not own_method(definition, node.name):  # type: ignore[attr-defined]
                definition.body.append(node)
    definition.bases = [ModelBase()]


def _setup(lineage: list[ast.ClassDef]) -> list[ast.stmt]:
    """The statements of the nearest `setup`, with those of its base in the place of that call."""
    for position, definition in enumerate(lineage):
        if method := own_method(definition, "setup"):
            rest = lineage[position + 1 :]
            return [
                new
                for old in method.body[body_start(method) :]
                for new in (_setup(rest) if is_base_call(old, "setup") else [old])
            ]
    return []


def _add_constructor(
    definition: ast.ClassDef, fields: Fields, inherited: list[str], setup: list[ast.stmt]
) -> None:
    old = own_method(definition, "setup")
    passed = {name: variable(name) for name in inherited}
    made = function("__init__", parameters(["self"]), [evaluate(base_constructor()(**passed))])
    for name, field in fields.items():
        add_parameter(made, name, _default(field))
        parameter = next(p for p in (*made.args.args, *made.args.kwonlyargs) if p.arg == name)
        vague = getattr(field.annotation, "member", None) == "Any"
        parameter.annotation = None if vague else field.annotation
        if name not in inherited:
            made.body.append(placed(assign(getattr(variable("self"), name), variable(name)), field))
            info(made.body[-1]).label = FIELD
    made.body += setup
    if old is not None:
        made.body[:0] = old.body[: body_start(old)]
        inherit(made, old)
    definition.body = [n for n in definition.body if not _is_field(n) and n is not old]
    methods = (at for at, n in enumerate(definition.body) if isinstance(n, ast.FunctionDef))
    definition.body.insert(next(methods, len(definition.body)), made)


def _default(field: ast.AnnAssign) -> ast.expr | None:
    callee = getattr(field.value, "func", None)
    if getattr(callee, "member", getattr(callee, "attr", None)) != "field":
        return field.value
    given = {entry.arg: entry.value for entry in field.value.keywords}  # type: ignore[union-attr]
    if (factory := given.get("default_factory")) is None:
        return given.get("default")
    return factory.body if isinstance(factory, ast.Lambda) else to_node(ast.Call(factory, [], []))
