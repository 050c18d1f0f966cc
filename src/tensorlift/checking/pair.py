"""Two live models, and how the inputs, outputs and weights of one become those of the other."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking.comparing import NOISE_RUNS, SEED, Outcome, compare, is_inexact, jitter
from tensorlift.checking.coverage import Coverage
from tensorlift.checking.report import FirstDifference, Place
from tensorlift.drafts import WeightLink
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.installed import (
    GRAPH_FRAMEWORKS,
    graph_runner,
    model_probes,
    model_runner,
)
from tensorlift.frameworks.running import WeightInfo
from tensorlift.pivot.info import Origin
from tensorlift.pivot.notes import Note

Arrays = Sequence[np.ndarray]
Order = tuple[int, ...] | None

# Disturbing any number upstream of a huge tensor changes its rounding just as well.
_MOST_JITTERED = 4_000_000


class Side:
    """One model with its framework's runner."""

    def __init__(self, framework: str, model: Any, files: Sequence[str] = ()):
        self.framework = framework
        self.model = model
        self.runner = model_runner(framework)
        self.probes = model_probes(framework)
        self.coverage = Coverage(files)
        self.sites: dict[str, Origin] = {}
        """By a layer's path, the line that makes it."""
        self.pinned = False
        """Whether the model draws random numbers in inference, which are then held still."""

    @property
    def is_graph(self) -> bool:
        return self.framework in GRAPH_FRAMEWORKS

    @cached_property
    def noise_floor(self) -> float:
        return graph_runner(self.framework).noise_floor(self.model) if self.is_graph else 0.0

    @cached_property
    def weights(self) -> dict[str, Any]:
        return self.runner.weights(self.model)

    @cached_property
    def info(self) -> dict[str, WeightInfo]:
        return self.probes.describe(self.model)

    @cached_property
    def paths(self) -> dict[int, str]:
        return {id(layer): path for path, layer in self.runner.layers(self.model).items()}

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.weights[name].shape)

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def read(self, name: str) -> np.ndarray:
        return self.runner.read(self.weights[name])

    def write(self, name: str, value: np.ndarray) -> None:
        self.runner.write(self.weights[name], value)

    def place(self, layer: Any, fallback: Origin | None = None) -> Place:
        path = self.paths.get(id(layer), "")
        by_position = path.rpartition(".")[2].isdigit()
        label = (self.runner.given_name(layer) if by_position else None) or path
        return Place(label, type(layer).__name__, self.sites.get(path) or fallback)

    def steady(self) -> contextlib.AbstractContextManager[None]:
        """Makes inference repeatable."""
        return self.probes.pinned([], mark=True) if self.pinned else contextlib.nullcontext()

    def call(self, inputs: Arrays, *, training: bool = False) -> Any:
        steady = contextlib.nullcontext() if training else self.steady()
        with self.coverage.recording(), steady:
            output = self.runner.call(self.model, inputs, training=training)
        for path, leaf in trees.named_leaves(output):
            if leaf.dtype == object:
                raise UnsupportedError(
                    f"the output{path} is a {type(leaf.flat[0]).__name__}, and cannot be compared",
                    help="return tensors, by themselves or in tuples, lists, dicts or dataclasses",
                )
        return output

    @contextlib.contextmanager
    def restoring(self, names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """Gives the named weights back their present values afterwards."""
        before = {name: np.array(self.read(name)) for name in names}
        try:
            yield before
        finally:
            self.forget_weights()
            for name, value in before.items():
                self.write(name, value)

    def forget_weights(self) -> None:
        """After a training step, in which a PyTorch model may have rebound a buffer."""
        if self.framework == "torch":
            vars(self).pop("weights", None)


@dataclass
class ModelPair:
    source: Side
    target: Side
    links: list[WeightLink]
    input_orders: Sequence[Order] = ()
    output_orders: Sequence[Order] = ()
    notes: list[Note] = field(default_factory=list)
    by_hand: bool = False
    unequal: list[WeightLink] = field(default_factory=list)
    """Layers of a hand port that fit the source's, but hold other values."""
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(SEED))
    first_difference: FirstDifference | None = None

    def declares(self, topic: str) -> bool:
        return any(note.kind == "declared" and note.topic == topic for note in self.notes)

    def target_inputs(self, inputs: Arrays) -> list[np.ndarray]:
        return [
            np.ascontiguousarray(x) if x.ndim else x for x in reorder(inputs, self.input_orders)
        ]

    def call_target(self, inputs: Arrays, *, training: bool = False) -> Any:
        """The target's output for the source's `inputs`, in the source's layout."""
        output = self.target.call(self.target_inputs(inputs), training=training)
        return trees.with_leaves(output, reorder(trees.leaves(output), self.output_orders, True))

    def convert(self, link: WeightLink) -> Arrays:
        return link.convert([self.source.read(name) for name in link.sources])

    def carry_weights_over(self, links: Sequence[WeightLink] | None = None) -> None:
        for link in self.links if links is None else links:
            for name, value in zip(link.targets, self.convert(link), strict=True):
                self.target.write(name, value)

    def blame(self, link: WeightLink) -> None:
        """Names the layers of `link` as the first difference, unless one is known."""
        if self.first_difference is None and link.sources and link.targets:
            self.first_difference = FirstDifference(
                self.source.place(self.source.info[link.sources[0]].layer, link.origin),
                self.target.place(self.target.info[link.targets[0]].layer),
            )

    @contextlib.contextmanager
    def jittered(self, inputs: Arrays, units: float = 1) -> Iterator[Arrays]:
        """Disturbs the source's weights in their last place, and yields such inputs."""
        source = self.source
        names = [
            name
            for name, info in source.info.items()
            if info.role not in ("fixed", "counter") and source.size(name) <= _MOST_JITTERED
        ]
        with source.restoring(names) as before:
            for name, value in before.items():
                source.write(name, jitter(value, self.random, units))
            # Whole numbers may be a mask, ids or padding, which rounding never touches.
            yield [
                np.where(x == np.round(x), x, jitter(x, self.random, units)) if is_inexact(x) else x
                for x in inputs
            ]

    def compare(self, inputs: Arrays, expected: Any, actual: Any) -> Outcome:
        """Judges the target's `actual` output in inference by the source's own noise."""

        def reruns() -> list[Arrays]:
            runs: list[Arrays] = []
            for _ in range(NOISE_RUNS):
                with self.jittered(inputs) as disturbed:
                    runs.append(trees.leaves(self.source.call(disturbed)))
            return runs

        if self.target.is_graph and len(trees.leaves(actual)) == len(trees.leaves(expected)):
            found = trees.leaves(actual)
            if self.declares("squeeze"):
                found = [*map(_with_ones_like, found, trees.leaves(expected))]
            actual = trees.with_leaves(expected, found)
        floor = max(side.noise_floor for side in (self.source, self.target))
        return compare(*unwrapped(expected, actual), reruns, floor=floor)


def _with_ones_like(array: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`array` in the shape of `other`, if they differ only in axes of size one."""
    return array.reshape(other.shape) if array.squeeze().shape == other.squeeze().shape else array


def unwrapped(expected: Any, actual: Any) -> tuple[Any, Any]:
    """Keras returns a list of one output as that output, so both count as the same."""
    wanted, got = trees.leaves(expected), trees.leaves(actual)
    if len(wanted) == len(got) == 1 and dict not in (type(expected), type(actual)):
        return wanted[0], got[0]
    return expected, actual


def reorder(arrays: Sequence[Any], orders: Sequence[Order], back: bool = False) -> list[Any]:
    """Each array transposed from the source's layout to the target's, or `back`."""
    moved = list(arrays)
    for index, (array, order) in enumerate(zip(arrays, orders)):
        if array is not None and order is not None and len(order) == array.ndim:
            moved[index] = array.transpose(np.argsort(order) if back else order)
    return moved


def is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and bool(np.all(array == np.round(array)))
    )
