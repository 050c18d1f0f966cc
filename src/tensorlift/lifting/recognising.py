"""Knows the helpers of our own output again, so that they go back to the ops that they stand for.

A name proves nothing, as the output is there to be edited. A definition counts as a helper only if
cutting the original down to some options gives the very same code. Any other is lifted as usual.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift.lifting.custom import Rule, RuleT
from tensorlift.lifting.rules import require
from tensorlift.lifting.sources import SourceFile
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.info import clone
from tensorlift.pivot.nodes import Helper, Imported
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.signatures import defaults, match_arguments
from tensorlift.printing.helpers import helpers_in, linked_definitions
from tensorlift.printing.models import LOADER_SUMMARY
from tensorlift.printing.specialising import constructor, cut_down, drop_argument

Definition = ast.FunctionDef | ast.ClassDef


@dataclass
class _Reading:
    template: Definition
    rule: Rule
    choices: Mapping[str, Sequence[Any]]
    call: Rule | None = None


@dataclass
class Recognised:
    rules: list[tuple[Any, Rule, Rule | None]]
    """Each live helper with its rule, and that for its calls."""
    names: set[tuple[str, str]]
    """By file, all the definitions that we wrote, which the next output need not keep."""


class HelperRules:
    """One framework's rules for its own helpers. A rule has its helper's parameters."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}

    def __call__(self, helper: Code, **choices: Sequence[Any]) -> Callable[[RuleT], RuleT]:
        """`choices` lists the values of each parameter that is a name of a mode."""
        node = to_node(helper)
        assert isinstance(node, Helper)

        def register(rule: RuleT) -> RuleT:
            self._readings[node.name] = _Reading(_template(node), rule, choices)
            return rule

        return register

    def calls(self, *names: str) -> Callable[[RuleT], RuleT]:
        """Registers the rule for the calls of these layers, which is given the layer first."""

        def register(rule: RuleT) -> RuleT:
            for name in names:
                self._readings[name].call = rule
            return rule

        return register

    def recognise(self, files: Sequence[SourceFile]) -> Recognised:
        rules, ours = [], set()
        for file in files:
            names = [node.name for node in file.tree.body if isinstance(node, Definition)]
            ours |= {(file.path, node.name) for node in file.tree.body if _is_loader(node)}  # type: ignore[attr-defined]
            known = [name for name in names if _original_name(name) in self._readings]
            matcher = _Matcher(linked_definitions(file.text, file.path) if known else {})
            for name in known:
                reading, live = self._readings[_original_name(name)], file.lookup(name)
                for constants in matcher.guesses(reading, name):
                    if parts := matcher.match(reading.template, name, constants):
                        rules.append((live, _bound(reading.rule, live, constants), reading.call))
                        ours |= {(file.path, part) for part in parts}
                        break
        return Recognised(rules, ours)


def _template(node: Helper) -> Definition:
    found = helpers_in(node.file)[node.name]
    assert isinstance(found, Definition)
    return found


def _original_name(name: str) -> str:
    """A helper is numbered where the user's code has its name already."""
    return re.sub(r"_\d+$", "", name)


def _is_loader(node: ast.stmt) -> bool:
    is_named = isinstance(node, ast.FunctionDef) and node.name == "load_model"
    return is_named and (ast.get_docstring(node) or "").startswith(LOADER_SUMMARY)  # type: ignore[arg-type]


def _bound(rule: Rule, live: Any, constants: Mapping[str, Any]) -> Rule:
    """`rule` for the signature that is left, with the options that were built in."""
    signature = inspect.signature(live)

    def read(*args: Any, **keywords: Any) -> Any:
        given = signature.bind(*args, **keywords)
        given.apply_defaults()
        require("further keywords", sorted(given.arguments.pop("kwargs", {}).keys() - {"name"}), [])
        return rule(**constants, **given.arguments)

    vars(read).update(vars(rule), __signature__=signature)
    return read


