"""Gathers the entry and everything that it needs into one lifted module."""

from __future__ import annotations

import argparse
import ast
import builtins
import dataclasses
import sys
import types
from collections.abc import Collection, Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.custom import outside_rule
from tensorlift.lifting.deriving import hold_base_layer
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.lifter import Lifter
from tensorlift.lifting.recording import Recorder
from tensorlift.lifting.resolving import Resolver
from tensorlift.lifting.sources import MISSING, Definition, SourceFile, Sources, first_line
from tensorlift.lifting.values import LibraryValues
from tensorlift.pivot.code import builtin, to_node
from tensorlift.pivot.guards import refusal
from tensorlift.pivot.info import Origin, TensorType, clone, info, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Imported
from tensorlift.pivot.notes import translating
from tensorlift.pivot.parsing import Comment, read_comments
from tensorlift.pivot.statements import assign, blocks, bound_names, fresh_name, read_names
from tensorlift.printing.helpers import imports_of

_FOREIGN = ("tensorlift", "torch", "keras", "tensorflow", "jax", "flax")


class Unit:
    """One attempt at lifting. The recorded source trees are left as they are."""

    def __init__(
        self,
        sources: Sources,
        dialect: Dialect,
        recorder: Recorder,
        refused: Mapping[Origin, str],
    ) -> None:
        """`refused` names the statements that are to raise, each with its reason."""
        self.sources = sources
        self.dialect = dialect
        self.values = LibraryValues(dialect, recorder.creations)
        self.changes = recorder.changes
        self.attribute_names = {
            name for file in sources.files.values() for name in attribute_names(file.tree)
        }
        self._creations = recorder.creations
        self._read_attributes = {
            str(getattr(node, "attr", None) or getattr(node, "value", ""))
            for file in sources.files.values()
            for node in ast.walk(file.tree)
            if isinstance(node, ast.Constant)
            or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load))
        } - {*dir(object), "__dict__"}
        self._refused = refused
        self._names: dict[Any, str] = {}
        self._pending: list[tuple[ast.stmt, SourceFile, str]] = []
        self._lifted: dict[SourceFile, dict[ast.stmt, list[ast.stmt]]] = {}

    def lift(
        self, init: Mapping[str, Any], inputs: list[TensorType], extras: Collection[Definition]
    ) -> Program:
        """The program that builds the entry with `init`, and also defines `extras`."""
        file = self.sources.entry_file
        name = self._require(self.sources.entry, file, self.sources.entry.name)
        for extra in extras:
            self._require(extra, file, extra.name)
        keywords = [ast.keyword(key, self._source_of(value, file)) for key, value in init.items()]
        entry = ast.Call(ast.Name(name, ast.Load()), [], [])
        holder = ast.Expr(ast.Call(ast.Name("dict", ast.Load()), [], keywords))
        with translating(info(self.sources.entry).origin):
            entry.keywords = Lifter(self, holder, file).visit(holder.value).keywords
        while self._pending:
            self._lift_statement(*self._pending.pop(0))
        body: list[ast.stmt] = []
        if self.sources.entry in file.tree.body and ast.get_docstring(file.tree) is not None:
            body.append(clone(file.tree.body[0]))
        body += self.values.adapters({*self._names.values()})
        for statements in reversed(self._lifted.values()):
            for original in sorted(statements, key=lambda node: node.lineno):
                body += statements[original]
        makers = {id(creation.value): creation.origin for creation in self._creations}
        return Program(ast.Module([*body, ast.Expr(entry)], []), entry, inputs, makers)

    def definitions(self) -> list[Definition]:
        """The user's own classes and functions that were lifted."""
        return [
            node
            for lifted in self._lifted.values()
            for node in lifted
            if isinstance(node, Definition)
        ]

    def comments(self) -> dict[str, list[Comment]]:
        """Per file, the comments that belong to what was lifted."""
        found = {}
        for file, lifted in self._lifted.items():
            kept = [node for node in lifted if node.lineno]
            if self.sources.entry in file.tree.body:
                light = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
                last = max(node.lineno for node in kept)
                kept += [n for n in file.tree.body if isinstance(n, light) and n.lineno < last]
            comments = read_comments(file.text)
            own_lines = {comment.line for comment in comments if not comment.beside_code}
            lines: set[int] = set()
            for node in kept:
                start, end = first_line(node), node.end_lineno or node.lineno
                while start - 1 in own_lines:
                    start -= 1
                closing = {c.line for c in comments if c.column > node.col_offset} & own_lines
                while end + 1 in closing:
                    end += 1
                lines.update(range(start, end + 1))
            found[file.path] = [comment for comment in comments if comment.line in lines]
        return found

    def is_library(self, value: Any) -> bool:
        """Whether `value` belongs to the source framework, or has a rule of the user's."""
        if outside_rule(value):
            return True
        kind = value if isinstance(value, type | types.FunctionType) else type(value)
        owned = self.dialect.owns(value) and not self.dialect.is_layer(value)
        return owned and self.sources.definition(kind) is None

    def reference(self, name: str, file: SourceFile) -> ast.expr:
        """What stands for a global of `file` in the output. Its definition is queued."""
        value = file.lookup(name)
        if value is MISSING:
            raise UnsupportedError(f"`{name}` is not defined", help="define or import it")
        if value is getattr(builtins, name, MISSING):
            return ast.Name(name, ast.Load())
        self.sources.include(value)
        if found := self.sources.definition(value):
            return ast.Name(self._require(*found, found[0].name), ast.Load())
        if (imported := self._import_of(name, value, file)) is not None:
            return imported
        if self.dialect.is_layer(value):
            # Each model gets one of its own, which follows its mode. One with weights is refused.
            made = getattr(_assignment_of(name, value, file), "value", None)
            if made is not None:
                holder = ast.Expr(clone(made))
                lifted: ast.expr = Lifter(self, holder, file).visit(holder.value)
                return lifted
        if (file, name) not in self._names:
            statement = _assignment_of(name, value, file)
            if statement is None:
                statement = assign(name, self._source_of(value, file))
            self._names[file, name] = self._require(statement, file, name)
        return ast.Name(self._names[file, name], ast.Load())

    def _import_of(self, name: str, value: Any, file: SourceFile) -> Imported | None:
        if isinstance(value, types.ModuleType) and self.sources.is_users_module(value):
            raise UnsupportedError(
                f"the module `{name}` is used as a value", help="refer to its members directly"
            )
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and name in imports_of(node):
                imported = imports_of(node)[name]
                home = sys.modules.get(imported.module)
                if home is not None and not self.sources.is_users_module(home):
                    if imported.module.partition(".")[0] in _FOREIGN:
                        raise UnsupportedError(
                            f"`{name}` comes from `{imported.module}`, which the output cannot use",
                            help="write this part with the model's own framework",
                        )
                    return imported
        return _home_of(name, value, self.sources)

    def _require(self, statement: ast.stmt, file: SourceFile, name: str) -> str:
        if statement not in self._names:
            self._names[statement] = fresh_name(name, self._names.values())
            self._lifted.setdefault(file, {})
            self._pending.append((statement, file, self._names[statement]))
        return self._names[statement]

    def _lift_statement(self, original: ast.stmt, file: SourceFile, name: str) -> None:
        statement = clone(original)
        for block in [block for node in ast.walk(statement) for block in blocks(node)]:
            for position, node in enumerate(block):
                if (origin := info(node).origin) in self._refused:
                    block[position:] = [placed(refusal(self._refused[origin]), node)]  # type: ignore[index]
                    break
        with translating(info(statement).origin):
            if isinstance(statement, ast.ClassDef) and len(statement.bases) == 1:
                base = Resolver(statement, file, self.dialect).static(statement.bases[0])
                if self.dialect.can_be_held(base):
                    hold_base_layer(statement, base, file, self)
            self.dialect.prepare(statement, Resolver(statement, file, self.dialect).static)
        lifted = Lifter(self, statement, file).visit(statement)
        for node in lifted:
            if isinstance(node, Definition):
                node.name = name
            elif isinstance(node, ast.Assign):
                node.targets = [ast.Name(name, ast.Store())]
        self._lifted[file][original] = lifted

    def _source_of(self, value: Any, file: SourceFile) -> ast.expr:
        """Source code for a live value, in the source framework's terms."""
        node: ast.expr
        if isinstance(value, dict):
            items = [(self._source_of(k, file), self._source_of(v, file)) for k, v in value.items()]
            node = ast.Dict([key for key, _ in items], [item for _, item in items])
        elif type(value) in (list, tuple):
            node = to_node(type(value)(self._source_of(item, file) for item in value))
        elif type(value) in (bool, int, float, str, type(None)):
            node = ast.Constant(value)
        elif type(value).__module__ == "numpy" and value.shape == ():
            node = ast.Constant(value.item())
        elif isinstance(value, range):
            node = to_node(builtin("range")(value.start, value.stop, value.step))
        elif (fields := _fields_of(value)) is not None:
            keywords = [ast.keyword(k, self._source_of(v, file)) for k, v in fields.items()]
            node = ast.Call(self._source_of(type(value), file), [], keywords)
        elif _is_namespace(value):
            # What the code never reads, such as a path or a device, need not have a literal.
            names = [name for name in dir(value) if name in self._read_attributes]
            keywords = [ast.keyword(k, self._source_of(getattr(value, k), file)) for k in names]
            node = ast.Call(Imported("types", "SimpleNamespace"), [], keywords)
        elif self.dialect.owns(value) and type(value).__name__ == "device":
            node = ast.Constant(None)
        else:
            node = self.name_for(value, file)
        info(node).observed = [value]
        return node

    def name_for(self, value: Any, file: SourceFile) -> ast.expr:
        """A name that stands for a class or a function in `file`."""
        self.sources.include(value)
        named = callable(value) and not self.dialect.is_layer(value)
        if value is types.SimpleNamespace:
            return Imported("types", "SimpleNamespace")
        if self.sources.definition(value) or (
            self.dialect.owns(value) and (named or self.dialect.dtype_name(value))
        ):
            name = fresh_name(getattr(value, "__name__", "value"), {*file.closure, *file.namespace})
            file.closure[name] = value
            return ast.Name(name, ast.Load())
        raise UnsupportedError(
            f"a value of type `{type(value).__name__}` cannot be written as source code",
            help="pass plain data, a dataclass, a class or a named function, and build the rest "
            "inside the model",
        )


