"""Runs the user's code with every expression watched, and writes what it saw on the source tree.

Each function is compiled again with its expressions wrapped, and the new code is swapped into the
live function for the length of the run. Classes, instances and globals stay the user's own.
"""

from __future__ import annotations

import ast
import sys
import types
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from tensorlift.lifting.changes import Changes, assigned_names
from tensorlift.lifting.custom import is_copier
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.sources import SourceFile, Sources, first_line
from tensorlift.pivot.code import variable
from tensorlift.pivot.info import Origin, TensorType, info
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.statements import blocks, evaluate

_HOOK = "__tensorlift_record__"
_LONGEST_SEQUENCE = 256
_paused: ContextVar[bool] = ContextVar("paused", default=False)


@contextmanager
def unrecorded() -> Iterator[None]:
    """For a runner's trial call, which is no evidence of how the model is used."""
    token = _paused.set(True)
    try:
        yield
    finally:
        _paused.reset(token)


@dataclass(frozen=True)
class Creation:
    """A layer or a variable, and the call that made it."""

    origin: Origin
    value: Any


class Recorder:
    """Collects the values of expressions, and the layers in the order of their creation."""

    def __init__(self, sources: Sources, dialect: Dialect) -> None:
        self.creations: list[Creation] = []
        self.called: set[int] = set()
        """The `id`s of the built-in layers that ran."""
        self.idle: set[int] = set()
        """Those of the finished model's layers of which no part ran."""
        self.ranks: dict[int, set[int]] = defaultdict(set)
        """By the `id` of each of those, the ranks of the first inputs that it got."""
        self.copies: list[tuple[Any, Any]] = []
        """Each layer that was given to `copy.deepcopy`, and the result."""
        self._settled: set[int] | None = None
        self._latest: dict[ast.AST, Any] = {}
        self.changes = Changes(dialect.mutability)
        self._sources = sources
        self._dialect = dialect
        self._nodes: list[ast.AST] = []
        self._keys: list[set[Hashable]] = []
        self._created: set[int] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Records whatever of the user's code runs inside the block."""
        files = [*self._sources.files.values()]
        compiled = {file.path: self._compile(file) for file in files}
        originals = {function: function.__code__ for function in self._sources.functions}
        try:
            for file in files:
                file.namespace[_HOOK] = self._record
            for function, code in originals.items():
                node = self._sources.functions[function]
                watched = compiled[code.co_filename].get((code.co_name, first_line(node)))
                if watched and watched.co_freevars == code.co_freevars:
                    function.__code__ = watched
            yield
        finally:
            for function, code in originals.items():
                function.__code__ = code
            # The hook stays, inert: closures that were made during the run still call it.
            for file in files:
                file.namespace[_HOOK] = lambda _, value: value

    @contextmanager
    def filling_gaps(self) -> Iterator[None]:
        """For a run in training: it tells about expressions that inference has not reached.

        Their statements still count as never run, so they raise if they have no translation.
        """
        self._settled = {
            index
            for index, node in enumerate(self._nodes)
            if self._keys[index] or isinstance(node, ast.stmt)
        }
        try:
            yield
        finally:
            self._settled = None

    def notice_call(self, layer: Any, inputs: Any, _outputs: Any) -> None:
        """For the framework's hook, as no code of the user's calls a layer inside a chain."""
        if _paused.get():
            return
        self.called.add(id(layer))
        self.ranks[id(layer)].update(x.ndim for x in inputs[:1])

    def _record(self, index: int | str, value: Any) -> Any:
        """`index` is that of a node, or the name of a variable that has just been assigned."""
        if _paused.get():
            return value
        if isinstance(index, str):
            self.changes.bind((id(sys._getframe(1)), index), value)
            return value
        if self._settled is not None and index in self._settled:
            return value
        node, summary = self._nodes[index], summarise(value, self._dialect)
        if isinstance(node, ast.Name):
            self.changes.read(info(node).origin, (id(sys._getframe(1)), node.id), value)
        key = key_of(summary)
        if key not in self._keys[index]:
            self._keys[index].add(key)
            details = info(node)
            details.observed.append(summary)
            details.type = common_type(details.observed)
        if self._dialect.is_layer(value):
            self._latest[node] = value
            if isinstance(node, ast.Call) and any(map(is_copier, info(node.func).observed)):
                self.copies.append((self._latest[node.args[0]], value))
        if isinstance(node, ast.Call):
            self._notice_creation(node, value)
        return value

    def _notice_creation(self, call: ast.Call, value: Any) -> None:
        made = self._dialect.creation(value)
        if isinstance(value, (self._dialect.layer_class, *self._dialect.variable_classes)):
            made = value
        if made is not None and id(made) not in self._created:
            self._created.add(id(made))
            origin = info(call).origin
            assert origin is not None
            self.creations.append(Creation(origin, made))

    def _compile(self, file: SourceFile) -> dict[tuple[str, int], types.CodeType]:
        twin = ast.parse(file.text, file.path)
        originals = dict(zip(ast.walk(twin), ast.walk(file.tree)))

        def watch(node: ast.AST, value: ast.expr) -> ast.expr:
            self._nodes.append(originals[node])
            self._keys.append(set())
            index = ast.Constant(len(self._nodes) - 1)
            return ast.copy_location(
                ast.Call(ast.Name(_HOOK, ast.Load()), [index, value], []), node
            )

        _Instrumenter(watch).visit(twin)
        pending = [compile(ast.fix_missing_locations(twin), file.path, "exec", dont_inherit=True)]
        found = {}
        while pending:
            code = pending.pop()
            found[code.co_name, code.co_firstlineno] = code
            pending += [item for item in code.co_consts if isinstance(item, types.CodeType)]
        return found


