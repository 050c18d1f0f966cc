"""Gives values the names that they have in the user's source, and `d_x` to the cotangent of `x`.

It runs before any rewrite, while each node still stands for one step of one source expression.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from typing import Any

from tensorlift.graphs.graph import (
    DATA,
    ITEM,
    LITERAL,
    OUTPUT,
    PARAMETER,
    Graph,
    Value,
    bodies_of,
    count_uses,
    flatten,
    functions_of,
    inputs_of,
    nested_graphs,
    readers_of,
)
from tensorlift.graphs.hints import given_name, wanted_name
from tensorlift.graphs.parameters import name_parameters, name_unpacked_state
from tensorlift.graphs.sources import Sources, is_library, names_in
from tensorlift.graphs.values import is_integer
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Axes
from tensorlift.pivot.info import Origin

Stack = tuple[Origin, ...]

_OPERATORS = {
    ast.Add: ops.add,
    ast.Sub: ops.subtract,
    ast.Mult: ops.multiply,
    ast.Div: ops.divide,
    ast.MatMult: ops.einsum,
}
_ADAPTERS = (ops.cast, ops.expand_dims, ops.broadcast_to, ops.transpose)


def name_values(main: Graph, sources: Sources, gradients: dict[Value, Value]) -> None:
    """Names what can be named in `main`, in the functions that it calls, and in their bodies."""
    functions = functions_of(main)
    namer = _Namer(sources)
    for function in functions:
        count_uses(function, prune=False)
    graphs = [graph for function in functions for graph in nested_graphs(function)]
    consumers = {graph: readers_of(graph) for graph in graphs}
    for graph in graphs:
        namer.name_forward(graph, consumers[graph])
    for graph in graphs:
        for node in graph.nodes:
            name_unpacked_state(node, sources)
    for graph in graphs:
        namer.name_backward(graph, consumers[graph])
    gradients = {**namer.final_cotangents(main, consumers[main]), **gradients}
    counts = Counter(map(_argument_name, gradients.values()))
    for gradient, primal in gradients.items():
        name = _argument_name(primal)
        if name and gradient.op not in (LITERAL, ITEM, PARAMETER):
            owner = given_name(primal.operands[0]) if primal.op is ITEM else None
            ambiguous = counts[name] > 1 and owner and primal.operands[0].op is ITEM
            gradient.hint = f"d_{owner}_{name}" if ambiguous else f"d_{name}"
    for function in reversed(functions):
        for graph in nested_graphs(function):
            for node in graph.nodes:
                name_parameters(node)


def name_unpacked_results(graph: Graph, sources: Sources) -> None:
    """Names `mean, variance = moments(x)`, for a reader that makes a call's results in order."""
    readers, returned = readers_of(graph), set(flatten(graph.results))
    leaving: dict[int, list[Value]] = defaultdict(list)
    for node in graph.nodes:
        own = node.provenance
        for value in node.results if own.stack and not own.backward else ():
            if value in returned or any(
                x.provenance.stack is not own.stack for x in readers[value]
            ):
                leaving[id(own.stack)].append(value)
    for values in leaving.values():
        origin = values[0].provenance.origin
        if origin and not is_library(origin) and all(x.op is not OUTPUT for x in values):
            names = names_in(sources.target(origin))
            for value, name in zip(values, names if 1 < len(names) == len(values) else ()):
                value.name = name


