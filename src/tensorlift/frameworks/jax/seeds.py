"""What a constructor's `key` is given."""

from __future__ import annotations

from typing import Any

import jax


def seeded(seed: int) -> Any:
    return jax.random.key(seed)
