"""Probes for the libraries whose runners hold each weight in the `value` of a box."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlift.frameworks.jax.runner_compiling import to_tensor


@contextmanager
def restored(weights: Collection[Any]) -> Iterator[None]:
    saved = [(weight, weight.value) for weight in weights]
    try:
        yield
    finally:
        for weight, value in saved:
            weight.value = value


@contextmanager
def widened(weights: Collection[Any]) -> Iterator[None]:
    with restored(weights), jax.enable_x64(True):
        for weight in weights:
            if jnp.issubdtype(weight.value.dtype, jnp.floating):
                weight.value = to_tensor(weight.value, np.float64)
        yield
