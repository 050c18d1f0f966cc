"""JAX's tensor code inside lifted models: the part that Flax's and Equinox's dialects share."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.jax.lifting import arrays, initializers, neural, sampling  # noqa: F401
from tensorlift.frameworks.jax.lifting.control import open_maps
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
from tensorlift.passes.batching import batch_examples
from tensorlift.passes.loops import write_loops
from tensorlift.passes.tidying import remove_dead_code
from tensorlift.pivot.models import Program

__all__ = [
    "Static",
    "dtype_name",
    "finish_arrays",
    "jax_dialect",
    "prepare_arrays",
    "read_dtype",
    "tensor_type",
]


def jax_dialect(*, packages: tuple[str, ...], **fields: Any) -> Dialect:
    """A dialect with JAX's own rules. It has to call `prepare_arrays` and `finish_arrays`."""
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
    open_maps(tree, static)
    drop_keys(tree, static, generators)
    plain_numbers(tree, static)


def finish_arrays(program: Program, *, per_example: bool = False) -> None:
    """Writes out loops and maps. With `per_example`, built-in layers take no batch."""
    write_loops(program)
    batch_examples(program, per_example=per_example)
    remove_dead_code(program.tree)
