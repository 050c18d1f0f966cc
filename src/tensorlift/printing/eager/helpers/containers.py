"""Nested arguments."""

from collections import OrderedDict
from typing import Any


def leaves(tree: Any) -> Any:
    """The arrays in nested containers, in JAX's order: dicts by sorted key, and no `None`s."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in (tree if isinstance(tree, OrderedDict) else sorted(tree))]
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]
