"""Rewrites Equinox's conventions for classes into the pivot's, before anything is lifted.

Fields become plain attributes, `__call__` the forward method, and the arrays that a constructor
stores become variables. Keys and the `State` of batch norms go, as the targets keep both inside.
"""

from __future__ import annotations

import ast
import dataclasses
from typing import Any

import equinox as eqx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting import Static, prepare_arrays
from tensorlift.lifting.rules import drop_statements, plain_base_calls
from tensorlift.pivot.code import fingerprint, to_node, variable
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import TensorType, info, inherit, placed
from tensorlift.pivot.models import FORWARD
from tensorlift.pivot.signatures import base_constructor, body_start, is_base_call, own_method
from tensorlift.pivot.statements import assign, blocks, evaluate, function, parameters

VARIABLE = "<variable>"
"""The method, by a name that no user's can have, which stores arrays as variables."""


def prepare(tree: ast.stmt, static: Static) -> None:
    plain_base_calls(tree)
    bases = [static(base) for base in getattr(tree, "bases", ())]
    if isinstance(tree, ast.ClassDef) and any(_is_module_class(base) for base in bases):
        _prepare_class(tree, bases, static)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "__call__":
            node.attr = FORWARD
    prepare_arrays(tree, static, (eqx.nn.State,))
    _SameArms().visit(tree)


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, eqx.Module)


def _prepare_class(tree: ast.ClassDef, bases: list[Any], static: Static) -> None:
    tree.keywords = []
    drop_statements(tree, lambda node: getattr(node, "name", "") == "__check_init__")
    if (forward := own_method(tree, FORWARD)) is not None and own_method(tree, "__call__"):
        _rename_method(tree, forward, "_forward")
    if (call := own_method(tree, "__call__")) is not None:
        call.name = FORWARD
    inherited = [f for base in bases if _is_module_class(base) for f in dataclasses.fields(base)]
    fields = [_Field(node, static) for node in tree.body if isinstance(node, ast.AnnAssign)]
    constructor = own_method(tree, "__init__")
    takes_fields = constructor is None and any(not field.shared for field in fields)
    if takes_fields and inherited:
        raise UnsupportedError(
            "a constructor that Equinox makes from inherited fields has no translation",
            help="write an `__init__`",
        )
    for field in fields:
        position = tree.body.index(field.node)
        kept = field.default is not None and (field.shared or not takes_fields)
        made = [inherit(assign(field.name, field.default), field.node)] if kept else []
        tree.body[position : position + 1] = made
    if takes_fields:
        constructor = _constructor_from(fields, tree)
    if constructor is not None:
        if not any(map(is_base_call, ast.walk(constructor))):
            constructor.body.insert(body_start(constructor), evaluate(base_constructor()()))
        _store_variables(constructor, {field.name for field in fields if field.static})
    tree.body = tree.body or [ast.Pass()]


def _rename_method(tree: ast.ClassDef, method: ast.FunctionDef, name: str) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("self"), method.name):
                node.attr = name
    method.name = name


class _Field:
    def __init__(self, node: ast.AnnAssign, static: Static) -> None:
        assert isinstance(node.target, ast.Name)
        self.node, self.name, self.default = node, node.target.id, node.value
        self.shared = "ClassVar" in ast.unparse(node.annotation)
        self.static = False
        if isinstance(node.value, ast.Call) and any(
            static(node.value.func) is maker for maker in (eqx.field, dataclasses.field)
        ):
            options = {entry.arg: entry.value for entry in node.value.keywords}
            self.static = getattr(options.get("static"), "value", False) is True
            self.default = options.get("default")
            if "converter" in options or "default_factory" in options:
                raise UnsupportedError(
                    "a field with a `converter` or a `default_factory` has no translation",
                    origin=info(node).origin,
                    help="compute its value in `__init__`",
                )


def _constructor_from(fields: list[_Field], tree: ast.ClassDef) -> ast.FunctionDef:
    """The `__init__` of a dataclass. What the fields held is known from the other methods."""
    own = [field for field in fields if not field.shared]
    uses = (node for node in ast.walk(tree) if getattr(node, "id", None) == "self")
    instances = next((info(use).observed for use in uses if info(use).observed), [])
    body: list[ast.stmt] = []
    for field in own:
        holder, value = (placed(to_node(variable(n)), field.node) for n in ("self", field.name))
        info(holder).observed = instances
        held = (getattr(instance, field.name) for instance in instances)
        info(value).observed = [
            TensorType(x.shape, x.dtype.name) if eqx.is_array(x) else x for x in held
        ]
        body.append(placed(assign(ast.Attribute(holder, field.name), value), field.node))
    if (later := own_method(tree, "__post_init__")) is not None:
        tree.body.remove(later)
        body += later.body[body_start(later) :]
    required = [field.name for field in own if field.default is None]
    optional = {field.name: field.default for field in own if field.default is not None}
    constructor = function("__init__", parameters(["self", *required], optional), body)
    tree.body.insert(body_start(tree), constructor)
    return constructor


def _holds_arrays(value: ast.expr) -> bool:
    """For code that never ran, the rule for `VARIABLE` decides once the value is lifted."""
    if not info(value).observed:
        return not isinstance(value, ast.Constant | ast.Name)
    listed = [seen for seen in info(value).observed if type(seen) in (list, tuple) and seen]
    return is_tensor(value) or any(
        all(isinstance(item, TensorType) for item in seen) for seen in listed
    )


def _store_variables(holder: ast.AST, static_fields: set[str]) -> None:
    for block in blocks(holder):
        for position, node in enumerate(block):
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self") as owner, name)], value) | (
                    ast.AnnAssign(
                        ast.Attribute(ast.Name("self") as owner, name), _, ast.expr() as value
                    )
                ) if name not in static_fields and _holds_arrays(value):
                    method = placed(ast.Attribute(owner, VARIABLE, ast.Load()), node)
                    call = placed(ast.Call(method, [ast.Constant(name), value], []), node)
                    block[position] = inherit(ast.Expr(call), node)
                case _:
                    _store_variables(node, static_fields)


class _SameArms(ast.NodeTransformer):
    """Code often tests for the layers that take a key, and without keys both arms are the same."""

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        self.generic_visit(node)
        if fingerprint(node.body) != fingerprint(node.orelse):
            return node
        arms = [arm if isinstance(arm, list) else [arm] for arm in (node.body, node.orelse)]
        walks = ([part for top in arm for part in ast.walk(top)] for arm in arms)
        for kept, twin in zip(*walks):
            ours, theirs = info(kept), info(twin)
            ours.type = ours.type if ours.type == theirs.type else None
            ours.observed = [*ours.observed, *theirs.observed]
        return node.body

    visit_IfExp = visit_If