class _Instrumenter(ast.NodeTransformer):
    """Passes the value of each expression in a function, and each statement's start, to `watch`."""

    def __init__(self, watch: Any) -> None:
        self.watch = watch
        self.depth = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.JoinedStr | ast.pattern | ast.arg):
            return node
        self.depth += isinstance(node, ast.FunctionDef)
        inner = [old for block in blocks(node) for old in block]
        in_class = isinstance(node, ast.ClassDef)
        assigned = {old: [] if in_class else assigned_names(old) for old in inner}
        self.generic_visit(node)
        for block in blocks(node) if self.depth else ():
            block[:] = [
                new
                for old in block
                for new in (*self.prelude(old), old, *_reports(assigned[old], old))
            ]
        if isinstance(node, ast.FunctionDef):
            node.body[:0] = _reports([entry.arg for entry in all_parameters(node)], node)
        self.depth -= isinstance(node, ast.FunctionDef)
        plain = isinstance(node, ast.Constant | ast.Starred | ast.Slice)
        loaded = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if self.depth and isinstance(node, ast.expr) and loaded and not plain:
            return node if _holds_slice(node) else self.watch(node, node)
        return node

    def prelude(self, statement: ast.stmt) -> list[ast.stmt]:
        watched = [self.watch(statement, ast.Constant(None))]
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            watched.append(self.watch(statement.target, ast.Name(statement.target.id, ast.Load())))
        return [ast.copy_location(ast.Expr(call), statement) for call in watched]


def _reports(names: list[str], place: ast.AST) -> list[ast.stmt]:
    hook = variable(_HOOK)
    return [ast.copy_location(evaluate(hook(name, variable(name))), place) for name in names]


def _holds_slice(node: ast.AST) -> bool:
    return isinstance(node, ast.Tuple) and any(isinstance(item, ast.Slice) for item in node.elts)


def summarise(value: Any, dialect: Dialect, depth: int = 3) -> Any:
    """`value` without the tensors in it, which would keep all activations alive."""
    if (described := dialect.tensor_type(value)) is not None:
        return described
    if isinstance(value, dialect.shape_classes):
        return tuple(cast(Any, value))
    if depth and isinstance(value, list | tuple) and len(value) <= _LONGEST_SEQUENCE:
        items = [summarise(item, dialect, depth - 1) for item in value]
        return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
    if depth and isinstance(value, dict):
        return {name: summarise(item, dialect, depth - 1) for name, item in value.items()}
    return value


def key_of(summary: Any) -> Any:
    if isinstance(summary, list | tuple):
        return type(summary), *map(key_of, summary)
    if type(summary) is dict:
        return dict, *((name, key_of(item)) for name, item in summary.items())
    if isinstance(summary, TensorType | int | float | str | types.MethodType):
        return type(summary), summary if not isinstance(summary, types.MethodType) else id(
            summary.__func__
        )
    return id(summary)


def common_type(observed: list[Any]) -> TensorType | None:
    tensors = [seen for seen in observed if isinstance(seen, TensorType)]
    if len({(seen.rank, seen.dtype) for seen in tensors}) != 1:
        return None
    sizes = zip(*(seen.shape for seen in tensors))
    return TensorType(tuple(a[0] if len(set(a)) == 1 else None for a in sizes), tensors[0].dtype)
