"""The pivot of a script to Keras, with TensorFlow for its gradients and its batches."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Any

from tensorlift.frameworks.keras.writing import CHANNELS_LAST, names
from tensorlift.frameworks.keras.writing.names import keras, keras_ops
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    OMIT,
    Code,
    Helpers,
    builtin,
    from_node,
    module,
    same,
    to_node,
    unless,
)
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.ops.training import reduced
from tensorlift.pivot.statements import as_target, assign, evaluate
from tensorlift.scripting import modes, optimizers, starting, steps, tidying
from tensorlift.scripting.lowering import ScriptLowering, numpy_rules, script_rules
from tensorlift.scripting.script import Script, shares_value, splice
from tensorlift.scripting.updates import all_ops

__all__ = ["CHANNELS_LAST", "write_script"]

tf = module("tensorflow", alias="tf")
helpers = Helpers(Path(__file__).with_name("helpers.py"))
writes = script_rules(names.writes)
numpy_rules(writes)
_SUFFIX = ".weights.h5"


def write_script(script: Script) -> None:
    optimizers.declare_differences(script, inside=True)
    tidying.name_files(script, _SUFFIX)
    modes.tell_each_call(script)
    starting.build_models(script, all_lazy=True)
    _build_optimizers(script)
    _use_pipelines(script)
    sparse = any(entry.habits.picks_rows for entry in script.entries)
    steps.write_steps(
        script, steps.StepWriter(functools.partial(_step, sparse), lambda _: tf.function, True)
    )
    for call in modes.model_calls(script.top, script):
        call.keywords = [
            x for x in call.keywords if x.arg != "training" or from_node(x.value) is not False
        ]
        entry = script.entry_of(call.callee)
        if entry and len(entry.inputs) > 1 and script.is_whole_model(call.callee):
            call.args = [to_node(call.args)]
            info(call.args[0]).is_tensor = True
    steps.compile_inference(script, helpers.infer, any_mode=False)
    ScriptLowering(script, writes, names.writes_layer, names.layers.Lambda).lower()


def _weights(layers: Any) -> Any:
    first, *rest = (Code(clone(to_node(layer))).trainable_weights for layer in layers)
    return sum(rest, first)


def _step(sparse: bool, step: steps.Step) -> list[ast.stmt]:
    tape, gradients = map(step.new_variable, ("tape", "gradients"))
    recording = ast.withitem(to_node(tf.GradientTape()), as_target(tape))
    clippers: dict[str, Any] = {
        "norm": lambda given, limit: tf.clip_by_global_norm(given, limit)[0],
        "value": helpers.clip_values,
        "each": helpers.clip_each_norm,
    }
    found = tape.gradient(step.loss, _weights(step.layers))
    return [
        ast.With([recording], step.body, lineno=0),
        assign(gradients, helpers.dense(found) if sparse else found),
        *(assign(gradients, clippers[how](gradients, limit)) for how, limit in step.clip),
        evaluate(step.optimizer.apply(gradients, _weights(step.layers))),
    ]


def _build_optimizers(script: Script) -> None:
    """A compiled step may make variables only in its very first call."""
    scopes = script.scopes()
    for made in optimizers.outermost(script):
        parts, statement = optimizers.parts_of(made), scopes.statement(made)
        layers = [layer for part in parts for layer in part.operands]
        if len(parts) > 1 or not all(map(script.is_whole_model, layers)):
            groups = (tuple([part, *map(clone, part.operands)]) for part in parts)
            scopes.replace(made, inherit(to_node(helpers.Groups(*groups)), made))
        elif isinstance(statement, ast.Assign) and statement.value is made:
            build = Code(tidying.loaded(statement.targets[0], made)).build(_weights(layers))
            splice(statement, [statement, evaluate(build)], scopes)


def _use_pipelines(script: Script) -> None:
    """Plain arrays are batched by `tf.data`, unless the script asks a loader what it holds."""
    scopes = script.scopes()
    if any(getattr(node, "attr", "") in ("dataset", "arrays") for node in ast.walk(script.top)):
        return
    for made in all_ops(script, ops.batches):
        use, given = made.operands[0], attributes_of(made)
        source: Any = scopes.only_value(use) or use
        alone = source is use or len(scopes.uses(scopes.binders(use)[0])) == 1  # type: ignore[arg-type]
        asked = any(
            isinstance(n, ast.Attribute) and n.attr == "batch_size" and shares_value(n.value, made)
            for n in ast.walk(script.top)
        )
        if (
            is_op(source, ops.array_dataset)
            and alone
            and not asked
            and given["collate"] is None
            and isinstance(given["shuffle"], bool)
        ):
            slices = to_node(tf.data.Dataset.from_tensor_slices(source.operands[0]))
            scopes.replace(source, inherit(slices, source))
            rows = Code(made.operands[0])
            if given["shuffle"]:
                rows = rows.shuffle(
                    builtin("len")(clone(use if source is not use else _first(source)))
                )
            batched = rows.batch(given["size"], drop_remainder=unless(given["drop_last"], False))
            scopes.replace(made, inherit(to_node(batched), made))


def _first(dataset: Any) -> ast.expr:
    arrays: ast.expr = dataset.operands[0]
    return getattr(arrays, "elts", [arrays])[0]


# Tensors

writes(ops.shape_of)(lambda x: x.shape)
writes(ops.set_seed)(lambda seed, everything: keras.utils.set_random_seed(seed))


def _comparison(definition: Any, name: str) -> None:
    def write(x: Code, y: Code) -> Any:
        """TensorFlow's operators refuse an `int32` beside an `int64`, and labels are either."""
        if is_tensor(x) and is_tensor(y):
            return getattr(keras_ops, name)(x, y)
        return names.writes.table[definition](x, y)

    writes(definition)(write)


