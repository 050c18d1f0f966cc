"""JAX's random numbers, bit for bit. A key is a tensor of `uint32` words along its last axis."""

import math
from typing import Any

import tensorflow as tf


def threefry(key_high: Any, key_low: Any, high: Any, low: Any) -> Any:
    """The Threefry-2x32 hash of a pair of words, under a key that is a pair of words."""
    keys = [key_high, key_low, key_high ^ key_low ^ 0x1BD11BDA]
    high, low = high + key_high, low + key_low
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high = high + low
            low = (tf.bitwise.left_shift(low, turn) | tf.bitwise.right_shift(low, 32 - turn)) ^ high
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + group
    return high, low


def hashed_positions(key: Any, shape: Any) -> Any:
    """Two random words for each position in `shape`, for each key."""
    counts = tf.cast(tf.range(math.prod(shape)), tf.uint32)
    words = threefry(key[..., :1], key[..., 1:], tf.zeros_like(counts), counts)
    return [tf.reshape(word, [*key.shape[:-1], *shape]) for word in words]


def double_word(high: Any, low: Any) -> Any:
    """Two `uint32` words as one `uint64`."""
    return tf.bitwise.left_shift(tf.cast(high, tf.uint64), 32) | tf.cast(low, tf.uint64)


def random_key(seed: Any) -> Any:
    """The key for an integer seed."""
    high = tf.bitwise.right_shift(seed, 32) if seed.dtype.size == 8 else tf.zeros_like(seed)
    return tf.cast(tf.stack([high, seed], axis=-1), tf.uint32)


def split_key(key: Any, shape: Any = 2) -> Any:
    """New keys that are independent of each other."""
    return tf.stack(hashed_positions(key, (shape,) if isinstance(shape, int) else shape), axis=-1)


def fold_in(key: Any, data: Any) -> Any:
    """A new key that depends on `key` and on an integer."""
    word = tf.convert_to_tensor(data, tf.uint32)
    return tf.stack(threefry(key[..., 0], key[..., 1], tf.zeros_like(word), word), axis=-1)


def random_bits(key: Any, shape: Any, dtype: Any = tf.uint32) -> Any:
    """Uniform unsigned integers."""
    high, low = hashed_positions(key, shape)
    return double_word(high, low) if dtype.size == 8 else tf.cast(high ^ low, dtype)


def words_in_sequence(key: Any, count: int) -> Any:
    """Random words for each key, as JAX draws them without `jax_threefry_partitionable`."""
    counts = tf.cast(tf.range(count + count % 2) % max(count, 1), tf.uint32)
    words = threefry(key[..., :1], key[..., 1:], *tf.split(counts, 2))
    return tf.concat(words, axis=-1)[..., :count]


def split_key_in_sequence(key: Any, shape: Any) -> Any:
    """New keys that are independent of each other."""
    return tf.reshape(words_in_sequence(key, 2 * math.prod(shape)), [*key.shape[:-1], *shape, 2])


def random_bits_in_sequence(key: Any, shape: Any, dtype: Any = tf.uint32) -> Any:
    """Uniform unsigned integers."""
    count = math.prod(shape)
    words = words_in_sequence(key, -(-count * dtype.size // 4))
    if dtype.size == 8:
        bits = double_word(words[..., :count], words[..., count:])
    else:
        bits = tf.reshape(tf.bitcast(words, dtype), [*key.shape[:-1], -1])[..., :count]
    return tf.reshape(bits, [*key.shape[:-1], *shape])


def random_uniform(key: Any, shape: Any, dtype: Any = tf.float32) -> Any:
    """Uniform floats from zero up to, but not including, one."""
    word, mantissa = (tf.uint64, 52) if dtype == tf.float64 else (tf.uint32, 23)
    bits = tf.bitwise.right_shift(random_bits(key, shape, word), 8 * word.size - mantissa)
    return tf.cast(bits, dtype) * 2.0**-mantissa


def random_normal(key: Any, shape: Any, dtype: Any = tf.float32) -> Any:
    """Standard normal floats."""
    above_minus_one = 2.0 ** (-53 if dtype == tf.float64 else -24) - 1
    return math.sqrt(2) * tf.math.erfinv(2 * random_uniform(key, shape, dtype) + above_minus_one)
