"""Runs the statements of a function. A test that only the graph can decide becomes a node.

Python runs each expression and simple statement itself, with the variables as its globals.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlift.errors import Error, UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor
from tensorlift.frameworks.onnx.models.changes import branch
from tensorlift.frameworks.onnx.models.loops import Carrier, FirstRoundDiffers
from tensorlift.frameworks.onnx.models.scalars import Rounds, Scalar, plain, truth, wrapped
from tensorlift.pivot.info import Origin, info, placed
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.sizes import Size
from tensorlift.pivot.statements import blocks, read_names

_MOST_FORKS = 64
"""Of those that copy the rest of a function into both arms."""
_ITEM = "__item__"
_END: Any = object()


@dataclass(eq=False)
class Function:
    """A function's body in plain Python."""

    body: Sequence[ast.stmt]
    captured: frozenset[str]
    """The variables that its inner functions read."""
    lists: Collection[str]
    """The variables whose lists are only appended to, and then stacked or joined."""


@dataclass(eq=False)
class _Items:
    """What a loop goes through. Both arms of a branch inside it may ask for the rest."""

    source: Iterator[Any]
    seen: list[Any] = field(default_factory=list)

    def get(self, position: int) -> Any:
        if position == len(self.seen):
            self.seen.append(next(self.source, _END))
        return self.seen[position]


@dataclass(frozen=True)
class _Next:
    """The end of a round."""

    loop: ast.For | ast.While
    items: _Items | None = None
    position: int = 0


Tasks = tuple[ast.stmt | _Next, ...]


class Flow:
    def __init__(self, compiled: Callable[[ast.Module | ast.Expression], Any]) -> None:
        self.reached: set[Origin | None] = set()
        """The statements that have become part of the graph."""
        self.last_return: ast.Return | None = None
        self.inputs: Sequence[Tensor] = ()
        self.forks = 0
        self.code = functools.cache(
            lambda node: compiled(
                ast.Expression(node) if isinstance(node, ast.expr) else ast.Module([node], [])
            )
        )

    def call(self, function: Function, outer: dict[str, Any], arguments: dict[str, Any]) -> Any:
        result = _Call(self, function, outer | arguments).run((*function.body,), function.captured)
        return None if result is _END else result


