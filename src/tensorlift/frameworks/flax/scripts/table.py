"""The tables of rules for Flax's scripts."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import nnx

from tensorlift.frameworks.flax.reading import DIALECT as MODELS
from tensorlift.scripting.dialect import ScriptDialect

DIALECT = ScriptDialect(
    models=MODELS,
    companions=("optax", "orbax", "grain", "chex"),
    stand_in=lambda kind: jnp.ones([size or 1 for size in kind.shape], kind.dtype),
    is_data=lambda value: False,
    decorators=(nnx.jit, jax.jit),
)
reads, methods, prepares = DIALECT.functions, DIALECT.methods, DIALECT.preparations.append
