"""Loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, as_tensor, cast, if_else, loop, scan, writes
from tensorlift.pivot import ops


def spread(results: Any) -> Sequence[Any]:
    """What a body returns, as a sequence even where it is one value."""
    return results if isinstance(results, tuple | list) else (results,)


def packed(results: Sequence[Any]) -> Any:
    """The inverse of `spread`."""
    return results[0] if len(results) == 1 else tuple(results)


def _like(body: Any) -> Callable[[Any], Any]:
    """Gives a wrapper the name of `body`, for the subgraph."""
    return functools.wraps(body, assigned=("__name__",), updated=())


@writes(ops.scan)
def write_scan(body: Any, carry: Any, xs: Any, *, length: Any, reverse: bool, unroll: Any) -> Any:
    step = _like(body)(lambda *values: spread(body(*values)))
    starts, rows = [*map(as_tensor, carry)], [*map(as_tensor, xs)]
    length = rows[0].shape[0] if length is None else length
    return packed(scan(step, starts, rows, length=length, reverse=reverse))


@writes(ops.while_loop)
def write_while_loop(condition: Any, body: Any, carry: Any) -> Any:
    step = _like(body)(lambda _round, *values: spread(body(*values)))
    return packed(loop(step, [*map(as_tensor, carry)], condition=condition))


@writes(ops.fori_loop)
def write_fori_loop(lower: Any, upper: Any, body: Any, carry: Any, *, unroll: Any) -> Any:
    stated = next(iter(getattr(body, "__annotations__", {}).values()), None)
    dtype = getattr(stated, "dtype", "int32")
    lower, upper = (cast(b, "int64") if isinstance(b, Tensor) else b for b in (lower, upper))
    is_from_zero = isinstance(lower, int) and lower == 0

    @_like(body)
    def step(position: Tensor, *values: Tensor) -> Sequence[Any]:
        return spread(body(cast(position if is_from_zero else position + lower, dtype), *values))

    count = upper if is_from_zero else upper - lower
    return packed(loop(step, [*map(as_tensor, carry)], count=count))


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
        return if_else(
            position <= middle, lambda: choose(first, middle), lambda: choose(middle + 1, last)
        )

    return choose(0, len(branches) - 1)
