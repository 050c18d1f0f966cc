"""The script pipeline: run the first steps, translate the models, lift the rest, and print."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import importlib
import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift import progress
from tensorlift.checking.failures import source_failure
from tensorlift.drafts import ModelDraft
from tensorlift.errors import Error, UnsupportedError, UsageError
from tensorlift.frameworks import installed
from tensorlift.lifting.sources import SourceFile, is_users
from tensorlift.loading import files
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.nodes import Helper, Imported
from tensorlift.pivot.notes import Note, collecting
from tensorlift.pivot.parsing import attach_comments, parse, read_comments
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import blocks, bound_names, function, parameters, read_names
from tensorlift.printing.helpers import helpers_in, imports_of
from tensorlift.printing.printer import print_module
from tensorlift.printing.specialising import include_specialised_helpers
from tensorlift.scripting import tidying
from tensorlift.scripting.dialect import ScriptDialect
from tensorlift.scripting.lifter import lift_script
from tensorlift.scripting.lowering import ScriptWriter
from tensorlift.scripting.models import EXTRACT, find_models, maker_name, name_of, translated_parts
from tensorlift.scripting.preparing import drop_decorators, hold_losses
from tensorlift.scripting.recording import HOOK, watched
from tensorlift.scripting.rehearsal import rehearse
from tensorlift.scripting.running import Launch, Watcher, started
from tensorlift.scripting.script import Entry, Script
from tensorlift.scripting.starting import mark_stored_weights
from tensorlift.scripting.updates import gather_updates

_FRAMEWORKS = {"flax": "flax", "keras": "keras", "tensorflow": "keras", "torch": "torch"}
"""By package. A Flax script may well load its data with one of the others."""
_RECORDED_STEPS = 2

Translator = Callable[[Any, list[np.ndarray], dict[str, Any]], ModelDraft]


@dataclass
class ScriptDraft:
    source: str
    text: str
    code: str
    siblings: dict[str, Path]
    """The user's other files that `code` imports as they are."""
    models: list[ModelDraft]
    notes: list[Note]


def draft_script(launch: Launch, target: str, translate: Translator) -> ScriptDraft:
    """`translate` is given a model's maker, example and arguments."""
    path = str(launch.path)
    text = files.text_of(launch.path)
    files.parse(launch.path)
    tree = parse(text, path)
    source = _framework_of(tree, launch.path)
    if source == target:
        raise UsageError(
            f"the script is written in {installed.TITLES[source]} already",
            help="choose another target",
        )
    dialect: ScriptDialect = installed.script_part(source, "reading").DIALECT
    writer: ScriptWriter = installed.script_part(target, "writing")
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    code, hook = watched(text, tree, path, dialect.models)
    watcher = Watcher(source, _RECORDED_STEPS)
    progress.step("running the first steps")
    with contextlib.ExitStack() as stack:
        with _as_users_fault():
            module = stack.enter_context(started(code, launch, watcher, **{HOOK: hook}))
        vars(module)[HOOK] = lambda _, value: value
        notes = stack.enter_context(collecting())
        file = SourceFile(path, text, tree, vars(module))
        imports, body = _split_imports(tree, vars(module))
        script = Script(file, dialect, function("script", parameters([]), body))
        examples = find_models(script, watcher)
        drafts, parts = _translate_models(script, examples, translate)
        places = _take_out(script, parts)
        mark_stored_weights(script)
        progress.step("translating the script")
        used = read_names(script.top)
        rehearse(script)
        for prepare in (*dialect.preparations, hold_losses, drop_decorators):
            prepare(script)
        rehearse(script)
        lift_script(script, imports)
        _write(script, writer, used)
        siblings = _siblings(script)
    notes[:0] = [
        _as_scripts(note) for draft in drafts for note in draft.notes if note.topic != "training"
    ]
    return ScriptDraft(source, text, _printed(script, parts, places), siblings, drafts, notes)


def _framework_of(tree: ast.Module, path: Path) -> str:
    statements = (n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom))
    packages = {x.module.partition(".")[0] for n in statements for x in imports_of(n).values()}
    found = next((name for package, name in _FRAMEWORKS.items() if package in packages), None)
    if found is None:
        raise UnsupportedError(
            f"{path} imports neither PyTorch, Keras, TensorFlow nor Flax",
            help="name a training script",
        )
    return found


@contextlib.contextmanager
def _as_users_fault() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise source_failure(
            error,
            "the script fails before its third step",
            help="run it from the folder that it expects, and pass its own arguments after `--`",
        ) from error


def _split_imports(
    tree: ast.Module, namespace: dict[str, Any]
) -> tuple[dict[str, Imported], list[ast.stmt]]:
    """The names that the top-level imports bind, and the other statements."""
    imports, body = dict[str, Imported](), list[ast.stmt]()
    for node in tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom) or "*" in imports_of(node):
            body.append(node)
            continue
        imports |= imports_of(node)
        if not imports_of(node).keys() <= namespace.keys():  # It stands after the first steps.
            exec(compile(ast.Module([node], []), "<import>", "exec"), namespace)
    return imports, body


