"""Pooling, resizing and patches that Flax lacks, for arrays with the channels last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


def ceil_padding(x: Any, window_shape: Any, strides: Any, padding: Any, ceil_mode: bool) -> Any:
    """The cells to add around each axis, so that a last, partial window may hang over."""
    amounts = []
    for size, window, stride, pad in zip(x.shape[1:-1], window_shape, strides, padding):
        overhang = -(size + 2 * pad - window) % stride if ceil_mode else 0
        starts_in_padding = overhang + pad >= window
        amounts.append((pad, pad + (0 if starts_in_padding else overhang)))
    return amounts


def ceil_max_pool(
    x: Any, window_shape: Any, strides: Any, padding: Any, ceil_mode: bool = True
) -> Any:
    """Max pooling in which a last, partial window counts."""
    amounts = ceil_padding(x, window_shape, strides, padding, ceil_mode)
    return nnx.max_pool(x, window_shape, strides, amounts)


def ceil_avg_pool(
    x: Any,
    window_shape: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool = True,
    count_include_pad: bool = True,
) -> Any:
    """Average pooling in which a last, partial window counts, but not what it hangs over by."""
    amounts = ceil_padding(x, window_shape, strides, padding, ceil_mode)
    if count_include_pad:
        x = jnp.pad(x, [(0, 0), *((pad, pad) for pad in padding), (0, 0)])
        amounts = [(0, after - before) for before, after in amounts]
    return nnx.avg_pool(x, window_shape, strides, amounts, count_include_pad=False)


def adaptive_pool(x: Any, size: Any, largest: bool = False) -> Any:
    """Pools each spatial axis to so many bins, which overlap where they do not divide it."""
    for axis, count in enumerate(size, start=1):
        old, reduce = x.shape[axis], jnp.max if largest else jnp.mean
        bounds = [(at * old // count, -(-(at + 1) * old // count)) for at in range(count)]
        bins = [jax.lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in bounds]
        x = jnp.stack([reduce(cells, axis) for cells in bins], axis)
    return x


def upsample(x: Any, factors: Any, method: str = "nearest") -> Any:
    """Enlarges each spatial axis by a whole factor."""
    sizes = [size * factor for size, factor in zip(x.shape[1:-1], factors)]
    assert all(factor == int(factor) for factor in factors), "translated only for whole factors"
    return jax.image.resize(x, (x.shape[0], *map(int, sizes), x.shape[-1]), method)


def resize(x: Any, size: Any, method: str) -> Any:
    """Resizes the spatial axes, without the antialiasing that JAX adds when it shrinks them."""
    return jax.image.resize(x, (x.shape[0], *size, x.shape[-1]), method, antialias=False)


def resample(
    x: Any, method: str, size: Any = None, scale: Any = None, align_corners: bool = False
) -> Any:
    """Resizes each spatial axis by "floor", "nearest", "linear" or "cubic" (a = -0.75) sampling."""
    for axis, old in enumerate(x.shape[1:-1], start=1):
        new = size[axis - 1] if scale is None else int(old * scale[axis - 1])
        cells = np.arange(new, dtype="float32")
        step = old / new if scale is None else 1 / scale[axis - 1]
        if method in ("floor", "nearest"):
            at = (cells if method == "floor" else cells + 0.5) * step
            x = jnp.take(x, at.astype(int), axis, mode="clip")
            continue
        at = cells * ((old - 1) / max(new - 1, 1)) if align_corners else (cells + 0.5) * step - 0.5
        total = 0
        for offset in (0, 1) if method == "linear" else (-1, 0, 1, 2):
            index = np.floor(at) + offset
            gap = abs(at - index).reshape(-1, *[1] * (x.ndim - axis - 1))
            near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
            weight = 1 - gap if method == "linear" else np.where(gap <= 1, near, far)
            total += weight * jnp.take(x, index.astype(int), axis, mode="clip")
        x = total
    return x


def pixel_shuffle(x: Any, factor: int) -> Any:
    """Spreads channels, ordered as (channel, row, column), over squares of `factor` cells."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, -1, factor, factor).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, height * factor, width * factor, -1)


def pixel_unshuffle(x: Any, factor: int) -> Any:
    """Gathers squares of `factor` cells into channels, ordered as (channel, row, column)."""
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // factor, factor, width // factor, factor, channels)
    return x.transpose(0, 1, 3, 5, 2, 4).reshape(batch, height // factor, width // factor, -1)


def depth_to_space(x: Any, factor: int) -> Any:
    """Spreads channels, ordered as (row, column, channel), over squares of `factor` cells."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, factor, factor, -1).swapaxes(2, 3)
    return x.reshape(batch, height * factor, width * factor, -1)


def shuffle_channels(x: Any, groups: int) -> Any:
    """Reorders the channels from (group, member) to (member, group)."""
    return x.reshape(*x.shape[:-1], groups, -1).swapaxes(-1, -2).reshape(x.shape)


def center_crop(x: Any, size: Any) -> Any:
    """The middle of each image. One that is too small raises."""
    starts = [(old - new) // 2 for old, new in zip(x.shape[1:3], size)]
    return jax.lax.dynamic_slice(x, (0, *starts, 0), (x.shape[0], *size, x.shape[3]))


def response_norm(x: Any, count: int, alpha: float, beta: float, offset: float) -> Any:
    """Damps each channel by the mean square of the `count` channels around it."""
    squares = jnp.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(count // 2, (count - 1) // 2)])
    total = sum(squares[..., start : start + x.shape[-1]] for start in range(count))
    return x / (offset + alpha * total / count) ** beta


def normalize_groups(x: Any, groups: int, epsilon: float) -> Any:
    """Normalises each group of neighbouring channels of each example."""
    split = x.reshape(x.shape[0], -1, groups, x.shape[-1] // groups)
    mean, variance = split.mean((1, 3), keepdims=True), split.var((1, 3), keepdims=True)
    return ((split - mean) * jax.lax.rsqrt(variance + epsilon)).reshape(x.shape)


def patches(
    x: Any,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilation: Any = None,
    channels_inside: bool = False,
) -> Any:
    """Each window as the channels of one cell: (channel, row, column), or `channels_inside`."""
    axes = ("NHWC", "HWIO", "NHWC")
    cells = jax.lax.conv_general_dilated_patches(
        x, kernel, strides, padding, None, dilation, axes, precision=jax.lax.Precision.HIGHEST
    )
    if channels_inside:
        cells = cells.reshape(*cells.shape[:3], x.shape[3], -1).mT.reshape(cells.shape)
    return cells


def convolve(x: Any, weight: Any, strides: Any, padding: Any, dilation: Any = None) -> Any:
    """A convolution by a weight of shape (out, in / groups, *space)."""
    space, groups = "DHW"[5 - x.ndim :], x.shape[-1] // weight.shape[1]
    axes = (f"N{space}C", f"OI{space}", f"N{space}C")
    return jax.lax.conv_general_dilated(
        x, weight[...], strides, padding, None, dilation, axes, groups
    )
