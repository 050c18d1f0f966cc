"""Follows the leading axes of each value through the statements of the user's functions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tensorlift.passes.batching import rules
from tensorlift.passes.batching.calls import Calls
from tensorlift.passes.batching.edits import Change, Edits
from tensorlift.passes.batching.operations import Operations
from tensorlift.passes.batching.sites import Site
from tensorlift.passes.batching.values import (
    Closure,
    Frame,
    Group,
    Lead,
    Many,
    Tensor,
    Value,
    Widen,
    item_of,
    join,
    join_all,
    lead_of,
    refuse,
    require_lead,
)
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node, is_static
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import TensorType, info
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.notes import translating

Widenings = dict[tuple[ast.expr, int], Lead]
_State = tuple[dict[str, Value], set[str]]


class Flow:
    """One attempt. It raises `Widen` where an earlier tensor turns out to need more axes."""

    def __init__(self, references: References, widenings: Widenings, per_example: bool) -> None:
        self.references, self.widenings = references, widenings
        self.edits, self.frame = Edits(), Frame()
        self.levels: list[Any] = []
        """The maps that are open, outermost first."""
        self.entered: list[tuple[Frame, str, Tensor]] = []
        """The variables that those maps slice, which tell their sizes."""
        self.calls, self.operations = Calls(self, per_example), Operations(self)
        self._widened = {node for node, _ in widenings}

    def site(self, lead: Lead, values: Iterable[Value]) -> Site:
        sliced = [(name, value) for frame, name, value in self.entered if frame is self.frame]
        return Site(lead, tuple(values), (*self.frame.tensors().items(), *sliced))

    def wish(self, node: ast.expr, lead: Lead, values: Iterable[Value], change: Change) -> None:
        self.edits.wish(node, "itself", self.site(lead, values), change)

    def widen(self, node: ast.expr, value: Value, lead: Lead) -> None:
        """Sees to it that an operand has all the leading axes."""
        if isinstance(value, Group) and len(getattr(node, "elts", ())) == len(value.items):
            for item, part in zip(node.elts, value.items):  # type: ignore[attr-defined]
                self.widen(item, part, lead)
        elif isinstance(value, Tensor) and not value.absent and not {*lead} <= {*value.lead}:
            made, depth = value.source or (node, 0)
            if not is_op(made, ops.full) or depth != len(self.levels):
                raise Widen((node, len(self.levels)), lead)
        require_lead(value, lead)

    # Statements

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether the end of the statements can be reached."""
        for statement in statements:
            with translating(info(statement).origin):
                if not self.statement(statement):
                    return False
        return True

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets, value):
                unpacks = isinstance(targets[0], ast.Tuple | ast.List)
                given = self.iterable(value) if unpacks else self.value(value)
                for target in targets:
                    self.store(target, given)
            case ast.AugAssign(ast.Name(name), _, value):
                self.frame.values[name] = self.combined(self.frame.lookup(name), self.value(value))
            case ast.Return(value):
                self.frame.results.append(self.value(value) if value else None)
                return False
            case ast.Raise():
                return False
            case ast.If(test, body, orelse):
                self.decide(test)
                return self.either(body, orelse)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.FunctionDef(name):
                self.frame.values[name] = Closure(node, self.frame)
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.stmt):
                        self.block([child])
                    elif isinstance(child, ast.expr):
                        self.value(child)
        return True

    def decide(self, test: ast.expr) -> None:
        if lead_of([self.value(test)]):
            raise refuse("a statement that depends on the values of one example")

    def state(self) -> _State:
        return dict(self.frame.values), set(self.frame.unsure)

    def merge(self, other: _State) -> None:
        frame, (values, unsure) = self.frame, other
        frame.unsure |= unsure | (values.keys() ^ frame.values.keys())
        for name, value in values.items():
            own = frame.values.get(name)
            if not (isinstance(own, Tensor) and isinstance(value, Tensor)):
                frame.unsure.add(name)
            frame.values[name] = None if name == "_" else join(value, own)

    def either(self, first: list[ast.stmt], second: list[ast.stmt]) -> bool:
        before = self.state()
        first_ends, after = self.block(first), self.state()
        self.frame.values, self.frame.unsure = before
        if not self.block(second):
            self.frame.values, self.frame.unsure = after
            return first_ends
        if first_ends:
            self.merge(after)
        return True

    def loop(self, node: ast.For | ast.While) -> None:
        item = self.item(node.iter) if isinstance(node, ast.For) else None
        while True:
            before = self.state()
            self.store(node.target, item) if isinstance(node, ast.For) else self.decide(node.test)
            self.block(node.body)
            self.merge(before)
            if self.state() == before:
                break
        self.block(node.orelse)

    def store(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.frame.values[name] = value
                self.frame.unsure.discard(name)
            case ast.Starred(inner):
                self.store(inner, Many(value))
            case ast.Tuple(items) | ast.List(items):
                if isinstance(value, Tensor):
                    if value.lead:
                        raise refuse("unpacking this tensor")
                    value = None
                exact = isinstance(value, Group) and len(value.items) == len(items)
                for position, item in enumerate(items):
                    part = item_of(value) if isinstance(value, Group | Many) and not exact else None
                    self.store(item, value.items[position] if exact else part)  # type: ignore[union-attr]
            case ast.Subscript(ast.Name(name), position) if not is_tensor(target.value):
                self.frame.values[name] = _with_item(self.frame.lookup(name), position, value)
            case _ if lead_of([value]):
                raise refuse("storing a tensor in an object")

    # Expressions

    def value(self, node: ast.expr) -> Value:
        depth = len(self.levels)
        with translating(info(node).origin):
            found = self._value(node)
        seen = {x.rank for x in (info(node).type, *info(node).observed) if type(x) is TensorType}
        if found is None and is_tensor(node):
            binders = self.references.binders(node) if isinstance(node, ast.Name) else []
            optional = bool(binders) and all(isinstance(binder, ast.arg) for binder in binders)
            found = Tensor((), None, absent=optional)
        if isinstance(found, Tensor):
            kept = isinstance(node, ast.Name) and found.source and found.source[1] == depth
            rank = min(seen) if len(seen) == 1 else found.rank
            found = replace(found, rank=rank, source=found.source if kept else (node, depth))
        self.edits.notice(node, "itself", found)
        if node in self._widened and isinstance(found, Tensor):
            lead = tuple(sorted({*found.lead, *self.widenings.get((node, depth), ())}))
            self.edits.wish(node, "wider", self.site(lead, [found]), _widened)
            found = replace(found, lead=lead)
            self.edits.notice(node, "wider", found)
        return found

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self.frame.lookup(name)
            case ast.Lambda():
                return Closure(node, self.frame)
            case Op():
                return self.operations.value(node)
            case Apply() | ast.Call():
                return self.calls.value(node)
            case NewLayer() if self.levels:
                raise refuse("making a layer")
            case ast.Tuple(items) | ast.List(items):
                if any(isinstance(item, ast.Starred) for item in items):
                    return Many(join_all(map(self.value, items)))
                return Group(tuple(map(self.value, items)))
            case ast.Starred(inner):
                return self.item(inner)
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                names = tuple(getattr(key, "value", None) for key in keys)
                return Group(tuple(map(self.value, values)), names)
            case ast.Subscript(whole, position):
                self.decide(position)
                return _part(self.value(whole), from_node(position))
            case ast.Attribute(whole, name):
                held = self.value(whole)
                return _part(held, name) if name in getattr(held, "keys", ()) else None
            case ast.ListComp() | ast.GeneratorExp():
                return Many(self.comprehension(node.elt, node.generators))
            case ast.DictComp():
                return Many(self.comprehension(node.value, node.generators))
            case ast.IfExp():
                return self.choice(node)
            case ast.BinOp(left, _, right):
                return self.combined(self.value(left), self.value(right))
        parts = [self.value(p) for p in ast.iter_child_nodes(node) if isinstance(p, ast.expr)]
        if lead_of(parts) and not isinstance(node, ast.Compare | ast.FormattedValue):
            raise refuse("this expression")
        return None

    def combined(self, left: Value, right: Value) -> Value:
        """The result of an operator that the lifter has taken for one on lists or numbers."""
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            return join(left, right)
        parts = [item_of(side) for side in (left, right) if isinstance(side, Group | Many)]
        return Many(join_all(parts)) if parts else None

    def choice(self, node: ast.IfExp) -> Value:
        values = [self.value(part) for part in (node.test, node.body, node.orelse)]
        if not lead_of(values[:1]):
            self.wish(node, (), [], lambda _, current: current)
            return join(values[1], values[2])
        if any(isinstance(value, Group | Many) for value in values):
            raise refuse("a branch with several results that depends on the values of one example")
        self.wish(node, lead_of(values), values, _where)
        return Tensor(lead_of(values), getattr(values[1], "rank", None))

    def comprehension(self, item: ast.expr, generators: list[ast.comprehension]) -> Value:
        outer, self.frame = self.frame, Frame(self.frame)
        try:
            for generator in generators:
                self.store(generator.target, self.item(generator.iter))
                for condition in generator.ifs:
                    self.decide(condition)
            return self.value(item)
        finally:
            self.frame = outer

    def iterable(self, node: ast.expr) -> Value:
        """A value that is iterated over. For a tensor, that is along an example's first axis."""
        found = self.value(node)
        if not isinstance(found, Tensor):
            return found
        self.edits.wish(node, "slices", self.site(found.lead, [found]), _slices)
        return Many(Tensor(found.lead, found.rank and found.rank - 1))

    def item(self, node: ast.expr) -> Value:
        found = self.iterable(node)
        return item_of(found) if isinstance(found, Group | Many) else None


def _widened(site: Site, node: ast.expr) -> Any:
    return site.widened(from_node(node), 0)


def _slices(site: Site, node: ast.expr) -> Any:
    return ops.axis_slices(node, axis=site.axis(0))


def _where(site: Site, node: ast.IfExp) -> Any:
    return rules.elementwise(ops.where, site, *map(from_node, (node.test, node.body, node.orelse)))


def _part(whole: Value, position: Any) -> Value:
    if isinstance(whole, Group) and is_static(position):
        if position in whole.keys:
            return whole.items[whole.keys.index(position)]
        if isinstance(position, slice):
            return Group(whole.items[position])
        if isinstance(position, int) and -len(whole.items) <= position < len(whole.items):
            return whole.items[position]
    if isinstance(whole, Group | Many):
        return Many(item_of(whole)) if isinstance(position, slice) else item_of(whole)
    if lead_of([whole]):
        raise refuse("this index")
    return None


def _with_item(whole: Value, position: ast.expr, item: Value) -> Value:
    if isinstance(whole, Group) and isinstance(key := from_node(position), str):
        entries = dict(zip(whole.keys, whole.items)) | {key: item}
        return Group(tuple(entries.values()), tuple(entries))
    return Many(join(item_of(whole) if isinstance(whole, Group | Many) else None, item))
