"""A model's `compile` becomes an optimizer, and functions that train and evaluate for an epoch."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.losses import metric_function
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, to_node, variable
from tensorlift.pivot.info import TensorType, clone, info, placed
from tensorlift.pivot.scopes import Scopes
from tensorlift.pivot.signatures import defaults, match_arguments
from tensorlift.pivot.statements import assign, read_names
from tensorlift.scripting.lowering import metrics
from tensorlift.scripting.preparing import (
    arguments_of,
    callee,
    drop_assignment,
    seen_as,
    template,
    written_value,
)
from tensorlift.scripting.rehearsal import HOST
from tensorlift.scripting.script import Entry, Script, splice

_KERAS = "__keras"
"""A global under which the lifter finds Keras, whatever the script calls it."""
_HOW_IT_RUNS = {"run_eagerly", "jit_compile", "steps_per_execution"}
_SCALAR = TensorType((), "float32")

_TRAIN = """
def {name}(model, optimizer, batches{weights}):
    scores = SCORES
    for inputs, targets in batches:
        outputs = model(inputs, training=True)
        loss = LOSS
        BACKWARD(loss, model)
        APPLY(optimizer)
        scores.add(SCORED(loss), SCORED(targets), SCORED(outputs))
    return scores.result()
"""
_EVALUATE = """
def {name}(model, batches, prefix=""):
    scores = SCORES
    for inputs, targets in batches:
        outputs = model(inputs)
        loss = LOSS
        scores.add(SCORED(loss), SCORED(targets), SCORED(outputs))
    return scores.result(prefix)
