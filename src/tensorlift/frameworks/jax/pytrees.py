"""Takes a function's arguments apart, and puts its results together, in the user's containers."""

from __future__ import annotations

import collections
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from tensorlift.errors import UnsupportedError
from tensorlift.graphs.containers import Containers, is_literal, is_named_tuple, leaves_of
from tensorlift.graphs.graph import Graph, Value, item
from tensorlift.graphs.hints import identifier
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, member, module
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.notes import note


def _is_leaf(tree: Any) -> bool:
    return bool(jax.tree_util.all_leaves([tree]))


def _children(tree: Any) -> list[tuple[Any, Any]]:
    """The keys and children of one node."""
    pairs, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda inner: inner is not tree)
    return [(path[0], child) for path, child in pairs]


def _keys(tree: Any) -> list[Any]:
    """For each child, its key and whether that is an attribute; `None` if neither plainly works."""

    def key_of(entry: Any, child: Any) -> tuple[Any, bool] | None:
        if isinstance(entry, jax.tree_util.GetAttrKey):
            record = is_named_tuple(tree) or dataclasses.is_dataclass(tree)
            return (
                (entry.name, True) if record and getattr(tree, entry.name, None) is child else None
            )
        if isinstance(entry, jax.tree_util.SequenceKey) and isinstance(tree, tuple | list):
            return entry.idx, False
        if isinstance(entry, jax.tree_util.DictKey) and isinstance(tree, Mapping):
            # A frozen dict hands out copies of its inner dicts.
            found = tree.get(entry.key)
            same = found is child or (isinstance(found, Mapping) and isinstance(child, dict))
            return (entry.key, False) if same and is_literal(entry.key) else None
        return None

    return [key_of(*pair) for pair in _children(tree)]


def _skeleton(tree: Any) -> Any:
    if type(tree) is dict:
        return {key: _skeleton(tree[key]) for key in sorted(tree)}
    if type(tree) in (list, tuple):
        return type(tree)(map(_skeleton, tree))
    return None if tree is None else 0 if _is_leaf(tree) else object


def _is_open(tree: Any) -> bool:
    """Whether the children of a custom node can be reached, and theirs too."""
    inner = [child for _, child in _children(tree) if child is not None and not _is_leaf(child)]
    return all(None not in _keys(node) for node in (tree, *inner))


def names_on(path: Any) -> list[str]:
    """The keys and attributes on the way to a leaf that say something about it."""
    names = [getattr(entry, "key", None) or getattr(entry, "name", None) for entry in path]
    return [name for name in names if isinstance(name, str) and name.strip("_") != "value"]


def has_settings(structure: Any) -> bool:
    """Whether a node of this tree structure carries static data, other than the keys of a dict."""
    kind, data = structure.node_data() or (tuple, None)
    own = not issubclass(kind, tuple | Mapping) and bool(jax.tree.leaves(data))
    return bool(own) or any(map(has_settings, structure.children()))


