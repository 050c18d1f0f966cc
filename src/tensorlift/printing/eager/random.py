"""The rules for JAX's random numbers, given a target's helpers for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, Helpers, unless
from tensorlift.pivot.definitions import Definition
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import bare


def random_rules(random: Helpers, dtype_name: Callable[[str], Code]) -> dict[Definition, Rule]:
    """The rules that call the functions of the helper file `random`."""

    def write_split_key(key: Code, *, shape: Any, partitionable: bool) -> Code:
        if not partitionable:
            return random.split_key_in_sequence(key, shape)
        return random.split_key(key, unless(shape[0], 2) if len(shape) == 1 else shape)

    def write_random_bits(key: Code, *, shape: Any, dtype: str, partitionable: bool) -> Code:
        draw = random.random_bits if partitionable else random.random_bits_in_sequence
        return draw(key, shape, OMIT if dtype == "uint32" else dtype_name(dtype))

    def sampler(draw: Code) -> Rule:
        return lambda key, shape, dtype: draw(
            key, shape, OMIT if dtype == "float32" else dtype_name(dtype)
        )

    return {
        ops.threefry: random.threefry,
        ops.seed_key: lambda seed, generator: random.random_key(seed),
        ops.split_key: write_split_key,
        ops.fold_key: lambda key, data: random.fold_in(key, bare(data)),
        ops.random_bits: write_random_bits,
        ops.random_uniform: sampler(random.random_uniform),
        ops.random_normal: sampler(random.random_normal),
    }
