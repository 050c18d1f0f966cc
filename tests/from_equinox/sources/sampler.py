"""Noise in inference, and a depth that stays an argument."""

import equinox as eqx
import jax.numpy as jnp
import jax.random as jr


class Sampler(eqx.Module):
    encoder: eqx.nn.MLP
    scales: list

    def __init__(self, depth=2, *, key):
        self.encoder = eqx.nn.MLP(4, 6, 5, depth, final_activation=jnp.tanh, key=key)
        self.scales = [jnp.full(3, 0.5) for _ in range(depth)]

    def __call__(self, x, key):
        mean, log_variance = jnp.split(self.encoder(x), 2)
        for scale in self.scales:
            mean = scale * mean
        return mean + jnp.exp(0.5 * log_variance) * jr.normal(key, mean.shape)
