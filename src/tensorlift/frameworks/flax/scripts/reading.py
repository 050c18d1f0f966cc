"""A Flax NNX script to the pivot: keys, gradients, modes, losses and metrics."""

from __future__ import annotations

import ast
from typing import Any

import jax
import optax
from flax import nnx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.scripts import optimizers  # noqa: F401
from tensorlift.frameworks.flax.scripts.table import DIALECT, methods, prepares, reads
from tensorlift.lifting.rules import require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, to_node
from tensorlift.pivot.evidence import is_tensor, was
from tensorlift.pivot.info import TensorType, clone, info, placed
from tensorlift.pivot.notes import note
from tensorlift.pivot.ops.training import logarithm
from tensorlift.pivot.statements import assign, evaluate, read_names
from tensorlift.scripting.dialect import pure, read_item
from tensorlift.scripting.lowering import metrics
from tensorlift.scripting.preparing import (
    callee,
    calls_in,
    drop_assignment,
    name_gradients,
    seen_as,
    written_value,
)
from tensorlift.scripting.script import Script, splice
from tensorlift.scripting.tidying import loaded

__all__ = ["DIALECT"]

methods(nnx.Module, "train")(lambda model: ops.set_mode(model, training=True))
methods(nnx.Module, "eval")(lambda model: ops.set_mode(model, training=False))
methods(TensorType, "tolist")(pure(lambda x: ops.to_host(x).tolist()))
methods(TensorType, "block_until_ready")(pure(lambda x: x))
reads(nnx.display)(lambda model: ops.show_model(model))
reads(jax.device_get)(pure(lambda x: ops.to_host(x)))
reads(jax.device_put)(pure(lambda x: ops.from_host(x)))


methods(TensorType, "item")(read_item)


# Random numbers. A key is only its seed here: the target draws from one stream.


@reads(jax.random.key, jax.random.PRNGKey)
@pure
def _key(seed: Any) -> Any:
    note(
        "declared",
        "keys",
        "draws come from one stream, so a key that is used twice gives new values",
    )
    return seed


reads(jax.random.split)(pure(lambda key, num=2: Code(to_node([key])) * num))
reads(jax.random.fold_in)(pure(lambda key, data: key))
reads(jax.random.randint)(
    pure(
        lambda key, shape, minval, maxval: ops.random_integers(low=minval, high=maxval, shape=shape)
    )
)


@reads(jax.random.permutation)
@pure
def _permutation(key: Any, x: Any) -> Any:
    require("a permutation of an array", was(x, int), True)
    return ops.random_order(count=x)


@prepares
def _read_generators(script: Script) -> None:
    """`nnx.Rngs(seed)` seeds the target, whose models take no generator."""
    scopes, resolver = script.scopes(), script.resolver()
    for call in calls_in(script):
        if callee(call, resolver) is nnx.Rngs:
            seed = [*call.args, *(entry.value for entry in call.keywords)][0]
            statement = scopes.statement(call)
            seeding = evaluate(ops.set_seed(seed=clone(seed), everything=False))
            splice(
                statement,
                [seeding, *[statement] * (getattr(statement, "value", None) is not call)],
                scopes,
            )
    for call in calls_in(script):
        if any(callee(call, resolver) is entry.maker for entry in script.entries):
            call.args = [x for x in call.args if not was(Code(x), nnx.Rngs)]


@prepares
def _read_gradients(script: Script) -> None:
    """`loss, gradients = nnx.value_and_grad(f)(model)` is a call of `f`, and then `backward`."""
    resolver = script.resolver()
    for call in calls_in(script):
        scopes = script.scopes()
        made = written_value(call.func, scopes) if call in scopes.parents else None
        transformation = resolver.static(made.func) if isinstance(made, ast.Call) else None
        if transformation is nnx.grad or transformation is nnx.value_and_grad:
            name_gradients(call, script)
            with script.marking(call, script.scopes()):
                _read_gradient(call, made, transformation is nnx.value_and_grad, script)


