"""Indexing as in NumPy that never raises."""

from typing import Any

import tensorflow as tf

from tensorlift.printing.eager.helpers.geometry import lined_up


def held_within(indices: Any, size: int, wrap: bool) -> Any:
    """The indices moved into `range(size)`, and which of them were in range."""
    if wrap:
        indices = tf.where(indices < 0, indices + size, indices)
    return tf.clip_by_value(indices, 0, size - 1), (indices >= 0) & (indices < size)


def or_else(inside: Any, values: Any, fill_value: Any) -> Any:
    """`values`, and where not `inside` either `fill_value` or the same without a gradient."""
    if fill_value is None:
        return tf.where(inside, values, tf.stop_gradient(values))
    return tf.where(inside, values, tf.constant(fill_value, values.dtype))


def take(x: Any, indices: Any, axis: int = 0, fill_value: Any = None, wrap: bool = True) -> Any:
    """The slices at `indices`. Out of range: `fill_value`, or the nearest, without a gradient."""
    indices, inside = held_within(indices, x.shape[axis], wrap)
    inside = inside[(..., *[None] * (x.shape.rank - axis - 1))]
    return or_else(inside, tf.gather(x, indices, axis=axis), fill_value)


def add_rows(x: Any, indices: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` added to the rows at `indices` that are in range."""
    indices, inside = held_within(indices, x.shape[0], wrap)
    values = tf.broadcast_to(tf.convert_to_tensor(values, x.dtype), indices.shape + x.shape[1:])
    rows = tf.where(inside, indices, -tf.ones_like(indices))  # A negative segment is dropped.
    return x + tf.math.unsorted_segment_sum(values, rows, x.shape[0])


def flat_positions(x: Any, index: Any, wrap: bool) -> Any:
    """Where each element of `x[index]` lies in the flattened `x`, and which are in range."""
    positions, inside = tf.constant(0, tf.int64), tf.constant(True)
    for size, (entry, spread) in zip(x.shape, lined_up(index, x.shape.rank)):
        if isinstance(entry, slice):
            entry = tf.range(size)[entry]
        entry, within = held_within(tf.cast(entry, tf.int64)[spread], size, wrap)
        positions, inside = positions * size + entry, inside & within
    return positions, inside


def get_at(x: Any, index: Any, fill_value: Any = None, wrap: bool = True) -> Any:
    """`x[index]`. Out of range: `fill_value`, or the nearest element, without a gradient."""
    positions, inside = flat_positions(x, index, wrap)
    return or_else(inside, tf.gather(tf.reshape(x, [-1]), positions), fill_value)


def flat_update(x: Any, index: Any, values: Any, wrap: bool) -> Any:
    """`x`, positions and `values` as vectors. What is out of range goes to a spare last slot."""
    positions, inside = flat_positions(x, index, wrap)
    values = tf.broadcast_to(tf.convert_to_tensor(values, x.dtype), positions.shape)
    positions = tf.where(inside, positions, tf.size(x, tf.int64))
    flat = tf.concat([tf.reshape(x, [-1]), tf.zeros([1], x.dtype)], axis=0)
    return flat, tf.reshape(positions, [-1, 1]), tf.reshape(values, [-1])


def scatter_at(scatter: Any, x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` scattered in at `index`. What is out of range is dropped."""
    return tf.reshape(scatter(*flat_update(x, index, values, wrap))[:-1], x.shape)


def add_at(x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` added at `index`. What is out of range is dropped."""
    return scatter_at(tf.tensor_scatter_nd_add, x, index, values, wrap)


def set_at(x: Any, index: Any, values: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `values` at `index`. The last wins; what is out of range is dropped."""
    flat, positions, values = flat_update(x, index, values, wrap)
    places, turns = tf.range(flat.shape[0]), flat.shape[0] + tf.range(values.shape[0])
    sources = tf.tensor_scatter_nd_max(places, positions, turns)
    return tf.reshape(tf.gather(tf.concat([flat, values], axis=0), sources[:-1]), x.shape)


def scatter_multiply(flat: Any, positions: Any, values: Any) -> Any:
    """What `tf.tensor_scatter_nd_add` does to a vector, for a product."""
    return flat * tf.math.unsorted_segment_prod(values, positions[:, 0], flat.shape[0])


def apply_at(function: Any, x: Any, index: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `function` applied as often as `index` names a position."""
    counts = add_at(tf.zeros(x.shape, tf.int32), index, 1, wrap)
    for done in tf.range(tf.maximum(tf.reduce_max(counts), 0)):
        x = tf.where(counts > done, function(x), x)
    return x


def fitted_starts(shape: Any, starts: Any, sizes: Any, wrap: bool) -> Any:
    """The starts of a block, moved as far as it takes to fit within `shape`."""
    starts = tf.stack([tf.cast(start, tf.int64) for start in starts])
    shape = tf.constant(list(shape), tf.int64)
    if wrap:
        starts = tf.where(starts < 0, starts + shape, starts)
    return tf.cast(tf.clip_by_value(starts, 0, shape - list(sizes)), tf.int32)


def dynamic_slice(x: Any, starts: Any, sizes: Any, wrap: bool = True) -> Any:
    """The block of `sizes` at `starts`."""
    return tf.slice(x, fitted_starts(x.shape, starts, sizes, wrap), sizes)


def dynamic_update_slice(x: Any, block: Any, starts: Any, wrap: bool = True) -> Any:
    """A copy of `x` with `block` at `starts`."""
    starts = fitted_starts(x.shape, starts, block.shape, wrap)
    padding = tf.stack([starts, tf.shape(x) - tf.shape(block) - starts], axis=1)
    covered = tf.pad(tf.ones(block.shape, tf.bool), padding)
    return tf.ensure_shape(tf.where(covered, tf.pad(block, padding), x), x.shape)
