"""The pivot of a script to Flax NNX and optax."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.flax.writing import CHANNELS_LAST, names
from tensorlift.frameworks.flax.writing.names import helpers_of, jnp, nnx
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    Code,
    Helpers,
    builtin,
    from_node,
    module,
    same,
    to_node,
    unless,
    variable,
)
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import known
from tensorlift.pivot.info import clone, inherit
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.ops.training import reduced
from tensorlift.pivot.statements import assign, evaluate, function, parameters
from tensorlift.scripting import modes, optimizers, starting, steps, tidying
from tensorlift.scripting.lowering import ScriptLowering, np, numpy_rules, script_rules
from tensorlift.scripting.script import Script, splice
from tensorlift.scripting.updates import all_ops

__all__ = ["CHANNELS_LAST", "write_script"]

optax = module("optax")
helpers = Helpers(Path(__file__).with_name("helpers.py"))
writes = script_rules(names.writes)
numpy_rules(writes)


def write_script(script: Script) -> None:
    optimizers.declare_differences(script, inside=False)
    tidying.name_files(script, ".safetensors")
    if not script.dialect.keeps_mode:
        modes.set_before_calls(script)
    _seed_models(script)
    starting.build_models(script, all_lazy=False)
    changes = optimizers.rates_are_set(script)
    for made in optimizers.outermost(script):
        with script.marking(made, scopes := script.scopes()):
            scopes.replace(made, inherit(to_node(_optimizer(made, changes, script)), made))
    steps.write_steps(script, steps.StepWriter(lambda step: _step(step, script), _compiled, False))
    steps.compile_inference(script, helpers.infer, any_mode=True)
    ScriptLowering(script, writes, names.writes_layer, lambda function: function).lower()


def _seed_models(script: Script) -> None:
    scopes, seeds = script.scopes(), all_ops(script, ops.set_seed)
    for number, made in enumerate(sorted(all_ops(script, ops.new_model), key=scopes.position)):
        visible = (x.get("seed") for x in seeds if scopes.means_the_same(x.get("seed"), made))
        seed = from_node(clone(next(visible, ast.Constant(0))))
        rngs = nnx.Rngs(seed + number if number else seed)
        made.operands[0].keywords.append(ast.keyword("rngs", to_node(rngs)))  # type: ignore[attr-defined]
    if any(
        getattr(getattr(n, "value", None), "attr", "") == "random" and n.attr == "seed"
        for n in ast.walk(script.top)
        if isinstance(n, ast.Attribute)
    ):
        for seeding in (x for x in seeds if not attributes_of(x)["everything"]):
            splice(scopes.statement(seeding), [], scopes)  # The script seeds NumPy itself.


def _compiled(static: list[str]) -> Code:
    return nnx.jit(static_argnames=static) if static else nnx.jit


def _together(models: list[Any]) -> Any:
    return models[0] if len(models) == 1 else nnx.List(models)


def _step(step: steps.Step, script: Script) -> list[ast.stmt]:
    name, gradients = map(step.new_variable, ("compute_loss", "gradients"))
    trained = [ast.unparse(to_node(modes.root_of(to_node(layer), script))) for layer in step.layers]
    trained = [*dict.fromkeys(trained)]
    others = [x.id for x in step.arguments if x.id not in trained]
    models, first = (
        _together([*map(variable, trained)]),
        trained[0] if len(trained) == 1 else "models",
    )
    opening = [assign(tuple(trained), variable(first))] * (len(trained) > 1)
    extras = tuple(map(variable, step.results))
    result = (step.loss, extras[0] if len(extras) == 1 else extras) if extras else step.loss
    body = [*opening, *step.body, ast.Return(clone(to_node(result)))]
    transformed = nnx.value_and_grad(name, has_aux=unless(bool(extras), False))
    return [
        function(to_node(name).id, parameters([first, *others]), body),  # type: ignore[attr-defined]
        assign((result, gradients), transformed(models, *map(variable, others))),
        *(assign(gradients, _clipped(gradients, *pair)) for pair in step.clip),
        evaluate(step.optimizer.update(clone(to_node(models)), gradients)),
    ]


def _clipped(gradients: Code, how: str, limit: Any) -> Any:
    if how == "each":
        return helpers.clip_each_norm(gradients, limit)
    return (optax.clip_by_global_norm if how == "norm" else optax.clip)(limit).update(
        gradients, None
    )[0]


# Optimizers


def _optimizer(made: Op, changes: bool, script: Script) -> Code:
    parts = optimizers.parts_of(made)
    layers = [layer for part in parts for layer in part.operands]
    roots = {ast.dump(root): root for root in (modes.root_of(layer, script) for layer in layers)}
    model = _together([*map(clone, roots.values())])
    each = [_transformation(changes, **attributes_of(part)) for part in parts]
    if len(parts) > 1 or not all(map(script.is_whole_model, layers)):
        groups = ((own, *part.operands) for own, part in zip(each, parts))
        each = [helpers.grouped(clone(to_node(model)), *groups)]
    return nnx.Optimizer(model, each[0], wrt=nnx.Param)


def _transformation(
    changes: bool, *, kind: Any, rate: Any, decay: Any, decoupled: Any, settings: Any
) -> Code:
    given, decays = dict(settings), not same(decay, 0)
    momentum = unless(given.get("momentum", 0), 0)
    if kind == "adam":
        if given["amsgrad"] is not False:
            raise UnsupportedError(
                "optax's AMSGrad takes its maximum after the bias correction", help="turn it off"
            )
        betas = given["betas"]
        options = {
            "b1": unless(betas[0], 0.9),
            "b2": unless(betas[1], 0.999),
            "eps": unless(given["epsilon"], 1e-8),
        }
        if decays and decoupled:
            kind, decays, options["weight_decay"] = "adamw", False, decay
    elif kind == "sgd":
        options = {"momentum": momentum, "nesterov": unless(given["nesterov"], False)}
    elif kind == "adadelta":
        options = {"rho": unless(given["rho"], 0.9), "eps": unless(given["epsilon"], 1e-6)}
    elif kind == "adagrad":
        epsilon = (
            given["epsilon"] if given["inside"] else optimizers.epsilon_under_root(given["epsilon"])
        )
        options = {
            "initial_accumulator_value": unless(given["initial"], 0.1),
            "eps": unless(epsilon, 1e-7),
        }
    else:
        if not given["inside"] and changes and not same(given["momentum"], 0):
            raise UnsupportedError(
                "optax's RMSprop holds the rate inside its momentum", help="keep the rate constant"
            )
        options = {
            "decay": unless(given["rho"], 0.9), "eps": unless(given["epsilon"], 1e-8),
            "eps_in_sqrt": unless(given["inside"], True),
            "centered": unless(given["centered"], False), "momentum": momentum,
        }  # fmt: skip
    if decays and decoupled:
        if changes:
            raise UnsupportedError(
                "optax has decoupled decay with a changing rate only in AdamW", help="use that"
            )
        # The decay comes after the rate has been applied, so it needs that rate and its sign.
        if optimizers.is_schedule(rate):
            share = -decay * Code(clone(to_node(rate)))(variable("step"))
            share = ast.Lambda(parameters(["step"]), to_node(share))
        else:
            share = -decay * rate
        return optax.chain(getattr(optax, kind)(rate, **options), optax.add_decayed_weights(share))
    maker = getattr(optax, kind)
    made = (optax.inject_hyperparams(maker) if changes else maker)(rate, **options)
    return optax.chain(optax.add_decayed_weights(decay), made) if decays else made


writes(ops.rate_handles)(lambda optimizer: helpers.rates_of(optimizer))
writes(ops.get_rate)(lambda optimizer, group: helpers.rates_of(optimizer)[group].numpy())
writes(ops.stepped_rate)(lambda boundaries, values: helpers.stepped_rate(boundaries, values))


writes(ops.set_rate)(lambda optimizer, rate: helpers.set_rate(optimizer, rate))


@writes(ops.exponential_rate)
def _exponential(*, initial: Any, steps: Any, factor: Any, staircase: Any) -> Any:
    return optax.exponential_decay(initial, steps, factor, staircase=unless(staircase, False))


@writes(ops.cosine_rate)
def _cosine(*, peak: Any, steps: Any, floor: Any, warmup: Any, initial: Any) -> Any:
    if same(warmup, 0):
        return optax.cosine_decay_schedule(peak, steps, alpha=unless(floor, 0))
    end = {} if same(floor, 0) else {"end_value": floor * peak}
    return optax.warmup_cosine_decay_schedule(initial, peak, warmup, warmup + steps, **end)


@writes(ops.polynomial_rate)
def _polynomial(*, initial: Any, end: Any, steps: Any, power: Any) -> Any:
    return optax.polynomial_schedule(initial, end, power, steps)


# Losses


@writes(ops.cross_entropy)
def _cross_entropy(
    scores: Code, labels: Code, weights: Code, *, normalized: Any, soft: Any, axis: Any,
    smoothing: Any, ignored: Any, reduction: Any,
) -> Any:  # fmt: skip
    def last(x: Code) -> Code:
        return x if axis == -1 else jnp.moveaxis(x, 1, -1)

    if not same(weights, None) or (ignored is not None and axis == -1):
        return helpers.weighted_cross_entropy(
            last(scores), labels, 1 if same(weights, None) else weights,
            smoothing=unless(smoothing, 0), ignored=unless(ignored, None),
            reduction=unless(reduction, "mean"),
        )  # fmt: skip
    if normalized or ignored is not None:
        ignored = -100 if ignored is None else ignored
        return ops.class_loss(
            scores,
            labels,
            normalized=normalized,
            ignored=ignored,
            smoothing=smoothing,
            reduction=reduction,
        )
    if not soft and same(smoothing, 0):
        return reduced(
            optax.softmax_cross_entropy_with_integer_labels(last(scores), labels), reduction
        )
    wanted = last(labels) if soft else nnx.one_hot(labels, scores.shape[axis])
    wanted = wanted if same(smoothing, 0) else optax.smooth_labels(wanted, smoothing)
    return reduced(optax.softmax_cross_entropy(last(scores), wanted), reduction)


@writes(ops.binary_loss)
def _binary(scores: Code, targets: Code, *, logits: Any, weight: Any, reduction: Any) -> Any:
    if weight is not None or not logits:
        return NotImplemented
    return reduced(optax.sigmoid_binary_cross_entropy(scores, targets), reduction)


@writes(ops.huber_loss)
def _huber(prediction: Code, target: Code, *, delta: Any, reduction: Any) -> Any:
    return reduced(optax.huber_loss(prediction, target, delta=unless(delta, 1)), reduction)


# Models

writes(ops.penalty)(lambda model: helpers_of("weights").regularization_loss(model))
writes(ops.start_like)(lambda model, framework: helpers.start_like(model, framework))
writes(ops.new_model)(lambda call: call)
writes(ops.count_weights)(lambda model: helpers.count_weights(model))
writes(ops.show_model)(lambda model: builtin("print")(model))
writes(ops.get_weights)(lambda owner: helpers.get_state(owner))
writes(ops.set_weights)(lambda owner, weights: helpers.set_state(owner, weights))
writes(ops.save_weights)(lambda model, path: helpers.save_weights(model, path))
writes(ops.load_weights)(lambda model, path: helpers.load_weights(model, path))


@writes(ops.set_seed)
def _seed(*, seed: Any, everything: Any) -> Any:
    return [*[module("random").seed(seed)] * everything, np.random.seed(seed)]


@writes(ops.set_mode)
def _mode(model: Code, *, training: Any) -> Any:
    if isinstance(flag := known(training), bool):
        return model.train() if flag else model.eval()
    return [
        ast.If(
            to_node(flag), [evaluate(model.train())], [evaluate(Code(clone(to_node(model))).eval())]
        )
    ]
