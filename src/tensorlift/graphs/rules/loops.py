"""Loops and branches: unused and unchanging state, and counters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlift.graphs.graph import (
    LITERAL,
    OUTPUT,
    Graph,
    Provenance,
    Value,
    bodies_of,
    count_uses,
    substitute,
)
from tensorlift.graphs.rules.stages import recognizes, simplifies
from tensorlift.graphs.values import filled, literal, number_of
from tensorlift.pivot import ops

_CHEAP = (ops.add, ops.subtract, ops.multiply, ops.negative, ops.greater, ops.square)


def _pick(entries: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [entries[position] for position in positions]


def _narrowed(node: Value, new: Value, kept: Sequence[int]) -> list[Value | None]:
    """The replacements of the outputs of `node`, where `new` has only those in `kept`."""
    new.with_outputs(output.type for output in _pick(node.results, kept))
    found = dict(zip(kept, new.results))
    for position, output in found.items():
        output.uses = node.results[position].uses
    return [found.get(position) for position in range(len(node.results))]


def _can_narrow(node: Value) -> bool:
    # A node is placed by way of its outputs, so one that runs only for its effect needs one left.
    return any(output.uses for output in node.results)


def _needed(body: Graph, results: Sequence[Any]) -> set[Value]:
    """The parameters on which `results` depend."""
    trial = Graph(body.name, body.parameters, body.nodes, [*results])
    count_uses(trial)
    return {value for value in body.parameters if value.uses}


@simplifies(ops.scan)
def compute_slices_in_place(node: Value) -> None:
    """Spares a loop the slices that are all one number, or a step away from other slices.

    The forward pass of a differentiated loop saves both `y` and `1 - y` for the backward pass.
    This changes the body, and leaves the rest to `drop_unused_state`.
    """
    body, carry, xs = node.operands
    saved: dict[Value, Value] = {}
    replaced: dict[Value, Value] = {}
    added = Graph(body.name)

    def recompute(value: Any, depth: int) -> Any:
        if type(value) is not Value or value.op is LITERAL:
            return value
        if depth and value in saved:
            return replaced.get(saved[value], saved[value])
        if value.op not in _CHEAP or depth > 1:
            return None
        operands = [recompute(operand, depth + 1) for operand in value.operands]
        if any(operand is None for operand in operands):
            return None
        return added.add(Value(value.op, tuple(operands), value.attributes, value.type))

    for parameter, sequence in zip(body.parameters[len(carry) :], xs):
        source = sequence.operands[0] if sequence.op is OUTPUT else sequence
        if (number := number_of(sequence)) is not None:
            constant = replaced[parameter] = filled(number, parameter.type)
            added.nodes += [constant] * (constant.op is not LITERAL)
        elif source.op is ops.scan and node.provenance.backward:
            position = source.results.index(sequence)
            if position >= len(source.operands[1]):
                saved[source.operands[0].results[position]] = parameter
    for value, parameter in saved.items():
        if parameter.uses and value.op is not LITERAL and (new := recompute(value, 0)):
            replaced[parameter] = new
    if any(parameter.uses for parameter in replaced):
        substitute(body, replaced)
        for new in added.nodes:
            new.placed, new.provenance = True, Provenance((), node.provenance.backward)
        body.nodes[:0] = added.nodes
        count_uses(body)


@simplifies(ops.scan)
def merge_equal_outputs(node: Value) -> list[Value | None] | None:
    """Differentiation saves a value once for each of its readers."""
    body, carry, xs = node.operands
    stacked = body.results[len(carry) :]
    first = [*range(len(carry)), *(len(carry) + stacked.index(value) for value in stacked)]
    kept = sorted({*first})
    if len(kept) == len(first) or not _can_narrow(node):
        return None
    body.results = _pick(body.results, kept)
    for output, position in zip(node.results, first):
        if output is not node.results[position]:  # Else the one that stays may pass for unused.
            node.results[position].uses += output.uses
    outputs = _narrowed(node, Value(ops.scan, (body, carry, xs), node.attributes), kept)
    return _pick(outputs, first)


@simplifies(ops.scan)
def merge_equal_inputs(node: Value) -> None:
    """This changes the body, and leaves the rest to `drop_unused_state`."""
    body, carry, xs = node.operands
    if len({*xs}) < len(xs):
        slices = body.parameters[len(carry) :]
        substitute(body, {row: slices[xs.index(x)] for row, x in zip(slices, xs)})
        count_uses(body)


def _live_results(body: Graph, wanted: set[int], carried: int) -> tuple[list[int], set[Value]]:
    """A loop's `wanted` results with the state that they need, and the parameters read."""
    while True:
        needed = _needed(body, _pick(body.results, sorted(wanted)))
        more = {position for position in range(carried) if body.parameters[position] in needed}
        if more <= wanted:
            count_uses(body)
            return sorted(wanted), needed
        wanted = wanted | more


def _used(values: Sequence[Value]) -> set[int]:
    return {position for position, value in enumerate(values) if value.uses}


