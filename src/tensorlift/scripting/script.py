"""A script on its way through the pivot, and the marks on what has no translation."""

from __future__ import annotations

import ast
import contextlib
import sys
import textwrap
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tensorlift.drafts import Habits
from tensorlift.errors import UnsupportedError
from tensorlift.lifting.resolving import Resolver
from tensorlift.lifting.sources import SourceFile
from tensorlift.pivot.guards import refusal
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import bound_names, fresh_name, read_names
from tensorlift.scripting.dialect import ScriptDialect

MARK = "TODO: not translated"
TOPIC = "script"
"""That of the notes on marked statements."""


@dataclass(eq=False)
class Entry:
    """A class or function that builds a model of the script."""

    maker: Any
    init: dict[str, Any]
    instance: Any
    inputs: list[TensorType] = field(default_factory=list)
    output: Any = None
    """What a call gave, with tensors as their types."""
    habits: Habits = field(default_factory=Habits)
    has_penalty: bool = False
    statements: list[ast.stmt] = field(default_factory=list)
    """Those that `maker` was made of, if the script has no function for it."""
    name: str = ""
    """That of the translation's class or function."""
    is_graph: bool = False
    """Whether it was translated from its graph, and so takes no arguments."""


@dataclass
class Script:
    file: SourceFile
    dialect: ScriptDialect
    top: ast.FunctionDef
    """Holds the script's statements, so that its globals are variables like any other."""
    entries: list[Entry] = field(default_factory=list)
    roots: dict[int, Entry] = field(default_factory=dict)
    """By the `id` of each live model and of each of its layers."""
    builders: dict[str, ast.stmt] = field(default_factory=dict)
    """By name, the definitions that were taken out to be translated with a model."""
    compiled: set[ast.AST] = field(default_factory=set)
    """The functions that the source compiles."""
    given: set[str] = field(default_factory=set)
    """What `new_name` has handed out."""

    def scopes(self) -> Scopes:
        return Scopes(ast.Module([self.top], []))

    def resolver(self) -> Resolver:
        return Resolver(self.top, self.file, self.dialect.models)

    def is_library(self, value: Any) -> bool:
        """Whether `value` is the framework's own, and no model."""
        if isinstance(value, type | types.FunctionType):  # Its metaclass may be the framework's.
            home = sys.modules.get(value.__module__)
            return home is not None and self.dialect.owns(home)
        return self.dialect.owns(value) and not self.dialect.models.is_layer(value)

    def entry_of(self, node: ast.AST) -> Entry | None:
        """The model that `node` is, or is a layer of."""
        return next(filter(None, (self.roots.get(id(seen)) for seen in info(node).observed)), None)

    def is_whole_model(self, node: ast.AST) -> bool:
        entry = self.entry_of(node)
        return bool(entry) and all(type(x) is type(entry.instance) for x in info(node).observed)  # type: ignore[union-attr]

    def new_name(self, wanted: str) -> str:
        """A name that nothing in the script has."""
        taken = bound_names(self.top) | read_names(self.top) | {*self.file.namespace}
        self.given.add(name := fresh_name(wanted, taken | self.given))
        return name

    def new_local(self, wanted: str, place: ast.AST) -> str:
        """A name that nothing in the function around `place` has."""
        holder = self.scopes().function(place) or self.top
        return fresh_name(wanted, bound_names(holder) | read_names(holder))

    def define(self, definition: ast.stmt, user: ast.AST, scopes: Scopes) -> None:
        """Puts a new function before the top-level statement that holds `user`."""
        holder = next(n for n in (user, *scopes.ancestors(user)) if n in self.top.body)
        self.top.body.insert(self.top.body.index(holder), definition)

    def marked(
        self, statement: ast.stmt, error: UnsupportedError, header: bool = False
    ) -> ast.stmt:
        """What stands for a statement without a translation: its text as a comment, and a raise."""
        origin = info(statement).origin or error.origin
        with translating(error.origin or origin):
            note("untranslated", TOPIC, error.cause)
        lines = []
        if origin and origin.file == self.file.path:
            last = statement.body[0].lineno - 1 if header else origin.end_line  # type: ignore[attr-defined]
            lines = self.file.text.split("\n")[origin.line - 1 : max(last or 0, origin.line)]
        text = textwrap.dedent("\n".join(lines)).splitlines()
        made = placed(refusal(f"not translated: {''.join(text[:1])}"), statement)
        info(made).comments_above = [f"# {MARK}: {error.cause}", *(f"# {row}" for row in text)]
        return made

    @contextlib.contextmanager
    def marking(self, node: ast.AST, scopes: Scopes) -> Iterator[None]:
        """Marks the statement of `node` if the block refuses it."""
        statement = scopes.statement(node)
        try:
            with translating(info(node).origin or info(statement).origin):
                yield
        except UnsupportedError as error:
            with contextlib.suppress(StopIteration):  # Another part of it was marked already.
                block = scopes.block_of(statement)
                block[block.index(statement)] = self.marked(statement, error)


def splice(statement: ast.stmt, new: list[ast.stmt], scopes: Scopes) -> None:
    """Puts any number of statements in the place of one. New ones take its line."""
    block = scopes.block_of(statement)
    for node in (part for one in new for part in ast.walk(one)):
        if isinstance(node, ast.stmt | ast.expr) and info(node).origin is None:
            placed(node, statement)
    block[block.index(statement) : block.index(statement) + 1] = new


def shares_value(first: ast.AST, second: ast.AST) -> bool:
    """Whether two expressions were seen to be the same object."""
    return not {*map(id, info(first).observed)}.isdisjoint(map(id, info(second).observed))