class _Namer:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.forward: dict[int, Value | None] = {}
        self.readers: dict[Value, list[Value]] = {}
        self.targets: dict[tuple[int, int], tuple[bool, list[str | None]]] = {}

    def assigned(self, stack: Stack, depth: int) -> tuple[bool, list[str | None]]:
        """The names that an expression's value gets on its way out to the frame at `depth`.

        The user's own are preferred. The flag says that these are only hints, such as a library's.
        """
        key = id(stack), depth
        if key not in self.targets:
            found = [
                (is_library(origin), names_in(self.sources.target(origin)))
                for origin in reversed(stack[depth:])
            ]
            # Only the innermost frame is known to hand over exactly one value per name.
            usable = [
                (library, names)
                for position, (library, names) in enumerate(found)
                if any(names) and (position == 0 or len(names) == 1)
            ]
            called = stack[depth + 1] if depth + 1 < len(stack) else None
            function = called and not is_library(called) and self.sources.returned_by(called)
            if function and not function.startswith("_"):
                usable.append((True, [f"{function}_out"]))
            usable.sort(key=lambda entry: entry[0])
            self.targets[key] = usable[0] if usable else (False, [None])
        return self.targets[key]

    def name_forward(self, graph: Graph, consumers: dict[Value, list[Value]]) -> None:
        returned = set(flatten(graph.results))
        leaving: set[Value] = set()
        # What is returned leaves every frame that is not one of those around the whole graph.
        stacks = [node.provenance.stack for node in graph.nodes if node.provenance.stack]
        own_depth = min((_shared_depth(stacks[0], stack) for stack in stacks), default=0)
        # Differentiation returns an expression's inner values too, but after its own.
        foremost = {id(x.provenance.stack): x for x in reversed(flatten(graph.results))}
        for node in graph.nodes:
            stack = node.provenance.stack
            if node.provenance.backward or not stack:
                continue
            self.name_operands(node)
            unpacks = isinstance(self.sources.expression(stack[-1]), ast.Tuple | ast.List)
            for position, value in enumerate(node.results):
                # One expression makes many nodes. Its value is the one that another one reads.
                depths = [
                    _shared_depth(stack, reader.provenance.stack)
                    for reader in consumers.get(value, ())
                    if not reader.provenance.backward and reader.provenance.stack is not stack
                ]
                if not depths and value in returned:
                    derived = any(
                        operand in leaving and operand.provenance.stack is stack
                        for operand in flatten(node.operands)
                    )
                    inner = any(x.provenance is node.provenance for x in consumers.get(value, ()))
                    inner = inner and node.outputs is None and foremost[id(stack)] is not value
                    depths = [] if derived or inner else [min(own_depth, len(stack) - 1)]
                if not depths:
                    continue
                leaving.add(value)
                library, names = self.assigned(stack, min(depths))
                row = _row_of(node) if unpacks and len(names) > 1 else None
                # Differentiation adds outputs to a scan, after the user's own.
                carried = node.op is ops.scan and position < len(node.operands[1]) == len(names) - 1
                if len(node.results) == len(names) or row in range(len(names)) or carried:
                    name = names[position if row is None else row]
                    # A library's many small steps do not each deserve a line.
                    if library:
                        value.hint = name or value.hint
                    else:
                        value.name = value.name or name
                if node.outputs is None:
                    self.readers[value] = consumers.get(value, [])
                    known = self.forward.setdefault(id(stack), value)
                    # One expression may make several things, as a comprehension does.
                    if known and not known.name and wanted_name(known) != wanted_name(value):
                        self.forward[id(stack)] = value if value.name else None

    def name_operands(self, node: Value) -> None:
        """Names the arguments and constants that `node` reads, which no assignment reveals."""
        operands = [*map(_before_adapters, node.operands)]
        if not any(map(_is_unnamed_leaf, operands)):
            return
        spelled: list[ast.expr] = []
        match self.sources.expression(node.provenance.stack[-1]):
            case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
                spelled = [left, right] if _OPERATORS.get(type(operator)) is node.op else []
            case ast.Call(ast.Attribute(_, called) | ast.Name(called), arguments):
                arrays = [entry for entry in arguments if not isinstance(entry, ast.Constant)]
                product = node.op is ops.einsum and called in ("dot", "matmul", "einsum")
                plain = node.op.axes is Axes.ELEMENTWISE and called == node.op.name
                spelled = arrays if product or plain else []
        for operand, syntax in zip(operands, spelled if len(spelled) == len(operands) else ()):
            if isinstance(syntax, ast.Attribute) and syntax.attr == "T":
                syntax = syntax.value
            if _is_unnamed_leaf(operand) and isinstance(syntax, ast.Name):
                operand.name = syntax.id

    def name_backward(self, graph: Graph, consumers: dict[Value, list[Value]]) -> None:
        for node in graph.nodes:
            if not node.provenance.backward:
                continue
            if node.op is ops.scan:
                self.name_carried_cotangents(node)
            for value in node.results:
                for reader in consumers.get(value, ()):
                    primal = self.primal_of(value, node, reader)
                    if primal is not None and primal.name:
                        value.name = value.name or f"d_{primal.name}"
                    elif primal is not None:
                        value.hint = value.hint or f"d_{wanted_name(primal)}"

    def name_carried_cotangents(self, scan: Value) -> None:
        body, carry, _ = scan.operands
        readers = readers_of(body)
        for entry in body.parameters[: len(carry)]:
            # It may first be joined by the cotangent of an output of the same round.
            sums = [reader for reader in readers[entry] if reader.op is ops.add]
            for reader in [*readers[entry], *(later for total in sums for later in readers[total])]:
                if primal := self.primal_of(entry, scan, reader):
                    entry.hint = entry.hint or f"d_{wanted_name(primal)}"

    def primal_of(self, value: Value, node: Value, reader: Value) -> Value | None:
        """`x`, if `reader` starts the way back through the expression that made `x`."""
        stack = reader.provenance.stack
        if not reader.provenance.backward or not stack or stack is node.provenance.stack:
            return None
        # A sum of contributions is not complete before its last term, and a loop takes many.
        if reader.op is ops.add or bodies_of(reader) or value.type is None:
            return None
        if value.dtype == "bool" or is_integer(value.dtype):
            return None
        primal = self.forward.get(id(stack))
        if not (primal and primal.type and primal.rank == value.rank):
            return None
        # The terms of a sum share its cotangent.
        total = primal
        while not total.name:
            sums = [x for x in self.readers.get(total, ()) if not x.provenance.backward]
            if len(sums) != 1 or sums[0].op is not ops.add or sums[0].type != total.type:
                return primal
            (total,) = sums
        return total

    def final_cotangents(
        self, graph: Graph, consumers: dict[Value, list[Value]]
    ) -> dict[Value, Value]:
        """The values in which a backward pass ends, and the arguments that they belong to."""
        arguments: dict[int, dict[Value, None]] = defaultdict(dict)
        for node in graph.nodes:
            if node.provenance.stack and not node.provenance.backward:
                read = filter(_is_argument, inputs_of(node.operands))
                arguments[id(node.provenance.stack)].update(dict.fromkeys(read))
        found = {}
        for node in graph.nodes:
            for value in node.results if node.provenance.backward else ():
                if any(reader.provenance.backward for reader in consumers.get(value, ())):
                    continue
                candidates = arguments[id(node.provenance.stack)]
                alike = [x for x in candidates if value.type and x.shape == value.shape]
                if len(alike) == 1:
                    found[value] = alike[0]
        return found


