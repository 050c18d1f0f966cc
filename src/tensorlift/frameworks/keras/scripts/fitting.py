"""`fit`, `evaluate` and `predict` as plain loops."""

from __future__ import annotations

import ast
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.callbacks import Hooks, read_callbacks
from tensorlift.frameworks.keras.scripts.compiling import (
    Compiled,
    lift_out_of_builders,
    read_compile,
)
from tensorlift.frameworks.keras.scripts.table import prepares
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, from_node, same, to_node, variable
from tensorlift.pivot.info import TensorType, clone, info, placed
from tensorlift.pivot.statements import assign, bound_names, evaluate
from tensorlift.scripting.lowering import metrics
from tensorlift.scripting.lowering import np as numpy
from tensorlift.scripting.preparing import (
    arguments_of,
    method_calls,
    seen_as,
    template,
    written_value,
)
from tensorlift.scripting.rehearsal import HOST
from tensorlift.scripting.script import Entry, Script, splice

_BATCH_SIZE = 32
_PREDICT = """
def {name}(model, data):
    outputs = []
    for {batch} in data:
        outputs.append(TO_HOST(model(inputs)))
    return NUMPY.concatenate(outputs)
"""
_FIT = {
    "x", "y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data",
    "shuffle", "class_weight", "initial_epoch", "validation_batch_size",
}  # fmt: skip


@prepares
def expand_fitting(script: Script) -> None:
    lift_out_of_builders(script)
    _Expansion(script).run()


