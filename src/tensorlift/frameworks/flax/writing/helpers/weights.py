"""Copying, filling, freezing and penalising the weights of layers."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


def clone(layer: Any, *, rngs: Any) -> Any:
    """A copy of `layer` that shares no weight with it, and draws other random numbers."""
    twin = nnx.clone(layer)
    for _, node in nnx.iter_graph(twin):
        if isinstance(node, nnx.RngKey):
            node[...] = rngs.dropout()
    return twin


def learned_weights(layer: Any) -> Any:
    """The weights that training may change."""
    return iter(jax.tree.leaves(nnx.state(layer, nnx.Param)))


class Frozen(nnx.Variable):
    """A weight that `nnx.grad` and optimizers leave alone, as it is no `nnx.Param`."""


def set_trainable(layer: Any, trainable: bool) -> Any:
    """`layer`, with its weights frozen or thawed."""
    for _, node in nnx.iter_graph(layer):
        if isinstance(node, nnx.Param | Frozen):
            node.__class__ = nnx.Param if trainable else Frozen  # In place, so that ties hold.
    return layer


def uniform(low: float, high: float) -> Any:
    """An initializer that draws evenly between two bounds."""
    return lambda key, shape, dtype=float: jax.random.uniform(key, shape, dtype, low, high)


def shifted(initializer: Any, mean: float) -> Any:
    """An initializer that draws around `mean`, from one that draws around zero."""
    return lambda *args: initializer(*args) + mean


def for_any_rank(initializer: Any) -> Any:
    """An initializer that goes by fans, for a vector too: both of its fans are its length."""

    def draw(key: Any, shape: Any, dtype: Any = float) -> Any:
        return initializer(key, (*shape, 1, 1) if len(shape) < 2 else shape, dtype).reshape(shape)

    return draw


def make_initializer(described: Any) -> Any:
    """The initializer for one of Keras's names, or for a tuple of a name and its arguments."""
    described = described if isinstance(described, tuple) else [described or "glorot_uniform"]
    name, *args = described
    if name in ("uniform", "random_uniform"):
        return uniform(*(args or (-0.05, 0.05)))
    if name in ("normal", "random_normal", "truncated_normal"):
        mean, deviation = args or (0, 0.05)
        return shifted(getattr(nnx.initializers, name.removeprefix("random_"))(deviation), mean)
    if name == "variance_scaling":
        args[2] = {"normal": "truncated_normal", "untruncated_normal": "normal"}.get(
            args[2], args[2]
        )
    name = {"zeros": "zeros_init", "ones": "ones_init"}.get(name, name)
    return for_any_rank(getattr(nnx.initializers, name)(*args))


def fill(weight: Any, initializer: Any, *, rngs: Any) -> None:
    """Gives new values to a weight whose axes are (out, in, ...)."""
    weight[...] = initializer(rngs.params(), weight.shape[::-1], weight.dtype).T


def initialize(model: Any, *kinds: type, weight: Any = None, bias: Any = None, rngs: Any) -> None:
    """Gives new weights to `model`, or to those of its layers that are of `kinds`."""
    layers = [model]
    for layer in layers:
        if not isinstance(layer, nnx.RNNCellBase):
            layers += [child for child in vars(layer).values() if isinstance(child, nnx.Module)]
        for name, draw in dict(kernel=weight, scale=weight, embedding=weight, bias=bias).items():
            held = getattr(layer, name, None)
            if draw and isinstance(held, nnx.Variable) and isinstance(layer, kinds or object):
                axes = (1, 0) if name == "embedding" else range(held.ndim)  # Its width is fan-in.
                values = draw(rngs.params(), tuple(held.shape[axis] for axis in axes), held.dtype)
                held[...] = values.transpose(*axes)


def regularized(layer: Any, **penalties: Any) -> Any:
    """`layer`, with factors for its named weights. Add `regularization_loss` to the loss."""
    layer.penalties, layer.penalty = penalties, regularization_loss
    return layer


def regularization_loss(model: Any) -> Any:
    """The sum of the penalties on the weights that are being trained."""
    total = 0
    for _, layer in nnx.iter_modules(model):
        for name, factors in getattr(layer, "penalties", {}).items():
            if factors and isinstance(weight := getattr(layer, name), nnx.Param):
                total += factors.get("l1", 0) * jnp.abs(weight[...]).sum()
                total += factors.get("l2", 0) * jnp.square(weight[...]).sum()
    return total
