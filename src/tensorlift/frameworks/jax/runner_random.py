"""Pins the draws of `jax.random`, so that a training step can be compared value by value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlift.frameworks.buffers import LEAST_VALUES, aligned
from tensorlift.frameworks.jax import internals
from tensorlift.frameworks.jax.runner_compiling import eagerly, is_traced, to_tensor
from tensorlift.frameworks.running import PINNED_NORMAL, PINNED_UNIFORM, Draw, replaced

SAMPLERS = ("bernoulli", "normal", "uniform")


@contextmanager
def pinned_samplers(draws: list[Draw]) -> Iterator[None]:
    """Replaces the `SAMPLERS` by constants and lists their draws. A mask keeps everything."""
    samplers = _Samplers(draws)
    try:
        with ExitStack() as stack:
            stack.enter_context(eagerly())
            for name in SAMPLERS:
                stack.enter_context(replaced(jax.random, name, getattr(samplers, name)))
            yield
    finally:
        if samplers.staged:  # A jitted function of the user's would keep the constant for good.
            jax.clear_caches()


@contextmanager
def drawing_cheaply() -> Iterator[None]:
    """Lets NumPy draw the usual initial kernels, as JAX compiles half a second for each shape.

    Large ones are zero, which takes no memory.
    """
    samplers, generator = internals.samplers_of_initializers(), np.random.default_rng(0)
    original = samplers.truncated_normal

    def truncated(key: Any, low: Any, high: Any, shape: Any, dtype: Any, **options: Any) -> Any:
        if is_traced(key) or (low, high) != (-2, 2) or any(options.values()):
            return original(key, low, high, shape, dtype, **options)
        return _Unscaled(generator, shape, dtype)

    with replaced(samplers, "truncated_normal", truncated):
        yield


@dataclass
class _Unscaled:
    """A truncated normal draw, which an initializer multiplies by its deviation at once."""

    generator: np.random.Generator
    shape: tuple[int, ...]
    dtype: Any

    def __mul__(self, deviation: Any) -> Any:
        if math.prod(self.shape) >= LEAST_VALUES:
            return jax.device_put(aligned(self.shape, self.dtype), may_alias=True)
        values = self.generator.standard_normal(self.shape, np.float32)
        while (outside := np.abs(values) > 2).any():
            values[outside] = self.generator.standard_normal(outside.sum(), np.float32)
        return to_tensor(values * np.asarray(deviation), self.dtype)


def unmarked(dropout: Callable[..., Any], draws: list[Draw]) -> Callable[..., Any]:
    """For `mark=False`: a function that ends in a dropout, without its division by 1 - rate."""

    @functools.wraps(dropout)
    def undivided(*args: Any, **keywords: Any) -> Any:
        count = len(draws)
        result = dropout(*args, **keywords)
        return result * (1 - (draws[-1].rate or 0)) if len(draws) > count else result

    return undivided


class _Samplers:
    def __init__(self, draws: list[Draw]) -> None:
        self.draws, self.staged = draws, False
        self.real_bernoulli = jax.random.bernoulli

    def bernoulli(self, key: Any, p: Any = 0.5, shape: Any = None, **options: Any) -> Any:
        if is_traced(p) or np.ndim(p):
            return self.real_bernoulli(key, p, shape, **options)
        return self.drawn("dropout", shape or (), True, bool, rate=1 - float(p))

    def normal(self, key: Any, shape: Any = (), dtype: Any = None, **_: Any) -> Any:
        return self.drawn("normal", shape, PINNED_NORMAL, dtype)

    def uniform(
        self, key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0,
        **_: Any,
    ) -> Any:  # fmt: skip
        return self.drawn("uniform", shape, minval + (maxval - minval) * PINNED_UNIFORM, dtype)

    def drawn(
        self, kind: Any, shape: Any, value: Any, dtype: Any, rate: float | None = None
    ) -> Any:
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.draws.append(Draw(kind, math.prod(shape), rate))
        self.staged = self.staged or is_traced(jax.lax.neg(np.float32(0)))
        return jnp.full(shape, value, dtype or float)