_comparison(ops.equal, "equal")
_comparison(ops.not_equal, "not_equal")

# Losses


@writes(ops.cross_entropy)
def _cross_entropy(
    scores: Code, labels: Code, weights: Code, *, normalized: Any, soft: Any, axis: Any,
    smoothing: Any, ignored: Any, reduction: Any,
) -> Any:  # fmt: skip
    is_plain = same((smoothing, ignored), (0, None)) and not normalized
    if not same(weights, None):
        last = scores if axis == -1 else keras_ops.moveaxis(scores, 1, -1)
        return helpers.weighted_cross_entropy(
            last, labels, weights, smoothing=unless(smoothing, 0), ignored=unless(ignored, None),
            reduction=unless(reduction, "mean"),
        )  # fmt: skip
    if not soft and is_plain:
        losses = keras.losses.sparse_categorical_crossentropy(
            labels, scores, from_logits=True, axis=unless(axis, -1)
        )
    elif soft or (ignored is None and axis == -1 and not normalized):
        wanted = labels if soft else keras_ops.one_hot(labels, scores.shape[-1])
        losses = keras.losses.categorical_crossentropy(
            wanted,
            scores,
            from_logits=True,
            label_smoothing=unless(smoothing, 0),
            axis=unless(axis, -1),
        )
    else:
        ignored = -100 if ignored is None else ignored
        return ops.class_loss(
            scores,
            labels,
            normalized=normalized,
            ignored=ignored,
            smoothing=smoothing,
            reduction=reduction,
        )
    return reduced(losses, reduction)


@writes(ops.binary_loss)
def _binary(scores: Code, targets: Code, *, logits: Any, weight: Any, reduction: Any) -> Any:
    if weight is not None or not logits:
        return NotImplemented
    return reduced(keras_ops.binary_crossentropy(targets, scores, from_logits=True), reduction)


# Optimizers


