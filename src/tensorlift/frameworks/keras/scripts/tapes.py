"""A `GradientTape`, its gradients and their update, as the statements of a step."""

from __future__ import annotations

import ast
from typing import Any

import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.table import prepares
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, fingerprint
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import clone
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.statements import evaluate, read_names
from tensorlift.scripting.preparing import (
    callee,
    drop_assignment,
    method_calls,
    name_gradients,
    written_value,
)
from tensorlift.scripting.script import Script, splice

_AS_USUAL = "take the gradients for `trainable_variables`, clip them if need be, and apply them"


@prepares
def read_tapes(script: Script) -> None:
    for call, owner in method_calls(script, "gradient"):
        if was(Code(owner), tf.GradientTape):
            name_gradients(call, script)
    resolver = script.resolver()
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.With([ast.withitem(made, ast.Name(tape))]) if (
                callee(made, resolver) is tf.GradientTape
            ):
                try:
                    _read_tape(node, tape, script)
                except UnsupportedError:
                    continue  # The lifter marks the tape and each use of it.


def _read_tape(node: ast.With, tape: str, script: Script) -> None:
    scopes, resolver = script.scopes(), script.resolver()
    block = scopes.block_of(node)
    after = iter(block[block.index(node) + 1 :])
    taking = next((statement for statement in after if tape in read_names(statement)), None)
    match taking:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "gradient"), [loss, weights])):
            layers = _layers(weights, scopes)
        case _:
            raise UnsupportedError("the tape gives no plain gradient", help=_AS_USUAL)
    edits: dict[Any, Any] = {taking: ops.backward(loss, *layers)}
    for statement in (statement for statement in after if name in read_names(statement)):
        match statement:
            case ast.Expr(
                ast.Call(
                    ast.Attribute(owner, "apply_gradients"),
                    [ast.Call(ast.Name("zip"), [ast.Name(given), applied])],
                )
                | ast.Call(ast.Attribute(owner, "apply"), [ast.Name(given), applied])
            ) if given == name and fingerprint(_layers(applied, scopes)) == fingerprint(layers):
                edits[statement] = ops.apply_gradients(owner)
                break
            case ast.Assign(
                [ast.Tuple([ast.Name(new), _])], ast.Call(_, [ast.Name(), limit]) as call
            ) if callee(call, resolver) is tf.clip_by_global_norm:
                how = "norm"
            case ast.Assign(
                [ast.Name(new)], ast.ListComp(ast.Call(_, [ast.Name(), limit]) as call)
            ) if callee(call, resolver) is tf.clip_by_norm:
                how = "each"
            case ast.Assign(
                [ast.Name(new)],
                ast.ListComp(
                    ast.Call(_, [ast.Name(), ast.UnaryOp(ast.USub(), low), limit]) as call
                ),
            ) if callee(call, resolver) is tf.clip_by_value and fingerprint(low) == fingerprint(
                limit
            ):
                how = "value"
            case _:
                raise UnsupportedError("the gradients are used before their update", help=_AS_USUAL)
        name, edits[statement] = new, ops.clipping(None, how=how, limit=limit)
    else:
        raise UnsupportedError("the gradients are never applied", help=_AS_USUAL)
    if tape in set().union(*map(read_names, node.body)):
        raise UnsupportedError("the tape watches more than weights", help=_AS_USUAL)
    if isinstance(weights, ast.Name) and len(scopes.uses(scopes.binders(weights)[0])) == 2:
        drop_assignment(weights, scopes)
    for statement, made in edits.items():
        splice(statement, [evaluate(made)], scopes)
    splice(node, node.body, scopes)


def _layers(weights: ast.expr, scopes: Scopes) -> list[ast.expr]:
    match written_value(weights, scopes):
        case ast.Attribute(layer, "trainable_variables" | "trainable_weights"):
            return [clone(layer)]
        case ast.BinOp(left, ast.Add(), right):
            return [*_layers(left, scopes), *_layers(right, scopes)]
    raise UnsupportedError("these are not the weights of layers", help=_AS_USUAL)
