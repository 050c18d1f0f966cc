"""Follows values through variables, attributes, containers and calls, without running anything.

It answers the two questions that the passes share: which constructions can an expression stand
for, and which items does a list or a chain hold, in which order and under which loops.
"""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node
from tensorlift.pivot.info import info
from tensorlift.pivot.models import FORWARD, AddLayers, ModelBase, NewChain, NewModel, Program
from tensorlift.pivot.nodes import Apply, Imported, NewLayer, Op
from tensorlift.pivot.scopes import Comprehension, Function, Scopes
from tensorlift.pivot.signatures import (
    defaults,
    is_base_call,
    match_arguments,
    own_method,
    positional,
)

Control = tuple[ast.AST, str]
"""A loop, comprehension or `if`, and the field of it that holds an item."""

SAME_ITEMS = ("list", "tuple", "iter", "reversed", "sorted", "values")


@dataclass(frozen=True)
class Entry:
    """An item of a list or chain. A spliced one stands for all the items of its value."""

    node: ast.expr
    controls: tuple[Control, ...] = ()
    spliced: bool = False


class References(Scopes):
    """An index of a program as it is now. Build a new one after an edit."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.tree)
        self.program = program
        self.nodes = [node for node in self.parents if isinstance(node, ast.expr | ast.stmt)]
        self._following: set[tuple[ast.AST, bool]] = set()
        self._summing: set[ast.AST] = set()
        self._stores: dict[str, list[ast.Attribute]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                self._stores[node.attr].append(node)

    # Classes and calls

    def lineage(self, definition: ast.ClassDef) -> list[ast.ClassDef]:
        """The class and its bases among the user's classes, nearest first."""
        bases = (found for base in definition.bases for found in self.sources(base))
        classes = (base for base in bases if isinstance(base, ast.ClassDef))
        return [definition, *(older for base in classes for older in self.lineage(base))]

    def method(self, definition: ast.ClassDef, name: str) -> ast.FunctionDef | None:
        found = (own_method(member, name) for member in self.lineage(definition))
        return next(filter(None, found), None)

    def is_model(self, node: ast.AST | None) -> bool:
        """Whether `node` is a class of the user's that derives from the framework's."""
        lineage = self.lineage(node) if isinstance(node, ast.ClassDef) else []
        return any(isinstance(base, ModelBase) for member in lineage for base in member.bases)

    def class_of(self, thing: ast.AST) -> ast.ClassDef | None:
        """The class of an instance: of a constructor call, or of a method's `self`."""
        if isinstance(thing, ast.arg):
            return self.enclosing(thing, ast.ClassDef) if thing.arg == "self" else None
        callees = self.sources(thing.func) if isinstance(thing, ast.Call) else []
        return next((callee for callee in callees if isinstance(callee, ast.ClassDef)), None)

    def own_chain(self, definition: ast.ClassDef) -> NewChain | None:
        """The layers of a class that is itself a chain."""
        nodes = (node for member in self.lineage(definition) for node in ast.walk(member))
        return next((n for n in nodes if isinstance(n, NewChain) and n.kind == "base"), None)

    def functions_called(self, call: ast.Call) -> list[Function]:
        """The user's functions that `call` may run. For a class, that is its constructor."""
        found = (
            self.method(callee, "__init__") if isinstance(callee, ast.ClassDef) else callee
            for callee in self.sources(call.func)
        )
        return [callee for callee in found if isinstance(callee, Function)]

    def returned(self, function: Function) -> list[ast.expr]:
        if isinstance(function, ast.Lambda):
            return [function.body]
        returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
        return [node.value for node in returns if node.value and self.function(node) is function]

    @functools.cached_property
    def callers(self) -> dict[ast.AST, list[ast.Call]]:
        """The calls of each function. A function that is passed around takes a second round."""
        self.__dict__["callers"] = found = defaultdict[ast.AST, list[ast.Call]](list)
        outer, self._following = self._following, set()
        for _ in range(2):
            for call in self.nodes:
                for callee in self.functions_called(call) if isinstance(call, ast.Call) else ():
                    if call not in found[callee]:
                        found[callee].append(call)  # type: ignore[arg-type]
        self._following = outer
        return found

    def stores(self, definition: ast.ClassDef, name: str) -> list[ast.Attribute]:
        """The assignments to an attribute of instances of the class, its bases and its heirs."""
        lineage = self.lineage(definition)

        def concerns(store: ast.Attribute) -> bool:
            owners = filter(None, map(self.class_of, self.sources(store.value)))
            return any(owner in lineage or definition in self.lineage(owner) for owner in owners)

        return [store for store in self._stores[name] if concerns(store)]

    # Values

    def sources(self, node: ast.AST, *, through_calls: bool = True) -> list[ast.AST]:
        """The expressions and definitions that the value of `node` can come from."""
        key = node, through_calls
        if key in self._following:
            return []
        self._following.add(key)
        try:
            steps = self._step(node, through_calls)
            if steps is None:
                return [node]
            found = (
                end for step in steps for end in self.sources(step, through_calls=through_calls)
            )
            return [*dict.fromkeys(found)]
        finally:
            self._following.remove(key)

    def layers(self, callee: ast.expr, *, through_calls: bool = True) -> list[ast.AST]:
        """The layers, chains, models and functions that `callee` can be."""
        found = [
            source
            for source in self.sources(callee, through_calls=through_calls)
            if not isinstance(source, ast.Constant)
        ]
        if all(map(self.is_callable, found)) and found:
            return found
        # Where the syntax hides the way, as `getattr` does, the recorded run knows it.
        origins = {self.program.makers.get(id(seen)) for seen in info(callee).observed}
        made = [node for node in self.nodes if info(node).origin in origins - {None}]
        outermost = [node for node in made if self.parents[node] not in made]
        if len(outermost) != len(origins) or not outermost:
            raise UnsupportedError(
                "it cannot be told which layer this is",
                origin=info(callee).origin,
                help="hold it in an attribute, a list or a dict of the model",
            )
        return [*outermost]

    def is_callable(self, thing: ast.AST) -> bool:
        if isinstance(thing, NewLayer | NewChain | NewModel | Function) or self.class_of(thing):
            return True
        return isinstance(thing, ast.Call) and bool(self.functions_called(thing))

    def forward_of(self, thing: ast.AST) -> ast.AST | None:
        """What a call of `thing` runs: a function, or for a class that is a chain, that chain."""
        definition = self.class_of(thing)
        return thing if definition is None else self._body_of(definition)

    def forwards_of(self, thing: ast.AST) -> list[ast.AST]:
        """`forward_of` for each class that `thing` may construct, where its class is a value."""
        if not isinstance(thing, ast.Call) or self.class_of(thing) is None:
            return [self.forward_of(thing) or thing]
        classes = [found for found in self.sources(thing.func) if isinstance(found, ast.ClassDef)]
        binders = self.binders(thing.func) if isinstance(thing.func, ast.Name) else [None]
        if not all(binder in classes for binder in binders):
            # The user may pass a class that the file never does, such as another kind of block.
            idle = (n for n in self.tree.body if isinstance(n, ast.ClassDef) and not self.uses(n))
            classes += [n for n in idle if self.is_model(n) and self._accepts(n, thing)]
        return [*dict.fromkeys(self._body_of(found) or thing for found in classes)]

    def _accepts(self, definition: ast.ClassDef, call: ast.Call) -> bool:
        constructor = self.method(definition, "__init__")
        if constructor is None:
            return False
        given = match_arguments(constructor, call.args, call.keywords)
        needed = {entry.arg for entry in positional(constructor)} - defaults(constructor).keys()
        return len(given) == len(call.args) + len(call.keywords) > 0 and needed <= given.keys()

    def _body_of(self, definition: ast.ClassDef) -> ast.AST | None:
        found = self.method(definition, FORWARD) or self.method(definition, "__call__")
        return found or self.own_chain(definition)

    def _step(self, node: ast.AST, through_calls: bool) -> Iterable[ast.AST] | None:
        """Where the value of `node` comes from directly. `None`: from `node` itself."""
        match node:
            case ast.Name(ctx=ast.Load()):
                return self.binders(node) or None
            case ast.Name() | ast.Attribute(ctx=ast.Store()) | ast.Tuple(ctx=ast.Store()):
                return self._assigned(node)
            case ast.arg(name) if name != "self":
                return self._passed(node) or None
            case ast.Attribute(owner, name):
                return self._attribute(owner, name) or None
            case ast.Subscript(container, position) if not isinstance(position, ast.Slice):
                return self._items_at(container, from_node(position)) or None
            case Op(definition=ops.copy_layer, operands=[original]):
                return [original]
            case ast.IfExp(_, first, second):
                return [first, second]
            case ast.BoolOp(_, values):
                return values
            case ast.Call(ast.Name("next"), [container]) | ast.Call(
                ast.Attribute(container, "pop" | "get")
            ):
                return self.items(container) or None
            case ast.Call(Imported(member="partial") | ast.Attribute(_, "partial"), [first, *_]):
                return [first]
            case ast.Call(ast.Name("list" | "tuple"), [container]):
                return [container]
            case ast.Call(callee) if through_calls:
                functions = [found for found in self.sources(callee) if isinstance(found, Function)]
                return [value for found in functions for value in self.returned(found)] or None
        return None

    def _assigned(self, target: ast.expr) -> list[ast.AST] | None:
        match parent := self.parents[target]:
            case ast.Assign(value=value) | ast.NamedExpr(value=value):
                return [value]
            case ast.AugAssign() if isinstance(target, ast.Name):
                return self.binders(target)
            case ast.AugAssign():
                return []
            case ast.For(iter=iterable) | ast.comprehension(iter=iterable):
                return self.items(iterable) or None
            case ast.Tuple(targets):
                position = targets.index(target)
                found = self.sources(parent)
                return [item for whole in found for item in self._items_at(whole, position)] or None
        return None

    def _passed(self, parameter: ast.arg) -> list[ast.AST]:
        function = self.function(parameter)
        assert function is not None
        given = [match_arguments(function, c.args, c.keywords) for c in self.callers[function]]
        values = [defaults(function), *given]
        return [value[parameter.arg] for value in values if parameter.arg in value]

    def _attribute(self, owner: ast.expr, name: str) -> list[ast.AST]:
        found: list[ast.AST] = []
        if is_base_call(ast.Call(ast.Attribute(owner, name), [], []), name):
            definition = self.enclosing(owner, ast.ClassDef)
            assert definition is not None
            bases = self.lineage(definition)[1:]
            inherited = self.method(bases[0], name) if bases else None
            chain = self.own_chain(definition) if name == FORWARD else None
            return [*filter(None, [inherited or chain])]
        for thing in self.sources(owner):
            definition = thing if isinstance(thing, ast.ClassDef) else self.class_of(thing)
            if definition is not None:
                found += self.stores(definition, name)
                found += filter(None, [self.method(definition, name)])
                found += [
                    member.value
                    for older in self.lineage(definition)
                    for member in older.body
                    if isinstance(member, ast.Assign)
                    and getattr(member.targets[0], "id", "") == name
                ]
        return found

    # Containers

    def items(self, container: ast.AST) -> list[ast.AST]:
        """Every item that iterating over `container` can give."""
        found: list[ast.AST] = []
        for source in self.sources(container):
            match source:
                case ast.Call(ast.Name(name), [inner, *_]) if name in SAME_ITEMS:
                    found += self.items(inner)
                case ast.Call(ast.Attribute(inner, "values")) | ast.Subscript(inner, ast.Slice()):
                    found += self.items(inner)
                case ast.Call(ast.Name("zip" | "enumerate") | ast.Attribute(_, "items")):
                    found.append(_Row(source))
                case _:
                    for entry in self.entries(source, ordered=False) or ():
                        found += self.items(entry.node) if entry.spliced else [entry.node]
        return found

    def _items_at(self, container: ast.AST, position: object) -> list[ast.AST]:
        found: list[ast.AST] = []
        for source in self.sources(container):
            match source.call if isinstance(source, _Row) else source:
                case ast.Call(ast.Name("zip"), columns) if isinstance(position, int):
                    found += self.items(columns[position]) or [columns[position]]
                case ast.Call(ast.Name("enumerate"), [inner, *_]) | ast.Call(
                    ast.Attribute(inner, "items")
                ):
                    found += self.items(inner) if position == 1 else [ast.Constant(0)]
                case _:
                    entries = self.entries(source, ordered=False) or []
                    keys = [from_node(key) for key in getattr(source, "keys", ()) if key]
                    if (
                        isinstance(position, str)
                        and len(keys) == len(entries)
                        and any(isinstance(key, str) and key == position for key in keys)
                    ):
                        found.append(entries[[str(key) for key in keys].index(position)].node)
                    elif (
                        isinstance(position, int)
                        and not keys
                        and -len(entries) <= position < len(entries)
                        and not any(entry.controls or entry.spliced for entry in entries)
                    ):
                        found.append(entries[position].node)
                    else:
                        found += self.items(source)
        return found

    def entries(self, container: ast.AST, *, ordered: bool = True) -> list[Entry] | None:
        """The items of a list or chain, with what is added later. `None`: it is no container."""
        if (definition := self.class_of(container)) is not None:
            container = self.own_chain(definition) or container
        match container:
            case (
                ast.List(items) | ast.Tuple(items) | NewChain(items=items) | ast.Dict(values=items)
            ):
                own = [_entry(item) for item in items]
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(value=item):
                own = [Entry(item, ((container, "elt"),))]
            case ast.BinOp(left, ast.Add(), right) if self._joins_lists(container):
                own = [Entry(left, spliced=True), Entry(right, spliced=True)]
            case _:
                return None
        outer = self.controls(container)
        for change, added in self._additions.get(container, ()):
            elsewhere = self.function(change) is not self.function(container)
            if ordered and (
                elsewhere or getattr(getattr(change, "func", None), "attr", "") == "insert"
            ):
                raise UnsupportedError(
                    "the order of these layers cannot be followed",
                    origin=info(change).origin,
                    help="append them in the function that makes the list, or return a new list",
                )
            controls = tuple(control for control in self.controls(change) if control not in outer)
            own += [Entry(entry.node, controls, entry.spliced) for entry in added]
        return own

    def _joins_lists(self, total: ast.BinOp) -> bool:
        """In a loop, `x = x + y` is one of its own operands."""
        if total in self._summing:
            return False
        self._summing.add(total)
        try:
            return bool(self.items(total.left) or self.items(total.right))
        finally:
            self._summing.remove(total)

    def controls(self, node: ast.AST) -> tuple[Control, ...]:
        """The loops and branches of its own function that `node` stands in, outermost first."""
        found: list[Control] = []
        for parent in self.ancestors(node):
            if isinstance(parent, Function):
                break
            if isinstance(parent, ast.For | ast.While | ast.If) and isinstance(node, ast.stmt):
                found.append((parent, "body" if node in parent.body else "orelse"))
            elif isinstance(parent, Comprehension) and not isinstance(node, ast.comprehension):
                found.append((parent, "elt"))
            node = parent
        return tuple(reversed(found))

    @functools.cached_property
    def _additions(self) -> dict[ast.AST, list[tuple[ast.AST, list[Entry]]]]:
        self.__dict__["_additions"] = found = defaultdict[
            ast.AST, list[tuple[ast.AST, list[Entry]]]
        ](list)
        outer, self._following = self._following, set()
        for node in sorted(self.nodes, key=self.position):
            for receiver, added in _additions_by(node):
                for container in self.sources(receiver):
                    definition = self.class_of(container)
                    found[(definition and self.own_chain(definition)) or container].append(
                        (node, added)
                    )
        self._following = outer
        return found

    def looked_at(self) -> list[ast.expr]:
        """The expressions whose items the code counts, picks or walks over."""
        looked_at: list[ast.expr] = []
        for node in self.parents:
            match node:
                case ast.Subscript(value) | ast.For(iter=value) | ast.comprehension(iter=value):
                    looked_at.append(value)
                case ast.Call(ast.Name("len" | "zip" | "enumerate" | "reversed" | "iter"), args):
                    looked_at += args
        return looked_at

    def inspected(self) -> set[ast.AST]:
        """The containers that are looked at, whose items therefore have to stay as they are."""
        pending = [source for node in self.looked_at() for source in self.sources(node)]
        found: set[ast.AST] = set()
        while pending:
            if (container := pending.pop()) not in found:
                found.add(container)
                entries = self.entries(container, ordered=False) or ()
                pending += [s for e in entries if e.spliced for s in self.sources(e.node)]
        return found

    def chained(self) -> set[ast.AST]:
        """The chains, and the lists that serve only to fill chains, whose items may change."""
        inspected = self.inspected()
        pending: list[ast.AST] = [node for node in self.nodes if isinstance(node, NewChain)]
        found: set[ast.AST] = set()
        while pending:
            container = pending.pop()
            entries = self.entries(container, ordered=False)
            if entries is not None and container not in found | inspected:
                found.add(container)
                pending += [s for e in entries if e.spliced for s in self.sources(e.node)]
        return found

    def applications(self) -> Iterator[Apply]:
        return (node for node in self.nodes if isinstance(node, Apply))


