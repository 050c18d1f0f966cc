"""Tells which framework a function is written in."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tensorlift import trees
from tensorlift.checking.function_ports import referents
from tensorlift.frameworks import installed
from tensorlift.options import FUNCTION_SOURCES

_OF_PACKAGE = {"flax": "jax", "equinox": "jax", **{name: name for name in FUNCTION_SOURCES}}


def source_of(function: Any, args: Sequence[Any]) -> str:
    """That of its example tensors, else of what it refers to, else of what its file imports."""
    clues = (*trees.leaves(args), function, *referents(function, set()))
    named = (name for name in map(installed.framework_of_value, clues) if name)
    for name in (*named, *_imports(function)):
        if name == "keras":  # A function of `keras.ops` is one of the backend's.
            keras = sys.modules.get("keras")
            name = keras.backend.backend() if keras else "tensorflow"
        if name in _OF_PACKAGE:
            return _OF_PACKAGE[name]
    present = (name for name in FUNCTION_SOURCES if importlib.util.find_spec(name))
    return next(present, FUNCTION_SOURCES[0])


def _imports(function: Any) -> Iterator[str]:
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)) if code else "")
    except (SyntaxError, ValueError):
        return
    packages = set()
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            packages |= {entry.name.partition(".")[0] for entry in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            packages.add((statement.module or "").partition(".")[0])
    yield from (name for name in (*_OF_PACKAGE, "keras") if name in packages)
