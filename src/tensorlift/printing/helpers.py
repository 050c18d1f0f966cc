"""Copies the helpers that a module uses into it.

A helper file is ordinary Python that is linted and tested like the rest. Its definitions are
copied with their docstrings and comments, and without their annotations. What it imports from
another helper file is copied too.
"""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Any

from tensorlift.pivot.info import clone, inherit
from tensorlift.pivot.nodes import Helper, Imported
from tensorlift.pivot.parsing import attach_comments, parse, read_comments
from tensorlift.pivot.statements import bound_names, fresh_name, walk_in_order


def include_helpers(tree: ast.Module) -> list[ast.stmt]:
    """Defines and returns each `Helper`, at the top of `tree` after those that it needs itself."""
    taken = bound_names(tree)
    names: dict[tuple[str, str], str] = {}
    definitions: list[ast.stmt] = []

    def include(node: ast.AST) -> None:
        for helper in walk_in_order(node):
            if isinstance(helper, Helper) and (helper.file, helper.name) not in names:
                name = names[helper.file, helper.name] = fresh_name(helper.name, taken)
                taken.add(name)
                definition = clone(helpers_in(helper.file)[helper.name])
                if isinstance(definition, ast.Assign):
                    definition.targets = [ast.Name(name, ast.Store())]
                else:
                    definition.name = name
                include(definition)
                definitions.append(definition)

    class Rename(ast.NodeTransformer):
        def visit_Helper(self, node: Helper) -> ast.expr:
            return inherit(ast.Name(names[node.file, node.name], ast.Load()), node)

    include(tree)
    if definitions:
        start = int(ast.get_docstring(tree) is not None)
        tree.body[start:start] = definitions
        Rename().visit(tree)
    return definitions


def imports_of(statement: ast.Import | ast.ImportFrom) -> dict[str, Imported]:
    """The names that an import statement binds, as pivot nodes."""
    if isinstance(statement, ast.ImportFrom):
        source = "." * statement.level + (statement.module or "")
        return {
            entry.asname or entry.name: Imported(source, entry.name, entry.asname)
            for entry in statement.names
        }
    return {
        entry.asname or entry.name.partition(".")[0]: Imported(entry.name, None, entry.asname)
        for entry in statement.names
    }


@functools.cache
def helpers_in(file: str) -> dict[str, ast.FunctionDef | ast.ClassDef | ast.Assign]:
    """The definitions of a helper file. They are shared, so clone one before you change it."""
    return linked_definitions(Path(file).read_text(encoding="utf-8"), file)


def linked_definitions(
    text: str, file: str
) -> dict[str, ast.FunctionDef | ast.ClassDef | ast.Assign]:
    """The top-level definitions, in which each global name is an `Imported` or a `Helper`."""
    tree = parse(text, file)
    attach_comments(tree, read_comments(text), file)
    references: dict[str, ast.expr] = {}
    found: dict[str, ast.FunctionDef | ast.ClassDef | ast.Assign] = {}
    for statement in (_WithoutAnnotations().visit(entry) for entry in tree.body):
        match statement:
            case ast.ImportFrom(str(source), entries) if source.startswith("tensorlift."):
                other = str(Path(__file__).parents[1].joinpath(*source.split(".")[1:])) + ".py"
                references.update({entry.name: Helper(other, entry.name) for entry in entries})
            case ast.Import() | ast.ImportFrom():
                references.update(imports_of(statement))
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                references[name], found[name] = Helper(file, name), statement

    class Link(ast.NodeTransformer):
        def __init__(self, local_names: set[str]) -> None:
            self.local_names = local_names

        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id in references and node.id not in self.local_names:
                return inherit(clone(references[node.id]), node)
            return node

    return {name: Link(_variables(node)).visit(node) for name, node in found.items()}


def _variables(definition: ast.stmt) -> set[str]:
    nested = (ast.FunctionDef, ast.ClassDef)
    definitions = {node.name for node in ast.walk(definition) if isinstance(node, nested)}
    return bound_names(definition) - definitions


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return node
        return inherit(ast.Assign([node.target], node.value, lineno=0), node)
