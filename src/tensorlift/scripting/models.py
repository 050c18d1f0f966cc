"""Finds the models of a script, so that they can be translated like any other."""

from __future__ import annotations

import ast
import inspect
import linecache
import textwrap
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from tensorlift.drafts import ModelDraft
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks import installed
from tensorlift.lifting.recording import summarise
from tensorlift.pivot.code import from_node, is_static, to_node, variable
from tensorlift.pivot.info import TensorType, clone, info, inherit
from tensorlift.pivot.parsing import attach_comments, parse, read_comments
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import assign, bound_names, read_names
from tensorlift.printing.helpers import imports_of
from tensorlift.scripting.running import Watcher
from tensorlift.scripting.script import Entry, Script, splice

EXTRACT = " (as "
"""Follows the script's path in that of a builder which is cut out. Its lines keep their numbers."""


def find_models(script: Script, watcher: Watcher) -> dict[Entry, list[np.ndarray]]:
    """Fills in the script's entries, and returns an example for each."""
    dialect, scopes, runner = (
        script.dialect,
        script.scopes(),
        installed.model_runner(watcher.framework),
    )
    calls = [
        node
        for node in ast.walk(script.top)
        if isinstance(node, ast.Call) and not _inside_layer(node, scopes, script)
    ]
    called = [seen for call in calls for seen in info(call.func).observed]
    models = {
        id(model): model
        for model in (*watcher.models, *called)
        if dialect.models.is_layer(model) and learns(model, watcher.framework)
    }
    parts = {id(part) for model in models.values() for part in [*runner.layers(model).values()][1:]}
    made = [seen for call in calls for seen in info(call).observed if dialect.models.is_layer(seen)]
    holders = {id(x): x for x in made if any(id(p) in models for p in runner.layers(x).values())}
    parts |= {
        id(part) for model in holders.values() for part in [*runner.layers(model).values()][1:]
    }
    examples = {}
    for model in [model for key, model in holders.items() if key not in parts]:
        sites = [call for call in calls if any(seen is model for seen in info(call).observed)]
        site = _construction(sites, scopes, script)
        with script.marking(site, scopes):
            entry = _entry(site, model, scopes, script)
            entry = next((old for old in script.entries if old.maker is entry.maker), entry)
            if entry not in script.entries:
                examples[entry] = _example(model, calls, watcher, script)
                entry.output = _types(runner.call(model, examples[entry]))
                entry.has_penalty = bool(installed.model_probes(watcher.framework).penalty(model))
                script.entries.append(entry)
            script.roots |= dict.fromkeys(map(id, runner.layers(model).values()), entry)
    return examples


def learns(model: Any, framework: str) -> bool:
    """A loss or a rescaling may be a layer too, and is no model."""
    if not installed.model_runner(framework).is_built(model):
        return True
    return any(x.is_learnt for x in installed.model_probes(framework).describe(model).values())


def _types(output: Any) -> Any:
    if isinstance(output, np.ndarray):
        return TensorType(output.shape, output.dtype.name)
    if isinstance(output, Mapping):
        return {key: _types(item) for key, item in output.items()}
    if isinstance(output, list | tuple):
        return getattr(output, "_make", tuple)([*map(_types, output)])
    return output


def _inside_layer(node: ast.AST, scopes: Scopes, script: Script) -> bool:
    classes = (outer for outer in scopes.ancestors(node) if isinstance(outer, ast.ClassDef))
    return any(script.dialect.models.is_layer_class(script.file.lookup(c.name)) for c in classes)


def _construction(sites: list[ast.Call], scopes: Scopes, script: Script) -> ast.Call:
    """Of the calls that gave a model, that of its class, or else of a function that only builds."""
    models = script.dialect.models
    by_class = [call for call in sites if any(map(models.is_layer_class, info(call.func).observed))]
    site = (by_class or sites)[0]
    if not any(map(script.is_library, info(site.func).observed)):
        return site
    function = scopes.function(site)
    callers = [
        call for call in sites if getattr(call.func, "id", 0) == getattr(function, "name", 1)
    ]
    trains = function is not None and any(
        getattr(node, "attr", "") in ("fit", "backward", "gradient", "step", "update")
        for node in ast.walk(function)
    )
    return callers[0] if callers and not trains else site


def _seen(node: ast.expr) -> Any:
    if is_static(value := from_node(node)):
        return value
    if not info(node).observed or isinstance(info(node).observed[-1], TensorType):
        raise UnsupportedError("a model is built from a tensor", help="pass it a NumPy array")
    return info(node).observed[-1]


