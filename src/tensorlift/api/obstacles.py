"""Finds everything that keeps a model from a target, rather than only the first thing."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorlift.drafts import ModelDraft
from tensorlift.errors import Error, UnsupportedError
from tensorlift.frameworks.running import replaced
from tensorlift.lifting.lifter import Lifter
from tensorlift.pivot.info import Origin, info
from tensorlift.pivot.notes import Note
from tensorlift.printing.models import ModelLowering


@dataclass(frozen=True)
class Obstacle:
    """Something that a target cannot take."""

    cause: str
    help: str | None
    origin: Origin | None
    blocks: bool
    """If not, the model migrates, but raises there or loses its comments and names."""

    def __str__(self) -> str:
        where = f"{self.origin}: " if self.origin else ""
        return f"{where}{self.cause}"


def find_obstacles(translate: Callable[[], ModelDraft]) -> list[Obstacle]:
    """What `translate` refuses, in the order of the source's lines."""
    try:
        notes = [note for note in translate().notes if _is_obstacle(note)]
    except Error as error:
        first = Obstacle(error.cause, error.help, error.origin, blocks=True)
        found = {(x.origin, x.help): x for x in [*_survey(translate), first]}
        return sorted(found.values(), key=_position)
    return [Obstacle(note.message, None, note.origin, blocks=False) for note in notes]


def _survey(translate: Callable[[], ModelDraft]) -> list[Obstacle]:
    """Translates again, and leaves each node that is refused as it stands."""
    found: list[Obstacle] = []
    ran: list[bool] = []

    def tolerant(kind: type[ast.NodeTransformer]) -> contextlib.AbstractContextManager[None]:
        original = kind.visit

        def visit(visitor: ast.NodeTransformer, node: ast.AST) -> Any:
            is_statement = isinstance(node, ast.stmt)
            ran.append(bool(info(node).observed) if is_statement else all(ran[-1:]))
            count = len(found)
            try:
                return original(visitor, node)
            except UnsupportedError as error:
                # After a refusal among its parts, a node's own may be a mere consequence.
                if len(found) == count:
                    cause = error.cause if ran[-1] else f"this never ran: {error.cause}"
                    found.append(Obstacle(cause, error.help, error.origin, blocks=ran[-1]))
                    for operand in _operands(node):
                        visitor.visit(operand)
                return [node] if is_statement else node
            finally:
                ran.pop()

        return replaced(kind, "visit", visit)

    # What a half translated program raises further on says nothing about the source.
    with tolerant(Lifter), tolerant(ModelLowering), contextlib.suppress(Exception):
        translate()
    return found


def _is_obstacle(note: Note) -> bool:
    """A part that would raise in the output, or that forces the whole through the graph."""
    return note.kind == "untranslated" or (note.kind, note.topic) == ("changed", "graph")


def _operands(node: ast.AST) -> list[ast.expr]:
    """What a refused call or attribute is applied to, which may be refused in its turn."""
    if isinstance(node, ast.Call):
        return [*_operands(node.func), *node.args]
    if isinstance(node, ast.Attribute) and not isinstance(node.value, ast.Name | ast.Attribute):
        return [node.value]
    return []


def _position(obstacle: Obstacle) -> tuple[str, int]:
    return (obstacle.origin.file, obstacle.origin.line) if obstacle.origin else ("", 0)