@writes(ops.optimizer)
def _optimizer(
    *layers: Code, kind: Any, rate: Any, decay: Any, decoupled: Any, settings: Any
) -> Any:
    given, decays = dict(settings), not same(decay, 0)
    own = {"weight_decay": decay if decays and decoupled else OMIT}
    momentum = unless(given.get("momentum", 0), 0)
    if kind == "adam":
        first, second = (
            given["betas"]
            if isinstance(given["betas"], tuple | list)
            else (given["betas"][0], given["betas"][1])
        )
        made = (keras.optimizers.AdamW if decays and decoupled else keras.optimizers.Adam)(
            rate, **own, beta_1=unless(first, 0.9), beta_2=unless(second, 0.999),
            epsilon=unless(given["epsilon"], 1e-7), amsgrad=unless(given["amsgrad"], False),
        )  # fmt: skip
    elif kind == "sgd":
        made = keras.optimizers.SGD(
            rate, momentum=momentum, nesterov=unless(given["nesterov"], False), **own
        )
    elif kind == "adadelta":
        made = keras.optimizers.Adadelta(rate, rho=given["rho"], epsilon=given["epsilon"], **own)
    elif kind == "adagrad":
        epsilon = (
            given["epsilon"] if given["inside"] else optimizers.epsilon_under_root(given["epsilon"])
        )
        made = keras.optimizers.Adagrad(
            rate,
            initial_accumulator_value=unless(given["initial"], 0.1),
            epsilon=unless(epsilon, 1e-7),
            **own,
        )
    else:
        made = (keras.optimizers.RMSprop if given["inside"] else helpers.RMSprop)(
            rate, rho=unless(given["rho"], 0.9), momentum=momentum,
            epsilon=unless(given["epsilon"], 1e-7), centered=unless(given["centered"], False),
            **own,
        )  # fmt: skip
    return helpers.Coupled(made, decay) if decays and not decoupled else made


writes(ops.rate_handles)(lambda optimizer: helpers.rates_of(optimizer))
writes(ops.get_rate)(lambda optimizer, group: builtin("float")(helpers.rates_of(optimizer)[group]))


writes(ops.set_rate)(lambda optimizer, rate: helpers.set_rate(optimizer, rate))


_schedules = keras.optimizers.schedules
writes(ops.stepped_rate)(
    lambda boundaries, values: _schedules.PiecewiseConstantDecay(boundaries, values)
)


@writes(ops.exponential_rate)
def _exponential(*, initial: Any, steps: Any, factor: Any, staircase: Any) -> Any:
    return _schedules.ExponentialDecay(initial, steps, factor, staircase=unless(staircase, False))


@writes(ops.cosine_rate)
def _cosine(*, peak: Any, steps: Any, floor: Any, warmup: Any, initial: Any) -> Any:
    if same(warmup, 0):
        return _schedules.CosineDecay(peak, steps, alpha=unless(floor, 0))
    return _schedules.CosineDecay(
        initial, steps, alpha=unless(floor, 0), warmup_target=peak, warmup_steps=warmup
    )


@writes(ops.polynomial_rate)
def _polynomial(*, initial: Any, end: Any, steps: Any, power: Any) -> Any:
    return _schedules.PolynomialDecay(initial, steps, end, power=unless(power, 1))


# Models

writes(ops.start_like)(lambda model, framework: helpers.start_like(model, framework))
writes(ops.new_model)(lambda call: call)
writes(ops.count_weights)(lambda model: model.count_params())
writes(ops.show_model)(lambda model: model.summary())
writes(ops.get_weights)(lambda owner: helpers.get_state(owner))
writes(ops.set_weights)(lambda owner, weights: helpers.set_state(owner, weights))


def _is_native(path: Code) -> bool:
    return str(getattr(to_node(path), "value", "")).endswith(_SUFFIX)


@writes(ops.save_weights)
def _save(model: Code, path: Code) -> Any:
    return model.save_weights(path) if _is_native(path) else helpers.save_weights(model, path)


@writes(ops.load_weights)
def _load(model: Code, path: Code) -> Any:
    return model.load_weights(path) if _is_native(path) else helpers.load_weights(model, path)
