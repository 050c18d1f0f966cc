"""What the readers and writers of optimizers share."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import examples
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.notes import note
from tensorlift.scripting.script import Script
from tensorlift.scripting.updates import all_ops

SCHEDULES = (ops.exponential_rate, ops.cosine_rate, ops.polynomial_rate, ops.stepped_rate)
# Up to here, it matters to no gradient that float32 can tell from noise whether it is under a root.
_NEGLIGIBLE = 1e-10


def optimizer(
    kind: str, rate: Any, *layers: Any, decay: Any = 0, decoupled: Any = False, **settings: Any
) -> Code:
    decay = 0 if decay is None else decay
    given = [*settings.items()]
    return ops.optimizer(
        *layers, kind=kind, rate=rate, decay=decay, decoupled=decoupled, settings=given
    )


def is_schedule(rate: Any) -> bool:
    node = to_node(rate)
    return (
        is_op(node, *SCHEDULES)
        or isinstance(node, ast.Lambda)
        or any(map(callable, examples(rate)))
    )


def rates_are_set(script: Script) -> bool:
    """Whether the script reads or changes a learning rate between its steps."""
    return bool(all_ops(script, ops.get_rate, ops.set_rate, ops.rate_handles))


def declare_differences(script: Script, *, inside: bool) -> None:
    """Notes where the target's optimizers, which have this `inside`, compute something else."""
    changes = all_ops(script, ops.set_rate, ops.rate_handles)
    if script.dialect.models.name == "keras" and any(
        entry.habits.picks_rows for entry in script.entries
    ):
        message = "Keras squares an embedding's gradient for each use of a row, and not their sum"
        note("declared", "sparse-gradient", message)
    for made in all_ops(script, ops.optimizer):
        given = attributes_of(made)
        settings, varies = dict(given["settings"]), changes or is_schedule(given["rate"])
        if settings.get("inside") == inside:
            continue
        with script.marking(made, script.scopes()):
            if given["kind"] == "adam":
                message = (
                    "Keras adds Adam's epsilon before the bias correction, and the others after it"
                )
                note("declared", "adam-epsilon", message)
            elif given["kind"] == "sgd" and varies and not same(settings["momentum"], 0):
                message = "Keras's momentum holds the old rate for some steps after a change"
                note("declared", "sgd-momentum", message)


def epsilon_under_root(epsilon: Any) -> Any:
    """Adagrad's epsilon, for a target that adds it before it takes the root."""
    seen = examples(epsilon)
    if not seen or max(seen) > _NEGLIGIBLE:
        raise UnsupportedError(
            "the target's Adagrad has its epsilon under the root", help="leave it at its default"
        )
    return (
        _NEGLIGIBLE**2 if isinstance(epsilon, Code) or not epsilon else float(f"{epsilon**2:.3g}")
    )


def outermost(script: Script) -> list[Op]:
    """What makes each of the script's optimizers."""
    groups = all_ops(script, ops.optimizer_groups)
    parts = [part for group in groups for part in group.operands]
    return [*groups, *(made for made in all_ops(script, ops.optimizer) if made not in parts)]


def parts_of(made: Op) -> list[Op]:
    """The `optimizer` of each group, or the one."""
    return made.operands if is_op(made, ops.optimizer_groups) else [made]  # type: ignore[return-value]
