"""Cuts each helper down to the options that the program uses, as a person would have written it."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any

from tensorlift.pivot.code import fingerprint
from tensorlift.pivot.nodes import Imported
from tensorlift.pivot.signatures import (
    defaults,
    is_base_call,
    match_arguments,
    own_method,
    positional,
    remove_parameter,
)
from tensorlift.pivot.statements import bound_names, read_names
from tensorlift.printing.folding import fold, replace_reads
from tensorlift.printing.helpers import include_helpers

Helper = ast.FunctionDef | ast.ClassDef

_DATA = ("path", "root")
"""The parameters whose strings are the user's data, and no options."""


def include_specialised_helpers(tree: ast.Module) -> None:
    """`include_helpers`, without the parameters that have one value wherever they are used.

    Those are names, and options that are flags, `None` or zero. A parameter of a layer's call
    counts only if it is keyword-only, as its calls cannot be told from those of other layers.
    """
    helpers = [node for node in include_helpers(tree) if isinstance(node, Helper)]
    before = None
    while (now := fingerprint(helpers)) != before:
        before = now
        for helper in reversed(helpers):  # The users of a helper stand after it.
            if helper in tree.body:
                _specialise(helper, tree, helpers)
    for node in (node for helper in helpers for node in ast.walk(helper)):
        if isinstance(node, ast.Call):
            _drop_default_flags(node)


def constructor(helper: Helper) -> ast.FunctionDef | None:
    """The function that a call of the helper's name runs, unless it is inherited."""
    return helper if isinstance(helper, ast.FunctionDef) else own_method(helper, "__init__")


def cut_down(helper: Helper, constants: Mapping[str, Any], idle: Collection[str]) -> bool:
    """Specialises `helper` as far as any program could, for comparing it with another.

    `constants` are arguments of its constructor, and `idle` the keywords that no call passes.
    Tells whether that is possible.
    """
    methods = [node for node in helper.body if isinstance(node, ast.FunctionDef)]
    main = constructor(helper)
    given = [(main, name, value) for name, value in constants.items() if main]
    given += [
        (method, name, getattr(default, "value", None))
        for method in (methods if isinstance(helper, ast.ClassDef) else ())
        for name, default in defaults(method).items()
        if name in idle and method is not main
    ]
    before = None
    while (now := fingerprint(helper)) != before:  # One constant may make room for another.
        before = now
        for function, name, value in [*given]:
            if _substitute(function, name, value):
                remove_parameter(function, name)
                given.remove((function, name, value))
        if isinstance(helper, ast.FunctionDef):
            fold(helper)
        else:
            _fold_class(helper, [])
    for call in (node for node in ast.walk(helper) if isinstance(node, ast.Call)):
        _drop_default_flags(call)
        call.keywords = [k for k in call.keywords if getattr(k.value, "value", 0) is not None]
    return not given


def _drop_default_flags(call: ast.Call) -> None:
    """An option that became a constant may be what a layer of the framework does anyway."""
    match call.func:
        case ast.Attribute(Imported(module=module, member=member), name):
            owner = sys.modules.get(module)
            kind = getattr(getattr(owner, member, None) if member else owner, name, None)
            if inspect.isclass(kind) and inspect.isfunction(kind.__init__):
                usual = inspect.signature(kind.__init__).parameters
                call.keywords = [
                    entry
                    for entry in call.keywords
                    if not (isinstance(entry.value, ast.Constant) and entry.arg in usual)
                    or entry.value.value is not usual[str(entry.arg)].default
                ]


def _specialise(helper: Helper, tree: ast.Module, helpers: list[Helper]) -> None:
    nodes = [*ast.walk(tree)]
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == helper.name]
    if not uses:
        tree.body.remove(helper)
        return
    every_call = [node for node in nodes if isinstance(node, ast.Call)]
    calls = [call for call in every_call if call.func in uses]
    function = constructor(helper)
    if function and len(calls) == len(uses):
        for name, value in _constant_arguments(function, calls).items():
            if _substitute(function, name, value):
                drop_argument(function, name, calls)
                _forget(helper, name)
    if isinstance(helper, ast.FunctionDef):
        fold(helper)
        return
    ours = [node for one in helpers for node in ast.walk(one)]
    _drop_idle_keywords(helper, every_call, ours)
    _fold_class(helper, ours)


def _fold_class(helper: ast.ClassDef, ours: list[ast.AST]) -> None:
    if function := constructor(helper):
        _inline_attributes(helper, function, ours)
    named = {node.attr for node in ast.walk(helper) if isinstance(node, ast.Attribute)}
    for method in [node for node in helper.body if isinstance(node, ast.FunctionDef)]:
        fold(method)
        private = method.name.startswith("_") and not method.name.endswith("__")
        if (private and method.name not in named) or _only_passes_on(method):
            helper.body.remove(method)


def _constant_arguments(function: ast.FunctionDef, calls: list[ast.Call]) -> dict[str, Any]:
    starred = any(isinstance(arg, ast.Starred) for call in calls for arg in call.args)
    if starred or any(entry.arg is None for call in calls for entry in call.keywords):
        return {}
    given = [defaults(function) | match_arguments(function, c.args, c.keywords) for c in calls]
    return {
        name: value.value
        for name, value in given[0].items()
        if isinstance(value, ast.Constant)
        and name not in _DATA
        and (isinstance(value.value, str) or (name in defaults(function) and _is_flag(value.value)))
        and all(fingerprint(other.get(name)) == fingerprint(value) for other in given)
    }


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool) or not value


