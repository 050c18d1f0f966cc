"""What the migration needs of a target whose model is a file with a graph, and not source code.

Such a writer runs the pivot's program, where the others print it. Its folder has the package
`models`, which is a `GraphWriter`, and its runner is a `GraphRunner`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tensorlift.drafts import WeightLink
from tensorlift.pivot.info import Origin, TensorType
from tensorlift.pivot.notes import Note


@dataclass(frozen=True, eq=False)
class WeightGroup:
    """Weights of the source that are brought into the common form together."""

    names: tuple[str, ...]
    """Among the runner's `weights`. They are empty strings for a layer that was thrown away."""
    arrays: Sequence[np.ndarray]
    """Their present values in the common form."""
    to_common: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


@dataclass(frozen=True)
class SiteWeights:
    """The layers or variables of one site in the order of their making. `None`: never built."""

    made: list[list[WeightGroup] | None]
    copies: list[list[WeightGroup] | None]


@dataclass(frozen=True)
class GraphJob:
    name: str
    tree: ast.Module
    """Its last statement makes the model."""
    inputs: list[TensorType]
    shapes: list[tuple[int | str, ...]]
    """Those of `inputs`, with a name for each size that the source leaves free."""
    weights: dict[Hashable, SiteWeights]


@dataclass
class WrittenGraph:
    model: Any
    """A live model of the target's runner."""
    text: str
    links: list[WeightLink]
    """One without targets is for weights that inference does not use."""
    notes: list[Note]
    reached: Collection[Origin | None]
    """The statements that have become part of the graph."""


class GraphWriter(Protocol):
    def write_graph(self, job: GraphJob) -> WrittenGraph:
        """The graph of the model in inference mode, with its weights."""
