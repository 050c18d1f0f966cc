"""PyTorch's optimizers, their steps, and the schedulers of their rates."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable
from typing import Any

from torch import nn, optim
from torch.optim import lr_scheduler

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.scripts.table import attributes, methods, prepares, reads
from tensorlift.lifting.rules import require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, from_node, module, same, to_node, unless, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import TensorType, clone, info, inherit
from tensorlift.pivot.nodes import Imported
from tensorlift.pivot.statements import evaluate, parameters
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.lowering import rates
from tensorlift.scripting.optimizers import optimizer
from tensorlift.scripting.preparing import callee, calls_in, drop_assignment, written_value
from tensorlift.scripting.script import Script, shares_value, splice

_HOW_IT_RUNS = ("foreach", "fused", "capturable")
_RATE, _EPOCH = variable("rate"), variable("epoch")

methods(optim.Optimizer | nn.Module, "zero_grad")(
    lambda owner, set_to_none=True: ops.clear_gradients(owner)
)
methods(optim.Optimizer, "step")(lambda owner: ops.apply_gradients(owner))
methods(TensorType, "backward")(lambda loss, retain_graph=None: ops.backward(loss))


def _layers(weights: Any) -> list[ast.expr]:
    """The layers whose parameters an expression lists."""
    node: Any = to_node(weights)
    match node:
        case _ if is_op(node, ops.model_weights):
            return [*node.operands]
        case ast.Call(ast.Name("list" | "tuple"), [inner]) | ast.Starred(inner):
            return _layers(inner)
        case ast.Call(ast.Attribute(_, "chain") | Imported(member="chain"), parts):
            return [layer for part in parts for layer in _layers(part)]
        case ast.BinOp(left, ast.Add(), right):
            return [*_layers(left), *_layers(right)]
        case ast.List(parts) | ast.Tuple(parts) if all(isinstance(x, ast.Starred) for x in parts):
            return [layer for part in parts for layer in _layers(part)]
    raise UnsupportedError(
        "it cannot be told which layers these parameters belong to",
        help="pass the `parameters()` of models or layers",
    )


def _optimizer(kind: type) -> Callable[[Callable[..., Any]], Any]:
    """Registers `rule(layers, lr, **options)`, which is called for each group of parameters."""

    def register(rule: Callable[..., Any]) -> Any:
        def group(weights: Any, given: dict[str, Any]) -> Any:
            options = {name: x for name, x in given.items() if name not in _HOW_IT_RUNS}
            try:
                return rule(_layers(weights), **options)
            except TypeError as error:
                raise UnsupportedError(
                    f"`{kind.__name__}` has no translation with {', '.join(options)}",
                    help="leave out what the training does not need",
                ) from error

        def read(params: Any, *first: Any, **options: Any) -> Any:
            options |= dict(zip([*kind.__init__.__code__.co_varnames[2:]], first))  # type: ignore[misc]
            groups = [*map(to_node, params)] if isinstance(params, list) else []
            if not groups or not all(isinstance(node, ast.Dict) for node in groups):
                return group(params, options)
            own = [dict(zip(map(from_node, x.keys), map(from_node, x.values))) for x in groups]  # type: ignore[attr-defined]
            return ops.optimizer_groups(*(group(x.pop("params"), options | x) for x in own))

        return reads(kind)(pure(read))

    return register


@_optimizer(optim.SGD)
def _sgd(
    layers: Any, lr: Any = 1e-3, momentum: Any = 0, weight_decay: Any = 0, nesterov: Any = False
) -> Any:
    return optimizer(
        "sgd", lr, *layers, decay=weight_decay, momentum=momentum, nesterov=nesterov, inside=False
    )


def _adam(
    layers: Any, lr: Any = 1e-3, betas: Any = (0.9, 0.999), eps: Any = 1e-8, weight_decay: Any = 0,
    amsgrad: Any = False, decoupled_weight_decay: Any = False,
) -> Any:  # fmt: skip
    return optimizer(
        "adam", lr, *layers, decay=weight_decay, decoupled=decoupled_weight_decay, betas=betas,
        epsilon=eps, amsgrad=amsgrad, inside=False,
    )  # fmt: skip


_optimizer(optim.Adam)(_adam)
_optimizer(optim.AdamW)(functools.partial(_adam, weight_decay=0.01, decoupled_weight_decay=True))


@_optimizer(optim.RMSprop)
def _rmsprop(
    layers: Any, lr: Any = 0.01, alpha: Any = 0.99, eps: Any = 1e-8, weight_decay: Any = 0,
    momentum: Any = 0, centered: Any = False,
) -> Any:  # fmt: skip
    return optimizer(
        "rmsprop", lr, *layers, decay=weight_decay, rho=alpha, epsilon=eps, momentum=momentum,
        centered=centered, inside=False,
    )  # fmt: skip


@_optimizer(optim.Adagrad)
def _adagrad(
    layers: Any, lr: Any = 0.01, weight_decay: Any = 0, initial_accumulator_value: Any = 0,
    eps: Any = 1e-10,
) -> Any:  # fmt: skip
    return optimizer(
        "adagrad", lr, *layers, decay=weight_decay, initial=initial_accumulator_value, epsilon=eps,
        inside=False,
    )  # fmt: skip


@_optimizer(optim.Adadelta)
def _adadelta(
    layers: Any, lr: Any = 1.0, rho: Any = 0.9, eps: Any = 1e-6, weight_decay: Any = 0
) -> Any:
    return optimizer("adadelta", lr, *layers, decay=weight_decay, rho=rho, epsilon=eps)


def _clipped(weights: Any) -> ast.expr:
    layers = _layers(weights)
    require("clipping several models at once", len(layers), 1)
    return layers[0]


@reads(nn.utils.clip_grad_norm_)
def _clip_norm(parameters: Any, max_norm: Any, norm_type: Any = 2) -> Any:
    require("norm_type", norm_type, 2)
    return ops.clipping(_clipped(parameters), how="norm", limit=max_norm)


@reads(nn.utils.clip_grad_value_)
def _clip_value(parameters: Any, clip_value: Any) -> Any:
    return ops.clipping(_clipped(parameters), how="value", limit=clip_value)


@prepares
def _open_parameters(script: Script) -> None:
    """Brings an optimizer's parameters into its call. Frozen ones are left out in any case."""
    scopes, resolver = script.scopes(), script.resolver()
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.Call(
                ast.Name("filter"), [ast.Lambda(_, ast.Attribute(_, "requires_grad")), every]
            ):
                scopes.replace(node, every)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if [
                getattr(test, "attr", "") for test in loop.ifs
            ] == ["requires_grad"]:
                loop.ifs = []
                if isinstance(item, ast.Name):
                    scopes.replace(node, inherit(to_node(variable("list")(loop.iter)), node))
    scopes = script.scopes()
    for call in calls_in(script):
        kind = callee(call, resolver)
        if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and call.args:
            use, value = call.args[0], written_value(call.args[0], scopes)
            only = value is not use and len(scopes.uses(scopes.binders(use)[0])) == 1  # type: ignore[arg-type]
            if only and scopes.means_the_same(value, call):
                drop_assignment(use, scopes)
                call.args[0] = value


