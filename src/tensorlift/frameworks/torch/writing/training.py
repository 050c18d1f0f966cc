"""What a layer's `tuning` says about training: initial values, penalties, and frozen weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tensorlift.frameworks.torch.writing import layers  # noqa: F401
from tensorlift.frameworks.torch.writing.names import torch, writes, writes_layer
from tensorlift.pivot import ops
from tensorlift.pivot.code import Helpers
from tensorlift.printing.models import tune_layers

helpers = Helpers(Path(__file__).with_name("training_helpers.py"))


def _tuned(definition: Any, rule: Any, *, tuning: Any = (), **attributes: Any) -> Any:
    made = rule(**attributes)
    if not tuning or made is NotImplemented:
        return made
    # Padding comes before a layer, and the cropping of a transposed one after it.
    position = 0 if definition is ops.conv_transpose else -1
    items = made if isinstance(made, list) else [made]
    for topic, wrap in (("initializer", helpers.initialized), ("penalty", helpers.regularized)):
        if given := {weight: value for kind, weight, value in tuning if kind == topic}:
            items[position] = wrap(items[position], **given)
    for kind, _, value in tuning:
        if kind == "trainable":
            items[position] = items[position].requires_grad_(value)
    return items


tune_layers(writes_layer, _tuned)


@writes(ops.initial_weight)
def _initial(*, shape: Any, initializer: Any) -> Any:
    match initializer:
        case ("random_normal", mean, deviation):
            return torch.normal(mean, deviation, shape)
    return helpers.initial(shape, initializer)
