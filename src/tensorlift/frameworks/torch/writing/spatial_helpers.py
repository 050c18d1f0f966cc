"""Patches, crops and products that PyTorch lacks. Each is copied in where it is used."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def patches(
    x: torch.Tensor, kernel: Any, stride: Any, dilation: Any = (1, 1), by_channel: bool = False
) -> torch.Tensor:
    """Each window of an image as the channels of one cell."""
    for dim, (window, step, gap) in enumerate(zip(kernel, stride, dilation), start=2):
        x = x.unfold(dim, gap * (window - 1) + 1, step)[..., ::gap]
    return x.permute((0, 1, 4, 5, 2, 3) if by_channel else (0, 4, 5, 1, 2, 3)).flatten(1, 3)


def depth_to_space(x: torch.Tensor, factor: int) -> torch.Tensor:
    """Spreads channels, ordered as (row, column, channel), over squares of `factor` cells."""
    return F.pixel_shuffle(x.unflatten(1, (factor**2, -1)).transpose(1, 2).flatten(1, 2), factor)


def center_crop(x: torch.Tensor, size: Any) -> torch.Tensor:
    """The middle of each image. One that is too small raises."""
    for dim, length in enumerate(size, start=2):
        x = x.narrow(dim, (x.shape[dim] - length) // 2, length)
    return x


def row_products(pair: Any, axes: Any, normalize: bool = False) -> torch.Tensor:
    """For each example, the dot products of two tensors along an axis of each."""
    x, y = (part.movedim(axis, -1) for part, axis in zip(pair, axes))
    if normalize:
        x, y = F.normalize(x, dim=-1, eps=1e-7), F.normalize(y, dim=-1, eps=1e-7)
    products = x.reshape(x.shape[0], -1, x.shape[-1]) @ y.reshape(y.shape[0], -1, y.shape[-1]).mT
    return products.reshape(x.shape[0], *((*x.shape[1:-1], *y.shape[1:-1]) or (1,)))


def without(norm: nn.Module, name: str) -> nn.Module:
    """A norm that has no `"weight"`, or no `"bias"`. A constant stands in its place."""
    constant = getattr(norm, name).detach()
    delattr(norm, name)
    norm.register_buffer(name, constant, persistent=False)
    return norm


def with_part(x: torch.Tensor, index: Any, values: Any) -> torch.Tensor:
    """A copy of `x` in which `x[index]` is `values`."""
    x = x.clone()
    x[index] = values
    return x