class _Expansion:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.compiled: dict[Entry, list[Compiled]] = {}
        self.predictors: dict[tuple[Entry, bool], str] = {}

    def run(self) -> None:
        script = self.script
        for names in (["compile"], ["fit"], ["evaluate", "predict"]):
            for call, model in method_calls(script, *names):
                if script.is_whole_model(model) and call in (scopes := script.scopes()).parents:
                    with script.marking(call, scopes):
                        getattr(self, call.func.attr)(call, model)  # type: ignore[attr-defined]

    def compile(self, call: ast.Call, model: ast.expr) -> None:
        made = read_compile(call, model, self.script)
        self.compiled.setdefault(made.entry, []).append(made)

    def compile_for(self, call: ast.Call, model: ast.expr) -> Compiled:
        """The only one, or else the last one before `call` in its function."""
        scopes = self.script.scopes()
        found = self.compiled.get(self.script.entry_of(model), [])  # type: ignore[arg-type]
        if len(found) > 1:
            own = (x for x in found if scopes.function(x.statement) is scopes.function(call))
            found = [x for x in own if scopes.position(x.statement) < scopes.position(call)]
            around = {*scopes.ancestors(call)}
            found = found[-1:] if found and scopes.parents[found[-1].statement] in around else []
        if not found:
            raise UnsupportedError(
                "it cannot be told how this model is compiled", help="compile it right before this"
            )
        return found[0]

    def arguments(self, call: ast.Call, allowed: set[str]) -> dict[str, ast.expr]:
        given = arguments_of(call, getattr(keras.Model, call.func.attr))  # type: ignore[attr-defined]
        given = {name: value for name, value in given.items() if from_node(value) is not None}
        if unknown := given.keys() - allowed:
            raise UnsupportedError(
                f"the argument `{min(unknown)}` has no translation", help="leave it out"
            )
        return given

    def evaluate(self, call: ast.Call, model: ast.expr) -> None:
        given = self.arguments(call, {"x", "y", "batch_size", "verbose", "return_dict"})
        compiled = self.compile_for(call, model)
        compiled.learn_types(given)
        function = compiled.function("evaluate", self.script.scopes().statement(call))
        logs = function(model, _batches(given["x"], given.get("y"), given.get("batch_size")))
        scopes = self.script.scopes()
        holder = scopes.parents[call]
        if isinstance(holder, ast.Expr):
            made = builtin("print")(metrics.describe(logs))
        elif from_node(given.get("return_dict", ast.Constant(False))):
            made = logs
        elif not compiled.metrics:
            made = logs["loss"]
        else:
            unpacks = isinstance(getattr(holder, "targets", [None])[0], ast.Tuple)
            made = logs.values() if unpacks else builtin("list")(logs.values())
        scopes.replace(call, _on_host(made, call))

    def predict(self, call: ast.Call, model: ast.expr) -> None:
        given, entry = (
            self.arguments(call, {"x", "batch_size", "verbose"}),
            self.script.entry_of(model),
        )
        if entry is None or not isinstance(entry.output, TensorType):
            raise UnsupportedError("`predict` is translated for one output", help="call the model")
        data = [None, *info(given["x"]).observed][-1]
        pairs = isinstance(data, tf.data.Dataset) and isinstance(data.element_spec, tuple)
        if (entry, pairs) not in self.predictors:
            name = self.predictors[entry, pairs] = self.script.new_name("predict")
            inputs = entry.inputs[0] if len(entry.inputs) == 1 else tuple(entry.inputs)
            (definition,) = template(
                _PREDICT.format(name=name, batch="inputs, _" if pairs else "inputs"), call,
                {"model": entry.instance, "inputs": inputs, "outputs": [], "data": HOST},
                TO_HOST=lambda x: ops.to_host(seen_as(x, entry.output)), NUMPY=numpy,
            )  # fmt: skip
            self.script.define(definition, call, self.script.scopes())
        made = variable(self.predictors[entry, pairs])(
            model, _batches(given["x"], None, given.get("batch_size"))
        )
        result = seen_as(_on_host(made, call), np.zeros(entry.output.shape, entry.output.dtype))
        self.script.scopes().replace(call, result)

    def fit(self, call: ast.Call, model: ast.expr) -> None:
        script, given = self.script, self.arguments(call, _FIT)
        compiled, statement = self.compile_for(call, model), script.scopes().statement(call)
        if getattr(statement, "value", None) is not call:
            raise UnsupportedError(
                "this `fit` is a part of an expression", help="give it a line of its own"
            )
        compiled.learn_types(given)
        self.bring_optimizer(compiled, statement)
        before, training, validation = self.data(given, statement)
        weights = []
        if "class_weight" in given:
            assert isinstance(compiled.entry.output, TensorType)
            count = max(cast(int, compiled.entry.output.shape[-1]), 2)
            table = metrics.weight_table(given["class_weight"], count)
            weights = [ops.from_host(table)]
        train = compiled.function("train_weighted" if weights else "train_epoch", statement)
        names = {name: variable(_local(name, script)) for name in ("epoch", "logs")}
        logs, epochs = names["logs"], Code(given.get("epochs", ast.Constant(1)))
        body: list[ast.stmt] = [
            assign(logs, train(clone(model), clone(compiled.optimizer), training, *weights))
        ]
        if validation is not None:
            scores = compiled.function("evaluate", statement)(clone(model), validation, "val_")
            body.append(evaluate(logs.update(scores)))
        verbose = Code(given.get("verbose", ast.Constant(1)))
        report = template(
            'print(f"epoch {epoch + 1}: {DESCRIBE(logs)}")',
            statement,
            **names,
            DESCRIBE=metrics.describe,
        )
        if not isinstance(to_node(verbose), ast.Constant):
            report = [ast.If(to_node(verbose), report, [])]
        body += [] if same(verbose, 0) else report
        hooks = Hooks(before=before)
        if not isinstance(statement, ast.Expr):
            history = (
                statement.targets[0]
                if isinstance(statement, ast.Assign)
                else variable(script.new_name("history"))
            )
            hooks.before.append(assign(history, metrics.History()))
            body += template("HISTORY.record(epoch, logs)", statement, HISTORY=history, **names)
            hooks.after += [ast.Return(to_node(history))] * isinstance(statement, ast.Return)
        read_callbacks(given.get("callbacks"), hooks, compiled, model, names, statement)
        start = [given["initial_epoch"]] if "initial_epoch" in given else []
        loop = ast.For(
            assign(names["epoch"], 0).targets[0], to_node(builtin("range")(*start, epochs)),
            [*hooks.first, *body, *hooks.last, *hooks.stops], [], lineno=0,
        )  # fmt: skip
        made = [*map(clone, (*hooks.before, loop, *hooks.after))]
        for node in (part for one in made for part in ast.walk(one)):
            if isinstance(node, ast.Name) and not info(node).observed:
                seen_as(node, HOST)
        splice(statement, made, script.scopes())

    def bring_optimizer(self, compiled: Compiled, statement: ast.stmt) -> None:
        """One that was made in another function is made where it is needed."""
        scopes, name = self.script.scopes(), getattr(compiled.optimizer, "id", "")
        if scopes.binders_at(name, statement):
            return
        made = compiled.statement
        looped = any(isinstance(x, ast.For | ast.While) for x in scopes.ancestors(statement))
        if (
            looped
            or not isinstance(made, ast.Assign)
            or not scopes.means_the_same(made.value, statement)
        ):
            raise UnsupportedError(
                "the model is compiled in another function", help="compile it where it is trained"
            )
        scopes.block_of(made).remove(made)
        scopes.insert_before(statement, made)

    def data(
        self, given: dict[str, ast.expr], statement: ast.stmt
    ) -> tuple[list[ast.stmt], Any, Any]:
        """The statements that make the batches, and those for training and for validation."""
        before: list[ast.stmt] = []

        def named(name: str, value: Any) -> Any:
            if isinstance(to_node(value), ast.Name):
                return value
            before.append(assign(made := variable(self.script.new_name(name)), value))
            return made

        x, y, size = given["x"], given.get("y"), given.get("batch_size")
        held_out: Any = given.get("validation_data")
        if held_out is not None and not _is_dataset(held_out):
            pair = written_value(held_out, self.script.scopes())
            held_out = (
                pair.elts
                if isinstance(pair, ast.Tuple | ast.List) and pair is held_out
                else [Code(held_out)[0], Code(held_out)[1]]
            )
            if len(getattr(pair, "elts", "xy")) != 2:
                raise UnsupportedError(
                    "weights for the validation have no translation", help="leave them out"
                )
        elif held_out is not None:
            held_out = [held_out, None]
        elif y is not None and not same(
            from_node(given.get("validation_split", ast.Constant(0))), 0
        ):
            share = from_node(given["validation_split"])
            count = builtin("len")(clone(y))
            cut = named("split_at", builtin("int")(count * (Code(ast.Constant(1)) - share)))
            held_out = [_rows(part, slice(cut, None)) for part in (x, y)]
            x, y = (_rows(part, slice(cut)) for part in (x, y))
        training = named("train_batches", _batches(x, y, size, given.get("shuffle", True)))
        if held_out is None:
            return before, training, None
        return (
            before,
            training,
            named(
                "validation_batches",
                _batches(held_out[0], held_out[1], given.get("validation_batch_size", size)),
            ),
        )


