"""Finds the weights for an Equinox model in a live one, or in a `tree_serialise_leaves` file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tensorlift.errors import SourceError, some
from tensorlift.frameworks.checkpoints import checkpoint_path
from tensorlift.frameworks.equinox import leaves

_AS_TRAINED = "pass the constructor arguments that it was trained with, as `--init name=value`"


def read(model: Any, weights: Any) -> tuple[dict[str, np.ndarray], str]:
    """The arrays by name, and what to call their source in a message."""
    what = "the model given as `weights`"
    if not leaves.is_module(weights) and not _is_pair(weights):
        if isinstance(weights, str | os.PathLike) and not Path(weights).suffix:
            weights = weights if Path(weights).is_file() else f"{os.fspath(weights)}.eqx"
        path = checkpoint_path(weights, "Equinox")
        what, weights = f"the checkpoint {path}", _deserialised(model, path)
    trained, state = weights if _is_pair(weights) else (weights, None)
    _require_same_numbers(model, trained, what)
    found = {name: np.asarray(weight.value) for name, weight in leaves.weights(trained).items()}
    for name, layer in leaves.layers(trained).items():
        if isinstance(layer, eqx.nn.BatchNorm):
            found |= {f"{name}.{part}".lstrip("."): x for part, x in _statistics(layer, state)}
    return found, what


def has_state(model: Any) -> bool:
    return any(isinstance(layer, eqx.nn.StateIndex) for layer in leaves.layers(model).values())


def _is_pair(weights: Any) -> bool:
    listed = isinstance(weights, tuple | list) and len(weights) == 2
    return listed and leaves.is_module(weights[0]) and isinstance(weights[1], eqx.nn.State)


def _deserialised(model: Any, path: Path) -> Any:
    like = (eqx.nn.delete_init_state(model), eqx.nn.State(model)) if has_state(model) else model
    with path.open("rb") as file:
        if file.peek(1)[:1] == b"{":  # The line of hyperparameters that Equinox's manual advises.
            file.readline()
        try:
            found = eqx.tree_deserialise_leaves(file, like)
        except Exception as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise SourceError(
                f"the checkpoint {path} does not fit the model: {cause}",
                help=f"{_AS_TRAINED}; save a model with batch norms as `(model, state)`",
            ) from error
        if file.read(1):
            raise SourceError(f"the checkpoint {path} holds more than the model", help=_AS_TRAINED)
    return found


def _require_same_numbers(model: Any, trained: Any, what: str) -> None:
    """Numbers are leaves too in Equinox, but the translation takes them from the constructor."""
    ours, theirs = (
        {leaves.path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(side)}
        for side in (model, trained)
    )
    changed = [
        f"`{name}` is {theirs[name]!r} and not {leaf!r}"
        for name, leaf in ours.items()
        if isinstance(leaf, int | float | np.ndarray)
        and name.rpartition(".")[2] != "inference"
        and not np.array_equal(theirs.get(name, leaf), leaf)
    ]
    if changed:
        raise SourceError(f"{what} does not fit the model: {some(changed)}", help=_AS_TRAINED)


def _statistics(norm: Any, state: Any) -> list[tuple[str, np.ndarray]]:
    """The mean and the variance by which a batch norm divides in inference."""
    attribute = f"{norm.mode}_state_index"

    def value(index: Any) -> Any:
        if state is not None:
            return state.get(index)
        if leaves.is_module(index.init):
            raise SourceError(
                "the model given as `weights` keeps its running statistics in a `State`",
                help="pass `weights=(model, state)`",
            )
        return index.init

    steps = int(value(norm.batch_counter)) if norm.mode == "batch" else 0
    share = 1 - norm.momentum**steps if steps else 1  # The average has started from zero.
    parts = enumerate(value(getattr(norm, attribute)))
    return [(f"{attribute}.init.{at}", np.asarray(part / share)) for at, part in parts]