@prepares
def _read_rates(script: Script) -> None:
    """The usual ways to get at a rate through `param_groups`."""
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.For(ast.Name(group), ast.Attribute(owner, "param_groups"), [statement]):
                match statement:
                    case ast.Assign([ast.Subscript(ast.Name(name), ast.Constant("lr"))], value):
                        if name == group and group not in {
                            getattr(x, "id", "") for x in ast.walk(value)
                        }:
                            splice(node, [evaluate(ops.set_rate(owner, value))], script.scopes())
                    case ast.AugAssign(
                        ast.Subscript(ast.Name(name), ast.Constant("lr")), operator, value
                    ):
                        if name == group and all(
                            len(x.param_groups) == 1 for x in info(owner).observed
                        ):
                            old = to_node(ops.get_rate(clone(owner), group=0))
                            change = ops.set_rate(owner, ast.BinOp(old, operator, value))
                            splice(node, [evaluate(change)], script.scopes())
            case ast.Subscript(
                ast.Subscript(ast.Attribute(owner, "param_groups"), group),
                ast.Constant("lr"),
                ast.Load(),
            ):
                script.scopes().replace(
                    node, inherit(to_node(ops.get_rate(owner, group=group)), node)
                )


@prepares
def _require_one_scheduler(script: Script) -> None:
    scopes, resolver = script.scopes(), script.resolver()
    kinds = ((call, callee(call, resolver)) for call in calls_in(script))
    made = [
        call
        for call, kind in kinds
        if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler) and call.args
    ]
    for first, second in itertools.combinations(made, 2):
        together = scopes.block_of(scopes.statement(first)) is scopes.block_of(
            scopes.statement(second)
        )
        if together and shares_value(first.args[0], second.args[0]):
            with script.marking(second, scopes):
                raise UnsupportedError(
                    "two schedulers change one rate", help="write their product as one `LambdaLR`"
                )
            return