def _home_of(name: str, value: Any, sources: Sources) -> Imported | None:
    """The import of a library's member that has come through a `*` or a file of the user's."""
    is_module = isinstance(value, types.ModuleType)
    home = value if is_module else sys.modules.get(getattr(value, "__module__", ""))
    if home is None or sources.is_users_module(home):
        return None
    package = home.__name__.partition(".")[0]
    if package in _FOREIGN or package == "__main__":
        return None
    if is_module:
        return Imported(home.__name__, None, None if name == home.__name__ else name)
    own = getattr(value, "__name__", name)
    # The package's own name is the public one, where it has that too.
    holders = (module for module in (sys.modules.get(package), home) if module)
    found = next((module for module in holders if getattr(module, own, MISSING) is value), None)
    return Imported(found.__name__, own, None if name == own else name) if found else None


def _fields_of(value: Any) -> dict[str, Any] | None:
    """The keywords that build a record again."""
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _is_namespace(value: Any) -> bool:
    """Whether `value` only holds settings: parsed arguments, or an instance without methods."""
    members = (item for kind in type(value).__mro__[:-1] for item in vars(kind).items())
    behaves = any(callable(member) and name != "__init__" for name, member in members)
    return isinstance(value, argparse.Namespace) or (hasattr(value, "__dict__") and not behaves)