def _translate_models(
    script: Script, examples: dict[Entry, list[np.ndarray]], translate: Translator
) -> tuple[list[ModelDraft], dict[str, ast.stmt]]:
    drafts, parts = [], dict[str, ast.stmt]()
    for entry, inputs in examples.items():
        drafts.append(draft := translate(entry.maker, inputs, entry.init))
        entry.inputs = [TensorType(x.shape, x.dtype.name) for x in draft.inputs]
        entry.name = maker_name(draft)
        entry.is_graph = any(note.topic == "graph" for note in draft.notes)
        entry.habits = draft.habits
        script.file.closure[entry.maker.__name__] = entry.maker
        for part in translated_parts(draft):
            name = name_of(part)
            texts = (
                print_module(ast.Module([x], []), formatted=False)
                for x in (part, parts.get(name, part))
            )
            if len({*texts}) > 1:
                raise UnsupportedError(
                    f"two of the script's models need `{name}` in different forms",
                    help="give each model classes of its own, or make one model that holds both",
                )
            parts[name] = part
    return drafts, parts


def _take_out(script: Script, parts: dict[str, ast.stmt]) -> dict[ast.stmt, str]:
    """Leaves a placeholder for each definition that has been translated with a model."""
    places: dict[ast.stmt, str] = {}
    runner = installed.model_runner(script.dialect.models.name)
    graphs = [entry for entry in script.entries if entry.is_graph]
    makers = (x for e in graphs for x in (e.maker, *map(type, runner.layers(e.instance).values())))
    replaced = {maker.__name__ for maker in makers if not script.is_library(maker)}
    replaced |= {entry.maker.__name__ for entry in script.entries}
    for block in [block for node in ast.walk(script.top) for block in blocks(node)]:
        for at, node in enumerate(block):
            is_method = isinstance(node, ast.FunctionDef) and "self" in bound_names(node.args)
            if getattr(node, "name", None) in parts.keys() | replaced and not is_method:
                script.builders[node.name] = node  # type: ignore[attr-defined]
                block[at] = ast.Pass()
                info(block[at]).origin = info(node).origin
                places[block[at]] = node.name  # type: ignore[attr-defined]
    own = {
        name
        for node in script.top.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for name in bound_names(node)
    }
    for name in [*parts]:
        if name in own and isinstance(parts[name], ast.Assign):
            del parts[name]  # The script's own statement still computes it.
        else:
            script.builders.setdefault(name, parts[name])
    return places


def _write(script: Script, writer: ScriptWriter, used: set[str]) -> None:
    tidying.fold_constant_tests(script.top)
    tidying.require_statements(script)
    tidying.drop_unused(script, used)
    tidying.resolve_shuffles(script)
    tidying.stop_gradients(script)
    gather_updates(script)
    tidying.cancel_conversions(script)
    tidying.call_models_once(script)
    tidying.keep_layout(script, writer.CHANNELS_LAST)
    writer.write_script(script)
    tidying.name_lambdas(script.top)
    tidying.fill_empty_blocks(script.top)


def _siblings(script: Script) -> dict[str, Path]:
    folder = Path(script.file.path).parent
    names = {n.module for n in ast.walk(script.top) if isinstance(n, Imported)}
    found = (
        getattr(importlib.import_module(name), "__file__", None)
        for name in names
        if (folder / f"{name}.py").is_file()
    )
    return {Path(file).name: Path(file) for file in found if file and is_users(file, None)}


def _as_scripts(note: Note) -> Note:
    origin = note.origin and dataclasses.replace(
        note.origin, file=note.origin.file.partition(EXTRACT)[0]
    )
    return dataclasses.replace(note, origin=origin)


def _printed(script: Script, parts: dict[str, ast.stmt], places: dict[ast.stmt, str]) -> str:
    tree = ast.Module(script.top.body, [])
    # What the models' code and the marks have quoted already is not said twice.
    said = [
        text
        for holder in (*parts.values(), tree)
        for node in ast.walk(holder)
        for text in (
            *info(node).comments_above,
            info(node).comment_beside or "",
            *info(node).comments_below,
        )
    ]
    spans = [o for node in places if (o := info(node).origin)]
    comments = [
        comment
        for comment in read_comments(script.file.text)
        if not any(span.line <= comment.line <= (span.end_line or 0) for span in spans)
        and not (comment.text and any(text.endswith(comment.text) for text in said))
    ]
    attach_comments(tree, comments, script.file.path)
    pending = [*parts]
    for block in [block for node in ast.walk(tree) for block in blocks(node)]:
        for node in [node for node in block if node in places]:
            count = pending.index(places[node]) + 1 if places[node] in pending else 0
            made, pending = [parts[name] for name in pending[:count]], pending[count:]
            for part in made[:1]:
                info(part).comments_above[:0] = info(node).comments_above
            block[block.index(node) : block.index(node) + 1] = made
    for name in reversed(pending):  # Each goes before the first statement that needs it.
        needed = {name, *pending[pending.index(name) :]}
        users = (
            at
            for at, node in enumerate(tree.body)
            if any(getattr(n, "id", 0) in needed for n in ast.walk(node))
        )
        tree.body.insert(next(users, len(tree.body)), parts[name])
    for use in [node for node in ast.walk(tree) if isinstance(node, Helper)]:
        own, theirs = helpers_in(use.file)[use.name], parts.get(use.name)
        if not isinstance(own, ast.FunctionDef) or not isinstance(theirs, ast.FunctionDef):
            continue
        if ast.get_docstring(own) == ast.get_docstring(theirs) and not own.args.defaults:
            Scopes(tree).replace(use, ast.Name(use.name, ast.Load()))  # A model has brought it.
    include_specialised_helpers(tree)
    return re.sub(r"(\n *def .*:\n)\n( +def )", r"\1\2", print_module(tree))
