"""Brings all code that makes layers as it applies them into one form: a builder function.

`y = block(x, 64)` becomes `y = block(64)(x)`, and `block` declares `x` as its input. After this,
a layer is constructed either in a constructor or in a function that returns a `NewModel`.
"""

from __future__ import annotations

import ast

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.extracting import extract_builder
from tensorlift.passes.builders.simplifying import holds_tensors, simplify_habits
from tensorlift.passes.chains import as_ops
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import NewChain, NewModel, Program
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.signatures import (
    body_start,
    defaults,
    match_arguments,
    positional,
    remove_parameter,
)
from tensorlift.pivot.statements import assign, bound_names, fresh_name


def normalise_builders(program: Program) -> None:
    """Rewrites helper functions that take tensors and make layers, and the calls of them."""
    _mark_applications(References(program))
    while _return_one_model(References(program)):
        pass
    simplify_habits(program)
    while _rewrite_one(References(program)):
        pass
    references = References(program)
    for application in references.applications():
        function = references.function(application)
        if (
            function is not None
            and not is_builder(function)
            and _makes_layer(application.callee, references)
        ) or (
            isinstance(application.callee, NewLayer)
            and application.callee.definition
            in (
                ops.merge,
                ops.concatenate,
            )
        ):
            _apply_in_place(application, references)
        elif any(_takes_list(thing) for thing in references.sources(application.callee)):
            application.args = [
                *getattr(
                    application.args[0], "elts", [ast.Starred(application.args[0], ast.Load())]
                )
            ]


def is_builder(function: ast.AST) -> bool:
    return isinstance(function, ast.FunctionDef) and any(
        isinstance(node, NewModel)
        for statement in function.body
        if not isinstance(statement, ast.FunctionDef)
        for node in ast.walk(statement)
    )


def is_stage(function: ast.FunctionDef) -> bool:
    """Whether a builder was a helper function, whose inputs have no declared shape."""
    inputs = [node for node in ast.walk(function) if is_op(node, ops.model_input)]
    return all(from_node(node.get("shape")) is None for node in inputs)  # type: ignore[attr-defined]


def _takes_list(thing: ast.AST) -> bool:
    return isinstance(thing, NewModel) and isinstance(thing.inputs, ast.List)


def _mark_applications(references: References) -> None:
    """Finds the calls of layers in code that never ran."""
    for node in references.nodes:
        if isinstance(node, ast.Call) and node is not references.program.entry:
            things = references.sources(node.func)
            if any(
                isinstance(t, NewLayer | NewChain | NewModel)
                or references.is_model(references.class_of(t))
                for t in things
            ):
                references.replace(node, inherit(Apply(node.func, node.args, node.keywords), node))


def _return_one_model(references: References) -> bool:
    """Has a functional model returned where it is made. Tells whether there was one to move."""
    for node in references.nodes:
        if isinstance(node, NewModel) and not isinstance(references.parents[node], ast.Return):
            statement = references.statement(node)
            match references.block_of(statement)[-2:]:
                case [ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(result)) as end] if (
                    value is node and name == result
                ):
                    references.block_of(statement).remove(statement)
                    end.value = node
                case _:
                    extract_builder(node, references)
            return True
    return False


def _makes_layer(callee: ast.expr, references: References) -> bool:
    """Whether the expression constructs what is then applied."""
    if isinstance(callee, ast.Name):
        values = references.sources(callee, through_calls=False)
        own = [
            v
            for v in values
            if references.function(v) is references.function(callee) and isinstance(v, ast.expr)
        ]
        return any(not isinstance(v, ast.Name) and _makes_layer(v, references) for v in own)
    if isinstance(callee, ast.IfExp):
        return _makes_layer(callee.body, references) or _makes_layer(callee.orelse, references)
    return isinstance(callee, NewLayer | NewChain) or (
        isinstance(callee, ast.Call) and references.is_callable(callee)
    )


def _apply_in_place(application: Apply, references: References) -> None:
    result = as_ops(application.callee, application.args[0])
    if result is None:
        raise UnsupportedError(
            "a layer with weights is made anew on every call",
            origin=info(application).origin,
            help="make it in the constructor",
        )
    references.replace(application, inherit(result, application))


def _rewrite_one(references: References) -> bool:
    for function in references.nodes:
        if not isinstance(function, ast.FunctionDef) or is_builder(function):
            continue
        own = [node for node in references.applications() if references.function(node) is function]
        constructs = any(
            _makes_layer(node.callee, references)
            and as_ops(clone(node.callee), clone(node.args[0])) is None
            for node in own
        )
        if constructs and not isinstance(references.parents[function], ast.ClassDef):
            _rewrite(function, references)
            return True
    return False


def _rewrite(function: ast.FunctionDef, references: References) -> None:
    calls = references.callers[function]
    if references.function(function) is not None:
        move_to_top(function, calls, references)
    listed = positional(function)
    tensors = [p.arg for p in listed if any(map(holds_tensors, references.uses(p)))] or [
        listed[0].arg
    ]
    for call in calls:
        given = match_arguments(function, call.args, call.keywords)
        fallback = defaults(function)
        if any(name not in given | fallback for name in tensors):
            raise UnsupportedError(
                "a starred argument hides a tensor", origin=info(call).origin, help="spell it out"
            )
        inputs = [given.get(name) or clone(fallback[name]) for name in tensors]
        construction = ast.Call(
            call.func,
            [argument for argument in call.args if argument not in inputs],
            [keyword for keyword in call.keywords if keyword.value not in inputs],
        )
        references.replace(call, inherit(Apply(placed(construction, call), inputs, []), call))
    for result in references.returned(function):
        references.replace(result, NewModel(to_node(tuple(map(variable, tensors))), result))
    start = body_start(function)
    function.body[start:start] = [
        assign(name, ops.model_input(shape=None, dtype=None)) for name in tensors
    ]
    for name in tensors:
        remove_parameter(function, name)


def move_to_top(function: ast.FunctionDef, calls: list[ast.Call], references: References) -> None:
    """Makes a nested function a top-level one, which is passed what it used to capture."""
    inside = set(ast.walk(function))
    captured = dict.fromkeys(
        use.id
        for use in sorted(inside & {*references.nodes}, key=references.position)
        if isinstance(use, ast.Name)
        and any(
            b not in inside and references.function(b) is not None for b in references.binders(use)
        )
    )
    for name in captured:
        function.args.kwonlyargs.append(ast.arg(name))
        function.args.kw_defaults.append(None)
    for call in calls:
        call.keywords += [ast.keyword(name, to_node(variable(name))) for name in captured]
    tree = references.tree
    top = next(node for node in references.ancestors(function) if node in tree.body)
    references.block_of(function).remove(function)
    function.name = fresh_name(
        function.name,
        {node.name for node in tree.body if hasattr(node, "name")}
        | bound_names(ast.Module([n for n in tree.body if isinstance(n, ast.Assign)], [])),
    )
    for use in references.uses(function):
        use.id = function.name
    tree.body.insert(tree.body.index(top), function)
