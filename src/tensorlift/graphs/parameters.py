"""Names the parameters of loop bodies and of called functions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorlift.graphs.graph import CALL, DATA, LITERAL, Value, bodies_of
from tensorlift.graphs.hints import given_name, singular, wanted_name
from tensorlift.graphs.sources import Sources, names_in
from tensorlift.pivot import ops

_PACKED = ("carry", "state", "val")


def name_unpacked_state(loop: Value, sources: Sources) -> None:
    """Names the parameters of a loop's functions as their `position, velocity = state` does."""
    if loop.op not in (ops.scan, ops.while_loop) or loop.provenance.backward:
        return
    bodies, depth = bodies_of(loop), len(loop.provenance.stack)
    count = len(loop.operands[len(bodies)])
    for body in bodies:
        calls = (node.provenance.stack[depth:] for node in body.nodes)
        function = next((sources.function_around(stack[0]) for stack in calls if stack), None)
        carried, sliced = body.parameters[:count], body.parameters[count:]
        for position, names in _unpackings(function):
            # `fori_loop` passes its state second, and carries a counter and a bound before it.
            counted = position == 1 and not sliced and count - len(names) in (1, 2)
            values = carried[-len(names) :] if counted else sliced if position else carried
            for value, name in zip(values, names if len(names) == len(values) else ()):
                value.name = value.name or name


def _unpackings(function: ast.FunctionDef | None) -> Iterator[tuple[int, list[str | None]]]:
    """The positions of the parameters that `function` unpacks, and the names of their parts."""
    declared = [entry.arg for entry in function.args.args] if function else []
    for statement in function.body if function and len(declared) <= 2 else ():
        match statement:
            case ast.Assign([ast.Tuple([_, *_]) as target], ast.Name(name)) if name in declared:
                yield declared.index(name), names_in(target)


def name_parameters(node: Value) -> None:
    """Names the parameters of a body after what is passed in or comes out, if nothing else does."""
    bodies = bodies_of(node)
    if node.op is CALL:
        for value, operand in zip(node["function"].parameters, node.operands):
            computed = operand.operands or operand.op is DATA
            value.hint = value.hint or (wanted_name(operand) if computed else given_name(operand))
    elif node.op in (ops.cond, ops.switch) and node.provenance.backward:
        for body in bodies:
            for result, output in zip(body.results, node.results):
                if result in body.nodes:
                    result.hint = output.name or output.hint or result.hint
    elif node.op is ops.integrate:
        for value, operand in zip(bodies[0].parameters[2:], node.operands[3:]):
            value.hint = given_name(operand) or "arg"
    elif node.op in (ops.shard_map, ops.device_map):
        for value, operand in zip(bodies[0].parameters, node.operands[1]):
            value.hint = value.hint or given_name(operand) or "block"
    elif node.op in (ops.scan, ops.while_loop):
        body, carry = bodies[-1], node.operands[len(bodies)]
        backward = node.provenance.backward
        for position, (start, result, output) in enumerate(zip(carry, body.results, node.results)):
            entries = [graph.parameters[position] for graph in bodies]
            own = [entry.name for entry in reversed(entries)] + [result.name]
            given = [entries[-1].hint, output.name, output.hint, given_name(start)]
            names = [name for name in own + given if name and name not in _PACKED]
            names = [name for name in names if name.startswith("d_") or not backward]
            for entry in entries:
                entry.hint = next(iter(names), "d_carry" if backward else "carry")
            result.hint = result.hint or entries[-1].hint
            if entries[-1] in body.results[len(carry) :] and result.name == entries[-1].hint:
                result.name = f"new_{result.name}"
        for value, operand in zip(body.parameters[len(carry) :], node.operands[-1]):
            known = operand.op is not LITERAL and operand.op is not ops.arange
            value.hint = value.hint or (singular(wanted_name(operand)) if known else "i")
