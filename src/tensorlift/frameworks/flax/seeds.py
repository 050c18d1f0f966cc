"""What a constructor's `rngs` is given."""

from __future__ import annotations

from typing import Any

from flax import nnx


def seeded(seed: int) -> Any:
    return nnx.Rngs(seed)
