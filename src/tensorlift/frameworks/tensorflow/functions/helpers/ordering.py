"""Sorting, selecting and accumulating, with JAX's places for NaN and for equal values."""

import math
from typing import Any

import tensorflow as tf


def argmax(x: Any, axis: int) -> Any:
    """The position of the first NaN, or else of the first largest value."""
    return tf.argmax(tf.math.is_nan(x) | (x == tf.reduce_max(x, axis, keepdims=True)), axis)


def argmin(x: Any, axis: int) -> Any:
    """The position of the first NaN, or else of the first smallest value."""
    return tf.argmax(tf.math.is_nan(x) | (x == tf.reduce_min(x, axis, keepdims=True)), axis)


def accumulate(combine: Any, x: Any, axis: int) -> Any:
    """The running results of an associative function along `axis`."""
    before, reach = (slice(None),) * (axis % x.shape.rank), 1
    while reach < x.shape[axis]:
        merged = combine(x[(*before, slice(-reach))], x[(*before, slice(reach, None))])
        x, reach = tf.concat([x[(*before, slice(reach))], merged], axis), 2 * reach
    return x


def swapped_with_last(x: Any, axis: int) -> Any:
    """`x` with `axis` and its last axis exchanged."""
    order = list(range(x.shape.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return tf.transpose(x, order)


def as_integers(x: Any) -> Any:
    """Integers in the order of `x`, with -0 below 0 and a NaN beyond its sign's infinity."""
    if not x.dtype.is_floating:
        return tf.cast(x, tf.int64) ^ (tf.int64.min if x.dtype == tf.uint64 else 0)
    keys = tf.bitcast(x, {2: tf.int16, 4: tf.int32, 8: tf.int64}[x.dtype.size])
    return tf.where(keys < 0, keys ^ keys.dtype.max, keys)


def argsort(x: Any, axis: int = -1) -> Any:
    """The positions in ascending order. NaN comes last, and equal values keep their order."""
    if x.dtype.is_floating:
        x = tf.where(x == 0, tf.zeros_like(x), x)
        x = tf.where(tf.math.is_nan(x), tf.constant(math.nan, x.dtype), x)
    order = tf.math.top_k(~as_integers(swapped_with_last(x, axis)), x.shape[axis]).indices
    return swapped_with_last(order, axis)


def reordered(x: Any, order: Any, axis: int) -> Any:
    """For each position of `order`, the element of `x` that it names along `axis`."""
    x, order = swapped_with_last(x, axis), swapped_with_last(order, axis)
    return swapped_with_last(tf.gather(x, order, batch_dims=x.shape.rank - 1), axis)


def sort(x: Any, axis: int = -1) -> Any:
    """`x` in ascending order. Unlike `tf.sort`, it puts NaN last."""
    return reordered(x, argsort(x, axis), axis)


def sort_together(*operands: Any, axis: int = -1, key_count: int = 1) -> Any:
    """All operands, in the lexicographic order of the first `key_count`."""
    for key in reversed(range(key_count)):
        order = argsort(operands[key], axis)
        operands = tuple(reordered(operand, order, axis) for operand in operands)
    return operands


def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> Any:
    """The `k` largest or smallest values and their positions. Of equal ones, the first wins."""
    keys = as_integers(swapped_with_last(x, axis))
    order = swapped_with_last(tf.math.top_k(keys if largest else ~keys, k).indices, axis)
    return reordered(x, order, axis), order
