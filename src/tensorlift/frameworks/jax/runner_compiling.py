"""Runs the models of any JAX library cheaply: as one program where that hides nothing.

Op by op, JAX compiles each op anew for each shape, which takes several times as long.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlift import trees
from tensorlift.frameworks.buffers import aligned
from tensorlift.frameworks.running import replaced

# Each program runs only a few times, so compiling it well takes longer than running it.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
_watched: ContextVar[bool] = ContextVar("watched", default=False)


@contextmanager
def eagerly() -> Iterator[None]:
    """Makes each `compiled` function run its Python code, with a `cond` taking only one arm."""
    token = _watched.set(True)
    try:
        with deciding(jax.lax):
            yield
    finally:
        _watched.reset(token)


@contextmanager
def deciding(owner: Any) -> Iterator[None]:
    """Makes `owner.cond` an `if` wherever the predicate has a value."""
    original = owner.cond

    @functools.wraps(original)
    def cond(*args: Any, **keywords: Any) -> Any:
        if keywords or is_traced(args[0]) or np.ndim(args[0]):
            return original(*args, **keywords)
        return args[1 if args[0] else 2](*args[3:])

    with replaced(owner, "cond", cond):
        yield


def is_watched() -> bool:
    """Whether a probe or a line tracer has to see the model's Python code run on real values."""
    return _watched.get() or sys.gettrace() is not None


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


@jax.tree_util.register_static
class _Nesting:
    """Carries out of a compiled call what is no array, such as a dataclass around arrays."""

    def __init__(self, tree: Any) -> None:
        self.tree = trees.map_leaves(lambda leaf: self if is_traced(leaf) else leaf, tree)

    def around(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return trees.map_leaves(lambda leaf: next(rest) if leaf is self else leaf, self.tree)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for a function of pytrees, whose result may be anything that `trees` can walk."""

    def flat(*args: Any) -> Any:
        result = function(*args)
        return _Nesting(result), [*filter(is_traced, trees.leaves(result))]

    program = jax.jit(flat, compiler_options=_QUICKLY)

    def run(*args: Any) -> Any:
        nesting, arrays = program(*args)
        return nesting.around(arrays)

    return run


def compiled_where_possible(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled` for a function without effects, unless it is watched or needs real values."""
    program = compiled(function)

    def run(*args: Any) -> Any:
        if not is_watched():
            try:
                result = program(*args)
                # Fused code may round one value in two ways. The gradient of a maximum then finds
                # no element that equals it, and is 0 / 0.
                leaves = (x for x in trees.leaves(result) if isinstance(x, jax.Array))
                if not any(x.dtype == np.float32 and np.isnan(x).any() for x in leaves):
                    return result
            except Exception:  # If it is a fault of the function's, it shows again below.
                pass
        return function(*args)

    return run


def weighted_sum(output: Any, cotangents: Sequence[Any]) -> Any:
    """The scalar whose gradients the verifier compares."""
    pairs = zip(trees.leaves(output), cotangents)
    terms = (jnp.sum(x * weight, dtype=float) for x, weight in pairs if weight is not None)
    return sum(terms, jnp.zeros(()))


def to_tensor(array: Any, dtype: Any = None) -> Any:
    """A copy of `array` on the device. It refuses the integers that JAX would silently cut."""
    array = np.asarray(array)
    held = aligned(array.shape, jax.dtypes.canonicalize_dtype(dtype or array.dtype), array)
    if array.dtype.kind in "iu" and held.dtype.kind in "iu" and not np.array_equal(held, array):
        raise OverflowError(f"these {array.dtype} values do not fit into JAX's {held.dtype}")
    return jax.device_put(held, may_alias=True)


def arrays_in(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, jax.Array)]


def concrete(arrays: Sequence[Any]) -> list[Any]:
    """Inside a transformation, a layer is seen to run, but its tensors have no values."""
    keys = jax.dtypes.prng_key
    return [x for x in arrays if not is_traced(x) and not jnp.issubdtype(x.dtype, keys)]