def _lacking(template: Definition, found: Definition) -> list[str]:
    """The parameters that have been cut out of `found`."""
    ours, theirs = (
        [entry.arg for entry in all_parameters(function)] if function else []
        for function in map(constructor, (template, found))
    )
    return [name for name in ours if name not in (*theirs, "self", "kwargs")]


def _call_keywords(helper: Definition) -> set[str]:
    methods = (node for node in helper.body if isinstance(node, ast.FunctionDef))
    return {entry.arg for method in methods for entry in method.args.kwonlyargs}


class _Matcher:
    def __init__(self, found: Mapping[str, ast.stmt]) -> None:
        self.found = found

    def guesses(self, reading: _Reading, name: str) -> Iterator[dict[str, Any]]:
        """The values that the missing parameters may have had, the likeliest first."""
        found, function = self.found[name], constructor(reading.template)
        if not isinstance(found, type(reading.template)):
            return
        usual = defaults(function) if function else {}
        words = [node.value for node in ast.walk(found) if isinstance(node, ast.Constant)]

        def values(parameter: str) -> Sequence[Any]:
            if parameter in reading.choices:
                return reading.choices[parameter]
            default = getattr(usual.get(parameter), "value", 0)
            if isinstance(default, bool):
                return default, not default
            if isinstance(default, str):
                return default, *(word for word in words if str(word).isidentifier())
            return (None, 0, 0.0) if default is None else (0.0, 0, None, False, True)

        missing = _lacking(reading.template, found)
        for row in itertools.product(*map(values, missing)):
            yield dict(zip(missing, row))

    def match(self, template: Definition, name: str, constants: Mapping[str, Any]) -> set[str]:
        """The names of the definition and of the helpers under it, if it is `template` cut down."""
        given = self.found.get(name)
        if not isinstance(given, type(template)):
            return set()
        ours, theirs, parts = clone(template), clone(given), {name}
        idle = _call_keywords(ours) - _call_keywords(theirs)
        if not cut_down(ours, constants, idle) or not cut_down(theirs, {}, ()):
            return set()
        used = {_original_name(n.name): n.name for n in ast.walk(theirs) if isinstance(n, Helper)}
        calls = {node.func: node for node in ast.walk(ours) if isinstance(node, ast.Call)}
        inner = []
        for node in [node for node in ast.walk(ours) if isinstance(node, Helper)]:
            if node.name == template.name:
                continue
            child = self.found.get(used.get(node.name, ""))
            if not isinstance(child, Definition):
                return set()
            options = _take_constants(_template(node), child, calls.get(node))
            if options is None:
                return set()
            inner.append((_template(node), child.name, options))
        if _text(ours) != _text(theirs):
            return set()
        below = [self.match(*child) for child in inner]
        return parts.union(*below) if all(below) else set()


def _take_constants(
    template: Definition, found: Definition, call: ast.Call | None
) -> dict[str, Any] | None:
    """Removes from a call the arguments that `found` has built in, and returns their values."""
    missing, function = _lacking(template, found), constructor(clone(template))
    if not missing:
        return {}
    if call is None or function is None:
        return None
    given = defaults(function) | match_arguments(function, call.args, call.keywords)
    if not all(isinstance(given.get(name), ast.Constant) for name in missing):
        return None
    for name in missing:
        drop_argument(function, name, [call])
    return {name: vars(given[name])["value"] for name in missing}


def _text(helper: Definition) -> str:
    """The code alone, without docstrings, numbering or the aliases of imports."""

    class Plain(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

        def visit_Helper(self, node: Helper) -> ast.expr:
            return ast.Name(_original_name(node.name), ast.Load())

        def visit_Imported(self, node: Imported) -> ast.expr:
            return ast.Name(".".join(filter(None, (node.module, node.member))), ast.Load())

    helper.name = _original_name(helper.name)
    return ast.unparse(ast.fix_missing_locations(Plain().visit(helper)))
