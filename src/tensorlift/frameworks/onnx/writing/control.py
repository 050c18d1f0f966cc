"""Loops and branches. What a loop carries may be a record of tensors, such as a complex number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift import trees
from tensorlift.frameworks.onnx.building import (
    Tensor,
    as_tensor,
    build,
    cast,
    if_else,
    loop,
    scan,
    writes,
)
from tensorlift.pivot import ops
from tensorlift.pivot.notes import note


def spread(results: Any) -> Sequence[Any]:
    """What a body returns, as a sequence even where it is one value."""
    return results if isinstance(results, tuple | list) else (results,)


def packed(results: Sequence[Any]) -> Any:
    """The inverse of `spread`."""
    return results[0] if len(results) == 1 else tuple(results)


def named_like(body: Any) -> Callable[[Any], Any]:
    """Gives a wrapper the name of `body`, for the subgraph, and its parameters' types."""
    return functools.wraps(body, assigned=("__name__", "__annotations__"), updated=())


def _tensors(values: Any) -> list[Tensor]:
    return [*map(as_tensor, trees.leaves(values))]


@writes(ops.scan)
def write_scan(body: Any, carry: Any, xs: Any, *, length: Any, reverse: bool, unroll: Any) -> Any:
    returned: list[Any] = []

    @named_like(body)
    def step(*values: Tensor) -> list[Any]:
        returned.extend(spread(body(*trees.with_leaves([*carry, *xs], values))))
        return trees.leaves(returned)

    rows = _tensors(xs)
    length = rows[0].shape[0] if length is None else length
    results = scan(step, _tensors(carry), rows, length=length, reverse=reverse)
    return packed(trees.with_leaves(returned, results))


@writes(ops.while_loop)
def write_while_loop(condition: Any, body: Any, carry: Any) -> Any:
    @named_like(body)
    def step(_round: Tensor, *values: Tensor) -> list[Any]:
        return trees.leaves(body(*trees.with_leaves(carry, values)))

    def holds(*values: Tensor) -> Any:
        return condition(*trees.with_leaves(carry, values))

    return packed(trees.with_leaves(carry, loop(step, _tensors(carry), condition=holds)))


@writes(ops.fori_loop)
def write_fori_loop(lower: Any, upper: Any, body: Any, carry: Any, *, unroll: Any) -> Any:
    stated = next(iter(getattr(body, "__annotations__", {}).values()), None)
    dtype = getattr(stated, "dtype", "int32")
    lower, upper = (cast(b, "int64") if isinstance(b, Tensor) else b for b in (lower, upper))
    is_from_zero = isinstance(lower, int) and lower == 0

    @named_like(body)
    def step(done: Tensor, *values: Tensor) -> list[Any]:
        position = cast(done if is_from_zero else done + lower, dtype)
        return trees.leaves(body(position, *trees.with_leaves(carry, values)))

    count = upper if is_from_zero else upper - lower
    return packed(trees.with_leaves(carry, loop(step, _tensors(carry), count=count)))


@writes(ops.cond)
def write_cond(predicate: Any, if_true: Any, if_false: Any) -> Any:
    return if_else(predicate, if_true, if_false)


@writes(ops.switch)
def write_switch(position: Any, *branches: Any) -> Any:
    def choose(first: int, last: int) -> Any:
        """Halves the range, so that the subgraphs do not nest once for each branch."""
        if first == last:
            return branches[first]()
        middle = (first + last) // 2
        return build.cond(
            position <= middle, lambda: choose(first, middle), lambda: choose(middle + 1, last)
        )

    return choose(0, len(branches) - 1)


@writes(ops.print_formatted)
def write_print(*_values: Any, **_format: Any) -> None:
    note("declared", "printing", "an ONNX graph cannot print, so this prints nothing")