"""


def from_keras(path: str, place: ast.AST, script: Script) -> Code:
    script.file.namespace[_KERAS] = keras
    (statement,) = template(f"{_KERAS}.{path}", place)
    return Code(statement.value)  # type: ignore[attr-defined]


def lift_out_of_builders(script: Script) -> None:
    """Puts the `compile` of a function that builds a model after each call of that function."""
    for node in [*ast.walk(script.top)]:
        match node:
            case ast.Assign([target], ast.Call(ast.Name(name)) as call) if name in script.builders:
                builder = script.builders[name]
            case _:
                continue
        if not isinstance(builder, ast.FunctionDef):
            continue
        scopes = Scopes(ast.Module([builder], []))
        given = defaults(builder) | match_arguments(builder, call.args, call.keywords)
        for statement in builder.body:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(_, "compile")) as inner):
                    moved = _inlined(inner, scopes, given)
                    model = seen_as(clone(target), *info(call).observed)
                    vars(model)["ctx"], moved.func.value = ast.Load(), model
                    splice(node, [node, placed(ast.Expr(moved), statement)], script.scopes())


def _inlined(node: Any, scopes: Scopes, given: dict[str, ast.expr]) -> Any:
    class Inline(ast.NodeTransformer):
        def visit_Name(self, use: ast.Name) -> ast.expr:
            if (value := scopes.only_value(use)) is not None:
                return self.visit(scopes.copy(value))
            return clone(given[use.id]) if use.id in given and scopes.binders(use) else use

    return Inline().visit(scopes.copy(node))


@dataclass
class Compiled:
    """What one `compile` has set up. Its functions are defined when they are first asked for."""

    script: Script
    entry: Entry
    statement: ast.stmt
    """It makes the optimizer."""
    optimizer: ast.expr
    loss: ast.expr
    metrics: list[ast.expr]
    functions: dict[str, str]
    types: tuple[Any, TensorType] | None = None
    """Of a batch's inputs and targets."""

    def function(self, kind: str, user: ast.stmt) -> Code:
        """`train_epoch`, `train_weighted` or `evaluate`."""
        if kind not in self.functions:
            self.functions[kind] = self.script.new_name(kind.replace("weighted", "epoch"))
            self._define(kind)
        scopes = self.script.scopes()
        if not scopes.binders_at(self.functions[kind], user):
            raise UnsupportedError(
                "the model is compiled in another function", help="compile it where it is trained"
            )
        return variable(self.functions[kind])

    def _define(self, kind: str) -> None:
        assert self.types is not None, "the data is known before a function is asked for"
        evidence = {
            "model": self.entry.instance, "optimizer": info(self.optimizer).observed[-1],
            "inputs": self.types[0], "targets": self.types[1], "outputs": self.entry.output,
            "loss": _SCALAR, "scores": HOST, "batches": HOST, "prefix": HOST,
        }  # fmt: skip
        weighted = kind == "train_weighted"
        (definition,) = template(
            (_EVALUATE if kind == "evaluate" else _TRAIN).format(
                name=self.functions[kind], weights=", class_weights" * weighted
            ),
            self.statement, evidence, LOSS=self._loss(evidence, weighted), SCORES=self._scores(),
            SCORED=lambda x: ops.for_metric(x),
            BACKWARD=lambda *given: ops.backward(*given), APPLY=lambda x: ops.apply_gradients(x),
        )  # fmt: skip
        for call in (n for n in ast.walk(definition) if isinstance(n, ast.Call)):
            if getattr(call.func, "id", "") == "model":
                seen_as(call, self.entry.output)
        scopes = self.script.scopes()
        own = set().union(*map(read_names, (self.loss, *self.metrics)))
        holder = next(
            n
            for n in (self.statement, *scopes.ancestors(self.statement))
            if n in self.script.top.body
        )
        is_global = all(
            scopes.function(binder) is self.script.top
            for name in own
            for binder in scopes.binders_at(name, self.statement)
        )
        place = holder if is_global else self.statement
        scopes.block_of(place).insert(scopes.block_of(place).index(place), definition)

    def _loss(self, evidence: dict[str, Any], weighted: bool) -> ast.expr:
        targets, outputs = (
            seen_as(variable(name), evidence[name]) for name in ("targets", "outputs")
        )
        loss, rows = clone(self.loss), TensorType(evidence["outputs"].shape[:-1], "float32")
        is_made = isinstance(loss, ast.Call) and self.script.dialect.is_loss_class(
            callee(loss, self.script.resolver())
        )
        is_object = is_made or isinstance([None, *info(loss).observed][-1], keras.losses.Loss)
        if weighted and is_made:
            loss.keywords.append(ast.keyword("reduction", to_node("none")))  # type: ignore[attr-defined]
        elif weighted and is_object:
            raise UnsupportedError(
                "class weights need the loss of each example", help="write the loss in `compile`"
            )
        total = seen_as(
            Code(loss)(targets, outputs), _SCALAR if is_object and not weighted else rows
        )
        if weighted:
            weights = seen_as(variable("class_weights"), TensorType((None,), "float32"))
            total = to_node(ops.multiply(total, ops.index(weights, _classes(clone(targets)))))
        if weighted or not is_object:
            total = seen_as(ops.reduce_mean(total, axis=None), _SCALAR)
        if self.entry.has_penalty:
            total = seen_as(
                ops.add(total, ops.penalty(seen_as(variable("model"), self.entry.instance))),
                _SCALAR,
            )
        return total

    def _scores(self) -> Code:
        named = {}
        for metric in [*self.metrics]:
            try:
                name, function = self._metric(metric)
                named[name] = function
            except UnsupportedError as error:
                self.metrics.remove(metric)
                scopes = self.script.scopes()
                scopes.insert_before(self.statement, self.script.marked(self.statement, error))
        return metrics.Scores(**named)

    def _metric(self, metric: ast.expr) -> tuple[str, Code]:
        assert self.types is not None
        name, targets, outputs = from_node(metric), self.types[1], self.entry.output
        if isinstance(name, str):
            if name not in ("accuracy", "acc"):
                made = keras.metrics.get(name)
                kind = type(made) if isinstance(made, keras.metrics.Metric) else None
                kind = kind or getattr(
                    keras.metrics, made.__name__.title().replace("_", ""), type(made)
                )
                return getattr(made, "name", name) if name[0].isupper() else name, metric_function(
                    kind
                )
            sparse = targets.rank < outputs.rank or targets.shape[-1] == 1
            if outputs.shape[-1] == 1:
                return name, metrics.binary_accuracy
            return name, metrics.label_accuracy if sparse else metrics.one_hot_accuracy
        made = [None, *info(metric).observed][-1]
        if not isinstance(made, keras.metrics.Metric) or not isinstance(metric, ast.Call):
            raise UnsupportedError(
                f"the metric `{ast.unparse(metric)}` has no translation",
                help="compute it afterwards",
            )
        options = {key: from_node(clone(x)) for key, x in arguments_of(metric, type(made)).items()}
        if unknown := options.keys() - {"name", "threshold", "thresholds", "average"}:
            raise UnsupportedError(
                f"a metric with `{min(unknown)}` has no translation", help="leave it out"
            )
        # Keras numbers the default names of all the metrics that a process makes.
        own = (
            made.name
            if "name" in options
            else keras.src.utils.naming.to_snake_case(type(made).__name__)
        )
        return own, metric_function(type(made), **options)

    def learn_types(self, given: dict[str, ast.expr]) -> None:
        """From the data of a `fit` or an `evaluate`."""
        x, y = ([None, *info(given[key]).observed][-1] if key in given else None for key in "xy")
        if (
            isinstance(x, tf.data.Dataset)
            and isinstance(x.element_spec, tuple)
            and len(x.element_spec) == 2
        ):
            x, y = x.element_spec
        if self.types is None and isinstance(targets := _batch_of(y), TensorType):
            self.types = _batch_of(x), targets
        if self.types is None:
            raise UnsupportedError(
                "this data is neither arrays nor a dataset of inputs and targets",
                help="pass one of those",
            )


