"""Gathers the statements of each training step into one `update`, and ties optimizers to models."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, same, to_node, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import assign, blocks, evaluate, read_names
from tensorlift.scripting.script import Entry, Script, shares_value, splice

_ONE_BLOCK = "compute the loss, its gradients and the update one after the other in one block"


def op_of(statement: ast.AST, *definitions: Any) -> Op | None:
    """The op that a statement consists of."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    return value if isinstance(value, Op) and value.definition in definitions else None


def all_ops(script: Script, *definitions: Any) -> list[Op]:
    return [n for n in ast.walk(script.top) if isinstance(n, Op) and n.definition in definitions]


def gather_updates(script: Script) -> None:
    scopes = script.scopes()
    for step in all_ops(script, ops.apply_gradients):
        with script.marking(step, scopes):
            _gather(scopes.statement(step), step, scopes, script)
    scopes = script.scopes()
    for rest in all_ops(script, ops.backward):
        with script.marking(rest, scopes):
            raise UnsupportedError("no update follows these gradients directly", help=_ONE_BLOCK)
    for block in [block for node in ast.walk(script.top) for block in blocks(node)]:
        block[:] = [node for node in block if not op_of(node, ops.clear_gradients)]
    for made in all_ops(script, ops.optimizer):
        with script.marking(made, scopes := script.scopes()):
            _move_clipping(made, scopes, script)
            if not made.operands:
                _name_layers(made, scopes, script)
    for wrapper in all_ops(script, ops.clipping):
        if not isinstance((scopes := script.scopes()).parents[wrapper], ast.Expr):
            scopes.replace(wrapper, inherit(wrapper.operands[0], wrapper))
    _fold_reductions(script)


def _gather(statement: ast.stmt, step: Op, scopes: Scopes, script: Script) -> None:
    block, optimizer = scopes.block_of(statement), step.operands[0]
    before = block[: block.index(statement)]
    start = max((at + 1 for at, s in enumerate(before) if op_of(s, ops.train_step)), default=0)
    passes = [node for node in before[start:] if op_of(node, ops.backward)]
    clips = [node for node in before[start:] if op_of(node, ops.clipping)]
    if not passes:
        raise UnsupportedError("this update has no gradients of its own before it", help=_ONE_BLOCK)
    parts: list[Any] = [node.value for node in passes]  # type: ignore[attr-defined]
    layers = parts[0].operands[1:]
    if layers and len(passes) > 1:
        raise UnsupportedError("several gradients wait for their updates", help=_ONE_BLOCK)
    if not layers:  # They pile up until they are cleared.
        called = {getattr(getattr(getattr(x, "value", 0), "func", 0), "id", 0) for x in block}
        helpers = (
            x.body
            for x in ast.walk(script.top)
            if isinstance(x, ast.FunctionDef) and x.name in called
        )
        if not any(op_of(node, ops.clear_gradients) for node in sum(helpers, block)):
            raise UnsupportedError("the gradients of several batches add up", help=_ONE_BLOCK)
        layers = _trained_models(optimizer, statement, scopes, script)
    for clipped in (node.value.operands[0] for node in clips):  # type: ignore[attr-defined]
        if script.entry_of(clipped) and (len(layers) > 1 or not script.is_whole_model(clipped)):
            raise UnsupportedError(
                "only a part of these gradients is clipped", help="clip all of them, or none"
            )
    loss, first = parts[0].operands[0], []
    if len(parts) > 1 or not isinstance(loss, ast.Name):
        for part in parts[1:]:
            loss = to_node(ops.add(loss, part.operands[0]))
        name = variable(script.new_name("loss"))
        first, loss = [assign(name, loss)], to_node(name)
        info(loss).is_tensor = True
    clip = [tuple(attributes_of(node.value).values()) for node in clips]  # type: ignore[attr-defined]
    update = evaluate(ops.train_step(optimizer, loss, *layers, clip=clip))
    splice(statement, [*first, update], scopes)
    block[:] = [node for node in block if node not in (*passes, *clips)]


def _constructions(optimizer: ast.expr, script: Script) -> list[Op]:
    """Each `optimizer` op of a group of them, or the one."""
    made = all_ops(script, ops.optimizer, ops.optimizer_groups, ops.clipping)
    own = (node for node in made if shares_value(node, optimizer))
    return [
        n for node in own for n in ast.walk(node) if isinstance(n, Op) and is_op(n, ops.optimizer)
    ]


