"""The weights that a script's models start from."""

from __future__ import annotations

import ast

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, to_node
from tensorlift.pivot.info import clone, info
from tensorlift.pivot.nodes import Apply
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.statements import evaluate
from tensorlift.scripting.script import Script, splice
from tensorlift.scripting.tidying import loaded
from tensorlift.scripting.updates import all_ops

_LOADERS = {
    "from_pretrained",
    "load_weights",
    "load_state_dict",
    "load_model",
    "set_weights",
    "hub",
}


def mark_stored_weights(script: Script) -> None:
    """A translation is built afresh, and the verdict, which copies weights in, would not tell."""
    for entry in script.entries:
        scopes, code = script.scopes(), [*entry.statements, *script.builders.values()]
        if not any(map(_loads, code)):
            continue
        for call in (node for node in ast.walk(script.top) if isinstance(node, ast.Call)):
            if any(seen is entry.maker for seen in info(call.func).observed):
                statement = scopes.statement(call)
                error = UnsupportedError(
                    "this model starts from stored weights, which are not a part of its code; "
                    "convert them with `tensorlift migrate`, and load them here",
                    help="convert them",
                )
                splice(statement, [statement, script.marked(statement, error)], scopes)


def _loads(code: ast.AST) -> bool:
    names = {getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(code)}
    keywords = (node for node in ast.walk(code) if isinstance(node, ast.keyword))
    asked = [from_node(x.value) for x in keywords if x.arg in ("weights", "pretrained")]
    by_default = "applications" in names and not asked
    wanted = any(value is not None and value is not False for value in asked)
    return by_default or wanted or not names.isdisjoint(_LOADERS)


def build_models(script: Script, *, all_lazy: bool) -> None:
    """Has each model make its weights at once, and draw them as the source does."""
    scopes = script.scopes()
    for made in all_ops(script, ops.new_model):
        entry, statement = script.entry_of(made), scopes.statement(made)
        is_stored = isinstance(statement, ast.Assign) and statement.value is made
        if not entry or not is_stored or entry.habits.has_initializers or entry.is_graph:
            with translating(info(made).origin):
                message = "a layer that names no initializer starts as the target's own does"
                note("declared", "initializers", message)
        if not entry or not isinstance(statement, ast.Assign) or not is_stored:
            continue
        model, steps = loaded(statement.targets[0], made), []
        if all_lazy or entry.habits.is_lazy:
            zeros = (ops.full(0, shape=(2, *x.shape[1:]), dtype=x.dtype) for x in entry.inputs)
            first = evaluate(Apply(model, [*map(to_node, zeros)], []))
            info(first).comment_beside = "# This makes the weights."
            modes = [evaluate(ops.set_mode(clone(model), training=flag)) for flag in (False, True)]
            steps = [first] if all_lazy else [modes[0], first, modes[1]]
        if not (entry.habits.has_initializers or entry.is_graph):
            steps.append(
                evaluate(ops.start_like(clone(model), framework=script.dialect.models.name))
            )
        splice(statement, [statement, *steps], scopes)
