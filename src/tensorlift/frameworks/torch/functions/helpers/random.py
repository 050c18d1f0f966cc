"""JAX's random numbers, bit for bit. A key is a tensor of `uint32` words along its last axis."""

import math
from typing import Any

import torch


def hash_words(key_high: Any, key_low: Any, high: Any, low: Any) -> Any:
    """The Threefry-2x32 hash. Words are held in `int64`, as PyTorch cannot add `uint32`s."""
    keys, mask = [key_high, key_low, key_high ^ key_low ^ 0x1BD11BDA], 0xFFFFFFFF
    high, low = (high + key_high) & mask, (low + key_low) & mask
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high = (high + low) & mask
            low = (low << turn | low >> 32 - turn) & mask ^ high
        high, low = (high + keys[group % 3]) & mask, (low + keys[(group + 1) % 3] + group) & mask
    return high, low


def threefry(*words: Any) -> Any:
    """The Threefry-2x32 hash of the last two `uint32` words, under the first two as a key."""
    high, low = hash_words(*(torch.as_tensor(word).long() for word in words))
    return high.to(torch.uint32), low.to(torch.uint32)


def hashed_positions(key: Any, shape: Any) -> Any:
    """Two random words for each position in `shape`, for each key."""
    key, counts = key.long(), torch.arange(math.prod(shape), device=key.device)
    words = hash_words(key[..., :1], key[..., 1:], counts >> 32, counts & 0xFFFFFFFF)
    return [word.reshape((*key.shape[:-1], *shape)) for word in words]


def random_key(seed: Any) -> Any:
    """The key for an integer seed."""
    high = seed.long() >> 32 if seed.itemsize == 8 else torch.zeros_like(seed.long())
    return torch.stack([high, seed.long()], dim=-1).to(torch.uint32)


def split_key(key: Any, shape: Any = 2) -> Any:
    """New keys that are independent of each other."""
    words = hashed_positions(key, (shape,) if isinstance(shape, int) else shape)
    return torch.stack(words, dim=-1).to(torch.uint32)


def fold_in(key: Any, data: Any) -> Any:
    """A new key that depends on `key` and on an integer."""
    key, word = key.long(), torch.as_tensor(data).long()
    return torch.stack(hash_words(key[..., 0], key[..., 1], 0, word), dim=-1).to(torch.uint32)


def random_bits(key: Any, shape: Any, dtype: Any = torch.uint32) -> Any:
    """Uniform unsigned integers."""
    high, low = hashed_positions(key, shape)
    return (high << 32 | low if dtype.itemsize == 8 else high ^ low).to(dtype)


def words_in_sequence(key: Any, count: int) -> Any:
    """Random words for each key, as JAX draws them without `jax_threefry_partitionable`."""
    key, counts = key.long(), torch.arange(count + count % 2, device=key.device) % max(count, 1)
    words = hash_words(key[..., :1], key[..., 1:], *counts.tensor_split(2))
    return torch.cat(words, dim=-1)[..., :count]


def split_key_in_sequence(key: Any, shape: Any) -> Any:
    """New keys that are independent of each other."""
    words = words_in_sequence(key, 2 * math.prod(shape))
    return words.reshape(*key.shape[:-1], *shape, 2).to(torch.uint32)


def random_bits_in_sequence(key: Any, shape: Any, dtype: Any = torch.uint32) -> Any:
    """Uniform unsigned integers."""
    count = math.prod(shape)
    words = words_in_sequence(key, -(-count * dtype.itemsize // 4))
    if dtype.itemsize == 8:
        bits = (words[..., :count] << 32 | words[..., count:]).to(dtype)
    else:
        bits = words.to(torch.uint32).contiguous().view(dtype)[..., :count]
    return bits.reshape((*key.shape[:-1], *shape))


def random_uniform(key: Any, shape: Any, dtype: Any = torch.float32) -> Any:
    """Uniform floats from zero up to, but not including, one."""
    high, low = hashed_positions(key, shape)
    mantissa = high << 20 | low >> 12 if dtype == torch.float64 else (high ^ low) >> 9
    return mantissa.to(dtype) * torch.finfo(dtype).eps


def random_normal(key: Any, shape: Any, dtype: Any = torch.float32) -> Any:
    """Standard normal floats."""
    above_minus_one = torch.finfo(dtype).eps / 2 - 1
    return math.sqrt(2) * torch.erfinv(2 * random_uniform(key, shape, dtype) + above_minus_one)
