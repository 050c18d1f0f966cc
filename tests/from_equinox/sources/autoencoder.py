"""Convolutions and pools with their paddings."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.random as jr


class Autoencoder(eqx.Module):
    encoder: eqx.nn.Sequential
    up: eqx.nn.ConvTranspose2d
    wide: eqx.nn.ConvTranspose2d
    slope: eqx.nn.PReLU
    bins: eqx.nn.AdaptiveAvgPool2d
    activation: Callable

    def __init__(self, activation=jax.nn.silu, *, key):
        keys = iter(jr.split(key, 5))
        self.activation = activation
        self.encoder = eqx.nn.Sequential(
            [
                eqx.nn.Conv2d(2, 4, 3, stride=2, padding="SAME", key=next(keys)),
                eqx.nn.GroupNorm(2, 4),
                eqx.nn.Lambda(activation),
                eqx.nn.Conv2d(4, 4, 3, padding=1, padding_mode="REFLECT", key=next(keys)),
                eqx.nn.AvgPool2d(2, padding=1),
                eqx.nn.Conv2d(4, 4, 2, padding=((1, 0), (0, 0)), groups=2, key=next(keys)),
                eqx.nn.MaxPool2d(2, 2, use_ceil=True),
            ]
        )
        self.up = eqx.nn.ConvTranspose2d(4, 3, 3, 2, (1, 0), 1, key=next(keys))
        self.wide = eqx.nn.ConvTranspose2d(3, 2, 3, 2, padding="SAME", key=next(keys))
        self.slope = eqx.nn.PReLU()
        self.bins = eqx.nn.AdaptiveAvgPool2d((3, 2))

    def __call__(self, image):
        code = self.encoder(image)
        x = self.activation(self.up(code * code.mean(axis=(1, 2))[:, None, None].max()))
        channels, height, width = x.shape
        larger = jax.image.resize(x, (channels, 2 * height, 2 * width), "bilinear")
        return {"image": self.wide(self.slope(x)), "summary": self.bins(larger)}
