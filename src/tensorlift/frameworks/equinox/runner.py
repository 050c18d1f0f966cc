"""Runs live Equinox models, and reads and writes their weights.

A model that takes one example is run under `vmap` when it is given a batch.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tensorlift import trees
from tensorlift.frameworks.checkpoints import require_same_tensors
from tensorlift.frameworks.equinox import checkpoints, leaves
from tensorlift.frameworks.equinox.leaves import layers, weights
from tensorlift.frameworks.jax.modes import call_arguments
from tensorlift.frameworks.jax.runner_compiling import compiled_where_possible, to_tensor
from tensorlift.frameworks.running import arguments_from, replaced
from tensorlift.lifting.recording import unrecorded

__all__ = ["layers", "weights"]

WEIGHTS_FILE = "model.eqx"

_seeds = itertools.count()
_mapped: dict[int, dict[tuple[int, ...], bool]] = {}
"""By the `id` of a model and the ranks of its inputs: whether those are a batch to map over."""


def is_model(value: Any) -> bool:
    return leaves.is_module(value)


def is_built(model: Any) -> bool:
    return True


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    output = apply(model, [*map(to_tensor, inputs)], training=training)
    return trees.map_leaves(np.asarray, output)


def as_received(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    narrow = jax.dtypes.canonicalize_dtype
    return [x.astype(narrow(x.dtype)) if x.dtype.kind in "fc" else x for x in inputs]


def apply(model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    if training and checkpoints.has_state(model):
        raise NotImplementedError("Equinox's batch norm averages its statistics in its own way")
    mapped, key = is_mapped(model, tensors), jax.random.key(next(_seeds))
    with mode(model, training=training):
        return _run(Whole(model, mapped, training), [*arguments_from(tensors)], key)


@jax.tree_util.register_pytree_node_class
class Whole:
    """A model and the way to call it, as an argument of a compiled function."""

    def __init__(self, model: Any, mapped: bool, training: bool) -> None:
        self.model, self.mapped, self.training = model, mapped, training

    def tree_flatten(self) -> tuple[list[Any], Any]:
        found, structure = jax.tree.flatten(self.model)
        rest = tuple(None if isinstance(leaf, jax.Array) else leaf for leaf in found)
        arrays = [leaf for leaf in found if isinstance(leaf, jax.Array)]
        return arrays, (structure, rest, self.mapped, self.training)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Sequence[Any]) -> Whole:
        (structure, rest, *way), supply = static, iter(arrays)
        found = [next(supply) if leaf is None else leaf for leaf in rest]
        return cls(jax.tree.unflatten(structure, found), *way)

    def __call__(self, arguments: Sequence[Any], key: Any) -> Any:
        stateful = checkpoints.has_state(self.model)

        def one(arguments: Sequence[Any], key: Any) -> Any:
            state = [eqx.nn.State(self.model)] if stateful else []
            given = [*arguments, *state]
            args, keywords = call_arguments(
                self.model.__call__, given, self.training, lambda _: key
            )
            output = self.model(*args, **keywords)
            return _without_state(output) if stateful else output

        if not self.mapped:
            return one(arguments, key)
        norms = (x for x in layers(self.model).values() if isinstance(x, eqx.nn.BatchNorm))
        name = next((norm.axis_name for norm in norms), None)
        keys = jax.random.split(key, len(jax.tree.leaves(arguments)[0]))
        return jax.vmap(one, axis_name=name)(arguments, keys)


@compiled_where_possible
def _run(whole: Whole, arguments: Sequence[Any], key: Any) -> Any:
    return whole(arguments, key)


def _without_state(output: Any) -> Any:
    if type(output) is not tuple:
        return output
    rest = tuple(item for item in output if not isinstance(item, eqx.nn.State))
    return rest[0] if len(rest) == 1 < len(output) else rest


def is_mapped(model: Any, inputs: Sequence[Any]) -> bool:
    """Whether the model cannot take the inputs as they are, and can take each of their rows."""
    if id(model) not in _mapped:
        _mapped[id(model)] = {}
        weakref.finalize(model, _mapped.pop, id(model))
    decided, ranks = _mapped[id(model)], tuple(len(x.shape) for x in inputs)
    if ranks not in decided:
        shapes = [
            jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in inputs
        ]

        def failure(mapped: bool) -> Exception | None:
            try:
                with unrecorded(), mode(model, training=False), _taking_vectors():
                    whole = Whole(model, mapped, False)
                    jax.eval_shape(
                        lambda *x: [whole(arguments_from(x), jax.random.key(0))][:0], *shapes
                    )
            except Exception as error:
                return error
            return None

        direct = failure(mapped=False)
        needs_values = isinstance(direct, jax.errors.JAXTypeError)
        decided[ranks] = bool(direct) and not needs_values and not failure(mapped=True)
    return decided[ranks]


@contextmanager
def _taking_vectors() -> Iterator[None]:
    """A square batch fits a matrix product by chance, and must not pass for one example."""

    def strict(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(layer: Any, x: Any, *args: Any, **keywords: Any) -> Any:
            if np.ndim(x) > 1:
                raise ValueError("this layer takes one vector")
            return original(layer, x, *args, **keywords)

        return call

    with ExitStack() as stack:
        for kind in (eqx.nn.Linear, eqx.nn.GRUCell, eqx.nn.LSTMCell):
            stack.enter_context(replaced(kind, "__call__", strict(kind.__call__)))
        yield


@contextmanager
def mode(model: Any, *, training: bool) -> Iterator[None]:
    """Does in place what `inference_mode` does, then gives each module its own flag back."""
    with ExitStack() as stack:
        for layer in layers(model).values():
            if "inference" in vars(layer):
                stack.enter_context(replaced(layer, "inference", not training))
        yield


def read(weight: leaves.Weight) -> np.ndarray:
    return np.asarray(weight.value)


def write(weight: leaves.Weight, value: np.ndarray) -> None:
    if weight.shape != np.shape(value):
        raise ValueError(f"cannot write {np.shape(value)} into {weight.shape}")
    weight.value = to_tensor(value, weight.value.dtype)


def load(model: Any, weights: Any) -> None:
    (found, what), held = checkpoints.read(model, weights), leaves.weights(model)
    wanted, given = ({name: x.shape for name, x in side.items()} for side in (held, found))
    require_same_tensors(wanted, given, what)
    for name, weight in held.items():
        write(weight, found[name])


def save(model: Any, path: Path) -> None:
    eqx.tree_serialise_leaves(path, model)


def given_name(layer: Any) -> str | None:
    return None


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    return []
