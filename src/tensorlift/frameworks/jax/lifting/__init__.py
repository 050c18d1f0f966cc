"""JAX's tensor code inside lifted models: the part that Flax's and Equinox's dialects share."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.jax.lifting import arrays, initializers, neural, sampling  # noqa: F401
from tensorlift.frameworks.jax.lifting.keys import drop_keys
from tensorlift.frameworks.jax.lifting.numbers import plain_numbers
from tensorlift.frameworks.jax.lifting.syntax import spell_out
from tensorlift.frameworks.jax.lifting.table import (
    ATTRIBUTES,
    CALLS,
    TENSOR_CLASSES,
    Static,
    dtype_name,
    read_dtype,
    tensor_type,
)
from tensorlift.lifting.dialect import Dialect

__all__ = ["Static", "dtype_name", "jax_dialect", "prepare_arrays", "read_dtype", "tensor_type"]


def jax_dialect(*, packages: tuple[str, ...], **fields: Any) -> Dialect:
    """A dialect with JAX's own rules. Its `prepare` has to end with `prepare_arrays`."""
    shared: dict[str, Any] = {
        "tensor_type": tensor_type,
        "dtype_name": dtype_name,
        "tensor_classes": TENSOR_CLASSES,
        "synonyms": {"a_min": "min", "a_max": "max"},
        "idle_keywords": ("precision", "optimize", "device", "copy", "implementation"),
    }
    dialect = Dialect(packages=(*packages, "jax", "jaxlib", "jaxtyping"), **(shared | fields))
    for ours, theirs in ((CALLS, dialect.calls), (ATTRIBUTES, dialect.tensor_attributes)):
        for key in ours:
            theirs(key)(ours[key])
    neural.read_resizing(dialect)
    return dialect


def prepare_arrays(tree: ast.stmt, static: Static, generators: tuple[type, ...] = ()) -> None:
    """Rewrites what no rule for a single call can read, and removes the random keys.

    Instances of `generators`, which hand out keys, go with them.
    """
    spell_out(tree, static)
    drop_keys(tree, static, generators)
    plain_numbers(tree, static)
