"""The decisions of one attempt at a layout. Nothing is edited until an attempt has gone through."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tensorlift.passes.layout.orders import (
    PLAIN,
    Layout,
    Value,
    agree,
    is_plain,
    native,
    permutation,
    plain,
)
from tensorlift.passes.references import Entry, References
from tensorlift.pivot import ops
from tensorlift.pivot.code import starred, to_node
from tensorlift.pivot.definitions import Axes
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import TensorType, info, placed
from tensorlift.pivot.models import NewChain
from tensorlift.pivot.nodes import Apply, Configured, NewLayer, Op
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.signatures import match_arguments, positional

GROUPS = "groups"
"""Among the pins: every list and tuple holds its tensors in the source's order."""


class Conflict(Exception):
    """An early decision cannot hold. The next attempt keeps `pin` in the source's order."""

    def __init__(self, pin: object) -> None:
        self.pin = pin


class Plan:
    """The layout of each variable, and the edits that follow from them."""

    def __init__(self, references: References, channels_last: bool, pins: set[object]) -> None:
        self.references = references
        self.channels_last = channels_last
        self.pins = pins
        self.converting: set[ast.AST] = set()
        """The parameters that arrive in the source's order, and are transposed at once."""
        self._leaders: dict[ast.AST, ast.AST] = {}
        self._layouts: dict[ast.AST, Value] = {}
        self._edits: list[tuple[ast.AST, Callable[[Any], Any]]] = []
        self._insertions: list[tuple[list[Any], int, ast.AST]] = []
        self._asked: set[ast.AST] = set()
        # Bindings that reach one use must agree, which settles branches and loops alike.
        for use in references.nodes:
            binders = references.binders(use) if isinstance(use, ast.Name) else []
            if isinstance(references.parents[use], ast.AugAssign) and binders:
                binders = [*binders, use]
            for binder in binders[1:]:
                if (leader := self.web(binder)) is not self.web(binders[0]):
                    self._leaders[leader] = self.web(binders[0])

    def native(self, rank: int) -> Layout:
        return native(rank, self.channels_last)

    # Variables. A function's result counts as one, under the function's own `arguments` node.

    def web(self, binder: ast.AST) -> ast.AST:
        while binder in self._leaders:
            binder = self._leaders[binder]
        return binder

    def held(self, binder: ast.AST) -> Value:
        """The layout of a variable. Reading one that has none yet leaves it as in the source."""
        return self._layouts.setdefault(self.web(binder), PLAIN)

    def wanted(self, binder: ast.AST, given: Value) -> Value:
        """The layout in which the variable would take `given`."""
        web = self.web(binder)
        if binder in self.converting:
            return plain(getattr(given, "rank", None))
        if web in self._layouts:
            return self._layouts[web]
        rank = given.rank if isinstance(given, Layout) else None
        if web in self.pins:
            return plain(rank)
        if isinstance(given, tuple):
            return given
        if rank is not None and is_plain(given) and not given.many and self.wishes(binder):
            return self.native(rank)
        alone = not any(self.web(other) is web for other in self._leaders)
        return given if alone and isinstance(binder, ast.Name) else replace(given, ones=frozenset())

    def bind(self, binder: ast.AST, given: Value, node: ast.AST | None) -> None:
        """Stores `given` in a variable. Without a `node` to transpose, it has to fit as it is."""
        if binder in self.converting:
            if node is not None:
                self.convert(node, given, PLAIN)
            elif not is_plain(given):
                raise Conflict(GROUPS)
            return
        want = self.wanted(binder, given) if node else self._layouts.get(self.web(binder), given)
        if node is None and self.web(binder) in self.pins and not is_plain(given):
            raise Conflict(GROUPS)
        self._layouts[self.web(binder)] = want
        if agree(given, want):
            return
        ranks = {getattr(side, "rank", 0) for side in (given, want)} - {None}
        seen = info(node).observed if node else []
        ranks |= {example.rank for example in seen if isinstance(example, TensorType)}
        if node is None or len(ranks) > 1:
            raise Conflict(self.web(binder))
        self.convert(node, given, want)

    # Looking ahead

    def wishes(self, node: ast.AST) -> bool:
        """Whether a value or variable flows into a spatial op before anything needs its order."""
        if node in self._asked:
            return False
        self._asked.add(node)
        try:
            return self._wishes(node)
        finally:
            self._asked.remove(node)

    def _wishes(self, node: ast.AST) -> bool:
        references = self.references
        if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store):
            return any(map(self.wishes, references.uses(node)))
        match parent := references.parents.get(node):
            case Op() if parent.definition.axes is Axes.SPATIAL:
                return True
            case Op() if parent.definition is ops.concatenate or (
                parent.definition.axes is Axes.ELEMENTWISE
            ):
                return self.wishes(parent)
            case ast.List() | ast.Tuple() | ast.IfExp():
                return self.wishes(parent)
            case ast.Assign([ast.Name() as target]):
                return self.wishes(target)
            case Apply() | ast.Call() if node in parent.args:
                callee = parent.callee if isinstance(parent, Apply) else parent.func
                for thing in references.sources(callee):
                    function = references.forward_of(thing)
                    if isinstance(function, Function) and not self.is_elementwise(thing):
                        given = match_arguments(function, parent.args, parent.keywords)
                        listed = (p for p in positional(function) if given.get(p.arg) is node)
                        return any(map(self.wishes, listed))
                    if references.is_callable(thing):
                        first = self.first_demanding(thing)
                        return self.wishes(parent) if first is None else self._is_spatial(first)
        return False

    def _is_spatial(self, thing: ast.AST) -> bool:
        if isinstance(thing, Function):
            return any(map(self.wishes, positional(thing)[:1]))
        return isinstance(thing, NewLayer) and thing.definition.axes is Axes.SPATIAL

    def first_demanding(self, thing: ast.AST) -> ast.AST | None:
        """The first layer or function in `thing` that does not take just any layout."""
        references = self.references
        body = references.forward_of(thing) or thing
        if isinstance(body, Configured | Function):
            return None if self.is_elementwise(body) else body
        parts = (part for entry in references.entries(body) or () for part in self.parts_of(entry))
        return next(filter(None, map(self.first_demanding, parts)), None)

    def parts_of(self, entry: Entry) -> list[ast.AST]:
        references = self.references
        return references.sources(entry.node) if entry.spliced else references.layers(entry.node)

    def is_elementwise(self, thing: ast.AST) -> bool:
        """Whether `thing` gives back whatever layout it gets."""
        return all(map(self._passes_layout_on, self.references.forwards_of(thing)))

    def _passes_layout_on(self, body: ast.AST) -> bool:
        if isinstance(body, NewLayer) and body.definition is ops.call_function:
            functions = self.references.sources(body.get("function"))
            return all(isinstance(one, Function) and self.is_elementwise(one) for one in functions)
        if isinstance(body, NewLayer):
            return body.definition.axes is Axes.ELEMENTWISE or body.definition is ops.model_input
        if not isinstance(body, Function):
            return self.first_demanding(body) is None
        results = self.references.returned(body)
        statements = body.body if isinstance(body, ast.FunctionDef) else []
        simple = sum(not isinstance(statement, ast.Expr) for statement in statements) <= 1
        names = [parameter.arg for parameter in positional(body)[:1]]
        return simple and len(results) == 1 and _is_elementwise_in(results[0], names)

    # Edits

    def edit(self, node: ast.AST, change: Callable[[Any], Any]) -> None:
        """Later, replaces whatever then stands for `node` by what `change` makes of it."""
        self._edits.append((node, change))

    def insert(self, items: list[Any], position: int, new: ast.AST) -> None:
        """Later, inserts a statement or a layer."""
        self._insertions.append((items, position, new))

    def configure(self, node: Configured, **attributes: Any) -> None:
        def change(current: Any) -> Any:
            for name, value in attributes.items():
                node.set(name, to_node(value))
            return current

        self.edit(node, change)

    def convert(self, node: ast.AST, have: Value, want: Value) -> None:
        """Transposes the value of an expression."""
        if agree(have, want):
            return
        if isinstance(node, ast.Tuple) and isinstance(have, tuple):
            wants = want if isinstance(want, tuple) else (want,) * len(have)
            for item, one, other in zip(node.elts, have, wants):
                self.convert(item, one, other)
            return
        if isinstance(have, tuple) or isinstance(want, tuple) or have.many or want.many:
            raise Conflict(GROUPS)
        perm = permutation(have, want)
        self.edit(node, lambda current: _typed(ops.transpose(current, perm=perm), current, perm))

    def surround(self, entry: Entry, have: Value, want: Value, *, before: bool) -> None:
        """Puts a transposing layer before or after an item of a chain."""
        if agree(have, want):
            return
        if isinstance(have, tuple) or isinstance(want, tuple):
            raise Conflict(GROUPS)

        def change(current: Any) -> Any:
            layer = placed(to_node(ops.transpose.layer(perm=permutation(have, want))), current)
            item = to_node(starred(current)) if entry.spliced else current
            items = [layer, item] if before else [item, layer]
            return ast.List(items, ast.Load()) if entry.spliced else NewChain(items, "series")

        self.edit(entry.node, change)

    def carry_out(self) -> None:
        latest: dict[ast.AST, ast.AST] = {}
        for node, change in self._edits:
            current = latest.get(node, node)
            latest[node] = new = to_node(change(current))
            if new is not current:
                info(new).origin = info(new).origin or info(current).origin
                self.references.replace(current, new)
        for items, position, inserted in reversed(self._insertions):
            items.insert(position, inserted)


def _is_elementwise_in(node: ast.AST, names: list[str]) -> bool:
    if isinstance(node, Op):
        same = all(_is_elementwise_in(operand, names) for operand in node.operands)
        return same and node.definition.axes is Axes.ELEMENTWISE
    if isinstance(node, ast.Name) and node.id in names:
        return True
    seen = info(node).observed
    if any(map(is_tensor, ast.walk(node))):  # A number that is read off a tensor needs its axes.
        return False
    return isinstance(node, ast.Constant) or (
        bool(seen) and all(isinstance(v, int | float) for v in seen)
    )


def _typed(result: Any, operand: ast.AST, perm: tuple[int, ...]) -> ast.expr:
    node, known = to_node(result), info(operand).type
    info(node).is_tensor = True
    info(node).type = known and TensorType((None,) * len(perm), known.dtype)
    return node