def _visible(entry: Entry, place: ast.AST, scopes: Scopes, script: Script) -> ast.expr | None:
    """An expression that is the whole model at `place`."""
    holder = scopes.function(place) or script.top
    for node in sorted(ast.walk(holder), key=lambda node: getattr(node, "lineno", 0)):
        is_reference = isinstance(node, ast.Name | ast.Attribute) and script.entry_of(node) is entry
        names = read_names(node) if is_reference and script.is_whole_model(node) else ()
        if names and all(scopes.binders_at(name, place) for name in names):
            return clone(node)  # type: ignore[return-value]
    return None


def _trained_models(
    optimizer: ast.expr, place: ast.AST, scopes: Scopes, script: Script
) -> list[Any]:
    layers = [layer for made in _constructions(optimizer, script) for layer in made.operands]
    entries = dict.fromkeys(map(script.entry_of, layers))
    found = [entry and _visible(entry, place, scopes, script) for entry in entries]
    if not found or not all(found):
        raise UnsupportedError("it cannot be told which model this trains", help=_ONE_BLOCK)
    return found


def _updates_of(made: Op, script: Script) -> list[Op]:
    updates = all_ops(script, ops.train_step)
    return [update for update in updates if made in _constructions(update.operands[0], script)]


def _move_clipping(made: Op, scopes: Scopes, script: Script) -> None:
    for wrapper in scopes.ancestors(made):
        if not isinstance(wrapper, Op) or wrapper.definition is not ops.clipping:
            break
        if not _updates_of(made, script) and all_ops(script, ops.train_step):
            raise UnsupportedError("it cannot be told which steps this clips", help=_ONE_BLOCK)
        for update in _updates_of(made, script):
            if not scopes.means_the_same(wrapper.get("limit"), update):
                raise UnsupportedError(
                    "the limit of this clipping is not known where the step is taken",
                    help="write it as a constant",
                )
            pair = clone(to_node(tuple(attributes_of(wrapper).values())))
            update.set("clip", to_node([pair, *from_node(update.get("clip"))]))


def _name_layers(made: Op, scopes: Scopes, script: Script) -> None:
    """Keras's optimizers learn of their weights in their first step."""
    layers = next((update.operands[2:] for update in _updates_of(made, script)), [])
    statement = scopes.statement(made)
    block = scopes.block_of(statement)
    entries = [script.entry_of(layer) for layer in layers]
    if not layers and isinstance(statement, ast.Assign) and not scopes.uses(statement.targets[0]):
        block.remove(statement)
        return
    for place in block[block.index(statement) :] if layers and all(entries) else ():
        models = [entry and _visible(entry, place, scopes, script) for entry in entries]
        if all(models):
            made.operands = [_part_of(layer, model, script) for layer, model in zip(layers, models)]  # type: ignore[arg-type]
            if place is not statement:
                block.remove(statement)
                block.insert(block.index(place), statement)
            return
        if place is not statement and any(
            shares_value(node, made) for node in ast.walk(place) if isinstance(node, ast.Name)
        ):
            break
    raise UnsupportedError(
        "it cannot be told which model this optimizer trains",
        help="make it in the function that makes the model",
    )


def _part_of(layer: ast.expr, model: ast.expr, script: Script) -> ast.expr:
    if script.is_whole_model(layer) or not isinstance(layer, ast.Attribute):
        return model
    part = getattr(Code(_part_of(layer.value, model, script)), layer.attr)
    return inherit(to_node(part), layer)


def _fold_reductions(script: Script) -> None:
    """`loss(...).mean()` is the loss with that reduction."""
    scopes = script.scopes()
    for mean in all_ops(script, ops.reduce_mean):
        loss = mean.operands[0]
        if is_op(loss, ops.reduce_mean) and from_node(mean.get("axis")) is None:
            scopes.replace(loss, loss := loss.operands[0])  # type: ignore[attr-defined]
        losses = (ops.cross_entropy, ops.binary_loss, ops.huber_loss)
        if isinstance(loss, Op) and is_op(loss, *losses) and from_node(mean.get("axis")) is None:
            given = attributes_of(loss)
            weighs = loss.definition is ops.cross_entropy and not (
                same(given["ignored"], None) and same(Code(loss.operands[2]), None)
            )
            if same(given["reduction"], "none") and not weighs:
                loss.set("reduction", placed(ast.Constant("mean"), loss))
                info(loss).observed, info(loss).type = info(mean).observed, info(mean).type
                scopes.replace(mean, loss)