def _entry(site: ast.Call, model: Any, scopes: Scopes, script: Script) -> Entry:
    maker = info(site.func).observed[-1]
    if script.is_library(maker):
        return _extracted(site, model, scopes, script)
    args = [
        x
        for arg in site.args
        for x in (_seen(arg.value) if isinstance(arg, ast.Starred) else [_seen(arg)])
    ]
    keywords: dict[str, Any] = {}
    for entry in site.keywords:
        keywords |= {entry.arg: _seen(entry.value)} if entry.arg else _seen(entry.value)
    function = maker.__init__ if inspect.isclass(maker) else maker
    signature = inspect.signature(function)
    names = [*signature.parameters][isinstance(maker, type) :]
    return Entry(maker, dict(zip(names, args)) | keywords, model)


def _extracted(site: ast.Call, model: Any, scopes: Scopes, script: Script) -> Entry:
    """Makes a function of the statements that build a model out of the framework's own layers."""
    last = scopes.statement(site)
    if not isinstance(last, ast.Assign) or not isinstance(last.targets[0], ast.Name):
        raise UnsupportedError("this model has no variable of its own", help="assign it to one")
    name, block = last.targets[0].id, scopes.block_of(last)
    moves = {}
    if getattr(getattr(last.value, "func", None), "attr", "") in ("to", "cuda", "cpu"):
        moved, still = (ast.get_source_segment(script.file.text, x) for x in (last.value, site))
        moves[moved or ""], last.value = still or "", site
    chosen = _building(block, last, name, script)
    inside = {node for statement in chosen for node in ast.walk(statement)}
    free = {
        use.id: use
        for use in sorted(inside, key=scopes.position)
        if isinstance(use, ast.Name)
        and isinstance(use.ctx, ast.Load)
        and (binders := scopes.binders(use))
        and inside.isdisjoint(binders)
        and not all(isinstance(binder, ast.FunctionDef | ast.ClassDef) for binder in binders)
    }
    shared = (
        binder.id
        for binder in inside
        if isinstance(binder, ast.Name) and not inside.issuperset(scopes.uses(binder))
    )
    if (other := next((found for found in shared if found != name), None)) is not None:
        raise UnsupportedError(
            f"`{other}` is a part of this model, and is also used outside it",
            help="build the model in a class or a function",
        )
    lines, given = script.file.text.split("\n"), _as_parameters(free, chosen, scopes)
    rows = [""] * (chosen[-1].end_lineno or 0)
    for statement in chosen:
        span = slice(statement.lineno - 1, statement.end_lineno)
        rows[span] = lines[span]
    text = "\n".join(rows[1:])
    for moved, still in moves.items():
        text = text.replace(moved, still)
    text = textwrap.indent(textwrap.dedent(text), "    ")
    for parameter, expression in given.items():
        text = text.replace(ast.get_source_segment(script.file.text, expression) or "", parameter)
    builder = script.new_name(f"build_{name}")
    text = f"def {builder}({', '.join(given)}):\n{text}\n    return {name}\n"
    path = f"{script.file.path}{EXTRACT}{builder})"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    exec(compile(text, path, "exec", dont_inherit=True), script.file.namespace)
    call = inherit(to_node(variable(builder)(*map(clone, given.values()))), site)
    info(call.func).observed = [script.file.namespace[builder]]  # type: ignore[attr-defined]
    splice(chosen[-1], [assign(name, call)], scopes)
    block[:] = [statement for statement in block if statement not in chosen]
    init = {parameter: _seen(expression) for parameter, expression in given.items()}
    return Entry(script.file.namespace[builder], init, model, statements=chosen)


def _building(block: list[ast.stmt], last: ast.stmt, name: str, script: Script) -> list[ast.stmt]:
    """The statements of `block` that make layers for the model, or add them to it."""
    models = script.dialect.models

    def makes_layers(statement: ast.stmt) -> bool:
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        seen = [value for call in calls for value in info(call.func).observed]
        symbolic = (getattr(value, "__name__", "") == "Input" for value in seen)
        return any(map(models.is_layer_class, seen)) or any(symbolic)

    def changed(statement: ast.stmt) -> set[str]:
        grown = (
            getattr(node.value, "id", "")
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute)
            and node.attr in ("add", "append", "extend", "add_module")
        )
        return bound_names(statement) | {*grown}

    at, parts = block.index(last), set[str]()
    before = []
    for statement in block[:at]:
        is_code = not isinstance(statement, ast.FunctionDef | ast.ClassDef)
        if is_code and (makes_layers(statement) or read_names(statement) & parts):
            parts |= changed(statement)
            before.append(statement)
    after = [s for s in block[at + 1 :] if name in changed(s) - bound_names(s) and makes_layers(s)]
    chosen = [last, *after]
    for statement in reversed(block[:at]):
        needed = set().union(*map(read_names, chosen))
        empty_list = (
            isinstance(getattr(statement, "value", None), ast.List) and changed(statement) & parts
        )
        if (statement in before or empty_list) and changed(statement) & needed:
            chosen.insert(0, statement)
    return chosen


