"""What the translators hand over: printed code that has not been checked or saved yet."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensorlift.pivot.info import Origin
from tensorlift.pivot.notes import Note

if TYPE_CHECKING:
    import numpy as np

    from tensorlift.frameworks.running import Traits
    from tensorlift.frameworks.writing import Exported


@dataclass
class FunctionDraft:
    """A decompiled function."""

    name: str
    source: str
    target: str
    code: str
    original: Callable[..., Any]
    """The source as a callable that takes the same arguments as the printed function."""
    args: tuple[Any, ...]
    """Example arguments for both. Static arguments are among them if the output takes them."""
    static_argnums: tuple[int, ...] = ()
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    """Large constants, which `code` loads from `Path(__file__).with_suffix(".safetensors")`."""
    notes: list[Note] = field(default_factory=list)
    tree: ast.Module | None = None
    """What `code` was printed from. Its nodes know the source lines behind them."""
    resized: Sequence[tuple[Any, ...]] = ()
    """Arguments like `args`, with other values for the sizes that were left free."""
    traits: Traits | None = None
    """What the reader has learnt of `original`, where its runner cannot."""
    exported: Exported | None = None
    """For a target that is not Python: the function, of which `code` is only a view."""


@dataclass(frozen=True)
class WeightLink:
    """How the weights of one source layer become those of one target layer."""

    origin: Origin | None
    sources: tuple[str, ...]
    """Names among the source runner's `weights`."""
    targets: tuple[str, ...]
    """Names among the target runner's `weights`."""
    convert: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]
    """From the values of `sources` to those of `targets`. It is linear."""


@dataclass
class Habits:
    """What a training script has to know of a model's translation."""

    is_lazy: bool = False
    """It makes weights only in its first call."""
    has_initializers: bool = False
    picks_rows: bool = False
    """It looks rows up, as an embedding does, whose gradient TensorFlow keeps sparse."""


@dataclass
class ModelDraft:
    """A migrated model."""

    name: str
    source: str
    target: str
    code: str
    """The text of `model.py`."""
    modules: dict[str, str]
    """The files that it imports, by name, where the source has several."""
    source_files: list[str]
    inputs: list[np.ndarray]
    """The example, in the source's layout."""
    source_model: Any
    """A private instance of the source in inference mode, with the user's weights."""
    target_model: Any
    """An instance of the output with the converted weights. The weights file is saved from it."""
    links: list[WeightLink]
    input_orders: list[tuple[int, ...] | None]
    """Per input, the transposition from the source's array to the target's. `None`: the same."""
    output_orders: list[tuple[int, ...] | None]
    """The same per output leaf. Empty where none is transposed."""
    habits: Habits = field(default_factory=Habits)
    source_output: Any = None
    """What `source_model` gives for `inputs`, if that is known without another call."""
    notes: list[Note] = field(default_factory=list)
