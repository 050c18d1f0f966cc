"""Sends symbolic shapes through layers, chains and the user's own models."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.references import Entry, References, segments
from tensorlift.passes.staging.numbers import Numbers
from tensorlift.passes.staging.symbols import (
    Bag,
    Chosen,
    Finished,
    Given,
    Running,
    Tensor,
    axis_name,
    map_sizes,
    settled,
    unknown,
    zip_sizes,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, NeedsValue, from_node, is_static, to_node
from tensorlift.pivot.definitions import Axes
from tensorlift.pivot.evidence import known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.models import NewModel
from tensorlift.pivot.nodes import Configured, NewLayer
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.sizes import Dimension, Size, size_of, substitute, symbols_in

State = dict[str, Any]
Step = Callable[[str, State], State]


class Layers:
    """Collects what each layer needs. `run` and `construct` lead back into the user's functions."""

    def __init__(
        self,
        references: References,
        run: Callable[[Function, list[Any]], Any],
        construct: Callable[[Function, list[Any]], Any],
    ) -> None:
        self.references = references
        self.numbers = Numbers(references)
        self.needs: dict[NewLayer, dict[str, Any]] = {}
        self.equalities: list[set[Dimension]] = []
        """Pairs of sizes that an op has required to be equal, in the order of the flow."""
        self.partners: dict[ast.AST, ast.AST] = {}
        """The constructing loops whose layers run in step with those of another."""
        self.doubtful: set[NewLayer] = set()
        """Those that were reached with several sizes, which may or may not be equal."""
        self.ambiguous: set[ast.Call] = set()
        """The calls that may run one of several constructors, and so can pass no size."""
        self._entered: set[ast.Call] = set()
        self._run = run
        self._construct = construct
        self._givens: dict[tuple[Function, int, int], Given] = {}
        self._results: dict[tuple[Function, str], Any] = {}

    def apply(self, callee: ast.expr, args: list[Any]) -> Any:
        """The result of calling whatever `callee` stands for."""
        try:
            things = self.references.layers(callee, through_calls=False)
        except UnsupportedError:  # The layers that it may be are left to their first input.
            return None
        return self.apply_any(things, args, callee)

    def apply_any(self, things: list[ast.AST], args: list[Any], where: ast.AST) -> Any:
        return _merged([self._apply(thing, args) for thing in things], where)

    def _apply(self, thing: ast.AST, args: list[Any]) -> Any:
        if isinstance(thing, NewLayer):
            return self._layer(thing, *args[: max(thing.definition.operand_count, 1)])
        if isinstance(thing, Function):
            return self._run(thing, args)
        if isinstance(thing, ast.Call):
            return self._made(thing, args)
        if isinstance(thing, ast.arg):
            return self._call_model(thing, args)
        entries = self.references.entries(thing)
        return None if entries is None else self._chain(entries, args[0])

    # Library layers

    def _layer(self, layer: NewLayer, given: Any, *others: Any) -> Any:
        def number(node: ast.expr) -> Dimension:
            return self.numbers.of(node, layer)

        if layer.definition is ops.model_input:
            return self.declared(layer, given, number)
        attributes = self.attributes(layer, number)
        if layer.definition.implicit and all(isinstance(x, Tensor) for x in (given, *others)):
            found = layer.definition.implicit(*(x.shape for x in (given, *others)), **attributes)
            wanted = {name: size for name, size in found.items() if attributes[name] is None}
            if self.needs.setdefault(layer, wanted) != wanted:
                self.doubtful.add(layer)
            attributes |= wanted
        if "function" in attributes and layer.definition is ops.call_function:
            return self.apply(layer.get("function"), [given])
        return self.infer(layer, [given, *others], attributes)

    def declared(self, node: Configured, given: Any, number: Callable[[ast.expr], Any]) -> Any:
        """A model's input: as it is declared, and where a size is left free, as it is given."""
        shape = self.attributes(node, number)["shape"]
        if not isinstance(shape, tuple):
            return given
        free = (None, *shape)
        return Tensor(
            tuple(unknown("the input leaves it free", node) if s is None else s for s in free)
        )

    def attributes(self, node: Configured, number: Callable[[ast.expr], Any]) -> dict[str, Any]:
        """The attributes as shape rules take them."""

        def read(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return tuple(map(read, value))
            if is_static(value):
                return value
            if not was(value, int) and is_static(known(value)):
                return read(known(value))
            node, seen = to_node(value), info(to_node(value)).observed
            if was(value, tuple | list) and len({len(example) for example in seen}) == 1:
                return tuple(
                    None if entry is None else number(self._item(node, position))
                    for position, entry in enumerate(seen[0])
                )
            return number(node) if (was(value, int) and not was(value, bool)) or not seen else value

        return {str(entry.arg): read(from_node(entry.value)) for entry in node.attributes}

    def _item(self, sequence: ast.expr, position: int) -> ast.expr:
        item = ast.Subscript(self.references.copy(sequence), ast.Constant(position), ast.Load())
        self.references.parents[item] = self.references.parents[sequence]
        return item

    def infer(self, node: Configured, operands: list[Any], attributes: dict[str, Any]) -> Any:
        """The result of an op or a layer, by its definition's shape rule."""
        definition = node.definition
        try:
            if definition.infer is None:
                raise ValueError(f"nothing is known about the result of `{definition.name}`")
            if definition is ops.concatenate and isinstance(bag := operands[0], Bag):
                return bag.joined(attributes["axis"])
            shapes = [_as_shapes(operand) for operand in operands]
            if definition.axes is Axes.ELEMENTWISE:
                columns = zip(*(reversed(shape) for shape in shapes if shape))
                self.equalities += [{*sizes} for sizes in columns if 1 not in sizes]
            result = definition.infer(*shapes, **attributes)
            if definition is ops.transpose:
                self._rename_inputs(result, attributes["perm"])
            return _as_tensors(result)
        except NeedsValue:
            return self._without(node, operands, attributes)
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            return self.unknown_tensor(node, str(error))

    def _rename_inputs(self, shape: tuple[Dimension, ...], perm: tuple[int, ...]) -> None:
        """Images that arrive with their channels first show it by moving them to the end."""
        if len(perm) > 3 and perm == (0, *range(2, len(perm)), 1):
            for axis, size in enumerate(shape):
                for given in self._givens.values():
                    if size == size_of(given):
                        given.name = axis_name(axis, len(shape))

    def _without(self, node: Configured, operands: list[Any], attributes: dict[str, Any]) -> Any:
        """Where a mode such as the padding is an argument: both outcomes, as far as they agree."""
        if not isinstance(attributes.get("padding"), Code):
            return self.unknown_tensor(node, "it depends on an argument that is no number")
        same, valid = (
            self.infer(node, operands, attributes | {"padding": mode}) for mode in ("same", "valid")
        )
        mode = self.references.copy(node.get("padding"))
        test = self.numbers.written(ast.Compare(mode, [ast.Eq()], [ast.Constant("valid")]), node)
        return zip_sizes(valid, same, lambda a, b, _: a if a == b else size_of(Chosen(test, a, b)))

    def unknown_tensor(self, node: ast.AST, reason: str) -> Tensor | None:
        seen = info(node).type
        return Tensor(tuple(unknown(reason, node) for _ in seen.shape)) if seen else None

    # Chains

    def _chain(self, entries: list[Entry], value: Any) -> Any:
        for control, arms in segments(entries):
            if control is None:
                (entry,) = arms[""]
                find = self.references.sources if entry.spliced else self.references.layers
                value = self.apply_any(find(entry.node, through_calls=False), [value], entry.node)
            else:

                def step(field: str, state: State, arms: dict[str, list[Entry]] = arms) -> State:
                    return {"": self._chain(arms.get(field, []), state[""])}

                value = self.under(control, {"": value}, step)[""]
        return value

    def under(self, control: ast.AST | None, state: State, step: Step) -> State:
        """The state after a loop or branch of the constructing code. `None` is any other loop."""
        if isinstance(control, ast.If):
            return self.branch(state, step, lambda a, b, name: _either(control, name, a, b))
        field = "body" if isinstance(control, ast.stmt) else "elt"
        symbols: dict[Dimension, Running] = {}

        def start(size: Dimension, name: str) -> Dimension:
            running = Running(name, control, size)
            symbols[size_of(running)] = running
            return size_of(running)

        def finish(before: Dimension, after: Dimension, _name: str) -> Dimension:
            if (running := symbols.get(before)) is None or running.initial is None:
                return unknown("it changes in a loop", control)
            update = running.updates[field] = settled(after)
            first = substitute(
                update, lambda symbol: running.initial if symbol is running else None
            )
            running.unchanged = (
                first == settled(running.initial) or {before, update} in self.equalities[mark:]
            )
            if running.unchanged:
                return running.initial
            if control is None:
                return unknown("it changes in a loop that builds no layers")
            steady = not any(
                self.numbers.is_inside(symbol, control) for symbol in symbols_in(update)
            )
            return update if steady and _runs(control) else size_of(Finished(running))

        mark = len(self.equalities)
        before = {name: map_sizes(value, start) for name, value in state.items()}
        after = step(field, dict(before))
        return {
            name: zip_sizes(before[name], value, finish)
            if name in before
            else map_sizes(value, lambda size, _: self._after_loop(size, control))
            for name, value in after.items()
        }

    def _after_loop(self, size: Dimension, control: ast.AST | None) -> Dimension:
        size = settled(size)
        local = control is None or any(self.numbers.is_inside(s, control) for s in symbols_in(size))
        return (
            unknown("it is made inside a loop", control)
            if local and isinstance(size, Size)
            else size
        )

    def branch(self, state: State, step: Step, choose: Callable[..., Dimension]) -> State:
        """The state after either arm. `choose` makes one size out of two that differ."""
        marks = [len(self.equalities)]
        ends = []
        for field in ("body", "orelse"):
            ends.append(step(field, dict(state)))
            marks.append(len(self.equalities))

        def merge(first: Dimension, second: Dimension, name: str) -> Dimension:
            if (
                settled(first) == settled(second)
                or {first, second} in self.equalities[marks[0] : marks[1]]
            ):
                return second
            return (
                first
                if {first, second} in self.equalities[marks[1] :]
                else choose(first, second, name)
            )

        if not all(ends):  # An arm that returned has no state.
            return ends[0] or ends[1]
        both = {
            name: zip_sizes(ends[0][name], ends[1][name], merge)
            for name in ends[0]
            if name in ends[1]
        }
        return ends[0] | ends[1] | both

    # The user's classes and builder functions

    def _made(self, call: ast.Call, args: list[Any]) -> Any:
        """Applies what `call` builds. The callee is worked out once, for any size of input."""
        owners = self.references.functions_called(call)
        if not owners:
            return self._call_model(call, args)
        if len(owners) > 1:
            self.ambiguous.add(call)
        if call in self._entered:  # A wrapper seems to hold itself, once it wraps another wrapper.
            return None
        self._entered.add(call)
        try:
            return _merged([self._made_by(owner, call, args) for owner in owners], call)
        finally:
            self._entered.remove(call)

    def _made_by(self, owner: Function, call: ast.Call, args: list[Any]) -> Any:
        inputs = self._given(owner, call, args)
        key = owner, repr(inputs)
        if key not in self._results:
            self._results[key] = None
            built = self._construct(owner, inputs)
            self._results[key] = (
                built if self._is_builder(owner) else self._call_built(call, owner, inputs)
            )
        return map_sizes(
            self._results[key], lambda size, name: self.numbers.for_caller(size, name, call, owner)
        )

    def _is_builder(self, function: Function) -> bool:
        returned = self.references.returned(function)
        ends = (
            end for value in returned for end in self.references.sources(value, through_calls=False)
        )
        return any(isinstance(end, NewModel) for end in ends)

    def _call_built(self, call: ast.Call, owner: Function, inputs: list[Any]) -> Any:
        references = self.references
        if references.class_of(call):
            return self._call_model(call, inputs)
        ends = (
            references.sources(value, through_calls=False) for value in references.returned(owner)
        )
        things = [thing for found in ends for thing in found if not isinstance(thing, ast.Constant)]
        return self.apply_any(things, inputs, call)

    def _call_model(self, instance: ast.AST, args: list[Any]) -> Any:
        body = self.references.forward_of(instance)
        return None if body in (None, instance) else self._apply(body, args)

    def _given(self, owner: Function, call: ast.Call, args: list[Any]) -> list[Any]:
        count = 0

        def mirror(value: Any) -> Any:
            nonlocal count
            if isinstance(value, list):
                return [mirror(item) for item in value]
            if not isinstance(value, Tensor):
                return None
            count += 1
            remaining = iter(range(len(value.shape), 0, -1))

            def given(size: Dimension, name: str) -> Dimension:
                key = owner, count, next(remaining)
                symbol = self._givens.setdefault(key, Given(name, owner))
                symbol.passed.setdefault(call, size)
                return size_of(symbol)

            return map_sizes(value, given)

        return [mirror(arg) for arg in args]


def _merged(results: list[Any], where: ast.AST) -> Any:
    """What holds for the result of whichever layer runs."""

    def common(first: Dimension, second: Dimension, _name: str) -> Dimension:
        return first if first == second else unknown("it depends on which layer this is", where)

    return functools.reduce(lambda one, other: zip_sizes(one, other, common), results)


def _either(control: ast.If, name: str, first: Dimension, second: Dimension) -> Dimension:
    running = Running(name, control, None if control.orelse else second)
    running.updates = {"body": first} | ({"orelse": second} if control.orelse else {})
    return size_of(Finished(running))


def _runs(control: ast.AST) -> bool:
    """Whether a loop surely runs at least once."""
    match getattr(control, "generators", [control]):
        case [ast.For(iter=iterable) | ast.comprehension(iter=iterable, ifs=[])]:
            return bool(literal_length(iterable))
    return False


def literal_length(iterable: ast.expr) -> int | None:
    """How many items a display or a `range` of constants has."""
    match iterable:
        case ast.Call(ast.Name("range"), args) if is_static(bounds := [*map(from_node, args)]):
            return len(range(*bounds))
    items = from_node(iterable)
    return len(items) if isinstance(items, tuple | list) else None


def _as_shapes(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape
    if isinstance(value, list):
        return [_as_shapes(item) for item in value]
    if value is None or isinstance(value, Bag):
        raise ValueError("the shape of an operand is not known")
    return value


def _as_tensors(result: Any) -> Any:
    if isinstance(result, list):
        return [_as_tensors(item) for item in result]
    return None if result is None else Tensor(result)
