"""Nested arguments."""

from collections import OrderedDict
from typing import Any


def leaves(tree: Any) -> Any:
    """The arrays in nested containers, in JAX's order: dicts by sorted key, and no `None`s."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in (tree if isinstance(tree, OrderedDict) else sorted(tree))]
    if not isinstance(tree, (list, tuple)):
        return [] if tree is None else [tree]
    found: list[Any] = []
    for item in tree:
        found += [item] if hasattr(item, "__dlpack__") else leaves(item)
    return found