class _Call:
    def __init__(self, flow: Flow, function: Function, variables: dict[str, Any]) -> None:
        self.flow, self.function, self.variables = flow, function, variables

    def value(self, node: ast.expr | ast.stmt) -> Any:
        return eval(self.flow.code(node), self.variables)

    def run(self, tasks: Tasks, later: frozenset[str]) -> Any:
        """What the tasks return, or else `_END`. `later` are the variables read after them."""
        while tasks:
            task, tasks = tasks[0], tasks[1:]
            origin = info(task.loop if isinstance(task, _Next) else task).origin
            self.flow.reached.add(origin)
            with translating(origin):
                try:
                    tasks, result = self.step(task, tasks, later)
                except (Error, RecursionError):
                    raise
                except Exception as error:
                    raise UnsupportedError(
                        f"this has no translation to ONNX: {type(error).__name__}: {error}",
                        help="express it with tensors, or choose another target",
                    ) from error
            if result is not _END:
                return result
        return _END

    def step(self, task: ast.stmt | _Next, rest: Tasks, later: frozenset[str]) -> tuple[Tasks, Any]:
        """The tasks that are left after one, and what it returns."""
        match task:
            case ast.Return(value):
                result = value and self.value(value)
                self.flow.last_return = task
                return (), result
            case ast.If(test, body, orelse):
                flag = truth(self.value(test))
                if isinstance(flag, Scalar):
                    return self.open_branch(task, flag, rest, later)
                rest = (*(body if flag else orelse), *rest)
            case ast.Assert(test):
                if isinstance(flag := truth(self.value(test)), Scalar):
                    _note_dropped_check()
                elif not flag:
                    raise AssertionError("an assertion fails")
            case ast.For(iter=source):
                items = as_rounds(self.value(source))
                if isinstance(items, Rounds):
                    self.open_loop(task, items, later | _read_by(rest))
                    return (*task.orelse, *rest), _END
                rest = (_Next(task, _Items(iter(items))), *rest)
            case _Next(ast.For() as loop, _Items() as items, position):
                if (item := items.get(position)) is _END:
                    return (*loop.orelse, *rest), _END
                self.bind(loop, item)
                rest = (*loop.body, _Next(loop, items, position + 1), *rest)
            case (ast.While() as loop) | _Next(ast.While() as loop):
                if isinstance(flag := truth(self.value(loop.test)), Scalar):
                    self.open_loop(loop, None, later | _read_by(rest))
                elif flag:
                    return (*loop.body, _Next(loop), *rest), _END
                rest = (*loop.orelse, *rest)
            case ast.Break() | ast.Continue():
                end = next(at for at, other in enumerate(rest) if isinstance(other, _Next))
                rest = rest[end + isinstance(task, ast.Break) :]
            case ast.stmt():
                self.value(task)
        return rest, _END

    def bind(self, loop: ast.For, item: Any) -> None:
        self.variables[_ITEM] = item
        self.value(_binding(loop))
        del self.variables[_ITEM]

    def open_branch(
        self, node: ast.If, flag: Scalar, rest: Tasks, later: frozenset[str]
    ) -> tuple[Tasks, Any]:
        for arm, other in ((node.body, node.orelse), (node.orelse, node.body)):
            if arm and isinstance(arm[-1], ast.Raise) and not _jumps(arm):
                if _is_refusal(arm[-1], self):
                    flag.refuse()  # The source would go on here, so the graph must not.
                _note_dropped_check()
                return (*other, *rest), _END
        self.require_repeatable(node)
        forks = _jumps([node])
        self.flow.forks += forks
        if self.flow.forks > _MOST_FORKS:
            flag.refuse()
        inside, outside = (rest, ()) if forks else ((), rest)
        later |= _read_by(outside)
        first, second = (
            functools.partial(self.run, (*arm, *inside), later) for arm in (node.body, node.orelse)
        )
        return outside, branch(flag, (first, second), self.variables, later)

    def open_loop(
        self, node: ast.For | ast.While, rounds: Rounds | None, later: frozenset[str]
    ) -> None:
        self.require_repeatable(node)
        if _jumps(node.body):
            raise UnsupportedError(
                "the rounds of this loop are counted at run time, and it may leave one early",
                help="put the condition into the head of a `while`",
            )
        wanted = later | _read_by((node,))

        def body(*item: Any) -> None:
            if isinstance(node, ast.For):
                self.bind(node, *item)
            self.run((*node.body,), wanted)

        def carrier() -> Carrier:
            return Carrier(self.variables, wanted - own, self.function.lists)

        # A loop's own variable is set anew in each round, whatever it held before.
        targets = ast.walk(node.target) if isinstance(node, ast.For) else ()
        own = {name.id for name in targets if isinstance(name, ast.Name)}
        for name in own:
            self.variables.pop(name, None)
        if isinstance(node, ast.While):
            carrier().conditional(lambda: truth(self.value(node.test)), body)
            return
        assert rounds is not None
        try:
            carrier().counted(rounds, body)
        except FirstRoundDiffers:
            if not _is_an_axis(rounds.count, self.flow.inputs):
                raise
            body(rounds.item(0))
            others = Rounds(plain(wrapped(rounds.count) - 1), lambda at: rounds.item(at + 1))
            carrier().counted(others, body)
        for name in own:
            self.variables.pop(name, None)

    def require_repeatable(self, node: ast.stmt) -> None:
        if any(isinstance(self.variables.get(name), Iterator) for name in read_names(node)):
            raise UnsupportedError(
                "an iterator is used where only the graph can tell how often this runs",
                help="take its items before the branch or the loop",
            )


def as_rounds(items: Any) -> Any:
    """`items`, or `Rounds` for the rows of a tensor whose first size is free."""
    if isinstance(items, Tensor) and items.shape and isinstance(items.shape[0], Size):
        return Rounds(items.shape[0], lambda position: items[plain(position)])
    return items


def _is_an_axis(count: Size, inputs: Sequence[Tensor]) -> bool:
    """Whether the first round takes place for any input that is not empty."""
    return any(count in x.shape for x in inputs)


def _is_refusal(node: ast.Raise, call: _Call) -> bool:
    kind = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    return kind is not None and call.value(kind) is NotImplementedError


def _note_dropped_check() -> None:
    note("changed", "check", "ONNX cannot raise, so the graph leaves this check of its input out")


@functools.lru_cache(maxsize=256)
def _binding(loop: ast.For) -> ast.stmt:
    return placed(ast.Assign([loop.target], ast.Name(_ITEM, ast.Load())), loop)


def _jumps(statements: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Return | ast.Break | ast.Continue)
        or (not isinstance(node, ast.FunctionDef | ast.ClassDef) and any(map(_jumps, blocks(node))))
        for node in statements
    )


def _read_by(tasks: Tasks) -> frozenset[str]:
    nodes = (task.loop if isinstance(task, _Next) else task for task in tasks)
    return frozenset().union(*map(read_names, nodes))
