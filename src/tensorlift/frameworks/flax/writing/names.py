"""The printed names of Flax NNX, and its tables of rules."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorlift.frameworks.jax.writing  # noqa: F401
from tensorlift.frameworks.jax.writing import table
from tensorlift.frameworks.jax.writing.core import spell_dtype
from tensorlift.frameworks.jax.writing.table import jax, jnp, lax
from tensorlift.pivot.code import Code, Helpers, builtin, member
from tensorlift.pivot.evidence import known
from tensorlift.pivot.nodes import PivotNode
from tensorlift.pivot.notes import note
from tensorlift.printing.lowering import Rules

__all__ = ["jax", "jnp", "lax"]

nnx = member("flax", "nnx")
partial = member("functools", "partial")


def helpers_of(subject: str) -> Helpers:
    return Helpers(Path(__file__).with_name("helpers") / f"{subject}.py")


writes = Rules("Flax NNX")
writes.table.update(table.writes.table)
writes_layer = Rules("Flax NNX")


class Generators(PivotNode):
    """The `nnx.Rngs` that is at hand. `generators.py` sees to it that there is one."""

    _fields = ()


def rngs() -> Code:
    return Code(Generators())


def dtype_of(dtype: Any) -> Any:
    """A 64-bit type is Python's, which JAX takes for the widest that it is set to."""
    dtype = known(dtype)
    if not isinstance(dtype, str):
        return dtype
    if dtype == "float64":
        note("changed", "precision", "`float64` is `float32` unless `jax_enable_x64` is set")
    plain = {"int64": "int", "float64": "float", "bool": "bool"}
    return builtin(plain[dtype]) if dtype in plain else spell_dtype(dtype)


def declare_kink() -> None:
    note("declared", "tie-gradient", "exactly at a kink or a tie, JAX picks another gradient")
