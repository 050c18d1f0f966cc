"""Nested dicts, lists, tuples and dataclasses of arrays, as models take and return them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting around `function` of each leaf, visited in the order of `leaves`."""
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        mapped = {key: map_leaves(function, tree[key]) for key in sorted_keys(tree)}
        return {key: mapped[key] for key in tree}
    if _is_record(tree):
        twin = copy.copy(tree)
        for name, value in map_leaves(function, _fields(tree)).items():
            object.__setattr__(twin, name, value)  # It may be frozen.
        return twin
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*items)
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def named_leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its subscripts, such as `[0]['mean']`. Keys are sorted; `None` is no leaf."""
    if isinstance(tree, Mapping):
        for key in sorted_keys(tree):
            yield from named_leaves(tree[key], f"{prefix}[{key!r}]")
    elif _is_record(tree):
        yield from named_leaves(_fields(tree), prefix)
    elif isinstance(tree, list | tuple):
        for index, item in enumerate(tree):
            yield from named_leaves(item, f"{prefix}[{index}]")
    elif tree is not None:
        yield prefix, tree


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`, with a dict's in the order of its sorted keys."""
    return [leaf for _, leaf in named_leaves(tree)]


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """The nesting of `tree` around other leaves."""
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def _is_record(tree: Any) -> bool:
    return dataclasses.is_dataclass(tree) and not isinstance(tree, type)


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}


def sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """The keys in the order in which their leaves are visited."""
    try:
        return sorted(mapping)
    except TypeError:
        return sorted(mapping, key=repr)
