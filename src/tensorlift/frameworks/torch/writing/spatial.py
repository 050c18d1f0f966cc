"""The less common ops on images: patches, crops, shuffles, paddings and norms as functions."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.writing.layers import ranked, window
from tensorlift.frameworks.torch.writing.names import (
    F,
    helpers,
    nn,
    spatial_helpers,
    writes,
    writes_layer,
)
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, same, unless
from tensorlift.pivot.evidence import compact, entries


@writes(ops.patches)
def _patches(
    x: Code, *, kernel: Any, stride: Any, padding: Any, dilation: Any, channels_inside: bool,
    channels_last: bool, rank: int,
) -> Any:  # fmt: skip
    if padding == "same":
        x = helpers.SamePadding(window(kernel, dilation, rank), compact(stride))(x)
    elif padding != "valid":
        x = ops.pad_spatial(x, rank=rank, amounts=padding, channels_last=False)
    settings = (entries(value, rank) for value in (kernel, stride))
    gaps = unless(entries(dilation, rank), (1, 1))
    return spatial_helpers.patches(
        x, *settings, gaps, by_channel=unless(not channels_inside, False)
    )


@writes(ops.depth_to_space)
def _to_space(x: Code, *, factor: Any, channels_last: bool, rank: int) -> Any:
    return spatial_helpers.depth_to_space(x, factor)


@writes(ops.center_crop)
def _crop(x: Code, *, size: Any, channels_last: bool, rank: int) -> Any:
    return spatial_helpers.center_crop(x, size)


@writes(ops.row_products)
def _products(pair: Code, *, axes: Any, normalize: Any) -> Any:
    return spatial_helpers.row_products(pair, axes, normalize=unless(normalize, False))


for _definition, _function, _layer in (
    (ops.pixel_shuffle, F.pixel_shuffle, nn.PixelShuffle),
    (ops.pixel_unshuffle, F.pixel_unshuffle, nn.PixelUnshuffle),
):
    writes(_definition)(lambda x, factor, channels_last, rank, call=_function: call(x, factor))
    writes_layer(_definition)(lambda factor, channels_last, rank, make=_layer: make(factor))


@writes(ops.shuffle_channels)
def _shuffle(x: Code, *, groups: Any, rank: Any, channels_last: bool) -> Any:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


_PADDINGS = {
    "constant": ("constant", "Constant"), "reflect": ("reflect", "Reflection"),
    "edge": ("replicate", "Replication"), "wrap": ("circular", "Circular"),
}  # fmt: skip


def _sides(amounts: Any, rank: int) -> tuple[Any, ...]:
    return tuple(side for pair in reversed(entries(amounts, rank)) for side in entries(pair, 2))


@writes(ops.pad_spatial)
def _pad(x: Code, *, rank: int, amounts: Any, channels_last: bool) -> Any:
    return F.pad(x, _sides(amounts, rank))


@writes(ops.extend_spatial)
def _extend(x: Code, *, rank: int, amounts: Any, mode: str, value: Any, channels_last: bool) -> Any:
    if mode not in _PADDINGS:
        return ops.pad_axes(x, amounts=amounts, mode=mode, value=value)
    how = unless(_PADDINGS[mode][0], "constant")
    return F.pad(x, _sides(amounts, rank), mode=how, value=unless(value, 0))


@writes_layer(ops.extend_spatial)
def _extending(*, rank: int, amounts: Any, mode: str, value: Any, channels_last: bool) -> Any:
    if mode not in _PADDINGS:
        return NotImplemented
    kind = ranked(f"{_PADDINGS[mode][1]}Pad", rank)
    return kind(compact(_sides(amounts, rank)), value if mode == "constant" else OMIT)


@writes(ops.convolve)
def _convolve(
    x: Code, weight: Code, *, rank: int, stride: Any, padding: Any, dilation: Any,
    channels_last: bool,
) -> Any:  # fmt: skip
    if same(padding, "same") and not same(compact(stride), 1):
        return NotImplemented
    options = {"stride": unless(stride, 1), "padding": unless(padding, 0)}
    return helpers.convolve(x, weight, **options, dilation=unless(dilation, 1))


@writes(ops.response_norm)
def _response_norm(
    x: Code, *, rank: Any, count: Any, alpha: Any, beta: Any, offset: Any, channels_last: bool
) -> Any:
    return F.local_response_norm(x, count, alpha, beta, offset)


@writes_layer(ops.response_norm)
def _response_layer(
    *, rank: Any, count: Any, alpha: Any, beta: Any, offset: Any, channels_last: bool
) -> Any:
    return nn.LocalResponseNorm(
        count, alpha=unless(alpha, 1e-4), beta=unless(beta, 0.75), k=unless(offset, 1)
    )


@writes(ops.normalize_groups)
def _groups(x: Code, *, rank: Any, groups: Any, epsilon: Any, channels_last: bool) -> Any:
    return F.group_norm(x, groups, eps=unless(epsilon, 1e-5))
