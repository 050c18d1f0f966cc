"""Layers that `flax.nnx` lacks."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


class TiedLinear(nnx.Module):
    """A linear layer whose kernel is the transposed table of an embedding."""

    def __init__(self, table: Any, use_bias: bool = False) -> None:
        self.table = table
        if use_bias:
            self.bias = nnx.Param(jnp.zeros(table.num_embeddings))
        self.use_bias = use_bias

    def __call__(self, x: Any) -> Any:
        return self.table.attend(x) + self.bias[...] if self.use_bias else self.table.attend(x)


class PaddedEmbed(nnx.Embed):
    """An embedding whose row at `padding_index` starts as zeros and gets no gradient."""

    def __init__(self, count: int, features: int, padding_index: Any, **options: Any) -> None:
        super().__init__(count, features, **options)
        self.padding_index = None if padding_index is None else padding_index % count
        if padding_index is not None:
            self.embedding[padding_index] = 0

    def __call__(self, ids: Any) -> Any:
        rows = super().__call__(ids)
        padded = ids[..., None] == self.padding_index
        return jnp.where(padded, jax.lax.stop_gradient(rows), rows)


class Bilinear(nnx.Module):
    """`x @ kernel @ y` for each output."""

    def __init__(
        self, first: int, second: int, out_features: int, use_bias: bool = True, *, rngs: Any
    ) -> None:
        self.kernel = nnx.Param(rngs.params.lecun_normal()((out_features, first, second)))
        self.bias = nnx.Param(jnp.zeros(out_features)) if use_bias else None

    def __call__(self, x: Any, y: Any) -> Any:
        result = jnp.einsum("...i,oij,...j->...o", x, self.kernel[...], y)
        return result if self.bias is None else result + self.bias[...]


class GroupedConvTranspose(nnx.ConvTranspose):
    """A transposed convolution of each group of channels by itself."""

    def __init__(
        self, in_features: int, out_features: int, kernel_size: Any, groups: int, **options: Any
    ) -> None:
        super().__init__(
            in_features, out_features // groups, kernel_size, transpose_kernel=True, **options
        )
        self.groups = groups
        if self.use_bias:
            self.bias = nnx.Param(jnp.zeros(out_features))

    def __call__(self, x: Any) -> Any:
        strides, gaps = (
            (n or 1,) * (x.ndim - 2) if isinstance(n or 1, int) else n
            for n in (self.strides, self.kernel_dilation)
        )

        def spread(part: Any, kernel: Any) -> Any:
            return jax.lax.conv_transpose(
                part, kernel, strides, self.padding, gaps, transpose_kernel=True
            )

        split = (a.reshape(*a.shape[:-1], self.groups, -1) for a in (x, self.kernel[...]))
        y = jax.lax.collapse(jax.vmap(spread, -2, -2)(*split), -2)
        return y + self.bias[...] if self.use_bias else y


class PReLU(nnx.Module):
    """A leaky ReLU whose learned slopes, of this shape, are spread over the last axes."""

    def __init__(self, shape: Any, start: float) -> None:
        self.slope = nnx.Param(jnp.full(shape, start, dtype=float))

    def __call__(self, x: Any) -> Any:
        return jnp.where(x > 0, x, self.slope[...] * x)


def standardize(x: Any, mean: Any, variance: Any) -> Any:
    """Shifts and scales each channel."""
    return (x - mean) / jnp.maximum(jnp.sqrt(variance), 1e-7)


class Standardize(nnx.Module):
    """Applies the statistics of a data set, which are stored with the weights."""

    def __init__(self, channels: int) -> None:
        self.mean = nnx.Variable(jnp.zeros(channels))
        self.variance = nnx.Variable(jnp.ones(channels))
        self.count = nnx.Variable(jnp.array(0))

    def __call__(self, x: Any) -> Any:
        return standardize(x, self.mean[...], self.variance[...])


class FixedStandardize(nnx.Module):
    """Applies given statistics of a data set."""

    def __init__(self, mean: Any, variance: Any) -> None:
        self.mean, self.variance = jnp.array(mean, float), jnp.array(variance, float)

    def __call__(self, x: Any) -> Any:
        return standardize(x, self.mean, self.variance)


class StochasticDepth(nnx.Dropout):
    """Dropout of whole examples."""

    def __call__(self, x: Any) -> Any:
        return x * super().__call__(jnp.ones((x.shape[0],) + (1,) * (x.ndim - 1), x.dtype))


class AlphaDropout(nnx.Dropout):
    """The dropout that keeps the mean and variance of SELU's outputs."""

    def __call__(self, x: Any) -> Any:
        if self.deterministic or not self.rate:
            return x
        floor = -1.7580993408473766  # What SELU tends to.
        kept = jnp.where(self.rngs.uniform(x.shape) >= self.rate, x, floor)
        return (kept - floor * self.rate) / ((1 - self.rate) * (1 + self.rate * floor**2)) ** 0.5


class GaussianDropout(nnx.Dropout):
    """Multiplies by normal noise around 1 in training."""

    def __call__(self, x: Any) -> Any:
        deviation = (self.rate / (1 - self.rate)) ** 0.5
        return x if self.deterministic else x * (1 + deviation * self.rngs.normal(x.shape))


class GaussianNoise(nnx.Module):
    """Adds normal noise in training."""

    deterministic = False

    def __init__(self, deviation: float, *, rngs: Any) -> None:
        self.deviation, self.rngs = deviation, rngs.dropout.fork()

    def __call__(self, x: Any) -> Any:
        return x if self.deterministic else x + self.deviation * self.rngs.normal(x.shape)


def in_mode(layer: Any, training: bool) -> Any:
    """`layer`, set to training or to inference."""
    layer.set_attributes(deterministic=not training)
    return layer
