"""Random keys and bits."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.numpy.writing.table import dtype_name, helpers_in, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code
from tensorlift.printing.eager.random import random_rules

random = helpers_in("random")

writes.table.update(random_rules(random, dtype_name))


@writes(ops.generate_bits)
def write_generate_bits(state: Code, *, shape: Any, dtype: str, algorithm: str) -> Code:
    # XLA's default is Philox on CPUs and GPUs.
    generate = random.threefry_bits if algorithm == "three_fry" else random.philox_bits
    return generate(state, shape, dtype_name(dtype))
