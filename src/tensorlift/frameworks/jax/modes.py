"""The arguments that tell a JAX model's call whether it trains, and that give it randomness."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

FLAGS = {
    **dict.fromkeys(("train", "training", "is_training", "is_train", "enable_dropout"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference", "is_eval"), False),
}
"""Whether each is true in training."""
MODE_ATTRIBUTES = ("deterministic", "use_running_average")
"""What `train()` and `eval()` set on each NNX module that has it."""


def is_randomness(name: str) -> bool:
    return name.rpartition("_")[2] in ("rng", "rngs", "prng", "key")


def call_arguments(
    method: Callable[..., Any],
    inputs: Sequence[Any],
    training: bool,
    randomness: Callable[[str], Any],
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a bound `method`: its flags, its keys, and elsewhere the inputs."""
    listed = [*inspect.signature(method).parameters.values()]
    if any(entry.kind is entry.VAR_POSITIONAL for entry in listed):
        flags = (entry.name for entry in listed if entry.kind is entry.KEYWORD_ONLY)
        return [*inputs], {name: FLAGS[name] == training for name in flags if name in FLAGS}
    listed = [entry for entry in listed if entry.kind is not entry.VAR_KEYWORD]
    keywords = {
        entry.name: FLAGS[entry.name] == training for entry in listed if entry.name in FLAGS
    }
    others = [entry for entry in listed if entry.name not in FLAGS]
    # Attention has a `key` too, which is one of its inputs.
    if "key" in [entry.name for entry in others[: len(inputs)]]:
        keys = [entry for entry in others if is_randomness(entry.name) and entry.name != "key"]
    else:
        keys = [entry for entry in others if is_randomness(entry.name)]
    for entry in keys:
        if training or entry.default is entry.empty:
            keywords[entry.name] = randomness(entry.name)
    places = [entry for entry in others if entry not in keys]
    # By position as far as no flag stands between, so that too many inputs raise as they should.
    named = dict(zip((entry.name for entry in places), inputs))
    leading = 0
    while leading < min(len(inputs), len(places)) and places[leading] is listed[leading]:
        if places[leading].kind is inspect.Parameter.KEYWORD_ONLY:
            break
        del named[places[leading].name]
        leading += 1
    return [*inputs[:leading], *inputs[len(places) :]], named | keywords