@simplifies(ops.scan)
def drop_unused_state(node: Value) -> list[Value | None] | None:
    body, carry, xs = node.operands
    if not _can_narrow(node):
        return None
    kept, needed = _live_results(body, _used(node.results), len(carry))
    read = [index for index, value in enumerate(body.parameters[len(carry) :]) if value in needed]
    if len(kept) == len(node.results) and len(read) == len(xs):
        return None
    carried = [position for position in kept if position < len(carry)]
    body.parameters = _pick(body.parameters, carried + [len(carry) + index for index in read])
    body.results = _pick(body.results, kept)
    operands = body, tuple(_pick(carry, carried)), tuple(_pick(xs, read))
    return _narrowed(node, Value(ops.scan, operands, node.attributes), kept)


@simplifies(ops.while_loop)
def drop_untested_state(node: Value) -> list[Value | None] | None:
    condition, body, carry = node.operands
    if not _can_narrow(node):
        return None
    count_uses(condition)
    kept, _ = _live_results(body, _used(node.results) | _used(condition.parameters), len(carry))
    return None if len(kept) == len(carry) else _while_with_state(node, kept)


def _while_with_state(node: Value, kept: Sequence[int]) -> list[Value | None]:
    condition, body, carry = node.operands
    for graph in (condition, body):
        graph.parameters = _pick(graph.parameters, kept)
    body.results = _pick(body.results, kept)
    new = Value(ops.while_loop, (condition, body, tuple(_pick(carry, kept))))
    return _narrowed(node, new, kept)


@simplifies(ops.cond, ops.switch)
def drop_unused_results(node: Value) -> list[Value | None] | None:
    kept = sorted(_used(node.results))
    if len(kept) == len(node.results) or not _can_narrow(node):
        return None
    for branch in bodies_of(node):
        branch.results = _pick(branch.results, kept)
    return _narrowed(node, Value(node.op, node.operands), kept)


@simplifies(ops.cond, ops.switch)
def drop_needless_choice(node: Value) -> list[Value | None] | None:
    """Differentiation leaves branches that all hand on the same values."""
    first, *others = bodies_of(node)
    same = others and all(branch.results == first.results for branch in others)
    return [*first.results] if same and not node.effect else None


@simplifies(ops.switch)
def drop_clipping(node: Value) -> list[Value | None] | None:
    """`switch` clips its position itself."""
    position, *branches = node.operands
    bounds = [*map(number_of, position.operands[1:])]
    if position.op is not ops.clip or bounds != [0, len(branches) - 1] or not _can_narrow(node):
        return None
    new = Value(ops.switch, (position.operands[0], *branches))
    return _narrowed(node, new, range(len(node.results)))


@simplifies(ops.while_loop)
def capture_unchanging_state(node: Value) -> list[Value | None] | None:
    condition, body, carry = node.operands
    changing = [
        position
        for position, (before, after) in enumerate(zip(body.parameters, body.results))
        if before is not after
    ]
    if len(changing) == len(carry) or not any(node.results[index].uses for index in changing):
        return None
    fixed = sorted(set(range(len(carry))) - set(changing))
    for graph in (condition, body):
        substitute(graph, dict(zip(_pick(graph.parameters, fixed), _pick(carry, fixed))))
    replacements = _while_with_state(node, changing)
    return [carry[index] if value is None else value for index, value in enumerate(replacements)]


def _counts_up(node: Value, body: Graph) -> bool:
    """Whether the first of several carried values only serves to count the rounds."""
    if not _can_narrow(node) or node.results[0].uses:
        return False
    match body.results[0]:
        case Value(ops.add, (counter, step)) if counter is body.parameters[0]:
            return counter.rank == 0 and counter.dtype == "int32" and number_of(step) == 1
    return False


def _counted(node: Value, upper: Value, body: Graph, carry: Any) -> list[Value | None]:
    body.results = body.results[1:]
    body.parameters[0].hint = "i"
    attributes = {"unroll": node.attributes.get("unroll", 1)}
    new = Value(ops.fori_loop, (carry[0], upper, body, carry[1:]), attributes)
    return _narrowed(node, new, range(1, len(carry)))


@recognizes(ops.while_loop)
def recognize_counted_while(node: Value) -> list[Value | None] | None:
    condition, body, carry = node.operands
    if not _counts_up(node, body) or len(condition.nodes) != 1:
        return None
    match condition.results:
        case [Value(ops.less, (counter, upper))] if counter is condition.parameters[0]:
            return None if upper in condition.parameters else _counted(node, upper, body, carry)
    return None


@recognizes(ops.scan)
def recognize_counted_scan(node: Value) -> list[Value | None] | None:
    body, carry, xs = node.operands
    if xs or len(carry) != len(node.results) or node["reverse"] or not _counts_up(node, body):
        return None
    if carry[0].op is not LITERAL or type(node["length"]) is not int:
        return None
    upper = literal(carry[0]["value"] + node["length"], "int32", weak=carry[0].type.weak)
    return _counted(node, upper, body, carry)
