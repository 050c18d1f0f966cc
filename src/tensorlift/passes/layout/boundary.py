"""Runs the layout pass, and fixes what the model takes and returns."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from tensorlift.errors import UnsupportedError
from tensorlift.passes.layout.flow import Flow
from tensorlift.passes.layout.orders import (
    PLAIN,
    Layout,
    Value,
    agree,
    is_plain,
    permutation,
    plain,
)
from tensorlift.passes.layout.plan import GROUPS, Conflict, Plan
from tensorlift.passes.references import Entry, References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node, variable
from tensorlift.pivot.definitions import Axes
from tensorlift.pivot.info import clone, info
from tensorlift.pivot.models import FORWARD, AddLayers, NewChain, Program
from tensorlift.pivot.nodes import Configured
from tensorlift.pivot.scopes import Function, all_parameters
from tensorlift.pivot.signatures import body_start, positional
from tensorlift.pivot.statements import assign


@dataclass
class Boundary:
    """The transposes from the source's inputs and outputs to the translation's. `None`: none."""

    inputs: list[tuple[int, ...] | None]
    outputs: list[tuple[int, ...] | None] = field(default_factory=list)


def change_layout(program: Program, *, channels_last: bool, native: bool) -> Boundary:
    """Rewrites a program of the other convention. With `native`, its boundary changes too."""
    references = References(program)
    spatial = [
        node
        for node in references.nodes
        if isinstance(node, Configured) and node.definition.axes is Axes.SPATIAL
    ]
    if not spatial:
        return Boundary([None] * len(program.inputs))
    pins: set[object] = set()
    while True:
        plan = Plan(references, channels_last, pins)
        try:
            boundary = _attempt(program, plan, native)
            break
        except Conflict as conflict:
            pin = GROUPS if conflict.pin in pins else conflict.pin
            if pin in pins:
                where = (
                    conflict.pin if isinstance(conflict.pin, ast.AST) else program.entry_definition
                )
                raise UnsupportedError(
                    "no single order of axes suits every use of this",
                    origin=info(where).origin,
                    help="use separate variables or layers for tensors of different kinds",
                ) from None
            pins.add(pin)
    plan.carry_out()
    for node in spatial:
        node.set("channels_last", ast.Constant(channels_last))
    return boundary


def _attempt(program: Program, plan: Plan, native: bool) -> Boundary:
    flow, references = Flow(plan), plan.references
    things = references.layers(program.entry)
    # Users call the model's other methods too, so those keep taking the source's arrays.
    for definition in filter(None, map(references.class_of, things)):
        for member in (m for older in references.lineage(definition) for m in older.body):
            if (
                isinstance(member, ast.FunctionDef)
                and member.name[0] != "_"
                and member.name != FORWARD
            ):
                plan.pins.update([member.args, *map(plan.web, all_parameters(member))])
    boundary = Boundary([None] * len(program.inputs))
    for thing in things:
        body = references.forward_of(thing)
        enter = _enter_function if isinstance(body, Function) else _enter_chain
        boundary = enter(flow, body, native and len(things) == 1)  # type: ignore[arg-type]
    for node in references.nodes:
        if (
            isinstance(node, Function)
            and node not in flow.visited
            and not plan.is_elementwise(node)
        ):
            plan.pins.add(node.args)
            for parameter in all_parameters(node):
                plan.held(parameter)
            flow.run(node)
    return boundary


def _enter_function(flow: Flow, function: ast.FunctionDef, native: bool) -> Boundary:
    plan = flow.plan
    orders: list[tuple[int, ...] | None] = [None] * len(plan.references.program.inputs)
    examples = plan.references.program.inputs
    listed = positional(function)
    for position, (parameter, example) in enumerate(zip(listed, examples)):
        given = plain(example.rank)
        want = plan.wanted(parameter, given)
        plan.bind(parameter, want, None)
        if is_plain(want):
            continue
        assert isinstance(want, Layout)
        if native:
            orders[position] = want.order
        else:
            plan.converting.add(parameter)  # The model's own methods may call it too.
            moved = ops.transpose(variable(parameter.arg), perm=want.order)
            start = body_start(function)
            plan.insert(function.body, start, assign(parameter.arg, moved))
    if not native:
        plan.pins.add(function.args)
    result = flow.run(function)
    results = result if isinstance(result, tuple) else (result,)
    if not all(_is_conventional(plan, each) for each in results):
        raise Conflict(function.args)
    outputs = [None if is_plain(each) else each.order for each in results]  # type: ignore[union-attr]
    return Boundary(orders, outputs if any(outputs) else [])


def _is_conventional(plan: Plan, value: Value) -> bool:
    if isinstance(value, tuple):
        return False
    return is_plain(value) or (not value.many and agree(value, plan.native(value.rank or 0)))


def _enter_chain(flow: Flow, chain: NewChain, native: bool) -> Boundary:
    plan, references = flow.plan, flow.references
    given = plain(references.program.inputs[0].rank)
    want = flow.layers.port(chain, given)
    assert isinstance(want, Layout)
    result = flow.layers.enter(chain, want)
    if not native:  # The model's own methods may call it too.
        flow.layers.set_ports(chain, given, PLAIN)
    if not native and not is_plain(want):
        first = to_node(ops.transpose.layer(perm=want.order))
        plan.insert(chain.items, 0, first)
    if native and _is_conventional(plan, result):
        assert isinstance(result, Layout)
        return Boundary(
            [None if is_plain(want) else want.order], [] if is_plain(result) else [result.order]
        )
    if not is_plain(result):
        assert isinstance(result, Layout)
        last = (references.entries(chain) or [])[-1]
        if not last.controls:
            plan.surround(last, result, PLAIN, before=False)
        else:
            _append_after(plan, last, permutation(result, PLAIN))
    return Boundary([want.order if native and not is_plain(want) else None])


def _append_after(plan: Plan, last: Entry, perm: tuple[int, ...]) -> None:
    """Adds a transpose after the loop or branch that holds a chain's last layer."""
    references = plan.references
    layer, control = to_node(ops.transpose.layer(perm=perm)), last.controls[0][0]
    adding = references.enclosing(last.node, AddLayers)
    assert adding is not None and isinstance(control, ast.stmt)
    block = references.block_of(control)
    plan.insert(block, block.index(control) + 1, ast.Expr(AddLayers(clone(adding.chain), [layer])))
