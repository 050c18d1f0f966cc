"""A list of layers and plain functions, for one example."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jaxtyping import Array, Float


class DigitNet(eqx.Module):
    layers: list

    def __init__(self, key, width=3):
        key1, key2, key3 = jr.split(key, 3)
        # Plain functions stand between the layers.
        self.layers = [
            eqx.nn.Conv2d(1, width, kernel_size=4, key=key1),
            eqx.nn.MaxPool2d(kernel_size=2),
            jax.nn.relu,
            jnp.ravel,
            eqx.nn.Linear(width * 16, 12, key=key2),
            jax.nn.sigmoid,
            eqx.nn.Linear(12, 10, key=key3),
            jax.nn.log_softmax,
        ]

    def __call__(self, x: Float[Array, "1 8 8"]) -> Array:  # noqa: F722
        for layer in self.layers:
            x = layer(x)
        return x
