"""Gives a Linen module what the other frameworks' models have: lasting layers and weights.

Linen makes its submodules anew in each call, and keeps the variables apart. Here the first module
that ran at each path stands for all later ones. This is the one place that reaches into Linen's
modules, to see which path each gets.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
from flax import linen, traverse_util

from tensorlift.frameworks.running import replaced

Path = tuple[str, ...]

_RECORD = "_tensorlift_record"
_ORIGINAL = "_tensorlift_original"
_PATH = "_tensorlift_path"
_TURN = "_tensorlift_turn"
_turns = itertools.count()
_latest: ContextVar[tuple[Any, Place] | None] = ContextVar("latest", default=None)


@dataclass(eq=False)
class Weight:
    collection: str
    path: Path
    """That of its module, and then its own name."""
    value: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)


@dataclass(frozen=True, eq=False)
class Place:
    """Where a call of `param` or `variable` has found its value."""

    collection: str
    path: Path


@dataclass(eq=False)
class Record:
    """What belongs to one outermost module."""

    weights: dict[str, Weight] | None = None
    """`None` until the first call."""
    layers: dict[Path, Any] = field(default_factory=dict)
    turns: dict[Path, int] = field(default_factory=dict)
    """For each module and variable, its place in the order in which they were first made."""
    calls: int = 0
    programs: dict[str, Any] = field(default_factory=dict)
    """What has been compiled for it, by purpose."""
    momentum: float | None = None
    """What every batch norm uses in the place of its own."""
    dtype: Any = None
    """What every layer that was given float32 computes in."""

    def variables(self, values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The tree that `apply` takes, with `values` for the weights of those names."""
        flat = {
            (weight.collection, *weight.path): (values or {}).get(name, weight.value)
            for name, weight in (self.weights or {}).items()
        }
        return dict(traverse_util.unflatten_dict(flat))

    def take(self, variables: Mapping[str, Any]) -> None:
        """Adds or updates the weights of a tree that Linen has returned."""
        self.weights = self.weights or {}
        held = {(weight.collection, *weight.path): weight for weight in self.weights.values()}
        flat = traverse_util.flatten_dict(linen.unbox(dict(variables)))
        for key in sorted(flat, key=lambda key: self.rank(key[1:])):
            if key in held:
                held[key].value = flat[key]
            elif hasattr(flat[key], "shape"):
                self.weights[".".join(key[1:])] = Weight(key[0], key[1:], flat[key])

    def rank(self, path: Path) -> list[int]:
        """Sorts as constructors would make things, where Linen puts each `setup` off."""
        return [self.turns.get(path[:end], -1) for end in range(1, len(path) + 1)]


def new_key(seed: int) -> Any:
    """Of the kind that compiles several times faster than JAX's default."""
    return jax.random.key(seed, impl="unsafe_rbg")


def record_of(module: Any) -> Record:
    """That of an outermost module, or of one of its lasting layers."""
    record: Record = vars(module).setdefault(_RECORD, Record())
    return record


def path_of(module: Any) -> Path:
    path: Path = vars(module).get(_PATH, ())
    return path


@contextlib.contextmanager
def following(root: Any) -> Iterator[None]:
    """Notes the modules and variables of a run of `root`."""
    record = record_of(root)
    record.layers[()] = root
    start, copy = linen.Module.__post_init__, linen.Module.clone

    def started(module: Any) -> None:
        vars(module).setdefault(_TURN, next(_turns))
        start(module)

    def copied(module: Any, **options: Any) -> Any:
        twin = copy(module, **options)
        vars(twin)[_ORIGINAL] = vars(module).get(_ORIGINAL, module)
        vars(twin)[_TURN] = vars(module).get(_TURN, vars(twin)[_TURN])
        return twin

    def intercept(call: Any, args: Any, keywords: Any, context: Any) -> Any:
        if context.module.scope is not None:
            _notice(record, context.module)
        return call(*args, **keywords)

    def noting(method: Any) -> Any:
        @functools.wraps(method)
        def note(module: Any, *args: Any, **keywords: Any) -> Any:
            value = method(module, *args, **keywords)
            names = [
                *args[:2],
                *(keywords.get(name) for name in ("col", "name") if name in keywords),
            ]
            where: list[Any] = ["params", *names] if method.__name__ == "param" else names
            place = Place(where[0], (*module.scope.path, where[1]))
            record.turns.setdefault(place.path, next(_turns))
            _latest.set((value, place))
            return value

        return note

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(linen.Module, "__post_init__", started))
        stack.enter_context(replaced(linen.Module, "clone", copied))
        for name in ("param", "variable"):
            stack.enter_context(replaced(linen.Module, name, noting(getattr(linen.Module, name))))
        stack.enter_context(linen.intercept_methods(intercept))
        stack.callback(_latest.set, None)
        yield


def _notice(record: Record, module: Any) -> None:
    path, settings = tuple(module.scope.path), vars(module)
    original = settings.get(_ORIGINAL, module)
    if original is not record.layers[()]:
        vars(original)[_PATH] = path
    if path not in record.layers:
        record.layers[path] = stand_in = object.__new__(type(module))
        vars(stand_in).update(settings, scope=None, **{_RECORD: record, _PATH: path})
        record.turns[path] = settings.get(_TURN, -1)
    if isinstance(module, linen.BatchNorm):
        # The example is the whole batch, so there is no other device to hear from.
        settings["axis_name"] = None
        if record.momentum is not None:
            settings["momentum"] = record.momentum
    if record.dtype is not None and settings.get("dtype") is not None:
        settings["dtype"] = record.dtype


def variable_behind(value: Any) -> Place | None:
    """For the result of a call, if that was one of `param` or `variable`."""
    if isinstance(value, linen.Module):  # A builder function makes it before any run.
        vars(value).setdefault(_TURN, next(_turns))
    latest = _latest.get()
    if latest is None or latest[0] is not value:
        return None
    _latest.set(None)
    return latest[1]


def lasting(model: Any, made: Sequence[Any]) -> list[Any]:
    """The layers and weights for what one place in the code has made, over all runs."""
    record = record_of(model)
    weights = {weight.path: weight for weight in (record.weights or {}).values()}
    found: dict[Path, Any] = {}
    for thing in made:
        path = thing.path if isinstance(thing, Place) else vars(thing).get(_PATH)
        if path is not None:
            found[path] = weights.get(path) if isinstance(thing, Place) else record.layers[path]
    return [found[path] for path in sorted(found, key=record.rank) if found[path] is not None]
