"""Steps over the whole lifted program, for what one call does not tell about a layer."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.reading.layers import LAST, SHARED_AXES
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint, is_static, to_node
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import Program
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.scopes import Comprehension, Function
from tensorlift.pivot.statements import assign, bound_names, fresh_name, read_names

_LAZY = ast.IfExp | ast.BoolOp | ast.Lambda | Comprehension


def name_repeated_operands(program: Program) -> None:
    """A rule may use an operand twice, as attention does. Its layers still have to run once."""
    while _name_one_operand(References(program)):
        pass


def _name_one_operand(references: References) -> bool:
    twins: dict[Any, list[ast.AST]] = defaultdict(list)
    for node in references.nodes:
        if isinstance(node, Apply | Op | ast.Call) and info(node).observed and is_tensor(node):
            twins[references.statement(node), info(node).origin, fingerprint(node)].append(node)
    for (statement, _, _), nodes in twins.items():
        chains = [[*references.ancestors(node)] for node in nodes]
        above = [outer for outer in chains[0] if all(outer in chain for chain in chains)]
        between = above[1 : above.index(statement)]
        always = not any(isinstance(outer, _LAZY) for outer in between)
        if len(nodes) > 1 and always and not isinstance(statement, ast.While):
            function = references.function(statement) or references.tree
            name = fresh_name("inputs", bound_names(function) | read_names(function))
            made = placed(assign(name, nodes[0]), statement)
            info(made).observed = info(statement).observed
            for twin in nodes:
                references.replace(twin, inherit(ast.Name(name, ast.Load()), twin))
            references.insert_before(statement, made)
            return True
    return False


def wrap_chained_functions(program: Program) -> None:
    """A `Sequential` of Flax's takes plain functions too."""
    references = References(program)
    for chain in sorted(references.chained(), key=references.position):
        for entry in references.entries(chain, ordered=False) or ():
            things = [] if entry.spliced else references.sources(entry.node)
            if things and all(isinstance(thing, Function) for thing in things):
                references.replace(entry.node, placed(_as_layer(entry.node), entry.node))


def _as_layer(function: ast.expr) -> ast.expr:
    match function:
        case ast.Lambda(ast.arguments(args=[only]), Op(operands=[ast.Name(name)]) as body):
            if name == only.arg and is_static([*attributes_of(body).values()]):
                return NewLayer(body.definition, body.attributes)
    return to_node(ops.call_function.layer(function=function))


def fill_in_ranks(program: Program) -> None:
    """Flax's norms and dropout take inputs of any rank, which other frameworks have to be told."""
    references = References(program)
    calls = [(call, references.sources(call.callee)) for call in references.applications()]
    for layer in [node for node in references.nodes if isinstance(node, NewLayer)]:
        given = attributes_of(layer)
        if given.get("rank", 0) is not None and SHARED_AXES not in given:
            continue
        own = [call for call, things in calls if layer in things]
        seen = (info(call.args[0]).type for call in own)
        ranks = {*program.input_ranks.get(info(layer).site, ())} or {x.rank for x in seen if x}
        if len(ranks) > 1 and layer.definition is not ops.channel_prelu:
            raise UnsupportedError(
                f"the layers that are made here get inputs of {len(ranks)} different ranks",
                origin=info(layer).origin,
                help="make them in separate places",
            )
        # One that never runs is taken to get images.
        rank = max(ranks, default=4)
        if SHARED_AXES in given:
            _share_mask(
                layer, sorted(axis % rank for axis in given[SHARED_AXES]), rank, own, references
            )
        else:
            layer.set("rank", ast.Constant(max(rank - 2, 0)))


def _share_mask(
    layer: NewLayer, axes: list[int], rank: int, calls: list[Apply], references: References
) -> None:
    rate = Code(layer.get("rate"))
    if axes == [*range(1, rank - 1)]:
        whole = ops.channel_dropout.layer(rate=rate, rank=rank - 2, **LAST)
        made = to_node(ops.step_dropout.layer(rate=rate) if rank == 3 else whole)
        assert isinstance(made, NewLayer)
        layer.definition, layer.attributes = made.definition, made.attributes
        return
    if not calls or not all(isinstance(call.args[0], ast.Name) for call in calls):
        raise UnsupportedError(
            "a dropout with these `broadcast_dims` has a translation only on a variable",
            origin=info(layer).origin,
            help="assign its input to a variable, and call the layer on that",
        )
    layer.attributes = [entry for entry in layer.attributes if entry.arg != SHARED_AXES]
    for call in calls:
        x = call.args[0]
        part = ops.index(
            clone(x), tuple(slice(1 if a in axes else None) for a in range(axes[-1] + 1))
        )
        mask = Apply(call.callee, [to_node(ops.fill_like(part, value=1))], call.keywords)
        product = to_node(ops.multiply(x, mask))
        for node in ast.walk(product):
            if isinstance(node, Op | Apply) and not is_tensor(node):
                info(placed(node, call)).is_tensor = True
        references.replace(call, inherit(product, call))
