"""Runs live Flax Linen modules, and reads and writes their variables."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import linen, serialization

from tensorlift import trees
from tensorlift.frameworks.checkpoints import require_same_tensors
from tensorlift.frameworks.flax import checkpoints
from tensorlift.frameworks.flax.runner import as_received, given_name, stated_inputs
from tensorlift.frameworks.jax.modes import FLAGS, call_arguments
from tensorlift.frameworks.jax.runner_compiling import compiled, is_watched, to_tensor
from tensorlift.frameworks.linen.scopes import Weight, following, new_key, path_of, record_of
from tensorlift.frameworks.running import arguments_from

__all__ = ["as_received", "given_name", "stated_inputs"]

WEIGHTS_FILE = "model.msgpack"
_NOT_STORED = ("intermediates", "perturbations")


def is_model(value: Any) -> bool:
    return isinstance(value, linen.Module)


def is_built(model: Any) -> bool:
    """A module never holds its variables, so it is as complete as it gets."""
    return True


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    return trees.map_leaves(np.asarray, apply(model, [*map(to_tensor, inputs)], training=training))


def apply(model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    record = record_of(model)
    if record.weights is None:
        _initialize(model, tensors)
    record.calls += 1
    arguments = record.variables(), new_key(record.calls), [*tensors]
    if training:
        output, changed = run(model, *arguments, training=True)
        record.take(changed)
        return output
    if not is_watched() and record.dtype is None:
        program = compiled(lambda *given: run(model, *given, training=False)[0])
        try:
            return record.programs.setdefault("inference", program)(*arguments)
        except Exception:  # It needs real values, or has a fault that shows again below.
            pass
    return run(model, *arguments, training=False)[0]


def run(model: Any, variables: Any, key: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    """The output, and the collections that a training step may have changed."""
    mutable = [name for name in variables if training and name != "params"]
    with following(model):
        module, args, keywords = _in_mode(model, tensors, training, key)
        # Linen takes the stream `params` for each that is missing.
        return module.apply(variables, *args, **keywords, rngs={"params": key}, mutable=mutable)


def _initialize(model: Any, tensors: Sequence[Any]) -> None:
    def start(key: Any, tensors: Sequence[Any]) -> Any:
        with following(model):
            module, args, keywords = _in_mode(model, tensors, False, key)
            variables = linen.unbox(module.init(key, *args, **keywords))
        return {name: tree for name, tree in variables.items() if name not in _NOT_STORED}

    try:
        variables = compiled(start)(new_key(0), [*tensors])
    except Exception:  # It needs real values, or has a fault that shows again here.
        variables = start(new_key(0), tensors)
    record_of(model).take(variables)
    if model.scope is not None:
        load(model, model)


def _in_mode(
    model: Any, tensors: Sequence[Any], training: bool, key: Any
) -> tuple[Any, list[Any], dict[str, Any]]:
    """A copy of the module and the arguments of its call, with the mode wherever they take it."""
    args, keywords = call_arguments(
        model.__call__, arguments_from(tensors), training, lambda _: key
    )
    fields = _flags_of(model, training)
    for name, value in settings(model).items():
        if dataclasses.is_dataclass(value) and not isinstance(value, type | linen.Module):
            fields[name] = dataclasses.replace(value, **_flags_of(value, training))
    # `merge_param` wants a flag either in the field or in the call.
    keywords = {name: value for name, value in keywords.items() if name not in fields}
    return model.clone(**fields), args, keywords


def _flags_of(record: Any, training: bool) -> dict[str, Any]:
    names = [entry.name for entry in dataclasses.fields(record) if entry.name in FLAGS]
    return {name: FLAGS[name] == training for name in names if getattr(record, name) is not None}


def settings(module: Any) -> dict[str, Any]:
    """The arguments that a module was made with."""
    names = [entry.name for entry in dataclasses.fields(module) if entry.init]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def weights(model: Any) -> dict[str, Weight]:
    path, held = path_of(model), record_of(model).weights or {}
    own = (weight for weight in held.values() if weight.path[: len(path)] == path)
    return {".".join(weight.path[len(path) :]): weight for weight in own}


def read(weight: Weight) -> np.ndarray:
    return np.asarray(weight.value)


def write(weight: Weight, value: np.ndarray) -> None:
    if weight.shape != np.shape(value):
        raise ValueError(f"cannot write {np.shape(value)} into {weight.shape}")
    weight.value = to_tensor(value, weight.value.dtype)


def load(model: Any, source: Any) -> None:
    held = weights(model)
    if is_model(source):
        if source.scope is None and not weights(source):
            return  # It has no variables, so the fresh ones are as good as any.
        source = source.variables if source.scope is not None else record_of(source).variables()
    collections = {weight.collection for weight in held.values()}
    found, what = checkpoints.tensors_in(source, held, collections)
    require_same_tensors(_shapes(held), _shapes(found), what)
    for name, weight in held.items():
        write(weight, found[name])


def save(model: Any, path: Path) -> None:
    path.write_bytes(serialization.to_bytes(record_of(model).variables()))


def layers(model: Any) -> dict[str, Any]:
    record, own = record_of(model), path_of(model)
    inside = sorted((path for path in record.layers if path[: len(own)] == own), key=record.rank)
    return {"": model} | {".".join(path[len(own) :]): record.layers[path] for path in inside}


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in state.items()}
