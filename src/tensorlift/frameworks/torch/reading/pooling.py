"""Layers that pool, resize and pad."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tensorlift.frameworks.torch.reading.dialect import reads
from tensorlift.frameworks.torch.reading.registering import FIRST, in_each_rank, with_function
from tensorlift.lifting.rules import mode, require
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, same, type_of
from tensorlift.pivot.evidence import compact, entries, fixed, known


@in_each_rank("MaxPool", "max_pool")
def _max_pool(
    rank: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    ceil_mode: Any = False,
) -> Any:
    require("dilation", dilation, 1)
    stride = kernel_size if stride is None else stride
    return ops.max_pool.layer(
        rank=rank, kernel=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode, **FIRST
    )


@in_each_rank("AvgPool", "avg_pool")
def _average_pool(
    rank: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
) -> Any:
    return ops.average_pool.layer(
        rank=rank, kernel=kernel_size, stride=kernel_size if stride is None else stride,
        padding=padding, ceil_mode=ceil_mode, count_padding=count_include_pad, **FIRST,
    )  # fmt: skip


def _adaptive(definition: Any, rank: int, output_size: Any) -> Any:
    sizes = entries(output_size, rank)
    if any(entry is None for entry in sizes):
        for size in sizes:
            require("a size beside None", size, None, 1)
        axes = tuple(axis for axis, size in enumerate(sizes, -rank) if size is not None)
        reduction = ops.reduce_mean if definition is ops.adaptive_average_pool else ops.reduce_max
        return reduction.layer(axis=compact(axes) if len(axes) == 1 else axes, keepdims=True)
    return definition.layer(rank=rank, size=output_size, **FIRST)


in_each_rank("AdaptiveAvgPool", "adaptive_avg_pool")(
    functools.partial(_adaptive, ops.adaptive_average_pool)
)
in_each_rank("AdaptiveMaxPool", "adaptive_max_pool")(
    functools.partial(_adaptive, ops.adaptive_max_pool)
)

_METHODS = {
    "nearest": "floor",
    "nearest-exact": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}


@reads(nn.Upsample)
def _upsample(
    size: Any = None, scale_factor: Any = None, mode: Any = "nearest", align_corners: Any = None
) -> Any:
    if same(known(mode), "area") and size is not None:
        return ops.adaptive_average_pool.layer(rank=None, size=size, **FIRST)
    require("mode", mode, *_METHODS)
    return ops.resize.layer(
        rank=None, size=size, scale=scale_factor, method=_METHODS[fixed(mode)],
        align_corners=align_corners or False, **FIRST,
    )  # fmt: skip


with_function(functional.interpolate)(_upsample)


@reads(nn.UpsamplingNearest2d)
def _upsample_nearest(size: Any = None, scale_factor: Any = None) -> Any:
    return _upsample(size, scale_factor)


@reads(nn.UpsamplingBilinear2d)
def _upsample_bilinear(size: Any = None, scale_factor: Any = None) -> Any:
    return _upsample(size, scale_factor, "bilinear", True)


@with_function(functional.pixel_unshuffle)
@reads(nn.PixelUnshuffle)
def _pixel_unshuffle(downscale_factor: Any) -> Any:
    return ops.pixel_unshuffle.layer(factor=downscale_factor, **FIRST)


@with_function(functional.pixel_shuffle, torch.pixel_shuffle)
@reads(nn.PixelShuffle)
def _pixel_shuffle(upscale_factor: Any) -> Any:
    return ops.pixel_shuffle.layer(factor=upscale_factor, **FIRST)


def _pairs(padding: Any, count: int) -> tuple[Any, ...]:
    """PyTorch lists the last axis first."""
    flat = entries(padding, 2 * count)
    return tuple(zip(flat[::2], flat[1::2]))[::-1]


@in_each_rank("ZeroPad")
def _zero_pad(rank: int, padding: Any) -> Any:
    return ops.pad_spatial.layer(rank=rank, amounts=_pairs(padding, rank), **FIRST)


_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def extended(rank: int, amounts: Any, kind: Any, value: Any = 0) -> Any:
    how = mode("mode", kind, _PADDINGS)
    return ops.extend_spatial.layer(rank=rank, amounts=amounts, mode=how, value=value, **FIRST)


def _pad_layer(kind: str, rank: int, padding: Any, value: Any = 0) -> Any:
    return extended(rank, _pairs(padding, rank), kind, value)


for _name, _kind in zip(("Constant", "Reflection", "Replication", "Circular"), _PADDINGS):
    in_each_rank(f"{_name}Pad")(functools.partial(_pad_layer, _kind))


@reads(functional.pad)
def _pad(input: Code, pad: Any, mode: Any = "constant", value: Any = None) -> Any:
    require("mode", mode, *_PADDINGS)
    amounts = _pairs(pad, len(pad if isinstance(pad, tuple | list) else fixed(pad)) // 2)
    seen, how, value = type_of(input), _PADDINGS[fixed(mode)], 0 if value is None else value
    if not seen or seen.rank != len(amounts) + 2:
        return ops.pad_axes(input, amounts=amounts, mode=how, value=value)
    if how == "constant" and same(value, 0):
        return ops.pad_spatial(input, rank=len(amounts), amounts=amounts, **FIRST)
    return ops.extend_spatial(
        input, rank=len(amounts), amounts=amounts, mode=how, value=value, **FIRST
    )
