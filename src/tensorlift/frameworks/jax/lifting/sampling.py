"""The samplers of `jax.random`. Their keys are gone, as the target draws from its own generator."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.jax.lifting.arrays import as_shape
from tensorlift.frameworks.jax.lifting.table import read_dtype, reads
from tensorlift.lifting.rules import require, shifted
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, to_node
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor


def _noise(distribution: str, shape: Any, dtype: Any) -> Code:
    require("dtype", read_dtype(dtype, "float32"), "float32")
    if is_op(node := to_node(shape), ops.shape_of):
        return ops.noise_like(node.operands[0], distribution=distribution)  # type: ignore[attr-defined]
    return ops.noise(shape=as_shape(shape), distribution=distribution)


@reads("random.normal")
def _normal(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    return _noise("normal", shape, dtype)


@reads("random.uniform")
def _uniform(key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0, maxval: Any = 1) -> Any:
    width = maxval if same(minval, 0) else maxval - minval
    return shifted(_noise("uniform", shape, dtype), width, minval)


@reads("random.bernoulli")
def _bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Any:
    if shape is None:
        shape = ops.shape_of(p) if is_tensor(p) else ()
    return ops.less(_noise("uniform", shape, None), p)


@reads("random.truncated_normal")
def _truncated(key: Any, lower: Any, upper: Any, shape: Any = (), dtype: Any = None) -> Any:
    require("the bounds", (lower, upper), (-2, 2))
    require("dtype", read_dtype(dtype, "float32"), "float32")
    return ops.initial_weight(shape=as_shape(shape), initializer=("truncated_normal", 0.0, 1.0))


@reads("random.gumbel")
def _gumbel(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    return ops.negative(ops.log(ops.negative(ops.log(_noise("uniform", shape, dtype)))))


@reads("random.categorical")
def _categorical(key: Any, logits: Code, axis: Any = -1) -> Any:
    best = ops.argmax(ops.add(logits, _gumbel(key, ops.shape_of(logits))), axis=axis)
    return ops.cast(best, dtype="int32")
