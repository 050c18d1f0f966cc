"""Follows the leading axes into functions, layers and chains."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorlift.passes.batching.folding import fold, surplus_axes
from tensorlift.passes.batching.operations import RANDOM
from tensorlift.passes.batching.ranks import rank_after
from tensorlift.passes.batching.values import (
    Closure,
    Frame,
    Group,
    Lead,
    Many,
    Tensor,
    Value,
    changed,
    item_of,
    join,
    join_all,
    lead_of,
    refuse,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import from_node
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.scopes import Function, all_parameters
from tensorlift.pivot.signatures import positional

if TYPE_CHECKING:
    from tensorlift.passes.batching.flow import Flow

Keywords = dict[str | None, Value]
_SAME_ITEMS = ("list", "tuple", "reversed", "iter")
_HARMLESS = ("len", "isinstance", "print", "hasattr", "type")


class Calls:
    def __init__(self, flow: Flow, per_example: bool) -> None:
        self.flow, self.references, self.per_example = flow, flow.references, per_example
        self.visits: dict[Function, dict[Any, Value]] = defaultdict(dict)
        """For each function, its result by its arguments and the number of open maps."""
        self.settled: set[Function] = set()
        """The functions that code which never ran has to take as they are."""
        self.ranks: dict[NewLayer, set[int | None]] = defaultdict(set)
        """The numbers of axes that one example has had at each built-in layer."""
        self.layer_leads: set[Lead] = set()
        """The leading axes with which built-in layers have been called."""

    def value(self, node: Apply | ast.Call) -> Value:
        flow = self.flow
        callee = node.callee if isinstance(node, Apply) else node.func
        if isinstance(node, ast.Call) and (found := self.builtin(node)) is not NotImplemented:
            return found
        held = flow.value(callee)
        args = [flow.value(arg) for arg in node.args]
        keywords: Keywords = {entry.arg: flow.value(entry.value) for entry in node.keywords}
        given = [*args, *keywords.values()]
        if isinstance(held, Closure):
            return self.run(
                held.function, self.bound(held.function, node, args, keywords), held.frame
            )
        if lead_of([held]):
            raise refuse("this method")
        things = [x for x in self.references.sources(callee) if not isinstance(x, ast.Constant)]
        if isinstance(node, Apply) and (
            lead_of(given) or all(map(self.references.is_callable, things))
        ):
            things = self.references.layers(callee)
        if things and all(map(self.references.is_callable, things)):
            return self.apply(things, node, args, keywords)
        classes = [thing for thing in things if isinstance(thing, ast.ClassDef)]
        if flow.levels and any(map(self.references.is_model, classes)):
            raise refuse("making a layer")
        if len(classes) == 1 and lead_of(given):
            fields = [n.target.id for n in classes[0].body if isinstance(n, ast.AnnAssign)]  # type: ignore[union-attr]
            entries = dict(zip(fields, args)) | keywords
            if len(entries) == len(given) and entries.keys() <= {*fields}:
                return Group(tuple(map(entries.get, fields)), tuple(fields))
        if lead_of(given):
            raise refuse("a call of code that cannot be followed")
        return None

    def builtin(self, node: ast.Call) -> Any:
        flow = self.flow
        match node:
            case ast.Call(ast.Name(name)) if self.references.binders(node.func):  # type: ignore[arg-type]
                pass
            case ast.Call(ast.Name("zip"), columns):
                return Many(Group(tuple(map(flow.item, columns))))
            case ast.Call(ast.Name("enumerate"), [inner, *_]):
                return Many(Group((None, flow.item(inner))))
            case ast.Call(ast.Name(name), [inner]) if name in _SAME_ITEMS:
                found = flow.iterable(inner)
                if name == "reversed" and isinstance(found, Group | Many):
                    return Many(item_of(found))
                return found
            case ast.Call(ast.Name("sum" | "next"), [inner]):
                return flow.item(inner)
            case ast.Call(ast.Name("dict"), [], keywords):
                items = tuple(flow.value(entry.value) for entry in keywords)
                return Group(items, tuple(entry.arg for entry in keywords))
            case ast.Call(ast.Name(name), args) if name in _HARMLESS:
                for arg in args:
                    flow.value(arg)
                return None
            case ast.Call(ast.Attribute(ast.Name(name), method), args) if isinstance(
                whole := flow.frame.lookup(name), Group | Many
            ):
                return self.method(name, whole, method, args)
        return NotImplemented

    def method(self, name: str, whole: Group | Many, method: str, args: list[ast.expr]) -> Any:
        flow = self.flow
        if method in ("append", "insert", "extend"):
            new = flow.item(args[-1]) if method == "extend" else flow.value(args[-1])
            frame = flow.frame
            while name not in frame.values and frame.outer:
                frame = frame.outer
            frame.values[name] = Many(join(item_of(whole), new))
            return None
        if method in ("pop", "get"):
            return item_of(whole)
        if method in ("values", "items"):
            return Many(item_of(whole) if method == "values" else Group((None, item_of(whole))))
        return NotImplemented

    # Functions

    def bound(
        self,
        function: Function,
        node: Apply | ast.Call | None,
        args: Sequence[Value],
        given: Keywords,
    ) -> dict[str, Value]:
        names = [parameter.arg for parameter in positional(function)]
        written = node.args if node else []
        star = next((at for at, x in enumerate(written) if isinstance(x, ast.Starred)), len(args))
        rest = join_all(args[star:])
        values: dict[str, Value] = dict.fromkeys(p.arg for p in all_parameters(function))
        values |= {name: args[at] if at < star else rest for at, name in enumerate(names)}
        if function.args.vararg:
            values[function.args.vararg.arg] = Many(join_all([*args[len(names) : star], rest]))
        if lead_of(value for name, value in given.items() if name not in values):
            raise refuse("a tensor among `**` arguments")
        return values | {name: value for name, value in given.items() if name in values}

    def run(
        self, function: Function, values: dict[str, Value], outer: Frame | None = None
    ) -> Value:
        flow, visits = self.flow, self.visits[function]
        key = tuple(values.values()), len(flow.levels), outer
        if function in self.settled and key not in visits:
            return self.as_settled(function, key[0])
        if key not in visits or outer is not None:
            lead = lead_of(values.values())
            visits[key] = Tensor(lead, None) if lead else None  # For a call from within.
            caller, flow.frame = flow.frame, Frame(outer, values)
            try:
                if isinstance(function, ast.Lambda):
                    flow.frame.results.append(flow.value(function.body))
                else:
                    flow.block(function.body)
                visits[key] = join_all(flow.frame.results)
            finally:
                flow.frame = caller
        return visits[key]

    def as_settled(self, function: Function, values: tuple[Value, ...]) -> Value:
        def depths(arguments: tuple[Value, ...]) -> list[int]:
            return [len(lead_of([value])) for value in arguments]

        for (earlier, _, _), result in self.visits[function].items():
            if depths(earlier) == depths(values):
                return changed(result, lambda x: Tensor(lead_of(values)[: len(x.lead)], x.rank))
        raise refuse("a call with other leading axes than those of the example")

    # Layers

    def apply(
        self, things: list[ast.AST], node: Apply | ast.Call, args: list[Value], keywords: Keywords
    ) -> Value:
        """A call that stands in the code, and so can be given another batch axis."""
        flow, given = self.flow, [*args, *keywords.values()]
        layers = [layer for thing in things for layer in self.layers_in(thing)]
        if not layers or not args:
            return self.through(things, node, args, keywords)
        lead = lead_of(given)
        self.layer_leads.add(lead)
        if any(layer.definition in RANDOM for layer in layers):
            lead = tuple(range(len(flow.levels)))
        # Only the first layer of a chain is known to get the chain's own input.
        inputs = [args[0], *[None] * (len(layers) - 1)]
        counts = {
            surplus_axes(layer, x, len(lead), per_example=self.per_example)
            for layer, x in zip(layers, inputs)
        } - {1}
        count = counts.pop() if counts else 1
        if counts or (count != 1 and any(isinstance(value, Group | Many) for value in given)):
            raise refuse("a call of these layers with other than one batch axis")
        for written, value in zip(node.args, args):
            flow.widen(written, value, lead)
        for entry, value in zip(node.keywords, keywords.values()):
            broadcasts = entry.arg == "mask" and value == Tensor((), 2) and count == 1
            flow.widen(entry.value, value, () if broadcasts else lead)
        fold(flow, node, lead, count)
        if count == 1 or not any(self.functions_in(things)):
            return self.through(things, node, args, keywords)
        if count != len(lead):
            raise refuse("a chain of layers and functions that gets a batch for each example")
        inner = lead[-1:] or (len(flow.levels),)
        result = self.through(things, node, [_with_lead(x, inner) for x in args], keywords)
        return _with_lead(result, lead)

    def parts(self, thing: ast.AST) -> Iterator[ast.AST]:
        """The layers and functions that a call of `thing` runs in turn."""
        references = self.references
        for body in references.forwards_of(thing):
            entries = None if isinstance(body, Function | NewLayer) else references.entries(body)
            if entries is None:
                yield body
            for entry in entries or ():
                find = references.sources if entry.spliced else references.layers
                yield from (part for inner in find(entry.node) for part in self.parts(inner))

    def layers_in(self, thing: ast.AST) -> list[NewLayer]:
        return [part for part in self.parts(thing) if isinstance(part, NewLayer)]

    def functions_in(self, things: list[ast.AST]) -> Iterator[ast.AST]:
        for part in (part for thing in things for part in self.parts(thing)):
            if getattr(part, "definition", ops.call_function) is ops.call_function:
                yield part

    def through(
        self, things: list[ast.AST], node: Any, args: Sequence[Value], keywords: Keywords
    ) -> Value:
        """The result of a call of any of `things`."""
        bodies = dict.fromkeys(b for thing in things for b in self.references.forwards_of(thing))
        return join_all(self.enter(body, node, args, keywords) for body in bodies)

    def enter(self, body: ast.AST, node: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        references = self.references
        if isinstance(body, Function):
            return self.run(body, self.bound(body, node, args, keywords))
        if isinstance(body, NewLayer):
            return self.layer(body, args, keywords)
        if (entries := references.entries(body)) is None:
            raise refuse("a layer that cannot be followed")
        value = args[0] if args else None
        for entry in entries:
            find = references.sources if entry.spliced else references.layers
            after = self.through(find(entry.node), None, [value], {})
            value = join(value, after) if entry.controls and entry.spliced else after
        return value

    def layer(self, layer: NewLayer, args: Sequence[Value], keywords: Keywords) -> Value:
        if layer.definition is ops.call_function:
            functions = self.references.layers(layer.get("function"))
            return self.through(functions, None, args, {})
        lead = lead_of([*args, *keywords.values()])
        self.layer_leads.add(lead)
        self.ranks[layer].add(getattr(args[0], "rank", None))
        if layer.definition is ops.recurrent_cell:
            state = Tensor(lead, getattr(args[0], "rank", None))
            return Group((state, state)) if from_node(layer.get("cell")) == "lstm" else state
        if layer.definition in (ops.cell_step, ops.cell_scan, ops.recurrent, ops.split_attention):
            if lead:
                raise refuse("a layer with several results")
            return None
        return Tensor(lead, rank_after(layer, args[:1]))


def _with_lead(value: Value, lead: Lead) -> Value:
    return changed(value, lambda x: Tensor(lead, x.rank))
