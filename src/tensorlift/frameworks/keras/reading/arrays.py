"""More of `keras.ops` and TensorFlow: orders, picks, norms, and ways to make a tensor."""

from __future__ import annotations

import ast
import functools
from typing import Any

# Some rules here replace general ones there.
from tensorlift.frameworks.keras.reading import tensors  # noqa: F401
from tensorlift.frameworks.keras.reading.dialect import reads
from tensorlift.lifting.arrays import NUMPY, as_tuple
from tensorlift.lifting.rules import require, shifted
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, conditional, same, to_node
from tensorlift.pivot.evidence import fixed

for _raw, _name in {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "asinh": "arcsinh", "atanh": "arctanh",
    "is_nan": "isnan", "is_inf": "isinf", "is_finite": "isfinite", "atan2": "arctan2",
    "floordiv": "floor_divide", "floormod": "mod", "truediv": "divide",
    **{name: name for name in ["tan", "sinh", "cosh", "round", "reciprocal", "cumsum", "cumprod"]},
    **{f"logical_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")},
}.items():  # fmt: skip
    reads(f"tf.math.{_raw}")(NUMPY[_name])
for _name in ("sort", "argsort", "roll", "repeat", "eye", "meshgrid"):
    reads(f"tf.{_name}")(NUMPY[_name])
reads("tf.nn.bias_add")(NUMPY["add"])
reads("tf.rank")(NUMPY["ndim"])
reads("ops.norm", "tf.norm")(NUMPY["linalg.norm"])


# Elementwise


@reads("ops.elu", "keras.activations.elu")
def _elu(x: Code, alpha: Any = 1.0) -> Any:
    return ops.elu(x, alpha=alpha)


for _name, _definition in (("hard_shrink", ops.hard_shrink), ("soft_shrink", ops.soft_shrink)):
    reads(f"ops.{_name}", f"keras.activations.{_name}")(
        functools.partial(lambda shrink, x, threshold=0.5: shrink(x, level=threshold), _definition)
    )
reads("ops.celu", "keras.activations.celu")(lambda x, alpha=1.0: ops.celu(x, alpha=alpha))


@reads("ops.threshold", "keras.activations.threshold")
def _threshold(x: Code, threshold: Any, default_value: Any) -> Any:
    return ops.threshold(x, level=threshold, value=default_value)


@reads("ops.glu", "keras.activations.glu")
def _glu(x: Code, axis: Any = -1) -> Any:
    return ops.glu(x, axis=axis)


@reads("tf.math.squared_difference")
def _squared_gap(x: Code, y: Code) -> Any:
    return ops.square(ops.subtract(x, y))


@reads("ops.divide_no_nan", "tf.math.divide_no_nan")
def _safe_quotient(x: Code, y: Code) -> Any:
    return ops.where(ops.equal(y, 0), 0.0, ops.divide(x, ops.where(ops.equal(y, 0), 1.0, y)))


@reads("tf.add_n")
def _total(inputs: Any) -> Any:
    return ops.merge(inputs, how="add")


@reads("ops.cond", "tf.cond")
def _either(pred: Any, true_fn: Code, false_fn: Code) -> Any:
    arms = (to_node(arm) for arm in (true_fn, false_fn))
    bodies = (arm.body if isinstance(arm, ast.Lambda) else ast.Call(arm, [], []) for arm in arms)
    return conditional(pred, *bodies)


# Along an axis


@reads("ops.moments", "tf.nn.moments")
def _moments(x: Code, axes: Any, *, keepdims: Any = False) -> Any:
    along = {"axis": as_tuple(axes), "keepdims": keepdims}
    return ops.reduce_mean(x, **along), ops.variance(x, correction=0, **along)


@reads("ops.logsumexp", "tf.reduce_logsumexp")
def _logsumexp(x: Code, axis: Any, keepdims: Any = False) -> Any:
    return ops.logsumexp(x, axis=as_tuple(axis), keepdims=keepdims)


def _raw_position(definition: Any, input: Code, axis: Any = 0, output_type: Any = "int64") -> Any:
    found = definition(input, axis=axis)
    return found if same(output_type, "int64") else ops.cast(found, dtype=output_type)


for _definition in (ops.argmax, ops.argmin):
    reads(f"tf.{_definition.name}")(functools.partial(_raw_position, _definition))


@reads("ops.normalize")
def _normalize(x: Code, axis: Any = -1) -> Any:
    return ops.normalize(x, axis=axis, epsilon=1e-7)


@reads("tf.math.l2_normalize")
def _raw_normalize(x: Code, axis: Any = None, epsilon: Any = 1e-12) -> Any:
    return ops.normalize(x, axis=axis, epsilon=epsilon**0.5)  # It bounds the square of the norm.


@reads("ops.top_k", "tf.math.top_k")
def _top(x: Code, k: Any) -> Any:
    return ops.top_k(x, k=k, axis=-1)


@reads("tf.gather", "tf.nn.embedding_lookup")
def _gather(params: Code, indices: Any, *, axis: Any = 0) -> Any:
    return ops.pick(params, indices, axis=axis)


@reads("ops.unstack", "tf.unstack")
def _unstack(x: Code, num: Any = None, axis: Any = 0) -> Any:
    return ops.axis_slices(x, axis=axis)


@reads("tf.linalg.band_part")
def _band(input: Code, num_lower: Any, num_upper: Any) -> Any:
    if fixed(num_lower) >= 0:
        input = ops.triangle(input, upper=True, diagonal=-fixed(num_lower))
    return input if fixed(num_upper) < 0 else NUMPY["tril"](input, num_upper)


@reads("ops.dot_product_attention")
def _attend(
    query: Code, key: Code, value: Code, *, scale: Any = None, is_causal: Any = False
) -> Any:
    heads_first = (ops.swap_axes(x, first=1, second=2) for x in (query, key, value))
    mixed = ops.attend(*heads_first, None, causal=is_causal, scale=scale, rate=0)
    return ops.swap_axes(mixed, first=1, second=2)


# New tensors


@reads("ops.full")
def _full(shape: Any, fill_value: Any, dtype: Any = "float32") -> Any:
    return ops.full(fill_value, shape=as_tuple(shape), dtype=dtype)


@reads("ops.one_hot")
def _one_hot(x: Code, num_classes: Any, *, dtype: Any = "float32") -> Any:
    return ops.indicator(x, count=num_classes, dtype=dtype)


@reads("tf.one_hot")
def _raw_one_hot(indices: Code, depth: Any, *, dtype: Any = "float32") -> Any:
    return ops.indicator(indices, count=depth, dtype=dtype)


@reads("keras.random.normal", "tf.random.normal")
def _normal(shape: Any, mean: Any = 0, stddev: Any = 1, *, seed: Any = None) -> Any:
    return shifted(ops.noise(shape=as_tuple(shape), distribution="normal"), stddev, mean)


@reads("keras.random.uniform", "tf.random.uniform")
def _uniform(shape: Any, minval: Any = 0, maxval: Any = 1, *, seed: Any = None) -> Any:
    drawn = ops.noise(shape=as_tuple(shape), distribution="uniform")
    return shifted(drawn, maxval if same(minval, 0) else maxval - minval, minval)


@reads("keras.random.categorical", "tf.random.categorical")
def _categorical(logits: Code, num_samples: Any, *, dtype: Any = "int64", seed: Any = None) -> Any:
    require("num_samples", num_samples, 1)
    return ops.draw_class(ops.softmax(logits, axis=-1))


@reads("keras.random.SeedGenerator")
def _generator(seed: Any = None) -> None:
    """The target draws from a generator of its own."""
