"""Runs one of the user's functions on symbolic shapes."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.passes.references import References
from tensorlift.passes.staging.layers import Layers
from tensorlift.passes.staging.numbers import ARITHMETIC
from tensorlift.passes.staging.shelves import Shelf, popped
from tensorlift.passes.staging.statements import Picked, Statements
from tensorlift.passes.staging.symbols import (
    Bag,
    Tensor,
    unknown,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import NeedsValue, fingerprint, from_node, is_static
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.models import InputShape, NewModel, NewVariable
from tensorlift.pivot.nodes import Apply, Op
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.signatures import match_arguments, positional
from tensorlift.pivot.sizes import Dimension, Size
from tensorlift.pivot.statements import bound_names, read_names


def analyse(references: References, roots: list[ast.Call]) -> Layers:
    """What every layer needs to be told about its input. `roots` build siblings."""
    running: list[Function] = []

    def run(function: Function, args: list[Any]) -> Any:
        if function in running:
            return None
        state = dict(zip((parameter.arg for parameter in positional(function)), args))
        if function.args.vararg:
            state[function.args.vararg.arg] = args[len(state) :]
        running.append(function)
        try:
            return Flow(layers, None).function(function, state)
        finally:
            running.pop()

    def construct(function: Function, inputs: list[Any]) -> Any:
        return Flow(layers, inputs).function(function, {})

    layers = Layers(references, run, construct)
    program = references.program
    rows = [tuple(size or 0 for size in example.shape[1:]) for example in program.inputs]
    inputs = [Tensor((unknown("it is the batch size"), *row)) for row in rows]
    for root in (program.entry, *roots):
        layers.apply(root, inputs)
    return layers


class Flow(Statements):
    """The expressions of one run of a function."""

    def number(self, node: ast.expr) -> Dimension:
        """An integer, which may come from the shapes of tensors."""
        found = self.value(node)
        if isinstance(found, int | Size):
            return found
        if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC and self.inputs is None:
            size: Dimension = ARITHMETIC[type(node.op)](
                self.number(node.left), self.number(node.right)
            )
            return size
        if self.inputs is None and (written := self.references.only_value(node)) is not None:
            return self.number(written)
        return self.numbers.of(node)

    def value(self, node: ast.expr) -> Any:
        found = self._value(node)
        reads_shape = isinstance(node, InputShape | ast.Subscript) or is_op(node, ops.shape_of)
        if self.inputs is not None and reads_shape and isinstance(found, int | Size | tuple):
            self.numbers.reads[node] = found
            self.numbers.reads.pop(getattr(node, "value", None), None)  # type: ignore[arg-type]
        if found is None and is_tensor(node):
            return self.layers.unknown_tensor(node, "it comes from code that cannot be followed")
        return found

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.state.get(name)
            case InputShape() if self.inputs:
                given = self.inputs[0]
                return [item.shape for item in given] if isinstance(given, list) else given.shape
            case Op():
                return self.op(node)
            case NewModel(outputs=result) | NewVariable(value=result):
                return self.value(result)
            case Apply():
                self.value(node.callee)
                return self.call(node.callee, node)
            case ast.Call(ast.Attribute(ast.Name(name), "pop"), []) if isinstance(
                self.state.get(name), list
            ):
                *self.state[name], last = self.state[name]
                return last
            case ast.Call(ast.Attribute(ast.Name(name), "pop"), []) if isinstance(
                shelf := self.state.get(name), Shelf
            ):
                shelf.pops.append(self.references.statement(node))
                return shelf.read(shelf.pops[-1], lambda *_: popped)
            case ast.Call(callee) if any(map(is_tensor, ast.walk(node))) and self.is_applied(node):
                return self.call(callee, node)
            case ast.Attribute() if is_tensor(node) and (stored := self.numbers.stored_value(node)):
                return Flow(self.layers, []).value(stored)
            case ast.Subscript(container, position):
                whole, where = self.value(container), from_node(position)
                if isinstance(whole, Shelf) and not isinstance(where, slice):
                    return whole.at(self.references.statement(node), position)
                if isinstance(whole, list | tuple) and is_static(where):
                    return whole[where]
                return (
                    whole.item if isinstance(whole, Bag) and not isinstance(where, slice) else None
                )
            case ast.Tuple(items) if sizes := self.spread_sizes(items):
                return sizes
            case ast.Tuple(items) | ast.List(items):
                return [self.value(item) for item in items]
            case ast.ListComp() | ast.GeneratorExp():
                return self.comprehension(node)
            case ast.IfExp(test, first, second):
                self.value(test)
                step = lambda field, _: {"": self.value(first if field == "body" else second)}  # noqa: E731
                return self.layers.branch({}, step, self.choosing(test))[""]
            case ast.BinOp(left, operator, right):
                sides = self.value(left), self.value(right)
                if isinstance(operator, ast.Add) and all(
                    isinstance(side, list | Bag) for side in sides
                ):
                    return sides[0] + sides[1]
                return None
            case ast.Lambda():
                return None
        for child in ast.iter_child_nodes(node):
            child = child.value if isinstance(child, ast.keyword) else child
            if isinstance(child, ast.expr):
                self.value(child)
        return None

    def spread_sizes(self, items: list[ast.expr]) -> tuple[Dimension, ...] | None:
        """The sizes of a shape that is written like `(1, *x.shape[1:])`."""
        parts = {item: self.value(item.value) for item in items if isinstance(item, ast.Starred)}
        if not parts or not all(isinstance(part, tuple) for part in parts.values()):
            return None
        return tuple(size for x in items for size in (parts[x] if x in parts else [self.number(x)]))

    def is_applied(self, call: ast.Call) -> bool:
        """Whether a plain call computes with tensors, as opposed to building a layer."""
        things = self.references.sources(call.func, through_calls=False)
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        parts = (part for argument in given for part in getattr(argument, "elts", [argument]))
        return all(map(self.references.is_callable, things)) and any(
            is_tensor(part)
            or read_names(part) & {n for n, v in self.state.items() if isinstance(v, list | Bag)}
            for part in parts
        )

    def call(self, callee: ast.expr, node: Apply | ast.Call) -> Any:
        held = self.state.get(callee.id) if isinstance(callee, ast.Name) else None
        held = self.picked.get(fingerprint(callee), held)
        callee = held.node if isinstance(held, Picked) else callee
        given: list[ast.expr | None] = [*node.args]
        if node.keywords:
            body = self.references.forward_of(self.references.layers(callee)[0])
            if isinstance(body, Function):
                named = match_arguments(body, node.args, node.keywords)
                given = [named.get(parameter.arg) for parameter in positional(body)]
            else:  # A state or a mask may come out of other layers, which need their sizes too.
                for keyword in node.keywords:
                    self.value(keyword.value)
        return self.layers.apply(
            callee, [argument and self.argument(argument) for argument in given]
        )

    def argument(self, node: ast.expr) -> Any:
        found = self.value(node)
        return self.number(node) if found is None and not is_tensor(node) else found

    def op(self, node: Op) -> Any:
        if node.definition is ops.model_input:
            return self.layers.declared(node, self.given_for(node), self.number)
        if node.definition is ops.index:
            return self.indexed(node)
        joins = node.definition in (ops.concatenate, ops.stack, ops.merge)
        operands = [(self.value if joins else self.operand)(operand) for operand in node.operands]
        if node.definition is ops.shape_of:
            return operands[0].shape if isinstance(operands[0], Tensor) else None
        attributes = self.layers.attributes(node, self.number)
        if node.definition is ops.concatenate and isinstance(operands[0], Shelf):
            return operands[0].joined(self.references.statement(node), attributes["axis"])
        if node.definition is ops.merge and isinstance(operands[0], Shelf | Bag):
            first = ast.Constant(0)
            whole, statement = operands[0], self.references.statement(node)
            return whole.item if isinstance(whole, Bag) else whole.at(statement, first)
        for entry in node.attributes:
            if isinstance(sizes := self.value(entry.value), tuple):
                attributes[str(entry.arg)] = sizes
        return self.layers.infer(node, operands, attributes)

    def indexed(self, node: Op) -> Any:
        whole, index = self.value(node.operands[0]), node.operands[1]
        listed = index.elts if isinstance(index, ast.Tuple) else [index]
        if not isinstance(whole, Tensor) or any(
            is_tensor(i) or isinstance(i, ast.List) for i in listed
        ):
            return None
        assert ops.index.infer is not None
        entries = [from_node(item) for item in listed]
        # Each axis is sliced by itself, so that one unknown size leaves the others known.
        marks = ops.index.infer(
            tuple(range(2, len(whole.shape) + 2)),
            [slice(None) if isinstance(e, slice) else e for e in entries],
        )
        slices = dict(zip(_sliced_axes(entries, len(whole.shape)), entries))

        def size(mark: int) -> Dimension:
            if mark == 1:
                return 1
            length, entry = whole.shape[mark - 2], slices.get(mark - 2, slice(None))
            try:
                sliced: Dimension = ops.index.infer((length,), [entry])[0]  # type: ignore[misc]
            except (ValueError, NeedsValue):
                return unknown("a slice may be cut short by the tensor's end", node)
            return sliced

        return Tensor(tuple(map(size, marks)))

    def operand(self, node: ast.expr) -> Any:
        found = self.value(node)
        return (
            Tensor(())
            if not is_tensor(node) and not isinstance(found, list | Bag | Shelf | Tensor)
            else found
        )

    def given_for(self, declared: Op) -> Any:
        """The input that arrives for one `model_input` of a builder."""
        function = self.references.function(declared)
        assert function is not None
        for model in (node for node in ast.walk(function) if isinstance(node, NewModel)):
            for item, given in zip(
                getattr(model.inputs, "elts", [model.inputs]), self.inputs or ()
            ):
                if getattr(item, "id", None) in bound_names(self.references.statement(declared)):
                    return given
        return None


def _sliced_axes(entries: list[Any], rank: int) -> list[int | None]:
    """The axis that each entry of an index applies to."""
    taking = [entry is not None and entry is not ... for entry in entries]
    axes: list[int | None] = []
    axis = 0
    for entry, takes in zip(entries, taking):
        axes.append(axis if takes else None)
        axis += rank - sum(taking) if entry is ... else takes
    return axes
