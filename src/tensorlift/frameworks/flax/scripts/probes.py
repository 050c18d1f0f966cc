"""Tells a `Watcher` what a running Flax NNX script does. Nothing is compiled meanwhile."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint
from flax import nnx

from tensorlift.frameworks.running import replaced
from tensorlift.scripting.running import Stop, Watcher


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    value_and_grad, update = nnx.value_and_grad, nnx.Optimizer.update

    def differentiating(function: Any, *, has_aux: bool = False, **options: Any) -> Any:
        def run(*args: Any, **keywords: Any) -> Any:
            for leaf in jax.tree.leaves(
                args, is_leaf=lambda x: isinstance(x, nnx.Module | nnx.Metric)
            ):
                if isinstance(leaf, nnx.Module):
                    watcher.meet(leaf)
            if watcher.repeatable:
                result, gradients = value_and_grad(function, has_aux=has_aux, **options)(
                    *args, **keywords
                )
            else:  # The recording is to see the real models, and not their traced copies.
                result = function(*args, **keywords)
                gradients = jax.tree.map(jnp.zeros_like, nnx.state(args[0], nnx.Param))
            watcher.pending.append(float(result[0] if has_aux else result))
            return result, gradients

        return run

    def gradient_of(function: Any, *, has_aux: bool = False, **options: Any) -> Any:
        def run(*args: Any, **keywords: Any) -> Any:
            result, gradients = differentiating(function, has_aux=has_aux, **options)(
                *args, **keywords
            )
            return (gradients, result[1]) if has_aux else gradients

        return run

    def updated(*args: Any, **keywords: Any) -> Any:
        if watcher.compiles:
            update(*args, **keywords)
            raise Stop
        watcher.step()
        return update(*args, **keywords)

    def uncompiled(function: Any = None, **_: Any) -> Any:
        return function or uncompiled

    eager = [
        (nnx, "jit", functools.wraps(nnx.jit)(uncompiled)),
        (nnx, "value_and_grad", functools.wraps(value_and_grad)(differentiating)),
        (nnx, "grad", functools.wraps(nnx.grad)(gradient_of)),
    ]
    changes = [
        *(() if watcher.compiles else eager),
        (nnx.Optimizer, "update", updated),
        # Orbax writes through a library that the sandbox does not see.
        *((kind, "save", lambda *_, **__: None) for kind in _CHECKPOINTERS),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(replaced(*change))
        yield


_CHECKPOINTERS = (
    orbax.checkpoint.Checkpointer,
    orbax.checkpoint.AsyncCheckpointer,
    orbax.checkpoint.StandardCheckpointer,
    orbax.checkpoint.CheckpointManager,
)


@contextmanager
def samplers(watcher: Watcher) -> Iterator[None]:
    """Makes the script's own draws those of `watcher`."""

    def uniform(
        key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0, maxval: Any = 1
    ) -> Any:
        return jnp.asarray(watcher.draw("uniform", shape), "float32") * (maxval - minval) + minval

    ours: dict[str, Any] = {
        "normal": lambda key, shape=(), dtype=None: jnp.asarray(
            watcher.draw("normal", shape), "float32"
        ),
        "uniform": uniform,
        "randint": lambda key, shape, minval, maxval: jnp.asarray(
            watcher.integers(minval, maxval, shape)
        ),
        "permutation": lambda key, x: jnp.asarray(watcher.order(np.asarray(x))),
    }
    with ExitStack() as stack:
        for name, function in ours.items():
            sampler = watcher.sampler(getattr(jax.random, name), function)
            stack.enter_context(replaced(jax.random, name, sampler))
        yield
