"""PyTorch's losses in a script, where classes have weights and labels may be soft."""

from __future__ import annotations

import ast
import functools
from typing import Any

from torch import nn
from torch.nn import functional

from tensorlift.frameworks.torch.scripts.table import DIALECT, prepares, reads
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node, type_of
from tensorlift.pivot.evidence import fixed
from tensorlift.pivot.ops.training import logarithm, reduced
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.preparing import callee, calls_in
from tensorlift.scripting.script import Script

_CLASS_LOSSES = {
    False: (functional.cross_entropy, nn.CrossEntropyLoss),
    True: (functional.nll_loss, nn.NLLLoss),
}
_IGNORED = -100


def _reduction(given: Any) -> Any:
    return mode("reduction", given, {name: name for name in ("mean", "sum", "none")})


def _class_loss(
    normalized: bool, input: Code, target: Code, weight: Any = None, *, ignore_index: Any = None,
    reduction: Any = "mean", label_smoothing: Any = 0,
) -> Any:  # fmt: skip
    soft = "float" in getattr(type_of(target), "dtype", "")
    require("class weights for soft labels", soft and weight is not None, False)
    axis = -1 if getattr(type_of(input), "rank", 0) == 2 else 1
    return ops.cross_entropy(
        input, target, weight, normalized=normalized, soft=soft, axis=axis,
        smoothing=label_smoothing, ignored=None if soft else ignore_index,
        reduction=_reduction(reduction),
    )  # fmt: skip


for _normalized, _keys in _CLASS_LOSSES.items():
    reads(*_keys)(pure(functools.partial(_class_loss, _normalized)))


@prepares
def _ignore_by_default(script: Script) -> None:
    """PyTorch skips the label -100 unasked. Code that never mentions it gets the plainer loss."""
    resolver, losses = script.resolver(), [x for keys in _CLASS_LOSSES.values() for x in keys]
    if str(_IGNORED) in script.file.text or "transformers" in script.file.text:
        for call in calls_in(script):
            named = {entry.arg for entry in call.keywords}
            if any(callee(call, resolver) is x for x in losses) and "ignore_index" not in named:
                call.keywords.append(ast.keyword("ignore_index", to_node(_IGNORED)))


@prepares
def _modern_reductions(script: Script) -> None:
    for entry in (entry for call in calls_in(script) for entry in call.keywords):
        if entry.arg == "size_average" and isinstance(entry.value, ast.Constant):
            entry.arg, entry.value = (
                "reduction",
                to_node("sum" if entry.value.value is False else "mean"),
            )


@reads(functional.binary_cross_entropy_with_logits, nn.BCEWithLogitsLoss)
@pure
def _of_logits(
    input: Code, target: Code, *, reduction: Any = "mean", pos_weight: Any = None
) -> Any:
    return ops.binary_loss(
        input, target, logits=True, weight=pos_weight, reduction=_reduction(reduction)
    )


@reads(functional.binary_cross_entropy, nn.BCELoss)
@pure
def _of_chances(input: Code, target: Code, *, reduction: Any = "mean") -> Any:
    return ops.binary_loss(
        input, target, logits=False, weight=None, reduction=_reduction(reduction)
    )


@reads(functional.huber_loss, nn.HuberLoss)
@pure
def _huber(input: Code, target: Code, *, reduction: Any = "mean", delta: Any = 1.0) -> Any:
    return ops.huber_loss(input, target, delta=delta, reduction=_reduction(reduction))


@reads(functional.smooth_l1_loss, nn.SmoothL1Loss)
@pure
def _smooth(input: Code, target: Code, *, reduction: Any = "mean", beta: Any = 1.0) -> Any:
    if same(beta, 0):
        return DIALECT.models.calls[functional.l1_loss](input, target, reduction=reduction)
    total = _huber(input, target, reduction=reduction, delta=beta)
    return total if same(beta, 1) else ops.divide(total, beta)


@reads(functional.kl_div, nn.KLDivLoss)
@pure
def _divergence(
    input: Code, target: Code, *, reduction: Any = "mean", log_target: Any = False
) -> Any:
    chances, logs = (ops.exp(target), target) if log_target else (target, logarithm(target))
    terms = ops.multiply(chances, ops.subtract(logs, input))
    if fixed(reduction) == "batchmean":
        return ops.divide(reduced(terms, "sum"), ops.shape_of(input)[0])
    return reduced(terms, _reduction(reduction))


for _function, _kind in ((functional.mse_loss, nn.MSELoss), (functional.l1_loss, nn.L1Loss)):
    reads(_kind)(pure(functools.partial(DIALECT.models.calls[_function])))
