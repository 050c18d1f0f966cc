"""Conversions between chains of layers and the statements or ops that do the same."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import Any

from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, is_static, to_node
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import AddLayers, NewChain, Program, Staged, Training
from tensorlift.pivot.nodes import Apply, NewLayer, Op
from tensorlift.pivot.statements import bound_names, parameters, read_names


class NotAChain(Exception):
    """`node` does more than pass one tensor on."""

    def __init__(self, node: ast.AST) -> None:
        self.node = node


def as_ops(layer: ast.expr, operand: ast.expr) -> ast.expr | None:
    """The ops that a layer without weights applies to `operand`. `None` for any other layer."""
    if isinstance(layer, NewLayer) and layer.definition is ops.merge_steps:
        return None
    if isinstance(layer, NewLayer) and not layer.definition.weights:
        result = placed(Op(layer.definition, [operand], layer.attributes), layer)
        info(result).is_tensor = True
        spelled_out = layer.definition is ops.merge and isinstance(from_node(operand), list | tuple)
        if spelled_out or layer.definition is ops.call_function:
            return inherit(
                to_node(layer.definition.body(Code(operand), **attributes_of(layer))), result
            )
        return result
    if not isinstance(layer, NewChain) or layer.kind != "series":
        return None
    current: ast.expr | None = operand
    for item in layer.items:
        current = current and as_ops(item, current)
    return current


def chain_statements(
    statements: list[ast.stmt],
    flowing: set[str],
    add: Callable[[ast.expr], ast.stmt],
    tensors: Collection[str],
) -> tuple[list[ast.stmt], set[str]]:
    """Statements that `add` each layer in place of applying it, and the names of the result.

    `flowing` names the one tensor that comes in, and `tensors` every variable that holds any.
    """
    made: list[ast.stmt] = []
    for node in statements:
        involved = (_names_outside_sizes(node) | bound_names(node)) & {*tensors}
        match node:
            case ast.For() | ast.If() if involved:
                header = node.iter if isinstance(node, ast.For) else node.test
                if _names_outside_sizes(header) & {*tensors} or _uses_mode(header):
                    raise NotAChain(node)
                node.body, first = chain_statements(node.body, flowing, add, tensors)
                node.orelse, second = chain_statements(node.orelse, flowing, add, tensors)
                flowing = first & second
                if not flowing:
                    raise NotAChain(node)
                made.append(node)
            case ast.Assign(targets, value) if involved and all(
                isinstance(t, ast.Name) for t in targets
            ):
                layers = _steps(value, flowing, tensors)
                made += [placed(add(layer), node) for layer in layers]
                flowing = bound_names(ast.Tuple(targets)) | (set() if layers else flowing)
            case ast.Return(ast.expr() as value) if node is statements[-1]:
                made += [placed(add(layer), node) for layer in _steps(value, flowing, tensors)]
                flowing = set()
            case _ if involved:
                raise NotAChain(node)
            case _:
                made.append(node)
    return made, flowing


def _names_outside_sizes(node: ast.AST) -> set[str]:
    if isinstance(node, Staged):
        return set()
    own = {node.id} if isinstance(node, ast.Name) else set()
    return own.union(*map(_names_outside_sizes, ast.iter_child_nodes(node)))


def _uses_mode(node: ast.AST) -> bool:
    return any(isinstance(part, Training) for part in ast.walk(node))


def _steps(node: ast.expr, flowing: set[str], tensors: Collection[str]) -> list[ast.expr]:
    """The layers that lead from the flowing tensor to the value of `node`."""
    match node:
        case ast.Name(name) if name in flowing:
            return []
        case Apply(callee=callee, args=[operand], keywords=[]):
            return [*_steps(operand, flowing, tensors), callee]
        case ast.Call(callee, [operand], []) if is_tensor(node) and not read_names(callee) & {
            *tensors
        }:
            layer = placed(to_node(ops.call_function.layer(function=callee)), node)
            return [*_steps(operand, flowing, tensors), layer]
        case Op(operands=[operand]) if not any(read_names(a) & {*tensors} for a in node.attributes):
            layer = placed(NewLayer(node.definition, node.attributes), node)
            return [*_steps(operand, flowing, tensors), layer]
    # Any other computation on one value becomes a layer around a function.
    applied = [part for part in ast.walk(node) if isinstance(part, Apply)]
    inner = applied[0] if applied else None
    name = min(read_names(node) & flowing, default="x")

    class Cut(ast.NodeTransformer):
        def visit_Apply(self, part: Apply) -> Any:
            return inherit(ast.Name(name, ast.Load()), part) if part is inner else part

    before = _steps(inner, flowing, tensors) if inner else []
    if inner and read_names(_without(node, inner)) & {*tensors}:
        raise NotAChain(node)
    body = Cut().visit(node)
    others = read_names(body) - {name}
    if (
        any(isinstance(part, Apply | Training) for part in ast.walk(body))
        or others & {*tensors}
        or not isinstance(node, Op)
    ):
        raise NotAChain(node)
    return [
        *before,
        placed(
            to_node(ops.call_function.layer(function=ast.Lambda(parameters([name]), body))), node
        ),
    ]


def _without(node: ast.AST, part: ast.AST) -> ast.AST:
    skipped = set(ast.walk(part))
    return ast.Tuple(
        [found for found in ast.walk(node) if isinstance(found, ast.Name) and found not in skipped]
    )


def dissolve_series(program: Program) -> None:
    """Puts the items of each series straight into the chain that holds it, where nothing counts."""
    while _dissolve_some(References(program)):
        pass


def _dissolve_some(references: References) -> bool:
    chained, changed = references.chained(), False
    holders = {
        entry.node: container
        for container in chained
        for entry in references.entries(container, ordered=False) or ()
    }
    for node in references.nodes:
        parent = references.parents[node]
        if (
            isinstance(node, ast.Starred)
            and isinstance(node.value, ast.List)
            and _items_of(parent) is not None
        ):
            outer = _items_of(parent) or []
            outer[outer.index(node) : outer.index(node) + 1] = node.value.elts
            return True
        if not isinstance(node, NewChain) or node.kind != "series":
            continue
        if any(isinstance(item, NewChain) and item.kind == "series" for item in node.items):
            continue  # The inner ones go first, so that the index stays true.
        if len(node.items) == 1 and not isinstance(node.items[0], ast.Starred):
            info(node.items[0]).label = info(node).label
            references.replace(node, inherit(node.items[0], node))
        elif node not in holders:
            continue
        elif (items := _items_of(parent)) is not None:
            items[items.index(node) : items.index(node) + 1] = node.items
        elif isinstance(parent, ast.Call) and getattr(parent.func, "attr", None) == "append":
            parent.func.attr, parent.args = "extend", [ast.List(node.items, ast.Load())]  # type: ignore[attr-defined]
        elif isinstance(parent, ast.ListComp | ast.GeneratorExp) and "layer" not in read_names(
            parent
        ):
            each = ast.comprehension(
                ast.Name("layer", ast.Store()), ast.Tuple(node.items, ast.Load()), [], 0
            )
            parent.elt, parent.generators = (
                ast.Name("layer", ast.Load()),
                [*parent.generators, each],
            )
        else:
            continue
        changed = True
    return changed


def _items_of(node: ast.AST) -> list[ast.expr] | None:
    if isinstance(node, NewChain | AddLayers):
        return node.items
    return node.elts if isinstance(node, ast.List | ast.Tuple) else None


def join_neighbours(program: Program, join: Callable[[NewLayer, NewLayer], bool]) -> None:
    """Offers each two layers that always run in turn to `join`, and drops the second on `True`."""
    references = References(program)
    for container in sorted(references.chained(), key=references.position):
        previous = None
        for entry in references.entries(container, ordered=False) or ():
            layer = entry.node
            if (
                previous is not None
                and previous.controls == entry.controls
                and isinstance(previous.node, NewLayer)
                and isinstance(layer, NewLayer)
                and _are_adjacent(previous.node, layer, references)
                and join(previous.node, layer)
            ):
                _remove(layer, references)
                others = len(_items_of(references.parents[previous.node]) or ()) > 1
                if previous.node.definition is ops.identity and others:
                    _remove(previous.node, references)
                    previous = None
            else:
                previous = entry


def _are_adjacent(first: ast.AST, second: ast.AST, references: References) -> bool:
    one, other = references.statement(first), references.statement(second)
    block = references.block_of(one)
    return one is other or block[block.index(one) + 1 :][:1] == [other]


def _remove(layer: ast.expr, references: References) -> None:
    parent, statement = references.parents[layer], references.statement(layer)
    items = _items_of(parent)
    if items is not None:
        items.remove(layer)
    if items is None or (not items and isinstance(parent, AddLayers)):
        references.block_of(statement).remove(statement)


def merge_transposes(first: NewLayer, second: NewLayer) -> bool:
    """For `join_neighbours`: two transposes in a row are one."""
    perms = [attributes_of(layer).get("perm") for layer in (first, second)]
    if (
        first.definition is not ops.transpose
        or second.definition is not ops.transpose
        or not is_static(perms)
    ):
        return False
    perm = tuple(perms[0][axis] for axis in perms[1])  # type: ignore[index,union-attr]
    first.set("perm", to_node(perm))
    if perm == tuple(sorted(perm)):
        first.definition, first.attributes = ops.identity, []
    return True


def apply_at_call_sites(program: Program, wanted: Callable[[NewLayer, bool], bool]) -> None:
    """Moves the `wanted` layers at the end of an attribute's series to the calls of it.

    `wanted` is also told whether the layer is all that is left of the attribute.
    So `self.fc = series(dense, relu)` becomes `self.fc = dense`, called as `relu(self.fc(x))`.
    """
    references = References(program)
    for node in references.nodes:
        match node:
            case ast.Assign(
                [ast.Attribute(ast.Name("self"), name)],
                NewChain(kind="series") | NewLayer() as held,
            ):
                items = held.items if isinstance(held, NewChain) else [held]
            case _:
                continue
        loads = [
            use
            for use in references.nodes
            if isinstance(use, ast.Attribute)
            and use.attr == name
            and isinstance(use.ctx, ast.Load)
            and held in references.sources(use)
        ]
        calls = [references.parents[use] for use in loads]
        if not calls or not all(
            isinstance(call, Apply) and call.callee is use and references.sources(use) == [held]
            for call, use in zip(calls, loads)
        ):
            continue
        moved: list[ast.expr] = []
        while (
            items
            and isinstance(last := items[-1], NewLayer)
            and not last.definition.weights
            and wanted(last, len(items) == 1)
            and is_static([*attributes_of(last).values()])
        ):
            moved.insert(0, items.pop())
        for call in calls if moved else ():
            assert isinstance(call, Apply)
            inner = (
                placed(Apply(call.callee, call.args, call.keywords), call)
                if items
                else call.args[0]
            )
            result = as_ops(clone(NewChain(moved, "series")), inner)
            assert result is not None
            for part in ast.walk(result):
                if isinstance(part, Op) and not any(part is old for old in ast.walk(inner)):
                    placed(part, call)
            references.replace(call, inherit(result, call))
        if not items:
            references.block_of(node).remove(node)


def open_chains(references: References) -> None:
    """A `Sequential` is counted, indexed and walked through its `layers`."""
    starred = [node.value for node in references.nodes if isinstance(node, ast.Starred)]
    for node in [*references.looked_at(), *starred]:
        things = references.sources(node)
        if any(isinstance(references.forward_of(thing), NewChain) for thing in things):
            references.replace(node, to_node(Code(node).layers))