def _read_gradient(call: ast.Call, made: Any, with_value: bool, script: Script) -> None:
    scopes = script.scopes()
    statement, options = scopes.statement(call), {x.arg: from_node(x.value) for x in made.keywords}
    has_aux, loss = (
        options.pop("has_aux", False) is True,
        ast.Name(script.new_local("loss", call), ast.Store()),
    )
    target: Any = (
        statement.targets[0]
        if isinstance(statement, ast.Assign) and statement.value is call
        else None
    )
    value: ast.expr
    match target, with_value, has_aux:
        case ast.Tuple([ast.Tuple([ast.Name() as loss, _]) as value, ast.Name(name)]), True, True:
            pass
        case ast.Tuple([ast.Name() as loss, ast.Name(name)]), True, False:
            value = loss
        case ast.Tuple([ast.Name(name), extra]), False, True:
            value = ast.Tuple([loss, extra], ast.Store())
        case ast.Name(name), False, False:
            value = loss
        case _:
            name = ""
    block = scopes.block_of(statement)
    users = [node for node in block[block.index(statement) + 1 :] if name in read_names(node)]
    match users:
        case [ast.Expr(ast.Call(ast.Attribute(owner, "update"), [*_, ast.Name()])) as update] if (
            not options
        ):
            pass
        case _:
            raise UnsupportedError(
                "these gradients do not go straight to an optimizer",
                help="unpack them in one assignment, and leave all changes to `optax.chain`",
            )
    if loss.id == "_":
        loss.id = script.new_local("loss", call)
    drop_assignment(call.func, scopes)
    results = [x[0] if with_value else None for x in info(call).observed]
    call.func, scalar = clone(made.args[0]), TensorType((), "float32")
    seen_as(call, *filter(None, results))
    backward = ops.backward(seen_as(loaded(loss, call), scalar), clone(call.args[0]))
    splice(update, [evaluate(ops.apply_gradients(owner))], scopes)
    splice(statement, [placed(assign(value, call), statement), evaluate(backward)], scopes)


# Losses, each of which is unreduced


def _classes(logits: Code, labels: Code, soft: bool) -> Any:
    return ops.cross_entropy(
        logits,
        labels,
        None,
        normalized=False,
        soft=soft,
        axis=-1,
        smoothing=0,
        ignored=None,
        reduction="none",
    )


def _errors(predictions: Code, targets: Any) -> Code:
    return predictions if targets is None else ops.subtract(predictions, targets)


reads(optax.softmax_cross_entropy)(pure(lambda logits, labels: _classes(logits, labels, True)))
reads(optax.softmax_cross_entropy_with_integer_labels)(
    pure(lambda logits, labels: _classes(logits, labels, False))
)
reads(optax.squared_error)(
    pure(lambda predictions, targets=None: ops.square(_errors(predictions, targets)))
)
reads(optax.l2_loss)(
    pure(lambda predictions, targets=None: ops.divide(ops.square(_errors(predictions, targets)), 2))
)


@reads(optax.sigmoid_binary_cross_entropy)
@pure
def _binary(logits: Code, labels: Code) -> Any:
    return ops.binary_loss(logits, labels, logits=True, weight=None, reduction="none")


@reads(optax.huber_loss)
@pure
def _huber(predictions: Code, targets: Code, *, delta: Any = 1.0) -> Any:
    return ops.huber_loss(predictions, targets, delta=delta, reduction="none")


@reads(optax.kl_divergence)
@pure
def _divergence(log_predictions: Code, targets: Code) -> Any:
    return ops.reduce_sum(
        ops.multiply(targets, ops.subtract(logarithm(targets), log_predictions)), axis=-1
    )


@reads(optax.smooth_labels)
@pure
def _smoothed(labels: Code, alpha: Any) -> Any:
    return ops.add(ops.multiply(labels, 1 - alpha), alpha / ops.shape_of(labels)[-1])


# Metrics

reads(nnx.metrics.Average)(pure(lambda argname="values": (metrics.mean, argname)))
reads(nnx.metrics.Accuracy)(pure(lambda: (metrics.label_accuracy, "labels", "logits")))
reads(nnx.MultiMetric)(pure(lambda **named: metrics.NamedMetrics(**named)))
methods(nnx.MultiMetric, "reset")(lambda owner: owner.reset())
methods(nnx.MultiMetric, "compute")(pure(lambda owner: owner.compute()))


@methods(nnx.MultiMetric, "update")
def _update(owner: Code, **arrays: Any) -> Any:
    return owner.update(
        **{name: ops.for_metric(x) if is_tensor(x) else x for name, x in arrays.items()}
    )
