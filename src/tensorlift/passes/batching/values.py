"""What is known about a value under a map: its leading axes, and how many others it has."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from tensorlift.errors import UnsupportedError
from tensorlift.pivot.scopes import Function

Lead = tuple[int, ...]
"""The maps whose axes come first in a tensor. The outermost map is 0."""


@dataclass(frozen=True)
class Tensor:
    lead: Lead
    rank: int | None
    """The number of axes of one example."""
    source: tuple[ast.expr, int] | None = field(default=None, compare=False)
    """The expression that made it, and the number of maps around that."""
    absent: bool = False
    """Whether it is an optional argument that this call leaves out, or is computed from one."""


@dataclass(frozen=True)
class Group:
    """A tuple, or with `keys` a dict or a record."""

    items: tuple[Value, ...]
    keys: tuple[object, ...] = ()


@dataclass(frozen=True)
class Many:
    """Any number of values of one kind."""

    item: Value


@dataclass(eq=False)
class Frame:
    """The variables of one call of a function."""

    outer: Frame | None = None
    values: dict[str, Value] = field(default_factory=dict)
    unsure: set[str] = field(default_factory=set)
    """Those that are not assigned on every path."""
    results: list[Value] = field(default_factory=list)

    def lookup(self, name: str) -> Value:
        if name in self.values or self.outer is None:
            return self.values.get(name)
        return self.outer.lookup(name)

    def tensors(self) -> dict[str, Tensor]:
        """The variables that are sure to hold a tensor, the function's own first."""
        own = {
            name: value
            for name, value in self.values.items()
            if isinstance(value, Tensor) and name not in self.unsure and name != "_"
        }
        others = self.outer.tensors() if self.outer else {}
        return own | {name: value for name, value in others.items() if name not in self.values}


@dataclass(frozen=True)
class Closure:
    function: Function
    frame: Frame


Value = Tensor | Group | Many | Closure | None
"""`None` is anything that holds no tensor."""


class Widen(Exception):
    """The tensor that `source` makes has to be repeated along more leading axes."""

    def __init__(self, source: tuple[ast.expr, int], lead: Lead) -> None:
        self.source, self.lead = source, lead


def refuse(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} has no translation in code that is mapped over examples",
        help="write this part for the whole batch, outside `vmap`",
    )


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Group):
        yield from (found for item in value.items for found in tensors_in(item))
    elif isinstance(value, Many):
        yield from tensors_in(value.item)


def lead_of(values: Iterable[Value]) -> Lead:
    """All the maps that any of `values` depends on."""
    return tuple(sorted({level for v in values for x in tensors_in(v) for level in x.lead}))


def changed(value: Value, change: Callable[[Tensor], Tensor]) -> Value:
    """`value` with each of its tensors changed."""
    if isinstance(value, Group):
        return Group(tuple(changed(item, change) for item in value.items), value.keys)
    if isinstance(value, Many):
        return Many(changed(value.item, change))
    return change(value) if isinstance(value, Tensor) else value


def require_lead(value: Value, lead: Lead) -> None:
    """Starts over if a tensor of `value` lacks one of the leading axes."""
    for tensor in tensors_in(value):
        if not tensor.absent and not {*lead} <= {*tensor.lead}:
            if tensor.source is None or tensor.source[1] <= max(lead):
                raise refuse("a tensor that is shared at first and then differs by example")
            raise Widen(tensor.source, lead)


def join(first: Value, second: Value) -> Value:
    """What a variable holds that may hold either."""
    if first is None or second is None or isinstance(first, Closure):
        return first or second
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        if first.absent != second.absent:
            return second if first.absent else first
        for tensor in (first, second):
            require_lead(tensor, lead_of([first, second]))
        return first if first.rank == second.rank else replace(first, rank=None)
    if (
        isinstance(first, Group)
        and isinstance(second, Group)
        and (len(first.items), first.keys) == (len(second.items), second.keys)
    ):
        return Group(tuple(map(join, first.items, second.items)), first.keys)
    if isinstance(first, Group | Many) and isinstance(second, Group | Many):
        return Many(join(item_of(first), item_of(second)))
    if lead_of([first, second]):
        raise refuse("a value that is either a tensor or a collection")
    return first


def join_all(values: Iterable[Value]) -> Value:
    found: Value = None
    for value in values:
        found = join(found, value)
    return found


def item_of(value: Group | Many) -> Value:
    return value.item if isinstance(value, Many) else join_all(value.items)
