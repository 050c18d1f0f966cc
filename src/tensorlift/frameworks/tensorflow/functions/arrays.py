"""Making, rearranging, multiplying and reducing whole arrays."""

from __future__ import annotations

import ast
import math
from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import dtype_name, helpers_in, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, to_node, unless
from tensorlift.pivot.ops.inference import positive_axes
from tensorlift.printing.eager.composites import with_empty_axes, with_reversal
from tensorlift.printing.eager.dtypes import STANDARD_DTYPES, dtype_in, is_constant, is_float
from tensorlift.printing.eager.rules import as_tuple, shape_argument, sizes_of
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import from_end, rank_of

arithmetic, ordering = helpers_in("arithmetic"), helpers_in("ordering")

writes.table.update(
    {
        ops.reshape: lambda x, shape: tf.reshape(x, list(shape)),
        ops.squeeze: lambda x, axis: tf.squeeze(x, from_end(shape_argument(axis), x)),
        ops.broadcast_to: lambda x, shape: tf.broadcast_to(x, list(shape)) if shape else x,
        ops.flip: lambda x, axis: tf.reverse(x, list(as_tuple(axis))),
        ops.rotate: lambda x, shift, axis: tf.roll(x, shift, axis),
        ops.concatenate: lambda parts, axis: tf.concat(parts, axis=axis),
        ops.stack: lambda parts, axis: tf.stack(parts, axis=unless(axis, 0)),
        ops.tile: lambda x, repeats: tf.tile(x, list(repeats)),
        ops.unstack: tf.unstack,
        ops.axis_slices: lambda x, axis: tf.unstack(x, axis=unless(axis, 0)),
        ops.split_parts: lambda x, sizes, axis: tf.split(x, list(sizes), axis=unless(axis, 0)),
        ops.einsum: lambda *operands, equation: tf.einsum(equation, *operands),
        ops.eye: lambda size, dtype: tf.eye(size, dtype=_unless_default(dtype)),
    }
)


def _unless_default(dtype: str) -> Any:
    return OMIT if dtype == "float32" else dtype_name(dtype)


@writes(ops.transpose)
def write_transpose(x: Code, *, perm: Any) -> Code:
    return tf.transpose(x, OMIT if tuple(perm) == (1, 0) else list(perm))


@writes(ops.matmul)
def write_matmul(x: Code, y: Code) -> Code:
    """`@` takes no vectors."""
    if rank_of(y) == 1:
        return tf.tensordot(x, y, 1) if rank_of(x) == 1 else tf.linalg.matvec(x, y)
    return tf.linalg.matvec(y, x, transpose_a=True) if rank_of(x) == 1 else x @ y


@writes(ops.triangle)
def write_triangle(x: Code, *, upper: bool, diagonal: Any) -> Code:
    if isinstance(diagonal, int) and (diagonal <= 0 if upper else diagonal >= 0):
        inner = sizes_of(x)[-2 if upper else -1]
        if diagonal == 0 or (isinstance(inner, int) and abs(diagonal) <= inner):
            return tf.linalg.band_part(x, *((-diagonal, -1) if upper else (-1, diagonal)))
    return getattr(tf.experimental.numpy, "triu" if upper else "tril")(x, diagonal)


@writes(ops.full)
def write_full(value: Code, *, shape: Any, dtype: str) -> Code:
    number = from_node(to_node(value))
    if dtype == "bool" and isinstance(number, int):
        number = bool(number)
    implied = (dtype, type(number)) in (("float32", float), ("int32", int), ("bool", bool))
    constant = tf.constant(number, OMIT if implied else dtype_name(dtype))
    if shape == ():
        return constant
    if repr(number) in ("0", "0.0", "0j", "False"):
        return tf.zeros(list(shape), _unless_default(dtype))
    if is_constant(value) and number == 1:
        return tf.ones(list(shape), _unless_default(dtype))
    return tf.fill(list(shape), number if implied else constant)


@writes(ops.arange)
def write_arange(*, start: Any, stop: Any, step: Any, dtype: str) -> Code:
    bounds = (stop,) if (start, step) == (0, 1) else (start, stop, unless(step, 1))
    if dtype in ("int32", "int64", "float32", "float64"):
        return tf.range(*bounds, dtype=OMIT if dtype == "int32" else dtype_name(dtype))
    return tf.cast(tf.range(*bounds), dtype_name(dtype))


