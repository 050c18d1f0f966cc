"""optax's transformations and schedules, as far as they make up a usual optimizer."""

from __future__ import annotations

from typing import Any

import optax
from flax import nnx

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.scripts.table import prepares, reads
from tensorlift.lifting.rules import require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.info import info
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.optimizers import optimizer
from tensorlift.scripting.preparing import (
    arguments_of,
    callee,
    calls_in,
    drop_assignment,
    written_value,
)
from tensorlift.scripting.script import Script


@prepares
def _gather_transformations(script: Script) -> None:
    resolver = script.resolver()
    for call in calls_in(script):
        if callee(call, resolver) is not nnx.Optimizer:
            continue
        with script.marking(call, scopes := script.scopes()):
            given = arguments_of(call, nnx.Optimizer.__init__)
            if resolver.static(given.pop("wrt", call)) is not nnx.Param:
                raise UnsupportedError(
                    "this optimizer trains more or less than `nnx.Param`", help="pass that as `wrt`"
                )
            call.args, call.keywords = [given["model"], written_value(given["tx"], scopes)], []
            drop_assignment(given["tx"], scopes)


@reads(nnx.Optimizer)
@pure
def _optimizer(model: Code, tx: Code) -> Any:
    inner: Any = to_node(tx)
    while is_op(inner, ops.clipping):
        inner = inner.operands[0]
    require("this transformation", is_op(inner, ops.optimizer), True)
    inner.operands = [to_node(model)]
    info(to_node(tx)).observed = []  # It now stands for the optimizer.
    return tx


reads(optax.clip_by_global_norm)(pure(lambda max_norm: ("norm", max_norm)))
reads(optax.clip)(pure(lambda max_delta: ("value", max_delta)))
reads(optax.add_decayed_weights)(pure(lambda weight_decay: ("decay", weight_decay)))


@reads(optax.chain)
@pure
def _chain(*steps: Any) -> Any:
    *before, made = steps
    node: Any = to_node(made)
    if (
        before
        and isinstance(before[-1], tuple)
        and before[-1][0] == "decay"
        and is_op(node, ops.optimizer)
    ):
        require("a second weight decay", same(attributes_of(node)["decay"], 0), True)
        node.set("decay", to_node(before.pop()[1]))
        node.set("decoupled", to_node(False))
    for step in reversed(before):
        require("this step of a chain", isinstance(step, tuple) and step[0] != "decay", True)
        made = ops.clipping(made, how=step[0], limit=step[1])
    return made


@reads(optax.sgd)
@pure
def _sgd(learning_rate: Any, momentum: Any = None, nesterov: Any = False) -> Any:
    momentum = 0 if momentum is None else momentum
    return optimizer("sgd", learning_rate, momentum=momentum, nesterov=nesterov, inside=False)


@reads(optax.adamw)
@pure
def _adamw(
    learning_rate: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8, *, weight_decay: Any = 1e-4
) -> Any:
    return optimizer(
        "adam", learning_rate, decay=weight_decay, decoupled=True, betas=(b1, b2), epsilon=eps,
        amsgrad=False, inside=False,
    )  # fmt: skip


@reads(optax.adam)
@pure
def _adam(learning_rate: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> Any:
    return _adamw(learning_rate, b1, b2, eps, weight_decay=0)


@reads(optax.rmsprop)
@pure
def _rmsprop(
    learning_rate: Any, decay: Any = 0.9, eps: Any = 1e-8, *, eps_in_sqrt: Any = True,
    centered: Any = False, momentum: Any = None,
) -> Any:  # fmt: skip
    require("momentum with `eps_in_sqrt=False`", momentum is not None and not eps_in_sqrt, False)
    return optimizer(
        "rmsprop", learning_rate, rho=decay, epsilon=eps,
        momentum=0 if momentum is None else momentum, centered=centered, inside=bool(eps_in_sqrt),
    )  # fmt: skip


@reads(optax.adagrad)
@pure
def _adagrad(learning_rate: Any, initial_accumulator_value: Any = 0.1, eps: Any = 1e-7) -> Any:
    return optimizer(
        "adagrad", learning_rate, initial=initial_accumulator_value, epsilon=eps, inside=True
    )


reads(optax.constant_schedule)(
    pure(lambda value: ops.stepped_rate(boundaries=[1], values=[value, value]))
)


@reads(optax.exponential_decay)
@pure
def _exponential(
    init_value: Any, transition_steps: Any, decay_rate: Any, *, staircase: Any = False
) -> Any:
    return ops.exponential_rate(
        initial=init_value, steps=transition_steps, factor=decay_rate, staircase=staircase
    )


@reads(optax.cosine_decay_schedule)
@pure
def _cosine(init_value: Any, decay_steps: Any, alpha: Any = 0) -> Any:
    return ops.cosine_rate(peak=init_value, steps=decay_steps, floor=alpha, warmup=0, initial=0)


@reads(optax.warmup_cosine_decay_schedule)
@pure
def _warm_cosine(
    init_value: Any, peak_value: Any, warmup_steps: Any, decay_steps: Any, end_value: Any = 0
) -> Any:
    floor = 0 if same(end_value, 0) else end_value / peak_value
    return ops.cosine_rate(
        peak=peak_value,
        steps=decay_steps - warmup_steps,
        floor=floor,
        warmup=warmup_steps,
        initial=init_value,
    )


@reads(optax.polynomial_schedule)
@pure
def _polynomial(init_value: Any, end_value: Any, power: Any, transition_steps: Any) -> Any:
    return ops.polynomial_rate(
        initial=init_value, end=end_value, steps=transition_steps, power=power
    )


@reads(optax.linear_schedule)
@pure
def _linear(init_value: Any, end_value: Any, transition_steps: Any) -> Any:
    return _polynomial(init_value, end_value, 1, transition_steps)
