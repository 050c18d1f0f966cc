"""JAX's random numbers, bit for bit. A key is `uint32` data with a last axis of two."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, as_tensor, build, cast, helper, writes
from tensorlift.frameworks.onnx.building.dtypes import width
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.frameworks.onnx.writing.shapes import positions
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import replaced
from tensorlift.pivot.sizes import element_count

_PARITY = 0x1BD11BDA
_TURNS = (17, 29, 16, 24), (13, 15, 26, 6)
_PHILOX_FACTORS = 0xD2511F53, 0xCD9E8D57
_PHILOX_STEPS = 0x9E3779B9, 0xBB67AE85


@helper
def threefry(key_high: Tensor, key_low: Tensor, high: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
    keys = [key_high, key_low, key_high ^ key_low ^ _PARITY]
    high, low = high + key_high, low + key_low
    for group in range(1, 6):
        for turn in _TURNS[group % 2]:
            high = high + low
            low = (build.shift_left(low, turn) | build.shift_right_logical(low, 32 - turn)) ^ high
        high, low = high + keys[group % 3], low + (keys[(group + 1) % 3] + group)
    return high, low


writes.table[ops.threefry] = threefry


def _hashed(key: Tensor, high: Tensor, low: Tensor) -> Any:
    """The hash of a vector of counts under each key."""
    return threefry(key[..., :1], key[..., 1:], cast(high, "uint32"), cast(low, "uint32"))


def _hashed_positions(key: Tensor, shape: Any) -> list[Tensor]:
    count = element_count(tuple(shape))
    is_short = isinstance(count, int) and count <= 2**32
    high = as_tensor(0) if is_short else build.shift_right_logical(positions(count), 32)
    words = _hashed(key, high, positions(count))
    return [build.reshape(word, shape=(*key.shape[:-1], *shape)) for word in words]


def _words_in_sequence(key: Tensor, count: Any) -> Any:
    """Words as JAX draws them without `jax_threefry_partitionable`."""
    half = (count + 1) // 2
    later = positions(half) + half
    words = _hashed(key, positions(half), build.where(later < count, later, 0))
    return build.concatenate(words, axis=-1)[..., :count]


def _joined(high: Tensor, low: Tensor) -> Any:
    return build.shift_left(cast(high, "uint64"), 32) | cast(low, "uint64")


@writes(ops.seed_key)
def write_seed_key(seed: Any, *, generator: str) -> Any:
    seed = as_tensor(seed)
    high = build.shift_right_logical(seed, 32) if width(seed.dtype) == 64 else seed & 0
    return cast(build.stack([high, seed], axis=-1), "uint32")


@writes(ops.split_key)
def write_split_key(key: Tensor, *, shape: Any, partitionable: bool) -> Any:
    if partitionable:
        return build.stack(_hashed_positions(key, shape), axis=-1)
    words = _words_in_sequence(key, 2 * element_count(tuple(shape)))
    return build.reshape(words, shape=(*key.shape[:-1], *shape, 2))


@writes(ops.fold_key)
def write_fold_key(key: Tensor, data: Any) -> Any:
    words = threefry(key[..., 0], key[..., 1], as_tensor(0, "uint32"), as_tensor(data, "uint32"))
    return build.stack(words, axis=-1)


@writes(ops.random_bits)
def write_random_bits(key: Tensor, *, shape: Any, dtype: str, partitionable: bool) -> Any:
    if partitionable:
        high, low = _hashed_positions(key, shape)
        return _joined(high, low) if width(dtype) == 64 else cast(high ^ low, dtype)
    count, batch = element_count(tuple(shape)), key.shape[:-1]
    words = _words_in_sequence(key, (count * width(dtype) + 31) // 32)
    if width(dtype) == 64:
        bits = _joined(words[..., :count], words[..., count:])
    else:
        bits = build.reshape(build.bitcast(words, dtype=dtype), shape=(*batch, -1))[..., :count]
    return build.reshape(bits, shape=(*batch, *shape))


def _words(x: Tensor) -> tuple[Any, Any]:
    """The low and the high half of `uint64`s."""
    return cast(x, "uint32"), cast(build.shift_right_logical(x, 32), "uint32")


@helper
def philox(a: Tensor, b: Tensor, c: Tensor, d: Tensor, key_low: Tensor, key_high: Tensor) -> Any:
    for _ in range(10):
        left, right = (_words(cast(x, "uint64") * by) for x, by in zip((a, c), _PHILOX_FACTORS))
        a, b, c, d = right[1] ^ b ^ key_low, right[0], left[1] ^ d ^ key_high, left[0]
        key_low, key_high = key_low + _PHILOX_STEPS[0], key_high + _PHILOX_STEPS[1]
    return a, b, c, d


def _philox_bits(seed: Tensor, counter: Tensor, shape: Any, wide: bool) -> tuple[Any, Any]:
    count, each = element_count(shape), 2 if wide else 4
    blocks = (count + each - 1) // each
    low = counter + cast(positions(blocks), "uint64")
    a, b, c, d = philox(*_words(low), *_words(seed + (low < counter)), *_words(seed))
    words = build.stack([_joined(b, a), _joined(d, c)] if wide else [a, b, c, d], axis=-1)
    return blocks, build.reshape(words, shape=(-1,))[:count]


def _threefry_bits(seed: Tensor, counter: Tensor, shape: Any, wide: bool) -> tuple[Any, Any]:
    sizes = shape or (1,)
    # A hash gives two words, which become neighbours along the first even axis or the longest.
    axis = next((at for at, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    half = sizes[axis] if wide else (sizes[axis] + 1) // 2
    hashes = replaced(sizes, axis, half)
    counts = build.reshape(cast(positions(element_count(hashes)), "uint64"), shape=hashes)
    first, second = threefry(*_words(seed), *_words(counter + counts))
    if wide:
        return element_count(hashes), _joined(second, first)
    both = build.stack([first, second], axis=axis + 1)
    both = build.reshape(both, shape=replaced(sizes, axis, 2 * half))
    return element_count(hashes), along(both, axis, slice(sizes[axis]))


@writes(ops.generate_bits)
def write_generate_bits(state: Tensor, *, shape: Any, dtype: str, algorithm: str) -> Any:
    if algorithm == "three_fry" and not all(isinstance(size, int) for size in shape):
        return NotImplemented
    seed, counter = build.bitcast(build.reshape(state, shape=(2, -1)), dtype="uint64")
    # XLA's default is Philox on CPUs and GPUs.
    generate = _threefry_bits if algorithm == "three_fry" else _philox_bits
    used, bits = generate(seed, counter, tuple(shape), width(dtype) == 64)
    advanced = build.bitcast(build.stack([seed, counter + used], axis=0), dtype=state.dtype)
    return build.reshape(advanced, shape=state.shape), cast(build.reshape(bits, shape=shape), dtype)
