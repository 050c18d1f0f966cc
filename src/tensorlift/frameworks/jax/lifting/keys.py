"""Removes random keys from the code: their variables, parameters, arguments and splits.

Every target has a generator of its own. What a key decides besides its bits is kept: a loop over
keys counts as far, and a test for a missing key is a test of the mode.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting.table import Static, is_key, is_one_of
from tensorlift.lifting.rules import drop_statements
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, to_node, variable
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import Training
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import Function, Scopes, all_parameters
from tensorlift.pivot.signatures import remove_parameter

_KEY_NAME = re.compile(r"(.*_)?(sub_?|p?rng_?)?(key|rng)s?_?\d*|(key|rng)_.*")
_MAKERS = ("random.key", "random.PRNGKey", "random.split", "random.fold_in", "random.clone")


def drop_keys(tree: ast.stmt, static: Static, generators: tuple[type, ...] = ()) -> None:
    """Instances of `generators`, which hand out keys, go with them."""
    keys = _Keys(tree, static, generators)
    _Removal(keys).visit(tree)
    drop_statements(tree, lambda node: isinstance(node, ast.Pass) and info(node).label == "key")
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and not node.body:
            node.body = [ast.Pass()]
        if isinstance(node, ast.If) and not node.body:
            node.test, node.body, node.orelse = ast.UnaryOp(ast.Not(), node.test), node.orelse, []
        if isinstance(node, ast.expr) and info(node).observed:
            info(node).observed = [*map(keys.removed_from, info(node).observed)]


def is_key_name(name: str | None) -> bool:
    return name is not None and _KEY_NAME.fullmatch(name) is not None


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        yield from (leaf for item in value for leaf in _leaves(item))
    elif value is not None and not isinstance(value, Iterator):  # That tells nothing either.
        yield value


class _Keys:
    """Tells which expressions are keys: by the recorded run, by their making, or by their name."""

    def __init__(self, tree: ast.stmt, static: Static, generators: tuple[type, ...]) -> None:
        self.generators = generators
        self.scopes, self.static = Scopes(ast.Module([tree], [])), static
        self._asking: set[ast.AST] = set()
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr | ast.arg)]
        self.found = {node for node in nodes if self._is_key(node)}
        self.counts = {node: self._count(node) for node in self.found}

    def only_keys(self, value: Any) -> bool:
        """Whether a recorded value holds keys, and besides them only `None`."""
        return bool([*_leaves(value)]) and not self.holds_more(value)

    def holds_more(self, value: Any) -> bool:
        return not all(is_key(x) or isinstance(x, self.generators) for x in _leaves(value))

    def removed_from(self, value: Any) -> Any:
        if type(value) is not tuple or not any(map(self.only_keys, _leaves(value))):
            return value
        rest = tuple(self.removed_from(item) for item in value if not self.only_keys(item))
        return rest[0] if len(rest) == 1 else rest

    def shares_key(self, mapped: Op) -> bool:
        """Whether a map reads a key, and has none among the arguments that it slices."""
        parts = [*ast.walk(mapped)]
        callees = (self.scopes.binders(part) for part in parts if isinstance(part, ast.Name))
        local = [
            b for found in callees for b in found if self.scopes.function(b) and _is_function(b)
        ]
        read = self.found.intersection([*parts, *(n for inner in local for n in ast.walk(inner))])
        return bool(read) and not any(isinstance(part, Op) for part in read)

    def _is_key(self, node: ast.AST) -> bool:
        if node in self._asking:
            return False
        if [*_leaves(info(node).observed)]:
            return self.only_keys(info(node).observed)
        self._asking.add(node)
        try:
            return self._by_syntax(node)
        finally:
            self._asking.remove(node)

    def _by_syntax(self, node: ast.AST) -> bool:
        match node:
            case ast.arg(name) | ast.Name(name, ast.Store()):
                return self._holds_key(node, name)
            case ast.Name():
                return any(map(self._is_key, self.scopes.binders(node)))
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                return self._is_key(getattr(self.scopes.parents[node], "value", node))
            case ast.Call(ast.Name("next" | "iter" | "list" | "tuple"), [inner]):
                return self._is_key(inner)
            case ast.Call(callee):
                maker = self.static(callee)
                return is_one_of(maker, *_MAKERS) or any(maker is g for g in self.generators)
            case ast.Subscript(inner) | ast.Starred(inner):
                return self._is_key(inner)
            case Op(definition=ops.example_of, operands=[inner]):
                return self._is_key(inner)
            case ast.IfExp(_, first, second):
                return self._is_key(first) or self._is_key(second)
            case ast.Tuple(items) | ast.List(items):
                rest = [item for item in items if not self._is_key(item)]
                return len(rest) < len(items) and all(from_node(item) is None for item in rest)
        return False

    def _holds_key(self, binder: ast.AST, name: str) -> bool:
        function = self.scopes.function(binder) or self.scopes.tree
        own = [seen for use in self.scopes.uses(binder) for seen in info(use).observed]
        if [*_leaves(own)]:
            return self.only_keys(own)
        if (source := self._source(binder)) is not None and self._is_key(source):
            return True
        # Attention has a `key` too, which is an array somewhere in its function.
        namesakes = (use for use in ast.walk(function) if getattr(use, "id", None) == name)
        arrays = any(self.holds_more(info(use).observed) for use in namesakes)
        passed = (self.scopes.parents[use] for use in self.scopes.uses(binder))
        names = [name, *(entry.arg for entry in passed if isinstance(entry, ast.keyword))]
        return any(map(is_key_name, names)) and not arrays and not self._is_computed(binder, source)

    def _is_computed(self, binder: ast.AST, source: ast.expr | None) -> bool:
        """Whether code that never ran treats a variable as something other than a key."""
        if isinstance(source, ast.Call | ast.BinOp) and not info(source).observed:
            return True
        parents = (self.scopes.parents[use] for use in self.scopes.uses(binder))
        return any(isinstance(parent, ast.BinOp | ast.Attribute) for parent in parents)

    def _source(self, target: ast.AST) -> ast.expr | None:
        """What a target is assigned, or is an item of."""
        match parent := self.scopes.parents[target]:
            case ast.Assign(value=value) | ast.For(iter=value) | ast.comprehension(iter=value):
                return value
            case ast.Starred():
                return self._source(parent)
            case ast.Tuple(items) | ast.List(items):
                match whole := self._source(parent):
                    case ast.Call(ast.Name("zip"), parts) | ast.Tuple(parts):
                        paired = (part for item, part in zip(items, parts) if item is target)
                        return next(paired) if len(parts) == len(items) else whole
                    case ast.Call(ast.Name("enumerate"), [inner]):
                        return inner if target is items[-1] else None
                return whole
        return None

    def _count(self, node: ast.AST) -> Any:
        """How many keys `node` holds, as code that is valid in its place, or `None`."""
        match node:
            case ast.Call(callee, args, keywords) if is_one_of(self.static(callee), "random.split"):
                given = [*args[1:], *(entry.value for entry in keywords if entry.arg == "num")]
                return from_node(self.scopes.copy(given[0])) if given else 2
            case ast.IfExp(_, first, second):
                return next((n for n in map(self._count, (first, second)) if n is not None), None)
            case ast.Subscript(whole, ast.Slice(lower, upper, None)):
                total = self._count(whole)
                start, stop = (end and from_node(end) for end in (lower, upper))
                if total is not None and upper is None and isinstance(start, int) and start >= 0:
                    return _less(total, start)
                if total is not None and lower is None and isinstance(stop, int):
                    return _less(total, -stop) if stop < 0 else None
                if total is not None:
                    counted = variable("range")(total)[self.scopes.copy(node.slice)]
                    return variable("len")(counted)
            case ast.Name(ctx=ast.Load()) if len(binders := self.scopes.binders(node)) == 1:
                holder = self.scopes.parents[binders[0]]
                source = self._source(binders[0])
                total = self._count(source) if source is not None else None
                if total is None or not self.scopes.means_the_same(to_node(total), node):
                    return None
                if isinstance(holder, ast.Starred):
                    return _less(total, len(self.scopes.parents[holder].elts) - 1)  # type: ignore[attr-defined]
                return total if isinstance(holder, ast.Assign) else None
        return None


def _is_function(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef)


def _less(total: Any, amount: int) -> Any:
    match to_node(total):
        case ast.BinOp(rest, ast.Add(), ast.Constant(int(more))) | ast.BinOp(
            ast.Constant(int(more)), ast.Add(), rest
        ) if more >= amount:
            return from_node(rest) + (more - amount) if more > amount else from_node(rest)
    return total - amount if amount else total


class _Removal(ast.NodeTransformer):
    def __init__(self, keys: _Keys) -> None:
        self.keys, self.found = keys, keys.found

    def visit(self, node: ast.AST) -> Any:
        # One that is left where nothing else can go, as in a `return`, is no longer needed.
        return placed(ast.Constant(None), node) if node in self.found else super().visit(node)

    def dropped(self, node: ast.stmt) -> ast.stmt:
        empty = placed(ast.Pass(), node)
        info(empty).label = "key"
        return empty

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        for parameter in all_parameters(node):
            if parameter in self.found:
                remove_parameter(node, parameter.arg)
        return self.generic_visit(node)

    visit_Lambda = visit_FunctionDef

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> ast.AST:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        only_keys = node.value in self.found or (
            self.found.issuperset(targets)
            and not self.keys.holds_more(info(node.value or node).observed)
        )
        return self.dropped(node) if only_keys else self.generic_visit(node)

    visit_AnnAssign = visit_Assign

    def visit_Delete(self, node: ast.Delete) -> ast.AST:
        node.targets = [t for t in node.targets if not is_key_name(getattr(t, "id", None))]
        return node if node.targets else self.dropped(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return self.dropped(node) if self.mentions_key(node.test) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        insists = self.mentions_key(node.test) and isinstance(node.body[0], ast.Raise)
        self.generic_visit(node)
        return (node.orelse or self.dropped(node)) if insists else node

    def mentions_key(self, node: ast.expr) -> bool:
        tests = (part for part in ast.walk(node) if isinstance(part, ast.Compare))
        return any(test.left in self.found for test in tests)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test]) if left in self.found:
                given = isinstance(test, ast.IsNot)
                if self.keys.only_keys(info(left).observed) and None not in info(left).observed:
                    return inherit(ast.Constant(given), node)
                return inherit(Training() if given else ast.UnaryOp(ast.Not(), Training()), node)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("len"), [inner]) if inner in self.found:
                return inherit(self.count(inner), node)
            case ast.Call(ast.Name("enumerate"), [inner]) if inner in self.found:
                return self.counting(inner)
            case ast.Call(ast.Name("zip"), columns) if not self.found.isdisjoint(columns):
                rest = [column for column in columns if column not in self.found]
                if len(rest) < 2:
                    return self.visit(rest[0]) if rest else self.counting(columns[0])
        node.args = [arg for arg in node.args if arg not in self.found]
        node.keywords = [
            keyword
            for keyword in node.keywords
            if keyword.value not in self.found
            and not (is_key_name(keyword.arg) and from_node(keyword.value) is None)
        ]
        return self.generic_visit(node)

    def visit_Op(self, node: Op) -> ast.AST:
        if node.definition is ops.for_examples and self.keys.shares_key(node):
            with translating(info(node).origin):
                message = "the examples share one key here; the target draws for each of them"
                note("declared", "dropout-mask", message)
        return self.generic_visit(node)

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        count, node.elts = len(node.elts), [item for item in node.elts if item not in self.found]
        self.generic_visit(node)
        single = len(node.elts) == 1 < count and not isinstance(node.elts[0], ast.Starred)
        return node.elts[0] if single else node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        if node.target in self.found:
            node.target = placed(ast.Name("_", ast.Store()), node.target)
        if node.iter in self.found:
            node.iter = self.counting(node.iter)
        return self.generic_visit(node)

    visit_comprehension = visit_For

    def counting(self, keys: ast.expr) -> ast.expr:
        return placed(to_node(variable("range")(self.count(keys))), keys)

    def count(self, keys: ast.expr) -> ast.expr:
        if (total := self.keys.counts[keys]) is None:
            raise UnsupportedError(
                "it cannot be told how many keys these are",
                origin=info(keys).origin,
                help="split them in this function, or loop over a `range`",
            )
        return clone(to_node(total))
