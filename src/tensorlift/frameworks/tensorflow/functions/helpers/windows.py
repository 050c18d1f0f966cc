"""Padding of every kind, grouped convolution, and the derivatives of pooling."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tensorlift.printing.eager.helpers.geometry import window_parts


def pad(x: Any, value: Any, padding: Any, interior: Any = None) -> Any:
    """`x` with `value` around it and between its elements. Negative `padding` crops."""
    value = tf.convert_to_tensor(value, x.dtype)
    for axis, (before, after) in enumerate(padding):
        size, step = x.shape[axis], interior[axis] + 1 if interior else 1
        if before or after or step > 1:
            places = np.arange(-before, max((size - 1) * step + 1, 0) + after)
            kept = (places >= 0) & (places % step == 0) & (places < size * step)
            spare = tf.fill([*x.shape[:axis], 1, *x.shape[axis + 1 :]], value)
            x = tf.concat([x, spare], axis)
            x = tf.gather(x, np.where(kept, places // step, size), axis=axis)
    return x


def grouped_convolution(x: Any, kernel: Any, groups: int, **options: Any) -> Any:
    """`tf.nn.convolution` group by group, since on a CPU it has no gradient for several."""
    pairs = zip(tf.split(x, groups, axis=-1), tf.split(kernel, groups, axis=-1))
    return tf.concat([tf.nn.convolution(*pair, **options) for pair in pairs], axis=-1)


def pool(combine: Any, x: Any, window: Any, strides: Any, dilation: Any = None) -> Any:
    """Each window of `x`, reduced by `combine`. Unlike `tf.nn.max_pool`, it keeps a NaN."""
    return functools.reduce(combine, window_parts(x, window, strides, dilation))


def at_pooled(
    x: Any, values: Any, window: Any, strides: Any, dilation: Any = None, largest: bool = True
) -> Any:
    """`values` at the first largest, or else smallest, element of each window of `x`."""
    rivals, candidates = (window_parts(one, window, strides, dilation) for one in (x, values))
    best, chosen = rivals[0], candidates[0]
    for rival, candidate in zip(rivals[1:], candidates[1:]):
        stays = best >= rival if largest else best <= rival
        best, chosen = tf.where(stays, best, rival), tf.where(stays, chosen, candidate)
    return chosen


def pool_gradient(x: Any, d_pooled: Any, window: Any, strides: Any, largest: bool = True) -> Any:
    """Adds each of `d_pooled` at the first largest, or else smallest, element of its window."""
    count = x.shape.num_elements()
    winners = at_pooled(x, tf.reshape(tf.range(count), x.shape), window, strides, largest=largest)
    return tf.reshape(tf.math.unsorted_segment_sum(d_pooled, winners, count), x.shape)
