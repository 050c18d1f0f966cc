"""Keras's optimizers and schedules."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from keras import optimizers
from keras.optimizers import schedules

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.table import attributes, prepares, reads
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node
from tensorlift.pivot.info import info, placed
from tensorlift.pivot.statements import evaluate
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.optimizers import optimizer
from tensorlift.scripting.preparing import arguments_of
from tensorlift.scripting.script import Script, splice

_CLIPS = {"clipnorm": "each", "global_clipnorm": "norm", "clipvalue": "value"}


def _optimizer(kind: type, rule: Callable[..., Any], **defaults: Any) -> None:
    def read(*first: Any, name: Any = None, **options: Any) -> Any:
        call: Any = ast.Call(ast.Name(""), [*first], [])
        options = defaults | arguments_of(call, kind) | options
        limits = {how: options.pop(key) for key, how in _CLIPS.items() if key in options}
        decay = {"decay": options.pop("weight_decay", None), "decoupled": True, "inside": True}
        try:
            made = rule(decay, **options)
        except TypeError as error:
            raise UnsupportedError(
                f"`{kind.__name__}` has no translation with {', '.join(options)}",
                help="leave out what the training does not need",
            ) from error
        for how, limit in limits.items():
            made = made if limit is None else ops.clipping(made, how=how, limit=limit)
        return made

    reads(kind)(pure(read))


def _sgd(common: Any, learning_rate: Any = 0.01, momentum: Any = 0, nesterov: Any = False) -> Any:
    return optimizer("sgd", learning_rate, momentum=momentum, nesterov=nesterov, **common)


def _adam(
    common: Any, learning_rate: Any = 1e-3, beta_1: Any = 0.9, beta_2: Any = 0.999,
    epsilon: Any = 1e-7, amsgrad: Any = False,
) -> Any:  # fmt: skip
    return optimizer(
        "adam", learning_rate, betas=(beta_1, beta_2), epsilon=epsilon, amsgrad=amsgrad, **common
    )


def _rmsprop(
    common: Any, learning_rate: Any = 1e-3, rho: Any = 0.9, momentum: Any = 0, epsilon: Any = 1e-7,
    centered: Any = False,
) -> Any:  # fmt: skip
    return optimizer(
        "rmsprop",
        learning_rate,
        rho=rho,
        momentum=momentum,
        epsilon=epsilon,
        centered=centered,
        **common,
    )


def _adagrad(
    common: Any,
    learning_rate: Any = 1e-3,
    initial_accumulator_value: Any = 0.1,
    epsilon: Any = 1e-7,
) -> Any:
    return optimizer(
        "adagrad", learning_rate, initial=initial_accumulator_value, epsilon=epsilon, **common
    )


def _adadelta(common: Any, learning_rate: Any = 1e-3, rho: Any = 0.95, epsilon: Any = 1e-7) -> Any:
    return optimizer("adadelta", learning_rate, rho=rho, epsilon=epsilon, **common)


_optimizer(optimizers.Adadelta, _adadelta)
_optimizer(optimizers.SGD, _sgd)
_optimizer(optimizers.Adam, _adam)
_optimizer(optimizers.AdamW, _adam, weight_decay=0.004)
_optimizer(optimizers.RMSprop, _rmsprop)
_optimizer(optimizers.Adagrad, _adagrad)
attributes(optimizers.Optimizer, "learning_rate")(
    lambda owner: ops.from_host(ops.get_rate(owner, group=0))
)


@prepares
def _read_changes_of_rates(script: Script) -> None:
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.Assign([ast.Attribute(owner, "learning_rate")], value) | ast.Expr(
                ast.Call(ast.Attribute(ast.Attribute(owner, "learning_rate"), "assign"), [value])
            ) if any(isinstance(seen, optimizers.Optimizer) for seen in info(owner).observed):
                number = placed(
                    ast.Call(placed(ast.Name("float", ast.Load()), node), [value], []), node
                )
                splice(node, [evaluate(ops.set_rate(owner, to_node(number)))], script.scopes())


@reads(schedules.ExponentialDecay)
@pure
def _exponential(
    initial_learning_rate: Any, decay_steps: Any, decay_rate: Any, staircase: Any = False
) -> Any:
    return ops.exponential_rate(
        initial=initial_learning_rate, steps=decay_steps, factor=decay_rate, staircase=staircase
    )


@reads(schedules.CosineDecay)
@pure
def _cosine(
    initial_learning_rate: Any, decay_steps: Any, alpha: Any = 0, *, warmup_target: Any = None,
    warmup_steps: Any = 0,
) -> Any:  # fmt: skip
    cosine = functools.partial(ops.cosine_rate, steps=decay_steps, floor=alpha)
    if warmup_target is None:
        return cosine(peak=initial_learning_rate, warmup=0, initial=0)
    return cosine(peak=warmup_target, warmup=warmup_steps, initial=initial_learning_rate)


@reads(schedules.PolynomialDecay)
@pure
def _polynomial(
    initial_learning_rate: Any, decay_steps: Any, end_learning_rate: Any = 1e-4, power: Any = 1.0
) -> Any:
    return ops.polynomial_rate(
        initial=initial_learning_rate, end=end_learning_rate, steps=decay_steps, power=power
    )


@reads(schedules.PiecewiseConstantDecay)
@pure
def _stepped(boundaries: Any, values: Any) -> Any:
    return ops.stepped_rate(boundaries=boundaries, values=values)
