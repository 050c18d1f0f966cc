"""Ops that make, rearrange and pick from arrays."""

from __future__ import annotations

import ast
import functools
import itertools
from typing import Any

from tensorlift.frameworks.flax.writing.names import (
    dtype_of,
    helpers_of,
    jnp,
    lax,
    nnx,
    rngs,
    writes,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, starred, to_node, type_of, unless
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import compact, examples, is_tensor, known, was
from tensorlift.pivot.nodes import Op

helpers = helpers_of("arrays")

_POOLS = {ops.adaptive_average_pool: "mean", ops.adaptive_max_pool: "max"}


def _with_attributes(function: Code, *operands: Code, **attributes: Any) -> Any:
    return function(*operands, *attributes.values())


for _definition, _function in (
    (ops.swap_axes, jnp.swapaxes), (ops.move_axis, jnp.moveaxis), (ops.tile, jnp.tile),
    (ops.expand_dims, jnp.expand_dims), (ops.main_diagonal, jnp.diagonal),
    (ops.unflatten, helpers.unflatten), (ops.split_every, helpers.split_every),
):  # fmt: skip
    writes(_definition)(functools.partial(_with_attributes, _function))

writes(ops.shape_of)(lambda x: x.shape)
writes(ops.squeeze)(lambda x, axis: x.squeeze(unless(axis, None)))
writes(ops.flip)(lambda x, axis: jnp.flip(x, axis=axis))
writes(ops.rotate)(lambda x, shift, axis: jnp.roll(x, shift, axis=axis))
writes(ops.repeat_each)(lambda x, count, axis: jnp.repeat(x, count, axis=axis))
writes(ops.repeat_rows)(lambda x, count: jnp.repeat(x[:, None], count, axis=1))
writes(ops.axis_slices)(lambda x, axis: jnp.unstack(x, axis=unless(axis, 0)))
writes(ops.split_equally)(lambda x, count, axis: jnp.split(x, count, axis=axis))
writes(ops.pick)(lambda x, indices, axis: jnp.take(x, _as_array(indices), axis=axis))
writes(ops.pick_along)(lambda x, indices, axis: jnp.take_along_axis(x, indices, axis=axis))
writes(ops.triangle)(
    lambda x, upper, diagonal: (jnp.triu if upper else jnp.tril)(x, unless(diagonal, 0))
)


def _as_array(value: Code) -> Any:
    """JAX takes no list in the place of an array."""
    listed = isinstance(from_node(to_node(value)), tuple | list) or was(value, tuple | list | range)
    return jnp.array(value) if listed else value


@writes(ops.flatten)
def _flatten(x: Code, *, start: Any, end: Any) -> Any:
    if same((start, end), (1, -1)):
        match node := to_node(x):
            case ast.Name():
                return x.reshape(x.shape[0], -1)
            case Op(operands=[image]) if node.definition in _POOLS:
                given = attributes_of(node)
                if same(compact(given["size"]), 1) and isinstance(given["rank"], int):
                    axes = compact(tuple(range(1, given["rank"] + 1)))
                    return getattr(Code(image), _POOLS[node.definition])(axis=axes)
    return lax.collapse(x, start, OMIT if end == -1 else end + 1)


@writes(ops.reshape_rows)
def _reshape_rows(x: Code, *, shape: Any) -> Any:
    if not isinstance(to_node(x), ast.Name):
        return helpers.reshape_rows(x, shape)
    return x.reshape(x.shape[0], *(shape if isinstance(shape, tuple | list) else [starred(shape)]))


@writes(ops.split_sizes)
def _split_sizes(x: Code, *, sizes: Any, axis: Any) -> Any:
    if not isinstance(sizes, tuple | list):
        return helpers.split_sizes(x, sizes, axis)
    return jnp.split(x, [*itertools.accumulate(sizes[:-1])], axis=axis)


def _index(entries: Code) -> Any:
    return (
        entries
        if isinstance(to_node(entries), ast.Tuple) or was(entries, tuple)
        else _as_array(entries)
    )


@writes(ops.index)
def _part(x: Code, entries: Code) -> Any:
    return x[_index(entries)]


@writes(ops.with_part)
def _with_part(x: Code, entries: Code, values: Code) -> Any:
    kind, whole = type_of(entries), type_of(x)
    if kind and whole and kind.dtype == "bool" and not is_tensor(values):
        # How many cells a mask selects is not known under `jit`.
        spare = [None] * (whole.rank - kind.rank)
        return ops.where(entries[(..., *spare)] if spare else entries, values, x)
    return x.at[_index(entries)].set(values)


@writes(ops.put_along)
def _put(x: Code, indices: Code, values: Code, *, axis: Any, add: Any) -> Any:
    return helpers.put_along(x, indices, values, axis, add=unless(add, False))


@writes(ops.pad_axes)
def _pad_axes(x: Code, *, amounts: Any, mode: str, value: Any) -> Any:
    if (seen := type_of(x)) is None:
        return helpers.pad_last(x, amounts, unless(mode, "constant"), value=unless(value, 0))
    return padded(x, ((0, 0),) * (seen.rank - len(amounts)) + tuple(amounts), mode, value)


def padded(x: Code, pairs: Any, mode: str, value: Any) -> Any:
    """`jnp.pad` raises for an amount that was not negative in the example and turns so later."""
    if any(seen < 0 for pair in pairs for amount in pair for seen in examples(amount)):
        return helpers.pad_last(x, pairs, unless(mode, "constant"), value=unless(value, 0))
    filler = unless(value, 0) if mode == "constant" else OMIT
    return jnp.pad(x, pairs, mode=unless(mode, "constant"), constant_values=filler)


# New arrays


def _unless_usual(dtype: Any, *usual: Any) -> Any:
    return OMIT if any(same(known(dtype), name) for name in usual) else dtype_of(dtype)


@writes(ops.full)
def _full(value: Code, *, shape: Any, dtype: Any) -> Any:
    shape = shape[0] if isinstance(shape, tuple) and len(shape) == 1 else shape
    for number, name in ((0, "zeros"), (1, "ones")):
        if same(from_node(to_node(value)), number):
            return getattr(jnp, name)(shape, dtype=_unless_usual(dtype, "float32"))
    return jnp.full(shape, value, dtype=dtype_of(dtype))


@writes(ops.fill_like)
def _fill_like(x: Code, *, value: Any) -> Any:
    for number, name in ((0, "zeros_like"), (1, "ones_like")):
        if same(value, number):
            return getattr(jnp, name)(x)
    return jnp.full_like(x, value)


@writes(ops.arange)
def _arange(*, start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    bounds = (stop,) if same((start, step), (0, 1)) else (start, stop, unless(step, 1))
    whole = not any(isinstance(seen, float) for n in (start, stop, step) for seen in examples(n))
    return jnp.arange(*bounds, dtype=_unless_usual(dtype, *("int32", "int64") * whole))


writes(ops.tensor)(lambda values, dtype: jnp.asarray(values, _unless_usual(dtype, None)))
writes(ops.eye)(lambda size, dtype: jnp.eye(size, dtype=_unless_usual(dtype, "float32")))
writes(ops.even_steps)(lambda start, stop, count: jnp.linspace(start, stop, count))
writes(ops.indicator)(
    lambda x, count, dtype: nnx.one_hot(x, count, dtype=_unless_usual(dtype, "float32"))
)
writes(ops.coordinate_grids)(
    lambda *vectors, indexing: jnp.meshgrid(*vectors, indexing=unless(indexing, "xy"))
)
writes(ops.noise_like)(lambda x, distribution: ops.noise(shape=x.shape, distribution=distribution))
writes(ops.draw_class)(lambda weights: rngs().categorical(jnp.log(weights))[..., None])


@writes(ops.noise)
def _noise(*, shape: Any, distribution: str) -> Any:
    return getattr(rngs(), distribution)((shape,) if was(shape, int) else shape)
