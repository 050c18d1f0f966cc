"""A function's example arguments: their names, which are static, and which sizes stay free."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorlift.errors import UsageError
from tensorlift.graphs.containers import is_literal
from tensorlift.pivot.notes import note
from tensorlift.pivot.sizes import Symbol
from tensorlift.pivot.statements import fresh_name


def with_arguments(function: Any, fixed: dict[int, Any]) -> Callable[..., Any]:
    def partial(*args: Any) -> Any:
        remaining = iter(args)
        count = len(args) + len(fixed)
        return function(*(fixed[at] if at in fixed else next(remaining) for at in range(count)))

    return partial


def static_positions(static_argnums: int | Sequence[int], count: int) -> set[int]:
    positions = [static_argnums] if isinstance(static_argnums, int) else [*static_argnums]
    if not all(isinstance(at, int) and -count <= at < count for at in positions):
        raise UsageError(f"`static_argnums` is {static_argnums}, but there are {count} arguments")
    return {position % count for position in positions}


def argument_names(function: Any, count: int) -> list[str]:
    try:
        entries = [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):
        entries = []
    named = [entry.name for entry in entries if entry.kind <= entry.POSITIONAL_OR_KEYWORD]
    names: list[str] = []
    for position in range(count):
        default = "x" if count == 1 else f"x{position}"
        wanted = named[position] if position < len(named) else default
        names.append(fresh_name(wanted if wanted != "_" else "unused", names))
    return names


def built_in_arguments(
    args: Sequence[Any], names: list[str], static: Collection[int]
) -> dict[int, Any]:
    """The static arguments that cannot be written out, which the output therefore does not take."""
    built_in = {at: args[at] for at in static if not is_literal(args[at])}
    for position in built_in:
        message = f"the output has `{names[position]}` built in, and does not take it"
        note("fixed", "static-argument", message)
    return built_in


def requests_by_position(request: Any, names: list[str]) -> Sequence[Any]:
    """`dynamic_shapes`, with one entry for each argument."""
    if isinstance(request, Mapping) and set(request) <= set(names):
        request = [request.get(name) for name in names]
    elif isinstance(request, str | Mapping) and len(names) == 1:
        request = [request]
    if not isinstance(request, tuple | list) or len(request) != len(names):
        raise UsageError(
            "`dynamic_shapes` needs one entry per argument, or a dict by argument name",
            help=f'for example {{"{names[0] if names else "x"}": {{0: "batch"}}}}',
        )
    return request


def is_shape_request(entry: Any) -> bool:
    """Whether a part of `dynamic_shapes` speaks of one array, not of a container."""
    by_axis = isinstance(entry, Mapping) and all(type(key) is int for key in entry)
    return entry is None or isinstance(entry, str) or by_axis


def trial_sizes(symbols: Sequence[Symbol]) -> list[dict[Symbol, int]]:
    """The least that a free size may be, and an odd and an even size that no other one has."""
    steps = ((1, 0), (7, 2), (10, 2)) if symbols else ()
    return [{one: first + step * at for at, one in enumerate(symbols)} for first, step in steps]
