"""The callbacks of a `fit`, as statements around and inside its loop."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass, field
from typing import Any

from keras import callbacks

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.keras.scripts.compiling import Compiled
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, from_node, to_node, unless, variable
from tensorlift.pivot.info import clone, info
from tensorlift.pivot.statements import assign, evaluate
from tensorlift.scripting.lowering import metrics
from tensorlift.scripting.preparing import arguments_of, callee, drop_assignment, written_value

_LARGER_IS_BETTER = ("acc", "auc", "precision", "recall", "f1")


@dataclass
class Hooks:
    before: list[ast.stmt] = field(default_factory=list)
    first: list[ast.stmt] = field(default_factory=list)
    """At the start of each epoch."""
    last: list[ast.stmt] = field(default_factory=list)
    stops: list[ast.stmt] = field(default_factory=list)
    """They may leave the loop, so they come after all others."""
    after: list[ast.stmt] = field(default_factory=list)


def read_callbacks(
    listed: ast.expr | None, hooks: Hooks, compiled: Compiled, model: ast.expr,
    names: dict[str, Code], statement: ast.stmt,
) -> None:  # fmt: skip
    if listed is None:
        return
    script = compiled.script
    scopes, resolver = script.scopes(), script.resolver()
    whole = written_value(listed, scopes)
    items = whole.elts if isinstance(whole, ast.List | ast.Tuple) else [listed]
    reader = _Reader(hooks, compiled, model, names["epoch"], names["logs"])
    for item in items:
        made = written_value(item, scopes)
        rule = _RULES.get(callee(made, resolver))
        try:
            if (
                rule is None
                or not isinstance(made, ast.Call)
                or not scopes.means_the_same(made, statement)
            ):
                name = ast.unparse(getattr(made, "func", made))
                raise UnsupportedError(
                    f"the callback `{name}` has no translation", help="write it into the loop"
                )
            given = {
                name: from_node(clone(x))
                for name, x in arguments_of(made, callee(made, resolver)).items()
            }
            given.pop("verbose", None)
            if unknown := given.keys() - inspect.signature(rule).parameters.keys():
                raise UnsupportedError(
                    f"a callback with `{min(unknown)}` has no translation", help="leave it out"
                )
            rule(reader, **given)
        except UnsupportedError as error:
            hooks.before.append(script.marked(statement, error))
    for use in (*items, listed):
        readers = (
            [x for binder in scopes.binders(use) for x in scopes.uses(binder)]
            if isinstance(use, ast.Name)
            else []
        )
        if all(
            x is use or getattr(scopes.parents[x], "attr", None) is None for x in readers
        ) and readers[-1:] == [use]:
            drop_assignment(use, scopes)


@dataclass
class _Reader:
    hooks: Hooks
    compiled: Compiled
    model: ast.expr
    epoch: Code
    logs: Code

    def new(self, name: str, value: Any) -> Code:
        made = variable(self.compiled.script.new_name(name))
        self.hooks.before.append(assign(made, value))
        return made

    def monitor(self, name: str, monitor: Any, mode: Any, margin: Any) -> tuple[Code, ast.expr]:
        """A new `Monitor`, and the test whether this epoch is its best."""
        if not isinstance(mode, str) or (mode == "auto" and not isinstance(monitor, str)):
            raise UnsupportedError(
                "it is not known whether this value should rise", help="write `mode` out"
            )
        rises = mode == "max" or (
            mode == "auto" and any(word in monitor for word in _LARGER_IS_BETTER)
        )
        made = self.new(
            name, metrics.Monitor(maximize=unless(rises, False), margin=unless(margin, 0))
        )
        return made, to_node(made.improves(self.logs[monitor]))

    def early_stopping(
        self, monitor: Any = "val_loss", min_delta: Any = 0, patience: Any = 0, mode: Any = "auto",
        restore_best_weights: Any = False,
    ) -> None:  # fmt: skip
        watch, improves = self.monitor("stopping", monitor, mode, min_delta)
        stop = ast.If(to_node(watch.waited >= patience), [ast.Break()], [])
        if not restore_best_weights:
            test = ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), improves), stop.test])
            self.hooks.stops.append(ast.If(test, stop.body, []))
            return
        best = self.new("best_weights", ops.get_weights(self.model))
        self.hooks.stops.append(
            ast.If(improves, [assign(best, ops.get_weights(self.model))], [stop])
        )
        self.hooks.after.insert(0, evaluate(ops.set_weights(self.model, best)))

    def checkpoint(
        self, filepath: Any, monitor: Any = "val_loss", save_best_only: Any = False,
        save_weights_only: Any = False, mode: Any = "auto",
    ) -> None:  # fmt: skip
        seen = [filepath] if isinstance(filepath, str) else info(to_node(filepath)).observed
        if any("{" in str(path) for path in seen):
            filepath = to_node(builtin("str")(filepath).format(epoch=self.epoch + 1))
            filepath.keywords.append(ast.keyword(None, to_node(self.logs)))
        save: ast.stmt = evaluate(ops.save_weights(self.model, filepath))
        if save_best_only:
            save = ast.If(self.monitor("saving", monitor, mode, 0)[1], [save], [])
        self.hooks.last.append(save)

    def plateau(
        self, monitor: Any = "val_loss", factor: Any = 0.1, patience: Any = 10, mode: Any = "auto",
        min_delta: Any = 1e-4, min_lr: Any = 0,
    ) -> None:  # fmt: skip
        watch, improves = self.monitor("plateau", monitor, mode, min_delta)
        lower = ops.get_rate(self.compiled.optimizer, group=0) * factor
        lower = lower if unless(min_lr, 0) is not min_lr else builtin("max")(lower, min_lr)
        test = ast.BoolOp(
            ast.And(), [ast.UnaryOp(ast.Not(), improves), to_node(watch.waited >= patience)]
        )
        change = evaluate(ops.set_rate(self.compiled.optimizer, lower))
        self.hooks.last.append(ast.If(test, [change, assign(watch.waited, 0)], []))

    def scheduler(self, schedule: Code) -> None:
        seen = info(to_node(schedule)).observed
        takes_rate = not seen or len(inspect.signature(seen[-1]).parameters) > 1
        rate = [ops.get_rate(self.compiled.optimizer, group=0)] * takes_rate
        self.hooks.first.append(
            evaluate(ops.set_rate(self.compiled.optimizer, schedule(self.epoch, *rate)))
        )


_RULES: dict[Any, Any] = {
    callbacks.EarlyStopping: _Reader.early_stopping,
    callbacks.ModelCheckpoint: _Reader.checkpoint,
    callbacks.ReduceLROnPlateau: _Reader.plateau,
    callbacks.LearningRateScheduler: _Reader.scheduler,
}
