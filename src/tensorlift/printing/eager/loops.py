"""What differs between the targets in a Python loop over arrays."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, variable
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.statements import assign

UNUSED = "_"

Head = tuple[Any, Any, list[ast.stmt], list[ast.stmt]]
"""The target and the iterable of a `for`, what precedes it, and what opens its body."""


class Loops:
    """Loops that iterate over arrays and gather their results in lists. A target overrides."""

    clips_integers = False
    """Whether an index that has to be held within its axis may be a Python integer."""

    def forever(self) -> Any:
        """The test of a loop that is left by `break`."""
        return True

    def counter(self, bounds: tuple[Any, ...], dtype: str | None) -> Code:
        """The values of a counter: scalars of `dtype`, or without one whatever can index."""
        return builtin("range")(*bounds)

    def storage(self, kind: TensorType | None, length: Any) -> Code | None:
        """What `store` fills with a scan's stacked result of this type. `None` asks for a list."""
        return None

    def store(self, name: str, step: Code, value: ast.expr) -> ast.stmt:
        return assign(variable(name)[step], value)

    def stored(self, storage: Code) -> Code:
        """The array in a `storage` that has been filled."""
        return storage

    def rows(self, x: Code, reverse: bool) -> Code:
        return ops.flip(x, axis=0) if reverse else x

    def head(
        self,
        rows: dict[str, Code],
        step: str | None,
        length: Any,
        reverse: bool,
        fresh: Callable[[str], str],
    ) -> Head:
        """Binds each name of `rows` to a row of its array, and `step` to that row's position."""
        if not rows:
            steps = builtin("range")(length)
            return step or UNUSED, builtin("reversed")(steps) if reverse and step else steps, [], []
        rows = {name: self.rows(x, reverse) for name, x in rows.items()}
        if reverse and step:
            rows = {step: builtin("reversed")(builtin("range")(length)), **rows}
        target: Any
        target, iterable = next(iter(rows.items()))
        if len(rows) > 1:
            target, iterable = tuple(rows), builtin("zip")(*rows.values())
        if step and not reverse:
            target, iterable = (step, target), builtin("enumerate")(iterable)
        return target, iterable, [], []
