"""A live Linen module tells its own arguments, so it needs no graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlift.fallback.transcripts import Transcript
from tensorlift.frameworks.linen import runner
from tensorlift.frameworks.linen.runner import stated_inputs

__all__ = ["stated_inputs"]


def private_copy(model: Any) -> Any:
    return model.clone()


def constructor_arguments(model: Any, inputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
    defaults = {entry.name: entry.default for entry in dataclasses.fields(model)}
    given = runner.settings(model)
    return {name: value for name, value in given.items() if value is not defaults[name]}


def makes_models(value: Any) -> bool:
    return False


def transcriptions(model: Any, inputs: Sequence[np.ndarray]) -> list[Callable[[], Transcript]]:
    return []