def _scheduler(kind: type) -> Callable[[Callable[..., Any]], Any]:
    """Registers a rule that returns the rate in terms of the first `rate` and the `epoch`."""

    def register(rule: Callable[..., Any]) -> Any:
        @functools.wraps(rule)
        def read(optimizer: Code, *args: Any, **keywords: Any) -> Any:
            formula = to_node(rule(optimizer, *args, **keywords))
            function = ast.Lambda(parameters(["rate", "epoch"]), formula)
            return rates.Scheduler(ops.rate_handles(optimizer), function)

        return reads(kind)(pure(read))

    return register


@_scheduler(lr_scheduler.StepLR)
def _steps(optimizer: Code, step_size: Any, gamma: Any = 0.1) -> Any:
    return _RATE * gamma ** (_EPOCH if same(step_size, 1) else _EPOCH // step_size)


@_scheduler(lr_scheduler.MultiStepLR)
def _milestones(optimizer: Code, milestones: Any, gamma: Any = 0.1) -> Any:
    return _RATE * gamma ** module("bisect").bisect(builtin("sorted")(milestones), _EPOCH)


@_scheduler(lr_scheduler.ExponentialLR)
def _exponential(optimizer: Code, gamma: Any) -> Any:
    return _RATE * gamma**_EPOCH


def _cosine_of(epoch: Code, period: Any, least: Any) -> Any:
    math = module("math")
    share = 1 + math.cos(math.pi * epoch / period)
    return _RATE * share / 2 if same(least, 0) else least + (_RATE - least) * share / 2


@_scheduler(lr_scheduler.CosineAnnealingLR)
def _cosine(optimizer: Code, T_max: Any, eta_min: Any = 0) -> Any:
    return _cosine_of(_EPOCH, T_max, eta_min)


@_scheduler(lr_scheduler.CosineAnnealingWarmRestarts)
def _restarts(optimizer: Code, T_0: Any, *, eta_min: Any = 0) -> Any:
    return _cosine_of(_EPOCH % T_0, T_0, eta_min)


@_scheduler(lr_scheduler.LinearLR)
def _linear(
    optimizer: Code, start_factor: Any = 1 / 3, end_factor: Any = 1.0, total_iters: Any = 5
) -> Any:
    done = builtin("min")(_EPOCH / total_iters, 1)
    return _RATE * (start_factor * (1 - done) + end_factor * done)


@_scheduler(lr_scheduler.PolynomialLR)
def _polynomial(optimizer: Code, total_iters: Any = 5, power: Any = 1.0) -> Any:
    return _RATE * builtin("max")(1 - _EPOCH / total_iters, 0) ** power


@_scheduler(lr_scheduler.LambdaLR)
def _custom(optimizer: Code, lr_lambda: Any) -> Any:
    require("a function for each group", isinstance(lr_lambda, list) or was(lr_lambda, list), False)
    return _RATE * lr_lambda(_EPOCH)


@reads(lr_scheduler.ReduceLROnPlateau)
@pure
def _plateau(
    optimizer: Code, mode: Any = "min", factor: Any = 0.1, patience: Any = 10,
    threshold: Any = 1e-4, *, min_lr: Any = 0,
) -> Any:  # fmt: skip
    return rates.Plateau(
        ops.rate_handles(optimizer), mode=unless(mode, "min"), factor=unless(factor, 0.1),
        patience=unless(patience, 10), threshold=unless(threshold, 1e-4), floor=unless(min_lr, 0),
    )  # fmt: skip


methods(lr_scheduler.ReduceLROnPlateau, "step")(lambda scheduler, metrics: scheduler.step(metrics))
methods(lr_scheduler.LRScheduler, "step")(lambda scheduler: scheduler.step())
methods(lr_scheduler.LRScheduler, "get_last_lr")(pure(lambda scheduler: scheduler.get_last_lr()))
attributes(lr_scheduler.LRScheduler, "last_epoch")(lambda scheduler: scheduler.last_epoch)
