"""Batch norms of both modes, with their `State`."""

import equinox as eqx
import jax


class NormedNet(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm
    rest: eqx.nn.Sequential

    def __init__(self, key):
        self.conv = eqx.nn.Conv2d(2, 3, 3, key=key)
        self.norm = eqx.nn.BatchNorm(3, axis_name="batch", momentum=0.8, mode="batch")
        self.rest = eqx.nn.Sequential(
            [eqx.nn.BatchNorm(3, "batch", mode="ema"), eqx.nn.AdaptiveMaxPool2d(1)]
        )

    def __call__(self, x, state):
        x, state = self.norm(self.conv(x), state)
        x, state = self.rest(jax.nn.relu(x), state)
        return x.ravel(), state
