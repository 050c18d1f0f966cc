"""Example arguments: values for specs, and specs for the sizes that are to stay free."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tensorlift.errors import UsageError
from tensorlift.frameworks.jax.avals import Types, is_key
from tensorlift.graphs.arguments import is_shape_request, requests_by_position
from tensorlift.pivot.sizes import Symbol, substitute


def with_values(tree: Any) -> Any:
    """`tree`, with values for its specs: positive floats, and integers that are valid indices."""
    generator = np.random.default_rng(0)

    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        if is_key(leaf):
            return jax.random.split(jax.random.key(0), leaf.shape)
        inexact = jax.numpy.issubdtype(leaf.dtype, np.inexact)
        values = (
            generator.uniform(0.5, 1.5, leaf.shape)
            if inexact
            else generator.integers(0, 2, leaf.shape)
        )
        array = np.asarray(values).astype(leaf.dtype)
        return array.item() if leaf.weak_type and not leaf.shape else jax.numpy.asarray(array)

    has_specs = any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(tree))
    return jax.tree.map(fill, tree) if has_specs else tree


def at_sizes(tree: Any, types: Types, sizes: dict[Symbol, int]) -> Any:
    """Examples for the specs in `tree`, with these values for their free sizes."""

    def fixed(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        shape = [substitute(types.size(size), sizes.get) for size in leaf.shape]
        return jax.ShapeDtypeStruct(shape, leaf.dtype, weak_type=leaf.weak_type)

    return with_values(jax.tree.map(fixed, tree))


def with_free_sizes(args: list[Any], names: list[str], static: set[int], request: Any) -> list[Any]:
    """The arguments, with a symbolic shape for each array that `dynamic_shapes` mentions."""
    if request is None:
        return args
    request = requests_by_position(request, names)
    scope = jax.export.SymbolicScope()

    def free(spec: Any, leaf: Any) -> Any:
        aval = jax.typeof(leaf)
        if isinstance(spec, Mapping):
            if not all(-aval.ndim <= axis < aval.ndim for axis in spec):
                raise ValueError(f"an array of shape {aval.shape} lacks an axis of {spec}")
            sizes = {
                axis % aval.ndim: getattr(size, "__name__", size) for axis, size in spec.items()
            }
            spec = ", ".join(str(sizes.get(axis) or "_") for axis in range(aval.ndim))
        shape = jax.export.symbolic_shape(spec, scope=scope, like=aval.shape)
        if len(shape) != aval.ndim:
            raise ValueError(f"{spec!r} does not fit an array of shape {aval.shape}")
        return jax.ShapeDtypeStruct(shape, aval.dtype, weak_type=aval.weak_type)

    def apply(spec: Any, tree: Any) -> Any:
        return tree if spec is None else jax.tree.map(functools.partial(free, spec), tree)

    try:
        return [
            arg if position in static else jax.tree.map(apply, spec, arg, is_leaf=is_shape_request)
            for position, (spec, arg) in enumerate(zip(request, args))
        ]
    except (ValueError, TypeError) as error:
        raise UsageError(f"`dynamic_shapes` does not fit the arguments: {error}") from error
