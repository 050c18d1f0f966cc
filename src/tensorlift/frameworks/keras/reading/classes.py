"""Rewrites Keras's conventions for classes into the pivot's, before anything is lifted.

`call` becomes the forward method, `training` becomes the model's mode, `build` joins the
constructor, and what only serves Keras's own saving and training goes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import keras

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.rules import drop_statements, plain_base_calls, spread
from tensorlift.pivot.info import info, inherit
from tensorlift.pivot.models import FORWARD, InputShape, NewChain, Training
from tensorlift.pivot.notes import note
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.signatures import (
    body_start,
    constructor_of,
    is_base_call,
    own_method,
    positional,
    remove_parameter,
)
from tensorlift.pivot.statements import read_names

Static = Callable[[ast.expr], Any]
_BOOKKEEPING = ("get_config", "from_config", "compute_output_shape", "get_build_config")
_TRAINING = ("train_step", "test_step", "predict_step", "compile", "metrics", "compute_loss")
_TRAINING_AIDS = tuple(f"keras.src.{part}" for part in ("optimizers", "losses", "metrics"))


def prepare(tree: ast.stmt, static: Static) -> None:
    plain_base_calls(tree)
    if isinstance(tree, ast.FunctionDef | ast.ClassDef):
        for part in (tree, *tree.body):
            if isinstance(part, ast.FunctionDef | ast.ClassDef):
                part.decorator_list = [d for d in part.decorator_list if not _is_own(d, static)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _is_users_layer(static(node.func)):
            _drop_layer_name(node, static(node.func))
    bases = [static(base) for base in getattr(tree, "bases", ())]
    is_layer = any(
        isinstance(base, type) and issubclass(base, keras.layers.Layer) for base in bases
    )
    drop_statements(tree, lambda node: _serves_keras(node, is_layer))
    drop_statements(tree, lambda node: _only_trains(node, tree, static))
    _drop_generators(tree, static)
    _Shapes().visit(tree)
    if is_layer and isinstance(tree, ast.ClassDef):
        _prepare_class(tree, [base for base in bases if not _is_users_layer(base)])
    _read_mode(tree, is_layer)


def _is_own(decorator: ast.expr, static: Static) -> bool:
    value = static(decorator.func if isinstance(decorator, ast.Call) else decorator)
    return getattr(value, "__name__", "") in ("register_keras_serializable", "function")


def _is_users_layer(value: Any) -> bool:
    derived = isinstance(value, type) and issubclass(value, keras.layers.Layer)
    return derived and not value.__module__.startswith("keras.")


def _drop_layer_name(call: ast.Call, kind: type) -> None:
    code = getattr(kind.__init__, "__code__", None)  # type: ignore[misc]
    if code is None or "name" not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        call.keywords = [keyword for keyword in call.keywords if keyword.arg != "name"]


def _serves_keras(node: ast.stmt, is_layer: bool) -> bool:
    match node:
        case ast.FunctionDef(name) if is_layer and name in _BOOKKEEPING:
            return True
        case ast.FunctionDef(name) | ast.Expr(ast.Call(ast.Attribute(_, "compile" as name))) if (
            name in _TRAINING
        ):
            note("untranslated", "training", f"`{name}` belongs to training and is left out")
            return True
        case ast.Expr(ast.Call(ast.Attribute(_, "summary" | "build"))):
            return True
        case ast.Assign([ast.Attribute(ast.Name("self"), "built" | "supports_masking")]):
            return is_layer
    return False


def _only_trains(node: ast.stmt, tree: ast.stmt, static: Static) -> bool:
    """Whether an optimizer, a loss or a metric is made that only what was left out had read."""
    match node:
        case ast.Assign([ast.Name(name) | ast.Attribute(_, name)], ast.Call(callee)):
            home = str(getattr(static(callee), "__module__", ""))
            read = any(
                name in (getattr(use, "id", None), getattr(use, "attr", None))
                and isinstance(getattr(use, "ctx", None), ast.Load)
                for use in ast.walk(tree)
            )
            return home.startswith(_TRAINING_AIDS) and not read
    return False


def _drop_generators(tree: ast.stmt, static: Static) -> None:
    """The target draws from a generator of its own, so one that is only a `seed=` can go."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    seeds = [entry for call in calls for entry in call.keywords if entry.arg == "seed"]

    def is_idle(node: ast.stmt) -> bool:
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self"), name) as target], ast.Call(kind)) if (
                static(kind) is keras.random.SeedGenerator
            ):
                uses = {use for use in ast.walk(tree) if getattr(use, "attr", None) == name}
                if uses - {target} <= {entry.value for entry in seeds}:
                    for call in calls:
                        call.keywords = [k for k in call.keywords if k.value not in uses]
                    return True
        return False

    drop_statements(tree, is_idle)


