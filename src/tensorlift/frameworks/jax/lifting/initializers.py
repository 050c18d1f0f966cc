"""`jax.nn.initializers`, as the plain data that `pivot/ops/layers.py` describes."""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.jax.lifting.arrays import as_shape
from tensorlift.frameworks.jax.lifting.table import read_dtype, reads
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same

_DISTRIBUTIONS = {
    "truncated_normal": "truncated_normal", "normal": "untruncated_normal", "uniform": "uniform"
}  # fmt: skip


def _named(name: str, *, dtype: Any = None) -> str:
    return name


for _family in ("glorot", "he", "lecun"):
    for _name in (f"{_family}_normal", f"{_family}_uniform"):
        reads(f"nn.initializers.{_name}")(functools.partial(_named, _name))
reads("nn.initializers.constant")(lambda value, dtype=None: ("constant", value))
reads("nn.initializers.normal")(lambda stddev=0.01, dtype=None: ("random_normal", 0.0, stddev))
reads("nn.initializers.uniform")(lambda scale=0.01, dtype=None: ("random_uniform", 0.0, scale))


@reads("nn.initializers.truncated_normal")
def _truncated(stddev: Any = 0.01, dtype: Any = None) -> Any:
    return "truncated_normal", 0.0, stddev


@reads("nn.initializers.orthogonal")
def _orthogonal(scale: Any = 1.0, *, dtype: Any = None) -> Any:
    return "orthogonal" if same(scale, 1) else ("orthogonal", scale)


@reads("nn.initializers.variance_scaling")
def _variance_scaling(scale: Any, fan: Any, distribution: Any, *, dtype: Any = None) -> Any:
    return "variance_scaling", scale, fan, mode("distribution", distribution, _DISTRIBUTIONS)


def initial_value(initializer: Any, shape: Any, dtype: Any = None) -> Code:
    """What a lifted initializer gives for a shape."""
    for value, name in enumerate(("zeros", "ones")):
        if same(initializer, name):
            return ops.full(value, shape=as_shape(shape), dtype=read_dtype(dtype, "float32"))
    require("dtype", read_dtype(dtype, "float32"), "float32")
    return ops.initial_weight(shape=as_shape(shape), initializer=initializer)


@reads(".initializer.call")
def _call(initializer: Any, key: Any, shape: Any, dtype: Any = None) -> Any:
    return initial_value(initializer, shape, dtype)