@writes(ops.constant_array)
def write_constant_array(data: Code, *, shape: Any, dtype: str) -> Code:
    if 0 in shape:
        return ops.full(0, shape=shape, dtype=dtype)
    if isinstance(to_node(data), ast.List):
        return tf.constant(data, dtype_name(dtype))
    return tf.constant(data) if dtype in STANDARD_DTYPES else tf.cast(data, dtype_name(dtype))


def _axis(axis: Any, x: Code) -> Any:
    """`axis` in its shortest form, which is none at all for every axis."""
    if axis is None or len(as_tuple(axis)) == rank_of(x):
        return OMIT
    return from_end(shape_argument(axis), x)


def _reduction(function: Code) -> Rule:
    return lambda x, axis, keepdims: function(
        x, axis=_axis(axis, x), keepdims=unless(keepdims, False)
    )


def _position(name: str) -> Rule:
    def write(x: Code, *, axis: Any, keepdims: bool) -> Code:
        # TensorFlow passes over a NaN, which wins in JAX.
        function = getattr(ordering if is_float(dtype_in(x)) else tf, name)
        if axis is None:
            found = function(tf.reshape(x, [-1]), axis=0)
            return tf.reshape(found, [1] * (rank_of(x) or 0)) if keepdims else found
        found = function(x, axis=from_end(axis, x))
        return tf.expand_dims(found, axis) if keepdims else found

    return write


def _accumulation(function: Code) -> Rule:
    return with_reversal(lambda x, axis: ordering.accumulate(function, x, axis))


def _running(function: Code) -> Rule:
    return lambda x, axis, reverse: function(x, axis=axis, reverse=unless(reverse, False))


writes.table.update(
    {
        ops.reduce_sum: _reduction(tf.reduce_sum),
        ops.reduce_mean: _reduction(tf.reduce_mean),
        ops.reduce_prod: _reduction(tf.reduce_prod),
        ops.reduce_any: _reduction(tf.reduce_any),
        ops.reduce_all: _reduction(tf.reduce_all),
        ops.logsumexp: _reduction(tf.reduce_logsumexp),
        ops.reduce_max: with_empty_axes(_reduction(tf.reduce_max), highest=True),
        ops.reduce_min: with_empty_axes(_reduction(tf.reduce_min), highest=False),
        ops.argmax: _position("argmax"),
        ops.argmin: _position("argmin"),
        ops.cumsum: _running(tf.cumsum),
        ops.cumlogsumexp: _running(tf.math.cumulative_logsumexp),
        # The gradient of `tf.math.cumprod` is wrong at a zero.
        ops.cumprod: _accumulation(tf.multiply),
        ops.cummax: _accumulation(tf.maximum),
        ops.cummin: _accumulation(tf.minimum),
    }
)


@writes(ops.variance)
def write_variance(x: Code, *, axis: Any, correction: Any, keepdims: bool) -> Code:
    variance = _reduction(tf.math.reduce_variance)(x, axis, keepdims)
    if correction == 0:
        return variance
    sizes = sizes_of(x)
    count = math.prod(sizes[at] for at in positive_axes(axis, len(sizes)))
    return variance * count / (count - correction)


def _along_one_axis(function: Code) -> Rule:
    def write(x: Code, *, axis: Any) -> Any:
        if axis is None or len(as_tuple(axis)) != 1:
            return NotImplemented
        (one,) = as_tuple(axis)
        return function(x, axis=OMIT if one in (-1, (rank_of(x) or 0) - 1) else one)

    return write


writes.table[ops.softmax] = _along_one_axis(tf.nn.softmax)
writes.table[ops.log_softmax] = _along_one_axis(tf.nn.log_softmax)


@writes(ops.reduce_bits)
def write_reduce_bits(x: Code, *, operator: str, axis: Any) -> Code:
    if dtype_in(x) == "bool":
        combine = getattr(tf.math, f"logical_{operator}")
    else:
        combine = getattr(tf.bitwise, f"bitwise_{operator}")
    return arithmetic.reduce_bits(combine, x, axis, all_set=unless(operator == "and", False))