def _argument_name(value: Value) -> str | None:
    """Its key comes first, as the name may be that of a lambda's parameter for all leaves."""
    keyed = value.op is ITEM and isinstance(value["key"], str)
    return value["key"] if keyed else given_name(value)


def _is_argument(value: Value) -> bool:
    unpacked = value.op is OUTPUT and value.operands[0].op is ops.leaves
    return value.type is not None and (unpacked or value.op in (ITEM, PARAMETER))


def _row_of(node: Value) -> int | None:
    """Which row of an array `node` takes, if that is all that it does."""
    sliced = node.operands[0] if node.op is ops.squeeze else node
    if sliced.op is not ops.index:
        return None
    first = next((entry for entry in sliced.operands[1] if entry != slice(None)), None)
    row = first.start or 0 if isinstance(first, slice) and sliced is not node else first
    return row if type(row) is int else None


def _shared_depth(first: Stack, second: Stack) -> int:
    return next(
        (depth for depth, (one, other) in enumerate(zip(first, second)) if one is not other),
        len(first) - 1,
    )


def _before_adapters(operand: Any) -> Any:
    while type(operand) is Value and operand.op in _ADAPTERS and not operand.name:
        operand = operand.operands[0]
    return operand


def _is_unnamed_leaf(operand: Any) -> bool:
    if type(operand) is not Value or operand.name or operand.op is LITERAL:
        return False
    return operand.op in (ITEM, PARAMETER, DATA)
