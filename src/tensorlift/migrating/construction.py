"""Finds the framework behind a model's class or builder function, and calls it."""

from __future__ import annotations

import functools
import importlib
import inspect
import types
from collections.abc import Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.lifting.sources import Sources
from tensorlift.pivot.info import info

# JAX itself is absent: it serves three of them. Flax's own top level serves two.
_FRAMEWORK_OF_MODULE = {
    "flax.nnx": "flax",
    "flax.linen": "linen",
    "equinox": "equinox",
    "keras": "keras",
    "tensorflow": "keras",
    "torch": "torch",
    "tensorlift.frameworks.sketch": "sketch",
}
_KEYS = ("key", "rng", "rng_key", "prng_key")
SEED_PARAMETERS = {"flax": ("rngs", *_KEYS), "equinox": _KEYS}
"""The parameters by which a framework's constructors take their randomness."""


def source_framework(sources: Sources) -> str:
    """That of the model class nearest to the entry, or else of the nearest part of a framework."""
    values = sources.libraries()
    classes = (base for value in values if isinstance(value, type) for base in value.__mro__)
    candidates = (*classes, *values)
    if found := next(filter(None, map(_framework_of, candidates)), None):
        return found
    raise UnsupportedError(
        f"`{sources.entry.name}` uses neither PyTorch nor Keras, Flax or Equinox",
        origin=info(sources.entry).origin,
        help="name a model of one of these; for a JAX function, use `decompile`",
    )


def _framework_of(value: Any) -> str | None:
    is_module = isinstance(value, types.ModuleType)
    home = value.__name__ if is_module else getattr(value, "__module__", None)
    found = (name for top, name in _FRAMEWORK_OF_MODULE.items() if f"{home}.".startswith(f"{top}."))
    return next(found, None)


def without_partial(entry: Any, init: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`partial(ResNet, depth=18)` as the class, with `depth` among its arguments."""
    while isinstance(entry, functools.partial):
        given = dict(zip(inspect.signature(entry.func).parameters, entry.args))
        entry, init = entry.func, {**given, **entry.keywords, **init}
    return entry, dict(init)


def with_randomness(entry: Any, init: Mapping[str, Any]) -> dict[str, Any]:
    """`init` with the `rngs` or `key` that `entry` takes. An integer in its place is the seed."""
    try:
        listed = inspect.signature(entry.__init__ if inspect.isclass(entry) else entry).parameters
        takes_any = any(name in listed for names in SEED_PARAMETERS.values() for name in names)
        framework = source_framework(Sources(entry)) if takes_any else ""
    except (TypeError, ValueError, UnsupportedError):  # It has no signature, or no source.
        return dict(init)
    completed = dict(init)
    for name in (name for name in SEED_PARAMETERS.get(framework, ()) if name in listed):
        if isinstance(seed := init.get(name, 0), int):
            streams = name == "rngs" or "Rngs" in str(listed[name].annotation)
            home = "flax" if streams else "jax"
            seeds = importlib.import_module(f"tensorlift.frameworks.{home}.seeds")
            completed[name] = seeds.seeded(seed)
    return completed


def build(entry: Any, init: Mapping[str, Any]) -> Any:
    """A new model."""
    return entry(**with_randomness(entry, init))
