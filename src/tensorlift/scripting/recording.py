"""Compiles a whole script so that each expression writes its values on the source tree."""

from __future__ import annotations

import ast
import types
from collections.abc import Hashable
from typing import Any

from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.recording import common_type, key_of, summarise
from tensorlift.pivot.info import info

HOOK = "__tensorlift_script__"
# A loop over a data set gives a new value in each of its many rounds.
_MOST_VALUES = 12


def observe(node: ast.AST, value: Any, dialect: Dialect) -> None:
    """Adds `value` to what is known of `node`."""
    details = info(node)
    if len(details.observed) < _MOST_VALUES:
        summary = summarise(value, dialect)
        seen: set[Hashable] = {*map(key_of, details.observed)}
        if key_of(summary) not in seen:
            details.observed.append(summary)
            details.type = common_type(details.observed)


def watched(text: str, tree: ast.Module, file: str, dialect: Dialect) -> tuple[types.CodeType, Any]:
    """The code of `text`, and the function that has to be its global `HOOK`."""
    twin = ast.parse(text, file)
    originals = dict(zip(ast.walk(twin), ast.walk(tree)))
    nodes: list[ast.AST] = []

    class Instrument(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.arg | ast.pattern):
                return node
            kept = {name: getattr(node, name, None) for name in ("annotation", "returns")}
            for name in filter(kept.get, kept):  # A dataclass reads its annotations' text.
                setattr(node, name, None)
            self.generic_visit(node)
            vars(node).update({name: value for name, value in kept.items() if value})
            parts = [node, *getattr(node, "elts", ())]
            if not isinstance(node, ast.expr) or any(isinstance(p, ast.Slice) for p in parts):
                return node
            unwrapped = ast.Constant | ast.Starred | ast.JoinedStr | ast.FormattedValue
            if isinstance(node, unwrapped) or isinstance(
                getattr(node, "ctx", 0), ast.Store | ast.Del
            ):
                return node
            nodes.append(originals[node])
            arguments = [ast.Constant(len(nodes) - 1), node]
            return ast.copy_location(ast.Call(ast.Name(HOOK, ast.Load()), arguments, []), node)

    def record(index: int, value: Any) -> Any:
        observe(nodes[index], value, dialect)
        return value

    Instrument().visit(twin)
    return compile(ast.fix_missing_locations(twin), file, "exec", dont_inherit=True), record
