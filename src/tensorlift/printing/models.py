"""Lowers the layers of a model, and adds the function that loads it."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot.code import Code, NeedsValue, fingerprint, member, to_node, variable
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import pinning, run_rule
from tensorlift.pivot.guards import guards
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.models import NewChain, Program
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.notes import translating
from tensorlift.pivot.ops.layers import TUNABLE
from tensorlift.pivot.scopes import Comprehension, Scopes
from tensorlift.pivot.statements import (
    assign,
    bound_names,
    evaluate,
    fresh_name,
    function,
    parameters,
    read_names,
)
from tensorlift.printing.lowering import Lowering, Rules, unshared

LOADER_SUMMARY = "The model with its weights. `init` overrides the arguments it was migrated with."
_LOOPS = ast.For | ast.While | Comprehension


class ModelLowering(Lowering):
    """Lowers ops and layers. A layer's rule takes its attributes and returns one layer or a list.

    An op that has no layer rule is written as `function_layer` around its op rule.
    """

    def __init__(
        self, rules: Rules, layer_rules: Rules, function_layer: Callable[[Code], Any]
    ) -> None:
        super().__init__(rules)
        self.layer_rules = layer_rules
        self.function_layer = function_layer

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        with translating(info(node).origin):
            try:
                with pinning() as pins:
                    lowered = super().visit(node)
                return [*guards(pins, node), lowered]
            except NeedsValue as need:
                raise UnsupportedError(
                    f"{self.rules.target} needs a constant here",
                    origin=info(need.node).origin,
                    help="write a literal, or hold it in a variable outside the comprehension",
                ) from None

    def visit_Module(self, node: ast.Module) -> Any:
        self.generic_visit(node)
        _bind_early(Scopes(node))
        return node

    def invoke(self, rule: Any, operands: list[Code], attributes: dict[str, Any]) -> Any:
        return run_rule(rule, operands, attributes)

    def spell(self, node: Op) -> Any:
        """An op that the target knows only as a layer is that layer, made on the spot."""
        try:
            return super().spell(node)
        except UnsupportedError:
            rule = self.layer_rules.table.get(node.definition)
            made = NotImplemented if rule is None else run_rule(rule, [], attributes_of(node))
            if made is NotImplemented or len(node.operands) != 1:
                raise
        layers = made if isinstance(made, list) else [made]
        return functools.reduce(lambda x, layer: layer(x), layers, node.operands[0])

    def visit_NewLayer(self, node: NewLayer) -> Any:
        def finish(made: Any) -> Any:
            if made is NotImplemented:
                return made
            items = [to_node(item) for item in (made if isinstance(made, list) else [made])]
            for item in items:
                info(item).origin = info(node).origin
                if node.definition.weights:
                    info(item).site = info(node).site
            return Code(NewChain(items, "series") if len(items) != 1 else items[0])

        with translating(info(node).origin):
            rule = self.layer_rules.table.get(node.definition)
            made = (
                NotImplemented if rule is None else run_rule(rule, [], attributes_of(node), finish)
            )
            if made is NotImplemented and node.definition.weights:
                raise UnsupportedError(
                    f"this `{node.definition.name}` has no translation to {self.rules.target}",
                    help="see docs/support.md for the arguments that are supported",
                )
            if made is NotImplemented:
                applied = Op(node.definition, [to_node(variable("x"))], node.attributes)
                made = self.function_layer(Code(ast.Lambda(parameters(["x"]), applied)))
            return inherit(self.visit(unshared(to_node(made))), node)


def tune_layers(layer_rules: Rules, tuned: Callable[..., Any]) -> None:
    """Sends each layer that may have a `tuning` through `tuned(definition, rule, **attributes)`."""
    for definition in TUNABLE:
        wrapped = functools.partial(tuned, definition, layer_rules.table[definition])
        # `run_rule` finds an argument by its name, which `**attributes` would hide.
        names = [*definition.attribute_names, "tuning"]
        only = inspect.Parameter.KEYWORD_ONLY
        listed = [inspect.Parameter(name, only, default=()) for name in names]
        rest = inspect.Parameter("others", inspect.Parameter.VAR_KEYWORD)
        vars(wrapped)["__signature__"] = inspect.Signature([*listed, rest])
        layer_rules(definition)(wrapped)


def _bind_early(scopes: Scopes) -> None:
    """A layer keeps the values that it was made with, so the lambda in its place has to as well."""
    stores = [n for n in scopes.parents if isinstance(getattr(n, "ctx", None), ast.Store)]
    for made in [node for node in scopes.parents if isinstance(node, ast.Lambda)]:
        holder = scopes.function(made)
        if hasattr(made, "lineno") or holder is None:  # The user's own means what it says.
            continue
        own = [store for store in stores if scopes.function(store) is holder]
        changing = {
            fingerprint(store)
            for store in own
            if scopes.position(store) > scopes.position(made)
            or any(isinstance(outer, _LOOPS) for outer in scopes.ancestors(store))
        }
        names: dict[Any, str] = {}
        for use in [*ast.walk(made.body)]:
            key = fingerprint(use)
            if key in changing and getattr(use, "id", None) not in bound_names(made) - {
                *names.values()
            }:
                if key not in names:
                    taken = read_names(made) | bound_names(made)
                    names[key] = getattr(use, "id", None) or fresh_name(
                        getattr(use, "attr", "value"), taken
                    )
                    made.args.args.append(ast.arg(names[key]))
                    made.args.defaults.append(clone(use))  # type: ignore[arg-type]
                scopes.replace(use, ast.Name(names[key], ast.Load()))


def add_load_model(
    program: Program,
    weights_file: str,
    steps: Callable[[Code, Code], list[ast.stmt]],
    options: dict[str, Any] | None = None,
    remark: str = "",
) -> None:
    """Replaces the entry's call by `load_model`. `steps` loads a path into the model."""
    entry, init = program.entry, variable("init")
    given = {keyword.arg: Code(keyword.value) for keyword in entry.keywords}
    merged = to_node(given)
    assert isinstance(merged, ast.Dict)
    merged.keys.append(None)
    merged.values.append(to_node(init))
    construction = ast.Call(entry.func, [], [ast.keyword(None, merged if given else to_node(init))])
    beside = member("pathlib", "Path")(variable("__file__")).with_name(weights_file)
    path = Code(ast.BoolOp(ast.Or(), [to_node(variable("weights")), to_node(beside)]))
    arguments = parameters([], {"weights": None})
    for name, default in (options or {}).items():
        arguments.kwonlyargs.append(ast.arg(name))
        arguments.kw_defaults.append(to_node(default))
    arguments.kwarg = ast.arg("init")
    body = [
        evaluate(f"{LOADER_SUMMARY}\n\n    {remark}\n    " if remark else LOADER_SUMMARY),
        assign("model", construction),
        *steps(variable("model"), path),
    ]
    program.is_lazy = "example" in (options or {})
    program.tree.body[-1] = function("load_model", arguments, body)
