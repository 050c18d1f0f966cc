"""JAX's arrays, keys and dtypes as the lifter sees them, and the tables of its rules."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from tensorlift.lifting.dialect import Table
from tensorlift.pivot.code import Code, to_node
from tensorlift.pivot.evidence import examples, known
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.nodes import Imported

Static = Callable[[ast.expr], Any]
TENSOR_CLASSES = (jax.Array,)
CALLS = Table()
ATTRIBUTES = Table()

_ROOTS = {"jax": jax, "jnp": jnp, "nn": jax.nn, "lax": jax.lax, "random": jax.random}
_NARROW = {"float64": "float32", "int64": "int32"}


def find(*paths: str) -> list[Any]:
    """The objects at dotted paths such as `nn.relu`, as far as this release has them."""
    found = []
    for root, *names in (path.split(".") for path in paths):
        found.append(
            functools.reduce(lambda at, name: getattr(at, name, None), names, _ROOTS[root])
        )
    return [value for value in found if value is not None]


def is_one_of(value: Any, *paths: str) -> bool:
    return any(value is found for found in find(*paths))


def reads(*paths: str) -> Any:
    """Registers a rule for the objects at `paths`. A path such as `.sum` is a method of arrays."""
    methods = [path[1:] for path in paths if path[0] == "."]
    return CALLS(*methods, *find(*(path for path in paths if path[0] != ".")))


def is_key(value: Any) -> bool:
    """Whether `value` holds random keys: typed ones, or the pairs that `PRNGKey` makes."""
    if not isinstance(value, jax.Array):
        return False
    typed = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return typed or (value.dtype == np.uint32 and value.shape[-1:] == (2,))


def tensor_type(value: Any) -> TensorType | None:
    """The type of an array. Under `vmap`, that of one example. Keys are no tensors."""
    if not isinstance(value, jax.Array) or is_key(value):
        return None
    return TensorType(tuple(value.shape), value.dtype.name)


def dtype_name(value: Any) -> str | None:
    """The dtype that JAX makes of one of its scalar types or of a NumPy dtype."""
    if not isinstance(value, type(jnp.float32) | np.dtype):
        return None
    return _canonical(value)


def read_dtype(dtype: Any, default: Any = None) -> Any:
    """A `dtype` argument, which may also be one of Python's or NumPy's types."""
    dtype, seen = known(dtype), examples(dtype)
    if dtype is None or (seen and all(example is None for example in seen)):
        return default if dtype is None or default is None else _or_else(dtype, default)
    if isinstance(dtype, str):
        return _canonical(dtype)
    match to_node(dtype):
        case ast.Name("float" | "int" | "bool" as name):
            return _canonical(name)
        case ast.Attribute(Imported(module="numpy"), name):
            return _canonical(name)
    return dtype


def _or_else(dtype: Code, default: Any) -> Code:
    return Code(ast.BoolOp(ast.Or(), [to_node(dtype), to_node(default)]))


def _canonical(dtype: Any) -> str:
    name = np.dtype(dtype).name
    return name if jax.config.read("jax_enable_x64") else _NARROW.get(name, name)
