"""Functions among layers, as Equinox allows them in any list."""

from __future__ import annotations

import ast

from tensorlift.lifting.rules import spread
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node
from tensorlift.pivot.info import placed
from tensorlift.pivot.models import NewChain, Program
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.statements import read_names


def chain_mixed_lists(program: Program) -> None:
    """Makes layers of the functions in a list of layers, and a chain of a list that only runs."""
    references = References(program)
    for store in [node for node in references.nodes if isinstance(node, ast.Assign)]:
        if not isinstance(target := store.targets[0], ast.Attribute):
            continue
        items = [item for item in references.items(store.value) if isinstance(item, ast.expr)]
        ends = {item: references.sources(item) for item in items}
        functions = [item for item in items if all(isinstance(x, Function) for x in ends[item])]
        rest = [end for item in items if item not in functions for end in ends[item]]
        if not functions or not rest or not all(map(references.is_callable, rest)):
            continue
        loads = [
            node
            for node in references.nodes
            if isinstance(node, ast.Attribute)
            and node.attr == target.attr
            and isinstance(node.ctx, ast.Load)
            and not {*references.sources(node)}.isdisjoint(references.sources(store.value))
        ]
        for item in dict.fromkeys(functions):
            layer = to_node(ops.call_function.layer(function=item))
            references.replace(item, placed(layer, item))
        loops = [references.parents[load] for load in loads]
        if loops and all(map(_only_runs, loops)):
            store.value = placed(NewChain(spread(store.value)), store.value)
            for load, loop in zip(loads, loops):
                step = loop.body[0]  # type: ignore[attr-defined]
                step.value = placed(Apply(load, step.value.args, []), step.value)
                references.replace(loop, placed(step, loop))
        return chain_mixed_lists(program)


def _only_runs(loop: ast.AST) -> bool:
    match loop:
        case ast.For(ast.Name(layer), _, [ast.Assign([ast.Name(result)], Apply() as call)], []):
            names = [getattr(part, "id", None) for part in (call.callee, *call.args)]
            return names == [layer, result] and not call.keywords
    return False


def plain_function_layers(program: Program) -> None:
    """Rewrites the layer around `lambda x: relu(x)` as the layer `relu`."""
    for node in ast.walk(program.tree):
        if not isinstance(node, NewLayer) or node.definition is not ops.call_function:
            continue
        match node.get("function"):
            case ast.Lambda(
                ast.arguments(args=[ast.arg(name)]), Op(operands=[ast.Name(x)]) as body
            ):
                if name == x and all(name not in read_names(part) for part in body.attributes):
                    node.definition, node.attributes = body.definition, body.attributes
            case ast.Lambda(ast.arguments(args=[ast.arg(name)]), ast.Name(x)) if name == x:
                node.definition, node.attributes = ops.identity, []
