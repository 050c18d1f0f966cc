"""Registers the rule of a layer, and reads the keywords that all layers share."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.keras.reading.dialect import read_options, reads
from tensorlift.lifting.rules import mode, series
from tensorlift.pivot import ops
from tensorlift.pivot.code import same, to_node
from tensorlift.pivot.evidence import known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note
from tensorlift.pivot.ops.layers import TUNABLE

LAST = {"channels_last": True}


Rule = Callable[..., Any]


_TUNED_WEIGHTS = {
    "kernel": "weight", "embeddings": "weight", "gamma": "weight", "bias": "bias", "beta": "bias",
}  # fmt: skip


def layer(*names: str, rank: int | None = None) -> Callable[[Rule], Rule]:
    """Registers a rule that returns a layer or a list, and takes care of the common keywords."""

    def register(rule: Rule) -> Rule:
        own = rule if rank is None else functools.partial(rule, rank)
        signature = inspect.signature(own)

        def read(*args: Any, **keywords: Any) -> Any:
            options = {
                name: keywords.pop(name) for name in [*keywords] if name not in signature.parameters
            }
            shape = options.pop(
                "input_shape", (options.pop("input_dim"),) if "input_dim" in options else None
            )
            made = own(*args, **keywords)
            read_options(_tune(made if isinstance(made, list) else [made], options))
            declared = [] if shape is None else [ops.model_input.layer(shape=shape, dtype=None)]
            result = series(*declared, *(made if isinstance(made, list) else [made]))
            info(to_node(result)).label = (
                options["name"] if isinstance(options.get("name"), str) else None
            )
            return result

        rest = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
        listed = [*signature.parameters.values(), rest]
        vars(read)["__signature__"] = signature.replace(parameters=listed)
        reads(*(f"layers.{name}" for name in names))(read)
        return rule

    return register


def _tune(made: list[Any], options: dict[str, Any]) -> dict[str, Any]:
    """Hands a layer the options that concern its training, and returns the others."""
    nodes = (to_node(item) for item in made)
    match [node for node in nodes if isinstance(node, NewLayer) and node.definition.weights]:
        case [only] if only.definition in TUNABLE:
            rows, others = [], {}
        case _:
            return options
    for name, value in options.items():
        weight, _, topic = name.partition("_")
        if weight in _TUNED_WEIGHTS and topic in ("initializer", "regularizer"):
            kind = "penalty" if topic == "regularizer" else topic
            if kind == "penalty" and was(value, str):
                value = mode(name, value, {"l1": {"l1": 0.01}, "l2": {"l2": 0.01}, "l1_l2": None})
            rows += [] if known(value) is None else [(kind, _TUNED_WEIGHTS[weight], value)]
        elif name == "trainable" and only.definition is not ops.batch_norm:
            rows += [] if same(value, True) else [(name, "weight", value)]
        else:
            others[name] = value
    if any(kind == "penalty" for kind, _, _ in rows):
        note("changed", "regularizers", "add `regularization_loss(model)` to the training loss")
    if rows:
        only.attributes.append(ast.keyword("tuning", to_node(tuple(rows))))
    return others


def in_each_rank(*patterns: str) -> Callable[[Rule], None]:
    """Registers a rule whose first parameter is the rank, for the 1D, 2D and 3D names."""

    def register(rule: Rule) -> None:
        for rank in (1, 2, 3):
            layer(*(pattern.format(rank) for pattern in patterns), rank=rank)(rule)

    return register


def padding_mode(padding: Any) -> Any:
    padding = known(padding)
    return padding.lower() if isinstance(padding, str) else padding
