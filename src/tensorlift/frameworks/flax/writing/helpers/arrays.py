"""Functions on arrays that JAX lacks, or has with another meaning."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


def make_activation(activation: Any, axis: int = -1) -> Any:
    """The function for an activation that is given by its name in Keras, as itself, or not."""
    if callable(activation):
        return activation
    special = {
        "linear": nnx.identity,
        "exponential": jnp.exp,
        "softsign": nnx.soft_sign,
        "gelu": functools.partial(nnx.gelu, approximate=False),
        "leaky_relu": functools.partial(nnx.leaky_relu, negative_slope=0.2),
    }
    if activation in ("softmax", "log_softmax", "glu"):
        return functools.partial(getattr(nnx, activation), axis=axis)
    return special.get(activation or "linear") or getattr(jax.nn, activation)


def normalize(x: Any, axis: int, epsilon: float = 1e-12) -> Any:
    """`x` over the larger of its Euclidean norm and `epsilon`."""
    return x / jnp.sqrt(jnp.maximum(jnp.sum(x * x, axis, keepdims=True), epsilon**2))


def norm(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The Euclidean norm, whose gradient at zero is zero and not NaN."""
    total = jnp.sum(x * x, axis, keepdims=keepdims)
    return jnp.where(total == 0, 0, jnp.sqrt(jnp.where(total == 0, 1, total)))


def deviation(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    """The standard deviation, whose gradient at zero is zero and not NaN."""
    squared = jnp.var(x, axis, ddof=ddof, keepdims=keepdims)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def layer_norm(
    x: Any, scale: Any = None, bias: Any = None, axis: Any = -1, epsilon: float = 1e-5
) -> Any:
    """Normalises the last axes, then scales and shifts them."""
    x = (x - x.mean(axis, keepdims=True)) * jax.lax.rsqrt(x.var(axis, keepdims=True) + epsilon)
    x = x if scale is None else x * scale[...]
    return x if bias is None else x + bias[...]


def add_bias(x: Any, bias: Any) -> Any:
    """`x + bias`, if there is one."""
    return x if bias is None else x + bias[...]


def is_array(value: Any) -> bool:
    """Whether `value` is an array or a weight."""
    return isinstance(value, jax.Array | nnx.Variable)


def lower_median(x: Any, axis: int, keepdims: bool = False) -> Any:
    """The middle value, or the smaller of the two middle ones."""
    middle = jnp.take(jnp.sort(x, axis), (x.shape[axis] - 1) // 2, axis)
    return jnp.expand_dims(middle, axis) if keepdims else middle


def row_products(pair: Any, axes: Any, cosine: bool = False) -> Any:
    """For each example, the dot products of two arrays along an axis of each."""
    x, y = (jnp.moveaxis(part, axis, -1) for part, axis in zip(pair, axes))
    if cosine:
        x, y = normalize(x, -1, 1e-7), normalize(y, -1, 1e-7)
    products = jax.vmap(jnp.inner)(x, y)
    return products if products.ndim > 1 else products[:, None]


def cross_entropy(
    scores: Any,
    labels: Any,
    normalized: bool = False,
    ignored: int = -100,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """The loss of integer labels, with the classes on axis 1. An `ignored` label does not count."""
    logs, kept = scores if normalized else nnx.log_softmax(scores, axis=1), labels != ignored
    losses = -jnp.take_along_axis(logs, jnp.where(kept, labels, 0)[:, None], axis=1)[:, 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * logs.mean(axis=1)
    losses = jnp.where(kept, losses, 0)
    if reduction == "none":
        return losses
    return losses.sum() / kept.sum() if reduction == "mean" else losses.sum()


def reshape_rows(x: Any, shape: Any) -> Any:
    """Reshapes each example of the batch."""
    return x.reshape(x.shape[0], *shape)


def unflatten(x: Any, axis: int, sizes: Any) -> Any:
    """Splits one axis into several."""
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis % x.ndim + 1 :])


def split_every(x: Any, size: int, axis: int) -> Any:
    """Parts of `size` cells, of which the last may be smaller."""
    return jnp.split(x, list(range(size, x.shape[axis], size)), axis)


def split_sizes(x: Any, sizes: Any, axis: int) -> Any:
    """Parts of these sizes."""
    return jnp.split(x, list(itertools.accumulate(sizes))[:-1], axis)


def put_along(x: Any, indices: Any, values: Any, axis: int, add: bool = False) -> Any:
    """A copy of `x` with `values` set, or added, at `indices` along one axis."""
    places = list(jnp.indices(indices.shape, sparse=True))
    values = values[tuple(places)] if jnp.ndim(values) else values
    places[axis] = indices
    return x.at[tuple(places)].add(values) if add else x.at[tuple(places)].set(values)


def pad_last(x: Any, amounts: Any, mode: str = "constant", value: float = 0.0) -> Any:
    """Pads the last axes by a pair of amounts each, of which a negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(amounts)) + [(max(a, 0), max(b, 0)) for a, b in amounts]
    x = jnp.pad(x, pairs, constant_values=value) if mode == "constant" else jnp.pad(x, pairs, mode)
    return x[(..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in amounts))]
