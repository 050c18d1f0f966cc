"""Takes a function's arguments apart, and puts its results together, in Python's containers."""

from __future__ import annotations

import ast
import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.graphs.graph import HOST, Graph, Value, item, parameter
from tensorlift.pivot.code import Code, builtin, member, to_node, variable
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.statements import assign, fresh_name


def is_literal(value: Any) -> bool:
    """Whether `value` can be written out in Python."""
    if type(value) in (tuple, list):
        return all(map(is_literal, value))
    if type(value) is dict:
        return all(map(is_literal, value.items()))
    return type(value) in (bool, int, float, complex, str, bytes, type(None))


def is_named_tuple(tree: Any) -> bool:
    return isinstance(tree, tuple) and hasattr(tree, "_fields")


def leaves_of(argument: Value) -> list[Value]:
    """The arrays in an argument or a part of one, in the order of `ops.leaves`."""
    return [argument] if argument.type else argument.attributes.get("leaves", [])


class Containers:
    """The dicts, lists, tuples and named tuples of one function."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.definitions: list[ast.stmt] = []
        self._like: dict[Any, Value] = {}
        """For each structure and class among the arguments, where to find one."""
        self._keyed: dict[tuple[Any, ...], Value] = {}
        """For the keys of each dict among the arguments, where to find it."""
        self._classes: dict[type, Code] = {}

    def take_apart(self, name: str, tree: Any, types: Iterator[TensorType]) -> list[Value]:
        """Adds a parameter, and gives the values of its leaves."""
        root = parameter(None)
        root.name = name
        self.graph.parameters.append(root)
        return self._leaves(root, tree, types)

    def rebuild(self, tree: Any) -> Any:
        """The nest for a result that has values as its leaves."""
        if isinstance(tree, Mapping):
            return self._mapping(dict, [*tree], [*map(self.rebuild, tree.values())])
        if is_named_tuple(tree):
            return self._construct(type(tree), dict(zip(tree._fields, map(self.rebuild, tree))))
        return type(tree)(map(self.rebuild, tree)) if isinstance(tree, list | tuple) else tree

    def _leaves(self, value: Value, tree: Any, types: Iterator[TensorType]) -> list[Value]:
        if isinstance(tree, Mapping):
            if not is_literal([*tree]):
                raise UnsupportedError(
                    f"an argument has a dict that cannot be written out, with the keys {[*tree]}",
                    help="pass a dict with strings or numbers as keys",
                )
            children = [(key, tree[key]) for key in sorted(tree)]
        elif is_named_tuple(tree):
            self._like.setdefault(type(tree), value)
            children = [*zip(tree._fields, tree)]
        elif isinstance(tree, list | tuple):
            value.attributes["length"], children = len(tree), [*enumerate(tree)]
        else:
            value.type = None if tree is None else next(types)
            return leaves_of(value)
        found = value.attributes["leaves"] = list[Value]()
        for key, child in children:
            part = item(value, key)
            part.attributes["attribute"] = is_named_tuple(tree)
            found += self._leaves(part, child, types)
        return found

    def _imported(self, kind: type) -> Code | None:
        """The class `kind` from its own library, if the output may import that."""
        return None

    def _host(self, build: Callable[..., Any], *operands: Any) -> Value:
        return self.graph.add(Value(HOST, operands, {"build": build}))

    def _mapping(self, kind: type, data: Any, children: list[Any]) -> Any:
        factory, keys = data if kind is collections.defaultdict else (None, data)
        if kind is dict and not is_literal([*keys]) and tuple(keys) in self._keyed:
            return self._host(_with_keys_of, self._keyed[tuple(keys)], children)
        if not is_literal([*keys]) or factory not in (None, dict, list, int, float):
            raise UnsupportedError(
                f"the result has a dict that cannot be written out, with the keys {[*keys]}",
                help="return a plain dict with strings or numbers as keys",
            )
        entries = dict(zip(keys, children))
        if kind is dict:
            return entries
        first = [factory and builtin(factory.__name__)] * (kind is collections.defaultdict)
        return self._host(lambda new: member("collections", kind.__name__)(*first, new), entries)

    def _construct(self, kind: Any, fields: dict[str, Any]) -> Value:
        imported = self._imported(kind)
        if imported is None and kind in self._like:
            return self._host(
                lambda like, new: builtin("type")(like)(**new), self._like[kind], fields
            )
        spelled = imported
        if spelled is None:
            spelled = self._define(
                kind, member("collections", "namedtuple")(kind.__name__, [*fields])
            )
        return self._host(lambda new: spelled(**new), fields)

    def _define(self, kind: type, definition: Code) -> Code:
        """The name of the output's own class in place of `kind`."""
        if kind not in self._classes:
            taken = {ast.unparse(to_node(name)) for name in self._classes.values()}
            taken |= {str(value.name) for value in self.graph.parameters}
            name = fresh_name(kind.__name__, taken)
            self.definitions.append(assign(name, definition))
            self._classes[kind] = variable(name)
        return self._classes[kind]


def _with_keys_of(like: Code, values: Code) -> Code:
    return builtin("dict")(builtin("zip")(builtin("sorted")(like), values))
