"""The layers and arrays of a live Equinox model, and a way to change an array in place."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax

from tensorlift.errors import UnsupportedError

_held: dict[int, dict[tuple[str, int], Weight]] = {}
"""By the `id` of a module, which cannot be hashed, so that each weight keeps its identity."""


def is_module(value: Any) -> bool:
    """Equinox also wraps methods, partial and compiled functions as modules. Those are none."""
    kind = type(value)
    wrapper = kind.__module__.startswith("equinox.") and not kind.__module__.startswith(
        "equinox.nn"
    )
    return isinstance(value, eqx.Module) and not wrapper


def is_native(layer: Any) -> bool:
    return type(layer).__module__.startswith("equinox.")


class Weight:
    """The place of an array: an attribute of a module, and its position in what that holds."""

    def __init__(self, owner: Any, attribute: str, position: int) -> None:
        self._owner, self.attribute, self._position = weakref.ref(owner), attribute, position

    @property
    def owner(self) -> Any:
        return self._owner()

    @property
    def value(self) -> Any:
        return self._flat()[0][self._position]

    @value.setter
    def value(self, array: Any) -> None:
        leaves, structure = self._flat()
        leaves[self._position] = array
        object.__setattr__(self.owner, self.attribute, jax.tree.unflatten(structure, leaves))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    def _flat(self) -> tuple[list[Any], Any]:
        return jax.tree.flatten(getattr(self.owner, self.attribute), is_leaf=_is_leaf)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, eqx.Module)


def path_name(path: Any) -> str:
    """A path through a pytree as `layers.0.weight`."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _members(layer: Any) -> Iterator[tuple[str, str, int, Any]]:
    """Each leaf or module that a module holds: its name, attribute, position and value."""
    for field in dataclasses.fields(layer):
        if field.metadata.get("static") or not hasattr(layer, field.name):
            continue
        found = jax.tree.leaves_with_path(getattr(layer, field.name), is_leaf=_is_leaf)
        for position, (path, value) in enumerate(found):
            yield f"{field.name}.{path_name(path)}".rstrip("."), field.name, position, value


def layers(model: Any) -> dict[str, Any]:
    found: dict[int, tuple[str, Any]] = {}

    def visit(path: str, layer: Any) -> None:
        if id(layer) not in found:
            found[id(layer)] = path, layer
            for name, _, _, value in _members(layer):
                if is_module(value):
                    visit(f"{path}.{name}".lstrip("."), value)
        elif any(map(eqx.is_inexact_array, jax.tree.leaves(layer))):
            raise UnsupportedError(
                f"`{path}` is also `{found[id(layer)][0]}`, and Equinox trains them as two layers",
                help="make a layer for each place, or hold it once and call it twice",
            )

    visit("", model)
    return dict(found.values())


def own_weights(layer: Any) -> dict[str, Weight]:
    """The arrays of a module that lie in no module below it."""
    if id(layer) not in _held:
        _held[id(layer)] = {}
        weakref.finalize(layer, _held.pop, id(layer))
    return {
        name: _held[id(layer)].setdefault((attribute, at), Weight(layer, attribute, at))
        for name, attribute, at, value in _members(layer)
        if isinstance(value, jax.Array) and not jax.dtypes.issubdtype(value.dtype, _KEY)
    }


_KEY = jax.dtypes.prng_key


def weights(model: Any) -> dict[str, Weight]:
    """Of a batch norm's state only the mean and the variance, and not its count of steps."""
    return {
        f"{path}.{name}".lstrip("."): weight
        for path, layer in layers(model).items()
        for name, weight in own_weights(layer).items()
        if not isinstance(layer, eqx.nn.StateIndex) or eqx.is_inexact_array(weight.value)
    }