class _Shapes(ast.NodeTransformer):
    """TensorFlow's shapes have members that a tuple lacks."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(shape, "as_list"), []):
                return inherit(ast.Call(ast.Name("list", ast.Load()), [shape], []), node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Attribute(ast.Attribute(_, "shape") as shape, "rank" | "ndims"):
                return inherit(ast.Call(ast.Name("len", ast.Load()), [shape], []), node)
        return node


def _prepare_class(tree: ast.ClassDef, library_bases: list[Any]) -> None:
    constructor, build, call = (own_method(tree, name) for name in ("__init__", "build", "call"))
    if call is not None:
        call.name = FORWARD
    for node in ast.walk(tree):
        if is_base_call(node, "call") and isinstance(node, ast.Call):
            node.func.attr = FORWARD  # type: ignore[attr-defined]
    if constructor is not None and library_bases:
        _plain_constructor(constructor, keras.Sequential in library_bases)
    if build is None:
        return
    constructor = constructor_of(tree)
    tree.body.remove(build)
    shape = positional(build)[0].arg if positional(build) else ""
    # A constructor gets sizes, and no whole shape that it could check.
    body = [
        statement
        for statement in build.body[body_start(build) :]
        if not (isinstance(statement, ast.Assert) and shape in read_names(statement))
    ]
    constructor.body += [_Replace(shape, InputShape).visit(statement) for statement in body]


def _plain_constructor(constructor: ast.FunctionDef, is_chain: bool) -> None:
    for node in ast.walk(constructor):
        if not isinstance(node, ast.Expr) or not is_base_call(node):
            continue
        assert isinstance(node.value, ast.Call)
        given = {keyword.arg: keyword.value for keyword in node.value.keywords}
        layers = [*node.value.args, given.pop("layers", None)][0]
        if not given.keys() <= {None, "name"} or (layers is not None and not is_chain):
            raise UnsupportedError(
                "these arguments of the base class have no translation",
                origin=info(node).origin,
                help="pass only `name`; build a functional model in a function of its own",
            )
        node.value.keywords = []
        if is_chain:
            node.value = inherit(
                NewChain([] if layers is None else spread(layers), "base"), node.value
            )
    extra = constructor.args.kwarg
    if extra is not None and extra.arg not in read_names(constructor):
        constructor.args.kwarg = None


def _read_mode(tree: ast.stmt, is_layer: bool) -> None:
    """Within a model, `training` is passed from method to method. It always means the mode."""
    for method in tree.body if is_layer and isinstance(tree, ast.ClassDef) else ():
        if isinstance(method, ast.FunctionDef) and any(
            p.arg == "training" for p in all_parameters(method)
        ):
            remove_parameter(method, "training")
            _Replace("training", Training).visit(method)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            on_self = "self" in read_names(node.func) or (
                isinstance(node.func, ast.Name)
                and info(node.func).observed
                and isinstance(info(node.func).observed[0], keras.layers.Layer)
            )
            node.keywords = [
                k
                for k in node.keywords
                if not (
                    k.arg == "training"
                    and isinstance(k.value, Training)
                    and (on_self or not info(node.func).observed)
                )
            ]
            if on_self and len(node.args) > 1 and isinstance(node.args[-1], Training):
                node.args.pop()


class _Replace(ast.NodeTransformer):
    def __init__(self, name: str, kind: Callable[[], ast.expr]) -> None:
        self.name = name
        self.kind = kind

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id != self.name:
            return node
        if isinstance(node.ctx, ast.Store):
            raise UnsupportedError(
                f"`{node.id}` is given another value",
                origin=info(node).origin,
                help="use a new variable",
            )
        return inherit(self.kind(), node)