class Pytrees(Containers):
    """The containers of one function. For a target other than JAX, custom ones are lists."""

    def __init__(self, graph: Graph, *, native: bool) -> None:
        super().__init__(graph)
        self.native = native
        self.templates: dict[str, Value] = {}

    def _imported(self, kind: type) -> Code | None:
        return _importable(kind) if self.native else None

    def _leaves(self, value: Value, tree: Any, types: Iterator[TensorType]) -> list[Value]:
        if tree is None:
            return []
        if _is_leaf(tree):
            value.type = next(types)
            return [value]
        plain = isinstance(tree, dict | list | tuple)
        if type(tree) not in (dict, list, tuple) and (self.native or plain):
            self._like.setdefault(type(tree), value)
            self._like.setdefault(jax.tree.structure(tree), value)
        if type(tree) is dict:
            self._keyed.setdefault(tuple(sorted(tree)), value)
        if (plain or (self.native and _is_open(tree))) and None not in (keys := _keys(tree)):
            if type(tree) in (tuple, list):
                value.attributes["length"] = len(tree)
            found, parts = [], {}
            for (key, by_attribute), (_, child) in zip(keys, _children(tree)):
                part = parts[key] = item(value, key)
                part.attributes["attribute"] = by_attribute
                found += self._leaves(part, child, types)
            # Only JAX takes an ordered dict in its own order.
            order = sorted(parts) if isinstance(tree, dict) and not self.native else parts
            value.attributes["leaves"] = [leaf for key in order for leaf in leaves_of(parts[key])]
            if self.native and type(tree) in (dict, list, tuple):
                self.templates.setdefault(repr(_skeleton(tree)), value)
            return found
        paths = [path for path, _ in jax.tree.leaves_with_path(tree)]
        node = self.graph.add(Value(ops.leaves, (value,)))
        for output, path in zip(node.with_outputs(next(types) for _ in paths).results, paths):
            output.hint = "_".join(map(identifier, names_on(path)[-2:])) or "leaf"
        value.attributes["leaves"] = node.results
        return node.results

    def put_together(self, structure: Any, leaves: Iterator[Value]) -> Any:
        """The nest of values for a result with this tree structure."""
        if jax.tree_util.treedef_is_leaf(structure) and structure.node_data() is None:
            return next(leaves)
        kind, data = structure.node_data()
        if kind is type(None):
            return None
        plain = issubclass(kind, dict | list | tuple)
        if not plain and not self.native:
            return [next(leaves) for _ in range(structure.num_leaves)]
        named = issubclass(kind, tuple) and hasattr(kind, "_fields")
        if self.native and not named and structure in self._like:
            values = [next(leaves) for _ in range(structure.num_leaves)]
            return self._host(ops.rebuild_like, self._like[structure], values)
        children = [self.put_together(child, leaves) for child in structure.children()]
        if kind in (tuple, list):
            return kind(children)
        if named:
            return self._construct(kind, dict(zip(kind._fields, children)))
        if kind in (dict, collections.OrderedDict, collections.defaultdict):
            return self._mapping(kind, data, children)
        return self._custom(structure, children)

    def _stand_in(self, kind: type, arrays: dict[str, Any], static: dict[str, Any]) -> Value:
        """An instance of a new dataclass, for one that a standalone file cannot import."""
        message = f"the output defines its own `{kind.__name__}`, with the fields but no methods"
        if kind not in self._classes:
            note("declared", "result-class", message)
        record = member("dataclasses", "make_dataclass")(kind.__name__, [*arrays, *static])
        register = module("jax").tree_util.register_dataclass
        spelled = self._define(kind, register(record, [*arrays], [*static]))
        return self._host(lambda new: spelled(**new), arrays | static)

    def _custom(self, structure: Any, children: list[Any]) -> Value:
        """A node of a registered class, made in the first way that gives the same structure."""
        kind, data = structure.node_data()
        example = jax.tree.unflatten(structure, [0.0] * structure.num_leaves)
        parts = _children(example)
        is_record: bool = dataclasses.is_dataclass(kind)
        fields = dataclasses.fields(kind) if is_record else ()
        values = {field.name: getattr(example, field.name, None) for field in fields}
        nested = {getattr(key, "name", ""): child for (key, _), child in zip(parts, children)}
        static = {name: value for name, value in values.items() if name not in nested}
        spellable = is_record and is_literal(static) and {*nested} <= {*values}
        known = kind in self._like or _importable(kind) is not None
        if spellable and known and _rebuilds(structure, lambda: kind(**values)):
            return self._construct(kind, values | nested)
        imported = _importable(kind, own_code=True)
        if imported is not None:
            if is_literal(data) and _rebuilds(
                structure, lambda: kind.tree_unflatten(data, [child for _, child in parts])
            ):
                return self._host(lambda new: imported.tree_unflatten(data, new), children)
            keys = [getattr(key, "key", None) for key, _ in parts]
            contents = dict(zip(keys, (child for _, child in parts)))
            if is_literal(keys) and _rebuilds(structure, lambda: kind(contents)):
                return self._host(imported, dict(zip(keys, children)))
        if spellable and not known:
            return self._stand_in(kind, nested, static)
        raise UnsupportedError(
            f"the result holds a `{kind.__name__}`, which the printed code has no way to make",
            help="return its arrays in a tuple or dict, or pass one like it as an argument",
        )


def _rebuilds(structure: Any, make: Callable[[], Any]) -> bool:
    try:
        return bool(jax.tree.structure(make()) == structure)
    except Exception:  # The class is the user's, and may object in any way.
        return False


def _importable(kind: type, *, own_code: bool = False) -> Code | None:
    """`kind` from the shortest public module that has it; unless `own_code`, of a library."""
    parts = kind.__module__.split(".")
    for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
        owner = sys.modules.get(name)
        if getattr(owner, kind.__name__, None) is not kind or "._" in f".{name}":
            continue
        if own_code or "-packages" in (getattr(owner, "__file__", None) or ""):
            return member(name, kind.__name__)
    return None