def _assignment_of(name: str, value: Any, file: SourceFile) -> ast.stmt | None:
    """The one top-level statement that gives `name` the value that it has now."""
    if name in file.closure or isinstance(value, argparse.Namespace):
        return None
    found = [
        node
        for node in file.tree.body
        if not isinstance(node, Definition) and name in bound_names(node) | _changed_names(node)
    ]
    match found:
        case [
            ast.Assign([ast.Name()], written)
            | ast.AnnAssign(ast.Name(), value=ast.expr() as written)
        ]:
            try:
                return found[0] if ast.literal_eval(written) == value else None
            except ValueError:
                # A number that came from a call, such as a parsed argument, is written as it is.
                calls = any(isinstance(node, ast.Call) for node in ast.walk(written))
                return None if calls and isinstance(value, int | float | str) else found[0]
    return None


def _changed_names(statement: ast.stmt) -> set[str]:
    """The names whose objects a top-level statement visibly edits."""
    names: set[str] = set()
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(held, ctx=ast.Store()) | ast.Attribute(held, ctx=ast.Store()):
                names |= read_names(held)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
                names.add(name)
    return names


def attribute_names(tree: ast.Module) -> set[str]:
    """Every attribute that the user's own code may give to an object."""
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(_, name, ast.Store()):
                names.add(name)
            case ast.ClassDef(body=body):
                names.update(item.name for item in body if isinstance(item, Definition))
                assigned = (item for item in body if isinstance(item, ast.Assign | ast.AnnAssign))
                names.update(name for item in assigned for name in bound_names(item))
            case ast.Call(args=[ast.Constant(str(name)), _, *_]):
                names.add(name)  # As in `register_buffer(name, value)`.
    return names | {"forward"}
