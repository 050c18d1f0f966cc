"""Turns `file.py:Name` into the live class or function, running as little of the file as it can."""

from __future__ import annotations

import argparse
import ast
import contextlib
import difflib
import importlib
import inspect
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from tensorlift.checking.failures import origin_of, silence, source_failure
from tensorlift.errors import Error, SourceError, UnsupportedError
from tensorlift.frameworks import installed
from tensorlift.loading import candidates, files, selection, siblings
from tensorlift.output import importing
from tensorlift.pivot.info import Origin

Kind = Literal["model", "function"]

_SAVED_MODELS = {
    **dict.fromkeys((".keras", ".h5", ".hdf5"), ("keras", "checkpoints", "load_model")),
    ".pt2": ("torch", "graph.saved", "load"),
    ".onnx": ("onnx", "runner", "load_model"),
}


@contextlib.contextmanager
def opened(reference: Any, kind: Kind, *, trusted: bool = False) -> Iterator[Any]:
    """What `reference` names, or `reference` itself if it is no path.

    Inside the block the file's siblings can be imported, also from within its functions.
    """
    if not isinstance(reference, str | os.PathLike):
        yield as_live_model(reference)
        return
    path, name = split(reference)
    if path.suffix in _SAVED_MODELS:
        yield _saved_model(path, trusted)
        return
    if path.suffix in (".pt", ".pth", ".bin", ".safetensors"):
        raise UnsupportedError(
            f"a `{path.suffix}` file cannot be read as a source",
            help="name the Python file that defines the model; pass a checkpoint as `--weights`",
        )
    tree = files.parse(path)
    name = name or _only_candidate(tree, path, kind)
    with siblings.importable(path, tree):
        yield _run(tree, path, name)


def as_live_model(value: Any) -> Any:
    """An ONNX graph in memory as a model that can be called. Anything else stays as it is."""
    home, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if (home, kind) not in (
        ("onnx", "ModelProto"),
        ("onnx_ml_pb2", "ModelProto"),
        ("onnx_ir", "Model"),
    ):
        return value
    runner: Any = installed.model_runner("onnx")
    return runner.Model(value)


def split(reference: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the name in `file.py:Name`. A path may hold colons of its own."""
    text = os.fspath(reference)
    file, colon, name = text.rpartition(":")
    if colon and not os.path.exists(text) and all(map(str.isidentifier, name.split("."))):
        return Path(file).absolute(), name
    return Path(text).absolute(), None


def locate(entry: Any) -> tuple[str, str] | None:
    """The file and the name under which `entry` can be loaded again."""
    name = getattr(entry, "__qualname__", "<")
    file = getattr(sys.modules.get(getattr(entry, "__module__", "")), "__file__", None)
    return (file, name) if file and "<" not in name and os.path.isfile(file) else None


def origin_of_definition(entry: Callable[..., Any]) -> Origin | None:
    """The line of a function, or of a class's constructor."""
    function = entry.__init__ if inspect.isclass(entry) else entry
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Origin(code.co_filename, code.co_firstlineno) if code else None


def require_arguments(entry: Callable[..., Any], init: Mapping[str, Any]) -> None:
    """Refuses constructor arguments that are missing or unknown."""
    try:
        signature = inspect.signature(entry.__init__ if inspect.isclass(entry) else entry)
    except (TypeError, ValueError):
        return
    own = [None] * inspect.isclass(entry)
    try:
        signature.bind(*own, **init)
    except TypeError as error:
        names = list(signature.parameters)[len(own) :]
        named = re.search(r"missing .*'(\w+)'", str(error))
        raise SourceError(
            f"cannot build `{getattr(entry, '__name__', entry)}`: {error}",
            help=f"pass it as `--init {named[1]}=...` (`init={{{named[1]!r}: ...}}`)"
            if named
            else f"its arguments are: {', '.join(names) or 'none'}",
            origin=origin_of_definition(entry),
        ) from None


def require_inputs(function: Callable[..., Any], count: int) -> None:
    """Refuses too few or too many example arguments."""
    if not callable(function):
        raise SourceError(f"a {type(function).__name__} is not a function", help="name one")
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError as error:
        raise SourceError(
            f"cannot call `{getattr(function, '__name__', function)}` with {count} inputs: {error}",
            help="give one `--input` per argument, in order",
            origin=origin_of_definition(function),
        ) from None
    except ValueError:  # It has no signature to hold the inputs to.
        return


def _saved_model(path: Path, trusted: bool) -> Any:
    if not path.is_file():
        raise SourceError(f"cannot read {path}: there is no such file", help="check the path")
    framework, module, function = _SAVED_MODELS[path.suffix]
    installed.model_runner(framework)
    load = getattr(importlib.import_module(f"tensorlift.frameworks.{framework}.{module}"), function)
    return load(path, trusted=trusted)


def _only_candidate(tree: ast.Module, path: Path, kind: Kind) -> str:
    find = candidates.model_candidates if kind == "model" else candidates.function_candidates
    found = find(tree)
    if len(found) == 1:
        return next(iter(found))
    if not found:
        raise SourceError(f"found no {kind} in {path}", help=f"name it, as in `{path.name}:Name`")
    listed = ", ".join(f"`{name}` ({path.name}:{line})" for name, line in found.items())
    raise SourceError(
        f"{path} holds several {kind}s: {listed}",
        help=f"name one, as in `{path.name}:{next(iter(found))}`",
    )


def _run(tree: ast.Module, path: Path, name: str) -> Any:
    first, *attributes = name.split(".")
    statements = selection.needed_statements(tree, [first], str(path))
    levels = [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    depth = min(max([1, *levels]), len(path.parents)) - 1
    package = [importing.new_package(path.parents[depth]), *path.parent.parts[-depth:][:depth]]
    module = importing.new_module(path, ".".join(package))
    try:
        with silence(), contextlib.redirect_stderr(io.StringIO()), siblings.default_arguments(path):
            code = compile(ast.Module(statements, []), str(path), "exec", dont_inherit=True)
            exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise _load_failure(error, path) from error
    try:
        value = getattr(module, first)
        for attribute in attributes:
            value = getattr(value, attribute)
    except AttributeError:
        names = selection.top_level_names(tree)
        close = difflib.get_close_matches(first, names, 1)
        raise SourceError(
            f"{path} does not define `{name}`",
            help=f"did you mean `{close[0]}`?" if close else "name a top-level class or function",
        ) from None
    return value


def _load_failure(error: BaseException, path: Path) -> Error:
    unset = isinstance(error, AttributeError) and isinstance(error.obj, argparse.Namespace)
    if unset or isinstance(error, SystemExit):
        what = "needs a command-line argument" if unset else "exits"
        return SourceError(
            f"the file {what} here, and the model depends on this line",
            help="give each command-line argument a default, or make it an argument of the "
            "constructor and pass it as `--init name=value`",
            origin=origin_of(error),
        )
    if isinstance(error, SyntaxError) and error.filename:
        return SourceError(
            f"this is not valid Python: {error.msg}",
            help="correct the file, so that Python itself can run it",
            origin=Origin(error.filename, error.lineno or 1),
        )
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if installed.is_framework(package):
            missing = installed.missing(package)
            return type(missing)(missing.cause, help=missing.help, origin=origin_of(error))
        name = re.sub(r"^_tensorlift_\d+", "", error.name or "")
        return SourceError(
            f"the module `{name}` cannot be found",
            help=f"install it, or put it beside {path.name}",
            origin=origin_of(error),
        )
    return source_failure(error, "the file fails to load", "correct it, so that it can be imported")
