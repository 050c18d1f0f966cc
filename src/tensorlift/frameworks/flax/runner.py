"""Runs live Flax NNX models, and reads and writes their weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from tensorlift import trees
from tensorlift.frameworks.checkpoints import require_same_tensors
from tensorlift.frameworks.flax import checkpoints
from tensorlift.frameworks.jax.modes import MODE_ATTRIBUTES, call_arguments
from tensorlift.frameworks.jax.runner_compiling import compiled, is_watched, to_tensor
from tensorlift.frameworks.running import arguments_from, replaced
from tensorlift.frameworks.spilling import placed, store_for

WEIGHTS_FILE = "model.safetensors"

_seeds = itertools.count()
# A module that has been copied has its attributes in alphabetical order, in which these are early.
_LATE = ("backward_rnn", "decoder", "bias", "mean", "var", "variance", "count")


def is_model(value: Any) -> bool:
    return isinstance(value, nnx.Module)


def is_built(model: Any) -> bool:
    return True


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    if not training and not is_watched():
        try:
            return trees.map_leaves(np.asarray, call_compiled(model, inputs))
        except Exception:  # It needs real values, or has a fault that shows again below.
            pass
    return trees.map_leaves(np.asarray, apply(model, [*map(to_tensor, inputs)], training=training))


def call_compiled(model: Any, inputs: Sequence[np.ndarray]) -> Any:
    """Inference as one program. It raises for a model that cannot run so."""
    structure, parameters, others, arguments = _parts(model, inputs)
    output, state = _infer_compiled(structure, parameters, others, arguments)
    nnx.update(model, jax.tree.unflatten(jax.tree.structure(others), state))
    return output


def try_out(model: Any, inputs: Sequence[np.ndarray]) -> None:
    """Raises what `call` would. Where tracing shows that, nothing is compiled or computed."""
    try:
        jax.eval_shape(lambda *parts: _infer(*parts)[1], *_parts(model, inputs))
    except Exception:
        call(model, inputs)


def _parts(model: Any, inputs: Sequence[np.ndarray]) -> tuple[Any, Any, Any, Sequence[Any]]:
    with mode(model, training=False):
        structure, parameters, others = nnx.split(model, nnx.Param, ...)
    return structure, parameters, others, [*arguments_from([*map(to_tensor, inputs)])]


class ChangesItself(Exception):
    """A call sets attributes of the model, which a compiled one would do only once."""


def _infer(structure: Any, parameters: Any, others: Any, arguments: Sequence[Any]) -> Any:
    model = nnx.merge(structure, parameters, others, copy=True)
    output = run(model, arguments, training=False)
    after, _, state = nnx.split(model, nnx.Param, ...)
    if after != structure:
        raise ChangesItself("a call sets attributes of the model")
    return output, jax.tree.leaves(state)


_infer_compiled = compiled(_infer)


def as_received(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    narrow = jax.dtypes.canonicalize_dtype
    return [x.astype(narrow(x.dtype)) if x.dtype.kind in "fc" else x for x in inputs]


def apply(model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    with mode(model, training=training):
        return run(model, arguments_from(tensors), training=training)


def run(model: Any, inputs: Sequence[Any], *, training: bool) -> Any:
    """One call, which is also given the flag and the randomness that it asks for."""

    def randomness(name: str) -> Any:
        return nnx.Rngs(next(_seeds)) if name == "rngs" else jax.random.key(next(_seeds))

    args, keywords = call_arguments(model.__call__, inputs, training, randomness)
    return model(*args, **keywords)


@contextmanager
def mode(model: Any, *, training: bool) -> Iterator[None]:
    """Does what `train` or `eval` does, then gives each module its own flags back."""
    with ExitStack() as stack:
        for layer in layers(model).values():
            for flag in MODE_ATTRIBUTES:
                if flag in vars(layer) or isinstance(getattr(type(layer), flag, None), bool):
                    stack.enter_context(replaced(layer, flag, not training))
        yield


def weights(model: Any) -> dict[str, Any]:
    return {name: variable for name, (_, _, variable) in owned_weights(model).items()}


def owned_weights(model: Any) -> dict[str, tuple[Any, str, Any]]:
    """By its path in the model's state: each weight's layer, its attribute there, and itself."""
    names: dict[int, str] = {}
    for path, node in nnx.iter_graph(model):
        if isinstance(node, nnx.Variable) and not isinstance(node, checkpoints.NOT_STORED):
            names.setdefault(id(node), ".".join(map(str, path)))
    owned: dict[str, tuple[Any, str, Any]] = {}
    for layer in layers(model).values():
        for attribute, variable in _members(layer, nnx.Variable):
            if id(variable) in names and hasattr(variable.get_value(), "shape"):
                owned.setdefault(names[id(variable)], (layer, attribute, variable))
    return owned


def read(weight: Any) -> np.ndarray:
    return np.asarray(weight.get_value())


def write(weight: Any, value: np.ndarray) -> None:
    if tuple(weight.shape) != np.shape(value):
        raise ValueError(f"cannot write {np.shape(value)} into {tuple(weight.shape)}")
    if store_for(weight):
        weight.set_value(mapped(placed(value, weight.dtype)))
    else:
        weight.set_value(to_tensor(value, weight.dtype))


def mapped(array: np.ndarray) -> Any:
    """`array` without a copy, which JAX does not need on the CPU."""
    return jax.device_put(array, jax.devices("cpu")[0], may_alias=True)


def load(model: Any, weights: Any) -> None:
    held = {name: entry[2] for name, entry in owned_weights(model).items()}
    if is_model(weights):
        found = {name: read(entry[2]) for name, entry in owned_weights(weights).items()}
        what = "the model given as `weights`"
    else:
        found, what = checkpoints.tensors_in(weights, held)
    require_same_tensors(_shapes(held), _shapes(found), what)
    for name, weight in held.items():
        write(weight, found[name])


def save(model: Any, path: Path) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(read(weight), order="C") for name, weight in weights(model).items()}
    safetensors.numpy.save_file(arrays, str(path))


def layers(model: Any) -> dict[str, Any]:
    found: dict[int, tuple[str, Any]] = {}

    def visit(path: str, layer: Any) -> None:
        if id(layer) not in found:
            found[id(layer)] = (path, layer)
            for name, child in _members(layer, nnx.Module):
                visit(f"{path}.{name}".lstrip("."), child)

    visit("", model)
    return dict(found.values())


def given_name(layer: Any) -> str | None:
    return None


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    return []


def _members(layer: Any, kind: type) -> list[tuple[str, Any]]:
    """What a module holds of a kind, by itself or in plain containers."""

    def search(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, kind):
            yield name, value
        elif isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from search(f"{name}.{key}", item)

    names = sorted(vars(layer), key=lambda name: _LATE.index(name) if name in _LATE else -1)
    return [found for name in names for found in search(name, vars(layer)[name])]


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in state.items()}