def _classes(targets: ast.expr) -> Any:
    kind = info(targets).type
    assert kind is not None
    if kind.rank > 1 and kind.shape[-1] != 1:
        return ops.argmax(targets, axis=-1)
    return ops.cast(ops.squeeze(targets, axis=-1) if kind.rank > 1 else targets, dtype="int32")


def _batch_of(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return tuple(map(_batch_of, data))
    if not isinstance(data, TensorType | tf.TensorSpec):
        if not hasattr(data, "__array__"):
            return None
        data = np.asarray(data[:1])
    dtype = str(getattr(data.dtype, "name", data.dtype))
    return TensorType((2, *data.shape[1:]), dtype.replace("float64", "float32"))


def read_compile(call: ast.Call, model: ast.expr, script: Script) -> Compiled:
    scopes, entry = script.scopes(), script.entry_of(model)
    statement, given = scopes.statement(call), arguments_of(call, keras.Model.compile)
    assert entry is not None
    for method in ("train_step", "test_step", "compute_loss", "compile"):
        if getattr(type(entry.instance), method) is not getattr(keras.Model, method):
            raise UnsupportedError(
                f"the model has its own `{method}`", help="write the step as a loop with a tape"
            )
    if unknown := given.keys() - {"optimizer", "loss", "metrics", *_HOW_IT_RUNS}:
        raise UnsupportedError(
            f"`compile` with `{min(unknown)}` has no translation", help="leave it out"
        )
    if not isinstance(entry.output, TensorType) or "loss" not in given:
        raise UnsupportedError(
            "`compile` is translated for one output and one loss",
            help="write the step as a loop with a tape",
        )
    listed = written_value(given.get("metrics", ast.List([])), scopes)
    if not isinstance(listed, ast.List | ast.Tuple):
        raise UnsupportedError("these metrics are not written as a list", help="write them out")
    loss = written_value(given["loss"], scopes)
    if isinstance(name := from_node(loss), str):
        found = keras.losses.get(name)
        is_object = isinstance(found, keras.losses.Loss)
        loss = to_node(
            from_keras(
                f"losses.{type(found).__name__ + '()' if is_object else found.__name__}",
                call,
                script,
            )
        )
    elif not isinstance(loss, ast.Call | ast.Attribute) or _is_shared(given["loss"], scopes):
        loss = given["loss"]
    own = [written_value(item, scopes) for item in listed.elts]
    for use in (given["loss"], given.get("metrics"), *listed.elts):
        if use is not None and use is not loss and not _is_shared(use, scopes):
            drop_assignment(use, scopes)
    optimizer = given.get("optimizer", ast.Constant("rmsprop"))
    if isinstance(optimizer, ast.Constant) or isinstance(
        [None, *info(optimizer).observed][-1], str
    ):
        made = keras.optimizers.get(_constant(optimizer))
        optimizer = seen_as(from_keras(f"optimizers.{type(made).__name__}()", call, script), made)
    if isinstance(optimizer, ast.Name):
        holder, reference = placed(ast.Expr(ast.Constant(None)), statement), optimizer
    else:
        reference = seen_as(variable(script.new_name("optimizer")), *info(optimizer).observed)
        holder = assign(reference, optimizer)  # type: ignore[assignment]
    splice(statement, [holder], scopes)
    return Compiled(script, entry, holder, reference, loss, own, {})


def _constant(node: ast.expr) -> str:
    if not isinstance(node, ast.Constant):
        raise UnsupportedError(
            "the optimizer is chosen by a name that may vary", help="construct it"
        )
    return str(node.value)


def _is_shared(use: ast.expr, scopes: Scopes) -> bool:
    return isinstance(use, ast.Name) and any(len(scopes.uses(x)) > 1 for x in scopes.binders(use))
