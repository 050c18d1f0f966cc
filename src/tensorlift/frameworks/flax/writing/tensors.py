"""Arithmetic, activations and reductions, where a model needs another rule than a function.

A model's code serves inputs of other ranks than the example's, so no rule here goes by the rank.
"""

from __future__ import annotations

import functools
from typing import Any

from tensorlift.frameworks.flax.writing.names import (
    declare_kink,
    dtype_of,
    helpers_of,
    jax,
    jnp,
    lax,
    nnx,
    partial,
    writes,
    writes_layer,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, from_node, same, to_node, unless
from tensorlift.pivot.evidence import is_tensor

helpers = helpers_of("arrays")

_SAME_NAME = "relu relu6 silu selu sigmoid softplus log_sigmoid hard_sigmoid hard_silu"
for _name in _SAME_NAME.split():
    writes.table[getattr(ops, _name)] = getattr(nnx, _name)
writes.table.update(
    {
        ops.hard_tanh: nnx.hard_tanh,
        ops.softsign: nnx.soft_sign,
        ops.mish: jax.nn.mish,
        ops.round_even: jnp.round,
        ops.is_infinite: jnp.isinf,
        ops.count_elements: jnp.size,
    }
)
writes(ops.gelu)(lambda x, approximate: nnx.gelu(x, approximate=unless(approximate, True)))
writes(ops.elu)(lambda x, alpha: nnx.elu(x, unless(alpha, 1)))
writes(ops.celu)(lambda x, alpha: nnx.celu(x, unless(alpha, 1)))
writes(ops.glu)(lambda x, axis: nnx.glu(x, axis=unless(axis, -1)))
writes(ops.softmax)(lambda x, axis: nnx.softmax(x, axis=unless(axis, -1)))
writes(ops.log_softmax)(lambda x, axis: nnx.log_softmax(x, axis=unless(axis, -1)))
writes(ops.normalize)(lambda x, axis, epsilon: helpers.normalize(x, axis, unless(epsilon, 1e-12)))
writes(ops.add_optional)(lambda x, y: helpers.add_bias(x, y))
writes(ops.is_array)(lambda value: helpers.is_array(value))

writes_layer(ops.identity)(lambda: nnx.identity)
writes_layer(ops.call_function)(lambda function: function)
writes_layer(ops.model_input)(lambda shape, dtype: [])


@writes_layer(ops.activation)
def activation(*, function: Any, axis: Any = -1) -> Any:
    declare_kink()
    return helpers.make_activation(function, axis=unless(axis, -1))


@writes(ops.activation)
def _activated(x: Code, *, function: Any, axis: Any) -> Any:
    return activation(function=function, axis=axis)(x)


@writes_layer(ops.gelu)
def gelu_layer(*, approximate: Any) -> Any:
    return nnx.gelu if same(approximate, True) else partial(nnx.gelu, approximate=approximate)


@writes(ops.leaky_relu)
def _leaky_relu(x: Code, *, slope: Any) -> Any:
    declare_kink()
    return nnx.leaky_relu(x, unless(slope, 0.01))


def _kinked(function: Code, *operands: Code) -> Any:
    declare_kink()
    return function(*operands)


for _definition, _function in (
    (ops.absolute, jnp.abs), (ops.clip, jnp.clip), (ops.maximum, jnp.maximum),
    (ops.minimum, jnp.minimum),
):  # fmt: skip
    writes(_definition)(functools.partial(_kinked, _function))


@writes(ops.rescale)
def _rescale(x: Code, *, scale: Any, offset: Any) -> Any:
    scale, offset = (jnp.array(n) if isinstance(n, tuple | list) else n for n in (scale, offset))
    return x * scale if same(offset, 0) else x * scale + offset


@writes(ops.cast)
def _cast(x: Code, *, dtype: Any) -> Any:
    return x.astype(dtype_of(dtype)) if is_tensor(x) else jnp.asarray(x, dtype_of(dtype))


def _reduction(function: Code, x: Code, *, axis: Any, keepdims: Any, correction: Any = 0) -> Any:
    return function(
        x, axis=unless(axis, None), ddof=unless(correction, 0), keepdims=unless(keepdims, False)
    )


for _definition, _function in {
    ops.reduce_sum: jnp.sum, ops.reduce_mean: jnp.mean, ops.reduce_prod: jnp.prod,
    ops.reduce_max: jnp.max, ops.reduce_min: jnp.min, ops.reduce_any: jnp.any,
    ops.reduce_all: jnp.all, ops.argmax: jnp.argmax, ops.argmin: jnp.argmin,
    ops.variance: jnp.var, ops.standard_deviation: helpers.deviation,
    ops.logsumexp: nnx.logsumexp,
}.items():  # fmt: skip
    writes(_definition)(functools.partial(_reduction, _function))


def _running(name: str, x: Code, *, axis: Any, reverse: Any) -> Any:
    if not reverse:
        return getattr(jnp, name)(x, axis=axis)
    return jnp.flip(getattr(jnp, name)(jnp.flip(x, axis), axis=axis), axis)


for _name in ("cumsum", "cumprod"):
    writes(getattr(ops, _name))(functools.partial(_running, _name))

writes(ops.sort)(lambda x, axis, stable: jnp.sort(x, axis=unless(axis, -1)))
writes(ops.argsort)(lambda x, axis, stable, dtype: jnp.argsort(x, axis=unless(axis, -1)))
writes(ops.top_k)(lambda x, k, axis: lax.top_k(x, k, axis=unless(axis, -1)))


@writes(ops.lower_median)
def _median(x: Code, *, axis: Any, keepdims: Any) -> Any:
    return helpers.lower_median(x, axis, keepdims=unless(keepdims, False))


@writes(ops.vector_norm)
def _norm(x: Code, *, order: int, axis: Any, keepdims: Any) -> Any:
    if order == 1:
        return ops.reduce_sum(ops.absolute(x), axis=axis, keepdims=keepdims)
    return helpers.norm(x, axis=unless(axis, None), keepdims=unless(keepdims, False))


@writes(ops.normalize_features)
def _normalize_features(x: Code, scale: Code, bias: Code, *, axis: Any, epsilon: Any) -> Any:
    given = {
        name: OMIT if same(from_node(to_node(value)), None) else value
        for name, value in (("scale", scale), ("bias", bias))
    }
    return helpers.layer_norm(x, **given, axis=unless(axis, -1), epsilon=unless(epsilon, 1e-5))


@writes(ops.row_products)
def _products(pair: Code, *, axes: Any, normalize: Any) -> Any:
    return helpers.row_products(pair, axes, cosine=unless(normalize, False))


@writes(ops.class_loss)
def _class_loss(
    scores: Code, labels: Code, *, normalized: bool, ignored: Any, smoothing: Any, reduction: Any
) -> Any:
    return helpers.cross_entropy(
        scores, labels, normalized=unless(normalized, False), ignored=unless(ignored, -100),
        smoothing=unless(smoothing, 0), reduction=unless(reduction, "mean"),
    )  # fmt: skip
