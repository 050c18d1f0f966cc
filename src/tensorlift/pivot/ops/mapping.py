"""Maps and loops as models write them. `passes/loops.py` and `passes/batching` remove them all."""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import op


@op()
def example_of(x: Code, *, axis: Any, level: Any) -> None:
    """Inside the `for_examples` of the same `level`: the slice of `x` that is being worked on."""


@op()
def for_examples(result: Code, *, axis: Any, level: Any) -> None:
    """`result` for each of its examples, stacked along `axis`. With `None`, it is one for all."""


@op()
def scan_steps(step: Code, carry: Code, xs: Code, *, length: Any, reverse: Any) -> None:
    """Runs `step(carry, x) -> (carry, y)` along the first axis. Gives the carry and the `y`s.

    `xs` is a tensor, a tuple of them, or `None` for `length` steps.
    """


@op()
def count_steps(step: Code, carry: Code, *, start: Any, stop: Any) -> None:
    """Replaces `carry` by `step(i, carry)` for each `i` from `start` up to before `stop`."""


@op()
def repeat_while(step: Code, carry: Code, condition: Code) -> None:
    """Replaces `carry` by `step(carry)` for as long as `condition(carry)` holds."""
