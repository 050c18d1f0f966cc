"""What a framework's `graph` package hands over, and how that becomes running code."""

from __future__ import annotations

import hashlib
import linecache
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Counterpart:
    """The weight of the original that one weight of a transcript stands for."""

    name: str
    transposed: bool = False
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Any other way from the original's value to the transcript's. It is linear."""


@dataclass
class Transcript:
    """A live model as source code in its own framework."""

    entry: str
    """The class or function that builds the model, without arguments."""
    text: str
    counterparts: Callable[[Any], dict[str, Counterpart]]
    """For a built instance of `text`, by the runner's name of each weight."""
    borrowed: dict[str, Any] = field(default_factory=dict)
    """The user's own classes and functions that `text` names. They are lifted from their source."""
    frozen: list[str] = field(default_factory=list)
    """What holds for the transcript and need not hold for the original."""
    other_shapes: list[list[tuple[int, ...]]] = field(default_factory=list)
    """Shapes of the inputs at which the original might take another way than the recorded one."""

    def load(self) -> Any:
        """Runs the text as a module whose lines can be looked up, and returns the entry."""
        digest = hashlib.sha256(self.text.encode()).hexdigest()[:8]
        path = f"<graph {digest} of {self.entry}>"
        # Without a time of change, the entry survives `linecache.checkcache`.
        linecache.cache[path] = (len(self.text), None, self.text.splitlines(keepends=True), path)
        module = types.ModuleType(f"_tensorlift_graph_{digest}")
        vars(module).update(self.borrowed, __file__=path)
        sys.modules[module.__name__] = module
        exec(compile(self.text, path, "exec", dont_inherit=True), vars(module))
        return getattr(module, self.entry)


class GraphReader(Protocol):
    """The members of `frameworks.<name>.graph`."""

    def private_copy(self, model: Any) -> Any:
        """A model that computes the same and shares no weight with `model`."""

    def constructor_arguments(
        self, model: Any, inputs: Sequence[np.ndarray]
    ) -> dict[str, Any] | None:
        """What builds an equal model from the class of `model`, if that is certain."""

    def makes_models(self, value: Any) -> bool:
        """Whether a part of the framework builds or loads whole models, which have no source."""

    def stated_inputs(self, model: Any) -> list[tuple[tuple[int | None, ...], str]]:
        """The shape and dtype of each input, if the model tells them."""

    def transcriptions(
        self, model: Any, inputs: Sequence[np.ndarray]
    ) -> list[Callable[[], Transcript]]:
        """The ways to write `model` out, the most general first. It is left as it was."""


def is_installed(value: Any) -> bool:
    """Whether a class or function belongs to an installed package, and not to the user."""
    path = getattr(sys.modules.get(getattr(value, "__module__", "")), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path


def agree(expected: np.ndarray, found: np.ndarray) -> bool:
    """A coarse comparison, which tells whether a graph was read rightly."""
    if expected.shape != found.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(found, expected, rtol=0, atol=1e-4 * scale, equal_nan=True)