def _as_parameters(
    free: dict[str, ast.Name], statements: list[ast.stmt], scopes: Scopes
) -> dict[str, ast.expr]:
    """A builder is given the size that it reads off some data, and not the data."""
    given: dict[str, ast.expr] = {}
    for name, first in free.items():
        if name.isupper() and scopes.function(scopes.binders(first)[0]) is scopes.tree.body[0]:
            continue
        uses = (n for s in statements for n in ast.walk(s) if getattr(n, "id", None) == name)
        for use in uses:
            node: Any = use
            while not isinstance(
                info(node).observed[-1:] and info(node).observed[-1],
                int | float | str | tuple | list | None,
            ):
                outer = scopes.parents[node]
                reads = (
                    isinstance(outer, ast.Attribute | ast.Subscript)
                    or getattr(getattr(outer, "func", 0), "id", 0) == "len"
                )
                if not reads:
                    break
                node = outer
            if getattr(node, "attr", "") == "shape" and isinstance(
                scopes.parents[node], ast.Subscript
            ):
                node = scopes.parents[node]
            if not any(ast.dump(node) == ast.dump(old) for old in given.values()):
                wanted = getattr(node, "id", None) or getattr(node, "attr", None)
                wanted = wanted or ("input_shape" if isinstance(_seen(node), tuple) else "size")
                given[wanted + "_" * (wanted in given) + str(len(given)) * (wanted in given)] = node
    return given


def _example(
    model: Any, calls: list[ast.Call], watcher: Watcher, script: Script
) -> list[np.ndarray]:
    if id(model) in watcher.inputs:
        return [x[:4] if x.ndim else x for x in watcher.inputs[id(model)]]
    for call in calls:
        types = [info(argument).observed[0] for argument in call.args if info(argument).observed]
        types = [summarise(x, script.dialect.models) for x in types]
        types = [
            TensorType(x.shape, x.dtype.name) if isinstance(x, np.ndarray) else x for x in types
        ]
        if any(seen is model for seen in info(call.func).observed) and types:
            random = np.random.default_rng(0)
            return [
                random.uniform(0, 2, cast(Any, (4, *x.shape[1:]))).astype(
                    x.dtype.replace("float64", "float32")
                )
                for x in types
                if isinstance(x, TensorType)
            ]
    raise UnsupportedError(
        "the first steps never call this model as a whole", help="give it a `forward` that they use"
    )


def maker_name(draft: ModelDraft) -> str:
    """The class or function with which the translation's loader builds the model."""
    loader: Any = ast.parse(draft.code).body[-1]
    return str(next(node for node in loader.body if isinstance(node, ast.Assign)).value.func.id)  # type: ignore[attr-defined]


def translated_parts(draft: ModelDraft) -> list[ast.stmt]:
    """The statements of a model's files, with their comments, and without the way to load it."""
    found: list[ast.stmt] = []
    for text in (*draft.modules.values(), draft.code):
        tree = parse(text, "<model>")
        attach_comments(tree, read_comments(text), "<model>")
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        names = {
            name: imported
            for node in imports
            if not getattr(node, "level", 0)
            for name, imported in imports_of(node).items()
        }

        class Link(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name, names: Any = names) -> ast.expr:
                return inherit(clone(names[node.id]), node) if node.id in names else node

        kept = (node for node in tree.body if bound_names(node) and node not in imports)
        found += [Link().visit(node) for node in kept if getattr(node, "name", "") != "load_model"]
    needed = {maker_name(draft)}
    for _ in found:
        needed = needed.union(*(read_names(x) for x in found if name_of(x) in needed))
    return [part for part in found if name_of(part) in needed]


def name_of(part: ast.stmt) -> str:
    return getattr(part, "name", None) or min(bound_names(part))