def _local(name: str, script: Script) -> str:
    """`name`, unless that would overwrite a variable of the user's."""
    return script.new_name(name) if name in bound_names(ast.parse(script.file.text)) else name


def _rows(data: Any, rows: slice) -> ast.expr:
    node = clone(to_node(data))
    if isinstance(node, ast.List | ast.Tuple):
        return to_node(tuple(_rows(part, rows) for part in node.elts))
    if any(isinstance(seen, list | tuple | dict) for seen in info(node).observed):
        raise UnsupportedError(
            "`validation_split` of several inputs", help="write them out as a list"
        )
    return seen_as(Code(node)[rows], *info(node).observed)


def _is_dataset(node: Any) -> bool:
    return any(isinstance(seen, tf.data.Dataset) for seen in info(to_node(node)).observed)


def _batches(x: Any, y: Any, size: Any, shuffle: Any = False) -> Any:
    if _is_dataset(x):
        return x
    rows = ops.array_dataset(x if y is None else (x, y))
    size = _BATCH_SIZE if size is None else size
    return ops.batches(rows, size=size, shuffle=shuffle, drop_last=False, collate=None)


def _on_host(made: Any, place: ast.AST) -> ast.expr:
    for node in ast.walk(to_node(made)):
        if isinstance(node, ast.expr) and info(node).origin is None:
            seen_as(placed(node, place), HOST)
    return to_node(made)