class _Row(ast.AST):
    """One tuple out of a `zip`, an `enumerate` or a dict's items."""

    def __init__(self, call: ast.AST) -> None:
        self.call = call


def _entry(item: ast.expr) -> Entry:
    return Entry(item.value, spliced=True) if isinstance(item, ast.Starred) else Entry(item)


def _additions_by(node: ast.AST) -> Iterator[tuple[ast.expr, list[Entry]]]:
    match node:
        case AddLayers(chain=receiver, items=items):
            yield receiver, [_entry(item) for item in items]
        case ast.Call(ast.Attribute(receiver, "append" | "insert"), [*_, item]):
            yield receiver, [Entry(item)]
        case ast.Assign([ast.Subscript(receiver)], item):
            yield receiver, [Entry(item)]
        case ast.Call(ast.Attribute(receiver, "extend"), [more]):
            yield receiver, [Entry(more, spliced=True)]
        case ast.AugAssign(ast.Name() as receiver, ast.Add(), more):
            yield receiver, [Entry(more, spliced=True)]
        case ast.AugAssign(ast.Attribute(owner, name), ast.Add(), more):
            yield ast.Attribute(owner, name, ast.Load()), [Entry(more, spliced=True)]


def segments(entries: list[Entry]) -> Iterator[tuple[ast.AST | None, dict[str, list[Entry]]]]:
    """Groups neighbours by their outermost control: `(control, entries by field)`.

    An entry under no control comes alone, as `(None, {"": [entry]})`.
    """
    current: ast.AST | None = None
    arms: dict[str, list[Entry]] = {}
    for entry in entries:
        control, field = entry.controls[0] if entry.controls else (None, "")
        if arms and (control is None or control is not current):
            yield current, arms
            arms = {}
        current = control
        arms.setdefault(field, []).append(Entry(entry.node, entry.controls[1:], entry.spliced))
    if arms:
        yield current, arms
