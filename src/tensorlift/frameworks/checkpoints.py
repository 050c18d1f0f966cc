"""What finding a checkpoint and fitting it to a model have in common in every framework."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorlift.errors import SourceError, some


@dataclass(frozen=True)
class TrustedCheckpoint:
    """A checkpoint whose owner allows it to run code while it is unpickled."""

    path: str

    def __fspath__(self) -> str:
        return self.path


def shard_index(weights: Any) -> Path | None:
    """The file that lists a checkpoint's shards, if `weights` names that or its folder."""
    if not isinstance(weights, str | os.PathLike):
        return None
    path = Path(weights)
    if path.is_dir():
        return max(path.glob("*.index.json"), key=lambda x: "safetensors" in x.name, default=None)
    return path if path.name.endswith(".index.json") else None


def checkpoint_path(weights: Any, framework: str) -> Path:
    """The existing file that `weights` names."""
    if not isinstance(weights, str | os.PathLike):
        raise SourceError(
            f"`weights` is a {type(weights).__name__}, which holds no {framework} weights",
            help=f"pass a live {framework} model of the same class, or the path of a checkpoint",
        )
    path = shard_index(weights) or Path(weights)
    if not path.is_file():
        raise SourceError(f"the checkpoint {path} is not a file", help="check the path")
    return path


def require_same_tensors(
    expected: Mapping[str, tuple[int, ...]], found: Mapping[str, tuple[int, ...]], what: str
) -> None:
    """Refuses, by name, the tensors that `what` lacks, has in excess or has in another shape."""
    misshapen = [
        f"`{name}` is {found[name]} and should be {shape}"
        for name, shape in expected.items()
        if found.get(name, shape) != shape
    ]
    faults = {
        "missing": [f"`{name}`" for name in expected if name not in found],
        "extra": [f"`{name}`" for name in found if name not in expected],
        "misshapen": misshapen,
    }
    listed = [f"{label}: {some(names)}" for label, names in faults.items() if names]
    if listed:
        raise SourceError(
            f"{what} does not fit the model; " + "; ".join(listed),
            help="pass the constructor arguments that it was trained with, as `--init name=value`",
        )