def _substitute(function: ast.FunctionDef, name: str, value: Any) -> bool:
    """Puts a constant in the place of a parameter, unless a branch or a loop assigns to that."""
    first = next((node for node in function.body if name in bound_names(node)), None)
    if first is not None and not isinstance(first, ast.Assign):
        return False
    for node in function.body[: function.body.index(first) + 1 if first else None]:
        replace_reads(node, name, value)
    _PossibleArms().visit(function)
    return True


class _PossibleArms(ast.NodeTransformer):
    """An arm that indexes an argument which is always `None` cannot be the one that is taken."""

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        for arm, other in ((node.body, node.orelse), (node.orelse, node.body)):
            match arm:
                case ast.Subscript(ast.Constant(None)):
                    return other
        return node


def drop_argument(function: ast.FunctionDef, name: str, calls: list[ast.Call]) -> None:
    order = [parameter.arg for parameter in positional(function)]
    for call in calls:
        call.keywords = [entry for entry in call.keywords if entry.arg != name]
        call.args = [
            arg for arg, own in zip(call.args, order + [""] * len(call.args)) if own != name
        ]
    remove_parameter(function, name)


def _forget(helper: Helper, name: str) -> None:
    """Takes the later sentences about a parameter out of the docstring."""
    match helper.body[0]:
        case ast.Expr(ast.Constant(str(text)) as docstring):
            first, *others = re.split(r"(?<=\.)(?=\s+\S)", text.rstrip())
            text = "".join([first, *(part for part in others if f"`{name}`" not in part)])
            docstring.value = f"{text}\n    " if "\n" in text else text


def _drop_idle_keywords(layer: ast.ClassDef, calls: list[ast.Call], ours: list[ast.AST]) -> None:
    for method in filter(
        None, (own_method(layer, name) for name in ("forward", "call", "__call__"))
    ):
        for parameter in [*method.args.kwonlyargs]:
            name, default = parameter.arg, defaults(method)[parameter.arg]
            # What helpers only hand on to each other has to come from elsewhere first.
            relays = {
                node
                for other in ours
                if isinstance(other, ast.FunctionDef)
                and any(entry.arg == name for entry in other.args.kwonlyargs)
                for node in ast.walk(other)
                if other is method or getattr(getattr(node, "value", None), "id", None) == name
            }
            passing = [
                (call, entry)
                for call in calls
                for entry in call.keywords
                if entry.arg == name and entry not in relays
            ]
            idle = all(
                c in ours and fingerprint(k.value) == fingerprint(default) for c, k in passing
            )
            if (
                idle
                and isinstance(default, ast.Constant)
                and _substitute(method, name, default.value)
            ):
                remove_parameter(method, name)
                _forget(layer, name)
                _drop_keyword(name, default, [call for call in calls if call in ours])


def _drop_keyword(name: str, default: ast.expr, calls: list[ast.Call]) -> None:
    idle = fingerprint(default), fingerprint(ast.Name(name))
    for call in calls:
        call.keywords = [
            k for k in call.keywords if k.arg != name or fingerprint(k.value) not in idle
        ]


def _inline_attributes(
    layer: ast.ClassDef, constructor: ast.FunctionDef, ours: list[ast.AST]
) -> None:
    """Replaces each attribute that holds one constant and that no other helper looks at."""
    inside = [node for node in ast.walk(layer) if isinstance(node, ast.Attribute)]
    own = [node for node in inside if getattr(node.value, "id", None) == "self"]
    foreign = {
        getattr(node, "attr", None) or str(getattr(node, "value", ""))
        for node in ours
        if isinstance(node, ast.Constant)
        or (isinstance(node, ast.Attribute) and not _is_self_or_module(node.value))
    }
    stores = [node.attr for node in own if isinstance(node.ctx, ast.Store)]
    constants: dict[str, Any] = {}
    for statement in [node for node in constructor.body if isinstance(node, ast.Assign)]:
        targets, values = (
            getattr(side, "elts", [side]) for side in (statement.targets[0], statement.value)
        )
        if len(targets) != len(values):
            continue
        for target, value in [*zip(targets, values)]:
            name = getattr(target, "attr", "")
            if stores.count(name) == 1 and name not in foreign and isinstance(value, ast.Constant):
                constants[name] = value.value
                targets.remove(target)
                values.remove(value)
        if not targets:
            constructor.body.remove(statement)

    class Replace(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> Any:
            if node in own and node.attr in constants:
                return ast.Constant(constants[node.attr])
            return self.generic_visit(node)

    Replace().visit(layer)


def _is_self_or_module(node: ast.expr) -> bool:
    return isinstance(node, Imported) or getattr(node, "id", None) == "self"


def _only_passes_on(method: ast.FunctionDef) -> bool:
    named = {entry.arg for entry in (*positional(method), *method.args.kwonlyargs)}
    only_base = len(method.body) == 1 and is_base_call(method.body[0])
    return only_base and not named and read_names(method) - {"super", "args", "kwargs"} == set()
