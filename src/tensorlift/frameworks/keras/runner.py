"""Runs live Keras models, and reads and writes their weights."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tensorlift import trees
from tensorlift.errors import SourceError
from tensorlift.frameworks.checkpoints import checkpoint_path, require_same_tensors
from tensorlift.frameworks.keras import checkpoints, memory
from tensorlift.frameworks.running import arguments_from

WEIGHTS_FILE = "model.weights.h5"

# Keras's own lists of everything that a layer tracks. Their order says nothing about meaning.
_BOOKKEEPING = {
    "_layers",
    "_functional",
    "_operations",
    "_operations_by_depth",
    "_trainable_variables",
    "_non_trainable_variables",
    "_parent",
}


def is_model(value: Any) -> bool:
    return isinstance(value, keras.layers.Layer)


def is_built(model: Any) -> bool:
    return bool(model.built)


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    tensors = [keras.ops.convert_to_tensor(array) for array in inputs]
    return trees.map_leaves(to_numpy, apply(model, tensors, training=training))


def as_received(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    dtypes = [dtype for _, dtype in stated_inputs(model)]
    if len(dtypes) != len(inputs) or isinstance(getattr(model, "input", None), Mapping):
        dtypes = [model.input_dtype] * len(inputs)
    wide = [x.dtype == np.float64 and dtype == "float32" for x, dtype in zip(inputs, dtypes)]
    return [x.astype(np.float32) if narrowed else x for x, narrowed in zip(inputs, wide)]


def apply(model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    """The model's output for backend tensors, packed as the model expects them."""
    args = list(arguments_from(tensors))
    declared = getattr(model, "input", None) if isinstance(model, keras.Function) else None
    if isinstance(declared, Mapping) and not isinstance(args[0], Mapping):
        return model(dict(zip(sorted(declared), args)), training=training)
    if _takes_by_position(model, len(args)) and not isinstance(declared, list | tuple):
        return model(*args, training=training)
    return model(args, training=training)


def weights(model: Any) -> dict[str, Any]:
    return {name: variable for name, (_, variable) in owned_weights(model).items()}


def owned_weights(model: Any) -> dict[str, tuple[Any, Any]]:
    """Each weight by its name, with the innermost layer that holds it."""
    every = layers(model)
    owners: dict[int, tuple[str, Any]] = {}
    for path, layer in every.items():
        inner = {id(weight) for _, child in _children(layer) for weight in child.weights}
        own = [weight for weight in layer.weights if id(weight) not in inner]
        attributes = {id(value): name for name, value in _attributes(layer, keras.Variable)[::-1]}
        for position, weight in enumerate(own):
            # A name that Keras made up has a counter in it, which differs between instances.
            given = f"weights.{position}" if re.match(r"variable(_\d+)?$", weight.name) else None
            name = attributes.get(id(weight)) or given or weight.name
            owners.setdefault(id(weight), (f"{path}.{name}".lstrip("."), layer))
    named: dict[str, tuple[Any, Any]] = {}
    for weight in model.weights:
        name, layer = owners[id(weight)]
        while name in named:
            name += "_"
        named[name] = (layer, weight)
    return named


def read(weight: Any) -> np.ndarray:
    if memory.is_shareable(weight.shape, weight.dtype):
        return memory.view_of(weight)
    return to_numpy(weight)


def write(weight: Any, value: np.ndarray) -> None:
    if memory.is_shareable(weight.shape, weight.dtype) and np.shape(value) == tuple(weight.shape):
        weight.assign(memory.shared_tensor(weight.shape, value))
    else:
        weight.assign(np.asarray(value, dtype=weight.dtype))


def load(model: Any, weights: Any) -> None:
    if is_model(weights):
        if not weights.built and not weights.weights:
            raise SourceError(
                "the model given as `weights` is not built, so it has no weights yet",
                help="call it once on an example input, and load its weights after that",
            )
        mine, theirs = owned_weights(model), owned_weights(weights)
        require_same_tensors(_shapes(mine), _shapes(theirs), "the model given as `weights`")
        for name, (_, weight) in mine.items():
            weight.assign(read(theirs[name][1]))
        refresh(model)
    else:
        checkpoints.load(model, checkpoint_path(weights, "Keras"))


def refresh(model: Any) -> None:
    """Lets layers that compute from a copy of their weights, as `Normalization` does, renew it."""
    for layer in layers(model).values():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def save(model: Any, path: Path) -> None:
    with memory.uncopied():
        keras.saving.save_weights(model, str(path))


def layers(model: Any) -> dict[str, Any]:
    found: dict[int, tuple[str, Any]] = {}

    def visit(path: str, layer: Any) -> None:
        if id(layer) not in found:
            found[id(layer)] = (path, layer)
            for name, child in _children(layer):
                visit(f"{path}.{name}".lstrip("."), child)

    visit("", model)
    return dict(found.values())


def given_name(layer: Any) -> str | None:
    # A name that Keras made up counts layers across models, so it means nothing.
    made_up = re.sub(r"_\d+$|_", "", layer.name) == type(layer).__name__.lower()
    return None if made_up else str(layer.name)


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    declared = getattr(model, "inputs", None) or []
    return [(tuple(tensor.shape), tensor.dtype) for tensor in declared]


def to_numpy(value: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(value))


def _takes_by_position(model: Any, count: int) -> bool:
    """As `call(self, query, value)` does. Most models take several inputs as one list."""
    parameters = inspect.signature(model.call).parameters.values()
    required = [x for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]
    return count == 1 or 1 < sum(x.name != "training" for x in required) <= count


def _children(layer: Any) -> list[tuple[str, Any]]:
    """The layer's own sublayers, by attribute where they have one and else by position."""
    tracked = layer.layers if isinstance(layer, keras.Model) else layer._layers
    by_position = [(f"layers.{index}", child) for index, child in enumerate(tracked)]
    if isinstance(layer, keras.Function):
        return by_position
    wanted = {id(child) for child in tracked}
    first: dict[int, tuple[str, Any]] = {}
    for name, child in [*_attributes(layer, keras.layers.Layer), *by_position]:
        if id(child) in wanted:
            first.setdefault(id(child), (name, child))
    return list(first.values())


def _attributes(layer: Any, kind: type) -> list[tuple[str, Any]]:
    def search(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, kind):
            yield name, value
        elif isinstance(value, Mapping):
            for key, item in value.items():
                yield from search(f"{name}.{key}", item)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                yield from search(f"{name}.{index}", item)

    built_in = type(layer).__module__.startswith("keras.")
    return [
        found
        for name, value in vars(layer).items()
        if name not in _BOOKKEEPING and not name.startswith(("_self_", "_tracked", "_compile"))
        for found in search(name.lstrip("_") if built_in else name, value)
    ]


def _shapes(owned: Mapping[str, tuple[Any, Any]]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, (_, weight) in owned.items()}
